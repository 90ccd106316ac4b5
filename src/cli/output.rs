//! Gates, standard output, exported files, progress, and the exit status.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::error::{Context, Error, Result};
use crate::files::Guard;
use crate::report::{Accept, FailOn, Report, Style, Terminal, text, wrap};
use crate::{bail, error, files};

/// How a command ended, as its exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExitOutcome {
    /// Everything passed.
    Passed = 0,
    /// The audit found something.
    Found = 1,
    /// The audit could not be done.
    Incomplete = 2,
}

/// The flags that choose what is printed.
#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct OutputArgs {
    /// The form of the output
    #[arg(long, global = true, value_enum, default_value_t)]
    pub format: Style,
    /// Show every pair, the worst elements, histograms and timings
    #[arg(long, short, global = true)]
    pub verbose: bool,
    /// Also write the report to a .json, .xml, .md, .html, .csv or .txt file, or to FORMAT=FILE
    #[arg(long, global = true, value_name = "FILE", help_heading = REPORTS)]
    export: Vec<Export>,
    /// Fail on this verdict and worse ones (by default, unstable), on skipped variants, or on any
    /// difference between variants
    #[arg(long, global = true, value_name = "WHAT", value_delimiter = ',', help_heading = REPORTS)]
    fail_on: Vec<FailOn>,
    /// Fail on any change of bits, verdicts or cases since this report
    #[arg(long, global = true, value_name = "OLD.json", help_heading = REPORTS)]
    baseline: Option<PathBuf>,
    /// Let changes from the baseline pass if they are no less accurate, and new cases too
    #[arg(long, global = true, requires = "baseline", help_heading = REPORTS)]
    accept_no_worse: bool,
}

const REPORTS: &str = "For commands that make a report";

/// A file to write a report to.
#[derive(Clone)]
struct Export {
    style: Style,
    path: PathBuf,
}

impl FromStr for Export {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let export = |(style, path): (&str, &str)| {
            Some(Self { style: Style::from_str(style, true).ok()?, path: path.into() })
        };
        let by_extension = || export((Path::new(text).extension()?.to_str()?, text));
        text.split_once('=').and_then(export).or_else(by_extension).ok_or_else(|| {
            error!("end it in .json, .xml, .md, .html, .csv or .txt, or write FORMAT=FILE")
        })
    }
}

/// What a report is held to, besides its verdicts and its scenarios' limits, and where it goes.
pub struct Gates<'a> {
    output: &'a OutputArgs,
    /// The process ends with the report, and a long one is slow to free piece by piece.
    baseline: Option<ManuallyDrop<Report>>,
    /// The export that names the baseline's own file.
    renewal: Option<&'a Export>,
    exports: Vec<&'a Export>,
}

impl Gates<'_> {
    /// Holds a report to them. A case that only the baseline has is gone if `is_due` its name.
    pub fn apply(&self, report: &mut Report, is_due: &dyn Fn(&str) -> bool) {
        if !self.output.fail_on.is_empty() {
            report.fail_on(&self.output.fail_on);
        }
        if let Some(old) = &self.baseline {
            let accept =
                if self.output.accept_no_worse { Accept::NoWorse } else { Accept::Nothing };
            report.hold_to_baseline(old, accept, is_due);
        }
    }

    /// Exports and prints a report that has been held to them.
    pub fn show(mut self, report: Report) -> Result<ExitOutcome> {
        files::check_unchanged()?;
        let mut note = None;
        if let Some((renewal, old)) = self.renewal.zip(self.baseline.as_ref()) {
            let path = renewal.path.display();
            match report.check_can_replace(old) {
                Ok(()) => self.exports.push(renewal),
                Err(why) => note = Some(format!("note: the baseline {path} is kept, since {why}")),
            }
        }
        let outcome = self.output.show(report, &self.exports);
        note.iter().for_each(|note| warn(note));
        outcome
    }
}

impl OutputArgs {
    /// Hides the flags that only a report could honour from a command's help.
    pub fn without_report_flags(command: clap::Command) -> clap::Command {
        // A command's own flag stands in for the global one of its name.
        let all = Self::augment_args(clap::Command::new(""));
        let plain = |flag: &clap::Arg| match flag.get_id().as_str() {
            "format" => flag.clone().help("table or json").hide_possible_values(true),
            "verbose" => flag.clone().help("Show everything in full, where a table has more"),
            _ => flag.clone().hide(true),
        };
        command.args(all.get_arguments().map(plain))
    }

    /// The same for one process of a distributed run, whose exports get names of their own.
    pub fn of_rank(&self, rank: usize) -> Self {
        let mut own = self.clone();
        for Export { path, .. } in &mut own.export {
            let extension = path.extension().unwrap_or_default().to_owned();
            *path = path.with_extension(format!("rank{rank}")).with_added_extension(extension);
        }
        own
    }

    /// Makes a report from the inputs that `guard` protects, holds it to the gates, then shows it.
    pub fn report(
        &self,
        mut guard: Guard,
        make: impl FnOnce() -> Result<Report>,
    ) -> Result<ExitOutcome> {
        let gates = self.gates(&mut guard)?;
        let mut report = make()?;
        gates.apply(&mut report, &|_| true);
        gates.show(report)
    }

