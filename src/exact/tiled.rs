//! Products of dense matrices: GEMMs with error bounds, then exact sums for what they leave open.

use std::ops::Range;

use rayon::prelude::*;

use crate::number::{Format, power_of_two};
use crate::vectorized;

use super::Accumulator;
use super::estimate::{Estimate, Estimates};
use super::gemm::{
    Multiplication, NumberPart, TileSums, gemm_roundings, offset, padded_shape, tile_shape, tiles,
};
use super::kernels::{KERNEL_ROWS, Levels, PANEL};
use super::lines::{ColumnFacts, FLOOR};
use super::matrix::Matrix;
use super::scratch::Scratch;
use super::settle::{EstimateScales, Finish, ResultRun};

/// Another GEMM pays if more than one element in this many is open.
const RETRY_SHARE: usize = 8;
/// A tile with this many elements is first tried on one corner.
const PROBED: usize = 1 << 14;
/// How many values of the right factor are kept at hand for exact sums.
const CACHED: usize = 1 << 15;

/// Fills `out` with the product of two matrices, neither of them empty.
pub(super) fn multiply(a: Matrix, b: Matrix, finish: &Finish, out: ResultRun) {
    let finish = &finish.lenient(a.columns);
    let lines = [a.transposed(), b].map(ColumnFacts::of_columns);
    let (height, width) = tile_shape(a.rows, b.columns);
    out.par_chunks(height * b.columns).enumerate().for_each(|(band, out)| {
        let rows = band * height..band * height + out.len() / b.columns;
        let tiles = tiles(out.chunks(b.columns).map(|row| row.chunks(width)));
        tiles.into_par_iter().enumerate().for_each(|(tile, mut out)| {
            let columns = tile * width..tile * width + out[0].len();
            let (a, b) = (a.rows(rows.clone()), b.columns(columns.clone()));
            let [rows, columns] =
                [TileColumns::new(&lines[0], &rows), TileColumns::new(&lines[1], &columns)];
            let scales = [rows.scales, columns.scales];
            let product = Multiplication { scales, ..Multiplication::new(a, b) };
            ProductTile { product, rows, columns, finish }.fill(&mut out);
        });
    });
}

/// The part of [`ColumnFacts`] that one tile uses.
#[derive(Clone, Copy)]
struct TileColumns<'a> {
    scales: &'a [f64],
    norms: &'a [f64],
    quanta: &'a [f64],
    negatives: &'a [f64],
}

impl<'a> TileColumns<'a> {
    fn new(lines: &'a ColumnFacts, range: &Range<usize>) -> Self {
        let ColumnFacts { scales, norms, quanta, negatives } = lines;
        Self { scales, norms, quanta, negatives }.part(range.clone())
    }

    fn part(self, range: Range<usize>) -> Self {
        let [scales, norms, quanta, negatives] =
            [self.scales, self.norms, self.quanta, self.negatives]
                .map(|facts| facts.get(range.clone()).unwrap_or(&[]));
        Self { scales, norms, quanta, negatives }
    }

