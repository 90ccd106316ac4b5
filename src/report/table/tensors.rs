//! A comparison of many tensors in a terminal: the answer, a line each, then the one that matters.

use crate::measure::words::grouped;
use crate::report::outline::rows;
use crate::report::text::{compact, count, list, number};
use crate::report::wrap::paragraph;
use crate::report::{Case, Report, Status};

use super::compare::{compared, details};
use super::{heading, paragraphs, table};

/// Of more tensors than this, those that tell nothing get no line.
const FEW: usize = 40;

/// The most tensors that get a line for one and the same remark.
const ALIKE: usize = 10;

pub fn render(report: &Report, verbose: bool) -> Vec<String> {
    let cases = &report.cases[..];
    let failing = cases.iter().filter(differs).find(|case| !case.passed);
    let focus = report.first_to_leave().or(cases.iter().find(jumps)).or(failing);
    let focus = focus.or(cases.iter().filter(|case| !case.has_sound_runs()).find(differs));
    let has_logits = |case: &Case| compared(case).is_some_and(|(_, it)| it.logits.is_some());
    let is_shown = |case: &&Case| {
        verbose || has_logits(case) || focus.is_some_and(|it| std::ptr::eq(it, *case))
    };
    let in_full = cases.iter().filter(differs).filter(is_shown);
    let opening = [answer(cases), overview(cases, verbose), remarks(cases, verbose)];
    opening.into_iter().chain(in_full.map(|case| heading(case) + &details(case, verbose))).collect()
}

fn differs(case: &&Case) -> bool {
    compared(case).is_some_and(|(pair, _)| pair.diff.differing > 0)
}

fn jumps(case: &&Case) -> bool {
    compared(case).is_some_and(|(_, found)| found.jump.is_some())
}

/// Whether it has no figures: it is on one side only, of two shapes, or no tensor.
fn is_unmatched(case: &&Case) -> bool {
    case.pairs.is_empty()
}

/// Whether it is a file that was not read as a tensor.
pub fn is_file(case: &&Case) -> bool {
    case.variants.iter().all(|variant| variant.output.is_none())
}

fn is_unreadable(case: &&Case) -> bool {
    is_file(case) && case.variants.iter().any(|variant| variant.status == Status::Failed)
}

fn has_other_bytes(case: &&Case) -> bool {
    is_file(case) && case.checked && !case.passed
}

fn has_two_shapes(case: &&Case) -> bool {
    is_unmatched(case) && case.variants.len() == 2 && !is_file(case)
}

fn is_beyond_tolerance(case: &&Case) -> bool {
    let gate = compared(case).and_then(|(_, found)| found.tolerances.as_ref()?.gate);
    gate.is_some_and(|gate| gate.failing > 0)
}

fn names(cases: &[Case], is_chosen: impl Fn(&&Case) -> bool) -> Vec<&str> {
    cases.iter().filter(is_chosen).map(|case| case.name.as_str()).collect()
}

fn answer(cases: &[Case]) -> String {
    let (differing, unmatched) = (names(cases, differs), names(cases, is_unmatched));
    let (beyond, jumping) = (names(cases, is_beyond_tolerance), names(cases, jumps));
    let matched = count(cases.len() - unmatched.len(), "tensor");
    let share = |names: &[&str]| format!("{} of {matched}", grouped(names.len() as u64));
    let first = |names: &[&str]| match jumping.is_empty() && !cases.iter().any(Case::has_sound_runs)
    {
        true => format!(", first in {}", names[0]),
        false => String::new(),
    };
    let gate = cases.iter().find_map(|case| compared(case)?.1.tolerances.as_ref()?.gate);
    let mut answer = match gate.map(|gate| gate.tolerance) {
        _ if cases.iter().all(|case| is_file(&case)) => "No tensor was read.".into(),
        _ if unmatched.len() == cases.len() => "No tensor could be compared.".into(),
        _ if differing.is_empty() => format!("No value differs in {matched}."),
        None => format!("Values differ in {}{}.", share(&differing), first(&differing)),
        Some(tolerance) if beyond.is_empty() => {
            format!("Values differ in {}, but all are within {tolerance}.", share(&differing))
        }
        Some(tolerance) => format!(
            "Values differ by more than {tolerance} in {}, first in {}.",
            share(&beyond),
            beyond[0]
        ),
    };
    answer += &match &jumping[..] {
        [] => String::new(),
        [only] => format!(" The difference jumps at {only}."),
        [first, later @ ..] => {
            format!(" The difference jumps at {first}, and again at {}.", list(later))
        }
    };
    if let files @ [_, ..] = &names(cases, |case| is_file(case) && case.checked)[..] {
        let (all, failing) = (count(files.len(), "other file"), names(cases, has_other_bytes));
        answer += &match failing.len() {
            0 => format!(" No byte differs in {all}."),
            _ => format!(
                " Compared by their bytes, {} of {all} failed: {}.",
                failing.len(),
                list(&failing)
            ),
        };
    }
    let sides = |side: &str| {
        names(
            cases,
            |case| matches!(&case.variants[..], [only] if only.name == side && only.passed),
        )
    };
    let reshaped = names(cases, has_two_shapes);
    let lacking = [
        ("Only in left", sides("left")),
        ("Only in right", sides("right")),
        ("Of two shapes", reshaped),
        ("Cannot be read", names(cases, is_unreadable)),
        (
            "Failing on more than their values",
            names(cases, |case| !is_file(case) && !gated(case).is_empty()),
        ),
    ];
    let lacking = lacking.iter().filter(|(_, names)| !names.is_empty());
    let lacking: Vec<_> =
        lacking.map(|(what, names)| format!("{what}: {}.", list(names))).collect();
    let lone = cases.iter().filter(|case| case.variants.len() == 1 && !is_file(case));
    let mut advice = lone.filter_map(|case| case.notes.first().cloned()).next();
    if cases.iter().all(|case| case.variants.len() == 1 && !is_file(&case)) {
        advice
            .get_or_insert("To compare tensors of different names, give each as FILE:NAME.".into());
    }
    paragraph(&answer, 0) + &paragraphs(lacking.iter().chain(&advice), 2)
}

