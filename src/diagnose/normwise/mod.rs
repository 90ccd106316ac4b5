//! The verdict on a solver, a factorisation or a transform: a norm of its error, held to a multiple
//! of the unit roundoff as LAPACK's own tests hold it. docs/solvers.md has the scales.

mod factors;
mod norms;
mod systems;
mod transforms;

use rayon::prelude::*;

use crate::error::Result;
use crate::exact::residual::{adjoint, conjugate};
use crate::measure::words::significant;
use crate::number::{Format, Real};
use crate::op::{Inputs, NormTest, matrix_at};
use crate::recipe::Recipe;
use crate::tensor::{Tensor, shape_text, unravel};

use super::{Basis, Diagnosis, Measured, Verdict, advice};

pub use factors::comparable;

/// The ratio at which LAPACK's tests fail a routine.
const THRESHOLD: f64 = 30.0;

/// A result to be judged by norms.
#[derive(Clone, Copy)]
pub struct NormSubject<'a> {
    /// The operation.
    pub test: NormTest,
    /// The inputs that it was given.
    pub inputs: &'a Inputs,
    /// The format that it declares.
    pub declared: Format,
    /// The rest of the arithmetic that it declares.
    pub standard: &'a Recipe,
    /// All of its outputs, in the operation's order.
    pub outputs: &'a [Tensor],
}

/// The worst norm-wise error of a result.
#[derive(Clone, Default)]
struct Assessment {
    /// What was measured.
    quantity: &'static str,
    /// Its relative size.
    error: f64,
    /// The same, over how sound errors grow with the order of the problem.
    scaled: f64,
    /// What the result is apart from that size, with the cause and the next step: a convention, or
    /// a fault in its form.
    form: Option<(Verdict, [String; 2])>,
    /// The legal algorithm that errs so, if the error should be too large, and the remedy.
    instability: Option<[&'static str; 2]>,
    /// Which matrix or row it is, of several.
    place: String,
}

impl Assessment {
    fn new(quantity: &'static str, error: f64, scale: f64) -> Self {
        // What has overflowed on the way must not pass.
        let error = error.min(f64::INFINITY);
        Self { quantity, error, scaled: error / scale, ..Self::default() }
    }

    /// The one with the larger error, and the graver departure in form.
    fn or_worse(self, other: Self) -> Self {
        let form = self.form.clone().max(other.form.clone());
        Self { form, ..if other.scaled > self.scaled { other } else { self } }
    }

    fn with_form(self, verdict: Verdict, words: [&str; 2]) -> Self {
        Self { form: self.form.max(Some((verdict, words.map(String::from)))), ..self }
    }

    fn fits(&self, unit: f64) -> bool {
        self.scaled <= THRESHOLD * unit
    }
}

fn figure(x: f64) -> String {
    significant(x, 2)
}

/// The median error of a text's numbers, relative to their sizes. Whole ones are taken as written.
fn printing_error(x: &Tensor) -> f64 {
    if x.last_places().is_none() {
        return 0.0;
    }
    let numbers: Vec<(usize, f64)> = match x.sparse() {
        Some(_) => x.entries().collect(),
        None => x.to_f64().iter().copied().enumerate().collect(),
    };
    let fractions = numbers.into_iter().filter(|(_, value)| value.fract() != 0.0);
    let mut errors: Vec<f64> =
        fractions.map(|(at, value)| x.half_last_place(at) / value.abs()).collect();
    errors.sort_by(f64::total_cmp);
    errors.get(errors.len() / 2).copied().unwrap_or(0.0)
}

impl NormSubject<'_> {
    /// The floating-point outputs: all but a permutation.
    fn numbers(&self) -> &[Tensor] {
        &self.outputs[usize::from(self.test == NormTest::Lu)..]
    }

