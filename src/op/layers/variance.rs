//! The variance and the standard deviation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error;
use crate::error::Result;
use crate::exact::Reference;
use crate::exact::certified::Estimates;
use crate::exact::wide::{Double, Wide};
use crate::keys::OneOrMany;
use crate::number::{Format, Real};
use crate::op::{Anatomy, Departure, Inputs, Kind, Lookalike};
use crate::tensor::Tensor;

use super::X;
use super::moments::{self, Moments, Spread};
use super::precision::Precision;
use super::rows::{ByRows, Hazard, Row, RowEstimate, RowFunction, Rows, mistake};
use super::steps::Steps;

pub const KINDS: &[Kind] = &[
    Kind::new::<ByRows<Variance<false>>>("var", &[X]),
    Kind::new::<ByRows<Variance<true>>>("std", &[X]),
];

/// The squared deviations over `n - correction`, or if `ROOT` the square root of that.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Variance<const ROOT: bool> {
    /// The axis or axes to work along
    #[serde(alias = "axes", alias = "dim")]
    axis: Option<OneOrMany<i64>>,
    /// Keep the reduced axes, with length 1
    #[serde(default, alias = "keepdim")]
    keepdims: bool,
    /// Divide by n less this: 1 by default as in PyTorch, where NumPy and JAX have 0
    #[serde(default = "one", alias = "ddof")]
    correction: Real,
}

fn one() -> Real {
    Real(1.0)
}

impl<const ROOT: bool> Variance<ROOT> {
    fn divisor(&self, count: usize) -> f64 {
        (count as f64 - self.correction.0).max(0.0)
    }

    /// The result for a row whose squared deviations have this mean.
    fn result(&self, mean_square: f64, count: usize) -> f64 {
        let variance = mean_square * (count as f64 / self.divisor(count));
        if ROOT { variance.max(0.0).sqrt() } else { variance }
    }
}

impl<const ROOT: bool> RowEstimate for Variance<ROOT> {
    fn estimate<T: Wide>(&self, Row { x, .. }: Row, scratch: &mut [T], mut out: Estimates<T>) {
        if x.is_empty() {
            return out.fill(f64::NAN);
        }
        let moments = Moments::of(x, true, None, scratch);
        let divisor =
            Double::of(x.len() as f64) - Double::of(self.correction.0.min(x.len() as f64));
        let variance = moments.squares / divisor;
        let value = if ROOT { variance.sqrt() } else { variance };
        if !value.high.is_finite() {
            return out.fill(value.high);
        }
        (out.values[0], out.errors[0]) =
            (T::near(value), value.high * (moments.relative + 4.0 * T::UNIT));
        out.rescale(0, [moments.unit, if ROOT { 1.0 } else { moments.unit }]);
    }
}

impl<const ROOT: bool> RowFunction for Variance<ROOT> {
    const FORMULAS: &[&str] = moments::FORMULAS;
    const HAZARDS: &[Hazard<Self>] = &[
        Hazard {
            departure: Departure::Unstable,
            summary: moments::ONE_PASS,
            next_step: moments::ONE_PASS_NEXT_STEP,
            gives: |this, Row { x, .. }, precision, result, _| {
                let spread = Spread::of(x, true);
                // With 16-bit moments it could give almost anything, so only a replay shows those.
                spread
                    .one_pass_error(Precision { stored: precision.summed, ..precision })
                    .is_some_and(|error| {
                        let [low, high] = [-error, error]
                            .map(|error| this.result(spread.variance() + error, x.len()));
                        (low..=high).contains(&result[0])
                            || ROOT && result[0].is_nan() && low == 0.0
                    })
            },
        },
        Hazard {
            departure: Departure::Unstable,
            summary: moments::OVERFLOW,
            next_step: moments::OVERFLOW_NEXT_STEP,
            gives: |_, row, precision, result, _| {
                !result[0].is_finite() && Spread::of(row.x, true).overflows(precision)
            },
        },
    ];

