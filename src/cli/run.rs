//! `fpaudit run`.

use std::path::PathBuf;

use crate::audit::{Finished, Journal, Request, RunPlan, Settings};
use crate::error::{Error, Result};
use crate::report::ShardPart;
use crate::report::text::{count, printable};
use crate::report::wrap::hanging;
use crate::scenario::{Assignment, builtin};

use super::output::{ExitOutcome, OutputArgs, progress, screen, warn};
use super::{mistakes, signals};

/// Run scenarios: files, folders of them, or built-in names
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fpaudit run sparse-vs-dense my-scenario.toml --save tensors
  fpaudit run sweep.toml --set seed=7 --baseline old.json --export new.json --export page.html")]
pub struct RunArgs {
    /// What to run; with none, all the built-ins
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
    /// Replace a value of the scenario, as in inputs.b.density=0.1; pins a key that is swept
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Assignment>,
    /// Run only the case of this name, or else those whose names hold this text; * is any text
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    filter: Vec<String>,
    /// Run only part I of N, from 1; `fpaudit report` merges the parts
    #[arg(long, value_name = "I/N")]
    shard: Option<ShardPart>,
    /// Go on from the journal of an interrupted run, if there is one
    #[arg(long)]
    resume: bool,
    /// Start from the first case, and discard the journal of an interrupted run
    #[arg(long, conflicts_with = "resume")]
    restart: bool,
    /// Keep the journal of finished cases here, and leave it afterwards
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    /// Write each case's inputs, results and exact result as .npy files under DIR/CASE/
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

impl RunArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let run = self.plan(output)?;
        let mut guard = run.guard();
        let gates = output.gates(&mut guard)?;
        self.journal.iter().try_for_each(|path| guard.claim("--journal", path))?;
        run.claim_saved(&mut guard)?;
        if run.count() == 0 && self.shard.is_none() {
            warn(
                "note: --filter picks no case; a case is named after its file, as in name[seed=1]",
            );
        }
        let (journal, done) = self.journal(&run)?.unzip();
        let done = done.unwrap_or_default();
        if self.resume {
            warn(&format!(
                "note: {} of {} were already done",
                done.len(),
                count(run.count(), "case")
            ));
        }
        if let Some(path) = journal.as_ref().map(|journal| journal.path.display()) {
            let message = format!(
                "\nInterrupted. Add --resume to go on. The finished cases are in {path}, \
                 which `fpaudit report` reads.\n"
            );
            signals::announce_interrupt(screen(&std::io::stderr()).show(|| hanging(&message)));
        }

        let bar = progress(run.count()).with_position(done.len() as u64);
        let mut report = run.execute(done, &|finished| {
            if let Some(Err(error)) = journal.as_ref().map(|journal| journal.record(finished)) {
                bar.suspend(|| warn_of_journal(&error));
            }
            bar.set_message(printable(&finished.case.name));
            bar.inc(1);
        });
        drop(bar);

        gates.apply(&mut report, &run.lacks());
        for (position, case) in report.cases.iter_mut().enumerate().filter(|(_, case)| !case.passed)
        {
            case.rerun = self.rerun(run.address(position), &case.name, output);
        }
        let outcome = gates.show(report)?;
        journal.filter(|_| self.journal.is_none()).into_iter().for_each(Journal::remove);
        Ok(outcome)
    }

    fn plan(&self, output: &OutputArgs) -> Result<RunPlan> {
        let mut scenarios = if self.scenarios.is_empty() { builtin::all()? } else { Vec::new() };
        for argument in &self.scenarios {
            scenarios.extend(mistakes::scenarios(argument)?);
        }
        let request = Request {
            assignments: self.set.clone(),
            filters: self.filter.clone(),
            shard: self.shard,
            time: self.time,
            exceptions: self.exceptions,
            allow_exec: self.allow_exec,
            settings: Settings {
                save: self.save.clone(),
                maps: output.draws(),
                trace: self.trace.clone(),
                ..Settings::default()
            },
        };
        RunPlan::new(scenarios, request)
    }

    /// The journal that was asked for, or for several cases the default one if it can be had.
    fn journal(&self, run: &RunPlan) -> Result<Option<(Journal, Vec<Finished>)>> {
        let path = match &self.journal {
            Some(path) => Ok(path.clone()),
            None if run.count() < 2 => return Ok(None),
            None => Journal::default_path(run, self.resume),
        };
        let opened = path.and_then(Journal::open);
        if let Some(journal) = opened.as_ref().ok().filter(|_| !self.resume && !self.restart) {
            journal.refuse_to_discard(self.journal.is_some())?;
        }
        match opened.and_then(|journal| journal.start(run, self.resume)) {
            Err(error) if self.journal.is_none() && !self.resume => {
                warn_of_journal(&error);
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }

    /// The shell command that runs one case alone, under the same gates.
    fn rerun(&self, address: &str, case: &str, output: &OutputArgs) -> Option<String> {
        let path = if address.starts_with('-') { format!("./{address}") } else { address.into() };
        let mut words = vec!["fpaudit".into(), "run".into(), path, "--filter".into(), case.into()];
        words.extend(self.set.iter().flat_map(|given| ["--set".into(), given.text.clone()]));
        words.extend(self.allow_exec.then(|| "--allow-exec".into()));
        words.extend(output.gate_flags());
        shlex::try_join(words.iter().map(String::as_str)).ok()
    }
}

fn warn_of_journal(error: &Error) {
    let advice = "so --resume could not go on from here; --journal FILE names another place";
    warn(&format!("warning: no journal is kept ({}), {advice}", error.message));
}
