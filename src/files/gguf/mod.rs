//! GGUF, the file of ggml and llama.cpp: metadata, a list of tensors, and then their data.

mod quants;

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{CHUNK, Dtype, Tensor, shape_text};
use crate::{bail, error};

use super::bytes::{ByteLayout, Bytes};
use super::{Entry, ReadOptions, excerpt};
use quants::{QUANTS, Quant};

/// The types that are stored element by element, by their number.
const PLAIN: [(u32, Dtype); 8] = [
    (0, Dtype::Float(Format::F32)),
    (1, Dtype::Float(Format::F16)),
    (24, Dtype::Int(1)),
    (25, Dtype::Int(2)),
    (26, Dtype::Int(4)),
    (27, Dtype::Int(8)),
    (28, Dtype::Float(Format::F64)),
    (30, Dtype::Float(Format::Bf16)),
];

/// The types that are only named.
const REFUSED: [(u32, &str); 15] = [
    (9, "Q8_1"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (20, "IQ4_NL"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (23, "IQ4_XS"),
    (29, "IQ1_M"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (40, "NVFP4"),
    (41, "Q1_0"),
];

/// Whether the file starts with the mark and a small version, in either byte order.
pub fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes.strip_prefix(b"GGUF"), Some([_, 0, 0, 0, ..] | [0, 0, 0, _, ..]))
}

pub fn entries(bytes: &Bytes, options: &ReadOptions) -> Result<Vec<Entry>> {
    let mut header = HeaderCursor(bytes);
    if header.word()? != *b"GGUF" {
        bail!("corrupt, or not a GGUF file: it does not start with `GGUF`");
    }
    match header.word()? {
        [2 | 3, 0, 0, 0] => {}
        [0, 0, 0, 1..=255] => bail!("it is a big-endian GGUF file, which is not supported"),
        other => {
            bail!("it has GGUF version {}, and only 2 and 3 are read", u32::from_le_bytes(other))
        }
    }
    let (tensors, keys) = (header.size()?, header.size()?);
    super::check_tensor_count(tensors)?;
    let alignment = header.alignment_among(keys)?;
    let mut listed = (0..tensors).map(|_| header.listing()).collect::<Result<Vec<_>>>()?;
    let data_start = (bytes.len() - header.0.len()).next_multiple_of(alignment);
    listed.sort_by_key(|listing| (listing.offset, !listing.shape.contains(&0)));
    let mut end = 0;
    let entry = |listing: GgufTensorInfo| {
        let size = listing.size().map_err(|error| error.about(excerpt(&listing.name)))?;
        if listing.offset < end || !listing.offset.is_multiple_of(alignment) {
            let name = excerpt(&listing.name);
            bail!("corrupt: the data of `{name}` overlaps another tensor's, or is not aligned");
        }
        let data = match size {
            0 => bytes.part(0, 0)?,
            _ => bytes.part(data_start.saturating_add(listing.offset), size)?,
        };
        end = listing.offset + size;
        let options = options.clone();
        Ok(Entry::new(listing.name.clone(), move || listing.tensor(&data, &options)))
    };
    listed.into_iter().map(entry).collect()
}

/// What is left to read of the header.
struct HeaderCursor<'a>(&'a [u8]);

