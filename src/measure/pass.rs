//! The one pass over two sides, by the kernel that suits their format.

use crate::tensor::Tensor;

use super::sides::{Sides, map_ranges};
use super::tally::{GATES, Tally};
use super::tolerance::{Bounds, Tolerance};
use super::{general, single};

impl Tally {
    /// Makes the pass, checking up to three tolerances on the way.
    pub fn of(sides: &Sides, tolerances: &[Tolerance]) -> Self {
        assert!(tolerances.len() <= GATES);
        let gates: Vec<Bounds> = tolerances.iter().map(Tolerance::bounds).collect();
        let mut parts = map_ranges(sides.len(), |range| match sides.piece(range) {
            piece if sides.is_single() => single::tally(&piece, &gates),
            piece => general::tally(&piece, sides.unit, &gates),
        })
        .into_iter();
        let first = parts.next().unwrap_or_default();
        parts.fold(first, Self::followed_by)
    }
}

impl Tolerance {
    /// How many elements fail between two tensors of one length.
    pub fn failures(&self, left: &Tensor, right: &Tensor) -> u64 {
        Tally::of(&Sides::between(left, right).compacted(), &[*self]).failures(0)
    }
}
