//! The kernel for any two types, and for errors against a reference. It works in f64.

use crate::number::vector::prefetch;
use crate::number::{Format, binade, power_of_two};
use crate::vectorized;

use super::block::Block;
use super::histogram::BitCounter;
use super::sides::{Piece, UlpUnit, cut};
use super::specials::{SpecialCounter, Specials};
use super::tally::{Largest, Tally};
use super::tolerance::Bounds;
use super::{double, sums};

/// What is worked out for each element of a block.
#[repr(C, align(64))]
struct BlockScratch {
    differences: [f64; Block::SIZE],
    ulps: [f64; Block::SIZE],
    bins: [u64; Block::SIZE],
}

/// Measures one piece.
pub fn tally(piece: &Piece, unit: UlpUnit, gates: &[Bounds]) -> Tally {
    let (mut tally, mut counter) = (Tally::default(), BitCounter::default());
    let zeros = [0.0; Block::SIZE];
    let scratch = &mut BlockScratch { differences: zeros, ulps: zeros, bins: [0; Block::SIZE] };
    let stored = piece.bytes().map(|bytes| (bytes, bytes.len() / piece.range.len().max(1)));
    let block = &mut Block::new();
    // Where the shortcut fails, it is not tried on the next few blocks.
    let mut shortcut_from = if unit == UlpUnit::Step(Format::F64) { 0 } else { usize::MAX };
    for range in cut(piece.range.clone(), Block::SIZE) {
        if range.start >= shortcut_from && range.len() == Block::SIZE {
            let at = 8 * (range.start - piece.range.start);
            let bytes = piece.bytes().map(|bytes| &bytes[at..][..8 * Block::SIZE]);
            let bins = scratch.bins.as_chunks_mut().0;
            let measured = vectorized!(simd => {
                let measured = double::measure(simd, bytes, gates, bins);
                if measured.is_some_and(|(_, top)| top.absolute > 0.0) {
                    counter.add(bins);
                }
                measured
            });
            if let Some((sums, top)) = measured {
                tally.add_block(range, sums, top, Specials::default());
                continue;
            }
            shortcut_from = range.start + 8 * Block::SIZE;
        }
        piece.load(range, block);
        // Between the stages, the next block is fetched a sixth at a time.
        let next = block.range.end - piece.range.start;
        let fetch = |sixth: usize| {
            for (bytes, size) in stored {
                let lines = Block::SIZE * size / 64;
                for line in sixth * lines / 6..(sixth + 1) * lines / 6 {
                    prefetch(bytes, next * size + 64 * line);
                }
            }
        };
        vectorized!(simd => {
            let count = block.range.len().next_multiple_of(32);
            let (left, right) = (&mut block.left[..count], &mut block.right[..count]);
            let rest = &mut block.rest[..count];
            fetch(0);
            let mut survey = BlockSurvey::of(left, right);
            let mut non_finite = Specials::default();
            if !survey.all_finite {
                for ((rest, left), right) in rest.iter_mut().zip(&*left).zip(&*right) {
                    *rest = if left.is_finite() & right.is_finite() { *rest } else { 0.0 };
                }
                non_finite = f64::take_non_finite(left, right);
                survey = BlockSurvey::of(left, right);
            }
            if survey.has_zero && unit != UlpUnit::One {
                let pairs = left.iter().copied().zip(right.iter().copied());
                tally.specials += f64::count_zeros(pairs, unit.format());
            }
            tally.unequal += block.parts.map_or(survey.unequal, |parts| parts.unequal);
            tally.parts += block.parts.unwrap_or_default();

            fetch(1);
            let differences = &mut scratch.differences[..count];
            let mut top = subtract(left, right, rest, differences);
            let (ulps, bins) = (&mut scratch.ulps[..count], &mut scratch.bins[..count]);
            fetch(2);
            if top.absolute > 0.0 {
                measure_ulps(left, right, rest, unit, ulps);
                fetch(3);
                top.ulps = place_in_bins(differences, ulps, unit, bins);
                fetch(4);
                counter.add(bins.as_chunks_mut().0);
            }
            for (gate, beyond) in gates.iter().zip(&mut tally.beyond) {
                if top.absolute > gate.atol || top.ulps > gate.ulps {
                    for ((&d, &right), &ulps) in differences.iter().zip(&*right).zip(&*ulps) {
                        *beyond += u64::from(gate.is_broken(d.abs(), right, ulps));
                    }
                }
            }
            if top.absolute == f64::MAX {
                mend_clamped(left, right, ulps, gates, &mut top, &mut tally.beyond);
            }
            fetch(5);
            let sums = sums::scaled(simd, (differences, top.absolute), (right, top.right));
            tally.add_block(block.range.clone(), sums, top, non_finite);
        });
    }
    counter.for_each(|bit, count| tally.bins[bit] += count);
    tally
}

