//! The backward error and the form of a factorisation.

use crate::diagnose::{Verdict, advice};
use crate::error::Result;
use crate::exact::residual::{adjoint, edited, identity, residual, sides};
use crate::exact::wide::largest;
use crate::measure::modulus;
use crate::number::Format;
use crate::op::NormTest;
use crate::tensor::Tensor;

use super::norms::{column_lengths, euclidean, frobenius, moduli, relative};
use super::{Assessment, THRESHOLD, systems};

const BACKWARD: &str = "the backward error";

/// The first rows and columns.
fn corner(x: &Tensor, [rows, columns]: [usize; 2]) -> Tensor {
    x.map_parts(|part| part.sliced(0, 0..rows).sliced(1, 0..columns))
}

/// The elements on and below the diagonal.
fn lower(x: &Tensor) -> Tensor {
    edited(x, |[row, column], z| if column <= row { z } else { [0.0; 2] })
}

fn are_equal(left: &Tensor, right: &Tensor) -> bool {
    left.to_f64() == right.to_f64()
}

fn is_lower(x: &Tensor) -> bool {
    are_equal(x, &lower(x))
}

/// The Hermitian matrix that LAPACK reads from the lower triangle.
fn mirrored(x: &Tensor) -> Tensor {
    let (upper, parts, order) = (adjoint(x), 1 + usize::from(x.is_complex()), sides(x)[0]);
    let upper = upper.to_f64();
    edited(x, |[row, column], z| match (row * order + column) * parts {
        at if column > row => [upper[at], upper[at + parts - 1]],
        _ => [z[0], if column == row { 0.0 } else { z[1] }],
    })
}

/// `norm(a - left @ right) / norm(a)`, with each column in its own unit, and with `rows` each row too.
/// Elimination and reflections err alike however the columns are scaled, so none may hide another.
fn backward(a: &Tensor, [left, right]: [&Tensor; 2], units: &[f64], rows: bool) -> Result<f64> {
    let balanced = |x: &Tensor| {
        let in_unit = |(at, size): (usize, f64)| {
            let row = if rows { units[at / units.len()] } else { 1.0 };
            size / units[at % units.len()] / row
        };
        euclidean(&moduli(x).into_iter().enumerate().map(in_unit).collect::<Vec<_>>())
    };
    Ok(relative(balanced(&residual(a, left, right)?), balanced(a)))
}

/// Sizes of columns, raised to where underflow no longer shows in their errors.
fn floored(a: &Tensor, sizes: impl IntoIterator<Item = f64>) -> impl Iterator<Item = f64> {
    let format = a.format().unwrap_or(Format::F64);
    sizes.into_iter().map(move |size| size.max(format.min_normal() / format.epsilon().sqrt()))
}

/// The backward error of two factors, by columns.
fn by_columns(a: &Tensor, left: &Tensor, right: &Tensor) -> Result<f64> {
    backward(a, [left, right], &floored(a, column_lengths(a)).collect::<Vec<_>>(), false)
}

/// Each column times its own factor, exactly, as the sum of two matrices.
fn scaled(x: &Tensor, factors: &[f64]) -> [Tensor; 2] {
    let x = x.to_format(Format::F64);
    let rest = |x: f64, factor: f64| x.mul_add(factor, -(x * factor));
    [
        edited(&x, |[_, column], z| z.map(|x| x * factors[column])),
        edited(&x, |[_, column], z| z.map(|x| rest(x, factors[column]))),
    ]
}

/// `norm(a @ vectors - vectors * values) / norm(a)`.
fn eigen_residual(a: &Tensor, values: &[f64], vectors: &Tensor) -> Result<f64> {
    let [high, low] = scaled(vectors, values);
    let rest = residual(&high, a, vectors)?;
    let rest: Vec<f64> = rest.to_f64().iter().zip(&*low.to_f64()).map(|(a, b)| a + b).collect();
    Ok(relative(euclidean(&rest), frobenius(a)))
}

