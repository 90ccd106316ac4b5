//! Bit-exact emulation of NVIDIA's tensor cores.
//!
//! The model and its parameters are those of Khattak and Mikaitis, "Accurate Models of NVIDIA
//! Tensor Cores" (doi:10.1145/3830409), whose measurements the tests replay.

mod block;
mod names;
pub mod probes;
#[cfg(test)]
mod tests;
mod tiles;
mod unit;

pub use names::{Generation, Instruction};
pub use unit::Unit;

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Tensor};

/// `a @ b + c` as one chain of instructions for each element, in the accumulator's format.
///
/// The addend, rounded to `accumulate`, starts the accumulator. The scales and the divisor are
/// left to the caller.
pub fn product(
    product: &Product,
    generation: Generation,
    instruction: Option<Instruction>,
    accumulate: Format,
) -> Result<Tensor> {
    Unit::for_product(product, generation, instruction, accumulate)?.product(product)
}
