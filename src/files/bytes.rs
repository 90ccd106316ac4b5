//! Bytes that tensors can view: a mapped file, or a stream that was put somewhere first.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use memmap2::Mmap;

use crate::error::{Context, Error, Result};
use crate::tensor::{Buffer, Dtype, Strided, Tensor, row_major_strides, shape_text};
use crate::{bail, error};

/// The most that one stream or compressed member may unpack to.
pub const MAX_UNPACKED: u64 = 32 << 30;

/// Longer streams go to a temporary file, so that the heap stays small.
const MAX_IN_MEMORY: u64 = 32 << 20;

/// A cheaply cloned part of a buffer.
#[derive(Clone)]
pub struct Bytes {
    buffer: Buffer,
    range: Range<usize>,
}

/// How the elements of a packed array lie in its bytes.
#[derive(Debug, Clone)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    pub big_endian: bool,
    pub column_major: bool,
}

impl Layout {
    /// Fails unless the array takes exactly `held` bytes.
    pub fn check(&self, held: u64) -> Result<()> {
        let needed = Tensor::checked_len(&self.shape)? as u64 * self.dtype.bytes() as u64;
        let array = || format!("{} data of shape {}", self.dtype, shape_text(&self.shape));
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

    /// Maps a file, or reads a pipe to its end.
    pub fn open(path: &Path) -> Result<Self> {
        use std::os::unix::fs::FileTypeExt;
        let file = File::open(path).map_err(io_error)?;
        let metadata = file.metadata().map_err(io_error)?;
        if metadata.file_type().is_char_device() {
            return Err(error!("this is a device, not a file").help("`-` reads standard input"));
        }
        if metadata.is_file() && metadata.len() > 0 { Self::map(&file) } else { Self::spool(file) }
    }

    /// All of standard input, however often it is asked for.
    pub fn standard_input() -> Result<Self> {
        static INPUT: LazyLock<Result<Bytes>> = LazyLock::new(|| Bytes::spool(io::stdin().lock()));
        INPUT.clone()
    }

    fn map(file: &File) -> Result<Self> {
        // SAFETY: the map is only read, as plain bytes. As with every tool that maps its inputs,
        // the file must not be rewritten meanwhile; this program replaces files by renaming.
        unsafe { Mmap::map(file) }.map(Self::new).about("cannot map the file")
    }

    /// Reads a stream to its end: into memory if it is short, else into an unlinked file.
    pub fn spool(mut stream: impl Read) -> Result<Self> {
        let mut held = Vec::new();
        (&mut stream).take(MAX_IN_MEMORY).read_to_end(&mut held).map_err(io_error)?;
        if (held.len() as u64) < MAX_IN_MEMORY {
            return Ok(Self::new(held));
        }
        let no_room = |cause| {
            error!("cannot unpack into {}: {}", std::env::temp_dir().display(), io_error(cause))
                .help("set TMPDIR to a folder with room")
        };
        let (mut file, mut total) = (tempfile::tempfile().map_err(no_room)?, 0);
        while !held.is_empty() {
            total += held.len() as u64;
            check_unpacked_size(total)?;
            file.write_all(&held).map_err(no_room)?;
            held.clear();
            (&mut stream).take(1 << 20).read_to_end(&mut held).map_err(io_error)?;
        }
        Self::map(&file)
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
    pub fn packed(&self, layout: &Layout) -> Result<Tensor> {
        layout.check(self.len() as u64)?;
        let mut strides = row_major_strides(&layout.shape);
        if layout.column_major {
            strides = row_major_strides(&layout.shape.iter().rev().copied().collect::<Vec<_>>());
            strides.reverse();
        }
        self.strided(&layout.shape, layout.dtype, strides, layout.big_endian)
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

/// Refuses a size past [`MAX_UNPACKED`].
pub fn check_unpacked_size(size: u64) -> Result<()> {
    if size > MAX_UNPACKED {
        return Err(error!("it unpacks to more than the limit of {} GiB", MAX_UNPACKED >> 30)
            .help("save it as an uncompressed file, which may have any size"));
    }
    Ok(())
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
