//! Mistakes in the terms or the scaling of a product, fitted to a sample of its outliers.

use std::ops::Range;

use crate::number::{Format, two_sum};

use super::sample::ElementSample;
use super::source::ResultElement;

/// How many tolerances a mistake may leave unexplained: its own sum has other partial sums.
pub const SLACK: f64 = 1.5;

impl ElementSample<'_> {
    /// The largest error that is left, in tolerances, if each element was moved by `shift`;
    /// infinite unless that accounts for every one.
    pub fn max_residual(&self, shift: impl Fn(&ResultElement) -> f64) -> f64 {
        let mut largest: f64 = 0.0;
        for (element, tolerance) in self.sized() {
            let left = ((element.error - shift(&element)) / tolerance).abs();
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
        let ratios = self.sized().map(|(element, tolerance)| element.error.abs() / tolerance);
        let outside = ratios.filter(|&ratio| ratio > 1.0);
        let odds: f64 = outside.map(|ratio| (ratio / SLACK).clamp(1.1, 1e12).ln()).sum();
        odds >= (20.0 * choices).ln()
    }
}

/// The mistake that gives a sample of outliers, in a phrase.
pub fn name(sample: &ElementSample) -> Option<String> {
    let elements = &sample.elements;
    if elements.is_empty() {
        return Some(
            "NaN or infinity where no order of summation gives one, or the reverse".into(),
        );
    }
    if elements.iter().all(|element| element.value == 0.0) {
        return (elements.len() > 1).then(|| "a region was never written, or was zeroed".into());
    }
    let fits = |shift: &dyn Fn(&ResultElement) -> f64| {
        sample.settles(1.0) && sample.max_residual(shift).is_finite()
    };
    let product = sample.source.product;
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
    if let Some(slip) = single_literals(sample) {
        return Some(slip);
    }
    let scaled = |basis: fn(&ResultElement) -> f64, alpha| {
        factor(sample, basis).map(|(excess, max_residual)| (max_residual, scaling(excess, alpha)))
    };
    let factor =
        scaled(true_sum, product.alpha).or_else(|| scaled(|own| own.value - own.error, 1.0));
    let offset = fitted(sample, |_| 1.0).map(|(offset, max_residual)| {
        (max_residual, format!("{offset:.4e} was added to each element"))
    });
    // Where the terms are nearly equal, a missing one also looks like a factor or an offset, but
    // fits better.
    let candidates = [terms(sample), factor, offset].into_iter().flatten();
    candidates
        .reduce(|best, other| if other.0 < best.0 / 2.0 { other } else { best })
        .map(|(_, phrase)| phrase)
}

/// The scaled sum of an element's terms, before any rounding.
fn true_sum(element: &ResultElement) -> f64 {
    element.value - element.error - element.addend
}

/// The mistake that fits best, among some that each move an element by `shift`.
fn likeliest<M: Copy>(
    sample: &ElementSample,
    mistakes: &[M],
    shift: impl Fn(M, &ResultElement) -> f64,
) -> Option<M> {
    let misfits =
        mistakes.iter().map(|&own| (sample.max_residual(|element| shift(own, element)), own));
    let (max_residual, best) = misfits.min_by(|a, b| a.0.total_cmp(&b.0))?;
    (max_residual.is_finite() && sample.settles(mistakes.len() as f64)).then_some(best)
}

/// A scale of f64 code was written as `0.1f`, or passed through a `float`.
fn single_literals(sample: &ElementSample) -> Option<String> {
    let product = sample.source.product;
    let excess = |scale: f64| (Format::F32.round(scale) - scale) / scale;
    let [alpha, beta, share] = [product.alpha, product.beta, product.divisor.recip()].map(excess);
    let beta = product.addend().map_or(0.0, |_| beta);
    let mut slips = vec![
        ("alpha was", alpha, 0.0),
        ("beta was", 0.0, beta),
        ("the reciprocal of the count was", share, 0.0),
    ];
    slips.extend((alpha != 0.0 && beta != 0.0).then_some(("alpha and beta were", alpha, beta)));
    slips.retain(|(_, of_sum, of_addend)| of_sum.abs() + of_addend.abs() > 0.0);
    let shift = |(_, of_sum, of_addend): (&str, f64, f64), element: &ResultElement| {
        of_sum * true_sum(element) + of_addend * element.addend
    };
    let is_double = sample.model.output == Format::F64;
    let (subject, ..) = is_double.then(|| likeliest(sample, &slips, shift))??;
    Some(format!("{subject} rounded to f32, as a single-precision literal is"))
}

