//! Keeps a command's outputs off its inputs, and off each other.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use crate::error;
use crate::error::Result;

use super::kind::FileKind;
use super::output::is_descriptor;

/// The files that a command reads and writes. Name all its inputs, then claim each output.
///
/// ```
/// let mut guard = fpaudit::files::Guard::default();
/// guard.protect_file("Cargo.toml");
/// assert!(guard.claim("the report", "src/../Cargo.toml".as_ref()).is_err());
/// ```
#[derive(Default)]
pub struct Guard {
    /// Inputs are looked up only once there is an output, since a folder may be large.
    pending: Vec<(PathBuf, FileFilter)>,
    /// Each place in use, with the words for its use.
    taken: HashMap<FileIdentity, String>,
    /// The folders of the outputs that do not exist yet.
    awaited: HashSet<PathBuf>,
}

/// Which files below a folder are read, by their paths within it.
type FileFilter = Option<Box<dyn Fn(&Path) -> bool>>;

/// What is the same for all the links to a file and all the spellings of its path.
#[derive(PartialEq, Eq, Hash)]
enum FileIdentity {
    Inode(u64, u64),
    Missing(PathBuf),
}

impl Guard {
    /// Names an input by its path.
    pub fn protect_file(&mut self, path: impl AsRef<Path>) {
        self.pending.push((path.as_ref().into(), None));
    }

    /// Names tensors that are read: `FILE`, `FILE:NAME`, a folder of them, or `-`.
    pub fn protect_tensors(&mut self, spec: &str) {
        self.protect_selected(spec, |path| FileKind::of_extension(path).is_some());
    }

    /// The same, where a folder's inputs are the files that `is_read`, given their paths within it.
    pub fn protect_selected(&mut self, spec: &str, is_read: impl Fn(&Path) -> bool + 'static) {
        let (file, _) = super::split(spec);
        let path = if file == "-" { "/dev/stdin" } else { file };
        self.pending.push((path.into(), Some(Box::new(is_read))));
    }

    /// Fails if `writer`, such as a flag, may not write to `path`. Otherwise no later one may.
    pub fn claim(&mut self, writer: &str, path: &Path) -> Result<()> {
        self.check(writer, path)?;
        // What is written to a descriptor is added to what is there.
        if let Some(identity) = FileIdentity::of(path).filter(|_| !is_descriptor(path)) {
            if let FileIdentity::Missing(path) = &identity {
                self.awaited.extend(path.parent().map(Into::into));
            }
            self.taken.insert(identity, format!("{}, which {writer} writes", path.display()));
        }
        Ok(())
    }

    /// Fails if `path` is an input or has been claimed.
    pub fn check(&mut self, writer: &str, path: &Path) -> Result<()> {
        match self.use_of(path) {
            Some(used) => {
                Err(error!("{writer}: writing {} would overwrite {used}", path.display())
                    .help("name another place to write to"))
            }
            None => Ok(()),
        }
    }

    /// Whether a file written directly in `folder` could be refused.
    pub fn has_any_in(&mut self, folder: &Path) -> bool {
        let folder = resolved(folder);
        self.awaited.contains(&folder)
            || fs::read_dir(folder)
                .is_ok_and(|items| items.flatten().any(|item| self.use_of(&item.path()).is_some()))
    }

    fn use_of(&mut self, path: &Path) -> Option<&String> {
        for (root, selection) in std::mem::take(&mut self.pending) {
            self.take_input(&root);
            if let Some(is_read) = selection.filter(|_| root.is_dir()) {
                self.take_inputs_below(&root, &is_read);
            }
        }
        self.taken.get(&FileIdentity::of(path)?)
    }

    fn take_input(&mut self, path: &Path) {
        if let Some(identity) = FileIdentity::of(path) {
            self.taken.entry(identity).or_insert_with(|| format!("the input {}", path.display()));
        }
    }

    /// Unlike a reader, this goes on past whatever it cannot open, and enters each folder once.
    fn take_inputs_below(&mut self, root: &Path, is_read: &dyn Fn(&Path) -> bool) {
        let (mut waiting, mut entered) = (vec![root.to_owned()], HashSet::new());
        while let Some(path) = waiting.pop() {
            match path.metadata().ok().filter(Metadata::is_dir) {
                Some(folder) if entered.insert(FileIdentity::from(&folder)) => {
                    let items = fs::read_dir(path).into_iter().flatten().flatten();
                    let shown =
                        items.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
                    waiting.extend(shown.map(|item| item.path()));
                }
                None if path.strip_prefix(root).is_ok_and(is_read) => self.take_input(&path),
                _ => {}
            }
        }
    }
}

/// Whether two paths lead to one regular file, or would once it was written.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    FileIdentity::of(one).is_some_and(|one| Some(one) == FileIdentity::of(other))
}

impl FileIdentity {
    /// A device, a pipe or a folder has none, since a write replaces nothing there.
    fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().or_else(|_| {
            let path = resolved(path);
            path.metadata().map_err(|_| path)
        });
        match found {
            Ok(metadata) => metadata.is_file().then(|| Self::from(&metadata)),
            Err(path) => Some(Self::Missing(path)),
        }
    }
}

impl From<&Metadata> for FileIdentity {
    fn from(metadata: &Metadata) -> Self {
        Self::Inode(metadata.dev(), metadata.ino())
    }
}

/// Where a path will lead once its missing folders are made, without links or `..`.
fn resolved(path: &Path) -> PathBuf {
    /// As many as Linux follows in one path.
    const MAX_LINKS: usize = 40;
    fn follow(place: &mut PathBuf, path: &Path, links: &mut usize) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = place.pop(),
                _ => {
                    place.push(component);
                    if let Some(target) = place.read_link().ok().filter(|_| *links < MAX_LINKS) {
                        *links += 1;
                        place.pop();
                        follow(place, &target, links);
                    }
                }
            }
        }
    }
    let mut place = std::env::current_dir().unwrap_or_default();
    follow(&mut place, path, &mut 0);
    place
}
