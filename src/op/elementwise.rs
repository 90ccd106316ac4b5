//! IEEE 754's basic operations, element by element, with NumPy's broadcasting.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::number::Format;
use crate::number::arithmetic::Elementwise;
use crate::tensor::broadcast_shapes;

use super::{Form, Input, Inputs, Kind, Operation, Output, Role};

const X: &[Input] = &[Input::operand("x")];
const AB: &[Input] = &[Input::operand("a"), Input::operand("b")];
const ABC: &[Input] = &[AB[0], AB[1], Input::new("c", Role::Addend)];

pub const KINDS: &[Kind] = &[
    Kind::new::<Basic<0>>("add", AB),
    Kind::new::<Basic<1>>("sub", AB),
    Kind::new::<Basic<2>>("mul", AB),
    Kind::new::<Basic<3>>("div", AB),
    Kind::new::<Basic<4>>("sqrt", X),
    Kind::new::<Basic<5>>("fma", ABC),
    Kind::new::<Cast>("cast", X),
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

    fn recipe_keys(&self) -> &'static [&'static str] {
        if BASIC[WHICH] == Elementwise::Fma { RECIPE_KEYS } else { &RECIPE_KEYS[1..] }
    }
}

/// A conversion to another format.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cast {
    /// The format to convert to
    to: Option<Format>,
}

impl Operation for Cast {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(vec![Output::values(shape(inputs)?)])
    }

    fn form(&self, inputs: &Inputs) -> Form {
        form(Elementwise::Cast, inputs)
    }

    fn output_format(&self, declared: Format) -> Format {
        self.to.unwrap_or(declared)
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        &RECIPE_KEYS[1..]
    }
}
