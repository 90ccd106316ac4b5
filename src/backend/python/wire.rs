//! Tensors as they cross to Python and back: a header, and buffers of bits.
//!
//! A dense tensor has strides and one buffer. A sparse one has none and two: its stored values,
//! then their positions in row-major order, as i64. Complex numbers cross whole, in row-major order.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::Layout;
use crate::bail;
use crate::error::Result;
use crate::op::Output;
use crate::tensor::{Dtype, SparsityPattern, Strided, Tensor, long_axes, row_major_strides};

#[derive(Serialize, Deserialize)]
pub struct WireHeader {
    dtype: Dtype,
    is_complex: bool,
    shape: Vec<usize>,
    strides: Option<Vec<usize>>,
    /// The layout that the variant asks for: csr, csc, coo or dense.
    layout: Option<String>,
}

/// The adapter's reply to a computation.
#[derive(Deserialize)]
pub struct Computed {
    pub outputs: Vec<WireHeader>,
    pub seconds: f64,
    pub transfers: Option<(f64, f64)>,
    pub place: String,
}

/// Describes a tensor, and appends the dense tensors whose [`stored_bytes`] are its buffers.
pub fn pack(tensor: Tensor, layout: Option<Layout>, payloads: &mut Vec<Tensor>) -> WireHeader {
    let (dtype, shape) = (tensor.dtype(), tensor.value_shape().to_vec());
    let (is_complex, parts) = (tensor.is_complex(), tensor.parts());
    let layout = layout.map(|layout| match layout.is_sparse() {
        true => format!("{layout:?}").to_lowercase(),
        false => "dense".into(),
    });
    let strides = if let Some(support) = SparsityPattern::of(&parts).filter(|_| is_complex) {
        let positions: Vec<i64> = support.indices(0..support.count()).map(|at| at as i64).collect();
        payloads.push(tensor.map_parts(|part| support.pack(part)).to_row_major());
        payloads.push(Tensor::from_stored(&[positions.len()], Dtype::INDEX, positions));
        None
    } else if is_complex {
        payloads.push(tensor.to_row_major());
        Some(row_major_strides(&shape))
    } else if let Some(entries) = tensor.sparse() {
        let positions: Vec<i64> = tensor.entries().map(|(index, _)| index as i64).collect();
        payloads.push(Tensor::from_values(&[entries.nnz()], dtype, entries.data()));
        payloads.push(Tensor::from_stored(&[entries.nnz()], Dtype::INDEX, positions));
        None
    } else {
        let tensor = if tensor.strided_bytes().is_some() { tensor } else { tensor.to_row_major() };
        let strides = match tensor.strides() {
            Some(strides) if tensor.contiguous_bytes().is_none() => strides.to_vec(),
            _ => row_major_strides(&shape),
        };
        payloads.push(tensor);
        Some(strides)
    };
    WireHeader { dtype, is_complex, shape, strides, layout }
}

/// A dense tensor's storage from its first element to its last.
pub fn stored_bytes(tensor: &Tensor) -> &[u8] {
    match (tensor.strided_bytes(), tensor.strides()) {
        (Some(bytes), Some(strides)) if !tensor.is_empty() => {
            let reach =
                tensor.shape().iter().zip(strides).map(|(length, step)| (length - 1) * step);
            &bytes[..(reach.sum::<usize>() + 1) * tensor.dtype().bytes()]
        }
        _ => &[],
    }
}

/// The tensors of a reply. Libraries differ over axes of length 1, so those are made as expected.
pub fn unpack(
    headers: &[WireHeader],
    buffers: Vec<Vec<u8>>,
    expected: &[Output],
) -> Result<Vec<Tensor>> {
    if headers.len() != expected.len() {
        bail!("it gave {} results, not {}", headers.len(), expected.len());
    }
    let mut buffers = buffers.into_iter();
    let mut next = |shape: Option<&[usize]>, dtype: Dtype| {
        let buffer = buffers.next().unwrap_or_default();
        let shape = shape.map_or(vec![buffer.len() / dtype.bytes()], <[_]>::to_vec);
        Tensor::from_strided(&shape, dtype, Strided::row_major(Arc::new(buffer), 0, &shape))
    };
    let tensor = |(header, expected): (&WireHeader, &Output)| {
        let fits = long_axes(&header.shape) == long_axes(expected.value_shape());
        let shape = if fits { expected.value_shape() } else { &header.shape };
        let paired = Output::named("", shape, header.is_complex).shape;
        if header.strides.is_some() {
            return Ok(next(Some(&paired), header.dtype)?.with_complex(header.is_complex));
        }
        let (values, positions) = (next(None, header.dtype)?, next(None, Dtype::INDEX)?);
        if !header.is_complex || values.len() != 2 * positions.len() {
            return sparse(shape, &values, &positions);
        }
        let values = values.reshaped(&[positions.len(), 2]).with_complex(true);
        Ok(crate::files::sparse::by_parts(&values, |part| sparse(shape, part, &positions))?
            .to_dense())
    };
    headers.iter().zip(expected).map(tensor).collect()
}

fn sparse(shape: &[usize], values: &Tensor, positions: &Tensor) -> Result<Tensor> {
    let (len, (rows, columns)) = (Tensor::checked_len(shape)?, Tensor::folded(shape));
    let mut bits = vec![0; positions.len()];
    positions.read_bits(0, &mut bits);
    if bits.len() != values.len() || bits.iter().any(|&position| position >= len as u64) {
        bail!("its sparse result has entries outside its shape");
    }
    let (row, column) =
        bits.iter().map(|&at| (at as usize / columns, at as usize % columns)).unzip();
    let entries = sprs::TriMat::from_triplets((rows, columns), row, column, values.to_f64().into());
    Ok(Tensor::from_sparse(shape, values.dtype(), entries.to_csr()))
}
