//! The `cuda` backend: compiles a recipe to a kernel, whose bits equal the `cpu` backend's.

mod elementwise;
mod product;
mod tensor_core;
#[cfg(test)]
mod tests;
mod writer;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::backend::{
    Backend, BackendKind, BackendRun, Job, Layouts, require_operation, require_recipe_keys,
};
use crate::error;
use crate::error::Result;
use crate::keys;
use crate::number::Format;
use crate::op::{Form, Op};
use crate::recipe::tensor_core::{Generation, Instruction};
use crate::recipe::{Order, Recipe, Unstored};
use crate::tensor::Tensor;

use super::device::Gpu;
use super::library::CudaLibrary;
use writer::Writer;

pub const KIND: BackendKind = BackendKind {
    name: "cuda",
    options: keys::describe::<Cuda>,
    probe: || Gpu::describe(CudaLibrary::Nvrtc),
    configure: |options, _| Ok(Box::new(Cuda::parse(options)?)),
};

const OPERATIONS: &[&str] =
    &["matmul", "dot", "sum", "mean", "add", "sub", "mul", "div", "sqrt", "fma", "cast"];

/// What only hardware can show. With any of these, the result is no longer a recipe's.
#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Hardware {
    /// Compile with `--ftz`: flush f32 subnormals
    ftz: Option<bool>,
    /// Compile with `--fmad`: fuse a multiplication with an addition; off unless asked for
    fmad: Option<bool>,
    /// Compile with `--prec-div`; false makes f32 division approximate
    prec_div: Option<bool>,
    /// Compile with `--prec-sqrt`; false makes f32 square roots approximate
    prec_sqrt: Option<bool>,
    /// Compile with `--use_fast_math`
    fast_math: Option<bool>,
    /// Add the terms, or the blocks of `order`, by atomic addition as threads arrive
    #[serde(default)]
    atomics: bool,
}

impl Hardware {
    fn compiler_options(&self) -> Vec<String> {
        let flags = [
            ("ftz", self.ftz),
            ("fmad", self.fmad),
            ("prec-div", self.prec_div),
            ("prec-sqrt", self.prec_sqrt),
        ];
        let given =
            flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        let mut options: Vec<String> = given.collect();
        if self.fast_math == Some(true) {
            options.insert(0, "--use_fast_math".into());
        } else if self.fmad.is_none() && (self.fast_math.is_some() || !options.is_empty()) {
            // The compiler fuses by default, and one option should change one thing.
            options.push("--fmad=false".into());
        }
        options
    }
}

#[derive(JsonSchema)]
struct Cuda {
    #[serde(flatten)]
    recipe: Recipe,
    #[serde(flatten)]
    hardware: Hardware,
}

impl Cuda {
    fn parse(options: toml::Table) -> Result<Self> {
        let is_recipe = |(key, _): &(String, _)| Recipe::KEYS.contains(&key.as_str());
        let (recipe, hardware): (toml::Table, toml::Table) =
            options.into_iter().partition(is_recipe);
        let hardware = keys::parse(hardware)
            .map_err(|error| keys::suggest_among(error, &[KIND.options].map(keys::properties)))?;
        Ok(Self { recipe: keys::parse(recipe)?, hardware })
    }

    fn check_hardware_options(&self, op: &Op) -> Result<()> {
        let refuse = |what: &str, keys: &[&str]| match self
            .recipe
            .keys()
            .into_iter()
            .find(|key| keys.contains(&key.as_str()))
        {
            Some(key) => Err(error!("`{key}` does not go with {what}")
                .help("remove one or the other")
                .at(key)),
            None => Ok(()),
        };
        if !self.hardware.compiler_options().is_empty() {
            refuse("compiler options", &["rounding", "subnormals", "tensor_core"])?;
        }
        if self.recipe.tensor_core.is_some() {
            refuse("`tensor_core` on the cuda backend", &["regions"])?;
        }
        if !self.hardware.atomics {
            return Ok(());
        }
        refuse(
            "`atomics`",
            &["rounding", "subnormals", "tensor_core", "regions", "partials", "combine_in"],
        )?;
        match &self.recipe.order {
            _ if !op.recipe_keys().contains(&"order") => {
                Err(error!("{} adds nothing up", op.kind.name).at("atomics"))
            }
            None => Ok(()),
            Some(Order::Blocks(blocks))
                if [&blocks.inner, &blocks.combine] == [&Order::SEQUENTIAL; 2] =>
            {
                Ok(())
            }
            Some(order) => {
                Err(error!("atomic additions arrive in the GPU's order, not as `{order}`")
                    .help(
                        "remove `order`, or use a plain blocks(N) or split-k(N) to give each \
                         thread several terms",
                    )
                    .at("order"))
            }
        }
    }
}

