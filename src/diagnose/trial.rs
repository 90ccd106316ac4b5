//! Trying other operations on a result: first on a few elements, then on the whole.

use crate::error::Result;
use crate::expression::{Evaluation, Graph, Tile};
use crate::measure;
use crate::number::Format;
use crate::op::Op;
use crate::tensor::Tensor;

use super::Diagnosis;
use super::subject::{Measured, Subject};

/// The elements that are tried. A scheme for one of two factors takes away half the variance, which
/// lowers the mean logarithm of the errors by 0.35: four standard deviations of that many.
const SAMPLE: usize = 128;
/// The most work of one trial, in passes over an element.
pub const MOST_WORK: f64 = 2e6;

/// What `judge` makes of the same result as one of another operation.
pub fn judge_as(
    subject: &Subject,
    op: &Op,
    judge: fn(&Subject) -> Result<Diagnosis>,
) -> Result<Diagnosis> {
    let main = subject.main();
    let reference = op.exact_to_judge(subject.inputs, subject.output())?.swap_remove(0);
    let error = measure::error(&main.result, &reference);
    let outputs = &[Measured { reference, error, ..main.clone() }];
    judge(&Subject { op, outputs, lowering: &Default::default(), ..*subject })
}

/// One tile of a result, to hold predictions against.
pub struct TrialTile {
    pub tile: Tile,
    pub values: Vec<f64>,
    pub truths: Vec<f64>,
    output: Format,
}

impl TrialTile {
    pub fn new(subject: &Subject, tile: Tile) -> Self {
        let (main, read) = (subject.main(), |whole: &Tensor| tile.of(whole).to_f64().into_owned());
        let (values, truths) = (read(&main.result), read(&main.reference.rounded.to_dense()));
        Self { tile, values, truths, output: subject.output() }
    }

    /// The logarithm of the typical distance from some predictions. No few faults outweigh the rest.
    pub fn loss(&self, predictions: &[f64]) -> f64 {
        let each = self.values.iter().zip(predictions).map(|(&value, &prediction)| {
            ((value - prediction).abs() + self.output.ulp(value) / 8.0).min(f64::MAX).ln()
        });
        each.sum::<f64>() / self.values.len() as f64
    }

    /// The same, from a graph's values.
    pub fn loss_of(&self, graph: &Graph) -> f64 {
        let part = graph.within(std::slice::from_ref(&self.tile));
        self.loss(&Evaluation::VALUES.result(&part).high.to_f64())
    }

    /// The typical error over the typical element.
    pub fn typical_error(&self) -> f64 {
        (self.loss(&self.truths) - self.loss(&vec![0.0; self.values.len()])).exp()
    }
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
