//! One audited case in a terminal.

use indexmap::{IndexMap, IndexSet};

use crate::report::outline::{digits, rows};
use crate::report::text::{list, number, seconds};
use crate::report::wrap::paragraph;
use crate::report::{Case, Status, Variant};

use super::{detail, heading, paragraphs, spaced, table};

pub fn render(case: &Case, verbose: bool) -> String {
    let remarks = paragraphs(&case.sentences(verbose), 2);
    let is_skipped = |variant: &Variant| variant.status == Status::Skipped;
    if !verbose && !case.variants.is_empty() && case.variants.iter().all(is_skipped) {
        return heading(case) + &skipped(&case.variants) + &remarks;
    }
    let sections = [
        paragraphs(case.title.iter().chain(&case.description), 2),
        verdicts(case) + &skipped(&case.variants),
        table(case.value_rows()),
        errors(case),
        timings(case),
        table(case.pair_rows(verbose)),
        remarks,
    ];
    let details = case.ran().filter(|_| verbose).map(detail::render);
    heading(case) + &spaced(sections.into_iter().chain(details))
}

fn verdicts(case: &Case) -> String {
    let row = |v: &Variant| {
        let evidence = v.evidence().unwrap_or_default();
        vec![v.name.clone(), v.backend.clone(), v.outcome(), v.cause().into(), evidence]
    };
    let body = case.variants.iter().filter(|variant| variant.status != Status::Skipped).map(row);
    let mut rows = rows(&["variant", "backend", "verdict", "cause", "evidence"], body);
    if case.variants.iter().all(Variant::is_file) {
        rows.iter_mut().for_each(|row| _ = row.remove(1));
    }
    table(rows)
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

fn errors(case: &Case) -> String {
    let rounded_inputs = case.ran().any(|variant| variant.input_error.is_some());
    let has_error = case.ran().flat_map(|v| &v.error).any(|error| error.max_abs.0 > 0.0);
    let mut header =
        vec!["variant", "format", "misrounded", "rms error", "max error", "bias", "digits"];
    header.extend(rounded_inputs.then_some("input rms"));
    let row = |variant: &Variant| {
        let (error, format) = (variant.error.as_ref()?, variant.output?.format()?);
        let misrounded = format!("{}/{}", error.misrounded.unwrap_or(0), error.count);
        let mut row = vec![variant.name.clone(), format.to_string(), misrounded];
        row.extend([error.rms, error.max_abs, error.bias].map(|figure| number(figure.0)));
        row.push(digits(error));
        let moved = variant.input_error.as_ref().map_or(0.0, |moved| moved.rms.0);
        row.extend(rounded_inputs.then(|| number(moved)));
        Some(row)
    };
    table(rows(&header, case.ran().filter(|_| has_error || rounded_inputs).filter_map(row)))
}

/// Shown where timing was asked for; a single cold run is only in the JSON and the verbose form.
fn timings(case: &Case) -> String {
    let body = case.ran().filter_map(|variant| {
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
    table(rows(&["variant", "median time", "spread", "rate", "runs", "where"], body))
}
