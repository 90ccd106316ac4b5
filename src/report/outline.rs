//! The sentences and tables that several renderers show, apart from any markup.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use crate::diagnose::Verdict;
use crate::measure::Diff;
use crate::measure::words::{counted, grouped};
use crate::number::Real;

use super::text::number;
use super::{Axis, Case, Curve, Pair, Report, Status, Sweep, Variant};

/// Rows of cells. The first is the header.
pub type Rows = Vec<Vec<String>>;

fn rows(header: &[&str], body: impl Iterator<Item = Vec<String>>) -> Rows {
    std::iter::once(header.iter().map(ToString::to_string).collect()).chain(body).collect()
}

impl Report {
    /// The outcome in a sentence, with whatever fails the run as a whole.
    pub fn headline(&self) -> String {
        let cases = |count: usize| counted(count as u64, "case");
        let failed = self.cases.iter().filter(|case| !case.passed).count();
        let gone = self.baseline.as_ref().map_or(0, |baseline| baseline.gone.len());
        let outcome = match self.unfinished {
            Some(lacking) => {
                let done = cases(self.cases.len());
                format!(
                    "Incomplete: {} not run; of {done} that finished, {failed} failed.",
                    cases(lacking)
                )
            }
            None if gone > 0 && failed == 0 => {
                format!("Failed: {} gone since the baseline.", cases(gone))
            }
            None if self.is_spare_shard() => "Passed: the other shards hold all the cases.".into(),
            None => self.summary(),
        };
        match &self.shard {
            Some(shard) => format!("Shard {}/{}. {outcome}", shard.part.index, shard.part.count),
            None => outcome,
        }
    }

    /// What there is to say about the run as a whole, in sentences.
    pub fn remarks(&self) -> Vec<String> {
        self.baseline.iter().flat_map(|baseline| baseline.sentences()).collect()
    }

    /// The cases to show one by one, those that fail first: all but the passing ones of big sweeps.
    pub(super) fn notable(&self, verbose: bool) -> Vec<&Case> {
        let is_smallest = |case: &Case| {
            self.sweeps.iter().any(|sweep| sweep.smallest_failing.as_ref() == Some(&case.name))
        };
        let in_crowd =
            |case: &Case| self.sweeps.iter().any(|sweep| sweep.is_big() && sweep.holds(case));
        let mut cases: Vec<&Case> =
            self.cases.iter().filter(|case| verbose || !case.passed || !in_crowd(case)).collect();
        cases.sort_by_cached_key(|case| (case.passed, !is_smallest(case)));
        cases
    }
}

impl Sweep {
    /// Whether it has too many cases to list those that pass.
    pub(super) fn is_big(&self) -> bool {
        self.cases > 24
    }

    /// How it went, in a sentence or two.
    pub(super) fn summary(&self) -> String {
        let keys: Vec<String> = self
            .axes
            .iter()
            .map(|axis| format!("{} ({})", axis.key, grouped(axis.values.len() as u64)))
            .collect();
        let over = format!("{} over {}", counted(self.cases as u64, "case"), keys.join(" x "));
        match &self.smallest_failing {
            Some(name) => {
                format!(
                    "{over}; {} failed. The smallest failing case is {name}.",
                    grouped(self.failed as u64)
                )
            }
            None => format!("{over}; none failed."),
        }
    }

    /// For each variant, how often it got each verdict, and its largest error.
    pub(super) fn tally(&self, report: &Report) -> Rows {
        let mut all = IndexMap::<&str, (BTreeMap<_, (&Variant, u64)>, Option<f64>)>::new();
        let cases = report.cases.iter().filter(|case| self.holds(case));
        for variant in cases.flat_map(|case| &case.variants) {
            let (outcomes, largest) = all.entry(&variant.name).or_default();
            let outcome = (variant.status as u8, variant.diagnosis.verdict);
            outcomes.entry(outcome).or_insert((variant, 0)).1 += 1;
            if let Some(error) = &variant.error {
                *largest = Some(error.relative_rms.0.max(largest.unwrap_or(0.0)));
            }
        }
        let body = all.into_iter().map(|(name, (outcomes, largest))| {
            let outcomes =
                outcomes.values().map(|(v, count)| format!("{} {}", grouped(*count), v.outcome()));
            vec![
                name.into(),
                outcomes.collect::<Vec<_>>().join(", "),
                largest.map_or("-".into(), number),
            ]
        });
        rows(&["variant", "verdicts", "largest relative rms error"], body)
    }
}

impl Axis {
    /// What its table and its chart show.
    pub(super) fn caption(&self) -> String {
        format!("Relative rms error along {}", self.key)
    }

