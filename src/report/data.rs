//! The report's data. Its JSON form is stored by users, so fields may be added but never changed.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::{Environment, file};
use crate::diagnose::{Diagnosis, Verdict};
use crate::measure::{Comparison, Diff, Map, Nearer};
use crate::number::arithmetic::Exceptions;
use crate::number::{Format, Real};
use crate::tensor::Dtype;

use super::watch::{CallSite, Watch};
use super::{Baseline, Point, Shard, SweepSummary};

/// Everything that one command found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The version of this format.
    pub schema_version: u32,
    /// Whether something was checked and every case passed.
    pub passed: bool,
    /// Versions, processor, devices, and variables that change arithmetic.
    pub environment: Environment,
    /// Which part of a run this is, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// Whether `--filter` or `--set` left some of the scenarios' cases out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub filtered: bool,
    /// How many cases are lacking, because the run was interrupted or shards are missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<usize>,
    /// How many of each kind of thing `compare` did not compare, such as `ignored file`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub left_out: IndexMap<String, usize>,
    /// What changed since an earlier report, if one was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// How error varies over each sweep.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sweeps: Vec<SweepSummary>,
    /// Of a watched program, the counts of its calls. Its cases are the calls that failed.
    #[serde(flatten)]
    pub watch: Option<Watch>,
    /// The cases, in the order that they were given.
    pub cases: Vec<Case>,
}

/// One computation, done in several ways.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    /// A name that stays the same from run to run.
    pub name: String,
    /// What the case asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What it teaches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Its place in a sweep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Point>,
    /// If it fails, the shell command that runs it alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    /// Of a watched call, where it was made.
    #[serde(flatten)]
    pub site: Option<CallSite>,
    /// The operation, where it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<String>,
    /// The shape of each input.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub inputs: IndexMap<String, Vec<usize>>,
    /// The shape of the result.
    pub shape: Vec<usize>,
    /// Whether its elements are complex. Errors and differences are then moduli.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub complex: bool,
    /// The answer, in a sentence.
    pub summary: String,
    /// Whether nothing failed. See `checked` for whether anything could have.
    pub passed: bool,
    /// Whether any element was checked.
    pub checked: bool,
    /// Why it does not pass, beyond its variants' verdicts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
    /// What else was seen, in sentences.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Of a small result, the correctly rounded values by output.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub exact: IndexMap<String, Vec<Element>>,
    /// Each way that it was computed.
    pub variants: Vec<Variant>,
    /// Each two variants that ran.
    pub pairs: Vec<Pair>,
}

/// One element of a small result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Element {
    /// The value, in the fewest digits that identify it, or as the variant printed it.
    pub text: String,
    /// Its bits, unless it is an integer or was printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<String>,
}

/// What became of a variant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It gave a result.
    #[default]
    Ran,
    /// It is optional and its backend is missing.
    Skipped,
    /// It should have given a result and did not.
    Failed,
}

/// One way that a case was computed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variant {
    /// Its name, unique in its case.
    pub name: String,
    /// What computed it.
    pub backend: String,
    /// Whether it gave a result.
    pub status: Status,
    /// Why it was skipped or failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether its result is an emulation of a GPU, not a measurement of one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    /// The format that it declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<Format>,
    /// The type of its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Dtype>,
    /// Its verdict and cause.
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// The verdicts with which it passes, if it states them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Vec<Verdict>>,
    /// Whether its verdict passes. One that was skipped does. Limits are among its case's findings.
    pub passed: bool,
    /// Its result against the unrounded exact value for the inputs that it was given.
    pub error: Option<Diff>,
    /// The same for the indices, of an operation that gives values too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub indices_error: Option<Diff>,
    /// How far rounding the inputs moved the exact value, if it changed them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_error: Option<InputError>,
    /// A hash of its result's bits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Whether its bits may change from run to run by nature.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub varies: bool,
    /// Of a small result, the values by output.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub values: IndexMap<String, Vec<Element>>,
    /// The largest error in each part of its result, for a heat map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map: Option<Map>,
    /// How repeated runs differed, if they were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeats>,
    /// The floating-point exceptions that it raised, if they were counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exceptions: Option<Exceptions>,
    /// What `reveal` found, beyond the recipe in `cause`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reveal: Option<crate::diagnose::probe::Revelation>,
    /// What `invariance` found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub invariance: Vec<Invariance>,
    /// How long it took; null for a result computed elsewhere.
    pub timing: Option<Timing>,
}

/// The exact result of the rounded inputs against the exact result of the original ones.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InputError {
    /// The largest difference.
    pub max_abs: Real,
    /// The sum of the differences' sizes.
    pub sum_abs: Real,
    /// Their root mean square.
    pub rms: Real,
    /// Elements that are NaN or infinite on one side only, as when an input overflows.
    pub non_finite: u64,
    /// Where the inputs were quantised, `rms` over that of the original exact result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantisation_loss: Option<Real>,
}

/// How repeated runs of one variant differed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Repeats {
    /// How many times it ran.
    pub runs: usize,
    /// How many different results they gave.
    pub distinct: usize,
    /// The largest difference in any element between the first run and another.
    pub spread: Real,
    /// The most elements in which another run differs from the first.
    pub differing: u64,
}

