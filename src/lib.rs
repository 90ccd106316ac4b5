//! A floating-point divergence auditor: is it rounding or a bug, which side is nearer the exact
//! answer, and what mechanism caused it.

// Each module uses only those listed before it.
pub mod error;

pub mod keys;

pub mod number;

pub mod tensor;

pub mod files;

pub mod exact;

pub mod recipe;

pub mod measure;

pub mod inspect;

pub mod op;

pub mod backend;

pub mod diagnose;

pub mod scenario;

pub mod report;

pub mod audit;

pub mod cli;
