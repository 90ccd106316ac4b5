//! How far a sound attention may be from the true one.
//!
//! An error `e` in a key's score moves the result by `p * e * (v - result)`, and a relative error
//! in its probability `p` by `p * e * v`. Those of different keys add up like independent noise.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::exact::Reference;
use crate::exact::certified::Estimator;
use crate::exact::elementary::exp_all;
use crate::exact::wide::{greatest, sum};
use crate::op::layers::precision::{Precision, SIGMAS};
use crate::op::{Anatomy, Arithmetic, Departure, Evidence, Expected, Explanation};

use super::{Attention, Heads, read_bias};

/// The square of the size that a score's rounding errors scale with, from the score, its gap below
/// the greatest, and the norm of its terms. The constant stands for the exponential's own error.
#[inline(always)]
pub fn score_size(score: f64, gap: f64, terms: f64) -> f64 {
    2.0 * (score * score + (terms * terms + 1.0)) + gap * gap
}

/// The sizes that one element's error scales with.
#[derive(Clone, Copy)]
pub struct Scales {
    /// The greatest score of its row.
    top: f64,
    /// The norm of `p * size of the score * (v - result)`; if no key is seen, the mean of `v`.
    spread: f64,
    /// The norm of `p * v`; if no key is seen, the root mean square of `v`.
    norm: f64,
    /// The range of `v`; infinite where any result is allowed.
    range: f64,
}

impl Scales {
    /// The statistics of a row start with `top` and its size, and go on with the rest for each
    /// element.
    pub const HEADER: usize = 2;

    fn at(row: &[f64], column: usize) -> Self {
        let [spread, norm, range] = row[Self::HEADER..].as_chunks().0[column];
        Self { top: row[0], spread, norm, range }
    }
}

/// The allowances of one row.
struct Model {
    per_spread: f64,
    per_norm: f64,
    per_result: f64,
    per_range: f64,
    fixed: f64,
}

impl Model {
    fn new(precision: Precision, width: usize, count: usize, top_size: f64) -> Self {
        let (Precision { stored, summed, last, floor, flushed, .. }, count) =
            (precision, count.max(1) as f64);
        let per_score = stored + 0.5 * summed * (width as f64 + 16.0).sqrt();
        let sigmas = (SIGMAS / 3f64.sqrt()).min(1.5 + count.sqrt());
        let (of_sum, of_norm) = precision.sum_factors(count);
        Self {
            // Once scores are off by 1 or more, keys of no weight may gain it all.
            per_spread: sigmas * per_score * (3.0 * per_score * top_size).exp(),
            per_norm: 1.2 * sigmas * stored + of_norm,
            per_result: 2.5 * stored
                + last
                + 8.0 * summed
                + precision.of_positive_sum(count).hypot(of_sum)
                + count * floor,
            per_range: sigmas * count.sqrt() * floor,
            fixed: count * flushed + floor,
        }
    }

    /// Whether rounding may leave nothing of the scores, as under a mask of -1e9 on every key.
    fn loses_scores(&self, Scales { spread, range, .. }: Scales) -> bool {
        range > 0.0 && (self.per_spread >= 1e60 || self.per_spread * spread >= range)
    }

    fn allow(&self, result: f64, scales: Scales) -> f64 {
        let Scales { top, spread, norm, range } = scales;
        let scores = if self.loses_scores(scales) || range == 0.0 {
            range
        } else {
            self.per_spread * spread
        };
        match scores
            + self.per_norm * norm
            + self.per_result * result.abs()
            + self.per_range * range
            + self.fixed
        {
            _ if range == f64::INFINITY => range,
            error if error.is_finite() && top.is_finite() => error,
            _ => 0.0,
        }
    }
}

