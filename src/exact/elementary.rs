//! exp, log and tanh as fixed sequences of IEEE operations, without branches or tables.
//!
//! Each has a relative error under [`Wide::FUNCTION`], and the same bits on every machine.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use crate::number::power_of_two;
use crate::vectorized;

use super::wide::{Double, Wide};

/// ln 2 less its nearest f64, and then less the nearest f64 to that.
const LN_2_REST: [f64; 2] = [2.319_046_813_846_299_6e-17, 5.707_708_438_416_212e-34];
/// Adding this rounds a moderate number to an integer, which the low bits of the sum then hold.
const ROUNDING: f64 = 1.5 * power_of_two(52);

/// The reciprocal of an integer that f64 holds exactly.
const fn reciprocal(whole: f64) -> Double {
    let high = 1.0 / whole;
    Double { high, low: (-high).mul_add(whole, 1.0) / whole }
}

/// A power series, and how much of it each precision needs.
struct Series {
    coefficients: [Double; 20],
    /// The terms that f64 needs.
    single: usize,
    /// The terms that are above 2^-40 of the sum, and so need pairs.
    paired: usize,
}

/// `(exp(r) - 1) / r` for `|r| < 0.35`.
const EXPONENTIAL: Series = {
    let (mut coefficients, mut factorial, mut term) = ([reciprocal(1.0); 20], 1.0, 0);
    while term < 20 {
        factorial *= (term + 1) as f64;
        coefficients[term] = reciprocal(factorial);
        term += 1;
    }
    Series { coefficients, single: 13, paired: 11 }
};

/// `atanh(s) / s` in `s^2 < 0.03`.
const INVERSE_TANH: Series = {
    let (mut coefficients, mut term) = ([reciprocal(1.0); 20], 0);
    while term < 20 {
        coefficients[term] = reciprocal((2 * term + 1) as f64);
        term += 1;
    }
    Series { coefficients, single: 10, paired: 9 }
};

impl Series {
    /// Horner's rule, compensated for pairs. Each coefficient outweighs what follows it.
    #[inline(always)]
    fn at<T: Wide>(&self, x: T) -> T {
        let x = x.pair();
        let (plain, end) = if T::PAIRED { (self.paired, 20) } else { (0, self.single) };
        let (mut high, mut low) = (self.coefficients[end - 1].high, 0f64);
        for term in (plain..end - 1).rev() {
            high = high.mul_add(x.high, self.coefficients[term].high);
        }
        for term in (0..plain).rev() {
            let (coefficient, product) = (self.coefficients[term], high * x.high);
            let sum = coefficient.high + product;
            let lost = high.mul_add(x.high, -product) + (product - (sum - coefficient.high));
            (high, low) = (sum, low.mul_add(x.high, high.mul_add(x.low, lost + coefficient.low)));
        }
        if T::PAIRED { T::near(Double::renormalised(high, low)) } else { T::of(high) }
    }
}

/// `exp(x) * 2^lift` as `(1 + first) * second`, where the second must be a normal number.
#[inline(always)]
fn exp_parts<T: Wide>(x: T, lift: f64) -> (T, f64) {
    let (x, shifted) = (x.pair(), x.high().mul_add(LOG2_E, ROUNDING));
    let steps = ROUNDING - shifted;
    // Exact, as the leading bits cancel.
    let near = steps.mul_add(LN_2, x.high);
    let mut reduced = T::of(steps).times_plus(T::of(LN_2_REST[0]), T::of(near));
    if T::PAIRED {
        reduced = reduced + T::of(steps.mul_add(LN_2_REST[1], x.low));
    }
    let power = f64::from_bits((shifted + (lift + 1023.0)).to_bits() << 52);
    (reduced * EXPONENTIAL.at(reduced), power)
}

/// `exp(x) * 2^lift`, which must be below 2^1023, or 0 where `x` is below `least`.
#[inline(always)]
pub fn exp<T: Wide>(x: T, lift: f64, least: f64) -> T {
    let vanishes = x.high() < least;
    let (fraction, power) = exp_parts(if vanishes { T::of(0.0) } else { x }, lift);
    (T::of(1.0) + fraction).scaled(if vanishes { 0.0 } else { power })
}

/// Replaces each value by [`exp`] of it.
pub fn exp_all<T: Wide>(values: &mut [T], lift: f64, least: f64) {
    vectorized!({
        // Copies, which no store to `values` can change.
        let (lift, least) = (lift, least);
        for x in values.iter_mut() {
            *x = exp(*x, lift, least);
        }
    });
}

/// `log((1 + s) / (1 - s))`.
#[inline(always)]
fn log_ratio<T: Wide>(s: T) -> T {
    s.scaled(2.0) * INVERSE_TANH.at(s * s)
}

/// The natural logarithm.
#[inline(always)]
pub fn log<T: Wide>(x: T) -> T {
    let given = x.high();
    let (lift, lifted) =
        if given < f64::MIN_POSITIVE { (power_of_two(64), 64.0) } else { (1.0, 0.0) };
    let (halving, halved) = if given > power_of_two(1000) { (0.25, 2.0) } else { (1.0, 0.0) };
    let x = x.scaled(lift * halving);
    let field = (x.high() * SQRT_2).to_bits() >> 52 & 0x7ff;
    let exponent = f64::from_bits(ROUNDING.to_bits() | field) - (ROUNDING + 1023.0);
    let fraction = x.scaled(f64::from_bits(2046u64.wrapping_sub(field) << 52));
    let near = log_ratio((fraction - T::of(1.0)) / (fraction + T::of(1.0)));
    let ln_2 = T::near(Double { high: LN_2, low: LN_2_REST[0] });
    let value = T::of(exponent - lifted + halved).times_plus(ln_2, near);
    let special = if given == 0.0 { f64::NEG_INFINITY } else { given.sqrt() };
    if (given > 0.0) & (given < f64::INFINITY) { value } else { T::of(special) }
}

/// `log(1 + x)` for `x >= 0`.
pub fn log_1p<T: Wide>(x: T) -> T {
    match x.high() {
        small if small < power_of_two(-110) => x,
        moderate if moderate < 0.4 => log_ratio(x / (x + T::of(2.0))),
        _ => log(x + T::of(1.0)),
    }
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<T: Wide>(x: f64) -> T {
    // Past this it is within 2^-128 of 1.
    let size = if x.abs() > 45.0 { 45.0 } else { x.abs() };
    let (fraction, power) = exp_parts(T::of(2.0 * size), 0.0);
    let grown = fraction.scaled(power) + (T::of(power) - T::of(1.0));
    let value = (grown / (grown + T::of(2.0))).scaled(1f64.copysign(x));
    if size < power_of_two(-60) { T::of(x) } else { value }
}
