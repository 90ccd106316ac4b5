//! Trying other operations on a result: first on a few elements, then on the whole.

use crate::error::Result;
use crate::expression::{Evaluation, Graph, Tile};
use crate::measure;
use crate::op::Op;
use crate::tensor::Tensor;

use super::subject::{Measured, Subject};
use super::{Diagnosis, dense};

/// The elements that are tried. A scheme for one of two factors takes away half the variance, which
/// lowers the mean logarithm of the errors by 0.35: four standard deviations of that many.
const SAMPLE: usize = 128;
/// The most work of one trial, in passes over an element.
pub const MOST_WORK: f64 = 2e6;

/// The verdict on the same result as one of another operation.
pub fn judge_as(subject: &Subject, op: &Op, then: Refinement) -> Result<Diagnosis> {
    let main = subject.main();
    let reference = op.exact_to_judge(subject.inputs, subject.output())?.swap_remove(0);
    let error = measure::error(&main.result, &reference);
    let outputs = &[Measured { reference, error, ..main.clone() }];
    let subject = &Subject { op, outputs, lowering: &Default::default(), ..*subject };
    then(subject, dense::judge(subject)?)
}

/// A second look at a diagnosis.
type Refinement = fn(&Subject, Diagnosis) -> Result<Diagnosis>;

/// The logarithm of the typical distance from a tile of the result to some predictions. No few faults
/// outweigh the rest.
pub fn log_distance(subject: &Subject, values: &[f64], predictions: &[f64]) -> f64 {
    let output = subject.output();
    let each = values.iter().zip(predictions).map(|(&value, &prediction)| {
        ((value - prediction).abs() + output.ulp(value) / 8.0).min(f64::MAX).ln()
    });
    each.sum::<f64>() / values.len() as f64
}

/// A graph's values in a tile.
pub fn predictions(graph: &Graph, tile: &Tile) -> Vec<f64> {
    let part = graph.within(std::slice::from_ref(tile));
    Evaluation::VALUES.result(&part).high.to_f64().into_owned()
}

/// A box of about [`SAMPLE`] elements at the start of a result, with several rows if it has them.
pub fn corner(shape: &[usize]) -> Tile {
    const ROWS: usize = 8;
    let (rows, width) = Tensor::folded(shape);
    let columns = width.min(SAMPLE / rows.min(ROWS));
    let last_row = rows.min(SAMPLE / columns) - 1;
    let ends: Vec<usize> = (0..=last_row).map(|row| row * width + columns - 1).chain([0]).collect();
    Tile::around(&ends, shape)
}
