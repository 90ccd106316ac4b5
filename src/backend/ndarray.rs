//! The `ndarray` backend: dense arithmetic by the ndarray crate, in each input's own layout.

use ndarray::linalg::{general_mat_mul, general_mat_vec_mul};
use ndarray::{Array2, ArrayD, Axis, Ix2, NdFloat, Zip};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::number::Format;
use crate::number::arithmetic::Elementwise;
use crate::op::{Form, Op};
use crate::tensor::{Product, Tensor};

use super::{
    Backend, BackendKind, BackendRun, Job, Layouts, Producer, require_format, require_operation,
    timed,
};

pub const KIND: BackendKind =
    BackendKind::new::<Ndarray>("ndarray", || Ok("the ndarray crate, built in".into()));

/// The processor's own floating-point types.
pub trait NativeFloat: NdFloat + bytemuck::Pod + Default + sprs::MulAcc {
    const FORMAT: Format;

    fn values(tensor: &Tensor) -> Vec<Self>;

    fn of(x: f64) -> Self {
        Self::from(x).expect("floats convert to one another")
    }
}

impl NativeFloat for f32 {
    const FORMAT: Format = Format::F32;

    fn values(tensor: &Tensor) -> Vec<Self> {
        tensor.to_f32().into_owned()
    }
}

impl NativeFloat for f64 {
    const FORMAT: Format = Format::F64;

    fn values(tensor: &Tensor) -> Vec<Self> {
        tensor.to_f64().into_owned()
    }
}

/// A dense copy, column-major if the tensor is.
fn array<T: NativeFloat>(tensor: &Tensor) -> ArrayD<T> {
    if tensor.is_column_major() {
        let mut array = array(&tensor.transposed());
        array.swap_axes(array.ndim() - 1, array.ndim() - 2);
        return array;
    }
    ArrayD::from_shape_vec(tensor.shape(), T::values(tensor)).expect("the shape is the tensor's")
}

/// A dense copy of a tensor with two axes.
pub fn matrix<T: NativeFloat>(tensor: &Tensor) -> Array2<T> {
    array(tensor).into_dimensionality::<Ix2>().expect("a matrix has two axes")
}

/// Runs `multiply`, which gives a result and its seconds, on each product of a batch.
pub fn each_batch<T: NativeFloat>(
    product: &Product,
    multiply: impl Fn(&Product) -> Result<(Array2<T>, f64)>,
) -> Result<(Tensor, f64)> {
    let (mut values, mut total) = (Vec::new(), 0.0);
    let batches = if product.shape().contains(&0) { 0 } else { product.batches() };
    for index in 0..batches {
        let (result, seconds) = multiply(&product.batch(index))?;
        values.extend_from_slice(result.as_standard_layout().as_slice().expect("just laid out"));
        total += seconds;
    }
    Ok((Tensor::from_stored(&product.shape(), T::FORMAT, values), total))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ndarray {}

impl Backend for Ndarray {
    fn producer(&self) -> Producer {
        Producer::Crate
    }

    fn check(&self, op: &Op, declared: Format, layouts: &Layouts) -> Result<()> {
        let offered = ["matmul", "dot", "sum", "mean", "add", "sub", "mul", "div", "sqrt", "fma"];
        require_operation("ndarray", op, &offered)?;
        require_format("ndarray", declared, &[Format::F64, Format::F32])?;
        layouts.require("ndarray", op, |layout| !layout.is_sparse())
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        job.require_dense()?;
        let (result, seconds) =
            if job.declared == Format::F64 { compute::<f64>(job)? } else { compute::<f32>(job)? };
        job.finished(&result, seconds, "CPU, one thread")
    }
}

fn compute<T: NativeFloat>(job: Job<'_>) -> Result<(Tensor, f64)> {
    let is_vector = |name| job.inputs.get(name).is_some_and(|tensor| tensor.shape().len() == 1);
    match job.op.form(job.inputs) {
        Form::Product(product) => {
            each_batch(&product, |one| Ok(multiply::<T>(one, is_vector("a"), is_vector("b"))))
        }
        Form::Elementwise(kind, operands) => Ok(elementwise::<T>(kind, &operands)),
        Form::Other => unreachable!("the operation was checked"),
    }
}

/// Calls the routine that ndarray's `dot` would pick for these operands.
fn multiply<T: NativeFloat>(
    product: &Product,
    a_is_vector: bool,
    b_is_vector: bool,
) -> (Array2<T>, f64) {
    let a = matrix::<T>(&product.a);
    let Some(b) = product.b.as_ref().map(matrix::<T>) else {
        return timed(|| (a.sum_axis(Axis(1)) / T::of(product.divisor)).insert_axis(Axis(1)));
    };
    let (alpha, beta) =
        (T::of(product.alpha), T::of(product.addend().map_or(0.0, |_| product.beta)));
    let mut c = product.addend().map_or_else(|| Array2::zeros((a.nrows(), b.ncols())), matrix);
    timed(|| {
        match (a_is_vector, b_is_vector) {
            (_, true) => general_mat_vec_mul(alpha, &a, &b.column(0), beta, &mut c.column_mut(0)),
            (true, false) => general_mat_vec_mul(alpha, &b.t(), &a.row(0), beta, &mut c.row_mut(0)),
            (false, false) => general_mat_mul(alpha, &a, &b, beta, &mut c),
        }
        c
    })
}

fn elementwise<T: NativeFloat>(kind: Elementwise, operands: &[Tensor]) -> (Tensor, f64) {
    let x: Vec<ArrayD<T>> = operands.iter().map(array).collect();
    let (result, seconds) = timed(|| match kind {
        Elementwise::Add => &x[0] + &x[1],
        Elementwise::Sub => &x[0] - &x[1],
        Elementwise::Mul => &x[0] * &x[1],
        Elementwise::Div => &x[0] / &x[1],
        Elementwise::Sqrt => x[0].sqrt(),
        Elementwise::Fma => {
            Zip::from(&x[0]).and(&x[1]).and(&x[2]).map_collect(|a, b, c| a.mul_add(*b, *c))
        }
        Elementwise::Cast => unreachable!("the operation was checked"),
    });
    let values = result.as_slice().map_or_else(|| result.iter().copied().collect(), <[T]>::to_vec);
    (Tensor::from_stored(result.shape(), T::FORMAT, values), seconds)
}
