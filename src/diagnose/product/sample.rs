//! Tests on a sample of a result's elements taken together.

use std::collections::HashSet;

use crate::diagnose::fit::Fit;
use crate::recipe::InputRounding;
use crate::vectorized;

use super::source::{JudgedProduct, ResultElement};
use super::tolerance::ProductModel;
use super::walk::{Depth, TermWalk};

/// Fewer different results than this match a hypothesis too easily.
const FEW: usize = 16;
/// The most terms that a sample has, unless that would leave it with few elements.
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

/// The same for the `count` indices below `len` that are members.
pub fn scattered_among(
    len: usize,
    count: usize,
    is_member: impl Fn(usize) -> bool,
) -> impl Iterator<Item = usize> {
    // Where members are rare, it is quicker to list them than to come across them.
    let listed: Option<Vec<usize>> =
        (count < len / 64).then(|| (0..len).filter(|&index| is_member(index)).collect());
    scattered(listed.as_ref().map_or(len, Vec::len)).filter_map(move |at| match &listed {
        Some(members) => Some(members[at]),
        None => is_member(at).then_some(at),
    })
}

/// Finite elements whose true values differ, since copies of an element are no further evidence.
pub struct ElementSample<'a> {
    pub source: &'a JudgedProduct<'a>,
    pub model: &'a ProductModel,
    pub elements: Vec<ResultElement>,
    /// For each, the size of a legitimate error.
    pub scales: Vec<f64>,
}

/// A rounding of the factors, with the error that it would leave in each element of a sample.
pub type RoundingTrial = (InputRounding, Vec<f64>);

impl<'a> ElementSample<'a> {
    /// Elements from all over the result, each with its typical error.
    pub fn spread(source: &'a JudgedProduct, model: &'a ProductModel) -> Self {
        const MOST: usize = 400;
        // Reading a long column misses the cache at each term.
        let most = if source.terms_each() > 1024 { MOST / 2 } else { MOST };
        // For a product with a vector, more would cost as much as the rest of its verdict.
        let most = most.min((source.result.len() / 8).max(MOST / 4));
        let most = (TERMS / source.terms_each()).clamp(2 * FEW, most);
        let indices = scattered(source.result.len())
            .take(8 * MOST)
            .filter(|&index| source.reference.rounded.get(index) != 0.0);
        let sized = Self::distinct(source, indices, most.min(16 * TERMS / source.terms_each()));
        Self::new(
            source,
            model,
            sized.map(|element| {
                let noise = TermWalk::new(model, source, element).spread().noise;
                (element, noise + model.last_steps(&element))
            }),
        )
    }

    /// The surest outliers and others from all over, each with its tolerance.
    pub fn of_outliers(source: &'a JudgedProduct, model: &'a ProductModel, fit: &Fit) -> Self {
        let marks = fit.marks();
        let others = scattered_among(marks.len(), fit.count(), |index| marks[index]).take(512);
        let indices = fit.surest().iter().copied().chain(others);
        let most = (2 * TERMS / source.terms_each()).clamp(3, 2 * FEW);
        let depth = if source.terms_each() < TERMS / 2 { Depth::Drift } else { Depth::Prefixes };
        let sized =
            |element| (element, TermWalk::new(model, source, element).to(depth).tolerance());
        Self::new(source, model, Self::distinct(source, indices, most).map(sized))
    }

    fn distinct(
        source: &JudgedProduct,
        indices: impl Iterator<Item = usize>,
        most: usize,
    ) -> impl Iterator<Item = ResultElement> {
        let mut seen = HashSet::new();
        let is_new = move |element: &ResultElement| {
            let truth = element.truth + source.reference.remainder_at(element.index);
            // The top of the significand: the same sum at another scale or sign rounds alike.
            (truth + element.value).is_finite() && seen.insert(truth.to_bits() << 12 >> 41)
        };
        indices.map(|index| source.element(index)).filter(is_new).take(most.max(1))
    }

