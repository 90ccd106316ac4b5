//! Correctly rounded basic operations, in every format and direction.
//!
//! Each operation first finds its exact result as the nearest f64 and what that leaves over, and
//! then rounds the pair. Operands near the ends of f64's range are scaled first.

mod exceptions;
mod scaled;
#[cfg(test)]
mod tests;

pub use exceptions::{Exceptions, Flags, Raised};

use crate::vectorized;

use super::{Format, Rounder, Rounding, power_of_two, round_to_odd, two_sum};
use scaled::Scaled;

/// An operation on single elements that IEEE 754 requires to be correctly rounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Elementwise {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// The square root of `x`.
    Sqrt,
    /// `a * b + c`, with one rounding.
    Fma,
    /// `x`, in another format.
    Cast,
}

/// Runs `$body` with `$operation` as a constant, so that each loop in it is compiled for one.
macro_rules! specialised {
    ($operation:ident, $body:expr) => {
        specialised!($operation, $body, Add Sub Mul Div Sqrt Fma Cast)
    };
    ($operation:ident, $body:expr, $($name:ident)*) => {
        match $operation {
            $(Elementwise::$name => vectorized!({
                let $operation = Elementwise::$name;
                $body
            }),)*
        }
    };
}

impl Elementwise {
    /// Every operation.
    pub const ALL: [Self; 7] =
        [Self::Add, Self::Sub, Self::Mul, Self::Div, Self::Sqrt, Self::Fma, Self::Cast];

    /// The name used in scenarios.
    pub const fn name(self) -> &'static str {
        ["add", "sub", "mul", "div", "sqrt", "fma", "cast"][self as usize]
    }

    /// The number of operands.
    #[inline(always)]
    pub const fn arity(self) -> usize {
        match self {
            Self::Sqrt | Self::Cast => 1,
            Self::Fma => 3,
            _ => 2,
        }
    }

    /// The nearest f64 to the exact result, and the rest. Valid unless a step overflows or
    /// underflows.
    #[inline(always)]
    pub fn unrounded(self, [a, b, c]: [f64; 3]) -> (f64, f64) {
        // Quotients and roots are never ties, so their estimated rest must not look like one.
        const NO_TIE: f64 = 1.0 - power_of_two(-45);
        match self {
            Self::Add => two_sum(a, b),
            Self::Sub => two_sum(a, -b),
            Self::Mul => (a * b, a.mul_add(b, -(a * b))),
            Self::Div => (a / b, (-(a / b)).mul_add(b, a) / b * NO_TIE),
            Self::Sqrt => (a.sqrt(), (-a.sqrt()).mul_add(a.sqrt(), a) / a.sqrt() * (NO_TIE / 2.0)),
            Self::Cast => (a, 0.0),
            Self::Fma => {
                // Boldo and Muller, "Exact and approximated error of the FMA", 2011.
                let high = a.mul_add(b, c);
                let (small, least) = two_sum(c, a.mul_add(b, -(a * b)));
                let (large, middle) = two_sum(a * b, small);
                let (rest, beyond) = two_sum((large - high) + middle, least);
                (high, round_to_odd(rest, beyond))
            }
        }
    }

    /// Whether no step of [`Self::unrounded`] overflows or underflows.
    #[inline(always)]
    fn is_in_range(self, [a, b, c]: [f64; 3]) -> bool {
        let huge = |x: f64| (x.abs() > power_of_two(1000)) & (x.abs() < f64::INFINITY);
        let moderate = |x: f64| (x.abs() > power_of_two(-800)) & (x.abs() < power_of_two(1000));
        let ordinary = |x: f64| (x != 0.0) & (x.abs() < f64::INFINITY);
        let special = !(ordinary(a) & ordinary(b));
        match self {
            Self::Add | Self::Sub => special | !(huge(a) | huge(b)),
            Self::Mul => special | moderate(a * b),
            Self::Div => special | moderate(a) & moderate(a / b),
            Self::Sqrt => !ordinary(a) | moderate(a) | (a < 0.0),
            Self::Fma => special | !c.is_finite() | moderate(a * b) & !huge(c),
            Self::Cast => true,
        }
    }

    /// The sign bit that an exact zero gains when rounding down (IEEE 754-2019, 6.3).
    #[inline(always)]
    fn downward_zero_sign(self, [a, b, c]: [f64; 3]) -> u64 {
        let signs = match self {
            Self::Add => a.to_bits() | b.to_bits(),
            Self::Sub => a.to_bits() | !b.to_bits(),
            Self::Fma => (a.to_bits() ^ b.to_bits()) | c.to_bits(),
            _ => 0,
        };
        signs & 1 << 63
    }

    /// For each element, the exact result less `rounded`; zero where that is not finite.
    pub fn remainders(self, operands: [&[f64]; 3], rounded: &[f64], out: &mut [f64]) {
        let (operation, count) = (self, out.len());
        let ([a, b, c], rounded) = (operands.map(|x| &x[..count]), &rounded[..count]);
        let in_range = specialised!(operation, {
            let mut strays = 0u64;
            for ((((out, &rounded), &a), &b), &c) in
                out.iter_mut().zip(rounded).zip(a).zip(b).zip(c)
            {
                let (high, rest) = operation.unrounded([a, b, c]);
                let remainder = (high - rounded) + rest;
                *out = if remainder.abs() < f64::INFINITY { remainder } else { 0.0 };
                strays |= u64::from(!operation.is_in_range([a, b, c]));
            }
            strays == 0
        });
        for at in (0..count).take_while(|_| !in_range) {
            let operands = [a[at], b[at], c[at]];
            if !self.is_in_range(operands) {
                out[at] = Scaled::of(self, operands).less(rounded[at]);
            }
        }
    }
}

