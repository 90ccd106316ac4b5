//! A difference against the spread of runs that are known to differ by rounding alone.
//!
//! A sound left side is taken for one more draw of what the sound runs are draws of: a vector of
//! differences from the right side, normal with a covariance that is not known. Each limit is that
//! of the worst covariance for its test, so it holds from a scalar or a chaotic flow, where all
//! differences line up in one direction, to a layer's output, where no two do.

mod moments;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::number::Real;
use crate::tensor::Tensor;

use moments::{DifferenceSums, Ensemble};

/// The limit on the whole difference over the spread, for 1, 2, ... runs. At worst there is one
/// direction, and the ratio is Student's t; these are its two-sided points for 1 in 10,000.
const STUDENT: [f64; 10] = [6366.0, 100.0, 28.0, 15.5, 11.2, 9.1, 7.9, 7.1, 6.6, 6.2];

/// Fewer runs than this pass no more than this many would. The rest is undecided.
const ENOUGH_RUNS: usize = 3;

/// The limit on the part of the difference that lies in no direction that the `n` runs took, for one
/// run and for more. At worst there are n + 1 equal directions, and the ratio is t with n (n + 1)
/// degrees of freedom over the root of n + 1. That passes these limits in 0.8% of cases for one run,
/// 0.05% for two, and 4 in a million for three.
const UNEXPLAINED: [f64; 2] = [8.0, 4.0];

/// Past this share of the right side's variation, a difference no longer grows along a line.
const LARGE: f64 = 0.1;

/// About this many steps are kept for a chart.
const KEPT_STEPS: usize = 200;

/// Where a difference stands, the mildest first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum SpreadStanding {
    /// The sound runs explain it.
    Within,
    /// The sound runs are so far apart that they would explain an unrelated result.
    Saturated,
    /// It is past the limit, but the runs are too few or too alike to rule out chance.
    Doubtful,
    /// The sound runs do not explain it.
    Beyond,
}

/// The difference in a tensor or in one step of it, beside that of the sound runs.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SpreadReading {
    /// The index along the axis; 0 for a whole tensor.
    pub step: usize,
    /// The root mean square of left - right; infinite where only one has a NaN or an infinity.
    pub rms: Real,
    /// The same for the nearest sound run.
    pub nearest: Real,
    /// The same for the furthest.
    pub furthest: Real,
    /// The largest `rms` that would pass, for a difference of this direction.
    pub limit: Real,
    /// Where it stands. With no sound runs, that means nothing.
    pub standing: SpreadStanding,
}

/// The difference along an axis.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Course {
    /// The axis's position.
    pub axis: usize,
    /// What a step is called: `time index` for an axis named `time`, or else `step`.
    pub name: String,
    /// Its length.
    pub steps: usize,
    /// The first step that leaves the spread; with no sound runs, the first that differs.
    pub first: Option<usize>,
    /// The first step at which the sound runs are saturated.
    pub horizon: Option<usize>,
    /// Every step, or of many an even choice with the two above.
    pub readings: Vec<SpreadReading>,
}

/// A difference against the spread of sound runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SoundSpread {
    /// How many sound runs have the tensor.
    pub runs: usize,
    /// How many of them differ from the right side.
    pub differing_runs: usize,
    /// Where the tensor stands.
    pub standing: SpreadStanding,
    /// The root mean square of the right side, over the elements in which any run differs.
    pub scale: Real,
    /// The first step that leaves the spread, or else the one nearest its limit.
    pub deciding: SpreadReading,
    /// The steps, if an axis was followed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub along: Option<Course>,
}

impl SpreadStanding {
    /// Whether it is past the limit.
    pub fn leaves(self) -> bool {
        self >= Self::Doubtful
    }
}

impl SpreadReading {
    /// The difference over its limit.
    pub fn excess(&self) -> f64 {
        over(self.rms.0, self.limit.0)
    }
}

impl SoundSpread {
    /// Measures tensors of one shape, which is not empty, whole or along an axis with a name.
    pub fn of(
        [left, right]: [&Tensor; 2],
        sound: &[Tensor],
        along: Option<(usize, String)>,
    ) -> Self {
        let axis = along.as_ref().map(|along| along.0);
        let steps = axis.map_or(1, |axis| right.shape()[axis]);
        let (ensemble, size) = (Ensemble::new(left, right, sound, axis), right.len() / steps);
        let of_step = |step: usize| ensemble.moments(step * size..(step + 1) * size);
        let moments: Vec<DifferenceSums> = (0..steps).into_par_iter().map(of_step).collect();
        let mut yardstick = Yardstick::new(&moments, size);
        let all: Vec<SpreadReading> =
            moments.iter().enumerate().map(|(step, sums)| yardstick.read(step, sums)).collect();

        let is_out = |it: &&SpreadReading| match sound.len() {
            0 => it.rms.0 > 0.0,
            _ => it.standing.leaves(),
        };
        let first = all.iter().find(is_out);
        let horizon = all.iter().position(|it| it.standing == SpreadStanding::Saturated);
        let within = || all.iter().filter(|it| it.standing == SpreadStanding::Within);
        let worst = all.iter().map(|it| it.standing).max().unwrap_or(SpreadStanding::Within);
        let standing = match worst {
            // The first step may be the start, which shows nothing of how the model moves.
            SpreadStanding::Saturated if within().any(|it| it.step > 0) => SpreadStanding::Within,
            SpreadStanding::Saturated if all.iter().all(|it| it.rms.0 == 0.0) => {
                SpreadStanding::Within
            }
            worst => worst,
        };
        let closest = within().rev().max_by(|a, b| a.excess().total_cmp(&b.excess()));
        let deciding = *first.or(closest).unwrap_or(&all[0]);
        let along = along.map(|(axis, name)| {
            let marks = [Some(deciding.step), deciding.step.checked_sub(1), horizon];
            let is_kept = |it: &&SpreadReading| {
                it.step.is_multiple_of(steps.div_ceil(KEPT_STEPS))
                    || it.step + 1 == steps
                    || marks.contains(&Some(it.step))
            };
            let readings = all.iter().filter(is_kept).copied().collect();
            Course { axis, name, steps, first: first.map(|it| it.step), horizon, readings }
        });
        let (runs, differing_runs) = (sound.len(), yardstick.runs);
        Self { runs, differing_runs, standing, scale: Real(yardstick.scale), deciding, along }
    }
}

