//! A folder of files, read as one archive.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::{bail, error};

use super::bytes::{Bytes, io_error};
use super::kind::{self, Kind};
use super::{Entry, ReadOptions, file_entries};

const MAX_DEPTH: usize = 16;

/// The tensors of every file with a known extension, at any depth. Each is named by its file's
/// path without the extension, so that `a.npy` in one folder meets `a.pt` in another.
pub fn entries(folder: &Path, options: &ReadOptions) -> Result<Vec<Entry>> {
    let mut files = Vec::new();
    collect(folder, &mut Vec::new(), &mut files)?;
    let relative =
        |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into_owned();
    let stem = |path: &Path| relative(&kind::without_gz(path).with_extension(""));
    let mut uses = HashMap::<String, usize>::new();
    files.iter().for_each(|path| *uses.entry(stem(path)).or_default() += 1);

    let mut entries = Vec::new();
    for path in files {
        let name = if uses[&stem(&path)] > 1 { relative(&path) } else { stem(&path) };
        let place = path.display().to_string();
        let found = if Kind::of_extension(&path).is_some_and(Kind::holds_one_tensor) {
            // Opened only when wanted, since a process can keep only so many files mapped.
            let options = options.clone();
            let load = move || match &kind::entries(Bytes::open(&path)?, &path, &options)?[..] {
                [only] => only.load_unplaced(),
                several => Err(error!(
                    "it holds {} tensors, though its extension promises one",
                    several.len()
                )),
            };
            vec![Entry::new("", load).within(&place)]
        } else {
            file_entries(&path, options)?
        };
        for mut entry in found {
            entry.name =
                if entry.is_unnamed() { name.clone() } else { format!("{name}:{}", entry.name) };
            entries.push(entry);
        }
    }
    if entries.is_empty() {
        return Err(error!("{}: the folder holds no tensor files", folder.display())
            .help(format!("these extensions are read: {}", kind::extensions().join(", "))));
    }
    Ok(entries)
}

/// `above` holds the real paths of the enclosing folders, which a link may lead back to.
fn collect(folder: &Path, above: &mut Vec<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    let unreadable = |cause| io_error(cause).about(folder.display());
    let real = fs::canonicalize(folder).map_err(unreadable)?;
    if above.contains(&real) {
        return Ok(());
    }
    if above.len() > MAX_DEPTH {
        bail!("{}: folders nest past the limit of {MAX_DEPTH}", folder.display());
    }
    above.push(real);
    for item in fs::read_dir(folder).map_err(unreadable)? {
        let item = item.map_err(unreadable)?;
        let path = item.path();
        if item.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if path.is_dir() {
            collect(&path, above, files)?;
        } else if Kind::of_extension(&path).is_some() {
            files.push(path);
        }
    }
    above.pop();
    Ok(())
}
