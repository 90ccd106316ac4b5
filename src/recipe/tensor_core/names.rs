//! The GPUs and instructions that can be named in a recipe.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A GPU whose tensor cores can be emulated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Generation {
    /// Volta.
    #[serde(alias = "V100")]
    V100,
    /// Ampere. `a2` is the same.
    #[serde(alias = "a2", alias = "A100", alias = "A2")]
    A100,
    /// Ada Lovelace. `l40s` is the same.
    #[serde(alias = "l40s", alias = "Ada", alias = "L40S")]
    Ada,
    /// Hopper.
    #[serde(alias = "H100")]
    H100,
    /// Hopper, with the arithmetic of `h100`.
    #[serde(alias = "H200")]
    H200,
    /// Blackwell.
    #[serde(alias = "B200")]
    B200,
}

impl Generation {
    /// Every generation, oldest first.
    pub const ALL: [Self; 6] =
        [Self::V100, Self::A100, Self::Ada, Self::H100, Self::H200, Self::B200];

    /// The name used in scenarios and reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::V100 => "v100",
            Self::A100 => "a100",
            Self::Ada => "ada",
            Self::H100 => "h100",
            Self::H200 => "h200",
            Self::B200 => "b200",
        }
    }
}

/// The PTX instruction through which the tensor cores are used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Instruction {
    /// The warp-level instruction, which every generation has.
    #[serde(rename = "mma.sync", alias = "mma")]
    MmaSync,
    /// The portable warp-level instruction. It has no fp8, and sums tf32 four products at a time.
    Wmma,
    /// Hopper's warp-group instruction, the only way to its fp8 unit.
    Wgmma,
    /// Blackwell's instruction.
    Tcgen05,
}

impl Instruction {
    /// Every instruction.
    pub const ALL: [Self; 4] = [Self::MmaSync, Self::Wmma, Self::Wgmma, Self::Tcgen05];

    /// The name used in scenarios and reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::MmaSync => "mma.sync",
            Self::Wmma => "wmma",
            Self::Wgmma => "wgmma",
            Self::Tcgen05 => "tcgen05",
        }
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
