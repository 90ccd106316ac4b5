//! The functions that are applied element by element: their values, slopes and usual errors.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2};

use crate::exact::elementary::Elementary;
use crate::exact::wide::{Double, Wide};
use crate::number::arithmetic::Elementwise;
use crate::number::{Format, Rounder, Rounding};
use crate::vectorized;

use super::graph::NumberClass;

/// A function of up to three numbers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// `a * b + c`.
    Fma,
    /// The square root.
    Sqrt,
    /// exp, log and their like.
    Elementary(Elementary),
    /// `-a`.
    Neg,
    /// The magnitude.
    Abs,
    /// The greater, or NaN if either is.
    Maximum,
    /// `b` where `a` is not zero, and elsewhere `c`.
    Where,
    /// `a < b`.
    Less,
    /// `a == b`.
    Equal,
    /// The next whole number down.
    Floor,
    /// The nearest whole number, ties to even.
    Round,
    /// Bitwise and, of integers.
    And,
    /// Bitwise exclusive or, of integers.
    Xor,
    /// The nearest value of a format.
    Cast(Format),
    /// `a` itself, which may be stored: in this format, or else in that of intermediates.
    Keep(Option<Format>),
    /// `a + b`, where a `b` of -inf hides even a NaN. Recipes only add, as hardware does.
    Mask,
    /// `a` itself, which libraries find as a difference from `b`, and so with an error of that size.
    Beside,
    /// `a` itself, on whose value the result does not depend, as on the shift in a softmax.
    Arbitrary,
    /// `a` itself, which a kernel knows to a few roundoffs of its accumulator and never stores.
    Inexact,
}

/// Fills `out` from the arguments, each named as an element, or adds to it, in a loop that vectorises.
macro_rules! each {
    ($out:ident, $($rest:tt)*) => { each!($out = $($rest)*) };
    ($out:ident $assign:tt |$($x:ident),*| $value:expr) => {
        $crate::vectorized!({
            let out = &mut $out[..];
            $(let $x = &$x[..out.len()];)*
            // What is captured by reference would be loaded again after each store.
            $crate::expression::inlined(#[inline(always)] move || {
                for (at, out) in out.iter_mut().enumerate() {
                    $(let $x = $x[at];)*
                    *out $assign $value;
                }
            })
        })
    };
}
pub(crate) use each;

#[inline(always)]
pub fn inlined(body: impl FnOnce()) {
    body();
}

#[inline(always)]
fn is_less<T: Wide>(a: T, b: T) -> bool {
    let (a, b) = (a.pair(), b.pair());
    (a.high < b.high) | (a.high == b.high) & (a.low < b.low)
}

/// Applies a function that only steps at values of f64 to a pair, whose low half breaks ties.
fn whole(x: Double, round: fn(f64) -> f64) -> Double {
    match x.low {
        0.0 => Double::of(round(x.high)),
        _ if x.high.abs() >= 2f64.powi(51) => Double::of(x.high) + Double::of(round(x.low)),
        _ => Double::of(round(crate::number::round_to_odd(x.high, x.low))),
    }
}

impl Function {
    /// The class of its result, given those of its arguments.
    pub fn class(self, arguments: &[NumberClass]) -> NumberClass {
        let widest =
            |classes: &[NumberClass]| classes.iter().copied().max().unwrap_or(NumberClass::Real);
        match self {
            Self::Less | Self::Equal => NumberClass::Boolean,
            Self::Where => widest(&arguments[1..]),
            Self::Maximum | Self::And | Self::Xor | Self::Mul | Self::Abs => widest(arguments),
            Self::Add | Self::Sub | Self::Neg | Self::Floor | Self::Round => {
                widest(arguments).max(NumberClass::Integer)
            }
            _ => NumberClass::Real,
        }
    }

    /// The operation of IEEE 754 that a recipe does for it.
    pub fn basic(self) -> Option<Elementwise> {
        Some(match self {
            Self::Add | Self::Mask => Elementwise::Add,
            Self::Sub => Elementwise::Sub,
            Self::Mul => Elementwise::Mul,
            Self::Div => Elementwise::Div,
            Self::Fma => Elementwise::Fma,
            Self::Sqrt => Elementwise::Sqrt,
            _ => return None,
        })
    }

