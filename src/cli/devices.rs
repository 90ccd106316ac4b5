//! `fpaudit devices`.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;

use crate::audit::device_check::{CheckFinding, CheckStatus, DeviceCheck, Recording};
use crate::audit::environment;
use crate::backend::{BackendKind, Environment};
use crate::error;
use crate::error::Result;
use crate::files::Guard;
use crate::report::wrap::{columns, hanging};

use super::output::{ExitOutcome, OutputArgs, claim, progress};

/// List the backends that are usable here, and why the others are not
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fpaudit devices
  fpaudit devices --check --format json
  fpaudit devices --check --save h100.safetensors")]
pub struct DevicesArgs {
    /// Test the GPU: its kernels against the cpu backend, and its libraries against exact results
    #[arg(long)]
    check: bool,
    /// Keep the check's inputs and the GPU's outputs in this new .safetensors file
    #[arg(long, value_name = "FILE", requires = "check")]
    save: Option<PathBuf>,
    /// Check the outputs that --save kept, with no GPU
    #[arg(long, value_name = "FILE", conflicts_with = "check")]
    replay: Option<PathBuf>,
}

#[derive(Serialize)]
struct DeviceListing {
    environment: Environment,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    backends: Vec<DeviceEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    passed: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<CheckFinding>,
}

#[derive(Serialize)]
struct DeviceEntry {
    name: &'static str,
    usable: bool,
    /// What it runs on, or why it cannot.
    detail: String,
    help: Option<String>,
}

impl DeviceEntry {
    fn of(kind: &BackendKind) -> Self {
        match (kind.probe)() {
            Ok(detail) => Self { name: kind.name, usable: true, detail, help: None },
            Err(error) => {
                Self { name: kind.name, usable: false, detail: error.message, help: error.help }
            }
        }
    }
}

impl DevicesArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        if let Some(path) = &self.replay {
            return replay(path, output);
        }
        self.save.as_deref().map_or(Ok(()), check_new_recording)?;
        let recording = if self.check { run_checks()? } else { Recording::default() };
        // A file that cannot be written does not cost the findings.
        let saved = self.save.map_or(Ok(()), |path| recording.save(&path));
        let (checks, outcome) = (recording.findings().to_vec(), outcome(recording.findings()));
        let backends =
            BackendKind::all().collect::<Vec<_>>().into_par_iter().map(DeviceEntry::of).collect();
        let passed = self.check.then_some(outcome == ExitOutcome::Passed);
        let listing = DeviceListing { environment: environment(), backends, passed, checks };
        output.data(&listing, || hanging(&listing.table(output.verbose)))?;
        saved.map(|()| outcome)
    }
}

/// What is unsupported is refused to users too, so skips fail only if they leave a backend untried.
fn outcome(checks: &[CheckFinding]) -> ExitOutcome {
    let is_untried =
        |findings: &[CheckFinding]| findings.iter().all(|x| x.status == CheckStatus::Skipped);
    if checks.iter().any(|finding| finding.status == CheckStatus::Failed) {
        ExitOutcome::Found
    } else if by_backend(checks).any(is_untried) {
        ExitOutcome::Incomplete
    } else {
        ExitOutcome::Passed
    }
}

fn by_backend(checks: &[CheckFinding]) -> impl Iterator<Item = &[CheckFinding]> {
    checks.chunk_by(|one, next| one.backend == next.backend)
}

fn check_new_recording(path: &Path) -> Result<()> {
    let refusal = |why| error!("cannot write {}: {why}", path.display());
    if path.extension().is_none_or(|extension| extension != "safetensors") {
        return Err(refusal("a recording is a safetensors file").help("end it in .safetensors"));
    }
    if path.exists() {
        return Err(refusal("it exists").help("choose another name, or remove it"));
    }
    claim(&mut Guard::default(), "--save", path)
}

fn run_checks() -> Result<Recording> {
    let (checks, mut recording) = (DeviceCheck::all()?, Recording::default());
    let bar = progress(checks.len());
    for check in bar.wrap_iter(checks.into_iter()) {
        bar.set_message(check.name.clone());
        check.run(&mut recording);
    }
    Ok(recording)
}

fn replay(path: &Path, output: &OutputArgs) -> Result<ExitOutcome> {
    let recording = Recording::load(path).map_err(|error| error.about("--replay"))?;
    let (checks, hardware) = (recording.replay()?, recording.require_hardware());
    let outcome = outcome(&checks);
    let listing = DeviceListing {
        environment: recording.environment().clone(),
        backends: Vec::new(),
        passed: Some(outcome == ExitOutcome::Passed && hardware.is_ok()),
        checks,
    };
    let table = || format!("Recorded on {}\n{}", recording.gpu(), listing.table(output.verbose));
    output.data(&listing, || hanging(&table()))?;
    hardware.map(|()| outcome).map_err(|error| error.about(path.display()))
}

impl DeviceListing {
    fn table(&self, verbose: bool) -> String {
        let row = |entry: &DeviceEntry| {
            let state = if entry.usable { "usable" } else { "missing" };
            vec![entry.name.into(), state.into(), entry.detail.clone()]
        };
        let rows: Vec<_> = self.backends.iter().map(row).collect();
        let mut text = if rows.is_empty() { String::new() } else { columns(rows, 0) };
        for alike in self.backends.chunk_by(|one, next| one.help == next.help) {
            let names: Vec<_> = alike.iter().map(|entry| entry.name).collect();
            text.extend(
                alike[0]
                    .help
                    .as_ref()
                    .map(|help| format!("help for {}: {help}\n", names.join(", "))),
            );
        }
        for findings in by_backend(&self.checks) {
            text += &summarise(findings, verbose);
        }
        text
    }
}

/// One backend's checks: a count, then failures, skips and whatever the hardware was seen to do.
fn summarise(findings: &[CheckFinding], verbose: bool) -> String {
    let count = |status| findings.iter().filter(|finding| finding.status == status).count();
    let (backend, passed) = (&findings[0].backend, count(CheckStatus::Passed));
    let mut text = format!("\n{backend}: {passed} of {} checks passed", findings.len());
    text += &match count(CheckStatus::Skipped) {
        0 => "\n".into(),
        skipped => format!(", {skipped} skipped\n"),
    };
    // A missing library or a sticky error gives a long run of checks one reason.
    let share_reason = |one: &CheckFinding, next: &CheckFinding| {
        let is_alike = (one.status, &one.detail) == (next.status, &next.detail);
        is_alike && one.status != CheckStatus::Passed && !verbose
    };
    for alike in findings.chunk_by(share_reason).filter(|x| verbose || x[0].detail.is_some()) {
        let CheckFinding { name, status, detail, .. } = &alike[0];
        let state = match status {
            CheckStatus::Passed => "ok",
            CheckStatus::Failed => "FAILED",
            CheckStatus::Skipped => "skipped",
        };
        let more =
            if alike.len() > 1 { format!(" (and {} more)", alike.len() - 1) } else { "".into() };
        let detail = detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        text += &format!("  {state:7}  {name}{more}{detail}\n");
    }
    text
}