/// What the steps are held to, one after another.
struct Yardstick {
    /// The sound runs that differ from the right side at all. The others show nothing.
    runs: usize,
    /// The elements in a step.
    size: usize,
    scale: f64,
    /// How far from the right side an unrelated result would be.
    variation: f64,
    /// The largest rms and the largest single difference of a sound run so far. A run that has once
    /// strayed may come close again by chance, so neither ever falls.
    spread: f64,
    peak: f64,
    /// The most spreads that left has been from right in a step that passed, and at least one.
    lead: f64,
}

impl Yardstick {
    fn new(steps: &[DifferenceSums], size: usize) -> Self {
        /// Fewer values than this have no standard deviation to speak of.
        const FEW: u64 = 8;
        /// A tensor that is constant to within this share is a conserved quantity, not noise.
        const CONSTANT: f64 = 0.01;
        let differs = |run: &usize| steps.iter().any(|step| step.peaks[*run] > 0.0);
        let all =
            steps.iter().cloned().reduce(DifferenceSums::followed_by).expect("there is a step");
        let [mean, square] = [all.sum, all.squares].map(|sum| over(sum, all.varying as f64));
        let scale = square.sqrt() * all.scale;
        let deviation = (square - mean * mean).max(0.0).sqrt() * all.scale;
        let variation = if all.varying < FEW { scale } else { deviation.max(CONSTANT * scale) };
        let runs = (1..all.peaks.len()).filter(differs).count();
        Self { runs, size, scale, variation, spread: 0.0, peak: 0.0, lead: 1.0 }
    }

    fn read(&mut self, step: usize, sums: &DifferenceSums) -> SpreadReading {
        let count = self.size as f64;
        let rms_of = |squares: f64| (squares / count).sqrt() * sums.scale;
        let sizes = || sums.gram.iter().enumerate().skip(1).map(|(run, row)| rms_of(row[run]));
        let (nearest, furthest) = (sizes().reduce(f64::min), sizes().fold(0.0, f64::max));
        self.spread = self.spread.max(furthest);
        self.peak = sums.peaks[1..].iter().fold(self.peak, |most, it| most.max(it * sums.scale));

        // One rounding is about a quarter of an ULP on average, and a whole one in a lone element.
        let share = 0.25 + 0.75 * over(1.0, sums.differing.max(1) as f64).sqrt();
        let spread = self.spread.max(share * rms_of(sums.ulp_squares));
        let peak = self.peak.max(sums.largest_ulp * sums.scale);
        let student = |runs: usize| STUDENT[runs.clamp(1, STUDENT.len()) - 1];
        let factor = UNEXPLAINED[usize::from(self.runs != 1)];
        let is_saturated =
            UNEXPLAINED[1] * self.spread > self.variation || 2 * sums.unusable > self.size as u64;

        let rms = if sums.non_finite > 0 { f64::INFINITY } else { rms_of(sums.gram[0][0]) };
        let whole = over(rms, spread).max(over(sums.peaks[0] * sums.scale, peak));
        // Saturated differences are no longer small, so their directions mean nothing.
        let unexplained = if is_saturated { 0.0 } else { over(rms_of(sums.unexplained()), spread) };
        // A run that is ahead of the others gets large, and bends away, before they do.
        let unexplained = unexplained / if rms > LARGE * self.variation { self.lead } else { 1.0 };
        let excess = (unexplained / factor).max(whole / student(self.runs.max(ENOUGH_RUNS)));
        let is_certain = match self.runs {
            // Runs that all equal the right side do not show what rounding can grow to.
            0 => sums.non_finite > 0,
            _ => unexplained > factor || whole > student(self.runs),
        };
        let limit = if excess.is_normal() { rms / excess } else { factor * spread };
        let standing = match excess > 1.0 {
            true if is_certain => SpreadStanding::Beyond,
            true => SpreadStanding::Doubtful,
            false if is_saturated || limit > self.variation => SpreadStanding::Saturated,
            false => SpreadStanding::Within,
        };
        if !standing.leaves() {
            self.lead = self.lead.max(over(rms, spread));
        }
        let [rms, nearest, furthest, limit] =
            [rms, nearest.unwrap_or(0.0), furthest, limit].map(Real);
        SpreadReading { step, rms, nearest, furthest, limit, standing }
    }
}

/// A quotient in which nothing over nothing is nothing.
fn over(size: f64, unit: f64) -> f64 {
    if size == 0.0 { 0.0 } else { size / unit }
}
