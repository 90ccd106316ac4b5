//! The `sprs` backend: sparse arithmetic by the sprs crate.

use ndarray::Array2;
use schemars::JsonSchema;
use serde::Deserialize;
use sprs::CsMat;
use sprs::binop::csmat_binop;

use crate::error::Result;
use crate::number::Format;
use crate::number::arithmetic::Elementwise;
use crate::op::{Form, Op, is_worthwhile};
use crate::tensor::{Product, Tensor};

use super::ndarray::{NativeFloat, each_batch, matrix};
use super::{
    Backend, BackendKind, BackendRun, Job, Layout, Layouts, Producer, require_format,
    require_operation, timed,
};

pub const KIND: BackendKind =
    BackendKind::new::<Sprs>("sprs", || Ok("the sprs crate, built in".into()));

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sprs {}

impl Backend for Sprs {
    fn producer(&self) -> Producer {
        Producer::Crate
    }

    fn check(&self, op: &Op, declared: Format, layouts: &Layouts) -> Result<()> {
        require_operation("sprs", op, &["matmul", "dot", "add", "sub", "mul", "div"])?;
        require_format("sprs", declared, &[Format::F64, Format::F32])?;
        let is_product = matches!(&*op.kind.name, "matmul" | "dot");
        layouts.require("sprs", op, |layout| {
            layout != Layout::Coo && (is_product || layout.is_sparse())
        })?;
        if ["a", "b"].iter().all(|name| layouts.of(name).is_some_and(|layout| !layout.is_sparse()))
        {
            let error = crate::error!("the sprs backend needs a sparse operand");
            return Err(error
                .help("lay a or b out as csr or csc, or use the ndarray backend")
                .at("layout"));
        }
        Ok(())
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        let layouts = sparse_layouts(job);
        let (result, seconds) = match job.declared {
            Format::F64 => compute::<f64>(job, layouts)?,
            _ => compute::<f32>(job, layouts)?,
        };
        job.finished(&result, seconds, "CPU, one thread")
    }
}

/// How a and b are stored sparse, if they are. Of two dense inputs, the first that may be is made CSR.
fn sparse_layouts(job: Job<'_>) -> [Option<Layout>; 2] {
    let given =
        |name| job.inputs[name].sparse().map(|_| job.layouts.of(name).unwrap_or(Layout::Csr));
    match [given("a"), given("b")] {
        [None, None] if job.layouts.of("a").is_none() => [Some(Layout::Csr), None],
        [None, None] => [None, Some(Layout::Csr)],
        layouts => layouts,
    }
}

fn sparse<T: NativeFloat>(tensor: &Tensor, layout: Option<Layout>) -> CsMat<T> {
    let rows = tensor.to_sparse().sparse().expect("just made sparse").map(|&value| T::of(value));
    if layout == Some(Layout::Csc) { rows.into_csc() } else { rows }
}

fn compute<T: NativeFloat>(job: Job<'_>, layouts: [Option<Layout>; 2]) -> Result<(Tensor, f64)> {
    match job.op.form(job.inputs) {
        Form::Product(product) if stays_sparse(&product, layouts) => {
            Ok(sparse_product::<T>(&product, layouts))
        }
        Form::Product(product) => each_batch(&product, |one| Ok(multiply::<T>(one, layouts))),
        Form::Elementwise(kind, operands) => Ok(elementwise::<T>(kind, &operands, layouts[0])),
        Form::Other => unreachable!("the operation was checked"),
    }
}

/// Whether this is a large product of two sparse matrices, whose scales leave +0 as it is.
fn stays_sparse(product: &Product, layouts: [Option<Layout>; 2]) -> bool {
    let len: usize = product.shape().iter().product();
    layouts.iter().all(Option::is_some)
        && product.shape().len() == 2
        && product.addend().is_none_or(|c| c.sparse().is_some())
        && (len > Tensor::VAST || is_worthwhile(0.0, len) && product.alpha.is_sign_positive())
}

fn sparse_product<T: NativeFloat>(
    product: &Product,
    layouts: [Option<Layout>; 2],
) -> (Tensor, f64) {
    let b = product.b.as_ref().expect("the operation was checked");
    let (a, b) = (sparse::<T>(&product.a, layouts[0]), sparse::<T>(b, layouts[1]));
    let (sums, seconds) = timed(|| &a * &b);
    let (alpha, beta) = (T::of(product.alpha), T::of(product.beta));
    let mut result = sums.into_csr().map(|&sum| sum * alpha);
    if let Some(c) = product.addend() {
        result = csmat_binop(result.view(), sparse::<T>(c, None).view(), |&x, &c| x + beta * c);
    }
    (tensor(&product.shape(), &result), seconds)
}

fn tensor<T: NativeFloat>(shape: &[usize], entries: &CsMat<T>) -> Tensor {
    let widened = entries.map(|value| value.to_f64().expect("floats convert to one another"));
    Tensor::from_sparse(shape, T::FORMAT, widened)
}

fn multiply<T: NativeFloat>(product: &Product, layouts: [Option<Layout>; 2]) -> (Array2<T>, f64) {
    let (a, b) = (&product.a, product.b.as_ref().expect("the operation was checked"));
    let (mut result, seconds) = match layouts {
        [Some(_), Some(_)] => {
            let (a, b) = (sparse::<T>(a, layouts[0]), sparse::<T>(b, layouts[1]));
            let (result, seconds) = timed(|| &a * &b);
            (result.to_dense(), seconds)
        }
        [Some(_), None] => {
            let (a, b) = (sparse::<T>(a, layouts[0]), matrix::<T>(b));
            timed(|| &a * &b)
        }
        [None, _] => {
            let (a, b) = (matrix::<T>(a), sparse::<T>(b, layouts[1]));
            timed(|| (&b.transpose_view() * &a.t()).reversed_axes())
        }
    };
    // sprs has no scaled product, so the scales follow as steps of their own.
    result *= T::of(product.alpha);
    if let Some(c) = product.addend() {
        result.scaled_add(T::of(product.beta), &matrix::<T>(c));
    }
    (result, seconds)
}

/// sprs applies the operation wherever either operand has a stored entry.
fn elementwise<T: NativeFloat>(
    kind: Elementwise,
    operands: &[Tensor],
    layout: Option<Layout>,
) -> (Tensor, f64) {
    let (a, b) = (sparse::<T>(&operands[0], layout), sparse::<T>(&operands[1], layout));
    let (result, seconds) = timed(|| {
        csmat_binop(a.view(), b.view(), |&a, &b| match kind {
            Elementwise::Add => a + b,
            Elementwise::Sub => a - b,
            Elementwise::Mul => a * b,
            _ => a / b,
        })
    });
    (tensor(operands[0].shape(), &result), seconds)
}
