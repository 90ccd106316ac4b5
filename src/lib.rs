//! A floating-point divergence auditor: is it rounding or a bug, which side is nearer the exact
//! answer, and what mechanism caused it.
//!
//! [`run`] audits a scenario, [`judge`] a result of your own, and [`exact()`] gives the correctly
//! rounded answer. [`read`] loads a tensor, and [`diff`] measures how two differ. The items on this
//! page are the library's interface. The hidden modules serve the binary and its tests, and change
//! freely.

mod api;

pub use api::{exact, judge, read, run};
pub use diagnose::{Basis, Cause, Diagnosis, Verdict};
pub use error::{Error, Result};
pub use measure::{Diff, diff};
pub use number::{Format, Real};
pub use report::{Case, Pair, Report, Status, Style, Variant};
pub use tensor::{Dtype, Tensor};

// Each module uses only those listed before it.
mod error;

mod keys;

#[doc(hidden)]
pub mod number;

#[doc(hidden)]
pub mod tensor;

#[doc(hidden)]
pub mod files;

#[doc(hidden)]
pub mod exact;

#[doc(hidden)]
pub mod recipe;

#[doc(hidden)]
pub mod measure;

#[doc(hidden)]
pub mod inspect;

#[doc(hidden)]
pub mod expression;
#[doc(hidden)]
pub mod op;

mod backend;

#[doc(hidden)]
pub mod diagnose;

#[doc(hidden)]
pub mod scenario;

#[doc(hidden)]
pub mod report;

#[doc(hidden)]
pub mod audit;

#[doc(hidden)]
pub mod cli;

#[cfg(feature = "python")]
mod python;
