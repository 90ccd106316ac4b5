//! A dense factor as lines of k values: the rows of `a`, or the columns of `b`.

use std::borrow::Cow;
use std::ops::Range;

use crate::number::vector::fearless_simd::{Simd, SimdBase};
use crate::number::vector::prefetch;
use crate::tensor::{Tensor, row_major_strides};
use crate::vectorized;

use super::adder::Carrier;

/// The most lines that are packed side by side.
pub const WIDEST: usize = 64;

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
    pub fn read<V: Carrier>(&self) -> BatchLines<'_, V> {
        BatchLines { values: V::elements(&self.stored), shape: &self.shape, strides: &self.strides }
    }
}

/// The lines of every matrix of a batch.
pub struct BatchLines<'a, V: Clone> {
    values: Cow<'a, [V]>,
    shape: &'a [usize],
    strides: &'a [usize],
}

impl<V: Carrier> BatchLines<'_, V> {
    /// The lines of one matrix.
    #[inline]
    pub fn matrix(&self, index: usize) -> MatrixLines<'_, V> {
        let axes = self.shape.len();
        MatrixLines {
            values: &self.values[self.offset(index)..],
            across: self.strides[axes - 2],
            along: self.strides[axes - 1],
            k: self.shape[axes - 1],
        }
    }

    /// Where one matrix starts, from the start of the first.
    #[inline]
    pub fn offset(&self, index: usize) -> usize {
        let axes = self.shape.len();
        let (mut offset, mut rest) = (0, index);
        for axis in (1..axes - 2).rev() {
            (offset, rest) =
                (offset + rest % self.shape[axis] * self.strides[axis], rest / self.shape[axis]);
        }
        offset + rest * self.strides[0]
    }
}

/// The lines of one matrix.
#[derive(Clone, Copy)]
pub struct MatrixLines<'a, V> {
    /// The storage, from the first value on.
    pub values: &'a [V],
    /// The distance from a line to the next.
    pub across: usize,
    /// The distance from a value of a line to its next.
    pub along: usize,
    /// The length of a line.
    pub k: usize,
}

impl<'a, V: Carrier> MatrixLines<'a, V> {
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
        let out = &mut out[..self.k * width];
        let term = |row: usize| permutation.map_or(row, |terms| terms[row] as usize) * self.along;
        if self.across == 1 && lines.len() == width {
            for (row, out) in out.chunks_exact_mut(width).enumerate() {
                out.copy_from_slice(&self.values[term(row) + lines.start..][..width]);
            }
        } else if permutation.is_none() {
            let mut offsets = [0; WIDEST];
            offsets
                .iter_mut()
                .zip(lines.clone())
                .for_each(|(offset, line)| *offset = line * self.across);
            side_by_side(self.values, &offsets[..lines.len()], self.along, width, out);
        } else {
            for (row, out) in out.chunks_exact_mut(width).enumerate() {
                let values = &self.values[term(row)..];
                out.iter_mut()
                    .zip(lines.clone())
                    .for_each(|(x, line)| *x = values[line * self.across]);
            }
        }
    }
}

/// Fills the first columns of `out`, whose rows have `width` values, with the lines that start at
/// `offsets` and have their values `along` apart.
pub fn side_by_side<V: Carrier>(
    values: &[V],
    offsets: &[usize],
    along: usize,
    width: usize,
    out: &mut [V],
) {
    let done = if along == 1 {
        vectorized!(simd => transpose(simd, values, offsets, width, out))
    } else {
        0
    };
    for (row, out) in out.chunks_exact_mut(width).enumerate().skip(done) {
        let values = &values[row * along..];
        out.iter_mut().zip(offsets).for_each(|(x, &offset)| *x = values[offset]);
    }
}

/// [`side_by_side`] for contiguous lines, in squares of a vector's length. Gives the rows done.
#[inline(always)]
fn transpose<S: Simd, V: Carrier>(
    simd: S,
    values: &[V],
    offsets: &[usize],
    width: usize,
    out: &mut [V],
) -> usize {
    /// Rows filled at a time, so that they stay in the first cache.
    const BAND: usize = 64;
    const LONGEST: usize = 16;
    let (lanes, count) = (V::Native::<S>::LEN, offsets.len());
    // A square may spill over the end of its rows into the next ones, which are written later.
    let spill = if count < lanes { lanes.div_ceil(width) } else { 0 };
    let rows = (out.len() / width).saturating_sub(spill) / lanes * lanes;
    if 2 * count < lanes || count < lanes.min(width) {
        return 0;
    }
    for band in (0..rows).step_by(BAND) {
        for first in (0..count).step_by(lanes).map(|first| first.min(count.saturating_sub(lanes))) {
            // Lines cut to one length need one bounds check between them.
            let (length, mut lines) = (BAND.min(rows - band), [values; LONGEST]);
            for (at, line) in lines.iter_mut().enumerate().take(lanes) {
                *line = &values[offsets[(first + at).min(count - 1)] + band..][..length];
            }
            for row in (0..length / lanes).map(|square| square * lanes) {
                let mut square = [V::Native::<S>::splat(simd, V::default()); LONGEST];
                for (vector, line) in square.iter_mut().zip(lines).take(lanes) {
                    // The processor's own prefetcher cannot follow so many lines.
                    prefetch(line, row + 2 * BAND);
                    *vector = V::Native::<S>::from_slice(simd, &line[row..row + lanes]);
                }
                let out = &mut out[(band + row) * width + first..];
                for _ in 0..lanes.ilog2() {
                    let old = square;
                    for at in 0..lanes / 2 {
                        (square[2 * at], square[2 * at + 1]) =
                            old[at].interleave(old[at + lanes / 2]);
                    }
                }
                for (at, line) in square.iter().enumerate().take(lanes) {
                    line.store_slice(&mut out[at * width..at * width + lanes]);
                }
            }
        }
    }
    rows
}
