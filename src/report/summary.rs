//! The answers in words, which every renderer leads with.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use crate::diagnose::{Basis, Verdict};
use crate::measure::words::{grouped, listed};
use crate::number::Format;
use crate::recipe::Recipe;

use super::text::{count, list, margin, number, seconds};
use super::watch::CallTable;
use super::{Case, Pair, Report, Status, Variant};

impl Report {
    /// The outcome of the whole run, in a sentence.
    pub fn summary(&self) -> String {
        let is_other = |case: &Case| case.site.is_none() && !case.variants.is_empty();
        match &self.watch {
            Some(watch) if !self.cases.iter().any(is_other) => watch.summary(self.passed) + ".",
            Some(watch) => {
                let calls = watch.summary(watch.total().failed == 0);
                format!("{} Watched calls: {calls}.", self.summary_of_cases())
            }
            None => self.summary_of_cases(),
        }
    }

    fn summary_of_cases(&self) -> String {
        let cases = |cases: usize| count(cases, "case");
        let total = cases(self.cases.len());
        let failed = self.cases.iter().filter(|case| !case.passed).count();
        let checked = self.cases.iter().filter(|case| case.checked).count();
        let gone = self.baseline.as_ref().map_or(0, |baseline| baseline.gone.len());
        let mut outcome = match self.unfinished {
            Some(lacking) => format!(
                "Incomplete: {} not run; of {total} that finished, {failed} failed",
                cases(lacking)
            ),
            None if failed > 0 => format!("Failed: {} of {total}", grouped(failed as u64)),
            None if gone > 0 => format!("Failed: {} gone since the baseline", cases(gone)),
            None if self.is_spare_shard() => "Passed: the other shards hold all the cases".into(),
            None if !self.passed => "Not passed: nothing was checked".into(),
            None if checked < self.cases.len() => {
                format!("Passed: {checked} of {total}, with nothing checked in the rest")
            }
            None => format!("Passed: {total}"),
        };
        let variants = self.cases.iter().flat_map(|case| &case.variants);
        if let skipped @ 1.. = variants.filter(|v| v.status == Status::Skipped).count() {
            outcome += &format!("; {} skipped", count(skipped, "optional variant"));
        }
        let outcome = format!("{outcome}.{}", self.omissions());
        match &self.shard {
            Some(shard) => format!("Shard {}/{}. {outcome}", shard.part.index, shard.part.count),
            None => outcome,
        }
    }

    /// What was not compared, as a sentence to follow the outcome.
    pub(super) fn omissions(&self) -> String {
        let counts: Vec<String> = self.left_out.iter().map(|(noun, n)| count(*n, noun)).collect();
        if counts.is_empty() { String::new() } else { format!(" Left out: {}.", listed(&counts)) }
    }

    /// What there is to say about the run as a whole, in sentences.
    pub(super) fn remarks(&self) -> Vec<String> {
        let watched = self.watch.iter().flat_map(|watch| watch.remarks(&self.cases));
        let baseline = self.baseline.iter().flat_map(|baseline| baseline.sentences());
        baseline.chain(watched).chain(self.spread_sentences()).collect()
    }

    /// The tables of a watched program; if `all`, with a row for every module.
    pub(super) fn watch_tables(&self, all: bool) -> Vec<CallTable> {
        self.watch.iter().flat_map(|watch| watch.tables(all)).collect()
    }
}