/// Measures again, in halves, the elements whose difference is beyond f64's range.
#[cold]
fn mend_clamped(
    left: &[f64],
    right: &[f64],
    ulps: &[f64],
    gates: &[Bounds],
    top: &mut Largest,
    beyond: &mut [u64],
) {
    for ((&x, &y), &ulps) in left.iter().zip(right).zip(ulps) {
        if (x - y).is_infinite() {
            let half = (x / 2.0 - y / 2.0).abs();
            top.relative = top.relative.max(half / (y / 2.0).abs());
            for (gate, beyond) in gates.iter().zip(&mut *beyond) {
                let halved = Bounds { atol: gate.atol / 2.0, ..*gate };
                let was_counted = gate.is_broken(f64::MAX, y, ulps);
                *beyond += u64::from(!was_counted && halved.is_broken(half, y / 2.0, ulps));
            }
        }
    }
}

/// Marks the elements beyond `atol` and `rtol`, and the NaN and infinity mismatches.
pub fn mark(piece: &Piece, gate: &Bounds, marks: &mut [bool]) {
    let (mut gaps, mut marks) = ([0.0; Block::SIZE], marks.chunks_mut(Block::SIZE));
    piece.for_each_block(|block| {
        block.gaps(&mut gaps);
        let elements = marks.next().unwrap_or_default().iter_mut().zip(&gaps).zip(&block.right);
        vectorized!(for ((mark, &gap), &right) in elements {
            *mark = gate.is_broken(gap, right, 0.0) | (gap == f64::INFINITY);
        });
    });
}

impl Bounds {
    #[inline(always)]
    fn is_broken(&self, size: f64, right: f64, ulps: f64) -> bool {
        (size > self.atol + self.rtol * right.abs()) | (ulps > self.ulps)
    }
}

/// What decides whether a block needs more than the usual care.
struct BlockSurvey {
    all_finite: bool,
    has_zero: bool,
    unequal: u64,
}

impl BlockSurvey {
    #[inline(always)]
    fn of(left: &[f64], right: &[f64]) -> Self {
        let (mut non_finite, mut zero, mut unequal) = (0u64, 0u64, 0);
        for (&x, &y) in left.iter().zip(right) {
            non_finite |= (x * 0.0 + y * 0.0).abs().to_bits();
            zero += u64::from((x == 0.0) | (y == 0.0));
            unequal += u64::from(x != y);
        }
        Self { all_finite: non_finite == 0, has_zero: zero != 0, unequal }
    }
}

/// The larger of two sizes held as bits, which unlike floats may be compared in any order.
#[inline(always)]
fn raise(largest: &mut i64, size: f64) {
    *largest = (*largest).max(size.to_bits() as i64);
}

