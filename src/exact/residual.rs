//! Exact residuals of real and complex matrices, and the few steps around them.

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Tensor};

/// The rows and columns of a real or complex matrix.
pub fn sides(matrix: &Tensor) -> [usize; 2] {
    matrix.value_shape().try_into().expect("it is a matrix")
}

/// The matrix whose elements are `change` of their row, column and parts. They must fit its format.
pub fn edited(matrix: &Tensor, change: impl Fn([usize; 2], [f64; 2]) -> [f64; 2]) -> Tensor {
    let (width, parts) = (sides(matrix)[1], 1 + usize::from(matrix.is_complex()));
    let mut values = matrix.to_f64().into_owned();
    for (row, line) in values.chunks_mut((width * parts).max(1)).enumerate() {
        for (column, element) in line.chunks_mut(parts).enumerate() {
            let own = [element[0], element.get(1).copied().unwrap_or(0.0)];
            element.copy_from_slice(&change([row, column], own)[..parts]);
        }
    }
    Tensor::from_values(matrix.shape(), matrix.dtype(), &values).with_complex(matrix.is_complex())
}

/// The complex conjugate.
pub fn conjugate(x: &Tensor) -> Tensor {
    if !x.is_complex() {
        return x.clone();
    }
    let [real, imaginary] = x.parts();
    Tensor::from_parts([real, negated(&imaginary)])
}

/// The conjugate transpose.
pub fn adjoint(x: &Tensor) -> Tensor {
    conjugate(&x.transposed())
}

fn negated(x: &Tensor) -> Tensor {
    x.mapped(x.format().unwrap_or(Format::F64), &|all| all.iter_mut().for_each(|x| *x = -*x))
}

/// The identity matrix, stored as sparse.
pub fn identity(order: usize) -> Tensor {
    Tensor::from_entries(&[order, order], Format::F32, (0..order).map(|at| (at * (order + 1), 1.0)))
}

/// Two real matrices of one shape and format, side by side.
fn beside(left: &Tensor, right: &Tensor) -> Tensor {
    let [rows, columns] = sides(left);
    let shape = [rows, 2 * columns];
    if let Some((a, b)) = left.sparse().zip(right.sparse()) {
        return Tensor::from_sparse(&shape, left.dtype(), sprs::hstack(&[a.view(), b.view()]));
    }
    let [a, b] = [left, right].map(Tensor::to_f64);
    let lines = a.chunks(columns.max(1)).zip(b.chunks(columns.max(1))).flat_map(|(a, b)| [a, b]);
    Tensor::from_values(&shape, left.dtype(), &lines.collect::<Vec<_>>().concat())
}

/// The real matrix of twice the size that acts on interleaved parts as a complex one acts on numbers.
pub fn embedded(matrix: &Tensor) -> Tensor {
    let ([rows, columns], values) = (sides(matrix), matrix.to_f64());
    let mut out = Vec::with_capacity(2 * values.len());
    for line in values.chunks((2 * columns).max(1)) {
        out.extend(line.chunks(2).flat_map(|z| [z[0], -z[1]]));
        out.extend(line.chunks(2).flat_map(|z| [z[1], z[0]]));
    }
    Tensor::from_values(&[2 * rows, 2 * columns], matrix.dtype(), &out)
}

/// `c - a @ b`, computed exactly and then rounded to f64. `a` may be sparse.
pub fn residual(c: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let of_reals = |c: &Tensor, a: Tensor, b: Tensor| {
        let product = Product { c: Some(c.to_dense()), alpha: -1.0, ..Product::new(a, b) };
        Ok(super::product(&product, Format::F64)?.rounded)
    };
    if ![a, b, c].iter().any(|x| x.is_complex()) {
        return of_reals(c, a.clone(), b.clone());
    }
    let ([rows, columns], terms) = (sides(c), sides(b)[0]);
    let flat = |x: &Tensor, rows| {
        x.to_complex().to_row_major().with_complex(false).reshaped(&[rows, 2 * columns])
    };
    let (left, right) = match a.is_complex() {
        false => (a.clone(), flat(b, terms)),
        true => {
            // The imaginary part of a meets i times b.
            let ([a_real, a_imaginary], [b_real, b_imaginary]) = (a.parts(), b.parts());
            let turned = Tensor::from_parts([negated(&b_imaginary), b_real]);
            let both = [flat(b, terms).to_f64(), flat(&turned, terms).to_f64()].concat();
            let right = Tensor::from_values(&[2 * terms, 2 * columns], turned.dtype(), &both);
            (beside(&a_real, &a_imaginary), right)
        }
    };
    let flat: Result<Tensor> = of_reals(&flat(c, rows), left, right);
    Ok(flat?.reshaped(&[rows, columns, 2]).with_complex(true))
}
