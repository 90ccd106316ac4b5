//! Norms of real and complex matrices.

use crate::exact::residual::sides;
use crate::exact::wide::{largest, sum, unit_near};
use crate::measure::modulus;
use crate::tensor::{SparsityPattern, Tensor};

/// Whether it has no NaN and no infinity.
pub fn is_finite(x: &Tensor) -> bool {
    let parts = x.parts();
    match SparsityPattern::of(&parts) {
        Some(_) => parts.iter().flat_map(Tensor::entries).all(|entry| entry.1.is_finite()),
        None => largest(&x.to_f64()).is_finite(),
    }
}

/// The 2-norm of some numbers, without overflow or underflow.
pub fn euclidean(values: &[f64]) -> f64 {
    let unit = unit_near(largest(values));
    let of_chunk =
        |chunk: &[f64]| sum(&chunk.iter().map(|x| (x / unit).powi(2)).collect::<Vec<_>>());
    values.chunks(4096).map(of_chunk).sum::<f64>().sqrt() * unit
}

/// The Frobenius norm.
pub fn frobenius(x: &Tensor) -> f64 {
    euclidean(&x.to_f64())
}

/// The modulus of each element, in row-major order.
pub fn moduli(x: &Tensor) -> Vec<f64> {
    match x.is_complex() {
        true => x.to_f64().chunks(2).map(|z| modulus(z[0], z[1])).collect(),
        false => x.to_f64().iter().map(|x| x.abs()).collect(),
    }
}

/// The 1-norm of each column.
pub fn column_sums(x: &Tensor) -> Vec<f64> {
    let (parts, mut sums) = (x.parts(), vec![0.0; sides(x)[1]]);
    if let Some(stored) = SparsityPattern::of(&parts) {
        let sizes = moduli(&x.map_parts(|part| stored.pack(part)));
        stored
            .places(0..stored.count())
            .zip(sizes)
            .for_each(|((_, column), size)| sums[column] += size);
        return sums;
    }
    for line in moduli(x).chunks(sums.len()) {
        sums.iter_mut().zip(line).for_each(|(sum, size)| *sum += size);
    }
    sums
}

/// The 2-norm of each column.
pub fn column_lengths(x: &Tensor) -> Vec<f64> {
    moduli(&x.transposed()).chunks(sides(x)[0]).map(euclidean).collect()
}

/// The matrix's 1-norm.
pub fn one_norm(x: &Tensor) -> f64 {
    largest(&column_sums(x))
}

/// `error / size`, where no error in nothing is none.
pub fn relative(error: f64, size: f64) -> f64 {
    match (error, size) {
        (0.0, _) => 0.0,
        (_, f64::INFINITY) => f64::INFINITY,
        _ => error / size,
    }
}
