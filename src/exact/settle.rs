//! From a sum to a result: scales, the addend, and a proof of the rounding.

use rayon::prelude::*;

use crate::number::{Format, Rounder, Rounding, binade, power_of_two};
use crate::tensor::{Dtype, Product, Tensor};
use crate::vectorized;

use super::Accumulator;
use super::estimate::{Estimate, Estimates};
use super::scratch::Scratch;

/// Covers the roundings in working out a bound.
const BOUND_MARGIN: f64 = 1.0 + 1.0 / 512.0;

/// Consecutive elements of a result. A NaN remainder marks one that is not settled yet.
pub(super) struct ResultRun<'a> {
    pub format: Format,
    /// The index of the first in the whole result.
    pub first: usize,
    /// How many were not settled by the last estimates.
    pub pending: usize,
    pub rounded: &'a mut [u8],
    pub remainder: &'a mut [f64],
}

impl<'a> ResultRun<'a> {
    pub fn len(&self) -> usize {
        self.remainder.len()
    }

    pub fn chunks(self, len: usize) -> impl Iterator<Item = Self> {
        let Self { format, first, rounded, remainder, .. } = self;
        (rounded.chunks_mut(len * format.bytes()).zip(remainder.chunks_mut(len)).enumerate()).map(
            move |(index, (rounded, remainder))| Self {
                format,
                first: first + index * len,
                pending: 0,
                rounded,
                remainder,
            },
        )
    }

    pub fn par_chunks(self, len: usize) -> impl IndexedParallelIterator<Item = Self> {
        let Self { format, first, rounded, remainder, .. } = self;
        let parts = rounded.par_chunks_mut(len * format.bytes()).zip(remainder.par_chunks_mut(len));
        parts.enumerate().map(move |(index, (rounded, remainder))| Self {
            format,
            first: first + index * len,
            pending: 0,
            rounded,
            remainder,
        })
    }

    /// The first `len` elements.
    pub fn prefix(&mut self, len: usize) -> ResultRun<'_> {
        let rounded = &mut self.rounded[..len * self.format.bytes()];
        ResultRun { rounded, remainder: &mut self.remainder[..len], ..*self }
    }

    /// Marks every element as not settled.
    pub fn reopen(&mut self) {
        self.remainder.fill(f64::NAN);
        self.pending = self.len();
    }

    pub fn is_pending(&self, index: usize) -> bool {
        self.remainder[index].is_nan()
    }

    pub fn set(&mut self, index: usize, (rounded, remainder): (f64, f64)) {
        let size = self.format.bytes();
        self.rounded[index * size..][..size]
            .copy_from_slice(&self.format.encode(rounded).to_le_bytes()[..size]);
        self.remainder[index] = remainder;
    }
}

/// Powers of two that estimates are too large by: one for all, times one for each.
#[derive(Clone, Copy)]
pub(super) struct EstimateScales<'a>(pub f64, pub &'a [f64]);

/// What follows the sums of a [`Product`].
pub(super) struct Finish<'a> {
    pub format: Format,
    c: Option<&'a Tensor>,
    alpha: f64,
    beta: f64,
    divisor: f64,
    /// An estimate may supply a remainder if its bound is within this fraction of an ULP.
    tolerance: f64,
}

impl<'a> Finish<'a> {
    pub fn new(product: &'a Product, format: Format) -> Self {
        let Product { alpha, beta, divisor, .. } = *product;
        Self { format, c: product.addend(), alpha, beta, divisor, tolerance: 1.0 / 1024.0 }
    }

    /// For bounds made before the fact, which overstate errors the more, the longer the sum is.
    pub fn lenient(&self, terms: usize) -> Self {
        Self { tolerance: self.tolerance * (terms as f64 / 32.0).clamp(1.0, 16.0), ..*self }
    }

    /// The result at `index`, from its exact sum, which is used up.
    pub fn exactly(&self, sum: &mut Accumulator, index: usize) -> (f64, f64) {
        sum.scale(self.alpha);
        if let Some(c) = self.c {
            sum.add_product(self.beta, c.get(index));
        }
        let result = sum.round_quotient(self.divisor, self.format);
        sum.clear();
        result
    }

