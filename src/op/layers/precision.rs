//! The sizes of rounding errors that allowances are built from.

use crate::number::Format;
use crate::op::Arithmetic;

/// How many standard deviations independent errors may add up to: a false alarm in a million
/// results of a million elements each.
pub const SIGMAS: f64 = 7.5;

/// What one step of a computation may lose.
#[derive(Clone, Copy)]
pub struct Precision {
    /// The format of a tensor that is stored between steps.
    pub format: Format,
    /// The format of sums.
    pub accumulator: Format,
    /// The relative error of storing one.
    pub stored: f64,
    /// The relative error of one operation in the accumulator's format.
    pub summed: f64,
    /// The relative error of storing the result before it is converted to the output's format.
    pub last: f64,
    /// The absolute error of storing a value near underflow, where subnormals may be flushed.
    pub floor: f64,
    /// What a step in the accumulator's format loses if it flushes.
    pub flushed: f64,
}

impl Precision {
    pub fn of(Arithmetic { declared, accumulator, output }: Arithmetic) -> Self {
        let format = declared.narrower(accumulator);
        Self {
            format,
            accumulator,
            stored: format.unit_roundoff(),
            summed: accumulator.unit_roundoff(),
            last: if format == output { 0.0 } else { format.unit_roundoff() },
            floor: format.ulp(0.0).max(accumulator.min_normal()),
            flushed: accumulator.min_normal(),
        }
    }

    /// Whether tensors are stored more narrowly than sums are kept.
    pub fn is_mixed(&self) -> bool {
        self.stored > self.summed
    }

    /// The allowance for a sum that may be off by `error`. One that is just past the largest finite
    /// number may come out as anything from that down.
    pub fn near_overflow(&self, sum: f64, error: f64) -> f64 {
        let excess = sum.abs() - self.format.max_finite();
        if excess > 0.0 && excess <= error { f64::INFINITY } else { error }
    }

    /// The error of adding `count` terms in no particular order, from their sum and their norm.
    #[inline(always)]
    pub fn of_sum(&self, count: f64, sum: f64, norm: f64) -> f64 {
        let (of_sum, of_norm) = self.sum_factors(count);
        of_sum * sum.abs() + of_norm * norm
    }

    /// What the sum and the norm are each multiplied by in [`Self::of_sum`].
    #[inline(always)]
    pub fn sum_factors(&self, count: f64) -> (f64, f64) {
        // The partial sums' squares add up to count * (sum^2 / 3 + norm^2 / 2).
        let root = count.sqrt();
        let (of_sum, of_norm) = (SIGMAS * root / 3.0, SIGMAS * (count / 6.0 + 1.0 / 3.0).sqrt());
        (self.summed * of_sum.min(count), self.summed * of_norm.min(count * root))
    }

    /// The relative error of adding `count` terms of one sign.
    pub fn of_positive_sum(&self, count: f64) -> f64 {
        self.of_sum(count, 1.0, 2.0 / count.sqrt()).min(count * self.summed)
    }
}
