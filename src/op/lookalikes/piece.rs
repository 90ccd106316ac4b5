//! A few rows of a result, on which a guess is tried.

use std::collections::BTreeMap;

use crate::exact::Reference;
use crate::number::Format;
use crate::op::{Expected, Part};
use crate::tensor::Tensor;

/// The part of a result that a computation gives, beside what is expected of that.
pub struct Piece {
    pub part: Part,
    pub expected: Expected,
    pub result: Tensor,
    pub output: Format,
}

impl Piece {
    /// Each element's error, or 0 if that is not finite, and its tolerance.
    pub fn standings(&self) -> (Vec<f64>, Vec<f64>) {
        let each =
            (0..self.result.len()).map(|at| self.expected.standing(&self.result, at, self.output));
        each.map(|(error, tolerance)| (finite(error), tolerance)).unzip()
    }

    pub fn errors(&self) -> Vec<f64> {
        self.standings().0
    }

    /// How many elements are finite where they should not be, or the reverse.
    pub fn misclassed(&self) -> usize {
        let differs = |&at: &usize| {
            let (value, truth) = (self.result.get(at), self.expected.reference.rounded.get(at));
            let is_excused =
                truth.is_finite() && self.expected.allowance.get(at) == Some(&f64::INFINITY);
            value.is_finite() != truth.is_finite() && !is_excused
        };
        (0..self.result.len()).filter(differs).count()
    }

    /// The same, expecting a multiple of the true values.
    pub fn scaled(self, factor: f64) -> Self {
        Self { expected: scaled(self.expected, factor, self.output), ..self }
    }

    pub fn fits(&self) -> bool {
        self.expected.admits(&self.result, self.output)
    }

    /// Whether its errors are of the size that its allowance expects of rounding, and not merely
    /// a factor on each row.
    pub fn is_noise(&self) -> bool {
        let (errors, tolerances) = self.standings();
        let mut rows: BTreeMap<usize, [Vec<f64>; 2]> = BTreeMap::new();
        for (at, row) in self.part.rows.iter().enumerate() {
            let [own, truths] = rows.entry(*row).or_default();
            own.push(errors[at] / tolerances[at]);
            truths.push(finite(self.expected.reference.rounded.get(at) / tolerances[at]));
        }
        let unexplained = |[errors, truths]: &[Vec<f64>; 2]| {
            let factor = if errors.len() > 4 { finite(projection(errors, truths)) } else { 0.0 };
            norm(errors.iter().zip(truths).map(|(error, truth)| error - factor * truth))
        };
        norm(rows.values().map(unexplained)) / (errors.len() as f64).sqrt() > 0.004
    }
}

/// What is expected of a multiple of the true values.
pub fn scaled(
    Expected { reference, mut allowance }: Expected,
    factor: f64,
    output: Format,
) -> Expected {
    let mut values = vec![0.0; reference.rounded.len()];
    reference.read_unrounded(0, &mut values);
    for (truth, allowance) in values.iter_mut().zip(&mut allowance) {
        (*truth, *allowance) =
            (*truth * factor, factor.abs() * (*allowance + 2.0 * output.ulp(finite(*truth))));
    }
    let values = Tensor::from_stored(reference.rounded.shape(), Format::F64, values);
    Expected { reference: Reference::unrounded(values), allowance }
}

pub fn finite(x: f64) -> f64 {
    if x.is_finite() { x } else { 0.0 }
}

pub fn norm(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::hypot)
}

/// The multiple of `direction` that is nearest to `target`.
pub fn projection(target: &[f64], direction: &[f64]) -> f64 {
    let length = norm(direction.iter().copied());
    target
        .iter()
        .zip(direction)
        .map(|(target, direction)| target / length * (direction / length))
        .sum()
}
