//! The statistical rule for sums of products, and the location of their faults.
//!
//! Each addition errs by at most the unit roundoff times the partial sum, so an element's tolerance
//! comes from its partial sums. `screen` estimates them for all elements with one matrix product.
//! `tolerance` walks the terms of those that fail. docs/verdicts.md gives the formulas.

mod faults;
mod grain;
mod misplaced;
mod orders;
mod sample;
mod screen;
mod terms;
mod tolerance;

use std::cell::OnceCell;
use std::collections::HashMap;

use rayon::prelude::*;

use crate::error::Result;
use crate::number::Format;
use crate::recipe::InputRounding;
use crate::tensor::{Product, Tensor};

use super::hypotheses;
use super::subject::{Fit, Hypothesis, Subject};
use sample::Sample;
use terms::Source;
use tolerance::{Depth, Model, Standing};

/// Examining an element costs about 50 passes over its terms. This many terms take about a second.
const BUDGET: usize = 1 << 24;

/// Tests every element of a result against a hypothesis, except those equal to `replayed`.
pub fn fit(
    product: &Product,
    result: &Tensor,
    hypothesis: &Hypothesis,
    replayed: Option<&Tensor>,
) -> Result<Fit> {
    /// Once this many fail in a row, the next ones that look nearly as bad are taken to fail too.
    const ENOUGH: usize = 32;
    let model = Model::new(product, hypothesis);
    let source = Source::new(product, result, &hypothesis.reference);
    let mut suspects = screen::suspects(&source, &model, replayed)?;
    suspects.par_sort_unstable();

    let mut fit = Fit::default();
    let (mut known, mut left) = (HashMap::new(), (BUDGET / product.sizes().1.max(64)).max(ENOUGH));
    // How many have failed in a row, and the ratio of the last that was examined.
    let (mut streak, mut last_ratio) = (0, f32::INFINITY);
    for suspect in suspects {
        if streak >= ENOUGH && suspect.ratio() >= 0.7 * last_ratio {
            fit.outliers.push(suspect.index());
            continue;
        }
        let likeness = suspect.likeness(&source);
        let standing = match known.get(&likeness) {
            Some(standing) => *standing,
            None if left == 0 => {
                fit.unexamined += 1;
                continue;
            }
            None => {
                let (standing, depth) = model.examine(&source.element(suspect.index()));
                // Only a walk through every order counts in full, and past a failure only its place is at stake.
                left -= usize::from(depth == Depth::Drift || known.len() % 8 == 0);
                left = if fit.holds() { left } else { left.min(16 * ENOUGH) };
                streak = if standing >= Standing::Outside { streak + 1 } else { 0 };
                last_ratio = suspect.ratio();
                known.insert(likeness, standing);
                standing
            }
        };
        fit.outliers.extend((standing >= Standing::Outside).then_some(suspect.index()));
        fit.proven |= standing == Standing::Impossible;
    }
    Ok(fit)
}

/// The legitimate error of a result's elements.
#[derive(Clone, Copy)]
pub struct Tolerances {
    pub typical: f64,
    pub largest: f64,
}

/// The tests of one result that work on a sample of its elements.
pub struct Examiner<'a> {
    subject: &'a Subject<'a>,
    product: &'a Product,
    source: Source<'a>,
    model: Model,
    sample: OnceCell<Sample>,
}

impl<'a> Examiner<'a> {
    pub fn new(subject: &'a Subject<'a>, product: &'a Product) -> Self {
        let source = Source::new(product, &subject.main().result, &subject.main().reference);
        Self {
            subject,
            product,
            source,
            model: Model::new(product, &subject.as_declared()),
            sample: OnceCell::new(),
        }
    }

    fn sample(&self) -> &Sample {
        self.sample.get_or_init(|| Sample::spread(&self.source, &self.model, 400))
    }

    /// The tolerance at the elements with the most error, and at a few others.
    pub fn tolerances(&self) -> Tolerances {
        let error = &self.subject.main().error;
        let strides = crate::tensor::row_major_strides(self.source.result.shape());
        let worst = error.worst.iter().take(2).map(|element| {
            element.index.iter().zip(&strides).map(|(at, stride)| at * stride).sum()
        });
        let mut indices: Vec<usize> =
            sample::scattered(self.source.result.len()).take(5).chain(worst).collect();
        indices.sort_unstable();
        indices.dedup();
        let tolerances = indices
            .into_iter()
            .map(|index| self.model.tolerance(&self.source.element(index), Depth::Prefixes));
        let mut tolerances: Vec<f64> =
            tolerances.filter(|tolerance| tolerance.is_finite()).collect();
        tolerances.sort_by(f64::total_cmp);
        let at = |position: usize| tolerances.get(position).copied().unwrap_or(0.0);
        Tolerances {
            typical: at(tolerances.len() / 2),
            largest: at(tolerances.len().saturating_sub(1)),
        }
    }