    /// Writes each result that its estimate proves, marks the others, and counts them.
    pub fn settle(
        &self,
        sums: &Estimates,
        scales: Option<EstimateScales>,
        out: &mut ResultRun,
    ) -> usize {
        let ordinary = self.alpha.is_normal()
            && self.beta.is_finite()
            && (1.0..=power_of_two(53)).contains(&self.divisor);
        let mut pending = out.len();
        if ordinary {
            pending = self.settle_in_f64(sums, scales, out);
        } else {
            out.reopen();
        }
        if pending > 0 {
            let mut sum = None;
            let exponent = |scale: f64| 1023 - (scale.to_bits() >> 52) as i32;
            for index in 0..out.len() {
                if !out.is_pending(index) {
                    continue;
                }
                let estimate = sums.get(index);
                let promising = estimate.bound <= estimate.high.abs() * self.format.epsilon();
                if estimate.bound == 0.0 || promising && estimate.bound.is_finite() {
                    let exponent = scales.map_or(0, |s| exponent(s.0) + exponent(s.1[index]));
                    let sum = sum.get_or_insert_with(Accumulator::new);
                    if let Some(result) = self.bracket(sum, estimate, exponent, out.first + index) {
                        out.set(index, result);
                        pending -= 1;
                    }
                }
            }
        }
        out.pending = pending;
        pending
    }

    /// Finishes both ends of an estimate exactly, which copes with any range and any scales.
    fn bracket(
        &self,
        sum: &mut Accumulator,
        Estimate { high, low, bound }: Estimate,
        exponent: i32,
        index: usize,
    ) -> Option<(f64, f64)> {
        let mut finish = |shift: f64| {
            sum.add_scaled(high, exponent);
            [low, shift]
                .into_iter()
                .filter(|&x| x != 0.0)
                .for_each(|x| sum.add_scaled(x, exponent));
            self.exactly(sum, index)
        };
        let below = finish(-bound * BOUND_MARGIN);
        if bound == 0.0 {
            return Some(below);
        }
        let above = finish(bound * BOUND_MARGIN);
        // NaN can come from overflow on either side of a number, or from 0 * inf between them.
        let agree = below.0.to_bits() == above.0.to_bits()
            && (!below.0.is_nan() || bound * BOUND_MARGIN < (high + low).abs() && self.c.is_none())
            && below.1.partial_cmp(&0.0) == above.1.partial_cmp(&0.0);
        let width = above.1 - below.1;
        let narrow = width.abs() <= self.tolerance * self.format.ulp(below.0);
        (agree && narrow).then_some((below.0, below.1 + width / 2.0))
    }

    fn settle_in_f64(
        &self,
        sums: &Estimates,
        scales: Option<EstimateScales>,
        out: &mut ResultRun,
    ) -> usize {
        let (len, [high, low, bound]) = (sums.len(), sums.fields());
        let (mut results, mut values) = (Estimates::new(len), Scratch::new(len));
        let (values, remainder) = (&mut values[..len], &mut out.remainder[..len]);
        let Self { format, alpha, beta, divisor, tolerance, .. } = *self;
        vectorized!(results.update(
            0,
            len,
            #[inline(always)]
            move |index, _| {
                Estimate { high: high[index], low: low[index], bound: bound[index] }.normalized()
            }
        ));
        let is_blended = alpha != 1.0 || self.c.is_some();
        let scales_last = format == Format::F64 && !is_blended;
        if let Some(EstimateScales(common, own)) = scales.filter(|_| !scales_last) {
            let own = &own[..len];
            vectorized!(results.update(
                0,
                len,
                #[inline(always)]
                move |index, sum| { sum.unscaled(common * own[index]) }
            ));
        }
        if is_blended {
            let beta = if self.c.is_some() { beta } else { 1.0 };
            match self.c {
                Some(c) => c.read_f64(out.first, values),
                None => values.fill(-0.0),
            }
            let addends = &*values;
            vectorized!(results.update(
                0,
                len,
                #[inline(always)]
                move |index, sum| { sum.blended(alpha, beta, addends[index]).normalized() }
            ));
        }
        if divisor != 1.0 {
            vectorized!(results.update(
                0,
                len,
                #[inline(always)]
                move |_, sum| { sum.divided(divisor).normalized() }
            ));
        }
        let pending = vectorized!(match (format, scales.filter(|_| scales_last)) {
            (_, Some(EstimateScales(common, own))) => {
                let own = &own[..results.len()];
                certify(
                    &results,
                    Format::F64,
                    tolerance,
                    move |at| Scale::product(common, own[at]),
                    values,
                    remainder,
                )
            }
            (Format::F64, None) =>
                certify(&results, Format::F64, tolerance, |_| Scale::ONE, values, remainder),
            (narrow, None) =>
                certify(&results, narrow, tolerance, |_| Scale::ONE, values, remainder),
        });
        Dtype::Float(format).encode_all(values, out.rounded);
        pending
    }
}

