//! The tolerance for operations that are not sums of products.

use std::collections::{BinaryHeap, HashSet};

use crate::error::Result;
use crate::exact::{Accumulator, Reference};
use crate::number::Format;
use crate::op::{Arithmetic, Departure, Evidence, Expected, Explanation, Form, Inputs, Part};
use crate::tensor::{Product, Tensor};

use super::fit::{Extent, Fit};
use super::hypothesis::{Flushing, Hypothesis, Reading};
use super::subject::Subject;
use super::{product, stability};

/// How many terms may be walked through for elements that are outside their allowance.
const BUDGET: usize = 1 << 22;

/// Tests a hypothesis, with its inputs and their true value, against the operation's own allowance.
pub fn fit(
    subject: &Subject,
    mut hypothesis: Hypothesis,
    inputs: &Inputs,
    reference: &Reference,
    replayed: Option<&Tensor>,
) -> Result<Fit> {
    hypothesis.arithmetic = storing_as_declared(subject, hypothesis.arithmetic);
    let fit = fit_allowance(subject, hypothesis, inputs, reference, replayed)?;
    let is_as_declared =
        hypothesis.reading == Reading::AsGiven && hypothesis.arithmetic.output == subject.output();
    if fit.holds() || !is_as_declared || !subject.is_layer() {
        return Ok(fit);
    }
    let excused = |mut fit: Fit| {
        fit.is_excused = true;
        fit
    };
    // Asking for narrow factors covers those that are made on the way, such as probabilities.
    if let Some(rounding) = subject.input_rounding(subject.standard) {
        let mut narrow = subject.with_rounded_inputs(rounding);
        narrow.arithmetic.declared = rounding.format.narrower(hypothesis.arithmetic.declared);
        let inputs = narrow.reading.of_all(inputs);
        let reference = subject.reference_for(&inputs)?;
        return fit_allowance(subject, narrow, &inputs, &reference, replayed).map(excused);
    }
    // A formula that is legal but loses more is still rounding until it loses half the digits.
    let evidence = Evidence { arithmetic: hypothesis.arithmetic, ..subject.evidence() };
    let is_unsound = |explanations| -> Result<bool> {
        Ok(first_to_fit(explanations)?.is_some_and(|found| found.departure == Departure::Unstable))
    };
    let is_legal = is_unsound(subject.op.hazards(evidence))?
        && stability::instability(subject)?.is_none()
        && is_unsound(subject.op.explanations(evidence))?;
    Ok(if is_legal { excused(Fit::default()) } else { fit })
}

/// The same arithmetic, which may store tensors in the format that the subject declares for them.
pub fn storing_as_declared(subject: &Subject, arithmetic: Arithmetic) -> Arithmetic {
    let stored = subject.standard.intermediate.unwrap_or(arithmetic.declared);
    Arithmetic { declared: stored.narrower(arithmetic.declared), ..arithmetic }
}

/// The first of these explanations to fit.
pub fn first_to_fit(explanations: Vec<Explanation>) -> Result<Option<Explanation>> {
    for explanation in explanations {
        if (explanation.fits)()? {
            return Ok(Some(explanation));
        }
    }
    Ok(None)
}

/// The inputs and the result of one element, if the operation is elementwise.
pub fn isolated(subject: &Subject, index: usize) -> Option<(Inputs, Tensor)> {
    let result = &subject.main().result;
    let element = |whole: &Tensor| {
        let whole = whole.broadcast_to(result.shape());
        let Some(rows) = whole.sparse() else { return Part::gather(&whole, &[index]) };
        let stored = rows.get(index / rows.cols(), index % rows.cols());
        Tensor::from_entries(&[1], whole.dtype(), stored.map(|&value| (0, value)))
    };
    matches!(subject.op.form(subject.inputs), Form::Elementwise(..))
        .then(|| (subject.inputs.map(|_, input| element(input)), Part::gather(result, &[index])))
}

/// Whether one element is enough to show that a hypothesis does not hold.
pub fn refutes(subject: &Subject, hypothesis: Hypothesis, index: usize) -> Result<bool> {
    let alone = isolated(subject, index).filter(|_| hypothesis.flushing == Flushing::Nothing);
    let Some((inputs, result)) = alone else { return Ok(false) };
    let inputs = hypothesis.reading.of_all(&inputs);
    let arithmetic = storing_as_declared(subject, hypothesis.arithmetic);
    let reference = subject.reference_for(&inputs)?;
    let expected = Expected::of(&**subject.op, &inputs, &reference, arithmetic)?;
    Ok(!expected.admits(&result, arithmetic.output))
}

