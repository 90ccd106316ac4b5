//! What every operation provides.

use std::sync::Arc;

use crate::error::Result;
use crate::exact::{self, Reference};
use crate::expression::{Choice, Graph, Settings};
use crate::number::Format;
use crate::number::arithmetic::{Elementwise, Exceptions};
use crate::recipe::{self, Recipe};
use crate::tensor::{Product, Tensor, shape_text};

use super::{ExaminedResult, Explanation, Inputs, NormTest, Packing, Sparsity};

/// One of an operation's results.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// `values`, `indices` for positions, or the name of a factor.
    pub name: &'static str,
    /// Its shape, which for complex numbers ends with an axis of their two parts.
    pub shape: Vec<usize>,
    /// Whether it holds complex numbers.
    pub is_complex: bool,
    /// Whether its real numbers may be given as complex ones.
    pub may_be_complex: bool,
    /// Other shapes that libraries give it, such as that of a factor that is not reduced.
    pub other_shapes: Vec<Vec<usize>>,
}

impl Output {
    /// Floating-point results.
    pub fn values(shape: Vec<usize>) -> Self {
        Self::named("values", &shape, false)
    }

    /// Positions along an axis.
    pub fn indices(shape: Vec<usize>) -> Self {
        Self::named("indices", &shape, false)
    }

    /// Real or complex numbers that have this shape.
    pub fn named(name: &'static str, shape: &[usize], is_complex: bool) -> Self {
        let shape = shape.iter().copied().chain(is_complex.then_some(2)).collect();
        Self { name, shape, is_complex, may_be_complex: false, other_shapes: Vec::new() }
    }

    /// The same, which may also have this shape.
    pub fn or_shaped(mut self, shape: &[usize]) -> Self {
        self.other_shapes.push(Self::named(self.name, shape, self.is_complex).shape);
        self
    }

    /// Whether the elements are positions.
    pub fn is_indices(&self) -> bool {
        self.name == "indices"
    }

    /// The shape of its numbers, where a complex one counts once.
    pub fn value_shape(&self) -> &[usize] {
        &self.shape[..self.shape.len() - usize::from(self.is_complex)]
    }

    /// Whether a tensor can be this output. Complex numbers may come as pairs of real ones.
    pub fn admits(&self, tensor: &Tensor) -> bool {
        let mut shapes = self.other_shapes.iter().chain([&self.shape]);
        let own = if self.may_be_complex { tensor.value_shape() } else { tensor.shape() };
        shapes.any(|shape| shape == own)
            && (self.is_complex || self.may_be_complex || !tensor.is_complex())
    }

    /// The shapes of a tensor that is not this output, and of this output, as messages write them.
    pub fn mismatch(&self, tensor: &Tensor) -> [String; 2] {
        let is_mixed = tensor.is_complex() != self.is_complex;
        [(tensor.value_shape(), tensor.is_complex()), (self.value_shape(), self.is_complex)].map(
            |(shape, is_complex)| match is_complex {
                _ if !is_mixed => shape_text(shape),
                true => format!("complex {}", shape_text(shape)),
                false => format!("real {}", shape_text(shape)),
            },
        )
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

impl Form {
    /// The true result, rounded to `format`.
    pub fn reference(&self, format: Format) -> Result<Reference> {
        match self {
            Self::Product(product) => exact::product(product, format),
            Self::Elementwise(kind, operands) => {
                exact::elementwise::reference(*kind, operands, format)
            }
            Self::Other => unreachable!("an operation without a form gives its own reference"),
        }
    }

    /// The result under a recipe.
    pub fn evaluate(&self, recipe: &Recipe, declared: Format) -> Result<Tensor> {
        match self {
            Self::Product(product) => recipe::product(product, recipe, declared),
            Self::Elementwise(kind, operands) => {
                recipe::elementwise(*kind, operands, recipe, declared)
            }
            Self::Other => unreachable!("an operation without a form gives its own evaluation"),
        }
    }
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

    /// The test that judges it, if that is by norms. It may then have no reference.
    fn norm_test(&self) -> Option<NormTest> {
        None
    }

    /// The format of the result when none is asked for.
    fn output_format(&self, declared: Format) -> Format {
        declared
    }

    /// Whether its own kernel covers its parameters, which are otherwise left to its definition.
    fn has_kernel(&self) -> bool {
        true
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

    /// The operation as a graph with these bodies, if it is an expression and they apply.
    fn graph(&self, _inputs: &Inputs, _choice: Choice) -> Option<Graph> {
        None
    }

    /// See [`Op::quantised_by`](super::Op::quantised_by).
    fn with_quantiser(&self, _settings: Settings) -> Option<Arc<dyn Operation>> {
        None
    }

    /// The true results, rounded to `format`.
    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        Ok(vec![self.form(inputs).reference(format)?.reshaped(&self.outputs(inputs)?[0].shape)])
    }

    /// The same, with what a verdict needs from the same pass in place of a proof of each rounding.
    fn reference_to_judge(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        self.reference(inputs, format)
    }

    /// The true result before any quantising, if it quantises and has the original values.
    fn unquantised(&self, _inputs: &Inputs, _format: Format) -> Result<Option<Reference>> {
        Ok(None)
    }

    /// The results under a recipe that uses only [`Self::recipe_keys`].
    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        let output = recipe.output.or(Some(self.output_format(declared)));
        let result = self.form(inputs).evaluate(&Recipe { output, ..recipe.clone() }, declared)?;
        Ok(vec![result.reshaped(&self.outputs(inputs)?[0].shape)])
    }

    /// Recipes that may reproduce a result computed elsewhere, the most ordinary first.
    fn candidates(&self, _inputs: &Inputs, _declared: Format) -> Vec<Recipe> {
        Vec::new()
    }

    /// Its usual conventions, the likeliest first.
    fn explanations<'a>(&'a self, _evidence: ExaminedResult<'a>) -> Vec<Explanation<'a>> {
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
