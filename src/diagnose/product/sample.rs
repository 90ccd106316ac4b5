//! Tests on a sample of a result's elements taken together.

use std::collections::HashSet;

use crate::recipe::InputRounding;

use super::terms::{Element, Source};
use super::tolerance::{Depth, Model};

/// Fewer different results than this match a hypothesis too easily.
const FEW: usize = 16;
/// The most factors that a sample holds, unless that would leave it with few elements.
const TERMS: usize = 1 << 20;

/// Every index below `len` once, in an order that has no period for tiles to line up with.
pub fn scattered(len: usize) -> impl Iterator<Item = usize> {
    let gcd = |a: usize, b: usize| {
        std::iter::successors(Some((a, b)), |&(a, b)| (b != 0).then(|| (b, a % b)))
            .last()
            .map_or(1, |pair| pair.0)
    };
    let step =
        ((len as f64 * 0.618_033_988_7) as usize..).find(|&step| gcd(step, len) == 1).unwrap_or(1);
    std::iter::successors(Some(0), move |index| Some((index + step) % len.max(1))).take(len)
}

/// Finite elements whose true values differ, since copies of an element are no further evidence.
pub struct Sample {
    pub elements: Vec<Element>,
    /// For each, the size of a legitimate error.
    pub scales: Vec<f64>,
    /// `alpha / divisor`.
    pub scale: f64,
}

impl Sample {
    /// Up to `most` elements from all over the result, each with its typical error.
    pub fn spread(source: &Source, model: &Model, most: usize) -> Self {
        let indices = scattered(source.result.len())
            .take(8 * most)
            .filter(|&index| source.reference.rounded.get(index) != 0.0);
        let typical = |element: &Element| {
            model.spread_at(element, Depth::Moments).noise + model.last_steps(element)
        };
        Self::new(source, model, indices, most, typical)
    }

    /// The surest outliers and others from all over, each with its tolerance.
    pub fn of_outliers(source: &Source, model: &Model, outliers: &[usize]) -> Self {
        let indices = outliers
            .iter()
            .take(8)
            .copied()
            .chain(scattered(outliers.len()).take(512).map(|position| outliers[position]));
        Self::new(source, model, indices, 32, |element| model.tolerance(element, Depth::Drift))
    }

    fn new(
        source: &Source,
        model: &Model,
        indices: impl Iterator<Item = usize>,
        most: usize,
        size: impl Fn(&Element) -> f64,
    ) -> Self {
        let k = source.product.sizes().1.max(1);
        let most = most.min((TERMS / k).max(2 * FEW)).min((16 * TERMS / k).max(1));
        let mut seen = HashSet::new();
        let is_new = |index: &usize| {
            let truth =
                source.reference.rounded.get(*index) + source.reference.remainder_at(*index);
            // The top of the significand: the same sum at another scale or sign rounds alike.
            (truth + source.result.get(*index)).is_finite()
                && seen.insert(truth.to_bits() << 12 >> 41)
        };
        let elements: Vec<Element> =
            indices.filter(is_new).take(most).map(|index| source.element(index)).collect();
        Self {
            scales: elements.iter().map(|element| size(element).max(f64::from_bits(1))).collect(),
            elements,
            scale: model.scale,
        }
    }

    pub fn is_few(&self) -> bool {
        self.elements.len() < FEW
    }

    /// A figure for each element, in units of its scale.
    pub fn normalised(&self, figure: impl Fn(&Element) -> f64) -> Vec<f64> {
        self.elements
            .iter()
            .zip(&self.scales)
            .map(|(element, scale)| figure(element) / scale)
            .collect()
    }

    /// The error that is left in each element if its factors were rounded first. Gives up early
    /// where that is plainly more than before.
    fn errors_after(&self, rounding: InputRounding, before: &[f64]) -> Option<Vec<f64>> {
        let mut after = Vec::new();
        for (element, scale) in self.elements.iter().zip(&self.scales) {
            let [a, b] = &element.factors;
            let [mut x, mut y] = element.factors.clone();
            [&mut x, &mut y].into_iter().for_each(|factors| rounding.rounder().round_all(factors));
            let shift: f64 =
                (0..a.len()).map(|at| (x[at] - a[at]) * y[at] + a[at] * (y[at] - b[at])).sum();
            after.push((element.error - self.scale * shift) / scale);
            if after.len() == 12 && total(&after) > 4.0 * total(&before[..12]) {
                return None;
            }
        }
        Some(after).filter(|after| total(after).is_finite())
    }

