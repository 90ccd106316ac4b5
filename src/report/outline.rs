//! The sentences and tables that several renderers show, apart from any markup.

use std::collections::{BTreeMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use crate::diagnose::Verdict;
use crate::measure::Diff;
use crate::measure::words::{counted, grouped};
use crate::number::Real;
use crate::tensor::unravel;

use super::text::{compact, list, number};
use super::{Case, Curve, Element, GrowthCurve, Pair, Report, Status, SweepSummary, Variant};

/// Rows of cells. The first is the header.
pub type TableRows = Vec<Vec<String>>;

/// Puts a header over a body.
pub fn rows(header: &[&str], body: impl IntoIterator<Item = Vec<String>>) -> TableRows {
    std::iter::once(header.iter().map(ToString::to_string).collect()).chain(body).collect()
}

/// The decimal digits that agree.
pub fn digits(diff: &Diff) -> String {
    match diff.correct_digits.0 {
        _ if diff.nan_mismatches > 0 || diff.inf_mismatches > 0 => "-".into(),
        f64::INFINITY => "all".into(),
        digits => format!("{digits:.1}"),
    }
}

/// Each bin of the histogram of ULPs, with its count.
pub fn bins(diff: &Diff) -> String {
    let bins = diff.ulp_histogram.iter().map(|bin| format!("{}:{}", bin.label(), bin.1));
    bins.collect::<Vec<_>>().join(", ")
}

impl Report {
    /// Each sweep with its cases, by the name of its scenario.
    pub(super) fn swept(&self) -> IndexMap<&str, (&SweepSummary, Vec<&Case>)> {
        let mut swept: IndexMap<_, _> =
            self.sweeps.iter().map(|sweep| (&*sweep.scenario, (sweep, Vec::new()))).collect();
        for case in &self.cases {
            swept.get_mut(case.scenario()).into_iter().for_each(|(_, cases)| cases.push(case));
        }
        swept
    }

    /// The cases to show one by one, those that fail first: all but the passing ones of big sweeps.
    pub(super) fn notable(&self, verbose: bool) -> Vec<&Case> {
        let sweeps = || self.sweeps.iter();
        let smallest: HashSet<_> = sweeps().flat_map(|sweep| &sweep.smallest_failing).collect();
        let big: HashSet<&str> =
            sweeps().filter(|sweep| sweep.is_big()).map(|sweep| &*sweep.scenario).collect();
        let is_shown = |case: &&Case| verbose || !case.passed || !big.contains(case.scenario());
        let mut cases: Vec<&Case> = self.cases.iter().filter(is_shown).collect();
        cases.sort_by_cached_key(|case| (case.passed, !smallest.contains(&case.name)));
        cases
    }
}

impl SweepSummary {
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

    /// For each variant of its cases, how often it got each verdict, and its largest error.
    pub(super) fn tally(cases: &[&Case]) -> TableRows {
        let mut all = IndexMap::<&str, (BTreeMap<_, (&Variant, u64)>, Option<f64>)>::new();
        for variant in cases.iter().flat_map(|case| &case.variants) {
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

    /// The cases that quantise, from the least loss to the most, unless there are too many to list.
    pub(super) fn losses(&self, cases: &[&Case]) -> TableRows {
        let loss = |case: &&Case| {
            Some((case.ran().find_map(Variant::quantisation_loss)?, case.name.clone()))
        };
        let mut losses: Vec<_> = cases.iter().filter(|_| !self.is_big()).filter_map(loss).collect();
        losses.sort_by(|a, b| a.0.total_cmp(&b.0));
        let row = |(loss, name): (f64, String)| {
            vec![name, number(loss), format!("{:.1}", -20.0 * loss.log10())]
        };
        rows(&["case", "loss from quantising", "signal to noise, dB"], losses.into_iter().map(row))
    }
}

impl GrowthCurve {
    /// What its table and its chart show.
    pub(super) fn caption(&self) -> String {
        format!("Relative rms error along {}", self.key)
    }

    /// Each variant's error at a few of the values and its exponent, or its scatter over seeds.
    pub(super) fn rows(&self) -> TableRows {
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
    /// The name of its scenario.
    pub(super) fn scenario(&self) -> &str {
        self.sweep.as_ref().map_or(&self.name, |point| &point.scenario)
    }

    /// Why it fails, what else was seen, and what to do next; if `verbose`, for every variant.
    pub(super) fn sentences(&self, verbose: bool) -> Vec<String> {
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
        let is_mild = |variant: &&Variant| variant.diagnosis.verdict <= Some(Verdict::Rounding);
        let all_mild = self.ran().all(|variant| is_mild(&variant));
        // "Nothing to fix" has no place beside a fault or a broken limit.
        let advised = self.ran().filter(|v| verbose || !is_mild(v) || all_mild && self.passed);
        let mut steps = IndexMap::<&str, (Vec<&str>, f64)>::new();
        for variant in advised {
            if let Some(step) = &variant.diagnosis.next_step {
                let (names, largest) = steps.entry(step).or_default();
                names.push(&variant.name);
                *largest = variant.error.as_ref().map_or(0.0, |e| e.max_abs.0).max(*largest);
            }
        }
        // Where all is rounding, each variant's advice differs only in its tolerance.
        if all_mild && !verbose {
            steps.sort_by(|_, a, _, b| b.1.total_cmp(&a.1));
            steps.truncate(1);
        }
        let advice =
            |(step, (names, _)): (_, (Vec<_>, _))| format!("Next, for {}: {step}", list(&names));
        sentences.into_iter().chain(steps.into_iter().map(advice)).collect()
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

    /// The elements of a small result, from the exact answer and from each variant, with their bits
    /// where there are few.
    pub(super) fn value_rows(&self) -> TableRows {
        let named = self.ran().map(|variant| (variant.name.as_str(), &variant.values));
        let named = std::iter::once(("exact", &self.exact)).chain(named);
        let named: Vec<_> = named.filter(|(_, outputs)| !outputs.is_empty()).collect();
        let outputs = named.iter().flat_map(|(_, outputs)| *outputs);
        let places: IndexSet<(&str, usize)> = outputs
            .flat_map(|(output, elements)| (0..elements.len()).map(|at| (output.as_str(), at)))
            .collect();
        let label = |&(output, at): &(&str, usize)| {
            let is_single = !places.contains(&(output, 1));
            match (output, is_single || self.shape.contains(&0)) {
                ("indices", true) => "index".into(),
                (_, true) => "value".into(),
                ("indices", false) => format!("index {}", compact(&unravel(at, &self.shape))),
                (_, false) => compact(&unravel(at, &self.shape)),
            }
        };
        let text = |element: &Element| match element.bits.as_ref().filter(|_| places.len() <= 2) {
            Some(bits) => format!("{} ({bits})", element.text),
            None => element.text.clone(),
        };
        let body = named.iter().map(|(name, outputs)| {
            let cell = |&(output, at): &(&str, usize)| outputs.get(output)?.get(at).map(text);
            let cells = places.iter().map(|place| cell(place).unwrap_or("-".into()));
            std::iter::once(name.to_string()).chain(cells).collect()
        });
        let header = std::iter::once("result".into()).chain(places.iter().map(label));
        std::iter::once(header.collect()).chain(body).collect()
    }

    /// How each two variants differ. Of many pairs only the first variant's, unless `all`.
    pub(super) fn pair_rows(&self, all: bool) -> TableRows {
        const FEW: usize = 6;
        let is_shown =
            |pair: &&Pair| all || self.pairs.len() <= FEW || pair.left == self.pairs[0].left;
        let row = |pair: &Pair| {
            let Diff { differing, count, sum_abs, max_abs, .. } = pair.diff;
            let indices =
                pair.indices_diff.as_ref().map(|it| format!(", indices {}", it.differing));
            vec![
                format!("{} vs {}", pair.left, pair.right),
                format!("{differing}/{count}{}", indices.unwrap_or_default()),
                number(sum_abs.0),
                number(max_abs.0),
                pair.nearer.clone().unwrap_or("-".into()),
            ]
        };
        let header = ["pair", "differing", "sum |diff|", "max |diff|", "nearer"];
        rows(&header, self.pairs.iter().filter(is_shown).map(row))
    }
}

impl Variant {
    /// Its rms error, its largest error and its correct digits.
    pub(super) fn figures(&self) -> [String; 3] {
        let Some(error) = &self.error else { return ["-"; 3].map(String::from) };
        [number(error.rms.0), number(error.max_abs.0), digits(error)]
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
