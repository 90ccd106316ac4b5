//! The answers in words, which every renderer leads with.

use crate::diagnose::{Basis, Verdict};

use super::text::{count, list, number, seconds};
use super::{Case, Report, Status, Variant};

impl Report {
    /// The outcome of the whole run, in a sentence.
    pub fn summary(&self) -> String {
        let failed = self.cases.iter().filter(|case| !case.passed).count();
        let variants = self.cases.iter().flat_map(|case| &case.variants);
        let skipped = variants.filter(|variant| variant.status == Status::Skipped).count();
        let checked = self.cases.iter().filter(|case| case.checked).count();
        let total = count(self.cases.len(), "case");
        let outcome = match (self.passed, failed) {
            (true, _) if checked < self.cases.len() => {
                format!("Passed: {checked} of {total}, with nothing checked in the rest")
            }
            (true, _) => format!("Passed: {total}"),
            (false, 0) => "Not passed: nothing was checked".into(),
            (false, _) => format!("Failed: {failed} of {total}"),
        };
        if skipped == 0 {
            outcome + "."
        } else {
            format!("{outcome}; {} skipped.", count(skipped, "optional variant"))
        }
    }
}

impl Case {
    /// The answer in a sentence or two, from its variants and pairs.
    pub fn summarise(&self) -> String {
        let failed: Vec<_> = self
            .variants
            .iter()
            .filter(|v| v.status == Status::Failed)
            .map(|v| v.name.as_str())
            .collect();
        let mut sentences = Vec::new();
        if !failed.is_empty() {
            sentences.push(format!("{} could not be run.", list(&failed)));
        }
        if self.checked {
            sentences.extend([self.verdicts(), self.nearest()].into_iter().flatten());
        } else {
            let why =
                if self.ran().next().is_some() { "the result is empty" } else { "no variant ran" };
            sentences.push(format!("nothing checked: {why}."));
        }
        sentences.join(" ")
    }

    fn verdicts(&self) -> Option<String> {
        let worst = self.ran().filter_map(|variant| variant.diagnosis.verdict).max()?;
        let clause = |verdict, one: &str, many: &str| {
            let with: Vec<_> =
                self.ran().filter(|variant| variant.diagnosis.verdict == Some(verdict)).collect();
            let names: Vec<_> = with.iter().map(|variant| variant.name.as_str()).collect();
            let expected = if with.iter().all(|variant| variant.expect.is_some() && variant.passed)
            {
                ", as expected"
            } else {
                ""
            };
            (!with.is_empty()).then(|| {
                format!("{} {}{expected}", list(&names), if with.len() == 1 { one } else { many })
            })
        };
        let clauses = [
            clause(Verdict::Wrong, "is wrong", "are wrong"),
            clause(
                Verdict::ReducedPrecision,
                "has less precision than declared",
                "have less precision than declared",
            ),
            clause(Verdict::Unstable, "is unstable", "are unstable"),
            clause(Verdict::Undecided, "is undecided", "are undecided"),
            clause(Verdict::Convention, "differs by a convention", "differ by a convention"),
        ];
        let beyond = clauses.into_iter().flatten().collect::<Vec<_>>().join("; ");
        Some(match worst {
            Verdict::Exact => "correctly rounded in every element.".into(),
            Verdict::Rounding => "rounding only.".into(),
            Verdict::Convention => format!("no bug: {beyond}."),
            _ => beyond + ".",
        })
    }

    fn nearest(&self) -> Option<String> {
        // One convention is no more accurate than another.
        if self.ran().filter_map(|variant| variant.diagnosis.verdict).max()
            == Some(Verdict::Convention)
        {
            return None;
        }
        if !self.pairs.is_empty()
            && self.pairs.iter().all(|pair| {
                pair.diff.differing == 0
                    && pair.indices_diff.as_ref().is_none_or(|diff| diff.differing == 0)
            })
        {
            return Some("The results are equal.".into());
        }
        let beats = |pair: &&super::Pair, name: &str| {
            (pair.left == name || pair.right == name)
                && pair.nearer.as_ref().is_some_and(|nearer| nearer != name)
        };
        let best: Vec<_> = self
            .ran()
            .map(|v| v.name.as_str())
            .filter(|name| !self.pairs.iter().any(|pair| beats(&pair, name)))
            .collect();
        let wins = self.pairs.iter().filter(|pair| {
            pair.nearer.as_deref() == best.first().copied() && pair.nearer.is_some()
        });
        let margin = wins
            .filter_map(|pair| pair.closeness.as_ref())
            .map(|closeness| closeness.ratio.0)
            .reduce(f64::min)?;
        let (verb, rank) = (
            if best.len() == 1 { "is" } else { "are" },
            if self.pairs.len() == 1 { "nearer" } else { "nearest" },
        );
        let margin = if margin.is_finite() {
            format!(" ({}x less error)", number(margin))
        } else {
            String::new()
        };
        Some(format!("{} {verb} {rank} the exact result{margin}.", list(&best)))
    }
}

