//! softmax and its logarithm.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::exact::Reference;
use crate::exact::certified::{Estimates, LEAST, NEAR_UNDERFLOW};
use crate::exact::elementary::{exp_all, log, log_1p};
use crate::exact::wide::{Double, Wide, greatest, sum};
use crate::number::vector::update;
use crate::number::{Format, power_of_two};
use crate::op::{Anatomy, Departure, Inputs, Kind, Knob, Lookalike};
use crate::recipe::Recipe;
use crate::tensor::Tensor;
use crate::vectorized;

use super::X;
use super::precision::Precision;
use super::rows::{
    ByRows, Hazard, Row, RowEstimate, RowFunction, Rows, is_within, last_axis, mistake, other_axes,
};
use super::steps::{self, Function, LIFT, Steps, maxima, replacing};

pub const KINDS: &[Kind] = &[
    Kind::new::<ByRows<Softmax<false>>>("softmax", &[X]),
    Kind::new::<ByRows<Softmax<true>>>("log_softmax", &[X]),
];

/// The default length of a tile.
pub const TILE: usize = 64;
/// An exponential of less than this is far below the least f64.
const VANISHING: f64 = -790.0;

/// `exp(x) / sum(exp(x))` along an axis, or if `LOG` its logarithm.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Softmax<const LOG: bool> {
    /// The axis to work along
    #[serde(default = "last_axis", alias = "dim")]
    axis: i64,
    /// A mistake: the last element is left out of the sum.
    #[serde(skip)]
    short: bool,
}

impl<const LOG: bool> RowEstimate for Softmax<LOG> {
    fn estimate<T: Wide>(&self, Row { x, .. }: Row, weights: &mut [T], mut out: Estimates<T>) {
        let top = greatest(x);
        if !top.is_finite() {
            return out.fill(f64::NAN);
        }
        vectorized!(
            for ((gap, weight), &x) in out.values.iter_mut().zip(weights.iter_mut()).zip(x) {
                *gap = T::of(x) - T::of(top);
                *weight = *gap;
            }
        );
        // Only a result in f64 can tell tiny weights from zero.
        let (lift, least) = if T::PAIRED { (LIFT, VANISHING) } else { (0, -600.0) };
        exp_all(weights, f64::from(lift), least);
        // The greatest weight is exactly 1. Kept apart, it does not swallow a small sum of the
        // rest.
        let first = x.iter().position(|&x| x == top).expect("the greatest is among them");
        let (one, counted) =
            (std::mem::replace(&mut weights[first], T::of(0.0)), x.len() - usize::from(self.short));
        let others = sum(&weights[..counted]).pair().scaled(power_of_two(-lift));
        weights[first] = one;
        let is_missing_top = first == counted;
        // A gap's rounding moves its weight by UNIT times the gap. Their entropy keeps the mean gap
        // of weights that add up to 1 or more under the logarithm of their number.
        let is_full = others.high >= 1.0 || !LOG && !is_missing_top;
        let mean_gap = if is_full { f64::from(x.len().ilog2() + 1) } else { -VANISHING };
        let shared = T::FUNCTION + T::SUM + (4.0 + mean_gap) * T::UNIT;
        if LOG {
            let logarithm = T::near(if is_missing_top { log(others) } else { log_1p(others) });
            let underflows = others.high < NEAR_UNDERFLOW && others.high > 0.0;
            let error = logarithm.high().abs() * (shared + T::FUNCTION)
                + if underflows { LEAST } else { 0.0 };
            return vectorized!(for (value, bound) in
                out.values.iter_mut().zip(out.errors.iter_mut())
            {
                *value = *value - logarithm;
                *bound = if value.high().is_finite() {
                    error + 2.0 * T::UNIT * value.high().abs()
                } else {
                    0.0
                };
            });
        }
        let total = T::near(others + Double::of(f64::from(!is_missing_top)));
        vectorized!({
            let (inverse, shared) = (T::of(1.0) / total, shared + T::FUNCTION + T::UNIT);
            let estimates = out.values.iter_mut().zip(out.errors.iter_mut());
            for ((value, error), &weight) in estimates.zip(&*weights) {
                let gap = if value.high() > VANISHING { -value.high() } else { -VANISHING };
                *value = if T::PAIRED { weight / total } else { weight * inverse };
                *error = value.high() * (shared + gap * T::UNIT);
            }
        });
        if T::PAIRED {
            (0..x.len()).for_each(|at| out.rescale(at, [power_of_two(-lift), 1.0]));
        }
    }
}

