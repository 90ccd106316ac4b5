//! The `cpu` backend: executes a recipe, with the same bits on every machine.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::number::Format;
use crate::op::Op;
use crate::recipe::Recipe;

use super::{Backend, BackendKind, BackendRun, Job, Layouts, Producer, require_recipe_keys, timed};

pub const KIND: BackendKind =
    BackendKind::new::<Cpu>("cpu", || Ok("recipes, and emulation of GPU arithmetic".into()));

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Cpu(Recipe);

impl Backend for Cpu {
    fn producer(&self) -> Producer {
        Producer::Emulator
    }

    fn check(&self, op: &Op, _declared: Format, _layouts: &Layouts) -> Result<()> {
        if op.norm_test().is_some() {
            return Err(crate::error!(
                "the cpu backend has no `{}`, since no recipe describes it",
                op.kind.name
            )
            .help("use the numpy, scipy, torch, jax, command or file backend")
            .at("backend"));
        }
        require_recipe_keys(op, &self.0)
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        let (outputs, seconds) = timed(|| job.op.execute(job.inputs, &self.0, job.declared));
        let place = if self.0.tensor_core.is_some() { "CPU, emulating a GPU" } else { "CPU" };
        Ok(BackendRun::new(outputs?, seconds, place))
    }

    fn takes_complex(&self) -> bool {
        true
    }

    fn standard(&self, _declared: Format) -> Recipe {
        self.0.clone()
    }

    fn recipe(&self) -> Option<&Recipe> {
        Some(&self.0)
    }
}
