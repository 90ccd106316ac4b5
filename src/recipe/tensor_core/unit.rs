//! Which arithmetic a GPU, an instruction and the formats select.

use crate::error;
use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Tensor};

use super::Generation::{self, A100, Ada, B200, H100, H200, V100};
use super::Instruction::{self, MmaSync, Tcgen05, Wgmma, Wmma};
use super::block::BlockFma;
use super::tiles;

/// A combination of GPU, instruction and formats that exists in hardware.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CoreUnit {
    generation: Generation,
    instruction: Instruction,
    factors: [Format; 2],
    arithmetic: BlockFma,
}

impl CoreUnit {
    /// The unit for factors of one format; f32 is read as tf32, by truncation. The default
    /// instruction is `wgmma` for fp8 on Hopper, otherwise `mma.sync`.
    pub fn new(
        generation: Generation,
        instruction: Option<Instruction>,
        inputs: Format,
        accumulate: Format,
    ) -> Result<Self> {
        Self::mixed(generation, instruction, [inputs; 2], accumulate)
    }

    /// The unit for left and right factors of these formats, which only in fp8 may differ.
    pub fn mixed(
        generation: Generation,
        instruction: Option<Instruction>,
        factors: [Format; 2],
        accumulate: Format,
    ) -> Result<Self> {
        let factors = factors.map(|own| if own == Format::F32 { Format::Tf32 } else { own });
        let hopper_fp8 = matches!(generation, H100 | H200) && is_fp8(factors[0]);
        let instruction = instruction.unwrap_or(if hopper_fp8 { Wgmma } else { MmaSync });
        require_hardware(generation, instruction, factors, accumulate)
            .map_err(|error| error.at("tensor_core"))?;
        let arithmetic = arithmetic(generation, instruction, factors, accumulate);
        Ok(Self { generation, instruction, factors, arithmetic })
    }

    /// One unit for each different arithmetic on these formats, the most widely used first.
    pub fn distinct(inputs: Format, accumulate: Format) -> Vec<Self> {
        let mut units: Vec<Self> = Vec::new();
        for instruction in [None].into_iter().chain(Instruction::ALL.map(Some)) {
            for generation in [H100, A100, Ada, B200, V100] {
                let unit = Self::new(generation, instruction, inputs, accumulate).ok();
                let is_new = |unit: &Self| !units.iter().any(|known| known.same_bits(unit));
                units.extend(unit.filter(is_new));
            }
        }
        units
    }

    /// Whether the two give the same bits for every input.
    pub fn same_bits(&self, other: &Self) -> bool {
        self.factors == other.factors && self.arithmetic == other.arithmetic
    }

    /// The GPU.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// The instruction, with the default resolved.
    pub fn instruction(&self) -> Instruction {
        self.instruction
    }

    /// The formats in which the left and right factors are read.
    pub fn factors(&self) -> [Format; 2] {
        self.factors
    }

    /// The accumulator's format.
    pub fn accumulate(&self) -> Format {
        self.arithmetic.accumulate
    }

    /// How many products pass between one value of the accumulator and the next.
    pub fn step(&self) -> usize {
        self.arithmetic.step()
    }

    /// The fraction bits that each term keeps below the largest exponent of its block.
    pub fn aligned_bits(&self) -> i32 {
        self.arithmetic.aligned_bits
    }

    /// `c + a[0] * b[0] + a[1] * b[1] + ...`, with `c` first rounded to the accumulator's format.
    pub fn dot(&self, a: &[f64], b: &[f64], c: f64) -> f64 {
        assert_eq!(a.len(), b.len());
        tiles::dot(&self.arithmetic, a, b, c)
    }

    /// `a @ b + c` as one chain of instructions for each element, in the accumulator's format.
    ///
    /// The factors must be values of this unit's formats, or f32 for tf32. The addend, rounded,
    /// starts the accumulator. The scales and the divisor are left to the caller.
    pub fn product(&self, product: &Product) -> Result<Tensor> {
        tiles::product(&self.arithmetic, product)
    }
}

fn is_fp8(format: Format) -> bool {
    matches!(format, Format::E4m3 | Format::E5m2)
}

fn require_hardware(
    generation: Generation,
    instruction: Instruction,
    [left, right]: [Format; 2],
    accumulate: Format,
) -> Result<()> {
    let fp8 = is_fp8(left);
    let refusal = if left == Format::F64 || right == Format::F64 {
        error!("tensor cores are emulated for f16, bf16, tf32 and fp8 factors, not for f64")
            .help("set `dtype`; an f64 tensor core is a chain of FMAs, which is `fma = true`")
    } else if left != right && !(fp8 && is_fp8(right)) {
        error!("no tensor core multiplies {left} by {right}")
            .help("set `dtype`, so that both factors have one format")
    } else if generation == V100 && left != Format::F16 {
        error!("v100 tensor cores have no {left}").help("they take only `dtype = \"f16\"`")
    } else if generation == A100 && fp8 {
        error!("a100 tensor cores have no {left}").help("fp8 needs ada, h100, h200 or b200")
    } else if instruction == Wgmma && !matches!(generation, H100 | H200) {
        error!("{generation} has no `wgmma` instruction").help("only h100 and h200 have it")
    } else if instruction == Tcgen05 && generation != B200 {
        error!("{generation} has no `tcgen05` instruction").help("only b200 has it")
    } else if instruction == Wmma && fp8 {
        error!("`wmma` takes no {left} factors").help("use `instruction = \"mma.sync\"`")
    } else if accumulate != Format::F32
        && !(accumulate == Format::F16 && (fp8 || left == Format::F16))
    {
        error!("tensor cores cannot accumulate {left} products in {accumulate}")
            .help("`accumulate` is f32, or f16 for f16 and fp8 factors")
    } else {
        return Ok(());
    };
    Err(refusal)
}

fn arithmetic(
    generation: Generation,
    instruction: Instruction,
    factors: [Format; 2],
    accumulate: Format,
) -> BlockFma {
    const NO_FLOOR: i16 = -200;
    let (fp8, tf32) = (is_fp8(factors[0]), factors[0] == Format::Tf32);
    // From Hopper on, fp8 `mma.sync` is compiled to conversions and two f16 instructions.
    let widened = fp8 && instruction == MmaSync && generation != Ada;
    let (block, aligned_bits, result_bits, floors) = match generation {
        Ada if fp8 => (16, 13, 13, [NO_FLOOR; 2]),
        H100 | H200 if fp8 && !widened => (32, 13, 13, [NO_FLOOR; 2]),
        B200 if fp8 && !widened => (32, 25, 23, [NO_FLOOR; 2]),
        V100 => (4, 23, 23, [NO_FLOOR, -19]),
        A100 | Ada => (if tf32 { 4 } else { 8 }, 24, 23, [-132, -20]),
        H100 | H200 | B200 if tf32 && instruction == Wmma => (4, 25, 23, [-133, -21]),
        H100 | H200 | B200 => (if tf32 { 8 } else { 16 }, 25, 23, [-133, -21]),
    };
    BlockFma {
        block,
        aligned_bits,
        result_bits,
        lowest_alignment: floors[usize::from(accumulate == Format::F16)],
        decoded_as: if widened { [Format::F16; 2] } else { factors },
        accumulate,
        widened,
    }
}
