//! exp, log and tanh of each element.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::exact::Reference;
use crate::exact::certified::{self, Estimates, Estimator, runs};
use crate::exact::wide::Wide;
use crate::number::vector::update;
use crate::number::{Format, binade};
use crate::op::{
    Arithmetic, Evidence, Explanation, Inputs, Kind, Operation, Output, Part, lookalikes,
};
use crate::recipe::{Recipe, Subnormals};
use crate::tensor::Tensor;
use crate::vectorized;

use super::X;
use super::precision::Precision;
use super::steps::{Function, Steps};
use super::window::Window;

pub const KINDS: &[Kind] = &[
    Kind::new::<Each<0>>("exp", &[X]),
    Kind::new::<Each<1>>("log", &[X]),
    Kind::new::<Each<2>>("tanh", &[X]),
];

/// Each function, and the ULPs that libraries' versions of it may be off by. NumPy's vector `log`
/// is documented at 3.83, and XLA's `tanh` is a rational approximation.
const FUNCTIONS: [(Function, f64); 3] =
    [(Function::Exp, 4.0), (Function::Log, 4.0), (Function::Tanh, 8.0)];

const BLOCK: usize = 1 << 12;

/// The function at this position in `FUNCTIONS`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Each<const WHICH: usize> {}

struct Elements(Function, Tensor);

impl Estimator for Elements {
    fn estimate<T: Wide>(&self, rows: &[usize], mut out: Estimates<T>, _: &mut [f64]) {
        let (function, mut x) = (self.0, vec![0.0; rows.len()]);
        runs(rows, 1).for_each(|(run, places)| self.1.read_f64(run.start, &mut x[places]));
        function.apply(&x, out.values);
        vectorized!(for (error, value) in out.errors.iter_mut().zip(&*out.values) {
            *error = if value.high().is_finite() { T::FUNCTION * value.high().abs() } else { 0.0 };
        });
        if function == Function::Exp {
            x.iter().enumerate().for_each(|(at, &x)| out.rescale(at, [function.unlift(x), 1.0]));
        }
    }
}

impl<const WHICH: usize> Operation for Each<WHICH> {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(vec![Output::values(inputs["x"].shape().to_vec())])
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        &["accumulate", "output", "round_inputs", "rounding", "subnormals"]
    }

    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        let x = &inputs["x"];
        let elements = Elements(FUNCTIONS[WHICH].0, x.to_row_major());
        Ok(vec![certified::reference(&elements, [x.len(), 1], BLOCK, format)?.reshaped(x.shape())])
    }

    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        let steps = Steps::new(recipe, declared, &[""], &[])?;
        Ok(vec![steps.finish(&steps.function(FUNCTIONS[WHICH].0, &steps.operand(&inputs["x"])))])
    }

    fn allowance(
        &self,
        inputs: &Inputs,
        reference: &Reference,
        arithmetic: Arithmetic,
    ) -> Result<Vec<f64>> {
        let ((function, ulps), precision) = (FUNCTIONS[WHICH], Precision::of(arithmetic));
        // GPUs take 2 to the rounded power x * log2(e), and have 16-bit versions good to an ULP.
        let per_unit = if function == Function::Exp { 2.0 * precision.summed } else { 0.0 };
        let stored = if precision.is_mixed() { 0.5 } else { 0.0 } + f64::from(precision.last > 0.0);
        let spacing = |format: Format| [format.min_normal(), format.epsilon()];
        let [own, narrow] = [arithmetic.accumulator, precision.format].map(spacing);
        let largest = arithmetic.output.max_finite();
        let allow = move |truth: f64, x: f64| {
            let truth = truth.abs().min(largest);
            let ulp = |[least, epsilon]: [f64; 2]| binade(truth).max(least) * epsilon;
            let error = ulps * ulp(own) + stored * ulp(narrow);
            if x.is_finite() { error + per_unit * x.abs().min(800.0) * truth } else { 0.0 }
        };
        let mut allowance = vec![0.0; reference.rounded.len()];
        allowance.par_chunks_mut(BLOCK).enumerate().for_each(|(index, out)| {
            let mut x = vec![0.0; out.len()];
            inputs["x"].read_f64(index * BLOCK, &mut x);
            reference.rounded.read_f64(index * BLOCK, out);
            update(out, &x, allow);
        });
        Ok(allowance)
    }

    fn explanations<'a>(&'a self, evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        lookalikes::explanations(self, evidence)
    }

    fn part(&self, inputs: &Inputs, index: usize, rows: usize) -> Option<Part> {
        let shape = inputs["x"].shape();
        let window = Window::around(index, shape, &vec![false; shape.len()], 32 * rows);
        Some(window.part(self.clone(), inputs.changing("x", |x| window.cut(x))))
    }

    fn candidates(&self, _inputs: &Inputs, _declared: Format) -> Vec<Recipe> {
        vec![Recipe::default(), Recipe { subnormals: Some(Subnormals::Flush), ..Recipe::default() }]
    }
}
