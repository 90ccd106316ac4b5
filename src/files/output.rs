//! Writing files so that a reader never sees half of one.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::Result;
use crate::tensor::{CHUNK, Dtype, Tensor};

use super::bytes::io_error;

/// Replaces the file at `path` by what `write` writes, or leaves it as it was.
///
/// A device or a pipe, such as `/dev/stdout`, is written straight through. A symbolic link is
/// followed, and an existing file keeps its permissions.
pub fn replace(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out)?;
        out.flush()
    };
    let attempt = || {
        let existing = fs::metadata(path).ok();
        if is_descriptor(path) || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return fill(&File::options().append(true).open(path)?);
        }
        let target =
            if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
        let folder = target.parent().unwrap_or(Path::new("/"));
        let draft = tempfile::Builder::new()
            .prefix(".fpaudit-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
            .map_err(|cause| io::Error::from(cause.kind()))?;
        if let Some(metadata) = existing {
            draft.as_file().set_permissions(metadata.permissions())?;
        }
        fill(draft.as_file())?;
        draft.persist(target).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(|cause| {
        let missing = cause.kind() == io::ErrorKind::NotFound;
        let error =
            if missing { crate::error!("its folder does not exist") } else { io_error(cause) };
        error.about(format_args!("cannot write {}", path.display()))
    })
}

/// Whether a path names an open descriptor, even one that the shell has pointed at a regular file.
pub fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|name| path.starts_with(name))
}

/// Writes the elements in row-major order, as `dtype`: the tensor's own type, f32, or a byte for four
/// bits.
pub fn write_elements(out: &mut dyn Write, tensor: &Tensor, dtype: Dtype) -> io::Result<()> {
    const STEP: usize = 4 * CHUNK;
    let mut widened = Vec::new();
    for start in (0..tensor.len()).step_by(STEP) {
        let count = STEP.min(tensor.len() - start);
        if dtype == tensor.dtype() {
            out.write_all(&tensor.read_bytes(start, count))?;
        } else if dtype.format().is_none() {
            let whole = |&bits: &u8| tensor.dtype().integer(bits.into()) as u8;
            out.write_all(&Vec::from_iter(tensor.read_bytes(start, count).iter().map(whole)))?;
        } else {
            widened.resize(count, 0.0);
            tensor.read_f32(start, &mut widened);
            out.write_all(bytemuck::cast_slice(&widened))?;
        }
    }
    Ok(())
}
