//! The report as CSV, with a row for each case and variant.

use std::io::{self, Write};

use indexmap::IndexSet;

use crate::measure::Diff;
use crate::number::Real;

use super::text::printable;
use super::{Case, Report, Status, Variant, growth};

type Column = (&'static str, fn(&Case, &Variant) -> String);

const COLUMNS: &[Column] = &[
    ("case", |case, _| text(&case.name)),
    ("variant", |_, variant| text(&variant.name)),
    ("op", |case, _| text(case.op.as_deref().unwrap_or_default())),
    ("backend", |_, variant| text(&variant.backend)),
    ("emulated", |_, variant| variant.emulated.to_string()),
    ("dtype", |_, variant| optional(variant.dtype)),
    ("output", |_, variant| optional(variant.output)),
    ("status", |_, v| if v.status == Status::Ran { "ran".into() } else { v.outcome() }),
    ("verdict", |_, variant| optional(variant.diagnosis.verdict)),
    ("passed", |_, variant| variant.passed.to_string()),
    ("case_passed", |case, _| case.passed.to_string()),
    ("cause", |_, v| text(v.diagnosis.cause.as_ref().map_or("", |cause| &cause.summary))),
    ("matched", |_, v| optional(v.diagnosis.cause.as_ref().map(|cause| cause.matched))),
    ("count", |case, v| optional(measured(case, v).map(|diff| diff.count))),
    ("differing", |case, v| optional(measured(case, v).map(|diff| diff.differing))),
    ("misrounded", |case, v| optional(measured(case, v).and_then(|diff| diff.misrounded))),
    ("max_abs", |case, v| real(measured(case, v).map(|diff| diff.max_abs))),
    ("sum_abs", |case, v| real(measured(case, v).map(|diff| diff.sum_abs))),
    ("rms", |case, v| real(measured(case, v).map(|diff| diff.rms))),
    ("relative_rms", |case, v| real(measured(case, v).map(|diff| diff.relative_rms))),
    ("bias", |case, v| real(measured(case, v).map(|diff| diff.bias))),
    ("max_rel", |case, v| real(measured(case, v).map(|diff| diff.max_rel))),
    ("max_ulp", |case, v| real(measured(case, v).map(|diff| diff.max_ulp))),
    ("nan_mismatches", |case, v| optional(measured(case, v).map(|diff| diff.nan_mismatches))),
    ("seconds", |_, v| real(v.timing.as_ref().map(|timing| timing.median_seconds))),
    ("digest", |_, variant| text(variant.digest.as_deref().unwrap_or_default())),
    ("reason", |_, variant| text(variant.reason.as_deref().unwrap_or_default())),
    ("findings", |case, _| text(&case.findings.join(" "))),
];

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let points = report.cases.iter().flat_map(|case| &case.sweep);
    let keys: IndexSet<&String> = points.flat_map(|point| point.values.keys()).collect();
    // The library's errors would hide a closed pipe, so only the last step meets one.
    let mut table = csv::Writer::from_writer(Vec::new());
    let header = COLUMNS.iter().map(|column| column.0.to_string());
    table.write_record(header.chain(keys.iter().map(|key| text(&format!("sweep.{key}")))))?;
    for case in &report.cases {
        let swept = |key: &&String| match case.sweep.as_ref().and_then(|at| at.values.get(*key)) {
            Some(number) if number.is_number() => number.to_string(),
            value => text(&value.map(growth::text).unwrap_or_default()),
        };
        for variant in &case.variants {
            let cells = COLUMNS.iter().map(|column| column.1(case, variant));
            table.write_record(cells.chain(keys.iter().map(swept)))?;
        }
    }
    out.write_all(&table.into_inner().map_err(|failure| failure.into_error())?)
}

/// A variant's error, or for two files with no reference, their difference.
fn measured<'a>(case: &'a Case, variant: &'a Variant) -> Option<&'a Diff> {
    let compared = case.pairs.first().filter(|pair| pair.comparison.is_some());
    variant.error.as_ref().or(compared.map(|pair| &pair.diff))
}

/// A user's text, with an apostrophe before anything that a spreadsheet would take for a formula.
fn text(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn real(value: Option<Real>) -> String {
    match value {
        Some(Real(x)) if x.is_finite() => format!("{x:?}"),
        _ => text(&optional(value.map(|x| x.0)).to_lowercase()),
    }
}
