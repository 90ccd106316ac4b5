//! What a GPU was given and what it gave, kept so that it can be checked again without one.
//!
//! The file is safetensors. Each tensor is named by its digest, and `manifest` holds the bytes of
//! the JSON that ties them together. It has its own inputs and standards, and so outlives any
//! change to the list of checks.

use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::audit::environment;
use crate::backend::Environment;
use crate::error::{Context, Result};
use crate::files::{self, ReadOptions};
use crate::number::Format;
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error, measure};

use super::{CheckFinding, CheckProblem, CheckStandard, CheckStatus};

const MANIFEST: &str = "manifest";
const VERSION: u32 = 1;

/// The checks of one GPU.
#[derive(Default)]
pub struct Recording {
    manifest: Manifest,
    tensors: IndexMap<String, Tensor>,
}

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    version: u32,
    environment: Environment,
    findings: Vec<CheckFinding>,
    measurements: Vec<Measurement>,
}

/// One computation on the GPU.
#[derive(Serialize, Deserialize)]
struct Measurement {
    /// The position of its check among the findings.
    check: usize,
    operation: String,
    format: Format,
    /// The variant's keys.
    options: String,
    standard: CheckStandard,
    inputs: Vec<String>,
    output: String,
    /// The file has no type for tf32.
    output_format: Format,
}

impl Recording {
    /// What each check found.
    pub fn findings(&self) -> &[CheckFinding] {
        &self.manifest.findings
    }

    /// The GPU, its libraries and the machine.
    pub fn environment(&self) -> &Environment {
        &self.manifest.environment
    }

    /// The name that the driver gave.
    pub fn gpu(&self) -> &str {
        self.environment().get("gpu").map_or("an unnamed device", String::as_str)
    }

    /// Fails unless the driver named one of NVIDIA's products, which a mock does not.
    pub fn require_hardware(&self) -> Result<()> {
        const BRANDS: [&str; 6] = ["NVIDIA ", "Tesla ", "Quadro ", "GeForce ", "TITAN ", "GRID "];
        if !BRANDS.iter().any(|brand| self.gpu().starts_with(brand)) {
            bail!("it was recorded on {}, which is not NVIDIA hardware", self.gpu());
        }
        Ok(())
    }

    /// Computes on the GPU, keeps the result, and gives it if it meets the standard.
    pub(super) fn measure(
        &mut self,
        backend: &str,
        options: &str,
        sample: &CheckProblem,
        standard: CheckStandard,
    ) -> Result<Tensor> {
        let mut run = sample.compute(backend, options)?;
        let got = run.outputs.remove(0);
        let output_format = got.format().unwrap_or(sample.format);
        let verdict = standard.require(sample, &got);
        let inputs = sample.rounded(output_format);
        let measurement = Measurement {
            check: self.manifest.findings.len(),
            operation: sample.operation.clone(),
            format: sample.format,
            options: options.into(),
            standard,
            inputs: inputs.0.iter().map(|(_, input)| self.keep(input)).collect(),
            output: self.keep(&got),
            output_format,
        };
        self.manifest.measurements.push(measurement);
        self.manifest.environment.extend(run.environment);
        verdict.map(|()| got)
    }

    /// Measures every sample, even after a failure, since a surprise is what is most worth keeping.
    pub(super) fn measure_all(
        &mut self,
        backend: &str,
        options: &str,
        samples: impl IntoIterator<Item = (CheckProblem, CheckStandard)>,
    ) -> Result<Option<String>> {
        let measure = |(sample, standard)| self.measure(backend, options, &sample, standard);
        let outcomes: Vec<_> = samples.into_iter().map(measure).collect();
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map(|()| None)
    }

    /// Ends the check that the latest measurements belong to.
    pub(super) fn conclude(&mut self, finding: CheckFinding) {
        self.manifest.findings.push(finding);
    }

    fn keep(&mut self, tensor: &Tensor) -> String {
        let name = measure::digest(tensor);
        self.tensors.entry(name.clone()).or_insert_with(|| tensor.clone());
        name
    }

    /// Writes it to a `.safetensors` file.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut manifest = serde_json::json!(self.manifest);
        let mut machine = environment();
        machine.extend(self.environment().clone());
        (manifest["version"], manifest["environment"]) =
            (VERSION.into(), serde_json::json!(machine));
        let bytes = manifest.to_string().into_bytes();
        let manifest = Tensor::from_stored(&[bytes.len()], Dtype::Uint(1), bytes);
        let tensors = self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.clone()));
        files::write_all(path, &tensors.chain([(MANIFEST, manifest)]).collect::<Vec<_>>())
    }

    /// Reads what [`Self::save`] wrote.
    pub fn load(path: &Path) -> Result<Self> {
        let (name, mut tensors) = (path.to_string_lossy(), IndexMap::new());
        for entry in files::read_all(&name, &ReadOptions::default())? {
            tensors.insert(entry.name.clone(), entry.load()?);
        }
        let Some(text) = tensors.swap_remove(MANIFEST) else {
            let error = error!("{name} is not a recording of a GPU");
            return Err(error.help("`fpaudit devices --check --save FILE` makes one"));
        };
        let manifest: Manifest = serde_json::from_slice(&text.read_bytes(0, text.len()))
            .about(format_args!("the manifest of {name}"))?;
        if manifest.version != VERSION {
            bail!("{name} is a recording of version {}, not {VERSION}", manifest.version);
        }
        if manifest.measurements.is_empty() {
            bail!("{name} holds no output of the GPU");
        }
        if manifest.measurements.iter().any(|each| each.check >= manifest.findings.len()) {
            bail!("{name} is corrupt: a measurement belongs to no check");
        }
        Ok(Self { manifest, tensors })
    }

    /// Holds the kept outputs to today's emulation and exact results. A check for which the GPU
    /// gave no output is skipped.
    pub fn replay(&self) -> Result<Vec<CheckFinding>> {
        let mut outcomes = vec![None; self.findings().len()];
        for measurement in &self.manifest.measurements {
            let (sample, got) = self.restore(measurement).map_err(|x| x.about("the recording"))?;
            let outcome = outcomes[measurement.check].get_or_insert(Ok(None));
            if outcome.is_ok() {
                *outcome = measurement.standard.require(&sample, &got).map(|()| None);
            }
        }
        let finding = |(then, outcome): (&CheckFinding, Option<_>)| match outcome {
            Some(outcome) => CheckFinding::new(&then.backend, &then.name, outcome),
            None => {
                let reason = then.detail.as_deref().unwrap_or_default();
                let detail = Some(format!("no output was recorded: {reason}"));
                CheckFinding { status: CheckStatus::Skipped, detail, ..then.clone() }
            }
        };
        Ok(self.findings().iter().zip(outcomes).map(finding).collect())
    }

    fn restore(&self, measurement: &Measurement) -> Result<(CheckProblem, Tensor)> {
        let tensor = |name: &String| {
            self.tensors.get(name).cloned().ok_or_else(|| error!("it lacks the tensor `{name}`"))
        };
        let inputs = measurement.inputs.iter().map(tensor).collect::<Result<_>>()?;
        let (got, format) = (tensor(&measurement.output)?, measurement.output_format);
        if got.dtype().bytes() != format.bytes() {
            bail!("the tensor `{}` is not {format}", measurement.output);
        }
        let sample = CheckProblem::new(&measurement.operation, measurement.format, inputs)?;
        Ok((sample, got.reinterpreted(format.into())))
    }
}
