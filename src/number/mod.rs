//! Number formats, rounding, classes and printed forms.
//!
//! A value of any format is carried in an `f64`, which holds each of them exactly.

pub mod arithmetic;
mod format;
pub mod parse;
pub mod print;
mod quantised;
mod real;
mod round;
#[cfg(test)]
mod tests;
pub mod vector;

pub use format::{FloatClass, Format, binade, power_of_two};
pub use real::Real;
pub use round::{Rounder, Rounding, round_to_odd, two_sum};
