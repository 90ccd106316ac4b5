//! The rule: replay first, then the tolerance, then in `misfit` what else could explain a result.

use crate::error::Result;
use crate::number::{Format, Real};
use crate::op::{Explanation, lookalikes};
use crate::recipe::{InputRounding, Order, Recipe};

use super::fit::{Extent, Fit};
use super::hypothesis::{Flushing, Hypothesis};
use super::product::{Examiner, Model, Source};
use super::replay::{self, Match};
use super::subject::Subject;
use super::{Basis, Cause, Diagnosis, Verdict, advice, general, stability};

/// The share of the misrounded elements that a partial replay must reproduce to count as evidence.
const CONVINCING: f64 = 0.75;

/// Judges a binary result, or text with the interval that each number stands for.
pub fn judge(subject: &Subject) -> Result<Diagnosis> {
    if subject.is_correctly_rounded() {
        return Ok(match subject.main().error.zero_sign_mismatches {
            0 => Diagnosis {
                verdict: Some(Verdict::Exact),
                basis: Some(Basis::Proven),
                ..Diagnosis::default()
            },
            _ => Diagnosis::new(
                Verdict::Convention,
                Basis::Proven,
                "the sign of zero",
                advice::ZERO_SIGN,
            ),
        });
    }
    let product = subject.product(subject.inputs);
    // Compensation turns any infinity into a NaN, so as a mere witness it would excuse them all.
    let is_excuse = |found: &Match| {
        !found.decisive
            && subject.main().error.nan_mismatches > 0
            && found.recipe.order.as_ref().is_some_and(Order::compensates)
    };
    let mut found = replay::find(subject)?.filter(|found| !is_excuse(found));
    let mut narrow = found.as_ref().and_then(|found| found.undeclared_format(subject));
    // Storing a sum in the declared format before using it is ordinary, yet can replay as a narrow
    // accumulator. Any operation but a plain product does that.
    let uses_its_sums = product.as_ref().is_none_or(|product| {
        product.alpha != 1.0 || product.divisor != 1.0 || product.addend().is_some()
    });
    if uses_its_sums
        && narrow == Some(subject.declared)
        && subject.admits(subject.as_declared(), &Fit::default())?
    {
        (found, narrow) = (None, None);
    }
    let conventions = found.as_ref().map(|found| found.conventions(subject)).transpose()?.flatten();
    let main = subject.main();
    let studied = product.as_ref().map(|product| {
        let model = Model::new(product, subject.as_declared());
        (Source::new(product, &main.result, &main.reference), model)
    });
    let examiner = studied.as_ref().map(|(source, model)| Examiner::new(subject, source, model));
    let inquiry = Inquiry { subject, examiner, found, narrow, conventions };
    match &inquiry.found {
        Some(found) if found.matched == 1.0 && (found.decisive || inquiry.trusts_a_witness()) => {
            inquiry.replayed(found)
        }
        _ => inquiry.tested(),
    }
}

/// What is known of a result that is not exact.
pub struct Inquiry<'a> {
    pub subject: &'a Subject<'a>,
    /// The tests that only a sum of products has.
    pub examiner: Option<Examiner<'a>>,
    pub found: Option<Match>,
    /// The undeclared format that the recipe found uses.
    pub narrow: Option<Format>,
    /// The conventions that it follows.
    conventions: Option<Recipe>,
}

