//! Sums and means along axes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::tensor::Product;

use super::axes::Along;
use super::{Form, Input, Inputs, Kind, Operation, Output};

const X: &[Input] = &[Input::operand("x")];

pub const KINDS: &[Kind] =
    &[Kind::new::<Reduce<false>>("sum", X), Kind::new::<Reduce<true>>("mean", X)];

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

    fn cancelling(&self, _input: &str, axes: usize) -> (usize, f64) {
        let first = self.0.axis.as_ref().and_then(|axes| axes.0.first());
        (first.unwrap_or(&-1).rem_euclid(axes as i64) as usize, -1.0)
    }
}
