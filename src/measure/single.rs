//! The kernel for two f32 sides, the common case. It gives the figures of the general kernel in
//! under half the time, by reading in place and by working on eight elements at once.

use crate::number::Format;
use crate::number::vector::fearless_simd::{Simd, f32x16, f64x8, i32x16, prelude::*, u32x16};
use crate::number::vector::prefetch;
use crate::vectorized;

use super::histogram::{BitCounter, WordLanes};
use super::sides::{Piece, cut};
use super::specials::{SpecialCounter, Specials};
use super::sums::{ErrorSums, LaneSums};
use super::tally::{CLOSE, Largest, Tally};
use super::tolerance::Bounds;

const BLOCK: usize = 1024;

/// An f32 as stored, at any alignment.
type Word = [u8; 4];

#[repr(C, align(64))]
struct Aligned<T>(T);

/// Measures one piece.
pub fn tally(piece: &Piece, gates: &[Bounds]) -> Tally {
    let (mut tally, mut counter) = (Tally::default(), BitCounter::default());
    let [all_left, all_right] = piece.bytes().map(|bytes| bytes.as_chunks::<4>().0);
    let mut rows: Aligned<[WordLanes; BLOCK / 8]> = Aligned([[0; 4]; BLOCK / 8]);
    // Blocks that are ragged or not all finite are measured in a copy.
    let mut copies: Option<Aligned<[[f32; BLOCK]; 2]>> = None;
    let mut expects_non_finite = false;
    // Where the sides were not close, the quicker scan is not tried on the next few blocks.
    let mut expects_close_from = 0;
    vectorized!(simd => for range in cut(0..all_left.len(), BLOCK) {
        let (mut left, mut right) = (&all_left[range.clone()], &all_right[range.clone()]);
        let (next_left, next_right) = (&all_left[range.end..], &all_right[range.end..]);
        let indices = piece.range.start + range.start..piece.range.start + range.end;
        let count = range.len().next_multiple_of(64);
        let (mut sums, mut absolute) = (ErrorSums::default(), f64::NAN);
        if count == range.len() && !expects_non_finite {
            (sums, absolute) = add_up(simd, left, right, next_left);
        }
        let mut non_finite = Specials::default();
        if !absolute.is_finite() {
            let [x, y] = copied(&mut copies, left, right, count);
            non_finite = f32::take_non_finite(x, y);
            expects_non_finite = non_finite.non_finite > 0;
            if non_finite.non_finite == range.len() as u64 {
                tally.add_block(indices, ErrorSums::default(), Largest::default(), non_finite);
                continue;
            }
            (left, right) = (bytemuck::cast_slice(x), bytemuck::cast_slice(y));
            (sums, absolute) = add_up(simd, left, right, next_left);
        }

        let rows = &mut rows.0[..count / 8];
        let bins = bytemuck::cast_slice_mut(rows);
        let mut scan = None;
        if range.start >= expects_close_from {
            scan = BlockExtremes::of::<_, true>(simd, left, right, bins, next_right);
            expects_close_from = if scan.is_some() { 0 } else { range.start + 8 * BLOCK };
        }
        let scan = match scan {
            Some(scan) => scan,
            None => BlockExtremes::of::<_, false>(simd, left, right, bins, next_right).expect("it takes any block"),
        };
        let (ulps, relative) = (scan.steps.into(), 0.0);
        let mut top = Largest { absolute, relative, ulps, right: scan.right.into() };
        if absolute > 0.0 {
            counter.add(rows);
            // The quotient in f32 is off by a few roundings, so it only tells where to look.
            let quotient = f64::from(scan.quotient) * 1.000_001;
            if quotient.is_nan() || quotient > tally.largest.relative {
                top.relative = largest_quotient(left, right);
            }
        }
        if scan.has_tiny_pair {
            let pairs = left.iter().zip(right).map(|(&x, &y)| (value(x), value(y)));
            tally.specials += f32::count_zeros(pairs, Some(Format::F32));
        }
        for (gate, beyond) in gates.iter().zip(&mut tally.beyond) {
            if top.absolute > gate.atol || top.ulps > gate.ulps {
                *beyond += count_broken(simd, left, right, gate);
            }
        }
        tally.add_block(indices, sums, top, non_finite);
    });
    counter.for_each(|bit, count| tally.bins[bit % 32 + 1] += count);
    tally
}

