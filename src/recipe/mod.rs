//! Recipes: arithmetic spelled out, and its execution on a CPU.

mod describe;
mod elementwise;
mod exceptions;
mod execute;
mod keys;
pub mod order;
mod plan;
mod range;
mod region;
mod resolved;
mod scalar;
mod stage;
pub mod tensor_core;
#[cfg(test)]
mod tests;
mod trace;

pub use elementwise::{elementwise, elementwise_exceptions};
pub use exceptions::product_exceptions;
pub use execute::{SampledTerms, needs_only_stored_terms, product, submatrix};
pub use keys::{
    Divide, Epilogue, InputRounding, NanPolicy, Prescale, Recipe, Subnormals, Ties, Unstored,
};
pub use order::Order;
pub use plan::{Plan, PlanStep};
pub use range::Magnitudes;
pub use region::{Indices, Region};
pub use resolved::ResolvedRecipe;
pub use stage::{RoundedOperation, Stage, StageOperand};
pub use trace::{PartialSum, Parting, Trace, trace};