    fn new(
        source: &'a JudgedProduct,
        model: &'a ProductModel,
        sized: impl IntoIterator<Item = (ResultElement, f64)>,
    ) -> Self {
        let positive =
            |(element, scale): (ResultElement, f64)| (element, scale.max(f64::from_bits(1)));
        let (elements, scales) = sized.into_iter().map(positive).unzip();
        Self { source, model, elements, scales }
    }

    /// A sample of other elements of the same result, each with its scale.
    pub fn with(&self, sized: impl IntoIterator<Item = (ResultElement, f64)>) -> Self {
        Self::new(self.source, self.model, sized)
    }

    /// Each element with its scale.
    pub fn sized(&self) -> impl Iterator<Item = (ResultElement, f64)> {
        self.elements.iter().copied().zip(self.scales.iter().copied())
    }

    pub fn is_few(&self) -> bool {
        self.elements.len() < FEW
    }

    /// A figure for each element, in units of its scale.
    pub fn normalised(&self, figure: impl Fn(&ResultElement) -> f64) -> Vec<f64> {
        self.sized().map(|(element, scale)| figure(&element) / scale).collect()
    }

    /// The multiple of `basis` that is nearest the errors, and its normalised direction, of length
    /// 1.
    pub fn projection(&self, basis: impl Fn(&ResultElement) -> f64) -> (f64, Vec<f64>) {
        let mut direction = self.normalised(basis);
        let length = direction.iter().copied().fold(0.0, f64::hypot);
        direction.iter_mut().for_each(|x| *x /= length);
        (dot(&self.normalised(|element| element.error), &direction) / length, direction)
    }

    /// The errors that are left if the factors were rounded first, for each of `roundings` that
    /// does not plainly leave more than before.
    pub fn trials(&self, roundings: impl Iterator<Item = InputRounding>) -> Vec<RoundingTrial> {
        /// By this many elements, a rounding that leaves four times the error is given up.
        const PATIENCE: usize = 12;
        let mut trials: Vec<RoundingTrial> =
            roundings.map(|rounding| (rounding, Vec::new())).collect();
        let ([mut x, mut y], mut before) = ([Vec::new(), Vec::new()], 0.0);
        for (seen, (element, scale)) in (1..).zip(self.sized()) {
            if trials.is_empty() {
                break;
            }
            let mut shifts = vec![0.0; trials.len()];
            self.source.read(&element, &mut |_, a, b| {
                for ((rounding, _), shift) in trials.iter().zip(&mut shifts) {
                    for (rounded, factors) in [(&mut x, a), (&mut y, b)] {
                        factors.clone_into(rounded);
                        rounding.rounder().round_all(rounded);
                    }
                    *shift += change(a, b, &x, &y);
                }
            });
            for ((_, after), shift) in trials.iter_mut().zip(shifts) {
                after.push((element.error - self.model.scale * shift) / scale);
            }
            before += (element.error / scale).abs();
            let limit = before * 4f64.powf(PATIENCE as f64 / seen as f64);
            trials.retain(|(_, after)| {
                after[seen - 1].is_finite() && (seen > PATIENCE || total(after) <= limit)
            });
        }
        trials
    }

