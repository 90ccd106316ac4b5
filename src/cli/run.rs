//! `fpaudit run`.

use std::path::PathBuf;

use crate::audit::{self, Settings};
use crate::error::Result;
use crate::report::Report;
use crate::report::text::printable;
use crate::scenario::{Case, Scenario, builtin};

use super::output::{Outcome, Output, progress};

/// Run scenarios: files, folders of them, or built-in names
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fpaudit run sparse-vs-dense my-scenario.toml --save tensors")]
pub struct Args {
    /// What to run; with none, all the built-ins
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
    /// Write each case's inputs, results and exact result as .npy files under DIR/<case>/
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Time N runs of each variant, after a warm-up
    #[arg(long, value_name = "N")]
    time: Option<u16>,
    /// Count floating-point exceptions in the variants on the cpu backend
    #[arg(long)]
    exceptions: bool,
    /// Follow one element of the result step by step
    #[arg(long, value_name = "I,J", value_delimiter = ',')]
    trace: Option<Vec<usize>>,
    /// Let scenarios run the commands, libraries and interpreters that they name
    #[arg(long)]
    allow_exec: bool,
}

impl Args {
    pub fn execute(self, output: &Output) -> Result<Outcome> {
        let cases = self.cases()?;
        let settings = Settings { save: self.save, maps: true, trace: self.trace };
        let (mut environment, mut audited) = (audit::environment(), Vec::new());
        let bar = progress(cases.len());
        for case in &cases {
            bar.set_message(printable(&case.name));
            let (case, seen) = audit::audit(case, &settings)?;
            audited.push(case);
            environment.extend(seen);
            bar.inc(1);
        }
        drop(bar);
        output.report(&Report::new(environment, audited))
    }

    fn cases(&self) -> Result<Vec<Case>> {
        let mut scenarios = if self.scenarios.is_empty() { builtin::all()? } else { Vec::new() };
        for argument in &self.scenarios {
            scenarios.extend(Scenario::find(argument)?);
        }
        let mut cases = Vec::new();
        for scenario in scenarios {
            cases.extend(scenario.cases()?);
        }
        let mut names = std::collections::HashSet::new();
        for case in &mut cases {
            if !names.insert(case.name.clone()) {
                return Err(crate::error!("two cases are called `{}`", case.name)
                    .help("a case is named after its file; rename one"));
            }
            if !self.allow_exec {
                case.refuse_execution()?;
            }
            case.time = self.time.map_or(case.time, usize::from);
            case.exceptions |= self.exceptions;
        }
        Ok(cases)
    }
}