/// Marks the elements beyond `atol` and `rtol`, and the NaN and infinity mismatches.
pub fn mark(piece: &Piece, gate: &Bounds, marks: &mut [bool]) {
    let [left, right] = piece.bytes().map(|bytes| bytes.as_chunks::<4>().0);
    let gate = *gate;
    vectorized!(for ((mark, &x), &y) in marks.iter_mut().zip(left).zip(right) {
        let (x, y) = (value(x), value(y));
        let same = (x == y) | (x.is_nan() & y.is_nan());
        *mark = !same & (is_far(x, y, &gate) | !(x.is_finite() & y.is_finite()));
    });
}

/// Copies of both sides, padded with zeros to `count`.
fn copied<'a>(
    copies: &'a mut Option<Aligned<[[f32; BLOCK]; 2]>>,
    left: &[Word],
    right: &[Word],
    count: usize,
) -> [&'a mut [f32]; 2] {
    let [x, y] = &mut copies.get_or_insert_with(|| Aligned([[0.0; BLOCK]; 2])).0;
    [(x, left), (y, right)].map(|(copy, words)| {
        bytemuck::cast_slice_mut(&mut copy[..words.len()]).copy_from_slice(words);
        copy[words.len()..count].fill(0.0);
        &mut copy[..count]
    })
}

#[inline(always)]
fn value(word: Word) -> f32 {
    f32::from_le_bytes(word)
}

#[inline(always)]
fn widened<S: Simd>(simd: S, words: &[Word; 8]) -> f64x8<S> {
    let mut values = [0.0; 8];
    for (wide, &word) in values.iter_mut().zip(words) {
        *wide = value(word).into();
    }
    f64x8::load_array(simd, values)
}

#[inline(always)]
fn loaded<S: Simd>(simd: S, words: &[Word; 16]) -> f32x16<S> {
    f32x16::load_array(simd, bytemuck::cast(*words))
}

/// The sums and the largest difference, which is not finite unless every element is.
///
/// This loop and the scan each fetch one side's `next` block, so that memory is never idle.
#[inline(always)]
fn add_up<S: Simd>(simd: S, left: &[Word], right: &[Word], next: &[Word]) -> (ErrorSums, f64) {
    let mut lanes = LaneSums::new(simd);
    for (index, (x, y)) in left.as_chunks().0.iter().zip(right.as_chunks().0).enumerate() {
        prefetch(next, 8 * index);
        let (x, y) = (widened(simd, x), widened(simd, y));
        lanes.add(x - y, y);
    }
    let sums = lanes.total(0, 0);
    (sums, if sums.absolute.get().is_finite() { lanes.largest() } else { f64::NAN })
}

/// How many steps lie between two values.
#[inline(always)]
fn steps<S: Simd>(x: f32x16<S>, y: f32x16<S>) -> u32x16<S> {
    let (a, b) = (x.abs().to_bits().cast_signed(), y.abs().to_bits().cast_signed());
    let opposite = (x.to_bits() ^ y.to_bits()).cast_signed().simd_lt(0);
    opposite.select(a + b, (a - b).abs()).cast_unsigned()
}

/// The extremes of a block.
struct BlockExtremes {
    steps: u32,
    quotient: f32,
    right: f32,
    /// Whether some element differs in bits with both sides below the normal range.
    has_tiny_pair: bool,
}

