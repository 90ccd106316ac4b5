//! A result to be judged, and the standard that it is held to.

use std::sync::OnceLock;

use crate::exact::Reference;
use crate::expression::{Choice, Graph};
use crate::measure::Diff;
use crate::number::{Format, Rounding};
use crate::op::{ExaminedResult, Form, Inputs, Op};
use crate::recipe::{InputRounding, Recipe};
use crate::tensor::{Product, SparsityPattern, Tensor};

/// Fewer results than this fit a narrow format, or an unsound order, by chance.
pub const FEW: usize = 8;

/// One output of a result, beside its true value.
#[derive(Clone)]
pub struct Measured {
    /// Its position among the operation's outputs.
    pub position: usize,
    /// What was computed.
    pub result: Tensor,
    /// What should have been.
    pub reference: Reference,
    /// The difference.
    pub error: Diff,
}

/// What is known of how a result was computed.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// This process executed this recipe.
    Executed(&'a Recipe),
    /// A device was meant to follow this recipe.
    Intended(&'a Recipe),
    /// Nothing.
    Unknown,
}

/// A result to be judged.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// The operation.
    pub op: &'a Op,
    /// The inputs that it was given.
    pub inputs: &'a Inputs,
    /// The format that it declares.
    pub declared: Format,
    /// The rest of the arithmetic that it declares.
    pub standard: &'a Recipe,
    /// What is known of how it was computed.
    pub origin: Origin<'a>,
    /// Its outputs, at least one.
    pub outputs: &'a [Measured],
    /// Whether it is the packed form of a sparse problem, which leaves out terms or elements.
    pub is_packed: bool,
    /// Where its elements lie in the result as given, if some were left out.
    pub support: Option<&'a SparsityPattern>,
    /// Whether to search for the cause of a result that passes without one.
    pub names_cause: bool,
    /// Where its operation's form and graph are kept, once they are needed.
    pub lowering: &'a Lowering,
}

/// An operation on some inputs, as a form and as a graph.
#[derive(Default)]
pub struct Lowering {
    form: OnceLock<Form>,
    graph: OnceLock<Option<Graph>>,
}

impl<'a> Subject<'a> {
    /// The floating-point output, or else the indices.
    pub(super) fn main(&self) -> &'a Measured {
        &self.outputs[0]
    }

    /// Whether every element of every output has the correctly rounded value.
    pub(super) fn is_correctly_rounded(&self) -> bool {
        self.outputs.iter().all(|output| output.error.misrounded == Some(0))
    }

    /// The format of the result.
    pub(super) fn output(&self) -> Format {
        self.main().reference.rounded.format().unwrap_or(self.declared)
    }

    /// The narrowest format that it declares for its sums.
    pub(super) fn accumulator(&self) -> Format {
        // Atomics add straight into the result, so in its own format.
        let usual = match self.graph().is_some_and(Graph::is_scatter) && self.product().is_some() {
            true => self
                .standard
                .intermediate
                .unwrap_or(self.declared)
                .narrower(self.declared.accumulator()),
            false => self.declared.accumulator(),
        };
        let own = self.standard.accumulate.unwrap_or(usual);
        [self.standard.partials, self.standard.combine_in]
            .into_iter()
            .flatten()
            .fold(own, Format::narrower)
    }

    /// The rounding of its operands that a recipe asks for, itself or by putting f32 on tensor cores.
    pub(super) fn input_rounding(&self, recipe: &Recipe) -> Option<InputRounding> {
        let on_tensor_cores = recipe.tensor_core.is_some()
            && self.inputs.numbers().next().and_then(Tensor::format) == Some(Format::F32);
        recipe.round_inputs.or(on_tensor_cores
            .then_some(InputRounding { format: Format::Tf32, direction: Rounding::TowardZero }))
    }

    /// Whether it declares a last rounding that may err by a whole ULP.
    pub(super) fn is_directed(&self) -> bool {
        self.standard.rounding.is_some_and(Rounding::is_directed)
    }

    /// The recipe that it is known or meant to follow.
    pub(super) fn known_recipe(&self) -> Option<&'a Recipe> {
        match self.origin {
            Origin::Executed(recipe) | Origin::Intended(recipe) => Some(recipe),
            Origin::Unknown => None,
        }
    }

    pub(super) fn form(&self) -> &'a Form {
        self.lowering.form.get_or_init(|| self.op.form(self.inputs))
    }

    /// The operation as a graph, if it is an expression.
    pub(super) fn graph(&self) -> Option<&'a Graph> {
        self.lowering.graph.get_or_init(|| self.op.graph(self.inputs, Choice::AsWritten)).as_ref()
    }

    /// The operation as a sum of products, if it is one.
    pub(super) fn product(&self) -> Option<&'a Product> {
        if let Form::Product(product) = self.form() { Some(product) } else { None }
    }

    /// The factors of a product, or else the first two inputs that hold numbers.
    pub(super) fn factors(&self) -> Vec<&'a Tensor> {
        match self.product() {
            Some(product) => [&product.a].into_iter().chain(&product.b).collect(),
            None => self.inputs.numbers().take(2).collect(),
        }
    }

    /// The result as the operation's own explanations see it.
    pub(super) fn evidence(&self) -> ExaminedResult<'a> {
        let output = |is_float: bool| {
            self.outputs
                .iter()
                .map(|output| &output.result)
                .find(|result| result.format().is_some() == is_float)
        };
        let arithmetic = self.as_declared().arithmetic;
        ExaminedResult {
            inputs: self.inputs,
            values: output(true),
            indices: output(false),
            reference: &self.main().reference,
            arithmetic,
        }
    }
}