    /// The most that `measure` makes of a finite line's norm and quantum, a few lines aside.
    fn usual_most(self, measure: impl Fn(f64, f64) -> f64) -> f64 {
        let lines = self.norms.iter().zip(self.quanta);
        let mut all: Vec<f64> = lines
            .map(|(&norm, &quantum)| if norm.is_finite() { measure(norm, quantum) } else { 0.0 })
            .collect();
        let rank = all.len() - 1 - all.len() / (2 * RETRY_SHARE);
        *all.select_nth_unstable_by(rank, f64::total_cmp).1
    }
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

/// A way to estimate a tile's sums.
#[derive(Clone, Copy, PartialEq)]
enum Estimator {
    /// One GEMM, bounded by the norms of the rows and columns.
    Plain,
    /// One compensated GEMM, bounded likewise.
    Compensated,
    /// The same, bounded by a GEMM of the magnitudes. Norms overstate the terms of wide-range and
    /// mostly zero factors by far.
    ByMagnitudes,
    /// Three compensated GEMMs of the heads and tails of f64 factors, good to about 120 bits.
    ThreeSlices,
    /// Four, which have no error unless the factors have a wide range.
    FourSlices,
    /// One GEMM in as many levels as leave no error.
    Levels,
}

impl Estimator {
    /// The cheapest first.
    const ALL: [Self; 6] = [
        Self::Plain,
        Self::Compensated,
        Self::ByMagnitudes,
        Self::ThreeSlices,
        Self::FourSlices,
        Self::Levels,
    ];
}

/// The sums of one GEMM, and what bounds their errors.
struct GemmPass {
    sums: TileSums,
    /// Where they started, if they are compensated.
    offsets: Option<Scratch>,
    /// Times an offset, this bounds the summed magnitudes of what was added with rounding.
    share: f64,
    /// What all the left and all the right factors are multiples of, or 0.
    steps: [f64; 2],
}

/// Runs a compensated GEMM, given a bound on the summed magnitudes of each element's terms.
fn compensated(product: Multiplication, mut sizes: Scratch) -> GemmPass {
    vectorized!(sizes.iter_mut().for_each(|size| *size = offset(*size)));
    let usual = product.a.columns as f64 * power_of_two(-53);
    GemmPass {
        sums: Multiplication { offsets: Some(&sizes), ..product }.run(),
        offsets: Some(sizes),
        share: product.levels.map_or(usual, Levels::last_share),
        steps: product.parts.map(|part| if let NumberPart::Head(step) = part { step } else { 0.0 }),
    }
}

#[derive(Clone, Copy)]
struct ProductTile<'a> {
    product: Multiplication<'a>,
    rows: TileColumns<'a>,
    columns: TileColumns<'a>,
    finish: &'a Finish<'a>,
}

