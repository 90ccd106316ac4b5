//! Tells what kind of file some bytes are, and hands them to its reader.

use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use crate::error::Result;
use crate::{bail, error};

use super::archive::Archive;
use super::bytes::{Bytes, Limit};
use super::foreign::Foreign;
use super::{Contents, Entry, ReadOptions, gguf, npy, npz, raw, safetensors, scipy, text, torch};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Npy,
    Zip,
    Safetensors,
    Gguf,
    Pickle,
    MatrixMarket,
    Text,
    Raw,
    Foreign(&'static Foreign),
}

const EXTENSIONS: [(Kind, &[&str]); 8] = [
    (Kind::Npy, &["npy"]),
    (Kind::Zip, &["npz"]),
    (Kind::Safetensors, &["safetensors"]),
    (Kind::Gguf, &["gguf"]),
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
        let path = without_gz(path);
        let extension = path.extension()?;
        let has = |names: &[&str]| names.iter().any(|name| extension.eq_ignore_ascii_case(name));
        EXTENSIONS.iter().find(|known| has(known.1)).map(|known| known.0)
    }

    fn of_mark(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            _ if bytes.starts_with(npy::MAGIC) => Self::Npy,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            _ if gguf::recognises(bytes) => Self::Gguf,
            _ if safetensors::recognises(bytes) => Self::Safetensors,
            _ if torch::recognises(bytes) => Self::Pickle,
            _ => Self::Foreign(Foreign::of(bytes)?),
        })
    }

    /// A file's first bytes outrank its extension.
    fn of(head: &[u8], path: &Path, options: &ReadOptions) -> Self {
        let by_content = || if text::recognises(head, options) { Self::Text } else { Self::Raw };
        Self::of_mark(head).or(Self::of_extension(path)).unwrap_or_else(by_content)
    }

    pub fn holds_one_tensor(self) -> bool {
        matches!(self, Self::Npy | Self::MatrixMarket | Self::Text)
    }
}

/// The tensors in a file, or in standard input for `-`.
pub fn open(path: &Path, options: &ReadOptions) -> Result<Vec<Entry>> {
    let preview = |head: &[u8]| match is_gzip(head, path, options) {
        true => Ok(Limit::unpacked()),
        false => stream_limit(head, path, options),
    };
    entries(Bytes::open(path, &preview)?, path, options)
}

fn is_gzip(head: &[u8], path: &Path, options: &ReadOptions) -> bool {
    // Raw data can start with any bytes, and gzip's mark has only three.
    let may_be_raw = || {
        options.stored_as.is_some()
            && without_gz(path) == path
            && Kind::of_extension(path).is_none_or(|kind| kind == Kind::Raw)
    };
    head.starts_with(&[0x1f, 0x8b, 8]) && !may_be_raw()
}

/// How long a stream with this start may be, so that one that cannot be read is not unpacked.
fn stream_limit(head: &[u8], path: &Path, options: &ReadOptions) -> Result<Limit> {
    match Kind::of(head, path, options) {
        Kind::Npy => {
            let header = npy::Header::parse(head)?;
            let bytes = header.length as u64 + header.layout(options)?.size()?;
            Limit::unpacked().check(bytes)?;
            Ok(Limit { bytes, refusal: error!("it goes on past the {bytes} bytes of its array") })
        }
        Kind::Text | Kind::MatrixMarket if head[..1024].iter().all(|&byte| byte == 0) => {
            bail!("it holds binary data, not text")
        }
        Kind::Text | Kind::MatrixMarket => Ok(text::limit()),
        Kind::Raw => raw::element_type(options).map(|_| Limit::unpacked()),
        Kind::Zip | Kind::Safetensors | Kind::Gguf | Kind::Pickle => Ok(Limit::unpacked()),
        Kind::Foreign(format) => Err(format.refusal()),
    }
}

/// The tensors in the bytes of the file at `path`.
pub fn entries(mut bytes: Bytes, path: &Path, options: &ReadOptions) -> Result<Vec<Entry>> {
    if is_gzip(&bytes, path, options) {
        let preview = |head: &[u8]| stream_limit(head, path, options);
        bytes = Bytes::spool(MultiGzDecoder::new(&bytes[..]), &preview)
            .map_err(|error| error.about("gzip"))?;
    }
    if bytes.is_empty() {
        bail!("it is empty");
    }
    let lone = |read: fn(&Bytes, &ReadOptions) -> Result<Contents>| {
        let (bytes, options) = (bytes.clone(), options.clone());
        Ok(vec![Entry::new("", move || read(&bytes, &options))])
    };
    match Kind::of(&bytes, path, options) {
        Kind::Npy => lone(|bytes, options| npy::read(bytes, options).map(Contents::from)),
        Kind::Zip => archive_entries(Archive::open(&bytes)?, options),
        Kind::Safetensors => safetensors::entries(&bytes, options),
        Kind::Gguf => gguf::entries(&bytes, options),
        Kind::Pickle => torch::pickle_entries(&bytes, options),
        Kind::MatrixMarket => lone(text::read_matrix_market),
        Kind::Text => lone(text::read),
        Kind::Raw => lone(|bytes, options| raw::read(bytes, options).map(Contents::from)),
        Kind::Foreign(format) => Err(format.refusal()),
    }
}

fn archive_entries(archive: Archive, options: &ReadOptions) -> Result<Vec<Entry>> {
    if let Some(folder) = torch::folder(&archive)? {
        torch::archive_entries(archive, folder, options)
    } else if let Some(layout) = scipy::layout(&archive) {
        Ok(vec![Entry::new("", move || scipy::read(&archive, &layout))])
    } else if archive.has("xl/workbook.xml") {
        Err(error!("it is a spreadsheet").help("save the sheet as CSV"))
    } else {
        npz::entries(archive, options)
    }
}