/// The median tolerance in the first rows of a layer's result.
pub fn typical_tolerance(subject: &Subject) -> Option<f64> {
    let (part, arithmetic) =
        (subject.op.part(subject.inputs, 0, 2)?, subject.evidence().arithmetic);
    let reference = part.operation.reference(&part.inputs, arithmetic.output).ok()?.swap_remove(0);
    let expected = Expected::of(&*part.operation, &part.inputs, &reference, arithmetic).ok()?;
    let tolerance = |index| expected.standing(&reference.rounded, index, arithmetic.output).1;
    let mut tolerances: Vec<f64> = (0..reference.rounded.len()).map(tolerance).collect();
    tolerances.sort_by(f64::total_cmp);
    tolerances.get(tolerances.len() / 2).copied()
}

/// Elements outside their allowance get a closer look, the worst first, until one fails that too.
fn fit_allowance(
    subject: &Subject,
    hypothesis: Hypothesis,
    inputs: &Inputs,
    reference: &Reference,
    replayed: Option<&Tensor>,
) -> Result<Fit> {
    let Hypothesis { arithmetic, flushing, .. } = hypothesis;
    let (result, output) = (&subject.main().result, arithmetic.output);
    let expected = Expected::of(&**subject.op, inputs, reference, arithmetic)?;
    let mut fit = Fit::default();
    fit.proven = expected.allowance.is_empty() || result.format().is_none();
    let tiny = arithmetic.accumulator.min_normal();
    let is_excused = |index: usize| {
        let flushed = || {
            result.get(index) == 0.0
                && reference.rounded.get(index).abs()
                    <= tiny + expected.tolerance(result, index, 0.0, output)
        };
        flushing != Flushing::Nothing && flushed()
            || replayed.is_some_and(|replayed| replayed.bits(index) == result.bits(index))
    };
    let mut suspects = expected.suspects(result, output);
    suspects.retain(|suspect| !is_excused(suspect.index()));
    let (mut suspects, mut cleared, mut spent) = (BinaryHeap::from(suspects), HashSet::new(), 0);
    while let Some(suspect) = suspects.pop() {
        let index = suspect.index();
        // Copies of an element are not looked at again.
        if !cleared.insert((suspect.ratio().to_bits(), result.bits(index))) {
            continue;
        }
        if spent > BUDGET && cleared.len() > 8 {
            fit.unexamined = suspects.len() + 1;
            break;
        }
        let anatomy = subject.op.anatomy(inputs, index, arithmetic);
        let (error, tolerance) = expected.standing(result, index, output);
        let (excess, sums) = (error.abs() - tolerance - anatomy.extra, anatomy.sums.len() as f64);
        let mut is_cleared = excess <= 0.0 && anatomy.extra > 0.0;
        spent += anatomy.sums.iter().map(|sum| sum.1.len()).sum::<usize>().max(BUDGET / 512);
        for (weight, terms) in anatomy.sums {
            is_cleared = is_cleared || may_err_by(excess / sums / weight, terms, hypothesis)?;
        }
        if !is_cleared {
            // The first few of a heap are among its greatest.
            let others = suspects.drain().map(|suspect| suspect.index());
            [index].into_iter().chain(others).for_each(|index| fit.add(result.len(), index));
        }
    }
    Ok(fit)
}

/// Whether the rule for sums allows this error in adding these terms.
fn may_err_by(error: f64, terms: Vec<f64>, hypothesis: Hypothesis) -> Result<bool> {
    if !error.is_finite() {
        return Ok(false);
    }
    let mut sum = Accumulator::new();
    terms.iter().for_each(|&term| sum.add(term));
    let single = |x: f64| Tensor::from_values(&[1, 1], Format::F64, &[x]);
    let (sum, count) = (sum.round(Format::F64).0, terms.len());
    let product = Product::new(
        Tensor::from_stored(&[1, count], Format::F64, terms),
        single(1.0).broadcast_to(&[count, 1]),
    );
    let arithmetic = Arithmetic { output: Format::F64, ..hypothesis.arithmetic };
    let (result, reference) = (single(sum + error), Reference::unrounded(single(sum)));
    let source = product::Source::new(&product, &result, &reference);
    let hypothesis = Hypothesis { arithmetic, ..hypothesis };
    Ok(product::fit(&source, hypothesis, None, Extent::FirstOutlier)?.holds())
}