/// A floating-point unit: how it rounds results, and whether it reads subnormals as zero.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fpu {
    rounder: Rounder,
    /// Operands below this are read as zero.
    zero_below: f64,
}

impl Fpu {
    /// A unit that rounds its results with `rounder` and reads its operands as they are.
    pub const fn new(rounder: Rounder) -> Self {
        Self { rounder, zero_below: 0.0 }
    }

    /// The default arithmetic of IEEE 754 in `format`.
    pub const fn nearest(format: Format) -> Self {
        Self::new(Rounder::new(format, Rounding::NearestEven))
    }

    /// Reads operands that are subnormal in `format` as a zero of the same sign.
    pub const fn flushing_inputs(self, format: Format) -> Self {
        Self { zero_below: format.min_normal(), ..self }
    }

    /// How results are rounded.
    pub const fn rounder(&self) -> Rounder {
        self.rounder
    }

    /// The format of the results.
    pub const fn format(&self) -> Format {
        self.rounder.format()
    }

    /// Whether subnormal operands are read as zero.
    pub fn flushes_inputs(&self) -> bool {
        self.zero_below > 0.0
    }

    /// An operand as the unit reads it.
    #[inline(always)]
    pub fn read(&self, x: f64) -> f64 {
        if x.abs() < self.zero_below { 0f64.copysign(x) } else { x }
    }

    /// The correctly rounded result. Operands beyond the operation's arity are ignored.
    #[inline(always)]
    pub fn apply(&self, operation: Elementwise, [a, b, c]: [f64; 3]) -> f64 {
        let is_usual = self.rounder.direction() == Rounding::NearestEven
            && !self.rounder.flushes()
            && !self.flushes_inputs();
        let (high, rest) = operation.unrounded([a, b, c]);
        // Rounding twice is harmless unless the first time makes a tie, which takes an inexact sum.
        let may_tie = || match operation {
            Elementwise::Add | Elementwise::Sub => rest != 0.0,
            _ => high.to_bits() << 36 == 0,
        };
        match self.format() {
            Format::F64 if is_usual => high,
            Format::F32 if is_usual && !may_tie() => f64::from(high as f32),
            _ => self.apply_generally(operation, [a, b, c]),
        }
    }

    #[inline(always)]
    fn apply_generally(&self, operation: Elementwise, [a, b, c]: [f64; 3]) -> f64 {
        let operands = [self.read(a), self.read(b), self.read(c)];
        if !operation.is_in_range(operands) {
            return self.apply_scaled(operation, operands);
        }
        let (high, rest) = operation.unrounded(operands);
        self.rounder.round_pair(self.signed(high, operation, operands), rest)
    }

    #[cold]
    fn apply_scaled(&self, operation: Elementwise, operands: [f64; 3]) -> f64 {
        let mut exact = Scaled::of(operation, operands);
        exact.high = self.signed(exact.high, operation, operands);
        exact.round(self.rounder)
    }

