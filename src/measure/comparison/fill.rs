//! Fill values and masks: numbers that stand for "no data", and so must not set the scale.

use crate::measure::Diff;
use crate::measure::block::Block;
use crate::measure::sides::{Sides, UlpUnit, map_ranges};
use crate::measure::sums::{self, ErrorSums};
use crate::measure::tally::Tally;
use crate::measure::words::{counted, significant};
use crate::number::Format;
use crate::vectorized;

use super::sample::ValuePairs;

/// A file seldom has more than a fill value, a missing value and a flag.
const MOST_KINDS: usize = 3;

/// Counts of the elements that the files themselves mask, each of which reads as a NaN.
#[derive(Debug, Clone, Copy, Default)]
pub struct Masks {
    /// Those masked on both sides.
    pub both: u64,
    /// Those masked only on the left, and only on the right.
    pub lone: [u64; 2],
    /// Of those, the ones that face a true NaN.
    pub against_nan: [u64; 2],
}

impl Masks {
    /// Takes what both sides mask out of the counts. No size ever includes a NaN.
    pub(super) fn leave_out(&self, diff: &mut Diff, tally: &mut Tally) {
        diff.count -= self.both;
        tally.specials.both_nan -= self.both;
        tally.specials.non_finite -= self.both;
    }

    /// What is said of the masks. Their NaNs are then no longer counted as NaNs.
    pub(super) fn sentence(&self, tally: &mut Tally) -> Option<String> {
        for side in 0..2 {
            tally.specials.lone_nan[side] -= self.lone[side] - self.against_nan[side];
            tally.specials.both_nan -= self.against_nan[side];
        }
        let elements = counted(self.both, "more element");
        (self.both > 0).then(|| format!("Both sides mask {elements}, which no figure includes."))
    }
}

/// The elements in which both sides hold a fill value, and the sums over all the others.
pub struct Fill {
    /// The size of the smallest fill value. No datum on the right is as large.
    pub floor: f64,
    pub shared: u64,
    /// Elements that are filled on one side only.
    lone: u64,
    pub sums: ErrorSums,
    /// The largest size on the right below the floor.
    below: f64,
    has_negative: bool,
}

impl Fill {
    /// Takes the largest sizes in turn, as long as they stand apart from the rest as fill values do.
    /// The sample rules that out for nearly all data, without a pass over it.
    pub fn find(sides: &Sides, tally: &Tally, sample: &ValuePairs) -> Option<Self> {
        let (mut found, mut size) = (None::<Self>, tally.largest.right);
        for _ in 0..MOST_KINDS {
            let sizes = sample.pairs.iter().map(|pair| pair[1].abs());
            let below = sizes.filter(|&other| other < size).fold(0.0, f64::max);
            let is_shared = || {
                Self::within(sides, tally.peak.clone(), size).shared > 0
                    || sample.pairs.iter().any(|[x, y]| x == y && y.abs() == size)
            };
            if !is_fill(size, below, u64::MAX) || found.is_none() && !is_shared() {
                break;
            }
            let parts = map_ranges(sides.len(), |range| Self::within(sides, range, size));
            let fill = parts.into_iter().reduce(Self::followed_by)?;
            let count = fill.shared - found.as_ref().map_or(0, |larger| larger.shared);
            if !is_fill(size, fill.below, count) {
                break;
            }
            size = fill.below;
            found = Some(fill);
        }
        found
    }

    fn within(sides: &Sides, range: std::ops::Range<usize>, floor: f64) -> Self {
        // Each format has its own rounding of 1e20, and its own `finfo.min`.
        let slack = match sides.unit {
            UlpUnit::Spacing(format) => format.epsilon() * floor,
            _ => 0.0,
        };
        let (sums, has_negative) = (ErrorSums::default(), false);
        let mut this = Self { floor, shared: 0, lone: 0, sums, below: 0.0, has_negative };
        let mut differences = [0.0; Block::SIZE];
        sides.piece(range).for_each_block(|block| {
            vectorized!(simd => {
                // Sizes are held as bits, which unlike floats may be compared in any order.
                let (mut counts, mut largest) = ([0u64; 3], [0i64; 3]);
                let pairs = block.left.iter().zip(&mut block.right).zip(&block.rest);
                for (difference, ((&x, right), &rest)) in differences.iter_mut().zip(pairs) {
                    let (y, d) = (*right, ((x - *right) - rest).clamp(f64::MIN, f64::MAX));
                    let (is_finite, is_high) = (x.is_finite() & y.is_finite(), y.abs() >= floor);
                    let is_shared = is_finite & is_high & (d.abs() <= slack);
                    counts[0] += u64::from(is_shared);
                    counts[1] += u64::from(is_finite & !is_shared & (is_high != (x.abs() == floor)));
                    counts[2] += u64::from(is_shared & (y == -floor));
                    (*difference, *right) = if is_finite & !is_shared { (d, y) } else { (0.0, 0.0) };
                    let sizes = [difference.abs(), right.abs(), if is_high { 0.0 } else { right.abs() }];
                    for (largest, size) in largest.iter_mut().zip(sizes) {
                        *largest = (*largest).max(size.to_bits() as i64);
                    }
                }
                let [absolute, right, below] = largest.map(|bits| f64::from_bits(bits as u64));
                this.sums += sums::scaled(simd, (&differences, absolute), (&block.right, right));
                (this.shared, this.lone) = (this.shared + counts[0], this.lone + counts[1]);
                (this.below, this.has_negative) = (this.below.max(below), this.has_negative | (counts[2] > 0));
            })
        });
        this
    }

    fn followed_by(mut self, next: Self) -> Self {
        self.sums += next.sums;
        (self.shared, self.lone) = (self.shared + next.shared, self.lone + next.lone);
        self.below = self.below.max(next.below);
        self.has_negative |= next.has_negative;
        self
    }

    pub fn sentence(&self) -> String {
        let value = significant(if self.has_negative { -self.floor } else { self.floor }, 6);
        let lone = match self.lone {
            0 => String::new(),
            lone => format!(" Only one side has it in {}.", counted(lone, "more element")),
        };
        format!(
            "Both sides hold what looks like a fill value or a mask, such as {value}, in {}. The \
             relative figures leave those out.{lone}",
            counted(self.shared, "element")
        )
    }
}

/// Whether `count` elements of this size are fill, where the data reach to `below`.
fn is_fill(size: f64, below: f64, count: u64) -> bool {
    // Under 1e4, the least that is usual for masks, a repeated value may well be a diagonal.
    const LARGE: f64 = 1e4;
    let is_nines = || {
        let digits = format!("{size:.5e}");
        let digits = digits.split('e').next().unwrap_or_default().trim_end_matches('0');
        digits.len() > 2 && digits.chars().all(|c| c == '9' || c == '.')
    };
    let is_limit = || Format::ALL.iter().any(|format| format.max_finite() == size);
    match count {
        0 => false,
        // A customary value need only lie outside the data, and any other far outside it.
        _ if size >= 99.0 && size > 1.2 * below && (is_nines() || is_limit()) => true,
        1 => size >= LARGE && size > 1e6 * below,
        _ => size >= LARGE && size > 3.0 * below,
    }
}
