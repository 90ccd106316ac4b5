//! A few tiles of a result, on which many suppositions can be tried.

use std::ops::Range;

use crate::diagnose::fit::Fit;
use crate::diagnose::product::{scattered, scattered_among};
use crate::expression::{
    Ball, Edit, Errors, Evaluation, Graph, RADIUS, Sensitivities, Tile, finite,
};
use crate::number::Format;

use super::{Examination, Supposition};

/// The work of a sample, in passes over an element. Some sixty suppositions are tried on it.
const WORK: f64 = 160_000.0;
/// The most work that is spent on having enough rows.
const MOST_WORK: f64 = 8e6;
/// The largest loss of one element, as a squared ratio. Eight of them multiply within f64's range.
const WORST: f64 = 1e36;

pub struct TileSample {
    tiles: Vec<Tile>,
    values: Vec<f64>,
    /// How far printing and the last rounding may have moved each value.
    pub spans: Vec<f64>,
    /// The radius of each under the tightest model.
    pub radii: Vec<f64>,
    /// The elements of each row.
    pub rows: Vec<Range<usize>>,
    pub output: Format,
}

/// A supposition's values on a sample, ready to be edited.
pub struct SampleValues<'a> {
    sample: &'a TileSample,
    graph: Graph,
    paired: bool,
    edits: Vec<(usize, Edit)>,
    balls: Vec<Ball>,
    /// Each value less the supposition's; infinite where only one is a number.
    pub residuals: Vec<f64>,
}

impl TileSample {
    /// Tiles from all over the result, with at least this many rows if that can be afforded.
    pub(super) fn spread(
        examination: &Examination,
        supposition: &Supposition,
        rows: usize,
    ) -> Self {
        let graph = &supposition.graph;
        let all = graph.small_tiles(WORK / 8.0);
        let (each, shape) = (graph.work(&all[all.len() - 1]), all[0].shape());
        let width = graph.row_length(&shape);
        let needed =
            (rows * width).div_ceil(shape.iter().product()).min((MOST_WORK / each) as usize);
        let count = ((WORK / each) as usize).max(needed).clamp(1, 16);
        // Backwards, since the last rows of a causal result have the most terms.
        let tiles =
            scattered(all.len()).take(count).map(|at| all[all.len() - 1 - at].clone()).collect();
        Self::of_tiles(examination, supposition, tiles)
    }

    /// The rows of some outliers, or of long rows the stretches around them.
    pub(super) fn of_outliers(
        examination: &Examination,
        supposition: &Supposition,
        fit: &Fit,
    ) -> Self {
        let (graph, marks) = (&supposition.graph, fit.marks());
        let shape = graph.shape();
        let width = graph.row_length(shape);
        let around = |index: usize| graph.row_around(index);
        let others = scattered_among(marks.len(), fit.count(), |index| marks[index]).take(256);
        let each = graph.work(&around(fit.surest()[0]));
        let count = ((2.0 * WORK / each) as usize).clamp(2, (2048 / width).clamp(8, 64));
        let mut tiles = Vec::new();
        for tile in fit.surest().iter().take(2).copied().chain(others).map(around) {
            if tiles.len() < count && !tiles.contains(&tile) {
                tiles.push(tile);
            }
        }
        Self::of_tiles(examination, supposition, tiles)
    }