    /// The evidence that errors `after` explain the result better than `before`: a sign test's z,
    /// and the ratio of their sizes. Truncation leaves a common relative error, which is taken out
    /// first.
    fn sign_test(&self, before: &[f64], after: &[f64]) -> (f64, f64) {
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

    /// The roundings that the sample is evidence for and that no other beats, the best first, and
    /// the share of the error that the best leaves.
    pub fn rounded_inputs(
        &self,
        trials: &[RoundingTrial],
        fits_as_declared: bool,
    ) -> (Vec<InputRounding>, f64) {
        if self.elements.iter().all(|element| element.value == 0.0) {
            return (Vec::new(), 1.0);
        }
        let before = self.normalised(|element| element.error);
        let convincing_ratio = if self.is_few() { 0.01 } else { 0.25 };
        let supported = trials.iter().filter_map(|(rounding, after)| {
            let (z, ratio) = self.sign_test(&before, after);
            (z >= 6.0 || !fits_as_declared && ratio <= convincing_ratio)
                .then_some((ratio, *rounding, after))
        });
        let mut supported: Vec<_> = supported.collect();
        supported.sort_by(|a, b| a.0.total_cmp(&b.0));
        let is_beaten = |errors: &[f64]| {
            supported
                .iter()
                .map(|rival| self.sign_test(errors, rival.2))
                .any(|(z, ratio)| z >= 4.0 || ratio <= 0.5)
        };
        let unbeaten =
            supported.iter().enumerate().filter(|(rank, entry)| *rank == 0 || !is_beaten(entry.2));
        (unbeaten.map(|(_, entry)| entry.1).collect(), supported.first().map_or(1.0, |best| best.0))
    }

    /// The rounding that leaves the least error, unless that is more than before. With few elements
    /// it must be clearly less.
    pub fn nearest_rounding<'t>(
        &self,
        trials: impl Iterator<Item = &'t RoundingTrial>,
    ) -> Option<InputRounding> {
        let before = total(&self.normalised(|element| element.error));
        let left = trials.map(|(rounding, after)| (total(after), *rounding));
        let (after, rounding) = left.min_by(|a, b| a.0.total_cmp(&b.0))?;
        (after < if self.is_few() { 0.5 } else { 1.05 } * before).then_some(rounding)
    }

    /// The sampled elements with large errors, if they are most of it. One element may be several
    /// standard deviations out, but not every other one.
    pub fn collective_outliers(&self) -> Vec<usize> {
        const SIGMAS: f64 = 2.0;
        let is_large = |element: &ResultElement, depth| {
            let spread = TermWalk::new(self.model, self.source, *element).to(depth).spread();
            element.error.abs()
                > (SIGMAS * spread.noise).hypot(spread.bias) + self.model.last_steps(element)
        };
        let examined = &self.elements[..self.elements.len().min(3 * FEW)];
        let mut large: Vec<&ResultElement> = examined
            .iter()
            .zip(&self.scales)
            .filter(|(element, scale)| element.error.abs() > **scale)
            .map(|pair| pair.0)
            .collect();
        let are_most =
            |large: &[&ResultElement]| !self.is_few() && 2 * large.len() > examined.len();
        for depth in [Depth::Moments, Depth::Grid, Depth::Drift] {
            if are_most(&large) {
                large.retain(|element| is_large(element, depth));
            }
        }
        large.iter().filter(|_| are_most(&large)).map(|element| element.index).collect()
    }

    /// The precision of factors that would leave errors of this size, if they look like noise:
    /// of either sign, and none far larger than the rest.
    pub fn bits_kept(&self) -> Option<i32> {
        let relative = |element: &ResultElement| {
            element.error / TermWalk::new(self.model, self.source, *element).norm()
        };
        let errors: Vec<f64> = self.elements.iter().take(4 * FEW).map(relative).collect();
        let mean = total(&errors) / errors.len() as f64;
        let is_noise = errors.iter().all(|error| error.abs() <= 6.0 * mean)
            && errors.iter().sum::<f64>().abs() <= 0.8 * total(&errors);
        is_noise.then(|| (-mean.log2() - 1.0).round() as i32)
    }
}

/// How much the sum of products moves if the factors `a` and `b` become `x` and `y`.
fn change(a: &[f64], b: &[f64], x: &[f64], y: &[f64]) -> f64 {
    const LANES: usize = 8;
    let moved = |a: f64, b: f64, x: f64, y: f64| (x - a) * y + a * (y - b);
    let rest = (a.len() / LANES * LANES..a.len()).map(|at| moved(a[at], b[at], x[at], y[at]));
    let [a, b, x, y] = [a, b, x, y].map(|factors| factors.as_chunks::<LANES>().0);
    let sums = vectorized!({
        let mut sums = [0.0; LANES];
        for (((a, b), x), y) in a.iter().zip(b).zip(x).zip(y) {
            (0..LANES).for_each(|at| sums[at] += moved(a[at], b[at], x[at], y[at]));
        }
        sums
    });
    sums.into_iter().chain(rest).sum()
}

fn total(errors: &[f64]) -> f64 {
    errors.iter().map(|error| error.abs()).sum()
}

/// The sum of products, where rounding does not matter.
pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(x, y)| x * y).sum()
}