/// A power of two that may lie outside the range of f64, as two about equal factors.
#[derive(Clone, Copy)]
struct Scale(f64, f64);

impl Scale {
    const ONE: Self = Self(1.0, 1.0);

    #[inline(always)]
    fn product(a: f64, b: f64) -> Self {
        let exponents = a.to_bits() + b.to_bits();
        let half = binade(f64::from_bits(exponents / 2));
        Self(half, f64::from_bits(exponents - half.to_bits()))
    }

    #[inline(always)]
    fn inverse(self) -> Self {
        let inverse = |x: f64| f64::from_bits((2046 << 52) - x.to_bits());
        Self(inverse(self.0), inverse(self.1))
    }

    #[inline(always)]
    fn times(self, x: f64) -> f64 {
        x * self.0 * self.1
    }
}

/// Rounds normalized estimates, each too large by its `scale`. Counts those whose bounds reach a
/// midpoint of the format or one of its values, which would leave the remainder's sign in doubt.
#[inline(always)]
fn certify(
    results: &Estimates,
    format: Format,
    tolerance: f64,
    scale: impl Fn(usize) -> Scale,
    rounded: &mut [f64],
    rests: &mut [f64],
) -> usize {
    const SLIGHTLY_LESS: f64 = 1.0 - power_of_two(-50);
    let rounder = Rounder::new(format, Rounding::NearestEven);
    let overflow = format.max_finite() + format.ulp(format.max_finite()) / 2.0;
    let (epsilon, min_normal) = (format.epsilon(), format.min_normal());
    let [high, low, bound] = results.fields();
    let (rounded, rests) = (&mut rounded[..high.len()], &mut rests[..high.len()]);
    let mut pending = 0;
    for index in 0..high.len() {
        let (high, low, bound) = (high[index], low[index], bound[index] * BOUND_MARGIN);
        let (up, down) = (scale(index), scale(index).inverse());
        let value = match format {
            Format::F64 => down.times(high),
            _ => rounder.narrow(down.times(high), Rounding::NearestEven),
        };
        let rest = (high - up.times(value)) + low;
        // Just under a power of two the spacing is that of the binade below.
        let (binade, floor) = (binade(high * (1.0 - f64::EPSILON / 2.0)), up.times(min_normal));
        let ulp = epsilon * if binade > floor { binade } else { floor };
        let inside = (bound < rest.abs())
            & (bound < ulp * (SLIGHTLY_LESS / 2.0) - rest.abs())
            & (bound <= ulp * tolerance);
        let beyond = down.times(high.abs() * SLIGHTLY_LESS - bound) >= overflow;
        // Where `value` was rounded twice, or without `low`, only `inside` rules out a tie.
        let rounded_once = match format {
            Format::F64 => (up.times(value) == high) | !high.is_finite(),
            _ => low == 0.0,
        };
        let proven = (bound == 0.0) & rounded_once | inside | beyond;
        let rest = if value.is_finite() { down.times(rest) + 0.0 } else { 0.0 };
        rounded[index] = if value.is_nan() { f64::NAN } else { value };
        rests[index] = if proven { rest } else { f64::NAN };
        pending += usize::from(!proven);
    }
    pending
}
