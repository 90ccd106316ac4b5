//! Auditing two sets of files whose inputs are unknown.

use std::collections::HashSet;

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::error;
use crate::error::Result;
use crate::exact::Reference;
use crate::files::{self, Entry, ReadOptions, natural_order};
use crate::measure::words::{capitalised, counted};
use crate::measure::{self, Comparison, Diff, Nearer, Tolerance};
use crate::number::{Format, Real};
use crate::report::text::{count, margin};
use crate::report::{Case, Pair, Variant};
use crate::tensor::{Tensor, shape_text};

/// Two files or folders, matched up by tensor name.
pub struct Plan {
    title: String,
    tolerance: Option<Tolerance>,
    dtype: Option<Format>,
    has_reference: bool,
    /// In the natural order of their names.
    matches: Vec<Match>,
}

/// The tensors that go by one name.
#[derive(Default)]
struct Match {
    name: String,
    sides: [Option<Entry>; 2],
    reference: Option<Entry>,
    /// How to address the files so that this name, and others, would meet their like.
    advice: Option<String>,
}

/// A match with its left side, its right side and its reference in memory.
type Loaded<'a> = (&'a Match, [Option<Tensor>; 3]);

impl Plan {
    /// Finds the tensors. Without a tolerance, any difference in value fails.
    ///
    /// Text is read as `dtype`, and so is a side that was widened from it.
    pub fn new(
        [left, right]: [&str; 2],
        reference: Option<&str>,
        tolerance: Option<Tolerance>,
        dtype: Option<Format>,
        options: &ReadOptions,
    ) -> Result<Self> {
        let specs: Vec<&str> = [left, right].into_iter().chain(reference).collect();
        if specs.iter().filter(|spec| files::split(spec).0 == "-").count() > 1 {
            return Err(error!("standard input can be read only once")
                .help("save one of the two to a file"));
        }
        let found = specs.iter().map(|spec| files::read_all(spec, options));
        Self::over(found.collect::<Result<_>>()?, &specs, tolerance, dtype)
    }

    /// Matches up the left side, the right side and any reference, which `specs` name in messages.
    pub fn over(
        mut found: Vec<Vec<Entry>>,
        specs: &[&str],
        tolerance: Option<Tolerance>,
        dtype: Option<Format>,
    ) -> Result<Self> {
        let (left, right, reference) = (specs[0], specs[1], specs.get(2));
        let title = format!("{left} vs {right}");
        name_lone_tensors(&mut found, specs, &title)?;

        let mut matches = IndexMap::<String, Match>::new();
        for (side, entries) in found.into_iter().enumerate() {
            for entry in entries {
                let name = entry.name.clone();
                if side < 2 {
                    let empty = || Match { name: name.clone(), ..Match::default() };
                    matches.entry(name.clone()).or_insert_with(empty).sides[side] = Some(entry);
                } else if let Some(found) = matches.get_mut(&name) {
                    found.reference = Some(entry);
                }
            }
        }
        let mut matches: Vec<Match> = matches.into_values().collect();
        matches.sort_by(|a, b| natural_order(&a.name, &b.name));
        advise_on_prefixes(&mut matches, [left, right]);
        if let Some(spec) = reference
            && matches.iter().all(|found| found.reference.is_none())
        {
            return Err(error!("{spec}: none of its tensors has a name from {left} or {right}")
                .help("name the three tensors one by one, as FILE:NAME"));
        }
        Ok(Self { title, tolerance, dtype, has_reference: reference.is_some(), matches })
    }

    /// The number of tensor names.
    pub fn names(&self) -> usize {
        self.matches.len()
    }

    /// Makes a case of each name. Small tensors are compared side by side, and a large one is never
    /// in memory with another.
    pub fn run(&self, on_each: impl Fn() + Sync) -> Result<Vec<Case>> {
        const ELEMENTS: usize = 1 << 18;
        // Each tensor may be a mapped file, of which a process can hold only so many.
        const TENSORS: usize = 256;
        let mut cases = Vec::with_capacity(self.matches.len());
        // Waking the pool from outside it takes longer than a small tensor does.
        rayon::scope(|_| {
            let (mut batch, mut elements) = (Vec::new(), 0);
            for (position, found) in self.matches.iter().enumerate() {
                let tensors = self.load(found)?;
                elements += tensors.iter().flatten().map(Tensor::len).max().unwrap_or(0);
                batch.push((found, tensors));
                if elements >= ELEMENTS || batch.len() == TENSORS || position + 1 == self.names() {
                    let made = batch.par_drain(..).map(|it| self.case(it).inspect(|_| on_each()));
                    for case in made.collect::<Vec<_>>() {
                        cases.push(case?);
                    }
                    elements = 0;
                }
            }
            Result::Ok(())
        })?;
        mark_jumps(&mut cases);
        Ok(cases)
    }

    fn load(&self, found: &Match) -> Result<[Option<Tensor>; 3]> {
        let in_dtype = |tensor: Tensor| match self.dtype.filter(|_| tensor.format().is_some()) {
            Some(format) if tensor.last_places().is_some() => tensor.read_as(format),
            Some(format) => tensor.narrowed_to(format),
            None => tensor,
        };
        let load = |side: usize| found.sides[side].as_ref().map(|it| it.load().map(in_dtype));
        let (left, right) = rayon::join(|| load(0), || load(1));
        let reference = found.reference.as_ref().filter(|_| left.is_some() && right.is_some());
        Ok([left.transpose()?, right.transpose()?, reference.map(Entry::load).transpose()?])
    }

