//! Which of two results is nearer the true value.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::exact::Reference;
use crate::number::Real;
use crate::tensor::{SparsityPattern, Tensor};
use crate::vectorized;

use super::block::Block;
use super::sides::{Sides, cut, map_ranges};
use super::sums::{self, WideSquare};

/// One of the two tensors of a pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// The first.
    Left,
    /// The second.
    Right,
}

impl Side {
    /// The one of two things that belongs to this side.
    pub fn pick<T>(self, left: T, right: T) -> T {
        if self == Self::Left { left } else { right }
    }
}

/// How two results compare in error.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nearer {
    /// The side with fewer wrong NaNs and infinities, or else the smaller sum of absolute errors.
    /// None for a tie.
    pub side: Option<Side>,
    /// The other side's sum of errors over this one's: 1 for a tie, and infinite where this side is
    /// exact or NaNs and infinities decided.
    pub ratio: Real,
    /// Elements where the left side is nearer.
    pub left_nearer: u64,
    /// Elements where the right side is nearer.
    pub right_nearer: u64,
}

/// One side's record.
#[derive(Clone, Copy, Default)]
struct Score {
    non_finite: u64,
    /// Over the elements where both sides' errors are finite.
    error: WideSquare,
    wins: u64,
}

/// Sets two results of one length against their true value.
pub fn nearer(left: &Tensor, right: &Tensor, reference: &Reference) -> Nearer {
    if let Some(support) = SparsityPattern::of([left, right, &reference.rounded]) {
        return nearer(&support.pack(left), &support.pack(right), &reference.packed(&support));
    }
    let reference = &reference.to_dense();
    let sides = [left, right].map(|result| Sides::against(result, reference));
    let parts = map_ranges(sides[0].len(), |range| {
        let pieces = sides.each_ref().map(|sides| sides.piece(range.clone()));
        let (mut block, mut errors) = (Block::new(), [[0.0; Block::SIZE]; 2]);
        let mut scores = [Score::default(); 2];
        for range in cut(range, Block::SIZE) {
            let count = range.len().next_multiple_of(8);
            for (piece, errors) in pieces.iter().zip(&mut errors) {
                piece.load(range.clone(), &mut block);
                block.gaps(&mut errors[..count]);
            }
            let [left, right] = &errors;
            scores[0].add(&left[..count], &right[..count]);
            scores[1].add(&right[..count], &left[..count]);
        }
        scores
    });
    let [left, right] = [0, 1].map(|side| {
        parts.iter().fold(Score::default(), |mut total, part| {
            total.non_finite += part[side].non_finite;
            total.error += part[side].error;
            total.wins += part[side].wins;
            total
        })
    });
    let ratios = [right.error.over(left.error).get(), left.error.over(right.error).get()];
    let (side, ratio) = match left.non_finite.cmp(&right.non_finite) {
        Ordering::Less => (Some(Side::Left), f64::INFINITY),
        Ordering::Greater => (Some(Side::Right), f64::INFINITY),
        Ordering::Equal if ratios[0] > 1.0 => (Some(Side::Left), ratios[0]),
        Ordering::Equal if ratios[1] > 1.0 => (Some(Side::Right), ratios[1]),
        Ordering::Equal => (None, 1.0),
    };
    Nearer { side, ratio: Real(ratio), left_nearer: left.wins, right_nearer: right.wins }
}

impl Score {
    fn add(&mut self, own: &[f64], other: &[f64]) {
        let mut finite = [0.0; Block::SIZE];
        vectorized!(simd => {
            let (mut non_finite, mut wins, mut largest) = (0, 0, 0);
            for ((finite, &own), &other) in finite.iter_mut().zip(own).zip(other) {
                non_finite += u64::from(own == f64::INFINITY);
                wins += u64::from(own < other);
                *finite = if (own < f64::INFINITY) & (other < f64::INFINITY) { own } else { 0.0 };
                largest = largest.max(finite.to_bits() as i64);
            }
            let errors = (&finite[..own.len()], f64::from_bits(largest as u64));
            self.error += sums::scaled(simd, errors, errors).absolute;
            self.non_finite += non_finite;
            self.wins += wins;
        });
    }
}