impl Case {
    /// The answer in a sentence or two, from its variants and pairs.
    pub(crate) fn summarise(&self) -> String {
        let failed: Vec<_> = self
            .variants
            .iter()
            .filter(|v| v.status == Status::Failed)
            .map(|v| v.name.as_str())
            .collect();
        let mut sentences = Vec::new();
        if !failed.is_empty() {
            let rest = if self.checked { " Of the rest:" } else { "" };
            sentences.push(format!("{} could not be run.{rest}", list(&failed)));
        }
        if self.checked {
            sentences
                .extend([self.verdicts(), self.nearest(), self.contrast()].into_iter().flatten());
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
        let decided = || self.pairs.iter().filter(|pair| pair.nearer.is_some());
        let is_nearer = |pair: &Pair, name: &str| pair.nearer.as_deref() == Some(name);
        let beaten: HashSet<&String> = decided()
            .map(|pair| if is_nearer(pair, &pair.left) { &pair.right } else { &pair.left })
            .collect();
        let best: Vec<_> =
            self.ran().filter(|v| !beaten.contains(&v.name)).map(|v| v.name.as_str()).collect();
        let first = best.first()?;
        let wins = decided().filter(|pair| is_nearer(pair, first));
        let ratio = wins.filter_map(|pair| Some(pair.closeness?.ratio.0)).reduce(f64::min)?;
        let (verb, rank) = (
            if best.len() == 1 { "is" } else { "are" },
            if self.pairs.len() == 1 { "nearer" } else { "nearest" },
        );
        Some(format!("{} {verb} {rank} the exact result{}.", list(&best), margin(ratio)))
    }

    /// What differs between the recipes of unequal results.
    fn contrast(&self) -> Option<String> {
        let replayed: IndexMap<&str, _> =
            self.ran().filter_map(|v| Some((v.name.as_str(), v.whole_recipe()?))).collect();
        let (mut aspects, mut named) = (BTreeMap::new(), HashSet::<&str>::new());
        for pair in &self.pairs {
            let names = [pair.left.as_str(), pair.right.as_str()];
            let [Some(left), Some(right)] = names.map(|name| replayed.get(name)) else { continue };
            let is_unequal = pair.diff.differing > 0
                || pair.indices_diff.as_ref().is_some_and(|diff| diff.differing > 0);
            for (at, (aspect, differs)) in left.0.contrast(&right.0).into_iter().enumerate() {
                if is_unequal && differs {
                    aspects.insert(at, format!("in {aspect}"));
                    named.extend(names);
                }
            }
        }
        let names: Vec<&str> =
            replayed.keys().copied().filter(|name| named.contains(name)).collect();
        let verb = if names.iter().any(|name| replayed[name].1) { "may differ" } else { "differ" };
        let aspects: Vec<String> = aspects.into_values().collect();
        (!names.is_empty()).then(|| format!("{} {verb} {}.", list(&names), listed(&aspects)))
    }
}

impl Variant {
    /// The recipe that gives all of its result, with the defaults that are known filled in, and
    /// whether that is only a witness.
    fn whole_recipe(&self) -> Option<(Recipe, bool)> {
        let cause = self.diagnosis.cause.as_ref().filter(|cause| cause.matched == 1.0)?;
        let mut recipe = cause.recipe.clone()?;
        if ["cpu", "cuda"].contains(&self.backend.as_str()) {
            recipe.fma.get_or_insert(false);
        }
        recipe.accumulate = recipe.accumulate.or(self.dtype.map(Format::accumulator));
        recipe.output = recipe.output.or(self.dtype);
        Some((recipe, cause.witness))
    }

    /// Its verdict, or else its status, in a word.
    pub(super) fn outcome(&self) -> String {
        match (self.status, self.diagnosis.verdict) {
            (Status::Skipped, _) => "skipped".into(),
            (Status::Failed, _) => "failed".into(),
            (Status::Ran, Some(verdict)) => verdict.to_string(),
            (Status::Ran, None) => "-".into(),
        }
    }

    /// Its cause, or why it did not run.
    pub(super) fn cause(&self) -> &str {
        match (&self.reason, &self.diagnosis.cause) {
            (Some(reason), _) => reason.lines().next().unwrap_or_default(),
            (None, Some(cause)) => &cause.summary,
            (None, None) if self.emulated => "emulated",
            (None, None) => "",
        }
    }

    /// What its cause rests on: the elements that a recipe reproduces, or else the verdict's basis.
    pub(super) fn evidence(&self) -> Option<String> {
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

    /// What quantising its inputs loses, if that is known.
    pub(super) fn quantisation_loss(&self) -> Option<f64> {
        Some(self.input_error.as_ref()?.quantisation_loss?.0)
    }

    /// What a reader should know beyond its row in a table, in sentences.
    pub(super) fn remarks(&self) -> Vec<String> {
        let mut remarks = self.diagnosis.notes.clone();
        if let Some((loss, error)) = self.quantisation_loss().zip(self.error.as_ref()) {
            let [loss, own] = [loss, error.relative_rms.0].map(number);
            remarks.push(format!(
                "Quantising loses {loss} of the exact result, in relative rms. The kernel's own \
                 error is {own}."
            ));
        }
        if let Some(rivals) = self
            .diagnosis
            .cause
            .as_ref()
            .filter(|cause| cause.witness)
            .and_then(|cause| cause.rivals)
        {
            let others = match rivals {
                0 => String::new(),
                _ => format!("; {} matched too", count(rivals, "other recipe")),
            };
            remarks.push(format!(
                "With so few different results, the match shows only that such arithmetic \
                 suffices{others}."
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
