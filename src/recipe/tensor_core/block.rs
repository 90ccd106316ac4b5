//! One block of a tensor core's dot product, for `LANES` columns at once.
//!
//! The accumulator and the exact, unnormalised products are cut toward zero at one common bit
//! position, added exactly, and rounded once. The cut terms are small integers, so scaling by a
//! power of two and truncating reproduces the hardware's shifts.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i16x16, i32x16};

use crate::number::{Format, power_of_two};

/// Columns that advance together. Each has its own sums, so the number changes no bit.
pub(super) const VECTOR: usize = 16;

/// The exponent given to zero, so low that a zero term never sets the alignment.
const ZERO_EXPONENT: i16 = -1000;

/// Products of factors with exponents up to this size are exact and normal in f32.
const MODERATE_EXPONENT: i16 = 45;

/// The parameters of one kind of tensor core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BlockFma {
    /// Products added in one block: a multiple of 4.
    pub block: usize,
    /// Fraction bits kept below the block's largest exponent.
    pub aligned_bits: i32,
    /// Fraction bits kept in an f32 result.
    pub result_bits: i32,
    /// The least exponent that terms are aligned to.
    pub lowest_alignment: i16,
    /// The formats that give the left and right factors their exponents.
    pub decoded_as: [Format; 2],
    /// f32 or f16.
    pub accumulate: Format,
    /// Whether a step is two blocks summed from zero, then an ordinary addition to the accumulator.
    pub widened: bool,
}

/// The factors of one step, each beside its exponent, for `LANES` dot products.
#[derive(Clone, Copy)]
pub(super) struct StepFactors<'a, const LANES: usize> {
    pub values: &'a [[f32; LANES]],
    pub exponents: &'a [[i16; LANES]],
}

impl<const LANES: usize> StepFactors<'_, LANES> {
    /// `count` of the factors, from `start` on.
    #[inline(always)]
    pub fn part(self, start: usize, count: usize) -> Self {
        Self {
            values: &self.values[start..][..count],
            exponents: &self.exponents[start..][..count],
        }
    }
}

/// Room for the intermediate values of `COUNT` dot products.
pub(super) struct Workspace<const COUNT: usize> {
    /// The exponent that each block is aligned to.
    tops: [i16; COUNT],
    /// The sum of each block's cut products, in units of the last bit kept.
    products: [f64; COUNT],
    /// The sums of a widened step, before they join the accumulator.
    partial: [f32; COUNT],
}

impl<const COUNT: usize> Default for Workspace<COUNT> {
    fn default() -> Self {
        Self { tops: [0; COUNT], products: [0.0; COUNT], partial: [0.0; COUNT] }
    }
}

/// The exponent that the hardware sees: subnormals are not normalised.
#[inline(always)]
fn exponent(value: f32, min_exponent: i32) -> i16 {
    let own = (value.to_bits() >> 23 & 0xff) as i32 - 127;
    if value == 0.0 { ZERO_EXPONENT } else { own.max(min_exponent) as i16 }
}

/// Cuts factors to tf32 and finds their exponents. Returns whether all of them are moderate.
#[inline(always)]
pub(super) fn decode(format: Format, values: &mut [f32], exponents: &mut [i16]) -> bool {
    let (min_exponent, mut extreme) = (format.min_exponent(), false);
    for (value, out) in values.iter_mut().zip(exponents) {
        *value = f32::from_bits(value.to_bits() & !0x1fff);
        *out = exponent(*value, min_exponent);
        extreme |= (*out != ZERO_EXPONENT) & (out.abs() > MODERATE_EXPONENT);
    }
    !extreme
}

impl BlockFma {
    /// The most products that any step takes.
    pub const LONGEST_STEP: usize = 32;

    /// How many products pass between one value of the accumulator and the next.
    #[inline(always)]
    pub fn step(&self) -> usize {
        if self.widened { 2 * self.block } else { self.block }
    }

    /// Where the factor of index `k` goes, so that each block is contiguous. A widened step sums
    /// k = 0, 1, 4, 5, ... in its first block and k = 2, 3, 6, 7, ... in its second.
    #[inline(always)]
    pub fn position(&self, k: usize) -> usize {
        if self.widened { (k & !30) | (k & 2) << 3 | (k & 28) >> 1 } else { k }
    }

    /// Whether a block's cut products, each below 4 * 2^aligned_bits, always add up within an i32.
    #[inline(always)]
    pub fn sums_fit_i32(&self) -> bool {
        self.block << (self.aligned_bits + 2) <= 1 << 31
    }

