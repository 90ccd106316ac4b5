//! The innermost loops of the blocked products: plain, compensated, and in levels.

use crate::number::power_of_two;
use crate::number::vector::fearless_simd::prelude::*;

use super::matrix::Matrix;

/// Terms that are summed in a register before they join the rest.
pub(super) const DEPTH: usize = 256;
/// Rows that the plain kernel keeps in registers, with two vectors of sums for each.
pub(super) const KERNEL_ROWS: usize = 6;
/// Those of the other kernels. A third would spill registers on AVX2, at twice the cost.
const ROWS: usize = 2;
/// Columns of one packed panel of the right factor.
pub(super) const PANEL: usize = 8;
/// Not a power of two, so that rows fall in different cache sets.
pub(super) const LEFT_STRIDE: usize = DEPTH + 8;

/// A chain of sums, each of which takes what is too fine for the one before. All but the last
/// start from an offset, and so have no error.
#[derive(Clone, Copy)]
pub(super) struct Levels {
    /// The number of sums, from 3 to [`Self::MOST`].
    pub count: usize,
    /// The offset of a sum over that of the one before.
    ratio: f64,
    /// Whether products may be too long for an f64.
    splits: bool,
}

impl Levels {
    pub const MOST: usize = 12;

    pub fn new(a: Matrix, b: Matrix, count: usize) -> Self {
        let splits = a.format.precision() + b.format.precision() > 53;
        let pieces = a.columns.next_power_of_two() << usize::from(splits);
        Self { count, ratio: pieces as f64 * power_of_two(-51), splits }
    }

    /// Times the first offset, this bounds the summed magnitudes of the last sum's terms. It is
    /// twice that, as a split product passes through twice the roundings.
    pub fn last_share(self) -> f64 {
        (1..self.count).fold(0.5, |share, _| share * self.ratio)
    }
}

/// A block of each factor, laid out for the kernels.
#[derive(Clone, Copy)]
pub(super) struct PackedPanels<'a> {
    pub left: &'a [f64],
    pub panels: &'a [f64],
    pub depth: usize,
    pub stride: usize,
    pub columns: usize,
}

