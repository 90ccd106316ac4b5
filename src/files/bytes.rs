//! Bytes that tensors can view: a mapped file, or a stream that was put somewhere first.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::{Deref, Range};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use crate::error::{Context, Error, Result};
use crate::tensor::{Buffer, Dtype, Strided, Tensor, row_major_strides, shape_text};
use crate::{bail, error};

use super::mapping::Mapping;
use super::room;

/// Longer streams go to a temporary file, so that the heap stays small.
const MAX_IN_MEMORY: usize = 32 << 20;

/// Shorter files are read, which is quicker than mapping them.
const MIN_MAPPED: u64 = 1 << 16;

/// The most bytes that a stream may have, and the refusal of more.
pub struct Limit {
    pub bytes: u64,
    pub refusal: Error,
}

impl Limit {
    /// The limit on any stream or compressed member.
    pub fn unpacked() -> Self {
        const GIB: u64 = 32;
        let refusal = error!("it unpacks to more than the limit of {GIB} GiB")
            .help("save it as an uncompressed file, which may have any size");
        Self { bytes: GIB << 30, refusal }
    }

    pub fn check(&self, size: u64) -> Result<()> {
        if size > self.bytes { Err(self.refusal.clone()) } else { Ok(()) }
    }
}

/// Looks at the start of a long stream, and gives its limit or a reason to read no more of it.
pub type Preview<'a> = &'a dyn Fn(&[u8]) -> Result<Limit>;

/// A cheaply cloned part of a buffer.
#[derive(Clone)]
pub struct Bytes {
    buffer: Buffer,
    range: Range<usize>,
}

/// How the elements of a packed array lie in its bytes.
#[derive(Debug, Clone)]
pub struct ByteLayout {
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    pub big_endian: bool,
    pub column_major: bool,
    /// Whether each element is two of `dtype`: a real and an imaginary part.
    pub is_complex: bool,
}

impl ByteLayout {
    /// The shape of the tensor, which has an axis for the parts of complex numbers.
    pub fn with_parts(&self) -> Vec<usize> {
        self.shape.iter().copied().chain(self.is_complex.then_some(2)).collect()
    }

    /// The bytes that the array takes.
    pub fn size(&self) -> Result<u64> {
        Ok(Tensor::checked_len(&self.with_parts())? as u64 * self.dtype.bytes() as u64)
    }

    /// Fails unless the array takes exactly `held` bytes.
    pub fn check(&self, held: u64) -> Result<()> {
        let needed = self.size()?;
        let kind = if self.is_complex { "complex " } else { "" };
        let array = || format!("{kind}{} data of shape {}", self.dtype, shape_text(&self.shape));
        if held < needed {
            bail!("truncated: {} needs {needed} bytes, but only {held} are there", array());
        }
        if held > needed {
            bail!("{} takes {needed} bytes, but {held} are there", array());
        }
        Ok(())
    }
}

