//! Products of dense matrices: GEMMs with error bounds, then exact sums for what they leave open.

use std::ops::Range;

use rayon::prelude::*;

use crate::number::{Format, binade, power_of_two};
use crate::vectorized;

use super::Accumulator;
use super::estimate::{Estimate, Estimates};
use super::gemm::{Multiplication, Part, gemm_roundings, padded_shape, tile_shape, tiles};
use super::lines::{FLOOR, Lines};
use super::matrix::Matrix;
use super::scratch::Scratch;
use super::settle::{Finish, Output, Scales};

/// Another GEMM pays if more than one element in this many is open.
const RETRY_SHARE: usize = 8;
/// How many values of the right factor are kept at hand for exact sums.
const CACHED: usize = 1 << 15;

/// Fills `out` with the product of two matrices, neither of them empty.
pub(super) fn multiply(a: Matrix, b: Matrix, finish: &Finish, out: Output) {
    let finish = &finish.lenient(a.columns);
    let lines = [a.transposed(), b].map(Lines::of_columns);
    let (height, width) = tile_shape(a.rows, b.columns);
    out.par_chunks(height * b.columns).enumerate().for_each(|(band, out)| {
        let rows = band * height..band * height + out.len() / b.columns;
        let tiles = tiles(out.chunks(b.columns).map(|row| row.chunks(width)));
        tiles.into_par_iter().enumerate().for_each(|(tile, mut out)| {
            let columns = tile * width..tile * width + out[0].len();
            let (a, b) = (a.rows(rows.clone()), b.columns(columns.clone()));
            let [rows, columns] = [Side::new(&lines[0], &rows), Side::new(&lines[1], &columns)];
            let scales = [rows.scales, columns.scales];
            let product = Multiplication { scales, ..Multiplication::new(a, b) };
            Tile { product, rows, columns, finish }.fill(&mut out);
        });
    });
}

/// The part of [`Lines`] that one tile uses.
#[derive(Clone, Copy)]
struct Side<'a> {
    scales: &'a [f64],
    norms: &'a [f64],
    grains: &'a [f64],
    negatives: &'a [f64],
}

impl<'a> Side<'a> {
    fn new(lines: &'a Lines, range: &Range<usize>) -> Self {
        let part = |facts: &'a [f64]| facts.get(range.clone()).unwrap_or(&[]);
        Self {
            scales: part(&lines.scales),
            norms: part(&lines.norms),
            grains: part(&lines.grains),
            negatives: part(&lines.negatives),
        }
    }
}

/// Where a compensated sum starts, if its terms' magnitudes add up to `size`.
#[inline(always)]
fn offset(size: f64) -> f64 {
    if size.is_finite() { 6.0 * binade(size * 1.001) } else { 0.0 }
}

/// Gives a zero sum its sign: negative if every term is, which the counts of negative factors in
/// its row and column mostly decide.
#[inline(always)]
fn with_zero_sign(sum: Estimate, [row, column]: [f64; 2], terms: f64) -> Estimate {
    let in_doubt = (sum.high == 0.0) & (sum.low == 0.0) & (row + column == terms);
    sum.or_if(
        in_doubt,
        Estimate::UNKNOWN.or_if(row * column == 0.0, Estimate { high: -0.0, ..sum }),
    )
}

/// A cut of scaled f64 factors into heads and tails so short that their compensated products
/// have no error at all.
#[derive(Clone, Copy)]
struct Slicing {
    /// Heads are multiples of this.
    step: f64,
}

impl Slicing {
    /// No scaled value is larger.
    const LARGEST: f64 = 4.0;

    /// What goes to `low` adds up to 2^-47 `terms`² at most, which 53 bits must count in `step`².
    fn new(terms: usize) -> Self {
        Self { step: terms.next_power_of_two() as f64 * power_of_two(-49) }
    }

    /// The head and the tail, each with its largest size.
    fn parts(self) -> [(Part, f64); 2] {
        let large = 1.5 * power_of_two(52) * self.step;
        [(Part::Head(large), Self::LARGEST), (Part::Tail(large), self.step / 2.0)]
    }

    /// Whether a line is finite, and its tails have no more bits than heads do.
    fn suits(self, side: Side, line: usize) -> bool {
        let finest = self.step * self.step / (2.0 * Self::LARGEST);
        !side.scales.is_empty() && side.norms[line].is_finite() && side.grains[line] >= finest
    }
}

struct Tile<'a> {
    product: Multiplication<'a>,
    rows: Side<'a>,
    columns: Side<'a>,
    finish: &'a Finish<'a>,
}

