//! Primitives that put elements in other places. Every interpreter applies them to each of its
//! planes alike.

use crate::number::Format;
use crate::tensor::{Dtype, Tensor};

/// A rearrangement. The shape of its result is given beside it.
#[derive(Clone)]
pub enum Move {
    /// The axes in this order.
    Permute(Vec<usize>),
    /// The same elements in the same row-major order.
    Reshape,
    /// Repetition along axes of length 1.
    Broadcast,
    /// Every `step`th position along an axis, from `start` on.
    Slice { axis: usize, start: usize, step: usize },
    /// Windows that begin every `step` positions along an axis, with their taps on a new last axis.
    Windows { axis: usize, step: usize, dilation: usize },
    /// The arguments one after another along an axis.
    Concat(usize),
    /// For each element, the one at the position along the axis that the index gives. The index has
    /// as many axes, and broadcasts off that one.
    Gather(usize, Tensor),
}

impl Move {
    /// The moved elements, as a view where strides can express it.
    pub fn apply(&self, arguments: &[&Tensor], shape: &[usize]) -> Tensor {
        let x = arguments[0];
        if shape.contains(&0) {
            return Tensor::from_values(shape, x.dtype(), &[]);
        }
        match *self {
            Self::Permute(ref axes) => x.permuted(axes),
            Self::Reshape => x.reshaped(shape),
            Self::Broadcast => x.broadcast_to(shape),
            Self::Slice { axis, start, step } => {
                let from_start = x.sliced(axis, start..x.shape()[axis]);
                from_start.windows(axis, [shape[axis], step], [1, 1]).reshaped(shape)
            }
            Self::Windows { axis, step, dilation } => {
                x.windows(axis, [shape[axis], step], [shape[shape.len() - 1], dilation])
            }
            Self::Concat(axis) => concat(arguments, axis, shape),
            Self::Gather(axis, ref index) => gather(x, axis, index, shape),
        }
    }
}

/// The one value of a tensor that repeats it throughout.
pub fn repeated(x: &Tensor) -> Option<f64> {
    let mut axes = x.shape().iter().zip(x.strides()?);
    (!x.is_empty() && axes.all(|(&length, &stride)| length == 1 || stride == 0)).then(|| x.get(0))
}

/// The result keeps its parts' format where it can, so that padded inputs are still inputs.
fn concat(parts: &[&Tensor], axis: usize, shape: &[usize]) -> Tensor {
    let holds = |dtype: Dtype, part: &Tensor| {
        part.dtype() == dtype
            || repeated(part).zip(dtype.format()).is_some_and(|(x, format)| format.holds(x))
    };
    let common = parts.iter().map(|part| part.dtype());
    let common = common.filter(|&dtype| parts.iter().all(|part| holds(dtype, part)));
    let dtype = common.min_by_key(|dtype| dtype.bytes()).unwrap_or(Format::F64.into());
    let converted = |part: &&Tensor| match (repeated(part), dtype.format()) {
        (Some(x), Some(_)) => Tensor::from_values(&[], dtype, &[x]).broadcast_to(part.shape()),
        (None, Some(format)) => part.to_format(format),
        (_, None) => (*part).clone(),
    };
    let parts: Vec<Tensor> = parts.iter().map(converted).collect();
    let bytes: Vec<_> = parts.iter().map(|part| part.read_bytes(0, part.len())).collect();
    let outer: usize = shape[..axis].iter().product();
    let mut whole = Vec::with_capacity(bytes.iter().map(|bytes| bytes.len()).sum());
    for line in 0..outer {
        for bytes in &bytes {
            let run = bytes.len() / outer;
            whole.extend_from_slice(&bytes[line * run..][..run]);
        }
    }
    Tensor::from_stored(shape, dtype, whole)
}

fn gather(x: &Tensor, axis: usize, index: &Tensor, shape: &[usize]) -> Tensor {
    let (length, inner) = (x.shape()[axis], shape[axis + 1..].iter().product::<usize>());
    let mut source_shape = shape.to_vec();
    source_shape[axis] = length;
    let (len, x) = (shape.iter().product::<usize>(), x.broadcast_to(&source_shape));
    // Strided elements are slow to read one run at a time.
    let x = if x.len() <= 4 * len { x.to_row_major() } else { x };
    let takes_slices = index.shape()[axis + 1..].iter().all(|&length| length == 1);
    let (run, mut runs_shape) = (if takes_slices { inner } else { 1 }, shape.to_vec());
    if takes_slices {
        runs_shape[axis + 1..].fill(1);
    }
    let mut whole = Vec::with_capacity(len * x.dtype().bytes());
    for (number, &position) in index.broadcast_to(&runs_shape).to_f64().iter().enumerate() {
        let (outer, within) = (number * run / inner / shape[axis], number * run % inner);
        let start = (outer * length + position as usize) * inner + within;
        whole.extend_from_slice(&x.read_bytes(start, run));
    }
    Tensor::from_stored(shape, x.dtype(), whole)
}
