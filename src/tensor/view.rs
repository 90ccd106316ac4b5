//! Shapes, and views that share a tensor's storage.
//!
//! A sparse tensor stays sparse, unless it is broadcast along one of its last two axes.

use std::ops::Range;

use crate::bail;
use crate::error::Result;

use super::{CHUNK, LARGEST_COPY, Storage, Tensor};

/// The strides, in elements, of a dense tensor in row-major order.
pub fn row_major_strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1usize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}

/// The coordinates of the element at `index` in row-major order.
pub fn unravel(index: usize, shape: &[usize]) -> Vec<usize> {
    shape
        .iter()
        .zip(row_major_strides(shape))
        .map(|(length, stride)| index / stride % length)
        .collect()
}

/// A shape as messages write it: `[700, 500]`.
pub fn shape_text(shape: &[usize]) -> String {
    format!("{shape:?}")
}

/// A shape without its axes of length 1.
pub fn long_axes(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&length| length != 1).collect()
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast_shapes(left: &[usize], right: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape = long.to_vec();
    for (length, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *length == 1 {
            *length = other;
        } else if other != 1 && other != *length {
            bail!("the shapes {} and {} do not broadcast", shape_text(left), shape_text(right));
        }
    }
    Ok(shape)
}

impl Tensor {
    /// A dense view whose first element is `skip` stored elements further on.
    fn view(
        &self,
        shape: Vec<usize>,
        skip: usize,
        restride: impl FnOnce(&[usize]) -> Vec<usize>,
    ) -> Self {
        let mut storage = self.to_dense().storage;
        match &mut storage {
            Storage::Dense(dense) => {
                dense.offset += skip * self.dtype.bytes();
                dense.strides = restride(&dense.strides);
            }
            Storage::Paged(paged) => {
                *paged = paged.restrided(&shape, skip, restride(&paged.strides))
            }
            Storage::Converted(converted) => {
                converted.source = converted.source.view(shape.clone(), skip, restride).into()
            }
            Storage::Sparse(_) => unreachable!("just made dense"),
        }
        Self {
            field: self.field.viewed(&shape),
            shape,
            dtype: self.dtype,
            storage,
            last_places: None,
        }
    }

    /// Whether the elements, stored or paged, are little-endian and follow in row-major order.
    pub fn is_row_major(&self) -> bool {
        let Some(strides) = self.strides() else { return false };
        let mut expected = 1;
        let follows = |(&length, &stride): (&usize, &usize)| {
            let is_next = length == 1 || stride == expected;
            expected *= length;
            is_next
        };
        let is_swapped = matches!(&self.storage, Storage::Dense(dense) if dense.big_endian);
        !is_swapped && self.shape.iter().zip(strides).rev().all(follows) || self.is_empty()
    }

    /// Whether the last two axes are stored column by column, as a transposed matrix is.
    pub fn is_column_major(&self) -> bool {
        !self.is_complex()
            && matches!((self.strides(), &self.shape[..]), (Some([.., 1, across]), [.., 2..=usize::MAX, 2..=usize::MAX]) if *across > 1)
    }

