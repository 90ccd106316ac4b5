//! Sums over the terms of every element, from products of whole factors.
//!
//! Each is at most its true value, so an element that passes on them would also pass on its terms.

use rayon::prelude::*;

use crate::diagnose::hypothesis::unbroadcast;
use crate::error::Result;
use crate::number::Format;
use crate::recipe::{self, Magnitudes, Recipe, Unstored};
use crate::tensor::{CHUNK, Product, Tensor};
use crate::vectorized;

use super::terms::{exponent, scaled};

/// [`Tensor::converted`], without copying what is broadcast.
fn mapped(
    tensor: &Tensor,
    format: Format,
    change: impl Fn(&mut [f64]) + Send + Sync + 'static,
) -> Tensor {
    unbroadcast(tensor).converted(format, change).broadcast_to(tensor.shape())
}

fn factors(product: &Product) -> impl Iterator<Item = &Tensor> {
    [&product.a].into_iter().chain(&product.b)
}

fn multiply(mut factors: impl Iterator<Item = Tensor>, format: Format) -> Result<Tensor> {
    let a = factors.next().expect("a product has left factors");
    let product = Product { b: factors.next(), ..Product::row_sums(a) };
    let recipe = Recipe { fma: Some(true), unstored: Some(Unstored::Skip), ..Recipe::default() };
    recipe::product(&product, &recipe, format)
}

/// The sum of the squares of each element's finite terms.
pub struct Squares {
    /// In units of `2^(2 * shift)`.
    pub sums: Tensor,
    pub shift: i32,
}

impl Squares {
    pub fn new(product: &Product) -> Result<Self> {
        let finite = |factor: &Tensor| match Magnitudes::of_tensor(&unbroadcast(factor)) {
            range if range.greatest.is_finite() => (factor.clone(), range),
            _ => {
                let factor =
                    mapped(factor, factor.format().unwrap_or(Format::F64), move |values| {
                        values.iter_mut().filter(|x| !x.is_finite()).for_each(|x| *x = 0.0)
                    });
                let range = Magnitudes::of_tensor(&unbroadcast(&factor));
                (factor, range)
            }
        };
        let factors: Vec<_> = factors(product).map(finite).collect();
        // Squares and their products must be normal, as subnormal arithmetic is slow. Smaller ones
        // count as zero.
        let is_compact =
            factors.iter().all(|(_, range)| range.greatest <= range.least * 2f64.powi(50))
                && product.sizes().1 < 1 << 18;
        let (format, top, floor) =
            if is_compact { (Format::F32, 20, 0.0) } else { (Format::F64, 200, 2f64.powi(-250)) };
        let shifts: Vec<i32> = factors
            .iter()
            .map(|(_, range)| if range.greatest > 0.0 { exponent(range.greatest) - top } else { 0 })
            .collect();
        let squares = factors.iter().zip(&shifts).map(|((factor, _), &shift)| {
            let halves = [shift / 2, shift - shift / 2].map(|half| scaled(1.0, -half));
            mapped(factor, format, move |values| {
                vectorized!(for x in values.iter_mut() {
                    let size = (*x * halves[0] * halves[1]).abs();
                    *x = if size < floor { 0.0 } else { size * size };
                    *x = if is_compact { f64::from(*x as f32) } else { *x };
                });
            })
        });
        Ok(Self { sums: multiply(squares, format)?, shift: shifts.iter().sum() })
    }
}

/// At least how many of each element's terms are not zero: `base`, plus its entry in each part.
pub struct NonzeroCounts {
    pub base: f64,
    pub parts: Vec<Tensor>,
}

impl NonzeroCounts {
    pub fn new(product: &Product) -> Result<Self> {
        let k = product.sizes().1 as f64;
        let zeros: Vec<(f64, f64)> = factors(product).map(zeros).collect();
        let total: f64 = zeros.iter().map(|(count, _)| count).sum();
        if total <= k / 16.0 {
            return Ok(Self { base: k - total, parts: Vec::new() });
        }
        let marks = factors(product).map(|factor| {
            mapped(factor, Format::F32, move |values| {
                values.iter_mut().for_each(|x| *x = f64::from(*x != 0.0))
            })
        });
        // A row and a column lose at most the zeros of both, which is near enough unless those are
        // many in each.
        let [left, right] = [0, 1].map(|at| zeros.get(at).map_or(0.0, |(_, share)| *share));
        if 4.0 * left.min(right) > 1.0 - left.max(right) {
            return Ok(Self { base: 0.0, parts: vec![multiply(marks, Format::F32)?] });
        }
        let of_lines = |(position, marks): (usize, Tensor)| {
            let turned = |x: Tensor| if position == 1 { x.transposed() } else { x };
            let counts = multiply([turned(marks)].into_iter(), Format::F32)?;
            Ok(turned(counts).broadcast_to(&product.shape()))
        };
        let parts = marks.enumerate().map(of_lines).collect::<Result<Vec<_>>>()?;
        Ok(Self { base: k - k * parts.len() as f64, parts })
    }
}

/// How many zeros a factor has, counting the unstored ones of a sparse one, and their share.
fn zeros(factor: &Tensor) -> (f64, f64) {
    const BLOCK: usize = 1024;
    let stored = unbroadcast(factor);
    let stored = if stored.is_column_major() { stored.transposed() } else { stored };
    let among = |values: &[f64]| vectorized!(values.iter().filter(|x| **x == 0.0).count());
    let in_chunk = |start: usize| {
        let (mut values, end) = ([0.0; BLOCK], stored.len().min(start + CHUNK));
        let in_block = |first: usize| {
            let values = &mut values[..BLOCK.min(end - first)];
            stored.read_f64(first, values);
            among(values)
        };
        (start..end).step_by(BLOCK).map(in_block).sum::<usize>()
    };
    let count = match stored.sparse() {
        Some(entries) => stored.len() - entries.nnz() + among(entries.data()),
        None => (0..stored.len()).into_par_iter().step_by(CHUNK).map(in_chunk).sum(),
    };
    let share = count as f64 / stored.len().max(1) as f64;
    (share * factor.len() as f64, share)
}