impl Variant {
    /// Its verdict, or else its status, in a word.
    pub fn outcome(&self) -> String {
        match (self.status, self.diagnosis.verdict) {
            (Status::Skipped, _) => "skipped".into(),
            (Status::Failed, _) => "failed".into(),
            (Status::Ran, Some(verdict)) => verdict.to_string(),
            (Status::Ran, None) => "-".into(),
        }
    }

    /// Its cause, or why it did not run.
    pub fn cause(&self) -> &str {
        match (&self.reason, &self.diagnosis.cause) {
            (Some(reason), _) => reason.lines().next().unwrap_or_default(),
            (None, Some(cause)) => &cause.summary,
            (None, None) if self.emulated => "emulated",
            (None, None) => "",
        }
    }

    /// What its cause rests on: the elements that a recipe reproduces, or else the verdict's basis.
    pub fn evidence(&self) -> Option<String> {
        let (cause, total) =
            (self.diagnosis.cause.as_ref()?, self.error.as_ref().map_or(0, |error| error.count));
        let matched = (cause.matched * total as f64).round();
        Some(match (&cause.recipe, self.diagnosis.basis?) {
            (Some(_), _) => {
                format!("{} {matched}/{total}", if cause.witness { "witness," } else { "replayed" })
            }
            (None, Basis::Statistical) => "statistical".into(),
            (None, Basis::Proven) => "proven".into(),
        })
    }

    /// Its cause with the evidence for it, or why it did not run.
    pub fn explanation(&self) -> String {
        self.cause().to_string()
            + &self.evidence().map_or(String::new(), |evidence| format!(" ({evidence})"))
    }

    /// What a reader should know beyond its row in a table, in sentences.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = self.diagnosis.notes.clone();
        if let Some(rivals) = self
            .diagnosis
            .cause
            .as_ref()
            .filter(|cause| cause.witness)
            .and_then(|cause| cause.rivals)
        {
            let others = count(rivals, "other recipe");
            remarks.push(format!(
                "With so few different results, the match shows only that such arithmetic \
                 suffices; {others} matched too."
            ));
        }
        if let (Some(expected), Some(_), false) =
            (&self.expect, self.diagnosis.verdict, self.passed)
        {
            let expected: Vec<_> = expected.iter().map(Verdict::to_string).collect();
            remarks.push(format!("It was expected to be {}.", expected.join(" or ")));
        }
        if let Some(error) = &self.error {
            let counts = [
                (error.nan_mismatches, "NaN"),
                (error.inf_mismatches, "infinity"),
                (error.flushed, "flushed subnormal"),
                (error.zero_sign_mismatches, "sign of zero"),
            ];
            let seen: Vec<_> = counts
                .iter()
                .filter(|kind| kind.0 > 0)
                .map(|(count, kind)| format!("{kind} {count}"))
                .collect();
            if !seen.is_empty() {
                remarks.push(format!("Mismatches with the exact result: {}.", seen.join(", ")));
            }
        }
        if let Some(repeat) = &self.repeat {
            let spread = if repeat.distinct > 1 {
                format!(", up to {} apart", number(repeat.spread.0))
            } else {
                String::new()
            };
            remarks.push(format!(
                "{} gave {}{spread}.",
                count(repeat.runs, "run"),
                count(repeat.distinct, "distinct result")
            ));
        }
        if let Some(exceptions) = &self.exceptions {
            let raised = exceptions.named().into_iter().filter(|(_, raised)| raised.count > 0);
            let raised: Vec<_> = raised
                .map(|(name, raised)| {
                    format!(
                        "{name} {} (first at element {})",
                        raised.count,
                        raised.first.unwrap_or(0)
                    )
                })
                .collect();
            remarks.push(format!(
                "Exceptions: {}.",
                if raised.is_empty() { "none".into() } else { raised.join(", ") }
            ));
        }
        if let Some(timing) = self.timing.as_ref().filter(|timing| timing.transfers_dominate) {
            let [upload, download] = [timing.upload_seconds, timing.download_seconds]
                .map(|time| seconds(time.unwrap_or_default().0));
            remarks.push(format!(
                "Transfers dominate: upload {upload}, compute {}, download {download}.",
                seconds(timing.median_seconds.0)
            ));
        }
        remarks
    }
}