    /// The largest relative error of a sound implementation, in unit roundoffs (half-ULPs).
    pub fn roundoffs(self) -> f64 {
        match self {
            Self::Add | Self::Sub | Self::Mask | Self::Mul | Self::Fma | Self::Beside => 1.0,
            // CUDA's fast division and reciprocal root are documented at 2 ULPs.
            Self::Div | Self::Sqrt | Self::Inexact => 4.0,
            // XLA's tanh is a rational approximation that is 8 ULPs out in places.
            Self::Elementary(Elementary::Tanh) => 16.0,
            // NumPy's vector log is documented at 3.83 ULPs, and SVML and CUDA at 4.
            Self::Elementary(_) => 8.0,
            _ => 0.0,
        }
    }

    /// The distance from `x`, its last argument, over which its slope may change wholly. Zero for a
    /// function with jumps or corners, and infinite for a straight one.
    #[inline(always)]
    pub fn straight_span(self, x: f64) -> f64 {
        match self {
            Self::Div | Self::Sqrt | Self::Elementary(Elementary::Log | Elementary::Log2) => {
                x.abs()
            }
            Self::Elementary(Elementary::Log1p) => (1.0 + x).abs(),
            // Far below its range an exponential is zero, whatever the error.
            Self::Elementary(Elementary::Exp | Elementary::Exp2) if x < -2000.0 => -x,
            Self::Elementary(_) => 1.0,
            Self::Add | Self::Sub | Self::Mask | Self::Mul | Self::Fma => f64::INFINITY,
            Self::Neg | Self::Abs | Self::Keep(_) | Self::Beside | Self::Inexact => f64::INFINITY,
            _ => 0.0,
        }
    }

    /// Writes its values. Arguments that it lacks are not read.
    pub fn apply<T: Wide>(self, [a, b, c]: [&[T]; 3], out: &mut [T]) {
        let truth = |is: bool| T::of(f64::from(u8::from(is)));
        let mut slowly = |function: &dyn Fn(Double, f64) -> Double| {
            for (at, out) in out.iter_mut().enumerate() {
                *out = T::near(function(a[at].pair(), b[at].high()));
            }
        };
        match self {
            Self::Add => each!(out, |a, b| a + b),
            Self::Sub => each!(out, |a, b| a - b),
            Self::Mul => each!(out, |a, b| a * b),
            Self::Div => each!(out, |a, b| a / b),
            Self::Fma => each!(out, |a, b, c| a.times_plus(b, c)),
            Self::Mask => each!(out, |a, b| if b.high() == f64::NEG_INFINITY { b } else { a + b }),
            Self::Sqrt if T::PAIRED => slowly(&|a, _| a.sqrt()),
            Self::Sqrt => each!(out, |a| T::of(a.high().sqrt())),
            Self::Neg => each!(out, |a| -a),
            Self::Abs => each!(out, |a| if a.high().is_sign_negative() { -a } else { a }),
            Self::Maximum => {
                each!(out, |a, b| if is_less(a, b) | b.high().is_nan() { b } else { a })
            }
            Self::Where => each!(out, |a, b, c| if a.high() != 0.0 { b } else { c }),
            Self::Less => each!(out, |a, b| truth(is_less(a, b))),
            Self::Equal => each!(out, |a, b| truth(a.pair() == b.pair())),
            Self::Floor if T::PAIRED => slowly(&|a, _| whole(a, f64::floor)),
            Self::Floor => each!(out, |a| T::of(a.high().floor())),
            Self::Round if T::PAIRED => slowly(&|a, _| whole(a, f64::round_ties_even)),
            Self::Round => each!(out, |a| T::of(a.high().round_ties_even())),
            Self::And => slowly(&|a, b| Double::of((a.high as i64 & b as i64) as f64)),
            Self::Xor => slowly(&|a, b| Double::of((a.high as i64 ^ b as i64) as f64)),
            Self::Cast(format) => {
                let rounder = Rounder::new(format, Rounding::NearestEven);
                if T::PAIRED {
                    return slowly(&|a, _| Double::of(rounder.round_pair(a.high, a.low)));
                }
                let mut rounded: Vec<f64> = a[..out.len()].iter().map(|a| a.high()).collect();
                rounder.round_all(&mut rounded);
                each!(out, |rounded| T::of(rounded));
            }
            Self::Keep(_) | Self::Beside | Self::Arbitrary | Self::Inexact => {
                out.copy_from_slice(&a[..out.len()])
            }
            Self::Elementary(function) => {
                out.copy_from_slice(&a[..out.len()]);
                function.apply(out);
            }
        }
    }

