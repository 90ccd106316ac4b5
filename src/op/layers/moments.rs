//! The mean and the squared deviations of a row: exactly, under a recipe, and how far they may err.

use crate::error::Result;
use crate::exact::wide::{Double, Wide, fold, largest, sum, unit_near};
use crate::number::Format;
use crate::number::arithmetic::Elementwise::Div;
use crate::number::vector::update;
use crate::tensor::Tensor;
use crate::vectorized;

use super::precision::Precision;
use super::steps::Steps;

pub const FORMULAS: &[&str] = &["two-pass", "one-pass", "welford"];

pub const ONE_PASS: &str =
    "a one-pass variance, mean(x^2) - mean(x)^2, which cancels when the mean is large";
pub const ONE_PASS_NEXT_STEP: &str = "subtract the mean before squaring, or use Welford's \
                                      formula: use_fast_variance=False in Flax, \
                                      algorithm=\"stable\" in jax.nn.standardize.";
pub const OVERFLOW: &str = "the squares overflow";
pub const OVERFLOW_NEXT_STEP: &str =
    "square in a format with more range, or scale the inputs down.";

/// A power of two near a row's largest value, and roughly its mean in that unit; 0 unless
/// `centred`.
fn unit_and_mean(x: &[f64], centred: bool) -> (f64, f64) {
    let unit = unit_near(largest(x));
    let Some(first) = x.first().filter(|_| centred).map(|x| x / unit) else { return (unit, 0.0) };
    // Exact for a constant row, whose deviations are then exactly zero.
    let scale = 1.0 / unit;
    (unit, first + vectorized!(fold(x, 0.0, |x| x * scale - first, |a, b| a + b)) / x.len() as f64)
}

/// A row's moments, in units that keep them far from overflow and underflow.
pub struct Moments {
    /// The power of two that stands for 1.
    pub unit: f64,
    /// The sum of the squared deviations.
    pub squares: Double,
    /// Bounds the relative error of `squares`.
    pub relative: f64,
    /// Bounds the error of a deviation, besides two roundings.
    pub absolute: f64,
}

impl Moments {
    /// The moments about the mean if `centred`, or else about zero, of a row that is not empty.
    /// `kept` gets the deviations, and `scratch` is as long as the row.
    pub fn of<T: Wide>(
        x: &[f64],
        centred: bool,
        kept: Option<&mut [T]>,
        scratch: &mut [T],
    ) -> Self {
        let (unit, rough) = unit_and_mean(x, centred);
        let (scale, count) = (1.0 / unit, x.len() as f64);
        update(
            scratch,
            x,
            #[inline(always)]
            move |_, x| T::of(x * scale) - T::of(rough),
        );
        let rest = if centred { sum(scratch) / T::of(count) } else { T::of(0.0) };
        if let Some(kept) = kept {
            update(
                kept,
                scratch,
                #[inline(always)]
                move |_, deviation| deviation - rest,
            );
        }
        update(
            scratch,
            x,
            #[inline(always)]
            move |deviation, _| (deviation - rest) * (deviation - rest),
        );
        let (squares, rest) = (sum(scratch).pair(), rest.high());
        let spread = (squares.high / count).sqrt();
        let absolute = if centred { (T::SUM + 4.0 * T::UNIT) * (spread + rest.abs()) } else { 0.0 };
        let shift = if absolute == 0.0 { 0.0 } else { absolute / spread };
        let relative = T::SUM + 6.0 * T::UNIT + shift * (2.0 + shift);
        Self { unit, squares, relative, absolute }
    }
}

/// A row's mean and root mean square deviation, roughly.
#[derive(Clone, Copy)]
pub struct Spread {
    pub mean: f64,
    pub deviation: f64,
    count: f64,
    centred: bool,
}

impl Spread {
    pub fn of(x: &[f64], centred: bool) -> Self {
        let (unit, mean) = unit_and_mean(x, centred);
        let (scale, count) = (1.0 / unit, x.len() as f64);
        let squares =
            vectorized!(fold(x, 0.0, |x| (x * scale - mean) * (x * scale - mean), |a, b| a + b));
        Self { mean: mean * unit, deviation: (squares / count).sqrt() * unit, count, centred }
    }

    pub fn variance(&self) -> f64 {
        self.deviation * self.deviation
    }

    /// How far a sound formula's mean may be off.
    pub fn mean_error(&self, precision: Precision) -> f64 {
        if !self.centred {
            return precision.floor;
        }
        let (size, Precision { stored, summed, floor, .. }) = (self.mean.abs(), precision);
        precision.of_sum(self.count, size, self.mean.hypot(self.deviation) / self.count.sqrt())
            + (stored + 2.0 * summed) * size
            + 2.0 * summed * self.deviation
            + floor
    }