    /// The format that the result was stored in.
    fn stored(&self) -> Format {
        let formats =
            self.numbers().iter().filter(|x| x.last_places().is_none()).filter_map(Tensor::format);
        formats.fold(self.standard.output.unwrap_or(self.declared), Format::narrower)
    }

    /// The unit roundoff that it is held to.
    fn unit(&self) -> f64 {
        /// Storing each factor in a narrow format costs a roundoff of that, and not thirty.
        const STORING: f64 = 4.0 / THRESHOLD;
        let Recipe { accumulate, round_inputs, .. } = self.standard;
        let sums = accumulate.unwrap_or(self.declared.accumulator());
        let sums = round_inputs.map_or(sums, |rounding| rounding.format.narrower(sums));
        sums.unit_roundoff().max(STORING * self.stored().unit_roundoff())
    }

    /// The worst of its matrices. `exact` is the reference of a transform.
    fn assess(&self, exact: Option<&Tensor>) -> Result<Assessment> {
        if let Some(exact) = exact {
            return Ok(transforms::assess(&self.outputs[0], exact));
        }
        let ((batch, b), a) = (self.test.system(self.inputs)?, &self.inputs.0[0].1);
        // Vectors become rows, so that each output is a batch of matrices.
        let as_matrices = |x: &Tensor| match x.value_shape() {
            _ if matches!(self.test, NormTest::Solve(_)) => self.test.with_columns(self.inputs, x),
            [.., length] if x.value_shape().len() == batch.len() + 1 => {
                x.with_value_shape(&[&batch[..], &[1, *length]].concat())
            }
            _ => x.clone(),
        };
        let outputs: Vec<Tensor> = self.outputs.iter().map(as_matrices).collect();
        let of_matrix = |index: usize| {
            let (a, own) = (matrix_at(a, &batch, index), |x| matrix_at(x, &batch, index));
            let outputs: Vec<Tensor> = outputs.iter().map(own).collect();
            let found = match self.test {
                NormTest::Solve(tolerance) => {
                    systems::solution(&a, &own(&b), &outputs[0], tolerance)?
                }
                NormTest::Inverse => systems::inverse(&a, &outputs[0], self.unit())?,
                test => factors::assess(test, &a, &outputs, self.unit())?,
            };
            let place = format!(" in matrix {}", shape_text(&unravel(index, &batch)));
            Ok(Assessment { place: if batch.is_empty() { String::new() } else { place }, ..found })
        };
        let all: Vec<Assessment> =
            (0..batch.iter().product()).into_par_iter().map(of_matrix).collect::<Result<_>>()?;
        Ok(all.into_iter().reduce(Assessment::or_worse).unwrap_or_default())
    }

