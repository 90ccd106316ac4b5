//! What `inspect` found, in a terminal.

use crate::inspect::{Anatomy, Census, Hint, Inspection, Named};
use crate::number::print::shortest;
use crate::number::{Format, Real};
use crate::report::outline::rows;
use crate::report::text::{compact, count, number};
use crate::report::wrap::{columns, paragraph};
use crate::tensor::shape_text;

use super::{spaced, table};

/// One or two values and a lone tensor in full, and more at a line each unless `verbose`.
pub fn render(findings: &Inspection, verbose: bool) -> String {
    let mut parts: Vec<String> = match &findings.values[..] {
        values if verbose || values.len() <= 2 => values.iter().map(value_in_full).collect(),
        values => vec![value_rows(values)],
    };
    parts.push(hints(&findings.hints));
    for file in findings.tensors.chunk_by(|a, b| a.file == b.file) {
        match file {
            tensors if verbose || tensors.len() == 1 => {
                parts.extend(tensors.iter().map(census_in_full))
            }
            tensors => parts.push(census_rows(tensors)),
        }
    }
    spaced(parts)
}

fn hints(hints: &[Hint]) -> String {
    hints.iter().map(|hint| paragraph(&format!("Hint: {}.", hint.message), 0)).collect()
}

fn class_phrase(value: &Anatomy) -> &'static str {
    match value.held.class {
        "normal" => "a normal number",
        "subnormal" => "a subnormal number",
        "zero" if value.sign == 1 => "negative zero",
        "infinite" => "infinite",
        "nan" if value.held.format.is_quantised() => "NaN",
        "nan" if value.fraction_bits.starts_with('1') => "a quiet NaN",
        "nan" => "a signalling NaN",
        other => other,
    }
}

fn labelled(lines: Vec<(&str, String)>) -> String {
    const LABEL: usize = 15;
    let line = |(label, text): (&str, String)| {
        format!("  {label:LABEL$}{}", paragraph(&text, LABEL + 2).trim_start())
    };
    lines.into_iter().map(line).collect()
}

fn value_in_full(value: &Anatomy) -> String {
    let (held, format) = (&value.held, value.held.format);
    let short = |x: Option<Real>| x.map_or("none".into(), |x| shortest(x.0, format));
    let fate = match held.class {
        _ if held.exact => "is",
        "nan" if format == Format::E8m0 => "is out of range, and is",
        "infinite" | "nan" => "overflows, and is",
        _ if !format.has_nan() && value.formats[0].value.0.abs() > format.max_finite() => {
            "saturates to"
        }
        _ => "rounds to",
    };
    let head = format!("{} in {format} {fate} {}.", value.input, class_phrase(value));
    let power = value.exponent.map(|exponent| format!(" (2^{exponent})")).unwrap_or_default();
    let exponent = format!("exponent {}{power}", value.exponent_bits);
    let fields = match format {
        Format::E8m0 => exponent,
        _ => format!("sign {}, {exponent}, fraction {}", value.sign, value.fraction_bits),
    };
    let mut lines = vec![
        ("bits", format!("{}, or {} as an integer", held.bits, value.as_integer)),
        ("fields", fields),
    ];
    if held.class != "nan" {
        lines.extend([
            ("exact value", value.exact_decimal.clone()),
            ("hex float", value.hex_float.clone()),
        ]);
        lines.push((
            "neighbours",
            format!("{} below, {} above", short(value.below), short(value.above)),
        ));
    }
    lines.extend(value.ulp.map(|ulp| ("ULP", shortest(ulp.0, format.accumulator()))));
    lines.extend([("%f prints", value.printf_f.clone()), ("%g prints", value.printf_g.clone())]);
    let formats = value.formats.iter().map(|other| {
        let error = match other.class {
            _ if other.exact => "exact".into(),
            "infinite" | "nan" => "overflow".into(),
            "zero" => "underflow".into(),
            _ => number(other.relative_error.0),
        };
        // The fewest digits of a narrow format would hide what rounding did.
        let digits = shortest(other.value.0, Format::F64);
        vec![other.format.to_string(), digits, other.bits.clone(), other.class.into(), error]
    });
    let header = ["format", "value", "bits", "class", "relative error"];
    paragraph(&head, 0) + &labelled(lines) + "\n" + &table(rows(&header, formats))
}

fn value_rows(values: &[Anatomy]) -> String {
    let header = ["value", "format", "bits", "class", "as integer", "%g", "%f"];
    let body = values.iter().map(|value| {
        let held = &value.held;
        let fixed = if value.printf_f.len() > 24 {
            format!("({} characters)", value.printf_f.len())
        } else {
            value.printf_f.clone()
        };
        let integer = value.as_integer.to_string();
        vec![
            value.input.clone(),
            held.format.to_string(),
            held.bits.clone(),
            held.class.into(),
            integer,
            value.printf_g.clone(),
            fixed,
        ]
    });
    columns(rows(&header, body), 0)
        + "Add --verbose for the fields, the neighbours and the other formats of each.\n"
}

