//! Blocked f64 matrix products whose order of summation is the same on every machine.

use std::ops::Range;

use rayon::prelude::*;

use crate::number::vector::fearless_simd::prelude::*;
use crate::vectorized;

use super::lines::scaled;
use super::matrix::{Matrix, pieces};
use super::scratch::Scratch;

/// Terms that are summed in a register before they join the rest.
const DEPTH: usize = 256;
/// Longer sums are halved, which bounds their error and gives threads work.
const LONGEST: usize = 32 * DEPTH;
/// Rows of the plain kernel. The compensated one takes half.
const KERNEL_ROWS: usize = 6;
/// Columns of one packed panel of the right factor.
const PANEL: usize = 8;
/// Rows of the left factor, and columns of the right, that are converted at a time.
const BLOCK_ROWS: usize = 12 * KERNEL_ROWS;
const BLOCK_COLUMNS: usize = 8 * PANEL;
/// Not a power of two, so that rows fall in different cache sets.
const LEFT_STRIDE: usize = DEPTH + 8;
const TILE: usize = 512;

/// Writes `a @ b` to `out` in row-major order, in f64 arithmetic with FMA.
///
/// The bits depend on neither threads nor vector width. Barring underflow, an element's error is
/// at most [`gemm_roundings`] times 2^-53 times the sum of its terms' magnitudes.
pub fn gemm(a: Matrix, b: Matrix, out: &mut [f64]) {
    assert_eq!((a.columns, out.len()), (b.rows, a.rows * b.columns));
    if a.columns == 0 || out.is_empty() {
        return out.fill(0.0);
    }
    let (height, width) = tile_shape(a.rows, b.columns);
    out.par_chunks_mut(height * b.columns).enumerate().for_each(|(band, out)| {
        let a = a.rows(band * height..band * height + out.len() / b.columns);
        let rows = out.chunks_mut(b.columns).map(|row| row.chunks_mut(width));
        tiles(rows).into_par_iter().enumerate().for_each(|(tile, rows)| {
            let b = b.columns(tile * width..tile * width + rows[0].len());
            let sums = Multiplication::new(a, b).run();
            for (row, sums) in rows.into_iter().zip(sums.high.chunks(padded_shape(a, b).1)) {
                row.copy_from_slice(&sums[..row.len()]);
            }
        });
    });
}

/// The most roundings that one of `terms` terms passes through in [`gemm`], with a margin.
pub fn gemm_roundings(terms: usize) -> f64 {
    (terms.min(DEPTH) + terms.min(LONGEST) / DEPTH + (terms | 1).ilog2() as usize + 2) as f64
}

/// The rows and columns of the pieces that a result is computed in.
pub(super) fn tile_shape(rows: usize, columns: usize) -> (usize, usize) {
    let even = |len: usize| len.div_ceil(len.div_ceil(TILE));
    (even(rows), even(columns).next_multiple_of(2 * PANEL))
}

/// Regroups rows, each cut in pieces, into tiles.
pub(super) fn tiles<T>(rows: impl Iterator<Item = impl Iterator<Item = T>>) -> Vec<Vec<T>> {
    let (mut tiles, height): (Vec<Vec<T>>, _) = (Vec::new(), rows.size_hint().0);
    for (index, piece) in rows.flat_map(Iterator::enumerate) {
        if index == tiles.len() {
            tiles.push(Vec::with_capacity(height));
        }
        tiles[index].push(piece);
    }
    tiles
}

/// The rows and the row stride of the buffers that hold one tile's sums.
pub(super) fn padded_shape(a: Matrix, b: Matrix) -> (usize, usize) {
    (a.rows.next_multiple_of(KERNEL_ROWS), b.columns.next_multiple_of(2 * PANEL))
}

/// The product of one tile, of at least one term.
#[derive(Clone, Copy)]
pub(super) struct Multiplication<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    /// What [`scaled`] applies to each row of `a` and each column of `b`, unless empty.
    pub scales: [&'a [f64]; 2],
    /// Whether to drop the factors' signs.
    pub magnitudes: bool,
    /// Asks for compensated sums, and gives for each 6β, where β is a power of two above half the
    /// sum of its terms' magnitudes.
    ///
    /// A sum that starts there stays in one binade, so what a term adds to it is known exactly,
    /// and a second FMA recovers the rest of the term: at most 2^-51 β, which goes to `low`.
    pub offsets: Option<&'a [f64]>,
}

/// A tile's sums, in the layout of [`padded_shape`].
pub(super) struct Sums {
    pub high: Scratch,
    /// Empty unless the sums are compensated, and then `high` has no rounding error.
    pub low: Scratch,
}