    #[inline(always)]
    fn signed(&self, high: f64, operation: Elementwise, operands: [f64; 3]) -> f64 {
        let matters = (high == 0.0) & (self.rounder.direction() == Rounding::Down);
        let sign = if matters { operation.downward_zero_sign(operands) } else { 0 };
        f64::from_bits(high.to_bits() | sign)
    }

    /// `a + b`.
    #[inline]
    pub fn add(&self, a: f64, b: f64) -> f64 {
        self.apply(Elementwise::Add, [a, b, 0.0])
    }

    /// `a - b`.
    #[inline]
    pub fn sub(&self, a: f64, b: f64) -> f64 {
        self.apply(Elementwise::Sub, [a, b, 0.0])
    }

    /// `a * b`.
    #[inline]
    pub fn mul(&self, a: f64, b: f64) -> f64 {
        self.apply(Elementwise::Mul, [a, b, 0.0])
    }

    /// `a / b`.
    #[inline]
    pub fn div(&self, a: f64, b: f64) -> f64 {
        self.apply(Elementwise::Div, [a, b, 0.0])
    }

    /// The square root of `x`.
    #[inline]
    pub fn sqrt(&self, x: f64) -> f64 {
        self.apply(Elementwise::Sqrt, [x, 0.0, 0.0])
    }

    /// `a * b + c`, with one rounding.
    #[inline]
    pub fn fma(&self, a: f64, b: f64, c: f64) -> f64 {
        self.apply(Elementwise::Fma, [a, b, c])
    }

    /// [`Self::apply`] to each element, vectorised. Even an unused operand is as long as `out`.
    pub fn apply_all(&self, operation: Elementwise, operands: [&[f64]; 3], out: &mut [f64]) {
        let (this, count) = (*self, out.len());
        let [a, b, c] = operands.map(|x| &x[..count]);
        let nearest = self.rounder.direction() == Rounding::NearestEven;
        let in_range = match self.format() {
            Format::F64 if nearest => {
                specialised!(operation, this.each(operation, [a, b, c], out, |high, _| high))
            }
            Format::F64 => specialised!(
                operation,
                this.each(operation, [a, b, c], out, directed(this.rounder.direction()))
            ),
            _ => specialised!(operation, this.each(operation, [a, b, c], out, round_to_odd)),
        };
        if self.format() != Format::F64 || self.rounder.flushes() {
            self.rounder.round_all(out);
        }
        for at in (0..count).take_while(|_| !in_range) {
            out[at] = self.apply(operation, [a[at], b[at], c[at]]);
        }
    }

    /// Fills `out` with `fold` of each unrounded result, and says whether all were in range.
    #[inline(always)]
    fn each(
        self,
        operation: Elementwise,
        [a, b, c]: [&[f64]; 3],
        out: &mut [f64],
        fold: impl Fn(f64, f64) -> f64,
    ) -> bool {
        let mut strays = 0u64;
        for (((out, &a), &b), &c) in out.iter_mut().zip(a).zip(b).zip(c) {
            let operands = [self.read(a), self.read(b), self.read(c)];
            let (high, rest) = operation.unrounded(operands);
            *out = fold(self.signed(high, operation, operands), rest);
            strays |= u64::from(!operation.is_in_range(operands));
        }
        strays == 0
    }
}

/// [`Rounder::round_pair`] to f64, without branches.
#[inline(always)]
pub fn directed(direction: Rounding) -> impl Fn(f64, f64) -> f64 {
    let ties_only = direction == Rounding::NearestAway;
    // Whether the magnitudes of positive and of negative values are rounded up.
    let [positive, negative] =
        [Rounding::Up, Rounding::Down].map(|way| u64::from(ties_only || direction == way));
    let is_directed = direction != Rounding::NearestEven;
    #[inline(always)]
    move |high: f64, rest: f64| {
        let (sign, inward) = (high.to_bits() >> 63, (high.to_bits() ^ rest.to_bits()) >> 63);
        let neighbour = f64::from_bits(high.to_bits().wrapping_add(1).wrapping_sub(2 * inward));
        let grows = negative & sign | positive & !sign;
        let reaches = !ties_only | (neighbour - high == 2.0 * rest);
        if is_directed & (rest.abs() > 0.0) & (grows != inward) & reaches {
            neighbour
        } else {
            high
        }
    }
}
