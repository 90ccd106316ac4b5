//! Two sets of logits as choices and as distributions, along their last axis.

use pxfm::{f_exp, f_expm1, f_log};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::number::{Format, Real};
use crate::tensor::{Tensor, unravel};

use super::words::{counted, grouped, significant};

/// The gap between two logits moves by the root of 2 times the noise in each, and by four times
/// that about once in 16,000.
const DEVIATIONS: f64 = 4.0 * std::f64::consts::SQRT_2;

/// The most flips that are listed.
const LISTED: usize = 100;

/// How two sets of logits differ as choices and as distributions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Logits {
    /// The rows that were compared.
    pub rows: u64,
    /// The rows that were not, since a side has a NaN there or no finite top.
    pub unusable: u64,
    /// The rows in which the top choice differs. Of equal logits, the first is the choice.
    pub flips: u64,
    /// The flips whose margin is beyond the noise.
    pub beyond_noise: u64,
    /// The mean over the rows of KL(right || left), in nats.
    pub mean_kl: Real,
    /// The largest in a row.
    pub max_kl: Real,
    /// The largest `mean_kl` of a sound run, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sound_kl: Option<Real>,
    /// The first flips, those beyond the noise before the others.
    pub listed: Vec<Flip>,
}

/// A row in which the two sides choose differently.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flip {
    /// Its index along the other axes.
    pub row: Vec<usize>,
    /// Left's choice.
    pub left: usize,
    /// Right's choice.
    pub right: usize,
    /// By how much right prefers its own choice to left's.
    pub margin: Real,
    /// The largest margin that noise would overturn.
    pub noise: Real,
    /// Whether the margin is at most that.
    pub within_noise: bool,
}

/// One row of a run, against the right side's.
struct RowContrast {
    choices: [usize; 2],
    /// The right side's logits for the two choices.
    scores: [f64; 2],
    kl: f64,
    /// The standard deviation of the other logits' differences. A shift of them all changes nothing.
    noise: f64,
}

