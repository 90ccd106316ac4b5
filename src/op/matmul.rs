//! Matrix products and dot products.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error;
use crate::error::Result;
use crate::number::{Format, Real};
use crate::tensor::{Product, SparsityPattern, Tensor, broadcast_shapes, shape_text};

use super::packing::{is_worthwhile, with_unstored_term};
use super::sparse_terms::SparseTerms;
use super::{
    ExaminedResult, Expected, Explanation, Form, Input, Inputs, Operation, Output, Packing, Role,
    Sparsity, Tuned, Work,
};

const A: Input = Input::operand("a");
const B: Input = Input::operand("b");

pub(super) const KINDS: &[Tuned] = &[
    Tuned::new::<Matmul>("matmul", &[A, B, Input::new("c", Role::Addend).optional()]),
    Tuned::new::<Dot>("dot", &[A, B]),
];

pub const RECIPE_KEYS: &[&str] = &[
    "order",
    "fma",
    "accumulate",
    "output",
    "round_inputs",
    "rounding",
    "subnormals",
    "tensor_core",
    "instruction",
    "partials",
    "combine_in",
    "epilogue",
    "prescale",
    "regions",
    "unstored",
];

/// `alpha * a @ b + beta * c`, with NumPy's batching and broadcasting.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Matmul {
    /// The scale of the product
    alpha: Real,
    /// The scale of c
    beta: Real,
    /// Swap the last two axes of a
    transpose_a: bool,
    /// Swap the last two axes of b
    transpose_b: bool,
}

impl Default for Matmul {
    fn default() -> Self {
        Self { alpha: Real(1.0), beta: Real(1.0), transpose_a: false, transpose_b: false }
    }
}

/// The sizes of a batch of matrix products.
struct ProductSizes {
    batch: Vec<usize>,
    m: usize,
    k: usize,
    n: usize,
    /// The result's shape, which has no axis for a vector operand.
    output: Vec<usize>,
}

impl Matmul {
    fn sizes(&self, inputs: &Inputs) -> Result<ProductSizes> {
        let (a, b) = (inputs["a"].shape(), inputs["b"].shape());
        let split = |name: &str, transposed: bool, vector: fn(usize) -> [usize; 2]| match *inputs
            [name]
            .shape()
        {
            [] => Err(error!("{name} is a scalar, and matmul needs vectors or matrices")
                .help("use the operation `mul`")
                .at(name)
                .at("inputs")),
            [length] => Ok((Vec::new(), vector(length))),
            [ref batch @ .., rows, columns] => {
                Ok((batch.to_vec(), if transposed { [columns, rows] } else { [rows, columns] }))
            }
        };
        let (a_batch, [m, k]) = split("a", self.transpose_a, |length| [1, length])?;
        let (b_batch, [b_rows, n]) = split("b", self.transpose_b, |length| [length, 1])?;
        let shapes = || format!("a is {} and b is {}", shape_text(a), shape_text(b));
        if k != b_rows {
            let help = match (k == n, m == b_rows) {
                (true, _) => {
                    "they would fit with b transposed: switch `transpose_b` (the flag --transpose-b)"
                }
                (_, true) => {
                    "they would fit with a transposed: switch `transpose_a` (the flag --transpose-a)"
                }
                _ => "a needs as many columns as b has rows",
            };
            let error =
                error!("shape mismatch: {}, so rows of {k} meet columns of {b_rows}", shapes());
            return Err(error.help(help).at("b").at("inputs"));
        }
        let batch = broadcast_shapes(&a_batch, &b_batch).map_err(|cause| {
            cause.about(format!("{}, and of their batches", shapes())).at("b").at("inputs")
        })?;
        let kept = [(a.len() > 1).then_some(m), (b.len() > 1).then_some(n)];
        let output = batch.iter().copied().chain(kept.into_iter().flatten()).collect();
        Ok(ProductSizes { batch, m, k, n, output })
    }
}

