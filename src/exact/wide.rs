//! The two working precisions of a certified reference: f64, and pairs of them.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::number::{binade, power_of_two, two_sum};
use crate::vectorized;

use super::gemm::{Multiplication, NumberPart, gemm, gemm_roundings, offset, padded_shape};
use super::matrix::{Matrix, pieces};

/// Arithmetic with a known bound on each operation's error, barring underflow.
pub trait Wide:
    Copy
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// Whether this is [`Double`].
    const PAIRED: bool;
    /// Bounds the relative error of one basic operation.
    const UNIT: f64;
    /// Bounds the relative error of an elementary function.
    const FUNCTION: f64;
    /// Bounds the error of [`sum`], relative to the sum of the terms' magnitudes.
    const SUM: f64 = 64.0 * Self::UNIT;

    /// `x` itself.
    fn of(x: f64) -> Self;

    /// The nearest value to `x`.
    fn near(x: Double) -> Self;

    /// The same value as a pair.
    fn pair(self) -> Double;

    /// `self * factor + addend`, as accurate as the two operations.
    fn times_plus(self, factor: Self, addend: Self) -> Self;

    /// `self` times a power of two.
    fn scaled(self, power: f64) -> Self;

    /// The nearest f64.
    #[inline(always)]
    fn high(self) -> f64 {
        self.pair().high
    }

    /// Writes `a @ b` to `out`, where `a` is in row-major order. For [`Double`], `sizes` gets the
    /// summed magnitudes of each element's terms.
    fn multiply(a: &[Self], b: Matrix, out: &mut [Self], sizes: &mut Vec<f64>);

    /// Bounds the error of [`Self::multiply`], relative to the sum of the terms' magnitudes.
    fn product_error(terms: usize) -> f64;
}

impl Wide for f64 {
    const PAIRED: bool = false;
    const UNIT: f64 = power_of_two(-53);
    const FUNCTION: f64 = power_of_two(-49);

    #[inline(always)]
    fn of(x: f64) -> Self {
        x
    }

    #[inline(always)]
    fn near(x: Double) -> Self {
        x.high
    }

    #[inline(always)]
    fn pair(self) -> Double {
        Double { high: self, low: 0.0 }
    }

    #[inline(always)]
    fn times_plus(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }

    #[inline(always)]
    fn scaled(self, power: f64) -> Self {
        self * power
    }

    fn multiply(a: &[Self], b: Matrix, out: &mut [Self], _sizes: &mut Vec<f64>) {
        gemm(Matrix::new(a, out.len() / b.columns, b.rows), b, out);
    }

    fn product_error(terms: usize) -> f64 {
        gemm_roundings(terms) * Self::UNIT
    }
}

/// The number `high + low`, of which `high` is the nearest f64. Infinities and NaN have no `low`.
///
/// The algorithms and their bounds, all under 16 * 2^-106, are those of Joldes, Muller and Popescu,
/// "Tight and rigorous error bounds for basic building blocks of double-word arithmetic", 2017.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Double {
    /// The nearest f64.
    pub high: f64,
    /// The rest.
    pub low: f64,
}

impl Double {
    /// The nearest pair to pi.
    pub const PI: Self = Self { high: std::f64::consts::PI, low: 1.224_646_799_147_353_2e-16 };

    /// `high + low`, where `low` is no larger. A zero keeps the sign of `high`.
    #[inline(always)]
    pub fn renormalised(high: f64, low: f64) -> Self {
        let sum = high + low;
        let (plain, rest) = ((low == 0.0) | !high.is_finite(), low - (sum - high));
        Self {
            high: if plain { high } else { sum },
            low: if rest.is_finite() { rest } else { 0.0 },
        }
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        let root = self.high.sqrt();
        let rest = ((-root).mul_add(root, self.high) + self.low) / (2.0 * root);
        Self::renormalised(root, if root == 0.0 { 0.0 } else { rest })
    }
}

impl Add for Double {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let (high, carry) = two_sum(self.high, other.high);
        let (low, rest) = two_sum(self.low, other.low);
        let partial = Self::renormalised(high, carry + low);
        Self::renormalised(partial.high, partial.low + rest)
    }
}

impl Neg for Double {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self { high: -self.high, low: -self.low }
    }
}

impl Sub for Double {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Double {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        let cross = self.low.mul_add(other.high, self.high * other.low);
        Self::renormalised(high, self.high.mul_add(other.high, -high) + cross)
    }
}

impl Div for Double {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        let high = self.high / other.high;
        let rest = (-high).mul_add(other.high, self.high) + (-high).mul_add(other.low, self.low);
        Self::renormalised(high, if other.high.is_finite() { rest / other.high } else { 0.0 })
    }
}

/// Terms in one compensated product, whose error grows with their square.
const DEPTH: usize = 256;

impl Wide for Double {
    const PAIRED: bool = true;
    const UNIT: f64 = power_of_two(-101);
    const FUNCTION: f64 = power_of_two(-90);

    #[inline(always)]
    fn of(x: f64) -> Self {
        x.pair()
    }

    #[inline(always)]
    fn near(x: Double) -> Self {
        x
    }

