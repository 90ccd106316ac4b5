//! Puts one backend before the prober, as a black box of a given shape.

use crate::backend::{Environment, Job};
use crate::diagnose::probe::{self, BlackBox};
use crate::error;
use crate::error::Result;
use crate::number::Format;
use crate::op::{self, Inputs, Op};
use crate::report::{self, Status};
use crate::scenario::{CaseSpec, VariantSpec};
use crate::tensor::generate::{Distribution, Generator};
use crate::tensor::{Product, Tensor, memory};

use super::Settings;

#[derive(Clone, Copy, PartialEq)]
enum Summation {
    Matmul,
    Sum,
    Dot,
}

/// A sum, a dot product or a matrix product of one shape, with `k` terms in each result.
pub struct Problem {
    op: Op,
    summation: Summation,
    dtype: Format,
    m: usize,
    k: usize,
    n: usize,
}

impl Problem {
    /// `shape` is `M,K,N`. A sum or a dot product may leave out `N`, or `M` too, which are then 1.
    pub fn new(op: &str, shape: &[usize], dtype: Format) -> Result<Self> {
        use Summation::{Dot, Matmul, Sum};
        let kind = op::OperationKind::named(op)?;
        let (summation, usage) = match op {
            "matmul" => (Matmul, "M,K,N"),
            "sum" => (Sum, "K, or M,K for each row's sum, or M,K,N for the middle axis"),
            "dot" => (Dot, "K"),
            _ => {
                return Err(
                    error!("{op} cannot be given by a shape alone").help("use matmul, sum or dot")
                );
            }
        };
        let (m, k, n) = match (summation, shape) {
            (Matmul | Sum, &[m, k, n]) => (m, k, n),
            (Sum, &[m, k]) => (m, k, 1),
            (Sum | Dot, &[k] | &[1, k, 1]) => (1, k, 1),
            _ => {
                return Err(
                    error!("that is no shape for {op}").help(format!("give --shape {usage}"))
                );
            }
        };
        if shape.contains(&0) {
            return Err(error!("a shape with a length of 0 has no sums")
                .help(format!("give --shape {usage}")));
        }
        let [rows, terms, columns] = [m, k, n].map(|length| length as f64);
        let factors = terms * if summation == Sum { rows * columns } else { rows + columns };
        // Probing holds a few dozen samples and a few trees, each as long as one sum.
        memory::require(48.0 * (factors + rows * columns) + 800.0 * terms, "that shape")?;
        let axis =
            (summation == Sum && m * n > 1).then(|| ("axis".into(), i64::from(m > 1).into()));
        Ok(Self { op: kind.with(axis.into_iter().collect())?, summation, dtype, m, k, n })
    }

    /// The sizes of the product that the operation lowers to.
    fn sizes(&self) -> (usize, usize, usize) {
        if self.multiplies() { (self.m, self.k, self.n) } else { (self.m * self.n, self.k, 1) }
    }

    fn multiplies(&self) -> bool {
        self.summation != Summation::Sum
    }

    /// The row-major inputs that lower to `product`.
    fn inputs(&self, product: &Product) -> Inputs {
        let Self { m, k, n, .. } = *self;
        let tensors = match (&product.b, self.summation) {
            (Some(b), Summation::Dot) => vec![product.a.reshaped(&[k]), b.reshaped(&[k])],
            (Some(b), _) => vec![product.a.clone(), b.clone()],
            (None, _) => {
                let shape = [(m > 1).then_some(m), Some(k), (n > 1).then_some(n)];
                let x = product.a.reshaped(&[m, n, k]).transposed().to_row_major();
                vec![x.reshaped(&shape.into_iter().flatten().collect::<Vec<_>>())]
            }
        };
        Inputs(self.op.kind.inputs.iter().copied().zip(tensors).collect())
    }

    /// The case in which `variant` computes it on random data.
    pub fn case(&self, name: &str, variant: VariantSpec) -> Result<CaseSpec> {
        let (m, k, n) = self.sizes();
        let draw = |name, shape: [usize; 2]| -> Tensor {
            let normal = Distribution::Normal { mean: 0.0, std: 1.0 };
            Generator::new(normal, 0, name).draw(&shape).to_format(self.dtype)
        };
        let b = self.multiplies().then(|| draw("b", [k, n]));
        let inputs = self.inputs(&Product { b, ..Product::row_sums(draw("a", [m, k])) });
        let name = format!("{name}-{}-{}x{k}x{}-{}", self.op.kind.name, self.m, self.n, self.dtype);
        let case = CaseSpec {
            variants: vec![variant],
            ..CaseSpec::over(&name, self.op.clone(), Some(self.dtype), inputs)
        };
        case.check().map(|()| case)
    }
}

/// Audits `variant` on random data, and gives it the cause that probing finds.
pub fn reveal(problem: &Problem, variant: VariantSpec) -> Result<(report::Case, Environment)> {
    let case = problem.case("reveal", variant)?;
    let (mut report, environment) = super::audit(&case, &Settings::default())?;
    let (variant, reported) = (&case.variants[0], &mut report.variants[0]);
    if reported.status != Status::Ran {
        return Ok((report, environment));
    }
    let (op, declared, layouts) = (&case.op, problem.dtype, &variant.options.layout);
    let mut call = |product: &Product| {
        let inputs = &layouts.apply(&problem.inputs(product));
        let result =
            variant.backend.run(Job { op, inputs, declared, layouts })?.outputs.swap_remove(0);
        match result.len() == problem.m * problem.n {
            true => Ok(result
                .to_format(reported.output.and_then(|dtype| dtype.format()).unwrap_or(declared))),
            false => Err(error!("it gave {} results, not {}", result.len(), problem.m * problem.n)),
        }
    };
    let subject = BlackBox {
        sizes: problem.sizes(),
        multiplies: problem.multiplies(),
        declared,
        call: &mut call,
    };
    let (cause, mut revelation) =
        probe::reveal(subject).map_err(|error| error.about(&variant.name))?;
    // The audit made one call too.
    revelation.calls += 1;
    let (summary, replayed) = (&cause.summary, revelation.replayed);
    report.summary = match (&cause.recipe, (cause.matched * replayed as f64).round() as usize) {
        (None, _) => format!("{summary}."),
        (_, matched) if matched == replayed && cause.witness => format!(
            "{summary}. This replays fresh random data, {matched}/{replayed}, but only as a \
             witness: the probes do not tell it from other orders in these formats."
        ),
        (_, matched) if matched == replayed => {
            format!("{summary}. This replays fresh random data bit for bit, {matched}/{replayed}.")
        }
        (_, matched) => format!(
            "not fully revealed. The best recipe ({summary}) reproduces only {:.1}% of fresh \
             random data, {matched}/{replayed}.",
            (cause.matched * 1e3).floor() / 10.0
        ),
    };
    reported.varies |= revelation.varies;
    (reported.diagnosis.cause, reported.reveal) = (Some(cause), Some(revelation));
    Ok((report, environment))
}
