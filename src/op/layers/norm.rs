//! Layer normalisation and RMS normalisation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::exact::Reference;
use crate::exact::certified::{Estimates, LEAST, NEAR_UNDERFLOW};
use crate::exact::wide::{Double, Wide, unit_near};
use crate::number::{Format, Real};
use crate::op::axes::resolve;
use crate::op::{Anatomy, Departure, Input, Inputs, Kind, Knob, Lookalike};
use crate::recipe::Recipe;
use crate::tensor::{Tensor, shape_text};
use crate::{error, vectorized};

use super::X;
use super::moments::{self, Moments, Spread};
use super::precision::Precision;
use super::rows::{ByRows, Hazard, Row, RowEstimate, RowFunction, Rows, is_within, mistake};
use super::steps::{self, Steps};

const WEIGHT: Input = Input::operand("weight").optional();

pub const KINDS: &[Kind] = &[
    Kind::new::<ByRows<Norm<true>>>("layer_norm", &[X, WEIGHT, Input::operand("bias").optional()]),
    Kind::new::<ByRows<Norm<false>>>("rms_norm", &[X, WEIGHT]),
];

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, with a mean of 0 unless `CENTRED`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Norm<const CENTRED: bool> {
    /// Added to the variance: by default 1e-5, or for rms_norm the epsilon of f32 (f64 for f64)
    #[serde(alias = "epsilon")]
    eps: Option<Real>,
    /// The first of the last axes that are normalised; by default those of the weight, or the last
    #[serde(alias = "dim")]
    axis: Option<i64>,
    #[serde(skip)]
    slip: Option<Slip>,
}

/// A mistake in the formula.
#[derive(Clone, Copy, PartialEq)]
enum Slip {
    Unbiased,
    EpsOutside,
}

impl<const CENTRED: bool> Norm<CENTRED> {
    /// Epsilon, for inputs of this format.
    fn eps(&self, format: Format) -> f64 {
        self.eps.map_or(if CENTRED { 1e-5 } else { format.accumulator().epsilon() }, |eps| eps.0)
    }

    /// The same operation with an epsilon that no longer depends on the inputs' format.
    fn settled(&self, inputs: &Inputs) -> Self {
        Self { eps: Some(Real(self.eps(inputs.widest_format()))), ..self.clone() }
    }

    /// What a row's deviations are divided by, roughly.
    fn divisor(&self, row: Row, spread: Spread) -> f64 {
        let (eps, count) = (self.eps(row.format), row.x.len() as f64);
        match self.slip {
            None => spread.deviation.hypot(eps.sqrt()),
            Some(Slip::Unbiased) => {
                (spread.deviation * (count / (count - 1.0)).sqrt()).hypot(eps.sqrt())
            }
            Some(Slip::EpsOutside) => spread.deviation + eps,
        }
    }

    /// Writes the allowances for a row's results if they were divided by `divisor`, off by
    /// `relative`.
    fn allow_for(
        row: Row,
        spread: Spread,
        divisor: f64,
        relative: f64,
        precision: Precision,
        out: &mut [f64],
    ) {
        let Precision { stored, summed, last, floor, .. } = precision;
        // The deviation, the root, its reciprocal, and two products.
        let relative = relative + 3.5 * stored + 4.0 * summed + last;
        let shift =
            (spread.mean_error(precision) + 2.0 * summed * spread.mean.abs()) / divisor + floor;
        let (scale, mean) = (relative / divisor, spread.mean);
        vectorized!({
            for (out, x) in out.iter_mut().zip(row.x) {
                *out = (x - mean).abs() * scale + shift;
            }
            out.iter_mut()
                .zip(row.weight)
                .for_each(|(out, weight)| *out = *out * weight.abs() + floor);
            out.iter_mut().zip(row.bias).for_each(|(out, bias)| *out += last * bias.abs());
            out.iter_mut().for_each(|out| *out = if out.is_finite() { *out } else { 0.0 });
        });
    }

