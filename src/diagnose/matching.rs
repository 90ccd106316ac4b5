//! How much of a result a recipe reproduces.

use crate::error::Result;
use crate::measure;
use crate::recipe::Recipe;
use crate::tensor::Tensor;

use super::subject::Subject;

/// A recipe that reproduces some or all of a result.
pub struct ReplayMatch {
    pub recipe: Recipe,
    /// The share of all elements that it reproduces.
    pub matched: f64,
    /// Whether there are enough elements to tell it from other recipes.
    pub decisive: bool,
    /// How many other recipes match as well, if they were counted.
    pub rivals: Option<usize>,
    /// What it gives, where that is not the result itself.
    pub replayed: Option<Tensor>,
}

/// The number of elements whose bits differ, taking all NaNs as one.
pub fn mismatches(left: &Tensor, right: &Tensor) -> u64 {
    if left.dtype() == right.dtype()
        && left.contiguous_bytes().is_some_and(|bytes| Some(bytes) == right.contiguous_bytes())
    {
        return 0;
    }
    let diff = measure::diff(left, right);
    diff.differing + diff.zero_sign_mismatches
}

/// Whether a recipe gives every bit of every output.
pub fn reproduces(subject: &Subject, recipe: &Recipe) -> Result<bool> {
    let replayed = subject.op.evaluate(subject.inputs, recipe, subject.declared)?;
    Ok(subject
        .outputs
        .iter()
        .all(|output| mismatches(&output.result, &replayed[output.position]) == 0))
}
