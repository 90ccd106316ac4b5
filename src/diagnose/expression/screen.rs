//! The test of a supposition on every element: a screen, then a closer look at the suspects.

use std::collections::HashSet;

use rayon::prelude::*;

use crate::diagnose::fit::Fit;
use crate::exact::wide::{fold, greater, largest};
use crate::expression::{Evaluation, Model, RADIUS, Sensitivities, Tile, each, finite};
use crate::number::{Format, binade};
use crate::op::admits;
use crate::vectorized;

use super::{Examination, Supposition, VAST};

/// The standard deviations in a radius.
const DEVIATIONS: f64 = 4.6;
/// How many times less error a standard algorithm must have for a row to be unstable.
const GAIN: f64 = 100.0;
/// The most suspects that are kept, and the most that are examined.
const SUSPECTS: usize = 48;
/// Radii that are carried forward miss what cancels, so under a model that allows much, elements
/// past this share of theirs are examined too.
const NEAR: f64 = 0.3;
/// The grades for each doubling of an error.
const OCTAVE: f64 = 8.0;

/// How a result stands against a supposition's radii.
#[derive(Default)]
pub struct Screened {
    /// The worst element of each row that is beyond its radius, with how many times; worst first.
    /// Where something is stored, those that come near it too.
    pub suspects: Vec<(f64, usize)>,
    /// Each element's error over its radius, on a logarithmic scale: 0 passes. Empty if all do.
    grades: Vec<u8>,
    /// The root mean square of the errors over their radii.
    pub size: f64,
    pub rows: usize,
    /// The rows that lose over half their digits.
    pub inaccurate_rows: usize,
    /// Those of them whose errors are far beyond their radii too.
    pub ruined_rows: usize,
    /// Those of them that are one sum, whose error is only large because it cancels.
    pub cancelled_rows: usize,
    /// The largest tolerance, and its element.
    pub widest: (f64, usize),
    /// About the median tolerance.
    pub typical: f64,
}

impl Screened {
    /// Every element that is beyond its radius.
    pub fn beyond(&self) -> Fit {
        let mut fit =
            Fit::with_outliers(self.grades.len(), self.suspects.iter().map(|suspect| suspect.1));
        if !fit.holds() {
            fit.add_all(self.grades.iter().map(|&grade| grade > 0));
        }
        fit
    }
}

fn grade(ratio: f64) -> u8 {
    if ratio > 1.0 { (1.0 + OCTAVE * ratio.log2()) as u8 } else { 0 }
}

/// What is expected of some elements: the two halves of each true value, and its squared radius.
struct Expectation<'a> {
    highs: &'a [f64],
    lows: &'a [f64],
    squares: &'a [f64],
}

