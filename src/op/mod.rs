//! Operations: their shapes, their exact results, and their evaluation under a recipe.

mod axes;
mod definitions;
mod elementwise;
mod expectation;
mod inputs;
mod linalg;
mod matmul;
mod operation;
mod packing;
mod parameters;
mod quantiser;
mod quantising;
mod reduce;
mod scheme;
mod select;
mod sparse_terms;
#[cfg(test)]
mod tests;
mod written;

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use elementwise::allowance;
pub use expectation::{Arithmetic, ExaminedResult, Expected, Explanation, admits};
pub use inputs::{Input, Inputs, Role};
pub use linalg::{NormTest, Transform, matrix_at};
pub use operation::{Form, Operation, Output, Work};
pub use packing::{PackedProblem, Packing, Sparsity, is_worthwhile};
pub use quantiser::Quantiser;
pub use scheme::{InputTreatment, Scheme, Schemes};

use crate::error::{Error, Result};
use crate::expression::{Definition, Program};
use crate::keys::{self, Describe};

use written::WrittenOperation;

/// The operations with kernels of their own, which keep sparse inputs sparse.
const TUNED: &[&[Tuned]] =
    &[matmul::KINDS, reduce::KINDS, elementwise::KINDS, select::KINDS, linalg::KINDS];

type Built = (Arc<dyn Operation>, serde_json::Value);
type Accepted = (Vec<Vec<usize>>, Vec<Output>);

/// An operation that is a type.
struct Tuned {
    name: &'static str,
    inputs: &'static [Input],
    parameters: Describe,
    build: fn(toml::Table) -> Result<Built>,
}

impl Tuned {
    /// An operation whose parameters are the fields of `T`.
    const fn new<T>(name: &'static str, inputs: &'static [Input]) -> Self
    where
        T: Operation + DeserializeOwned + Serialize + JsonSchema + 'static,
    {
        let build = |parameters| {
            let operation: T = keys::parse(parameters)?;
            let resolved = serde_json::to_value(&operation).expect("parameters are plain data");
            Ok((Arc::new(operation) as Arc<dyn Operation>, resolved))
        };
        Self { name, inputs, parameters: keys::describe::<T>, build }
    }
}