#[inline(always)]
fn subtract(left: &[f64], right: &[f64], rest: &[f64], differences: &mut [f64]) -> Largest {
    let mut largest = [0; 3];
    for (((d, &x), &y), &rest) in differences.iter_mut().zip(left).zip(right).zip(rest) {
        // Two finite values can be further apart than the largest one.
        *d = ((x - y) - rest).clamp(f64::MIN, f64::MAX);
        let relative = d.abs() / (y + rest).abs();
        raise(&mut largest[0], d.abs());
        raise(&mut largest[1], if relative > 0.0 { relative } else { 0.0 });
        raise(&mut largest[2], y.abs());
    }
    let [absolute, relative, right] = largest.map(|bits| f64::from_bits(bits as u64));
    Largest { absolute, relative, right, ulps: 0.0 }
}

#[inline(always)]
fn measure_ulps(left: &[f64], right: &[f64], rest: &[f64], unit: UlpUnit, ulps: &mut [f64]) {
    let elements = ulps.iter_mut().zip(left.iter().zip(right).zip(rest));
    match unit {
        UlpUnit::Step(Format::F64) => {
            for (ulps, ((&x, &y), _)) in elements {
                *ulps = steps([x, y], [x.abs().to_bits() as i64, y.abs().to_bits() as i64]);
            }
        }
        UlpUnit::Step(format) => {
            let (floor, scale) = (format.min_normal(), power_of_two(format.precision() - 53));
            for (ulps, ((&x, &y), _)) in elements {
                *ulps = steps([x, y], [position(x, floor), position(y, floor)]) * scale;
            }
        }
        UlpUnit::Spacing(format) => {
            let (floor, scale) = (format.min_normal(), 0.5 / format.epsilon());
            for (ulps, ((&x, &y), &rest)) in elements {
                // Just below a power of two, the spacing is that of the binade below.
                let inward = ((rest < 0.0) & (y > 0.0)) | ((rest > 0.0) & (y < 0.0));
                let binade = binade(f64::from_bits(y.to_bits() - u64::from(inward)));
                let binade = if binade > floor { binade } else { floor };
                let two_over_binade = f64::from_bits((2047 << 52) - binade.to_bits());
                *ulps = ((x - y) - rest).abs() * two_over_binade * scale;
            }
        }
        UlpUnit::One => elements.for_each(|(ulps, ((x, y), rest))| *ulps = ((x - y) - rest).abs()),
    }
}

/// The steps between two values, given each one's steps from zero.
#[inline(always)]
fn steps([x, y]: [f64; 2], [a, b]: [i64; 2]) -> f64 {
    let opposite = ((x.to_bits() ^ y.to_bits()) as i64) < 0;
    (if opposite { a.wrapping_add(b) } else { a.wrapping_sub(b).wrapping_abs() }) as u64 as f64
}

/// The steps from zero to `x`, in a format with f64's precision whose smallest normal is `floor`.
#[inline(always)]
fn position(x: f64, floor: f64) -> i64 {
    let (lifted, binades) = if x.abs() < floor { (x.abs() + floor, 0) } else { (x.abs(), 1 << 52) };
    (lifted.to_bits().wrapping_sub(floor.to_bits()) as i64).wrapping_add(binades)
}

/// Sets the bit of each unequal element's bin, and gives the largest distance.
#[inline(always)]
fn place_in_bins(differences: &[f64], ulps: &[f64], unit: UlpUnit, bins: &mut [u64]) -> f64 {
    let top = power_of_two(unit.precision());
    let mut largest = 0;
    for ((bin, &d), &ulps) in bins.iter_mut().zip(differences).zip(ulps) {
        raise(&mut largest, ulps);
        let at_least_half = if ulps > 0.5 { ulps } else { 0.5 };
        let clamped = if at_least_half < top { at_least_half } else { top };
        let exponent_rounded_up =
            (clamped.to_bits() + Format::F64.min_normal().to_bits() - 1) >> 52;
        *bin = u64::from(d != 0.0) << ((exponent_rounded_up - 1022) & 63);
    }
    f64::from_bits(largest as u64)
}