impl<'a> Multiplication<'a> {
    pub fn new(a: Matrix<'a>, b: Matrix<'a>) -> Self {
        Self { a, b, scales: [&[], &[]], magnitudes: false, offsets: None }
    }

    pub fn run(self) -> Sums {
        let terms = self.a.columns;
        if terms <= LONGEST {
            return self.run_blocks();
        }
        let middle = (terms / 2).next_multiple_of(DEPTH);
        let (mut sums, rest) =
            rayon::join(|| self.terms(0..middle).run(), || self.terms(middle..terms).run());
        for (sums, rest) in [(&mut sums.high, &rest.high), (&mut sums.low, &rest.low)] {
            sums.iter_mut().zip(rest.iter()).for_each(|(sum, rest)| *sum += rest);
        }
        sums
    }

    fn terms(self, range: Range<usize>) -> Self {
        Self { a: self.a.columns(range.clone()), b: self.b.rows(range), ..self }
    }

    fn run_blocks(self) -> Sums {
        let (rows, stride) = padded_shape(self.a, self.b);
        let mut high = Scratch::filled(rows * stride, 0.0);
        let mut low = Scratch::filled(self.offsets.map_or(0, <[f64]>::len), 0.0);
        let mut panels = Scratch::new(self.a.columns.min(DEPTH) * stride);
        for terms in pieces(self.a.columns, DEPTH) {
            let (part, depth) = (self.terms(terms.clone()), terms.len());
            let panels = &mut panels[..depth * stride];
            (panels.par_chunks_mut(depth * BLOCK_COLUMNS).enumerate().with_min_len(DEPTH / depth))
                .for_each(|(block, panels)| part.pack_right(block * BLOCK_COLUMNS, panels));
            let block = |index: usize, high: &mut [f64], low: &mut [f64]| {
                let left = part.pack_left(index * BLOCK_ROWS, high.len() / stride);
                let factors =
                    Packed { left: &left, panels, depth, stride, columns: self.b.columns };
                match self.offsets {
                    Some(offsets) => {
                        let offsets = &offsets[index * BLOCK_ROWS * stride..];
                        vectorized!(simd => factors.add_compensated(simd, offsets, high, low));
                    }
                    None => vectorized!(simd => factors.add_plain(simd, high)),
                }
            };
            let blocks = high.par_chunks_mut(BLOCK_ROWS * stride).enumerate();
            match self.offsets {
                Some(_) => (blocks.zip(low.par_chunks_mut(BLOCK_ROWS * stride)))
                    .for_each(|((index, high), low)| block(index, high, low)),
                None => blocks.for_each(|(index, high)| block(index, high, &mut [])),
            }
        }
        Sums { high, low }
    }

    /// `count` rows of `a` from `first` on, `LEFT_STRIDE` apart, with zeros past its end.
    fn pack_left(self, first: usize, count: usize) -> Scratch {
        let block = self.a.rows(first..self.a.rows.min(first + count));
        let mut left = Scratch::new(count * LEFT_STRIDE);
        block.read(&mut left, LEFT_STRIDE);
        let scales = self.scales[0].get(first..).unwrap_or(&[]);
        vectorized!(for (index, row) in left.chunks_exact_mut(LEFT_STRIDE).enumerate() {
            let row = &mut row[..block.columns];
            if index >= block.rows {
                row.fill(0.0);
            }
            if let Some(&scale) = scales.get(index) {
                row.iter_mut().for_each(|x| *x = scaled(*x, scale));
            }
            if self.magnitudes {
                row.iter_mut().for_each(|x| *x = x.abs());
            }
        });
        left
    }

    /// Fills `panels` with the columns of `b` from `first` on, with zeros past its end.
    fn pack_right(self, first: usize, panels: &mut [f64]) {
        const STRIDE: usize = BLOCK_COLUMNS + PANEL;
        let (depth, count) = (self.b.rows, panels.len() / self.b.rows);
        let block = self.b.columns(first..self.b.columns.min(first + count));
        let mut rows = Scratch::new(depth * STRIDE);
        block.read(&mut rows, STRIDE);
        let scales = self.scales[1].get(first..).unwrap_or(&[]);
        let panels = panels.as_chunks_mut::<PANEL>().0;
        vectorized!(for (term, row) in rows.chunks_exact_mut(STRIDE).enumerate() {
            let row = &mut row[..count];
            for (x, &scale) in row.iter_mut().zip(scales) {
                *x = scaled(*x, scale);
            }
            if self.magnitudes {
                row.iter_mut().for_each(|x| *x = x.abs());
            }
            if block.columns < count {
                row[block.columns..].fill(0.0);
            }
            for (panel, values) in row.as_chunks().0.iter().enumerate() {
                panels[panel * depth + term] = *values;
            }
        });
    }
}

