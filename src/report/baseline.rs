//! What changed since an earlier report.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnose::Verdict;
use crate::error::{Error, Result};
use crate::measure::Diff;
use crate::measure::words::counted;
use crate::tensor::shape_text;

use super::text::{list, number};
use super::{Case, Report, Status, Variant};

/// What changed since an earlier report. Each changed case says how, in its findings or its notes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    /// How many cases are in both reports.
    pub compared: usize,
    /// How many of those fail for having changed.
    pub changed: usize,
    /// The first few of those changes, in sentences.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// How many changed, but are no less accurate and were accepted.
    pub accepted: usize,
    /// The cases that are new.
    pub added: Vec<String>,
    /// The cases that are no longer there, which fails the run.
    pub gone: Vec<String>,
    /// How the environment differs, which fails nothing.
    pub environment: Vec<EnvironmentChange>,
}

/// One fact of the environment that differs from the baseline's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EnvironmentChange {
    /// Its name.
    pub name: String,
    /// Its value in the baseline, if it had one.
    pub before: Option<String>,
    /// Its value now, if it has one.
    pub now: Option<String>,
}

/// Which changes from a baseline pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Accept {
    /// None.
    Nothing,
    /// Results that are no less accurate, and new cases and variants.
    NoWorse,
}

/// One change in a case, and whether it is for the worse.
struct Difference {
    sentence: String,
    worse: bool,
}

impl Report {
    /// Fails what differs from `old`. A case that only `old` has is gone if `is_due` its name.
    pub(crate) fn hold_to_baseline(
        &mut self,
        old: &Self,
        accept: Accept,
        is_due: &dyn Fn(&str) -> bool,
    ) {
        let mut before: IndexMap<&str, Option<&Case>> =
            old.cases.iter().map(|case| (case.name.as_str(), Some(case))).collect();
        let mut baseline = Baseline::default();
        for case in &mut self.cases {
            let earlier = before.get_mut(case.name.as_str()).and_then(Option::take);
            let differences = match earlier {
                Some(earlier) => differences(earlier, case),
                None => vec![Difference::benign("This case was added since the baseline.".into())],
            };
            let (refused, accepted): (Vec<_>, Vec<_>) =
                differences.into_iter().partition(|found| found.worse || accept == Accept::Nothing);
            if earlier.is_some() {
                baseline.compared += 1;
                baseline.changed += usize::from(!refused.is_empty());
                baseline.accepted += usize::from(refused.is_empty() && !accepted.is_empty());
            } else {
                baseline.added.push(case.name.clone());
            }
            case.notes.extend(accepted.iter().map(|found| format!("Accepted: {}", found.sentence)));
            let room = Baseline::TOLD.saturating_sub(baseline.changes.len());
            let told = refused.iter().filter(|_| earlier.is_some()).take(room);
            baseline.changes.extend(told.map(|it| format!("In {}: {}", case.name, it.sentence)));
            let sentence = if earlier.is_some() {
                "Changed since the baseline."
            } else {
                "Not in the baseline."
            };
            case.fail(sentence, refused.into_iter().map(|found| found.sentence).collect());
        }
        let left = before.into_values().flatten().map(|case| &case.name);
        baseline.gone = left.filter(|name| is_due(name)).cloned().collect();
        // Part of a run does not meet every backend, so what it lacks has not changed.
        let is_whole = !self.filtered && self.shard.is_none();
        let lost = old.environment.keys().filter(|name| !self.environment.contains_key(*name));
        for name in self.environment.keys().chain(lost.filter(|_| is_whole)) {
            let [before, now] = [old, self].map(|report| report.environment.get(name).cloned());
            if before != now {
                baseline.environment.push(EnvironmentChange { name: name.clone(), before, now });
            }
        }
        self.baseline = Some(baseline);
        self.settle();
    }

