//! The one rounding routine, for every format and direction.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::vectorized;

use super::{Format, binade};

/// A rounding direction (IEEE 754-2019, 4.3).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Rounding {
    /// To nearest, ties to even.
    #[default]
    #[serde(alias = "nearest", alias = "even", alias = "rn")]
    NearestEven,
    /// To nearest, ties away from zero.
    #[serde(alias = "away", alias = "rna")]
    NearestAway,
    /// Toward zero.
    #[serde(alias = "truncate", alias = "truncated", alias = "zero", alias = "rz")]
    TowardZero,
    /// Toward positive infinity.
    #[serde(alias = "upward", alias = "ru")]
    Up,
    /// Toward negative infinity.
    #[serde(alias = "downward", alias = "rd")]
    Down,
}

impl Rounding {
    /// Whether it may err by a whole ULP, and not by half of one.
    pub fn is_directed(self) -> bool {
        !matches!(self, Self::NearestEven | Self::NearestAway)
    }
}

/// The rounded sum and its exact error, unless the sum overflows (Knuth).
#[inline(always)]
pub fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

/// Folds the sign of `rest` into the last bit of `high`, the nearest f64 to `high + rest`.
///
/// Rounding the result to 51 bits or fewer equals rounding `high + rest` itself. A NaN `rest`
/// counts as zero, which is what [`two_sum`] gives for an infinite sum.
#[inline(always)]
pub fn round_to_odd(high: f64, rest: f64) -> f64 {
    let high =
        if high == 0.0 && rest.abs() > 0.0 { f64::from_bits(1).copysign(rest) } else { high };
    let inexact = rest.abs() > 0.0 && high.abs() < f64::INFINITY;
    let overshot = (high.to_bits() ^ rest.to_bits()) >> 63;
    if inexact { f64::from_bits(high.to_bits().wrapping_sub(overshot) | 1) } else { high }
}

/// e8m0 has no zero and no sign. As in ml_dtypes, a positive value is at least 2^-127, and any
/// other is NaN.
#[inline(always)]
fn within_scales(x: f64) -> f64 {
    if x > 0.0 { x.max(Format::E8m0.min_normal()) } else { f64::NAN }
}

/// Rounds values to one format in one direction.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rounder {
    format: Format,
    direction: Rounding,
    /// The binade whose spacing smaller values share.
    lowest_binade: f64,
    epsilon: f64,
    largest: f64,
    /// What stands for infinity: NaN in e4m3, and the largest value where there is no NaN either.
    infinity: f64,
    /// Results below this become zero.
    flush_below: f64,
}

impl Rounder {
    /// Rounds to `format`, keeping subnormal results.
    #[inline(always)]
    pub const fn new(format: Format, direction: Rounding) -> Self {
        Self {
            format,
            direction,
            lowest_binade: format.min_normal(),
            epsilon: format.epsilon(),
            largest: format.max_finite(),
            infinity: match (format.has_infinity(), format.has_nan()) {
                (true, _) => f64::INFINITY,
                (_, true) => f64::NAN,
                _ => format.max_finite(),
            },
            flush_below: 0.0,
        }
    }

    /// Replaces tiny results by a zero of the same sign, with tininess detected after rounding
    /// (IEEE 754-2019, 7.5a), as NVIDIA's `.ftz` and x86's FTZ do.
    #[inline(always)]
    pub const fn flushing(self) -> Self {
        // One more binade at full precision settles whether a result rounds up to a normal.
        Self {
            lowest_binade: self.format.min_normal() / 2.0,
            flush_below: self.format.min_normal(),
            ..self
        }
    }

    /// The format rounded to.
    #[inline(always)]
    pub const fn format(&self) -> Format {
        self.format
    }

    /// The direction rounded in.
    #[inline(always)]
    pub const fn direction(&self) -> Rounding {
        self.direction
    }

    /// Whether tiny results become zero.
    #[inline(always)]
    pub fn flushes(&self) -> bool {
        self.flush_below > 0.0
    }

