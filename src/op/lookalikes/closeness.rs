//! Whether a result is so much nearer to a guess than to the truth that chance is ruled out.

use std::collections::{BTreeMap, HashSet};

use crate::exact::wide::sum;

use super::Inquiry;
use super::piece::{Piece, finite, norm};

impl Inquiry<'_> {
    /// Whether the result fits a piece, and is clearly nearer to it than to the truth.
    pub(super) fn is_convincing(&self, piece: &Piece) -> bool {
        if !piece.fits() || piece.misclassed() > 0 {
            return false;
        }
        let reference = self.evidence.reference;
        let pairs = piece
            .part
            .elements
            .iter()
            .map(|&index| (index, self.result.get(index), reference.rounded.get(index)));
        let true_error = |(index, value, truth): (usize, f64, f64)| {
            finite((value - truth) - reference.remainder_at(index))
        };
        let true_errors: Vec<f64> = pairs.clone().map(true_error).collect();
        let (own, tolerances) = piece.standings();
        if self.is_subtle {
            // A result that was rounded only once shows small faults best where it is small.
            let spacing = |at: usize| piece.output.ulp(finite(piece.result.get(at)));
            let finer: Vec<f64> =
                (0..own.len()).map(|at| spacing(at) + tolerances[at] / 32.0).collect();
            return [tolerances, finer]
                .iter()
                .any(|units| self.outdoes(piece, &own, &true_errors, units));
        }
        let size = |errors: &[f64]| {
            norm(errors.iter().zip(&tolerances).map(|(error, tolerance)| error / tolerance))
        };
        let is_accounted_for = |(at, (_, value, truth)): (usize, (usize, f64, f64))| {
            value.is_finite() != truth.is_finite()
                && value.is_finite() == piece.expected.reference.rounded.get(at).is_finite()
        };
        pairs.enumerate().any(is_accounted_for) || size(&own) < 0.75 * size(&true_errors)
    }

    /// Whether the errors from a piece, in these units, are too much smaller than those from the
    /// truth for chance, and by more than a running sum drifts.
    fn outdoes(&self, piece: &Piece, own: &[f64], true_errors: &[f64], units: &[f64]) -> bool {
        const LEAST_GAIN: f64 = 3.0;
        /// Chance gives a gain of g in each of n rows less than once in g^n times; this is its
        /// logarithm.
        const EVIDENCE: f64 = 7.5;
        let arithmetic = self.evidence.arithmetic;
        let effect = |at: usize| (true_errors[at] - own[at]).abs();
        let relative = |at: usize| effect(at) / units[at];
        let (largest, mut seen) =
            ((0..own.len()).map(relative).fold(0.0, f64::max), HashSet::new());
        let is_telling = |&at: &usize| {
            relative(at) > largest / 4.0 && seen.insert((relative(at) as f32).to_bits())
        };
        let telling: Vec<usize> = (0..own.len()).filter(is_telling).collect();
        let rows: BTreeMap<usize, usize> =
            telling.iter().map(|&at| (piece.part.rows[at], at)).collect();
        let size =
            |error: &dyn Fn(usize) -> f64| norm(telling.iter().map(|&at| error(at) / units[at]));
        // No fit counts as closer than the last rounding, or than a fast reciprocal root's bias.
        let unavoidable = |at: usize| {
            let value = finite(piece.result.get(at));
            (piece.output.ulp(value) / 12f64.sqrt())
                .max(1.5 * arithmetic.accumulator.unit_roundoff() * value.abs())
                + piece.result.half_last_place(at)
        };
        let gain = size(&|at| true_errors[at]) / size(&|at| own[at]).max(size(&unavoidable));
        if rows.len() < 2 || !(gain >= LEAST_GAIN && rows.len() as f64 * gain.ln() >= EVIDENCE) {
            return false;
        }
        // For each of an element's sums, its drift in some rows as a share of the effect.
        let mut shares: Vec<Vec<f64>> = Vec::new();
        for &at in rows.values().take(8) {
            let sums = piece.part.operation.anatomy(&piece.part.inputs, at, arithmetic).sums;
            shares.resize(shares.len().max(sums.len()), Vec::new());
            for (shares, (weight, terms)) in shares.iter_mut().zip(sums) {
                let running =
                    terms.iter().fold(0.0, |sum, term| arithmetic.accumulator.round(sum + term));
                shares.push(weight * (running - sum(&terms)) / effect(at));
            }
        }
        let systematic = |shares: &Vec<f64>| {
            let mean = sum(shares) / shares.len() as f64;
            (mean.abs() - norm(shares.iter().map(|share| share - mean)) / shares.len() as f64)
                .max(0.0)
        };
        shares.iter().map(systematic).sum::<f64>() < 0.5
    }
}