    fn axes(&self, inputs: &Inputs) -> Result<Vec<i64>> {
        if !self.correction.0.is_finite() {
            return Err(error!("the correction must be finite").at("correction"));
        }
        let all = || (0..inputs["x"].shape().len() as i64).collect();
        Ok(self.axis.as_ref().map_or_else(all, |axes| axes.0.clone()))
    }

    fn reduces(&self) -> Option<bool> {
        Some(self.keepdims)
    }

    fn truth(&self, rows: &Rows, format: Format) -> Result<Reference> {
        rows.certified(self, format)
    }

    fn allow(&self, Row { x, .. }: Row, truth: &[f64], precision: Precision, out: &mut [f64]) {
        let spread = Spread::of(x, true);
        let (variance, [below, above]) = (spread.variance(), spread.variance_errors(precision));
        let ratio = x.len() as f64 / self.divisor(x.len());
        let error = if !ROOT {
            above * ratio
        } else if (variance + above).is_finite() {
            let (root, least) = (spread.deviation, (variance - below).max(0.0).sqrt());
            (above / ((variance + above).sqrt() + root)).max((below / (root + least)).min(root))
                * ratio.sqrt()
        } else {
            truth[0] * precision.of_positive_sum(x.len() as f64)
        };
        let error = error + (precision.stored + precision.last) * truth[0].min(f64::MAX);
        out[0] = if error.is_finite() { error } else { 0.0 };
    }

    fn dissect(&self, Row { x, .. }: Row, _column: usize, precision: Precision) -> Anatomy {
        let (spread, ratio) = (Spread::of(x, true), x.len() as f64 / self.divisor(x.len()));
        if spread.deviation == 0.0 {
            // Every deviation is the mean's own error.
            let bound = x.len() as f64 * precision.summed * spread.mean.abs();
            let weight = if ROOT { ratio.sqrt() } else { ratio * bound };
            return Anatomy { extra: 0.0, sums: vec![(weight / x.len() as f64, x.to_vec())] };
        }
        let per_variance = if ROOT { ratio.sqrt() / (2.0 * spread.deviation) } else { ratio };
        Anatomy { extra: 0.0, sums: spread.sums(x, 0.0, per_variance, precision) }
    }

    fn compute(&self, steps: &Steps, x: &Tensor, _inputs: &Inputs) -> Result<Tensor> {
        let [_, variance] = moments::compute(steps, x, self.divisor(x.shape()[1]))?;
        if ROOT { steps.sqrt(&variance) } else { Ok(variance) }
    }

    fn mistakes(&self, inputs: &Inputs) -> Vec<Lookalike> {
        let (Self { axis, keepdims, correction }, own) = (self.clone(), self.correction.0);
        let divisor = |correction: f64| {
            if correction == 0.0 { "n".into() } else { format!("n-{correction}") }
        };
        let others = [0.0, 1.0].into_iter().filter(|&other| other != own);
        let mut mistakes: Vec<_> = others
            .map(|other| {
                mistake(
                    Self { correction: Real(other), ..self.clone() },
                    inputs,
                    format!("the variance is divided by {}, not {}", divisor(other), divisor(own)),
                    format!(
                        "PyTorch divides by n-1 and NumPy and JAX by n. Set `correction` or \
                         `ddof` to {own}, or if {} is meant, declare it with --correction {other}.",
                        divisor(other)
                    ),
                )
            })
            .collect();
        mistakes.push(match ROOT {
            true => mistake(
                Variance::<false> { axis, keepdims, correction },
                inputs,
                "the square root is missing",
                "take the square root, or judge it as `var`.",
            ),
            false => mistake(
                Variance::<true> { axis, keepdims, correction },
                inputs,
                "it is the standard deviation",
                "square it, or judge it as `std`.",
            ),
        });
        mistakes
    }
}