/// By how much a constant factor on `basis` exceeds 1, with its largest residual.
fn factor(sample: &ElementSample, basis: fn(&ResultElement) -> f64) -> Option<(f64, f64)> {
    let (excess, max_residual) = fitted(sample, basis)?;
    // Any tiny values are within a tolerance of a tiny multiple, so the tolerance must shrink too.
    let share = (1.0 + excess).abs();
    let shrunk = |(element, tolerance): (ResultElement, f64)| {
        (element, share * tolerance + sample.model.output.ulp(element.value))
    };
    let fits = || sample.with(sample.sized().map(shrunk)).max_residual(|own| excess * basis(own));
    (share > 0.5 || fits().is_finite()).then_some((excess, max_residual))
}

/// The phrase for a result that is `1 + excess` times the true one.
pub fn scaling(excess: f64, alpha: f64) -> String {
    match 1.0 + excess {
        factor if alpha != 1.0 && (factor * alpha - 1.0).abs() < 1e-4 => "alpha was ignored".into(),
        _ if excess.abs() < 0.01 => format!("scaled by a constant factor of 1{excess:+.2e}"),
        factor if factor.abs() < 1e-3 => format!("scaled by a constant factor of {factor:.2e}"),
        factor => format!(
            "scaled by a constant factor of {}",
            format!("{factor:.4e}").parse::<f64>().unwrap_or(factor)
        ),
    }
}

/// The multiple of `basis` that accounts for the errors, with its largest residual. One element is spent on
/// finding it.
fn fitted(sample: &ElementSample, basis: impl Fn(&ResultElement) -> f64) -> Option<(f64, f64)> {
    let (errors, (multiple, _)) =
        (sample.normalised(|element| element.error), sample.projection(&basis));
    let choices = errors.iter().fold(1.0, |most: f64, error| most.max(error.abs()));
    let max_residual = sample.max_residual(|element| multiple * basis(element));
    (max_residual.is_finite() && errors.len() > 1 && sample.settles(choices))
        .then_some((multiple, max_residual))
}

/// The places along k at which a range of terms may start or end, from 0 to k.
struct Edges {
    k: usize,
    /// Empty for every place.
    chosen: Vec<usize>,
}

impl Edges {
    /// In a very long sum: near each end, at round numbers, and where it is shared out evenly.
    fn new(k: usize) -> Self {
        /// The prefixes of two elements take 32 bytes for each.
        const MOST: usize = if cfg!(test) { 1 << 10 } else { 12 << 20 };
        const NEAR: usize = MOST / 128;
        let mut chosen = Vec::new();
        if k > MOST {
            let step = (8 * k / MOST).next_power_of_two();
            chosen.extend((0..k).step_by(step).chain(0..NEAR).chain(k - NEAR..=k));
            chosen.extend((2..=64).flat_map(|parts| {
                (1..parts).flat_map(move |part| [k * part / parts, k / parts * part])
            }));
            chosen.sort_unstable();
            chosen.dedup();
        }
        Self { k, chosen }
    }

    /// The number of the last.
    fn last(&self) -> usize {
        self.chosen.len().checked_sub(1).unwrap_or(self.k)
    }

    fn place(&self, edge: usize) -> usize {
        if self.chosen.is_empty() { edge } else { self.chosen[edge] }
    }
}

/// A range of terms that is missing or counted twice.
struct Slip {
    /// Its [`Edges`].
    range: Range<usize>,
    /// -1 if they are missing, and 1 if they are counted twice.
    sign: f64,
    /// The largest error that it leaves so far, in tolerances.
    max_residual: f64,
}

impl Slip {
    fn new(range: Range<usize>, sign: f64) -> Self {
        Self { range, sign, max_residual: 0.0 }
    }

    /// Whether it also accounts for an element, given that one's [`prefixes`].
    fn survives(
        &mut self,
        sums: &[(f64, f64)],
        (element, tolerance): (ResultElement, f64),
    ) -> bool {
        let (end, start) = (sums[self.range.end], sums[self.range.start]);
        let shift = self.sign * ((end.0 - start.0) + (end.1 - start.1));
        let left = ((element.error - shift) / tolerance).abs();
        self.max_residual = self.max_residual.max(left);
        left <= SLACK
    }

    /// Its largest residual, and its phrase.
    fn named(&self, edges: &Edges) -> (f64, String) {
        let (k, start, end) = (edges.k, edges.place(self.range.start), edges.place(self.range.end));
        let subject = match end - start {
            1 if end == k => format!("the last term (k = {start}) is"),
            1 => format!("the term k = {start} is"),
            count if end == k => format!("the last {count} terms (k = {start} to {}) are", k - 1),
            count => format!("{count} terms (k = {start} to {}) are", end - 1),
        };
        let fate = if self.sign < 0.0 { "missing" } else { "counted twice" };
        (self.max_residual, format!("{subject} {fate}"))
    }
}