enum Implementation {
    Tuned(&'static Tuned),
    Defined(&'static Definition),
    Expression(Arc<Program>),
}

/// An operation as users name or write it, before its parameters are chosen.
pub struct OperationKind {
    /// The name in scenarios and on the command line, or the text of an expression.
    pub name: String,
    /// Its inputs, in the order that the command line takes them.
    pub inputs: Vec<Input>,
    implementation: Implementation,
}

impl OperationKind {
    /// Every named operation.
    pub fn all() -> impl Iterator<Item = &'static Arc<Self>> {
        static ALL: LazyLock<Vec<Arc<OperationKind>>> =
            LazyLock::new(|| {
                let kind = |name: &str, inputs, implementation| {
                    Arc::new(OperationKind { name: name.into(), inputs, implementation })
                };
                let tuned = TUNED.iter().copied().flatten();
                let tuned =
                    tuned.map(|it| kind(it.name, it.inputs.to_vec(), Implementation::Tuned(it)));
                let defined = definitions::named();
                tuned
                    .chain(defined.map(|it| {
                        kind(it.name(), written::inputs_of(it), Implementation::Defined(it))
                    }))
                    .collect()
            });
        ALL.iter()
    }

    /// The operation with this name, or the one that this expression writes.
    pub fn named(text: &str) -> Result<Arc<Self>> {
        if text.chars().all(|c| c.is_alphanumeric() || c == '_') {
            let found = Self::all().find(|kind| kind.name == text).cloned();
            return found.ok_or_else(|| {
                Error::unknown("operation", text, Self::all().map(|kind| &*kind.name))
            });
        }
        let program = Arc::new(Program::parse(text)?);
        let inputs = written::free_names(&program);
        if inputs.is_empty() {
            crate::bail!("the expression has no inputs");
        }
        Ok(Arc::new(Self {
            name: text.trim().into(),
            inputs,
            implementation: Implementation::Expression(program),
        }))
    }

    /// Whether it is an expression, and not a name.
    pub fn is_expression(&self) -> bool {
        matches!(self.implementation, Implementation::Expression(_))
    }

    /// A short name for a case of it.
    pub fn label(&self) -> &str {
        if self.name.len() > 60 || self.name.contains('\n') { "expression" } else { &self.name }
    }

    /// What messages call it.
    pub fn title(&self) -> &str {
        if self.is_expression() { "the expression" } else { &self.name }
    }

    /// The JSON Schema of each of its parameters, which are scenario keys and flags alike.
    pub fn parameters(&self) -> serde_json::Map<String, serde_json::Value> {
        match self.implementation {
            Implementation::Tuned(tuned) => keys::properties(tuned.parameters),
            Implementation::Defined(definition) => parameters::schemas(definition),
            Implementation::Expression(_) => serde_json::Map::new(),
        }
    }

    /// The operation with these parameters.
    pub fn with(self: &Arc<Self>, given: toml::Table) -> Result<Op> {
        let (operation, parameters): Built = match &self.implementation {
            Implementation::Tuned(tuned) => (tuned.build)(given)?,
            Implementation::Defined(definition) => {
                let resolved = parameters::resolve(definition, given)?;
                (Arc::new(WrittenOperation::calling(definition, &resolved)), resolved)
            }
            Implementation::Expression(program) => match given.keys().next() {
                Some(key) => return Err(Error::unknown("key", key, []).at(key)),
                None => (Arc::new(WrittenOperation::new(program.clone())), serde_json::json!({})),
            },
        };
        Ok(Op { kind: self.clone(), parameters, schemes: [None, None], operation, accepted: None })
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
    pub kind: Arc<OperationKind>,
    /// Every parameter by name, with defaults filled in.
    pub parameters: serde_json::Value,
    /// The schemes that [`Self::quantising`] gave its factors.
    pub schemes: Schemes,
    operation: Arc<dyn Operation>,
    /// The shapes of the inputs that it has [accepted](Self::accepting), with their outputs.
    accepted: Option<Arc<Accepted>>,
}

impl Op {
    /// The operation for these inputs alone, if it can take them. An expression is then not lowered
    /// again each time that its outputs are asked for.
    pub fn accepting(self, inputs: &Inputs) -> Result<Self> {
        let shapes = inputs.tensors().map(|x| x.shape().to_vec()).collect();
        Ok(Self { accepted: Some(Arc::new((shapes, self.operation.outputs(inputs)?))), ..self })
    }

    /// See [`Operation::outputs`].
    pub fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        match self.accepted.as_deref() {
            Some((shapes, outputs)) if inputs.tensors().map(crate::Tensor::shape).eq(shapes) => {
                Ok(outputs.clone())
            }
            _ => self.operation.outputs(inputs),
        }
    }

    /// The operation as it takes these inputs. The tuned kernels are for real numbers, so for
    /// complex ones it is the definition of the same name.
    pub fn taking<'a>(self, inputs: impl IntoIterator<Item = &'a crate::Tensor>) -> Self {
        let is_complex = inputs.into_iter().any(crate::Tensor::is_complex);
        match (&self.kind.implementation, definitions::library().get(&*self.kind.name)) {
            (Implementation::Tuned(_), Some(definition))
                if is_complex && self.norm_test().is_none() || !self.has_kernel() =>
            {
                Self {
                    operation: Arc::new(WrittenOperation::calling(definition, &self.parameters)),
                    ..self
                }
            }
            _ => self,
        }
    }
}

impl Deref for Op {
    type Target = dyn Operation;

    fn deref(&self) -> &Self::Target {
        &*self.operation
    }
}