impl Heads<'_> {
    fn statistics_of<'a>(&self, reference: &'a Reference, row: usize) -> &'a [f64] {
        &reference.statistics[row * self.statistics()..][..self.statistics()]
    }

    pub(super) fn allowance(&self, reference: &Reference, arithmetic: Arithmetic) -> Vec<f64> {
        if self.keys == 0 {
            return Vec::new();
        }
        let mut allowance = reference.rounded.to_f64().into_owned();
        allowance.par_chunks_mut(self.value_width).enumerate().with_min_len(256).for_each(
            |(row, out)| {
                let (statistics, count) =
                    (self.statistics_of(reference, row), self.visible(row % self.queries));
                let model = Model::new(Precision::of(arithmetic), self.width, count, statistics[1]);
                for (column, out) in out.iter_mut().enumerate() {
                    let scales = Scales::at(statistics, column);
                    let is_open = scales.top == f64::NEG_INFINITY || model.loses_scores(scales);
                    *out = if self.attention.is_mistaken && is_open {
                        f64::INFINITY
                    } else {
                        model.allow(*out, scales)
                    };
                }
            },
        );
        allowance
    }

    /// The allowance from an element's own terms, where keys with one score share one error.
    pub(super) fn anatomy(&self, index: usize, arithmetic: Arithmetic) -> Anatomy {
        let (row, column) = (index / self.value_width, index % self.value_width);
        let (head, query) = (row / self.queries, row % self.queries);
        let (count, scale) = (self.visible(query), self.scale().high);
        let [q, k, v] =
            [("q", 0, query..query + 1), ("k", 0, 0..count), ("v", 1, column..column + 1)].map(
                |(name, axis, range)| {
                    self.matrix(name, head).sliced(axis, range).to_f64().into_owned()
                },
            );
        let mut biases = vec![0.0; count];
        self.mask(head).inspect(|mask| read_bias(mask, query * self.keys, &mut biases));
        let terms = |key: usize| q.iter().zip(&k[key * self.width..]).map(|(q, k)| scale * q * k);
        let seen: Vec<usize> = (0..count).filter(|&key| biases[key] > f64::NEG_INFINITY).collect();
        let products: Vec<f64> = seen.iter().map(|&key| terms(key).sum()).collect();
        let scores: Vec<f64> =
            seen.iter().zip(&products).map(|(&key, product)| product + biases[key]).collect();
        let top = greatest(&scores);
        if !top.is_finite() {
            return Anatomy::default();
        }
        let mut weights: Vec<f64> = scores.iter().map(|score| score - top).collect();
        exp_all(&mut weights, 0.0, -700.0);
        let weighted: Vec<f64> =
            seen.iter().zip(&weights).map(|(&key, weight)| weight * v[key]).collect();
        let total = sum(&weights);
        let result = sum(&weighted) / total;
        // The scale, and each scaled element of q, is rounded once for all keys.
        let (mut groups, mut by_scale, mut by_query) =
            (BTreeMap::new(), 0.0, vec![0.0; self.width]);
        let (mut apart, mut top_size) = ([0.0; 2], 0f64);
        for (at, &key) in seen.iter().enumerate().filter(|(at, _)| weights[*at] > 0.0) {
            let norm = terms(key).map(|term| term * term).sum::<f64>().sqrt();
            let size =
                score_size(products[at].abs() + biases[key].abs(), scores[at] - top, norm).sqrt();
            let moved = weights[at] / total * (v[key] - result);
            let group: &mut [f64; 2] = groups.entry(scores[at].to_bits()).or_default();
            for (part, effect) in [moved * size, weighted[at] / total].into_iter().enumerate() {
                group[part] += effect;
                apart[part] = effect.hypot(apart[part]);
            }
            top_size = if scores[at] == top { size } else { top_size };
            by_scale += moved * products[at];
            by_query.iter_mut().zip(terms(key)).for_each(|(sum, term)| *sum += moved * term);
        }
        let together =
            |part: usize| groups.values().fold(0f64, |norm, group| norm.hypot(group[part]));
        let spread =
            by_query.into_iter().fold(together(0).max(apart[0]).hypot(by_scale), f64::hypot);
        let range =
            seen.iter().fold(0f64, |range, &key| range.max((v[key] - result).abs())).min(f64::MAX);
        let precision = Precision::of(arithmetic);
        let model = Model::new(precision, self.width, seen.len(), top_size);
        let extra = model.allow(result, Scales { top, spread, norm: apart[1], range })
            + 2.0 * precision.stored * together(1);
        Anatomy { extra, sums: vec![(1.0 / total, weighted), (result.abs() / total, weights)] }
    }
}

/// What else kernels give for rows that see no key, or whose scores are large.
pub fn hazards(attention: Attention, evidence: Evidence) -> Vec<Explanation> {
    let Evidence { inputs, reference, arithmetic, .. } = evidence;
    let all_outliers = move |excused: fn(f64, Scales, Precision) -> bool| {
        Box::new(move || {
            let heads = Heads::new(attention, inputs)?;
            let Some(result) = evidence.values.filter(|_| heads.keys > 0) else { return Ok(false) };
            let expected = Expected {
                reference: reference.clone(),
                allowance: heads.allowance(reference, arithmetic),
            };
            Ok(expected.outliers(result, arithmetic.output).into_iter().all(|index| {
                let statistics = heads.statistics_of(reference, index / heads.value_width);
                excused(
                    result.get(index),
                    Scales::at(statistics, index % heads.value_width),
                    Precision::of(arithmetic),
                )
            }))
        })
    };
    vec![
        Explanation {
            departure: Departure::Convention,
            summary: "a query that sees no key gives NaN or the mean of the values, where PyTorch \
                      gives zeros"
                .into(),
            next_step: "leave fully masked rows out of comparisons, or set them to zero.".into(),
            fits: all_outliers(|value, Scales { top, spread: mean, norm, .. }, precision| {
                let tolerance = (4.0 * precision.stored + 1024.0 * precision.summed) * norm;
                top == f64::NEG_INFINITY && (value.is_nan() || (value - mean).abs() <= tolerance)
            }),
        },
        Explanation {
            departure: Departure::Convention,
            summary: "a query whose scores are not finite gives zeros instead of NaN".into(),
            next_step: "look for the NaN or infinity in q or k, which this hides.".into(),
            fits: all_outliers(|value, Scales { top, .. }, _| !top.is_finite() && value == 0.0),
        },
        Explanation {
            departure: Departure::Unstable,
            summary: "the scores, or their exponentials, overflow".into(),
            next_step: "keep the scores in f32, scale q before the product, and subtract each \
                        row's maximum before exp."
                .into(),
            fits: all_outliers(|value, Scales { top, .. }, precision| {
                let is_large =
                    top.is_finite() && top.abs() > 0.9 * precision.format.max_finite().ln();
                is_large && !value.is_finite()
            }),
        },
    ]
}