    /// The roundings of the inputs for which the sample is evidence, the likeliest first.
    pub fn rounded_inputs(&self, fit: &Fit) -> Vec<InputRounding> {
        let (roundings, left) = self
            .sample()
            .rounded_inputs(hypotheses::input_roundings(self.factor_format()), fit.holds());
        // On smooth data, truncated factors and a missing term both shift every element alike.
        let has_rival = || {
            faults::terms(
                &Sample::of_outliers(&self.source, &self.model, &fit.outliers),
                self.product.sizes().1,
            )
            .is_some()
        };
        if !roundings.is_empty() && left > 0.05 && !fit.holds() && has_rival() {
            Vec::new()
        } else {
            roundings
        }
    }

    fn factor_format(&self) -> Format {
        let formats = [Some(&self.product.a), self.product.b.as_ref()]
            .into_iter()
            .flatten()
            .filter_map(Tensor::format);
        formats.reduce(Format::wider).unwrap_or(self.subject.declared)
    }

    /// Elements that each fit their tolerance and still cannot be rounding: most of the sample near
    /// its limit at once, or a lone large error among elements that `replayed` reproduces.
    pub fn subtle_outliers(&self, replayed: Option<&Tensor>) -> Vec<usize> {
        /// Fewer than the smallest edge tile of any library.
        const LONE: usize = 3;
        let Some(replayed) = replayed else {
            return self.sample().collective_outliers(&self.model);
        };
        if self.model.rounds_output()
            || super::replay::mismatches(replayed, self.source.result) > LONE as u64
        {
            return Vec::new();
        }
        let (replayed, values) = (replayed.to_f64(), self.source.result.to_f64());
        let unmatched = (0..values.len())
            .filter(|&index| replayed[index] != values[index] && values[index].is_finite());
        unmatched
            .filter(|&index| self.model.is_beyond_real_orders(&self.source.element(index)))
            .collect()
    }

    /// The mistake that gives the outliers, in a phrase.
    pub fn fault(&self, fit: &Fit) -> Option<String> {
        let sample = Sample::of_outliers(&self.source, &self.model, &fit.outliers);
        faults::name(&self.source, &sample).or_else(|| misplaced::name(&self.source, &sample))
    }

    /// A rounding of the inputs that accounts for part of the error, where a tensor core's
    /// truncation could account for the rest. That looks much like a constant factor.
    pub fn truncation_doubt(&self, fit: &Fit) -> Result<Option<Format>> {
        if !self.is_widespread(fit) || self.factor_format() != Format::F32 {
            return Ok(None);
        }
        let Some(rounding) = self.sample().nearest_rounding(
            hypotheses::input_roundings(Format::F32).filter(|rounding| rounding.format.bytes() > 1),
        ) else {
            return Ok(None);
        };
        Ok(self
            .subject
            .fit(&hypotheses::rounded_inputs(self.subject, rounding)?, None)?
            .holds()
            .then_some(rounding.format))
    }

    /// Whether the result fits the short sums of fp8 tensor cores, whose errors lean toward zero.
    pub fn fits_fp8_cores(&self) -> Result<bool> {
        if self.factor_format().bytes() > 1 || !self.model.truncating {
            return Ok(false);
        }
        let outward = self.sample().normalised(|element| element.error * element.truth.signum());
        let leans_outward = outward.iter().sum::<f64>()
            > 0.5 * outward.iter().map(|error| error.abs()).sum::<f64>();
        let short = Hypothesis { short_sums: true, ..self.subject.as_declared() };
        Ok((self.sample().is_few() || !leans_outward) && self.subject.fit(&short, None)?.holds())
    }

    /// Narrow arithmetic that the result fits without that being evidence for it, in a phrase.
    pub fn narrow_doubt(&self, fit: &Fit) -> Result<Option<String>> {
        let subject = self.subject;
        let is_few = self.sample().is_few();
        if !self.is_widespread(fit) {
            return Ok(None);
        }
        if subject.declared.bytes() == 2 && subject.accumulator() != subject.declared {
            let mut narrow = Hypothesis { truncating: false, ..subject.as_declared() };
            narrow.arithmetic.accumulator = subject.declared;
            return Ok(subject
                .fit(&narrow, None)?
                .holds()
                .then(|| format!("sums in {}", subject.declared)));
        }
        let bits = self.sample().bits_kept().filter(|_| !is_few).filter(|&bits| bits >= 6);
        Ok(bits.map(|bits| format!("arithmetic with about {bits} bits")))
    }

    /// Whether most rows and most columns of the result hold an outlier.
    fn is_widespread(&self, fit: &Fit) -> bool {
        let columns = self.product.sizes().2;
        let (mut in_row, mut in_column) =
            (vec![false; self.source.result.len() / columns], vec![false; columns]);
        fit.outliers
            .iter()
            .for_each(|index| (in_row[index / columns], in_column[index % columns]) = (true, true));
        [in_row, in_column]
            .iter()
            .all(|marks| 2 * marks.iter().filter(|mark| **mark).count() > marks.len())
    }
}