impl Bytes {
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..owner.as_ref().len(), buffer: Arc::new(owner) }
    }

    /// Maps a file, or reads a pipe to its end. `-` is standard input.
    pub fn open(path: &Path, preview: Preview) -> Result<Self> {
        if path == Path::new("-") {
            return Self::piped(None, || Self::spool(io::stdin().lock(), preview));
        }
        let metadata = path.metadata().map_err(io_error)?;
        let (kind, open) = (metadata.file_type(), || File::open(path).map_err(io_error));
        match metadata.len() {
            _ if kind.is_char_device() || kind.is_block_device() => {
                Err(error!("this is a device, not a file").help("`-` reads standard input"))
            }
            _ if kind.is_fifo() => {
                let pipe = Some((metadata.dev(), metadata.ino()));
                Self::piped(pipe, || Self::spool(open()?, preview))
            }
            MIN_MAPPED.. => Self::map(&open()?, Some(path)),
            _ => Self::spool(open()?, preview),
        }
    }

    /// A pipe gives its bytes once, however often they are asked for. Standard input has no `name`.
    fn piped(name: Option<(u64, u64)>, read: impl FnOnce() -> Result<Self>) -> Result<Self> {
        type Pipes = BTreeMap<Option<(u64, u64)>, Arc<OnceLock<Result<Bytes>>>>;
        static PIPES: Mutex<Pipes> = Mutex::new(BTreeMap::new());
        let pipe = PIPES.lock().expect("no holder panics").entry(name).or_default().clone();
        pipe.get_or_init(read).clone()
    }

    fn map(file: &File, path: Option<&Path>) -> Result<Self> {
        Mapping::new(file, path).map(Self::new).about("cannot map the file")
    }

    /// Reads a stream to its end: into memory if it is short, else into an unlinked file.
    pub fn spool(mut stream: impl Read, preview: Preview) -> Result<Self> {
        const PIECE: usize = 1 << 20;
        let mut held = Vec::with_capacity(8192);
        let mut fill = |held: &mut Vec<u8>, length: usize| {
            let wanted = (length - held.len()) as u64;
            (&mut stream).take(wanted).read_to_end(held).map_err(io_error)?;
            Ok(held.len() == length)
        };
        if !fill(&mut held, PIECE)? {
            held.shrink_to_fit();
            return Ok(Self::new(held));
        }
        let limits = [preview(&held)?, Limit::unpacked()];
        room::reserve(&mut held, MAX_IN_MEMORY - PIECE, 1)?;
        if !fill(&mut held, MAX_IN_MEMORY)? {
            held.shrink_to_fit();
            return Ok(Self::new(held));
        }
        let (mut file, mut total) = (tempfile::tempfile().map_err(no_room)?, 0);
        while !held.is_empty() {
            total += held.len() as u64;
            limits.iter().try_for_each(|limit| limit.check(total))?;
            file.write_all(&held).map_err(no_room)?;
            held.clear();
            fill(&mut held, PIECE)?;
        }
        Self::map(&file, None)
    }

    /// The `length` bytes from `start` on, if they are all there.
    pub fn part(&self, start: usize, length: usize) -> Result<Self> {
        if start.checked_add(length).is_none_or(|end| end > self.len()) {
            bail!(
                "truncated: {length} bytes are needed at offset {start}, but it ends at {}",
                self.len()
            );
        }
        let start = self.range.start + start;
        Ok(Self { buffer: self.buffer.clone(), range: start..start + length })
    }

    /// The bytes from `start` on.
    pub fn after(&self, start: usize) -> Result<Self> {
        self.part(start, self.len().saturating_sub(start))
    }

    /// The packed array that these bytes are, to the last one.
    pub fn packed(&self, layout: &ByteLayout) -> Result<Tensor> {
        layout.check(self.len() as u64)?;
        let mut strides = row_major_strides(&layout.shape);
        if layout.column_major {
            strides = row_major_strides(&layout.shape.iter().rev().copied().collect::<Vec<_>>());
            strides.reverse();
        }
        self.spaced(layout, strides)
    }

    /// An array whose elements lie these numbers of elements apart, whatever order its layout has.
    pub fn spaced(&self, layout: &ByteLayout, mut strides: Vec<usize>) -> Result<Tensor> {
        if layout.is_complex {
            strides = strides.iter().map(|stride| stride.saturating_mul(2)).chain([1]).collect();
        }
        let tensor =
            self.strided(&layout.with_parts(), layout.dtype, strides, layout.big_endian)?;
        Ok(tensor.with_complex(layout.is_complex))
    }

    /// The bytes themselves, along one axis.
    pub fn as_tensor(&self) -> Result<Tensor> {
        self.strided(&[self.len()], Dtype::Uint(1), vec![1], false)
    }

    /// A view that must lie within these bytes.
    pub fn strided(
        &self,
        shape: &[usize],
        dtype: Dtype,
        strides: Vec<usize>,
        big_endian: bool,
    ) -> Result<Tensor> {
        let dense = Strided { buffer: Arc::new(self.clone()), offset: 0, strides, big_endian };
        Tensor::from_strided(shape, dtype, dense)
    }
}

/// Bytes that arrive in any order, from any thread: in memory if few, else in an unlinked file.
pub enum Assembly {
    Held(Mutex<Vec<u8>>),
    Spooled(File),
}

impl Assembly {
    pub fn new(length: usize) -> Result<Self> {
        Ok(match length {
            ..=MAX_IN_MEMORY => Self::Held(Mutex::new(room::zeroed(length)?)),
            _ => Self::Spooled(tempfile::tempfile().map_err(no_room)?),
        })
    }

    pub fn put(&self, start: usize, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Held(all) => {
                all.lock().expect("no holder panics")[start..][..bytes.len()]
                    .copy_from_slice(bytes);
                Ok(())
            }
            Self::Spooled(file) => file.write_all_at(bytes, start as u64).map_err(no_room),
        }
    }

    pub fn finish(self) -> Result<Bytes> {
        match self {
            Self::Held(all) => Ok(Bytes::new(all.into_inner().expect("no holder panics"))),
            Self::Spooled(file) => Bytes::map(&file, None),
        }
    }
}

fn no_room(cause: io::Error) -> Error {
    error!("cannot unpack into {}: {}", std::env::temp_dir().display(), io_error(cause))
        .help("set TMPDIR to a folder with room")
}

/// The cause alone, without its number.
pub fn io_error(cause: io::Error) -> Error {
    let text = cause.to_string();
    Error::new(text.split(" (os error").next().unwrap_or_default())
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.buffer).as_ref()[self.range.clone()]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
