//! A shortcut for blocks of two f64 sides that are close, finite and within every tolerance. It reads
//! in place, and gives the figures of the general kernel in half the time.

use crate::number::power_of_two;
use crate::number::vector::fearless_simd::{Simd, f64x4, f64x8, prelude::*, u64x4};
use crate::number::vector::prefetch;

use super::histogram::WordLanes;
use super::sums::{ErrorSums, LaneSums, excess_exponent};
use super::tally::{CLOSE, Largest};
use super::tolerance::Bounds;

/// Measures the stored bytes of a block, and sets in `bins` the bit of each unequal element's bin.
/// Gives nothing if the block needs more care.
#[inline(always)]
pub fn measure<S: Simd>(
    simd: S,
    [left, right]: [&[u8]; 2],
    gates: &[Bounds],
    bins: &mut [WordLanes],
) -> Option<(ErrorSums, Largest)> {
    let mut lanes = LaneSums::new(simd);
    for (x, y) in left.as_chunks::<64>().0.iter().zip(right.as_chunks::<64>().0) {
        prefetch(x, left.len());
        let x = f64x8::load_array(simd, bytemuck::cast(*x));
        let y = f64x8::load_array(simd, bytemuck::cast(*y));
        lanes.add(x - y, y);
    }
    let (sums, absolute) = (lanes.total(0, 0), lanes.largest());

    let zero = f64x4::splat(simd, 0.0);
    let (mut relative, mut largest, mut most_steps) = (zero, zero, zero);
    let mut signs = u64x4::splat(simd, 0);
    // Adding a small integer to the bits of these adds it to their values.
    let (signed, unsigned) = (1.5 * power_of_two(52), power_of_two(52));
    let elements = left.as_chunks::<32>().0.iter().zip(right.as_chunks::<32>().0);
    for (bins, (x, y)) in bins.iter_mut().zip(elements) {
        prefetch(y, right.len());
        let x = f64x4::load_array(simd, bytemuck::cast(*x));
        let y = f64x4::load_array(simd, bytemuck::cast(*y));
        signs |= x.to_bits() ^ y.to_bits();
        // The NaN of 0 / 0 is not greater.
        let quotient = ((x - y) / y).abs();
        relative = quotient.simd_gt(relative).select(quotient, relative);
        largest = largest.max(y.abs());
        let steps = (f64x4::from_bits(x.to_bits() - y.to_bits() + signed.to_bits()) - signed).abs();
        most_steps = most_steps.max(steps);
        let power = f64x4::from_bits((steps.to_bits() + ((1 << 52) - 1)) & (0x7ff << 52));
        ((power + power + unsigned).to_bits() - unsigned.to_bits()).store_array(bins);
    }
    let (relative, right, ulps) =
        (relative.reduce_max(), largest.reduce_max(), most_steps.reduce_max());
    let passes = |gate: &Bounds| {
        (absolute <= gate.atol || relative < 0.999 * gate.rtol) && ulps <= gate.ulps
    };
    let is_plain = sums.absolute.get().is_finite()
        && relative <= CLOSE
        && signs.to_array().iter().all(|bits| bits >> 63 == 0)
        && [absolute, right].map(excess_exponent) == [0, 0]
        && gates.iter().all(passes);
    is_plain.then_some((sums, Largest { absolute, relative, ulps, right }))
}