impl<const LOG: bool> Softmax<LOG> {
    /// Writes the allowances for a row, with a further relative error `extra` in each weight.
    fn allow_with(x: &[f64], truth: &[f64], extra: f64, precision: Precision, out: &mut [f64]) {
        let (top, count, Precision { stored, summed, last, .. }) =
            (greatest(x), x.len() as f64, precision);
        if !top.is_finite() {
            return out.fill(0.0);
        }
        // A gap is stored, and may be multiplied by log2(e). The weights' mean gap is under log(n).
        let per_gap = stored + 2.0 * summed;
        let (best, least) = (greatest(truth), precision.format.ulp(0.0));
        let mean_gap =
            if LOG { count.ln() + best } else { count.ln() + best.max(1.0 / count).ln() }
                .clamp(0.0, 4.0);
        let of_sum = 2.0 * stored
            + 8.0 * summed
            + precision.of_positive_sum(count)
            + per_gap * mean_gap
            + count.sqrt() * least
            + extra;
        // A weight is stored too, and some take the exponential of the whole logarithm.
        let shared = of_sum + 1.5 * stored + (8.0 + count.ln()) * summed + last;
        let allow = move |truth: f64, x: f64| {
            let relative = shared + per_gap * (top - x).min(-VANISHING);
            match LOG {
                true => of_sum + (stored + last + 4.0 * summed) * truth.abs().min(f64::MAX),
                false => (truth + least) * relative * (1.0 + relative) + 2.0 * least,
            }
        };
        out.copy_from_slice(truth);
        update(out, x, allow);
    }

    /// Raises the allowances for a row in which each probability may be off by `lost`.
    fn allow_losing(lost: f64, result: &[f64], truth: &[f64], allowance: &mut [f64]) {
        for ((allowance, &result), &truth) in allowance.iter_mut().zip(result).zip(truth) {
            let share = if LOG { (lost.ln() - truth).exp() } else { lost };
            let is_lost =
                !result.is_finite() || (if LOG { result.exp() } else { result }) < 8.0 * lost;
            *allowance += if share < 0.5 {
                2.0 * share
            } else if is_lost {
                f64::INFINITY
            } else {
                0.0
            };
        }
    }

    /// The sum of each row's weights and what was subtracted for them, a tile at a time.
    fn online(steps: &Steps, x: &Tensor) -> Result<[Tensor; 2]> {
        let (length, tile) = (x.shape()[1], steps.recipe.tile.unwrap_or(TILE));
        let mut running = Running::default();
        for start in (0..length).step_by(tile) {
            running.take(steps, &x.sliced(1, start..length.min(start.saturating_add(tile))))?;
        }
        Ok(running.0.map(|[top, total]| [top, steps.stored(&total)]).expect("rows are not empty"))
    }
}

/// The greatest value so far and the sum of the weights, as the online softmax keeps them.
#[derive(Default)]
pub struct Running(pub Option<[Tensor; 2]>);

impl Running {
    /// Takes in a tile of each row, in the accumulator's format. Gives its weights, and unless it
    /// is the first, the factor that brings earlier sums to their scale.
    pub fn take(&mut self, steps: &Steps, tile: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
        let steps = steps.unstored();
        let top = maxima(tile, self.0.as_ref().map(|[top, _]| top));
        // A row that has only -inf so far must not subtract that.
        let shift = replacing(&top, f64::NEG_INFINITY, 0.0);
        let weigh = |x: &Tensor| {
            Ok::<_, crate::error::Error>(steps.function(Function::Exp, &steps.sub(x, &shift)?))
        };
        let weights = weigh(tile)?;
        let (mut total, mut factor) = (steps.sums(&weights, 1.0)?, None);
        if let Some([old_top, old_total]) = &self.0 {
            total = steps.mul_add(old_total, factor.insert(weigh(old_top)?), &total)?;
        }
        self.0 = Some([top, total]);
        Ok((weights, factor))
    }
}

