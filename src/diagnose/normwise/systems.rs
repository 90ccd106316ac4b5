//! The backward error of a solution or an inverse, and what the condition number makes of it.

use crate::diagnose::Verdict;
use crate::error::Result;
use crate::exact::linear::Factored;
use crate::exact::residual::{adjoint, identity, residual, sides};
use crate::exact::wide::largest;
use crate::number::Format;
use crate::op::{NormTest, matrix_at};
use crate::tensor::Tensor;

use super::norms::{column_lengths, column_sums, moduli, one_norm, relative};
use super::{Assessment, NormSubject, THRESHOLD, figure};

/// How far the errors of two sound solvers lie apart.
const SCATTER: f64 = 100.0;

/// LAPACK's test has no scale, as it is run on small matrices. Past order 200, sound ratios grow with
/// about the square root of the order, or of the fill-in of a sparse matrix.
pub fn scale(a: &Tensor) -> f64 {
    /// What sparse factorisations of a million rows were seen to need.
    const MOST_IF_SPARSE: f64 = 4.0;
    let scale = (sides(a)[0] as f64 / 200.0).sqrt().max(1.0);
    if a.parts()[0].sparse().is_some() { scale.min(MOST_IF_SPARSE) } else { scale }
}

/// The worst column's `norm(b - a @ x) / (norm(a) * norm(x))`.
pub fn solution(a: &Tensor, b: &Tensor, x: &Tensor, tolerance: Option<f64>) -> Result<Assessment> {
    let (rest, size) = (residual(b, a, x)?, one_norm(a));
    let errors = column_sums(&rest).into_iter().zip(column_sums(x));
    let errors = errors.map(|(rest, own)| relative(relative(rest, size), own));
    let Some(tolerance) = tolerance else {
        return Ok(Assessment::new(
            "the backward error",
            largest(&errors.collect::<Vec<_>>()),
            scale(a),
        ));
    };
    // Only the share of the residual that is past the tolerance is left to rounding.
    let past = column_lengths(&rest).into_iter().zip(column_lengths(b));
    let past = past.map(|(rest, given)| relative((rest - tolerance * given).max(0.0), rest));
    let errors: Vec<f64> = errors
        .zip(past)
        .map(|(error, past)| if past == 0.0 { 0.0 } else { error * past })
        .collect();
    Ok(Assessment::new("the backward error beyond the tolerance", largest(&errors), scale(a)))
}

/// An inverse is sound if it has a small residual on one side. No algorithm promises both.
pub fn inverse(a: &Tensor, x: &Tensor, unit: f64) -> Result<Assessment> {
    let on_side = |left, right| {
        let rest = one_norm(&residual(&identity(sides(a)[0]), left, right)?);
        let error = relative(relative(rest, one_norm(a)), one_norm(x));
        Result::Ok(Assessment::new("the residual", error, scale(a)))
    };
    let right = on_side(a, x)?;
    let left = if right.fits(unit) { None } else { Some(on_side(x, a)?) };
    Ok(left.filter(|left| left.scaled < right.scaled).unwrap_or(right))
}

/// `left - right`, rounded to f64.
fn minus(left: &Tensor, right: &Tensor) -> Tensor {
    let gaps: Vec<f64> = left.to_f64().iter().zip(&*right.to_f64()).map(|(a, b)| a - b).collect();
    Tensor::from_stored(left.shape(), Format::F64, gaps).with_complex(left.is_complex())
}

impl NormSubject<'_> {
    /// Each matrix, with its right sides and their solutions.
    fn systems(&self) -> Result<impl Iterator<Item = [Tensor; 3]>> {
        let (batch, b) = self.test.system(self.inputs)?;
        let all =
            [self.inputs.0[0].1.clone(), b, self.test.with_columns(self.inputs, &self.outputs[0])];
        Ok((0..batch.iter().product())
            .map(move |at| all.each_ref().map(|x| matrix_at(x, &batch, at))))
    }
}

/// The largest error of a solution, and that of elimination with this unit roundoff, each relative to
/// the largest element.
fn forward_errors([a, b, x]: &[Tensor; 3], unit: f64) -> Result<Option<[f64; 2]>> {
    Ok(Factored::new(a, x.is_complex())?.solve(b, Format::F64)?.map(|exact| {
        let truths: Vec<f64> = exact.values.iter().map(|it| it.high).collect();
        let gaps: Vec<f64> = x.to_f64().iter().zip(&truths).map(|(x, truth)| x - truth).collect();
        let sound = exact.unrefined_error * unit / Format::F64.unit_roundoff();
        [relative(largest(&gaps), largest(&truths)), sound]
    }))
}

