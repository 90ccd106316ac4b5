//! Backends: the things that compute a variant's result.

mod blas;
mod child;
mod command;
mod cpu;
pub mod cuda;
pub mod file;
mod layout;
mod ndarray;
mod python;
mod sprs;

use std::path::Path;
use std::time::Instant;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

pub use layout::{Layout, Layouts};

use crate::error::{Error, Result};
use crate::keys::{self, Describe};
use crate::number::Format;
use crate::op::{Inputs, Op};
use crate::recipe::Recipe;
use crate::tensor::{Tensor, memory};

/// Every family of backends.
const FAMILIES: &[&[BackendKind]] = &[
    &[cpu::KIND, ndarray::KIND, sprs::KIND],
    cuda::KINDS,
    python::KINDS,
    &[blas::KIND, command::KIND, file::KIND],
];

/// Facts about where results were computed: versions, devices, variables that change arithmetic.
pub type Environment = IndexMap<String, String>;

/// A backend as users name it, before its options are chosen.
pub struct BackendKind {
    /// The value of a variant's `backend` key.
    pub name: &'static str,
    /// Its options, which are variant keys.
    pub options: Describe,
    /// What it would run on here, or why it cannot be used and the remedy.
    pub probe: fn() -> Result<String>,
    /// Reads its options. Paths in them are relative to the given folder. Loads and runs nothing.
    pub configure: fn(toml::Table, &Path) -> Result<Box<dyn Backend>>,
}

impl BackendKind {
    /// A backend whose options are the fields of `T`.
    pub const fn new<T>(name: &'static str, probe: fn() -> Result<String>) -> Self
    where
        T: Backend + DeserializeOwned + JsonSchema + 'static,
    {
        let configure =
            |options, _: &Path| Ok(Box::new(keys::parse::<T>(options)?) as Box<dyn Backend>);
        Self { name, options: keys::describe::<T>, probe, configure }
    }

    /// Every backend.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        FAMILIES.iter().copied().flatten()
    }

    /// The backend with this name.
    pub fn named(name: &str) -> Result<&'static Self> {
        let found = Self::all().find(|kind| kind.name == name);
        found.ok_or_else(|| Error::unknown("backend", name, Self::all().map(|kind| kind.name)))
    }
}

/// One computation to do.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The operation, which has accepted the inputs' shapes.
    pub op: &'a Op,
    /// The inputs, already rounded and laid out as asked.
    pub inputs: &'a Inputs,
    /// The format to compute in. No operand is wider, but one may be narrower.
    pub declared: Format,
    /// The layouts asked for. Only this tells CSC and COO from CSR.
    pub layouts: &'a Layouts,
}

impl Job<'_> {
    /// Fails unless dense copies of the inputs and the result fit in memory.
    fn require_dense(&self) -> Result<()> {
        let result: f64 =
            self.op.outputs(self.inputs)?[0].shape.iter().map(|&n| n as f64).product();
        let inputs: f64 = self.inputs.numbers().map(|tensor| tensor.len() as f64).sum();
        let bytes = (inputs + 2.0 * result) * self.declared.bytes() as f64;
        memory::require(bytes, "a dense copy of the inputs and the result")
    }

    /// The run that gave the one result, which may be in the shape of the operation's form.
    fn finished(
        &self,
        result: &Tensor,
        seconds: f64,
        place: impl Into<String>,
    ) -> Result<BackendRun> {
        let result = result.reshaped(&self.op.outputs(self.inputs)?[0].shape);
        Ok(BackendRun::new(vec![result], seconds, place))
    }
}

/// What one computation gave.
pub struct BackendRun {
    /// A tensor for each of the operation's outputs.
    pub outputs: Vec<Tensor>,
    /// How long the computation alone took, if it was done now.
    pub seconds: Option<f64>,
    /// The seconds taken to upload the inputs and to download the results.
    pub transfers: Option<(f64, f64)>,
    /// Where it ran, in a few words.
    pub place: String,
    /// What the report should record about the backend.
    pub environment: Environment,
}

impl BackendRun {
    /// A computation done in this process.
    pub fn new(outputs: Vec<Tensor>, seconds: f64, place: impl Into<String>) -> Self {
        Self {
            outputs,
            seconds: Some(seconds),
            transfers: None,
            place: place.into(),
            environment: Environment::new(),
        }
    }
}

