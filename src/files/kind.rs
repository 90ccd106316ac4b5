//! Tells what kind of file some bytes are, and hands them to its reader.

use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use crate::bail;
use crate::error::Result;
use crate::tensor::Tensor;

use super::archive::Archive;
use super::bytes::Bytes;
use super::{Entry, ReadOptions, npy, npz, raw, safetensors, scipy, text, torch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Npy,
    Zip,
    Safetensors,
    Pickle,
    MatrixMarket,
    Text,
    Raw,
}

const EXTENSIONS: [(Kind, &[&str]); 7] = [
    (Kind::Npy, &["npy"]),
    (Kind::Zip, &["npz"]),
    (Kind::Safetensors, &["safetensors"]),
    (Kind::Pickle, &["pt", "pth", "ckpt", "pkl"]),
    (Kind::MatrixMarket, &["mtx"]),
    (Kind::Text, &["txt", "csv", "tsv"]),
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
            _ if torch::recognises(bytes) => Self::Pickle,
            _ => return None,
        })
    }

    pub fn holds_one_tensor(self) -> bool {
        matches!(self, Self::Npy | Self::MatrixMarket | Self::Text)
    }
}

/// The tensors in a file. Its first bytes outrank its extension.
pub fn entries(mut bytes: Bytes, path: &Path, options: &ReadOptions) -> Result<Vec<Entry>> {
    let named = Kind::of_extension(path);
    // Raw data can start with any bytes, and gzip's mark has only three.
    let may_be_raw = options.stored_as.is_some()
        && without_gz(path) == path
        && named.is_none_or(|kind| kind == Kind::Raw);
    if bytes.starts_with(&[0x1f, 0x8b, 8]) && !may_be_raw {
        bytes =
            Bytes::spool(MultiGzDecoder::new(&bytes[..])).map_err(|error| error.about("gzip"))?;
    }
    if bytes.is_empty() {
        bail!("it is empty");
    }
    let lone = |read: fn(&Bytes, &ReadOptions) -> Result<Tensor>| {
        let (bytes, options) = (bytes.clone(), options.clone());
        Ok(vec![Entry::new("", move || read(&bytes, &options))])
    };
    let by_content = || if text::recognises(&bytes, options) { Kind::Text } else { Kind::Raw };
    match Kind::of_mark(&bytes).or(named).unwrap_or_else(by_content) {
        Kind::Npy => lone(npy::read),
        Kind::Zip => archive_entries(Archive::open(&bytes)?, options),
        Kind::Safetensors => safetensors::entries(&bytes, options),
        Kind::Pickle => torch::pickle_entries(&bytes, options),
        Kind::MatrixMarket => lone(text::read_matrix_market),
        Kind::Text => lone(text::read),
        Kind::Raw => lone(raw::read),
    }
}

fn archive_entries(archive: Archive, options: &ReadOptions) -> Result<Vec<Entry>> {
    if let Some(folder) = torch::folder(&archive)? {
        torch::archive_entries(archive, folder, options)
    } else if let Some(layout) = scipy::layout(&archive) {
        Ok(vec![Entry::new("", move || scipy::read(&archive, &layout))])
    } else if archive.has("xl/workbook.xml") {
        Err(crate::error!("it is a spreadsheet").help("save the sheet as CSV"))
    } else {
        npz::entries(archive, options)
    }
}
