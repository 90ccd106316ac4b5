//! Elementary functions as fixed sequences of IEEE operations, with the same bits on every machine.
//!
//! None has a branch or a table, so loops over them vectorise.

mod constants;
mod erf;
mod exponential;
#[cfg(test)]
mod tests;
mod trigonometric;

use crate::number::{Format, Rounder, power_of_two, two_sum};
use crate::vectorized;

use super::wide::{Double, Wide};

pub use constants::LN_2;

/// Adding this rounds a moderate number to an integer, which the low bits of the sum then hold.
const ROUNDING: f64 = 1.5 * power_of_two(52);
/// Below this, `x + O(x^3)` is `x` to 120 bits.
const TINY: f64 = power_of_two(-60);

/// A function of one real number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Elementary {
    /// `e^x`.
    Exp,
    /// `2^x`.
    Exp2,
    /// `e^x - 1`.
    Expm1,
    /// The natural logarithm.
    Log,
    /// The logarithm to base 2.
    Log2,
    /// `log(1 + x)`.
    Log1p,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The inverse tangent.
    Atan,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// `1 - erf(x)`.
    Erfc,
}

impl Elementary {
    /// Replaces each value by the function of it.
    pub fn apply<T: Wide>(self, values: &mut [T]) {
        self.evaluate(values);
        if T::PAIRED && matches!(self, Self::Exp | Self::Tanh) {
            // An overflow and tanh(inf) keep a stray low half, on which recipes' bits depend.
            for x in values {
                let Double { high, low } = x.pair();
                let saturates = self == Self::Tanh && high.abs() == 1.0 && low.abs() < TINY * TINY;
                if saturates || !high.is_finite() {
                    *x = T::of(high);
                }
            }
        }
    }

    /// Bounds the relative error of [`Self::apply`], for results above 2^-960. Below that, add
    /// twice the least f64.
    pub fn error<T: Wide>(self) -> f64 {
        // These multiply an exponential by a long series.
        if matches!(self, Self::Erf | Self::Erfc) { 2.0 * T::FUNCTION } else { T::FUNCTION }
    }

    /// The function of each f64 as a recipe computes it: far more precisely than `rounder`'s
    /// format, then rounded once.
    pub fn rounded(self, values: &mut [f64], rounder: Rounder) {
        const BLOCK: usize = 256;
        if rounder.format() != Format::F64 {
            self.evaluate(values);
            return rounder.round_all(values);
        }
        let mut pairs = [Double::of(0.0); BLOCK];
        for values in values.chunks_mut(BLOCK) {
            pairs.iter_mut().zip(&*values).for_each(|(pair, &x)| *pair = x.pair());
            self.evaluate(&mut pairs[..values.len()]);
            vectorized!(for (x, pair) in values.iter_mut().zip(&pairs) {
                *x = rounder.round_pair(pair.high, pair.low);
            });
        }
    }

    fn evaluate<T: Wide>(self, values: &mut [T]) {
        macro_rules! each {
            ($function:expr) => {
                vectorized!(for x in values.iter_mut() {
                    *x = $function(*x);
                })
            };
        }
        match self {
            Self::Exp => each!(exponential::exp_anywhere),
            Self::Exp2 => each!(exponential::exp2),
            Self::Expm1 => each!(exponential::exp_m1),
            Self::Log => each!(exponential::log),
            Self::Log2 => each!(exponential::log2),
            Self::Log1p => each!(exponential::log_1p),
            Self::Sin | Self::Cos => trigonometric::sines(values, u64::from(self == Self::Cos)),
            Self::Atan => each!(trigonometric::atan),
            Self::Tanh => each!(exponential::tanh),
            Self::Erf | Self::Erfc => erf::error_functions(values, self == Self::Erfc),
        }
    }
}

/// A polynomial for each precision, from the constant term up.
struct Series {
    /// The coefficients for f64.
    single: &'static [f64],
    /// For pairs, those of the terms above about 2^-40 of the sum, in two halves.
    head: &'static [[f64; 2]],
    /// For pairs, the rest.
    tail: &'static [f64],
    /// Whether each coefficient outweighs what follows it, which makes an exact sum cheaper.
    decreases: bool,
}

impl Series {
    /// Horner's rule, compensated for pairs.
    #[inline(always)]
    fn at<T: Wide>(&self, x: T) -> T {
        let (x, plain) = (x.pair(), if T::PAIRED { self.tail } else { self.single });
        let mut high = plain[plain.len() - 1];
        for term in (0..plain.len() - 1).rev() {
            high = high.mul_add(x.high, plain[term]);
        }
        if !T::PAIRED {
            return T::of(high);
        }
        // A longer loop would not be unrolled, and the loop around it then stays scalar.
        let (first, second) = self.head.split_at(self.head.len() / 2);
        let (high, low) = self.compensated(first, x, self.compensated(second, x, (high, 0.0)));
        T::near(Double::renormalised(high, low))
    }

    /// Carries a sum and its error through these terms.
    #[inline(always)]
    fn compensated(&self, terms: &[[f64; 2]], x: Double, start: (f64, f64)) -> (f64, f64) {
        let (mut high, mut low) = start;
        for term in (0..terms.len()).rev() {
            let ([coefficient, rest], product) = (terms[term], high * x.high);
            let (sum, carry) = two_sum(coefficient, product);
            let carry = if self.decreases { product - (sum - coefficient) } else { carry };
            let lost = high.mul_add(x.high, -product) + carry;
            (high, low) = (sum, low.mul_add(x.high, high.mul_add(x.low, lost + rest)));
        }
        (high, low)
    }
}

/// `first` if the condition holds, else `second`, half by half so that it vectorises.
#[inline(always)]
fn select<T: Wide>(condition: bool, first: T, second: T) -> T {
    let (first, second) = (first.pair(), second.pair());
    T::near(Double {
        high: if condition { first.high } else { second.high },
        low: if condition { first.low } else { second.low },
    })
}

/// The magnitude of `x`, and 1 with its sign.
#[inline(always)]
fn size_and_sign<T: Wide>(x: T) -> (T, f64) {
    let sign = 1f64.copysign(x.high());
    (x.scaled(sign), sign)
}

/// `x`, or `limit` with its sign if that is smaller. NaN stays.
#[inline(always)]
fn clamped<T: Wide>(x: T, limit: f64) -> T {
    select(x.high().abs() > limit, T::of(limit.copysign(x.high())), x)
}

/// A constant that is given as a sum.
#[inline(always)]
fn constant<T: Wide>([high, low, _]: [f64; 3]) -> T {
    T::near(Double { high, low })
}
