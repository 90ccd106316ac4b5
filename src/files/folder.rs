//! A folder of files, read as one archive.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::Pattern;

use crate::error::{Error, Result};
use crate::tensor::Tensor;
use crate::{bail, error};

use super::bytes::{Bytes, Limit, io_error};
use super::kind::{self, FileKind};
use super::{Entry, ReadOptions, check_tensor_count};

const MAX_DEPTH: usize = 32;

/// Links can lead to one folder by more paths than could ever be listed.
const MAX_PATHS_TO_A_FOLDER: usize = 100;

/// All that a file or a folder holds. Only a folder has more than entries.
#[derive(Default)]
pub struct Listing {
    /// The tensors.
    pub entries: Vec<Entry>,
    /// The files that are not read as tensors, by their paths within the folder.
    pub others: Vec<(String, OtherFile)>,
    /// The names that stand for a file or folder which could not be opened, and for all in it.
    pub unopened: Vec<String>,
    /// The paths within the folder that were not looked at, each with a noun that says why.
    pub left_out: Vec<(&'static str, PathBuf)>,
}

/// A file that is no more than its bytes.
#[derive(Clone)]
pub struct OtherFile(Result<PathBuf>);

impl OtherFile {
    /// The regular file at `path`.
    pub fn at(path: PathBuf) -> Self {
        Self(Ok(path))
    }

    /// Maps or reads the file.
    pub fn bytes(&self) -> Result<impl std::ops::Deref<Target = [u8]> + use<>> {
        let path = self.0.clone()?;
        Bytes::open(&path, &|_| Ok(Limit::unpacked())).map_err(|error| error.about(path.display()))
    }
}

/// Lists a folder at any depth. A tensor is named by its file's path without the extension, so that
/// `a.npy` in one folder meets `a.pt` in another. A file that cannot be opened fails when it is read.
pub fn list(folder: &Path, options: &ReadOptions, ignored: &[Pattern]) -> Result<Listing> {
    let mut walk = FolderWalk::new(folder, Links::Followed, |_| true, ignored);
    walk.visit(folder)?;
    let mut listing = Listing { left_out: walk.left_out, ..Listing::default() };
    let relative =
        |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into_owned();
    let sound = walk.files.into_iter().map(|path| (path, None));
    let all = sound.chain(walk.faults.into_iter().map(|(path, fault)| (path, Some(fault))));
    let stem = |path: &Path| relative(&kind::without_gz(path).with_extension(""));
    let (mut files, mut uses) = (Vec::new(), HashMap::<String, usize>::new());
    for (path, fault) in all {
        match (FileKind::of_extension(&path), fault) {
            (_, Some(fault)) if path.is_dir() => {
                listing.unopened.push(relative(&path));
                listing.entries.push(failing(relative(&path), &path, fault));
            }
            (None, Some(fault)) => {
                listing.others.push((relative(&path), OtherFile(Err(fault.about(path.display())))))
            }
            (None, None) => listing.others.push((relative(&path), OtherFile::at(path))),
            (Some(kind), fault) => {
                *uses.entry(stem(&path)).or_default() += 1;
                files.push((path, kind, fault));
            }
        }
    }
    for (path, kind, fault) in files {
        let name = Some(stem(&path)).filter(|stem| uses[stem] == 1).unwrap_or(relative(&path));
        let is_doubtful = fault.is_none()
            && (matches!(kind, FileKind::Text | FileKind::Raw | FileKind::Matlab)
                || path.extension() == Some("pkl".as_ref()));
        let found = match fault.map_or_else(|| entries_of(&path, kind, options), Err) {
            Ok(found) => found,
            Err(fault) => {
                listing.unopened.push(name.clone());
                vec![failing(String::new(), &path, fault)]
            }
        };
        if found.is_empty() {
            listing.others.push((relative(&path), OtherFile::at(path.clone())));
        }
        for mut entry in found {
            entry.doubtful_file = (is_doubtful && entry.is_unnamed()).then(|| path.clone());
            entry.name =
                if entry.is_unnamed() { name.clone() } else { format!("{name}:{}", entry.name) };
            listing.entries.push(entry);
        }
        check_tensor_count(listing.entries.len()).map_err(|error| error.about(folder.display()))?;
    }
    Ok(listing)
}

/// Whether a pattern matches a path within a folder, or its name, or a folder that it lies in.
pub fn is_ignored(within: &Path, patterns: &[Pattern]) -> bool {
    let names =
        || within.ancestors().filter_map(|it| Some([it.file_name()?, it.as_os_str()])).flatten();
    patterns.iter().any(|pattern| names().any(|name| pattern.matches(&name.to_string_lossy())))
}

/// The refusal of a folder in which there is nothing to read.
pub fn no_tensors(folder: &str) -> Error {
    error!("{folder}: the folder holds no tensor files")
        .help(format!("these extensions are read: {}", kind::extensions().join(", ")))
}

fn entries_of(path: &Path, kind: FileKind, options: &ReadOptions) -> Result<Vec<Entry>> {
    let is_structured = || {
        let mut head = [0; 32];
        fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
            && super::npy::is_structured(&head)
    };
    if kind.holds_one_tensor() && !(kind == FileKind::Npy && is_structured()) {
        return Ok(vec![opened_later(path, "", options)]);
    }
    Ok(match kind::open(path, options)? {
        found if found.len() == 1 => {
            let only = opened_later(path, &found[0].name, options);
            let only = Entry::beside_others(vec![only], found[0].members_passed_over);
            Entry::beside_attributes(only, found[0].attributes_passed_over)
        }
        found => found.into_iter().map(|entry| entry.within(&path.to_string_lossy())).collect(),
    })
}

/// The one tensor of a file that is opened only when wanted, since only so many can stay mapped.
fn opened_later(path: &Path, name: &str, options: &ReadOptions) -> Entry {
    let (owned, options) = (path.to_owned(), options.clone());
    let load = move || match &kind::open(&owned, &options)?[..] {
        [only] => only.read_unplaced(),
        several => bail!("it holds {} tensors, though its extension promises one", several.len()),
    };
    Entry::new(name, load).within(&path.to_string_lossy())
}

fn failing(name: String, path: &Path, fault: Error) -> Entry {
    let load = move || Err::<Tensor, _>(fault.clone());
    let mut entry = Entry::new("", load).within(&path.to_string_lossy());
    entry.name = name;
    entry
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
    let mut walk = FolderWalk::new(folder, links, wanted, &[]);
    walk.visit(folder)?;
    match walk.faults.pop() {
        Some((path, fault)) => Err(fault.about(path.display())),
        None => Ok(walk.files),
    }
}

/// A folder's device and inode, which are the same by any path.
type Identity = (u64, u64);

struct FolderWalk<'a> {
    root: &'a Path,
    links: Links,
    wanted: fn(&Path) -> bool,
    ignored: &'a [Pattern],
    above: Vec<Identity>,
    visits: HashMap<Identity, usize>,
    files: Vec<PathBuf>,
    /// Pipes, devices and closed folders.
    faults: Vec<(PathBuf, Error)>,
    left_out: Vec<(&'static str, PathBuf)>,
}

impl<'a> FolderWalk<'a> {
    fn new(
        root: &'a Path,
        links: Links,
        wanted: fn(&Path) -> bool,
        ignored: &'a [Pattern],
    ) -> Self {
        let (above, visits, files, faults, left_out) = Default::default();
        Self { root, links, wanted, ignored, above, visits, files, faults, left_out }
    }

