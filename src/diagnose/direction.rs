//! Tells when the last rounding of a result is not to nearest.

use std::collections::HashSet;

use super::product::scattered;
use super::subject::Subject;
use super::{Basis, Diagnosis, Verdict, advice};

/// A last rounding that may err by a whole ULP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Truncated,
    Stochastic,
}

impl Direction {
    /// The rounding that a sample of the errors shows, in ULPs away from zero.
    pub fn of(subject: &Subject) -> Option<Self> {
        const SAMPLE: usize = 4096;
        /// Standard errors by which the mean must differ from zero: once in 10^11 by chance.
        const CERTAIN: f64 = 7.0;
        let (main, output) = (subject.main(), subject.output());
        // In the accumulator's own format, other roundings hide the last.
        if output.precision() >= subject.declared.accumulator().precision() || subject.is_directed()
        {
            return None;
        }
        let len = if main.reference.rounded.is_paged() {
            main.result.len().min(16 * SAMPLE)
        } else {
            main.result.len()
        };
        let mut seen = HashSet::new();
        let sized = |index: usize| {
            let rest = main.reference.remainder_at(index);
            let truth = main.reference.rounded.get(index) + rest;
            let ulps = (main.result.get(index) - truth) * truth.signum() / output.ulp(truth);
            // An accumulator cannot tell so near a value from the format's own.
            let is_between = rest.abs() > output.ulp(truth) / 256.0;
            (is_between && ulps.is_finite() && seen.insert(truth.to_bits()))
                .then_some((truth.abs(), ulps))
        };
        let mut errors: Vec<(f64, f64)> = scattered(len).take(SAMPLE).filter_map(sized).collect();
        // Small elements have cancelled, and show the errors of earlier steps.
        errors.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        errors.truncate(errors.len().div_ceil(4) * 3);
        let count = errors.len() as f64;
        let mean = |is_chosen: &dyn Fn(f64) -> bool| {
            let chosen =
                errors.iter().filter(|(size, _)| is_chosen(size / crate::number::binade(*size)));
            chosen.clone().map(|error| error.1).sum::<f64>() / chosen.count() as f64
        };
        let lean = mean(&|_| true);
        let deviation =
            (errors.iter().map(|error| (error.1 - lean).powi(2)).sum::<f64>() / count).sqrt();
        // Truncation takes half an ULP all through a binade. A factor takes 1.42 times as much from
        // its upper part as from its lower.
        let growth =
            mean(&|significand| significand >= 1.41) / mean(&|significand| significand < 1.41);
        let is_even = growth < 1.2 || errors.iter().all(|error| (-1.0..=0.0).contains(&error.1));
        if (-0.8..-0.3).contains(&lean)
            && -lean * count.sqrt() > CERTAIN * deviation.max(0.25)
            && is_even
        {
            return Some(Self::Truncated);
        }
        // Stochastic rounding puts 4% of the errors just under an ULP and none over it, where the
        // sum of other errors would only thin out.
        let between = |range: std::ops::Range<f64>| {
            errors.iter().filter(|error| range.contains(&error.1.abs())).count()
        };
        let (under, over) = (between(0.8..1.0), between(1.02..f64::INFINITY));
        (under >= 16 && 50 * under >= errors.len() && 30 * over <= under && lean.abs() < 0.1)
            .then_some(Self::Stochastic)
    }

    pub fn diagnosis(self, subject: &Subject) -> Diagnosis {
        let how = if self == Self::Truncated { "truncated" } else { "rounded stochastically" };
        let cause = format!("the result is {how} to {}, not rounded to nearest", subject.output());
        Diagnosis::new(Verdict::ReducedPrecision, Basis::Statistical, cause, advice::DIRECTED)
    }
}
