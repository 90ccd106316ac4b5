//! Auditing two sets of files whose inputs are unknown.

mod bytes;
mod columns;
mod dimensions;
mod jumps;
mod labels;
mod logs;
mod matching;
mod modules;
mod pair;
mod sound;

use std::path::PathBuf;

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::error;
use crate::error::{Error, Result};
use crate::files::{self, Contents, Entry, Listing, OtherFile, ReadOptions};
use crate::measure::Tolerance;
use crate::number::Format;
use crate::report::{Case, Report, Status, Variant};
use crate::tensor::{Dtype, Tensor};

use labels::Remarks;
pub use modules::{ModuleTensor, compare_modules};
pub use sound::StepAxis;

const SIDES: [&str; 2] = ["left", "right"];

/// What is compared, and what passes.
#[derive(Default)]
pub struct Criteria {
    /// Without one, any difference in value fails.
    pub tolerance: Option<Tolerance>,
    /// Text is read in this format, and so is a side that was widened from it.
    pub dtype: Option<Format>,
    /// The files of a folder to leave out.
    pub ignored: Vec<glob::Pattern>,
    /// Whether to leave out the comments of text.
    pub ignore_comments: bool,
    /// Runs that are known to differ from the right side by rounding alone.
    pub sound: Vec<String>,
    /// The axis to follow the difference along.
    pub along: Option<StepAxis>,
    /// Whether the last axis holds logits.
    pub logits: bool,
    /// Whether all text is compared as logs, line against line.
    pub as_logs: bool,
    /// The lines of logs to leave out.
    pub ignored_lines: Vec<regex_lite::Regex>,
    /// How to read the files.
    pub reading: ReadOptions,
}

/// Two files or folders, matched up by tensor name.
pub struct ComparisonPlan {
    title: String,
    criteria: Criteria,
    has_reference: bool,
    /// Whether the report is of one tensor, so that there is none if that cannot be read.
    is_single: bool,
    /// In the natural order of their names.
    matches: Vec<NamedSides>,
    /// The files that are not read as tensors, by name.
    others: IndexMap<String, [Option<OtherFile>; 2]>,
    left_out: Vec<(&'static str, usize)>,
    /// The two sides and any reference, if they are whole files that are, or may be, logs.
    logs: Vec<OtherFile>,
}

/// The tensors that go by one name.
#[derive(Default)]
struct NamedSides {
    name: String,
    sides: [Option<Entry>; 2],
    reference: Option<Entry>,
    sound: Vec<Entry>,
    /// How to address the files so that this name, and others, would meet their like.
    advice: Option<String>,
}

/// The left side, the right side and the reference of a match, in memory.
type LoadedSides = [Option<Result<Contents>>; 3];

impl ComparisonPlan {
    /// Finds the tensors, and the other files of folders.
    pub fn new(
        [left, right]: [&str; 2],
        reference: Option<&str>,
        criteria: Criteria,
    ) -> Result<Self> {
        let specs: Vec<&str> = [left, right].into_iter().chain(reference).collect();
        let all = || specs.iter().copied().chain(criteria.sound.iter().map(String::as_str));
        if criteria.sound.iter().any(|run| run == left) {
            crate::bail!("{left} is the run to be judged, so it cannot be a sound run too");
        }
        if all().filter(|spec| files::split(spec).0 == "-").count() > 1 {
            return Err(error!("standard input can be read only once")
                .help("save one of the two to a file"));
        }
        let has_folder = specs.iter().any(|spec| files::is_folder(spec));
        if !criteria.ignored.is_empty() && !has_folder {
            return Err(error!("--ignore has no effect, since it leaves files out of folders")
                .help("leave it out; FILE:NAME picks tensors from an archive"));
        }
        let logs: Vec<_> = specs.iter().map(|spec| OtherFile::at(spec.into())).collect();
        let are_named = |extension| {
            let is_named = |spec: &&str| logs::is_named(spec, extension);
            !has_folder && specs.iter().all(is_named) && logs.iter().all(logs::is_text)
        };
        let (are_logs, may_be_logs) =
            (!has_folder && criteria.as_logs || are_named("log"), are_named("out"));
        if are_logs && !criteria.sound.is_empty() {
            crate::bail!("--sound takes tensors, and these files are compared as logs");
        }
        let list = |spec: &str| match are_logs {
            true => Ok(Listing::default()),
            false => files::list(spec, &criteria.reading, &criteria.ignored),
        };
        let found = all().take(if are_logs { 2 } else { usize::MAX }).map(list);
        let found: Vec<Listing> = found.collect::<Result<_>>()?;
        let specs = &specs[..specs.len().min(found.len())];
        let plan = Self::over(found, specs, criteria)?;
        Ok(if are_logs || may_be_logs { Self { logs, ..plan } } else { plan })
    }

