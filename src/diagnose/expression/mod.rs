//! The candidates for any expression. docs/method.md gives the reasons for each step.
//!
//! Every element is screened against the errors that a model of rounding expects, and the suspects
//! are examined in reverse mode. The model is the tightest that the bulk of the result allows. Other
//! formulas and conventions may then excuse the elements that they predict, and a sample is searched
//! for a narrower format or a mistake that explains the errors better.

mod departures;
mod excuses;
mod ladder;
mod sample;
mod screen;

use crate::error::Result;
use crate::expression::{Edit, Graph, Model, Tile};
use crate::number::Format;
use crate::tensor::Tensor;

use super::decision::{Candidate, Support, decide};
use super::direction::Direction;
use super::fit::Fit;
use super::subject::FEW;
use super::subject::{Measured, Subject};
use super::verdict::{self, Accuracy};
use super::{Basis, Diagnosis, Verdict, advice, replay};

pub use excuses::defined_part;
use sample::TileSample;
use screen::Screened;

/// Errors whose root mean square is under this share of their radii leave nothing to explain. Those
/// of one running sum come to 0.22, and those of tree sums and good functions to far less.
const UNREMARKABLE: f64 = 0.12;

/// The most work, in passes over an element, whose every step is kept in memory at once.
const VAST: f64 = 2e7;

/// What a note says of the elements that [`defined_part`] replaces.
pub const LEFT_OUT: &str = "left out of the verdict and the error figures";

/// A way to compute an expression, with the roundings that it may make.
#[derive(Clone)]
struct Supposition {
    graph: Graph,
    model: Model,
    edits: Vec<(usize, Edit)>,
}

/// A result under examination.
#[derive(Clone, Copy)]
struct Examination<'a> {
    subject: &'a Subject<'a>,
    result: &'a Tensor,
    output: Format,
    /// The ULPs that the last rounding may err by.
    last_rounding: f64,
}

/// The legal arithmetic that accounts for most of a result.
struct Standard {
    supposition: Supposition,
    /// The elements that it leaves unexplained.
    fit: Fit,
    /// The other formulas and conventions that it needs: their verdicts, words and remedies.
    excuses: Vec<(Verdict, [String; 2])>,
    /// Where it needs another formula, the standard without any.
    unexcused: Option<Box<Standard>>,
}

pub fn candidates(subject: &Subject, graph: &Graph) -> Result<Vec<Candidate>> {
    let examination = Examination::new(subject);
    let tightest = examination.tightest(graph);
    let screened = examination.screen(&tightest, None);
    if screened.inaccurate_rows > 0
        && let Some((result, hidden, [summary, next_step])) = defined_part(subject)
    {
        let error = crate::measure::error(&result, &subject.main().reference);
        let outputs = [Measured { result, error, ..subject.main().clone() }];
        let rest = Subject { outputs: &outputs, origin: super::Origin::Unknown, ..*subject };
        let examination = Examination::new(&rest);
        let diagnosis =
            decide(examination.candidates(tightest.clone(), &examination.screen(&tightest, None))?);
        let note = format!("{hidden} elements are {LEFT_OUT}: {summary}.");
        let diagnosis = match diagnosis.verdict {
            Some(Verdict::Rounding) => {
                Diagnosis::new(Verdict::Convention, Basis::Statistical, summary, next_step)
            }
            _ => diagnosis,
        };
        return Ok(vec![diagnosis.noting([note]).by(Support::Fits)]);
    }
    examination.candidates(tightest, &screened)
}

/// The usual mistake of a definition that gives these outliers, and what to do about it.
pub fn mistake(subject: &Subject, graph: &Graph, fit: &Fit) -> Option<[String; 2]> {
    let examination = Examination::new(subject);
    let standard = examination.loosest(examination.tightest(graph));
    let sample = TileSample::of_outliers(&examination, &standard, fit);
    let found = departures::defined_mistakes(&examination, &sample, &standard);
    departures::explaining(&examination, &sample, &standard, found).map(|departure| departure.words)
}

