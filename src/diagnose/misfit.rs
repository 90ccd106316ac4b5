//! The verdict on a result that its declared arithmetic does not explain.

use crate::error::Result;
use crate::measure;
use crate::number::Format;
use crate::op::{Departure, lookalikes};
use crate::recipe::Magnitudes;

use super::fit::{Extent, Fit};
use super::hypothesis::Flushing;
use super::replay::{self, Match};
use super::subject::Origin;
use super::verdict::Inquiry;
use super::{Basis, Diagnosis, Verdict, advice, departures};

impl Inquiry<'_> {
    /// Tries each innocent explanation, the mildest first, before calling the result wrong.
    pub(super) fn misfit(&self, fit: &Fit) -> Result<Diagnosis> {
        let subject = self.subject;
        if let Some(found) = self.found.as_ref().filter(|found| found.matched == 1.0) {
            return self.witnessed(found);
        }
        // Most elements are proven to be ordinary arithmetic, so the rest are not narrow.
        let mostly_ordinary = self.convincing().filter(|_| self.is_ordinary());
        let is_float = subject.main().result.format().is_some();
        // Any looser hypothesis would hold for elements that are each within tolerance.
        if is_float
            && !fit.is_subtle
            && let Some(convention) = self.convention(fit)?
        {
            return Ok(convention);
        }
        if is_float
            && mostly_ordinary.is_none()
            && let Some(format) = departures::narrow_storage(subject, fit)?
        {
            // In a layer, cancellation or a mistake may leave few bits too.
            let rival = subject.is_layer().then(|| self.explanation()).transpose()?.flatten();
            return Ok(match rival {
                Some(rival) if rival.departure != Departure::ReducedPrecision => rival.into(),
                _ => {
                    let cause = format!("computed or stored in {format}");
                    self.narrow_sums(format, format!("{cause}: every value fits that format"))
                }
            });
        }
        let mut usual = subject.as_declared();
        usual.arithmetic.accumulator = subject.declared.accumulator();
        let format = usual.arithmetic.accumulator;
        if format.precision() < subject.accumulator().precision() && subject.admits(usual, fit)? {
            return Ok(self.narrow_sums(format, format!("sums in {format}")));
        }
        if let Some(explanation) = self.explanation()? {
            return Ok(explanation.into());
        }
        // A product's examiner and a layer's own explanations have tried these already.
        if is_float && self.examiner.is_none() && !subject.is_layer() {
            for rounding in lookalikes::input_roundings(subject.declared) {
                if let Some(diagnosis) = self.narrow_inputs(&[rounding], fit)? {
                    return Ok(diagnosis);
                }
            }
        }
        if mostly_ordinary.is_none()
            && let Some(diagnosis) = self.beyond_narrow_inputs(fit)?
        {
            return Ok(diagnosis);
        }
        let fault = self.examiner.as_ref().and_then(|examiner| examiner.fault(fit));
        if mostly_ordinary.is_none()
            && let Some(doubt) = self.doubt(fit, fault.is_some())?
        {
            return Ok(Diagnosis::undecided(doubt));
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
        let place = self.locate(fit);
        // A packed problem has other rows and another k, so a fault's name there would mislead.
        let fault = fault.filter(|_| !subject.is_packed);
        let cause = fault.map_or_else(|| place.clone(), |fault| format!("{fault}; {place}"));
        Ok(Diagnosis::new(Verdict::Wrong, basis, cause, advice::FIX).noting(rest).noting(device))
    }

    /// The verdict where an unusual recipe gives the bits, but there are few different results.
    pub(super) fn witnessed(&self, found: &Match) -> Result<Diagnosis> {
        let (subject, result) = (self.subject, &self.subject.main().result);
        // There are so many ways to split a sum that one of them may hit a lone wrong value, and
        // a small slip in 16-bit data may land on the value that the other 16-bit format gives.
        let is_far_fetched = found.recipe.partials.is_some() && result.len() < 4
            || subject.declared.bytes() == 2 && found.recipe.round_inputs.is_some();
        if is_far_fetched && self.narrow.is_some() {
            let mut cause = found.cause(subject);
            cause.summary = format!("not rounding: a bug, or {}", cause.summary);
            return Ok(Diagnosis::undecided(cause));
        }
        let caution = match Magnitudes::of_tensor(result) {
            Magnitudes { greatest: 0.0, .. } => {
                Some("The result is all zeros, as one that was never written would be too.")
            }
            _ if self.narrow.is_some() => {
                Some("With so few different results, a bug could give the same bits.")
            }
            _ => None,
        };
        Ok(self.replayed(found)?.noting(caution.map(String::from)))
    }

    /// The verdict where rounded inputs explain nearly all the outliers, and cannot give the rest.
    fn beyond_narrow_inputs(&self, fit: &Fit) -> Result<Option<Diagnosis>> {
        const RARITY: usize = 16;
        let subject = self.subject;
        let roundings = self.examiner.as_ref().map(|examiner| examiner.rounded_inputs(fit));
        let Some([best, others @ ..]) = roundings.as_deref() else { return Ok(None) };
        let rest = subject.fit(subject.with_rounded_inputs(*best), None, Extent::EveryOutlier)?;
        // The sample may have missed the few inputs that tell two roundings apart.
        for other in others {
            if let Some(diagnosis) = self.narrow_inputs(&[*other], &rest)? {
                return Ok(Some(diagnosis));
            }
        }
        Ok((rest.proven && RARITY * rest.count() <= fit.count()).then(|| {
            let how = lookalikes::how_rounded(*best);
            let note = format!("The other elements follow {how} {}.", best.format);
            let cause = self.locate(&rest);
            Diagnosis::new(Verdict::Wrong, Basis::Statistical, cause, advice::FIX).noting([note])
        }))
    }

    fn narrow_sums(&self, format: Format, cause: String) -> Diagnosis {
        let next_step = advice::for_narrow(self.subject, format, false);
        Diagnosis::new(Verdict::ReducedPrecision, Basis::Statistical, cause, next_step)
    }

    fn convention(&self, fit: &Fit) -> Result<Option<Diagnosis>> {
        let subject = self.subject;
        let (cause, next_step) = if departures::skipped_zeros(subject, fit)? {
            ("zeros skipped, so that they make no NaN", advice::UNSTORED)
        } else if departures::saturated(subject, fit)? {
            ("overflow saturates at the largest finite number", advice::SATURATION)
        } else if departures::flushed(subject, fit, Flushing::Output)? {
            ("subnormals flushed to zero", advice::FLUSHING)
        } else {
            return Ok(None);
        };
        Ok(Some(Diagnosis::new(Verdict::Convention, Basis::Statistical, cause, next_step)))
    }

    /// An innocent explanation that can be neither shown nor ruled out, in a phrase.
    fn doubt(&self, fit: &Fit, fault_fits: bool) -> Result<Option<String>> {
        const FP8: &str =
            "the short sums of an fp8 tensor core in an order that was not found, or a bug";
        const FLUSHED: &str =
            "not plain rounding: flushed subnormals or a bug, as the values are near underflow";
        let Some(examiner) = &self.examiner else { return Ok(None) };
        Ok(if let Some(format) = examiner.truncation_doubt(fit)? {
            Some(format!("not rounding: narrow inputs, such as {format}, or a bug"))
        } else if examiner.fits_fp8_cores(fit)? {
            Some(FP8.into())
        } else if fault_fits {
            None
        } else if !fit.is_subtle && departures::flushed(self.subject, fit, Flushing::Steps)? {
            Some(FLUSHED.into())
        } else {
            examiner.narrow_doubt(fit)?.map(|narrow| format!("not rounding: {narrow} or a bug"))
        })
    }

    /// How many outliers there are, and where.
    fn locate(&self, fit: &Fit) -> String {
        let (own, support, count) =
            (&self.subject.main().result, self.subject.support, fit.count());
        let result = &support.map_or_else(|| own.clone(), |support| support.unpack(own));
        let len = result.len();
        if len == 1 {
            return "the result is beyond rounding".into();
        }
        let mark = |start: usize, out: &mut [bool]| {
            out.copy_from_slice(&fit.marks()[start..][..out.len()]);
        };
        let location = match support {
            Some(support) => {
                let indices: Vec<usize> = fit.outliers().map(|at| support.index(at)).collect();
                measure::locate_at(&indices, result)
            }
            None => measure::locate(result.shape(), &mark, Some(result)),
        };
        let place = location.map_or(String::new(), |location| {
            let is_most = !location.patterned && len >= 100 && (len / 10 * 9..len).contains(&count);
            format!(", {}", if is_most { "nearly everywhere" } else { &location.place })
        });
        let verb = if count == 1 { "is" } else { "are" };
        format!("{count} of {len} elements {verb} beyond rounding{place}")
    }
}