    /// The axes in the given order. That of a complex tensor's parts may be left out, and stays last.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        if self.sparse_parts().is_some() && axes.len() < self.shape.len() {
            return self.map_parts(|part| part.permuted(axes));
        } else if self.is_complex() && axes.len() < self.shape.len() {
            return self.permuted(&[axes, &[axes.len()]].concat());
        } else if self.is_complex() && axes.last() != Some(&(axes.len() - 1)) {
            return self.clone().with_complex(false).permuted(axes);
        }
        if axes.iter().copied().eq(0..self.shape.len()) {
            return self.clone();
        }
        let shape: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        match self.sparse() {
            Some(entries) if axes.len() == 2 => {
                Self::from_sparse(&shape, self.dtype, entries.transpose_view().to_csr())
            }
            Some(_) => {
                let (old, new) = (row_major_strides(&self.shape), row_major_strides(&shape));
                let moved = |(index, value): (usize, f64)| {
                    let along = |(&axis, stride): (&usize, &usize)| {
                        index / old[axis] % self.shape[axis] * stride
                    };
                    (axes.iter().zip(&new).map(along).sum::<usize>(), value)
                };
                let mut entries: Vec<_> = self.entries().map(moved).collect();
                entries.sort_unstable_by_key(|entry| entry.0);
                Self::from_entries(&shape, self.dtype, entries)
            }
            None => self.view(shape, 0, |own| axes.iter().map(|&axis| own[axis]).collect()),
        }
    }

    /// The last two axes swapped. Vectors and scalars are unchanged.
    pub fn transposed(&self) -> Self {
        let mut axes: Vec<usize> = (0..self.value_shape().len()).collect();
        if let [.., rows, columns] = &mut axes[..] {
            std::mem::swap(rows, columns);
        }
        self.permuted(&axes)
    }

    /// The same elements in the same row-major order. Where strides cannot express it, a small
    /// tensor is copied and a large one is paged.
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        assert_eq!(shape.iter().product::<usize>(), self.len());
        if self.sparse_parts().is_some() && shape == self.shape {
            return self.clone();
        }
        let reshaped = match &self.storage {
            Storage::Sparse(_) if shape.last() == self.shape.last() && !self.is_empty() => {
                Self { shape: shape.to_vec(), ..self.clone() }
            }
            Storage::Sparse(_) => Self::from_entries(shape, self.dtype, self.entries()),
            _ if long_axes(shape) == long_axes(&self.shape) => {
                self.view(shape.to_vec(), 0, |own| {
                    let long = self.shape.iter().zip(own).filter(|axis| *axis.0 != 1);
                    let mut kept = long.map(|axis| *axis.1);
                    let stride = |&length| if length == 1 { 0 } else { kept.next().unwrap_or(0) };
                    shape.iter().map(stride).collect()
                })
            }
            _ if self.is_row_major() => self.view(shape.to_vec(), 0, |_| row_major_strides(shape)),
            _ if self.is_paged() || self.len() * self.dtype.bytes() > 2 * LARGEST_COPY => {
                // A page of a transposed matrix must span rows enough to use whole cache lines.
                let whole = self.clone();
                Self::paged_in_steps(shape, self.dtype, 16 * CHUNK, move |range| {
                    whole.read_bytes(range.start, range.len()).into_owned()
                })
            }
            _ => self.to_row_major().reshaped(shape),
        };
        Self { last_places: self.last_places.clone(), field: self.field.viewed(shape), ..reshaped }
    }

    /// The tensor repeated to fill `shape`, to which it must broadcast.
    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        if shape.iter().product::<usize>() == self.len() {
            return self.reshaped(shape);
        }
        let (batches, matrix) = self.shape.split_at(self.shape.len().saturating_sub(2));
        if self.sparse().is_some() && matrix.len() == 2 && shape.ends_with(matrix) {
            let count = batches.iter().product();
            let numbers: Vec<f64> = (0..count).map(|number| number as f64).collect();
            let sources = Self::from_values(batches, super::Dtype::INDEX, &numbers);
            let sources = sources.broadcast_to(&shape[..shape.len() - 2]).to_f64().into_owned();
            let matrices: Vec<Self> = (0..count).map(|number| self.matrix(number)).collect();
            let copy = |(number, source): (usize, f64)| {
                let first = number * matrix[0] * matrix[1];
                matrices[source as usize].entries().map(move |(index, x)| (first + index, x))
            };
            return Self::from_entries(
                shape,
                self.dtype,
                sources.into_iter().enumerate().flat_map(copy),
            );
        }
        self.view(shape.to_vec(), 0, |own| {
            let own = self.shape.iter().zip(own);
            let own = own.map(|(&length, &stride)| if length == 1 { 0 } else { stride });
            std::iter::repeat_n(0, shape.len() - self.shape.len()).chain(own).collect()
        })
    }

    /// The part within `range` along one axis.
    pub fn sliced(&self, axis: usize, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.shape[axis]);
        let mut shape = self.shape.clone();
        shape[axis] = range.len();
        match self.sparse() {
            Some(entries)
                if axis + 1 < shape.len() && shape[..axis].iter().all(|&length| length == 1) =>
            {
                let rows: usize = shape[axis + 1..shape.len() - 1].iter().product();
                Self::from_sparse(
                    &shape,
                    self.dtype,
                    entries.slice_outer(range.start * rows..range.end * rows).to_owned(),
                )
            }
            Some(_) => {
                let (stride, length) = (row_major_strides(&self.shape)[axis], self.shape[axis]);
                let kept = self.entries().filter_map(|(index, value)| {
                    let (outer, at) = (index / stride / length, index / stride % length);
                    let moved =
                        || (outer * range.len() + at - range.start) * stride + index % stride;
                    range.contains(&at).then(|| (moved(), value))
                });
                Self::from_entries(&shape, self.dtype, kept)
            }
            None => {
                let skip = self.strides().map_or(0, |own| range.start * own[axis]);
                self.view(shape, skip, <[usize]>::to_vec)
            }
        }
    }

    /// Overlapping windows along an axis of a dense tensor, with their taps on a new last axis. Each
    /// pair is a count and a step, and the last tap of the last window must lie inside.
    pub fn windows(
        &self,
        axis: usize,
        [count, step]: [usize; 2],
        [taps, dilation]: [usize; 2],
    ) -> Self {
        assert!((count - 1) * step + (taps - 1) * dilation < self.shape[axis]);
        let mut shape = [&self.shape[..], &[taps]].concat();
        shape[axis] = count;
        self.view(shape, 0, |own| {
            let mut strides = [own, &[own[axis].wrapping_mul(dilation)]].concat();
            strides[axis] = own[axis].wrapping_mul(step);
            strides
        })
    }

    /// The matrix, made of the last two axes, at `index` in the row-major order of the others.
    pub fn matrix(&self, index: usize) -> Self {
        let (leading, last_two) = self.shape.split_at(self.shape.len() - 2);
        if leading.iter().all(|&length| length == 1) {
            return self.reshaped(last_two);
        }
        let position = unravel(index, leading);
        let slice = |tensor: Self, (axis, &at): (usize, &usize)| tensor.sliced(axis, at..at + 1);
        position.iter().enumerate().fold(self.clone(), slice).reshaped(last_two)
    }
}
