//! What makes a case fail besides its verdicts: the scenario's limits, and `--fail-on`.

use std::fmt;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::diagnose::Verdict;
use crate::measure::Diff;
use crate::measure::words::{counted, grouped, listed, significant};
use crate::scenario::{self, Limits};

use super::{Case, Report, Status};

/// Something that is to fail a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailOn {
    /// This verdict or a worse one, and no milder.
    Verdict(Verdict),
    /// An optional variant that was skipped.
    Skipped,
    /// Two variants that differ in any value.
    Difference,
}

impl ValueEnum for FailOn {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::Verdict(Verdict::Rounding),
            Self::Verdict(Verdict::Convention),
            Self::Verdict(Verdict::Unstable),
            Self::Verdict(Verdict::ReducedPrecision),
            Self::Verdict(Verdict::Undecided),
            Self::Verdict(Verdict::Wrong),
            Self::Skipped,
            Self::Difference,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.to_string()))
    }
}

impl fmt::Display for FailOn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verdict(verdict) => verdict.fmt(f),
            Self::Skipped => f.pad("skipped"),
            Self::Difference => f.pad("difference"),
        }
    }
}

impl Report {
    /// Decides again what passes. A variant that states `expect` is held to that alone.
    pub(crate) fn fail_on(&mut self, conditions: &[FailOn]) {
        let verdicts = conditions.iter().filter_map(|condition| match condition {
            FailOn::Verdict(verdict) => Some(*verdict),
            _ => None,
        });
        let bar = verdicts.min();
        for case in &mut self.cases {
            let (mut refused, mut changed) = (Vec::new(), false);
            for variant in &mut case.variants {
                let passed = match (variant.status, variant.diagnosis.verdict.zip(bar)) {
                    (Status::Skipped, _) if conditions.contains(&FailOn::Skipped) => false,
                    (Status::Ran, Some((verdict, bar))) if variant.expect.is_none() => {
                        verdict < bar
                    }
                    _ => continue,
                };
                if variant.passed && !passed {
                    refused.push(format!("{} ({})", variant.name, variant.outcome()));
                }
                changed |= std::mem::replace(&mut variant.passed, passed) != passed;
            }
            if changed {
                case.passed = case.findings.is_empty() && case.variants.iter().all(|v| v.passed);
            }
            if !refused.is_empty() {
                case.summary += &format!(" --fail-on refuses {}.", listed(&refused));
            }
            let differences = case.pairs.iter().filter_map(|pair| {
                let indices = pair.indices_diff.as_ref().map_or(0, |diff| diff.differing);
                let count = pair.diff.differing.max(indices);
                (count > 0).then(|| {
                    format!(
                        "{} and {} differ in {}.",
                        pair.left,
                        pair.right,
                        counted(count, "element")
                    )
                })
            });
            if conditions.contains(&FailOn::Difference) {
                case.fail("--fail-on refuses any difference.", differences.collect());
            }
        }
        let skipped = conditions.contains(&FailOn::Skipped);
        self.cases.extend(self.watch.as_ref().and_then(|watch| watch.refusal(bar, skipped)));
        self.settle();
    }
}

impl Case {
    /// If there are findings, fails the case with them, and ends its summary with `sentence`.
    pub(crate) fn fail(&mut self, sentence: &str, findings: Vec<String>) {
        if !findings.is_empty() {
            self.passed = false;
            self.summary = format!("{} {sentence}", self.summary);
            self.findings.extend(findings);
        }
    }

    /// Fails the case for each limit of its scenario that it breaks.
    pub(crate) fn hold_to_limits(&mut self, scenario: &scenario::CaseSpec) {
        let mut findings = Vec::new();
        for (variant, asked) in self.variants.iter().zip(&scenario.variants) {
            let diffs = variant.error.iter().chain(&variant.indices_error);
            let inexact =
                |diff: &Diff| diff.misrounded.unwrap_or(diff.differing) + diff.zero_sign_mismatches;
            let broken = breaches(&asked.options.limits, diffs, inexact, "not correctly rounded");
            findings
                .extend(broken.map(|how| format!("{} breaks its limits: {how}.", variant.name)));
        }
        for asked in &scenario.pairs {
            let covered =
                self.pairs.iter().filter(|p| asked.covers(&p.left) && asked.covers(&p.right));
            for pair in covered {
                let diffs = std::iter::once(&pair.diff).chain(&pair.indices_diff);
                let unlike = |diff: &Diff| {
                    diff.differing + diff.zero_sign_mismatches + diff.nan_payload_mismatches
                };
                let broken = breaches(&asked.limits, diffs, unlike, "not bit-identical");
                let (left, right) = (&pair.left, &pair.right);
                findings.extend(
                    broken.map(|how| format!("{left} and {right} break their limits: {how}.")),
                );
            }
        }
        for variant in self.variants.iter().filter(|variant| variant.status == Status::Skipped) {
            if scenario.pairs.iter().any(|asked| asked.covers(&variant.name)) {
                let name = &variant.name;
                self.notes
                    .push(format!("{name} was skipped, so its pairs' limits were not checked."));
            }
        }
        self.fail("A limit is broken.", findings);
    }
}

/// How limits are broken, if they are. Those on size apply to the first output alone.
fn breaches<'a>(
    limits: &Limits,
    mut outputs: impl Iterator<Item = &'a Diff> + Clone,
    unlike: impl Fn(&Diff) -> u64,
    complaint: &str,
) -> Option<String> {
    let (unlike, first) = (outputs.clone().map(unlike).max()?, outputs.next()?);
    let mut broken = Vec::new();
    if limits.identical == Some(true) && unlike > 0 {
        broken.push(format!(
            "{} of {} {complaint}",
            grouped(unlike),
            counted(first.count, "element")
        ));
    }
    let non_finite = first.nan_mismatches + first.inf_mismatches;
    if non_finite > 0 && limits.against(first).next().is_some() {
        broken.push(format!(
            "{} with a NaN or an infinity on one side",
            counted(non_finite, "element")
        ));
    }
    for (key, limit, figure) in limits.against(first) {
        if figure > limit || figure.is_nan() {
            let tells_apart =
                |digits: &usize| significant(figure, *digits) != significant(limit, *digits);
            let shown = significant(figure, (3..17).find(tells_apart).unwrap_or(17));
            broken.push(format!("{key} is {shown}, above {}", significant(limit, 15)));
        }
    }
    (!broken.is_empty()).then(|| broken.join("; "))
}
