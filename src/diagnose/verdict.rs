//! From a result to its verdict: gathers candidates, and has them decided. The candidates that any
//! kind of operation can have are made here.

use crate::error::Result;
use crate::measure;
use crate::number::Real;
use crate::op::Form;

use super::decision::{Candidate, Support};
use super::fit::Fit;
use super::matching::ReplayMatch;
use super::subject::{Origin, Subject};
use super::{Basis, Cause, Diagnosis, Verdict, advice, stability};

/// What is known of a result's accuracy, given that its arithmetic is legal.
#[derive(Default)]
pub struct Accuracy {
    /// Why it is unstable, in a sentence.
    pub instability: Option<String>,
    /// The largest error that any sound result could have.
    pub largest: f64,
    /// The tolerance of a typical element.
    pub typical: Option<f64>,
}

/// The diagnosis of arithmetic that is legal. `remedy` is the way to a sounder formula.
pub fn legal(
    subject: &Subject,
    accuracy: Accuracy,
    basis: Basis,
    cause: Cause,
    remedy: Option<&str>,
) -> Diagnosis {
    if let Some(why) = accuracy.instability {
        let has_formula = cause.recipe.as_ref().is_some_and(|recipe| recipe.formula.is_some());
        let next_step = remedy.unwrap_or_else(|| match has_formula {
            true => advice::FORMULA,
            false if stability::overflows_needlessly(subject) => advice::OVERFLOW,
            false => advice::UNSTABLE,
        });
        return Diagnosis::new(Verdict::Unstable, basis, cause, next_step).noting([why]);
    }
    let next_step = match stability::loses_half_the_digits(subject) {
        true => advice::ILL_CONDITIONED.into(),
        false => advice::tolerance(accuracy.largest.max(2.0 * subject.main().error.max_abs.0)),
    };
    let smallest_visible_fault = accuracy.typical.filter(|_| basis == Basis::Statistical).map(Real);
    Diagnosis {
        smallest_visible_fault,
        ..Diagnosis::new(Verdict::Rounding, basis, cause, next_step)
    }
}

/// The diagnosis that a recipe implies.
pub fn replayed(
    subject: &Subject,
    found: &ReplayMatch,
    accuracy: impl FnOnce() -> Result<Accuracy>,
) -> Result<Diagnosis> {
    let (narrow, cause) = (found.undeclared_format(subject), found.cause(subject));
    // A witness proves that such arithmetic suffices, but not that it was used.
    let is_proven = found.matched == 1.0 && (found.decisive || narrow.is_none());
    let basis = if is_proven { Basis::Proven } else { Basis::Statistical };
    if let Some(format) = narrow {
        let next_step = match found.recipe.rounding {
            Some(_) if format == subject.output() => advice::DIRECTED.into(),
            _ => {
                advice::for_narrow(subject, format, subject.input_rounding(&found.recipe).is_some())
            }
        };
        return Ok(Diagnosis::new(Verdict::ReducedPrecision, basis, cause, next_step));
    }
    Ok(match found.conventions(subject)? {
        // What a convention loses is not the algorithm's doing, but an overflow without it is.
        Some(conventions) if !found.overflows_anyway(subject)? => {
            Diagnosis::new(Verdict::Convention, basis, cause, advice::for_conventions(&conventions))
        }
        _ => legal(subject, accuracy()?, basis, cause, None),
    })
}

/// The candidate that some elements are simply wrong, with the mistake if one fits them.
pub fn wrong(subject: &Subject, fit: &Fit, mistake: Option<[String; 2]>) -> Candidate {
    let basis = if fit.proven { Basis::Proven } else { Basis::Statistical };
    let device = matches!(subject.origin, Origin::Intended(_))
        .then(|| "It does not follow its recipe.".into());
    let place = locate(subject, fit) + &failing_inputs(subject, fit).unwrap_or_default();
    let (cause, next_step, support) = match mistake {
        Some([summary, next_step]) => {
            (format!("{summary}; {place}"), next_step, Support::Significant)
        }
        None => (place, advice::UNEXPLAINED.into(), Support::Default),
    };
    Diagnosis::new(Verdict::Wrong, basis, cause, next_step).noting(device).by(support)
}