    /// Each variant's error at a few of the values and its exponent, or its scatter over seeds.
    pub(super) fn rows(&self) -> Rows {
        const SHOWN: usize = 5;
        let cell = |error: Option<&Real>| error.map_or("-".into(), |error| number(error.0));
        if self.is_seed() {
            let spread = |curve: &Curve| {
                let mut errors: Vec<Real> = curve.relative_rms.iter().flatten().copied().collect();
                errors.sort_by(|a, b| a.0.total_cmp(&b.0));
                let marks = [errors.first(), errors.get(errors.len() / 2), errors.last()];
                std::iter::once(curve.variant.clone()).chain(marks.map(cell)).collect()
            };
            return rows(
                &["variant", "least", "median", "largest"],
                self.curves.iter().map(spread),
            );
        }
        let count = self.values.len();
        let at = |curve: &Curve, position: usize| {
            cell(curve.relative_rms.get(position).and_then(Option::as_ref))
        };
        if self.sizes.is_none() {
            // Values without an order cannot stand for one another, so each gets a row.
            let header =
                std::iter::once(&self.key).chain(self.curves.iter().map(|curve| &curve.variant));
            let body = self.values.iter().enumerate().take(4 * SHOWN).map(|(position, value)| {
                let errors = self.curves.iter().map(|curve| at(curve, position));
                std::iter::once(value.clone()).chain(errors).collect()
            });
            let more = (count > 4 * SHOWN).then(|| vec![format!("and {} more", count - 4 * SHOWN)]);
            return std::iter::once(header.cloned().collect()).chain(body).chain(more).collect();
        }
        let shown: IndexSet<usize> =
            (0..SHOWN).map(|mark| mark * (count - 1) / (SHOWN - 1)).collect();
        let values = shown.iter().map(|&position| self.values[position].as_str());
        let header: Vec<&str> = ["variant"].into_iter().chain(values).chain(["exponent"]).collect();
        let row = |curve: &Curve| {
            let errors = shown.iter().map(|&position| at(curve, position));
            std::iter::once(curve.variant.clone()).chain(errors).chain([curve.trend()]).collect()
        };
        rows(&header, self.curves.iter().map(row))
    }
}

impl Case {
    /// Why it fails, what else was seen, and what to do next.
    pub(super) fn sentences(&self) -> Vec<String> {
        let compared = self.pairs.iter().flat_map(|pair| &pair.comparison);
        let mut sentences: IndexSet<String> =
            self.findings.iter().chain(&self.notes).cloned().collect();
        sentences.extend(compared.flat_map(|comparison| comparison.sentences()));
        for variant in self.ran() {
            let remarks = variant.remarks();
            sentences.extend(
                (!remarks.is_empty()).then(|| format!("{}: {}", variant.name, remarks.join(" "))),
            );
        }
        let size = |variant: &Variant| variant.error.as_ref().map_or(0.0, |error| error.max_abs.0);
        let mut advised: Vec<_> =
            self.ran().filter(|variant| self.passed || !variant.passed).collect();
        // Where all is rounding, each variant's advice differs only in its tolerance.
        let is_mild =
            self.ran().all(|variant| variant.diagnosis.verdict <= Some(Verdict::Rounding));
        if is_mild {
            advised.sort_by(|a, b| size(b).total_cmp(&size(a)));
            advised.truncate(1);
        }
        let mut steps = IndexMap::<&str, Vec<&str>>::new();
        for variant in advised {
            if let Some(step) = &variant.diagnosis.next_step {
                steps.entry(step).or_default().push(&variant.name);
            }
        }
        sentences.extend(
            steps
                .iter()
                .map(|(step, names)| format!("Next, for {}: {step}", super::text::list(names))),
        );
        sentences.into_iter().collect()
    }

    /// Whether it only sets files side by side, so that its variants have nothing to show.
    pub(super) fn is_bare(&self) -> bool {
        self.variants.iter().all(|variant| {
            variant.status == Status::Ran
                && variant.error.is_none()
                && variant.diagnosis.verdict.is_none()
                && variant.diagnosis.cause.is_none()
        })
    }

    /// The values of a small result, from the exact answer and from each variant.
    pub(super) fn value_rows(&self) -> Rows {
        let named = self.ran().map(|variant| (variant.name.as_str(), &variant.values));
        let named = std::iter::once(("exact", &self.exact)).chain(named);
        let body = named.filter(|(_, outputs)| !outputs.is_empty()).map(|(name, outputs)| {
            let outputs = outputs.values().map(|elements| {
                elements.iter().map(|element| element.text.as_str()).collect::<Vec<_>>().join(", ")
            });
            vec![name.into(), outputs.collect::<Vec<_>>().join(" at indices ")]
        });
        rows(&["result", "values"], body)
    }

    /// How each two variants differ.
    pub(super) fn pair_rows(&self) -> Rows {
        let row = |pair: &Pair| {
            let Diff { differing, count, sum_abs, max_abs, .. } = pair.diff;
            vec![
                format!("{} vs {}", pair.left, pair.right),
                format!("{} of {}", grouped(differing), grouped(count)),
                number(sum_abs.0),
                number(max_abs.0),
                pair.nearer.clone().unwrap_or("-".into()),
            ]
        };
        rows(
            &["pair", "differing", "summed difference", "largest", "nearer"],
            self.pairs.iter().map(row),
        )
    }
}

impl Variant {
    /// Its rms error, its largest error and its correct digits.
    pub(super) fn figures(&self) -> [String; 3] {
        let Some(error) = &self.error else { return ["-"; 3].map(String::from) };
        let digits = match error.correct_digits.0 {
            digits if digits.is_finite() => format!("{digits:.1}"),
            _ => "all".into(),
        };
        [number(error.rms.0), number(error.max_abs.0), digits]
    }

    /// Its backend, which must never be taken for the hardware that it emulates.
    pub(super) fn source(&self) -> String {
        format!("{}{}", self.backend, if self.emulated { " (emulated GPU)" } else { "" })
    }

    /// The keys that reproduce it, as a TOML table.
    pub(super) fn recipe_text(&self) -> Option<String> {
        let recipe = self.diagnosis.cause.as_ref()?.recipe.as_ref()?;
        toml::Value::try_from(recipe).ok().map(|keys| keys.to_string())
    }
}
