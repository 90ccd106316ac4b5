//! Auditing two sets of files whose inputs are unknown.

mod bytes;
mod columns;
mod dimensions;
mod jumps;
mod labels;
mod logs;
mod modules;
mod sound;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::error;
use crate::error::{Error, Result};
use crate::exact::Reference;
use crate::files::{self, Contents, Entry, Listing, OtherFile, ReadOptions, natural_order};
use crate::measure::words::{capitalised, counted};
use crate::measure::{self, Comparison, Diff, Masks, Nearer, Tolerance};
use crate::number::Format;
use crate::report::text::{count, margin};
use crate::report::{Case, Pair, Report, Status, Variant};
use crate::tensor::{Dtype, Tensor, shape_text};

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

    /// Matches up the left side, the right side and any reference, which `specs` name in messages.
    /// The listings of the sound runs come last.
    pub fn over(mut found: Vec<Listing>, specs: &[&str], criteria: Criteria) -> Result<Self> {
        let (left, right, reference) = (specs[0], specs[1], specs.get(2));
        let title = format!("{left} vs {right}");
        let sound = criteria.sound.iter().map(String::as_str);
        let all: Vec<&str> = specs.iter().copied().chain(sound).collect();
        name_lone_tensors(&mut found, &all, &title)?;
        let left_out = left_out(&found[..2]);
        let unopened: Vec<String> =
            found.iter().take(2).flat_map(|it| it.unopened.clone()).collect();
        // What lies in a file that cannot be opened is not known to be missing from it.
        let is_unknown = |name: &str| {
            let holds = |file: &String| {
                name.strip_prefix(file).is_some_and(|it| it.starts_with([':', '/']))
            };
            unopened.iter().any(holds)
        };

        let mut matches = IndexMap::<String, NamedSides>::new();
        let mut others = IndexMap::<String, [Option<OtherFile>; 2]>::new();
        for (side, listing) in found.into_iter().enumerate() {
            if side >= 2 && !listing.entries.iter().any(|it| matches.contains_key(&it.name)) {
                let spec = all[side];
                return Err(error!(
                    "{spec}: none of its tensors has a name from {left} or {right}"
                )
                .help("name the tensors one by one, as FILE:NAME"));
            }
            for entry in listing.entries {
                let name = entry.name.clone();
                if side < 2 {
                    let empty = || NamedSides { name: name.clone(), ..NamedSides::default() };
                    matches.entry(name.clone()).or_insert_with(empty).sides[side] = Some(entry);
                } else if let Some(found) = matches.get_mut(&name) {
                    match side < specs.len() {
                        true => found.reference = Some(entry),
                        false => found.sound.push(entry),
                    }
                }
            }
            for (name, file) in listing.others.into_iter().filter(|_| side < 2) {
                others.entry(name).or_default()[side] = Some(file);
            }
        }
        // A file without an extension may have the name of a tensor.
        let distinct =
            |name: String| if matches.contains_key(&name) { format!("./{name}") } else { name };
        let mut others: IndexMap<_, _> =
            others.into_iter().map(|(name, files)| (distinct(name), files)).collect();
        others.sort_by(|a, _, b, _| natural_order(a, b));
        let mut matches: Vec<NamedSides> = matches.into_values().collect();
        matches.retain(|it| it.sides.iter().all(Option::is_some) || !is_unknown(&it.name));
        matches.sort_by(|a, b| natural_order(&a.name, &b.name));
        advise_on_prefixes(&mut matches, [left, right]);
        let (has_reference, is_single) =
            (reference.is_some(), matches.len() == 1 && others.is_empty());
        let logs = Vec::new();
        Ok(Self { title, criteria, has_reference, is_single, matches, others, left_out, logs })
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

    fn pair(
        &self,
        found: &NamedSides,
        [left, right]: [&Tensor; 2],
        truth: Option<Result<Contents>>,
        masks: Masks,
    ) -> Result<Case> {
        let tolerance = self.criteria.tolerance;
        let variants =
            SIDES.iter().zip([left, right]).map(|(side, it)| variant(side, Some(it.dtype())));
        let mut case = Case {
            name: found.name.clone(),
            shape: left.value_shape().to_vec(),
            complex: left.is_complex() || right.is_complex(),
            variants: variants.collect(),
            ..Case::default()
        };
        let (diff, comparison) = Comparison::of_masked(left, right, tolerance, masks);
        let Some(diff) = diff else {
            case.summary = comparison.summary + ".";
            case.findings.push(capitalised(&case.summary));
            case.notes = comparison.findings;
            return Ok(case);
        };
        (case.checked, case.passed) = (diff.count > 0, comparison.passes(&diff));
        case.summary = format!("{}{}.", comparison.summary, gate_clause(&diff, &comparison));
        if !case.passed {
            case.findings.push(match tolerance {
                Some(tolerance) => format!("The values differ by more than {tolerance}."),
                None => "The values differ, and no tolerance was given.".into(),
            });
        }
        let closeness = truth.map(|truth| {
            let place = found.reference.as_ref().map_or(found.name.clone(), |it| format!("{it:?}"));
            against_reference(&mut case, [left, right], &truth?.tensor)
                .map_err(|it| it.about(place))
        });
        let closeness = match closeness.transpose() {
            Err(error) if !self.is_single => {
                case.variants.push(failed("reference", &error));
                case.fail("The reference cannot be used.", vec![error.message + "."]);
                None
            }
            Ok(None) if self.has_reference => {
                case.notes.push("The reference has no tensor of this name.".into());
                None
            }
            closeness => closeness?,
        };
        case.pairs = vec![Pair {
            left: "left".into(),
            right: "right".into(),
            nearer: closeness.and_then(|found| Some(found.side?.pick("left", "right").into())),
            diff,
            indices_diff: None,
            closeness,
            comparison: Some(comparison),
        }];
        Ok(case)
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

/// How many of each kind of thing the listings of the two sides pass over.
fn left_out(sides: &[Listing]) -> Vec<(&'static str, usize)> {
    let mut counts = BTreeMap::new();
    let paths: BTreeSet<_> = sides.iter().flat_map(|side| &side.left_out).collect();
    paths.into_iter().for_each(|(noun, _)| *counts.entry(*noun).or_default() += 1);
    let most = |noun, count: fn(&Entry) -> usize| {
        let all = sides.iter().map(|side| side.entries.iter().map(count).sum::<usize>());
        all.max().filter(|&count| count > 0).map(|count| (noun, count))
    };
    let members = most("non-tensor member", |entry| entry.members_passed_over);
    let attributes = most("attribute", |entry| entry.attributes_passed_over);
    counts.into_iter().chain(members).chain(attributes).collect()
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

/// A file that holds one unnamed tensor is matched with the one tensor of each of the others.
fn name_lone_tensors(found: &mut [Listing], specs: &[&str], name: &str) -> Result<()> {
    let Some(lone) = found.iter().position(|it| it.entries.first().is_some_and(Entry::is_unnamed))
    else {
        return Ok(());
    };
    for (Listing { entries, .. }, spec) in found.iter_mut().zip(specs) {
        if let [first, _, ..] = &entries[..] {
            let (count, separator) = (entries.len(), files::split(spec).1.map_or(':', |_| '.'));
            return Err(error!("{spec} holds {count} tensors, but {} is one", specs[lone])
                .help(format!("name one, as in {spec}{separator}{}", first.name)));
        }
        entries
            .first_mut()
            .ok_or_else(|| error!("{spec}: the folder holds no tensor files"))?
            .name = name.into();
    }
    Ok(())
}

/// Notes a prefix that keeps names apart, as a checkpoint's `model.` or a wrapper's `module.` does.
fn advise_on_prefixes(matches: &mut [NamedSides], specs: [&str; 2]) {
    let advice = |side: usize| {
        let lone =
            |side: usize| matches.iter().filter(move |found| found.sides[1 - side].is_none());
        let others: HashSet<&str> = lone(1 - side).map(|found| found.name.as_str()).collect();
        let mut prefixes = IndexMap::<&str, usize>::new();
        for NamedSides { name, .. } in lone(side) {
            let ends = name.match_indices(['.', ':', '/']).map(|(at, _)| at);
            for end in ends.filter(|end| others.contains(&name[end + 1..])) {
                *prefixes.entry(&name[..end]).or_default() += 1;
            }
        }
        let (prefix, names) = prefixes.into_iter().rev().max_by_key(|(_, names)| *names)?;
        let (spec, separator) = (specs[side], files::split(specs[side]).1.map_or(':', |_| '.'));
        let advice = format!(
            "Without the prefix `{prefix}`, {} would match: give {spec}{separator}{prefix} \
             for {spec}.",
            count(names, "name")
        );
        Some((names, advice))
    };
    let best = [0, 1].into_iter().filter_map(advice).max();
    if let Some(first) = matches.iter_mut().find(|found| found.sides.iter().any(Option::is_none)) {
        first.advice = best.map(|(_, advice)| advice);
    }
}

fn variant(name: &str, output: Option<Dtype>) -> Variant {
    Variant {
        name: name.into(),
        backend: "file".into(),
        output,
        passed: true,
        ..Variant::default()
    }
}

fn gate_clause(diff: &Diff, comparison: &Comparison) -> String {
    match comparison.tolerances.as_ref().and_then(|tolerances| tolerances.gate) {
        Some(gate) if gate.failing > 0 => {
            format!("; {} beyond {}", counted(gate.failing, "element"), gate.tolerance)
        }
        Some(gate) if diff.differing > 0 => format!("; all are within {}", gate.tolerance),
        _ => String::new(),
    }
}

/// Adds each side's error, and which is nearer, to the case.
fn against_reference(
    case: &mut Case,
    [left, right]: [&Tensor; 2],
    truth: &Tensor,
) -> Result<Nearer> {
    let is_complex = [left, right, truth].iter().any(|tensor| tensor.is_complex());
    let [left, right] =
        &[left, right].map(|it| if is_complex { it.to_complex() } else { it.clone() });
    let Some([_, truth]) = measure::aligned(left, truth) else {
        let [own, theirs] = [truth, left].map(|tensor| shape_text(tensor.value_shape()));
        crate::bail!("the reference has the shape {own}, but the two sides have {theirs}");
    };
    let reference = Reference::unrounded(truth);
    let sides = measure::read_text(left, right);
    for (variant, side) in case.variants.iter_mut().zip(&sides) {
        // A file is not known to be correctly rounded, so nothing can be called misrounded.
        variant.error = Some(Diff { misrounded: None, ..measure::error_of_data(side, &reference) });
    }
    let closeness = measure::nearer(&sides[0], &sides[1], &reference);
    let margin = margin(closeness.ratio.0);
    case.summary += &match closeness.side {
        _ if !case.checked => String::new(),
        Some(side) => format!(" {} is nearer the reference{margin}.", side.pick("Left", "Right")),
        None => " Neither is nearer the reference.".into(),
    };
    Ok(closeness)
}