impl PackedPanels<'_> {
    #[inline(always)]
    fn panel(&self, column: usize) -> &[[f64; PANEL]] {
        &self.panels.as_chunks().0[column / PANEL * self.depth..][..self.depth.min(DEPTH)]
    }

    #[inline(always)]
    pub fn add_plain<S: Simd>(self, simd: S, sums: &mut [f64]) {
        let lanes = S::f64s::LEN;
        for column in (0..self.columns).step_by(2 * lanes) {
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
                    add_to(simd, sums, row * self.stride + column, block[0]);
                    add_to(simd, sums, row * self.stride + column + lanes, block[1]);
                }
            }
        }
    }

    #[inline(always)]
    pub fn add_compensated<S: Simd>(
        self,
        simd: S,
        offsets: &[f64],
        high: &mut [f64],
        low: &mut [f64],
    ) {
        let lanes = S::f64s::LEN;
        for column in (0..self.columns).step_by(2 * lanes) {
            let (first, second) = (self.panel(column), self.panel(column + lanes));
            let rows = self.left.as_chunks::<{ ROWS * LEFT_STRIDE }>().0;
            for (group, left) in rows.iter().enumerate() {
                let corner = group * ROWS * self.stride + column;
                let places = [0, lanes, self.stride, self.stride + lanes];
                let mut rests = [S::f64s::splat(simd, 0.0); 2 * ROWS];
                let mut sums = rests;
                for (sum, place) in sums.iter_mut().zip(places) {
                    *sum = load(simd, offsets, corner + place);
                }
                macro_rules! take {
                    ($left:expr, $first:expr, $second:expr) => {
                        let right = [
                            load(simd, $first, column % PANEL),
                            load(simd, $second, (column + lanes) % PANEL),
                        ];
                        for index in 0..2 * ROWS {
                            let a = S::f64s::splat(simd, $left[index / 2]);
                            let sum = a.mul_add_precise(right[index % 2], sums[index]);
                            rests[index] += a.mul_add_precise(right[index % 2], sums[index] - sum);
                            sums[index] = sum;
                        }
                    };
                }
                // Two terms bring each sum back to its own register, which saves a move.
                let lines = left[..LEFT_STRIDE].as_chunks::<2>().0.iter();
                let lines = lines.zip(left[LEFT_STRIDE..].as_chunks::<2>().0);
                let panels = first.as_chunks::<2>().0.iter().zip(second.as_chunks::<2>().0);
                for ((upper, lower), (first, second)) in lines.zip(panels) {
                    take!([upper[0], lower[0]], &first[0], &second[0]);
                    take!([upper[1], lower[1]], &first[1], &second[1]);
                }
                if first.len() % 2 == 1 {
                    let last = first.len() - 1;
                    take!([left[last], left[LEFT_STRIDE + last]], &first[last], &second[last]);
                }
                for index in 0..2 * ROWS {
                    let at = corner + places[index];
                    add_to(simd, high, at, sums[index] - load(simd, offsets, at));
                    add_to(simd, low, at, rests[index]);
                }
            }
        }
    }

    #[inline(always)]
    pub fn add_in_levels<S: Simd>(
        self,
        simd: S,
        offsets: &[f64],
        Levels { count, ratio, splits }: Levels,
        high: &mut [f64],
        low: &mut [f64],
    ) {
        let (lanes, zeros) = (S::f64s::LEN, [S::f64s::splat(simd, 0.0); 2 * ROWS]);
        let one = S::f64s::splat(simd, std::hint::black_box(1.0));
        for column in (0..self.columns).step_by(2 * lanes) {
            let (first, second) = (self.panel(column), self.panel(column + lanes));
            let rows = self.left.as_chunks::<{ ROWS * LEFT_STRIDE }>().0;
            for (group, left) in rows.iter().enumerate() {
                let place = |index: usize, lines: usize| {
                    (group * ROWS + index / 2) * lines * self.stride + column + index % 2 * lanes
                };
                let (mut starts, mut scale) = ([zeros; Levels::MOST], 1.0);
                for level in &mut starts[..count - 1] {
                    for (index, start) in level.iter_mut().enumerate() {
                        *start = load(simd, offsets, place(index, 1)) * scale;
                    }
                    scale *= ratio;
                }
                let mut sums = starts;
                let (last, others) = sums[..count].split_last_mut().expect("there are levels");
                macro_rules! factors {
                    ($term:expr, $index:expr) => {{
                        let (panel, at) = [(first, column), (second, column + lanes)][$index % 2];
                        let a = S::f64s::splat(simd, left[$index / 2 * LEFT_STRIDE + $term]);
                        (a, load(simd, &panel[$term], at % PANEL))
                    }};
                }
                // Each sum takes two values at a time: a product with its error, or with the next.
                for term in (0..first.len()).step_by(if splits { 1 } else { 2 }) {
                    let mut values = [zeros; 2];
                    for index in 0..2 * ROWS {
                        let (a, b) = factors!(term, index);
                        values[0][index] = a * b;
                    }
                    if splits {
                        for index in 0..2 * ROWS {
                            let (a, b) = factors!(term, index);
                            values[1][index] = a.mul_sub_precise(b, values[0][index]);
                        }
                    } else if term + 1 < first.len() {
                        for index in 0..2 * ROWS {
                            let (a, b) = factors!(term + 1, index);
                            values[1][index] = a * b;
                        }
                    }
                    pour::<S>(values, others, last, one);
                }
                for index in 0..2 * ROWS {
                    add_to(simd, high, place(index, 1), sums[0][index] - starts[0][index]);
                    for level in 1..count {
                        let at = place(index, count - 1) + (level - 1) * self.stride;
                        add_to(simd, low, at, sums[level][index] - starts[level][index]);
                    }
                }
            }
        }
    }
}

/// Adds to each level what it can hold of the values, and to the last one all that is left.
/// Multiplying by `one` puts the multipliers to work beside the adders.
#[inline(always)]
fn pour<S: Simd>(
    mut values: [[S::f64s; 2 * ROWS]; 2],
    levels: &mut [[S::f64s; 2 * ROWS]],
    last: &mut [S::f64s; 2 * ROWS],
    one: S::f64s,
) {
    for sums in levels {
        for (index, sum) in sums.iter_mut().enumerate() {
            let middle = *sum + values[0][index];
            let end = middle + values[1][index];
            values[0][index] = (*sum - middle).mul_add(one, values[0][index]);
            values[1][index] = end.mul_add(-one, middle).mul_add(one, values[1][index]);
            *sum = end;
        }
    }
    for (index, sum) in last.iter_mut().enumerate() {
        *sum += values[0][index] + values[1][index];
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f64], at: usize) -> S::f64s {
    S::f64s::from_slice(simd, &values[at..at + S::f64s::LEN])
}

#[inline(always)]
fn add_to<S: Simd>(simd: S, sums: &mut [f64], at: usize, terms: S::f64s) {
    (load(simd, sums, at) + terms).store_slice(&mut sums[at..at + S::f64s::LEN]);
}
