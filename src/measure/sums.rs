//! Sums of differences and their squares, in a fixed order and without overflow or underflow.

use std::ops::AddAssign;

use crate::number::power_of_two;
use crate::number::vector::fearless_simd::{Simd, f64x8, prelude::*};

/// `value * 2^exponent`: squares of f64 values need twice f64's range.
#[derive(Debug, Clone, Copy, Default)]
pub struct WideSquare {
    value: f64,
    exponent: i32,
}

impl WideSquare {
    /// The nearest f64.
    pub fn get(self) -> f64 {
        let Self { mut value, mut exponent } = self;
        while exponent != 0 {
            let step = exponent.clamp(-1000, 1000);
            value *= power_of_two(step);
            exponent -= step;
        }
        value
    }

    /// The quotient. Zero over anything is zero.
    pub fn over(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        let value = if self.value == 0.0 { 0.0 } else { self.value / divisor.value };
        Self { value, exponent: self.exponent - divisor.exponent }
    }

    /// The square root of a sum of squares, whose exponent is even.
    pub fn sqrt(self) -> Self {
        Self { value: self.value.sqrt(), exponent: self.exponent / 2 }
    }
}

impl From<f64> for WideSquare {
    fn from(value: f64) -> Self {
        Self { value, exponent: 0 }
    }
}

impl AddAssign for WideSquare {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        if self.exponent == other.exponent {
            self.value += other.value;
        } else if self.value == 0.0 {
            *self = other;
        } else if other.value != 0.0 {
            let exponent = self.exponent.max(other.exponent);
            let aligned = |x: Self| Self { exponent: x.exponent - exponent, ..x }.get();
            *self = Self { value: aligned(*self) + aligned(other), exponent };
        }
    }
}

/// The power of two to take out of values up to `largest`, so that sums of their squares fit.
#[inline(always)]
pub fn excess_exponent(largest: f64) -> i32 {
    let exponent = (largest.to_bits() >> 52) as i32 - 1023;
    if exponent.abs() < 200 || largest == 0.0 { 0 } else { exponent.clamp(-1022, 1022) }
}

/// Sums over differences `d` and the values `r` on the right.
#[derive(Debug, Clone, Copy, Default)]
pub struct ErrorSums {
    /// Σ |d|
    pub absolute: WideSquare,
    /// Σ d
    pub signed: WideSquare,
    /// Σ d²
    pub squares: WideSquare,
    /// Σ d r
    pub products: WideSquare,
    /// Σ r²
    pub right_squares: WideSquare,
}

impl AddAssign for ErrorSums {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.absolute += other.absolute;
        self.signed += other.signed;
        self.squares += other.squares;
        self.products += other.products;
        self.right_squares += other.right_squares;
    }
}

/// Running [`ErrorSums`] in eight lanes, whatever the processor's vector width.
pub struct LaneSums<S: Simd> {
    sums: [f64x8<S>; 5],
    largest: f64x8<S>,
}

impl<S: Simd> LaneSums<S> {
    /// All zero.
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let zero = f64x8::splat(simd, 0.0);
        Self { sums: [zero; 5], largest: zero }
    }

    /// Takes in eight differences with their right sides.
    #[inline(always)]
    pub fn add(&mut self, difference: f64x8<S>, right: f64x8<S>) {
        let [absolute, signed, squares, products, right_squares] = self.sums;
        self.sums = [
            absolute + difference.abs(),
            signed + difference,
            difference.mul_add_precise(difference, squares),
            difference.mul_add_precise(right, products),
            right.mul_add_precise(right, right_squares),
        ];
        self.largest = self.largest.max(difference.abs());
    }

    /// The largest |d| taken in, if all were numbers.
    #[inline(always)]
    pub fn largest(&self) -> f64 {
        self.largest.reduce_max()
    }

    /// The totals, where differences had been divided by 2^`d` and right sides by 2^`r`.
    #[inline(always)]
    pub fn total(&self, d: i32, r: i32) -> ErrorSums {
        ErrorSums {
            absolute: WideSquare { value: fold(self.sums[0]), exponent: d },
            signed: WideSquare { value: fold(self.sums[1]), exponent: d },
            squares: WideSquare { value: fold(self.sums[2]), exponent: 2 * d },
            products: WideSquare { value: fold(self.sums[3]), exponent: d + r },
            right_squares: WideSquare { value: fold(self.sums[4]), exponent: 2 * r },
        }
    }
}

#[inline(always)]
fn fold<S: Simd>(lanes: f64x8<S>) -> f64 {
    let x = lanes.to_array();
    ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))
}

/// The sums of differences and right sides, of a multiple of eight each, given their largest sizes.
#[inline(always)]
pub fn scaled<S: Simd>(simd: S, differences: (&[f64], f64), right: (&[f64], f64)) -> ErrorSums {
    let (d, r) = (excess_exponent(differences.1), excess_exponent(right.1));
    let mut lanes = LaneSums::new(simd);
    for (x, y) in differences.0.as_chunks().0.iter().zip(right.0.as_chunks().0) {
        let (x, y) = (f64x8::load_array_ref(simd, x), f64x8::load_array_ref(simd, y));
        lanes.add(x * power_of_two(-d), y * power_of_two(-r));
    }
    lanes.total(d, r)
}
