//! How alike two sides are: the bits that agree, and simple rules that turn one into the other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::sides::Sides;
use crate::measure::tally::Tally;
use crate::measure::words::significant;
use crate::measure::{Diff, Side};
use crate::number::{Format, Real, Rounder, Rounding};

use super::sample::Sample;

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
}

impl Relation {
    pub(super) fn find(sides: &Sides, diff: &Diff, tally: &Tally, sample: &Sample) -> Option<Self> {
        if sample.pairs.len() < 3 {
            return None;
        }
        Self::rounding(sides, sample)
            .or_else(|| Self::linear(sides, diff, tally, sample))
            .or_else(|| Self::transposition(sides, diff))
    }

    fn rounding(sides: &Sides, sample: &Sample) -> Option<Self> {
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
    fn linear(sides: &Sides, diff: &Diff, tally: &Tally, sample: &Sample) -> Option<Self> {
        let sums = &tally.sums;
        let slope = sums.products.over(sums.right_squares).get();
        let by_factor = slope * sums.products.over(sums.squares).get();
        let by_offset = (diff.bias.0 / diff.rms.0).powi(2);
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
            (by_offset > 0.99 && follows(&|_| diff.bias.0)).then_some(Self::Offset(diff.bias))
        }
    }

    fn transposition(sides: &Sides, diff: &Diff) -> Option<Self> {
        let is_square = matches!(sides.shape[..], [.., rows, columns] if rows == columns);
        if !is_square || diff.relative_rms.0 < 0.1 {
            return None;
        }
        let swapped = Sample::of(&Sides::between(&sides.left, &sides.right.transposed()).packed());
        (swapped.relative_rms(f64::INFINITY) < 0.01).then_some(Self::Transposed)
    }

    pub(super) fn sentence(&self, sample: &Sample) -> String {
        let caveat = sample.caveat();
        let subject = |side: Side| side.pick("Left is right", "Right is left");
        match *self {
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
        }
    }
}

/// The bits that a relative difference leaves, to one decimal, up to all that the format has.
pub fn agreeing_bits(relative: f64, format: Format) -> f64 {
    let bits = if relative < 1.0 { (-relative.log2() * 10.0).round() / 10.0 } else { 0.0 };
    bits.min(format.precision().into())
}

/// The format whose arithmetic usually leaves differences of this size.
///
/// One rounding to p bits leaves about p + 1 of them norm-wise, and a long sum loses a few more.
pub fn resemblance(diff: &Diff, stored: Format) -> Option<&'static str> {
    let dilution = (diff.count as f64 / diff.differing as f64).sqrt();
    let bits = -(diff.relative_rms.0 * dilution).log2();
    let own = f64::from(stored.precision());
    if bits >= own - (own / 4.0).max(1.5) {
        return Some(stored.name());
    }
    let is_widespread = 4 * diff.differing >= diff.count;
    let name = match bits {
        17.0..28.0 => "f32",
        10.2..14.5 => "tf32 or f16",
        7.0..10.2 => "bf16",
        3.5..6.5 => "fp8 (e4m3 or e5m2)",
        _ => return None,
    };
    is_widespread.then_some(name)
}

/// Says how many bits agree, and what that is like.
pub fn sentence(bits: f64, resembles: Option<&str>, stored: Format) -> String {
    let agree = format!("About {} of {stored}'s {} bits agree", bits.round(), stored.precision());
    match resembles {
        _ if bits < 1.0 => "No bits agree: the differences are as large as the values.".into(),
        Some(name) if name == stored.name() => {
            format!("{agree}, as is usual for {name} arithmetic.")
        }
        Some(name) => format!("{agree}, which resembles {name} precision."),
        None => format!("{agree}."),
    }
}