impl Backend for Cuda {
    fn check(&self, op: &Op, _declared: Format, layouts: &Layouts) -> Result<()> {
        require_operation("cuda", op, OPERATIONS)?;
        require_recipe_keys(op, &self.recipe)?;
        layouts.require("cuda", op, |layout| !layout.is_sparse())?;
        self.check_hardware_options(op)?;
        let (key, lack, help) = match (self.recipe.tensor_core, self.recipe.instruction) {
            _ if self.recipe.unstored == Some(Unstored::Skip) => {
                ("unstored", "sparse kernel", "use the cusparse backend")
            }
            (_, Some(Instruction::Tcgen05)) => {
                ("instruction", "tcgen05 kernel", "the cpu backend emulates it")
            }
            (Some(Generation::V100), None | Some(Instruction::MmaSync)) => (
                "tensor_core",
                "mma.sync kernel for v100",
                "set `instruction = \"wmma\"`, which has the same arithmetic",
            ),
            _ => return Ok(()),
        };
        Err(error!("the cuda backend has no {lack}").help(help).at(key))
    }

    fn available(&self) -> Result<()> {
        let gpu = Gpu::with(CudaLibrary::Nvrtc)?.0;
        let Some(asked) = self.recipe.tensor_core else { return Ok(()) };
        match gpu.generation() {
            Some(own) if own == asked || (own, asked) == (Generation::H100, Generation::H200) => {
                Ok(())
            }
            own => {
                let instead = own
                    .map(|own| format!(", or set `tensor_core = \"{own}\"`"))
                    .unwrap_or_default();
                let error = error!(
                    "{} (sm_{}) does not have the tensor cores of {asked}",
                    gpu.name, gpu.capability
                );
                Err(error
                    .help(format!("emulate them with `backend = \"cpu\"`{instead}"))
                    .at("tensor_core"))
            }
        }
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        self.available()?;
        let capability = Gpu::get()?.capability;
        let writer = || Writer::new(capability, self.hardware.compiler_options());
        let output = self.recipe.output.unwrap_or(job.op.output_format(job.declared));
        let recipe = &Recipe { output: Some(output), ..self.recipe.clone() };
        let (carried, run) = match job.op.form(job.inputs) {
            Form::Product(product) => {
                product::run(writer, &product, recipe, job.declared, self.hardware.atomics)?
            }
            Form::Elementwise(kind, operands) => {
                elementwise::run(writer(), kind, &operands, recipe)?
            }
            Form::Other => unreachable!("the operation was checked"),
        };
        // A recipe has one NaN, whichever a processor makes.
        let is_recipe = self.recipe().is_some();
        let result = carried.mapped(output, &|values| {
            values.iter_mut().filter(|x| is_recipe && x.is_nan()).for_each(|x| *x = f64::NAN)
        });
        Ok(BackendRun {
            outputs: vec![result.reshaped(&job.op.outputs(job.inputs)?[0].shape)],
            ..run
        })
    }

    fn standard(&self, _declared: Format) -> Recipe {
        self.recipe.clone()
    }

    fn recipe(&self) -> Option<&Recipe> {
        (self.hardware == Hardware::default()).then_some(&self.recipe)
    }

    fn deterministic(&self) -> bool {
        !self.hardware.atomics
    }
}

fn format_of(tensor: &Tensor) -> Format {
    tensor.format().unwrap_or(Format::F64)
}

/// How a result was computed, for the report.
fn method(writer: &Writer, adder: Option<&str>) -> String {
    let adder = adder.map(|adder| format!(" with {adder}")).unwrap_or_default();
    let software = if writer.in_software() { ", rounding partly in software" } else { "" };
    format!("fpaudit's own kernel{adder}{software}")
}