/// What makes a backend's results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Producer {
    /// This program's own execution of a recipe.
    Emulator,
    /// A crate that runs on the calling thread's pool.
    Crate,
    /// Nothing: the result was saved.
    File,
    /// A device, library or process, with threads and memory that no budget here could cover.
    External,
}

/// A backend with its options chosen.
pub trait Backend: Send + Sync {
    /// Fails unless it can do this operation exactly as asked. Needs no device or library.
    fn check(&self, op: &Op, declared: Format, layouts: &Layouts) -> Result<()>;

    /// Fails, with the remedy, if its device or library is missing. An optional variant is then skipped.
    fn available(&self) -> Result<()> {
        Ok(())
    }

    /// Does the computation once.
    fn run(&self, job: Job<'_>) -> Result<BackendRun>;

    /// The arithmetic that its options ask for, which is the standard that its result is held to.
    /// Of this recipe, `accumulate`, `output`, `partials`, `round_inputs`, `rounding` and
    /// `tensor_core` count.
    fn standard(&self, _declared: Format) -> Recipe {
        Recipe::default()
    }

    /// The recipe that it is meant to follow bit for bit, if there is one.
    fn recipe(&self) -> Option<&Recipe> {
        None
    }

    /// What makes its results.
    fn producer(&self) -> Producer {
        Producer::External
    }

    /// Whether it computes on complex numbers.
    fn takes_complex(&self) -> bool {
        false
    }

    /// Whether it gives the same bits each time.
    fn deterministic(&self) -> bool {
        true
    }

    /// The program or library that its options name, which only `--allow-exec` lets it run.
    fn executes(&self) -> Option<String> {
        None
    }

    /// The same backend on this many threads, if it has a `threads` option.
    fn on_threads(&self, _count: std::num::NonZeroU16) -> Option<Box<dyn Backend>> {
        None
    }
}

/// The interpreter that `$FPAUDIT_PYTHON` names, or else `python3`.
fn default_python() -> std::path::PathBuf {
    python_or(None)
}

/// The interpreter that `$FPAUDIT_PYTHON` names, or else `host`, or else `python3`.
pub fn python_or(host: Option<&std::path::PathBuf>) -> std::path::PathBuf {
    let named = std::env::var_os("FPAUDIT_PYTHON").filter(|name| !name.is_empty());
    named.map(Into::into).or(host.cloned()).unwrap_or_else(|| "python3".into())
}

/// Runs `work`, which the optimiser can neither fold away nor move, and gives its duration in seconds.
pub fn timed<R>(work: impl FnOnce() -> R) -> (R, f64) {
    let start = Instant::now();
    let result = std::hint::black_box(std::hint::black_box(work)());
    (result, start.elapsed().as_secs_f64())
}

/// Fails unless `backend` has this operation.
pub fn require_operation(backend: &str, op: &Op, offered: &[&str]) -> Result<()> {
    if offered.contains(&&*op.kind.name) {
        return Ok(());
    }
    let error = match op.kind.is_expression() {
        true => crate::error!("the {backend} backend does not run expressions"),
        false => crate::error!("the {backend} backend has no `{}`", op.kind.name),
    };
    let other = if op.norm_test().is_some() {
        "numpy, scipy, torch and jax have this one"
    } else {
        "the cpu backend has this one"
    };
    Err(error.help(format!("it has {}; {other}", offered.join(", "))).at("backend"))
}

/// Fails unless `backend` computes in this format.
pub fn require_format(backend: &str, declared: Format, offered: &[Format]) -> Result<()> {
    if offered.contains(&declared) {
        return Ok(());
    }
    let offered: Vec<_> = offered.iter().map(|format| format.name()).collect();
    let error = crate::error!("the {backend} backend cannot compute in {declared}");
    Err(error
        .help(format!("it has {}; the cpu backend has every format", offered.join(", ")))
        .at("dtype"))
}

/// Fails if the recipe sets a key that means nothing for this operation.
pub fn require_recipe_keys(op: &Op, recipe: &Recipe) -> Result<()> {
    let Some(key) = recipe.keys().into_iter().find(|key| !op.recipe_keys().contains(&key.as_str()))
    else {
        return Ok(());
    };
    let error = crate::error!("`{key}` has no meaning for {}", op.kind.title());
    Err(error
        .help(format!("remove it; the keys that apply are {}", op.recipe_keys().join(", ")))
        .at(key))
}