impl Inquiry<'_> {
    pub(super) fn is_ordinary(&self) -> bool {
        self.narrow.is_none() && self.conventions.is_none()
    }

    /// The search for a product tries so many recipes that an unusual one may match by chance.
    fn trusts_a_witness(&self) -> bool {
        self.is_ordinary() || self.examiner.is_none() && self.narrow.is_none()
    }

    /// The verdict that a recipe implies.
    pub(super) fn replayed(&self, found: &Match) -> Result<Diagnosis> {
        // A witness proves that such arithmetic suffices, but not that it was used.
        let is_proven = found.matched == 1.0 && (found.decisive || self.narrow.is_none());
        let basis = if is_proven { Basis::Proven } else { Basis::Statistical };
        let cause = found.cause(self.subject);
        if let Some(format) = self.narrow {
            let in_inputs = self.subject.input_rounding(&found.recipe).is_some();
            return Ok(Diagnosis::new(
                Verdict::ReducedPrecision,
                basis,
                cause,
                advice::for_narrow(self.subject, format, in_inputs),
            ));
        }
        match &self.conventions {
            // What a convention loses is not the algorithm's doing, but an overflow without it is.
            Some(conventions) if !found.overflows_anyway(self.subject)? => Ok(Diagnosis::new(
                Verdict::Convention,
                basis,
                cause,
                advice::for_conventions(conventions),
            )),
            _ => self.legal(basis, cause),
        }
    }

    /// The verdict on arithmetic that is known to be legal.
    fn legal(&self, basis: Basis, cause: Cause) -> Result<Diagnosis> {
        let (subject, error) = (self.subject, &self.subject.main().error);
        if let Some(why) = stability::instability(subject)? {
            let next_step = if cause.recipe.as_ref().is_some_and(|recipe| recipe.formula.is_some())
            {
                advice::FORMULA
            } else if stability::overflows_needlessly(subject) {
                advice::OVERFLOW
            } else {
                advice::UNSTABLE
            };
            return Ok(Diagnosis::new(Verdict::Unstable, basis, cause, next_step).noting([why]));
        }
        let tolerances = self.examiner.as_ref().map(Examiner::tolerances);
        let largest =
            tolerances.map_or(0.0, |tolerances| tolerances.largest).max(2.0 * error.max_abs.0);
        let typical = || {
            tolerances
                .map(|tolerances| tolerances.typical)
                .or_else(|| general::typical_tolerance(subject))
        };
        let smallest_visible_fault =
            (basis == Basis::Statistical).then(typical).flatten().map(Real);
        let next_step = if stability::loses_half_the_digits(subject) {
            advice::ILL_CONDITIONED.into()
        } else {
            advice::tolerance(largest)
        };
        Ok(Diagnosis {
            smallest_visible_fault,
            ..Diagnosis::new(Verdict::Rounding, basis, cause, next_step)
        })
    }

    /// A recipe that reproduces enough of the result to be evidence.
    pub(super) fn convincing(&self) -> Option<&Match> {
        self.found
            .as_ref()
            .filter(|found| found.decisive && found.explained(self.subject) >= CONVINCING)
    }

    /// The verdict by tolerance, on a result that no recipe settles.
    fn tested(&self) -> Result<Diagnosis> {
        let subject = self.subject;
        if let Some(found) = self.convincing().filter(|_| !self.is_ordinary()) {
            let (hypothesis, replayed) = (self.hypothesis_of(found), found.replayed.as_ref());
            if subject.fit(hypothesis, replayed, Extent::FirstOutlier)?.holds() {
                return self.replayed(found);
            }
        }
        let ordinary = self.found.as_ref().filter(|_| self.is_ordinary());
        let on_fp8_cores = |found: &Match| {
            found.recipe.tensor_core.is_some()
                && subject.inputs.numbers().take(2).all(|input| input.dtype().bytes() == 1)
        };
        let short_sums = self.convincing().is_some_and(on_fp8_cores);
        let declared = Hypothesis { short_sums, ..subject.as_declared() };
        let replayed = ordinary.and_then(|found| found.replayed.as_ref());
        let fit = subject.fit(declared, replayed, Extent::EveryOutlier)?;
        let convincing = self.convincing().filter(|_| self.is_ordinary());
        if let Some(examiner) = self.examiner.as_ref().filter(|_| convincing.is_none())
            && let Some(diagnosis) = self.narrow_inputs(&examiner.rounded_inputs(&fit), &fit)?
        {
            return Ok(diagnosis);
        }
        if !fit.holds() {
            return self.misfit(&fit);
        }
        if let Some(diagnosis) = self.despite_fitting(&fit, convincing)? {
            return Ok(diagnosis);
        }
        let cause = match ordinary.filter(|found| found.explained(subject) >= 0.25) {
            Some(found) => found.cause(subject),
            None => "within the error of ordinary arithmetic; no recipe that was tried gives \
                     these bits"
                .into(),
        };
        let unexamined = (fit.unexamined > 0).then(|| {
            format!(
                "The elements with the most suspicious errors were examined and cleared; {} less \
                 suspicious ones were not examined.",
                fit.unexamined
            )
        });
        Ok(self.legal(Basis::Statistical, cause)?.noting(unexamined))
    }

    /// What shows a result not to be rounding, although each element is within its tolerance.
    fn despite_fitting(&self, fit: &Fit, convincing: Option<&Match>) -> Result<Option<Diagnosis>> {
        let subject = self.subject;
        if subject.outputs[1..].iter().any(|output| output.error.misrounded != Some(0)) {
            let cause = "the indices do not point at the values";
            let wrong = || Diagnosis::new(Verdict::Wrong, Basis::Proven, cause, advice::FIX);
            return Ok(Some(self.explanation()?.map_or_else(wrong, Diagnosis::from)));
        }
        if subject.is_layer() && !fit.is_excused {
            let mut evidence = subject.evidence();
            evidence.arithmetic = general::storing_as_declared(subject, evidence.arithmetic);
            let found = lookalikes::within_allowance(&**subject.op, evidence);
            return Ok(general::first_to_fit(found)?.map(Diagnosis::from));
        }
        let Some(examiner) = &self.examiner else { return Ok(None) };
        let replayed = convincing.and_then(|found| found.replayed.as_ref());
        let subtle = examiner.subtle_outliers(replayed);
        if !subtle.holds() {
            return self.misfit(&subtle).map(Some);
        }
        let Some(controls) = convincing.is_none().then(|| examiner.controls(fit)).flatten() else {
            return Ok(None);
        };
        let narrow = self.found.as_ref().filter(|_| self.narrow.is_some());
        if let Some(found) = narrow.filter(|found| found.explained(subject) >= CONVINCING)
            && controls.are_exceeded()
        {
            return self.witnessed(found).map(Some);
        }
        Ok(controls.mistake().filter(|_| !subject.is_packed).map(|mistake| {
            let cause = format!("{mistake}; each error is small, but no rounding has this pattern");
            Diagnosis::new(Verdict::Wrong, Basis::Statistical, cause, advice::FIX)
        }))
    }

    /// What a recipe's formats and flushing allow, in any order.
    fn hypothesis_of(&self, found: &Match) -> Hypothesis {
        let (subject, recipe) = (self.subject, &found.recipe);
        let mut hypothesis = match subject.input_rounding(recipe) {
            Some(rounding) => subject.with_rounded_inputs(rounding),
            None => subject.as_declared(),
        };
        let arithmetic = &mut hypothesis.arithmetic;
        arithmetic.accumulator = [recipe.accumulate, recipe.partials, recipe.combine_in]
            .into_iter()
            .flatten()
            .fold(arithmetic.accumulator, Format::narrower);
        hypothesis.truncating &= arithmetic.accumulator == Format::F32;
        hypothesis.flushing =
            if recipe.subnormals.is_some() { Flushing::Steps } else { Flushing::Nothing };
        hypothesis
    }

    /// Confirms on every element that the inputs were rounded in the first of these ways.
    pub(super) fn narrow_inputs(
        &self,
        likeliest_first: &[InputRounding],
        fit: &Fit,
    ) -> Result<Option<Diagnosis>> {
        let subject = self.subject;
        let Some(&best) = likeliest_first.first() else { return Ok(None) };
        // Eight bits overflow on ordinary numbers, so a NaN alone is no sign of them.
        let has_only_nans = best.format.bytes() == 1
            && subject.main().error.relative_rms.0 <= subject.output().epsilon();
        if has_only_nans || !subject.admits(subject.with_rounded_inputs(best), fit)? {
            return Ok(None);
        }
        let mut names: Vec<_> =
            likeliest_first.iter().map(|rounding| rounding.format.name()).collect();
        names.dedup();
        let cause = format!("{} {}", lookalikes::how_rounded(best), names.join(" or "));
        let allowed = subject.input_rounding(subject.standard).map(|rounding| rounding.format);
        if allowed.is_some_and(|allowed| allowed.precision() <= best.format.precision()) {
            let cause = format!("{cause}, as declared").into();
            return self.legal(Basis::Statistical, cause).map(Some);
        }
        let next_step = advice::for_narrow(subject, best.format, true);
        Ok(Some(Diagnosis::new(Verdict::ReducedPrecision, Basis::Statistical, cause, next_step)))
    }

    /// The first of the operation's own explanations to fit.
    pub(super) fn explanation(&self) -> Result<Option<Explanation<'_>>> {
        general::first_to_fit(self.subject.op.explanations(self.subject.evidence()))
    }
}