impl ProductTile<'_> {
    fn fill(&self, out: &mut [ResultRun]) {
        let mut pending = out.len() * out[0].len();
        let (many, is_wide) = (pending / RETRY_SHARE, self.finish.format == Format::F64);
        let mut attempts = &Estimator::ALL[usize::from(is_wide)..];
        if pending >= PROBED
            && let Some(failures @ 1..) = self.probe(attempts, out)
        {
            attempts = &attempts[failures..];
            out.iter_mut().for_each(ResultRun::reopen);
        }
        // After a failure, these two are too little better than the one before to try blindly.
        let later = (attempts[1..].iter())
            .filter(|attempt| !matches!(attempt, Estimator::Compensated | Estimator::ThreeSlices));
        for &attempt in attempts[..1].iter().chain(later) {
            pending = self.attempt(attempt, out).unwrap_or(pending);
            if pending <= many {
                break;
            }
        }
        if pending > 0 {
            self.sum_exactly(out);
        }
    }

    /// The position of the first attempt that settles half of the tile's corner.
    fn probe(&self, attempts: &[Estimator], out: &mut [ResultRun]) -> Option<usize> {
        let (height, width) = (out.len().min(KERNEL_ROWS), out[0].len().min(2 * PANEL));
        let (rows, columns) = (self.rows.part(0..height), self.columns.part(0..width));
        let (a, b) = (self.product.a.rows(0..height), self.product.b.columns(0..width));
        let scales = [rows.scales, columns.scales];
        let corner = ProductTile {
            product: Multiplication { a, b, scales, ..self.product },
            rows,
            columns,
            ..*self
        };
        let mut out: Vec<ResultRun> =
            out[..height].iter_mut().map(|row| row.prefix(width)).collect();
        attempts.iter().position(|&attempt| {
            corner.attempt(attempt, &mut out).is_some_and(|pending| 2 * pending <= height * width)
        })
    }

    fn stride(&self) -> usize {
        padded_shape(self.product.a, self.product.b).1
    }

    /// Settles what it can and counts the rest, unless the attempt does not suit the factors.
    fn attempt(&self, attempt: Estimator, out: &mut [ResultRun]) -> Option<usize> {
        let Multiplication { a, b, .. } = self.product;
        let whole = || self.norm_products([NumberPart::Whole; 2]);
        let passes = match attempt {
            Estimator::Plain => {
                vec![GemmPass {
                    sums: self.product.run(),
                    offsets: None,
                    share: 0.0,
                    steps: [0.0; 2],
                }]
            }
            Estimator::Compensated => vec![compensated(self.product, whole())],
            Estimator::ByMagnitudes => {
                let sizes =
                    Multiplication { parts: [NumberPart::Magnitude; 2], ..self.product }.run();
                vec![compensated(self.product, sizes.high)]
            }
            Estimator::ThreeSlices | Estimator::FourSlices => {
                self.in_slices(attempt == Estimator::FourSlices)?
            }
            Estimator::Levels => {
                let spread = |side: TileColumns| side.usual_most(|norm, quantum| norm / quantum);
                // An offset, in units of what every term of its sum is a multiple of.
                let quanta = 6.01 * spread(self.rows) * spread(self.columns);
                let is_exact = |levels: &Levels| quanta * levels.last_share() <= power_of_two(53);
                let levels =
                    (3..=Levels::MOST).map(|count| Levels::new(a, b, count)).find(is_exact);
                let levels = Some(levels?);
                vec![compensated(Multiplication { levels, ..self.product }, whole())]
            }
        };
        Some(self.settle(&passes, out))
    }

    /// Cuts scaled factors, which are below 4, into tails and heads so short that their compensated
    /// products have no error.
    fn in_slices(&self, exactly: bool) -> Option<Vec<GemmPass>> {
        // What goes to `low` adds up to 2^-46 `terms`² at most, which 53 bits must count in
        // `step`².
        let step = self.product.a.columns.next_power_of_two() as f64 * power_of_two(-49);
        let has_short_tails =
            |side: TileColumns| side.usual_most(|_, quantum| step * step / quantum) <= 8.0;
        let suits =
            |side: TileColumns| !side.scales.is_empty() && (!exactly || has_short_tails(side));
        let (head, tail) = (NumberPart::Head(step), NumberPart::Tail(step));
        let pairs: &[[NumberPart; 2]] = match exactly {
            true => &[[head, head], [head, tail], [tail, head], [tail, tail]],
            false => &[[head, head], [head, tail], [tail, NumberPart::Whole]],
        };
        let pass = |&parts: &[NumberPart; 2]| {
            compensated(Multiplication { parts, ..self.product }, self.norm_products(parts))
        };
        (suits(self.rows) && suits(self.columns)).then(|| pairs.iter().map(pass).collect())
    }

    /// For each element, a bound on the sum of its terms' magnitudes (Cauchy-Schwarz).
    fn norm_products(&self, [left, right]: [NumberPart; 2]) -> Scratch {
        let (rows, stride) = padded_shape(self.product.a, self.product.b);
        let root = (self.product.a.columns as f64).sqrt();
        let of_part = |part: NumberPart, norm: f64| match part {
            NumberPart::Head(step) => norm + root * step / 2.0,
            NumberPart::Tail(step) => root * step / 2.0,
            NumberPart::Whole | NumberPart::Magnitude => norm,
        };
        let mut sizes = Scratch::filled(rows * stride, 0.0);
        for (sizes, &row) in sizes.chunks_mut(stride).zip(self.rows.norms) {
            for (size, &column) in sizes.iter_mut().zip(self.columns.norms) {
                *size = of_part(left, row) * of_part(right, column);
            }
        }
        sizes
    }

    /// Settles each row from the passes that add up to its scaled sums, and counts what stays open.
    fn settle(&self, passes: &[GemmPass], out: &mut [ResultRun]) -> usize {
        let width = out[0].len();
        let ones = Scratch::filled(width, 1.0);
        let columns = if self.columns.scales.is_empty() { &ones } else { self.columns.scales };
        let is_scaled = !self.rows.scales.is_empty() || !self.columns.scales.is_empty();
        let settle_row = |totals: &mut Estimates, (row, out): (usize, &mut ResultRun)| {
            for (index, pass) in passes.iter().enumerate() {
                self.add_pass(row, pass, index == 0, totals);
            }
            self.mend_zeros_and_specials(row, passes, totals);
            let scales = EstimateScales(self.rows.scales.get(row).copied().unwrap_or(1.0), columns);
            self.finish.settle(totals, is_scaled.then_some(scales), out)
        };
        let rows = out.par_iter_mut().enumerate().with_min_len((1 << 13) / width);
        rows.map_init(|| Estimates::new(width), settle_row).sum()
    }

    /// Adds a row of a pass's sums, with the bounds on their errors, to `totals`, or `starts` them.
    fn add_pass(&self, row: usize, pass: &GemmPass, starts: bool, totals: &mut Estimates) {
        let (width, stride, terms) = (totals.len(), self.stride(), self.product.a.columns);
        let high = &pass.sums.high[row * stride..];
        let lows = pass.sums.low.len() / pass.sums.high.len() * stride;
        let (sizes, factor) = match &pass.offsets {
            Some(offsets) => (&offsets[row * stride..], pass.share),
            None => (self.columns.norms, self.rows.norms[row]),
        };
        let growth = gemm_roundings(terms) * power_of_two(-53);
        let (norm, quantum, columns) = (self.rows.norms[row], self.rows.quanta[row], self.columns);
        // Bounds the norm of what scaling may have added to a line's smallest values.
        let floor = FLOOR * (terms as f64).sqrt();
        let raised = move |quantum: f64| if quantum <= FLOOR { floor } else { 0.0 };
        let (reach, step) = (quantum.max(pass.steps[0]) * power_of_two(53), pass.steps[1]);
        vectorized!({
            let (high, sizes) = (&high[..width], &sizes[..width]);
            let (norms, quanta) = (&columns.norms[..width], &columns.quanta[..width]);
            totals.update(
                0,
                width,
                #[inline(always)]
                move |j, total| {
                    let size = sizes[j] * factor;
                    // No sum rounds if every term is a multiple of a step that 53 bits can count.
                    let exact = size <= reach * if step > quanta[j] { step } else { quanta[j] };
                    let bound = (if exact { 0.0 } else { size * growth })
                        + (raised(quantum) * norms[j] + raised(quanta[j]) * norm);
                    let bound = if size == 0.0 { 0.0 } else { bound };
                    match starts {
                        true => Estimate { high: high[j], low: 0.0, bound },
                        false => Estimate { bound: total.bound + bound, ..total },
                    }
                },
            )
        });
        let lows = pass.sums.low[row * lows..][..lows].chunks(stride);
        for sums in (!starts).then_some(high).into_iter().chain(lows) {
            vectorized!({
                let sums = &sums[..width];
                totals.update(
                    0,
                    width,
                    #[inline(always)]
                    move |j, total| total.plus(sums[j]).normalized(),
                )
            });
        }
    }

    fn mend_zeros_and_specials(&self, row: usize, passes: &[GemmPass], totals: &mut Estimates) {
        let (width, terms) = (totals.len(), self.product.a.columns as f64);
        let (leading, negatives) =
            (&passes[0].sums.high[row * self.stride()..], self.rows.negatives[row]);
        // A slice of a finite factor may be zero, which would turn an infinity into NaN.
        let is_sliced = passes.len() > 1;
        vectorized!({
            let (leading, others) = (&leading[..width], &self.columns.negatives[..width]);
            totals.update(
                0,
                width,
                #[inline(always)]
                move |j, total| {
                    let special = Estimate::exactly(leading[j]).or_if(is_sliced, Estimate::UNKNOWN);
                    with_zero_sign(total, [negatives, others[j]], terms)
                        .or_if(!leading[j].is_finite(), special)
                },
            )
        });
    }

    /// Settles the remaining elements one at a time.
    fn sum_exactly(&self, out: &mut [ResultRun]) {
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