    /// Fails, with the reason, unless this report passed against `old` and has all its cases.
    /// Otherwise a retry would pass against the failure, or cases would no longer be held to anything.
    pub fn check_can_replace(&self, old: &Self) -> Result<()> {
        let compared = self.baseline.as_ref().map_or(0, |baseline| baseline.compared);
        let (reason, remedy) = match old.cases.len().saturating_sub(compared) {
            _ if !self.passed || self.failures().next().is_some() => {
                ("this run did not pass".into(), "to adopt the changes, run without --baseline")
            }
            0 => return Ok(()),
            left_out => (
                format!("this run left out {} of it", counted(left_out as u64, "case")),
                "only a run of all its cases replaces it",
            ),
        };
        Err(Error::new(reason).help(remedy))
    }
}

impl Baseline {
    /// The most changes that are told at the top of a page.
    pub(super) const TOLD: usize = 6;

    /// The changes, then the differences in environment that may explain them.
    pub(super) fn sentences(&self) -> Vec<String> {
        let cases = |count: usize| counted(count as u64, "case");
        let mut sentences = vec![match (self.changed, self.accepted) {
            (0, 0) => {
                format!("Baseline: no change in the {} that it shares.", cases(self.compared))
            }
            (changed, 0) => format!("Baseline: {changed} of {} changed.", cases(self.compared)),
            (changed, accepted) => format!(
                "Baseline: {} of {} changed, and {accepted} of those are accepted as no less \
                 accurate.",
                changed + accepted,
                cases(self.compared)
            ),
        }];
        for (what, names) in [("Added", &self.added), ("Gone", &self.gone)] {
            let names: Vec<&str> = names.iter().map(String::as_str).collect();
            if !names.is_empty() {
                sentences.push(format!("{what} since the baseline: {}.", list(&names)));
            }
        }
        sentences.extend(self.environment.iter().map(|change| {
            let [before, now] =
                [&change.before, &change.now].map(|value| value.as_deref().unwrap_or("not set"));
            format!("Environment: {} was {before}, and is now {now}.", change.name)
        }));
        if self.environment.is_empty() && self.changed > 0 {
            sentences.push("The recorded environment is the same as the baseline's.".into());
        }
        sentences
    }
}

impl Difference {
    fn benign(sentence: String) -> Self {
        Self { sentence, worse: false }
    }

    fn worse(sentence: String) -> Self {
        Self { sentence, worse: true }
    }
}

fn differences(old: &Case, new: &Case) -> Vec<Difference> {
    let named = |case: &Case, name: &str| case.variants.iter().position(|v| v.name == name);
    let mut found = Vec::new();
    if old.checked && new.checked && (old.shape != new.shape || old.inputs != new.inputs) {
        let shapes = |case: &Case| {
            let shapes = case.inputs.values().chain([&case.shape]).map(|shape| shape_text(shape));
            shapes.collect::<Vec<_>>().join(" ")
        };
        let (before, now) = (shapes(old), shapes(new));
        found.push(Difference::worse(format!("The shapes were {before}, and are now {now}.")));
    }
    for variant in &new.variants {
        let name = &variant.name;
        found.extend(match named(old, name) {
            Some(position) => difference(&old.variants[position], variant),
            None => Some(Difference::benign(format!("{name} was added since the baseline."))),
        });
    }
    let gone = old.variants.iter().filter(|variant| named(new, &variant.name).is_none());
    found
        .extend(gone.map(|v| Difference::worse(format!("{} is gone since the baseline.", v.name))));
    // Files that were only compared have no digests; their difference is what there is to hold.
    if new.ran().all(|variant| variant.digest.is_none()) {
        let changed = old.pairs.iter().zip(&new.pairs).filter(|(old, new)| old.diff != new.diff);
        found.extend(changed.map(|(old, new)| Difference {
            sentence: format!("The difference changed: {}.", sizes(&old.diff, &new.diff)),
            worse: is_larger(&old.diff, &new.diff),
        }));
    }
    found
}