impl Tile<'_> {
    fn fill(&self, out: &mut [Output]) {
        let many = out.len() * out[0].len() / RETRY_SHARE;
        let compensated = self.finish.format == Format::F64;
        let mut pending = self.attempt(compensated.then(|| self.norm_products()), out);
        if pending > many {
            // Norms overstate the terms of wide-range and mostly zero factors by far.
            let sizes = Multiplication { parts: [Part::Magnitude; 2], ..self.product }.run().high;
            if !compensated || self.count_overstated(&sizes, out) > many {
                pending = self.attempt(Some(sizes), out);
            }
        }
        let slicing = Slicing::new(self.product.a.columns);
        if pending > many && self.count_sliceable(slicing, out) > out.len() * out[0].len() / 2 {
            pending = self.attempt_in_slices(slicing, out);
        }
        if pending > 0 {
            self.sum_exactly(out);
        }
    }

    fn stride(&self) -> usize {
        padded_shape(self.product.a, self.product.b).1
    }

    /// For each element, a bound on the sum of its terms' magnitudes (Cauchy-Schwarz).
    fn norm_products(&self) -> Scratch {
        let (rows, stride) = padded_shape(self.product.a, self.product.b);
        let mut sizes = Scratch::filled(rows * stride, 0.0);
        for (sizes, row) in sizes.chunks_mut(stride).zip(self.rows.norms) {
            sizes.iter_mut().zip(self.columns.norms).for_each(|(size, norm)| *size = row * norm);
        }
        sizes
    }

    fn count_overstated(&self, sizes: &[f64], out: &[Output]) -> usize {
        let rows = out.iter().zip(sizes.chunks(self.stride())).zip(self.rows.norms);
        let in_row = |((out, sizes), norm): ((&Output, &[f64]), &f64)| {
            let overstated = |&j: &usize| 16.0 * sizes[j] < norm * self.columns.norms[j];
            (0..out.len()).filter(|&j| out.is_pending(j)).filter(overstated).count()
        };
        rows.map(in_row).sum()
    }

    /// Runs one GEMM, compensated if the summed magnitudes of the terms are given. Settles what it
    /// can and counts the rest.
    fn attempt(&self, mut sizes: Option<Scratch>, out: &mut [Output]) -> usize {
        if let Some(sizes) = &mut sizes {
            vectorized!(for size in sizes.iter_mut() {
                *size = offset(*size);
            });
        }
        let offsets = sizes.as_deref();
        let sums = Multiplication { offsets, ..self.product }.run();
        let (width, stride) = (out[0].len(), self.stride());
        let (zeros, terms) = (Scratch::filled(width, 0.0), self.product.a.columns as f64);
        self.settle(out, &|row, estimates| {
            let part = row * stride..row * stride + width;
            let (low, sizes) = match offsets {
                Some(offsets) => {
                    (&sums.low[part.clone()], (&offsets[part.clone()], terms * power_of_two(-53)))
                }
                None => (&zeros[..], (self.columns.norms, self.rows.norms[row])),
            };
            self.estimate(row, &sums.high[part], low, sizes, estimates);
        })
    }

    fn count_sliceable(&self, slicing: Slicing, out: &[Output]) -> usize {
        let rows = out.iter().enumerate().filter(|(i, _)| slicing.suits(self.rows, *i));
        let in_row = |(_, out): (usize, &Output)| {
            (0..out.len()).filter(|&j| out.is_pending(j) && slicing.suits(self.columns, j)).count()
        };
        rows.map(in_row).sum()
    }

    /// Runs four GEMMs that have no error, however much their terms cancel.
    fn attempt_in_slices(&self, slicing: Slicing, out: &mut [Output]) -> usize {
        let (rows, stride) = padded_shape(self.product.a, self.product.b);
        let (len, terms) = (rows * stride, self.product.a.columns as f64);
        let mut totals = Estimates::started(len);
        for (left, left_size) in slicing.parts() {
            for (right, right_size) in slicing.parts() {
                let offsets = Scratch::filled(len, offset(terms * left_size * right_size));
                let offsets = Some(&offsets[..]);
                let sums = Multiplication { parts: [left, right], offsets, ..self.product }.run();
                vectorized!({
                    let (high, low) = (&sums.high[..len], &sums.low[..len]);
                    totals.update(
                        0,
                        high.len(),
                        #[inline(always)]
                        move |at, total| {
                            total
                                .merged(Estimate::exactly(high[at]))
                                .merged(Estimate::exactly(low[at]))
                                .normalized()
                        },
                    );
                });
            }
        }
        self.settle(out, &|i, estimates| {
            let row_suits = slicing.suits(self.rows, i);
            estimates.update(0, estimates.len(), |j, _| {
                let negatives = [self.rows.negatives[i], self.columns.negatives[j]];
                let sum = with_zero_sign(totals.get(i * stride + j), negatives, terms);
                Estimate::UNKNOWN.or_if(row_suits && slicing.suits(self.columns, j), sum)
            });
        })
    }

    /// Settles each row from the estimates of its scaled sums, and counts what stays open.
    fn settle(
        &self,
        out: &mut [Output],
        estimate: &(dyn Fn(usize, &mut Estimates) + Sync),
    ) -> usize {
        let width = out[0].len();
        let ones = Scratch::filled(width, 1.0);
        let columns = if self.columns.scales.is_empty() { &ones } else { self.columns.scales };
        let is_scaled = !self.rows.scales.is_empty() || !self.columns.scales.is_empty();
        let settle_row = |estimates: &mut Estimates, (row, out): (usize, &mut Output)| {
            estimate(row, estimates);
            let scales = Scales(self.rows.scales.get(row).copied().unwrap_or(1.0), columns);
            self.finish.settle(estimates, is_scaled.then_some(scales), out)
        };
        let rows = out.par_iter_mut().enumerate().with_min_len((1 << 13) / width);
        rows.map_init(|| Estimates::new(width), settle_row).sum()
    }

    /// Bounds the errors of a row of sums. `sizes`, times its factor, bounds the summed magnitudes
    /// of the terms that were added with rounding.
    fn estimate(
        &self,
        row: usize,
        high: &[f64],
        low: &[f64],
        (sizes, factor): (&[f64], f64),
        estimates: &mut Estimates,
    ) {
        let (width, terms) = (high.len(), self.product.a.columns as f64);
        let growth = gemm_roundings(self.product.a.columns) * power_of_two(-53);
        let (norm, grain, negatives) =
            (self.rows.norms[row], self.rows.grains[row], self.rows.negatives[row]);
        // Bounds the norm of what scaling may have added to a line's smallest values.
        let floor = FLOOR * terms.sqrt();
        let raised = move |grain: f64| if grain <= FLOOR { floor } else { 0.0 };
        let columns = self.columns;
        vectorized!({
            let high = &high[..width];
            let (low, sizes, norms) = (&low[..width], &sizes[..width], &columns.norms[..width]);
            let (grains, others) = (&columns.grains[..width], &columns.negatives[..width]);
            estimates.update(
                0,
                width,
                #[inline(always)]
                move |j, _| {
                    let (high, low, size) = (high[j], low[j], sizes[j] * factor);
                    // No sum rounds if every term is a multiple of a step that 53 bits can count.
                    let exact = size <= grain * grains[j] * power_of_two(53);
                    let bound = (if exact { 0.0 } else { size * growth })
                        + (raised(grain) * norms[j] + raised(grains[j]) * norm);
                    let sum = Estimate { high, low, bound: if size == 0.0 { 0.0 } else { bound } };
                    with_zero_sign(sum, [negatives, others[j]], terms)
                        .or_if(!high.is_finite(), Estimate::exactly(high))
                },
            )
        });
    }

    /// Settles the remaining elements one at a time.
    fn sum_exactly(&self, out: &mut [Output]) {
        let (a, b) = (self.product.a.transposed(), self.product.b);
        let terms = b.rows;
        let mut open = vec![false; b.columns];
        for row in out.iter().filter(|row| row.pending > 0) {
            open.iter_mut().zip(&*row.remainder).for_each(|(open, rest)| *open |= rest.is_nan());
        }
        let open: Vec<usize> = (0..b.columns).filter(|&j| open[j]).collect();
        let cached = if terms <= CACHED { terms } else { 0 };
        let stride = cached.next_multiple_of(8) + 8;
        let sum_group = |group: &[usize]| {
            let (mut results, mut sum) = (Vec::new(), Accumulator::new());
            let (mut for_a, mut columns) =
                (Scratch::new(cached), Scratch::new(stride * group.len()));
            if cached > 0 {
                b.read_columns(group, &mut columns, stride);
            }
            for (i, out) in out.iter().enumerate().filter(|(_, out)| out.pending > 0) {
                let open = group.iter().enumerate().filter(|(_, j)| out.is_pending(**j));
                if open.clone().next().is_none() {
                    continue;
                }
                let row = a.columns(i..i + 1);
                let values = (cached > 0).then(|| row.values(&mut for_a));
                for (place, &j) in open {
                    match values {
                        Some(values) => {
                            sum.add_products(values, &columns[place * stride..][..terms])
                        }
                        None => sum.add_columns(row, Some(b.columns(j..j + 1))),
                    }
                    results.push((i, j, self.finish.exactly(&mut sum, out.first + j)));
                }
            }
            results
        };
        let groups: Vec<_> = open.par_chunks((CACHED / terms).max(1)).map(sum_group).collect();
        for (i, j, result) in groups.into_iter().flatten() {
            out[i].set(j, result);
        }
    }
}
