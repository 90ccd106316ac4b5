//! A comparison of many tensors in a terminal: the answer, a line each, then the one that matters.

use crate::measure::words::grouped;
use crate::report::Case;
use crate::report::outline::rows;
use crate::report::text::{compact, count, list, number};
use crate::report::wrap::paragraph;

use super::compare::{compared, details};
use super::{heading, paragraphs, table};

/// Of more tensors than this, those that tell nothing get no line.
const FEW: usize = 40;

/// The most tensors that get a line for one and the same remark.
const ALIKE: usize = 10;

pub fn render(cases: &[Case], verbose: bool) -> Vec<String> {
    let failing = cases.iter().filter(differs).find(|case| !case.passed);
    let focus = cases.iter().find(jumps).or(failing).or(cases.iter().find(differs));
    let is_shown = |case: &&Case| verbose || focus.is_some_and(|it| std::ptr::eq(it, *case));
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

/// Whether it is on one side only, or of two shapes.
fn is_unmatched(case: &&Case) -> bool {
    case.pairs.is_empty()
}

fn has_two_shapes(case: &&Case) -> bool {
    is_unmatched(case) && case.variants.len() == 2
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
    let first = |names: &[&str]| match jumping.is_empty() {
        true => format!(", first in {}", names[0]),
        false => String::new(),
    };
    let gate = cases.iter().find_map(|case| compared(case)?.1.tolerances.as_ref()?.gate);
    let mut answer = match gate.map(|gate| gate.tolerance) {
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
    let sides =
        |side: &str| names(cases, |case| matches!(&case.variants[..], [only] if only.name == side));
    let reshaped = names(cases, has_two_shapes);
    let lacking = [
        ("Only in left", sides("left")),
        ("Only in right", sides("right")),
        ("Of two shapes", reshaped),
    ];
    let lacking = lacking.iter().filter(|(_, names)| !names.is_empty());
    let lacking: Vec<_> =
        lacking.map(|(what, names)| format!("{what}: {}.", list(names))).collect();
    let lone = cases.iter().filter(|case| case.variants.len() == 1);
    let mut advice = lone.filter_map(|case| case.notes.first().cloned()).next();
    if unmatched.len() == cases.len() && cases.iter().all(|case| case.variants.len() == 1) {
        advice
            .get_or_insert("To compare tensors of different names, give each as FILE:NAME.".into());
    }
    paragraph(&answer, 0) + &paragraphs(lacking.iter().chain(&advice), 2)
}

/// A line for each tensor.
fn overview(cases: &[Case], verbose: bool) -> String {
    let mut unmatched = [0; 3];
    let is_listed = |case: &&Case| {
        if is_unmatched(case) {
            let has = |side| case.variants.iter().any(|variant| variant.name == side);
            let seen = &mut unmatched[usize::from(has("left")) + usize::from(!has("right"))];
            *seen += 1;
            return *seen <= ALIKE;
        }
        differs(case) || !case.passed
    };
    let listed: Vec<&Case> = match verbose || cases.len() <= FEW {
        true => cases.iter().collect(),
        false => cases.iter().filter(is_listed).collect(),
    };
    let header = ["tensor", "shape", "differing", "max|diff|", "rel.rms"];
    let mut text = table(rows(&header, listed.iter().map(|case| row(case))));
    if listed.len() < cases.len() && !listed.is_empty() {
        let rest = count(cases.len() - listed.len(), "more tensor");
        text += &paragraph(&format!("--verbose lists {rest}, equal or unmatched."), 2);
    }
    text
}

fn row(case: &Case) -> Vec<String> {
    let mut row = vec![case.name.clone(), compact(&case.shape)];
    let Some((pair, found)) = compared(case) else {
        let why = if has_two_shapes(&case) { "shapes differ" } else { &case.summary };
        row.extend(["-", "-", "-", why.trim_end_matches('.')].map(String::from));
        return row;
    };
    let diff = &pair.diff;
    let remarks = [
        (!case.checked).then(|| "empty".into()),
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

/// What a baseline or `--fail-on` found, which follows the comparison's own finding.
fn gated(case: &Case) -> &[String] {
    let passes = compared(case).is_some_and(|(pair, found)| found.passes(&pair.diff));
    case.findings.get(usize::from(!passes)..).unwrap_or_default()
}

fn remarks(cases: &[Case], verbose: bool) -> String {
    let most = if verbose { usize::MAX } else { ALIKE };
    let reshaped = cases.iter().filter(has_two_shapes);
    let reshaped = reshaped.map(|it| format!("{}: {} {}", it.name, it.summary, it.notes.join(" ")));
    let gated = cases
        .iter()
        .filter(|case| !gated(case).is_empty())
        .map(|case| format!("{}: {}", case.name, gated(case).join(" ")));
    let mut remarks: Vec<String> = reshaped.take(most).chain(gated.take(most)).collect();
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