    #[inline(always)]
    fn pair(self) -> Double {
        self
    }

    #[inline(always)]
    fn times_plus(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn scaled(self, power: f64) -> Self {
        Self { high: self.high * power, low: self.low * power }
    }

    fn multiply(a: &[Self], b: Matrix, out: &mut [Self], sizes: &mut Vec<f64>) {
        let (rows, width) = (out.len() / b.columns, b.columns);
        let (highs, lows): (Vec<f64>, Vec<f64>) = a.iter().map(|x| (x.high, x.low)).unzip();
        let has_lows = lows.iter().any(|&low| low != 0.0);
        out.fill(Self::of(0.0));
        sizes.clear();
        sizes.resize(out.len(), 0.0);
        for terms in pieces(b.rows, DEPTH) {
            let part = |a| {
                let a = Matrix::new(a, rows, b.rows).columns(terms.clone());
                Multiplication::new(a, b.rows(terms.clone()))
            };
            let (product, stride) = (part(&highs), padded_shape(b, b).1);
            let mut offsets =
                Multiplication { parts: [NumberPart::Magnitude; 2], ..product }.run().high;
            vectorized!(for (sizes, own) in sizes.chunks_mut(width).zip(offsets.chunks(stride)) {
                sizes.iter_mut().zip(own).for_each(|(size, own)| *size += own);
            });
            vectorized!(for size in offsets.iter_mut() {
                *size = offset(*size);
            });
            let mut sums = Multiplication { offsets: Some(&offsets), ..product }.run();
            if has_lows {
                let small = part(&lows).run().high;
                sums.low.iter_mut().zip(small.iter()).for_each(|(low, small)| *low += small);
            }
            let parts = sums.high.chunks(stride).zip(sums.low.chunks(stride));
            vectorized!(for (out, (highs, lows)) in out.chunks_mut(width).zip(parts) {
                for ((sum, &high), &low) in out.iter_mut().zip(highs).zip(lows) {
                    let (high, low) = two_sum(high, if high.is_finite() { low } else { 0.0 });
                    *sum = *sum + Self::renormalised(high, low);
                }
            });
        }
    }

    fn product_error(terms: usize) -> f64 {
        let depth = terms.min(DEPTH);
        let compensated = gemm_roundings(depth) * 7.0 * (depth + 1) as f64 * power_of_two(-106);
        compensated + terms.div_ceil(DEPTH) as f64 * Self::UNIT
    }
}

const LANES: usize = 8;

/// The sum, in an order that puts each term through at most 64 roundings.
pub fn sum<T: Wide>(terms: &[T]) -> T {
    const LEAF: usize = 32 * LANES;
    if terms.len() > LEAF {
        let (first, second) = terms.split_at((terms.len() / 2).next_multiple_of(LANES));
        return sum(first) + sum(second);
    }
    let (groups, tail) = terms.as_chunks::<LANES>();
    let tail = tail.iter().fold(T::of(0.0), |sum, &term| sum + term);
    if groups.is_empty() {
        return tail;
    }
    vectorized!({
        let mut lanes = groups[0];
        for group in &groups[1..] {
            for lane in 0..LANES {
                lanes[lane] = lanes[lane] + group[lane];
            }
        }
        let pair = |lane: usize| lanes[lane] + lanes[lane + 4];
        ((pair(0) + pair(2)) + (pair(1) + pair(3))) + tail
    })
}

/// Combines `measure` of each value, in lanes so that it vectorises. `start` must be neutral.
#[inline(always)]
pub fn fold<T: Copy>(
    values: &[T],
    start: f64,
    measure: impl Fn(T) -> f64,
    combine: impl Fn(f64, f64) -> f64,
) -> f64 {
    let (groups, tail) = values.as_chunks::<{ 2 * LANES }>();
    let mut total = tail.iter().fold(start, |total, &x| combine(total, measure(x)));
    if !groups.is_empty() {
        let mut lanes = [start; 2 * LANES];
        for group in groups {
            for lane in 0..2 * LANES {
                lanes[lane] = combine(lanes[lane], measure(group[lane]));
            }
        }
        total = lanes.into_iter().fold(total, &combine);
    }
    total
}

/// The greater of the two, or NaN if either is.
#[inline(always)]
pub fn greater(a: f64, b: f64) -> f64 {
    if (b > a) | b.is_nan() { b } else { a }
}

/// The greatest of the values, NaN if one is, and -inf of none.
pub fn greatest<T: Wide>(values: &[T]) -> f64 {
    vectorized!(fold(values, f64::NEG_INFINITY, T::high, greater))
}

/// The greatest magnitude among the values, NaN if one is.
pub fn largest(values: &[f64]) -> f64 {
    // Magnitudes are in the order of their bits, with NaN above infinity.
    f64::from_bits(vectorized!(values.iter().fold(0, |most, x| x.abs().to_bits().max(most))))
}

/// A power of two near `size` whose reciprocal is a normal number too.
pub fn unit_near(size: f64) -> f64 {
    match size {
        0.0 => 1.0,
        _ if !size.is_finite() => 1.0,
        _ => binade(size).clamp(f64::MIN_POSITIVE, power_of_two(1022)),
    }
}
