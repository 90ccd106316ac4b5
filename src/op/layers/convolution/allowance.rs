//! How far a sound convolution may be from the true one.

use rayon::prelude::*;

use crate::exact::Reference;
use crate::exact::wide::{fold, largest, unit_near};
use crate::op::layers::precision::Precision;
use crate::op::{Anatomy, Inputs};
use crate::tensor::{Tensor, unravel};
use crate::vectorized;

use super::geometry::Geometry;

/// The norm of each filter, and for each group, the mean share of each term in its filters'
/// squares.
pub fn filter_energies(weight: &Tensor, geometry: &Geometry) -> (Vec<f64>, Vec<f64>) {
    let (weight, terms, per_group) =
        (weight.to_f64(), geometry.terms(), geometry.filters / geometry.groups);
    let mut shares = vec![0.0; geometry.groups * terms];
    let norm = |filter: usize| {
        let taps = &weight[filter * terms..][..terms];
        let scale = 1.0 / unit_near(largest(taps));
        let squares = vectorized!(fold(taps, 0.0, |w| (w * scale).powi(2), |a, b| a + b));
        if squares > 0.0 {
            let (shares, portion) =
                (&mut shares[filter / per_group * terms..], 1.0 / squares / per_group as f64);
            vectorized!(
                shares
                    .iter_mut()
                    .zip(taps)
                    .for_each(|(share, w)| *share += (w * scale).powi(2) * portion)
            );
        }
        squares.sqrt() / scale
    };
    ((0..geometry.filters).map(norm).collect(), shares)
}

/// For each group and position, the root mean square of its patch, weighted by `shares`. Times a
/// filter's norm, that is about the norm of an element's terms.
pub fn patch_sizes(patches: &Tensor, shares: &[f64], unit: f64) -> Vec<f64> {
    let &[groups, terms, positions] = patches.shape() else {
        unreachable!("patches have three axes")
    };
    let (mut sizes, mut line, scale) =
        (vec![0.0; groups * positions], vec![0.0; positions], 1.0 / unit);
    for (term, share) in shares.iter().enumerate() {
        patches.read_f64(term * positions, &mut line);
        let sizes = &mut sizes[term / terms * positions..];
        vectorized!(
            sizes.iter_mut().zip(&line).for_each(|(size, x)| *size += (x * scale).powi(2) * share)
        );
    }
    sizes.iter_mut().for_each(|size| *size = size.sqrt() * unit);
    sizes
}

impl Geometry {
    /// The reference's statistics are the [`patch_sizes`].
    pub fn allowance(
        &self,
        inputs: &Inputs,
        reference: &Reference,
        precision: Precision,
    ) -> Vec<f64> {
        let sizes = &reference.statistics;
        let (norms, _) = filter_energies(&inputs["weight"], self);
        let (count, area) =
            (self.terms() as f64 + 1.0, self.down.positions * self.across.positions);
        let (of_sum, of_norm) = precision.sum_factors(count);
        // Tensor cores truncate each sum of four terms, and a bias may be added to a stored result.
        let truncation = if precision.is_mixed() { count / 4.0 * precision.summed } else { 0.0 };
        let stored = precision.last
            + if inputs.get("bias").is_some() { 1.01 * precision.stored } else { 0.0 };
        let mut allowance = vec![0.0; reference.rounded.len()];
        allowance.par_chunks_mut(area).enumerate().with_min_len(4096 / area + 1).for_each(
            |(plane, out)| {
                let (filter, group) = (plane % self.filters, plane / (self.filters / self.groups));
                let bias = inputs.get("bias").map_or(0.0, |bias| bias.get(filter));
                let (per_sum, per_size) =
                    (of_sum + truncation + stored, (of_norm + truncation) * norms[filter]);
                let fixed = 2.0 * (of_sum + precision.last) * bias.abs()
                    + count * precision.flushed
                    + precision.floor;
                reference.read_unrounded(plane * area, out);
                vectorized!(for (out, size) in out.iter_mut().zip(&sizes[group * area..]) {
                    let error = per_sum * (*out - bias).abs() + per_size * size + fixed;
                    *out = if error.is_finite() { error } else { 0.0 };
                });
            },
        );
        allowance
    }

    /// An element's terms, with the channels innermost and outermost.
    pub fn anatomy(&self, inputs: &Inputs, index: usize) -> Anatomy {
        let (Geometry { down, across, channels, filters, groups, .. }, count) =
            (self, self.terms());
        let (place, taps) = (unravel(index, &self.shape()), down.taps * across.taps);
        let first_plane = place[0] * channels + place[1] / (filters / groups) * (channels / groups);
        let term = |term: usize| {
            let (top, left) = (
                down.source(place[2], term % taps / across.taps)?,
                across.source(place[3], term % across.taps)?,
            );
            let x = inputs["x"]
                .get(((first_plane + term / taps) * down.length + top) * across.length + left);
            Some(x * inputs["weight"].get(place[1] * count + term))
        };
        let terms: Vec<f64> = (0..count).map(|at| term(at).unwrap_or(0.0)).collect();
        let channels_last =
            (0..taps).flat_map(|tap| terms.iter().skip(tap).step_by(taps)).copied().collect();
        let with_bias = |terms: Vec<f64>| {
            inputs.get("bias").map(|bias| bias.get(place[1])).into_iter().chain(terms).collect()
        };
        Anatomy { extra: 0.0, sums: vec![(1.0, with_bias(channels_last)), (1.0, with_bias(terms))] }
    }
}
