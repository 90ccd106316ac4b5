//! Products of dense matrices: GEMMs with error bounds, then exact sums for what they leave open.

use std::ops::Range;

use rayon::prelude::*;

use crate::number::{Format, binade, power_of_two};
use crate::vectorized;

use super::Accumulator;
use super::estimate::{Estimate, Estimates};
use super::gemm::{Multiplication, gemm_roundings, padded_shape, tile_shape, tiles};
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
            let sizes = Multiplication { magnitudes: true, ..self.product }.run().high;
            if !compensated || self.count_overstated(&sizes, out) > many {
                pending = self.attempt(Some(sizes), out);
            }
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
                *size = if size.is_finite() { 6.0 * binade(*size * 1.001) } else { 0.0 };
            });
        }
        let offsets = sizes.as_deref();
        let sums = Multiplication { offsets, ..self.product }.run();
        let (width, stride) = (out[0].len(), self.stride());
        let (zeros, ones) = (Scratch::filled(width, 0.0), Scratch::filled(width, 1.0));
        let column_scales =
            if self.columns.scales.is_empty() { &ones } else { self.columns.scales };
        let is_scaled = !self.rows.scales.is_empty() || !self.columns.scales.is_empty();
        let terms = self.product.a.columns as f64;
        let settle_row = |estimates: &mut Estimates, (row, out): (usize, &mut Output)| {
            let part = row * stride..row * stride + width;
            let (low, sizes) = match offsets {
                Some(offsets) => {
                    (&sums.low[part.clone()], (&offsets[part.clone()], terms * power_of_two(-53)))
                }
                None => (&zeros[..], (self.columns.norms, self.rows.norms[row])),
            };
            self.estimate(row, &sums.high[part], low, sizes, estimates);
            let row_scale = self.rows.scales.get(row).copied().unwrap_or(1.0);
            self.finish.settle(
                estimates,
                is_scaled.then_some(Scales(row_scale, column_scales)),
                out,
            )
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
        let raised = |grain: f64| if grain <= FLOOR { floor } else { 0.0 };
        let columns = self.columns;
        vectorized!({
            let (low, sizes, norms) = (&low[..width], &sizes[..width], &columns.norms[..width]);
            let (grains, others) = (&columns.grains[..width], &columns.negatives[..width]);
            estimates.update(
                0,
                width,
                #[inline(always)]
                |j, _| {
                    let (high, low, size) = (high[j], low[j], sizes[j] * factor);
                    // No sum rounds if every term is a multiple of a step that 53 bits can count.
                    let exact = size <= grain * grains[j] * power_of_two(53);
                    let bound = (if exact { 0.0 } else { size * growth })
                        + (raised(grain) * norms[j] + raised(grains[j]) * norm);
                    let sum = Estimate { high, low, bound: if size == 0.0 { 0.0 } else { bound } };
                    // A zero is negative if every term is, which the counts of signs mostly decide.
                    let in_doubt = (high == 0.0) & (low == 0.0) & (negatives + others[j] == terms);
                    let negative = Estimate { high: -0.0, ..sum };
                    let zero = Estimate::UNKNOWN.or_if(negatives * others[j] == 0.0, negative);
                    sum.or_if(in_doubt, zero).or_if(!high.is_finite(), Estimate::exactly(high))
                },
            )
        });
    }

    /// Settles the remaining elements one at a time.
    fn sum_exactly(&self, out: &mut [Output]) {
        let (a, b) = (self.product.a.transposed(), self.product.b);
        let terms = b.rows;
        let mut open = vec![false; b.columns];
        for row in out.iter() {
            open.iter_mut().zip(&*row.remainder).for_each(|(open, rest)| *open |= rest.is_nan());
        }
        let open: Vec<usize> = (0..b.columns).filter(|&j| open[j]).collect();
        let cached = if terms <= CACHED { terms } else { 0 };
        let sum_group = |group: &[usize]| {
            let (mut results, mut sum) = (Vec::new(), Accumulator::new());
            let (mut for_a, mut for_b) = (Scratch::new(cached), Scratch::new(cached * group.len()));
            let column = |j: usize| b.columns(j..j + 1);
            let buffers = for_b.chunks_exact_mut(terms);
            let columns: Vec<&[f64]> =
                group.iter().zip(buffers).map(|(&j, buffer)| column(j).values(buffer)).collect();
            for (i, out) in out.iter().enumerate() {
                let open = group.iter().enumerate().filter(|(_, j)| out.is_pending(**j));
                if open.clone().next().is_none() {
                    continue;
                }
                let row = a.columns(i..i + 1);
                let values = (cached > 0).then(|| row.values(&mut for_a));
                for (place, &j) in open {
                    match values {
                        Some(values) => sum.add_products(values, columns[place]),
                        None => sum.add_columns(row, Some(column(j))),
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
