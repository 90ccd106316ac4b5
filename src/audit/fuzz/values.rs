//! The kinds of value that break kernels.

use clap::ValueEnum;
use serde::Deserialize;

use crate::number::{Format, power_of_two};
use crate::tensor::Tensor;
use crate::tensor::generate::{Distribution, Generator};

/// What a floating-point input is filled with. A row is a line along its last axis.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Filling {
    /// Standard normal
    #[default]
    Normal,
    /// All negative, which a maximum that starts from zero misses
    Negative,
    /// All positive, so that rounding errors of one sign add up
    Positive,
    /// A large mean and a small spread, which ruin a one-pass variance and overflow exp
    Offset,
    /// The same below zero, where every exp underflows
    NegativeOffset,
    /// Large and of either sign
    Large,
    /// Small enough for an epsilon to matter
    Small,
    /// Spread over many binades
    Wide,
    /// A few whole numbers, with many ties and zeros
    Ties,
    /// One value throughout each row, and rows of zeros
    Constant,
    /// Rows that begin with a run of -inf, as masked scores do
    Masked,
    /// A few NaNs, infinities and signed zeros
    Special,
}

impl Filling {
    /// Draws the input called `name`.
    pub(super) fn draw(self, shape: &[usize], format: Format, seed: u64, name: &str) -> Tensor {
        let draw = |distribution, shape: &[usize]| {
            Generator::new(distribution, seed, name).draw(shape).to_f64().into_owned()
        };
        let normal = |mean, std| draw(Distribution::Normal { mean, std }, shape);
        let uniform = |low, high| draw(Distribution::Uniform { low, high }, shape);
        let (rows, width) = Tensor::folded(shape);
        let integers = |high: usize, count: usize| {
            draw(Distribution::Integers { low: 0.0, high: high as f64 }, &[count])
        };
        // f32's exp overflows past 88.7, and narrower formats are computed in f32. The cap leaves
        // fp8 room for a spread.
        let ceiling = format.max_finite() / 32.0;
        let large = 128f64.min(ceiling);
        // Its square takes nearly all the digits, while the values themselves keep over half.
        let offset = power_of_two(format.precision() * 4 / 9).max(large).min(ceiling);
        let values = match self {
            Self::Normal => normal(0.0, 1.0),
            Self::Negative => uniform(-4.0, -1.0),
            Self::Positive => uniform(0.25, 2.0),
            Self::Offset => normal(offset, 1.0),
            Self::NegativeOffset => normal(-offset, 1.0),
            Self::Large => normal(0.0, large / 2.0),
            // The variance is near the usual epsilon of 1e-6, unless the values would be subnormal.
            Self::Small => normal(0.0, power_of_two((-10).max(format.min_exponent() / 2))),
            Self::Wide => {
                // A product of four of them stays in range.
                let reach = (format.max_exponent() / 4 - 1).clamp(1, 20);
                draw(Distribution::WideRange { low: -reach, high: reach }, shape)
            }
            Self::Ties => draw(Distribution::Integers { low: -2.0, high: 3.0 }, shape),
            Self::Constant => {
                let levels = integers(4, rows).into_iter().map(|level| 0.75 * level);
                levels.flat_map(|level| std::iter::repeat_n(level, width)).collect()
            }
            Self::Masked => {
                let mut values = normal(0.0, 1.0);
                // The last element stays, since a row that is all masked has no softmax.
                for (row, run) in values.chunks_mut(width.max(1)).zip(integers(width, rows)) {
                    row[..run as usize].fill(f64::NEG_INFINITY);
                }
                values
            }
            Self::Special => {
                const SPECIAL: [f64; 5] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
                let mut values = normal(0.0, 1.0);
                // So few that most rows and columns of a product still have something to check.
                let places = integers(values.len(), values.len().min(SPECIAL.len()));
                let chosen = SPECIAL.iter().cycle().skip((seed % SPECIAL.len() as u64) as usize);
                for (place, &special) in places.into_iter().zip(chosen) {
                    values[place as usize] = special;
                }
                values
            }
        };
        Tensor::from_stored(shape, Format::F64, values).to_format(format)
    }
}