    /// Gives the result its verdict. `measured` is its error, where the exact result is known.
    pub fn diagnose(&self, measured: Option<&Measured>) -> Result<Diagnosis> {
        let statistical = |verdict, [cause, next_step]: [&str; 2]| {
            Diagnosis::new(verdict, Basis::Statistical, cause, next_step)
        };
        if self.outputs.iter().any(Tensor::is_empty) {
            return Ok(Diagnosis::default());
        } else if !self.inputs.tensors().all(norms::is_finite) {
            let words = [
                "an input has a NaN or an infinity, so no norm of the error exists",
                "find where that came from.",
            ];
            return Ok(statistical(Verdict::Undecided, words));
        } else if !self.outputs.iter().all(norms::is_finite) {
            let next_step = "check that the problem has a finite answer: the matrix may be singular, or not positive definite.";
            return Ok(statistical(
                Verdict::Wrong,
                ["it has a NaN or an infinity, and its inputs have none", next_step],
            ));
        }
        let exact = measured.filter(|_| matches!(self.test, NormTest::Fourier(..)));
        let exact = exact.map(|it| it.reference.nearest_f64());
        let (found, unit) = (self.assess(exact.as_ref())?, self.unit());
        let ratio = found.scaled / unit;
        let size = format!(
            "{} is {}{}, a ratio of {} where sound results stay under {THRESHOLD}",
            found.quantity,
            figure(found.error),
            found.place,
            figure(ratio)
        );
        let is_far = measured.is_some_and(|it| it.error.relative_rms.0 > unit.sqrt());
        let diagnosis = match &found.form {
            Some((Verdict::Wrong, [cause, next_step])) => {
                Diagnosis::new(Verdict::Wrong, Basis::Proven, cause, next_step)
            }
            _ if !found.fits(unit) => self.beyond_rounding(&found, size, exact.as_ref())?,
            _ if is_far
                && exact.is_none()
                && let Some(cause) = systems::hidden_by_scaling(self)? =>
            {
                let next_step = "check the solver; if it is sound, equilibrate the matrix first.";
                statistical(Verdict::Wrong, [&cause, next_step])
            }
            Some((verdict, [cause, next_step])) => {
                statistical(*verdict, [&format!("{cause}; {size}"), next_step])
            }
            None if measured.is_some_and(|it| it.error.misrounded == Some(0)) => Diagnosis {
                verdict: Some(Verdict::Exact),
                basis: Some(Basis::Statistical),
                ..Diagnosis::default()
            },
            None => statistical(Verdict::Rounding, [&size, "nothing to fix."]),
        };
        let promised = self.standard.output.unwrap_or(self.declared);
        let diagnosis = super::held_to_format(diagnosis, self.stored(), promised);
        Ok(Diagnosis { normwise_ratio: Some(Real(ratio)), ..diagnosis })
    }

    /// The diagnosis of an error that is too large, which `size` describes.
    fn beyond_rounding(
        &self,
        found: &Assessment,
        size: String,
        exact: Option<&Tensor>,
    ) -> Result<Diagnosis> {
        /// Text with fewer digits than this shows could hide most mistakes.
        const COARSEST_TEXT: f64 = 1e-4;
        let unit = self.unit();
        let named = |verdict, [cause, next_step]: [&str; 2]| {
            let note = format!("As it stands, {size}.");
            Diagnosis::new(verdict, Basis::Statistical, cause, next_step).noting([note])
        };
        let is_within = |printing: f64| found.error <= THRESHOLD * printing;
        let printing = self.numbers().iter().map(printing_error).fold(0.0, f64::max);
        if is_within(printing) {
            let verdict =
                if printing < COARSEST_TEXT { Verdict::Convention } else { Verdict::Undecided };
            return Ok(named(verdict, ["digits lost in printing", advice::PRINTING]));
        } else if self.inputs.tensors().map(printing_error).any(is_within) {
            let cause = "the inputs are known only to their printed digits, which could account for the whole error";
            return Ok(named(Verdict::Undecided, [cause, advice::PRINTED_INPUTS]));
        }
        let narrower = [Format::F32, Format::Tf32, Format::F16, Format::Bf16];
        let mut narrower = narrower
            .into_iter()
            .filter(|it| it.unit_roundoff() > unit && found.fits(it.unit_roundoff()));
        let keep = format!("keep every step, and every constant, in {}.", self.declared);
        let holds =
            |format: &Format| self.numbers().iter().all(|x| x.first_not_held_by(*format).is_none());
        let has_many = self.numbers().iter().any(|x| x.len() >= super::subject::FEW);
        if let Some(format) = narrower.clone().rfind(holds).filter(|_| has_many) {
            let cause = advice::held_by(format);
            return Ok(named(Verdict::ReducedPrecision, [&cause, &keep]));
        }
        let next_narrower = narrower.next();
        if let Some(format) = next_narrower.filter(|_| exact.is_none()) {
            let inputs = self.inputs.map_operands(|x| x.to_format(format));
            if (NormSubject { inputs: &inputs, ..*self }).assess(None)?.fits(unit) {
                return Ok(named(
                    Verdict::ReducedPrecision,
                    [&format!("inputs rounded to {format}"), &keep],
                ));
            }
        }
        if let Some((verdict, [cause, next_step])) = match exact {
            Some(exact) => {
                transforms::mistake(self.test, &self.outputs[0], exact, self.inputs, unit)
            }
            None => self.mistake()?,
        } {
            return Ok(named(verdict, [&cause, &next_step]));
        }
        if let Some(words) = found.instability {
            return Ok(named(Verdict::Unstable, words));
        } else if let Some((verdict, words)) = systems::accurate(self)? {
            return Ok(named(verdict, words));
        }
        let next_step = match self.test {
            NormTest::Solve(None) => {
                "check the solver and its arguments; if it is iterative, declare where it stops with --tolerance."
            }
            NormTest::Solve(_) => {
                "check that the solver converged, and that it tests the residual without a preconditioner."
            }
            _ => "check the routine and its arguments.",
        };
        let note = next_narrower
            .map(|format| format!("An error of this size would be sound in {format}."));
        Ok(Diagnosis::new(Verdict::Wrong, Basis::Statistical, size, next_step).noting(note))
    }

