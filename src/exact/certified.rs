//! References that cannot be exact: estimates with error bounds, in f64 and then, for the rows
//! whose rounding that leaves in doubt, in pairs of f64.

use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;
use crate::number::{Format, Rounder, Rounding, binade, power_of_two, round_to_odd};
use crate::tensor::{Dtype, Tensor, memory};
use crate::vectorized;

use super::Reference;
use super::settle::Output;
use super::wide::{Double, Wide};

/// Below this the lesser half of a pair may underflow.
pub const NEAR_UNDERFLOW: f64 = power_of_two(-960);
/// The least positive f64.
pub const LEAST: f64 = f64::from_bits(1);

/// Values, each within its error of the truth. One that is not finite is true if its error is 0.
pub struct Estimates<'a, T> {
    /// The values.
    pub values: &'a mut [T],
    /// The bounds.
    pub errors: &'a mut [f64],
}

impl<T: Wide> Estimates<'_, T> {
    /// The estimates of one row.
    pub fn row(&mut self, row: usize, width: usize) -> Estimates<'_, T> {
        let range = row * width..(row + 1) * width;
        Estimates { values: &mut self.values[range.clone()], errors: &mut self.errors[range] }
    }

    /// Makes every value exactly `value`.
    pub fn fill(&mut self, value: f64) {
        self.values.fill(T::of(value));
        self.errors.fill(0.0);
    }

    /// Multiplies one estimate by a power of two, twice. A pair that comes near underflow, where it
    /// could not keep its bound, is rounded to f64 on the way.
    #[inline(always)]
    pub fn rescale(&mut self, index: usize, powers: [f64; 2]) {
        let (value, error) = (self.values[index], self.errors[index]);
        self.values[index] = value.scaled(powers[0]).scaled(powers[1]);
        self.errors[index] = error * powers[0] * powers[1];
        if self.values[index].high().is_infinite() {
            (self.values[index], self.errors[index]) = (T::of(self.values[index].high()), 0.0);
        } else if T::PAIRED && self.values[index].high().abs() < NEAR_UNDERFLOW {
            let (rounded, proven) = round_tiny(value.pair(), error, powers);
            self.values[index] = T::of(rounded);
            self.errors[index] = if proven { 0.0 } else { self.errors[index] + LEAST };
        }
    }
}

/// The nearest f64 to `value` times both powers, and whether all within `error` round alike.
#[cold]
fn round_tiny(value: Double, error: f64, powers: [f64; 2]) -> (f64, bool) {
    let back = |x: f64| x / powers[1] / powers[0];
    let first = value.high * powers[0] * powers[1];
    let (rest, step) = ((value.high - back(first)) + value.low, Format::F64.ulp(first));
    let past = Double::of(value.high - back(first)) + Double::of(value.low)
        - Double::of((back(step) / 2.0).copysign(rest));
    let moves = past.high != 0.0 && (past.high > 0.0) == (rest > 0.0) && past.high.is_finite();
    (
        if moves { first + step.copysign(rest) } else { first },
        error == 0.0 || error < past.high.abs(),
    )
}

/// A computation whose result has rows that can be estimated apart.
pub trait Estimator: Sync {
    /// How many statistics it keeps for each row.
    fn statistics(&self) -> usize {
        0
    }

    /// Estimates these rows, which are in ascending order.
    fn estimate<T: Wide>(&self, rows: &[usize], out: Estimates<T>, statistics: &mut [f64]);
}

/// Each run of consecutive `rows`, with where its elements lie when all of them are packed
/// together.
pub fn runs(rows: &[usize], width: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    rows.chunk_by(|a, b| a + 1 == *b).scan(0, move |done, run| {
        *done += run.len() * width;
        Some((run[0]..run[0] + run.len(), *done - run.len() * width..*done))
    })
}

/// Fills a reference of this shape in parallel, `block` elements at a time. `fill` gets the index
/// of the block and room for its rounded values and remainders.
pub fn fill_reference<R: Send>(
    shape: &[usize],
    block: usize,
    format: Format,
    fill: impl Fn(usize, &mut [f64], &mut [f64]) -> R + Sync,
) -> Result<(Reference, Vec<R>)> {
    let len = Tensor::checked_len(shape)?;
    memory::require(len as f64 * (8 + format.bytes()) as f64, "the exact result")?;
    let (mut bytes, mut remainder) = (vec![0u8; len * format.bytes()], vec![0.0; len]);
    let out =
        Output { format, first: 0, pending: 0, rounded: &mut bytes, remainder: &mut remainder };
    let each = |values: &mut Vec<f64>, (index, out): (usize, Output)| {
        values.resize(out.len(), 0.0);
        let found = fill(index, values, out.remainder);
        Dtype::Float(format).encode_all(values, out.rounded);
        found
    };
    let found = out.par_chunks(block.max(1)).enumerate().map_init(Vec::new, each).collect();
    Ok((Reference::new(Tensor::from_stored(shape, format, bytes), remainder), found))
}

