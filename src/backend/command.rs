//! The `command` backend: any program, which is handed a folder of inputs and leaves its result there.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::error::{Context, Result};
use crate::files::{self, ReadOptions};
use crate::number::Format;
use crate::op::{Op, Output, Role};
use crate::recipe::{InputRounding, Recipe};
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error, keys};

use super::child::{Child, Timeout, locate};
use super::{Backend, BackendKind, BackendRun, Job, Layout, Layouts, timed};

pub const KIND: BackendKind = BackendKind {
    name: "command",
    options: keys::describe::<CommandBackend>,
    probe: || Ok("any program, under --allow-exec".into()),
    configure: |options, folder| {
        let command =
            CommandBackend { folder: Path::new(".").join(folder), ..keys::parse(options)? };
        match command.command.is_empty() {
            true => Err(error!("`command` names no program").at("command")),
            false => Ok(Box::new(command)),
        }
    },
};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CommandBackend {
    /// The program and its arguments, run without a shell. Needs --allow-exec.
    command: Vec<String>,
    /// The seconds that one run may take; 600 by default.
    #[serde(default)]
    timeout: Timeout,
    /// Whether each input is written as bare elements in NAME.bin, with its lengths in NAME.shape.
    #[serde(default)]
    raw: bool,
    /// The value of OMP_NUM_THREADS, and of `threads` in job.json.
    threads: Option<NonZeroU16>,
    /// The format that the result is meant to have.
    output: Option<Format>,
    /// The format that sums are meant to accumulate in.
    accumulate: Option<Format>,
    /// The format that operands are meant to be rounded to, such as tf32.
    round_inputs: Option<InputRounding>,
    /// Where it runs: the scenario's folder.
    #[serde(skip)]
    folder: PathBuf,
}

/// The stem of an output's file.
fn stem(output: &Output) -> &'static str {
    if output.name == "values" { "result" } else { output.name }
}

impl CommandBackend {
    fn program(&self) -> PathBuf {
        locate(&self.folder, &self.command[0])
    }

    fn write_job(&self, job: Job<'_>, outputs: &[(Output, Dtype)], folder: &Path) -> Result<()> {
        let describe = |shape: &[usize], dtype, is_complex| match is_complex {
            true => json!({ "shape": shape, "dtype": dtype, "complex": true }),
            false => json!({ "shape": shape, "dtype": dtype }),
        };
        let mut inputs = serde_json::Map::new();
        for (input, tensor) in &job.inputs.0 {
            let operand = input.role == Role::Operand;
            let tensor = if operand { tensor.to_format(job.declared) } else { tensor.clone() };
            let path = |extension: &str| folder.join(format!("{}.{extension}", input.name));
            if self.raw {
                let lengths: Vec<String> =
                    tensor.value_shape().iter().map(usize::to_string).collect();
                std::fs::write(path("shape"), lengths.join(" ") + "\n").about("a shape")?;
                files::write_raw(&path("bin"), &tensor)?;
            } else {
                files::write(path("npy"), &tensor)?;
            }
            inputs.insert(
                input.name.into(),
                describe(tensor.value_shape(), tensor.dtype(), tensor.is_complex()),
            );
        }
        let outputs: serde_json::Map<_, _> = outputs
            .iter()
            .map(|(output, dtype)| {
                (stem(output).into(), describe(output.value_shape(), *dtype, output.is_complex))
            })
            .collect();
        let description = json!({
            "op": job.op.kind.name,
            "parameters": job.op.parameters,
            "dtype": job.declared,
            "threads": self.threads,
            "inputs": inputs,
            "outputs": outputs,
        });
        std::fs::write(folder.join("job.json"), format!("{description:#}\n")).about("job.json")
    }
}

fn read_output(folder: &Path, output: &Output, dtype: Dtype) -> Result<Tensor> {
    let [npy, raw] = ["npy", "bin"].map(|extension| format!("{}.{extension}", stem(output)));
    let Some(name) = [&npy, &raw].into_iter().find(|name| folder.join(name).is_file()) else {
        bail!("wrote neither {npy} nor {raw} in the folder that was its last argument");
    };
    let (shape, complex) = (Some(output.value_shape().to_vec()), output.is_complex);
    let reading = ReadOptions { stored_as: Some(dtype), shape, complex, ..ReadOptions::default() };
    let tensor = files::read(&folder.join(name).to_string_lossy(), &reading)
        .map_err(|cause| error!("wrote a bad {name}: {}", cause.message))?;
    if output.admits(&tensor) {
        return Ok(tensor);
    } else if !output.shape.is_empty() || tensor.len() != 1 {
        let [found, wanted] = output.mismatch(&tensor);
        bail!("wrote a {name} of the wrong shape: {found}, not {wanted}");
    }
    Ok(tensor.reshaped(&[]))
}

impl Backend for CommandBackend {
    fn check(&self, op: &Op, _declared: Format, layouts: &Layouts) -> Result<()> {
        layouts
            .require("command", op, |layout| matches!(layout, Layout::RowMajor | Layout::ViaSparse))
    }

    fn available(&self) -> Result<()> {
        let (program, path) = (self.program(), std::env::var_os("PATH").unwrap_or_default());
        // An absolute program replaces the folder that it is joined to.
        if std::env::split_paths(&path).any(|folder| folder.join(&program).is_file()) {
            return Ok(());
        }
        Err(error!("the program `{}` was not found", program.display())
            .help("a bare name is looked up on PATH; write ./name for one beside the scenario"))
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        let format = self.output.unwrap_or(job.op.output_format(job.declared));
        let typed = |output: Output| {
            let dtype = if output.is_indices() { Dtype::INDEX } else { format.into() };
            (output, dtype)
        };
        let outputs: Vec<_> = job.op.outputs(job.inputs)?.into_iter().map(typed).collect();
        let scratch =
            tempfile::Builder::new().prefix("fpaudit-").tempdir().about("a temporary folder")?;
        self.write_job(job, &outputs, scratch.path())?;

        let mut command = std::process::Command::new(self.program());
        command
            .args(&self.command[1..])
            .arg(scratch.path())
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command.envs(self.threads.map(|count| ("OMP_NUM_THREADS", count.to_string())));
        let mut child =
            Child::spawn(command).about(format_args!("cannot run `{}`", self.command[0]))?;
        let (finished, seconds) = timed(|| child.finish(self.timeout));
        finished?;
        let read =
            outputs.iter().map(|(output, dtype)| read_output(scratch.path(), output, *dtype));
        let outputs = read.collect::<Result<_>>().map_err(|error| child.failure(&error.message))?;
        Ok(BackendRun::new(outputs, seconds, "a whole program, with its start-up"))
    }

    fn takes_complex(&self) -> bool {
        true
    }

    fn standard(&self, _declared: Format) -> Recipe {
        let Self { output, accumulate, round_inputs, .. } = *self;
        Recipe { output, accumulate, round_inputs, ..Recipe::default() }
    }

    fn executes(&self) -> Option<String> {
        let words = shlex::try_join(self.command.iter().map(String::as_str));
        Some(format!("the command `{}`", words.unwrap_or_else(|_| format!("{:?}", self.command))))
    }

    fn on_threads(&self, count: NonZeroU16) -> Option<Box<dyn Backend>> {
        Some(Box::new(Self { threads: Some(count), ..self.clone() }))
    }
}
