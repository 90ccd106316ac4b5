//! The error function and its complement. Whichever is below about a half is computed, and the
//! other follows without cancellation.

use crate::number::power_of_two;
use crate::vectorized;

use super::constants::{ERF, SCALED_ERFC};
use super::exponential::{LIFT, exp_parts};
use super::{Wide, clamped, select, size_and_sign};

/// Where erf, at 0.52, gives way to erfc.
const CROSSOVER: f64 = 0.5;
/// From here on erfc is below 2^-1130.
const END: f64 = 28.0;
/// The geometric mean of those two, which makes the range of [`SCALED_ERFC`] symmetric.
const CENTRE: f64 = 3.75;

/// Replaces each value by its erf, or by its erfc.
pub fn error_functions<T: Wide>(values: &mut [T], complement: bool) {
    vectorized!({
        // Copies, which no store to `values` can change.
        let (values, complement) = (&mut *values, complement);
        for x in values.iter_mut() {
            *x = error_function(*x, complement);
        }
    });
}

#[inline(always)]
fn error_function<T: Wide>(x: T, complement: bool) -> T {
    let (size, sign) = size_and_sign(clamped(x, END));
    let (square, is_central) = (size * size, size.high() < CROSSOVER);
    let (central, tail) = (size * ERF.at(square), tail(size, square));
    // erf(x) is `whole + part`.
    let (whole, part) = (if is_central { 0.0 } else { sign }, select(is_central, central, -tail));
    // Adding -0 keeps the sign of a zero.
    let (whole, sign) =
        if complement { (1.0 - whole, -sign) } else { (whole.copysign(sign), sign) };
    T::of(whole) + part.scaled(sign)
}

/// `erfc(x)` from [`CROSSOVER`] to [`END`].
#[inline(always)]
fn tail<T: Wide>(x: T, square: T) -> T {
    let inverse = T::of(1.0) / (x + T::of(CENTRE));
    let mut scaled = SCALED_ERFC.at((x - T::of(CENTRE)) * inverse) * inverse;
    if !T::PAIRED {
        // The exponential magnifies the square's rounding up to 784 times. Pairs can spare that.
        let lost = x.high().mul_add(x.high(), -square.high());
        scaled = scaled.times_plus(T::of(-lost), scaled);
    }
    let (fraction, power) = exp_parts(-square, f64::from(LIFT));
    // An underflow to zero is slow on some processors.
    let unlift = if x.high() < END { power_of_two(-LIFT) } else { 0.0 };
    scaled.times_plus(fraction, scaled).scaled(power).scaled(unlift)
}
