//! Scenarios: TOML files, and the validated cases that they describe.

pub mod builtin;
mod case;
mod input;
mod literal;
mod source;
mod variant;

pub use case::Case;
pub use input::Source;
pub use source::Scenario;
pub use variant::{Variant, VariantOptions};