    /// Notes a path that is hidden or ignored.
    fn leaves_out(&mut self, path: &Path, is_folder: bool) -> bool {
        let within = path.strip_prefix(self.root).unwrap_or(path);
        let nouns = match path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
        {
            true => ["hidden file", "hidden folder"],
            false if is_ignored(within, self.ignored) => ["ignored file", "ignored folder"],
            false => return false,
        };
        self.left_out.push((nouns[usize::from(is_folder)], within.into()));
        true
    }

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
        let items = match fs::read_dir(folder) {
            Err(cause) if folder != self.root => {
                self.faults.push((folder.into(), io_error(cause)));
                return Ok(());
            }
            items => items.map_err(unreadable)?,
        };
        self.above.push(identity);
        for item in items {
            let item = item.map_err(unreadable)?;
            let (path, own) = (item.path(), item.file_type().map_err(unreadable)?);
            // A broken link is listed, and fails when it is read.
            let target = own.is_symlink().then(|| path.metadata().ok()).flatten();
            let kind = target.map_or(own, |target| target.file_type());
            if self.leaves_out(&path, kind.is_dir()) {
                continue;
            }
            if kind.is_dir() {
                if own.is_dir() || self.links == Links::Followed {
                    self.visit(&path)?;
                }
            } else if (self.wanted)(&path) {
                if !(kind.is_file() || kind.is_symlink()) {
                    let fault = error!("this is a pipe or a device")
                        .help("name it on its own, or move it out of the folder");
                    self.faults.push((path, fault));
                    continue;
                }
                self.files.push(path);
                check_tensor_count(self.files.len()).map_err(|error| error.about(&place))?;
            }
        }
        self.above.pop();
        Ok(())
    }
}