/// The `[rows, width]` result of `estimator` in `format`, worked on `block` rows at a time.
pub fn reference<E: Estimator>(
    estimator: &E,
    [rows, width]: [usize; 2],
    block: usize,
    format: Format,
) -> Result<Reference> {
    let fill = |index: usize, rounded: &mut [f64], remainder: &mut [f64]| {
        let count = rounded.len() / width;
        let mut open: Vec<usize> = (index * block..).take(count).collect();
        let mut statistics = vec![0.0; count * estimator.statistics()];
        let mut errors = vec![0.0; rounded.len()];
        if format != Format::F64 {
            let mut values = vec![0.0; rounded.len()];
            let out = Estimates { values: &mut values, errors: &mut errors };
            estimator.estimate::<f64>(&open, out, &mut statistics);
            match settle(&values, &mut errors, format, rounded, remainder) {
                true => open.clear(),
                false => open.retain(|row| {
                    errors[row % block * width..][..width].iter().any(|&error| error != 0.0)
                }),
            }
        }
        if open.is_empty() {
            return (None, statistics);
        }
        let (mut values, mut bound) = (vec![Double::of(0.0); open.len() * width], None::<f64>);
        let errors = &mut errors[..values.len()];
        let mut again = vec![0.0; open.len() * estimator.statistics()];
        let kept = if format == Format::F64 { &mut statistics } else { &mut again };
        estimator.estimate(&open, Estimates { values: &mut values, errors }, kept);
        for (rows, part) in runs(&open, width) {
            let (first, errors) = (rows.start % block * width, &mut errors[part.clone()]);
            let rounded = &mut rounded[first..];
            if !settle(&values[part], errors, format, rounded, &mut remainder[first..]) {
                let rows = errors.chunks(width).zip(rounded.chunks(width));
                bound = rows
                    .map(|(errors, row)| ulps(errors, row, format))
                    .chain(bound)
                    .reduce(f64::max);
            }
        }
        (bound, statistics)
    };
    let (reference, found) = fill_reference(&[rows, width], block * width, format, fill)?;
    let bound = found.iter().filter_map(|found| found.0).reduce(f64::max);
    let statistics: Vec<&[f64]> = found.iter().map(|found| &found.1[..]).collect();
    let mut reference = reference.with_bound(bound);
    reference.statistics = statistics.concat().into();
    Ok(reference)
}

/// The largest of a row's errors, in ULPs. An element that cancels to almost nothing has no such
/// bound of its own, and is measured in ULPs of the row's largest.
fn ulps(errors: &[f64], row: &[f64], format: Format) -> f64 {
    const CANCELLED: f64 = 1.0 / 64.0;
    let coarsest =
        format.ulp(row.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most)));
    let each = errors.iter().zip(row).map(|(error, &x)| match error / format.ulp(x) {
        own if own <= CANCELLED => own,
        _ => (error / coarsest).min(f64::INFINITY),
    });
    each.fold(0.0, f64::max)
}

/// Rounds the values, and clears the error of each whose rounding is proven. True if all are.
fn settle<T: Wide>(
    values: &[T],
    errors: &mut [f64],
    format: Format,
    rounded: &mut [f64],
    remainder: &mut [f64],
) -> bool {
    match format {
        Format::F64 if T::PAIRED => {
            vectorized!(settle_each(values, errors, Format::F64, rounded, remainder, |x| x.high))
        }
        _ => {
            let rounder = Rounder::new(format, Rounding::NearestEven);
            let round = move |Double { high, low }| {
                let odd = if T::PAIRED { round_to_odd(high, low) } else { high };
                rounder.narrow(odd, Rounding::NearestEven)
            };
            vectorized!(settle_each(values, errors, format, rounded, remainder, round))
        }
    }
}

/// [`settle`], with arguments that the compiler knows do not overlap.
#[inline(always)]
fn settle_each<T: Wide>(
    values: &[T],
    errors: &mut [f64],
    format: Format,
    rounded: &mut [f64],
    remainder: &mut [f64],
    round: impl Fn(Double) -> f64,
) -> bool {
    /// Covers the roundings in working out a bound.
    const MARGIN: f64 = 1.01;
    let overflow = format.max_finite() + format.ulp(format.max_finite()) / 2.0;
    let (least_normal, epsilon) = (format.min_normal(), format.epsilon());
    let mut open = 0u64;
    let outputs = rounded.iter_mut().zip(remainder.iter_mut());
    for ((value, error), (rounded, remainder)) in values.iter().zip(errors).zip(outputs) {
        let (Double { high, low }, reach) = (value.pair(), *error * MARGIN);
        let nearest = round(value.pair());
        let rest = if T::PAIRED { (high - nearest) + low } else { high - nearest };
        // Just under a power of two the spacing is that of the binade below.
        let inward = binade(high * (1.0 - f64::EPSILON / 2.0));
        let ulp = (if inward > least_normal { inward } else { least_normal }) * epsilon;
        let inside = 2.0 * (rest.abs() + reach) * (1.0 + 4.0 * f64::EPSILON) < ulp;
        let proven = (reach == 0.0) | inside | (high.abs() - 2.0 * reach > overflow);
        *rounded = if nearest.is_nan() { f64::NAN } else { nearest };
        *remainder = if nearest.abs() < f64::INFINITY { rest + 0.0 } else { 0.0 };
        *error = if proven { 0.0 } else { *error };
        open |= u64::from(!proven);
    }
    open == 0
}