    /// The number of tensors and other files.
    pub fn names(&self) -> usize {
        (self.matches.len() + self.others.len()).max(1)
    }

    /// Makes a case of each name. Small tensors are compared side by side, and a large one is never
    /// in memory with another.
    pub fn run(&self, on_each: impl Fn() + Sync) -> Result<Report> {
        const ELEMENTS: usize = 1 << 18;
        // Each tensor may be a mapped file, of which a process can hold only so many.
        const TENSORS: usize = 256;
        let (mut cases, mut left_out) = (Vec::with_capacity(self.names()), self.left_out.clone());
        let (mut has_text, mut has_dtype) = (false, false);
        // Waking the pool from outside it takes longer than a small tensor does.
        rayon::scope(|_| {
            let (mut batch, mut elements) = (Vec::new(), 0);
            for (position, found) in self.matches.iter().enumerate() {
                let loaded = self.load(found);
                let tensors = || loaded.iter().flatten().flatten().map(|it| &it.tensor);
                elements += tensors().map(Tensor::len).max().unwrap_or(0);
                has_text |= tensors().any(|tensor| tensor.last_places().is_some());
                has_dtype |= tensors().any(|tensor| tensor.format() == self.criteria.dtype);
                batch.push((found, loaded));
                if elements >= ELEMENTS
                    || batch.len() == TENSORS
                    || position + 1 == self.matches.len()
                {
                    let case = |(found, loaded)| self.case(found, loaded).inspect(|_| on_each());
                    for made in batch.par_drain(..).map(case).collect::<Vec<_>>() {
                        let (case, remarks) = made?;
                        cases.push(case);
                        left_out.extend(remarks.left_out.into_iter().filter(|it| it.1 > 0));
                    }
                    elements = 0;
                }
            }
            Result::Ok(())
        })?;
        match self.criteria.sound.is_empty() {
            true => jumps::mark(&mut cases),
            false => sound::excuse_saturated(&mut cases),
        }
        let logs = self.named_logs().filter(|_| self.matches.is_empty());
        for made in self.others.iter().map(|(name, files)| self.other(name, files)).chain(logs) {
            let (case, remarks) = made.inspect(|_| on_each())?;
            cases.push(case);
            left_out.extend(remarks.left_out.into_iter().filter(|it| it.1 > 0));
        }
        // The numbers of a log are printed ones too.
        has_dtype |= cases.iter().any(|case| {
            let dtype = self.criteria.dtype.map(Dtype::from);
            case.variants.iter().any(|variant| variant.output.is_some() && variant.output == dtype)
        });
        cases.iter_mut().for_each(|case| case.title = Some(self.title.clone()));

        let mut report = Report::new(super::environment(), cases);
        for (noun, count) in left_out {
            *report.left_out.entry(noun.into()).or_default() += count;
        }
        // A flag may have been meant for a file that could not be read.
        if report.failures().next().is_none() {
            self.criteria.refuse_unapplied(has_text, has_dtype)?;
            sound::refuse_unapplied(&report, &self.criteria)?;
        }
        Ok(report)
    }

    fn load(&self, found: &NamedSides) -> LoadedSides {
        let in_dtype = |Contents { tensor, labels }| {
            let tensor = match self.criteria.dtype.filter(|_| tensor.format().is_some()) {
                Some(format) if tensor.last_places().is_some() => tensor.read_as(format),
                Some(format) => tensor.narrowed_to(format),
                None => tensor,
            };
            Contents { tensor, labels }
        };
        let load = |side: usize| found.sides[side].as_ref().map(|it| it.read().map(in_dtype));
        let (left, right) = rayon::join(|| load(0), || load(1));
        let reference = found.reference.as_ref().filter(|_| left.is_some() && right.is_some());
        [left, right, reference.map(Entry::read)]
    }

