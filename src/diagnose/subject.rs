//! A result to be judged, and the standard that it is held to.

use crate::exact::Reference;
use crate::measure::Diff;
use crate::number::{Format, Rounding};
use crate::op::{Evidence, Form, Inputs, Op};
use crate::recipe::{InputRounding, Recipe};
use crate::tensor::{Product, Support, Tensor};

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
    pub support: Option<&'a Support>,
    /// Whether to search for the cause of a result that passes without one.
    pub names_cause: bool,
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
        let own = self.standard.accumulate.unwrap_or(self.declared.accumulator());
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

    /// Whether the operation is a layer, which can try its own guesses on a part of the result.
    pub(super) fn is_layer(&self) -> bool {
        self.op.part(self.inputs, 0, 1).is_some()
    }

    /// The operation as a sum of products, if it is one.
    pub(super) fn product(&self, inputs: &Inputs) -> Option<Product> {
        match self.op.form(inputs) {
            Form::Product(product) => Some(product),
            _ => None,
        }
    }

    /// The result as the operation's own explanations see it.
    pub(super) fn evidence(&self) -> Evidence<'a> {
        let output = |is_float: bool| {
            self.outputs
                .iter()
                .map(|output| &output.result)
                .find(|result| result.format().is_some() == is_float)
        };
        let arithmetic = self.as_declared().arithmetic;
        Evidence {
            inputs: self.inputs,
            values: output(true),
            indices: output(false),
            reference: &self.main().reference,
            arithmetic,
        }
    }
}
