//! What `--verbose` adds about a variant: every measure, the histogram and the worst elements.

use crate::measure::{Diff, ElementPair};
use crate::number::Format;
use crate::number::print::{complex, shortest};
use crate::report::outline::{TableRows, bins, rows};
use crate::report::text::{compact, number, seconds};
use crate::report::wrap::{columns, fits, hanging, paragraph, toml_table};
use crate::report::{Timing, Variant};

/// The speed, in the unit that suits the operation.
pub fn rate(timing: &Timing) -> String {
    let flops = timing.gflops.map(|rate| format!("{} GFLOP/s", number(rate.0)));
    flops
        .or(timing.gb_per_second.map(|rate| format!("{} GB/s", number(rate.0))))
        .unwrap_or_default()
}

/// The worst elements of a difference between complex sides, which have these names and formats.
pub fn complex_rows(
    diff: &Diff,
    [left, right]: [&str; 2],
    formats: [Option<Format>; 2],
) -> TableRows {
    let row = |worst: &ElementPair| {
        let side = |side: usize| {
            let parts = [[worst.left, worst.right], worst.imaginary.unwrap_or_default()];
            complex(parts.map(|part| shortest(part[side].0, formats[side].unwrap_or(Format::F64))))
        };
        vec![compact(&worst.index), side(0), side(1)]
    };
    rows(&["worst", left, right], diff.worst.iter().map(row))
}

pub fn render(variant: &Variant) -> String {
    let Some(error) = &variant.error else { return String::new() };
    let mut out = paragraph(&format!("{} against the exact result:", variant.name), 2);
    let [sum, relative, ulps] =
        [error.sum_abs, error.max_rel, error.max_ulp].map(|figure| number(figure.0));
    out += &paragraph(
        &format!("summed error {sum}, largest relative error {relative}, largest in ULPs {ulps}"),
        4,
    );
    out += &paragraph(&format!("elements by ULPs: {}", bins(error)), 4);
    if let Some(recipe) = variant.diagnosis.cause.as_ref().and_then(|cause| cause.recipe.as_ref()) {
        let keys = toml::Table::try_from(recipe).unwrap_or_default();
        // An inline table could not be pasted once it was wrapped.
        out += &match format!("    recipe: {}", toml::Value::from(keys.clone())) {
            line if fits(&line) => hanging(&line),
            _ => hanging(&format!("    recipe:\n{}", toml_table("[variants.replay]", &keys, 6))),
        };
    }
    if let Some(timing) = &variant.timing {
        out += &paragraph(
            &format!("{} on {}, {}", seconds(timing.median_seconds.0), timing.place, rate(timing)),
            4,
        );
    }
    if error.worst.iter().any(|worst| worst.imaginary.is_some()) {
        let formats = [variant.output.and_then(|output| output.format()); 2];
        out += &columns(complex_rows(error, ["result", "correctly rounded"], formats), 4);
    } else if !error.worst.is_empty() {
        let format = variant.output.and_then(|output| output.format()).unwrap_or(Format::F64);
        let value = |x: f64| shortest(x, if format.holds(x) { format } else { Format::F64 });
        let row = |worst: &ElementPair| {
            let [result, exact] = [(worst.left, worst.left_bits), (worst.right, worst.right_bits)];
            vec![
                compact(&worst.index),
                value(result.0.0),
                result.1.to_string(),
                value(exact.0.0),
                exact.1.to_string(),
            ]
        };
        let header = ["worst", "result", "bits", "correctly rounded", "bits"];
        out += &columns(rows(&header, error.worst.iter().map(row)), 4);
    }
    out
}