impl<'a> Examination<'a> {
    fn new(subject: &'a Subject<'a>) -> Self {
        let last_rounding = if subject.is_directed() { 1.0 } else { 0.5 };
        Self { subject, result: &subject.main().result, output: subject.output(), last_rounding }
    }

    /// The work of one element of the result.
    fn work_each(&self, graph: &Graph) -> f64 {
        graph.work(&Tile::at(self.result.len() - 1, graph.shape()))
    }

    /// `screened` is the result against `tightest`.
    fn candidates(&self, tightest: Supposition, screened: &Screened) -> Result<Vec<Candidate>> {
        let subject = self.subject;
        let replayed = || -> Result<Option<Candidate>> {
            let Some(found) = replay::find(subject)? else { return Ok(None) };
            let diagnosis =
                verdict::replayed(subject, &found, || Ok(self.accuracy(&tightest, screened)))?;
            let is_narrow = diagnosis.verdict == Some(Verdict::ReducedPrecision);
            Ok(Some(diagnosis.by(if is_narrow && !found.decisive {
                Support::Widened
            } else {
                Support::Replayed
            })))
        };
        let replays_first = subject.names_cause || subject.known_recipe().is_some();
        let mut candidates: Vec<Candidate> =
            if replays_first { replayed()? } else { None }.into_iter().collect();
        // A narrow recipe may only stand in for storing, which the declared formats allow.
        let is_settled = |candidate: &Candidate| {
            let is_narrow = candidate.diagnosis.verdict == Some(Verdict::ReducedPrecision);
            candidate.support == Support::Replayed && !is_narrow
        };
        if candidates.iter().any(is_settled) {
            return Ok(candidates);
        }
        let weighed = self.weighed(&tightest, screened);
        if decide(weighed.clone()).passes() {
            return Ok(weighed);
        }
        candidates.extend(if replays_first { None } else { replayed()? });
        Ok([candidates, weighed].concat())
    }

    /// The candidates that rest on the error model.
    fn weighed(&self, tightest: &Supposition, screened: &Screened) -> Vec<Candidate> {
        let subject = self.subject;
        let standard = self.standard(tightest, screened);
        let (fit, supposition) = (&standard.fit, &standard.supposition);
        // A formula only allows errors, so a departure that predicts them is better supported.
        if let Some(declared) = standard.unexcused.as_deref().filter(|_| fit.holds()) {
            let sample = TileSample::of_outliers(self, &declared.supposition, &declared.fit);
            let rivals = departures::predicting(self, &sample, declared);
            if !rivals.is_empty() {
                return rivals;
            }
        }
        // A few elements that fit can show no pattern.
        let is_plain =
            screened.suspects.is_empty() && screened.size < UNREMARKABLE || self.result.len() < FEW;
        if fit.holds() && is_plain {
            return vec![self.legal(&standard, tightest, screened, None)];
        } else if self.work_each(&tightest.graph) > VAST {
            return vec![if fit.holds() {
                self.legal(&standard, tightest, screened, None)
            } else {
                verdict::wrong(subject, fit, None)
            }];
        }
        let sample = match fit.holds() {
            true => TileSample::spread(self, supposition, 1),
            false => TileSample::of_outliers(self, supposition, fit),
        };
        let stored = std::cell::LazyCell::new(|| ladder::stored_steps(&sample, supposition));
        // Two roundings in a row look stochastic, and one that a row shares can look like truncation.
        let is_evident = |&direction: &Direction| {
            (direction == Direction::Truncated || !fit.holds()) && stored.is_none()
        };
        if let Some(direction) = Direction::of(subject).filter(is_evident) {
            let directed = Self { last_rounding: 1.0, ..*self };
            if directed.standard(tightest, &directed.screen(tightest, None)).fit.holds() {
                return vec![direction.diagnosis(subject).by(Support::Significant)];
            }
        }
        let has_products = || !supposition.graph.affine_in_products().is_empty();
        if fit.holds()
            && standard.excuses.is_empty()
            && has_products()
            && let Some(stored) = stored.as_ref()
            && let Some(settled) = ladder::settled(&sample, supposition, stored)
        {
            let fit = self.fit(&self.loosened(&settled), None);
            if !fit.holds() {
                return vec![verdict::wrong(subject, &fit, None)];
            }
        }
        let mut candidates = departures::candidates(self, &sample, &standard, || stored.is_some());
        if fit.holds() && candidates.is_empty() {
            let is_named =
                subject.names_cause && sample.beyond(&sample.trial(supposition).residuals) >= 16;
            let words = is_named
                .then(|| ladder::describe_stored(&supposition.graph, stored.as_ref()?))
                .flatten();
            let mut legal = self.legal(&standard, tightest, screened, words);
            // Ruined rows that storing only allows, and does not predict, may as well be a bug.
            if legal.diagnosis.verdict == Some(Verdict::Unstable)
                && standard.excuses.is_empty()
                && supposition.model.storage != supposition.model.accumulator
                && stored.is_none()
            {
                let cause = format!("steps stored in {}", supposition.model.storage);
                (legal.diagnosis.cause, legal.support) = (Some(cause.into()), Support::Widened);
            }
            candidates.push(legal);
        }
        candidates
    }

