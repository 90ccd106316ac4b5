//! The terminal form of a comparison of files.

use crate::measure::words::{capitalised, counted, grouped};
use crate::measure::{Bits, Comparison, Diff, Location, Operand};
use crate::number::{Real, print};
use crate::report::text::{columns, list, number, paragraph};
use crate::report::{Case, Pair, Report};
use crate::tensor::shape_text;

/// Whether `compare` made the report: no other command leaves the operation unknown.
pub fn applies(report: &Report) -> bool {
    let is_compared = |case: &Case| case.op.is_none() && case.ran().all(|v| v.backend == "file");
    !report.cases.is_empty() && report.cases.iter().all(is_compared)
}

/// One tensor in full, or a line for each of many and then the one that matters in full.
pub fn render(report: &Report, verbose: bool) -> String {
    let mut sections = match &report.cases[..] {
        [only] => vec![paragraph(&capitalised(&only.summary), 0) + &details(only, verbose)],
        cases => many(cases, verbose),
    };
    let needs_inputs = |case: &Case| {
        compared(case).is_some_and(|(pair, found)| {
            found.agreeing_bits.is_some() && found.printing != Some(pair.diff.differing)
        })
    };
    let mut ending = String::new();
    if report.cases.iter().any(needs_inputs) {
        ending += "Next: outputs alone cannot tell rounding from a bug. With the inputs, run\n";
        ending += "  fpaudit judge OP INPUT... --result LEFT --result RIGHT\n";
    }
    sections.push(ending + &paragraph(&outcome(report), 0));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn compared(case: &Case) -> Option<(&Pair, &Comparison)> {
    case.pairs.first().and_then(|pair| Some((pair, pair.comparison.as_ref()?)))
}

fn outcome(report: &Report) -> String {
    let failed: Vec<&Case> = report.cases.iter().filter(|case| !case.passed).collect();
    match (&failed[..], report.cases.len()) {
        ([], _) if report.passed => "Passed.".into(),
        ([], _) => report.headline(),
        ([only], 1) if !only.pairs.is_empty() => format!("Failed. {}", only.findings.join(" ")),
        (_, 1) => "Failed.".into(),
        (_, all) => format!("Failed: {} of {}.", failed.len(), counted(all as u64, "tensor")),
    }
}

fn many(cases: &[Case], verbose: bool) -> Vec<String> {
    let differs = |case: &&Case| compared(case).is_some_and(|(pair, _)| pair.diff.differing > 0);
    let jumps = |case: &&Case| compared(case).is_some_and(|(_, found)| found.jump.is_some());
    let is_loose = |case: &&Case| {
        compared(case).and_then(|(_, found)| found.tolerances.as_ref()?.warning()).is_some()
    };
    let names = |chosen: &dyn Fn(&&Case) -> bool| -> Vec<&str> {
        cases.iter().filter(chosen).map(|case| case.name.as_str()).collect()
    };
    let (differing, jumping) = (names(&differs), names(&jumps));
    let unmatched = names(&|case| case.pairs.is_empty());
    let matched = counted((cases.len() - unmatched.len()) as u64, "tensor");

    let mut answer = match (&differing[..], &jumping[..]) {
        _ if unmatched.len() == cases.len() => "No tensor could be compared.".into(),
        ([], _) => format!("No value differs in {matched}."),
        (_, []) => {
            format!("Values differ in {} of {matched}, first in {}.", differing.len(), differing[0])
        }
        (_, [first, later @ ..]) => {
            let again = if later.is_empty() {
                String::new()
            } else {
                format!(", and again at {}", list(later))
            };
            format!(
                "Values differ in {} of {matched}. The difference jumps at {first}{again}.",
                differing.len()
            )
        }
    };
    if !unmatched.is_empty() {
        answer += &format!(" On one side only, or of another shape: {}.", list(&unmatched));
    }
    let mut sections = vec![paragraph(&answer, 0), overview(cases)];

    let shape_notes = cases.iter().filter(|case| case.pairs.is_empty() && case.variants.len() == 2);
    let mut remarks: Vec<String> = shape_notes
        .map(|case| format!("{}: {} {}", case.name, case.summary, case.notes.join(" ")))
        .collect();
    if unmatched.len() == cases.len() && remarks.is_empty() {
        remarks.push("To compare tensors of different names, give each as FILE:NAME.".into());
    }
    if let loose @ [_, ..] = &names(&is_loose)[..] {
        remarks.push(format!(
            "Warning: the tolerance is so loose that all zeros would pass for {}.",
            list(loose)
        ));
    }
    sections.push(remarks.iter().map(|remark| paragraph(remark, 0)).collect());

    let failing = cases.iter().filter(differs).find(|case| !case.passed);
    let focus = cases.iter().find(jumps).or(failing).or(cases.iter().find(differs));
    let shown = cases.iter().filter(differs).filter(|case| verbose || Some(*case) == focus);
    sections.extend(shown.map(|case| {
        paragraph(&format!("{}: {}", case.name, case.summary), 0) + &details(case, verbose)
    }));
    sections
}

/// A line for each tensor.
fn overview(cases: &[Case]) -> String {
    let row = |case: &Case| {
        let mut row = vec![case.name.clone(), shape_text(&case.shape).replace(' ', "")];
        let Some((pair, found)) = compared(case) else {
            let why = if case.variants.len() == 2 { "shapes differ" } else { &case.summary };
            row.extend(["-", "-", "-", why.trim_end_matches('.')].map(String::from));
            return row;
        };
        let diff = &pair.diff;
        let gate = found.tolerances.as_ref().and_then(|tolerances| tolerances.gate);
        let remarks = [
            (!case.checked).then(|| "empty".into()),
            (gate.is_some() && !case.passed).then(|| "fails".into()),
            (diff.nan_mismatches > 0).then(|| "NaN".into()),
            (diff.inf_mismatches > 0).then(|| "infinity".into()),
            (found.printing == Some(diff.differing)).then(|| "printing".into()),
            pair.nearer.as_ref().map(|side| format!("{side} nearer")),
            found.jump.map(|_| "<- jumps".into()),
        ];
        row.extend([grouped(diff.differing), number(diff.max_abs.0), number(diff.relative_rms.0)]);
        row.push(remarks.into_iter().flatten().collect::<Vec<String>>().join(", "));
        row
    };
    let header = ["tensor", "shape", "differing", "max|diff|", "rel.rms", ""];
    columns(std::iter::once(header.map(String::from).to_vec()).chain(cases.iter().map(row)), 2)
}

fn details(case: &Case, verbose: bool) -> String {
    let lines = |sentences: &[String]| sentences.iter().map(|line| paragraph(line, 2)).collect();
    let Some((pair, found)) = compared(case) else { return lines(&case.notes) };
    let mut sections: Vec<String> = vec![lines(&found.findings)];
    sections.extend(found.location.as_ref().filter(|at| at.patterned || verbose).map(map));
    if pair.diff.differing > 0 || pair.closeness.is_some() {
        sections.push(figures(case, pair));
    }
    if pair.diff.differing > 0 {
        sections.push(worst(&pair.diff, &found.operands) + &histogram(&pair.diff, verbose));
    }
    sections.extend(found.tolerances.as_ref().map(|tolerances| lines(&tolerances.sentences())));
    // The findings run on from the heading; without any, a blank line stands in their place.
    let findings = sections.remove(0);
    let rest = sections.iter().filter(|section| !section.is_empty());
    rest.fold(findings, |text, section| text + "\n" + section)
}

fn map(location: &Location) -> String {
    let [down, across] = location.map.cell_shape;
    let cell =
        if down * across == 1 { "an element".into() } else { format!("{down}x{across} elements") };
    let lines: String = location.map.lines().iter().map(|line| format!("    {line}\n")).collect();
    format!("{lines}    Each mark is {cell}; the darker, the more of them. A dot is none.\n")
}

/// The sizes of the difference, and of each side's error against a reference.
fn figures(case: &Case, pair: &Pair) -> String {
    let header = ["", "max abs", "rms", "sum abs", "bias", "digits", "max rel", "max ULP"];
    let errors =
        case.ran().filter_map(|side| Some((format!("{} - ref", side.name), side.error.as_ref()?)));
    let row = |(name, diff): (String, &Diff)| {
        let mut cells = [
            diff.max_abs,
            diff.rms,
            diff.sum_abs,
            diff.bias,
            diff.correct_digits,
            diff.max_rel,
            diff.max_ulp,
        ]
        .map(|figure| number(figure.0));
        cells[4] = match diff.correct_digits.0 {
            f64::INFINITY => "all".into(),
            digits => format!("{digits:.1}"),
        };
        std::iter::once(name).chain(cells).collect()
    };
    let rows = std::iter::once(("left - right".into(), &pair.diff)).chain(errors).map(row);
    let table = columns(std::iter::once(header.map(String::from).to_vec()).chain(rows), 2);
    let shares = pair.closeness.filter(|_| pair.diff.differing > 0).map(|nearer| {
        let (left, right) = (counted(nearer.left_nearer, "element"), grouped(nearer.right_nearer));
        paragraph(&format!("Left is nearer the reference in {left}, right in {right}."), 2)
    });
    table + &shares.unwrap_or_default()
}

fn worst(diff: &Diff, operands: &[Operand]) -> String {
    let [left, right] = operands else { return String::new() };
    let value = |operand: &Operand, x: Real, bits: Bits| match operand.dtype.format() {
        Some(format) => print::shortest(x.0, format),
        None => operand.dtype.integer(bits.pattern).to_string(),
    };
    let rows = diff.worst.iter().map(|element| {
        vec![
            shape_text(&element.index).replace(' ', ""),
            value(left, element.left, element.left_bits),
            element.left_bits.to_string(),
            value(right, element.right, element.right_bits),
            element.right_bits.to_string(),
        ]
    });
    let kind = |name: &str, operand: &Operand| match operand.printed {
        true => format!("{name} (text)"),
        false => format!("{name} ({})", operand.dtype),
    };
    let header = vec![
        "worst".into(),
        kind("left", left),
        "bits".into(),
        kind("right", right),
        "bits".into(),
    ];
    columns(std::iter::once(header).chain(rows), 2)
}

/// The distances in ULPs: every bin, or else the running share at the median and in the tail.
fn histogram(diff: &Diff, verbose: bool) -> String {
    let bins = &diff.ulp_histogram;
    if verbose {
        let counts: Vec<_> = bins.iter().map(|bin| format!("{}:{}", bin.label(), bin.1)).collect();
        return paragraph(&format!("Histogram of ULPs: {}.", counts.join(", ")), 2);
    }
    let total = bins.iter().map(|bin| bin.1).sum::<u64>() as f64;
    let (mut marks, mut share, mut seen) = (Vec::new(), 0.0, 0);
    for bin in bins {
        seen += bin.1;
        let before = std::mem::replace(&mut share, seen as f64 / total);
        let percent = |share: f64| (share * 1000.0).floor() / 10.0;
        match bin.0.0 {
            0.0 => marks.push(format!("{}% equal", percent(share))),
            f64::INFINITY => marks.push(format!("{} far beyond", grouped(bin.1))),
            _ if [0.5, 0.9, 0.99].iter().any(|&goal| before < goal && goal <= share) => {
                marks.push(format!("{}% {}", percent(share), bin.label()));
            }
            _ => {}
        }
    }
    match marks.len() {
        0 | 1 => String::new(),
        _ => paragraph(&format!("Distance in ULPs: {}.", marks.join(", ")), 2),
    }
}