    fn case(&self, (found, [left, right, truth]): Loaded) -> Result<Case> {
        let present = [("left", &left), ("right", &right)].into_iter();
        let present: Vec<_> = present.filter_map(|(name, x)| Some((name, x.as_ref()?))).collect();
        let mut case = Case {
            name: found.name.clone(),
            title: Some(self.title.clone()),
            shape: present[0].1.shape().to_vec(),
            variants: present.iter().map(|(name, tensor)| variant(name, tensor)).collect(),
            ..Case::default()
        };
        let (Some(left), Some(right)) = (&left, &right) else {
            case.summary = format!("only in {}.", present[0].0);
            case.findings.push(format!("The tensor is {}", case.summary));
            case.notes.extend(found.advice.clone());
            return Ok(case);
        };
        let (diff, comparison) = Comparison::of(left, right, self.tolerance);
        let Some(diff) = diff else {
            case.summary = comparison.summary + ".";
            case.findings.push(capitalised(&case.summary));
            case.notes = comparison.findings;
            return Ok(case);
        };
        (case.checked, case.passed) = (diff.count > 0, comparison.passes(&diff));
        case.summary = format!("{}{}.", comparison.summary, gate_clause(&diff, &comparison));
        if !case.passed {
            case.findings.push(match self.tolerance {
                Some(tolerance) => format!("The values differ by more than {tolerance}."),
                None => "The values differ, and no tolerance was given.".into(),
            });
        }
        let closeness = match found.reference.as_ref().zip(truth) {
            Some((entry, truth)) => Some(
                against_reference(&mut case, [left, right], &truth)
                    .map_err(|error| error.about(format_args!("{entry:?}")))?,
            ),
            None if self.has_reference => {
                case.notes.push("The reference has no tensor of this name.".into());
                None
            }
            None => None,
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

/// A file that holds one unnamed tensor is matched with the one tensor of each of the others.
fn name_lone_tensors(found: &mut [Vec<Entry>], specs: &[&str], name: &str) -> Result<()> {
    let Some(lone) = found.iter().position(|entries| entries[0].is_unnamed()) else {
        return Ok(());
    };
    for (entries, spec) in found.iter_mut().zip(specs) {
        if let [first, _, ..] = &entries[..] {
            let (count, separator) = (entries.len(), files::split(spec).1.map_or(':', |_| '.'));
            return Err(error!("{spec} holds {count} tensors, but {} is one", specs[lone])
                .help(format!("name one, as in {spec}{separator}{}", first.name)));
        }
        entries[0].name = name.into();
    }
    Ok(())
}

/// Notes a prefix that keeps names apart, as a checkpoint's `model.` or a wrapper's `module.` does.
fn advise_on_prefixes(matches: &mut [Match], specs: [&str; 2]) {
    let advice = |side: usize| {
        let lone =
            |side: usize| matches.iter().filter(move |found| found.sides[1 - side].is_none());
        let others: HashSet<&str> = lone(1 - side).map(|found| found.name.as_str()).collect();
        let mut prefixes = IndexMap::<&str, usize>::new();
        for Match { name, .. } in lone(side) {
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

fn variant(name: &str, tensor: &Tensor) -> Variant {
    Variant {
        name: name.into(),
        backend: "file".into(),
        output: Some(tensor.dtype()),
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
    let Some([_, truth]) = measure::aligned(left, truth) else {
        let [own, theirs] = [truth, left].map(|tensor| shape_text(tensor.shape()));
        crate::bail!("the reference has the shape {own}, but the two sides have {theirs}");
    };
    let reference = Reference::unrounded(truth);
    let sides = measure::read_text(left, right);
    for (variant, side) in case.variants.iter_mut().zip(&sides) {
        // A file is not known to be correctly rounded, so nothing can be called misrounded.
        variant.error = Some(Diff { misrounded: None, ..measure::error(side, &reference) });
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

/// Notes each tensor whose relative difference is far above that of all before it.
fn mark_jumps(cases: &mut [Case]) {
    const CLEAR: f64 = 30.0;
    const FAINT: f64 = 8.0;
    let mut highest = 0.0f64;
    let mut rises = Vec::new();
    for (index, case) in cases.iter().enumerate().filter(|(_, case)| case.checked) {
        let diff = &case.pairs[0].diff;
        let is_finite = diff.nan_mismatches + diff.inf_mismatches == 0;
        let level = if is_finite { diff.relative_rms.0 } else { f64::INFINITY };
        // From no difference at all to a few roundings is not a jump.
        let formats = case.variants.iter().filter_map(|variant| variant.output?.format());
        let floor = formats.map(|format| 2.0 * format.epsilon()).fold(1e-18, f64::max);
        rises.push((index, level / highest.max(floor)));
        highest = highest.max(level);
    }
    // The first tensor has nothing to jump from.
    let rises = rises.get(1..).unwrap_or_default();
    let bar = rises.iter().map(|rise| rise.1).fold(FAINT, f64::max).min(CLEAR);
    for &(index, rise) in rises.iter().filter(|rise| rise.1 >= bar) {
        let case = &mut cases[index];
        case.notes.push("The difference jumps at this tensor.".into());
        case.pairs[0].comparison.iter_mut().for_each(|found| found.jump = Some(Real(rise)));
    }
}
