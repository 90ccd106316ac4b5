//! Exact results: correctly rounded, with what the rounding left over.

mod accumulator;
mod dot;
pub mod elementary;
pub mod elementwise;
mod estimate;
pub mod fourier;
mod gemm;
mod kernels;
pub mod linear;
mod lines;
mod matrix;
mod product;
mod reference;
pub mod residual;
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

/// Refuses e8m0 as the format of a sum, since it has no zero and no sign.
fn require_zero(format: crate::number::Format) -> crate::error::Result<()> {
    if format.holds(0.0) {
        return Ok(());
    }
    Err(crate::error!("{format} holds only scales, and cannot be the format of this result")
        .help("give the result another format, as in --output f32"))
}