/// The verdict on a result whose residual is large, if it is as near the exact one as elimination's.
pub fn accurate(subject: &NormSubject) -> Result<Option<(Verdict, [&'static str; 2])>> {
    /// The largest inverse whose reference takes seconds.
    const MOST_ORDER: usize = 1024;
    let (test, unit) = (subject.test, subject.unit());
    if !matches!(test, NormTest::Solve(None) | NormTest::Inverse) {
        return Ok(None);
    }
    for system in subject.systems()? {
        let [a, b, x] = &system;
        let (found, is_tried) = match test {
            NormTest::Inverse => (
                inverse(a, x, unit)?,
                sides(a)[0] <= MOST_ORDER && x.to_f64() == adjoint(x).to_f64(),
            ),
            _ => (solution(a, b, x, None)?, test.is_quick_to_solve(subject.inputs)),
        };
        // Where elimination keeps no digit, anything would be as near.
        let is_near = |[own, sound]: [f64; 2]| own <= SCATTER * sound && own < 0.1;
        if !(found.fits(unit) || is_tried && forward_errors(&system, unit)?.is_some_and(is_near)) {
            return Ok(None);
        }
    }
    Ok(Some(match test {
        NormTest::Inverse => (
            Verdict::Rounding,
            [
                "it is as near the inverse as elimination's, and mirroring one triangle enlarges its residual",
                "nothing to fix.",
            ],
        ),
        _ => (
            Verdict::Unstable,
            [
                "it is as near the solution as a stable solver's, but its residual is large, as when an inverse is multiplied out",
                "factor and substitute, as `solve` does, or add a step of iterative refinement.",
            ],
        ),
    }))
}

/// Oettli and Prager's backward error, the largest `abs(b - a @ x) / (abs(a) @ abs(x) + abs(b))`,
/// which no scaling of rows or columns changes.
fn componentwise([a, b, x]: &[Tensor; 3]) -> Result<f64> {
    let sizes = |x: &Tensor, sign: f64| {
        let values: Vec<f64> = moduli(x).iter().map(|size| sign * size).collect();
        Tensor::from_stored(x.value_shape(), Format::F64, values)
    };
    let terms = residual(&sizes(b, 1.0), &sizes(a, 1.0), &sizes(x, -1.0))?;
    let errors = moduli(&residual(b, a, x)?).into_iter().zip(terms.to_f64().into_owned());
    Ok(largest(&errors.map(|(rest, terms)| relative(rest, terms)).collect::<Vec<_>>()))
}

/// The cause, if bad scaling hides from the norms that a solution has lost half its digits where
/// elimination keeps them.
pub fn hidden_by_scaling(subject: &NormSubject) -> Result<Option<String>> {
    let unit = subject.unit();
    let tolerance = if let NormTest::Solve(tolerance) = subject.test { tolerance } else { None };
    for system in subject.systems()? {
        let [a, b, x] = &system;
        let is_declared = tolerance.is_some() && solution(a, b, x, tolerance)?.error == 0.0;
        if !is_declared
            && componentwise(&system)? > unit.sqrt()
            && let Some([own, sound]) = forward_errors(&system, unit)?
            && own > unit.sqrt().max(SCATTER * sound)
        {
            return Ok(Some(format!(
                "its relative error is {}, where elimination's is about {}; only the scaling of the \
                 matrix makes its residual look small",
                figure(own),
                figure(sound.max(unit))
            )));
        }
    }
    Ok(None)
}

/// Whether the condition number accounts for the largest difference between two results.
pub fn difference(left: &NormSubject, right: &NormSubject, are_sound: bool) -> Result<String> {
    let mut worst = (-1.0, None);
    for ([a, _, x], [_, _, y]) in left.systems()?.zip(right.systems()?) {
        let gap = minus(&x, &y);
        let size = relative(one_norm(&gap), one_norm(&x).max(one_norm(&y)));
        worst = if size > worst.0 { (size, Some([a, gap])) } else { worst };
    }
    let (size, [a, gap]) = (worst.0, worst.1.expect("there is a matrix"));
    // The difference itself shows a direction that the matrix shrinks.
    let zeros = Tensor::from_values(&[], Format::F64, &[0.0]).broadcast_to(gap.value_shape());
    let shown = relative(one_norm(&gap), one_norm(&residual(&zeros, &a, &gap)?));
    let is_estimated = left.test.is_quick_to_solve(left.inputs) || sides(&a)[0] <= 1024;
    let estimate = is_estimated.then(|| Factored::new(&a, a.is_complex())).transpose()?;
    let condition = one_norm(&a) * estimate.map_or(shown, |it| it.inverse_norm().max(shown));
    let tolerance = if let NormTest::Solve(Some(tolerance)) = left.test { tolerance } else { 0.0 };
    let allowed =
        condition * (THRESHOLD * scale(&a) * (left.unit() + right.unit()) + 2.0 * tolerance);
    let facts = format!(
        "They differ by {} of their norm, and a condition number of {} {} lets sound results differ by {}",
        figure(size),
        if is_estimated { "about" } else { "at least" },
        figure(condition),
        if allowed < 1.0 { figure(allowed) } else { "any amount".into() },
    );
    Ok(match (are_sound, size <= allowed) {
        (true, _) => format!("the condition number accounts for their difference. {facts}"),
        (false, true) => format!(
            "the condition number does not account for their difference. {facts}, but only in directions that \
             leave the residual small"
        ),
        (false, false) => {
            format!("the condition number does not account for their difference. {facts}")
        }
    })
}
