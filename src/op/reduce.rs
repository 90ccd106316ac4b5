//! Sums and means along axes.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::tensor::{Product, SparsityPattern, Tensor};

use super::axes::Along;
use super::packing::{is_worthwhile, with_unstored_term};
use super::{Form, Input, Inputs, Operation, Output, Packing, Sparsity, Tuned};

const X: &[Input] = &[Input::operand("x")];

pub(super) const KINDS: &[Tuned] =
    &[Tuned::new::<Reduce<false>>("sum", X), Tuned::new::<Reduce<true>>("mean", X)];

/// The sum along axes, divided by the number of terms if `MEAN`.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
struct Reduce<const MEAN: bool>(Along);

impl<const MEAN: bool> Operation for Reduce<MEAN> {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(vec![Output::values(self.0.split(inputs["x"].shape())?.reduced_shape(self.0.keepdims))])
    }

    fn form(&self, inputs: &Inputs) -> Form {
        let split = self.0.split(inputs["x"].shape()).expect("the axes were checked");
        let divisor = if MEAN { split.row_length() as f64 } else { 1.0 };
        Form::Product(Product { divisor, ..Product::row_sums(split.rows(&inputs["x"])) })
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        const KEYS: &[&str] = &[
            "divide",
            "order",
            "accumulate",
            "output",
            "round_inputs",
            "rounding",
            "subnormals",
            "partials",
            "combine_in",
            "regions",
            "unstored",
        ];
        if MEAN { KEYS } else { &KEYS[1..] }
    }

    fn sparsity(&self, _inputs: &Inputs, _density: &dyn Fn(&str) -> f64) -> Sparsity {
        Sparsity::Kept(1.0)
    }

    fn packing(&self, inputs: &Inputs, _results: &[&Tensor]) -> Result<Option<Packing>> {
        let (x, terms) = (&inputs["x"], self.0.split(inputs["x"].shape())?.row_length());
        let support = SparsityPattern::of([x])
            .filter(|at| terms == x.len() && is_worthwhile(at.count() as f64, terms));
        let shape = self.outputs(inputs)?.swap_remove(0).shape;
        let divisor = if MEAN { terms as f64 } else { 1.0 };
        Ok(support.map(|support| Packing {
            operation: Arc::new(Total { shape, divisor, recipe_keys: self.recipe_keys() }),
            inputs: inputs.map(|_, x| with_unstored_term(&support.pack_stored(x))),
            sparse_result: None,
        }))
    }

    fn cancelling(&self, _input: &str, axes: usize) -> (usize, f64) {
        let first = self.0.axis.as_ref().and_then(|axes| axes.0.first());
        (first.unwrap_or(&-1).rem_euclid(axes as i64) as usize, -1.0)
    }
}

/// The sum or mean of a whole sparse tensor, given a vector of what it stores.
struct Total {
    shape: Vec<usize>,
    divisor: f64,
    recipe_keys: &'static [&'static str],
}

impl Operation for Total {
    fn outputs(&self, _inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(vec![Output::values(self.shape.clone())])
    }

    fn form(&self, inputs: &Inputs) -> Form {
        let row = inputs["x"].reshaped(&[1, inputs["x"].len()]);
        Form::Product(Product { divisor: self.divisor, ..Product::row_sums(row) })
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        self.recipe_keys
    }
}
