//! A hash that tells whether two runs, on any machines, were asked for the same thing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use xxhash_rust::xxh3::Xxh3Default;

use crate::files;
use crate::scenario::Sweep;

/// Hashes the version, the sweeps, `flags`, and the files that the sweeps name under `keys`.
pub fn of(sweeps: &[Sweep], keys: &[&str], flags: &str) -> String {
    let mut hasher = Xxh3Default::new();
    hasher.update(format!("{} {flags}", env!("CARGO_PKG_VERSION")).as_bytes());
    for sweep in sweeps {
        hasher.update(sweep.definition().as_bytes());
        for spec in sweep.paths_under(keys) {
            // What cannot be read adds nothing here, and fails the case that needs it.
            let _ = add_file(&mut hasher, Path::new(files::split(&spec).0));
        }
    }
    format!("{:032x}", hasher.digest128())
}

/// A file of up to 1 GiB counts whole. Of a larger one, that much is taken in evenly spaced pieces.
fn add_file(hasher: &mut Xxh3Default, path: &Path) -> io::Result<()> {
    const PIECE: u64 = 1 << 18;
    const PIECES: u64 = 1 << 12;
    // Opening a pipe would take its data from the case.
    if !path.is_file() {
        return Ok(());
    }
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    hasher.update(&length.to_le_bytes());
    let mut piece = Vec::new();
    for start in (0..length).step_by(PIECE.max(length / PIECES) as usize) {
        piece.resize(PIECE.min(length - start) as usize, 0);
        file.read_exact_at(&mut piece, start)?;
        hasher.update(&piece);
    }
    Ok(())
}
