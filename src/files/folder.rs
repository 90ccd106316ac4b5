//! A folder of files, read as one archive.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::{bail, error};

use super::bytes::io_error;
use super::kind::{self, Kind};
use super::{Entry, ReadOptions, check_tensor_count, file_entries};

const MAX_DEPTH: usize = 32;

/// Links can lead to one folder by more paths than could ever be listed.
const MAX_PATHS_TO_A_FOLDER: usize = 100;

/// The tensors of every file with a known extension, at any depth. Each is named by its file's
/// path without the extension, so that `a.npy` in one folder meets `a.pt` in another.
pub fn entries(folder: &Path, options: &ReadOptions) -> Result<Vec<Entry>> {
    let files = files_in(folder, Links::Followed, |path| Kind::of_extension(path).is_some())?;
    let relative =
        |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into_owned();
    let stem = |path: &PathBuf| relative(&kind::without_gz(path).with_extension(""));
    let stems: Vec<String> = files.iter().map(stem).collect();
    let mut uses = HashMap::<&str, usize>::new();
    stems.iter().for_each(|stem| *uses.entry(stem).or_default() += 1);

    let mut entries = Vec::new();
    for (path, stem) in files.into_iter().zip(&stems) {
        let name = if uses[stem.as_str()] > 1 { relative(&path) } else { stem.clone() };
        let found = match Kind::of_extension(&path).is_some_and(Kind::holds_one_tensor) {
            true => vec![opened_later(path, "", options)],
            false => match file_entries(&path, options)? {
                found if found.len() == 1 => vec![opened_later(path, &found[0].name, options)],
                found => found,
            },
        };
        for mut entry in found {
            entry.name =
                if entry.is_unnamed() { name.clone() } else { format!("{name}:{}", entry.name) };
            entries.push(entry);
        }
        check_tensor_count(entries.len()).map_err(|error| error.about(folder.display()))?;
    }
    if entries.is_empty() {
        return Err(error!("{}: the folder holds no tensor files", folder.display())
            .help(format!("these extensions are read: {}", kind::extensions().join(", "))));
    }
    Ok(entries)
}

/// The one tensor of a file that is opened only when wanted, since only so many can stay mapped.
fn opened_later(path: PathBuf, name: &str, options: &ReadOptions) -> Entry {
    let (place, options) = (path.display().to_string(), options.clone());
    let load = move || match &kind::open(&path, &options)?[..] {
        [only] => only.load_unplaced(),
        several => bail!("it holds {} tensors, though its extension promises one", several.len()),
    };
    Entry::new(name, load).within(&place)
}

/// What a walk does with symbolic links to folders.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    /// It enters them, unless they lead back to where it has come from.
    Followed,
    /// It passes over them.
    Ignored,
}

/// The files in a folder and below it that are `wanted` and not hidden, in no particular order.
pub fn files_in(folder: &Path, links: Links, wanted: fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let (above, visits, files) = Default::default();
    let mut walk = Walk { links, wanted, above, visits, files };
    walk.visit(folder).map(|()| walk.files)
}

/// A folder's device and inode, which are the same by any path.
type Identity = (u64, u64);

struct Walk {
    links: Links,
    wanted: fn(&Path) -> bool,
    above: Vec<Identity>,
    visits: HashMap<Identity, usize>,
    files: Vec<PathBuf>,
}

impl Walk {
    fn visit(&mut self, folder: &Path) -> Result<()> {
        let unreadable = |cause| io_error(cause).about(folder.display());
        let identity = folder.metadata().map(|it| (it.dev(), it.ino())).map_err(unreadable)?;
        if self.above.contains(&identity) {
            return Ok(());
        }
        let (visits, place) = (self.visits.entry(identity).or_default(), folder.display());
        *visits += 1;
        if *visits > MAX_PATHS_TO_A_FOLDER {
            bail!(
                "{place}: links lead here by more than the limit of {MAX_PATHS_TO_A_FOLDER} paths"
            );
        }
        if self.above.len() > MAX_DEPTH {
            bail!("{place}: folders nest past the limit of {MAX_DEPTH}");
        }
        self.above.push(identity);
        for item in fs::read_dir(folder).map_err(unreadable)? {
            let item = item.map_err(unreadable)?;
            if item.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let (path, own) = (item.path(), item.file_type().map_err(unreadable)?);
            // A broken link is listed, and fails when it is read.
            let target = own.is_symlink().then(|| path.metadata().ok()).flatten();
            let kind = target.map_or(own, |target| target.file_type());
            if kind.is_dir() {
                if own.is_dir() || self.links == Links::Followed {
                    self.visit(&path)?;
                }
            } else if (self.wanted)(&path) {
                if !(kind.is_file() || kind.is_symlink()) {
                    return Err(error!("{}: this is a pipe or a device", path.display())
                        .help("name it on its own, or move it out of the folder"));
                }
                self.files.push(path);
                check_tensor_count(self.files.len()).map_err(|error| error.about(&place))?;
            }
        }
        self.above.pop();
        Ok(())
    }
}
