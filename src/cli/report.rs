//! `fpaudit report`.

use std::path::PathBuf;

use rayon::prelude::*;

use crate::audit::Journal;
use crate::error::Result;
use crate::files::Guard;
use crate::report::{Report, merge};

use super::output::{ExitOutcome, OutputArgs};

/// Merge saved reports or the shards of a run, and render them in any format
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fpaudit report shard-*.json --export all.json --export page.html"
)]
pub struct ReportArgs {
    /// Reports written as JSON, or the journal of an interrupted run
    #[arg(value_name = "FILE.json", required = true)]
    files: Vec<PathBuf>,
    /// Render the shards that there are; with some missing, the exit status is still 2
    #[arg(long)]
    partial: bool,
}

impl ReportArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let mut guard = Guard::default();
        self.files.iter().for_each(|path| guard.protect_file(path));
        let gates = output.gates(&mut guard)?;
        let read = |path: &PathBuf| {
            let (bytes, name) = (Report::load(path)?, path.display().to_string());
            let report = Journal::report(&bytes).unwrap_or_else(|| Report::parse(&bytes));
            report.map_err(|error| error.about(&name)).map(|report| (name, report))
        };
        let reports: Vec<_> = self.files.par_iter().map(read).collect();
        let mut report = merge(reports.into_iter().collect::<Result<_>>()?, self.partial)?;
        let is_whole = !report.filtered && report.unfinished.is_none();
        gates.apply(&mut report, &|_| is_whole);
        gates.show(report)
    }
}