impl<'a> HeaderCursor<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| error!("truncated inside the header, or corrupt"))
    }

    fn word<const SIZE: usize>(&mut self) -> Result<[u8; SIZE]> {
        Ok(*self.take(SIZE)?.first_chunk().expect("that many were taken"))
    }

    fn number(&mut self) -> Result<u32> {
        self.word().map(u32::from_le_bytes)
    }

    fn size(&mut self) -> Result<usize> {
        Ok(u64::from_le_bytes(self.word()?).try_into().unwrap_or(usize::MAX))
    }

    fn text(&mut self) -> Result<&'a [u8]> {
        let length = self.size()?;
        self.take(length)
    }

    /// Passes over the metadata, and gives the one thing in it that reading tensors needs.
    fn alignment_among(&mut self, keys: usize) -> Result<usize> {
        const U32: u32 = 4;
        let mut alignment = 32;
        for _ in 0..keys {
            match (self.text()?, self.number()?) {
                (b"general.alignment", U32) => alignment = self.number()?,
                (b"general.alignment", _) => bail!("corrupt: its alignment is not a 32-bit number"),
                (_, kind) => self.skip(kind, 1, 0)?,
            }
        }
        if !alignment.is_power_of_two() {
            bail!("corrupt: its alignment, {alignment}, is not a power of two");
        }
        Ok(alignment as usize)
    }

    /// Passes over `count` values. Each takes some bytes, so the file's length bounds the work.
    fn skip(&mut self, kind: u32, count: usize, depth: usize) -> Result<()> {
        const MAX_DEPTH: usize = 8;
        let size: usize = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            8 => return (0..count).try_for_each(|_| self.text().map(drop)),
            9 if depth == MAX_DEPTH => {
                bail!("its metadata nests arrays past the limit of {MAX_DEPTH}")
            }
            9 => {
                return (0..count).try_for_each(|_| {
                    let (kind, count) = (self.number()?, self.size()?);
                    self.skip(kind, count, depth + 1)
                });
            }
            _ => bail!("corrupt: its metadata has a value of the unknown type {kind}"),
        };
        self.take(size.saturating_mul(count)).map(drop)
    }

    fn listing(&mut self) -> Result<GgufTensorInfo> {
        /// ggml's own limits are 64 and 4, but other programs write these files too.
        const MAX_NAME: usize = 1024;
        const MAX_AXES: u32 = 8;
        let name = self.text()?;
        if !(1..=MAX_NAME).contains(&name.len()) {
            bail!("a tensor's name is empty, or past the limit of {MAX_NAME} bytes");
        }
        let name = str::from_utf8(name).map_err(|_| error!("corrupt: a name is not UTF-8"))?;
        let axes = self.number()?;
        if axes > MAX_AXES {
            bail!("`{}` has {axes} axes, past the limit of {MAX_AXES}", excerpt(name));
        }
        let mut shape = (0..axes).map(|_| self.size()).collect::<Result<Vec<_>>>()?;
        // ggml lists the innermost axis first.
        shape.reverse();
        Ok(GgufTensorInfo { name: name.into(), shape, kind: self.number()?, offset: self.size()? })
    }
}

/// What the header says of one tensor.
struct GgufTensorInfo {
    name: String,
    shape: Vec<usize>,
    /// The number of its type.
    kind: u32,
    /// From the start of the data, in bytes.
    offset: usize,
}

impl GgufTensorInfo {
    fn plain(&self) -> Option<Dtype> {
        PLAIN.iter().find(|known| known.0 == self.kind).map(|known| known.1)
    }

    fn quant(&self) -> Option<&'static Quant> {
        QUANTS.iter().find(|known| known.number == self.kind)
    }

    /// The bytes of its data; none if its type is not read.
    fn size(&self) -> Result<usize> {
        let len = Tensor::checked_len(&self.shape)?;
        let Some(Quant { name, elements, bytes, .. }) = self.quant() else {
            return Ok(self.plain().map_or(0, |dtype| len * dtype.bytes()));
        };
        if !Tensor::folded(&self.shape).1.is_multiple_of(*elements) {
            let shape = shape_text(&self.shape);
            bail!("corrupt: the rows of {shape} are not whole {name} blocks of {elements}");
        }
        Ok(len / elements * bytes)
    }

    fn tensor(&self, data: &Bytes, options: &ReadOptions) -> Result<Tensor> {
        /// Whole blocks of every type, and few enough to decode for the sake of one element.
        const PAGE: usize = CHUNK / 4;
        if let Some(dtype) = self.plain() {
            let (shape, dtype) = (self.shape.clone(), options.viewed(dtype));
            return data.packed(&ByteLayout {
                shape,
                dtype,
                big_endian: false,
                column_major: false,
                is_complex: false,
            });
        }
        let Some(quant) = self.quant() else {
            let named = REFUSED.iter().find(|known| known.0 == self.kind);
            let name = named.map_or(format!("number {}", self.kind), |known| known.1.into());
            return Err(error!("its ggml type, {name}, is not supported")
                .help("decode it to f32 with ggml or the gguf package, and save that"));
        };
        let data = data.clone();
        Ok(Tensor::paged_in_steps(&self.shape, Format::F32.into(), PAGE, move |range| {
            let blocks = data[range.start / quant.elements * quant.bytes..].chunks(quant.bytes);
            let mut values = vec![0.0; range.len()];
            blocks
                .zip(values.chunks_mut(quant.elements))
                .for_each(|(block, out)| (quant.decode)(block, out));
            bytemuck::cast_slice(&values).to_vec()
        }))
    }
}
