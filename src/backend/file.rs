//! The `file` backend: a result that was computed elsewhere.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::files::{self, ReadOptions};
use crate::keys;
use crate::number::{Format, Rounding};
use crate::op::{Op, Output};
use crate::recipe::{InputRounding, Recipe};
use crate::tensor::{Tensor, long_axes};

use super::{Backend, BackendKind, BackendRun, Job, Layouts, Producer};

/// Its name in scenarios and reports.
pub const NAME: &str = "file";

pub(super) const KIND: BackendKind = BackendKind {
    name: NAME,
    options: keys::describe::<File>,
    probe: || Ok("results computed elsewhere".into()),
    configure: |options, folder| {
        let options: File = keys::parse_with_rest(options)?;
        Ok(Box::new(File { file: relative_to(folder, &options.file), ..options }))
    },
};

/// A saved result, and the formats that it was meant to be computed in.
#[derive(Deserialize, JsonSchema)]
pub struct File {
    /// The tensor: `FILE` or `FILE:NAME`.
    pub file: String,
    /// The format that the result was meant to have.
    pub output: Option<Format>,
    /// The format that sums were meant to accumulate in.
    pub accumulate: Option<Format>,
    /// The format that operands were meant to be rounded to, such as tf32.
    pub round_inputs: Option<InputRounding>,
    /// How the result was meant to be rounded.
    pub rounding: Option<LastRounding>,
    /// The format that partial sums were allowed to be stored in.
    pub partials: Option<Format>,
    /// How to read a file that does not describe itself.
    #[serde(flatten)]
    pub reading: ReadOptions,
}

/// How a result is rounded to its format.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum LastRounding {
    /// To nearest.
    Nearest,
    /// By dropping bits.
    #[serde(alias = "truncate")]
    #[value(alias = "truncate")]
    TowardZero,
    /// Up or down at random.
    Stochastic,
}

impl LastRounding {
    /// A direction that may err as much: either of the last two may miss by a whole ULP.
    pub fn direction(self) -> Rounding {
        if matches!(self, Self::Nearest) { Rounding::NearestEven } else { Rounding::TowardZero }
    }
}

/// A tensor's address with its file taken as relative to `folder`.
pub fn relative_to(folder: &Path, tensor: &str) -> String {
    if tensor == "-" { tensor.into() } else { folder.join(tensor).to_string_lossy().into_owned() }
}

/// The refusal of a result that lacks some of these outputs.
pub fn lacks_factors(outputs: &[Output]) -> Error {
    let names: Vec<&str> = outputs.iter().map(|output| output.name).collect();
    crate::error!("a backward error needs every factor")
        .help(format!("give a file, a folder or a tuple that holds {}", names.join(", ")))
}

impl File {
    /// A lone tensor, or of an operation with several outputs one for each, by name or in a tuple.
    fn read(&self, outputs: &[Output]) -> Result<Vec<Tensor>> {
        files::read(&self.file, &self.reading).map(|tensor| vec![tensor]).or_else(|error| {
            let Ok(entries) = files::read_all(&self.file, &self.reading) else { return Err(error) };
            // NumPy and PyTorch have `Q`, `Vh` and `eigenvalues`.
            let plain = |name: &str| name.to_lowercase().trim_start_matches("eigen").to_string();
            let named = |name: &str| {
                let same = entries.iter().find(|entry| entry.name == name);
                same.or_else(|| entries.iter().find(|entry| plain(&entry.name) == name))
            };
            let in_turn = || {
                let numbered =
                    |at: usize| named(&at.to_string()).or_else(|| named(&format!("arr_{at}")));
                let is_tuple = outputs.len() > 1 && entries.len() == outputs.len();
                (0..outputs.len()).map(numbered).collect::<Option<Vec<_>>>().filter(|_| is_tuple)
            };
            let by_name: Option<Vec<_>> = outputs.iter().map(|output| named(output.name)).collect();
            let help =
                lacks_factors(outputs).help.filter(|_| outputs.len() > 1).or(error.help.clone());
            let found = by_name.or_else(in_turn).ok_or(Error { help, ..error })?;
            found.into_iter().map(files::Entry::load).collect()
        })
    }

    /// Files often gain or lose axes of length 1, and text and raw bytes have no shape to trust.
    fn shaped(&self, tensor: Tensor, output: &Output) -> Result<Tensor> {
        if output.admits(&tensor) {
            return Ok(tensor);
        }
        let (found, wanted) = (long_axes(tensor.value_shape()), long_axes(output.value_shape()));
        let is_alike = tensor.is_complex() == output.is_complex;
        if is_alike
            && tensor.len() == output.shape.iter().product::<usize>()
            && (found == wanted || found.len() == 1)
        {
            return Ok(tensor.reshaped(&output.shape));
        }
        let [found, due] = output.mismatch(&tensor);
        let error =
            crate::error!("shape mismatch: {} is {found}, but these inputs give {due}", self.file);
        let transposed = is_alike && long_axes(tensor.transposed().value_shape()) == wanted;
        let help = if transposed {
            "its transpose would fit"
        } else {
            "check the order of the inputs and the operation's parameters"
        };
        Err(error.help(help))
    }
}

impl Backend for File {
    fn producer(&self) -> Producer {
        Producer::File
    }

    fn check(&self, _op: &Op, _declared: Format, _layouts: &Layouts) -> Result<()> {
        Ok(())
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        let expected = job.op.outputs(job.inputs)?;
        let outputs = self.read(&expected).and_then(|tensors| {
            if job.op.norm_test().is_some() && tensors.len() < expected.len() {
                return Err(lacks_factors(&expected));
            }
            tensors
                .into_iter()
                .zip(&expected)
                .map(|(tensor, output)| self.shaped(tensor, output))
                .collect()
        });
        let outputs = outputs.map_err(|error| error.at("file"))?;
        Ok(elsewhere(outputs))
    }

    fn takes_complex(&self) -> bool {
        true
    }

    fn standard(&self, _declared: Format) -> Recipe {
        Recipe {
            output: self.output,
            accumulate: self.accumulate,
            round_inputs: self.round_inputs,
            rounding: self.rounding.map(LastRounding::direction),
            partials: self.partials,
            ..Recipe::default()
        }
    }
}

/// A result that is already in memory.
pub struct Given {
    /// Its outputs.
    pub outputs: Vec<Tensor>,
    /// The formats that it was meant to be computed in.
    pub standard: Recipe,
}

impl Backend for Given {
    fn producer(&self) -> Producer {
        Producer::File
    }

    fn check(&self, _op: &Op, _declared: Format, _layouts: &Layouts) -> Result<()> {
        Ok(())
    }

    fn run(&self, _job: Job<'_>) -> Result<BackendRun> {
        Ok(elsewhere(self.outputs.clone()))
    }

    fn takes_complex(&self) -> bool {
        true
    }

    fn standard(&self, _declared: Format) -> Recipe {
        self.standard.clone()
    }
}

fn elsewhere(outputs: Vec<Tensor>) -> BackendRun {
    BackendRun { seconds: None, ..BackendRun::new(outputs, 0.0, "elsewhere") }
}
