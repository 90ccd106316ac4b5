//! A dense factor as lines of k values: the rows of `a`, or the columns of `b`.

use std::borrow::Cow;
use std::ops::Range;

use crate::tensor::{Tensor, row_major_strides};

use super::adder::Value;

/// A tensor with no repeated elements and its axes in the order of its storage, so that reading
/// it is one pass at most.
pub struct Compact {
    stored: Tensor,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl Compact {
    /// The compact form of `[.., lines, k]`.
    pub fn new(tensor: &Tensor) -> Self {
        let mut stored = tensor.to_dense();
        let (shape, given) =
            (tensor.shape().to_vec(), stored.strides().expect("it is dense").to_vec());
        for axis in (0..shape.len()).filter(|&axis| given[axis] == 0 && shape[axis] > 1) {
            stored = stored.sliced(axis, 0..1);
        }
        let mut axes: Vec<usize> = (0..shape.len()).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(given[axis]));
        let stored = stored.permuted(&axes);
        let mut strides = vec![0; shape.len()];
        for (&axis, stride) in axes.iter().zip(row_major_strides(stored.shape())) {
            strides[axis] = if given[axis] == 0 { 0 } else { stride };
        }
        Self { stored, shape, strides }
    }

    /// The values in `V`, which must hold them.
    pub fn read<V: Value>(&self) -> Batch<'_, V> {
        Batch { values: V::elements(&self.stored), shape: &self.shape, strides: &self.strides }
    }
}

/// The lines of every matrix of a batch.
pub struct Batch<'a, V: Clone> {
    values: Cow<'a, [V]>,
    shape: &'a [usize],
    strides: &'a [usize],
}

impl<V: Value> Batch<'_, V> {
    /// The lines of one matrix.
    #[inline]
    pub fn matrix(&self, index: usize) -> Lines<'_, V> {
        let axes = self.shape.len();
        let (mut offset, mut rest) = (0, index);
        for axis in (1..axes - 2).rev() {
            (offset, rest) =
                (offset + rest % self.shape[axis] * self.strides[axis], rest / self.shape[axis]);
        }
        Lines {
            values: &self.values[offset + rest * self.strides[0]..],
            across: self.strides[axes - 2],
            along: self.strides[axes - 1],
            k: self.shape[axes - 1],
        }
    }
}

/// The lines of one matrix.
#[derive(Clone, Copy)]
pub struct Lines<'a, V> {
    /// The storage, from the first value on.
    pub values: &'a [V],
    /// The distance from a line to the next.
    pub across: usize,
    /// The distance from a value of a line to its next.
    pub along: usize,
    /// The length of a line.
    pub k: usize,
}

impl<'a, V: Value> Lines<'a, V> {
    /// The storage from the start of a line on.
    #[inline]
    pub fn line(&self, index: usize) -> &'a [V] {
        &self.values[index * self.across..]
    }

    /// Lays `lines` side by side in the first columns of `out`, whose rows have `width` values.
    #[inline(always)]
    pub fn pack(
        &self,
        lines: Range<usize>,
        permutation: Option<&[u32]>,
        width: usize,
        out: &mut [V],
    ) {
        /// Rows filled at a time when transposing, so that they stay in the first cache.
        const BAND: usize = 64;
        let term = |row: usize| permutation.map_or(row, |terms| terms[row] as usize) * self.along;
        if self.across == 1 && lines.len() == width {
            for (row, out) in out.chunks_exact_mut(width).take(self.k).enumerate() {
                out.copy_from_slice(&self.values[term(row) + lines.start..][..width]);
            }
            return;
        }
        for (band, out) in out[..self.k * width].chunks_mut(BAND * width).enumerate() {
            let count = out.len() / width;
            for (column, line) in lines.clone().map(|line| self.line(line)).enumerate() {
                let targets = out.chunks_exact_mut(width).map(|row| &mut row[column]);
                if self.along == 1 && permutation.is_none() {
                    targets.zip(&line[band * BAND..][..count]).for_each(|(target, &x)| *target = x);
                } else {
                    targets.zip(band * BAND..).for_each(|(target, row)| *target = line[term(row)]);
                }
            }
        }
    }
}
