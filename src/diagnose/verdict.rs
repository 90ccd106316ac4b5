//! The rule: replay first, then the tolerance, then what else could explain a misfit.

use crate::error::Result;
use crate::measure;
use crate::number::{Format, Real, Rounding};
use crate::op::Departure;
use crate::recipe::{InputRounding, Magnitudes, Order, Recipe};

use super::product::Examiner;
use super::replay::{self, Match};
use super::subject::{Fit, Flushing, Hypothesis, Origin, Subject};
use super::{Basis, Cause, Diagnosis, Verdict, advice, general, hypotheses, stability};

/// The share of the misrounded elements that a partial replay must reproduce to count as evidence.
const CONVINCING: f64 = 0.75;

impl Diagnosis {
    pub(super) fn new(
        verdict: Verdict,
        basis: Basis,
        cause: impl Into<Cause>,
        next_step: impl Into<String>,
    ) -> Self {
        Self {
            verdict: Some(verdict),
            cause: Some(cause.into()),
            basis: Some(basis),
            next_step: Some(next_step.into()),
            ..Self::default()
        }
    }

    pub(super) fn noting(mut self, note: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(note);
        self
    }
}

impl<T: Into<String>> From<T> for Cause {
    fn from(summary: T) -> Self {
        Self { summary: summary.into(), recipe: None, matched: 0.0, witness: false, rivals: None }
    }
}

/// Judges a binary result, or text with the interval that each number stands for.
pub fn judge(subject: &Subject) -> Result<Diagnosis> {
    if subject.outputs.iter().all(|output| output.error.misrounded == Some(0)) {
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
        && subject.fit(&subject.as_declared(), None)?.holds()
    {
        (found, narrow) = (None, None);
    }
    let conventions = found.as_ref().map(|found| found.conventions(subject)).transpose()?.flatten();
    let examiner = product.as_ref().map(|product| Examiner::new(subject, product));
    let inquiry = Inquiry { subject, examiner, found, narrow, conventions };
    match &inquiry.found {
        Some(found) if found.matched == 1.0 && (found.decisive || inquiry.trusts_a_witness()) => {
            inquiry.replayed(found)
        }
        _ => inquiry.tested(),
    }
}

/// What is known of a result that is not exact.
struct Inquiry<'a> {
    subject: &'a Subject<'a>,
    /// The tests that only a sum of products has.
    examiner: Option<Examiner<'a>>,
    found: Option<Match>,
    /// The undeclared format that the recipe found uses.
    narrow: Option<Format>,
    /// The conventions that it follows.
    conventions: Option<Recipe>,
}

