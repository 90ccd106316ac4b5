//! Exact results whose exponent may lie beyond f64's range.

use super::Elementwise;
use crate::number::{Format, Rounder, Rounding, power_of_two, round_to_odd, two_sum};

/// `(high + rest) * 2^exponent`, where `high` is zero or has a magnitude in [1, 2).
#[derive(Debug, Clone, Copy)]
pub(super) struct Scaled {
    pub high: f64,
    rest: f64,
    exponent: i32,
}

/// A finite `x` as a magnitude in [1, 2) and an exponent. Zero has a very low exponent.
fn split(x: f64) -> (f64, i32) {
    if x == 0.0 {
        return (x, -10_000);
    }
    let (x, lift) = if x.abs() < f64::MIN_POSITIVE { (x * power_of_two(64), 64) } else { (x, 0) };
    let field = 0x7ff << 52;
    let exponent = ((x.to_bits() & field) >> 52) as i32 - 1023;
    (f64::from_bits(x.to_bits() & !field | 1f64.to_bits()), exponent - lift)
}

/// `x * 2^exponent`: exact wherever the result is a value of f64.
fn scale(x: f64, exponent: i32) -> f64 {
    let exponent = exponent.clamp(-3000, 3000);
    let third = power_of_two(exponent / 3);
    x * third * third * power_of_two(exponent - exponent / 3 * 2)
}

impl Scaled {
    /// The result of an operation on finite operands that has a finite result.
    pub fn of(operation: Elementwise, [a, b, c]: [f64; 3]) -> Self {
        /// An addend this far below the other only decides the direction of rounding.
        const NEGLIGIBLE: i32 = -300;
        let ((x, x_exponent), (y, y_exponent)) = (split(a), split(b));
        let (operands, exponent) = match operation {
            Elementwise::Add => return Self::of(Elementwise::Fma, [a, 1.0, b]),
            Elementwise::Sub => return Self::of(Elementwise::Fma, [a, 1.0, -b]),
            Elementwise::Mul => ([x, y, 0.0], x_exponent + y_exponent),
            Elementwise::Div => ([x, y, 0.0], x_exponent - y_exponent),
            Elementwise::Sqrt => ([scale(x, x_exponent & 1), 0.0, 0.0], x_exponent >> 1),
            Elementwise::Cast => ([x, 0.0, 0.0], x_exponent),
            Elementwise::Fma => {
                let (z, z_exponent) = split(c);
                let top = z_exponent.max(x_exponent + y_exponent);
                let aligned = |x, exponent: i32| scale(x, (exponent - top).max(NEGLIGIBLE));
                ([aligned(x, x_exponent + y_exponent), y, aligned(z, z_exponent)], top)
            }
        };
        let (high, rest) = operation.unrounded(operands);
        let (high, shift) = split(high);
        let rest = if high == 0.0 { 0.0 } else { scale(rest, -shift) };
        Self { high, rest, exponent: exponent + shift }
    }

    /// The value rounded.
    pub fn round(self, rounder: Rounder) -> f64 {
        let (format, direction) = (rounder.format(), rounder.direction());
        if self.high == 0.0 {
            return self.high;
        }
        if format != Format::F64 {
            let exponent = self.exponent.clamp(-400, 400);
            return rounder.round(scale(round_to_odd(self.high, self.rest), exponent));
        }
        if self.overflows(rounder) {
            let grows = match direction {
                Rounding::TowardZero => false,
                Rounding::Up => self.high > 0.0,
                Rounding::Down => self.high < 0.0,
                _ => true,
            };
            return if grows { f64::INFINITY } else { f64::MAX }.copysign(self.high);
        }
        if !self.is_tiny(rounder) {
            return scale(self.unbounded(rounder), self.exponent);
        }
        if rounder.flushes() {
            return 0f64.copysign(self.high);
        }
        // Beside the smallest normal number, the value rounds to the spacing of subnormals.
        let exponent = self.exponent.max(-1200);
        let bias = power_of_two(format.min_exponent() - exponent).copysign(self.high);
        let (sum, error) = two_sum(bias, self.high);
        let (low, lowest) = two_sum(error, self.rest);
        let (sum, rest) = two_sum(sum, round_to_odd(low, lowest));
        scale(rounder.round_pair(sum, rest) - bias, exponent).copysign(self.high)
    }

    /// The significand rounded as if the format's exponent had no limits.
    fn unbounded(self, rounder: Rounder) -> f64 {
        Rounder::new(rounder.format(), rounder.direction()).round_pair(self.high, self.rest)
    }

    /// Whether rounding overflows (IEEE 754-2019, 7.4).
    pub fn overflows(self, rounder: Rounder) -> bool {
        self.unbounded(rounder).abs() > scale(rounder.format().max_finite(), -self.exponent)
    }

    /// Whether the value is tiny after rounding (IEEE 754-2019, 7.5a).
    pub fn is_tiny(self, rounder: Rounder) -> bool {
        let limit = scale(rounder.format().min_normal(), -self.exponent);
        self.high != 0.0 && self.unbounded(rounder).abs() < limit
    }

    /// Whether the value is `x`.
    pub fn equals(self, x: f64) -> bool {
        self.rest == 0.0 && scale(x, -self.exponent) == self.high
    }

    /// The value less `rounded`, or zero if that is not finite.
    pub fn less(self, rounded: f64) -> f64 {
        let difference = (self.high - scale(rounded, -self.exponent)) + self.rest;
        if rounded.is_finite() { scale(difference, self.exponent) } else { 0.0 }
    }
}