/// The least and the greatest finite value, with floats written by `float`.
fn range(census: &Census, float: impl Fn(f64) -> String) -> Option<[String; 2]> {
    match census.integer_range {
        Some(range) => Some(range.map(|integer| integer.to_string())),
        None => Some([float(census.min?.0), float(census.max?.0)]),
    }
}

fn census_in_full(named: &Named) -> String {
    let (census, counts) = (&named.census, named.census.counts);
    let format = census.dtype.format();
    let short = |x| shortest(x, format.map_or(Format::F64, Format::accumulator));
    let place = if named.name.is_empty() {
        named.file.clone()
    } else {
        format!("{}:{}", named.file, named.name)
    };
    let kind = match census.rounded_from {
        Some(own) => format!("{own} rounded to {}", census.dtype),
        None if census.from_text => "text read as f64".into(),
        None => census.dtype.to_string(),
    };
    let stored =
        census.stored.map(|stored| format!(", sparse with {stored} stored")).unwrap_or_default();
    let head = format!(
        "{place}: {kind}, shape {}, {}{stored}.",
        shape_text(&census.shape),
        count(census.count, "element")
    );
    let aside = |count: u64, what: &str| {
        if count > 0 { format!(" ({count} {what})") } else { String::new() }
    };

    let mut lines = Vec::new();
    if format.is_some() {
        let below = if format == Some(Format::F64) { counts.below_f32_normal } else { 0 };
        lines.extend([("NaN", counts.nan.to_string()), ("infinite", counts.infinite.to_string())]);
        lines.extend(
            census
                .first_non_finite
                .as_ref()
                .map(|at| ("first of those", format!("at {}", shape_text(at)))),
        );
        lines.push((
            "subnormal",
            format!("{}{}", counts.subnormal, aside(below, "would be subnormal or zero in f32")),
        ));
    }
    lines.push(("zero", format!("{}{}", counts.zero, aside(counts.negative_zero, "negative"))));
    lines.extend(range(census, short).map(|[min, max]| ("range", format!("{min} to {max}"))));
    lines.extend(
        census.min_abs.filter(|_| format.is_some()).map(|least| ("nearest zero", short(least.0))),
    );
    let narrowest = census.narrowest.map_or("no format".into(), |format| format.to_string());
    lines.extend(
        (census.count > 0).then(|| ("narrowest", format!("{narrowest} holds every value exactly"))),
    );
    if counts.printed_as_zero > 0 {
        lines.push((
            "%f prints",
            format!("0.000000 for {}", count(counts.printed_as_zero as usize, "non-zero value")),
        ));
    }
    paragraph(&head, 0) + &labelled(lines) + &hints(&census.hints)
}

fn census_rows(tensors: &[Named]) -> String {
    const HINTS_SHOWN: usize = 5;
    let file = &tensors[0].file;
    let spoilt: Vec<&Named> =
        tensors.iter().filter(|named| named.census.first_non_finite.is_some()).collect();
    let finding = match spoilt.first() {
        Some(first) => format!(
            "{} with NaNs or infinities, of which the first is {}",
            spoilt.len(),
            first.name
        ),
        None => "none with a NaN or an infinity".into(),
    };
    let header = ["name", "type", "shape", "min", "max", "NaN", "inf", "subn.", "fits"];
    let body = tensors.iter().map(|Named { name, census, .. }| {
        let mut row = vec![name.clone(), census.dtype.to_string(), compact(&census.shape)];
        row.extend(range(census, number).unwrap_or(["-".into(), "-".into()]));
        row.extend(
            [census.counts.nan, census.counts.infinite, census.counts.subnormal]
                .map(|count| count.to_string()),
        );
        row.push(
            census
                .dtype
                .format()
                .and(census.narrowest)
                .map_or("-".into(), |format| format.to_string()),
        );
        row
    });
    let hints = tensors.iter().flat_map(|named| {
        named.census.hints.iter().map(|hint| format!("Hint: in {}, {}.", named.name, hint.message))
    });
    let mut text = paragraph(&format!("{file}: {}, {finding}.", count(tensors.len(), "tensor")), 0);
    text += &table(rows(&header, body));
    text.extend(hints.take(HINTS_SHOWN).map(|hint| paragraph(&hint, 0)));
    text + "Add --verbose, or name a tensor as FILE:NAME, for its whole census.\n"
}
