//! Tells what kind of file some bytes are, and hands them to its reader.

use std::path::{Path, PathBuf};

use crate::bail;
use crate::error::Result;
use crate::tensor::Tensor;

use super::archive::Archive;
use super::bytes::Bytes;
use super::{Entry, ReadOptions, npy, npz, raw, safetensors};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Npy,
    Zip,
    Safetensors,
    Raw,
}

const EXTENSIONS: [(Kind, &[&str]); 4] = [
    (Kind::Npy, &["npy"]),
    (Kind::Zip, &["npz"]),
    (Kind::Safetensors, &["safetensors"]),
    (Kind::Raw, &["bin", "raw"]),
];

/// Every extension that marks a tensor file.
pub fn extensions() -> Vec<&'static str> {
    EXTENSIONS.iter().flat_map(|known| known.1).copied().collect()
}

pub fn without_gz(path: &Path) -> PathBuf {
    if path.extension().is_some_and(|last| last == "gz") {
        path.with_extension("")
    } else {
        path.into()
    }
}

impl Kind {
    pub fn of_extension(path: &Path) -> Option<Self> {
        let extension = without_gz(path).extension()?.to_str()?.to_lowercase();
        EXTENSIONS.iter().find(|known| known.1.contains(&extension.as_str())).map(|known| known.0)
    }

    fn of_mark(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            _ if bytes.starts_with(npy::MAGIC) => Self::Npy,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            _ if safetensors::recognises(bytes) => Self::Safetensors,
            _ => return None,
        })
    }

    pub fn holds_one_tensor(self) -> bool {
        matches!(self, Self::Npy)
    }
}

/// The tensors in a file. Its first bytes outrank its extension.
pub fn entries(bytes: Bytes, path: &Path, options: &ReadOptions) -> Result<Vec<Entry>> {
    if bytes.is_empty() {
        bail!("it is empty");
    }
    let lone = |read: fn(&Bytes, &ReadOptions) -> Result<Tensor>| {
        let (bytes, options) = (bytes.clone(), options.clone());
        Ok(vec![Entry::new("", move || read(&bytes, &options))])
    };
    match Kind::of_mark(&bytes).or(Kind::of_extension(path)).unwrap_or(Kind::Raw) {
        Kind::Npy => lone(npy::read),
        Kind::Zip => npz::entries(Archive::open(&bytes)?, options),
        Kind::Safetensors => safetensors::entries(&bytes, options),
        Kind::Raw => lone(raw::read),
    }
}
