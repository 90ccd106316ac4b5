//! What an operation tells diagnosis: how far a legitimate result may stray, and what else a
//! result might be.

use rayon::prelude::*;

use crate::error::Result;
use crate::exact::Reference;
use crate::number::Format;
use crate::tensor::{CHUNK, Tensor};

use super::Inputs;

/// The formats that a computation is allowed to work in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arithmetic {
    /// The format of its operands, and of tensors that it may store along the way.
    pub declared: Format,
    /// The format of its sums.
    pub accumulator: Format,
    /// The format of its result.
    pub output: Format,
}

/// A result under examination.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    /// What it was computed from.
    pub inputs: &'a Inputs,
    /// Its floating-point output, if that was given.
    pub values: Option<&'a Tensor>,
    /// Its indices, if they were given.
    pub indices: Option<&'a Tensor>,
    /// The true value of the first of those.
    pub reference: &'a Reference,
    /// What it was allowed to work in.
    pub arithmetic: Arithmetic,
}

/// What it means for a result that an [`Explanation`] fits it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// It follows another convention.
    Convention,
    /// It comes from a legal formula that suits these inputs badly.
    Unstable,
    /// It was computed in less precision than declared.
    ReducedPrecision,
    /// It is a mistake.
    Mistake,
}

/// A usual way for an operation's result to depart from the true one.
pub struct Explanation<'a> {
    /// What it means if this fits.
    pub departure: Departure,
    /// The mechanism, in a phrase.
    pub summary: String,
    /// What to do about it.
    pub next_step: String,
    /// Whether the result is what this mechanism gives. Called only after the result failed as it is.
    pub fits: Box<dyn Fn() -> Result<bool> + 'a>,
}

/// True values, and how far from each a legitimate result may be before its final rounding.
pub struct Expected {
    /// The true values.
    pub reference: Reference,
    /// The allowance for each, in row-major order; empty for none.
    pub allowance: Vec<f64>,
}

impl Expected {
    /// The largest legitimate error of `value` at `index`, once it is rounded to `output` and printed.
    pub fn tolerance(&self, result: &Tensor, index: usize, value: f64, output: Format) -> f64 {
        self.allowance.get(index).unwrap_or(&0.0)
            + output.ulp(value) / 2.0
            + result.half_last_place(index)
    }

    /// The elements of `result` that are outside, in order.
    pub fn outliers(&self, result: &Tensor, output: Format) -> Vec<usize> {
        let starts = (0..result.len()).into_par_iter().step_by(CHUNK);
        let within_chunk = |start: usize| {
            let count = CHUNK.min(result.len() - start);
            let (mut values, mut truths) = (vec![0.0; count], vec![0.0; count]);
            result.read_f64(start, &mut values);
            self.reference.rounded.read_f64(start, &mut truths);
            let outside = |&index: &usize| {
                let (value, truth) = (values[index - start], truths[index - start]);
                let tolerance = self.tolerance(
                    result,
                    index,
                    value.clamp(-output.max_finite(), output.max_finite()),
                    output,
                );
                !admits(value, truth, self.reference.remainder_at(index), tolerance, output)
            };
            (start..start + count).filter(outside).collect::<Vec<_>>()
        };
        starts.flat_map_iter(within_chunk).collect()
    }

    /// Whether every element of `result` is inside.
    pub fn admits(&self, result: &Tensor, output: Format) -> bool {
        self.outliers(result, output).is_empty()
    }
}

/// Whether `value` is within `tolerance` of `rounded + remainder`. An infinity stands for anything
/// past the largest finite number.
fn admits(value: f64, rounded: f64, remainder: f64, tolerance: f64, output: Format) -> bool {
    if value == rounded || value.is_nan() && rounded.is_nan() {
        return true;
    }
    let limit = output.max_finite();
    if value.is_infinite() {
        return (value.clamp(-limit, limit) - rounded).abs() < tolerance - output.ulp(limit) / 2.0;
    }
    ((value - rounded) - remainder).abs() <= tolerance
}