impl BlockExtremes {
    /// Also sets, in `bins`, bit `k` for each unequal element up to 2^k steps apart.
    ///
    /// With `IF_CLOSE` it takes fewer instructions, and gives nothing unless the sides are [`CLOSE`].
    #[inline(always)]
    fn of<S: Simd, const IF_CLOSE: bool>(
        simd: S,
        left: &[Word],
        right: &[Word],
        bins: &mut [i32],
        next: &[Word],
    ) -> Option<Self> {
        let (zero, all_ones) = (u32x16::splat(simd, 0), u32x16::splat(simd, u32::MAX));
        let (mut most_steps, mut largest, mut smallest, mut signs) = (zero, zero, all_ones, zero);
        // As a signed integer, the NaN that x86 gives for 0 / 0 is below every size.
        let mut quotient = zero.cast_signed();
        let elements = left.as_chunks().0.iter().zip(right.as_chunks().0);
        for (index, (bins, (x, y))) in bins.as_chunks_mut().0.iter_mut().zip(elements).enumerate() {
            prefetch(next, 16 * index);
            let (x, y) = (loaded(simd, x), loaded(simd, y));
            let steps = match IF_CLOSE {
                true => (x.to_bits() - y.to_bits()).cast_signed().abs().cast_unsigned(),
                false => steps(x, y),
            };
            most_steps = most_steps.max(steps);
            let binned = if IF_CLOSE { steps } else { steps.min(1 << 24) };
            let as_float: f32x16<S> = binned.cast_signed().to_float();
            let power_of_two = f32x16::from_bits((as_float.to_bits() + 0x7f_ffff) & 0x7f80_0000);
            power_of_two.to_int::<i32x16<S>>().store_array(bins);
            quotient = quotient.max(((x - y).abs() / y.abs()).to_bits().cast_signed());
            largest = largest.max(y.abs().to_bits());
            if IF_CLOSE {
                signs |= x.to_bits() ^ y.to_bits();
            } else {
                let either = x.abs().to_bits() | y.abs().to_bits();
                smallest =
                    smallest.min(either | x.to_bits().simd_eq(y.to_bits()).select(all_ones, zero));
            }
        }
        let quotient = f32::from_bits(quotient.reduce_max() as u32);
        let is_close = f64::from(quotient) <= CLOSE && signs.reduce_max() >> 31 == 0;
        (is_close || !IF_CLOSE).then_some(Self {
            steps: most_steps.reduce_max(),
            quotient,
            right: f32::from_bits(largest.reduce_max()),
            has_tiny_pair: smallest.reduce_min() < f32::MIN_POSITIVE.to_bits(),
        })
    }
}

#[inline(always)]
fn largest_quotient(left: &[Word], right: &[Word]) -> f64 {
    let mut largest = 0;
    for (&x, &y) in left.iter().zip(right) {
        let (x, y) = (f64::from(value(x)), f64::from(value(y)));
        let quotient = ((x - y) / y).abs();
        largest = largest.max(if quotient > 0.0 { quotient.to_bits() as i64 } else { 0 });
    }
    f64::from_bits(largest as u64)
}

#[inline(always)]
fn is_far(x: f32, y: f32, gate: &Bounds) -> bool {
    (x - y).abs() > gate.atol as f32 + gate.rtol as f32 * y.abs()
}

#[inline(always)]
fn count_broken<S: Simd>(simd: S, left: &[Word], right: &[Word], gate: &Bounds) -> u64 {
    let mut count = 0;
    if gate.ulps == f64::INFINITY {
        for (&x, &y) in left.iter().zip(right) {
            count += u32::from(is_far(value(x), value(y), gate));
        }
        return count.into();
    }
    for (x, y) in left.as_chunks().0.iter().zip(right.as_chunks().0) {
        let steps = steps(loaded(simd, x), loaded(simd, y)).to_array();
        for ((&x, &y), steps) in x.iter().zip(y).zip(steps) {
            count += u32::from(is_far(value(x), value(y), gate) | (steps > gate.ulps as u32));
        }
    }
    count.into()
}
