//! Which of the usual quantisers made a result.
//!
//! A scheme as written allows either side of every tie. That is too little for a quantiser that works
//! in 16 bits, and too much where a product sums many ties. Each usual quantiser predicts its ties, so
//! in both cases the result is judged again under those that predict it best.

use rayon::prelude::*;

use crate::error::Result;
use crate::expression::{Choice, Evaluation, Graph, Tile};
use crate::measure;
use crate::op::{Op, Quantiser};

use super::subject::{Measured, Origin, Subject};
use super::{Basis, Diagnosis, Verdict, dense};

/// The most work of one trial, in passes over an element.
pub const MOST_WORK: f64 = 2e6;
/// The relative rms error of a product that ties may excuse unchecked. Those of 16-bit data cause
/// about 0.01 in four bits, and those of the rule `half` 0.04.
const UNCHECKED: f64 = 0.02;
/// The quantisers under which the whole result is judged. A sample may not tell like ones apart.
const JUDGED: usize = 3;

const WIDEN: &str =
    "to get the scheme's own codes, widen the values to f32 before quantising them.";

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

/// The diagnosis under the schemes as written, or in its place that under a usual quantiser.
pub fn reconsider(subject: &Subject, written: Diagnosis) -> Result<Diagnosis> {
    let is_unchecked = || {
        subject.main().error.relative_rms.0 > UNCHECKED
            && subject.graph().is_some_and(|graph| graph.flops() > 0.0)
    };
    if !matches!(subject.origin, Origin::Unknown) || written.passes() && !is_unchecked() {
        return Ok(written);
    }
    let mut likeliest = likeliest(subject);
    likeliest.retain(|&(gain, ..)| gain > 0.0 || written.passes());
    let mut nearest = None;
    for (gain, quantiser, op) in likeliest.iter().take(JUDGED) {
        let own = judge_as(subject, op, |_, diagnosis| Ok(diagnosis))?;
        let narrow = quantiser.narrow.filter(|_| *gain > 0.0);
        let cause = narrow.map(|what| format!("the quantiser {what} in {}", subject.declared));
        if own.passes() {
            return Ok(match cause {
                Some(cause) => {
                    Diagnosis::new(Verdict::Convention, Basis::Statistical, cause, WIDEN)
                }
                None if written.passes() => written,
                None => Diagnosis { verdict: own.verdict.max(Some(Verdict::Rounding)), ..own },
            });
        }
        // A quantiser that halves the errors shows best what is wrong.
        if nearest.is_none() && *gain > std::f64::consts::LN_2 {
            nearest = Some(own.noting(cause.map(|it| format!("This is what remains if {it}."))));
        }
    }
    if written.passes() && !likeliest.is_empty() {
        let cause = "not plain rounding: ties broken as no usual quantiser breaks them, or a bug";
        let next_step = "judge the product from its codes and scales, with scaled_matmul.";
        return Ok(Diagnosis::new(Verdict::Undecided, Basis::Statistical, cause, next_step));
    }
    Ok(nearest.unwrap_or(written))
}

/// The usual quantisers with their operations, after how much each lowers the logarithm of a tile's
/// errors. The best come first.
fn likeliest(subject: &Subject) -> Vec<(f64, &'static Quantiser, Op)> {
    let is_possible = |it: &&Quantiser| it.narrow.is_none() || subject.declared.bytes() == 2;
    let ops: Vec<_> = Quantiser::USUAL
        .iter()
        .filter(is_possible)
        .filter_map(|quantiser| Some((quantiser, subject.op.quantised_by(quantiser)?)))
        .collect();
    let Some(graph) = ops.first().and_then(|_| subject.graph()) else { return Vec::new() };
    let tile = &graph.small_tiles(MOST_WORK)[0];
    let values = tile.of(&subject.main().result).to_f64().into_owned();
    let loss = |graph: &Graph| log_distance(subject, &values, &predictions(graph, tile));
    let before = loss(graph);
    let trial = |(quantiser, op): (_, Op)| {
        Some((before - loss(&op.graph(subject.inputs, Choice::AsWritten)?), quantiser, op))
    };
    let mut trials: Vec<_> = ops.into_par_iter().filter_map(trial).collect();
    trials.sort_by(|a, b| b.0.total_cmp(&a.0));
    trials
}