/// Whether a variant's bits change with one thing that should not matter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Invariance {
    /// What was changed: repetition, batch size, thread count or layout.
    pub factor: String,
    /// Each value of it that was run.
    pub settings: Vec<Setting>,
    /// Why some or all could not be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
}

/// One rerun of a variant, against its result as written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setting {
    /// How it was run.
    pub name: String,
    /// The elements that both runs have.
    pub count: u64,
    /// How many of them differ, in value or in the sign of zero.
    pub differing: u64,
    /// The largest difference.
    pub max_abs: Real,
}

/// How long a variant took.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timing {
    /// Where it ran.
    pub place: String,
    /// How many runs were timed.
    pub runs: usize,
    /// Whether an untimed run came first.
    pub warmed_up: bool,
    /// The median time of the computation alone.
    pub median_seconds: Real,
    /// The slowest run less the fastest.
    pub spread_seconds: Real,
    /// Billions of floating-point operations a second, counted as if the inputs were dense.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gflops: Option<Real>,
    /// Gigabytes of inputs and outputs a second, for operations that memory limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gb_per_second: Option<Real>,
    /// The median time to copy the inputs to a device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upload_seconds: Option<Real>,
    /// The median time to copy the results back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub download_seconds: Option<Real>,
    /// Whether the copies took longer than the computation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub transfers_dominate: bool,
}

/// Two variants, side by side.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    /// The first variant's name.
    pub left: String,
    /// The second variant's name.
    pub right: String,
    /// The one that is nearer the exact result; null for a tie, or where it is unknown.
    pub nearer: Option<String>,
    /// The difference between them.
    pub diff: Diff,
    /// The same for the indices, of an operation that gives values too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub indices_diff: Option<Diff>,
    /// By how much, and on how many elements, each is nearer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closeness: Option<Nearer>,
    /// What two outputs alone tell, from `compare`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

impl Report {
    /// The version of the format that this release writes.
    pub const VERSION: u32 = 1;

    /// A report of these cases. It passes if something was checked and nothing failed.
    pub(crate) fn new(environment: Environment, mut cases: Vec<Case>) -> Self {
        // A map is only ever drawn, and all its digits would be most of the JSON.
        let maps = cases.iter_mut().flat_map(|case| &mut case.variants).flat_map(|v| &mut v.map);
        for cell in maps.flat_map(|map| &mut map.cells) {
            cell.0 = format!("{:.2e}", cell.0).parse().unwrap_or(cell.0);
        }
        let mut report = Self {
            schema_version: Self::VERSION,
            passed: false,
            environment,
            shard: None,
            filtered: false,
            unfinished: None,
            left_out: IndexMap::new(),
            baseline: None,
            sweeps: Vec::new(),
            watch: None,
            cases,
        };
        report.settle();
        report
    }

    /// Works out `passed` and `sweeps` again, after a change to the rest.
    pub(crate) fn settle(&mut self) {
        self.watch.iter_mut().for_each(Watch::settle);
        let is_checked = match &self.watch {
            Some(watch) => watch.is_whole(&self.cases),
            None => self.cases.iter().any(|case| case.checked) || self.is_spare_shard(),
        };
        self.passed = self.cases.iter().all(|case| case.passed)
            && is_checked
            && !self.is_unfinished()
            && self.baseline.as_ref().is_none_or(|baseline| baseline.gone.is_empty());
        self.sweeps = SweepSummary::all(&self.cases);
    }

    /// Whether cases, ranks or the rest of a watched script are lacking.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.unfinished.is_some() || self.watch.as_ref().is_some_and(|it| it.stopped.is_some())
    }

    /// Whether it is empty only because its run has more shards than cases.
    pub(crate) fn is_spare_shard(&self) -> bool {
        self.cases.is_empty() && self.shard.as_ref().is_some_and(|shard| shard.cases > 0)
    }

    /// The variants that should have run and did not, each with its case.
    pub fn failures(&self) -> impl Iterator<Item = (&Case, &Variant)> {
        let all = self
            .cases
            .iter()
            .flat_map(|case| case.variants.iter().map(move |variant| (case, variant)));
        all.filter(|(_, variant)| variant.status == Status::Failed)
    }
}

impl Case {
    /// The variants that gave a result.
    pub fn ran(&self) -> impl Iterator<Item = &Variant> {
        self.variants.iter().filter(|variant| variant.status == Status::Ran)
    }
}

/// What made a report, which decides how it is laid out.
pub enum ReportKind {
    /// Results of known operations.
    Verdicts,
    /// Two sets of files, whose operation is unknown.
    Comparison,
    /// The operator calls of a program.
    Watch,
}

impl Report {
    /// Its kind. Stored reports do not say, so it follows from what they hold.
    pub fn kind(&self) -> ReportKind {
        let is_compared = |case: &Case| case.op.is_none() && case.ran().all(Variant::is_file);
        if self.watch.is_some() {
            ReportKind::Watch
        } else if !self.cases.is_empty() && self.cases.iter().all(is_compared) {
            ReportKind::Comparison
        } else {
            ReportKind::Verdicts
        }
    }
}

impl Variant {
    /// A result that was computed elsewhere.
    pub fn of_file(name: &str) -> Self {
        Self { name: name.into(), backend: file::NAME.into(), ..Self::default() }
    }

    /// Whether its result was computed elsewhere.
    pub fn is_file(&self) -> bool {
        self.backend == file::NAME
    }
}
