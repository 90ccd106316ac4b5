//! Exponentials, logarithms and tanh. Recipes take their bits from exp, log and tanh, so the
//! operations of those three never change.

use std::f64::consts::SQRT_2;

use crate::number::power_of_two;

use super::constants::{EXPONENTIAL, INVERSE_TANH, LN_2, LOG2_E};
use super::{ROUNDING, TINY, Wide, clamped, constant, select, size_and_sign};

/// An exponential is computed this many binades nearer to 1, so that only its last step can
/// overflow or underflow.
pub const LIFT: i32 = 200;

/// 2 to the power of `lift` and the integer that was added to [`ROUNDING`] to give `shifted`.
#[inline(always)]
fn power(shifted: f64, lift: f64) -> f64 {
    f64::from_bits((shifted + (lift + 1023.0)).to_bits() << 52)
}

/// `exp(x) * 2^lift` as `(1 + first) * second`, where the second must be a normal number.
#[inline(always)]
pub fn exp_parts<T: Wide>(x: T, lift: f64) -> (T, f64) {
    let (x, shifted) = (x.pair(), x.high().mul_add(LOG2_E.high, ROUNDING));
    let steps = ROUNDING - shifted;
    // Exact, as the leading bits cancel.
    let near = steps.mul_add(LN_2[0], x.high);
    let mut reduced = T::of(steps).times_plus(T::of(LN_2[1]), T::of(near));
    if T::PAIRED {
        reduced = reduced + T::of(steps.mul_add(LN_2[2], x.low));
    }
    (reduced * EXPONENTIAL.at(reduced), power(shifted, lift))
}

/// `exp(x) * 2^lift`, which must be below 2^1023, or 0 where `x` is below `least`.
#[inline(always)]
pub fn exp<T: Wide>(x: T, lift: f64, least: f64) -> T {
    let vanishes = x.high() < least;
    let (fraction, power) = exp_parts(select(vanishes, T::of(0.0), x), lift);
    (T::of(1.0) + fraction).scaled(if vanishes { 0.0 } else { power })
}

/// The lift for an exponential of `x`, and the factor that undoes it.
#[inline(always)]
fn lift(x: f64) -> (f64, f64) {
    let lift = f64::from(LIFT);
    if x < 0.0 { (lift, power_of_two(-LIFT)) } else { (-lift, power_of_two(LIFT)) }
}

/// `x` without the low half that an overflow left.
#[inline(always)]
fn overflowed<T: Wide>(x: T) -> T {
    select(x.high().is_finite(), x, T::of(x.high()))
}

/// `exp(x)` for any `x`.
#[inline(always)]
pub fn exp_anywhere<T: Wide>(x: T) -> T {
    let (lift, unlift) = lift(x.high());
    exp(select(x.high() > 800.0, T::of(800.0), x), lift, -800.0).scaled(unlift)
}

/// `2^x`.
#[inline(always)]
pub fn exp2<T: Wide>(x: T) -> T {
    let (x, (lift, unlift)) = (clamped(x, 1100.0), lift(x.high()));
    let shifted = x.high() + ROUNDING;
    let reduced = (x - T::of(shifted - ROUNDING)) * constant(LN_2);
    let near = reduced.times_plus(EXPONENTIAL.at(reduced), T::of(1.0));
    overflowed(near.scaled(power(shifted, lift)).scaled(unlift))
}

/// `(exp(x) - 1) * 2^lift`, where `one` is `2^lift`.
#[inline(always)]
fn growth<T: Wide>(x: T, lift: f64, one: f64) -> T {
    let (fraction, power) = exp_parts(x, lift);
    fraction.scaled(power) + (T::of(power) - T::of(one))
}

/// `exp(x) - 1`.
#[inline(always)]
pub fn exp_m1<T: Wide>(x: T) -> T {
    let (lift, unlift) = lift(x.high());
    let one = if x.high() < 0.0 { power_of_two(LIFT) } else { power_of_two(-LIFT) };
    let value = overflowed(growth(clamped(x, 800.0), lift, one).scaled(unlift));
    select(x.high().abs() < TINY * TINY, x, value)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<T: Wide>(x: T) -> T {
    // Past this it is within 2^-128 of 1.
    let (size, sign) = size_and_sign(clamped(x, 45.0));
    let grown = growth(size.scaled(2.0), 0.0, 1.0);
    select(size.high() < TINY, x, (grown / (grown + T::of(2.0))).scaled(sign))
}

/// A positive `x` as `2^first * second`, where the second is within a factor of sqrt(2) of 1.
#[inline(always)]
fn exponent_and_fraction<T: Wide>(x: T) -> (f64, T) {
    let given = x.high();
    let (lift, lifted) =
        if given < f64::MIN_POSITIVE { (power_of_two(64), 64.0) } else { (1.0, 0.0) };
    let (halving, halved) = if given > power_of_two(1000) { (0.25, 2.0) } else { (1.0, 0.0) };
    let x = x.scaled(lift * halving);
    let field = (x.high() * SQRT_2).to_bits() >> 52 & 0x7ff;
    let exponent = f64::from_bits(ROUNDING.to_bits() | field) - (ROUNDING + 1023.0);
    (exponent - lifted + halved, x.scaled(f64::from_bits(2046u64.wrapping_sub(field) << 52)))
}

/// `log(fraction)`, given also `fraction - 1`.
#[inline(always)]
fn log_near_one<T: Wide>(fraction: T, excess: T) -> T {
    let s = excess / (fraction + T::of(1.0));
    s.scaled(2.0) * INVERSE_TANH.at(s * s)
}

/// `value`, unless the logarithm of `x` is infinite or NaN.
#[inline(always)]
fn logarithm_or<T: Wide>(x: f64, value: T) -> T {
    let special = if x == 0.0 { f64::NEG_INFINITY } else { x };
    let special = if x < 0.0 { f64::NAN } else { special };
    select((x > 0.0) & (x < f64::INFINITY), value, T::of(special))
}

/// The natural logarithm.
#[inline(always)]
pub fn log<T: Wide>(x: T) -> T {
    let (exponent, fraction) = exponent_and_fraction(x);
    let near = log_near_one(fraction, fraction - T::of(1.0));
    logarithm_or(x.high(), T::of(exponent).times_plus(constant(LN_2), near))
}

/// The logarithm to base 2.
#[inline(always)]
pub fn log2<T: Wide>(x: T) -> T {
    let (exponent, fraction) = exponent_and_fraction(x);
    let near = log_near_one(fraction, fraction - T::of(1.0));
    logarithm_or(x.high(), near.times_plus(T::near(LOG2_E), T::of(exponent)))
}

/// `log(1 + x)`.
#[inline(always)]
pub fn log_1p<T: Wide>(x: T) -> T {
    let sum = x + T::of(1.0);
    let (exponent, fraction) = exponent_and_fraction(sum);
    let near = log_near_one(fraction, select(exponent == 0.0, x, fraction - T::of(1.0)));
    let value = logarithm_or(sum.high(), T::of(exponent).times_plus(constant(LN_2), near));
    select(x.high().abs() < TINY * TINY, x, value)
}