/// `norm(a - u * s @ vh) / norm(a)`.
fn singular_residual(a: &Tensor, u: &Tensor, s: &[f64], vh: &Tensor) -> Result<f64> {
    let [high, low] = scaled(u, s);
    let mut rest = residual(a, &high, vh)?;
    if frobenius(&low) > 0.0 {
        rest = residual(&rest, &low, vh)?;
    }
    Ok(relative(frobenius(&rest), frobenius(a)))
}

/// How far the columns are from orthonormal, for each of them.
fn orthogonality(q: &Tensor, quantity: &'static str, scale: f64, unit: f64) -> Result<Assessment> {
    let count = sides(q)[1];
    let rest = residual(&identity(count), &adjoint(q), q)?;
    let lengths: Vec<f64> = moduli(&rest).into_iter().step_by(count + 1).collect();
    let instability = (largest(&lengths) <= THRESHOLD * scale * unit).then_some([
        "the vectors have unit length but have lost their orthogonality, as they do in Gram-Schmidt",
        "use Householder reflections, or orthogonalise twice.",
    ]);
    Ok(Assessment {
        instability,
        ..Assessment::new(quantity, frobenius(&rest) / (count as f64).sqrt(), scale)
    })
}

/// The worst of a backward error and of the orthogonality of some factors. An instability of those
/// explains nothing where the backward error is large too.
fn with_bases(
    found: Assessment,
    bases: &[(&Tensor, &'static str)],
    scale: f64,
    unit: f64,
) -> Result<Assessment> {
    let is_sound = found.fits(unit);
    bases.iter().try_fold(found, |found, (basis, quantity)| {
        let own = orthogonality(basis, quantity, scale, unit)?;
        Ok(found.or_worse(Assessment { instability: own.instability.filter(|_| is_sound), ..own }))
    })
}

/// Whether its elements take only a handful of values.
fn has_few_values(a: &Tensor) -> bool {
    let mut seen = std::collections::HashSet::new();
    moduli(a).iter().all(|size| {
        seen.insert(size.to_bits());
        seen.len() <= crate::diagnose::subject::FEW
    })
}

/// Assesses the factors of one matrix, with vectors given as single rows.
pub fn assess(test: NormTest, a: &Tensor, factors: &[Tensor], unit: f64) -> Result<Assessment> {
    let [m, n] = sides(a);
    // Sound errors grow with about this. The factors before it are measured: see docs/solvers.md.
    let growth = (m.max(n) as f64).sqrt();
    // Equal elements round alike, so their errors add up instead of cancelling.
    let growth = if has_few_values(a) { growth } else { growth.sqrt() };
    let in_order = |found: Assessment, values: &[f64], sign: f64| match values
        .is_sorted_by(|a, b| sign * a <= sign * b)
    {
        true => found,
        false => found.with_form(
            Verdict::Convention,
            ["the values are in another order", "sort them, and their vectors with them."],
        ),
    };
    Ok(match (test, factors) {
        (NormTest::Cholesky(true), [u]) => cholesky(&adjoint(a), &adjoint(u), unit)?,
        (NormTest::Cholesky(false), [l]) => cholesky(a, l, unit)?,
        (NormTest::Lu, [p, l, u]) => lu(a, [p, l, u], unit)?,
        (NormTest::Qr, [q, r]) => {
            let (k, scale) = (m.min(n), 2.0 * growth);
            let found = Assessment::new(
                BACKWARD,
                by_columns(a, &corner(q, [m, k]), &corner(r, [k, n]))?,
                scale,
            );
            let found =
                with_bases(found, &[(q, "the departure of q from orthogonality")], scale, unit)?;
            match is_lower(&r.transposed()) {
                true => found,
                false => {
                    found.with_form(Verdict::Wrong, ["r is not upper triangular", advice::FIX])
                }
            }
        }
        (NormTest::Eigh, [values, vectors]) => {
            let (values, scale) = (values.to_f64(), 3.0 * growth);
            let of = |a: &Tensor| eigen_residual(&mirrored(a), &values, vectors);
            let mut found = Assessment::new(BACKWARD, of(a)?, scale);
            if !found.fits(unit) && !are_equal(a, &adjoint(a)) {
                let words = [
                    "it reads the upper triangle of a matrix that is not Hermitian",
                    "make the matrix Hermitian.",
                ];
                let other = Assessment::new(BACKWARD, of(&adjoint(a))?, scale);
                found = if other.fits(unit) {
                    other.with_form(Verdict::Convention, words)
                } else {
                    found
                };
            }
            let bases = [(vectors, "the departure of the vectors from orthogonality")];
            // SciPy's default, MRRR, keeps vectors orthogonal only to a thousand roundoffs or so.
            in_order(with_bases(found, &bases, 60.0 * growth, unit)?, &values, 1.0)
        }
        (NormTest::Svd, [u, s, vh]) => {
            let (values, scale) = (s.to_f64(), 6.0 * growth);
            let error = singular_residual(
                a,
                &corner(u, [m, values.len()]),
                &values,
                &corner(vh, [values.len(), n]),
            )?;
            let bases = [
                (u, "the departure of u from orthogonality"),
                (&adjoint(vh), "the departure of vh from orthogonality"),
            ];
            let found = in_order(
                with_bases(Assessment::new(BACKWARD, error, scale), &bases, scale, unit)?,
                &values,
                -1.0,
            );
            match values.iter().all(|&x| x >= 0.0) {
                true => found,
                false => {
                    found.with_form(Verdict::Wrong, ["a singular value is negative", advice::FIX])
                }
            }
        }
        _ => unreachable!("every output was given"),
    })
}

fn cholesky(a: &Tensor, given: &Tensor, unit: f64) -> Result<Assessment> {
    let diagonal = moduli(a).into_iter().step_by(sides(a)[0] + 1);
    let units: Vec<f64> = floored(a, diagonal).map(f64::sqrt).collect();
    let of = |l: &Tensor| {
        Result::Ok(Assessment::new(
            BACKWARD,
            backward(&mirrored(a), [l, &adjoint(l)], &units, true)?,
            systems::scale(a),
        ))
    };
    let found = of(&lower(given))?;
    let above = |x: &Tensor| edited(x, |[row, column], z| if column > row { z } else { [0.0; 2] });
    Ok(if is_lower(given) {
        found
    } else if is_lower(&given.transposed()) && of(&adjoint(given))?.fits(unit) {
        let next_step = "NumPy and PyTorch give the lower factor, and SciPy and MATLAB the upper: declare which with --upper.";
        found.with_form(Verdict::Wrong, ["it is the factor in the other triangle", next_step])
    } else if are_equal(&above(given), &above(a)) {
        let cause = "the other triangle still holds the matrix, as LAPACK leaves it";
        found.with_form(
            Verdict::Convention,
            [cause, "set that triangle to zero before using the factor whole."],
        )
    } else {
        found.with_form(Verdict::Wrong, ["the factor is not triangular", advice::FIX])
    })
}

/// For each row of a permutation matrix the column of its 1, or else the vector that lists them.
fn permutation(p: &Tensor, order: usize) -> Option<Vec<usize>> {
    let values = p.to_f64();
    let is_list = values.len() == order && (order > 1 || values[0] == 0.0);
    let ones = (0..values.len()).filter(|&at| values[at] != 0.0);
    let listed: Vec<f64> = match is_list {
        true => values.to_vec(),
        false => ones
            .enumerate()
            .map(
                |(row, at)| if values[at] == 1.0 { at as f64 - (row * order) as f64 } else { -1.0 },
            )
            .collect(),
    };
    // Fortran and MATLAB count from 1.
    let first = if is_list && !listed.contains(&0.0) { 1.0 } else { 0.0 };
    let mut sorted: Vec<f64> = listed.iter().map(|at| at - first).collect();
    sorted.sort_by(f64::total_cmp);
    let is_permutation = sorted.into_iter().eq((0..order).map(|at| at as f64));
    is_permutation.then(|| listed.iter().map(|at| (at - first) as usize).collect())
}

fn lu(a: &Tensor, [p, l, u]: [&Tensor; 3], unit: f64) -> Result<Assessment> {
    let [m, n] = sides(a);
    let Some(rows) = permutation(p, m) else {
        let next_step = "give a permutation matrix, or the list of its columns; LAPACK's pivots are a list of swaps.";
        return Ok(
            Assessment::default().with_form(Verdict::Wrong, ["p is not a permutation", next_step])
        );
    };
    // The elements of u grow with about the square root of the order.
    let scale = ((m.min(n) as f64).sqrt() / 3.0).max(1.0);
    let picked = |x: &Tensor| {
        let (values, width) = (x.to_f64(), x.len() / m);
        let lines: Vec<&[f64]> = rows.iter().map(|row| &values[row * width..][..width]).collect();
        Tensor::from_values(x.shape(), x.dtype(), &lines.concat()).with_complex(x.is_complex())
    };
    let mut found = Assessment::new(BACKWARD, by_columns(a, &picked(l), u)?, scale);
    if !found.fits(unit) {
        let other = Assessment::new(BACKWARD, by_columns(&picked(a), l, u)?, scale);
        let words = [
            "it has p @ x = l @ u, not x = p @ l @ u",
            "transpose p before comparing with SciPy or PyTorch.",
        ];
        found = if other.scaled < found.scaled {
            other.with_form(Verdict::Convention, words)
        } else {
            found
        };
    }
    // Elimination errs by roundoffs of |l| @ |u|, which the factors' norms bound.
    let growth = frobenius(l) * frobenius(u) / frobenius(a) / (m.min(n) as f64);
    found.instability = (found.scaled <= THRESHOLD * unit * growth).then_some([
        "the factors are far larger than the matrix, as they are without pivoting",
        "pivot on the largest element.",
    ]);
    let has_ones = |x: &Tensor| {
        are_equal(x, &edited(x, |[row, column], z| if row == column { [1.0, 0.0] } else { z }))
    };
    Ok(match () {
        () if !is_lower(l) || !is_lower(&u.transposed()) => {
            found.with_form(Verdict::Wrong, ["a factor is not triangular", advice::FIX])
        }
        () if has_ones(l) => found,
        () => found.with_form(
            Verdict::Convention,
            ["the diagonal of l is not all ones", "move it into u before comparing."],
        ),
    })
}

/// The output by which two results are set side by side, with what is free to differ taken out.
pub fn comparable(test: NormTest, outputs: &[Tensor]) -> Tensor {
    match (test, outputs) {
        (NormTest::Lu, [_, _, chosen]) | (NormTest::Svd, [_, chosen, _]) => chosen.clone(),
        (NormTest::Qr, [_, r]) => {
            // Each row has a free sign or phase, and r may be padded with rows of zeros.
            let (axis, shape) = (r.value_shape().len() - 2, r.value_shape());
            let [real, imaginary] =
                r.parts().map(|it| it.sliced(axis, 0..shape[axis].min(shape[axis + 1])));
            let format = r.format().unwrap_or(Format::F64);
            let parts = [&real, &imaginary].map(Tensor::to_f64);
            let sizes: Vec<f64> = parts[0]
                .iter()
                .zip(&*parts[1])
                .map(|(a, b)| format.round(modulus(*a, *b)))
                .collect();
            Tensor::from_values(real.shape(), format, &sizes)
        }
        _ => outputs[0].clone(),
    }
}
