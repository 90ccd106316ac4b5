//! Compares logs, line against line: the words must match, and the numbers meet the tolerance.

use std::ops::Range;
use std::path::Path;

use crate::error::{Context, Result};
use crate::files::{self, Log, OtherFile, TextLine, excerpt};
use crate::measure::Tolerance;
use crate::measure::words::{counted, grouped};
use crate::report::Case;
use crate::tensor::Tensor;
use crate::{bail, error};

use super::labels::{Remarks, shown};
use super::{ComparisonPlan, NamedSides};

/// How many of the numbers that fail are given with their lines.
const LISTED: usize = 5;

/// Whether a file's name has this extension.
pub fn is_named(path: &str, extension: &str) -> bool {
    Path::new(path).extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

pub fn is_text(file: &OtherFile) -> bool {
    file.bytes().is_ok_and(|bytes| files::is_text(&bytes))
}

impl ComparisonPlan {
    /// The case of two files that were named as logs.
    pub(super) fn named_logs(&self) -> Option<Result<(Case, Remarks)>> {
        let [left, right, reference @ ..] = &self.logs[..] else { return None };
        Some(self.log_case(&self.title, [left, right], reference.first()))
    }

    /// The case of a folder's file that is no tensor: a log, or else only bytes.
    pub(super) fn other(
        &self,
        name: &str,
        files: &[Option<OtherFile>; 2],
    ) -> Result<(Case, Remarks)> {
        let is_log = self.criteria.as_logs || is_named(name, "log") || is_named(name, "out");
        match files {
            [Some(left), Some(right)] if is_log && is_text(left) && is_text(right) => {
                self.log_case(name, [left, right], None)
            }
            _ => Ok((super::bytes::case(name, files), Remarks::default())),
        }
    }

    pub(super) fn log_case(
        &self,
        name: &str,
        files: [&OtherFile; 2],
        reference: Option<&OtherFile>,
    ) -> Result<(Case, Remarks)> {
        let criteria = &self.criteria;
        let bytes = files.into_iter().chain(reference).map(OtherFile::bytes);
        let bytes = bytes.collect::<Result<Vec<_>>>()?;
        if bytes.iter().any(|bytes| !files::is_text(bytes)) {
            return Err(error!("{name}: a log is text, and one of these files is not")
                .help("leave out --log and --ignore-lines"));
        }
        let logs = bytes.iter().map(|it| Log::read(it, &criteria.ignored_lines, &criteria.reading));
        let logs = logs.collect::<Result<Vec<_>>>().about(name)?;
        let (left, right) = (&logs[0], &logs[1]);

        let (lines, mismatch) = matching_lines([left, right]);
        let truth = logs.get(2).map(|truth| match matching_lines([left, truth]).1 {
            Some(_) => bail!("the reference does not have the words of the left side"),
            None => Ok(truth.tensor(&lines).into()),
        });
        let tensors = [left, right].map(|log| match (log.tensor(&lines), criteria.dtype) {
            (tensor, Some(format)) => tensor.read_as(format),
            (tensor, None) => tensor,
        });
        let found = NamedSides { name: name.into(), ..NamedSides::default() };
        let mut case = self.pair(&found, tensors.each_ref(), truth, Default::default())?;
        if tensors[0].is_empty() && left.lines() + right.lines() > 0 {
            (case.checked, case.passed) = (true, true);
            case.summary =
                format!("no numbers in the {} that match.", counted(lines.len() as u64, "line"));
        }

        let (tolerance, mut failing) = (criteria.tolerance.unwrap_or_default(), Vec::new());
        if !case.passed {
            first_failures(&tensors, tolerance, 0..tensors[0].len(), &mut failing);
        }
        let place = |index: usize| place([left, right], &lines, index);
        let mut sentences = failing.iter().map(|&index| format!("In {}.", place(index)));
        case.findings.extend(sentences.next());
        case.notes.extend(sentences);
        let worst = super::dimensions::largest(&case).map(|index| index[0]);
        let worst = worst.filter(|index| !failing.contains(index));
        case.notes
            .extend(worst.map(|index| format!("The largest difference is in {}.", place(index))));
        case.fail("The words differ.", mismatch.into_iter().collect());
        let left_out = vec![("ignored line", left.ignored() + right.ignored())];
        Ok((case, Remarks { left_out, ..Remarks::default() }))
    }
}

/// The lines whose numbers can be set against each other, and what keeps any others apart.
fn matching_lines(logs @ [left, right]: [&Log; 2]) -> (Vec<usize>, Option<String>) {
    let (common, most) = (left.lines().min(right.lines()), left.lines().max(right.lines()));
    let mut lines: Vec<usize> =
        (0..common).filter(|&at| left.words(at) == right.words(at)).collect();
    let first = lines.iter().enumerate().take_while(|(at, line)| at == *line).count();
    if first == most {
        return (lines, None);
    }
    let quoted = logs.map(|log| {
        let (number, text) = (first < log.lines()).then(|| log.line(first))?;
        let text = text.replace(char::is_control, " ");
        Some(TextLine { number, text, is_comment: false, mark: b'.', header: None })
    });
    let rest = if common < most {
        // After a line that one side lacks, the numbers would meet the wrong partners.
        lines.truncate(first);
        let (own, other) = (counted(left.lines() as u64, "line"), grouped(right.lines() as u64));
        format!("Left has {own} and right {other}, so no number from there on was compared.")
    } else {
        let count = counted((most - lines.len()) as u64, "line");
        format!("In {count} with other words, the numbers were not compared.")
    };
    let first = shown(quoted.each_ref().map(Option::as_ref));
    let advice = "To leave lines out, give --ignore-lines PATTERN.";
    (lines, Some(format!("The words first differ where {first}. {rest} {advice}")))
}

/// Finds the first few numbers that fail, by halving.
fn first_failures(sides: &[Tensor; 2], gate: Tolerance, range: Range<usize>, all: &mut Vec<usize>) {
    let [left, right] = sides.each_ref().map(|side| side.sliced(0, range.clone()));
    if all.len() == LISTED || range.is_empty() || gate.failures(&left, &right) == 0 {
        return;
    }
    if range.len() == 1 {
        return all.push(range.start);
    }
    let middle = range.start + range.len() / 2;
    first_failures(sides, gate, range.start..middle, all);
    first_failures(sides, gate, middle..range.end, all);
}

/// The line and the label of one of the numbers of `lines`, and how each side writes it.
fn place(logs: [&Log; 2], lines: &[usize], mut index: usize) -> String {
    let holds_it = |line: &&usize| match index.checked_sub(logs[0].numbers(**line).len()) {
        Some(further) => {
            index = further;
            false
        }
        None => true,
    };
    let line = *lines.iter().find(holds_it).expect("the lines hold every number");
    let [(label, left), (_, right)] = logs.map(|log| log.labelled(line, index));
    let lines = match logs.map(|log| log.line(line).0) {
        [left, right] if left == right => format!("line {left}"),
        [left, right] => format!("line {left} of left and {right} of right"),
    };
    let label =
        if label.is_empty() { String::new() } else { format!(", after `{}`", excerpt(label)) };
    format!("{lines}, number {}{label}: left has {left} and right {right}", index + 1)
}