    /// Writes its derivative by one argument, given its values `y`; 0 where there is none.
    pub fn slopes(self, which: usize, [a, b, _]: [&[f64]; 3], y: &[f64], out: &mut [f64]) {
        use Elementary::*;
        let share = |is: bool| f64::from(u8::from(is));
        let of_a = |function: Elementary, out: &mut [f64], before: fn(f64) -> f64, factor: f64| {
            out.iter_mut().zip(a).for_each(|(out, &a)| *out = before(a));
            function.apply(out);
            out.iter_mut().for_each(|out| *out *= factor);
        };
        match (self, which) {
            (Self::Add, _)
            | (Self::Fma, 2)
            | (Self::Sub | Self::Keep(_) | Self::Beside | Self::Inexact, 0) => {
                return out.fill(1.0);
            }
            (Self::Sub | Self::Neg, _) => return out.fill(-1.0),
            (Self::Mask, _) => return each!(out, |b| share(b != f64::NEG_INFINITY)),
            (Self::Mul | Self::Fma, _) => {
                let other = [b, a][which];
                return each!(out, |other| finite(other));
            }
            (Self::Elementary(Exp), _) => return each!(out, |y| finite(y)),
            (Self::Div, 0) => return each!(out, |b| finite(1.0 / b)),
            (Self::Div, _) => return each!(out, |b, y| finite(-y / b)),
            (Self::Maximum, _) => return each!(out, |a, b| share((a < b) == (which == 1))),
            (Self::Where, 1..) => return each!(out, |a| share((a != 0.0) == (which == 1))),
            (Self::Sqrt, _) => each!(out, |y| 0.5 / y),
            (Self::Abs, _) => each!(out, |a| 1f64.copysign(a)),
            (Self::Elementary(Exp2), _) => each!(out, |y| y * LN_2),
            (Self::Elementary(Expm1), _) => of_a(Exp, out, |a| a, 1.0),
            (Self::Elementary(Log), _) => each!(out, |a| 1.0 / a),
            (Self::Elementary(Log2), _) => each!(out, |a| 1.0 / (a * LN_2)),
            (Self::Elementary(Log1p), _) => each!(out, |a| 1.0 / (1.0 + a)),
            (Self::Elementary(Sin), _) => of_a(Cos, out, |a| a, 1.0),
            (Self::Elementary(Cos), _) => of_a(Sin, out, |a| a, -1.0),
            (Self::Elementary(Atan), _) => each!(out, |a| 1.0 / (1.0 + a * a)),
            (Self::Elementary(Tanh), _) => each!(out, |y| 1.0 - y * y),
            (Self::Elementary(Erf), _) => of_a(Exp, out, |a| -a * a, FRAC_2_SQRT_PI),
            (Self::Elementary(Erfc), _) => of_a(Exp, out, |a| -a * a, -FRAC_2_SQRT_PI),
            _ => return out.fill(0.0),
        }
        vectorized!(out.iter_mut().for_each(|out| *out = finite(*out)));
    }
}

/// `x`, or 0 if it is not finite.
#[inline(always)]
pub fn finite(x: f64) -> f64 {
    if x.abs() < f64::INFINITY { x } else { 0.0 }
}
