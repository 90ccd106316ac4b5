//! The statistical rule for sums of products, and the location of their faults.
//!
//! Each addition errs by at most the unit roundoff times the partial sum, so an element's tolerance
//! comes from its partial sums. `screen` estimates them for all elements with one matrix product.
//! `walk` goes through the terms of those that fail. docs/method.md gives the formulas.

mod algorithms;
mod controls;
mod examiner;
mod faults;
mod misplaced;
mod orders;
mod outliers;
mod quantum;
mod sample;
mod screen;
mod source;
mod statistics;
mod terms;
mod tolerance;
mod walk;

pub use examiner::Examiner;
pub use outliers::{estimate, fit, refutes};
pub use sample::{scattered, scattered_among};
pub use source::{JudgedProduct, isolated};
pub use tolerance::ProductModel;