/// The sums of an element's terms before each edge, in two parts so that a difference is accurate.
fn prefixes(sample: &ElementSample, element: &ResultElement, edges: &Edges) -> Vec<(f64, f64)> {
    let (mut sums, (mut high, mut low)) = (Vec::with_capacity(edges.last() + 1), (0.0, 0.0));
    sample.source.read(element, &mut |start, a, b| {
        for (term, (x, y)) in (start..).zip(a.iter().zip(b)) {
            while edges.place(sums.len()) <= term {
                sums.push((high, low));
            }
            let lost;
            (high, lost) = two_sum(high, sample.model.scale * x * y);
            low += lost;
        }
    });
    sums.resize(edges.last() + 1, (high, low));
    sums
}

/// Whether nothing but the addend is left. Values that are merely small are within a tolerance of it.
fn has_no_terms(sample: &ElementSample) -> bool {
    let near = 4.0 * sample.model.output.epsilon();
    sample
        .elements
        .iter()
        .all(|own| (own.value - own.addend).abs() <= near * own.addend.abs() + own.printing)
}

/// The last term, if it is missing, with its largest residual. It is so common that less evidence will do.
pub fn last_term(sample: &ElementSample) -> Option<(f64, String)> {
    const CHOICES: f64 = 50.0;
    let k = sample.source.product.sizes().1;
    let last = k.checked_sub(1)?;
    let max_residual =
        sample.max_residual(|element| -sample.model.scale * sample.source.term(element, last));
    (max_residual.is_finite() && sample.settles(CHOICES) && (k > 1 || has_no_terms(sample))).then(
        || {
            Slip { max_residual, ..Slip::new(last..k, -1.0) }
                .named(&Edges { k, chosen: Vec::new() })
        },
    )
}

/// The range of terms that is missing or counted twice, with its largest residual.
pub fn terms(sample: &ElementSample) -> Option<(f64, String)> {
    /// The most ranges that are kept after the first element.
    const RANGES: usize = 1 << 20;
    let (element, tolerance) = sample.sized().next()?;
    // Among all the ranges, even those that are not tried: one that fits may be their neighbour.
    let terms = sample.source.product.sizes().1;
    if !sample.settles(6.0 * terms as f64) {
        return last_term(sample);
    }
    let edges = Edges::new(terms);
    let (k, first) = (edges.last(), prefixes(sample, &element, &edges));
    let best = |slips: &mut dyn Iterator<Item = Slip>| {
        let kept = |mut slip: Slip| slip.survives(&first, (element, tolerance)).then_some(slip);
        let mut slips: Vec<Slip> = slips.filter_map(kept).take(RANGES).collect();
        for other in sample.sized().skip(1) {
            slips.first()?;
            let sums = prefixes(sample, &other.0, &edges);
            slips.retain_mut(|slip| slip.survives(&sums, other));
        }
        slips.into_iter().min_by(|a, b| a.max_residual.total_cmp(&b.max_residual))
    };
    let named = |slip: Slip| {
        let is_whole = slip.range.len() == k && slip.sign < 0.0;
        (!is_whole || has_no_terms(sample)).then(|| slip.named(&edges))
    };
    let tails = (0..k).rev().map(|start| start..k);
    let simple = tails.chain((1..k).map(|end| 0..end)).chain((0..k).map(|term| term..term + 1));
    let found =
        best(&mut simple.flat_map(|range| [-1.0, 1.0].map(|by| Slip::new(range.clone(), by))));
    if found.is_some() || terms > RANGES / 4 || !sample.settles(k as f64 * k as f64) {
        return named(found?);
    }
    // The first element's error picks out the few pairs of prefixes that differ by it.
    let mut by_sum: Vec<usize> = (0..=k).collect();
    by_sum.sort_unstable_by(|&a, &b| first[a].0.total_cmp(&first[b].0));
    let partners = |from: usize| {
        let position = |by: f64| {
            let sum = first[from].0 + element.error + by * SLACK * tolerance;
            by_sum.partition_point(|&to| first[to].0 < sum)
        };
        by_sum[position(-1.0)..position(1.0)].iter().map(move |&to| match to > from {
            true => Slip::new(from..to, 1.0),
            false => Slip::new(to..from, -1.0),
        })
    };
    named(best(&mut (0..=k).flat_map(partners).take(RANGES))?)
}
