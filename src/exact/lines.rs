//! What the error bounds of a blocked product need to know of each row or column of a factor.

use rayon::prelude::*;

use crate::number::{Format, binade, power_of_two};
use crate::vectorized;

use super::matrix::{Matrix, pieces};
use super::scratch::Scratch;

/// The least magnitude of a scaled factor. No bit of a product of two such underflows.
pub(super) const FLOOR: f64 = power_of_two(-450);

/// `x * scale`, raised to [`FLOOR`] if it is smaller and `x` is not zero.
#[inline(always)]
pub(super) fn scaled(x: f64, scale: f64) -> f64 {
    let product = x * scale;
    if (product.abs() < FLOOR) & (x != 0.0) { FLOOR.copysign(x) } else { product }
}

/// Facts about each column of a matrix. The last three describe the scaled values.
pub(super) struct Lines {
    /// Powers of two that bring the largest finite values near 1. Empty for formats narrower than
    /// f64, whose products stay within its range anyway.
    pub scales: Vec<f64>,
    /// Upper bounds on the Euclidean norms.
    pub norms: Vec<f64>,
    /// No more than the largest power of two that divides every value; infinite for zeros alone.
    pub grains: Vec<f64>,
    /// How many values have their sign bit set.
    pub negatives: Vec<f64>,
}

impl Lines {
    pub fn of_columns(matrix: Matrix) -> Self {
        let filled = |value: f64| vec![value; matrix.columns];
        let (mut scales, mut norms, mut grains, mut negatives) =
            (filled(0.0), filled(0.0), filled(f64::INFINITY), filled(0.0));
        let width = if matrix.strides[1] <= 1 { 512 } else { 32 };
        let parts = [&mut scales, &mut norms, &mut grains, &mut negatives];
        let [first, second, third, fourth] = parts.map(|part| part.par_chunks_mut(width));
        let groups = (first, second, third, fourth).into_par_iter().enumerate();
        groups.with_min_len((1 << 16) / (width * matrix.rows) + 1).for_each(
            |(group, (scales, norms, grains, negatives))| {
                let matrix = matrix.columns(group * width..group * width + norms.len());
                if matrix.format == Format::F64 {
                    choose_scales(matrix, scales);
                } else {
                    scales.fill(1.0);
                }
                measure(matrix, scales, norms, grains, negatives);
            },
        );
        if matrix.format != Format::F64 {
            scales.clear();
        }
        Self { scales, norms, grains, negatives }
    }
}

fn for_each_block(matrix: Matrix, mut visit: impl FnMut(&[f64])) {
    const BLOCK: usize = 2048;
    let mut buffer = Scratch::new(BLOCK);
    for rows in pieces(matrix.rows, BLOCK / matrix.columns) {
        visit(matrix.rows(rows).values(&mut buffer));
    }
}

fn choose_scales(matrix: Matrix, scales: &mut [f64]) {
    for_each_block(matrix, |block| {
        vectorized!(for row in block.chunks_exact(scales.len()) {
            for (largest, x) in scales.iter_mut().zip(row) {
                let size = x.abs();
                *largest = if (size > *largest) & (size < f64::INFINITY) { size } else { *largest };
            }
        })
    });
    for scale in scales {
        let largest = if *scale == 0.0 { 1.0 } else { binade(*scale) };
        *scale = 1.0 / largest.clamp(f64::MIN_POSITIVE, power_of_two(1022));
    }
}

fn measure(
    matrix: Matrix,
    scales: &[f64],
    norms: &mut [f64],
    grains: &mut [f64],
    negatives: &mut [f64],
) {
    for_each_block(matrix, |block| {
        vectorized!(for row in block.chunks_exact(scales.len()) {
            let facts = norms.iter_mut().zip(grains.iter_mut()).zip(negatives.iter_mut());
            for (((squares, grain), negatives), (&x, &scale)) in facts.zip(row.iter().zip(scales)) {
                let size = scaled(x, scale).abs();
                *squares += size * size;
                *negatives += 0.5 - 0.5f64.copysign(x);
                // Clearing the lowest set bit takes that much away, or of a power of two, most.
                let bit = size - f64::from_bits(size.to_bits() & size.to_bits().wrapping_sub(1));
                *grain = if (bit < *grain) & (x != 0.0) { bit } else { *grain };
            }
        })
    });
    let margin = 1.0 + (matrix.rows + 4) as f64 * f64::EPSILON;
    norms.iter_mut().for_each(|squares| *squares = squares.sqrt() * margin);
}
