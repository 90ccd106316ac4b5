//! What every operation provides.

use crate::error::Result;
use crate::exact::{self, Reference};
use crate::number::Format;
use crate::number::arithmetic::{Elementwise, Exceptions};
use crate::recipe::{self, Recipe};
use crate::tensor::{Product, Tensor};

use super::{
    Anatomy, Arithmetic, Evidence, Explanation, Inputs, Knob, Lookalike, Packing, Part, Sparsity,
};

/// One of an operation's results.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// `values`, or `indices` for positions.
    pub name: &'static str,
    /// Its shape.
    pub shape: Vec<usize>,
}

impl Output {
    /// Floating-point results.
    pub fn values(shape: Vec<usize>) -> Self {
        Self { name: "values", shape }
    }

    /// Positions along an axis.
    pub fn indices(shape: Vec<usize>) -> Self {
        Self { name: "indices", shape }
    }

    /// Whether the elements are positions.
    pub fn is_indices(&self) -> bool {
        self.name == "indices"
    }
}

/// The common shapes of arithmetic, which backends and diagnosis handle once for all operations.
#[expect(clippy::large_enum_variant, reason = "it is matched on at once, never stored")]
pub enum Form {
    /// Sums of products. The one output is their result, reshaped.
    Product(Product),
    /// One operation on each element of operands that were broadcast to the output's shape.
    Elementwise(Elementwise, Vec<Tensor>),
    /// Neither: the operation gives its own reference and evaluation.
    Other,
}

/// What an operation's speed is measured by.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Work {
    /// Floating-point operations.
    Flops(f64),
    /// The bytes of its inputs and outputs.
    Memory,
}

/// An operation with its parameters. Every method but `outputs` may assume that `outputs` has
/// accepted the inputs. One that has a [`Form`] needs only `outputs` and `form`.
pub trait Operation: Send + Sync {
    /// The results for these inputs, or why their shapes do not suit. Reads no elements.
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>>;

    /// The arithmetic, lowered to a common form.
    fn form(&self, _inputs: &Inputs) -> Form {
        Form::Other
    }

    /// The format of the result when none is asked for.
    fn output_format(&self, declared: Format) -> Format {
        declared
    }

    /// The recipe keys that mean something for this operation.
    fn recipe_keys(&self) -> &'static [&'static str];

    /// What its speed is measured by.
    fn work(&self, _inputs: &Inputs) -> Work {
        Work::Memory
    }

    /// The axis of an input along which terms meet, and the sign with which its second half must
    /// repeat its first for them to cancel.
    fn cancelling(&self, _input: &str, axes: usize) -> (usize, f64) {
        (axes - 1, -1.0)
    }

    /// What it makes of sparse inputs. `density` gives the share of an input that is stored.
    fn sparsity(&self, _inputs: &Inputs, _density: &dyn Fn(&str) -> f64) -> Sparsity {
        Sparsity::Lost
    }

    /// See [`Op::packed`](super::Op::packed).
    fn packing(&self, _inputs: &Inputs, _results: &[&Tensor]) -> Result<Option<Packing>> {
        Ok(None)
    }

    /// The true results, rounded to `format`.
    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        let reference = match self.form(inputs) {
            Form::Product(product) => exact::product(&product, format)?,
            Form::Elementwise(kind, operands) => {
                exact::elementwise::reference(kind, &operands, format)?
            }
            Form::Other => unreachable!("an operation without a form gives its own reference"),
        };
        Ok(vec![reference.reshaped(&self.outputs(inputs)?[0].shape)])
    }

    /// The results under a recipe that uses only [`Self::recipe_keys`].
    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        let recipe = &Recipe {
            output: recipe.output.or(Some(self.output_format(declared))),
            ..recipe.clone()
        };
        let result = match self.form(inputs) {
            Form::Product(product) => recipe::product(&product, recipe, declared)?,
            Form::Elementwise(kind, operands) => {
                recipe::elementwise(kind, &operands, recipe, declared)?
            }
            Form::Other => unreachable!("an operation without a form gives its own evaluation"),
        };
        Ok(vec![result.reshaped(&self.outputs(inputs)?[0].shape)])
    }

    /// How far each element of a sound algorithm's result may be from `reference` before its final
    /// rounding; empty for not at all. Not asked of a [`Form::Product`], which has a rule of its own.
    fn allowance(
        &self,
        _inputs: &Inputs,
        _reference: &Reference,
        _arithmetic: Arithmetic,
    ) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    /// A closer look at one element that is outside its allowance, which supposes typical data.
    fn anatomy(&self, _inputs: &Inputs, _index: usize, _arithmetic: Arithmetic) -> Anatomy {
        Anatomy::default()
    }

    /// About this many rows around the element at `index`, on which guesses can be tried cheaply.
    fn part(&self, _inputs: &Inputs, _index: usize, _rows: usize) -> Option<Part> {
        None
    }

    /// What is often computed in its place by mistake. Needs [`Self::part`].
    fn lookalikes(&self, _inputs: &Inputs) -> Vec<Lookalike> {
        Vec::new()
    }

    /// Those of its explanations that are other formulas or conventions, which only allow more error.
    fn hazards<'a>(&'a self, _evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        Vec::new()
    }

    /// A parameter that may have been given any wrong value. Needs [`Self::part`].
    fn knob(&self, _inputs: &Inputs) -> Option<Knob> {
        None
    }

    /// Recipes that may reproduce a result computed elsewhere, the most ordinary first.
    fn candidates(&self, _inputs: &Inputs, _declared: Format) -> Vec<Recipe> {
        Vec::new()
    }

    /// Its usual conventions, unstable formulas and mistakes, the likeliest first.
    fn explanations<'a>(&'a self, _evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        Vec::new()
    }

    /// The floating-point exceptions that `evaluate` raises, where they can be counted.
    fn exceptions(
        &self,
        inputs: &Inputs,
        recipe: &Recipe,
        declared: Format,
    ) -> Result<Option<Exceptions>> {
        let recipe = &Recipe {
            output: recipe.output.or(Some(self.output_format(declared))),
            ..recipe.clone()
        };
        match self.form(inputs) {
            Form::Product(product) => {
                recipe::product_exceptions(&product, recipe, declared).map(Some)
            }
            Form::Elementwise(kind, operands) => {
                recipe::elementwise_exceptions(kind, &operands, recipe, declared).map(Some)
            }
            Form::Other => Ok(None),
        }
    }
}
