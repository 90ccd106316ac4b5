//! Elements of under eight bits: one to a byte, or packed with no gaps, lowest bits first.
//!
//! That is PyTorch's order for fp4 and ONNX's for fp4 and fp6. safetensors prescribes none.

use std::io::{self, Write};

use rayon::prelude::*;

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{CHUNK, Dtype, Tensor, shape_text, unravel};
use crate::{bail, error};

use super::ReadOptions;
use super::options::ReadFlag;

/// The bytes that `count` packed elements take, the last perhaps in part.
pub fn packed_len(count: usize, dtype: Dtype) -> usize {
    (count * dtype.bits()).div_ceil(8)
}

/// The elements that are packed into `bytes`, which has enough of them, decoded as they are read.
pub fn unpacked(bytes: &Tensor, shape: &[usize], dtype: Dtype) -> Tensor {
    let (bytes, width) = (bytes.clone(), dtype.bits());
    Tensor::paged_by_range(shape, dtype, move |range| {
        // A page starts at a multiple of eight elements, and so at a whole byte.
        let source = bytes.read_bytes(range.start * width / 8, packed_len(range.len(), dtype));
        let sixes = |group: &[u8]| {
            let word = group.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
            [0, 6, 12, 18].map(|shift| (word >> shift) as u8 & 63)
        };
        let mut elements = match width {
            4 => Vec::from_iter(source.iter().map(|byte| [byte & 15, byte >> 4])).into_flattened(),
            _ => Vec::from_iter(source.chunks(3).map(sixes)).into_flattened(),
        };
        elements.truncate(range.len());
        elements
    })
}

/// A tensor of bytes, of which each run along `axis` holds packed elements.
pub fn unpacked_along(bytes: &Tensor, axis: usize, dtype: Dtype) -> Result<Tensor> {
    let bytes = if bytes.shape().is_empty() { bytes.reshaped(&[1]) } else { bytes.clone() };
    let last = bytes.shape().len() - 1;
    let mut swap: Vec<usize> = (0..=last).collect();
    swap.swap(axis, last);
    let runs = bytes.permuted(&swap);
    let (mut shape, length) = (runs.shape().to_vec(), runs.shape()[last]);
    if 8 * length % dtype.bits() != 0 {
        bail!("a row of {length} bytes is not a whole number of packed {dtype} values");
    }
    shape[last] = 8 * length / dtype.bits();
    Tensor::checked_len(&shape)?;
    Ok(unpacked(&runs, &shape, dtype).permuted(&swap))
}

/// PyTorch's type for two e2m1 values in a byte.
pub const FP4_PAIRS: &str = "float4_e2m1fn_x2";

/// The values of such bytes. As `torch._scaled_mm` reads it, a pair lies along the contiguous axis.
pub fn fp4_pairs(pairs: &Tensor) -> Result<Tensor> {
    unpacked_along(pairs, innermost_axis(pairs), Format::E2m1.into())
}

/// The axis that runs along the storage: the last, unless the tensor is a transposed view.
fn innermost_axis(tensor: &Tensor) -> usize {
    let (shape, strides) = (tensor.shape(), tensor.strides().unwrap_or_default());
    strides.iter().rposition(|&stride| stride == 1).unwrap_or(shape.len().saturating_sub(1))
}

/// The first element of a dense tensor that has bits outside its type.
fn first_stray(tensor: &Tensor) -> Option<usize> {
    let width = tensor.dtype().bits();
    (0..tensor.len()).into_par_iter().step_by(CHUNK).find_map_first(|start| {
        let bytes = tensor.read_bytes(start, CHUNK.min(tensor.len() - start));
        let is_stray = |byte: &u8| byte >> width != 0;
        let any = is_stray(&bytes.iter().fold(0, |all, byte| all | byte));
        any.then(|| bytes.iter().position(is_stray)).flatten().map(|at| start + at)
    })
}

/// A tensor that was read with one element to a byte, unless those bytes are more than that.
pub fn checked(tensor: Tensor) -> Result<Tensor> {
    let dtype = tensor.dtype();
    let Some(index) = (dtype.bits() < 8).then(|| first_stray(&tensor)).flatten() else {
        return Ok(tensor);
    };
    Err(error!(
        "the byte {:#04x} at {} has more than the {} bits of {dtype}",
        tensor.bits(index),
        shape_text(&unravel(index, tensor.shape())),
        dtype.bits()
    )
    .help("give --packed if a byte holds several values, or else check --stored-as"))
}

impl ReadOptions {
    /// The type of the elements that are packed into bytes, if they are.
    pub(super) fn packed_type(&self) -> Result<Option<Dtype>> {
        match self.stored_as.filter(|dtype| dtype.bits() < 8) {
            None if self.packed => Err(error!("--packed needs a type of under eight bits")
                .help("give --stored-as e2m1, e2m3, e3m2, int4 or uint4")),
            dtype => Ok(dtype.filter(|_| self.packed)),
        }
    }

    /// Finishes reading a dense tensor whose type came from [`Self::viewed`] or from these options.
    pub(super) fn unpack(&self, tensor: Tensor) -> Result<Tensor> {
        let Some(dtype) = self.packed_type()?.filter(|&dtype| dtype == tensor.dtype()) else {
            return checked(tensor);
        };
        let last = tensor.shape().len().saturating_sub(1);
        if innermost_axis(&tensor) != last && !tensor.is_row_major() {
            return Err(error!("it is stored transposed, which leaves open which axis is packed")
                .help("save it contiguous, with the packed axis last"));
        }
        self.apply(&[(ReadFlag::Packed, true)]);
        unpacked_along(&tensor, last, dtype)
    }
}

/// Writes the elements packed. They must fill whole bytes.
pub fn write(out: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    let (dtype, width) = (tensor.dtype(), tensor.dtype().bits());
    let refusal =
        |why: String| io::Error::other(format!("{why}; an .npy or .npz file would hold it"));
    if !(tensor.len() * width).is_multiple_of(8) {
        return Err(refusal(format!("{} values of {dtype} do not fill whole bytes", tensor.len())));
    }
    for start in (0..tensor.len()).step_by(CHUNK) {
        let elements = tensor.read_bytes(start, CHUNK.min(tensor.len() - start));
        if elements.iter().any(|element| element >> width != 0) {
            return Err(refusal(format!("there is a NaN, for which {dtype} has no bits")));
        }
        let mut bytes = Vec::with_capacity(elements.len());
        for group in elements.chunks(8) {
            let word = group.iter().rev().fold(0, |word, &bits| word << width | u64::from(bits));
            bytes.extend(&word.to_le_bytes()[..packed_len(group.len(), dtype)]);
        }
        out.write_all(&bytes)?;
    }
    Ok(())
}