    fn of_tiles(examination: &Examination, supposition: &Supposition, tiles: Vec<Tile>) -> Self {
        let (result, graph) = (examination.result, &supposition.graph);
        let (mut values, mut spans, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        for tile in &tiles {
            let (own, first) = (tile.of(result).to_f64().into_owned(), values.len());
            let width = graph.row_length(&tile.shape());
            rows.extend(
                (first..first + own.len()).step_by(width).map(|start| start..start + width),
            );
            spans.extend(
                tile.indices(result.shape())
                    .into_iter()
                    .zip(&own)
                    .map(|(at, &x)| examination.span(at, x)),
            );
            values.extend(own);
        }
        let model = crate::expression::Model { stored: [].into(), ..supposition.model.clone() };
        let ball = Evaluation::under(&model, &supposition.edits).result(&graph.within(&tiles));
        let radii = ball.or_zeros(&ball.error).iter().map(|square| finite(square.sqrt())).collect();
        Self { tiles, values, spans, radii, rows, output: examination.output }
    }

    pub(super) fn trial(
        &self,
        Supposition { graph, model, edits }: &Supposition,
    ) -> SampleValues<'_> {
        let (graph, paired) = (graph.within(&self.tiles), model.accumulator == Format::F64);
        let balls = Evaluation { paired, errors: Errors::None, edits }.all(&graph);
        let residuals = self.residuals(&balls[balls.len() - 1]);
        SampleValues { sample: self, graph, paired, edits: edits.clone(), balls, residuals }
    }

    fn residuals(&self, ball: &Ball) -> Vec<f64> {
        let (highs, lows) = (ball.high.to_f64(), ball.or_zeros(&ball.low));
        let residual = |((&value, &high), low): ((&f64, &f64), &f64)| match (value - high) - low {
            residual if residual.is_finite() => residual,
            _ if value == self.output.round(high)
                || value.is_nan() && self.output.round(high).is_nan() =>
            {
                0.0
            }
            _ => f64::INFINITY,
        };
        self.values.iter().zip(&*highs).zip(&*lows).map(residual).collect()
    }

    pub fn distinct_rows(&self) -> usize {
        let bits =
            |row: &Range<usize>| self.values[row.clone()].iter().map(|x| x.to_bits()).collect();
        self.rows.iter().map(bits).collect::<std::collections::HashSet<Vec<u64>>>().len()
    }

    /// The size of an error that the tightest model would not notice.
    pub fn unit(&self, at: usize) -> f64 {
        (self.spans[at] + self.radii[at] / 4.0).max(f64::from_bits(1))
    }

    /// The sum of a row's residuals, each in its unit.
    pub fn size(&self, residuals: &[f64], row: &Range<usize>) -> f64 {
        row.clone().map(|at| (residuals[at] / self.unit(at)).abs().min(1e30)).sum()
    }

    /// How many residuals are beyond the tightest model.
    pub fn beyond(&self, residuals: &[f64]) -> usize {
        (0..residuals.len())
            .filter(|&at| residuals[at].abs() > self.spans[at] + self.radii[at])
            .count()
    }

    /// The sum of what the last rounding leaves of each residual, in its unit.
    pub fn excess(&self, residuals: &[f64]) -> f64 {
        let left = |at: usize| (residuals[at].abs() - self.spans[at]).max(0.0) / self.unit(at);
        (0..residuals.len()).map(|at| left(at).min(1e30)).sum()
    }

    /// Minus twice the log-likelihood of residuals whose tails are Cauchy's. So no few outliers
    /// outweigh the rest, and it does not depend on how large the errors are.
    pub fn loss(&self, residuals: &[f64]) -> f64 {
        let factor = |at: usize| 1.0 + (residuals[at] / self.unit(at)).powi(2).min(WORST);
        let eight = |start: usize| {
            (start..residuals.len().min(start + 8)).map(factor).product::<f64>().ln()
        };
        (0..residuals.len()).step_by(8).map(eight).sum()
    }

    /// Whether nearly every element is within two radii of a supposition.
    pub(super) fn fits(&self, Supposition { graph, model, edits }: &Supposition) -> bool {
        let ball = Evaluation::under(model, edits).result(&graph.within(&self.tiles));
        let (residuals, squares) = (self.residuals(&ball), ball.or_zeros(&ball.error));
        let is_outside = |&at: &usize| {
            residuals[at].abs()
                > self.spans[at] + 2.0 * finite(squares[at].sqrt()).max(self.radii[at])
        };
        (0..residuals.len()).filter(is_outside).count() <= residuals.len() / 200
    }

