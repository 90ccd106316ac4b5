//! One block of a tensor core's dot product, for `LANES` columns at once.
//!
//! The accumulator and the exact, unnormalised products are cut toward zero at one common bit
//! position, added exactly, and rounded once. The cut terms are small integers, so scaling by a
//! power of two and truncating reproduces the hardware's shifts.

use crate::number::{Format, power_of_two};

/// The exponent given to zero, so low that a zero term never sets the alignment.
const ZERO_EXPONENT: i16 = -1000;

/// Products of factors with exponents up to this size are exact and normal in f32.
const MODERATE_EXPONENT: i16 = 45;

/// The parameters of one kind of tensor core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Arithmetic {
    /// Products added in one block: a multiple of 4.
    pub block: usize,
    /// Fraction bits kept below the block's largest exponent.
    pub aligned_bits: i32,
    /// Fraction bits kept in an f32 result.
    pub result_bits: i32,
    /// The least exponent that terms are aligned to.
    pub lowest_alignment: i32,
    /// The formats that give the left and right factors their exponents.
    pub decoded_as: [Format; 2],
    /// f32 or f16.
    pub accumulate: Format,
    /// Whether a step is two blocks summed from zero, then an ordinary addition to the accumulator.
    pub widened: bool,
}

/// The factors of one step, each beside its exponent, for `LANES` dot products.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a, const LANES: usize> {
    pub values: &'a [[f32; LANES]],
    pub exponents: &'a [[i16; LANES]],
}

impl<const LANES: usize> Factors<'_, LANES> {
    /// `count` of the factors, from `start` on.
    #[inline(always)]
    pub fn part(self, start: usize, count: usize) -> Self {
        Self {
            values: &self.values[start..][..count],
            exponents: &self.exponents[start..][..count],
        }
    }
}

/// The exponent that the hardware sees: subnormals are not normalised.
#[inline(always)]
fn exponent(value: f32, min_exponent: i32) -> i32 {
    let own = (value.to_bits() >> 23 & 0xff) as i32 - 127;
    if value == 0.0 { ZERO_EXPONENT.into() } else { own.max(min_exponent) }
}

/// Cuts factors to tf32 and finds their exponents. Returns whether all of them are moderate.
#[inline(always)]
pub(super) fn decode(format: Format, values: &mut [f32], exponents: &mut [i16]) -> bool {
    let (min_exponent, mut extreme) = (format.min_exponent(), false);
    for (value, out) in values.iter_mut().zip(exponents) {
        *value = f32::from_bits(value.to_bits() & !0x1fff);
        *out = exponent(*value, min_exponent) as i16;
        extreme |= (*out != ZERO_EXPONENT) & (out.abs() > MODERATE_EXPONENT);
    }
    !extreme
}

impl Arithmetic {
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

    /// Adds one step of products to `sums`.
    ///
    /// # Safety
    /// `narrow` may be set only if [`Self::sums_fit_i32`] and [`decode`], which must have given
    /// the exponents, found every factor moderate.
    #[inline(always)]
    pub unsafe fn advance<const LANES: usize>(
        &self,
        a: Factors<1>,
        b: Factors<LANES>,
        narrow: bool,
        sums: &mut [f32; LANES],
    ) {
        let mut running = if self.widened { [0.0; LANES] } else { *sums };
        for block in 0..1 + usize::from(self.widened) {
            let start = block * self.block;
            let (a, b) = (a.part(start, self.block), b.part(start, self.block));
            let cuts = self.cuts(a, b, &running);
            let products = if narrow {
                // SAFETY: the caller's promise, and `cuts` comes from these factors.
                unsafe { narrow_products(a, b, &cuts) }
            } else {
                wide_products(a, b, &cuts)
            };
            running = self.finish(&products, &running, &cuts);
        }
        if self.widened {
            for lane in 0..LANES {
                running[lane] += sums[lane];
            }
            if self.accumulate == Format::F16 {
                // f32 has over twice the bits of f16, so rounding twice is harmless.
                for sum in &mut running {
                    *sum = Format::F16.round((*sum).into()) as f32;
                }
            }
        }
        *sums = running;
    }

