//! The candidates for a sum of products, or for an operation that rounds once.
//!
//! They are gathered in order of cost, and gathering stops at one that no later one could beat.

use crate::error::Result;
use crate::number::Format;
use crate::recipe::{InputRounding, Magnitudes, Order, Recipe};

use super::decision::{Candidate, Support};
use super::direction::Direction;
use super::fit::{Extent, Fit};
use super::hypothesis::{Flushing, Hypothesis, InputReading, Operands, input_roundings};
use super::matching::ReplayMatch;
use super::product::{Examiner, JudgedProduct, ProductModel};
use super::replay;
use super::subject::{FEW, Subject};
use super::verdict::{self, Accuracy};
use super::{Basis, Cause, Diagnosis, Verdict, advice, departures, expression, stability};

/// The share of the misrounded elements that a partial replay must reproduce to count as evidence.
const CONVINCING: f64 = 0.75;

/// What is known of a result that is not exact.
struct Inquiry<'a> {
    subject: &'a Subject<'a>,
    /// The tests that only a sum of products has.
    examiner: Option<Examiner<'a>>,
    found: Option<ReplayMatch>,
    /// The undeclared format that the recipe found uses.
    narrow: Option<Format>,
    /// Whether that recipe has neither such a format nor a convention.
    is_ordinary: bool,
}

pub fn candidates(subject: &Subject) -> Result<Vec<Candidate>> {
    let main = subject.main();
    let studied = subject.product().map(|product| {
        (
            JudgedProduct::new(product, &main.result, &main.reference),
            ProductModel::new(product, subject.as_declared()),
        )
    });
    let inquiry = |found: Option<ReplayMatch>| -> Result<Inquiry> {
        let examiner =
            studied.as_ref().map(|(source, model)| Examiner::new(subject, source, model));
        let narrow = found.as_ref().and_then(|found| found.undeclared_format(subject));
        let conventions =
            found.as_ref().map(|found| found.conventions(subject)).transpose()?.flatten();
        Ok(Inquiry {
            subject,
            examiner,
            found,
            narrow,
            is_ordinary: narrow.is_none() && conventions.is_none(),
        })
    };
    // A result that no test speaks against needs no recipe, unless its cause is wanted.
    if !subject.names_cause && studied.is_some() && subject.known_recipe().is_none() {
        let unnamed = inquiry(None)?.tested()?;
        if unnamed.iter().all(|candidate| candidate.diagnosis.verdict == Some(Verdict::Rounding)) {
            return Ok(unnamed);
        }
    }
    let inquiry = inquiry(replay::find(subject)?.filter(|found| is_telling(subject, found)))?;
    // The search for a product tries so many recipes that an unusual one may match by chance.
    let trusts_a_witness =
        inquiry.is_ordinary || inquiry.examiner.is_none() && inquiry.narrow.is_none();
    match &inquiry.found {
        Some(found) if found.matched == 1.0 && (found.decisive || trusts_a_witness) => {
            Ok(vec![inquiry.replayed(found)?.by(Support::Replayed)])
        }
        _ => inquiry.tested(),
    }
}

/// Whether a recipe that matches says anything of how the result was computed.
fn is_telling(subject: &Subject, found: &ReplayMatch) -> bool {
    // Compensation turns any infinity into a NaN, so as a mere witness it would excuse them all.
    let is_excuse = !found.decisive
        && subject.main().error.nan_mismatches > 0
        && found.recipe.order.as_ref().is_some_and(Order::compensates);
    // Storing a sum in the declared format before using it is ordinary, yet can replay as a narrow
    // accumulator. Any operation but a plain product does that.
    let uses_its_sums = (subject.product()).is_none_or(|product| {
        product.alpha != 1.0 || product.divisor != 1.0 || product.addend().is_some()
    });
    let (format, standard) = match subject.input_rounding(subject.standard) {
        Some(to) if found.undeclared_format(subject) == Some(to.format) => {
            (to.format, subject.with_rounded_inputs(to, Operands::ALL))
        }
        _ => (subject.declared, subject.as_declared()),
    };
    let is_stored = uses_its_sums
        && found.undeclared_format(subject) == Some(format)
        && subject.admits(standard, &Fit::default()).unwrap_or(false);
    !is_excuse && !is_stored
}

