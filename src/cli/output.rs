//! Standard output, progress, and the exit status.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::error::{Context, Result};
use crate::report::{Report, Style, text};

/// How a command ended, as its exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Everything passed.
    Passed = 0,
    /// The audit found something.
    Found = 1,
    /// The audit could not be done.
    Incomplete = 2,
}

/// The flags that choose what is printed.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Output {
    /// The form of the output
    #[arg(long, global = true, value_enum, default_value_t)]
    pub format: Style,
    /// Show every pair, the worst elements, histograms and timings
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

impl Output {
    /// Prints a report, and on standard error why any variant could not run.
    pub fn report(&self, report: &Report) -> Result<Outcome> {
        const SHOWN: usize = 10;
        print(&report.render(self.format, self.verbose))?;
        for (case, variant) in report.failures().take(SHOWN) {
            let reason = variant.reason.as_deref().unwrap_or_default();
            warn(&text::printable(&format!(
                "error: {}, variant {}: {reason}",
                case.name, variant.name
            )));
        }
        Ok(match (report.failures().next(), report.passed) {
            (Some(_), _) => Outcome::Incomplete,
            (None, false) => Outcome::Found,
            (None, true) => Outcome::Passed,
        })
    }

    /// Prints something that is not a report: as JSON, or else as `table` gives it.
    pub fn data(&self, data: &impl serde::Serialize, table: impl FnOnce() -> String) -> Result<()> {
        print(&if self.format == Style::Json { text::json(data) } else { table() })
    }
}

/// Writes to standard output. A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.about("standard output"),
    }
}

/// Writes a line to standard error, where a failure has nowhere left to be reported.
pub fn warn(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// A bar over `steps` on standard error. It shows only on a terminal, and clears itself.
pub fn progress(steps: usize) -> ProgressBar {
    let template = if steps > 1 {
        "{spinner} {bar:30} {pos}/{len} {elapsed} {wide_msg}"
    } else {
        "{spinner} {elapsed} {wide_msg}"
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar =
        ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
