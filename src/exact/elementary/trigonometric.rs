//! sin, cos and atan.

use std::f64::consts::{FRAC_2_PI, SQRT_2};
use std::sync::LazyLock;

use dashu_int::IBig;

use crate::number::power_of_two;
use crate::vectorized;

use super::constants::{COSINE, HALF_PI, INVERSE_TAN, SINE, TWO_OVER_PI};
use super::{Double, ROUNDING, TINY, Wide, constant, select, size_and_sign};

/// Replaces each `x` by `sin(x + quarters * pi / 2)`.
pub fn sines<T: Wide>(values: &mut [T], quarters: u64) {
    // An argument that needs the exact reduction is left in place. It is above 1.5, as no sine is.
    let left = vectorized!({
        let (quarters, mut left) = (quarters, 0u64);
        for x in values.iter_mut() {
            let (turned, rest, is_lost) = reduce(*x);
            left |= u64::from(is_lost);
            *x = select(is_lost, *x, sine(turned.wrapping_add(quarters), rest));
        }
        left
    });
    if left != 0 {
        for x in values.iter_mut().filter(|x| x.high().abs() > 1.5) {
            let (turned, rest) = reduce_exactly(x.pair());
            *x = sine(turned + quarters, T::near(rest));
        }
    }
}

/// `x` as a number of quarter turns, of which the last two bits count, and the rest (Cody and
/// Waite); then whether that rest has too few correct bits.
#[inline(always)]
fn reduce<T: Wide>(x: T) -> (u64, T, bool) {
    let Double { high, low } = x.pair();
    let shifted = high.mul_add(FRAC_2_PI, ROUNDING);
    let steps = ROUNDING - shifted;
    // Exact, as the leading bits cancel.
    let near = T::of(steps.mul_add(HALF_PI[0], high));
    let near = if T::PAIRED { near + T::of(low) } else { near };
    let nearer = T::of(steps).times_plus(T::of(HALF_PI[1]), near);
    let rest = T::of(steps).times_plus(T::of(HALF_PI[2]), nearer);
    // The three parts are within 2^-163 of pi / 2, so a rest above 2^-68 a step is right to 95
    // bits. In f64 it has only to outweigh the third part, which is below 2^-108.
    let least = steps.abs() * power_of_two(if T::PAIRED { -68 } else { -100 });
    // Up to 2^40 the steps are chosen well enough for the series' range.
    let is_vast = (high.abs() > power_of_two(40)) & (high.abs() < f64::INFINITY);
    (shifted.to_bits(), select(steps == 0.0, x, rest), is_vast | (rest.high().abs() < least))
}

/// [`reduce`] in whole numbers (Payne and Hanek), for any finite `x`.
#[cold]
fn reduce_exactly(x: Double) -> (u64, Double) {
    /// Bits kept after the point. Of the 2^128 pairs, the nearest to a multiple of pi / 2 can be
    /// expected to cancel about 128.
    const KEPT: usize = 384;
    static FACTOR: LazyLock<IBig> = LazyLock::new(|| {
        IBig::from_str_radix(TWO_OVER_PI, 16).expect("the digits are hexadecimal")
    });
    let quarters = |x: f64| {
        let (field, fraction) = (x.to_bits() >> 52 & 0x7ff, x.to_bits() & ((1 << 52) - 1));
        let whole = (fraction | u64::from(field > 0) << 52) as i64;
        let shift = 4 * TWO_OVER_PI.len() - KEPT + 1075 - field.max(1) as usize;
        (&*FACTOR * if x < 0.0 { -whole } else { whole }) >> shift
    };
    let total = quarters(x.high) + quarters(x.low);
    let turned = (&total + (IBig::ONE << (KEPT - 1))) >> KEPT;
    let rest = total - (&turned << KEPT);
    let high = rest.to_f64().value();
    let low = (rest - IBig::try_from(high).expect("it is a whole number")).to_f64().value();
    let rest = Double { high, low }.scaled(power_of_two(-(KEPT as i32)));
    (u64::from(turned & 3u8), rest * constant(HALF_PI))
}

/// `sin(rest + quarters * pi / 2)`, where `rest` is at most about pi / 4.
#[inline(always)]
fn sine<T: Wide>(quarters: u64, rest: T) -> T {
    let square = rest * rest;
    let value = select(quarters & 1 == 0, rest * SINE.at(square), COSINE.at(square));
    value.scaled(if quarters & 2 == 0 { 1.0 } else { -1.0 })
}

/// The inverse tangent, from that of the distance to the nearest of 0, pi / 4 and pi / 2.
#[inline(always)]
pub fn atan<T: Wide>(x: T) -> T {
    let ((size, sign), one) = (size_and_sign(x), T::of(1.0));
    // The tangents of pi / 8 and 3 pi / 8.
    let (is_low, is_high) = (size.high() < SQRT_2 - 1.0, size.high() > SQRT_2 + 1.0);
    let above = select(is_low, size, select(is_high, -one, size - one));
    let s = above / select(is_low, one, select(is_high, size, size + one));
    let quarters = 0.5 * (f64::from(!is_low) + f64::from(is_high));
    let value = s.times_plus(INVERSE_TAN.at(s * s), constant::<T>(HALF_PI).scaled(quarters));
    select(size.high() < TINY, x, value.scaled(sign))
}
