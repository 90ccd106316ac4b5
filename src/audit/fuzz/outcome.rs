//! What was seen in one trial, and what it amounts to.

use std::mem::{Discriminant, discriminant};

use crate::diagnose::{self, Basis, Diagnosis, Verdict};
use crate::error::Error;
use crate::report::{Case, Variant};

/// What running one trial showed.
pub enum Observation {
    /// The reference has no answer for such inputs, as when a window is longer than its signal.
    Refused(Error),
    /// The kernel did what none may, whatever its result.
    Misbehaved(Fault),
    /// Its result was judged.
    Judged {
        /// For each run that gave other bits, a case for each output.
        runs: Vec<Vec<Case>>,
        /// Whether the call before, on other inputs, gave the same bits.
        is_stale: bool,
    },
}

/// What a kernel may not do.
#[derive(Debug, Clone)]
pub enum Fault {
    /// It gave no result that could be judged, for this reason.
    Failed(String),
    /// It changed the input of this name.
    ChangedInput(String),
    /// It wrote between or after the elements of the input of this name.
    WroteOutside(String),
    /// It wrote over the result of an earlier call.
    OverwroteResult,
}

/// A trial's cases, with the worst that they show.
pub(super) struct FuzzFinding {
    pub cases: Vec<Case>,
    /// The diagnosis of its worst output.
    pub worst: Diagnosis,
    pub passed: bool,
    fault: Option<Discriminant<Fault>>,
}

/// A variant that is expected to fail at the scenario's sizes may well pass at others.
fn passes(variant: &Variant) -> bool {
    let worst_expected = variant.expect.iter().flatten().max().copied();
    let verdict = variant.diagnosis.verdict;
    variant.passed || verdict.is_some_and(|it| it.passes(None)) && verdict < worst_expected
}

impl FuzzFinding {
    /// The worst of a trial's runs.
    pub fn judged(runs: Vec<Vec<Case>>, is_stale: bool) -> Self {
        let mut runs: Vec<Self> = runs.into_iter().map(|cases| Self::of(cases, None)).collect();
        let diagnoses: Vec<_> = runs.iter().map(|run| &run.worst).collect();
        let varies = (runs.len() > 1).then(|| match diagnose::reordering_or_race(&diagnoses) {
            Some(finding) => {
                format!("Its results vary between runs on the same inputs: {finding}.")
            }
            None => "Its results vary between runs on the same inputs.".into(),
        });
        runs.sort_by_key(|run| (!run.passed, run.worst.verdict));
        let mut worst = runs.pop().expect("there was a run");
        // NaNs have the same bits whatever the inputs were.
        let mut errors = worst.cases.iter().flat_map(|it| &it.variants).flat_map(|it| &it.error);
        let has_nans = errors.any(|error| error.nan_mismatches > 0);
        let stale = (is_stale && !worst.passed && !has_nans).then(|| {
            "It gave the same bits as for the inputs before, as a stale buffer would.".into()
        });
        worst.cases[0].notes.extend(varies.into_iter().chain(stale));
        worst
    }

    /// The case of a kernel that misbehaved.
    pub fn misbehaved(fault: &Fault) -> Self {
        let (cause, next_step) = match fault {
            Fault::Failed(reason) => (
                format!("it fails: {}", reason.lines().next().unwrap_or_default()),
                "if it is not meant for such inputs, hold the sizes, values or layouts to those \
                 that it takes.",
            ),
            Fault::ChangedInput(input) => (
                format!("it changes its input {input}"),
                "if it is meant to work in place, fuzz a function that gives it a copy.",
            ),
            Fault::WroteOutside(input) => (
                format!("it writes outside its input {input}"),
                "look at the masks and strides of its stores.",
            ),
            Fault::OverwroteResult => (
                "it overwrites the result of the call before, which is then stale".into(),
                "if it is meant to reuse a buffer, fuzz a function that copies its result.",
            ),
        };
        let details = match fault {
            Fault::Failed(reason) => reason.lines().skip(1).map(|it| it.trim().into()).collect(),
            _ => Vec::new(),
        };
        let diagnosis = Diagnosis {
            verdict: Some(Verdict::Wrong),
            basis: Some(Basis::Proven),
            cause: Some(cause.into()),
            notes: details,
            next_step: Some(next_step.into()),
            ..Diagnosis::default()
        };
        let variant = Variant { diagnosis, ..Variant::of_file("result") };
        let mut case = Case { checked: true, variants: vec![variant], ..Case::default() };
        case.summary = case.summarise();
        Self::of(vec![case], Some(discriminant(fault)))
    }

    fn of(cases: Vec<Case>, fault: Option<Discriminant<Fault>>) -> Self {
        let variants = cases.iter().flat_map(|case| &case.variants);
        let worst = variants.max_by_key(|variant| (!passes(variant), variant.diagnosis.verdict));
        let worst = worst.expect("a case has a variant");
        Self { worst: worst.diagnosis.clone(), passed: passes(worst), cases, fault }
    }

    /// Whether this fails in the way that `other` does.
    pub fn fails_like(&self, other: &Self) -> bool {
        !self.passed && (self.worst.verdict, self.fault) == (other.worst.verdict, other.fault)
    }
}