    /// Whether a row's results come from some variance within `error` of the true one.
    fn has_variance_within(
        &self,
        row: Row,
        error: f64,
        precision: Precision,
        result: &[f64],
    ) -> bool {
        let spread = Spread::of(row.x, CENTRED);
        let square = self.divisor(row, spread).powi(2);
        if result.iter().all(|y| !y.is_finite()) {
            return square <= error || error == f64::INFINITY;
        }
        let at = |values: &[f64], column: usize, absent: f64| {
            values.get(column).copied().unwrap_or(absent)
        };
        let deviation = |column: usize| (row.x[column] - spread.mean) * at(row.weight, column, 1.0);
        // Fits the result as a multiple of the deviations, plus one of the weights for the mean's
        // error.
        let [mut dd, mut dw, mut ww, mut dy, mut wy] = [0.0; 5];
        for (column, y) in result.iter().enumerate() {
            let (d, w) = (deviation(column) / square.sqrt(), at(row.weight, column, 1.0));
            let y = y - at(row.bias, column, 0.0);
            [dd, dw, ww, dy, wy] = [dd + d * d, dw + d * w, ww + w * w, dy + d * y, wy + w * y];
        }
        let divisor = square.sqrt() * (dd * ww - dw * dw) / (dy * ww - wy * dw);
        let divisor = if divisor.is_nan() {
            (square - error).max(self.eps(row.format)).sqrt()
        } else {
            divisor.abs()
        };
        let truths: Vec<f64> = (0..result.len())
            .map(|column| deviation(column) / divisor + at(row.bias, column, 0.0))
            .collect();
        let mut allowance = vec![0.0; result.len()];
        Self::allow_for(row, spread, divisor, 4.0 * precision.stored, precision, &mut allowance);
        (divisor.powi(2) - square).abs() <= error
            && is_within(result, &truths, &allowance, precision.format)
    }

    fn with_eps(&self, eps: f64, inputs: &Inputs) -> Lookalike {
        let own = self.eps(inputs.widest_format());
        let found = if eps == 0.0 { "missing or far smaller".into() } else { format!("{eps:?}") };
        mistake(
            Self { eps: Some(Real(eps)), ..self.clone() },
            inputs,
            format!("a wrong epsilon: {found}, where it should be {own:?}"),
            format!(
                "pass the model's own epsilon, or if this one is meant, declare it with --eps \
                 {eps:?}."
            ),
        )
    }
}

impl<const CENTRED: bool> RowEstimate for Norm<CENTRED> {
    fn estimate<T: Wide>(&self, row: Row, scratch: &mut [T], out: Estimates<T>) {
        let Estimates { values, errors } = out;
        let (moments, eps) =
            (Moments::of(row.x, CENTRED, Some(values), scratch), self.eps(row.format));
        // The divisor has a unit of its own, as epsilon may be far above the variance.
        let eps_size = if self.slip == Some(Slip::EpsOutside) { eps } else { eps.sqrt() };
        let unit = if eps == 0.0 { moments.unit } else { moments.unit.max(unit_near(eps_size)) };
        let (ratio, count) =
            (moments.unit / unit, row.x.len() - usize::from(self.slip == Some(Slip::Unbiased)));
        let variance = (moments.squares / Double::of(count as f64)).scaled(ratio).scaled(ratio);
        let divisor = match self.slip {
            _ if moments.squares.high == 0.0 && eps > 0.0 => Double::of(1.0),
            Some(Slip::EpsOutside) => variance.sqrt() + Double::of(eps / unit),
            _ => (variance + Double::of(eps / unit / unit)).sqrt(),
        };
        let factor = T::near(Double::of(1.0) / divisor);
        let (relative, shift) =
            (moments.relative + 12.0 * T::UNIT, moments.absolute * factor.high());
        vectorized!({
            for (value, error) in values.iter_mut().zip(errors.iter_mut()) {
                *value = *value * factor;
                *error = value.high().abs() * relative + shift;
            }
            for ((value, error), &weight) in
                values.iter_mut().zip(errors.iter_mut()).zip(row.weight)
            {
                (*value, *error) = (*value * T::of(weight), *error * weight.abs());
            }
            for (value, error) in values.iter_mut().zip(errors.iter_mut()) {
                let underflows =
                    (value.high() != 0.0) & (value.high().abs() * ratio < NEAR_UNDERFLOW);
                *error = *error * ratio + if underflows { 2.0 * LEAST } else { 0.0 };
                *value = value.scaled(ratio);
            }
            for ((value, error), &bias) in values.iter_mut().zip(errors.iter_mut()).zip(row.bias) {
                *value = *value + T::of(bias);
                *error += if *error == 0.0 { 0.0 } else { T::UNIT * value.high().abs() };
            }
            for (value, error) in values.iter().zip(errors.iter_mut()) {
                *error = if value.high().is_finite() & error.is_finite() { *error } else { 0.0 };
            }
        });
    }
}

