//! `fpaudit devices`.

use rayon::prelude::*;
use serde::Serialize;

use crate::audit::device_check::{Check, Finding, Status};
use crate::audit::environment;
use crate::backend::{Environment, Kind};
use crate::error::Result;
use crate::report::wrap::{columns, hanging};

use super::output::{Outcome, Output, progress};

/// List the backends that are usable here, and why the others are not
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fpaudit devices\n  fpaudit devices --check --format json")]
pub struct Args {
    /// Test the GPU: its kernels against the cpu backend, and its libraries against exact results
    #[arg(long)]
    check: bool,
}

#[derive(Serialize)]
struct Listing {
    environment: Environment,
    backends: Vec<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    passed: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<Finding>,
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    usable: bool,
    /// What it runs on, or why it cannot.
    detail: String,
    help: Option<String>,
}

impl Entry {
    fn of(kind: &Kind) -> Self {
        match (kind.probe)() {
            Ok(detail) => Self { name: kind.name, usable: true, detail, help: None },
            Err(error) => {
                Self { name: kind.name, usable: false, detail: error.message, help: error.help }
            }
        }
    }
}

impl Args {
    pub fn execute(self, output: &Output) -> Result<Outcome> {
        let checks = if self.check { run_checks()? } else { Vec::new() };
        let has = |status| checks.iter().any(|finding| finding.status == status);
        let outcome = match (has(Status::Failed), has(Status::Skipped)) {
            (true, _) => Outcome::Found,
            (false, true) => Outcome::Incomplete,
            (false, false) => Outcome::Passed,
        };
        let backends = Kind::all().collect::<Vec<_>>().into_par_iter().map(Entry::of).collect();
        let passed = self.check.then_some(outcome == Outcome::Passed);
        let listing = Listing { environment: environment(), backends, passed, checks };
        output.data(&listing, || hanging(&listing.table(output.verbose)))?;
        Ok(outcome)
    }
}

fn run_checks() -> Result<Vec<Finding>> {
    let checks = Check::all()?;
    let bar = progress(checks.len());
    let run = |check: Check| {
        bar.set_message(check.name.clone());
        check.run()
    };
    Ok(bar.wrap_iter(checks.into_iter()).map(run).collect())
}

impl Listing {
    fn table(&self, verbose: bool) -> String {
        let row = |entry: &Entry| {
            let state = if entry.usable { "usable" } else { "missing" };
            vec![entry.name.into(), state.into(), entry.detail.clone()]
        };
        let mut text = columns(self.backends.iter().map(row).collect(), 0);
        for alike in self.backends.chunk_by(|one, next| one.help == next.help) {
            let names: Vec<_> = alike.iter().map(|entry| entry.name).collect();
            text.extend(
                alike[0]
                    .help
                    .as_ref()
                    .map(|help| format!("help for {}: {help}\n", names.join(", "))),
            );
        }
        for findings in self.checks.chunk_by(|one, next| one.backend == next.backend) {
            text += &summarise(findings, verbose);
        }
        text
    }
}

/// One backend's checks: a count, then the failures and whatever the hardware was seen to do.
fn summarise(findings: &[Finding], verbose: bool) -> String {
    let Finding { backend, status, detail, .. } = &findings[0];
    if *status == Status::Skipped {
        let reason = detail.as_deref().unwrap_or_default();
        return format!("\n{backend}: {} checks skipped: {reason}\n", findings.len());
    }
    let passed = findings.iter().filter(|finding| finding.status == Status::Passed).count();
    let mut text = format!("\n{backend}: {passed} of {} checks passed\n", findings.len());
    for finding in findings.iter().filter(|finding| verbose || finding.detail.is_some()) {
        let state = if finding.status == Status::Passed { "ok    " } else { "FAILED" };
        let detail =
            finding.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        text += &format!("  {state}  {}{detail}\n", finding.name);
    }
    text
}