    /// The evidence that errors `after` explain the result better than `before`: a sign test's z,
    /// and the ratio of their sizes. Truncation leaves a common relative error, which is taken out first.
    fn duel(&self, before: &[f64], after: &[f64]) -> (f64, f64) {
        let ratio = (total(after) + 1e-300) / (total(before) + 1e-300);
        if ratio > 1.25 {
            return (0.0, ratio);
        }
        let truths = self.normalised(|element| element.truth);
        let unbiased = |errors: &[f64]| {
            let slope = dot(errors, &truths) / dot(&truths, &truths);
            errors
                .iter()
                .zip(&truths)
                .map(|(error, truth)| error - slope * truth)
                .collect::<Vec<_>>()
        };
        let pairs = unbiased(before)
            .into_iter()
            .zip(unbiased(after))
            .filter(|(before, after)| (before - after).abs() > 1e-3 * before.abs());
        let (votes, lead) = pairs.fold((0.0, 0.0), |(votes, lead), (before, after)| {
            (votes + 1.0, lead + (before.abs() - after.abs()).signum())
        });
        (lead / f64::max(votes, 1.0).sqrt(), ratio)
    }

    /// Those of `roundings` that the sample is evidence for and that no other beats, the best first,
    /// and the share of the error that the best leaves.
    pub fn rounded_inputs(
        &self,
        roundings: impl Iterator<Item = InputRounding>,
        fits_as_declared: bool,
    ) -> (Vec<InputRounding>, f64) {
        if self.elements.iter().all(|element| element.value == 0.0) {
            return (Vec::new(), 1.0);
        }
        let before = self.normalised(|element| element.error);
        let convincing_ratio = if self.is_few() { 0.01 } else { 0.25 };
        let supported = roundings.filter_map(|rounding| {
            let after = self.errors_after(rounding, &before)?;
            let (z, ratio) = self.duel(&before, &after);
            (z >= 6.0 || !fits_as_declared && ratio <= convincing_ratio)
                .then_some((ratio, rounding, after))
        });
        let mut supported: Vec<_> = supported.collect();
        supported.sort_by(|a, b| a.0.total_cmp(&b.0));
        let is_beaten = |errors: &[f64]| {
            supported
                .iter()
                .map(|rival| self.duel(errors, &rival.2))
                .any(|(z, ratio)| z >= 4.0 || ratio <= 0.5)
        };
        let unbeaten =
            supported.iter().enumerate().filter(|(rank, entry)| *rank == 0 || !is_beaten(&entry.2));
        (unbeaten.map(|(_, entry)| entry.1).collect(), supported.first().map_or(1.0, |best| best.0))
    }

    /// The one of `roundings` that leaves the least error, unless that is more than before. With few
    /// elements it must be clearly less.
    pub fn nearest_rounding(
        &self,
        roundings: impl Iterator<Item = InputRounding>,
    ) -> Option<InputRounding> {
        let before = self.normalised(|element| element.error);
        let left = roundings
            .filter_map(|rounding| Some((total(&self.errors_after(rounding, &before)?), rounding)));
        left.min_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|(after, _)| *after < if self.is_few() { 0.5 } else { 1.05 } * total(&before))
            .map(|(_, rounding)| rounding)
    }

    /// The sampled elements with large errors, if they are most of it. One element may be several
    /// standard deviations out, but not every other one.
    pub fn collective_outliers(&self, model: &Model) -> Vec<usize> {
        const SIGMAS: f64 = 2.0;
        let is_large = |element: &Element, depth| {
            let spread = model.spread_at(element, depth);
            element.error.abs()
                > (SIGMAS * spread.noise).hypot(spread.bias) + model.last_steps(element)
        };
        let examined = &self.elements[..self.elements.len().min(3 * FEW)];
        let mut large: Vec<&Element> = examined
            .iter()
            .zip(&self.scales)
            .filter(|(element, scale)| element.error.abs() > **scale)
            .map(|pair| pair.0)
            .collect();
        for depth in [Depth::Moments, Depth::Drift] {
            large.retain(|element| is_large(element, depth));
            if self.is_few() || 2 * large.len() <= examined.len() {
                return Vec::new();
            }
        }
        large.iter().map(|element| element.index).collect()
    }

    /// The precision of factors that would leave errors of this size, if they look like noise:
    /// of either sign, and none far larger than the rest.
    pub fn bits_kept(&self) -> Option<i32> {
        let relative = |element: &Element| {
            let [a, b] = &element.factors;
            element.error
                / self.scale
                / a.iter().zip(b).fold(0.0, |norm: f64, (x, y)| norm.hypot(x * y))
        };
        let errors: Vec<f64> = self.elements.iter().take(4 * FEW).map(relative).collect();
        let mean = total(&errors) / errors.len() as f64;
        let is_noise = errors.iter().all(|error| error.abs() <= 6.0 * mean)
            && errors.iter().sum::<f64>().abs() <= 0.8 * total(&errors);
        is_noise.then(|| (-mean.log2() - 1.0).round() as i32)
    }
}

fn total(errors: &[f64]) -> f64 {
    errors.iter().map(|error| error.abs()).sum()
}

/// The sum of products, where rounding does not matter.
pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(x, y)| x * y).sum()
}
