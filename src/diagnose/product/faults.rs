//! Mistakes in the terms or the scaling of a product, fitted to a sample of its outliers.

use std::ops::Range;

use crate::exact;
use crate::number::{Format, two_sum};

use super::sample::{Sample, dot};
use super::terms::{Element, Source};

/// How many tolerances a mistake may leave unexplained: its own sum has other partial sums.
const SLACK: f64 = 1.5;

impl Sample {
    /// The largest error that is left, in tolerances, if each element was moved by `shift`; infinite
    /// unless that accounts for every one.
    pub fn misfit(&self, shift: impl Fn(usize, &Element) -> f64) -> f64 {
        let mut largest: f64 = 0.0;
        for (position, (element, tolerance)) in self.elements.iter().zip(&self.scales).enumerate() {
            let left = ((element.error - shift(position, element)) / tolerance).abs();
            if left > SLACK || left.is_nan() {
                return f64::INFINITY;
            }
            largest = largest.max(left);
        }
        largest
    }

    /// Whether a mistake that fits is unlikely to be chance, when it is the best of `choices`.
    /// Each element whose error is many tolerances is evidence of that many to one.
    pub fn settles(&self, choices: f64) -> bool {
        let odds: f64 = self
            .normalised(|element| element.error.abs())
            .iter()
            .map(|ratio| (ratio / SLACK).clamp(1.1, 1e12).ln())
            .sum();
        odds >= (20.0 * choices).ln()
    }

    /// How an element moves if its factors are these instead.
    pub fn moved_by(&self, element: &Element, a: &[f64], b: &[f64]) -> f64 {
        let [own_a, own_b] = &element.factors;
        let sum = |a, b| exact::dot(a, b, Format::F64).0;
        self.scale * (sum(a, b) - sum(own_a, own_b))
    }
}

/// The mistake that gives a sample of outliers, in a phrase.
pub fn name(source: &Source, sample: &Sample) -> Option<String> {
    let elements = &sample.elements;
    if elements.is_empty() {
        return Some(
            "NaN or infinity where no order of summation gives one, or the reverse".into(),
        );
    }
    if elements.iter().all(|element| element.value == 0.0) {
        return (elements.len() > 1).then(|| "a region was never written, or was zeroed".into());
    }
    let fits = |shift: &dyn Fn(&Element) -> f64| {
        sample.settles(1.0) && sample.misfit(|_, element| shift(element)).is_finite()
    };
    let product = source.product;
    if product.addend().is_some() {
        let beta = product.beta;
        let slips = [
            (-1.0, "c was not added"),
            (1.0, "c was added twice"),
            (1.0 / beta - 1.0, "beta was ignored"),
            (product.alpha - 1.0, "alpha was applied to c too"),
        ];
        if let Some((_, slip)) =
            slips.into_iter().find(|(share, _)| fits(&|element| share * element.addend))
        {
            return Some(slip.into());
        }
    }
    let factor = fitted(sample, |element| element.truth - element.addend)
        .map(|(excess, misfit)| (misfit, scaling(excess, product.alpha)));
    let offset = fitted(sample, |_| 1.0)
        .map(|(offset, misfit)| (misfit, format!("{offset:.4e} was added to each element")));
    // Where the terms are nearly equal, a missing one also looks like a factor or an offset, but fits better.
    let candidates = [terms(sample, product.sizes().1), factor, offset].into_iter().flatten();
    candidates
        .reduce(|best, other| if other.0 < best.0 / 2.0 { other } else { best })
        .map(|(_, phrase)| phrase)
}

fn scaling(excess: f64, alpha: f64) -> String {
    match 1.0 + excess {
        factor if alpha != 1.0 && (factor * alpha - 1.0).abs() < 1e-4 => "alpha was ignored".into(),
        _ if excess.abs() < 0.01 => format!("scaled by a constant factor of 1{excess:+.2e}"),
        factor => format!(
            "scaled by a constant factor of {}",
            format!("{factor:.4e}").parse::<f64>().unwrap_or(factor)
        ),
    }
}