impl Examination<'_> {
    /// How far printing and the last rounding may move the element at `index`, which has this value.
    pub(super) fn span(&self, index: usize, value: f64) -> f64 {
        let size = if value.is_finite() { value } else { self.output.max_finite() };
        self.last_rounding * self.output.ulp(size) + self.result.half_last_place(index)
    }

    /// Screens every element, or only the outliers of another test.
    pub(super) fn screen(&self, supposition: &Supposition, among: Option<&Fit>) -> Screened {
        let Supposition { graph, model, edits } = supposition;
        let (shape, reference) = (self.result.shape(), &self.subject.main().reference);
        // The pass that made the reference has left the radii of the tightest model.
        let is_kept = reference.statistics.len() == self.result.len()
            && edits.is_empty()
            && graph.chosen().is_none()
            && *model == Model::tightest(self.subject.inputs.widest_format());
        let marks = among.map(Fit::marks);
        let of_tile = |tile: &Tile| {
            let [first, last] = tile.ends(shape);
            if marks.is_some_and(|marks| !marks[first..=last].contains(&true)) {
                return None;
            }
            let (starts, length) = tile.runs(shape);
            let place = |at: usize| starts[at / length] + at % length;
            let test = |expected: Expectation| {
                self.screen_tile(supposition, tile, &place, expected, marks)
            };
            if is_kept {
                let lows = reference.remainders(first..last + 1);
                return Some(test(Expectation {
                    highs: &tile.of(&reference.rounded).to_f64(),
                    lows: &tile.read(&lows, shape, first),
                    squares: &tile.read(&reference.statistics, shape, 0),
                }));
            }
            let ball =
                Evaluation::under(model, edits).staged(&graph.within(std::slice::from_ref(tile)));
            let (lows, squares) = (&ball.or_zeros(&ball.low), &ball.or_zeros(&ball.error));
            Some(test(Expectation { highs: &ball.high.to_f64(), lows, squares }))
        };
        let tiles = graph.tiles();
        let parts: Vec<Option<Screened>> = tiles.par_iter().map(of_tile).collect();
        let (mut all, mut typicals) = (Screened::default(), Vec::new());
        for (tile, part) in tiles.iter().zip(parts) {
            let Some(part) = part else { continue };
            if !part.grades.is_empty() {
                all.grades.resize(self.result.len(), 0);
                tile.write(&part.grades, shape, 0, &mut all.grades);
            }
            all.suspects.extend(part.suspects);
            all.size += part.size;
            all.rows += part.rows;
            all.inaccurate_rows += part.inaccurate_rows;
            all.ruined_rows += part.ruined_rows;
            all.cancelled_rows += part.cancelled_rows;
            all.widest = if part.widest.0 > all.widest.0 { part.widest } else { all.widest };
            typicals.push(part.typical);
        }
        all.suspects.sort_by(|a, b| b.0.total_cmp(&a.0));
        typicals.sort_by(f64::total_cmp);
        let typical = typicals.get(typicals.len() / 2).copied().unwrap_or(0.0);
        Screened { size: (all.size / self.result.len() as f64).sqrt(), typical, ..all }
    }

    /// The same for one tile, with its own grades and the sum of its squared ratios as the size.
    fn screen_tile(
        &self,
        Supposition { graph, model, .. }: &Supposition,
        tile: &Tile,
        place: &dyn Fn(usize) -> usize,
        Expectation { highs, lows, squares }: Expectation,
        marks: Option<&[bool]>,
    ) -> Screened {
        let (output, own) = (self.output, tile.of(self.result));
        let (values, len, last_rounding) = (own.to_f64(), highs.len(), self.last_rounding);
        let [mut errors, mut radii, mut ratios] = [(); 3].map(|()| vec![0.0; len]);
        // A square beyond f64's range says nothing, and then only the last step's rounding is known.
        let least = if graph.rounds() { RADIUS * model.accumulator.unit_roundoff() } else { 0.0 };
        let (floor, epsilon) = (output.min_normal(), last_rounding * output.epsilon());
        let span = move |value: f64| greater(floor, binade(value)) * epsilon;
        each!(errors, |values, highs, lows| ((values - highs) - lows).abs());
        each!(radii, |squares, highs| greater(finite(squares.sqrt()), least * finite(highs).abs()));
        each!(ratios, |errors, values, radii| {
            let excess = errors - span(values);
            if excess <= 0.0 { 0.0 } else { excess / radii }
        });
        each!(radii += |values| finite(span(values)));
        let mut screened = Screened::default();
        let mut is_lost = Vec::new();
        if !largest(&errors).is_finite() || self.result.last_places().is_some() {
            is_lost.resize(len, false);
            for at in 0..len {
                let (value, span) = (values[at], self.span(place(at), values[at]));
                if errors[at].is_finite() {
                    errors[at] = (errors[at] - self.result.half_last_place(place(at))).max(0.0);
                    ratios[at] = ((errors[at] - last_rounding * output.ulp(value))
                        / (radii[at] - last_rounding * output.ulp(value)))
                    .max(0.0);
                } else {
                    let is_near =
                        admits(value, output.round(highs[at]), 0.0, radii[at] + span, output);
                    (errors[at], ratios[at]) = (0.0, if is_near { 0.0 } else { f64::INFINITY });
                    is_lost[at] = !is_near && !value.is_finite();
                }
            }
        }
        if let Some(marks) = marks {
            let (starts, length) = tile.runs(self.result.shape());
            for (start, run) in starts.into_iter().zip(ratios.chunks_mut(length)) {
                for (ratio, &is_marked) in run.iter_mut().zip(&marks[start..]) {
                    *ratio = if is_marked { *ratio } else { 0.0 };
                }
            }
        }
        let width = graph.row_length(&tile.shape());
        let half_the_digits = output
            .narrower(model.storage)
            .narrower(graph.narrowest_storage().unwrap_or(output))
            .unit_roundoff()
            .sqrt();
        // Below this, flushing could be all of the error.
        let negligible = 1024.0 * model.accumulator.min_normal();
        let add = |a: f64, b: f64| a + b;
        let usual_size = std::cell::LazyCell::new(|| {
            fold(highs, 0.0, |x| finite(x).abs(), add) / len as f64 * (width as f64).sqrt()
        });
        screened.size = vectorized!(fold(
            &ratios,
            0.0,
            |ratio| if ratio < 100.0 { ratio * ratio } else { 1e4 },
            add
        ));
        for row in (0..len).step_by(width).map(|start| start..start + width) {
            // Only the squares of f64 data can leave f64's range.
            let unit = match model.accumulator {
                Format::F64 => finite(largest(&highs[row.clone()])).max(negligible).recip(),
                _ => 1.0,
            };
            let norm = |x: &[f64]| {
                let (x, square) = (&x[row.clone()], move |x: f64| finite(x * unit).powi(2));
                vectorized!(fold(x, 0.0, square, add)).sqrt() / unit
            };
            let (size, error, radius) = (norm(highs), norm(&errors), norm(&radii));
            let most = |most: f64, ratio: f64| if ratio > most { ratio } else { most };
            let worst = vectorized!(fold(&ratios[row.clone()], 0.0, |ratio| ratio, most));
            let is_lost = is_lost.get(row.clone()).is_some_and(|row| row.contains(&true));
            // A row that cancels to nothing has no digits of its own to lose.
            let size = if size > radius { size } else { size.max(*usual_size) };
            let is_inaccurate = is_lost || error > (half_the_digits * size).max(negligible);
            screened.rows += 1;
            screened.inaccurate_rows += usize::from(is_inaccurate || worst == f64::INFINITY);
            let is_ruined = is_lost || is_inaccurate && error > GAIN * radius / DEVIATIONS;
            screened.ruined_rows += usize::from(is_ruined);
            screened.cancelled_rows += usize::from(
                is_ruined && !is_lost && width == 1 && error <= half_the_digits * *usual_size,
            );
            if worst > if model.stored.is_empty() { 1.0 } else { NEAR } {
                let at = row.into_iter().find(|&at| ratios[at] == worst).expect("it is among them");
                screened.suspects.push((worst, place(at)));
            }
        }
        if !screened.suspects.is_empty() {
            screened.grades = ratios.iter().map(|&ratio| grade(ratio)).collect();
            screened.suspects.sort_by(|a, b| b.0.total_cmp(&a.0));
            screened.suspects.truncate(SUSPECTS);
        }
        let widest = largest(&radii);
        screened.widest =
            (widest, place(radii.iter().position(|&radius| radius == widest).unwrap_or(0)));
        let mut some: Vec<f64> = radii.iter().step_by(len.div_ceil(15)).copied().collect();
        some.sort_by(f64::total_cmp);
        Screened { typical: some[some.len() / 2], ..screened }
    }

    /// Whether an element is within its tolerance, and that tolerance. Sums are only run in real
    /// orders if the error, or `at_least`, is beyond it without them.
    pub(super) fn tolerance(
        &self,
        supposition: &Supposition,
        index: usize,
        at_least: f64,
    ) -> (bool, f64) {
        let graph = supposition.graph.within(&[Tile::at(index, self.result.shape())]);
        let sensitivities = Sensitivities::new(&graph, &supposition.model, &supposition.edits);
        let (value, truth) = (self.result.get(index), sensitivities.result().pairs()[0]);
        let (span, error) = (self.span(index, value), ((value - truth.high) - truth.low).abs());
        let reference = &self.subject.main().reference;
        let tolerance =
            match sensitivities.tolerance(&[1.0], &[], finite(error - span).max(at_least)) {
                // A pole allows anything, but a step that has left f64's range gives one value.
                f64::INFINITY if truth.high == 0.0 && reference.rounded.get(index) != 0.0 => span,
                tolerance => tolerance + span,
            };
        let is_near =
            |high: f64, low: f64, tolerance: f64| admits(value, high, low, tolerance, self.output);
        let rounded = self.output.round(truth.high);
        let is_inside = tolerance == f64::INFINITY
            || is_near(truth.high, truth.low, tolerance)
            || is_near(rounded, 0.0, 0.0);
        // The reference has the range that this evaluation may lack.
        let is_true = || {
            let (high, unit) =
                (reference.rounded.get(index), supposition.model.accumulator.epsilon());
            is_near(high, reference.remainder_at(index), span + 8.0 * unit * finite(high).abs())
        };
        let is_as_written = supposition.edits.is_empty() && supposition.graph.chosen().is_none();
        (is_inside || is_as_written && supposition.graph.rounds() && is_true(), tolerance)
    }

    /// The outliers among the suspects, which are examined worst first and within a budget.
    pub(super) fn confirm(&self, supposition: &Supposition, screened: &Screened) -> Fit {
        /// In passes over an element: about 50 ms.
        const BUDGET: f64 = 4e6;
        let (mut fit, len) = (Fit::default(), self.result.len());
        let Some(&(_, worst)) = screened.suspects.first() else { return fit };
        let each = supposition.graph.work(&Tile::at(worst, self.result.shape()));
        let count = ((BUDGET / each) as usize).clamp(4, SUSPECTS);
        // An element that needs all of a vast input cannot be held for a reverse pass.
        let is_inside = |ratio: f64, index| {
            if each > VAST { ratio <= 2.0 } else { self.tolerance(supposition, index, 0.0).0 }
        };
        // Copies of an element are not looked at again.
        let mut seen = HashSet::new();
        let distinct = screened.suspects.iter().filter(|(ratio, index)| {
            !ratio.is_finite() || seen.insert((ratio.to_bits(), self.result.bits(*index)))
        });
        let near = |&(at, suspect): &(usize, &(f64, usize))| suspect.0 > 1.0 || at < 4;
        let mut suspects = distinct.enumerate().take_while(near).map(|(_, suspect)| *suspect);
        for (ratio, index) in suspects.by_ref().take(count) {
            if !is_inside(ratio, index) {
                // The others are not examined, so those near their radius get the benefit of the doubt.
                let bounds = grade((ratio / 2.0).clamp(1.01, 2.0))..=grade(ratio.max(1.01));
                fit.add(len, index);
                let others =
                    screened.suspects.iter().filter(|other| bounds.contains(&grade(other.0)));
                others.take(8).for_each(|other| fit.add(len, other.1));
                fit.add_all(screened.grades.iter().map(|grade| bounds.contains(grade)));
                return fit;
            }
        }
        fit.unexamined = suspects.count();
        fit
    }

    /// Screens and confirms.
    pub(super) fn fit(&self, supposition: &Supposition, among: Option<&Fit>) -> Fit {
        self.confirm(supposition, &self.screen(supposition, among))
    }
}
