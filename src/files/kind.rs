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
pub enum FileKind {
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

const EXTENSIONS: [(FileKind, &[&str]); 11] = [
    (FileKind::Npy, &["npy"]),
    (FileKind::Zip, &["npz"]),
    (FileKind::Safetensors, &["safetensors"]),
    (FileKind::Gguf, &["gguf"]),
    (FileKind::Pickle, &["pt", "pth", "ckpt", "pkl"]),
    (FileKind::Hdf5, &["h5", "hdf5", "he5"]),
    (FileKind::NetCdf, &["nc", "nc4"]),
    (FileKind::Matlab, &["mat"]),
    (FileKind::MatrixMarket, &["mtx"]),
    (FileKind::Text, &["txt", "csv", "tsv"]),
    (FileKind::Raw, &["bin", "raw"]),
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

impl FileKind {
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
            && FileKind::of_extension(path).is_none_or(|kind| kind == FileKind::Raw)
    };
    head.starts_with(&[0x1f, 0x8b, 8]) && !may_be_raw()
}

/// How long a stream with this start may be, so that one that cannot be read is not unpacked.
fn stream_limit(head: &[u8], path: &Path, options: &ReadOptions) -> Result<Limit> {
    match FileKind::of(head, path, options) {
        FileKind::Npy if npy::is_structured(head) => Ok(Limit::unpacked()),
        FileKind::Npy => {
            let header = npy::NpyHeader::parse(head)?;
            let bytes = header.length as u64 + header.layout(options)?.size()?;
            Limit::unpacked().check(bytes)?;
            Ok(Limit { bytes, refusal: error!("it goes on past the {bytes} bytes of its array") })
        }
        FileKind::Text | FileKind::MatrixMarket if head[..1024].iter().all(|&byte| byte == 0) => {
            bail!("it holds binary data, not text")
        }
        FileKind::Text | FileKind::MatrixMarket => Ok(text::limit()),
        FileKind::Raw => raw::element_type(options).map(|_| Limit::unpacked()),
        FileKind::Zip | FileKind::Safetensors | FileKind::Gguf | FileKind::Pickle => {
            Ok(Limit::unpacked())
        }
        FileKind::Hdf5 | FileKind::NetCdf | FileKind::Matlab | FileKind::FortranRecords => {
            Ok(Limit::unpacked())
        }
        FileKind::Foreign(format) => Err(format.refusal()),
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
    match FileKind::of(&bytes, path, options) {
        FileKind::Npy if npy::is_structured(&bytes) => {
            let (header, whole) = (npy::NpyHeader::parse(&bytes)?, bytes.clone());
            super::structured::entries(&header, "", move || Ok(whole.clone()), options)
        }
        FileKind::Npy => lone(|bytes, options| npy::read(bytes, options).map(Contents::from)),
        FileKind::Zip => archive_entries(Archive::open(&bytes)?, options),
        FileKind::Safetensors => safetensors::entries(&bytes, options),
        FileKind::Gguf => gguf::entries(&bytes, options),
        FileKind::Pickle => torch::pickle_entries(&bytes, options),
        FileKind::Hdf5 => hdf5::entries(&bytes),
        FileKind::NetCdf => netcdf::entries(&bytes),
        FileKind::Matlab => matlab::entries(&bytes),
        FileKind::FortranRecords => fortran::entries(&bytes, options),
        FileKind::Raw if options.stored_as.is_none() && promises_mark(path) => {
            bail!("truncated or corrupt: it does not start as files with its extension do")
        }
        FileKind::MatrixMarket => lone(text::read_matrix_market),
        FileKind::Text => lone(text::read),
        FileKind::Raw => lone(|bytes, options| raw::read(bytes, options).map(Contents::from)),
        FileKind::Foreign(format) => Err(format.refusal()),
    }
}

fn promises_mark(path: &Path) -> bool {
    matches!(
        FileKind::of_extension(path),
        Some(FileKind::Hdf5 | FileKind::NetCdf | FileKind::Matlab)
    )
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
