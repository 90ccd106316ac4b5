//! The `numpy`, `scipy`, `torch` and `jax` backends, which run in the user's own Python.

mod options;
mod session;
mod wire;

use std::num::NonZeroU16;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::json;

use crate::error::Result;
use crate::keys;
use crate::number::Format;
use crate::op::{Op, Role};
use crate::recipe::Recipe;

use super::child::locate;
use super::{Backend, BackendKind, BackendRun, Job, Layouts, require_format};
use options::{Jax, Numpy, PythonLibrary, Scipy, Torch};
use session::Interpreter;

/// The Python backends.
pub const KINDS: &[BackendKind] =
    &[kind::<Numpy>(), kind::<Scipy>(), kind::<Torch>(), kind::<Jax>()];

const fn kind<L: PythonLibrary + DeserializeOwned + schemars::JsonSchema + Default>() -> BackendKind
{
    BackendKind {
        name: L::NAME,
        options: keys::describe::<L>,
        probe: || Ok(Python::new(L::default(), Path::new("")).load()?.summary),
        configure: |options, folder| {
            Ok(Box::new(Python::new(keys::parse_with_rest::<L>(options)?, folder)))
        },
    }
}

/// One library with its options, and the interpreter that it runs in.
struct Python<L> {
    library: L,
    interpreter: Interpreter,
}

impl<L: PythonLibrary> Python<L> {
    fn new(library: L, folder: &Path) -> Self {
        let program = match &library.process().python {
            Some(name) => locate(folder, name),
            None => super::default_python(),
        };
        let (flushing, fixed_workspace) = (library.flushes(), library.fixes_workspace());
        Self { interpreter: Interpreter { program, flushing, fixed_workspace }, library }
    }

    fn load(&self) -> Result<session::LoadedLibrary> {
        self.interpreter.load(L::NAME, self.library.device(), self.library.process().timeout)
    }
}

impl<L: PythonLibrary> Backend for Python<L> {
    fn check(&self, op: &Op, declared: Format, layouts: &Layouts) -> Result<()> {
        self.library.check()?;
        require_format(L::NAME, declared, L::FORMATS)?;
        require_format(L::NAME, op.output_format(declared), L::FORMATS)?;
        layouts.require(L::NAME, op, |layout| L::SPARSE || !layout.is_sparse())
    }

    fn available(&self) -> Result<()> {
        self.load().map(drop)
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        let mut environment = self.load()?.environment;
        if let Some(python) = &self.library.process().python {
            let own = |(key, value)| (format!("{key}({python})"), value);
            environment = environment.into_iter().map(own).collect();
        }
        let (mut inputs, mut payloads) = (serde_json::Map::new(), Vec::new());
        for input in &job.op.kind.inputs {
            let mut header = None;
            if let Some(tensor) = job.inputs.get(input.name) {
                let (mut tensor, layout) = match input.role {
                    Role::Selector => (tensor.clone(), None),
                    _ => (tensor.to_format(job.declared), job.layouts.of(input.name)),
                };
                let sparse = layout.map_or(L::SPARSE_BY_DEFAULT, |layout| layout.is_sparse());
                if !sparse || input.role == Role::Selector {
                    tensor.require_dense()?;
                    tensor = tensor.to_dense();
                }
                header = Some(wire::pack(tensor, layout, &mut payloads));
            }
            inputs.insert(input.name.into(), json!(header));
        }
        let request = json!({
            "library": L::NAME,
            "device": self.library.device(),
            "options": self.library,
            "op": job.op.kind.name,
            "parameters": job.op.parameters,
            "inputs": inputs,
        });
        let payloads: Vec<&[u8]> = payloads.iter().map(wire::stored_bytes).collect();
        let (reply, buffers): (wire::Computed, _) =
            self.interpreter.ask(request, &payloads, self.library.process().timeout)?;
        Ok(BackendRun {
            outputs: wire::unpack(&reply.outputs, buffers, &job.op.outputs(job.inputs)?)?,
            seconds: Some(reply.seconds),
            transfers: reply.transfers,
            place: reply.place,
            environment,
        })
    }

    fn takes_complex(&self) -> bool {
        true
    }

    fn standard(&self, declared: Format) -> Recipe {
        self.library.standard(declared)
    }

    fn on_threads(&self, count: NonZeroU16) -> Option<Box<dyn Backend>> {
        let interpreter = self.interpreter.clone();
        Some(Box::new(Self { library: self.library.on_threads(count)?, interpreter }))
    }

    fn executes(&self) -> Option<String> {
        let named = self.library.process().python.is_some();
        named.then(|| format!("the interpreter `{}`", self.interpreter.program.display()))
    }
}