/// A line for each tensor.
fn overview(cases: &[Case], verbose: bool) -> String {
    let mut unmatched = [0; 3];
    let is_listed = |case: &&Case| {
        if is_unmatched(case) && !case.passed {
            let has = |side| case.variants.iter().any(|variant| variant.name == side);
            let seen = &mut unmatched[usize::from(has("left")) + usize::from(!has("right"))];
            *seen += 1;
            return *seen <= ALIKE;
        }
        differs(case) && !case.has_sound_runs() || !case.passed
    };
    let listed: Vec<&Case> = match verbose || cases.len() <= FEW {
        true => cases.iter().collect(),
        false => cases.iter().filter(is_listed).collect(),
    };
    let header = ["tensor", "shape", "differing", "max|diff|", "rel.rms"];
    let is_judged = cases.iter().any(Case::has_sound_runs);
    let header = [&header[..], if is_judged { &["of limit"] } else { &[] }].concat();
    let row = |case: &&Case| {
        let (mut cells, spread) = (row(case), case.spread().filter(|it| it.runs > 0));
        let share = spread.map_or("-".into(), |spread| number(spread.deciding.excess()));
        cells.splice(5..5, is_judged.then_some(share));
        cells
    };
    let mut text = table(rows(&header, listed.iter().map(row)));
    if listed.len() < cases.len() && !listed.is_empty() {
        let rest = count(cases.len() - listed.len(), "more tensor");
        let kinds = if is_judged { "passing" } else { "equal" };
        text += &paragraph(&format!("--verbose lists {rest}, {kinds} or unmatched."), 2);
    }
    text
}

fn row(case: &Case) -> Vec<String> {
    let shape = if is_file(&case) { "-".into() } else { compact(&case.shape) };
    let mut row = vec![case.name.clone(), shape];
    let Some((pair, found)) = compared(case) else {
        let why = match case.summary.split([',', '.']).next() {
            Some(_) if has_two_shapes(&case) => "shapes differ",
            why => why.unwrap_or_default(),
        };
        row.extend(["-", "-", "-", why].map(String::from));
        return row;
    };
    let diff = &pair.diff;
    let remarks = [
        (diff.count == 0).then(|| "empty".into()),
        case.variants.first().and_then(|left| Some(left.diagnosis.verdict?.to_string())),
        found.spread.as_ref().and_then(|spread| {
            let along = spread.along.as_ref()?;
            Some(format!("from {} {}", along.name, along.first?))
        }),
        (is_beyond_tolerance(&case) || !gated(case).is_empty()).then(|| "fails".into()),
        (diff.nan_mismatches > 0).then(|| "NaN".into()),
        (diff.inf_mismatches > 0).then(|| "infinity".into()),
        (found.printing == Some(diff.differing)).then(|| "printing".into()),
        pair.nearer.as_ref().map(|side| format!("{side} nearer")),
        found.jump.map(|_| "<- jumps".into()),
    ];
    row.extend([grouped(diff.differing), number(diff.max_abs.0), number(diff.relative_rms.0)]);
    row.push(remarks.into_iter().flatten().collect::<Vec<String>>().join(", "));
    row
}

/// The findings that its row does not tell: of its labels or bytes, a baseline or `--fail-on`.
pub fn gated(case: &Case) -> &[String] {
    let passes = compared(case).is_some_and(|(pair, found)| found.passes(&pair.diff))
        || case.has_sound_runs() && !is_beyond_tolerance(&case)
        || is_file(&case) && case.checked;
    case.findings.get(usize::from(!passes)..).unwrap_or_default()
}

fn remarks(cases: &[Case], verbose: bool) -> String {
    let most = if verbose { usize::MAX } else { ALIKE };
    let reshaped = cases.iter().filter(has_two_shapes);
    let reshaped = reshaped.map(|it| format!("{}: {} {}", it.name, it.summary, it.notes.join(" ")));
    let gated = cases.iter().filter(|case| !gated(case).is_empty()).map(|case| {
        let notes = case.notes.iter().filter(|_| is_file(&case));
        let all: Vec<&str> = gated(case).iter().chain(notes).map(String::as_str).collect();
        format!("{}: {}", case.name, all.join(" "))
    });
    let mut remarks: Vec<String> = reshaped.take(most).chain(gated.take(most)).collect();
    if cases.iter().any(|case| has_other_bytes(&case)) {
        let advice = "No tolerance applies to bytes. To compare such a file's numbers, name it on \
                      both sides; to leave it out, give --ignore PATTERN.";
        remarks.push(advice.into());
    }
    let is_loose = |case: &&Case| {
        compared(case).and_then(|(_, found)| found.tolerances.as_ref()?.warning()).is_some()
    };
    if let loose @ [_, ..] = &names(cases, is_loose)[..] {
        let loose = list(loose);
        remarks.push(format!(
            "Warning: the tolerance is so loose that all zeros would pass for {loose}."
        ));
    }
    paragraphs(&remarks, 0)
}
