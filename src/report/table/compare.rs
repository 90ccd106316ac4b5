//! The terminal form of a comparison of files.

use crate::measure::words::{capitalised, counted, grouped};
use crate::measure::{Bits, ComparedSide, Comparison, Diff, Location};
use crate::number::{Real, print};
use crate::report::outline::{bins, digits, rows};
use crate::report::text::{compact, count, number};
use crate::report::wrap::{hanging, paragraph};
use crate::report::{Case, Pair, Report};

use super::{paragraphs, spaced, table, tensors};

/// One tensor in full, or a line for each of many and then the one that matters in full.
pub fn render(report: &Report, verbose: bool) -> String {
    let mut sections = match &report.cases[..] {
        [only] if !tensors::is_file(&only) => {
            vec![paragraph(&capitalised(&only.summary), 0) + &details(only, verbose)]
        }
        _ => tensors::render(report, verbose),
    };
    let needs_inputs = |case: &Case| {
        compared(case).is_some_and(|(pair, found)| {
            !case.has_sound_runs()
                && found.agreeing_bits.is_some()
                && found.relation.is_none()
                && found.printing != Some(pair.diff.differing)
        })
    };
    let mut ending = String::new();
    if report.cases.iter().any(needs_inputs) {
        ending += "Next: outputs alone cannot tell rounding from a bug. With the inputs, run\n";
        ending += "  fpaudit judge OP INPUT... --result LEFT --result RIGHT\n";
    }
    let failing = report.cases.iter().flat_map(|case| &case.variants).filter(|it| !it.passed);
    if let Some(step) = failing.filter_map(|it| it.diagnosis.next_step.as_ref()).next() {
        ending += &paragraph(&format!("Next: {step}"), 0);
    }
    sections.push(ending + &super::closing(report, &outcome(report)));
    spaced(sections)
}

/// What was found, if both sides have the tensor in one shape.
pub fn compared(case: &Case) -> Option<(&Pair, &Comparison)> {
    case.pairs.first().and_then(|pair| Some((pair, pair.comparison.as_ref()?)))
}

fn outcome(report: &Report) -> String {
    let failed: Vec<&Case> = report.cases.iter().filter(|case| !case.passed).collect();
    let outcome = match (&failed[..], report.cases.len()) {
        ([], _) if report.passed => "Passed.".into(),
        ([], _) => return report.summary(),
        ([only], 1) if !only.pairs.is_empty() => {
            format!("Failed. {}", only.findings.join(" ")).trim_end().into()
        }
        ([only], 1) if !tensors::is_file(only) => ["Failed."]
            .into_iter()
            .chain(tensors::gated(only).iter().map(String::as_str))
            .collect::<Vec<_>>()
            .join(" "),
        (_, 1) => "Failed.".into(),
        (_, all) => {
            let has_files = report.cases.iter().any(|case| tensors::is_file(&case));
            let all = count(all, if has_files { "item" } else { "tensor" });
            format!("Failed: {} of {all}.", grouped(failed.len() as u64))
        }
    };
    outcome + &report.omissions()
}

/// Everything about one tensor but its answer.
pub fn details(case: &Case, verbose: bool) -> String {
    let Some((pair, found)) = compared(case) else { return paragraphs(&case.notes, 2) };
    let mut sections = vec![table(case.spread_rows()), table(case.flip_rows())];
    let is_mapped = |at: &&Location| at.patterned && found.spread.is_none() || verbose;
    sections.extend(found.location.as_ref().filter(is_mapped).map(map));
    if pair.diff.differing > 0 || pair.closeness.is_some() {
        sections.push(figures(case, pair));
    }
    if pair.diff.differing > 0 {
        sections.push(worst(&pair.diff, &found.operands) + &histogram(&pair.diff, verbose));
    }
    sections.extend(found.tolerances.as_ref().map(|all| paragraphs(&all.sentences(), 2)));
    // The findings run on from the heading; without any, a blank line stands in their place.
    let findings = paragraphs(found.findings.iter().chain(&case.notes), 2);
    let rest = sections.iter().filter(|section| !section.is_empty());
    rest.fold(findings, |text, section| text + "\n" + section)
}

fn map(location: &Location) -> String {
    let [down, across] = location.map.cell_shape;
    let cell =
        if down * across == 1 { "an element".into() } else { format!("{down}x{across} elements") };
    let lines: String = location.map.lines().iter().map(|line| format!("    {line}\n")).collect();
    hanging(&format!(
        "{lines}    Each mark is {cell}; the darker, the more of them. A dot is none."
    ))
}

/// The sizes of the difference, and of each side's error against a reference.
fn figures(case: &Case, pair: &Pair) -> String {
    let header = ["", "max abs", "rms", "sum abs", "bias", "digits", "max rel", "max ULP"];
    let errors =
        case.ran().filter_map(|side| Some((format!("{} - ref", side.name), side.error.as_ref()?)));
    let row = |(name, diff): (String, &Diff)| {
        let [sizes, largest] =
            [&[diff.max_abs, diff.rms, diff.sum_abs, diff.bias][..], &[diff.max_rel, diff.max_ulp]]
                .map(|figures| figures.iter().map(|figure| number(figure.0)).collect());
        [vec![name], sizes, vec![digits(diff)], largest].concat()
    };
    let body = std::iter::once(("left - right".into(), &pair.diff)).chain(errors).map(row);
    let shares = pair.closeness.filter(|_| pair.diff.differing > 0).map(|nearer| {
        let (left, right) = (counted(nearer.left_nearer, "element"), grouped(nearer.right_nearer));
        paragraph(&format!("Left is nearer the reference in {left}, right in {right}."), 2)
    });
    table(rows(&header, body)) + &shares.unwrap_or_default()
}

fn worst(diff: &Diff, operands: &[ComparedSide]) -> String {
    let [left, right] = operands else { return String::new() };
    let value = |operand: &ComparedSide, x: Real, bits: Bits| match operand.dtype.format() {
        Some(format) => print::shortest(x.0, format),
        None => operand.dtype.integer(bits.pattern).to_string(),
    };
    let kind = |name: &str, operand: &ComparedSide| match (operand.printed, operand.complex) {
        (true, _) => format!("{name} (text)"),
        (_, true) => format!("{name} (complex {})", operand.dtype),
        _ => format!("{name} ({})", operand.dtype),
    };
    if left.complex || right.complex {
        let formats = [left, right].map(|operand| operand.dtype.format());
        return table(super::detail::complex_rows(
            diff,
            [&kind("left", left), &kind("right", right)],
            formats,
        ));
    }
    let body = diff.worst.iter().map(|element| {
        vec![
            compact(&element.index),
            value(left, element.left, element.left_bits),
            element.left_bits.to_string(),
            value(right, element.right, element.right_bits),
            element.right_bits.to_string(),
        ]
    });
    table(rows(&["worst", &kind("left", left), "bits", &kind("right", right), "bits"], body))
}

/// The distances in ULPs: every bin, or else the running share at the median and in the tail.
fn histogram(diff: &Diff, verbose: bool) -> String {
    if verbose {
        return paragraph(&format!("Histogram of ULPs: {}.", bins(diff)), 2);
    }
    let bins = &diff.ulp_histogram;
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