    /// The matrix or the factor that was transposed or conjugated, if that explains the result.
    fn mistake(&self) -> Result<Option<(Verdict, [String; 2])>> {
        const LAYOUT: &str =
            "check for row-major against column-major order, and for a missing conjugate.";
        type Change = (&'static str, fn(&Tensor) -> Tensor);
        let changes: [Change; 3] = [
            ("transpose", Tensor::transposed),
            ("conjugate transpose", adjoint),
            ("conjugate", conjugate),
        ];
        let is_sound = |other: NormSubject| {
            let found = other.assess(None)?;
            Result::Ok(
                found.fits(self.unit()) && found.form.is_none_or(|form| form.0 != Verdict::Wrong),
            )
        };
        let (a, last) = (&self.inputs.0[0].1, self.outputs.len() - 1);
        for (how, change) in changes.into_iter().take(if a.is_complex() { 3 } else { 1 }) {
            let (mut inputs, mut outputs) = (self.inputs.clone(), self.outputs.to_vec());
            (inputs.0[0].1, outputs[last]) = (change(a), change(&outputs[last]));
            let factor = match self.test {
                NormTest::Eigh => Some("the vectors"),
                NormTest::Svd => Some("vh"),
                _ => None,
            };
            let cause = match factor.filter(|_| outputs[last].shape() == self.outputs[last].shape())
            {
                Some(factor) if is_sound(NormSubject { outputs: &outputs, ..*self })? => {
                    format!("it gives the {how} of {factor}")
                }
                _ if inputs.0[0].1.shape() == a.shape()
                    && is_sound(NormSubject { inputs: &inputs, ..*self })? =>
                {
                    format!("it is the result for the {how} of the matrix")
                }
                _ => continue,
            };
            return Ok(Some((Verdict::Wrong, [cause, LAYOUT.into()])));
        }
        Ok(None)
    }

    /// Whether conditioning accounts for its difference from another result, in a sentence.
    /// `are_sound` says that both passed.
    pub fn against(&self, other: &Self, are_sound: bool) -> Result<Option<String>> {
        let all = || self.inputs.tensors().chain(self.outputs).chain(other.outputs);
        Ok(match self.test {
            NormTest::Fourier(..) => None,
            _ if !all().all(norms::is_finite) || all().any(Tensor::is_empty) => None,
            NormTest::Solve(_) | NormTest::Inverse => Some(systems::difference(self, other, are_sound)?),
            _ if are_sound => Some(
                "conditioning and conventions account for their difference, since each is the exact \
                 factorisation of a matrix within rounding of the one given. Signs, phases, pivots and \
                 the bases of equal values are free"
                    .into(),
            ),
            _ => Some("conditioning does not account for their difference, since it never enlarges a backward error".into()),
        })
    }
}
