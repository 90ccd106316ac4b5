//! What an operation tells diagnosis: how far a legitimate result may stray, and what else a
//! result might be.

use rayon::prelude::*;

use crate::error::Result;
use crate::exact::Reference;
use crate::number::Format;
use crate::tensor::{CHUNK, Tensor};
use crate::vectorized;

use super::{Inputs, Operation};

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

/// Where one element's error may come from, beyond what its allowance supposes.
#[derive(Default)]
pub struct Anatomy {
    /// An error that it may have whatever the order of its sums.
    pub extra: f64,
    /// The terms of each of its sums, after how much the element moves for each unit of that sum.
    pub sums: Vec<(f64, Vec<f64>)>,
}

/// A small computation that gives some elements of a result.
pub struct Part {
    /// The operation, as it applies to the part.
    pub operation: Box<dyn Operation>,
    /// Its inputs.
    pub inputs: Inputs,
    /// For each element of its result, the index in the whole one.
    pub elements: Vec<usize>,
    /// For each element, a number for its row. The elements of a row may share rounding errors.
    pub rows: Vec<usize>,
}

impl Part {
    /// The elements of `whole` that it gives, as a vector.
    pub fn gathered(&self, whole: &Tensor) -> Tensor {
        let values: Vec<f64> = self.elements.iter().map(|&index| whole.get(index)).collect();
        let gathered = Tensor::from_values(&[values.len()], whole.dtype(), &values);
        match whole.last_places() {
            Some(places) => {
                gathered.printed(self.elements.iter().map(|&index| places[index]).collect())
            }
            None => gathered,
        }
    }
}

/// Something else, of the same shape, that may have been computed by mistake.
pub struct Lookalike {
    /// The mistake, in a phrase.
    pub summary: String,
    /// What to do about it.
    pub next_step: String,
    /// What was computed.
    pub operation: Box<dyn Operation>,
    /// What it was computed from.
    pub inputs: Inputs,
}

/// A parameter on which a result depends smoothly.
pub struct Knob {
    /// Its right value.
    pub value: f64,
    /// Whether it multiplies the inputs, so that no rounding can pass for a large change in it.
    pub is_scale: bool,
    /// The operation with another value.
    pub turned: Box<dyn Fn(f64) -> Lookalike>,
}

/// True values, and how far from each a legitimate result may be before its final rounding.
pub struct Expected {
    /// The true values.
    pub reference: Reference,
    /// The allowance for each, in row-major order; empty for none. An infinite one admits NaN too.
    pub allowance: Vec<f64>,
}

impl Expected {
    /// The largest legitimate error of `value` at `index`, once it is rounded to `output` and printed.
    pub fn tolerance(&self, result: &Tensor, index: usize, value: f64, output: Format) -> f64 {
        self.allowance.get(index).unwrap_or(&0.0)
            + output.ulp(value) / 2.0
            + result.half_last_place(index)
    }

    /// What `operation` allows for the inputs behind `reference`.
    pub fn of(
        operation: &dyn Operation,
        inputs: &Inputs,
        reference: &Reference,
        arithmetic: Arithmetic,
    ) -> Result<Self> {
        Ok(Self {
            reference: reference.clone(),
            allowance: operation.allowance(inputs, reference, arithmetic)?,
        })
    }

    /// An element's error and its tolerance, which is above zero.
    pub fn standing(&self, result: &Tensor, index: usize, output: Format) -> (f64, f64) {
        let truth = self.reference.rounded.get(index);
        let tolerance = self.tolerance(result, index, truth.abs().min(output.max_finite()), output);
        (
            (result.get(index) - truth) - self.reference.remainder_at(index),
            tolerance.max(f64::from_bits(1)),
        )
    }

    /// The elements of `result` that are outside, after how many times their tolerance they are
    /// off by, the worst first.
    pub fn ranked_outliers(&self, result: &Tensor, output: Format) -> Vec<(f64, usize)> {
        let ranked = |index: usize| {
            let (error, tolerance) = self.standing(result, index, output);
            ((error.abs() / tolerance).min(f64::INFINITY), index)
        };
        let mut outliers: Vec<_> =
            self.outliers(result, output).into_par_iter().map(ranked).collect();
        outliers.par_sort_by_key(|(ratio, _)| std::cmp::Reverse(ratio.to_bits()));
        outliers
    }

    /// The elements of `result` that are outside, in order.
    pub fn outliers(&self, result: &Tensor, output: Format) -> Vec<usize> {
        let starts = (0..result.len()).into_par_iter().step_by(CHUNK);
        let within_chunk = |start: usize| {
            let count = CHUNK.min(result.len() - start);
            let (mut values, mut truths) = (vec![0.0; count], vec![0.0; count]);
            result.read_f64(start, &mut values);
            self.reference.rounded.read_f64(start, &mut truths);
            if self.are_plainly_inside(start, &values, &truths, output) {
                return Vec::new();
            }
            let outside = |&index: &usize| {
                let (value, truth) = (values[index - start], truths[index - start]);
                let tolerance = self.tolerance(
                    result,
                    index,
                    value.clamp(-output.max_finite(), output.max_finite()),
                    output,
                );
                !admits(value, truth, self.reference.remainder_at(index), tolerance, output)
                    && self.allowance.get(index) != Some(&f64::INFINITY)
            };
            (start..start + count).filter(outside).collect::<Vec<_>>()
        };
        starts.flat_map_iter(within_chunk).collect()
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
        let (Some(allowance), Some(remainder)) =
            (self.allowance.get(range.clone()), self.reference.remainder.get(range))
        else {
            return false;
        };
        let each = values.iter().zip(truths).zip(allowance).zip(remainder);
        vectorized!(each.fold(
            true,
            #[inline(always)]
            |all, (((&value, &truth), allowance), remainder)| {
                let is_near =
                    ((value - truth) - remainder).abs() <= allowance + output.ulp(value) / 2.0;
                all & (is_near & value.is_finite() | (value == truth))
            }
        ))
    }

    /// Whether `value` is within `tolerance` of `truth`, both being values of `output`.
    pub fn is_near(value: f64, truth: f64, tolerance: f64, output: Format) -> bool {
        tolerance == f64::INFINITY || admits(value, truth, 0.0, tolerance, output)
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
