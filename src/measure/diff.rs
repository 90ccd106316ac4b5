//! The statistics of a difference, as reports carry them.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error};
use crate::exact::Reference;
use crate::number::{Real, power_of_two, print};
use crate::tensor::Tensor;

use super::block::Block;
use super::histogram::Bin;
use super::sides::Sides;
use super::sums::ErrorSums;
use super::tally::{Ranking, Tally};

/// Statistics of `left - right`. The sizes cover the elements that are finite on both sides.
///
/// JSON leaves out the counts after `nan_mismatches`, and the lists, where they are zero or empty.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// Elements compared.
    pub count: u64,
    /// Elements of unequal value. Two NaNs are equal, and so are +0 and -0.
    pub differing: u64,
    /// The largest absolute difference.
    pub max_abs: Real,
    /// The sum of the absolute differences.
    pub sum_abs: Real,
    /// Their root mean square.
    pub rms: Real,
    /// The largest difference relative to the right side: infinite against a zero.
    pub max_rel: Real,
    /// The largest distance in ULPs of the narrower format; for an error, of the result's format.
    pub max_ulp: Real,
    /// Elements that are NaN on one side only.
    pub nan_mismatches: u64,
    /// Infinities against a finite value or the other infinity.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub inf_mismatches: u64,
    /// +0 against -0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub zero_sign_mismatches: u64,
    /// NaNs on both sides that differ in sign or payload.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub nan_payload_mismatches: u64,
    /// Zeros against a subnormal.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub flushed: u64,
    /// For an error: elements that are not the correctly rounded value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub misrounded: Option<u64>,
    /// The mean of the signed differences; of complex ones, its modulus.
    pub bias: Real,
    /// `rms` over the root mean square of the right side. `compare` leaves out shared fill values.
    pub relative_rms: Real,
    /// Decimal digits that agree, norm-wise: -log10 of `relative_rms`, and at least zero.
    pub correct_digits: Real,
    /// The bins that are not empty, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ulp_histogram: Vec<Bin>,
    /// The few elements furthest apart: NaN and infinity mismatches, then by absolute difference.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub worst: Vec<ElementPair>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// One element of both sides.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ElementPair {
    /// Its coordinates.
    pub index: Vec<usize>,
    /// The left side, or the result.
    pub left: Real,
    /// The right side, or the correctly rounded value.
    pub right: Real,
    /// The left side as stored.
    pub left_bits: Bits,
    /// The right side as stored.
    pub right_bits: Bits,
    /// Of complex sides, the left and right imaginary parts. The rest describes the real ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imaginary: Option<[Real; 2]>,
}

/// A stored bit pattern, written in hexadecimal at its full width.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bits {
    /// The bits.
    pub pattern: u64,
    /// The width in bytes.
    pub bytes: usize,
}

impl fmt::Display for Bits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&print::bits(self.pattern, self.bytes))
    }
}

impl FromStr for Bits {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = text.trim_start_matches("0x");
        let pattern = u64::from_str_radix(digits, 16).about(format!("the bits `{text}`"))?;
        Ok(Self { pattern, bytes: digits.len().min(16).div_ceil(2) })
    }
}

crate::serde_as_text!(Bits, "a bit pattern in hexadecimal, such as 0x3f800000");

/// Measures `left - right`, for tensors of one length. Text is read in a binary side's format.
pub fn diff(left: &Tensor, right: &Tensor) -> Diff {
    let sides = Sides::between(left, right).compacted();
    Diff::new(&sides, &Tally::of(&sides, &[]))
}

/// Measures `result` less its unrounded true value.
pub fn error(result: &Tensor, reference: &Reference) -> Diff {
    let sides = Sides::against(result, reference).compacted();
    Diff::new(&sides, &Tally::of(&sides, &[]))
}

impl Diff {
    pub(super) fn new(sides: &Sides, tally: &Tally) -> Self {
        let Tally { sums, largest, specials, .. } = tally;
        let count = sides.shape.iter().product::<usize>() as u64;
        let measured = count - specials.non_finite;
        let apart: u64 = tally.bins.iter().sum();
        let bound = |bin: usize| match bin as i32 - 1 {
            exponent if exponent < sides.unit.precision() => power_of_two(exponent),
            _ => f64::INFINITY,
        };
        let bins = tally.bins.iter().enumerate().map(|(bin, &count)| Bin(Real(bound(bin)), count));
        let bins = std::iter::once(Bin(Real(0.0), measured - apart)).chain(bins);
        Self {
            count,
            differing: apart + specials.mismatches(),
            max_abs: Real(largest.absolute),
            sum_abs: Real(sums.absolute.get()),
            rms: Real(sums.squares.over(measured as f64).sqrt().get()),
            max_rel: Real(largest.relative),
            max_ulp: Real(largest.ulps),
            nan_mismatches: specials.lone_nan.iter().sum(),
            inf_mismatches: specials.infinity,
            zero_sign_mismatches: specials.zero_sign + tally.parts.zero_sign,
            nan_payload_mismatches: if sides.has_payloads() { specials.payload } else { 0 },
            flushed: specials.flushed.iter().sum(),
            misrounded: sides.is_error.then(|| tally.unequal + specials.mismatches()),
            bias: Real(match (&sides.imaginary, tally.parts.signed) {
                (None, _) => sums.signed.over(measured as f64).get(),
                (_, [real, imaginary]) => super::modulus(real, imaginary) / measured.max(1) as f64,
            }),
            ulp_histogram: bins.filter(|bin| bin.1 > 0).collect(),
            worst: worst_elements(sides, tally),
            ..Self::default()
        }
        .relative_to(sums)
    }

    /// With the norm-wise figures of these sums, which may cover only some of the elements.
    pub(super) fn relative_to(self, sums: &ErrorSums) -> Self {
        let relative = sums.squares.over(sums.right_squares).sqrt().get();
        Self { relative_rms: Real(relative), correct_digits: Real(digits(relative)), ..self }
    }

    /// Whether every element has the same value, the same sign of zero and the same NaN.
    pub fn is_identical(&self) -> bool {
        self.differing + self.zero_sign_mismatches + self.nan_payload_mismatches == 0
    }
}

/// Two decimals are all that the figure is good for, and they hide the C library's last bit.
fn digits(relative: f64) -> f64 {
    if relative < 1.0 { (-relative.log10() * 100.0).round() / 100.0 } else { 0.0 }
}

fn worst_elements(sides: &Sides, tally: &Tally) -> Vec<ElementPair> {
    let mut blocks: Vec<_> = tally.worst_blocks.clone().entries().map(|entry| entry.1).collect();
    blocks.sort_by_key(|range| range.start);
    let mut ranking = Ranking::<usize>::default();
    for range in blocks {
        let mut gaps = [0.0; Block::SIZE];
        sides.piece(range).for_each_block(|block| {
            block.gaps(&mut gaps);
            block.range.clone().zip(&gaps).for_each(|(index, &gap)| ranking.offer(gap, index));
        });
    }
    let element = |(_, index)| {
        let [(left, left_bits), (right, right_bits)] = [&sides.left, &sides.right].map(|side| {
            let (pattern, dtype) = (side.bits(index), side.dtype());
            (Real(dtype.decode(pattern)), Bits { pattern, bytes: dtype.bytes() })
        });
        let imaginary =
            sides.imaginary.as_ref().map(|it| it.each_ref().map(|it| Real(it.get(index))));
        ElementPair {
            index: sides.coordinates(index),
            left,
            right,
            left_bits,
            right_bits,
            imaginary,
        }
    };
    ranking.entries().map(element).collect()
}
