//! One audited case in a terminal.

use indexmap::{IndexMap, IndexSet};

use crate::diagnose::Verdict;
use crate::report::text::{WIDTH, columns, list, number, paragraph, seconds};
use crate::report::{Case, Element, Pair, Status, Variant};

use super::detail;

/// Beyond this many pairs, only those with the first variant are shown.
const ALL_PAIRS: usize = 6;

pub fn render(case: &Case, verbose: bool) -> String {
    let heading = paragraph(&format!("{}: {}", case.name, case.summary), 0);
    if !verbose
        && !case.variants.is_empty()
        && case.variants.iter().all(|variant| variant.status == Status::Skipped)
    {
        return heading + &skipped(&case.variants) + &remarks(case, verbose);
    }
    let about: String = [&case.title, &case.description]
        .into_iter()
        .flatten()
        .map(|text| paragraph(text, 2))
        .collect();
    let mut sections = vec![
        about,
        verdicts(case) + &skipped(&case.variants),
        values(case),
        errors(case),
        timings(case),
        pairs(case, verbose),
        remarks(case, verbose),
    ];
    if verbose {
        sections.extend(case.ran().map(detail::render));
    }
    sections.retain(|section| !section.is_empty());
    heading + &sections.join("\n")
}

/// A table under a header, or nothing without rows.
fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> =
        std::iter::once(header.iter().map(ToString::to_string).collect()).chain(rows).collect();
    if rows.len() == 1 { String::new() } else { columns(rows, 2) }
}

fn verdicts(case: &Case) -> String {
    let row = |variant: &Variant| {
        let evidence = variant.evidence().unwrap_or_default();
        vec![
            variant.name.clone(),
            variant.backend.clone(),
            variant.outcome(),
            variant.cause().into(),
            evidence,
        ]
    };
    table(
        &["variant", "backend", "verdict", "cause", "evidence"],
        case.variants.iter().filter(|variant| variant.status != Status::Skipped).map(row),
    )
}

/// A line for each reason that variants were skipped for.
pub fn skipped<'a>(variants: impl IntoIterator<Item = &'a Variant>) -> String {
    let mut by_reason: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
    for variant in variants.into_iter().filter(|variant| variant.status == Status::Skipped) {
        by_reason.entry(variant.cause()).or_default().insert(&variant.name);
    }
    let line = |(reason, names)| {
        paragraph(&format!("{} skipped: {reason}", list(&Vec::from_iter(names))), 2)
    };
    by_reason.into_iter().map(line).collect()
}

/// The elements of a small result, with their bits where there is room.
fn values(case: &Case) -> String {
    let named = std::iter::once(("exact", &case.exact))
        .chain(case.ran().map(|variant| (variant.name.as_str(), &variant.values)));
    let named: Vec<(&str, &IndexMap<String, Vec<Element>>)> =
        named.filter(|(_, outputs)| !outputs.is_empty()).collect();
    let with_bits =
        named.iter().all(|(_, outputs)| outputs.values().map(Vec::len).sum::<usize>() <= 2);
    let text = |element: &Element| match element.bits.as_ref().filter(|_| with_bits) {
        Some(bits) => format!("{} ({bits})", element.text),
        None => element.text.clone(),
    };
    let lines = named.iter().map(|(name, outputs)| {
        let outputs: Vec<_> = outputs
            .values()
            .map(|elements| elements.iter().map(text).collect::<Vec<_>>().join("  "))
            .collect();
        vec![(*name).into(), outputs.join("  at indices  ")]
    });
    table(&["result", "values"], lines)
}

fn errors(case: &Case) -> String {
    let rounded_inputs = case.ran().any(|variant| variant.input_error.is_some());
    let header = [
        "variant",
        "format",
        "misrounded",
        "rms error",
        "max error",
        "bias",
        "digits",
        "input rms",
    ];
    let rows = case.ran().filter_map(|variant| {
        let error = variant
            .error
            .as_ref()
            .filter(|_| variant.output.is_some_and(|output| output.format().is_some()))?;
        let digits = match error.correct_digits.0 {
            _ if error.nan_mismatches + error.inf_mismatches > 0 => "-".into(),
            f64::INFINITY => "all".into(),
            digits => format!("{digits:.1}"),
        };
        let mut row = vec![
            variant.name.clone(),
            variant.output?.to_string(),
            format!("{}/{}", error.misrounded.unwrap_or(0), error.count),
        ];
        row.extend([number(error.rms.0), number(error.max_abs.0), number(error.bias.0), digits]);
        row.extend(
            rounded_inputs
                .then(|| number(variant.input_error.as_ref().map_or(0.0, |moved| moved.rms.0))),
        );
        Some(row)
    });
    let has_error =
        case.ran().filter_map(|variant| variant.error.as_ref()).any(|error| error.max_abs.0 > 0.0);
    if has_error || rounded_inputs {
        table(&header[..header.len() - usize::from(!rounded_inputs)], rows)
    } else {
        String::new()
    }
}

/// Shown where timing was asked for; a single cold run is only in the JSON and the verbose form.
fn timings(case: &Case) -> String {
    let rows = case.ran().filter_map(|variant| {
        let timing = variant.timing.as_ref().filter(|timing| timing.warmed_up)?;
        Some(vec![
            variant.name.clone(),
            seconds(timing.median_seconds.0),
            seconds(timing.spread_seconds.0),
            detail::rate(timing),
            timing.runs.to_string(),
            timing.place.clone(),
        ])
    });
    table(&["variant", "median time", "spread", "rate", "runs", "where"], rows)
}

fn pairs(case: &Case, verbose: bool) -> String {
    let first = case.ran().next().map(|variant| variant.name.as_str());
    let shown = |pair: &&Pair| {
        verbose || case.pairs.len() <= ALL_PAIRS || Some(pair.left.as_str()) == first
    };
    let row = |pair: &Pair| {
        let diff = &pair.diff;
        let indices = pair
            .indices_diff
            .as_ref()
            .map_or(String::new(), |indices| format!(", indices {}", indices.differing));
        let differing = format!("{}/{}{indices}", diff.differing, diff.count);
        vec![
            format!("{} vs {}", pair.left, pair.right),
            differing,
            number(diff.sum_abs.0),
            number(diff.max_abs.0),
            pair.nearer.clone().unwrap_or("-".into()),
        ]
    };
    table(
        &["pair", "differing", "sum |diff|", "max |diff|", "nearer"],
        case.pairs.iter().filter(shown).map(row),
    )
}

fn remarks(case: &Case, verbose: bool) -> String {
    let mut lines: Vec<String> = case.findings.iter().chain(&case.notes).cloned().collect();
    for variant in &case.variants {
        let remarks = variant.remarks();
        if !remarks.is_empty() && variant.status == Status::Ran {
            lines.push(format!("{}: {}", variant.name, remarks.join(" ")));
        }
    }
    // The advice for the worst verdict is the one that matters; milder advice is often alike.
    let worst = case.ran().filter_map(|variant| variant.diagnosis.verdict).max();
    let mut steps: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for variant in case.ran().filter(|variant| {
        verbose
            || variant.diagnosis.verdict > Some(Verdict::Rounding)
            || variant.diagnosis.verdict == worst
    }) {
        if let Some(step) = &variant.diagnosis.next_step {
            steps.entry(step).or_default().push(&variant.name);
        }
    }
    let most = if verbose || worst > Some(Verdict::Rounding) { WIDTH } else { 1 };
    lines.extend(
        steps.iter().take(most).map(|(step, names)| format!("Next, for {}: {step}", list(names))),
    );
    lines.iter().map(|line| paragraph(line, 2)).collect()
}
