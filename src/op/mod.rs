//! Operations: their shapes, their exact results, and their evaluation under a recipe.

mod axes;
mod elementwise;
mod expectation;
mod inputs;
mod layers;
pub mod lookalikes;
mod matmul;
mod operation;
mod packing;
mod reduce;
mod select;
mod sparse_terms;

use std::ops::Deref;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use expectation::{
    Anatomy, Arithmetic, Departure, Evidence, Expected, Explanation, Knob, Lookalike, Part,
};
pub use inputs::{Input, Inputs, Role};
pub use operation::{Form, Operation, Output, Work};
pub use packing::{Packed, Packing, Sparsity, is_worthwhile};

use crate::error::{Error, Result};
use crate::keys::{self, Describe};

/// Every family of operations.
const FAMILIES: &[&[Kind]] = &[
    matmul::KINDS,
    reduce::KINDS,
    elementwise::KINDS,
    select::KINDS,
    layers::function::KINDS,
    layers::variance::KINDS,
    layers::cumsum::KINDS,
    layers::softmax::KINDS,
    layers::norm::KINDS,
    layers::attention::KINDS,
    layers::convolution::KINDS,
    layers::scatter::KINDS,
];

type Built = (Arc<dyn Operation>, serde_json::Value);

/// An operation as users name it, before its parameters are chosen.
pub struct Kind {
    /// The name in scenarios and on the command line.
    pub name: &'static str,
    /// Its inputs, in the order that the command line takes them.
    pub inputs: &'static [Input],
    /// Its parameters, which are scenario keys and command-line flags alike.
    pub parameters: Describe,
    build: fn(toml::Table) -> Result<Built>,
}

impl Kind {
    /// An operation whose parameters are the fields of `T`.
    const fn new<T>(name: &'static str, inputs: &'static [Input]) -> Self
    where
        T: Operation + DeserializeOwned + Serialize + JsonSchema + 'static,
    {
        let build = |parameters| {
            let operation: T = keys::parse(parameters)?;
            let settled = serde_json::to_value(&operation).expect("parameters are plain data");
            Ok((Arc::new(operation) as Arc<dyn Operation>, settled))
        };
        Self { name, inputs, parameters: keys::describe::<T>, build }
    }

    /// Every operation.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        FAMILIES.iter().copied().flatten()
    }

    /// The operation with this name.
    pub fn named(name: &str) -> Result<&'static Self> {
        let found = Self::all().find(|kind| kind.name == name);
        found.ok_or_else(|| Error::unknown("operation", name, Self::all().map(|kind| kind.name)))
    }

    /// The operation with these parameters.
    pub fn with(&'static self, parameters: toml::Table) -> Result<Op> {
        let (operation, parameters) = (self.build)(parameters)?;
        Ok(Op { kind: self, parameters, operation })
    }

    /// The names of the inputs, optional ones in brackets: `a b [c]`.
    pub fn usage(&self) -> String {
        let name = |input: &Input| {
            if input.optional { format!("[{}]", input.name) } else { input.name.into() }
        };
        self.inputs.iter().map(name).collect::<Vec<_>>().join(" ")
    }
}

/// An operation with its parameters chosen.
#[derive(Clone)]
pub struct Op {
    /// Its name and inputs.
    pub kind: &'static Kind,
    /// Every parameter by name, with defaults filled in.
    pub parameters: serde_json::Value,
    operation: Arc<dyn Operation>,
}

impl Deref for Op {
    type Target = dyn Operation;

    fn deref(&self) -> &Self::Target {
        &*self.operation
    }
}