/// How many outliers there are, and where.
fn locate(subject: &Subject, fit: &Fit) -> String {
    let (own, support) = (&subject.main().result, subject.support);
    let result = &support.map_or_else(|| own.clone(), |support| support.unpack(own));
    let is_complex = subject.graph().is_some_and(|graph| graph.is_complex());
    let shape = &result.shape()[..result.shape().len() - usize::from(is_complex)];
    let either: Option<Vec<bool>> =
        is_complex.then(|| fit.marks().chunks(2).map(|parts| parts[0] | parts[1]).collect());
    let count = either.as_ref().map_or(fit.count(), |all| all.iter().filter(|&&is| is).count());
    let len: usize = shape.iter().product();
    if len == 1 {
        return "the result is beyond rounding".into();
    }
    let mark = |start: usize, out: &mut [bool]| {
        out.copy_from_slice(&either.as_deref().unwrap_or_else(|| fit.marks())[start..][..out.len()])
    };
    let location = match support {
        Some(support) => {
            let indices: Vec<usize> = fit.outliers().map(|at| support.index(at)).collect();
            measure::locate_at(&indices, result)
        }
        None => measure::locate(shape, &mark, Some(result).filter(|_| !is_complex)),
    };
    let place = location.map_or(String::new(), |location| {
        let is_most = !location.patterned && len >= 100 && (len / 10 * 9..len).contains(&count);
        format!(", {}", if is_most { "nearly everywhere" } else { &location.place })
    });
    format!(
        "{count} of {len} elements {} beyond rounding{place}",
        if count == 1 { "is" } else { "are" }
    )
}

/// `: every x above 88.7`, where one input's value tells the outliers from all the rest.
fn failing_inputs(subject: &Subject, fit: &Fit) -> Option<String> {
    /// Fewer outliers lie at one end of an input's range by chance.
    const LEAST: usize = 3;
    let result = &subject.main().result;
    if matches!(subject.form(), Form::Product(_)) || !(LEAST..result.len()).contains(&fit.count()) {
        return None;
    }
    let alike =
        subject.inputs.0.iter().filter(|(_, x)| {
            x.shape() == result.shape() && x.sparse().is_none() && !x.is_complex()
        });
    alike.into_iter().find_map(|(input, x)| {
        // The least and greatest value and magnitude, among the others and among the outliers.
        let mut ranges = [[[f64::INFINITY, f64::NEG_INFINITY]; 2]; 2];
        let mut values = vec![0.0; crate::tensor::CHUNK.min(x.len())];
        for (start, marks) in (0..).step_by(values.len()).zip(fit.marks().chunks(values.len())) {
            x.read_f64(start, &mut values[..marks.len()]);
            for (&x, &mark) in values.iter().zip(marks) {
                for (range, x) in ranges[usize::from(mark)].iter_mut().zip([x, x.abs()]) {
                    *range = [range[0].min(x), range[1].max(x)];
                }
            }
        }
        let names = [input.name.to_string(), format!("|{}|", input.name)];
        names.iter().zip(ranges[0].iter().zip(ranges[1])).find_map(|(name, (good, bad))| {
            let (side, gap) = match () {
                () if bad[0] > good[1] => ("above", [good[1], bad[0]]),
                () if bad[1] < good[0] => ("below", [bad[1], good[0]]),
                () => return None,
            };
            let rounded =
                |digits| format!("{:.digits$e}", gap[0].midpoint(gap[1])).parse::<f64>().ok();
            let edge = (1..17).filter_map(rounded).find(|edge| gap[0] < *edge && *edge < gap[1])?;
            Some(format!(": every {name} {side} {edge:?}"))
        })
    })
}
