//! IEEE 754's basic operations, element by element, with NumPy's broadcasting.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::exact::Reference;
use crate::number::arithmetic::Elementwise;
use crate::number::{Format, Rounding};
use crate::recipe::{Recipe, Subnormals, Unstored};
use crate::tensor::{Dtype, SparsityPattern, Tensor, broadcast_shapes};

use super::packing::is_worthwhile;
use super::{
    Arithmetic, ExaminedResult, Expected, Explanation, Form, Input, Inputs, Operation, Output,
    Packing, Role, Sparsity, Tuned,
};

const X: &[Input] = &[Input::operand("x")];
const AB: &[Input] = &[Input::operand("a"), Input::operand("b")];
const ABC: &[Input] = &[AB[0], AB[1], Input::new("c", Role::Addend)];

pub(super) const KINDS: &[Tuned] = &[
    Tuned::new::<Basic<0>>("add", AB),
    Tuned::new::<Basic<1>>("sub", AB),
    Tuned::new::<Basic<2>>("mul", AB),
    Tuned::new::<Basic<3>>("div", AB),
    Tuned::new::<Basic<4>>("sqrt", X),
    Tuned::new::<Basic<5>>("fma", ABC),
    Tuned::new::<Cast>("cast", X),
];

const BASIC: [Elementwise; 6] = [
    Elementwise::Add,
    Elementwise::Sub,
    Elementwise::Mul,
    Elementwise::Div,
    Elementwise::Sqrt,
    Elementwise::Fma,
];

const RECIPE_KEYS: &[&str] =
    &["fma", "accumulate", "output", "round_inputs", "rounding", "subnormals", "unstored"];

fn shape(inputs: &Inputs) -> Result<Vec<usize>> {
    inputs.0.iter().try_fold(Vec::new(), |shape, (input, tensor)| {
        broadcast_shapes(&shape, tensor.shape()).map_err(|cause| {
            cause
                .about("shape mismatch")
                .help("from the last axis back, lengths must be equal or 1")
                .at(input.name)
                .at("inputs")
        })
    })
}

fn form(kind: Elementwise, inputs: &Inputs) -> Form {
    let shape = shape(inputs).expect("the shapes were checked");
    Form::Elementwise(kind, inputs.numbers().map(|operand| operand.broadcast_to(&shape)).collect())
}

/// Only the operands of the result's whole shape decide where it may not be zero.
fn sparsity(inputs: &Inputs, density: &dyn Fn(&str) -> f64) -> Sparsity {
    let len: usize = shape(inputs).expect("the shapes were checked").iter().product();
    let whole = inputs.0.iter().filter(|(_, operand)| operand.len() == len);
    let shares = whole.map(|(input, _)| density(input.name));
    Sparsity::Kept(shares.reduce(|sum, share| sum + share).map_or(1.0, |sum| sum.min(1.0)))
}

/// The same operation on the places where an operand of the whole shape stores something.
fn packing(
    operation: impl Operation + 'static,
    inputs: &Inputs,
    results: &[&Tensor],
) -> Result<Option<Packing>> {
    let whole_shape = shape(inputs)?;
    let len: usize = whole_shape.iter().product();
    let is_whole = |operand: &Tensor| operand.len() == len;
    let background = inputs.map(|_, operand| match operand.sparse() {
        Some(_) if is_whole(operand) => Tensor::from_values(&[], operand.dtype(), &[0.0]),
        _ => operand.clone(),
    });
    let others: usize = shape(&background)?.iter().product();
    if !is_worthwhile(others as f64, len) {
        return Ok(None);
    }
    let whole = inputs.numbers().chain(results.iter().copied()).filter(|tensor| is_whole(tensor));
    let whole: Vec<Tensor> = whole.map(|tensor| tensor.reshaped(&whole_shape)).collect();
    let support = SparsityPattern::of(&whole).filter(|at| is_worthwhile(at.count() as f64, len));
    Ok(support.map(|support| Packing {
        operation: Arc::new(operation),
        inputs: inputs.map(|_, operand| support.pack_stored(operand)),
        sparse_result: Some((support, background)),
    }))
}

/// Each way to round, in each way to treat subnormals and unstored entries that could matter.
pub fn candidates(inputs: &Inputs, declared: Format, operation: Elementwise) -> Vec<Recipe> {
    let has_product = operation == Elementwise::Fma;
    let plain = Recipe::default;
    let mut recipes = vec![plain()];
    recipes.extend(has_product.then(|| Recipe { fma: Some(false), ..plain() }));
    let wider = Some(Format::F32).filter(|_| declared.bytes() < 4);
    recipes.extend(wider.into_iter().flat_map(|wider| {
        [None, has_product.then_some(false)].map(|fma| Recipe {
            accumulate: Some(wider),
            fma,
            ..plain()
        })
    }));
    recipes.dedup();
    for ordinary in recipes.clone() {
        if inputs.numbers().any(|input| input.sparse().is_some()) {
            recipes.push(Recipe { unstored: Some(Unstored::Skip), ..ordinary.clone() });
        }
        let modes = [Subnormals::Flush, Subnormals::FlushResults, Subnormals::FlushInputs];
        recipes.extend(modes.map(|mode| Recipe { subnormals: Some(mode), ..ordinary.clone() }));
    }
    let directions = [Rounding::TowardZero, Rounding::NearestAway, Rounding::Up, Rounding::Down];
    recipes.extend(directions.map(|direction| Recipe { rounding: Some(direction), ..plain() }));
    recipes
}