    /// How far a sound formula's variance may be too low, and too high.
    pub fn variance_errors(&self, precision: Precision) -> [f64; 2] {
        let Precision { stored, summed, floor, .. } = precision;
        let relative = 4.0 * stored + 2.0 * summed + precision.of_positive_sum(self.count);
        // Welford's running mean is rounded at each step, and each deviation inherits that.
        let running = 8.0 * summed * self.mean.abs() * self.deviation;
        let either = relative * self.variance() + running + 2.0 * floor;
        [either, either + self.mean_error(precision).powi(2)]
    }

    /// How far the one-pass formula's variance may be off, where it is worse than the sound ones.
    pub fn one_pass_error(&self, precision: Precision) -> Option<f64> {
        // Terms that are nearly equal round alike, so that their errors add up.
        let drift = if self.mean.abs() > 30.0 * self.deviation { self.count / 4.0 } else { 0.0 };
        let relative = 2.0 * precision.stored
            + precision.of_positive_sum(self.count)
            + drift * precision.summed;
        (self.mean.abs() > self.deviation / 2.0)
            .then(|| 3.0 * relative * (self.mean.powi(2) + self.variance()))
    }

    /// Whether the squares or their sum could overflow.
    pub fn overflows(&self, precision: Precision) -> bool {
        self.mean.hypot(self.deviation) * self.count.sqrt()
            > precision.format.max_finite().sqrt() / 2.0
    }

    /// The sums behind the mean and the variance, with how much they move a result that moves by
    /// `per_mean` and `per_variance`.
    pub fn sums(
        &self,
        x: &[f64],
        per_mean: f64,
        per_variance: f64,
        precision: Precision,
    ) -> Vec<(f64, Vec<f64>)> {
        let squares = x.iter().map(|x| (x - self.mean).powi(2)).collect();
        let mut sums = vec![(per_variance / self.count, squares)];
        if self.centred {
            // A running mean's errors meet deviations of one sign where the data has a trend.
            let partial =
                x.iter().scan(0.0, |sum, x| Some(std::mem::replace(sum, *sum + x - self.mean)));
            let trend = 8.0 * partial.fold(0.0, |most: f64, sum| most.max(sum.abs())) / self.count;
            // The mean's error enters squared, so it counts in proportion to what a running sum
            // makes of it.
            let running = x.iter().fold(0.0, |sum, x| precision.accumulator.round(sum + x));
            let shift = (running / self.count - self.mean).abs().min(self.deviation);
            sums.push(((per_mean + per_variance * (trend + shift)) / self.count, x.to_vec()));
        }
        sums
    }
}

/// The mean of each row of a matrix, and its squared deviations over `divisor`, under a recipe.
pub fn compute(steps: &Steps, x: &Tensor, divisor: f64) -> Result<[Tensor; 2]> {
    let (rows, count) = (x.shape()[0], x.shape()[1] as f64);
    if steps.formula == "welford" {
        steps.refuse_order()?;
        let values = x.to_f64();
        let row =
            |row: usize| welford(steps, &values[row * count as usize..][..count as usize], divisor);
        let (means, variances): (Vec<f64>, Vec<f64>) = (0..rows).map(row).unzip();
        return Ok(
            [means, variances].map(|column| Tensor::from_stored(&[rows, 1], Format::F64, column))
        );
    }
    let mean = steps.sums(x, count)?;
    if steps.formula == "two-pass" {
        let variance = steps.squares(&steps.sub(x, &mean)?, divisor)?;
        return Ok([mean, variance]);
    }
    let biased = steps.sub(&steps.squares(x, count)?, &steps.mul(&mean, &mean)?)?;
    Ok([mean, steps.mul(&biased, &steps.constant(count / divisor))?])
}

fn welford(steps: &Steps, x: &[f64], divisor: f64) -> (f64, f64) {
    let (mut mean, mut squares) = (0.0, 0.0);
    let unit = steps.unit;
    for (taken, &x) in (1u64..).zip(x) {
        let before = unit.sub(x, mean);
        mean = unit.add(mean, unit.div(before, taken as f64));
        let after = unit.sub(x, mean);
        squares = match steps.recipe.fma {
            Some(true) => unit.fma(before, after, squares),
            _ => unit.add(squares, unit.mul(before, after)),
        };
    }
    (steps.store.rounder().round(mean), steps.scalar(Div, [squares, divisor, 0.0]))
}
