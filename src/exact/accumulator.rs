//! A sum of floating-point numbers and their products, held as one long integer.

use crate::number::Format;

/// The weight of the first limb is 2^`LOWEST`: below any product of four f64 values.
const LOWEST: i32 = -4352;
const LIMBS: usize = 2 * LOWEST.unsigned_abs() as usize / 64;
/// A term adds less than 2^106 to a limb, so this many cannot overflow it.
const TERMS_BETWEEN_CARRIES: u32 = 1 << 20;

/// An exact sum. Nothing is rounded, overflows or underflows until [`Self::round`].
#[derive(Debug, Clone)]
pub struct Accumulator {
    /// Signed digits in base 2^64, with room for carries. Zero outside `first..end`.
    limbs: [i128; LIMBS],
    first: usize,
    end: usize,
    uncarried: u32,
    /// The IEEE sum of the terms that are not finite; zero without any.
    special: f64,
    /// Bit 0: a term had a clear sign bit. Bit 1: a term had it set.
    signs: u8,
}

/// The leading bits of a positive number: `(bits + a fraction if inexact) * 2^exponent`.
#[derive(Clone, Copy)]
struct Leading {
    bits: u128,
    exponent: i32,
    inexact: bool,
}

/// A finite `x` as `integer * 2^exponent`.
#[inline(always)]
fn decompose(x: f64) -> (i64, i32) {
    let bits = x.to_bits() as i64;
    let field = (bits >> 52 & 0x7ff).max(1);
    let magnitude = (bits & i64::MAX) - ((field - 1) << 52);
    ((magnitude ^ bits >> 63) - (bits >> 63), field as i32 - 1075)
}

impl Default for Accumulator {
    fn default() -> Self {
        Self { limbs: [0; LIMBS], first: LIMBS, end: 0, uncarried: 0, special: 0.0, signs: 0 }
    }
}

impl Accumulator {
    /// An empty sum, whose value is +0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Empties the sum, in time proportional to the range that its terms covered.
    pub fn clear(&mut self) {
        self.limbs[self.first.min(self.end)..self.end].fill(0);
        (self.first, self.end, self.uncarried, self.special, self.signs) = (LIMBS, 0, 0, 0.0, 0);
    }

    /// Adds `x`.
    #[inline]
    pub fn add(&mut self, x: f64) {
        self.add_scaled(x, 0);
    }

    /// Adds `x * 2^exponent`, for exponents up to 2046 in size.
    #[inline]
    pub(super) fn add_scaled(&mut self, x: f64, exponent: i32) {
        self.signs |= 1 << u8::from(x.is_sign_negative());
        if x.is_finite() {
            let (integer, own) = decompose(x);
            self.add_integer(integer.into(), own + exponent);
        } else {
            self.special += x;
        }
    }

    /// Adds `a * b`, unrounded.
    #[inline(always)]
    pub fn add_product(&mut self, a: f64, b: f64) {
        self.signs |= 1 << u8::from(a.is_sign_negative() != b.is_sign_negative());
        if a.is_finite() && b.is_finite() {
            self.add_finite_product(a, b);
        } else {
            self.special += a * b;
        }
    }

    #[inline(always)]
    fn add_finite_product(&mut self, a: f64, b: f64) {
        let ((a, a_exponent), (b, b_exponent)) = (decompose(a), decompose(b));
        self.add_integer(i128::from(a) * i128::from(b), a_exponent + b_exponent);
    }

    #[inline(always)]
    fn add_integer(&mut self, integer: i128, exponent: i32) {
        if integer == 0 {
            return;
        }
        let position = (exponent - LOWEST) as usize;
        let (limb, shift) = (position / 64, position % 64);
        self.limbs[limb] += i128::from((integer as u64) << shift);
        self.limbs[limb + 1] += integer >> 1 >> (63 - shift);
        (self.first, self.end) = (self.first.min(limb), self.end.max(limb + 2));
        self.uncarried += 1;
        if self.uncarried == TERMS_BETWEEN_CARRIES {
            self.carry();
        }
    }

    /// Whether the sum is NaN, which no further term can change.
    pub(super) fn is_nan(&self) -> bool {
        self.special.is_nan()
    }

    /// Multiplies the sum by `factor`, unrounded. The limbs have room for this once.
    pub(super) fn scale(&mut self, factor: f64) {
        if factor == 1.0 {
            // An empty sum is +0 from here on, whatever is added to it.
            self.signs = self.signs.max(1);
            return;
        }
        let sign = self.sign();
        let (first, end, limbs) = (self.first, self.end, self.limbs);
        self.clear();
        if !sign.is_finite() || !factor.is_finite() {
            return self.add(sign * factor);
        }
        self.add(0f64.copysign(sign * factor));
        let (integer, exponent) = decompose(factor);
        for (index, &digit) in limbs.iter().enumerate().take(end).skip(first) {
            let weight = LOWEST + 64 * index as i32 + exponent;
            self.add_integer((digit & 0xffff_ffff) * i128::from(integer), weight);
            self.add_integer((digit >> 32) * i128::from(integer), weight + 32);
        }
    }

