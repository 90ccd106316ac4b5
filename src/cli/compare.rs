//! `fpaudit compare`.

use crate::audit::compare::{ComparisonPlan, Criteria, StepAxis};
use crate::error::Result;
use crate::files::ReadOptions;
use crate::measure::Tolerance;
use crate::number::{Format, Real};

use super::output::{ExitOutcome, OutputArgs, progress};

/// Show how two tensors, archives or folders differ, where their inputs are unknown
///
/// Archives and folders are matched by tensor name, and a folder's other files by their bytes. With no tolerance, any difference in value is
/// exit status 1, as with cmp. To learn whether a difference is rounding or a bug, use `judge`, or give --sound.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fpaudit compare cpu.npy gpu.pt --rtol 1e-5 --atol 1e-6")]
pub struct CompareArgs {
    /// FILE, FILE:NAME, a folder, or - for standard input
    left: String,
    /// The same; relative figures are relative to this side
    right: String,
    /// More accurate values, to tell which side is nearer
    #[arg(long, value_name = "REF")]
    reference: Option<String>,
    /// A run known to differ from RIGHT by rounding alone; LEFT gets a verdict from their spread. Repeat it
    #[arg(long, value_name = "RUN")]
    sound: Vec<String>,
    /// Follow the difference along this axis, a number or a name
    #[arg(long, value_name = "AXIS", allow_negative_numbers = true)]
    along: Option<StepAxis>,
    /// Read the last axis as logits: flips of the top choice, their margins, and the KL divergence
    #[arg(long)]
    logits: bool,
    /// Pass where |left - right| <= atol + rtol * |right|, as in NumPy [default: 0]
    #[arg(long, value_name = "X", value_parser = limit, allow_hyphen_values = true)]
    atol: Option<Real>,
    /// See --atol [default: 0]
    #[arg(long, value_name = "X", value_parser = limit, allow_hyphen_values = true)]
    rtol: Option<Real>,
    /// Pass where the two are at most N ULPs apart; with --atol or --rtol, both tests must pass
    #[arg(long, value_name = "N", value_parser = limit, allow_hyphen_values = true)]
    max_ulp: Option<Real>,
    /// The format that was computed in, for text and for files that were widened for saving
    #[arg(long, value_name = "T")]
    dtype: Option<Format>,
    /// Leave out the files and folders whose name, or path within a folder, matches: '*.log', 'tmp'
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    ignore: Vec<glob::Pattern>,
    /// Leave out the comments of text, whose numbers are otherwise compared
    #[arg(long)]
    ignore_comments: bool,
    /// Compare text line against line: words must match, numbers meet the tolerance [default for .log]
    #[arg(long)]
    log: bool,
    /// Leave out the lines in which this regular expression is found; implies --log
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    ignore_lines: Vec<regex_lite::Regex>,
    #[command(flatten)]
    reading: ReadOptions,
}

fn limit(text: &str) -> std::result::Result<Real, &'static str> {
    let limit = text.parse().ok().filter(|x| (0.0..f64::INFINITY).contains(x));
    limit.map(Real).ok_or("a tolerance is a finite number, zero or above")
}

fn pattern(text: &str) -> std::result::Result<glob::Pattern, glob::PatternError> {
    text.trim_start_matches("./").trim_end_matches('/').parse()
}

impl CompareArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let tolerance = Tolerance { atol: self.atol, rtol: self.rtol, max_ulp: self.max_ulp };
        let tolerance = (tolerance != Tolerance::default()).then_some(tolerance);
        let sides = [self.left.as_str(), self.right.as_str()];
        let mut guard = crate::files::Guard::default();
        let others = self.reference.iter().chain(&self.sound).map(String::as_str);
        for side in sides.into_iter().chain(others) {
            let ignored = self.ignore.clone();
            guard.protect_selected(side, move |path| !crate::files::is_ignored(path, &ignored));
        }
        let criteria = Criteria {
            tolerance,
            dtype: self.dtype,
            ignored: self.ignore,
            ignore_comments: self.ignore_comments,
            sound: self.sound,
            along: self.along,
            logits: self.logits,
            as_logs: self.log || !self.ignore_lines.is_empty(),
            ignored_lines: self.ignore_lines,
            reading: self.reading,
        };
        output.report(guard, || {
            let reference = self.reference.as_deref();
            let plan = ComparisonPlan::new(sides, reference, criteria)?;
            let bar = progress(plan.names());
            plan.run(|| bar.inc(1))
        })
    }
}