    /// Adds one step of products to rows of `LANES` sums; `a` holds a step for each row.
    ///
    /// `narrow` picks a faster way, which is right only if [`Self::sums_fit_i32`] and [`decode`]
    /// found every factor moderate.
    #[inline(always)]
    pub fn advance<const LANES: usize, const COUNT: usize>(
        &self,
        simd: impl Simd,
        (a, b): (StepFactors<1>, StepFactors<LANES>),
        narrow: bool,
        sums: &mut [f32],
        Workspace { tops, products, partial }: &mut Workspace<COUNT>,
    ) {
        let (tops, partial) = (&mut tops[..sums.len()], &mut partial[..sums.len()]);
        if self.widened {
            partial.fill(0.0);
        }
        let running = if self.widened { &mut *partial } else { &mut *sums };
        let min_exponent = self.accumulate.min_exponent();
        for start in (0..self.step()).step_by(self.block) {
            for (top, &sum) in tops.iter_mut().zip(&*running) {
                *top = exponent(sum, min_exponent).max(self.lowest_alignment);
            }
            let b = b.part(start, self.block);
            let rows = tops.as_chunks_mut::<LANES>().0.iter_mut().zip(products.as_chunks_mut().0);
            for (row, (tops, products)) in rows.enumerate() {
                let a = a.part(row * self.step() + start, self.block);
                raise_to_products(simd, a, b, tops);
                *products = if narrow && LANES == VECTOR {
                    self.narrow_products(simd, a, b, tops)
                } else {
                    self.wide_products(a, b, tops)
                };
            }
            self.finish(products, tops, running);
        }
        if self.widened {
            sums.iter_mut().zip(&*partial).for_each(|(sum, part)| *sum += part);
            if self.accumulate == Format::F16 {
                // f32 has over twice the bits of f16, so rounding twice is harmless.
                for sum in sums {
                    *sum = Format::F16.round((*sum).into()) as f32;
                }
            }
        }
    }

    /// Adds the accumulator, as one more cut term, and rounds. Infinities and NaNs pass through
    /// as in IEEE addition, which is the hardware's rule.
    #[inline(always)]
    fn finish(&self, products: &[f64], tops: &[i16], sums: &mut [f32]) {
        let terms = sums.iter_mut().zip(products).zip(tops);
        if self.accumulate == Format::F16 {
            for ((sum, &products), &top) in terms {
                *sum = Format::F16.round(self.total(products, *sum, top)) as f32;
            }
            return;
        }
        // Truncation, except that the conversion turns 2^128 and beyond into infinity.
        let kept = u64::MAX << (52 - self.result_bits);
        let least = Format::F32.min_exponent() - self.result_bits;
        for ((sum, &products), &top) in terms {
            let total = self.total(products, *sum, top);
            let normal = f64::from_bits(total.to_bits() & kept);
            let subnormal = (total * power_of_two(-least)).trunc() * power_of_two(least);
            let is_subnormal = total.abs() < Format::F32.min_normal();
            *sum = (if is_subnormal { subnormal } else { normal }) as f32;
        }
    }

    #[inline(always)]
    fn total(&self, products: f64, sum: f32, top: i16) -> f64 {
        let cut = i32::from(top) - self.aligned_bits;
        (products + (f64::from(sum) * power_of_two(-cut)).trunc()) * power_of_two(cut)
    }

    /// The sum of the cut products, for any factors.
    #[inline(always)]
    fn wide_products<const LANES: usize>(
        &self,
        a: StepFactors<1>,
        b: StepFactors<LANES>,
        tops: &[i16; LANES],
    ) -> [f64; LANES] {
        let (mut scales, mut totals) = ([0.0; LANES], [0.0; LANES]);
        for lane in 0..LANES {
            scales[lane] = power_of_two(self.aligned_bits - i32::from(tops[lane]));
        }
        for (&[a], b) in a.values.iter().zip(b.values) {
            for lane in 0..LANES {
                totals[lane] += (f64::from(a) * f64::from(b[lane]) * scales[lane]).trunc();
            }
        }
        totals
    }

    /// [`Self::wide_products`] in half the width, for moderate factors and a whole vector of lanes.
    #[inline(always)]
    fn narrow_products<const LANES: usize, S: Simd>(
        &self,
        simd: S,
        a: StepFactors<1>,
        b: StepFactors<LANES>,
        tops: &[i16; LANES],
    ) -> [f64; LANES] {
        let (low, high) = i16x16::from_slice(simd, tops).widen();
        let fields = i32x16::splat(simd, 127 + self.aligned_bits) - low.combine(high);
        // A scale past f32's range means that every product is zero.
        let scales: f32x16<S> = (fields.min(254) << 23).bitcast();
        let mut totals = i32x16::splat(simd, 0);
        for (a, b) in a.values.as_chunks::<4>().0.iter().zip(b.values.as_chunks::<4>().0) {
            for (&[a], b) in a.iter().zip(b) {
                totals += (f32x16::from_slice(simd, b) * a * scales).to_int::<i32x16<S>>();
            }
        }
        let mut wide = [0.0; LANES];
        for lane in 0..LANES {
            wide[lane] = totals[lane].into();
        }
        wide
    }
}

/// Raises each of `tops` to the largest exponent among its products.
#[inline(always)]
fn raise_to_products<const LANES: usize>(
    simd: impl Simd,
    a: StepFactors<1>,
    b: StepFactors<LANES>,
    tops: &mut [i16; LANES],
) {
    if LANES == VECTOR {
        let mut largest = i16x16::from_slice(simd, tops);
        for (a, b) in a.exponents.as_chunks::<4>().0.iter().zip(b.exponents.as_chunks::<4>().0) {
            for (&[a], b) in a.iter().zip(b) {
                largest = largest.max(i16x16::from_slice(simd, b) + a);
            }
        }
        return largest.store_slice(tops);
    }
    for ([a], b) in a.exponents.iter().zip(b.exponents) {
        for lane in 0..LANES {
            tops[lane] = tops[lane].max(a + b[lane]);
        }
    }
}