fn difference(old: &Variant, new: &Variant) -> Option<Difference> {
    let name = &new.name;
    match (old.status, new.status) {
        (Status::Ran, Status::Ran) => {}
        (Status::Ran, _) => {
            let now = new.outcome();
            return Some(Difference::worse(format!(
                "{name} ran in the baseline, but is now {now}."
            )));
        }
        (_, Status::Ran) => {
            return Some(Difference::benign(format!("{name} did not run in the baseline.")));
        }
        _ => return None,
    }
    let varies = old.varies || new.varies;
    let [before, now] = [old, new].map(|variant| match variant.diagnosis.verdict {
        // A result that varies is correctly rounded only by chance.
        Some(Verdict::Exact) if varies => Some(Verdict::Rounding),
        verdict => verdict,
    });
    let [old_cause, new_cause] = [old, new]
        .map(|variant| variant.diagnosis.cause.as_ref().map_or("", |cause| cause.summary.as_str()));
    let wording = |cause: &str| cause.replace(|c: char| !c.is_alphabetic(), "");
    // A vast result is hashed otherwise when it is sparse, and then only its error can be compared.
    let is_sparse = |v: &Variant| {
        v.digest.as_ref().is_some_and(|d| d.starts_with(crate::measure::SPARSE_DIGEST))
    };
    let new_bits = match is_sparse(old) == is_sparse(new) {
        true => old.digest != new.digest,
        false => old
            .error
            .iter()
            .zip(&new.error)
            .any(|(old, new)| is_larger(old, new) || is_larger(new, old)),
    };
    // With the same bits, other words are only another release's way to put it.
    let recast = new_bits && wording(old_cause) != wording(new_cause);
    let both_conventions = [before, now] == [Some(Verdict::Convention); 2];

    let mut changes = Vec::new();
    if new_bits && !varies {
        let errors = old.error.as_ref().zip(new.error.as_ref());
        let errors = errors.map(|(old, new)| format!(" ({})", sizes(old, new)));
        changes.push(format!("its bits changed{}", errors.unwrap_or_default()));
    }
    if before != now {
        changes.push(format!("its verdict was {}, and is now {}", old.outcome(), new.outcome()));
    }
    if recast && (both_conventions || !changes.is_empty()) {
        let what = if both_conventions { "convention" } else { "cause" };
        changes.push(match (old_cause, new_cause) {
            (_, "") => format!("its {what} was \"{old_cause}\""),
            ("", _) => format!("its {what} is now \"{new_cause}\""),
            _ => format!("its {what} was \"{old_cause}\", and is now \"{new_cause}\""),
        });
    }
    let errors = [(&old.error, &new.error), (&old.indices_error, &new.indices_error)];
    let less_accurate = errors.into_iter().any(|errors| match errors {
        (Some(old), Some(new)) => is_larger(old, new),
        (old, new) => old.is_some() != new.is_some(),
    });
    let [old_moved, new_moved] = [old, new].map(|v| v.input_error.as_ref().map(|moved| moved.rms));
    let worse = now > before
        || both_conventions && recast
        || !varies && (less_accurate || new_moved > old_moved);
    let sentence = format!("{name} differs from the baseline: {}.", changes.join("; "));
    (!changes.is_empty()).then_some(Difference { sentence, worse })
}

fn sizes(old: &Diff, new: &Diff) -> String {
    let [a, b, c, d] = [old.rms, new.rms, old.max_abs, new.max_abs].map(|size| number(size.0));
    format!("rms error {a} to {b}, largest {c} to {d}")
}

fn is_larger(old: &Diff, new: &Diff) -> bool {
    let counts = |diff: &Diff| {
        [diff.nan_mismatches, diff.inf_mismatches, diff.flushed, diff.zero_sign_mismatches]
    };
    let no_larger = new.rms <= old.rms && new.max_abs <= old.max_abs;
    !no_larger || counts(old).into_iter().zip(counts(new)).any(|(old, new)| new > old)
}