    /// The candidate for a result that its standard explains.
    fn legal(
        &self,
        standard: &Standard,
        tightest: &Supposition,
        screened: &Screened,
        stored: Option<String>,
    ) -> Candidate {
        let (subject, excuses) = (self.subject, &standard.excuses);
        let phrases = excuses.iter().map(|(_, [summary, _])| summary.clone());
        let phrases: Vec<String> =
            phrases.chain(ladder::declared_roundings(tightest)).chain(stored).collect();
        let cause =
            if phrases.is_empty() { advice::ordinary(subject).into() } else { phrases.join("; ") };
        let remedy = |verdict| {
            excuses.iter().find(|excuse| excuse.0 == verdict).map(|(_, [_, remedy])| &**remedy)
        };
        let diagnosis = match remedy(Verdict::Convention) {
            // What a convention loses is not the algorithm's doing.
            Some(remedy)
                if excuses.iter().all(|excuse| excuse.0 == Verdict::Convention)
                    || screened.ruined_rows == 0 =>
            {
                Diagnosis::new(Verdict::Convention, Basis::Statistical, cause, remedy)
            }
            _ => {
                let mut accuracy = self.accuracy(tightest, screened);
                // Some of many sums are bound to cancel, and stored terms then show.
                if excuses.is_empty() && screened.ruined_rows == screened.cancelled_rows {
                    accuracy.instability = None;
                }
                verdict::legal(
                    subject,
                    accuracy,
                    Basis::Statistical,
                    cause.into(),
                    remedy(Verdict::Rounding),
                )
            }
        };
        diagnosis.noting(standard.fit.unexamined_note()).by(Support::Fits)
    }

    fn accuracy(&self, tightest: &Supposition, screened: &Screened) -> Accuracy {
        let (error, ruined) = (&self.subject.main().error, screened.ruined_rows);
        let instability = (ruined > 0).then(|| match error.nan_mismatches + error.inf_mismatches {
            0 => format!(
                "{ruined} of its {} rows lose over half their digits, where a standard algorithm in the \
                 same formats has 100 times less error.",
                screened.rows
            ),
            lost => advice::not_finite(lost),
        });
        let largest =
            || self.tolerance(&self.loosest(tightest.clone()), screened.widest.1, f64::INFINITY).1;
        let is_wanted = self.subject.names_cause && self.work_each(&tightest.graph) < VAST / 10.0;
        let largest = is_wanted.then(largest).filter(|largest| largest.is_finite());
        Accuracy {
            instability,
            largest: largest.unwrap_or(2.0 * screened.widest.0),
            typical: Some(screened.typical),
        }
    }
}