impl<const LOG: bool> RowFunction for Softmax<LOG> {
    const FORMULAS: &[&str] = &["max-subtracted", "naive", "online"];
    const TILED: &[&str] = &["online"];
    const KEYS: &[&str] = &[
        "formula",
        "tile",
        "order",
        "fma",
        "accumulate",
        "intermediate",
        "output",
        "round_inputs",
        "rounding",
        "subnormals",
    ];
    const HAZARDS: &[Hazard<Self>] = &[
        Hazard {
            departure: Departure::Convention,
            summary: "a row that is all -inf gives no probability, instead of NaN",
            next_step: "leave fully masked rows out of comparisons.",
            gives: |_, row, _, result, _| {
                let nothing = if LOG { f64::NEG_INFINITY } else { 0.0 };
                greatest(row.x) == f64::NEG_INFINITY && result.iter().all(|&y| y == nothing)
            },
        },
        Hazard {
            departure: Departure::Convention,
            summary: "exponentials below the normal range are flushed to zero",
            next_step: "compare probabilities that small with an absolute tolerance.",
            gives: |_, row, precision, result, truth| {
                let mut allowance = vec![0.0; truth.len()];
                Self::allow_with(row.x, truth, 0.0, precision, &mut allowance);
                allowance.iter_mut().for_each(|allowance| *allowance += 2.0 * precision.floor);
                is_within(result, truth, &allowance, precision.format)
            },
        },
        Hazard {
            departure: Departure::Unstable,
            summary: "the maximum is not subtracted before exp, which overflows or underflows",
            next_step: "subtract each row's maximum first.",
            gives: |_, row, precision, result, truth| {
                let (top, format) = (greatest(row.x), precision.format);
                let total = top + row.x.iter().map(|x| (x - top).exp()).sum::<f64>().ln();
                let nothing = if LOG { f64::NEG_INFINITY } else { 0.0 };
                if total > format.max_finite().ln() - 0.01 {
                    return result.iter().all(|&y| y.is_nan() || y == nothing);
                }
                // What a weight may lose to underflow, as a share of their sum.
                let lost = (precision.floor.ln() - total).exp() * (1.0 + row.x.len() as f64);
                let mut allowance = vec![0.0; truth.len()];
                Self::allow_with(
                    row.x,
                    truth,
                    lost + precision.stored * total.abs(),
                    precision,
                    &mut allowance,
                );
                Self::allow_losing(lost, result, truth, &mut allowance);
                row.x.iter().any(|&x| x < format.min_normal().ln() && x > f64::NEG_INFINITY)
                    && is_within(result, truth, &allowance, format)
            },
        },
        Hazard {
            departure: Departure::Unstable,
            summary: "the logarithm of the sum is rounded at the size of the logits, as in x - \
                      logsumexp(x)",
            next_step: "subtract each row's maximum first, and then the logarithm of the sum.",
            gives: |_, row, precision, result, truth| {
                // That rounding is shared by the whole row.
                let top = greatest(row.x);
                let Some(best) = row.x.iter().position(|&x| x == top) else { return false };
                let shift = if LOG {
                    result[best] - truth[best]
                } else {
                    (result[best] / truth[best]).ln()
                };
                let shifted: Vec<f64> =
                    truth.iter().map(|y| if LOG { y + shift } else { y * shift.exp() }).collect();
                let mut allowance = vec![0.0; truth.len()];
                Self::allow_with(
                    row.x,
                    &shifted,
                    2.0 * precision.stored,
                    precision,
                    &mut allowance,
                );
                shift.abs()
                    <= 2.0 * precision.stored * (top.abs() + (row.x.len() as f64).ln() + 4.0)
                    && is_within(result, &shifted, &allowance, precision.format)
            },
        },
        Hazard {
            departure: Departure::Unstable,
            summary: "it is the logarithm of probabilities that underflow",
            next_step: "use log_softmax itself, not the log of softmax.",
            gives: |_, row, precision, result, truth| {
                let mut allowance = vec![0.0; truth.len()];
                Self::allow_with(row.x, truth, 4.0 * precision.stored, precision, &mut allowance);
                Self::allow_losing(2.0 * precision.floor, result, truth, &mut allowance);
                LOG && is_within(result, truth, &allowance, precision.format)
            },
        },
    ];

