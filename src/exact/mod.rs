//! Exact results: correctly rounded, with what the rounding left over.

pub mod elementwise;
mod reference;

pub use reference::Reference;
