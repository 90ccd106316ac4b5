//! Which of the usual quantisers made a result.
//!
//! A scheme as written allows either side of every tie. That is too little for a quantiser that works
//! in 16 bits, and too much where a product sums many ties. Each usual quantiser predicts its ties, so
//! in both cases the result is judged again under those that predict it best.

use rayon::prelude::*;

use crate::error::Result;
use crate::expression::{Choice, Graph};
use crate::op::{Op, Quantiser};

use super::subject::{Origin, Subject};
use super::trial::{MOST_WORK, TrialTile, corner, judge_as};
use super::{Basis, Diagnosis, Verdict, dense};

/// The relative rms error of a product that ties may excuse unchecked. Those of 16-bit data cause
/// about 0.01 in four bits, and those of the rule `half` 0.04.
const UNCHECKED: f64 = 0.02;
/// The quantisers under which the whole result is judged. A sample may not tell like ones apart.
const JUDGED: usize = 3;

const CODES: &str =
    "nothing to fix. To leave the ties out of the errors, judge the codes with scaled_matmul.";
const WIDEN: &str =
    "to get the scheme's own codes, widen the values to f32 before quantising them.";

/// The diagnosis under the schemes as written, or in its place that under a usual quantiser.
pub fn reconsider(subject: &Subject, written: Diagnosis) -> Result<Diagnosis> {
    let is_open = matches!(subject.origin, Origin::Unknown)
        && subject.op.quantised_by(&Quantiser::USUAL[0]).is_some();
    let Some(graph) = is_open.then(|| subject.graph()).flatten() else { return Ok(written) };
    if written.passes() && !rests_on_ties(subject, graph) {
        return Ok(written);
    }
    let mut likeliest = likeliest(subject, graph);
    likeliest.retain(|&(gain, ..)| gain > 0.0 || written.passes());
    let mut nearest = None;
    for (gain, quantiser, op) in likeliest.iter().take(JUDGED) {
        let own = judge_as(subject, op, dense::judge)?;
        let (verdict, cause, next_step) = match quantiser.narrow {
            Some(what) => (
                Verdict::Convention,
                format!("the quantiser {what} in {}", subject.declared),
                WIDEN,
            ),
            None => {
                (Verdict::Rounding, "the quantiser's f32 arithmetic decides the ties".into(), CODES)
            }
        };
        if own.passes() {
            let named = match own.verdict > Some(verdict) {
                true => own,
                false => Diagnosis::new(verdict, Basis::Statistical, cause, next_step),
            };
            return Ok(if *gain > 0.0 { named } else { written });
        }
        // A quantiser that halves the errors shows best what is wrong.
        if nearest.is_none() && *gain > std::f64::consts::LN_2 {
            nearest = Some(own.noting([format!("This is what remains if {cause}.")]));
        }
    }
    if written.passes() {
        let cause = "not plain rounding: ties broken as no usual quantiser breaks them, or a bug";
        let next_step = "judge the product from its codes and scales, with scaled_matmul.";
        return Ok(Diagnosis::new(Verdict::Undecided, Basis::Statistical, cause, next_step));
    }
    Ok(nearest.unwrap_or(written))
}

/// Whether the errors of a product are so large that only ties can have excused them. One huge row
/// can outweigh the rest in their rms, so those of some typical elements count too.
fn rests_on_ties(subject: &Subject, graph: &Graph) -> bool {
    let typical = || TrialTile::new(subject, corner(graph.shape())).typical_error();
    graph.flops() > 0.0
        && (subject.main().error.relative_rms.0 > UNCHECKED || typical() > UNCHECKED)
}

/// The usual quantisers with their operations, after how much each lowers the logarithm of a tile's
/// errors. The best come first.
fn likeliest(subject: &Subject, graph: &Graph) -> Vec<(f64, &'static Quantiser, Op)> {
    let is_possible = |it: &&Quantiser| it.narrow.is_none() || subject.declared.bytes() == 2;
    let ops: Vec<_> = Quantiser::USUAL
        .iter()
        .filter(is_possible)
        .filter_map(|quantiser| Some((quantiser, subject.op.quantised_by(quantiser)?)))
        .collect();
    let sample = TrialTile::new(subject, graph.small_tiles(MOST_WORK).swap_remove(0));
    let before = sample.loss_of(graph);
    let trial = |(quantiser, op): (_, Op)| {
        Some((
            before - sample.loss_of(&op.graph(subject.inputs, Choice::AsWritten)?),
            quantiser,
            op,
        ))
    };
    let mut trials: Vec<_> = ops.into_par_iter().filter_map(trial).collect();
    trials.sort_by(|a, b| b.0.total_cmp(&a.0));
    trials
}