    fn case(
        &self,
        found: &NamedSides,
        [left, right, truth]: LoadedSides,
    ) -> Result<(Case, Remarks)> {
        let mut remarks = Remarks::default();
        if let Some([Some(left), Some(right)]) = self.doubtful_files(found).map(|it| it.1)
            && self.criteria.as_logs
            && [&left, &right].into_iter().all(logs::is_text)
        {
            return self.log_case(&found.name, [&left, &right], None);
        }
        let case = match (left, right) {
            (Some(Ok(mut left)), Some(Ok(mut right))) => {
                let mut truth = truth;
                let read = |run: &Entry| Ok((format!("{run:?}"), run.read()?));
                let mut runs = found.sound.iter().map(read).collect::<Result<Vec<_>>>()?;
                for side in
                    [&mut left, &mut right].into_iter().filter(|_| self.criteria.ignore_comments)
                {
                    let comments = side.labels.lines.extract_if(.., |line| line.is_comment);
                    remarks.left_out.push(("comment", comments.count()));
                }
                columns::meet(
                    [&mut left, &mut right],
                    truth.iter_mut().flatten().chain(runs.iter_mut().map(|run| &mut run.1)),
                    &mut remarks,
                );
                labels::compare([&left.labels, &right.labels], &self.criteria, &mut remarks);
                if dimensions::reorder(&mut left, &right.labels.dimensions) {
                    remarks.notes.push("The axes met by name, in the right side's order.".into());
                }
                for other in truth.iter_mut().flatten().chain(runs.iter_mut().map(|run| &mut run.1))
                {
                    dimensions::reorder(other, &right.labels.dimensions);
                }
                let masks = dimensions::masks([&left, &right]);
                let mut case = self.pair(found, [&left.tensor, &right.tensor], truth, masks)?;
                sound::judge(&mut case, [&left, &right], &runs, &self.criteria)?;
                case.fail("The masks differ.", dimensions::mask_findings(masks));
                case.notes.extend(dimensions::place(&case, [&left, &right]));
                case.notes.append(&mut remarks.notes);
                case.fail(
                    "The text around the values differs.",
                    std::mem::take(&mut remarks.findings),
                );
                case
            }
            (Some(Ok(only)), None) => lone(found, SIDES[0], &only.tensor),
            (None, Some(Ok(only))) => lone(found, SIDES[1], &only.tensor),
            (Some(_), Some(_)) if let Some(made) = self.named_logs() => return made,
            (left, right) => self.unread(found, [left, right].map(|it| it.map(Result::err)))?,
        };
        Ok((case, remarks))
    }

    /// The files of a match and their name, if they have one name and may hold no tensor.
    fn doubtful_files(&self, found: &NamedSides) -> Option<(String, [Option<OtherFile>; 2])> {
        let paths = found.sides.iter().flatten().map(|entry| entry.doubtful_file.as_ref());
        let paths: Vec<&PathBuf> = paths.collect::<Option<_>>()?;
        let own = paths[0]
            .file_name()
            .filter(|&own| paths.iter().all(|it| it.file_name() == Some(own)))?;
        let file = |entry: &Entry| entry.doubtful_file.clone().map(OtherFile::at);
        let files = found.sides.each_ref().map(|side| side.as_ref().and_then(file));
        Some((PathBuf::from(&found.name).with_file_name(own).to_string_lossy().into(), files))
    }

    /// The case of a name that a side fails to give a tensor for.
    fn unread(&self, found: &NamedSides, errors: [Option<Option<Error>>; 2]) -> Result<Case> {
        let error = errors.iter().flatten().flatten().next().expect("a side has failed").clone();
        // Text and raw files may hold anything, so they are compared by their bytes instead.
        match self.doubtful_files(found) {
            Some((name, files)) => {
                let mut case = bytes::case(&name, &files);
                let help = error.help.map_or(String::new(), |help| format!(" ({help})"));
                case.notes.push(format!("It was not read as a tensor: {}{help}.", error.message));
                Ok(case)
            }
            None if self.is_single => Err(error),
            None => Ok(unreadable(&found.name, errors)),
        }
    }
}

impl Criteria {
    fn refuse_unapplied(&self, has_text: bool, has_dtype: bool) -> Result<()> {
        self.reading.refuse_unapplied()?;
        if self.ignore_comments && !has_text {
            crate::bail!("--ignore-comments has no effect, since no tensor is read from text");
        }
        match self.dtype.filter(|_| !has_dtype) {
            Some(format) => Err(error!(
                "--dtype {format} has no effect, since no tensor was widened from {format}"
            )
            .help("leave it out: no binary value is ever rounded")),
            None => Ok(()),
        }
    }
}

fn lone(found: &NamedSides, side: &str, tensor: &Tensor) -> Case {
    Case {
        name: found.name.clone(),
        shape: tensor.value_shape().to_vec(),
        complex: tensor.is_complex(),
        summary: format!("only in {side}."),
        findings: vec![format!("The tensor is only in {side}.")],
        notes: found.advice.iter().cloned().collect(),
        variants: vec![variant(side, Some(tensor.dtype()))],
        ..Case::default()
    }
}

/// The case of a name, given for each side that has it the error, if any, in reading it.
fn unreadable(name: &str, errors: [Option<Option<Error>>; 2]) -> Case {
    let side = |(side, error): (&&str, Option<Option<Error>>)| {
        Some(error?.map_or_else(|| variant(side, None), |error| failed(side, &error)))
    };
    let variants = SIDES.iter().zip(errors).filter_map(side).collect();
    Case { name: name.into(), summary: "cannot be read.".into(), variants, ..Case::default() }
}

fn failed(name: &str, error: &Error) -> Variant {
    let reason = Some(error.to_string());
    Variant { status: Status::Failed, reason, passed: false, ..variant(name, None) }
}

fn variant(name: &str, output: Option<Dtype>) -> Variant {
    Variant { output, passed: true, ..Variant::of_file(name) }
}