    /// Whether most of the values that a supposition would lose to overflow, or else to underflow, are
    /// still there.
    pub(super) fn is_spared(&self, supposition: &Supposition) -> bool {
        let predicted = self.trial(supposition).values();
        let is_spared_from = |is_lost: fn(f64) -> bool| {
            let lost = predicted.iter().zip(&self.values).filter(|(own, _)| is_lost(**own));
            2 * lost.clone().filter(|(_, value)| !is_lost(**value)).count() > lost.count()
        };
        is_spared_from(|x| !x.is_finite()) || is_spared_from(|x| x == 0.0)
    }

    /// Each error over a supposition's radius, where that radius is at least
    /// `least` times the tightest. The smallest come first.
    pub(super) fn ratios(
        &self,
        Supposition { graph, model, edits }: &Supposition,
        least: f64,
    ) -> Vec<f64> {
        let ball = Evaluation::under(model, edits).result(&graph.within(&self.tiles));
        let (residuals, squares) = (self.residuals(&ball), ball.or_zeros(&ball.error));
        let telling = (0..residuals.len())
            .filter(|&at| squares[at].sqrt() > least * (self.radii[at] + self.spans[at]));
        let mut ratios: Vec<f64> =
            telling.map(|at| residuals[at].abs() / squares[at].sqrt()).collect();
        ratios.sort_by(f64::total_cmp);
        ratios
    }

    /// Whether the errors follow the way from `standard` to a rival, which leaves `residuals`, further
    /// than the standard's own roundings could take them.
    pub(super) fn favours(&self, standard: &Supposition, residuals: &[f64]) -> bool {
        let graph = standard.graph.within(&self.tiles);
        let sensitivities = Sensitivities::new(&graph, &standard.model, &standard.edits);
        let ball = sensitivities.result();
        let (errors, squares) = (self.residuals(ball), ball.or_zeros(&ball.error));
        let last: Vec<f64> = self.spans.iter().map(|span| RADIUS * span).collect();
        let weight = |at: usize| {
            let radius = squares[at].sqrt().hypot(last[at]);
            finite((errors[at] - residuals[at]) / radius / radius * self.unit(0))
        };
        let weights: Vec<f64> = (0..errors.len()).map(weight).collect();
        let along =
            |x: &[f64]| weights.iter().zip(x).map(|(weight, &x)| weight * finite(x)).sum::<f64>();
        let (observed, left) = (along(&errors), along(residuals));
        left.abs() < observed / 2.0 && observed > sensitivities.tolerance(&weights, &last, observed)
    }
}

impl SampleValues<'_> {
    /// The residuals with further edits.
    pub fn with(&self, more: &[(usize, Edit)]) -> Vec<f64> {
        let (edits, sites) =
            ([&self.edits, more].concat(), more.iter().map(|edit| edit.0).collect::<Vec<_>>());
        let how = Evaluation { paired: self.paired, errors: Errors::None, edits: &edits };
        self.sample.residuals(&how.again(&self.graph, &self.balls, &sites))
    }

    /// The supposition's own values.
    pub fn values(&self) -> Vec<f64> {
        self.balls[self.balls.len() - 1].high.to_f64().into_owned()
    }

    /// Of some edits, those that lower the loss when each is added in turn, and their residuals.
    pub fn greedy(
        &self,
        edits: impl IntoIterator<Item = (usize, Edit)>,
    ) -> (Vec<(usize, Edit)>, Vec<f64>) {
        let (mut kept, mut residuals) = (Vec::new(), self.residuals.clone());
        let mut least = self.sample.loss(&residuals);
        for edit in edits {
            kept.push(edit);
            let own = self.with(&kept);
            // An edit that is no part of the result adds errors of its own, and raises the loss.
            match self.sample.loss(&own) {
                loss if loss < least - (0.005 * least).min(0.02 * own.len() as f64) => {
                    (least, residuals) = (loss, own)
                }
                _ => drop(kept.pop()),
            }
        }
        (kept, residuals)
    }
}
