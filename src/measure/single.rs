//! The kernel for two f32 sides, the common case. It gives the figures of the general kernel in
//! under half the time, by reading in place and by working on eight elements at once.

use crate::number::Format;
use crate::number::vector::fearless_simd::{Simd, f64x8, prelude::*};
use crate::vectorized;

use super::histogram::{BitCounter, Row};
use super::sides::{Piece, cut};
use super::specials::{Census, Specials};
use super::sums::{Lanes, Sums};
use super::tally::{Largest, Tally};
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
    let mut rows: Aligned<[Row; BLOCK / 8]> = Aligned([[0; 4]; BLOCK / 8]);
    // Blocks that are ragged or not all finite are measured in a copy.
    let mut copies: Option<Aligned<[[f32; BLOCK]; 2]>> = None;
    let mut expects_non_finite = false;
    vectorized!(simd => for range in cut(0..all_left.len(), BLOCK) {
        let (mut left, mut right) = (&all_left[range.clone()], &all_right[range.clone()]);
        let count = range.len().next_multiple_of(64);
        let (mut sums, mut absolute) = (Sums::default(), f64::NAN);
        if count == range.len() && !expects_non_finite {
            (sums, absolute) = add_up(simd, left, right);
        }
        let mut non_finite = Specials::default();
        if !absolute.is_finite() {
            let [x, y] = &mut copies.get_or_insert_with(|| Aligned([[0.0; BLOCK]; 2])).0;
            for (copy, words) in [(&mut *x, left), (&mut *y, right)] {
                bytemuck::cast_slice_mut(&mut copy[..words.len()]).copy_from_slice(words);
                copy[words.len()..count].fill(0.0);
            }
            non_finite = f32::take_non_finite(&mut x[..count], &mut y[..count]);
            (left, right) = (bytemuck::cast_slice(&x[..count]), bytemuck::cast_slice(&y[..count]));
            (sums, absolute) = add_up(simd, left, right);
            expects_non_finite = non_finite.non_finite > 0;
        }

        let rows = &mut rows.0[..count / 8];
        let scan = Scan::of(left, right, bytemuck::cast_slice_mut(rows));
        let mut top = Largest { absolute, relative: 0.0, ulps: scan.steps.into(), right: scan.right.into() };
        if absolute > 0.0 {
            counter.add(rows);
            // The quotient in f32 is off by a few roundings, so it only tells where to look.
            if scan.quotient.is_nan() || f64::from(scan.quotient) * 1.000_001 > tally.largest.relative {
                top.relative = largest_quotient(left, right);
            }
        }
        if scan.has_tiny_pair {
            let [x, y] = [left, right].map(bytemuck::pod_collect_to_vec::<Word, f32>);
            tally.specials += f32::count_zeros(&x, &y, Some(Format::F32));
        }
        for (gate, beyond) in gates.iter().zip(&mut tally.beyond) {
            if top.absolute > gate.atol || top.ulps > gate.ulps {
                *beyond += u64::from(count_broken(left, right, gate));
            }
        }
        let start = piece.range.start;
        tally.add_block(start + range.start..start + range.end, sums, top, non_finite);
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

/// The sums and the largest difference, which is not finite unless every element is.
#[inline(always)]
fn add_up<S: Simd>(simd: S, left: &[Word], right: &[Word]) -> (Sums, f64) {
    let mut lanes = Lanes::new(simd);
    for (x, y) in left.as_chunks().0.iter().zip(right.as_chunks().0) {
        let (x, y) = (widened(simd, x), widened(simd, y));
        lanes.add(x - y, y);
    }
    let sums = lanes.total(0, 0);
    (sums, if sums.absolute.get().is_finite() { lanes.largest() } else { f64::NAN })
}

/// How many steps lie between two values.
#[inline(always)]
fn steps(x: f32, y: f32) -> u32 {
    let (a, b) = (x.abs().to_bits() as i32, y.abs().to_bits() as i32);
    let opposite = ((x.to_bits() ^ y.to_bits()) as i32) < 0;
    if opposite { a.wrapping_add(b) as u32 } else { a.wrapping_sub(b).unsigned_abs() }
}

/// The extremes of a block.
struct Scan {
    steps: u32,
    quotient: f32,
    right: f32,
    /// Whether both sides of some element are below the normal range, and not both +0.
    has_tiny_pair: bool,
}

impl Scan {
    /// Also sets, in `bins`, bit `k` for each unequal element up to 2^k steps apart.
    #[inline(always)]
    fn of(left: &[Word], right: &[Word], bins: &mut [u32]) -> Self {
        const ROUND_UP_AND_UNBIAS: u32 = 0x7f_ffff_u32.wrapping_sub(127 << 23);
        let (mut most_steps, mut quotient, mut largest, mut smallest) = (0, 0, 0, u32::MAX);
        for ((bin, &x), &y) in bins.iter_mut().zip(left).zip(right) {
            let (x, y) = (value(x), value(y));
            let steps = steps(x, y);
            most_steps = most_steps.max(steps);
            let as_float = steps.min(1 << 24) as i32 as f32;
            let bit = as_float.to_bits().wrapping_add(ROUND_UP_AND_UNBIAS) >> 23;
            *bin = 1u32.unbounded_shl(bit);
            quotient = quotient.max(((x - y).abs() / y.abs()).to_bits() as i32);
            largest = largest.max(y.abs().to_bits());
            let either = (x.to_bits() | y.to_bits()).rotate_left(1);
            smallest = smallest.min(either.wrapping_sub(1));
        }
        Self {
            steps: most_steps,
            quotient: f32::from_bits(quotient as u32),
            right: f32::from_bits(largest),
            has_tiny_pair: smallest < 1 << 24,
        }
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
fn count_broken(left: &[Word], right: &[Word], gate: &Bounds) -> u32 {
    let pairs = left.iter().zip(right);
    let mut count = 0;
    if gate.ulps == f64::INFINITY {
        for (&x, &y) in pairs {
            count += u32::from(is_far(value(x), value(y), gate));
        }
    } else {
        for (&x, &y) in pairs {
            let (x, y) = (value(x), value(y));
            count += u32::from(is_far(x, y, gate) | (steps(x, y) > gate.ulps as u32));
        }
    }
    count
}