    /// `x` rounded. Overflow follows IEEE 754-2019, 7.4. A NaN stays one, even in a format that has
    /// none, since libraries disagree on what it should become.
    #[inline(always)]
    pub fn round(&self, x: f64) -> f64 {
        let x = if self.format == Format::E8m0 { within_scales(x) } else { x };
        let rounded = if self.format == Format::F64 { x } else { self.narrow(x, self.direction) };
        if self.format.has_negative_zero() {
            self.flush(rounded)
        } else {
            self.flush(rounded) + 0.0
        }
    }

    /// `high + rest` rounded, where `high` is the nearest f64 to that sum. Only the sign of `rest`
    /// matters, except to f64 with ties away, where a tie is seen by its size.
    #[inline(always)]
    pub fn round_pair(&self, high: f64, rest: f64) -> f64 {
        if self.format != Format::F64 {
            return self.round(round_to_odd(high, rest));
        }
        let neighbour = if rest > 0.0 { high.next_up() } else { high.next_down() };
        let outward = (rest > 0.0) == high.is_sign_positive();
        let moves = match self.direction {
            Rounding::NearestEven => false,
            Rounding::NearestAway => outward && neighbour - high == 2.0 * rest,
            Rounding::TowardZero => !outward,
            Rounding::Up => rest > 0.0,
            Rounding::Down => rest < 0.0,
        };
        self.flush(if moves && rest.abs() > 0.0 { neighbour } else { high })
    }

    /// Rounds every value in place.
    pub fn round_all(&self, values: &mut [f64]) {
        let this = *self;
        macro_rules! in_direction {
            ($($direction:ident)*) => {
                match this.direction {
                    _ if this.format == Format::F64 => {
                        values.iter_mut().for_each(|x| *x = this.flush(*x))
                    }
                    $(Rounding::$direction => vectorized!(for x in values.iter_mut() {
                        *x = this.flush(this.narrow(*x, Rounding::$direction));
                    }),)*
                }
            };
        }
        if this.format == Format::E8m0 {
            values.iter_mut().for_each(|x| *x = within_scales(*x));
        }
        in_direction!(NearestEven NearestAway TowardZero Up Down);
        if !this.format.has_negative_zero() {
            values.iter_mut().for_each(|x| *x += 0.0);
        }
    }

    /// `x`, or a zero if it is tiny and this rounder flushes.
    #[inline(always)]
    pub fn flush(&self, x: f64) -> f64 {
        if x.abs() < self.flush_below { 0f64.copysign(x) } else { x }
    }

    /// [`Self::round`] without its branches, for a format narrower than f64, in this `direction`
    /// and with no flushing. It counts whole steps of the format, and both scalings are exact.
    /// It can give a zero that the format lacks.
    #[inline(always)]
    pub fn narrow(&self, x: f64, direction: Rounding) -> f64 {
        const BEYOND_EVERY_NARROW_FORMAT: f64 = 1.157_920_892_373_162e77; // 2^256
        let binade = binade(x);
        let binade = if binade > self.lowest_binade { binade } else { self.lowest_binade };
        let binade =
            if binade < BEYOND_EVERY_NARROW_FORMAT { binade } else { BEYOND_EVERY_NARROW_FORMAT };
        let step = binade * self.epsilon;
        let steps = x * f64::from_bits((2046u64 << 52).wrapping_sub(step.to_bits()));
        let (whole, saturates) = match direction {
            Rounding::NearestEven => (steps.round_ties_even(), false),
            Rounding::NearestAway => (steps.round(), false),
            Rounding::TowardZero => (steps.trunc(), true),
            Rounding::Up => (steps.ceil(), x < 0.0),
            Rounding::Down => (steps.floor(), x > 0.0),
        };
        let rounded = whole * step;
        let overflow =
            if saturates && x.abs() < f64::INFINITY { self.largest } else { self.infinity };
        if rounded.abs() > self.largest { overflow.copysign(x) } else { rounded }
    }
}
