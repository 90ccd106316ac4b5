//! `fpaudit watch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use crate::audit::watch::rank;
use crate::error;
use crate::error::{Context, Result};
use crate::files::Guard;
use crate::report::{Report, Style};

use super::output::{ExitOutcome, OutputArgs};
use super::signals;

/// The interpreter that this process runs in, when the command came with the Python package.
pub static HOST_PYTHON: OnceLock<PathBuf> = OnceLock::new();

/// Run a PyTorch script, and judge every operator call against the exact result of its inputs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fpaudit watch train.py config.yaml
  fpaudit watch --save failures --export audit.html train.py

Whatever follows the script goes to the script.")]
pub struct WatchArgs {
    /// Save the first failure of each operator and line here, as a scenario with its real inputs
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// The script and its arguments
    #[arg(value_name = "SCRIPT.py [ARGS]", required = true, trailing_var_arg = true)]
    script: Vec<OsString>,
}

impl WatchArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let output = rank().map_or(output.clone(), |it| output.of_rank(it.index - 1));
        let mut guard = Guard::default();
        guard.protect_file(&self.script[0]);
        output.report(guard, || self.report(output.format))
    }

    fn report(&self, style: Style) -> Result<Report> {
        std::fs::metadata(&self.script[0]).about(self.script[0].display())?;
        let folder = tempfile::tempdir().about("a temporary folder")?;
        let file = folder.path().join("report.json");
        let python = crate::backend::python_or(HOST_PYTHON.get());
        let mut command = Command::new(&python);
        // Unlike `-m`, this keeps the current folder off the module path, as running the script would.
        command.args(["-c", "import sys; sys.path[:] = filter(None, sys.path); from fpaudit._watch.script import main; main()"]);
        command.arg(&file).arg(self.save.clone().unwrap_or_default()).args(&self.script);
        if style != Style::Table {
            // Standard output is for the report alone.
            command.stdout(std::io::stderr());
        }
        signals::leave_interrupt_to_children();
        let status = command.status().about(python.display())?;
        if !file.exists() {
            let help = "it needs the fpaudit package and PyTorch; FPAUDIT_PYTHON names another";
            return Err(
                error!("{} ended with {status}, and wrote no report", python.display()).help(help)
            );
        }
        let mut report = Report::parse(&Report::load(&file)?)?;
        if let Some(watch) = report.watch.as_mut().filter(|_| !status.success()) {
            watch.stopped = Some(format!("the script ended with {status}"));
        }
        report.settle();
        Ok(report)
    }
}
