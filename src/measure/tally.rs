//! What one pass over two sides gathers.

use std::ops::Range;

use super::block::Parts;
use super::sides::cut;
use super::specials::Specials;
use super::sums::ErrorSums;

/// How many of the worst elements are kept.
pub const WORST: usize = 3;

/// Two values within this share of each other have one sign, neither is zero alone, and the steps
/// between them are under half of those in a binade.
pub const CLOSE: f64 = 0.125;

/// The most tolerances that one pass checks.
pub const GATES: usize = 3;

/// The elements that share one of [`Tally::ceilings`]: whole blocks of every kernel.
const STRETCH: usize = 1024;

/// The largest sizes met.
#[derive(Debug, Clone, Copy, Default)]
pub struct Largest {
    pub absolute: f64,
    pub relative: f64,
    pub ulps: f64,
    /// Of the values on the right.
    pub right: f64,
}

impl Largest {
    /// Raises each to `other`'s.
    #[inline]
    pub fn include(&mut self, other: Self) {
        self.absolute = self.absolute.max(other.absolute);
        self.relative = self.relative.max(other.relative);
        self.ulps = self.ulps.max(other.ulps);
        self.right = self.right.max(other.right);
    }
}

/// The [`WORST`] things with the largest gaps above zero, largest first. Of equals, the earliest.
#[derive(Debug, Clone, Default)]
pub struct Ranking<T>([(f64, T); WORST]);

impl<T> Ranking<T> {
    /// The gap that a newcomer must exceed.
    #[inline]
    pub fn bar(&self) -> f64 {
        self.0[WORST - 1].0
    }

    /// Ranks `thing`, if its gap is large enough.
    #[inline]
    pub fn offer(&mut self, gap: f64, thing: T) {
        if gap > self.bar() {
            let place = self.0.partition_point(|entry| entry.0 >= gap);
            self.0[place..].rotate_right(1);
            self.0[place] = (gap, thing);
        }
    }

    /// The gaps and things.
    pub fn entries(self) -> impl Iterator<Item = (f64, T)> {
        self.0.into_iter().filter(|entry| entry.0 > 0.0)
    }
}

/// Sums, counts and extremes. Sizes cover the elements that are finite on both sides.
#[derive(Debug, Clone)]
pub struct Tally {
    pub sums: ErrorSums,
    pub largest: Largest,
    pub specials: Specials,
    /// Bin `k` counts unequal elements up to 2^(k - 1) ULPs apart.
    pub bins: [u64; 56],
    /// For an error, the elements whose left and right differ, leaving the remainder aside.
    pub unequal: u64,
    /// Of complex sides, what their moduli leave out.
    pub parts: Parts,
    /// For each tolerance, the elements beyond it.
    pub beyond: [u64; GATES],
    /// The blocks that hold the worst elements, which are looked for once the pass is over.
    pub worst_blocks: Ranking<Range<usize>>,
    /// The first block that holds the largest value on the right.
    pub peak: Range<usize>,
    /// For each stretch of elements, a bound on their gaps, so that a second pass can skip most.
    ceilings: Vec<f32>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            sums: ErrorSums::default(),
            largest: Largest::default(),
            specials: Specials::default(),
            bins: [0; 56],
            unequal: 0,
            parts: Parts::default(),
            beyond: [0; GATES],
            worst_blocks: Ranking::default(),
            peak: 0..0,
            ceilings: Vec::new(),
        }
    }
}

impl Tally {
    pub fn followed_by(mut self, next: Self) -> Self {
        self.sums += next.sums;
        if next.largest.right > self.largest.right {
            self.peak = next.peak;
        }
        self.largest.include(next.largest);
        self.specials += next.specials;
        self.unequal += next.unequal;
        self.parts += next.parts;
        self.ceilings.extend(next.ceilings);
        self.bins.iter_mut().zip(next.bins).for_each(|(count, more)| *count += more);
        self.beyond.iter_mut().zip(next.beyond).for_each(|(count, more)| *count += more);
        next.worst_blocks.entries().for_each(|(gap, block)| self.worst_blocks.offer(gap, block));
        self
    }

    /// Takes in one block. `non_finite` counts what was set to zero before the rest was measured.
    #[inline]
    pub fn add_block(
        &mut self,
        range: Range<usize>,
        sums: ErrorSums,
        top: Largest,
        non_finite: Specials,
    ) {
        self.sums += sums;
        if top.right > self.largest.right {
            self.peak = range.clone();
        }
        self.largest.include(top);
        self.specials += non_finite;
        let gap = if non_finite.mismatches() > 0 { f64::INFINITY } else { top.absolute };
        let ceiling = if gap > 0.0 { (gap as f32).next_up() } else { 0.0 };
        match self.ceilings.last_mut().filter(|_| !range.start.is_multiple_of(STRETCH)) {
            Some(last) => *last = last.max(ceiling),
            None => self.ceilings.push(ceiling),
        }
        self.worst_blocks.offer(gap, range);
    }

    /// The parts of `range`, which starts where a stretch does, that may hold a gap of `size` or more.
    pub fn parts_reaching(&self, size: f64, range: Range<usize>) -> Vec<Range<usize>> {
        let mut parts = Vec::<Range<usize>>::new();
        for stretch in cut(range, STRETCH) {
            let ceiling = f64::from(self.ceilings[stretch.start / STRETCH]);
            match parts.last_mut() {
                _ if ceiling == 0.0 || ceiling < size => {}
                Some(last) if last.end == stretch.start => last.end = stretch.end,
                _ => parts.push(stretch),
            }
        }
        parts
    }

    /// How many elements fail the tolerance at `index`.
    pub fn failures(&self, index: usize) -> u64 {
        self.beyond[index] + self.specials.mismatches()
    }
}
