//! Tells what kind of file some bytes are, and hands them to its reader.

use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use crate::error::Result;
use crate::{bail, error};

use super::archive::Archive;
use super::bytes::{Bytes, Limit};
use super::foreign::Foreign;
use super::{Contents, Entry, ReadOptions, npy, npz, raw, safetensors, scipy, text, torch};
use super::{fortran, gguf, hdf5, mask, matlab, netcdf};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Npy,
    Zip,
    Safetensors,
    Gguf,
    Pickle,
    Hdf5,
    NetCdf,
    Matlab,
    FortranRecords,
    MatrixMarket,
    Text,
    Raw,
    Foreign(&'static Foreign),
}

const EXTENSIONS: [(Kind, &[&str]); 11] = [
    (Kind::Npy, &["npy"]),
    (Kind::Zip, &["npz"]),
    (Kind::Safetensors, &["safetensors"]),
    (Kind::Gguf, &["gguf"]),
    (Kind::Pickle, &["pt", "pth", "ckpt", "pkl"]),
    (Kind::Hdf5, &["h5", "hdf5", "he5"]),
    (Kind::NetCdf, &["nc", "nc4"]),
    (Kind::Matlab, &["mat"]),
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
            // MATLAB 7.3 is HDF5 behind MATLAB's header.
            _ if hdf5::recognises(bytes) => Self::Hdf5,
            _ if netcdf::recognises(bytes) => Self::NetCdf,
            _ if matlab::recognises(bytes) => Self::Matlab,
            _ if let Some(format) = Foreign::of(bytes) => Self::Foreign(format),
            _ if fortran::recognises(bytes) => Self::FortranRecords,
            _ => return None,
        })
    }

    /// A file's first bytes outrank its extension.
    fn of(head: &[u8], path: &Path, options: &ReadOptions) -> Self {
        let by_content = || if text::recognises(head, options) { Self::Text } else { Self::Raw };
        match Self::of_mark(head).ok_or_else(|| Self::of_extension(path)) {
            Ok(marked) => marked,
            // These formats always have their mark, and Octave writes text under `.mat`.
            Err(None | Some(Self::Hdf5 | Self::NetCdf | Self::Matlab)) => by_content(),
            Err(Some(named)) => named,
        }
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
    let mut found = entries(Bytes::open(path, &preview)?, path, options)?;
    if !options.missing.is_empty() {
        let masking = |entry: Entry| {
            let options = options.clone();
            entry.then(move |contents| mask::declared(contents, &options))
        };
        found = found.into_iter().map(masking).collect();
    }
    Ok(found)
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
        Kind::Npy if npy::is_structured(head) => Ok(Limit::unpacked()),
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
        Kind::Hdf5 | Kind::NetCdf | Kind::Matlab | Kind::FortranRecords => Ok(Limit::unpacked()),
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
        Kind::Npy if npy::is_structured(&bytes) => {
            let (header, whole) = (npy::Header::parse(&bytes)?, bytes.clone());
            super::structured::entries(&header, "", move || Ok(whole.clone()), options)
        }
        Kind::Npy => lone(|bytes, options| npy::read(bytes, options).map(Contents::from)),
        Kind::Zip => archive_entries(Archive::open(&bytes)?, options),
        Kind::Safetensors => safetensors::entries(&bytes, options),
        Kind::Gguf => gguf::entries(&bytes, options),
        Kind::Pickle => torch::pickle_entries(&bytes, options),
        Kind::Hdf5 => hdf5::entries(&bytes),
        Kind::NetCdf => netcdf::entries(&bytes),
        Kind::Matlab => matlab::entries(&bytes),
        Kind::FortranRecords => fortran::entries(&bytes, options),
        Kind::Raw if options.stored_as.is_none() && promises_mark(path) => {
            bail!("truncated or corrupt: it does not start as files with its extension do")
        }
        Kind::MatrixMarket => lone(text::read_matrix_market),
        Kind::Text => lone(text::read),
        Kind::Raw => lone(|bytes, options| raw::read(bytes, options).map(Contents::from)),
        Kind::Foreign(format) => Err(format.refusal()),
    }
}

fn promises_mark(path: &Path) -> bool {
    matches!(Kind::of_extension(path), Some(Kind::Hdf5 | Kind::NetCdf | Kind::Matlab))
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