/// The multiple of `basis` that accounts for the errors, with its misfit. One element is spent on finding it.
fn fitted(sample: &Sample, basis: impl Fn(&Element) -> f64) -> Option<(f64, f64)> {
    let (errors, mut along) =
        (sample.normalised(|element| element.error), sample.normalised(&basis));
    let size = along.iter().fold(0.0, |size: f64, x| size.max(x.abs()));
    along.iter_mut().for_each(|x| *x /= size);
    let multiple = dot(&errors, &along) / dot(&along, &along) / size;
    let choices = errors.iter().fold(1.0, |most: f64, error| most.max(error.abs()));
    let misfit = sample.misfit(|_, element| multiple * basis(element));
    (misfit.is_finite() && errors.len() > 1 && sample.settles(choices))
        .then_some((multiple, misfit))
}

/// The range of terms that is missing or counted twice, with its misfit.
pub fn terms(sample: &Sample, k: usize) -> Option<(f64, String)> {
    /// The most ranges tried that neither start, end nor are a single term.
    const INNER_RANGES: usize = 1 << 21;
    sample.elements.first()?;
    // Sums of the first terms, in two parts so that a difference of them is accurate.
    let prefixes = |element: &Element| {
        let [a, b] = &element.factors;
        let sums = a.iter().zip(b).scan((0.0, 0.0), |(high, low), (x, y)| {
            let lost;
            (*high, lost) = two_sum(*high, sample.scale * x * y);
            *low += lost;
            Some((*high, *low))
        });
        std::iter::once((0.0, 0.0)).chain(sums).collect::<Vec<_>>()
    };
    let sums: Vec<_> = sample.elements.iter().map(prefixes).collect();
    let misfit = |range: &Range<usize>, sign: f64| {
        sample.misfit(|position, _| {
            let (end, start) = (sums[position][range.end], sums[position][range.start]);
            sign * ((end.0 - start.0) + (end.1 - start.1))
        })
    };
    let best = |ranges: &mut dyn Iterator<Item = (Range<usize>, f64)>| {
        let scored = ranges
            .map(|(range, sign)| (misfit(&range, sign), range, sign))
            .filter(|entry| entry.0.is_finite());
        scored.reduce(|best, other| if other.0 < best.0 { other } else { best })
    };
    let tails = (0..k).rev().map(|start| start..k);
    let mut simple = tails
        .chain((1..k).map(|end| 0..end))
        .chain((0..k).map(|term| term..term + 1))
        .flat_map(|range| [(range.clone(), -1.0), (range, 1.0)]);
    let found = best(&mut simple).filter(|_| sample.settles(6.0 * k as f64)).or_else(|| {
        // The first element's error picks out the few pairs of prefixes that differ by it.
        let (first, error, reach) = (&sums[0], sample.elements[0].error, SLACK * sample.scales[0]);
        let mut by_sum: Vec<usize> = (0..=k).collect();
        by_sum.sort_unstable_by(|&a, &b| first[a].0.total_cmp(&first[b].0));
        let partners = |from: usize| {
            let position = |sum: f64| by_sum.partition_point(|&to| first[to].0 < sum);
            let near = &by_sum
                [position(first[from].0 + error - reach)..position(first[from].0 + error + reach)];
            near.iter().map(move |&to| if to > from { (from..to, 1.0) } else { (to..from, -1.0) })
        };
        best(&mut (0..=k).flat_map(partners).take(INNER_RANGES))
            .filter(|_| sample.settles((k * k) as f64))
    });
    let (misfit, range, sign) = found?;
    let subject = match range.len() {
        1 if range.end == k => format!("the last term (k = {}) is", range.start),
        1 => format!("the term k = {} is", range.start),
        count if range.end == k => {
            format!("the last {count} terms (k = {} to {}) are", range.start, k - 1)
        }
        count => format!("{count} terms (k = {} to {}) are", range.start, range.end - 1),
    };
    Some((misfit, format!("{subject} {}", if sign < 0.0 { "missing" } else { "counted twice" })))
}
