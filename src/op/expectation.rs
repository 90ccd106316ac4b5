//! What an operation tells diagnosis: how far a legitimate result may stray, and what else a
//! result might be.

use rayon::prelude::*;

use crate::error::Result;
use crate::exact::Reference;
use crate::number::Format;
use crate::tensor::{CHUNK, Tensor};
use crate::vectorized;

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
pub struct ExaminedResult<'a> {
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

/// A convention under which an operation's result departs from the true one.
pub struct Explanation<'a> {
    /// The mechanism, in a phrase.
    pub summary: String,
    /// What to do about it.
    pub next_step: String,
    /// Whether the result is what this mechanism gives. Called only after the result failed as it
    /// is.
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
    /// The largest legitimate error of `value` at `index`, once it is rounded to `output` and
    /// printed.
    pub fn tolerance(&self, result: &Tensor, index: usize, value: f64, output: Format) -> f64 {
        // At a power of two, the spacing that counts is on the true value's side.
        let truth = self.reference.rounded.get(index) + self.reference.remainder_at(index);
        self.allowance.get(index).unwrap_or(&0.0)
            + output.ulp(value).min(output.ulp(truth)) / 2.0
            + result.half_last_place(index)
    }

    /// The positions of the elements of `result` that are outside, in order.
    pub fn outliers(&self, result: &Tensor, output: Format) -> Vec<usize> {
        let starts = (0..result.len()).into_par_iter().step_by(CHUNK);
        starts.flat_map_iter(|start| self.suspects_from(start, result, output)).collect()
    }

    /// Those in the chunk that begins at `start`.
    fn suspects_from(&self, start: usize, result: &Tensor, output: Format) -> Vec<usize> {
        const BLOCK: usize = 1024;
        let (end, limit) = (result.len().min(start + CHUNK), output.max_finite());
        let ([mut values, mut truths], mut suspects) = ([[0.0; BLOCK]; 2], Vec::new());
        for first in (start..end).step_by(BLOCK) {
            let count = BLOCK.min(end - first);
            let (values, truths) = (&mut values[..count], &mut truths[..count]);
            result.read_f64(first, values);
            self.reference.rounded.read_f64(first, truths);
            if self.are_plainly_inside(first, values, truths, output) {
                continue;
            }
            for ((index, &value), &truth) in (first..).zip(&*values).zip(&*truths) {
                let tolerance = self.tolerance(result, index, value.clamp(-limit, limit), output);
                let remainder = self.reference.remainder_at(index);
                suspects
                    .extend((!admits(value, truth, remainder, tolerance, output)).then_some(index));
            }
        }
        suspects
    }

    /// The quick test of the elements from `start` on, which most stretches of a result pass.
    fn are_plainly_inside(
        &self,
        start: usize,
        values: &[f64],
        truths: &[f64],
        output: Format,
    ) -> bool {
        let range = start..start + values.len();
        let remainder = self.reference.remainders(range.clone());
        let Some(allowance) = self.allowance.get(range).filter(|_| !remainder.is_empty()) else {
            return values == truths;
        };
        let each = values.iter().zip(truths).zip(allowance).zip(&*remainder);
        vectorized!(each.fold(
            true,
            #[inline(always)]
            |all, (((&value, &truth), allowance), remainder)| {
                let reach = allowance + output.ulp(value).min(output.ulp(truth)) / 2.0;
                let is_near = ((value - truth) - remainder).abs() <= reach;
                all & (is_near & value.is_finite() | (value == truth))
            }
        ))
    }

    /// Whether every element of `result` is inside.
    pub fn admits(&self, result: &Tensor, output: Format) -> bool {
        let starts = (0..result.len()).into_par_iter().step_by(CHUNK);
        starts.all(|start| self.suspects_from(start, result, output).is_empty())
    }
}

/// Whether `value` is within `tolerance` of `rounded + remainder`. An infinity stands for anything
/// past the largest finite number.
pub fn admits(value: f64, rounded: f64, remainder: f64, tolerance: f64, output: Format) -> bool {
    // Converters disagree on what a NaN becomes in a format that has none.
    if value == rounded || rounded.is_nan() && (value.is_nan() || !output.has_nan()) {
        return true;
    }
    let limit = output.max_finite();
    if value.is_infinite() {
        return (value.clamp(-limit, limit) - rounded).abs() < tolerance - output.ulp(limit) / 2.0;
    }
    ((value - rounded) - remainder).abs() <= tolerance
}