impl<const CENTRED: bool> RowFunction for Norm<CENTRED> {
    const FORMULAS: &[&str] = if CENTRED { moments::FORMULAS } else { &["plain"] };
    const HAZARDS: &[Hazard<Self>] = &[
        Hazard {
            departure: Departure::Unstable,
            summary: moments::ONE_PASS,
            next_step: moments::ONE_PASS_NEXT_STEP,
            gives: |this, row, precision, result, _| {
                let error = Spread::of(row.x, CENTRED).one_pass_error(precision);
                error.is_some_and(|error| this.has_variance_within(row, error, precision, result))
            },
        },
        Hazard {
            departure: Departure::Unstable,
            summary: moments::OVERFLOW,
            next_step: moments::OVERFLOW_NEXT_STEP,
            gives: |_, row, precision, result, _| {
                let is_lost = |(column, y): (usize, &f64)| {
                    y.is_nan() || y == row.bias.get(column).unwrap_or(&0.0)
                };
                Spread::of(row.x, CENTRED).overflows(precision)
                    && result.iter().enumerate().all(is_lost)
            },
        },
    ];

    fn axes(&self, inputs: &Inputs) -> Result<Vec<i64>> {
        if !self.eps.is_none_or(|eps| (0.0..f64::INFINITY).contains(&eps.0)) {
            return Err(error!("epsilon must be finite and not negative").at("eps"));
        }
        let (shape, affine) = (inputs["x"].shape(), &inputs.0[1..]);
        let own = affine
            .first()
            .map_or(1, |(_, tensor)| tensor.shape().len().clamp(1, shape.len().max(1)));
        let first = resolve(self.axis.unwrap_or(-(own as i64)), shape)?;
        if let Some((input, tensor)) =
            affine.iter().find(|(_, tensor)| tensor.shape() != &shape[first..])
        {
            let error = error!(
                "shape mismatch: x is {} and {} is {}",
                shape_text(shape),
                input.name,
                shape_text(tensor.shape())
            );
            let help = format!(
                "it must have the shape of the normalised axes, {}",
                shape_text(&shape[first..])
            );
            return Err(error.help(help).at(input.name).at("inputs"));
        }
        Ok((first as i64..shape.len() as i64).collect())
    }

    fn truth(&self, rows: &Rows, format: Format) -> Result<Reference> {
        rows.certified(self, format)
    }

    fn allow(&self, row: Row, _truth: &[f64], precision: Precision, out: &mut [f64]) {
        let spread = Spread::of(row.x, CENTRED);
        let divisor = self.divisor(row, spread);
        let eps_error = precision.stored * self.eps(row.format);
        let [below, above] =
            spread.variance_errors(precision).map(|error| (error + eps_error) / divisor / divisor);
        if below >= 1.0 && below.is_finite() {
            // The variance may vanish, and then any result can follow.
            return out.fill(f64::INFINITY);
        }
        let growth = |relative: f64| {
            let root = (1.0 + relative).sqrt();
            relative.abs() / (root * (1.0 + root))
        };
        let relative = match below.is_finite() {
            true => growth(-below).max(growth(above)),
            false => precision.of_positive_sum(row.x.len() as f64),
        };
        Self::allow_for(row, spread, divisor, relative, precision, out);
    }

