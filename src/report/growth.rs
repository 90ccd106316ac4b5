//! How error varies along each axis of a sweep.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::words::significant;
use crate::number::Real;

use super::Case;

/// A case's place in a sweep.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    /// The scenario's name.
    pub scenario: String,
    /// The value of each swept key: a number, a boolean, or else its text in the case's name.
    pub values: IndexMap<String, serde_json::Value>,
}

/// What the cases of one sweep show together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SweepSummary {
    /// The scenario's name.
    pub scenario: String,
    /// How many of its cases the report has.
    pub cases: usize,
    /// How many of those fail.
    pub failed: usize,
    /// The failing case with the fewest input elements.
    pub smallest_failing: Option<String>,
    /// Each key that takes more than one value.
    pub axes: Vec<GrowthCurve>,
}

/// Error against one swept key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GrowthCurve {
    /// The key.
    pub key: String,
    /// Its values.
    pub values: Vec<String>,
    /// Their sizes, in rising order, if they are quantities. That of a shape is its element count.
    pub sizes: Option<Vec<f64>>,
    /// One curve for each variant that ran.
    pub curves: Vec<Curve>,
}

/// One variant's error along an axis.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Curve {
    /// The variant.
    pub variant: String,
    /// At each value, the geometric mean of `error.relative_rms` over the cases where that is
    /// finite and not zero. It is zero if all are, and null without any figure.
    pub relative_rms: Vec<Option<Real>>,
    /// The least-squares p in error = c * size^p: a half for a random walk, one for a bias.
    pub exponent: Option<f64>,
}

/// A swept value as text.
pub fn text(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl SweepSummary {
    /// A summary of each sweep that has more than one of these cases.
    pub(super) fn all(cases: &[Case]) -> Vec<Self> {
        let mut groups = IndexMap::<&str, Vec<(&Case, &Point)>>::new();
        for (case, point) in cases.iter().filter_map(|case| Some((case, case.sweep.as_ref()?))) {
            groups.entry(&point.scenario).or_default().push((case, point));
        }
        groups.values().filter(|group| group.len() > 1).map(|group| Self::of(group)).collect()
    }

    fn of(group: &[(&Case, &Point)]) -> Self {
        let failing = || group.iter().map(|member| member.0).filter(|case| !case.passed);
        let size = |case: &&Case| {
            let lengths =
                |shape: &Vec<usize>| shape.iter().fold(1u64, |n, &l| n.saturating_mul(l as u64));
            (!case.checked, case.inputs.values().map(lengths).fold(0, u64::saturating_add))
        };
        let axes = group[0].1.values.keys().map(|key| GrowthCurve::of(key, group));
        Self {
            scenario: group[0].1.scenario.clone(),
            cases: group.len(),
            failed: failing().count(),
            smallest_failing: failing().min_by_key(size).map(|case| case.name.clone()),
            axes: axes.filter(|axis| axis.values.len() > 1).collect(),
        }
    }
}

/// A running geometric mean. Its logarithms are correctly rounded, so every machine agrees on it.
#[derive(Clone, Copy, Default)]
struct Mean {
    logarithms: f64,
    count: u32,
    saw_zero: bool,
}

impl Mean {
    fn add(&mut self, x: f64) {
        self.saw_zero |= x == 0.0;
        if x > 0.0 && x.is_finite() {
            (self.logarithms, self.count) = (self.logarithms + pxfm::f_log(x), self.count + 1);
        }
    }

    fn get(self) -> Option<Real> {
        match self.count {
            0 => self.saw_zero.then_some(Real(0.0)),
            count => {
                let mean = pxfm::f_exp(self.logarithms / f64::from(count));
                significant(mean, 4).parse().ok().map(Real)
            }
        }
    }
}

impl GrowthCurve {
    fn of(key: &str, group: &[(&Case, &Point)]) -> Self {
        let mut values = IndexMap::<String, Vec<&Case>>::new();
        for (case, point) in group {
            let value = point.values.get(key).map(text).unwrap_or_default();
            values.entry(value).or_default().push(case);
        }
        let is_quantity = !is_seed(key) && values.keys().all(|value| size(value).is_some());
        if is_quantity {
            values.sort_by(|a, _, b, _| size(a).partial_cmp(&size(b)).expect("sizes are finite"));
        }
        let mut means = IndexMap::<&str, Vec<Mean>>::new();
        for (position, cases) in values.values().enumerate() {
            for variant in cases.iter().flat_map(|case| case.ran()) {
                let Some(error) = &variant.error else { continue };
                let row = means
                    .entry(&variant.name)
                    .or_insert_with(|| vec![Mean::default(); values.len()]);
                row[position].add(error.relative_rms.0);
            }
        }
        let sizes: Option<Vec<f64>> =
            is_quantity.then(|| values.keys().filter_map(|value| size(value)).collect());
        let curve = |(variant, means): (&str, Vec<Mean>)| {
            let relative_rms: Vec<_> = means.into_iter().map(Mean::get).collect();
            let exponent = sizes.as_ref().and_then(|sizes| exponent(sizes, &relative_rms));
            Curve { variant: variant.into(), relative_rms, exponent }
        };
        let curves = means.into_iter().map(curve).collect();
        Self { key: key.into(), values: values.into_keys().collect(), sizes, curves }
    }

    /// Whether it only draws other random inputs, so that error scatters along it but has no trend.
    pub fn is_seed(&self) -> bool {
        is_seed(&self.key)
    }
}

fn is_seed(key: &str) -> bool {
    key.rsplit('.').next() == Some("seed")
}

/// A number, or the element count of a shape such as `8x16`.
fn size(value: &str) -> Option<f64> {
    let product: Option<f64> = value.split('x').map(|length| length.parse::<f64>().ok()).product();
    product.filter(|size| size.is_finite())
}

fn exponent(sizes: &[f64], errors: &[Option<Real>]) -> Option<f64> {
    let points = sizes.iter().zip(errors).filter_map(|(&size, error)| Some((size, (*error)?.0)));
    let points = points.filter(|&(size, error)| size > 0.0 && error > 0.0);
    let (xs, ys): (Vec<f64>, Vec<f64>) =
        points.map(|(x, y)| (pxfm::f_log(x), pxfm::f_log(y))).unzip();
    if xs.first() == xs.last() {
        return None;
    }
    let centre = xs.iter().sum::<f64>() / xs.len() as f64;
    let moment = |of: &[f64]| xs.iter().zip(of).map(|(x, y)| (x - centre) * y).sum::<f64>();
    Some((moment(&ys) / moment(&xs) * 100.0).round() / 100.0 + 0.0)
        .filter(|slope| slope.is_finite())
}

impl Curve {
    /// The exponent, with what it suggests where it is near a half or one.
    pub fn trend(&self) -> String {
        let Some(exponent) = self.exponent else { return "-".into() };
        let likeness = match exponent {
            -0.1..=0.1 => " (level)",
            0.38..=0.62 => " (like a random walk)",
            0.85..=1.15 => " (like a bias)",
            _ => "",
        };
        format!("{exponent:.2}{likeness}")
    }
}
