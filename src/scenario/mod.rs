//! Scenarios: TOML files, and the validated cases that they describe.

mod assignment;
mod axis;
pub mod builtin;
mod case;
mod input;
mod limits;
mod literal;
mod schema;
mod source;
mod sweep;
mod variant;

pub use assignment::Assignment;
pub use case::CaseSpec;
pub use input::InputSource;
pub use limits::{Limits, PairLimits};
pub use schema::schema;
pub use source::Scenario;
pub use sweep::Sweep;
pub use variant::{VariantOptions, VariantSpec};
