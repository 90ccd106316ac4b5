//! What an operation tells diagnosis: how far a legitimate result may stray, and what else a
//! result might be.

use std::cmp::Reverse;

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
    /// Whether the result is what this mechanism gives. Called only after the result failed as it
    /// is.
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
        Self::gather(whole, &self.elements)
    }

    /// The elements of `whole` at these indices, as a vector.
    pub fn gather(whole: &Tensor, indices: &[usize]) -> Tensor {
        let values: Vec<f64> = indices.iter().map(|&index| whole.get(index)).collect();
        let gathered = Tensor::from_values(&[values.len()], whole.dtype(), &values);
        match whole.last_places() {
            Some(places) => gathered.printed(indices.iter().map(|&index| places[index]).collect()),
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

/// An element that is outside its allowance. The greatest is the worst, and of equals the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspect {
    ratio_bits: u64,
    index: Reverse<usize>,
}

impl Suspect {
    /// Its position in row-major order.
    pub fn index(self) -> usize {
        self.index.0
    }

    /// How many times its tolerance it is off by.
    pub fn ratio(self) -> f64 {
        f64::from_bits(self.ratio_bits)
    }
}

/// True values, and how far from each a legitimate result may be before its final rounding.
pub struct Expected {
    /// The true values.
    pub reference: Reference,
    /// The allowance for each, in row-major order; empty for none. An infinite one admits NaN too.
    pub allowance: Vec<f64>,
}

impl Expected {
    /// The largest legitimate error of `value` at `index`, once it is rounded to `output` and
    /// printed.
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
        let (value, truth) = (result.get(index), self.reference.rounded.get(index));
        self.standing_of(result, index, value, truth, output)
    }

    fn standing_of(
        &self,
        result: &Tensor,
        index: usize,
        value: f64,
        truth: f64,
        output: Format,
    ) -> (f64, f64) {
        let tolerance = self.tolerance(result, index, truth.abs().min(output.max_finite()), output);
        ((value - truth) - self.reference.remainder_at(index), tolerance.max(f64::from_bits(1)))
    }

    /// The elements of `result` that are outside, in order.
    pub fn suspects(&self, result: &Tensor, output: Format) -> Vec<Suspect> {
        let starts = (0..result.len()).into_par_iter().step_by(CHUNK);
        starts.flat_map_iter(|start| self.suspects_from(start, result, output)).collect()
    }

    /// The positions of the elements of `result` that are outside, in order.
    pub fn outliers(&self, result: &Tensor, output: Format) -> Vec<usize> {
        self.suspects(result, output).into_iter().map(Suspect::index).collect()
    }

    /// Those in the chunk that begins at `start`.
    fn suspects_from(&self, start: usize, result: &Tensor, output: Format) -> Vec<Suspect> {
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
                if !admits(value, truth, remainder, tolerance, output)
                    && self.allowance.get(index) != Some(&f64::INFINITY)
                {
                    let (error, tolerance) = self.standing_of(result, index, value, truth, output);
                    let ratio_bits = (error.abs() / tolerance).min(f64::INFINITY).to_bits();
                    suspects.push(Suspect { ratio_bits, index: Reverse(index) });
                }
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
        let starts = (0..result.len()).into_par_iter().step_by(CHUNK);
        starts.all(|start| self.suspects_from(start, result, output).is_empty())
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