/// How far each element of a sound result may be from `reference` before its final rounding; empty
/// for not at all.
pub fn allowance(
    operation: Elementwise,
    operands: &[Tensor],
    reference: &Reference,
    arithmetic: Arithmetic,
) -> Vec<f64> {
    use Elementwise::*;
    let Arithmetic { declared, accumulator, output } = arithmetic;
    let rounds_once = match operation {
        // Libraries convert f64 to the narrow formats by way of f32.
        Cast => declared != Format::F64 || output.contains(Format::F32),
        Add | Sub | Mul => output == declared && accumulator.contains(declared),
        _ => false,
    };
    if rounds_once {
        return Vec::new();
    }
    let (working, addends) = (declared.narrower(accumulator), operands.get(2).map(Tensor::to_f64));
    let allowance = |(index, &truth): (usize, &f64)| match (operation, &addends) {
        _ if !truth.is_finite() => 0.0,
        (Cast, _) => Format::F32.ulp(truth) / 2.0,
        // Fast division multiplies by a reciprocal, and vector square roots are within an ULP or two.
        (Div, _) => 1.5 * working.ulp(truth),
        (Sqrt, _) => 1.5 * accumulator.ulp(truth),
        (_, Some(addends)) => (working.ulp(truth - addends[index]) + working.ulp(truth)) / 2.0,
        // The result may be rounded to the declared format before the output's.
        _ => working.ulp(truth) / 2.0,
    };
    reference.rounded.to_f64().iter().enumerate().map(allowance).collect()
}

/// The operation at this position in `BASIC`.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Basic<const WHICH: usize> {}

impl<const WHICH: usize> Operation for Basic<WHICH> {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(vec![Output::values(shape(inputs)?)])
    }

    fn form(&self, inputs: &Inputs) -> Form {
        form(BASIC[WHICH], inputs)
    }

    fn sparsity(&self, inputs: &Inputs, density: &dyn Fn(&str) -> f64) -> Sparsity {
        sparsity(inputs, density)
    }

    fn packing(&self, inputs: &Inputs, results: &[&Tensor]) -> Result<Option<Packing>> {
        packing(Self {}, inputs, results)
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        if BASIC[WHICH] == Elementwise::Fma { RECIPE_KEYS } else { &RECIPE_KEYS[1..] }
    }

    fn candidates(&self, inputs: &Inputs, declared: Format) -> Vec<Recipe> {
        candidates(inputs, declared, BASIC[WHICH])
    }

    fn explanations<'a>(&'a self, evidence: ExaminedResult<'a>) -> Vec<Explanation<'a>> {
        let Form::Elementwise(_, operands) = self.form(evidence.inputs) else {
            unreachable!("the form is elementwise")
        };
        // Sparse results drop -0 and are never computed where no operand is stored.
        let fits = move || {
            let Some(values) = evidence.values else { return Ok(false) };
            let expected = Expected {
                reference: evidence.reference.clone(),
                allowance: allowance(
                    BASIC[WHICH],
                    &operands,
                    evidence.reference,
                    evidence.arithmetic,
                ),
            };
            let is_unvisited = |&index: &usize| {
                values.get(index) == 0.0 && operands.iter().all(|operand| operand.get(index) == 0.0)
            };
            Ok(expected.outliers(values, evidence.arithmetic.output).iter().all(is_unvisited))
        };
        let next_step = "if those NaNs matter, compute densely; otherwise compare only the stored \
                         entries."
            .into();
        vec![Explanation {
            summary: "entries that neither operand stores stay zero".into(),
            next_step,
            fits: Box::new(fits),
        }]
    }
}

/// A conversion to another format.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cast {
    /// The format or integer type to convert to
    to: Option<Dtype>,
}

impl Operation for Cast {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(vec![Output::values(shape(inputs)?)])
    }

    fn form(&self, inputs: &Inputs) -> Form {
        form(Elementwise::Cast, inputs)
    }

    fn sparsity(&self, inputs: &Inputs, density: &dyn Fn(&str) -> f64) -> Sparsity {
        sparsity(inputs, density)
    }

    fn packing(&self, inputs: &Inputs, results: &[&Tensor]) -> Result<Option<Packing>> {
        packing(Self { to: self.to }, inputs, results)
    }

    fn output_format(&self, declared: Format) -> Format {
        self.to.and_then(Dtype::format).unwrap_or(declared)
    }

    fn has_kernel(&self) -> bool {
        self.to.is_none_or(|to| to.format().is_some())
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        &RECIPE_KEYS[1..]
    }

    fn candidates(&self, inputs: &Inputs, declared: Format) -> Vec<Recipe> {
        candidates(inputs, declared, Elementwise::Cast)
    }
}