    fn dissect(&self, row: Row, column: usize, precision: Precision) -> Anatomy {
        let spread = Spread::of(row.x, CENTRED);
        let divisor = self.divisor(row, spread);
        let per_mean = row.weight.get(column).unwrap_or(&1.0).abs() / divisor;
        let per_variance = per_mean * (row.x[column] - spread.mean).abs() / divisor / divisor / 2.0;
        Anatomy { extra: 0.0, sums: spread.sums(row.x, per_mean, per_variance, precision) }
    }

    fn compute(&self, steps: &Steps, x: &Tensor, inputs: &Inputs) -> Result<Tensor> {
        let length = x.shape()[1];
        let (deviations, variance) = if CENTRED {
            let [mean, variance] = moments::compute(steps, x, length as f64)?;
            (steps.sub(x, &mean)?, variance)
        } else {
            (x.clone(), steps.squares(x, length as f64)?)
        };
        let eps = steps.constant(self.eps(steps.declared));
        let normalised = steps.div(&deviations, &steps.sqrt(&steps.add(&variance, &eps)?)?)?;
        match ["weight", "bias"].map(|name| inputs.get(name).map(|x| x.reshaped(&[length]))) {
            [Some(weight), Some(bias)] => steps.mul_add(&normalised, &weight, &bias),
            [Some(weight), None] => steps.mul(&normalised, &weight),
            [None, Some(bias)] => steps.add(&normalised, &bias),
            [None, None] => Ok(normalised),
        }
    }

    fn recipes(&self, declared: Format) -> Vec<Recipe> {
        steps::candidates(declared, &Self::FORMULAS[..Self::FORMULAS.len().min(2)])
    }

    fn mistakes(&self, inputs: &Inputs) -> Vec<Lookalike> {
        let axis = self.axes(inputs).ok().map(|axes| axes[0]);
        let this = Self { axis, ..self.settled(inputs) };
        let (eps, slipped) = (this.eps, |slip| Self { slip: Some(slip), ..this.clone() });
        let usual =
            [0.0, 1e-6, 1e-5, 1e-3, 1e-4].into_iter().filter(|&usual| eps != Some(Real(usual)));
        let mut mistakes: Vec<_> = usual.map(|eps| this.with_eps(eps, inputs)).collect();
        mistakes.extend([
            mistake(
                slipped(Slip::Unbiased),
                inputs,
                "the variance is divided by n-1, not n",
                "normalisation divides by n: pass correction=0 or unbiased=False to torch.var.",
            ),
            mistake(
                slipped(Slip::EpsOutside),
                inputs,
                "epsilon is added outside the square root",
                "divide by sqrt(variance + eps).",
            ),
            match CENTRED {
                true => mistake(
                    Norm::<false> { eps, axis, slip: None },
                    inputs,
                    "the mean is not subtracted",
                    "subtract the mean, or judge it as `rms_norm`.",
                ),
                false => mistake(
                    Norm::<true> { eps, axis, slip: None },
                    inputs,
                    "the mean is subtracted",
                    "leave the mean in, or judge it as `layer_norm`.",
                ),
            },
        ]);
        for (Input { name, .. }, _) in &inputs.0[1..] {
            mistakes.push(mistake(
                this.clone(),
                &inputs.without(name),
                format!("the {name} is not applied"),
                format!("check that the {name} is loaded and used."),
            ));
        }
        if inputs.get("weight").is_some() {
            let plus_one = |weight: &Tensor| {
                weight
                    .to_dense()
                    .mapped(Format::F64, &|values| values.iter_mut().for_each(|x| *x += 1.0))
            };
            mistakes.push(mistake(
                this,
                &inputs.changing("weight", plus_one),
                "it is scaled by 1 + weight",
                "some models store the weight less 1; if this one does, add 1 to the weight that \
                 is given here.",
            ));
        }
        mistakes
    }

    fn parameter(&self, inputs: &Inputs) -> Option<Knob> {
        let (this, inputs) = (self.settled(inputs), inputs.clone());
        Some(Knob {
            value: this.eps?.0,
            is_scale: false,
            turned: Box::new(move |eps| this.with_eps(eps, &inputs)),
        })
    }
}