/// A block of each factor, laid out for the kernels, which work on two vectors of columns.
#[derive(Clone, Copy)]
struct Packed<'a> {
    left: &'a [f64],
    panels: &'a [f64],
    depth: usize,
    stride: usize,
    columns: usize,
}

impl Packed<'_> {
    #[inline(always)]
    fn panel(&self, column: usize) -> &[[f64; PANEL]] {
        &self.panels.as_chunks().0[column / PANEL * self.depth..][..self.depth.min(DEPTH)]
    }

    #[inline(always)]
    fn add_plain<S: Simd>(self, simd: S, sums: &mut [f64]) {
        let lanes = S::f64s::LEN;
        for column in (0..self.columns.div_ceil(2 * lanes)).map(|pair| pair * 2 * lanes) {
            let (first, second) = (self.panel(column), self.panel(column + lanes));
            let rows = self.left.as_chunks::<{ KERNEL_ROWS * LEFT_STRIDE }>().0;
            for (left, sums) in rows.iter().zip(sums.chunks_exact_mut(KERNEL_ROWS * self.stride)) {
                let mut block = [[S::f64s::splat(simd, 0.0); 2]; KERNEL_ROWS];
                for term in 0..first.len() {
                    let right = [
                        load(simd, &first[term], column % PANEL),
                        load(simd, &second[term], (column + lanes) % PANEL),
                    ];
                    for (row, block) in block.iter_mut().enumerate() {
                        let a = S::f64s::splat(simd, left[row * LEFT_STRIDE + term]);
                        block[0] = a.mul_add_precise(right[0], block[0]);
                        block[1] = a.mul_add_precise(right[1], block[1]);
                    }
                }
                for (row, block) in block.into_iter().enumerate() {
                    add_pair(simd, &mut sums[row * self.stride + column..], block);
                }
            }
        }
    }

    #[inline(always)]
    fn add_compensated<S: Simd>(self, simd: S, offsets: &[f64], high: &mut [f64], low: &mut [f64]) {
        const ROWS: usize = KERNEL_ROWS / 2;
        let lanes = S::f64s::LEN;
        for column in (0..self.columns.div_ceil(2 * lanes)).map(|pair| pair * 2 * lanes) {
            let (first, second) = (self.panel(column), self.panel(column + lanes));
            let rows = self.left.as_chunks::<{ ROWS * LEFT_STRIDE }>().0;
            for (group, left) in rows.iter().enumerate() {
                let corner = group * ROWS * self.stride + column;
                let mut rests = [[S::f64s::splat(simd, 0.0); 2]; ROWS];
                let mut sums = rests;
                for (row, sums) in sums.iter_mut().enumerate() {
                    let at = corner + row * self.stride;
                    *sums = [load(simd, offsets, at), load(simd, offsets, at + lanes)];
                }
                for term in 0..first.len() {
                    let right = [
                        load(simd, &first[term], column % PANEL),
                        load(simd, &second[term], (column + lanes) % PANEL),
                    ];
                    for row in 0..ROWS {
                        let a = S::f64s::splat(simd, left[row * LEFT_STRIDE + term]);
                        for (side, b) in right.into_iter().enumerate() {
                            let sum = a.mul_add_precise(b, sums[row][side]);
                            rests[row][side] += a.mul_add_precise(b, sums[row][side] - sum);
                            sums[row][side] = sum;
                        }
                    }
                }
                for row in 0..ROWS {
                    let (at, [first, second]) = (corner + row * self.stride, sums[row]);
                    let gains =
                        [first - load(simd, offsets, at), second - load(simd, offsets, at + lanes)];
                    add_pair(simd, &mut high[at..], gains);
                    add_pair(simd, &mut low[at..], rests[row]);
                }
            }
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f64], at: usize) -> S::f64s {
    S::f64s::from_slice(simd, &values[at..at + S::f64s::LEN])
}

#[inline(always)]
fn add_pair<S: Simd>(simd: S, sums: &mut [f64], pair: [S::f64s; 2]) {
    let (first, second) = sums[..2 * S::f64s::LEN].split_at_mut(S::f64s::LEN);
    (load(simd, first, 0) + pair[0]).store_slice(first);
    (load(simd, second, 0) + pair[1]).store_slice(second);
}
