//! The tests of one result that work on a sample of its elements.

use std::cell::OnceCell;

use crate::diagnose::fit::Fit;
use crate::diagnose::hypothesis::{Hypothesis, Operands, input_roundings};
use crate::diagnose::matching::mismatches;
use crate::diagnose::search::differences;
use crate::diagnose::subject::Subject;
use crate::error::Result;
use crate::number::Format;
use crate::recipe::InputRounding;
use crate::tensor::{Tensor, row_major_strides};

use super::algorithms::{self, FastAlgorithm};
use super::controls::Controls;
use super::sample::{ElementSample, RoundingTrial, scattered};
use super::source::JudgedProduct;
use super::tolerance::ProductModel;
use super::walk::{Depth, TermWalk};
use super::{faults, misplaced};

/// The legitimate error of a result's elements.
#[derive(Clone, Copy)]
pub struct Tolerances {
    pub typical: f64,
    pub largest: f64,
}

/// A result, with a sample of it that is drawn when first needed.
pub struct Examiner<'a> {
    subject: &'a Subject<'a>,
    source: &'a JudgedProduct<'a>,
    model: &'a ProductModel,
    sample: OnceCell<ElementSample<'a>>,
    trials: OnceCell<Vec<RoundingTrial>>,
}

impl<'a> Examiner<'a> {
    /// `model` is what the subject declares.
    pub fn new(
        subject: &'a Subject<'a>,
        source: &'a JudgedProduct<'a>,
        model: &'a ProductModel,
    ) -> Self {
        Self { subject, source, model, sample: OnceCell::new(), trials: OnceCell::new() }
    }

