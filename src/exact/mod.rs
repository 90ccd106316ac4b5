//! Exact results: correctly rounded, with what the rounding left over.

mod accumulator;
mod dot;
pub mod elementary;
pub mod elementwise;
mod estimate;
mod gemm;
mod kernels;
mod lines;
mod matrix;
mod product;
mod reference;
mod running;
mod scratch;
mod settle;
mod sparse;
mod streamed;
#[cfg(test)]
mod tests;
mod tiled;
pub mod wide;

pub use accumulator::Accumulator;
pub use dot::dot;
pub use matrix::Matrix;
pub use product::product;
pub use reference::Reference;
pub use running::{running_sums, total};