    /// Reads the baseline and claims the files to export, so that a long run cannot fail on them.
    pub fn gates(&self, guard: &mut Guard) -> Result<Gates<'_>> {
        let read = |path: &PathBuf| {
            Report::parse(&Report::load(path)?).map_err(|error| error.about(path.display()))
        };
        let baseline = self.baseline.as_ref().map(read).transpose();
        let baseline = baseline.map_err(|error| error.about("--baseline"))?.map(ManuallyDrop::new);
        let renews = |Export { style, path }: &&Export| {
            let is_baseline = self.baseline.iter().any(|old| files::is_same_file(old, path));
            *style == Style::Json && is_baseline
        };
        let (renewals, exports): (Vec<_>, Vec<_>) = self.export.iter().partition(renews);
        renewals.iter().try_for_each(|export| claim(guard, "--export", &export.path))?;
        self.baseline.iter().for_each(|path| guard.protect_file(path));
        exports.iter().try_for_each(|export| claim(guard, "--export", &export.path))?;
        Ok(Gates { output: self, baseline, renewal: renewals.first().copied(), exports })
    }

    /// The flags that ask for the same gates.
    pub fn gate_flags(&self) -> Vec<String> {
        let fail_on = self.fail_on.iter().map(|what| ["--fail-on".into(), what.to_string()]);
        let baseline =
            self.baseline.iter().map(|path| ["--baseline".into(), path.display().to_string()]);
        let accept = self.accept_no_worse.then(|| "--accept-no-worse".into());
        fail_on.chain(baseline).flatten().chain(accept).collect()
    }

    /// Whether a form with charts was asked for.
    pub fn draws(&self) -> bool {
        self.format == Style::Html || self.export.iter().any(|export| export.style == Style::Html)
    }

    /// Exports and prints a report, and says on standard error why any variant could not run.
    fn show(&self, report: Report, exports: &[&Export]) -> Result<ExitOutcome> {
        const SHOWN: usize = 10;
        // As with a baseline, freeing it would only delay the end.
        let report = ManuallyDrop::new(report);
        let export = |Export { style, path }: &Export| {
            files::replace(path, |out| report.write(*style, self.verbose, out))
        };
        // One output that fails does not cost the others.
        let exported: Vec<Result<()>> = exports.iter().copied().map(export).collect();
        let print = || to_standard_output(|out| report.write(self.format, self.verbose, out));
        screen(&io::stdout()).show(print)?;
        exported.into_iter().collect::<Result<()>>()?;

        let mut seen = HashSet::new();
        let failures = report.failures().filter(|(_, variant)| seen.insert(&variant.reason));
        for (case, variant) in failures.take(SHOWN) {
            let reason = variant.reason.as_deref().unwrap_or_default();
            let is_shared =
                case.variants.len() > 1 && case.variants.iter().all(|v| v.reason == variant.reason);
            let whose =
                if is_shared { String::new() } else { format!(", variant {}", variant.name) };
            warn(&format!("error: {}{whose}: {reason}", case.name));
        }
        Ok(match report.passed {
            _ if report.failures().next().is_some() || report.is_unfinished() => {
                ExitOutcome::Incomplete
            }
            false => ExitOutcome::Found,
            true => ExitOutcome::Passed,
        })
    }

    /// Fails if a flag was given that only a report could honour.
    pub fn refuse_report_flags(&self, command: &str) -> Result<()> {
        let is_plain = [Style::Table, Style::Json].contains(&self.format);
        if !(is_plain && self.export.is_empty() && self.gate_flags().is_empty()) {
            return Err(error!("`{command}` makes no report to export, render or gate")
                .help("run, judge, compare, watch, reveal, invariance and report do"));
        }
        Ok(())
    }

    /// Prints something that is not a report: as JSON, or else as `table` gives it.
    pub fn data(&self, data: &impl serde::Serialize, table: impl FnOnce() -> String) -> Result<()> {
        files::check_unchanged()?;
        match self.format {
            Style::Json => print(&text::json(data)),
            _ => print(&screen(&io::stdout()).show(table)),
        }
    }
}

/// Writes text to standard output.
pub fn print(text: &str) -> Result<()> {
    to_standard_output(|out| out.write_all(text.as_bytes()))
}

/// Lets `write` use standard output. A reader that has gone away, as `head` does, is no error.
pub fn to_standard_output(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::stdout().lock();
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.about("standard output"),
    }
}

/// Refuses a path that `flag` could not or may not write to, before the work that would fill it.
pub fn claim(guard: &mut Guard, flag: &str, path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| *folder != Path::new(""));
    if path.is_dir() || folder.is_some_and(|folder| !folder.is_dir()) {
        let why = if path.is_dir() { "it is a folder" } else { "its folder does not exist" };
        bail!("cannot write {}: {why}", path.display());
    }
    guard.claim(flag, path)
}

/// Writes a message to standard error, where a failure has nowhere left to be reported.
pub fn warn(message: &str) {
    let message = screen(&io::stderr()).show(|| wrap::hanging(message));
    let _ = io::stderr().write_all(message.as_bytes());
}

/// The terminal that a stream goes to, if it goes to one.
pub fn screen(stream: &(impl AsFd + RawStream)) -> Terminal {
    let columns = terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into());
    let colour = AutoStream::choice(stream) != ColorChoice::Never;
    Terminal { width: columns.unwrap_or(Terminal::FILE.width), colour }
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