impl Inquiry<'_> {
    fn is_ordinary(&self) -> bool {
        self.narrow.is_none() && self.conventions.is_none()
    }

    /// The search for a product tries so many recipes that an unusual one may match by chance.
    fn trusts_a_witness(&self) -> bool {
        self.is_ordinary() || self.examiner.is_none() && self.narrow.is_none()
    }

    /// The verdict that a recipe implies.
    fn replayed(&self, found: &Match) -> Result<Diagnosis> {
        let basis = if found.matched == 1.0 { Basis::Proven } else { Basis::Statistical };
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
    fn convincing(&self) -> Option<&Match> {
        self.found
            .as_ref()
            .filter(|found| found.decisive && found.explained(self.subject) >= CONVINCING)
    }

    fn tested(&self) -> Result<Diagnosis> {
        let subject = self.subject;
        if let Some(found) = self.convincing().filter(|_| !self.is_ordinary())
            && subject.fit(&self.hypothesis_of(found)?, found.replayed.as_ref())?.holds()
        {
            return self.replayed(found);
        }
        let ordinary = self.found.as_ref().filter(|_| self.is_ordinary());
        let on_fp8_cores = |found: &Match| {
            found.recipe.tensor_core.is_some()
                && subject.inputs.numbers().take(2).all(|input| input.dtype().bytes() == 1)
        };
        let declared = Hypothesis {
            short_sums: self.convincing().is_some_and(on_fp8_cores),
            ..subject.as_declared()
        };
        let mut fit = subject.fit(&declared, ordinary.and_then(|found| found.replayed.as_ref()))?;
        if subject.outputs[1..].iter().any(|output| output.error.misrounded != Some(0))
            && fit.holds()
        {
            return self.other_indices();
        }
        let convincing = self.convincing().filter(|_| self.is_ordinary());
        if let Some(examiner) = &self.examiner {
            if convincing.is_none()
                && let Some(diagnosis) = self.narrow_inputs(examiner.rounded_inputs(&fit))?
            {
                return Ok(diagnosis);
            }
            if fit.holds() {
                fit.is_subtle = true;
                fit.outliers =
                    examiner.subtle_outliers(convincing.and_then(|found| found.replayed.as_ref()));
            }
        }
        if !fit.holds() {
            return self.misfit(&fit);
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

    /// What a recipe's formats and flushing allow, in any order.
    fn hypothesis_of(&self, found: &Match) -> Result<Hypothesis> {
        let recipe = &found.recipe;
        let mut hypothesis = match self.subject.input_rounding(recipe) {
            Some(rounding) => hypotheses::rounded_inputs(self.subject, rounding)?,
            None => self.subject.as_declared(),
        };
        let arithmetic = &mut hypothesis.arithmetic;
        arithmetic.accumulator = [recipe.accumulate, recipe.partials, recipe.combine_in]
            .into_iter()
            .flatten()
            .fold(arithmetic.accumulator, Format::narrower);
        hypothesis.truncating &= arithmetic.accumulator == Format::F32;
        hypothesis.flushing =
            if recipe.subnormals.is_some() { Flushing::Steps } else { Flushing::Nothing };
        Ok(hypothesis)
    }

    /// Confirms on every element that the inputs were rounded in the first of these ways.
    fn narrow_inputs(&self, likeliest_first: Vec<InputRounding>) -> Result<Option<Diagnosis>> {
        let subject = self.subject;
        let Some(&best) = likeliest_first.first() else { return Ok(None) };
        // Eight bits overflow on ordinary numbers, so a NaN alone is no sign of them.
        if best.format.bytes() == 1
            && subject.main().error.relative_rms.0 <= subject.output().epsilon()
        {
            return Ok(None);
        }
        if !subject.fit(&hypotheses::rounded_inputs(subject, best)?, None)?.holds() {
            return Ok(None);
        }
        let mut names: Vec<_> =
            likeliest_first.iter().map(|rounding| rounding.format.name()).collect();
        names.dedup();
        let how = if best.direction == Rounding::TowardZero { "truncated" } else { "rounded" };
        let cause = format!("inputs {how} to {}", names.join(" or "));
        let allowed = subject.input_rounding(subject.standard).map(|rounding| rounding.format);
        Ok(Some(match allowed.filter(|allowed| allowed.precision() <= best.format.precision()) {
            Some(_) => self.legal(Basis::Statistical, format!("{cause}, as declared").into())?,
            None => Diagnosis::new(
                Verdict::ReducedPrecision,
                Basis::Statistical,
                cause,
                advice::for_narrow(subject, best.format, true),
            ),
        }))
    }

    /// The values of a selection are right, and its indices are not the reference's.
    fn other_indices(&self) -> Result<Diagnosis> {
        let wrong = || {
            Diagnosis::new(
                Verdict::Wrong,
                Basis::Proven,
                "the indices do not point at the values",
                advice::FIX,
            )
        };
        Ok(self.explained_by_operation()?.unwrap_or_else(wrong))
    }

    fn explained_by_operation(&self) -> Result<Option<Diagnosis>> {
        for explanation in self.subject.op.explanations(self.subject.evidence()) {
            if (explanation.fits)()? {
                let verdict = match explanation.departure {
                    Departure::Convention => Verdict::Convention,
                    Departure::Unstable => Verdict::Unstable,
                    Departure::ReducedPrecision => Verdict::ReducedPrecision,
                    Departure::Mistake => Verdict::Wrong,
                };
                return Ok(Some(Diagnosis::new(
                    verdict,
                    Basis::Statistical,
                    explanation.summary,
                    explanation.next_step,
                )));
            }
        }
        Ok(None)
    }

    /// Looks for what explains a result that its declared arithmetic does not.
    fn misfit(&self, fit: &Fit) -> Result<Diagnosis> {
        let subject = self.subject;
        if let Some(found) = self.found.as_ref().filter(|found| found.matched == 1.0) {
            // There are so many ways to split a sum that one of them may hit a lone wrong value.
            if found.recipe.partials.is_some() && subject.main().result.len() < 4 {
                let mut cause = found.cause(subject);
                cause.summary = format!("not rounding: a bug, or {}", cause.summary);
                return Ok(Diagnosis::new(
                    Verdict::Undecided,
                    Basis::Statistical,
                    cause,
                    advice::MORE_EVIDENCE,
                ));
            }
            let zeros = Magnitudes::of_tensor(&subject.main().result).greatest == 0.0;
            let caution = zeros.then(|| {
                "The result is all zeros, as one that was never written would be too.".to_string()
            });
            return Ok(self.replayed(found)?.noting(caution));
        }
        // Most elements are proven to be ordinary arithmetic, so the rest are not flushed or narrow.
        let mostly_ordinary = self.convincing().filter(|_| self.is_ordinary());
        if subject.main().result.format().is_some() {
            // Any looser hypothesis would hold for elements that are each within tolerance.
            if !fit.is_subtle
                && let Some(convention) = self.convention(fit)?
            {
                return Ok(convention);
            }
            if mostly_ordinary.is_none()
                && let Some(format) = hypotheses::narrow_storage(subject)?
            {
                let cause = format!("computed or stored in {format}: every value fits that format");
                return Ok(Diagnosis::new(
                    Verdict::ReducedPrecision,
                    Basis::Statistical,
                    cause,
                    advice::for_narrow(subject, format, false),
                ));
            }
        }
        let usual = subject.declared.accumulator();
        if usual.precision() < subject.accumulator().precision() {
            let mut hypothesis = subject.as_declared();
            hypothesis.arithmetic.accumulator = usual;
            if subject.fit(&hypothesis, None)?.holds() {
                let advice = advice::for_narrow(subject, usual, false);
                return Ok(Diagnosis::new(
                    Verdict::ReducedPrecision,
                    Basis::Statistical,
                    format!("sums in {usual}"),
                    advice,
                ));
            }
        }
        if let Some(diagnosis) = self.explained_by_operation()? {
            return Ok(diagnosis);
        }
        // A layer's own explanations have tried these roundings already, on a part of it.
        if self.examiner.is_none()
            && !subject.is_layer()
            && subject.main().result.format().is_some()
        {
            for rounding in hypotheses::input_roundings(subject.declared) {
                if let Some(diagnosis) = self.narrow_inputs(vec![rounding])? {
                    return Ok(diagnosis);
                }
            }
        }
        let fault = self.examiner.as_ref().and_then(|examiner| examiner.fault(fit));
        if mostly_ordinary.is_none()
            && let Some(doubt) = self.doubt(fit, fault.is_some())?
        {
            return Ok(doubt);
        }
        let rest = mostly_ordinary.map(|found| {
            format!(
                "{:.0} elements are reproduced bit for bit by {}.",
                found.matched * subject.main().result.len() as f64,
                replay::describe(subject, &found.recipe)
            )
        });
        let device = matches!(subject.origin, Origin::Intended(_))
            .then(|| "It does not follow its recipe.".to_string());
        let basis = if fit.proven { Basis::Proven } else { Basis::Statistical };
        Ok(Diagnosis::new(Verdict::Wrong, basis, self.locate(fit, fault), advice::FIX)
            .noting(rest)
            .noting(device))
    }

    fn convention(&self, fit: &Fit) -> Result<Option<Diagnosis>> {
        let subject = self.subject;
        let (cause, next_step) = if hypotheses::skipped_zeros(subject, fit)? {
            ("zeros skipped, so that they make no NaN", advice::UNSTORED)
        } else if hypotheses::saturated(subject, fit)? {
            ("overflow saturates at the largest finite number", advice::SATURATION)
        } else if hypotheses::flushed(subject, fit, Flushing::Output)? {
            ("subnormals flushed to zero", advice::FLUSHING)
        } else {
            return Ok(None);
        };
        Ok(Some(Diagnosis::new(Verdict::Convention, Basis::Statistical, cause, next_step)))
    }

    /// An innocent explanation that can be neither shown nor ruled out.
    fn doubt(&self, fit: &Fit, fault_fits: bool) -> Result<Option<Diagnosis>> {
        let Some(examiner) = &self.examiner else { return Ok(None) };
        let cause = if let Some(format) = examiner.truncation_doubt(fit)? {
            Some(format!("not rounding: narrow inputs, such as {format}, or a bug"))
        } else if examiner.fits_fp8_cores()? {
            Some(
                "the short sums of an fp8 tensor core in an order that was not found, or a bug"
                    .into(),
            )
        } else if fault_fits {
            None
        } else if !fit.is_subtle && hypotheses::flushed(self.subject, fit, Flushing::Steps)? {
            Some(
                "not plain rounding: flushed subnormals or a bug, as the values are near underflow"
                    .into(),
            )
        } else {
            examiner.narrow_doubt(fit)?.map(|narrow| format!("not rounding: {narrow} or a bug"))
        };
        Ok(cause.map(|cause| {
            Diagnosis::new(Verdict::Undecided, Basis::Statistical, cause, advice::MORE_EVIDENCE)
        }))
    }

    /// The fault, if it has a name, and where it is.
    fn locate(&self, fit: &Fit, fault: Option<String>) -> String {
        let result = &self.subject.main().result;
        let mut outliers = fit.outliers.clone();
        outliers.sort_unstable();
        // A packed problem has other rows and another k, so what a fault is called there would mislead.
        let fault = fault.filter(|_| !self.subject.is_packed);
        let result = &match self.subject.support {
            Some(support) => {
                outliers.iter_mut().for_each(|at| *at = support.index(*at));
                support.unpack(result)
            }
            None => result.clone(),
        };
        let place = measure::locate_at(&outliers, result).filter(|_| result.len() > 1).map_or(
            String::new(),
            |location| {
                let is_most = !location.patterned
                    && (result.len() / 10 * 9..result.len()).contains(&fit.outliers.len())
                    && result.len() >= 100;
                format!(", {}", if is_most { "nearly everywhere" } else { &location.place })
            },
        );
        let count = match result.len() {
            1 => "the result is".into(),
            len => format!(
                "{} of {len} elements {}",
                fit.outliers.len(),
                if fit.outliers.len() == 1 { "is" } else { "are" }
            ),
        };
        let beyond = format!("{count} beyond rounding{place}");
        fault.map_or_else(|| beyond.clone(), |fault| format!("{fault}; {beyond}"))
    }
}
