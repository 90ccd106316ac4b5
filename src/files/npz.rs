//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::io::{self, Write};
use std::sync::Arc;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::error::Result;
use crate::tensor::Tensor;

use super::archive::Archive;
use super::{Entry, ReadOptions, npy, structured};

/// Enough for the header of any array of numbers.
const HEAD: usize = 4096;

/// The arrays of numbers. Arrays of strings are labels, and are passed over.
pub fn entries(archive: Archive, options: &ReadOptions) -> Result<Vec<Entry>> {
    let (archive, mut entries) = (Arc::new(archive), Vec::new());
    let members = archive.names()?;
    let mut others = members.len();
    for member in members {
        let Some(name) = member.strip_suffix(".npy").map(String::from) else { continue };
        let header = npy::NpyHeader::parse(&archive.head(&member, HEAD)?);
        let (archive, own) = (archive.clone(), options.clone());
        match header {
            Ok(header) if header.holds_text() => continue,
            Ok(header) if header.has_fields() => {
                let whole = move || archive.member(&member);
                let fields = structured::entries(&header, &format!("{name}."), whole, options)?;
                others += fields.first().map_or(1, |first| first.members_passed_over);
                entries.extend(fields.into_iter().map(|mut field| {
                    field.members_passed_over = 0;
                    field
                }));
            }
            _ => entries.push(Entry::new(name, move || array(&archive, &member, &own))),
        }
        others -= 1;
    }
    Ok(Entry::beside_others(entries, others))
}

/// One member. A large one's header is held against its claimed size before it is unpacked.
pub fn array(archive: &Archive, member: &str, options: &ReadOptions) -> Result<Tensor> {
    let size = archive.size(member)?;
    if size > 1 << 20 {
        let header = npy::NpyHeader::parse(&archive.head(member, HEAD)?)?;
        header.layout(options)?.check(size.saturating_sub(header.length as u64))?;
    }
    npy::read(&archive.member(member)?, options)
}

/// Writes named tensors, and named words in ASCII.
pub fn write(
    out: &mut dyn Write,
    tensors: &[(&str, &Tensor)],
    words: &[(&str, &str)],
) -> io::Result<()> {
    let mut zip = ZipWriter::new_stream(out);
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .large_file(true)
        .with_alignment(64);
    for (name, tensor) in tensors {
        zip.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut zip, tensor)?;
    }
    for (name, word) in words {
        zip.start_file(format!("{name}.npy"), options)?;
        npy::write_header(&mut zip, &format!("|S{}", word.len()), &[])?;
        zip.write_all(word.as_bytes())?;
    }
    zip.finish()?;
    Ok(())
}