    fn sample(&self) -> &ElementSample<'a> {
        self.sample.get_or_init(|| ElementSample::spread(self.source, self.model))
    }

    fn trials(&self) -> &[RoundingTrial] {
        self.trials.get_or_init(|| self.sample().trials(input_roundings(self.factor_format())))
    }

    /// How ordinary orders do on the most suspicious elements of a result that fits, if any is
    /// suspicious. Declared narrow inputs may err in any pattern, so they get no controls.
    pub fn controls(&self, fit: &Fit) -> Option<Controls<'a>> {
        let applies = self.subject.input_rounding(self.subject.standard).is_none();
        let suspects = [fit.cleared(), &self.worst()].concat();
        applies.then(|| Controls::run(self.sample(), &suspects, self.subject.declared))?
    }

    fn walk(&self, index: usize) -> TermWalk<'a> {
        TermWalk::new(self.model, self.source, self.source.element(index))
    }

    /// The few elements with the most error.
    fn worst(&self) -> Vec<usize> {
        let strides = row_major_strides(self.source.result.shape());
        let flat = |place: &[usize]| place.iter().zip(&strides).map(|(at, by)| at * by).sum();
        self.subject.main().error.worst.iter().map(|element| flat(&element.index)).collect()
    }

    /// The tolerance at the elements with the most error, and at a few others.
    pub fn tolerances(&self) -> Tolerances {
        let others = scattered(self.source.result.len()).take(5);
        let mut indices: Vec<usize> = self.worst().into_iter().take(2).chain(others).collect();
        indices.truncate(((1 << 21) / self.source.terms_each()).max(1));
        indices.sort_unstable();
        indices.dedup();
        let tolerance = |index| self.walk(index).to(Depth::Prefixes).tolerance();
        let mut tolerances: Vec<f64> = indices.into_iter().map(tolerance).collect();
        tolerances.retain(|tolerance| tolerance.is_finite());
        tolerances.sort_by(f64::total_cmp);
        let at = |position: usize| tolerances.get(position).copied().unwrap_or(0.0);
        Tolerances {
            typical: at(tolerances.len() / 2),
            largest: at(tolerances.len().saturating_sub(1)),
        }
    }

    /// The roundings of the inputs for which the sample is evidence, the likeliest first.
    pub fn rounded_inputs(&self, fit: &Fit) -> Vec<InputRounding> {
        let (roundings, left) = self.sample().rounded_inputs(self.trials(), fit.holds());
        // On smooth data, truncated factors and a missing term both shift every element alike.
        let has_rival =
            || faults::terms(&ElementSample::of_outliers(self.source, self.model, fit)).is_some();
        let is_doubtful = !roundings.is_empty() && left > 0.05 && !fit.holds() && has_rival();
        if is_doubtful { Vec::new() } else { roundings }
    }

    fn factor_format(&self) -> Format {
        let product = self.source.product;
        let formats = [&product.a].into_iter().chain(&product.b).filter_map(Tensor::format);
        formats.reduce(Format::wider).unwrap_or(self.subject.declared)
    }

    /// Elements that each fit their tolerance and still cannot be rounding: most of the sample near
    /// its limit at once, or a lone large error among elements that `replayed` reproduces.
    pub fn subtle_outliers(&self, replayed: Option<&Tensor>) -> Fit {
        /// Fewer than the smallest edge tile of any library.
        const LONE: u64 = 3;
        let result = self.source.result;
        let outliers = match replayed {
            None => self.sample().collective_outliers(),
            Some(replayed) if self.model.rounds_output() || mismatches(replayed, result) > LONE => {
                Vec::new()
            }
            Some(replayed) => (differences(replayed, result).into_iter().enumerate())
                .filter(|&(index, differs)| differs && result.get(index).is_finite())
                .map(|(index, _)| index)
                .filter(|&index| self.walk(index).is_beyond_real_orders())
                .collect(),
        };
        let mut fit = Fit::with_outliers(result.len(), outliers);
        fit.is_subtle = true;
        fit
    }

    /// The mistake that gives the outliers, in a phrase.
    pub fn fault(&self, fit: &Fit) -> Option<String> {
        let sample = ElementSample::of_outliers(self.source, self.model, fit);
        faults::name(&sample).or_else(|| misplaced::name(&sample))
    }

    /// A rounding of the inputs that accounts for part of the error, where a tensor core's
    /// truncation could account for the rest. That looks much like a constant factor.
    pub fn truncation_doubt(&self, fit: &Fit) -> Result<Option<Format>> {
        let is_wide = self.factor_format().contains(Format::F32);
        let is_single = || self.source.result.first_not_held_by(Format::F32).is_none();
        if !(is_wide && is_single() && self.is_widespread(fit)) {
            return Ok(None);
        }
        let trials = self.trials().iter().filter(|(rounding, _)| rounding.format.bytes() > 1);
        let Some(rounding) = self.sample().nearest_rounding(trials) else { return Ok(None) };
        let fits = self
            .subject
            .admits(self.subject.with_rounded_inputs(rounding, Operands::FACTORS), fit)?;
        Ok(fits.then_some(rounding.format))
    }

    /// Whether the result fits the short sums of fp8 tensor cores, whose errors lean toward zero.
    pub fn fits_fp8_cores(&self, fit: &Fit) -> Result<bool> {
        if self.factor_format().bytes() > 1 || !self.model.truncating {
            return Ok(false);
        }
        let outward = self.sample().normalised(|element| element.error * element.truth.signum());
        let leans_outward = outward.iter().sum::<f64>()
            > 0.5 * outward.iter().map(|error| error.abs()).sum::<f64>();
        let short = Hypothesis { short_sums: true, ..self.subject.as_declared() };
        Ok((self.sample().is_few() || !leans_outward) && self.subject.admits(short, fit)?)
    }

    /// Whether the outliers are what splitting f32 factors into bf16 parts gives.
    pub fn splits_factors(&self, fit: &Fit) -> bool {
        self.factor_format() == Format::F32
            && algorithms::is_split(&ElementSample::of_outliers(self.source, self.model, fit))
    }

    /// Another sound algorithm whose errors are like those of the result.
    pub fn other_algorithm(&self, fit: &Fit) -> Result<Option<FastAlgorithm>> {
        let has_windows = self.subject.graph().is_some_and(|graph| graph.has_windows());
        let normwise = || algorithms::normwise(self.source, self.model, fit, has_windows);
        Ok(normwise().or_else(|| algorithms::sorted(self.source, self.model, fit)))
    }

    /// Narrow arithmetic that the result fits without that being evidence for it, in a phrase.
    pub fn narrow_doubt(&self, fit: &Fit) -> Result<Option<String>> {
        let subject = self.subject;
        if !self.is_widespread(fit) {
            return Ok(None);
        }
        if subject.declared.bytes() == 2 && subject.accumulator() != subject.declared {
            let mut narrow = Hypothesis { truncating: false, ..subject.as_declared() };
            narrow.arithmetic.accumulator = subject.declared;
            return Ok(subject
                .admits(narrow, fit)?
                .then(|| format!("sums in {}", subject.declared)));
        }
        let bits = (!self.sample().is_few()).then(|| self.sample().bits_kept()).flatten();
        let bits = bits.filter(|&bits| bits >= 6);
        Ok(bits.map(|bits| format!("arithmetic with about {bits} bits")))
    }

    /// Whether most rows and most columns of the result hold an outlier.
    fn is_widespread(&self, fit: &Fit) -> bool {
        let columns = self.source.product.sizes().2;
        let (mut in_column, mut rows_hit) = (vec![false; columns], 0);
        for row in fit.marks().chunks(columns).filter(|row| row.contains(&true)) {
            in_column.iter_mut().zip(row).for_each(|(any, mark)| *any |= mark);
            rows_hit += 1;
        }
        2 * rows_hit > self.source.result.len() / columns
            && 2 * in_column.iter().filter(|any| **any).count() > columns
    }
}