impl Logits {
    /// Compares tensors of one shape, which has an axis and is not empty.
    pub fn of([left, right]: [&Tensor; 2], sound: &[Tensor]) -> Self {
        let (rows, others) = (contrasts(left, right), sound.iter().map(|it| contrasts(it, right)));
        let others: Vec<_> = others.collect();
        let mut noises: Vec<f64> = rows.iter().flatten().map(|row| row.noise).collect();
        noises.sort_by(f64::total_cmp);
        let usual = noises.get(noises.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
        let format = left.format().into_iter().chain(right.format()).reduce(Format::narrower);
        let flip = |(at, row): (usize, &Option<RowContrast>)| {
            let row = row.as_ref().filter(|row| row.choices[0] != row.choices[1])?;
            let sound = others.iter().filter_map(|run| Some(run[at].as_ref()?.noise));
            // The top logits are the largest, so their own rounding may be more than the others'.
            let noise = DEVIATIONS * sound.reduce(f64::max).unwrap_or(usual)
                + format.map_or(0.0, |format| format.ulp(row.scores[1]));
            let margin = row.scores[1] - row.scores[0];
            Some(Flip {
                row: unravel(at, &right.shape()[..right.shape().len() - 1]),
                left: row.choices[0],
                right: row.choices[1],
                margin: Real(margin),
                noise: Real(noise),
                within_noise: margin <= noise,
            })
        };
        let mut listed: Vec<Flip> = rows.iter().enumerate().filter_map(flip).collect();
        listed.sort_by_key(|flip| flip.within_noise);
        let (flips, beyond_noise) = (listed.len(), listed.partition_point(|it| !it.within_noise));
        listed.truncate(LISTED);
        let mean_kl = |rows: &[Option<RowContrast>]| {
            let count = rows.iter().flatten().count().max(1);
            rows.iter().flatten().fold(0.0, |sum, row| sum + row.kl) / count as f64
        };
        Self {
            rows: noises.len() as u64,
            unusable: (rows.len() - noises.len()) as u64,
            flips: flips as u64,
            beyond_noise: beyond_noise as u64,
            mean_kl: Real(mean_kl(&rows)),
            max_kl: Real(rows.iter().flatten().map(|row| row.kl).fold(0.0, f64::max)),
            sound_kl: others.iter().map(|run| mean_kl(run)).reduce(f64::max).map(Real),
            listed,
        }
    }

    /// What was found, in sentences.
    pub fn sentences(&self) -> Vec<String> {
        let (rows, figure) = (counted(self.rows, "row"), |x: Real| significant(x.0, 3));
        let noise = match self.sound_kl {
            Some(_) => "the noise of the sound runs",
            None => "the usual difference between the two sides",
        };
        let flips = format!("The top choice flips in {} of {rows}", grouped(self.flips));
        let choices = match (self.flips, self.beyond_noise) {
            (0, _) => format!("The top choice is the same in {rows}."),
            (_, 0) => format!("{flips}, always by a margin within {noise}."),
            (_, beyond) => format!("{flips}, in {} by a margin beyond {noise}.", grouped(beyond)),
        };
        let sound = self.sound_kl.map(|kl| format!("; sound runs average up to {}", figure(kl)));
        let divergence = format!(
            "The KL divergence is {} nats on average and {} at most{}.",
            figure(self.mean_kl),
            figure(self.max_kl),
            sound.unwrap_or_default()
        );
        let unusable = (self.unusable > 0).then(|| {
            format!("Not read as logits: {} with no finite top.", counted(self.unusable, "row"))
        });
        [choices, divergence].into_iter().filter(|_| self.rows > 0).chain(unusable).collect()
    }
}

fn contrasts(run: &Tensor, right: &Tensor) -> Vec<Option<RowContrast>> {
    let (rows, width) = Tensor::folded(right.shape());
    let contrast = |[x, y]: &mut [Vec<f64>; 2], row: usize| {
        run.read_f64(row * width, x);
        right.read_f64(row * width, y);
        RowContrast::of(x, y)
    };
    (0..rows).into_par_iter().map_init(|| [0; 2].map(|_| vec![0.0; width]), contrast).collect()
}

/// A row's top choice, and the logarithm of its sum of exponentials once the top is taken off.
fn top(row: &[f64]) -> Option<(usize, f64)> {
    let best = (0..row.len()).reduce(|best, at| if row[at] > row[best] { at } else { best })?;
    let total = f_log(row.iter().map(|x| f_exp(x - row[best])).sum());
    total.is_finite().then_some((best, total))
}

impl RowContrast {
    fn of(run: &[f64], right: &[f64]) -> Option<Self> {
        /// This far below the top a logit is a mask, and its difference is no noise.
        const MASKED: f64 = -1e3;
        let ((own, own_total), (best, total)) = (top(run)?, top(right)?);
        let (mut kl, mut differences) = (0.0, Vec::with_capacity(run.len()));
        for (at, (x, y)) in run.iter().zip(right).enumerate() {
            let (log_q, log_p) = (x - run[own] - own_total, y - right[best] - total);
            let (p, gain) = (f_exp(log_p), log_q - log_p);
            // Adding q - p, which sums to zero, makes every term positive, so that nothing cancels.
            kl += match p {
                0.0 => f_exp(log_q),
                _ if gain.abs() < 1.0 => p * (f_expm1(gain) - gain),
                _ => f_exp(log_q) - p - p * gain,
            };
            if log_p.min(log_q) > MASKED && (own == best || at != own && at != best) {
                differences.push(x - y);
            }
        }
        let count = differences.len().max(1) as f64;
        let mean = differences.iter().sum::<f64>() / count;
        let squares = differences.iter().fold(0.0, |sum, it| sum + (it - mean) * (it - mean));
        let (choices, scores) = ([own, best], [right[own], right[best]]);
        Some(Self { choices, scores, kl, noise: (squares / count).sqrt() })
    }
}
