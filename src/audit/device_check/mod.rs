//! The test of the GPU backends on real hardware.

mod libraries;
mod recipes;
mod recording;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use recording::Recording;

use crate::backend::{self, BackendRun, Job, Layouts};
use crate::error::{Context, Result};
use crate::number::Format;
use crate::op::{self, Inputs, Op};
use crate::tensor::generate::{Distribution, Generator};
use crate::tensor::{Tensor, shape_text, unravel};
use crate::{bail, error, keys};

/// One thing to try on the GPU.
pub struct DeviceCheck {
    /// The backend that it needs.
    pub backend: &'static str,
    /// What it tries.
    pub name: String,
    test: Box<CheckBody>,
}

/// Computes through the recording, and gives what it saw if that is worth showing.
type CheckBody = dyn Fn(&mut Recording) -> Result<Option<String>>;

/// How a check ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    /// The GPU gave what it should.
    Passed,
    /// It gave something else, or an error.
    Failed,
    /// A library is missing or too old, or does not support it on this GPU.
    Skipped,
}

/// What a check found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CheckFinding {
    /// The backend that was tried.
    pub backend: String,
    /// What was tried.
    pub name: String,
    /// How it ended.
    pub status: CheckStatus,
    /// Why it failed or was skipped, or what the hardware did.
    pub detail: Option<String>,
}

impl CheckFinding {
    fn new(backend: &str, name: &str, outcome: Result<Option<String>>) -> Self {
        let (status, detail) = match outcome {
            Ok(seen) => (CheckStatus::Passed, seen),
            Err(error) if error.is_unsupported => (CheckStatus::Skipped, Some(error.message)),
            Err(error) => (CheckStatus::Failed, Some(error.message)),
        };
        Self { backend: backend.into(), name: name.into(), status, detail }
    }
}

impl DeviceCheck {
    fn new(
        backend: &'static str,
        name: impl Into<String>,
        test: impl Fn(&mut Recording) -> Result<Option<String>> + 'static,
    ) -> Self {
        Self { backend, name: name.into(), test: Box::new(test) }
    }

    /// Every check for the GPU of this machine. Fails if there is none.
    pub fn all() -> Result<Vec<Self>> {
        let gpu = backend::cuda::Gpu::get()?;
        let unmodelled =
            error!("there is no model of them for sm_{}", gpu.capability).unsupported();
        let tensor_cores = match gpu.generation() {
            Some(generation) => recipes::tensor_cores(generation),
            None => vec![Self::new("cuda", "tensor cores", move |_| Err(unmodelled.clone()))],
        };
        Ok(recipes::scalar().into_iter().chain(tensor_cores).chain(libraries::all()).collect())
    }

    /// Tries it, and adds what the GPU gave and the finding to `recording`.
    pub fn run(self, recording: &mut Recording) {
        let usable = backend::BackendKind::named(self.backend).and_then(|kind| (kind.probe)());
        let outcome =
            usable.map_err(error::Error::unsupported).and_then(|_| (self.test)(recording));
        recording.conclude(CheckFinding::new(self.backend, &self.name, outcome));
    }
}

/// What a result is held to.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum CheckStandard {
    /// The bits of the `cpu` backend under this recipe.
    Bits(String),
    /// The same, but any NaN stands for any other.
    BitsOrNan(String),
    /// The exact result, to within this share of each element.
    Near(f64),
}

impl CheckStandard {
    fn require(&self, sample: &CheckProblem, got: &Tensor) -> Result<()> {
        match self {
            Self::Bits(recipe) | Self::BitsOrNan(recipe) => {
                let expected = sample.compute("cpu", recipe)?.outputs.remove(0);
                let is_any_nan = matches!(self, Self::BitsOrNan(_));
                let both_nan = |at| is_any_nan && got.get(at).is_nan() && expected.get(at).is_nan();
                require_each(got, &expected, |at| got.bits(at) == expected.bits(at) || both_nan(at))
            }
            Self::Near(tolerance) => {
                let format = got.format().unwrap_or(sample.format);
                let exact = sample.op.reference(&sample.rounded(format), format)?.remove(0).rounded;
                require_each(got, &exact, |at| {
                    (got.get(at) - exact.get(at)).abs() <= tolerance * exact.get(at).abs()
                })
            }
        }
    }
}

/// An operation on some inputs.
struct CheckProblem {
    /// A name, then any parameters as TOML keys.
    operation: String,
    op: Op,
    inputs: Inputs,
    format: Format,
}

impl CheckProblem {
    fn new(operation: &str, format: Format, tensors: Vec<Tensor>) -> Result<Self> {
        let (name, parameters) = operation.split_once(' ').unwrap_or((operation, ""));
        let op = op::OperationKind::named(name)?.with(table(parameters)?)?;
        if op.kind.inputs.iter().skip(tensors.len()).any(|input| !input.optional) {
            bail!("{name} lacks an input");
        }
        let inputs = Inputs(op.kind.inputs.iter().copied().zip(tensors).collect());
        op.outputs(&inputs)?;
        Ok(Self { operation: operation.into(), op, inputs, format })
    }

    /// The inputs as a variant with this output receives them.
    fn rounded(&self, output: Format) -> Inputs {
        self.inputs.in_formats(Some(self.format), output)
    }

    /// Runs a variant whose keys are `options`.
    fn compute(&self, backend: &str, options: &str) -> Result<BackendRun> {
        let mut options = table(options)?;
        let layouts: &Layouts =
            &options.remove("layout").map_or(Ok(Layouts::Unchanged), keys::parse)?;
        let backend = (backend::BackendKind::named(backend)?.configure)(options, Path::new(""))?;
        backend.check(&self.op, self.format, layouts)?;
        let output = backend.standard(self.format).output.unwrap_or(self.format);
        let inputs = &layouts.apply(&self.rounded(output));
        backend.run(Job { op: &self.op, inputs, declared: self.format, layouts })
    }
}

/// The keys of an inline TOML table, written without its braces.
fn table(keys: &str) -> Result<toml::Table> {
    let value: toml::Value = format!("{{ {keys} }}").parse().about(keys)?;
    value.try_into().about(keys)
}

/// Different values for each shape.
fn draw(distribution: Distribution, special: &[(f64, f64)], shapes: &[&[usize]]) -> Vec<Tensor> {
    let tensor = |(shape, seed): (&&[usize], u64)| {
        Generator { special: special.to_vec(), ..Generator::new(distribution, seed, "check") }
            .draw(shape)
    };
    shapes.iter().zip(1..).map(tensor).collect()
}

/// Fails unless every element, by its index, `agrees`.
fn require_each(got: &Tensor, expected: &Tensor, agrees: impl Fn(usize) -> bool) -> Result<()> {
    if (got.shape(), got.dtype()) != (expected.shape(), expected.dtype()) {
        bail!("the result is {got:?}, not {expected:?}");
    }
    let mut wrong = (0..got.len()).filter(|&at| !agrees(at));
    let Some(first) = wrong.next() else { return Ok(()) };
    let show = |tensor: &Tensor| format!("{:e} ({:#x})", tensor.get(first), tensor.bits(first));
    let (count, place) = (1 + wrong.count(), shape_text(&unravel(first, got.shape())));
    bail!(
        "{count} of {} elements differ; {place} is {}, not {}",
        got.len(),
        show(got),
        show(expected)
    )
}
