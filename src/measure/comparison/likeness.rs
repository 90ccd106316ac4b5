//! How alike two sides are: the bits that agree, and simple rules that turn one into the other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::sides::Sides;
use crate::measure::sums::ErrorSums;
use crate::measure::words::significant;
use crate::measure::{Diff, Side};
use crate::number::{Format, Real, Rounder, Rounding};

use super::factors;
use super::sample::ValuePairs;

/// A rule that accounts for nearly all of a difference.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Relation {
    /// Left is right times this.
    Factor(Real),
    /// Left is right plus this.
    Offset(Real),
    /// This side is the other one rounded to nearest in this format.
    Rounded(Side, Format),
    /// This side is the other one cut short to this format.
    Truncated(Side, Format),
    /// Left is right with the last two axes swapped.
    Transposed,
    /// Some rows or columns of left are those of right with the other sign.
    Signs,
    /// Some rows or columns of left are those of right, each times a factor.
    Factors,
}

impl Relation {
    /// The rule and its sentence. `sums` cover `count` elements.
    pub(super) fn find(
        sides: &Sides,
        diff: &Diff,
        (sums, count): (&ErrorSums, u64),
        sample: &ValuePairs,
    ) -> Option<(Self, String)> {
        if sample.pairs.len() < 3 {
            return None;
        }
        let whole = Self::rounding(sides, sample)
            .or_else(|| Self::linear(sides, diff, (sums, count), sample))
            .or_else(|| Self::transposition(sides, diff));
        whole
            .and_then(|found| Some((found, found.sentence(sample)?)))
            .or_else(|| factors::find(sides, diff))
    }

    fn rounding(sides: &Sides, sample: &ValuePairs) -> Option<Self> {
        [Side::Left, Side::Right].into_iter().find_map(|side| {
            let own = side.pick(0, 1);
            let format =
                sample.narrow_format(own, side.pick(&sides.right, &sides.left).format()?)?;
            // Values that fit f16 fit tf32 too, and only those beyond f16's range tell them apart.
            let formats =
                [format, Format::Tf32].into_iter().filter(|f| f.precision() == format.precision());
            formats.into_iter().find_map(|format| {
                let fits = |direction| {
                    let rounder = Rounder::new(format, direction);
                    sample.pairs.iter().all(|pair| rounder.round(pair[1 - own]) == pair[own])
                };
                (fits(Rounding::NearestEven).then_some(Self::Rounded(side, format)))
                    .or_else(|| fits(Rounding::TowardZero).then_some(Self::Truncated(side, format)))
            })
        })
    }

    /// The least-squares factor or offset, over all elements, if it leaves under 1% of the squared
    /// difference. One huge element can do that alone, so most of the sample must follow it too.
    fn linear(
        sides: &Sides,
        diff: &Diff,
        (sums, count): (&ErrorSums, u64),
        sample: &ValuePairs,
    ) -> Option<Self> {
        let slope = sums.products.over(sums.right_squares).get();
        let by_factor = slope * sums.products.over(sums.squares).get();
        let [bias, rms] = [sums.signed.over(count as f64), sums.squares.over(count as f64).sqrt()]
            .map(|it| it.get());
        let by_offset = (bias / rms).powi(2);
        let follows = |expected: &dyn Fn(f64) -> f64| {
            let close =
                |[x, y]: &&[f64; 2]| (x - y - expected(*y)).abs() <= 0.5 * expected(*y).abs();
            10 * sample.pairs.iter().filter(close).count() >= 8 * sample.pairs.len()
        };
        // Neighbouring values differ by a factor or an offset too, but that is only rounding.
        let is_beyond_rounding = sides.unit.format().is_none() || diff.max_ulp.0 > 4.0;
        if !is_beyond_rounding {
            None
        } else if by_factor > 0.99 && by_factor + 1e-9 >= by_offset && follows(&|y| slope * y) {
            // A tiny factor is lost in `1 + slope`, and the ratio at one element is then the better.
            let [x, y] = sample.pairs[sample.pairs.len() / 2];
            let factor = if (1.0 + slope).abs() < 1e-9 && y != 0.0 { x / y } else { 1.0 + slope };
            Some(Self::Factor(Real(factor)))
        } else {
            (by_offset > 0.99 && follows(&|_| bias)).then_some(Self::Offset(Real(bias)))
        }
    }

    fn transposition(sides: &Sides, diff: &Diff) -> Option<Self> {
        let is_square = matches!(sides.shape[..], [.., rows, columns] if rows == columns);
        if !is_square || diff.relative_rms.0 < 0.1 {
            return None;
        }
        let swapped =
            ValuePairs::of(&Sides::between(&sides.left, &sides.right.transposed()).packed());
        (swapped.relative_rms(f64::INFINITY) < 0.01).then_some(Self::Transposed)
    }

    fn sentence(&self, sample: &ValuePairs) -> Option<String> {
        let caveat = sample.caveat();
        let subject = |side: Side| side.pick("Left is right", "Right is left");
        Some(match *self {
            Self::Factor(Real(0.0)) => "Left is zero throughout, or nearly.".into(),
            Self::Factor(Real(factor)) => {
                let zeros = (-(factor - 1.0).abs().log10()).clamp(0.0, 12.0) as usize;
                format!(
                    "Left is right times a constant factor, {}.",
                    significant(factor, 5 + zeros)
                )
            }
            Self::Offset(Real(offset)) => {
                format!("Left is right plus a constant offset, {}.", significant(offset, 5))
            }
            Self::Rounded(side, format) => {
                format!("{} rounded to {format}{caveat}.", subject(side))
            }
            Self::Truncated(side, format) => {
                format!("{} truncated to {format}{caveat}.", subject(side))
            }
            Self::Transposed => format!("Left matches the transpose of right{caveat}."),
            Self::Signs | Self::Factors => return None,
        })
    }
}

/// The format whose arithmetic the difference is like: the stored one if nearly all its bits agree,
/// or else the `narrow` one to which a side's values were rounded, if about as many agree as it has.
///
/// A count of bits alone names no format, since an ill-conditioned problem can leave any. One
/// rounding to p bits leaves about p + 1 of them norm-wise, and a long computation loses a few more.
pub fn resemblance(
    diff: &Diff,
    count: u64,
    stored: Format,
    narrow: Option<Format>,
) -> Option<Format> {
    let dilution = (count as f64 / diff.differing as f64).max(1.0).sqrt();
    let bits = -(diff.relative_rms.0 * dilution).log2();
    let own = f64::from(stored.precision());
    if bits >= own - (own / 4.0).max(1.5) {
        return Some(stored);
    }
    narrow.filter(|format| {
        let precision = f64::from(format.precision());
        (precision / 2.0..precision + 4.0).contains(&bits)
    })
}

/// Says how many bits agree, and what that is like.
pub fn sentence(bits: f64, resembles: Option<Format>, stored: Format) -> String {
    let agree = format!("About {} of {stored}'s {} bits agree", bits.round(), stored.precision());
    match resembles {
        _ if bits < 1.0 => "No bits agree: the differences are as large as the values.".into(),
        Some(name) if name == stored => {
            format!("{agree}, as is usual for {name} arithmetic.")
        }
        Some(name) => format!("{agree}, which resembles {name} precision."),
        None => format!("{agree}."),
    }
}