    /// The exponent of the last bit that terms keep.
    #[inline(always)]
    fn cuts<const LANES: usize>(
        &self,
        a: Factors<1>,
        b: Factors<LANES>,
        sums: &[f32; LANES],
    ) -> [i32; LANES] {
        let mut largest = [self.lowest_alignment as i16; LANES];
        for (a, b) in a.exponents.as_chunks::<4>().0.iter().zip(b.exponents.as_chunks::<4>().0) {
            for ([a], b) in a.iter().zip(b) {
                for lane in 0..LANES {
                    largest[lane] = largest[lane].max(a + b[lane]);
                }
            }
        }
        let (mut cuts, min_exponent) = ([0; LANES], self.accumulate.min_exponent());
        for lane in 0..LANES {
            let top = i32::from(largest[lane]).max(exponent(sums[lane], min_exponent));
            cuts[lane] = top - self.aligned_bits;
        }
        cuts
    }

    /// Adds the accumulator, as one more cut term, and rounds. Infinities and NaNs pass through
    /// as in IEEE addition, which is the hardware's rule.
    #[inline(always)]
    fn finish<const LANES: usize>(
        &self,
        products: &[f64; LANES],
        sums: &[f32; LANES],
        cuts: &[i32; LANES],
    ) -> [f32; LANES] {
        let (mut totals, mut rounded) = ([0.0; LANES], [0.0; LANES]);
        for lane in 0..LANES {
            let addend = (f64::from(sums[lane]) * power_of_two(-cuts[lane])).trunc();
            totals[lane] = (products[lane] + addend) * power_of_two(cuts[lane]);
        }
        if self.accumulate == Format::F16 {
            for lane in 0..LANES {
                rounded[lane] = Format::F16.round(totals[lane]) as f32;
            }
            return rounded;
        }
        // Truncation, except that the conversion turns 2^128 and beyond into infinity.
        let kept = u64::MAX << (52 - self.result_bits);
        let least = Format::F32.min_exponent() - self.result_bits;
        for lane in 0..LANES {
            let total = totals[lane];
            let normal = f64::from_bits(total.to_bits() & kept);
            let subnormal = (total * power_of_two(-least)).trunc() * power_of_two(least);
            let is_subnormal = total.abs() < Format::F32.min_normal();
            rounded[lane] = (if is_subnormal { subnormal } else { normal }) as f32;
        }
        rounded
    }
}

/// The sum of the cut products, in units of the cut, for any factors.
#[inline(always)]
fn wide_products<const LANES: usize>(
    a: Factors<1>,
    b: Factors<LANES>,
    cuts: &[i32; LANES],
) -> [f64; LANES] {
    let (mut scales, mut totals) = ([0.0; LANES], [0.0; LANES]);
    for lane in 0..LANES {
        scales[lane] = power_of_two(-cuts[lane]);
    }
    for (&[a], b) in a.values.iter().zip(b.values) {
        for lane in 0..LANES {
            totals[lane] += (f64::from(a) * f64::from(b[lane]) * scales[lane]).trunc();
        }
    }
    totals
}

/// [`wide_products`] in half the width.
///
/// # Safety
/// The factors must be moderate, and `cuts` theirs, for a unit whose sums fit an i32.
#[inline(always)]
unsafe fn narrow_products<const LANES: usize>(
    a: Factors<1>,
    b: Factors<LANES>,
    cuts: &[i32; LANES],
) -> [f64; LANES] {
    let (mut scales, mut totals) = ([0.0; LANES], [0i32; LANES]);
    for lane in 0..LANES {
        // A cut below f32's range means that every product is zero.
        scales[lane] = f32::from_bits(((127 - cuts[lane]).min(254) << 23) as u32);
    }
    for (a, b) in a.values.as_chunks::<4>().0.iter().zip(b.values.as_chunks::<4>().0) {
        for ([a], b) in a.iter().zip(b) {
            for lane in 0..LANES {
                // SAFETY: the product is finite, and scaled it is below 4 * 2^aligned_bits.
                totals[lane] += unsafe { (a * b[lane] * scales[lane]).to_int_unchecked::<i32>() };
            }
        }
    }
    let mut wide = [0.0; LANES];
    for lane in 0..LANES {
        wide[lane] = totals[lane].into();
    }
    wide
}
