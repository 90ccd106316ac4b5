//! Exact dot products: vector code condenses the terms to a few numbers for the accumulator.

use crate::number::vector::fearless_simd::{f64x8, prelude::*};
use crate::number::{Format, binade, power_of_two};
use crate::vectorized;

use super::Accumulator;
use super::matrix::{Matrix, pieces};
use super::scratch::Scratch;

/// Terms condensed at a time.
const BLOCK: usize = 512;
/// Below this many terms, the accumulator alone is quicker.
const FEW: usize = 24;
/// Passes over a block, of about 84 bits each, after which what is left is added term by term.
const MOST_PASSES: usize = 4;

type DotLanes = [f64; 8];

/// `Σ a[i] * b[i]` rounded to nearest in `format`, and the remainder, as [`Accumulator::round`].
pub fn dot(a: &[f64], b: &[f64], format: Format) -> (f64, f64) {
    let mut sum = Accumulator::new();
    sum.add_products(a, b);
    sum.round(format)
}

impl Accumulator {
    /// Adds every `a[i] * b[i]`, unrounded. The slices have one length.
    pub fn add_products(&mut self, a: &[f64], b: &[f64]) {
        assert_eq!(a.len(), b.len());
        for (a, b) in a.chunks(BLOCK).zip(b.chunks(BLOCK)) {
            if self.is_nan() {
                return;
            }
            let condensed = a.len() >= FEW && self.condense(a.as_chunks().0, b.as_chunks().0);
            let done = if condensed { a.len() / 8 * 8 } else { 0 };
            a[done..].iter().zip(&b[done..]).for_each(|(&a, &b)| self.add_product(a, b));
        }
    }

    /// Adds the products of two matrices of one column each, or the first alone.
    pub(super) fn add_columns(&mut self, a: Matrix, b: Option<Matrix>) {
        const ONES: &[f64] = &[1.0; BLOCK];
        let mut buffers = Scratch::new(2 * BLOCK);
        let (for_a, for_b) = buffers.split_at_mut(BLOCK);
        for terms in pieces(a.rows, BLOCK) {
            if self.is_nan() {
                return;
            }
            let b = b.map_or(&ONES[..terms.len()], |b| b.rows(terms.clone()).values(for_b));
            self.add_products(a.rows(terms).values(for_a), b);
        }
    }

    /// Adds the products, unless some are too near the limits of f64 to split in two.
    fn condense(&mut self, a: &[DotLanes], b: &[DotLanes]) -> bool {
        const LEAST: f64 = power_of_two(-960);
        let mut buffer = Scratch::new(2 * BLOCK);
        let (products, errors) = buffer.as_chunks_mut().0[..2 * a.len()].split_at_mut(a.len());
        // A second try lifts both factors clear of underflow.
        for lift in [0, 400] {
            let factor = power_of_two(lift);
            let (size, error_size, least) =
                vectorized!(simd => split(simd, [a, b], factor, products, errors));
            if size.is_nan() || size > power_of_two(1000) {
                break;
            }
            let terms = products.as_flattened().iter().zip(a.as_flattened()).zip(b.as_flattened());
            let underflows = || {
                vectorized!(terms.clone().fold(
                    false,
                    #[inline(always)]
                    |any, ((product, &a), &b)| {
                        any | (product.abs() < LEAST) & (a != 0.0) & (b != 0.0)
                    }
                ))
            };
            if least >= LEAST || !underflows() {
                let negative = products.as_flattened().iter().all(|x| x.is_sign_negative());
                self.add(if negative { -0.0 } else { 0.0 });
                self.drain(products, size, -2 * lift);
                self.drain(errors, error_size, -2 * lift);
                return true;
            }
        }
        false
    }

    /// Adds `values` times 2^`exponent`, from their leading bits down. Their magnitudes sum to
    /// about `size`.
    fn drain(&mut self, values: &mut [DotLanes], mut size: f64, exponent: i32) {
        for _ in 0..MOST_PASSES {
            if size == 0.0 {
                return;
            }
            let parts;
            (parts, size) = vectorized!(simd => extract(simd, values, size));
            parts.into_iter().for_each(|part| self.add_scaled(part, exponent));
        }
        values
            .as_flattened()
            .iter()
            .filter(|&&x| x != 0.0)
            .for_each(|&x| self.add_scaled(x, exponent));
    }
}

/// Writes each product and its rounding error. Gives the summed magnitudes of each, and the least
/// magnitude of a product.
#[inline(always)]
fn split<S: Simd>(
    simd: S,
    [a, b]: [&[DotLanes]; 2],
    lift: f64,
    products: &mut [DotLanes],
    errors: &mut [DotLanes],
) -> (f64, f64, f64) {
    let mut sizes = [f64x8::splat(simd, 0.0); 2];
    let mut least = f64x8::splat(simd, f64::INFINITY);
    for ((a, b), (products, errors)) in a.iter().zip(b).zip(products.iter_mut().zip(errors)) {
        let (mut a, mut b) = (f64x8::load_array_ref(simd, a), f64x8::load_array_ref(simd, b));
        if lift != 1.0 {
            (a, b) = (a * lift, b * lift);
        }
        let product = a * b;
        let error = a.mul_sub_precise(b, product);
        sizes = [sizes[0] + product.abs(), sizes[1] + error.abs()];
        least = least.min(product.abs());
        product.store_array(products);
        error.store_array(errors);
    }
    (sizes[0].reduce_sum(), sizes[1].reduce_sum(), least.reduce_min())
}

/// Moves two slices of leading bits out of `values`, by adding them to sums so large that they
/// stay in one binade. Gives the exact total of each slice, and the magnitude of what is left.
#[inline(always)]
fn extract<S: Simd>(simd: S, values: &mut [DotLanes], size: f64) -> ([f64; 2], f64) {
    let first = 6.0 * binade(size * 1.001);
    // The first sum leaves at most 2^-51 of that binade in each value.
    let offsets = [first, first * (BLOCK as f64 * power_of_two(-51))];
    let mut sums = [f64x8::splat(simd, offsets[0]), f64x8::splat(simd, offsets[1])];
    let mut left = f64x8::splat(simd, 0.0);
    // Adding by FMA puts the multipliers to work beside the adders.
    let one = f64x8::splat(simd, std::hint::black_box(1.0));
    for group in values {
        let mut x = f64x8::load_array_ref(simd, group);
        for sum in &mut sums {
            let next = x.mul_add(one, *sum);
            x = (*sum - next).mul_add(one, x);
            *sum = next;
        }
        left = left.max(x.abs());
        x.store_array(group);
    }
    let totals = [(sums[0] - offsets[0]).reduce_sum(), (sums[1] - offsets[1]).reduce_sum()];
    (totals, left.reduce_max() * BLOCK as f64)
}
