//! Files of `torch.save`, in its zip and its older form, and plain pickles of tensors and arrays.

mod pickle;
mod rebuild;
mod walk;

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::Result;
use crate::tensor::Dtype;
use crate::{bail, error};

use super::archive::Archive;
use super::bytes::Bytes;
use super::{Entry, ReadOptions, named_type, part_type};
use pickle::{Pickle, PickleId, PickleValue};
use rebuild::corrupt;

/// The number that the older form starts with, as a pickle writes it.
const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

struct Checkpoint {
    pickle: Pickle,
    storages: Storages,
    big_endian: bool,
}

enum Storages {
    /// An archive, and the folder in it.
    Members(Archive, String),
    Appended(HashMap<String, Bytes>),
}

/// Whether the file is in the older form.
pub fn recognises(bytes: &[u8]) -> bool {
    match bytes {
        [0x80, 2 | 3, rest @ ..] => rest.starts_with(MAGIC),
        // These protocols put the length of a frame first.
        [0x80, 4 | 5, 0x95, rest @ ..] => rest.get(8..).is_some_and(|rest| rest.starts_with(MAGIC)),
        _ => false,
    }
}

/// The folder that holds the pickle, if this is an archive of PyTorch's.
pub fn folder(archive: &Archive) -> Result<Option<String>> {
    let names = archive.names()?;
    let folders = names.iter().filter_map(|name| name.strip_suffix("/data.pkl"));
    Ok(folders.min_by_key(|folder| folder.len()).map(String::from))
}

pub fn archive_entries(
    archive: Archive,
    folder: String,
    options: &ReadOptions,
) -> Result<Vec<Entry>> {
    let pickle = Pickle::parse(archive.member(&format!("{folder}/data.pkl"))?)?;
    let order = format!("{folder}/byteorder");
    let big_endian = archive.has(&order) && archive.head(&order, 8)? == b"big";
    Checkpoint { pickle, storages: Storages::Members(archive, folder), big_endian }.entries(options)
}

pub fn pickle_entries(bytes: &Bytes, options: &ReadOptions) -> Result<Vec<Entry>> {
    if bytes.first() != Some(&0x80) {
        bail!("corrupt, or not a PyTorch file: it is neither a zip archive nor a pickle");
    }
    Checkpoint::unzipped(bytes)?.entries(options)
}

impl Checkpoint {
    /// The older form is five pickles, of which the fourth is the data and the fifth lists the
    /// storages that follow, each after its number of elements.
    fn unzipped(bytes: &Bytes) -> Result<Self> {
        let mut rest = bytes.clone();
        let mut next = || {
            let pickle = Pickle::parse(rest.clone())?;
            rest = rest.after(pickle.length)?;
            Ok(pickle)
        };
        if !recognises(bytes) {
            let (pickle, storages) = (next()?, Storages::Appended(HashMap::new()));
            if rest.first() == Some(&0x80) {
                return Err(error!("it holds several pickles, one after another")
                    .help("pickle them once, in a list or a dictionary"));
            }
            return Ok(Self { pickle, storages, big_endian: false });
        }
        let (_, _, _, pickle, keys): (_, _, _, Pickle, Pickle) =
            (next()?, next()?, next()?, next()?, next()?);
        let references = (0..pickle.values.len()).filter_map(|id| reference(&pickle, id));
        let classes: HashMap<&str, &str> = references.map(|(class, key, _)| (key, class)).collect();
        let mut storages = HashMap::new();
        for &key in keys.sequence(keys.root).ok_or_else(corrupt)? {
            let (&key, class) =
                keys.text(key).and_then(|key| classes.get_key_value(key)).ok_or_else(corrupt)?;
            let count: u64 = bytemuck::pod_read_unaligned(&rest.part(0, 8)?);
            let storage = rest.part(8, (count as usize).saturating_mul(element_size(class)?))?;
            rest = rest.after(8 + storage.len())?;
            storages.insert(key.to_string(), storage);
        }
        Ok(Self { pickle, storages: Storages::Appended(storages), big_endian: false })
    }

    fn entries(self, options: &ReadOptions) -> Result<Vec<Entry>> {
        let (found, numbers) = walk::tensors(&self.pickle)?;
        let shared = Arc::new((self, options.clone()));
        let entry = |(name, id)| {
            let shared = shared.clone();
            Entry::new(name, move || shared.0.contents(id, &shared.1))
        };
        Ok(Entry::beside_others(found.into_iter().map(entry).collect(), numbers))
    }

    /// The bytes of a storage, the type of its elements, and whether each two are one number.
    fn storage(&self, id: PickleId) -> Result<(Bytes, Dtype, bool)> {
        // Outside `torch.save`, each storage is pickled as a file of its own.
        if let Some((("torch.storage", "_load_from_bytes"), &[data])) = self.pickle.call(id) {
            let inner = Self::unzipped(&self.pickle.data(data).ok_or_else(corrupt)?)?;
            return inner.referenced(inner.pickle.root);
        }
        self.referenced(id)
    }

    fn referenced(&self, id: PickleId) -> Result<(Bytes, Dtype, bool)> {
        let (class, key, count) = reference(&self.pickle, id).ok_or_else(corrupt)?;
        let dtype = storage_type(class)?;
        let needed = count.saturating_mul(element_size(class)?);
        let bytes = match &self.storages {
            Storages::Members(archive, folder) => {
                let name = format!("{folder}/data/{key}");
                let size = archive.size(&name)?;
                if size != needed as u64 {
                    bail!("truncated or corrupt: its storage has {size} bytes, not {needed}");
                }
                archive.member(&name)?
            }
            Storages::Appended(storages) => {
                storages.get(key).cloned().ok_or_else(|| error!("its storage is missing"))?
            }
        };
        Ok((bytes.part(0, needed)?, dtype, class.starts_with("Complex")))
    }
}

/// The class, the key and the length of the storage that a value refers to.
fn reference(pickle: &Pickle, id: PickleId) -> Option<(&str, &str, usize)> {
    let PickleValue::Persistent(fields) = pickle.values[id] else { return None };
    let &[tag, class, key, _device, count, ref view @ ..] = pickle.sequence(fields)? else {
        return None;
    };
    let whole = view.iter().all(|&id| matches!(pickle.values[id], PickleValue::None));
    (whole && pickle.text(tag)? == "storage").then_some((
        pickle.global(class)?.1,
        pickle.text(key)?,
        pickle.size(count)?,
    ))
}

/// The bytes of each element of a storage.
fn element_size(class: &str) -> Result<usize> {
    Ok(storage_type(class)?.bytes() << u8::from(class.starts_with("Complex")))
}

/// The type of a storage's elements, or of the parts of complex ones.
fn storage_type(class: &str) -> Result<Dtype> {
    Ok(match class.strip_suffix("Storage").unwrap_or(class) {
        "Long" => Dtype::Int(8),
        "Int" => Dtype::Int(4),
        "Short" => Dtype::Int(2),
        "Char" => Dtype::Int(1),
        "Byte" | "Untyped" => Dtype::Uint(1),
        name => part_type(name).map_or_else(|| named_type(name), Ok)?,
    })
}
