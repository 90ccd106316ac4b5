//! The norm-wise error of a Fourier transform, and its usual mistakes.

use crate::diagnose::Verdict;
use crate::exact::wide::{largest, unit_near};
use crate::number::Format;
use crate::op::{Inputs, NormTest, Transform};
use crate::tensor::{Tensor, shape_text, unravel};

use super::Assessment;
use super::norms::{euclidean, relative};

fn of_row(result: &[f64], exact: &[f64]) -> Assessment {
    // Each stage adds an independent error. Those of real libraries come to 1 to 9 roundoffs.
    let scale = (f64::from(result.len().ilog2()).sqrt() / 2.0).max(1.0);
    let gaps: Vec<f64> = result.iter().zip(exact).map(|(x, y)| x - y).collect();
    Assessment::new("the norm-wise error", relative(euclidean(&gaps), euclidean(exact)), scale)
}

/// The numbers in one row of a complex tensor.
fn width(x: &Tensor) -> usize {
    2 * Tensor::folded(x.value_shape()).1
}

/// The worst row, and its number.
fn worst(result: &[f64], exact: &[f64], width: usize) -> (usize, Assessment) {
    let rows = result.chunks(width).zip(exact.chunks(width)).map(|(x, y)| of_row(x, y));
    rows.enumerate().max_by(|a, b| a.1.scaled.total_cmp(&b.1.scaled)).unwrap_or_default()
}

pub fn assess(result: &Tensor, exact: &Tensor) -> Assessment {
    let (row, found) = worst(&result.to_f64(), &exact.to_f64(), width(result));
    match result.value_shape() {
        [_] => found,
        shape => {
            let place = format!(" in row {}", shape_text(&unravel(row, &shape[..shape.len() - 1])));
            Assessment { place, ..found }
        }
    }
}

/// The sign, order, scale or precision that explains every row, and what to do about it.
pub fn mistake(
    test: NormTest,
    result: &Tensor,
    exact: &Tensor,
    inputs: &Inputs,
    unit: f64,
) -> Option<(Verdict, [String; 2])> {
    const SIGN: &str = "the exponent has the wrong sign";
    let (values, exact, count) = (result.to_f64(), exact.to_f64(), width(result) / 2);
    let is_half = matches!(test, NormTest::Fourier(Transform::Half, _));
    let length = Tensor::folded(inputs["x"].value_shape()).1 as f64;
    let reversed =
        |k: usize| k.reverse_bits().checked_shr(usize::BITS - count.ilog2()).unwrap_or(0);
    // Where each term of the result comes from, and the sign of its imaginary part.
    type Source<'a> = (&'a str, &'a dyn Fn(usize) -> usize, f64);
    let sources: [Source; 5] = [
        ("", &|k| k, 1.0),
        (
            SIGN,
            &|k| if is_half { k } else { (count - k) % count },
            if is_half { -1.0 } else { 1.0 },
        ),
        ("it is the conjugate", &|k| k, -1.0),
        (
            "the zero frequency is in the middle, as after fftshift",
            &|k| (k + count.div_ceil(2)) % count,
            1.0,
        ),
        (
            "the terms are in bit-reversed order",
            &|k| if count.is_power_of_two() { reversed(k) } else { k },
            1.0,
        ),
    ];
    for (cause, source, sign) in sources {
        let term = |row: &[f64], k| [row[2 * source(k)], sign * row[2 * source(k) + 1]];
        let moved: Vec<f64> = exact
            .chunks(2 * count)
            .flat_map(|row| (0..count).flat_map(move |k| term(row, k)))
            .collect();
        let size = unit_near(largest(&moved));
        let dot = |other: &[f64]| {
            crate::exact::wide::sum(&Vec::from_iter(
                moved.iter().zip(other).map(|(y, x)| y / size * (x / size)),
            ))
        };
        let fitted = dot(&values) / dot(&moved);
        let named = [
            (1.0, ""),
            (length, "n"),
            (1.0 / length, "1/n"),
            (length.sqrt(), "sqrt(n)"),
            (1.0 / length.sqrt(), "1/sqrt(n)"),
        ];
        let fits = |factor: f64| {
            let scaled: Vec<f64> = moved.iter().map(|y| y * factor).collect();
            factor != 0.0 && worst(&values, &scaled, 2 * count).1.fits(unit)
        };
        let named = named
            .into_iter()
            .find(|(factor, _)| (factor / fitted - 1.0).abs() < 1e-2 && fits(*factor));
        let Some(factor) =
            named.map(|it| it.1.into()).or_else(|| fits(fitted).then(|| format!("{fitted:.9}")))
        else {
            continue;
        };
        let scale = (!factor.is_empty()).then(|| format!("it is {factor} times what it should be"));
        let next_step = match cause {
            "" => {
                "FFTW and cuFFT never divide by n. Scale the result, or declare the scaling with --norm."
            }
            SIGN => {
                "the forward transform has exp(-2 pi i j k / n), and the inverse the other sign."
            }
            _ => "check the order and the signs of the terms.",
        };
        let parts: Vec<String> =
            Some(cause.into()).filter(|_| !cause.is_empty()).into_iter().chain(scale).collect();
        return Some((Verdict::Wrong, [parts.join(", and "), next_step.into()]));
    }
    single_precision(&values, &exact, count, unit)
}

/// The words for errors that are those of f32, in most of the terms.
fn single_precision(
    values: &[f64],
    exact: &[f64],
    count: usize,
    unit: f64,
) -> Option<(Verdict, [String; 2])> {
    let single = Format::F32.unit_roundoff();
    let (row, found) = worst(values, exact, 2 * count);
    let [values, exact] = [values, exact].map(|all| &all[2 * count * row..][..2 * count]);
    let usual = euclidean(exact) / (count as f64).sqrt();
    let is_off = |(x, y): (&[f64], &[f64])| {
        euclidean(&[x[0] - y[0], x[1] - y[1]]) > 1000.0 * unit * usual.max(euclidean(y))
    };
    let are_off: Vec<bool> = values.chunks(2).zip(exact.chunks(2)).map(is_off).collect();
    let is_spread = 2 * are_off.iter().filter(|&&is| is).count() >= count;
    let is_single = unit < single && found.fits(single) && found.error > single / 100.0;
    // Term 0 is a plain sum, whose twiddle factors are all exactly 1.
    let cause = match are_off[0] {
        false => {
            "single-precision twiddle factors: only the terms that need none are as accurate as f64"
        }
        true => "single-precision twiddle factors or inputs: every term is as accurate as f32",
    };
    let next_step =
        "compute pi, the angles and their sines in f64; in Fortran, look for a literal without d0.";
    (is_single && is_spread).then(|| (Verdict::ReducedPrecision, [cause.into(), next_step.into()]))
}
