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
pub use unit::CoreUnit;
