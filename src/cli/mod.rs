//! The command line: flags to library calls, output, and the exit status.

mod allocator;
mod compare;
mod completions;
mod devices;
mod exact;
mod fuzz;
mod inspect;
mod judge;
mod list;
mod mistakes;
mod new;
mod operation;
mod output;
mod report;
mod reveal;
mod run;
mod schema;
mod signals;
mod watch;

use std::ffi::OsString;
use std::num::NonZeroU16;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use allocator::Allocator;
pub use watch::HOST_PYTHON;

use crate::error::{Context, Result};

use output::{ExitOutcome, OutputArgs};

/// A floating-point divergence auditor: is it rounding or a bug, which side is nearer the exact
/// answer, and what caused it?
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = AFTERWORD)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: OutputArgs,
    /// How many threads to compute on; changes no bit of what fpaudit computes itself
    #[arg(long, global = true, value_name = "N", help_heading = "Global options")]
    threads: Option<NonZeroU16>,
}

const AFTERWORD: &str = "Examples:
  fpaudit run sparse-vs-dense
  fpaudit judge matmul a.npy b.npy --result cpu.npy --result gpu.pt
  fpaudit compare before.safetensors after.safetensors

Exit status: 0 everything passed, 1 the audit found something, 2 the audit could not be done.";

#[derive(Subcommand)]
enum Command {
    Run(run::RunArgs),
    Judge(judge::JudgeArgs),
    Compare(compare::CompareArgs),
    Exact(exact::ExactArgs),
    Fuzz(fuzz::FuzzArgs),
    Reveal(reveal::RevealArgs),
    Invariance(reveal::InvarianceArgs),
    Watch(watch::WatchArgs),
    Inspect(inspect::InspectArgs),
    Report(report::ReportArgs),
    Devices(devices::DevicesArgs),
    List(list::ListArgs),
    New(new::NewArgs),
    Schema(schema::SchemaArgs),
    Completions(completions::CompletionsArgs),
}

/// The commands that make no report.
const PLAIN: [&str; 7] = ["exact", "inspect", "devices", "list", "new", "schema", "completions"];

impl Cli {
    /// The flags and commands, in whose help each command has only the flags that it can honour.
    fn grammar() -> clap::Command {
        let plain = |command: clap::Command| match PLAIN.contains(&command.get_name()) {
            true => OutputArgs::without_report_flags(command),
            false => command,
        };
        Self::command().mut_subcommands(plain)
    }

    fn execute(self, matches: &clap::ArgMatches) -> Result<ExitOutcome> {
        if let Some(threads) = self.threads {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.get().into());
            pool.use_current_thread().build_global().about("--threads")?;
        }
        let (output, (name, matches)) =
            (&self.output, matches.subcommand().expect("one is required"));
        if PLAIN.contains(&name) {
            output.refuse_report_flags(name)?;
        }
        match self.command {
            Command::Run(args) => args.execute(output),
            Command::Judge(args) => args.execute(output, matches),
            Command::Compare(args) => args.execute(output),
            Command::Exact(args) => args.execute(),
            Command::Fuzz(args) => args.execute(output),
            Command::Reveal(args) => args.execute(output),
            Command::Invariance(args) => args.execute(output),
            Command::Watch(args) => args.execute(output),
            Command::Inspect(args) => args.execute(output),
            Command::Report(args) => args.execute(output),
            Command::Devices(args) => args.execute(output),
            Command::List(args) => args.execute(output),
            Command::New(args) => args.execute(),
            Command::Schema(args) => args.execute(),
            Command::Completions(args) => args.execute(),
        }
    }
}

/// Runs a command line, whose first word is the program, and gives the exit status.
pub fn execute(arguments: Vec<OsString>) -> u8 {
    Allocator::keep_freed_memory();
    signals::survive_file_size_limit();
    signals::report_files_cut_short();
    let arguments: Vec<_> = inspect::with_negatives_shielded(arguments.into_iter()).collect();
    let parsed = Cli::grammar()
        .try_get_matches_from(&arguments)
        .and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let outcome = match parsed {
        Ok((cli, matches)) => cli.execute(&matches),
        Err(misuse) if misuse.use_stderr() => {
            output::warn(&mistakes::explain(&misuse, &arguments));
            Ok(ExitOutcome::Incomplete)
        }
        Err(help) => output::to_standard_output(|_| help.print()).map(|()| ExitOutcome::Passed),
    };
    let outcome = outcome.unwrap_or_else(|error| {
        output::warn(&format!("error: {error}"));
        ExitOutcome::Incomplete
    });
    outcome as u8
}
