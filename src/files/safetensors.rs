//! safetensors: a JSON header that names packed, little-endian arrays.

use std::io::{self, Write};

use ::safetensors::SafeTensorError;
use ::safetensors::tensor::{Dtype as Stored, Metadata, TensorInfo};
use serde_json::json;

use crate::error::{Context, Result};
use crate::number::Format;
use crate::tensor::{Dtype, Tensor, memory};
use crate::{bail, error};

use super::bytes::{ByteLayout, Bytes};
use super::output::write_elements;
use super::{Entry, ReadOptions, npy, packing};

const TYPES: [(Stored, Dtype); 21] = [
    (Stored::F64, Dtype::Float(Format::F64)),
    (Stored::F32, Dtype::Float(Format::F32)),
    (Stored::F16, Dtype::Float(Format::F16)),
    (Stored::BF16, Dtype::Float(Format::Bf16)),
    (Stored::F8_E4M3, Dtype::Float(Format::E4m3)),
    (Stored::F8_E5M2, Dtype::Float(Format::E5m2)),
    (Stored::F8_E4M3FNUZ, Dtype::Float(Format::E4m3Fnuz)),
    (Stored::F8_E5M2FNUZ, Dtype::Float(Format::E5m2Fnuz)),
    (Stored::F6_E3M2, Dtype::Float(Format::E3m2)),
    (Stored::F6_E2M3, Dtype::Float(Format::E2m3)),
    (Stored::F4, Dtype::Float(Format::E2m1)),
    (Stored::F8_E8M0, Dtype::Float(Format::E8m0)),
    (Stored::I64, Dtype::Int(8)),
    (Stored::I32, Dtype::Int(4)),
    (Stored::I16, Dtype::Int(2)),
    (Stored::I8, Dtype::Int(1)),
    (Stored::U64, Dtype::Uint(8)),
    (Stored::U32, Dtype::Uint(4)),
    (Stored::U16, Dtype::Uint(2)),
    (Stored::U8, Dtype::Uint(1)),
    (Stored::BOOL, Dtype::Bool),
];

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

/// Whether the file starts with a plausible length and then a JSON object.
pub fn recognises(bytes: &[u8]) -> bool {
    let Some((size, [b'{', b'"', b' '..=0xff, ..])) = bytes.split_first_chunk() else {
        return false;
    };
    u64::from_le_bytes(*size) <= MAX_HEADER
}

pub fn entries(bytes: &Bytes, options: &ReadOptions) -> Result<Vec<Entry>> {
    let size = u64::from_le_bytes(
        *bytes.first_chunk().ok_or_else(|| error!("truncated inside the header"))?,
    );
    if size > MAX_HEADER {
        bail!("corrupt, or not a safetensors file: it claims a header of {size} bytes");
    }
    memory::require(16.0 * size as f64, "its header")?;
    let header: Metadata = serde_json::from_slice(&bytes.part(8, size as usize)?)
        .map_err(SafeTensorError::InvalidHeaderDeserialization)
        .about("corrupt safetensors header")?;
    let data = bytes.after(8 + size as usize)?;
    if header.data_len() != data.len() {
        let fault = if header.data_len() > data.len() { "truncated" } else { "corrupt" };
        bail!(
            "{fault}: the header describes {} bytes of data, and {} are there",
            header.data_len(),
            data.len()
        );
    }
    let entry = |(name, info): (String, &TensorInfo)| {
        let (data, info, options) = (data.clone(), info.clone(), options.clone());
        Entry::new(name, move || {
            let dtype = match TYPES.iter().find(|known| known.0 == info.dtype) {
                Some(known) => options.viewed(known.1),
                None if info.dtype == Stored::C64 => Format::F32.into(),
                None => return Err(super::type_refusal(&info.dtype.to_string())),
            };
            let (start, end) = info.data_offsets;
            let data = data.part(start, end - start)?;
            if info.dtype.bitsize() < 8 {
                // The library has held the shape against the number of bytes.
                Tensor::checked_len(&info.shape)?;
                return Ok(packing::unpacked(&data.as_tensor()?, &info.shape, dtype));
            }
            let layout = ByteLayout {
                shape: info.shape.clone(),
                dtype,
                big_endian: false,
                column_major: false,
                is_complex: info.dtype == Stored::C64,
            };
            options.unpack(data.packed(&layout)?)
        })
    };
    let tensors = header.tensors();
    super::check_tensor_count(tensors.len())?;
    Ok(tensors.into_iter().map(entry).collect())
}

/// Streams the tensors, which the library's writer would want whole in memory.
pub fn write(out: &mut dyn Write, tensors: &[(&str, &Tensor)]) -> io::Result<()> {
    let mut tensors = tensors.to_vec();
    // The widest come first, so that every array is aligned.
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().bytes()));
    let (mut header, mut end) = (serde_json::Map::new(), 0);
    for (name, tensor) in &tensors {
        let ((mut stored, dtype), start) = (saved_type(tensor.dtype()), end);
        if tensor.is_complex() && stored != Stored::F32 {
            return Err(io::Error::other(
                "safetensors holds complex numbers only in f32; use .npz",
            ));
        } else if tensor.is_complex() {
            stored = Stored::C64;
        }
        end += packing::packed_len(tensor.len(), dtype);
        header.insert(
            name.to_string(),
            json!({ "dtype": stored, "shape": tensor.value_shape(), "data_offsets": [start, end] }),
        );
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| match saved_type(tensor.dtype()).1 {
        dtype if dtype.bits() < 8 => packing::write(out, tensor),
        dtype => write_elements(out, tensor, dtype),
    })
}

/// The type itself, or for tf32, int4 and uint4, which safetensors lacks, the one that NumPy gets.
fn saved_type(dtype: Dtype) -> (Stored, Dtype) {
    let known = |dtype| TYPES.into_iter().find(|known| known.1 == dtype);
    known(dtype).or_else(|| known(npy::saved_type(dtype))).expect("NumPy's types are all known")
}
