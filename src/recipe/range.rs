//! The range of magnitudes among factors, which proves that a sum cannot overflow or underflow.

use rayon::prelude::*;

use crate::number::Format;
use crate::tensor::{CHUNK, Tensor};
use crate::vectorized;

/// The extreme magnitudes among some values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Magnitudes {
    /// The least that is not zero; infinity if there is none.
    pub least: f64,
    /// The greatest; NaN if any value is.
    pub greatest: f64,
}

impl Magnitudes {
    const NONE: Self = Self { least: f64::INFINITY, greatest: 0.0 };

    /// The magnitudes of ones: the right factors of a plain sum.
    pub const ONE: Self = Self { least: 1.0, greatest: 1.0 };

    /// The magnitudes among `values`.
    pub fn of(values: &[f64]) -> Self {
        // Magnitudes order as their bits do, with NaN on top. Less one, zero wraps out of the way.
        let (least, greatest) =
            vectorized!(values.iter().fold((i64::MAX, 0), |(least, greatest), x| {
                let bits = x.abs().to_bits() as i64;
                (least.min((bits - 1) & i64::MAX), greatest.max(bits))
            }));
        let least = least.saturating_add(1).min(f64::INFINITY.to_bits() as i64);
        Self { least: f64::from_bits(least as u64), greatest: f64::from_bits(greatest as u64) }
    }

    /// The magnitudes among the stored elements of a tensor.
    pub fn of_tensor(tensor: &Tensor) -> Self {
        const BLOCK: usize = 1024;
        if let Some(entries) = tensor.sparse() {
            return Self::of(entries.data());
        }
        let tensor = if tensor.is_column_major() { &tensor.transposed() } else { tensor };
        let chunk = |index: usize| {
            let (mut values, end) = ([0.0; BLOCK], tensor.len().min((index + 1) * CHUNK));
            (index * CHUNK..end).step_by(BLOCK).fold(Self::NONE, |found, start| {
                let values = &mut values[..BLOCK.min(end - start)];
                tensor.read_f64(start, values);
                found.merge(Self::of(values))
            })
        };
        (0..tensor.len().div_ceil(CHUNK))
            .into_par_iter()
            .map(chunk)
            .reduce(|| Self::NONE, Self::merge)
    }

    fn merge(self, other: Self) -> Self {
        let greatest = std::cmp::max_by(self.greatest, other.greatest, f64::total_cmp);
        Self { least: self.least.min(other.least), greatest }
    }

    /// Whether no factor, product or sum of products can be subnormal in `format`, where the two
    /// factors have `bits` significant bits between them: all are multiples of a normal number.
    pub fn never_tiny(self, other: Self, bits: i32, format: Format) -> bool {
        let floor = format.min_normal();
        self.least.min(other.least) >= floor && self.least * other.least >= floor * 2f64.powi(bits)
    }
}