    /// The sum rounded to nearest, ties to even, and the sum less that as the nearest f64.
    ///
    /// A zero sum is -0 only if every term is. The remainder of a result that is not finite is 0.
    /// The sum keeps its value.
    pub fn round(&mut self, format: Format) -> (f64, f64) {
        self.round_quotient(1.0, format)
    }

    /// As [`Self::round`], for the sum divided by `divisor`.
    pub fn round_quotient(&mut self, divisor: f64, format: Format) -> (f64, f64) {
        let quotient = self.quotient(divisor, format != Format::F64);
        let rounded = format.round(quotient);
        // A format that saturates makes an infinity finite.
        if !(quotient.is_finite() && rounded.is_finite() && divisor.is_finite()) {
            return (if rounded.is_nan() { f64::NAN } else { rounded }, 0.0);
        }
        self.add_finite_product(-rounded, divisor);
        let remainder = self.quotient(divisor, false);
        self.add_finite_product(rounded, divisor);
        (rounded, remainder + 0.0)
    }

    /// The sum over `divisor` as an f64: the nearest, or rounded to odd for a second rounding.
    fn quotient(&mut self, divisor: f64, to_odd: bool) -> f64 {
        let sign = self.sign();
        let quotient = sign / divisor;
        if sign.abs() != 1.0 || divisor == 0.0 || !divisor.is_finite() {
            return quotient;
        }
        let mut leading = self.leading(sign as i128);
        if divisor != 1.0 {
            let (integer, exponent) = decompose(divisor.abs());
            let bits = leading.bits / integer as u128;
            let inexact = leading.inexact || bits * integer as u128 != leading.bits;
            leading = Leading { bits, exponent: leading.exponent - exponent, inexact };
        }
        leading.to_f64(to_odd).copysign(quotient)
    }

    /// ±1 for a finite sum other than zero, otherwise the sum itself. Leaves the limbs carried.
    fn sign(&mut self) -> f64 {
        self.carry();
        match self.first < self.end {
            _ if self.special != 0.0 => self.special,
            true => self.limbs[self.end - 1].signum() as i32 as f64,
            false if self.signs == 0b10 => -0.0,
            false => 0.0,
        }
    }

    /// Makes every digit fit an i64, so the highest has the sum's sign, and trims zeros.
    fn carry(&mut self) {
        let (mut index, mut carry) = (self.first, 0);
        while index < self.end || carry != 0 {
            let total = self.limbs[index] + carry;
            self.limbs[index] = (total as i64).into();
            carry = (total - self.limbs[index]) >> 64;
            index += 1;
        }
        let used = &self.limbs[self.first..index];
        (self.first, self.end) = match used.iter().rposition(|&digit| digit != 0) {
            Some(last) => {
                let zeros = used.iter().take_while(|&&digit| digit == 0).count();
                (self.first + zeros, self.first + last + 1)
            }
            None => (LIMBS, 0),
        };
        self.uncarried = 0;
    }

    /// At least 127 bits of the magnitude of a carried sum with this sign.
    fn leading(&self, sign: i128) -> Leading {
        let digit = |from_top: usize| sign * self.limbs[self.end - 1 - from_top];
        let below = (3..self.end - self.first).map(digit).find(|&digit| digit != 0).unwrap_or(0);
        let third = digit(2) - i128::from(below < 0);
        let top = ((digit(0) as u128) << 64).wrapping_add_signed(digit(1) + (third >> 64));
        let shift = top.leading_zeros().min(64);
        let third = u128::from(third as u64) << shift;
        Leading {
            bits: top << shift | third >> 64,
            exponent: LOWEST + 64 * (self.end as i32 - 2) - shift as i32,
            inexact: below != 0 || third as u64 != 0,
        }
    }
}

impl Leading {
    /// Needs more than 54 bits.
    fn to_f64(self, to_odd: bool) -> f64 {
        let last_place = (self.exponent + self.bits.ilog2() as i32 - 52).max(-1074);
        if last_place > 971 {
            return f64::INFINITY;
        }
        let below_half = (last_place - self.exponent - 1) as u32;
        let halves = self.bits.checked_shr(below_half).unwrap_or(0) as u64;
        let sticky = self.inexact || self.bits.trailing_zeros() < below_half;
        let (whole, half) = (halves >> 1, halves & 1 == 1);
        let integer = match to_odd {
            true => whole | u64::from(half || sticky),
            false => whole + u64::from(half && (sticky || whole & 1 == 1)),
        };
        f64::from_bits((((last_place + 1074) as u64) << 52) + integer)
    }
}
