//! Is it rounding or a bug, and what caused it?

mod diagnosis;

pub mod search;

pub use diagnosis::{Basis, Cause, Diagnosis, Verdict};
