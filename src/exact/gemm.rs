//! Blocked f64 matrix products whose order of summation is the same on every machine.

use std::ops::Range;

use rayon::prelude::*;

use crate::number::{binade, power_of_two};
use crate::vectorized;

use super::kernels::{DEPTH, KERNEL_ROWS, LEFT_STRIDE, Levels, PANEL, PackedPanels};
use super::lines::scaled;
use super::matrix::{Matrix, pieces};
use super::scratch::Scratch;

/// Longer sums are halved, which bounds their error and gives threads work.
const LONGEST: usize = 32 * DEPTH;
/// Rows of the left factor, and columns of the right, that are converted at a time.
const BLOCK_ROWS: usize = 12 * KERNEL_ROWS;
const BLOCK_COLUMNS: usize = 32 * PANEL;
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

/// A part of a number.
#[derive(Clone, Copy)]
pub(super) enum NumberPart {
    Whole,
    Magnitude,
    /// The nearest multiple of this power of two, of which the number is under 2^51 times.
    Head(f64),
    /// What that leaves.
    Tail(f64),
}

impl NumberPart {
    #[inline(always)]
    fn take(self, values: &mut [f64]) {
        let head = |x: f64, step: f64| {
            let large = 1.5 * power_of_two(52) * step;
            (x + large) - large
        };
        match self {
            Self::Whole => {}
            Self::Magnitude => values.iter_mut().for_each(|x| *x = x.abs()),
            Self::Head(step) => values.iter_mut().for_each(|x| *x = head(*x, step)),
            Self::Tail(step) => values.iter_mut().for_each(|x| *x -= head(*x, step)),
        }
    }
}

/// Where a compensated sum starts, if its terms' magnitudes add up to `size`.
#[inline(always)]
pub(super) fn offset(size: f64) -> f64 {
    if size.is_finite() { 6.0 * binade(size * 1.001) } else { 0.0 }
}

/// The product of one tile, of at least one term.
#[derive(Clone, Copy)]
pub(super) struct Multiplication<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    /// What [`scaled`] applies to each row of `a` and each column of `b`, unless empty.
    pub scales: [&'a [f64]; 2],
    /// What to take of the scaled values of each factor.
    pub parts: [NumberPart; 2],
    /// Asks for compensated sums, and gives for each 6β, where β is a power of two above half the
    /// sum of its terms' magnitudes.
    ///
    /// A sum that starts there stays in one binade, so what a term adds to it is known exactly,
    /// and a second FMA recovers the rest of the term: at most 2^-51 β, which goes to `low`.
    pub offsets: Option<&'a [f64]>,
    /// Carries that on through more sums than two.
    pub levels: Option<Levels>,
}

/// A tile's sums, in the layout of [`padded_shape`].
pub(super) struct TileSums {
    pub high: Scratch,
    /// Empty unless the sums are compensated, and then `high` has no rounding error. With levels,
    /// each row is followed by that of the next level.
    pub low: Scratch,
}

impl<'a> Multiplication<'a> {
    pub fn new(a: Matrix<'a>, b: Matrix<'a>) -> Self {
        Self {
            a,
            b,
            scales: [&[], &[]],
            parts: [NumberPart::Whole; 2],
            offsets: None,
            levels: None,
        }
    }

    pub fn run(self) -> TileSums {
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

    fn run_blocks(self) -> TileSums {
        let (rows, stride) = padded_shape(self.a, self.b);
        let mut high = Scratch::new(rows * stride);
        let lows = self.levels.map_or(usize::from(self.offsets.is_some()), |all| all.count - 1);
        let mut low = Scratch::new(lows * rows * stride);
        let mut panels = Scratch::new(self.a.columns.min(DEPTH) * stride);
        for terms in pieces(self.a.columns, DEPTH) {
            let (part, depth) = (self.terms(terms.clone()), terms.len());
            let panels = &mut panels[..depth * stride];
            (panels.par_chunks_mut(depth * BLOCK_COLUMNS).enumerate().with_min_len(DEPTH / depth))
                .for_each(|(block, panels)| part.pack_right(block * BLOCK_COLUMNS, panels));
            let block = |index: usize, high: &mut [f64], low: &mut [f64]| {
                if terms.start == 0 {
                    // Here rather than beforehand, so that the kernel finds them in its cache.
                    high.fill(0.0);
                    low.fill(0.0);
                }
                let left = part.pack_left(index * BLOCK_ROWS, high.len() / stride);
                let factors =
                    PackedPanels { left: &left, panels, depth, stride, columns: self.b.columns };
                let offsets = self.offsets.map(|offsets| &offsets[index * BLOCK_ROWS * stride..]);
                match (offsets, self.levels) {
                    (Some(offsets), Some(levels)) => {
                        vectorized!(simd => factors.add_in_levels(simd, offsets, levels, high, low))
                    }
                    (Some(offsets), None) => {
                        vectorized!(simd => factors.add_compensated(simd, offsets, high, low))
                    }
                    (None, _) => vectorized!(simd => factors.add_plain(simd, high)),
                }
            };
            let blocks = high.par_chunks_mut(BLOCK_ROWS * stride).enumerate();
            match self.offsets {
                Some(_) => (blocks.zip(low.par_chunks_mut(lows * BLOCK_ROWS * stride)))
                    .for_each(|((index, high), low)| block(index, high, low)),
                None => blocks.for_each(|(index, high)| block(index, high, &mut [])),
            }
        }
        TileSums { high, low }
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
            self.parts[0].take(row);
        });
        left
    }

    /// Fills `panels` with the columns of `b` from `first` on, with zeros past its end.
    fn pack_right(self, first: usize, panels: &mut [f64]) {
        const ROWS: usize = 8;
        let (depth, count) = (self.b.rows, panels.len() / self.b.rows);
        let block = self.b.columns(first..self.b.columns.min(first + count));
        panels[block.columns / PANEL * PANEL * depth..].fill(0.0);
        if block.strides[1] > 1 || block.columns <= PANEL {
            for columns in pieces(block.columns, PANEL) {
                block.columns(columns.clone()).read(&mut panels[columns.start * depth..], PANEL);
            }
        } else {
            // Reading whole rows, then dealing them out, follows the storage.
            let stride = block.columns.next_multiple_of(PANEL);
            let mut buffer = Scratch::filled(ROWS * stride, 0.0);
            let panels = panels.as_chunks_mut::<PANEL>().0;
            for terms in pieces(depth, ROWS) {
                block.rows(terms.clone()).read(&mut buffer, stride);
                let buffer = buffer.as_chunks().0;
                vectorized!(for panel in 0..stride / PANEL {
                    for (row, term) in terms.clone().enumerate() {
                        panels[panel * depth + term] = buffer[row * stride / PANEL + panel];
                    }
                });
            }
        }
        let scales = self.scales[1].get(first..).unwrap_or(&[]).chunks(PANEL);
        for (panel, given) in panels.chunks_exact_mut(depth * PANEL).zip(scales) {
            vectorized!({
                let scales: [f64; PANEL] = std::array::from_fn(|j| given[j.min(given.len() - 1)]);
                for row in panel.as_chunks_mut::<PANEL>().0 {
                    row.iter_mut().zip(scales).for_each(|(x, scale)| *x = scaled(*x, scale));
                }
            });
        }
        vectorized!(self.parts[1].take(panels));
    }
}