    fn axes(&self, _inputs: &Inputs) -> Result<Vec<i64>> {
        Ok(vec![self.axis])
    }

    fn truth(&self, rows: &Rows, format: Format) -> Result<Reference> {
        rows.certified(self, format)
    }

    fn allow(&self, row: Row, truth: &[f64], precision: Precision, out: &mut [f64]) {
        Self::allow_with(row.x, truth, 0.0, precision, out);
    }

    fn dissect(&self, Row { x, .. }: Row, column: usize, _precision: Precision) -> Anatomy {
        let top = greatest(x);
        let mut weights: Vec<f64> = x.iter().map(|x| x - top).collect();
        exp_all(&mut weights, 0.0, -700.0);
        let total = sum(&weights);
        let weight = if LOG { 1.0 } else { weights[column] / total } / total;
        Anatomy { extra: 0.0, sums: vec![(weight, weights)] }
    }

    fn compute(&self, steps: &Steps, x: &Tensor, _inputs: &Inputs) -> Result<Tensor> {
        let (gaps, total) = match steps.formula {
            "naive" => (x.clone(), None),
            "online" => {
                let [top, total] = Self::online(steps, x)?;
                (steps.sub(x, &top)?, Some(total))
            }
            _ => (steps.sub(x, &maxima(x, None))?, None),
        };
        let weights = steps.function(Function::Exp, &gaps);
        let total = total.map_or_else(|| steps.sums(&weights, 1.0), Ok)?;
        if LOG {
            steps.sub(&gaps, &steps.function(Function::Log, &total))
        } else {
            steps.div(&weights, &total)
        }
    }

    fn recipes(&self, declared: Format) -> Vec<Recipe> {
        steps::candidates(declared, &Self::FORMULAS[..2])
    }

    fn mistakes(&self, inputs: &Inputs) -> Vec<Lookalike> {
        let axis = self.axis;
        let mut mistakes = vec![
            mistake(
                Self { short: true, axis },
                inputs,
                "the last element is left out of the sum",
                "check the loop's bounds, and the mask of its last tile.",
            ),
            match LOG {
                true => mistake(
                    Softmax::<false> { axis, short: false },
                    inputs,
                    "the logarithm is missing",
                    "take the logarithm, or judge it as `softmax`.",
                ),
                false => mistake(
                    Softmax::<true> { axis, short: false },
                    inputs,
                    "it is the logarithm of softmax",
                    "judge it as `log_softmax`.",
                ),
            },
        ];
        mistakes.extend(other_axes(axis, inputs, |axis| Self { axis, short: false }));
        mistakes
    }

    fn parameter(&self, inputs: &Inputs) -> Option<Knob> {
        let (this, inputs) = (self.clone(), inputs.clone());
        let turned = move |scale: f64| {
            let scaled =
                |x: &Tensor| x.mapped(Format::F64, &|x| x.iter_mut().for_each(|x| *x *= scale));
            mistake(
                this.clone(),
                &inputs.changing("x", scaled),
                format!("a wrong scale: the logits are multiplied by {scale}"),
                "look for a temperature, or for exp2 without the factor log2(e).",
            )
        };
        Some(Knob { value: 1.0, is_scale: true, turned: Box::new(turned) })
    }
}
