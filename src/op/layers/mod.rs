//! The layers of a model.

pub mod attention;
pub mod convolution;
pub mod cumsum;
pub mod function;
pub mod norm;
pub mod scatter;
pub mod softmax;
pub mod variance;

mod moments;
mod precision;
mod rows;
mod steps;
#[cfg(test)]
mod tests;
mod window;

use crate::tensor::Tensor;

use super::{Input, Inputs, Lookalike, Operation};

const X: Input = Input::operand("x");

/// `operation` on `inputs`, as a mistake.
fn mistake(
    operation: impl Operation + 'static,
    inputs: &Inputs,
    summary: impl Into<String>,
    next_step: impl Into<String>,
) -> Lookalike {
    Lookalike {
        summary: summary.into(),
        next_step: next_step.into(),
        operation: Box::new(operation),
        inputs: inputs.clone(),
    }
}

impl Inputs {
    /// The same inputs, with `change` applied to one.
    fn changing(&self, name: &str, change: impl Fn(&Tensor) -> Tensor) -> Self {
        self.map(|input, tensor| if input.name == name { change(tensor) } else { tensor.clone() })
    }

    /// The same inputs, less one.
    fn without(&self, name: &str) -> Self {
        Self(self.0.iter().filter(|(input, _)| input.name != name).cloned().collect())
    }
}