impl Operation for Matmul {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        let ProductSizes { output, .. } = self.sizes(inputs)?;
        for (key, scale) in [("alpha", self.alpha), ("beta", self.beta)] {
            if !scale.0.is_finite() {
                return Err(error!("{key} must be finite").at(key));
            }
        }
        if let Some(c) =
            inputs.get("c").filter(|c| broadcast_shapes(c.shape(), &output).as_ref() != Ok(&output))
        {
            let error = error!(
                "shape mismatch: c is {}, and the product is {}",
                shape_text(c.shape()),
                shape_text(&output)
            );
            return Err(error.help("c must broadcast to the product's shape").at("c").at("inputs"));
        }
        Ok(vec![Output::values(output)])
    }

    fn form(&self, inputs: &Inputs) -> Form {
        let ProductSizes { batch, m, k, n, output } =
            self.sizes(inputs).expect("the shapes were checked");
        let batched = |rows, columns| [&batch[..], &[rows, columns]].concat();
        let factor = |x: &Tensor, transposed: bool, rows, columns| {
            let matrices = match x.shape().len() {
                1 => x.reshaped(&[rows, columns]),
                _ if transposed => x.transposed(),
                _ => x.clone(),
            };
            matrices.broadcast_to(&batched(rows, columns))
        };
        Form::Product(Product {
            c: inputs.get("c").map(|c| c.broadcast_to(&output).reshaped(&batched(m, n))),
            alpha: self.alpha.0,
            beta: self.beta.0,
            ..Product::new(
                factor(&inputs["a"], self.transpose_a, m, k),
                factor(&inputs["b"], self.transpose_b, k, n),
            )
        })
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        RECIPE_KEYS
    }

    fn sparsity(&self, inputs: &Inputs, density: &dyn Fn(&str) -> f64) -> Sparsity {
        let ProductSizes { k, .. } = self.sizes(inputs).expect("the shapes were checked");
        let addend = inputs.get("c").filter(|_| self.beta.0 != 0.0).map_or(0.0, |_| density("c"));
        let [a, b] = ["a", "b"].map(density);
        Sparsity::Kept(if a.max(b) < 1.0 { (a * b * k as f64 + addend).min(1.0) } else { 1.0 })
    }

    fn packing(&self, inputs: &Inputs, results: &[&Tensor]) -> Result<Option<Packing>> {
        let shape = self.sizes(inputs)?.output;
        let addend = inputs.get("c").filter(|_| self.beta.0 != 0.0);
        let is_sparse_matrix = |x: &Tensor| x.sparse().is_some() && x.shape().len() > 1;
        if !is_worthwhile(0.0, shape.iter().product())
            || !["a", "b"].into_iter().all(|name| is_sparse_matrix(&inputs[name]))
            || addend.is_some_and(|c| c.sparse().is_none() || c.shape() != shape)
        {
            return Ok(None);
        }
        let Form::Product(product) = self.form(inputs) else { unreachable!("it is a product") };
        let others: Vec<&Tensor> = results.iter().copied().chain(addend).collect();
        let Some(terms) = SparseTerms::of(&product, &shape, &others)? else { return Ok(None) };
        // A sum of zeros is -0 only if a row and a column store a negative for every term.
        let fullest = |x: &Tensor| x.sparse().map_or(0, |entries| entries.max_outer_nnz());
        let negatives =
            fullest(&product.a) + product.b.iter().map(|b| fullest(&b.transposed())).sum::<usize>();
        let zero = if negatives < product.sizes().1 { 0.0 } else { -0.0 };
        let read = |(input, _): &&(Input, Tensor)| input.role == Role::Operand || addend.is_some();
        let inputs = Inputs(inputs.0.iter().filter(read).cloned().collect());
        let packed = inputs.map(|input, tensor| match input.name {
            "a" => terms.left.clone(),
            "b" => terms.right.clone(),
            _ => terms.support.pack(tensor),
        });
        let background = inputs.map(|input, tensor| {
            Tensor::from_values(&[1, 1], tensor.dtype(), &[if *input == A { zero } else { 0.0 }])
        });
        Ok(Some(Packing {
            operation: Arc::new(Self { transpose_a: false, transpose_b: false, ..*self }),
            inputs: packed,
            sparse_result: Some((terms.support, background)),
        }))
    }

    fn explanations<'a>(&'a self, evidence: ExaminedResult<'a>) -> Vec<Explanation<'a>> {
        let fits = move || {
            let (Some(values), 0.0) = (evidence.values, self.alpha.0) else { return Ok(false) };
            let unread = evidence
                .inputs
                .map_operands(|factors| factors.mapped(Format::F64, &|values| values.fill(0.0)));
            let (output, sums) = (evidence.arithmetic.output, evidence.arithmetic.accumulator);
            let reference = self.reference(&unread, output)?.swap_remove(0);
            let allowance = reference
                .rounded
                .to_f64()
                .iter()
                .map(|&truth| if truth.is_finite() { sums.ulp(truth) } else { 0.0 })
                .collect();
            Ok(Expected { reference, allowance }.admits(values, output))
        };
        vec![Explanation {
            summary: "a and b are not read when alpha is 0, as in BLAS".into(),
            next_step: "if their NaNs matter, check a and b for them separately.".into(),
            fits: Box::new(fits),
        }]
    }

    fn work(&self, inputs: &Inputs) -> Work {
        let ProductSizes { output, k, .. } = self.sizes(inputs).expect("the shapes were checked");
        Work::Flops(2.0 * k as f64 * output.iter().product::<usize>() as f64)
    }

    fn cancelling(&self, input: &str, axes: usize) -> (usize, f64) {
        let back = |steps: bool| axes.saturating_sub(1 + usize::from(steps));
        if input == "b" { (back(!self.transpose_b), 1.0) } else { (back(self.transpose_a), -1.0) }
    }
}

/// The sum of the products of two vectors.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Dot {}

impl Operation for Dot {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        let (a, b) = (inputs["a"].shape(), inputs["b"].shape());
        if a.len() != 1 || a != b {
            let error = error!("shape mismatch: a is {} and b is {}", shape_text(a), shape_text(b));
            return Err(error
                .help("dot takes two vectors of one length; use `matmul` for matrices")
                .at("b")
                .at("inputs"));
        }
        Ok(vec![Output::values(Vec::new())])
    }

    fn form(&self, inputs: &Inputs) -> Form {
        Matmul::default().form(inputs)
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        RECIPE_KEYS
    }

    fn sparsity(&self, _inputs: &Inputs, _density: &dyn Fn(&str) -> f64) -> Sparsity {
        Sparsity::Kept(1.0)
    }

    fn packing(&self, inputs: &Inputs, _results: &[&Tensor]) -> Result<Option<Packing>> {
        let support = SparsityPattern::of(inputs.numbers());
        let support = support.filter(|at| is_worthwhile(at.count() as f64, inputs["a"].len()));
        Ok(support.map(|support| Packing {
            operation: Arc::new(Self {}),
            inputs: inputs.map(|_, x| with_unstored_term(&support.pack_stored(x))),
            sparse_result: None,
        }))
    }

    fn cancelling(&self, input: &str, axes: usize) -> (usize, f64) {
        Matmul::default().cancelling(input, axes)
    }
}
