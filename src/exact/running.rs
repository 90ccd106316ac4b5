//! The correctly rounded sums of a sequence, and of its beginnings: in two f64s while they lose
//! nothing, or else in a long accumulator.

use crate::number::{Format, Rounder, Rounding, round_to_odd, two_sum};
use crate::vectorized;

use super::Accumulator;

/// A sum in two f64s, and the size of what they could not hold: NaN past their range.
#[derive(Clone, Copy)]
struct RunningPair {
    high: f64,
    low: f64,
    lost: f64,
}

impl RunningPair {
    const EMPTY: Self = Self { high: -0.0, low: 0.0, lost: 0.0 };

    #[inline(always)]
    fn plus(self, term: f64) -> Self {
        let (high, carry) = two_sum(self.high, term);
        let (low, lost) = two_sum(self.low, carry);
        Self { high, low, lost: self.lost + lost.abs() }
    }
}

/// `high + low` rounded, and the remainder. `round` takes the nearest f64 and what that leaves.
#[inline(always)]
fn finish(high: f64, low: f64, round: impl Fn(f64, f64) -> f64) -> (f64, f64) {
    let (sum, rest) = two_sum(high, low);
    let (high, low) = if low == 0.0 { (high, 0.0) } else { (sum, rest) };
    let rounded = round(high, low);
    (rounded, if rounded.abs() < f64::INFINITY { (high - rounded) + low } else { 0.0 })
}

/// The sum of `terms` rounded to `format`, and the remainder.
#[inline(always)]
pub fn total(terms: &[f64], format: Format) -> (f64, f64) {
    let RunningPair { high, low, lost } =
        terms.iter().fold(RunningPair::EMPTY, |sum, &term| sum.plus(term));
    if lost != 0.0 {
        return long_total(terms, format);
    }
    let rounder = Rounder::new(format, Rounding::NearestEven);
    finish(high, low, |high, low| rounder.round_pair(high, low))
}

fn long_total(terms: &[f64], format: Format) -> (f64, f64) {
    let mut sum = Accumulator::new();
    terms.iter().for_each(|&term| sum.add(term));
    sum.round(format)
}

/// For each of the terms, which are in rows of `length`, writes the [`total`] of its row up to and
/// including it.
pub fn running_sums(
    terms: &[f64],
    length: usize,
    format: Format,
    rounded: &mut [f64],
    remainder: &mut [f64],
) {
    let mut lossy = Vec::new();
    let outputs = rounded.chunks_mut(length).zip(remainder.chunks_mut(length));
    vectorized!(
        for (row, (terms, (highs, lows))) in terms.chunks(length).zip(outputs).enumerate() {
            let mut sum = RunningPair::EMPTY;
            for ((&term, high), low) in terms.iter().zip(highs).zip(lows) {
                sum = sum.plus(term);
                (*high, *low) = (sum.high, sum.low);
            }
            // The quick rounding below knows nothing of e8m0's ends.
            if sum.lost != 0.0 || format == Format::E8m0 {
                lossy.push(row * length..(row + 1) * length);
            }
        }
    );
    let rounder = Rounder::new(format, Rounding::NearestEven);
    let narrow = move |high, low| rounder.narrow(round_to_odd(high, low), Rounding::NearestEven);
    vectorized!(match format {
        Format::F64 => finish_all(rounded, remainder, |high, _| high),
        _ => finish_all(rounded, remainder, narrow),
    });
    for row in lossy {
        let mut sum = Accumulator::new();
        for at in row {
            sum.add(terms[at]);
            (rounded[at], remainder[at]) = sum.round(format);
        }
    }
}

#[inline(always)]
fn finish_all(highs: &mut [f64], lows: &mut [f64], round: impl Fn(f64, f64) -> f64 + Copy) {
    for (high, low) in highs.iter_mut().zip(lows) {
        (*high, *low) = finish(*high, *low, round);
    }
}
