//! The test of the GPU backends on real hardware.

mod libraries;
mod recipes;

use std::path::Path;

use serde::Serialize;

use crate::backend::{self, Job, Layouts};
use crate::error::Result;
use crate::number::Format;
use crate::op::{self, Inputs, Op};
use crate::tensor::generate::{Distribution, Generator};
use crate::tensor::{Tensor, shape_text, unravel};
use crate::{bail, keys};

/// One thing to try on the GPU.
pub struct Check {
    /// The backend that it needs.
    pub backend: &'static str,
    /// What it tries.
    pub name: String,
    /// Gives what it saw, if that is worth recording.
    test: Box<dyn Fn() -> Result<Option<String>>>,
}

/// How a check ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The GPU gave what it should.
    Passed,
    /// It gave something else, or an error.
    Failed,
    /// A library is missing.
    Skipped,
}

/// What a check found.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The backend that was tried.
    pub backend: &'static str,
    /// What was tried.
    pub name: String,
    /// How it ended.
    pub status: Status,
    /// Why it failed or was skipped, or what the hardware did.
    pub detail: Option<String>,
}

impl Check {
    fn new(
        backend: &'static str,
        name: impl Into<String>,
        test: impl Fn() -> Result<Option<String>> + 'static,
    ) -> Self {
        Self { backend, name: name.into(), test: Box::new(test) }
    }

    /// Every check for the GPU of this machine. Fails if there is none.
    pub fn all() -> Result<Vec<Self>> {
        let generation = backend::cuda::Gpu::get()?.generation();
        let tensor_cores = generation.into_iter().flat_map(recipes::tensor_cores);
        Ok(recipes::scalar().into_iter().chain(tensor_cores).chain(libraries::all()).collect())
    }

    /// Tries it.
    pub fn run(self) -> Finding {
        let usable = backend::Kind::named(self.backend).and_then(|kind| (kind.probe)());
        let (status, detail) = match usable.map(|_| (self.test)()) {
            Ok(Ok(seen)) => (Status::Passed, seen),
            Ok(Err(error)) => (Status::Failed, Some(error.message)),
            Err(error) => (Status::Skipped, Some(error.message)),
        };
        Finding { backend: self.backend, name: self.name, status, detail }
    }
}

/// An operation on some inputs.
struct Sample {
    op: Op,
    inputs: Inputs,
    format: Format,
}

impl Sample {
    /// `operation` is a name, then any parameters as TOML keys.
    fn new(operation: &str, format: Format, tensors: Vec<Tensor>) -> Result<Self> {
        let (name, parameters) = operation.split_once(' ').unwrap_or((operation, ""));
        let op = op::Kind::named(name)?.with(table(parameters))?;
        let inputs = Inputs(op.kind.inputs.iter().copied().zip(tensors).collect());
        Ok(Self { op, inputs, format })
    }

    /// The inputs as a variant with this output receives them.
    fn rounded(&self, output: Format) -> Inputs {
        self.inputs.in_formats(Some(self.format), output)
    }

    /// The result of a variant, whose keys are `options`.
    fn compute(&self, backend: &str, options: &str) -> Result<Tensor> {
        let mut options = table(options);
        let layouts: &Layouts =
            &options.remove("layout").map_or(Ok(Layouts::Unchanged), keys::parse)?;
        let backend = (backend::Kind::named(backend)?.configure)(options, Path::new(""))?;
        backend.check(&self.op, self.format, layouts)?;
        let output = backend.standard(self.format).output.unwrap_or(self.format);
        let inputs = &layouts.apply(&self.rounded(output));
        Ok(backend
            .run(Job { op: &self.op, inputs, declared: self.format, layouts })?
            .outputs
            .remove(0))
    }
}

/// The keys of an inline TOML table, written without its braces.
fn table(keys: &str) -> toml::Table {
    let value: toml::Value = format!("{{ {keys} }}").parse().expect("the checks are valid TOML");
    value.try_into().expect("braces make a table")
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

/// Fails unless every element is within `tolerance` of the exact result, relative to its size.
fn require_near_exact(sample: &Sample, got: &Tensor, tolerance: f64) -> Result<()> {
    let format = got.format().unwrap_or(sample.format);
    let exact = sample.op.reference(&sample.rounded(format), format)?.remove(0).rounded;
    require_each(got, &exact, |at| {
        (got.get(at) - exact.get(at)).abs() <= tolerance * exact.get(at).abs()
    })
}
