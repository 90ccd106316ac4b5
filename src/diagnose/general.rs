//! The tolerance and the replay for operations that are not sums of products.

use crate::error::Result;
use crate::op::Expected;
use crate::recipe::Recipe;
use crate::tensor::Tensor;

use super::replay::{Match, mismatches};
use super::subject::{Fit, Flushing, Hypothesis, Subject};

/// Tests a hypothesis against the operation's own allowance.
pub fn fit(subject: &Subject, hypothesis: &Hypothesis, replayed: Option<&Tensor>) -> Result<Fit> {
    let Hypothesis { inputs, reference, arithmetic, flushing, .. } = hypothesis;
    let result = &subject.main().result;
    let expected = Expected {
        reference: reference.clone(),
        allowance: subject.op.allowance(inputs, reference, *arithmetic)?,
    };
    let mut outliers = expected.outliers(result, arithmetic.output);
    if result.format().is_none() {
        return Ok(Fit { outliers, proven: true, ..Fit::default() });
    }
    let tiny = arithmetic.accumulator.min_normal();
    let is_excused = |index: usize| {
        let flushed = || {
            result.get(index) == 0.0
                && reference.rounded.get(index).abs()
                    <= tiny + expected.tolerance(result, index, 0.0, arithmetic.output)
        };
        *flushing != Flushing::Nothing && flushed()
            || replayed.is_some_and(|replayed| replayed.bits(index) == result.bits(index))
    };
    if *flushing != Flushing::Nothing || replayed.is_some() {
        outliers.retain(|&index| !is_excused(index));
    }
    Ok(Fit { outliers, proven: expected.allowance.is_empty(), ..Fit::default() })
}

/// The first of the operation's candidate recipes that reproduces every output.
pub fn replay(subject: &Subject) -> Option<Match> {
    /// With fewer elements off the correctly rounded value, many recipes give the same bits.
    const DECISIVE: u64 = 16;
    let reproduces = |recipe: &Recipe| {
        subject.op.evaluate(subject.inputs, recipe, subject.declared).is_ok_and(|replayed| {
            subject
                .outputs
                .iter()
                .all(|output| mismatches(&output.result, &replayed[output.position]) == 0)
        })
    };
    let output = Some(subject.output())
        .filter(|&output| output != subject.op.output_format(subject.declared));
    let mut candidates = subject
        .op
        .candidates(subject.inputs, subject.declared)
        .into_iter()
        .map(|recipe| Recipe { output: recipe.output.or(output), ..recipe });
    let recipe = candidates.find(reproduces)?;
    let decisive = subject.main().error.misrounded >= Some(DECISIVE);
    let rivals = (!decisive && subject.main().result.len() <= 4096)
        .then(|| candidates.filter(reproduces).count());
    Some(Match { recipe, matched: 1.0, decisive, rivals, replayed: None })
}
