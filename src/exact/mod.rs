//! Exact results: correctly rounded, with what the rounding left over.

mod accumulator;
pub mod elementwise;
mod product;
mod reference;

pub use accumulator::Accumulator;
pub use product::{dot, product};
pub use reference::Reference;
