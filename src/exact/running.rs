//! The correctly rounded sums of a sequence's beginnings.

use crate::number::{Format, Rounder, Rounding, two_sum};

use super::Accumulator;

/// Sums the first terms of a sequence exactly: in two f64s while they lose nothing, then in a long
/// accumulator.
pub struct RunningSum<'a> {
    terms: &'a [f64],
    taken: usize,
    high: f64,
    low: f64,
    long: Option<Box<Accumulator>>,
}

impl<'a> RunningSum<'a> {
    /// A sum that has taken none of `terms`.
    pub fn new(terms: &'a [f64]) -> Self {
        Self { terms, taken: 0, high: -0.0, low: 0.0, long: None }
    }

    /// The sum of the first `count` terms rounded to `format`, and the remainder. Counts must not
    /// fall from one call to the next.
    #[inline(always)]
    pub fn first(&mut self, count: usize, format: Format) -> (f64, f64) {
        while self.long.is_none() && self.taken < count {
            let (high, carry) = two_sum(self.high, self.terms[self.taken]);
            let (low, lost) = two_sum(self.low, carry);
            if lost == 0.0 && (high + low).is_finite() {
                (self.high, self.low, self.taken) = (high, low, self.taken + 1);
            } else {
                (self.long, self.taken) = (Some(Box::default()), 0);
            }
        }
        if let Some(long) = &mut self.long {
            self.terms[self.taken..count].iter().for_each(|&term| long.add(term));
            self.taken = count;
            return long.round(format);
        }
        let (high, low) =
            if self.low == 0.0 { (self.high, 0.0) } else { two_sum(self.high, self.low) };
        let rounded = Rounder::new(format, Rounding::NearestEven).round_pair(high, low);
        (rounded, if rounded.is_finite() { (high - rounded) + low } else { 0.0 })
    }
}
