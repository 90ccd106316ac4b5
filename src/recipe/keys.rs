//! The recipe as a user writes it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::number::arithmetic::Fpu;
use crate::number::{Format, Rounder, Rounding};

use super::tensor_core::{Generation, Instruction};
use super::{Order, Region};

macro_rules! recipe {
    ($($(#[$doc:meta])* $key:ident: $type:ty,)*) => {
        /// Arithmetic spelled out. The empty recipe is sequential, without FMA, rounding to nearest
        /// even, accumulating in f32 (f64 for f64).
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Recipe {
            $(
                $(#[$doc])*
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $key: Option<$type>,
            )*
        }

        impl Recipe {
            /// The name of every key.
            pub const KEYS: &[&str] = &[$(stringify!($key)),*];

            /// The keys that are set.
            pub fn keys(&self) -> Vec<String> {
                let keys = [$(self.$key.is_some().then_some(stringify!($key))),*];
                keys.into_iter().flatten().map(String::from).collect()
            }
        }
    };
}

recipe! {
    /// The order of summation.
    order: Order,
    /// Whether a product enters the sum unrounded.
    fma: bool,
    /// The format of the arithmetic.
    accumulate: Format,
    /// The format of the result.
    output: Format,
    /// A rounding of the factors, before any arithmetic.
    round_inputs: InputRounding,
    /// The direction of every later rounding.
    rounding: Rounding,
    /// What the accumulator's operations do with subnormals.
    subnormals: Subnormals,
    /// The GPU whose tensor cores are emulated.
    tensor_core: Generation,
    /// The instruction through which they are used.
    instruction: Instruction,
    /// The format that the outermost parts of the order are stored in.
    partials: Format,
    /// The format that those parts are added in; the accumulator's by default.
    combine_in: Format,
    /// Where `alpha` and `beta * c` enter.
    epilogue: Epilogue,
    /// The operand that `alpha` multiplies before the sum, instead of the sum.
    prescale: Prescale,
    /// How a mean divides its sum.
    divide: Divide,
    /// Parts of the output matrix with their own order. The last that holds an element counts.
    regions: Vec<Region>,
    /// What an unstored entry of a sparse operand does.
    unstored: Unstored,
    /// How a selection treats NaN.
    nan: NanPolicy,
    /// Which of equal values a selection takes.
    ties: Ties,
    /// The formula of a compound operation.
    formula: String,
    /// The format of a compound operation's intermediate tensors.
    intermediate: Format,
    /// The tile size of a compound operation's formula.
    tile: usize,
}

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$case_doc:meta])* $case:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name {
            $($(#[$case_doc])* $case,)*
        }
    };
}

choice! {
    /// What arithmetic does with subnormal numbers.
    #[derive(Default)]
    Subnormals {
        /// Gradual underflow, as IEEE 754 requires.
        #[default]
        Keep,
        /// Operands and results become zero, as under NVIDIA's `.ftz`.
        Flush,
        /// Operands become zero, as under x86's DAZ.
        FlushInputs,
        /// Results become zero, as under x86's FTZ.
        FlushResults,
    }
}

choice! {
    /// Where `alpha` and `beta * c` enter a sum `s`.
    Epilogue {
        /// `alpha * s + beta * c`, with three roundings.
        Separate,
        /// `fma(alpha, s, beta * c)`.
        Fused,
        /// `fma(beta, c, alpha * s)`.
        FusedBeta,
        /// The sum starts from `beta * c`.
        Start,
        /// As in BLAS: `beta * c`, to which each block adds `alpha * s`.
        PerBlock,
        /// As `per-block`, with one FMA for each block.
        PerBlockFused,
    }
}

choice! {
    /// The operand that `alpha` multiplies.
    Prescale {
        /// The left factor.
        A,
        /// The right factor.
        B,
    }
}

choice! {
    /// How a sum is divided by its number of terms.
    #[derive(Default)]
    Divide {
        /// By one division.
        #[default]
        Division,
        /// By multiplying with the rounded reciprocal.
        Reciprocal,
    }
}

choice! {
    /// What an unstored entry of a sparse operand does.
    #[derive(Default)]
    Unstored {
        /// It is +0 in IEEE arithmetic, so it gives NaN against infinity.
        #[default]
        Zero,
        /// It contributes no term. As a factor or a numerator it gives +0.
        Skip,
    }
}

choice! {
    /// How a selection treats NaN.
    #[derive(Default)]
    NanPolicy {
        /// A NaN is the answer.
        #[default]
        Propagate,
        /// NaNs are left out.
        Ignore,
        /// NaN is above infinity.
        Largest,
        /// NaN is below negative infinity.
        Smallest,
    }
}

choice! {
    /// Which of equal values a selection takes.
    #[derive(Default)]
    Ties {
        /// The one with the lowest index.
        #[default]
        First,
        /// The one with the highest index.
        Last,
    }
}

impl Recipe {
    /// The recipe's arithmetic in `format`: its direction of rounding and its flushing.
    pub fn unit(&self, format: Format) -> Fpu {
        let rounder = self.conversion(format).rounder();
        match self.subnormals.unwrap_or_default() {
            Subnormals::Keep => Fpu::new(rounder),
            Subnormals::Flush => Fpu::new(rounder.flushing()).flushing_inputs(format),
            Subnormals::FlushInputs => Fpu::new(rounder).flushing_inputs(format),
            Subnormals::FlushResults => Fpu::new(rounder.flushing()),
        }
    }

    /// The recipe's conversion to `format`, which never flushes.
    pub fn conversion(&self, format: Format) -> Fpu {
        Fpu::new(Rounder::new(format, self.rounding.unwrap_or_default()))
    }
}

/// A rounding of the inputs: `tf32` to even, `tf32-away`, `tf32-truncate`, and so for any format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct InputRounding {
    /// The format rounded to.
    pub format: Format,
    /// The direction rounded in.
    pub direction: Rounding,
}

impl InputRounding {
    /// Each direction's suffixes. The first is the one written.
    const SUFFIXES: [(Rounding, &[&str]); 5] = [
        (Rounding::NearestEven, &["", "-nearest-even", "-even", "-nearest"]),
        (Rounding::NearestAway, &["-away", "-nearest-away"]),
        (Rounding::TowardZero, &["-truncate", "-truncated", "-toward-zero"]),
        (Rounding::Up, &["-up"]),
        (Rounding::Down, &["-down"]),
    ];

    /// The rounding itself.
    pub const fn rounder(self) -> Rounder {
        Rounder::new(self.format, self.direction)
    }
}

impl fmt::Display for InputRounding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.format, Self::SUFFIXES[self.direction as usize].1[0])
    }
}

impl FromStr for InputRounding {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = |(direction, suffixes): (Rounding, &[&str])| {
            let format =
                suffixes.iter().find_map(|suffix| text.strip_suffix(suffix)?.parse().ok())?;
            Some(Self { format, direction })
        };
        Self::SUFFIXES.into_iter().find_map(read).ok_or_else(|| {
            crate::error!("unknown input rounding `{text}`").help(
                "use a format such as `tf32` (to even), or add -away, -truncate, -up or -down",
            )
        })
    }
}

crate::serde_as_text!(
    InputRounding,
    "A format, alone (to even) or followed by -away, -truncate, -up or -down"
);