impl Inquiry<'_> {
    fn accuracy(&self) -> Result<Accuracy> {
        let tolerances =
            self.examiner.as_ref().filter(|_| self.subject.names_cause).map(Examiner::tolerances);
        Ok(Accuracy {
            instability: stability::instability(self.subject)?,
            largest: tolerances.map_or(0.0, |tolerances| tolerances.largest),
            typical: tolerances.map(|tolerances| tolerances.typical),
        })
    }

    fn replayed(&self, found: &ReplayMatch) -> Result<Diagnosis> {
        verdict::replayed(self.subject, found, || self.accuracy())
    }

    /// Arithmetic that is legal, and that every element fits.
    fn legal(&self, cause: Cause, support: Support) -> Result<Candidate> {
        let diagnosis =
            verdict::legal(self.subject, self.accuracy()?, Basis::Statistical, cause, None);
        // The bound of a sum that may have stalled holds nearly any value.
        let is_guess =
            diagnosis.verdict == Some(Verdict::Unstable) && self.subject.main().result.len() < FEW;
        let cause =
            Some("a running sum that loses its terms, in an order that was not found".into());
        Ok(match is_guess && !stability::overflows_needlessly(self.subject) {
            true => Diagnosis { cause, ..diagnosis }.by(Support::Widened),
            false => diagnosis.by(support),
        })
    }

    /// A recipe that reproduces enough of the result to be evidence.
    fn convincing(&self) -> Option<&ReplayMatch> {
        self.found
            .as_ref()
            .filter(|found| found.decisive && found.explained(self.subject) >= CONVINCING)
    }

    /// The same, if its arithmetic is ordinary. The rest of the result is then not narrow either.
    fn mostly_ordinary(&self) -> Option<&ReplayMatch> {
        self.convincing().filter(|_| self.is_ordinary)
    }

    /// The candidates for a result that no recipe settles.
    fn tested(&self) -> Result<Vec<Candidate>> {
        let subject = self.subject;
        if let Some(found) = self.convincing().filter(|_| !self.is_ordinary)
            && subject
                .fit(self.hypothesis_of(found), found.replayed.as_ref(), Extent::FirstOutlier)?
                .holds()
        {
            return Ok(vec![self.replayed(found)?.by(Support::Significant)]);
        }
        let ordinary = self.found.as_ref().filter(|_| self.is_ordinary);
        let on_fp8_cores = |found: &ReplayMatch| {
            found.recipe.tensor_core.is_some()
                && subject.factors().iter().all(|x| x.dtype().bytes() == 1)
        };
        let declared = Hypothesis {
            short_sums: self.convincing().is_some_and(on_fp8_cores),
            ..subject.as_declared()
        };
        let fit = subject.fit(
            declared,
            ordinary.and_then(|found| found.replayed.as_ref()),
            Extent::EveryOutlier,
        )?;
        if let Some(examiner) = self.examiner.as_ref().filter(|_| self.mostly_ordinary().is_none())
            && let Some(candidate) = self.narrow_inputs(
                &examiner.rounded_inputs(&fit),
                &[Operands::FACTORS, Operands::ALL],
                &fit,
            )?
        {
            return Ok(vec![candidate]);
        }
        let direction = Direction::of(subject)
            .filter(|&direction| direction == Direction::Truncated || !fit.holds());
        if let Some(direction) = direction
            && subject.admits(Hypothesis { directed: true, ..declared }, &fit)?
        {
            return Ok(vec![direction.diagnosis(subject).by(Support::Significant)]);
        }
        if !fit.holds() {
            return self.beyond_rounding(&fit);
        }
        let replayed = self.mostly_ordinary().and_then(|found| found.replayed.as_ref());
        let together = self.examiner.as_ref().map(|examiner| examiner.subtle_outliers(replayed));
        if let Some(together) = together.filter(|together| !together.holds()) {
            return self.beyond_rounding(&together);
        }
        let cause = match ordinary.filter(|found| found.explained(subject) >= 0.25) {
            Some(found) => found.cause(subject),
            None => advice::ordinary(subject).into(),
        };
        let mut declared = self.legal(cause, Support::Fits)?;
        declared.diagnosis.notes.extend(fit.unexamined_note());
        Ok([declared].into_iter().chain(self.despite_fitting(&fit)?).collect())
    }

    /// What beats the declared arithmetic, although each element is within its tolerance.
    fn despite_fitting(&self, fit: &Fit) -> Result<Option<Candidate>> {
        let subject = self.subject;
        if subject.outputs[1..].iter().any(|output| output.error.misrounded != Some(0)) {
            let cause = "the indices do not point at the values";
            let wrong = || Diagnosis::new(Verdict::Wrong, Basis::Proven, cause, advice::FIX);
            return Ok(Some(self.own_convention()?.unwrap_or_else(wrong).by(Support::Significant)));
        }
        let examiner = self.examiner.as_ref().filter(|_| self.mostly_ordinary().is_none());
        let Some(controls) = examiner.and_then(|examiner| examiner.controls(fit)) else {
            return Ok(None);
        };
        let narrow = self.found.as_ref().filter(|_| self.narrow.is_some());
        if let Some(found) = narrow.filter(|found| found.explained(subject) >= CONVINCING)
            && controls.are_exceeded()
        {
            let Candidate { diagnosis, support } = self.witnessed(found)?;
            let diagnosis = super::decision::decide(vec![diagnosis.by(support)]);
            return Ok(Some(diagnosis.by(Support::Significant)));
        }
        Ok(controls.mistake().filter(|_| !subject.is_packed).map(|mistake| {
            let cause = format!("{mistake}; each error is small, but no rounding has this pattern");
            Diagnosis::new(Verdict::Wrong, Basis::Statistical, cause, advice::FIX)
                .by(Support::Significant)
        }))
    }

    /// The candidates for a result that its declared arithmetic does not explain.
    fn beyond_rounding(&self, fit: &Fit) -> Result<Vec<Candidate>> {
        let subject = self.subject;
        if let Some(found) = self.found.as_ref().filter(|found| found.matched == 1.0) {
            return Ok(vec![self.witnessed(found)?]);
        }
        let mut candidates: Vec<Candidate> = self.innocent(fit)?.into_iter().collect();
        if candidates.iter().any(|candidate| candidate.support > Support::Widened) {
            return Ok(candidates);
        }
        // A packed problem has other rows and another k, so a fault's name there would mislead.
        let defined = subject.graph().and_then(|graph| expression::mistake(subject, graph, fit));
        let fault = || self.examiner.as_ref().filter(|_| !subject.is_packed)?.fault(fit);
        let mistake = defined.or_else(|| Some([fault()?, advice::FIX.into()]));
        let mut wrong = verdict::wrong(subject, fit, mistake);
        wrong.diagnosis.notes.extend(self.mostly_ordinary().map(|found| {
            let (count, how) = (
                found.matched * subject.main().result.len() as f64,
                replay::describe(subject, &found.recipe),
            );
            format!("{count:.0} elements are reproduced bit for bit by {how}.")
        }));
        if let Some(examiner) = self.examiner.as_ref().filter(|_| self.mostly_ordinary().is_none())
        {
            if let Some(candidate) = self.beyond_narrow_inputs(examiner, fit)? {
                return Ok(vec![candidate]);
            }
            candidates.extend(self.doubt(examiner, fit, wrong.support)?);
        }
        candidates.push(wrong);
        Ok(candidates)
    }

    /// The mildest convention or loss of precision that every element fits.
    fn innocent(&self, fit: &Fit) -> Result<Option<Candidate>> {
        let subject = self.subject;
        let is_float = subject.main().result.format().is_some();
        // Any looser hypothesis would hold for elements that are each within tolerance.
        if is_float
            && !fit.is_subtle
            && let Some((cause, next_step)) = departures::convention(subject, fit)?
        {
            return Ok(Some(
                Diagnosis::new(Verdict::Convention, Basis::Statistical, cause, next_step)
                    .by(Support::Fits),
            ));
        }
        let narrow = |format: Format, cause: String| {
            Diagnosis::new(
                Verdict::ReducedPrecision,
                Basis::Statistical,
                cause,
                advice::for_narrow(subject, format, false),
            )
        };
        if is_float
            && self.mostly_ordinary().is_none()
            && let Some(format) = departures::narrow_storage(subject, fit)?
        {
            let cause = advice::held_by(format);
            let support = if subject.main().result.len() < FEW {
                Support::Widened
            } else {
                Support::Significant
            };
            return Ok(Some(narrow(format, cause).by(support)));
        }
        let (mut usual, format) = (subject.as_declared(), subject.declared.accumulator());
        usual.arithmetic.accumulator = format;
        if format.precision() < subject.accumulator().precision() && subject.admits(usual, fit)? {
            return Ok(Some(narrow(format, format!("sums in {format}")).by(Support::Fits)));
        }
        if let Some(convention) = self.own_convention()? {
            return Ok(Some(convention.by(Support::Fits)));
        }
        if self.examiner.as_ref().is_some_and(|examiner| examiner.splits_factors(fit)) {
            let cause = "bf16x3: each factor is split into two bf16 parts, and the product of the lesser parts is left out";
            let next_step = "ask for full precision: precision=\"highest\" in JAX, torch.set_float32_matmul_precision(\"highest\").";
            return Ok(Some(
                Diagnosis::new(Verdict::ReducedPrecision, Basis::Statistical, cause, next_step)
                    .by(Support::Significant),
            ));
        }
        // Errors that are many tolerances, and that one exact prediction takes away, are evidence.
        // Where rounding was asked for, none is needed.
        let declared = subject.input_rounding(subject.standard);
        let is_evidence = self.examiner.is_none() || !fit.is_subtle && fit.count() >= FEW;
        let others = input_roundings(subject.declared).filter(|_| is_float && is_evidence);
        for rounding in declared.into_iter().chain(others) {
            let choices = match (&self.examiner, declared == Some(rounding)) {
                (None, _) => &Operands::EVERY[..1],
                (_, true) => &Operands::EVERY[..],
                // The examiner has weighed the rounding of both factors already.
                (_, false) => &Operands::EVERY[1..],
            };
            if let Some(candidate) = self.narrow_inputs(&[rounding], choices, fit)? {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    /// An unusual recipe that gives the bits, where there are few different results.
    fn witnessed(&self, found: &ReplayMatch) -> Result<Candidate> {
        let (subject, result) = (self.subject, &self.subject.main().result);
        // There are so many ways to split a sum that one of them may hit a lone wrong value, and
        // a small slip in 16-bit data may land on the value that the other 16-bit format gives.
        let is_far_fetched = found.recipe.partials.is_some() && result.len() < 4
            || subject.declared.bytes() == 2 && found.recipe.round_inputs.is_some();
        if is_far_fetched && self.narrow.is_some() {
            return Ok(self.replayed(found)?.by(Support::Widened));
        }
        let caution = match Magnitudes::of_tensor(result) {
            Magnitudes { greatest: 0.0, .. } => {
                Some("The result is all zeros, as one that was never written would be too.")
            }
            _ => self.narrow.map(|_| "A bug could give these few values too."),
        };
        Ok(self.replayed(found)?.noting(caution.map(String::from)).by(Support::Fits))
    }

    /// The candidate where rounded inputs explain nearly all the outliers, and cannot give the rest.
    fn beyond_narrow_inputs(&self, examiner: &Examiner, fit: &Fit) -> Result<Option<Candidate>> {
        /// A fault on top is taken to be this much rarer than what the rounding explains.
        const RARITY: usize = 16;
        let (subject, roundings) = (self.subject, examiner.rounded_inputs(fit));
        let [best, others @ ..] = &roundings[..] else { return Ok(None) };
        let rest = subject.fit(
            subject.with_rounded_inputs(*best, Operands::FACTORS),
            None,
            Extent::EveryOutlier,
        )?;
        // The sample may have missed the few inputs that tell two roundings apart.
        for other in others {
            if let Some(candidate) = self.narrow_inputs(&[*other], &Operands::EVERY[..2], &rest)? {
                return Ok(Some(candidate));
            }
        }
        Ok((rest.proven && RARITY * rest.count() <= fit.count()).then(|| {
            let note = format!(
                "The other elements follow inputs {} {}.",
                advice::how_rounded(*best),
                best.format
            );
            let diagnosis = verdict::wrong(subject, &rest, None).diagnosis;
            Diagnosis { basis: Some(Basis::Statistical), ..diagnosis }
                .noting([note])
                .by(Support::Significant)
        }))
    }

    /// Other arithmetic that the result fits without that being evidence for it. Truncation and
    /// short sums look like a named fault, and so tie with one.
    fn doubt(&self, examiner: &Examiner, fit: &Fit, fault: Support) -> Result<Option<Candidate>> {
        const FP8: &str = "the short sums of an fp8 tensor core in an order that was not found";
        let candidate = |verdict, cause: String, next_step: &str, support: Support| {
            Some(
                Diagnosis::new(verdict, Basis::Statistical, cause, next_step)
                    .by(support.max(Support::Widened)),
            )
        };
        let narrow = |cause: String, support| {
            candidate(Verdict::ReducedPrecision, cause, advice::WIDER_OUTPUT, support)
        };
        Ok(if let Some(format) = examiner.truncation_doubt(fit)? {
            narrow(format!("narrow inputs, such as {format}"), fault)
        } else if examiner.fits_fp8_cores(fit)? {
            narrow(FP8.into(), fault)
        } else if fault > Support::Widened {
            None
        } else if !fit.is_subtle && departures::flushed(self.subject, fit, Flushing::Steps)? {
            let cause = "flushed subnormals, as the values are near underflow".into();
            candidate(
                Verdict::Convention,
                cause,
                "scale the inputs up, away from underflow.",
                fault,
            )
        } else if let Some(algorithm) = examiner.other_algorithm(fit)? {
            Some(self.legal(
                algorithm.summary.into(),
                if algorithm.is_usual { Support::Fits } else { Support::Widened },
            )?)
        } else {
            examiner.narrow_doubt(fit)?.and_then(|cause| narrow(cause, fault))
        })
    }

    /// What a recipe's formats and flushing allow, in any order.
    fn hypothesis_of(&self, ReplayMatch { recipe, .. }: &ReplayMatch) -> Hypothesis {
        let subject = self.subject;
        let rounded = |rounding| subject.with_rounded_inputs(rounding, Operands::FACTORS);
        let mut hypothesis =
            subject.input_rounding(recipe).map_or_else(|| subject.as_declared(), rounded);
        let Recipe { accumulate, partials, combine_in, .. } = *recipe;
        let sums = &mut hypothesis.arithmetic.accumulator;
        *sums =
            [accumulate, partials, combine_in].into_iter().flatten().fold(*sums, Format::narrower);
        hypothesis.truncating &= *sums == Format::F32;
        hypothesis.flushing =
            if recipe.subnormals.is_some() { Flushing::Steps } else { Flushing::Nothing };
        hypothesis
    }

    /// Confirms on every element that one of these choices of operands was rounded in the first of
    /// these ways.
    fn narrow_inputs(
        &self,
        likeliest_first: &[InputRounding],
        choices: &[Operands],
        fit: &Fit,
    ) -> Result<Option<Candidate>> {
        let subject = self.subject;
        let Some(&best) = likeliest_first.first() else { return Ok(None) };
        // Eight bits overflow on ordinary numbers, so a NaN alone is no sign of them.
        let error = &subject.main().error;
        if best.format.bytes() == 1
            && error.nan_mismatches > 0
            && error.relative_rms.0 <= subject.output().epsilon()
        {
            return Ok(None);
        }
        let mut chosen = None;
        for &operands in choices.iter().filter(|operands| operands.apply_to(subject)) {
            let hypothesis = subject.with_rounded_inputs(best, operands);
            // Only a tensor core truncates, and it reads both factors alike.
            let truncating = if operands.has_factors() {
                hypothesis.truncating
            } else {
                subject.as_declared().truncating
            };
            if chosen.is_none() && subject.admits(Hypothesis { truncating, ..hypothesis }, fit)? {
                chosen = Some(hypothesis.reading);
            }
        }
        let Some(InputReading::Rounded(_, operands)) = chosen else { return Ok(None) };
        let mut names: Vec<_> =
            likeliest_first.iter().map(|rounding| rounding.format.name()).collect();
        names.dedup();
        let cause = format!(
            "{} {} {}",
            operands.name(subject),
            advice::how_rounded(best),
            names.join(" or ")
        );
        let allowed = subject.input_rounding(subject.standard).map(|rounding| rounding.format);
        if allowed.is_some_and(|allowed| allowed.precision() <= best.format.precision()) {
            return self
                .legal(format!("{cause}, as declared").into(), Support::Significant)
                .map(Some);
        }
        let next_step = advice::for_narrow(subject, best.format, true);
        Ok(Some(
            Diagnosis::new(Verdict::ReducedPrecision, Basis::Statistical, cause, next_step)
                .by(Support::Significant),
        ))
    }

    /// The first of the operation's own conventions to fit.
    fn own_convention(&self) -> Result<Option<Diagnosis>> {
        for explanation in self.subject.op.explanations(self.subject.evidence()) {
            if (explanation.fits)()? {
                let (cause, next_step) = (explanation.summary, explanation.next_step);
                return Ok(Some(Diagnosis::new(
                    Verdict::Convention,
                    Basis::Statistical,
                    cause,
                    next_step,
                )));
            }
        }
        Ok(None)
    }
}
