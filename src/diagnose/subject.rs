//! A result to be judged, and the standard that it is held to.

use crate::error::Result;
use crate::exact::Reference;
use crate::measure::Diff;
use crate::number::{Format, Rounding};
use crate::op::{Arithmetic, Evidence, Form, Inputs, Op};
use crate::recipe::{InputRounding, Recipe};
use crate::tensor::{Product, Support, Tensor};

use super::{general, product};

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
}

/// A guess at how a result was computed, which it fits or does not.
#[derive(Clone)]
pub struct Hypothesis {
    pub inputs: Inputs,
    /// The true value for those inputs.
    pub reference: Reference,
    pub arithmetic: Arithmetic,
    /// Whether sums may truncate, as on tensor cores.
    pub truncating: bool,
    /// Whether sums may keep only the few bits of an fp8 tensor core.
    pub short_sums: bool,
    pub flushing: Flushing,
}

/// How much of a computation may have been flushed to zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flushing {
    Nothing,
    /// A subnormal result.
    Output,
    /// Every product and partial sum too. This only widens the tolerance, so a fit is no evidence.
    Steps,
}

/// How a result stands against a hypothesis.
#[derive(Debug, Clone, Default)]
pub struct Fit {
    /// The elements that it cannot explain, the surest first.
    pub outliers: Vec<usize>,
    /// Whether one of them is beyond every order of summation.
    pub proven: bool,
    /// Whether they are outliers only beside the other elements, and each within its own tolerance.
    pub is_subtle: bool,
    /// Elements that failed a first test and were too many to examine further.
    pub unexamined: usize,
}

impl Fit {
    pub fn holds(&self) -> bool {
        self.outliers.is_empty()
    }
}

impl<'a> Subject<'a> {
    /// The floating-point output, or else the indices.
    pub(super) fn main(&self) -> &'a Measured {
        &self.outputs[0]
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

    /// The hypothesis that it was computed as it declares.
    pub(super) fn as_declared(&self) -> Hypothesis {
        let narrow_factors = self
            .inputs
            .numbers()
            .filter_map(Tensor::format)
            .take(2)
            .all(|format| Format::Tf32.contains(format));
        Hypothesis {
            inputs: self.inputs.clone(),
            reference: self.main().reference.clone(),
            arithmetic: Arithmetic {
                declared: self.declared,
                accumulator: self.accumulator(),
                output: self.output(),
            },
            truncating: narrow_factors && self.accumulator() == Format::F32
                || self.standard.tensor_core.is_some(),
            short_sums: false,
            flushing: Flushing::Nothing,
        }
    }

    /// The hypothesis that it was computed as it declares, but from other inputs.
    pub(super) fn with_inputs(&self, inputs: Inputs) -> Result<Hypothesis> {
        let reference =
            self.op.reference(&inputs, self.output())?.swap_remove(self.main().position);
        Ok(Hypothesis { inputs, reference, ..self.as_declared() })
    }

    /// Tests a hypothesis on the main output. Elements equal to those of `replayed` need no test.
    pub(super) fn fit(&self, hypothesis: &Hypothesis, replayed: Option<&Tensor>) -> Result<Fit> {
        match self.product(&hypothesis.inputs) {
            Some(product) => product::fit(&product, &self.main().result, hypothesis, replayed),
            None => general::fit(self, hypothesis, replayed),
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
