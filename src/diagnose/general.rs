//! The tolerance and the replay for operations that are not sums of products.

use std::collections::HashSet;
use std::sync::Arc;

use crate::error::Result;
use crate::exact::{Accumulator, Reference};
use crate::number::Format;
use crate::op::{Arithmetic, Departure, Evidence, Expected, Explanation, Inputs, lookalikes};
use crate::recipe::Recipe;
use crate::tensor::{CHUNK, Product, Tensor};

use super::replay::{Match, mismatches};
use super::subject::{Fit, Flushing, Hypothesis, Subject};
use super::{hypotheses, product, stability};

/// How many terms may be walked through for elements that are outside their allowance.
const BUDGET: usize = 1 << 22;

/// Tests a hypothesis against the operation's own allowance.
pub fn fit(subject: &Subject, hypothesis: &Hypothesis, replayed: Option<&Tensor>) -> Result<Fit> {
    let mut hypothesis = hypothesis.clone();
    let declared = &mut hypothesis.arithmetic.declared;
    *declared =
        subject.standard.intermediate.map_or(*declared, |stored| stored.narrower(*declared));
    let fit = fit_allowance(subject, &hypothesis, replayed)?;
    let is_of_true_inputs =
        Arc::ptr_eq(&hypothesis.reference.remainder, &subject.main().reference.remainder);
    if !subject.is_layer() {
        return Ok(fit);
    }
    let evidence = Evidence { arithmetic: hypothesis.arithmetic, ..subject.evidence() };
    if hypothesis.arithmetic.output != subject.output() {
        // Cancellation or a mistake may leave few bits too, as if they were stored in a narrow format.
        let is_rivalled = fit.holds()
            && departure(subject.op.explanations(subject.evidence()))?
                .is_some_and(|departure| departure != Departure::ReducedPrecision);
        return Ok(if is_rivalled { Fit { outliers: vec![0], ..fit } } else { fit });
    }
    if !is_of_true_inputs {
        // Rounded inputs can be so ill-conditioned that anything fits. The explanations try them more strictly.
        let formats = |inputs: &Inputs| inputs.numbers().map(Tensor::format).collect::<Vec<_>>();
        let is_rounded = formats(&hypothesis.inputs) != formats(subject.inputs);
        return Ok(if is_rounded && fit.holds() { Fit { outliers: vec![0], ..fit } } else { fit });
    }
    if fit.holds() {
        return Ok(Fit { outliers: lookalikes::subtle_outliers(&**subject.op, evidence)?, ..fit });
    }
    // Asking for narrow factors covers those that are made on the way, such as probabilities.
    if let Some(rounding) = subject.input_rounding(subject.standard) {
        let mut narrow = hypotheses::rounded_inputs(subject, rounding)?;
        narrow.arithmetic.declared = rounding.format.narrower(hypothesis.arithmetic.declared);
        return fit_allowance(subject, &narrow, replayed);
    }
    // A formula that is legal but loses more is still rounding until it loses half the digits.
    let is_legal = departure(subject.op.hazards(evidence))? == Some(Departure::Unstable)
        && stability::instability(subject)?.is_none()
        && departure(subject.op.explanations(evidence))? == Some(Departure::Unstable);
    Ok(if is_legal { Fit::default() } else { fit })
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

/// What the first of these explanations to fit means.
fn departure(explanations: Vec<Explanation>) -> Result<Option<Departure>> {
    for explanation in explanations {
        if (explanation.fits)()? {
            return Ok(Some(explanation.departure));
        }
    }
    Ok(None)
}

/// Elements outside their allowance get a closer look, the worst first, until one fails that too.
fn fit_allowance(
    subject: &Subject,
    hypothesis: &Hypothesis,
    replayed: Option<&Tensor>,
) -> Result<Fit> {
    let Hypothesis { inputs, reference, arithmetic, flushing, .. } = hypothesis;
    let (result, output) = (&subject.main().result, arithmetic.output);
    let expected = Expected::of(&**subject.op, inputs, reference, *arithmetic)?;
    if result.format().is_none() {
        return Ok(Fit {
            outliers: expected.outliers(result, output),
            proven: true,
            ..Fit::default()
        });
    }
    let tiny = arithmetic.accumulator.min_normal();
    let is_excused = |index: usize| {
        let flushed = || {
            result.get(index) == 0.0
                && reference.rounded.get(index).abs()
                    <= tiny + expected.tolerance(result, index, 0.0, output)
        };
        *flushing != Flushing::Nothing && flushed()
            || replayed.is_some_and(|replayed| replayed.bits(index) == result.bits(index))
    };
    let mut suspects = expected.ranked_outliers(result, output);
    suspects.retain(|&(_, index)| !is_excused(index));
    let mut fit = Fit { proven: expected.allowance.is_empty(), ..Fit::default() };
    let (mut cleared, mut spent) = (HashSet::new(), 0);
    for (place, &(ratio, index)) in suspects.iter().enumerate() {
        // Copies of an element are not looked at again.
        if !cleared.insert((ratio.to_bits(), result.bits(index))) {
            continue;
        }
        if spent > BUDGET && cleared.len() > 8 {
            fit.unexamined = suspects.len() - place;
            break;
        }
        let anatomy = subject.op.anatomy(inputs, index, *arithmetic);
        let (error, tolerance) = expected.standing(result, index, output);
        let (excess, sums) = (error.abs() - tolerance - anatomy.extra, anatomy.sums.len() as f64);
        let mut is_cleared = excess <= 0.0 && anatomy.extra > 0.0;
        spent += anatomy.sums.iter().map(|sum| sum.1.len()).sum::<usize>().max(BUDGET / 512);
        for (weight, terms) in anatomy.sums {
            is_cleared = is_cleared || may_err_by(excess / sums / weight, terms, hypothesis)?;
        }
        if !is_cleared {
            fit.outliers = suspects[place..].iter().map(|suspect| suspect.1).collect();
            break;
        }
    }
    Ok(fit)
}

/// Whether the rule for sums allows this error in adding these terms.
fn may_err_by(error: f64, terms: Vec<f64>, hypothesis: &Hypothesis) -> Result<bool> {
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
    let hypothesis = Hypothesis {
        reference: Reference::unrounded(single(sum)),
        arithmetic: Arithmetic { output: Format::F64, ..hypothesis.arithmetic },
        ..hypothesis.clone()
    };
    Ok(product::fit(&product, &single(sum + error), &hypothesis, None)?.holds())
}

/// The first element from `start` on that is not correctly rounded.
fn next_misrounded(subject: &Subject, start: usize) -> Option<usize> {
    const RUN: usize = CHUNK / 64;
    let main = subject.main();
    (start..main.result.len()).step_by(RUN).find_map(|first| {
        let [mut values, mut truths] =
            [(); 2].map(|()| vec![0.0; RUN.min(main.result.len() - first)]);
        main.result.read_f64(first, &mut values);
        main.reference.rounded.read_f64(first, &mut truths);
        let differs =
            |(value, truth): (&f64, &f64)| value != truth && !(value.is_nan() && truth.is_nan());
        Some(first + values.iter().zip(&truths).position(differs)?)
    })
}

/// Keeps the recipes that reproduce a row in each of a few places where rounding shows.
fn screen(subject: &Subject, candidates: &mut Vec<Recipe>) {
    const PLACES: usize = 6;
    /// The inputs that all the candidates together may read in one place.
    const READING: usize = 1 << 21;
    let (result, mut start) = (&subject.main().result, 0);
    for place in 1..=PLACES {
        let index = next_misrounded(subject, start).filter(|_| !candidates.is_empty());
        let Some(part) = index.and_then(|index| subject.op.part(subject.inputs, index, 1)) else {
            return;
        };
        candidates.truncate(READING / part.inputs.numbers().map(Tensor::len).sum::<usize>().max(1));
        let own = part.gathered(result);
        candidates.retain(|recipe| {
            let replayed = part.operation.evaluate(&part.inputs, recipe, subject.declared);
            replayed.is_ok_and(|replayed| mismatches(&own, &replayed[0].reshaped(own.shape())) == 0)
        });
        start = (place * result.len() / PLACES).max(index.unwrap_or(0) + 1);
    }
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
    let mut candidates = subject.op.candidates(subject.inputs, subject.declared);
    candidates.iter_mut().for_each(|recipe| recipe.output = recipe.output.or(output));
    screen(subject, &mut candidates);
    let mut candidates = candidates.into_iter();
    let recipe = candidates.find(reproduces)?;
    let decisive = subject.main().error.misrounded >= Some(DECISIVE);
    let rivals = (!decisive && subject.main().result.len() <= 4096)
        .then(|| candidates.filter(reproduces).count());
    Some(Match { recipe, matched: 1.0, decisive, rivals, replayed: None })
}
