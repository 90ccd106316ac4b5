//! The command line: flags to library calls, output, and the exit status.

mod allocator;
mod compare;
mod completions;
mod devices;
mod exact;
mod inspect;
mod interrupt;
mod judge;
mod list;
mod new;
mod operation;
mod output;
mod report;
mod reveal;
mod run;
mod schema;

use std::num::NonZeroU16;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use allocator::Allocator;

use crate::error::{Context, Result};
use crate::report::text::printable;

use output::{Outcome, Output};

/// A floating-point divergence auditor: is it rounding or a bug, which side is nearer the exact
/// answer, and what caused it?
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
    /// How many threads to compute on; changes no bit of what fpaudit computes itself
    #[arg(long, global = true, value_name = "N", help_heading = "Global options")]
    threads: Option<NonZeroU16>,
}

const EXIT_STATUS: &str =
    "Exit status: 0 everything passed, 1 the audit found something, 2 the audit could not be done.";

#[derive(Subcommand)]
enum Command {
    Run(run::Args),

    Judge(judge::Args),
    Compare(compare::Args),

    Exact(exact::Args),

    Reveal(reveal::Args),
    Invariance(reveal::InvarianceArgs),
    Inspect(inspect::Args),

    Report(report::Args),

    Devices(devices::Args),

    List(list::Args),

    New(new::Args),

    Schema(schema::Args),

    Completions(completions::Args),
}

impl Cli {
    fn execute(self) -> Result<Outcome> {
        if let Some(threads) = self.threads {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.get().into());
            pool.use_current_thread().build_global().about("--threads")?;
        }
        let output = &self.output;
        match self.command {
            Command::Run(args) => args.execute(output),

            Command::Judge(args) => args.execute(output),
            Command::Compare(args) => args.execute(output),

            Command::Exact(args) => output.refuse_report_flags().and_then(|()| args.execute()),

            Command::Reveal(args) => args.execute(output),
            Command::Invariance(args) => args.execute(output),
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

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let arguments = inspect::with_negatives_shielded(std::env::args_os());
    let outcome = Cli::parse_from(arguments).execute().unwrap_or_else(|error| {
        output::warn(&printable(&format!("error: {error}")));
        Outcome::Incomplete
    });
    ExitCode::from(outcome as u8)
}
