//! The tolerance of an operation that rounds once: one of IEEE 754's, or a selection.

use crate::error::Result;
use crate::op::{self, Expected, Form, Inputs};
use crate::tensor::Tensor;

use super::fit::Fit;
use super::hypothesis::{Flushing, Hypothesis, InputReading};
use super::subject::Subject;

/// What a hypothesis expects of these inputs, as they were given.
fn expected(
    subject: &Subject,
    hypothesis: Hypothesis,
    inputs: &Inputs,
    is_whole: bool,
) -> Result<Expected> {
    let inputs = hypothesis.reading.of_all(inputs);
    let reference = match hypothesis.reading {
        InputReading::AsGiven if is_whole => subject.main().reference.clone(),
        _ => subject.op.reference(&inputs, subject.output())?.swap_remove(subject.main().position),
    };
    let mut allowance = match subject.op.form(&inputs) {
        Form::Elementwise(operation, operands) => {
            op::allowance(operation, &operands, &reference, hypothesis.arithmetic)
        }
        _ => Vec::new(),
    };
    if hypothesis.directed {
        let truths = reference.rounded.to_f64();
        allowance.resize(truths.len(), 0.0);
        let more =
            truths.iter().map(|&truth| hypothesis.arithmetic.output.ulp(truth).min(f64::MAX) / 2.0);
        allowance.iter_mut().zip(more).for_each(|(allowance, more)| *allowance += more);
    }
    Ok(Expected { reference, allowance })
}

/// Tests a hypothesis on every element.
pub fn fit(subject: &Subject, hypothesis: Hypothesis) -> Result<Fit> {
    let (expected, result) =
        (expected(subject, hypothesis, subject.inputs, true)?, &subject.main().result);
    let op::Arithmetic { accumulator, output, .. } = hypothesis.arithmetic;
    let is_flushed = |&index: &usize| {
        let reach = accumulator.min_normal() + expected.tolerance(result, index, 0.0, output);
        result.get(index) == 0.0 && expected.reference.rounded.get(index).abs() <= reach
    };
    let mut outliers = expected.outliers(result, output);
    outliers.retain(|index| hypothesis.flushing == Flushing::Nothing || !is_flushed(index));
    let mut fit = Fit::with_outliers(result.len(), outliers);
    fit.proven = expected.allowance.is_empty() || result.format().is_none();
    Ok(fit)
}

/// The inputs and the result of one element, if the operation is elementwise on its very inputs.
pub fn isolated(subject: &Subject, index: usize) -> Option<(Inputs, Tensor)> {
    let result = &subject.main().result;
    let element = |whole: &Tensor| {
        let whole = whole.broadcast_to(result.shape());
        let Some(rows) = whole.sparse() else { return whole.picked(&[index]) };
        let stored = rows.get(index / rows.cols(), index % rows.cols());
        Tensor::from_entries(&[1], whole.dtype(), stored.map(|&value| (0, value)))
    };
    (matches!(subject.form(), Form::Elementwise(..)) && subject.graph().is_none())
        .then(|| (subject.inputs.map(|_, input| element(input)), result.picked(&[index])))
}

/// Whether one element is enough to show that a hypothesis does not hold.
pub fn refutes(subject: &Subject, hypothesis: Hypothesis, index: usize) -> Result<bool> {
    let alone = isolated(subject, index).filter(|_| hypothesis.flushing == Flushing::Nothing);
    let Some((inputs, result)) = alone else { return Ok(false) };
    Ok(!expected(subject, hypothesis, &inputs, false)?
        .admits(&result, hypothesis.arithmetic.output))
}
