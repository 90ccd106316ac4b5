//! Mapped files, and noticing one that changes while it is read.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::Mmap;

use crate::error;
use crate::error::Result;

/// A file's bytes in memory.
pub struct Mapping(Mmap);

/// A file as it was when it was mapped.
struct MappedFile {
    path: PathBuf,
    metadata: Metadata,
}

struct Registry {
    /// By the address of their first byte.
    mapped: BTreeMap<usize, MappedFile>,
    /// A file that was found changed when it was unmapped.
    changed: Option<PathBuf>,
}

/// No holder touches mapped bytes, so a thread that faults on them can wait for this lock.
fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { mapped: BTreeMap::new(), changed: None });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mapping {
    /// Maps a file. One without a `path` is out of other programs' reach.
    pub fn new(file: &File, path: Option<&Path>) -> io::Result<Self> {
        let metadata = file.metadata()?;
        // SAFETY: the map is only read, as plain bytes, and this program replaces files by renaming.
        // If another rewrites the file, `check_unchanged` refuses what was computed from it.
        let map = unsafe { Mmap::map(file) }?;
        if let Some(path) = path {
            let file = MappedFile { path: path.into(), metadata };
            registry().mapped.insert(map.as_ptr().addr(), file);
        }
        Ok(Self(map))
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let file = registry().mapped.remove(&self.0.as_ptr().addr());
        if let Some(file) = file.filter(MappedFile::has_changed) {
            registry().changed = Some(file.path);
        }
    }
}

impl MappedFile {
    /// A file that was deleted, or replaced by renaming, keeps its bytes for those who map it.
    fn has_changed(&self) -> bool {
        let inode = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        let then = &self.metadata;
        self.path
            .metadata()
            .is_ok_and(|now| inode(&now) == inode(then) && version(&now) != version(then))
    }
}

/// Fails if a file was written to while it was mapped. Call it before a result is given out: such a
/// file reads as a mix of old bytes, new bytes and zeros.
pub fn check_unchanged() -> Result<()> {
    let mut registry = registry();
    let changed = registry.changed.take().or_else(|| {
        registry.mapped.values().find(|file| file.has_changed()).map(|file| file.path.clone())
    });
    changed.map_or(Ok(()), |path| {
        Err(error!("{}: the file changed while it was being read", path.display())
            .help("run again once it has been written"))
    })
}

/// Calls `found` with the path of the file that is mapped at `address`, if one is.
///
/// It allocates nothing, and is safe in the handler of a fault at that address.
pub fn with_file_mapped_at(address: usize, found: impl FnOnce(&Path)) {
    if let Some((start, file)) = registry().mapped.range(..=address).next_back()
        && ((address - start) as u64) < file.metadata.len()
    {
        found(&file.path);
    }
}
