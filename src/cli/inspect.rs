//! `fpaudit inspect`.

use std::ffi::OsString;
use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;

use crate::error::Result;
use crate::files::{self, ReadOptions};
use crate::inspect::{Anatomy, Census, Hint, hints};
use crate::number::print::shortest;
use crate::number::{Format, Real, parse};
use crate::report::Style;
use crate::report::text::{WIDTH, columns, count, number, paragraph, printable};
use crate::tensor::{Tensor, memory, shape_text};
use crate::{bail, error};

use super::output::{Outcome, Output, warn};

/// Show the bits, class, neighbours and printed forms of numbers, or take a census of files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fpaudit inspect 0.1
  fpaudit inspect 2.52435e-29 -0x1.8p3 0x00007fce
  fpaudit inspect 0x3f80 --dtype bf16
  fpaudit inspect model.safetensors
  fpaudit inspect dump.bin --stored-as f32 --shape 2,5")]
pub struct Args {
    /// Numbers (0.1, 0x1.8p3, nan), bit patterns (0x3f800000), files, FILE:NAME, folders, or -
    #[arg(required = true, value_name = "VALUE|FILE")]
    subjects: Vec<String>,
    /// The format to round to first. Without it a number is an f32, unless it needs an f64
    #[arg(long, value_name = "T")]
    dtype: Option<Format>,
    #[command(flatten)]
    read: ReadOptions,
}

/// Puts a space before each negative number after `inspect`, so that it is not taken for flags.
/// The parser's own setting misses `-inf` and hex floats.
pub fn with_negatives_shielded(
    arguments: impl Iterator<Item = OsString>,
) -> impl Iterator<Item = OsString> {
    arguments.scan(false, |inspecting, argument| {
        *inspecting |= argument == "inspect";
        Some(match argument.to_str() {
            Some(text) if *inspecting && text.starts_with('-') && is_value(text) => {
                format!(" {text}").into()
            }
            _ => argument,
        })
    })
}

fn is_value(text: &str) -> bool {
    parse::pattern_digits(text).is_some() || parse::literal(text, Format::F64).is_ok()
}

#[derive(Default, Serialize)]
struct Findings {
    schema_version: u32,
    values: Vec<Anatomy>,
    /// About the values, taken as neighbours in memory.
    hints: Vec<Hint>,
    tensors: Vec<Named>,
}

#[derive(Serialize)]
struct Named {
    file: String,
    name: String,
    #[serde(flatten)]
    census: Census,
}

impl Args {
    pub fn execute(self, output: &Output) -> Result<Outcome> {
        if ![Style::Table, Style::Json].contains(&output.format) {
            bail!("`inspect` prints only --format table or json");
        }
        let (mut findings, mut unread) =
            (Findings { schema_version: 1, ..Findings::default() }, Vec::new());
        for subject in &self.subjects {
            if is_value(subject) && !Path::new(subject).is_file() {
                findings.values.extend(Anatomy::of(subject.trim(), self.dtype)?);
                continue;
            }
            let file = files::split(subject).0;
            if file != "-" && !Path::new(file).exists() {
                return Err(error!("`{subject}` is neither a number nor a file that exists").help(
                    "write a decimal (0.1), a hex float (0x1.8p3), bits (0x3f800000) or a path",
                ));
            }
            let survey = |entry: &files::Entry| {
                Ok(Named {
                    file: subject.clone(),
                    name: entry.name.clone(),
                    census: self.census(entry.load()?)?,
                })
            };
            // A few at a time, since each may have been unpacked into memory.
            for entries in files::read_all(subject, &self.read)?.chunks(4) {
                for found in entries.par_iter().map(survey).collect::<Vec<Result<Named>>>() {
                    match found {
                        Ok(named) => findings.tensors.push(named),
                        Err(error) => unread.push(error),
                    }
                }
            }
        }
        findings.hints = hints_about(&findings.values);
        if !findings.values.is_empty() || !findings.tensors.is_empty() {
            output.data(&findings, || findings.table(output.verbose))?;
        }
        // One tensor that cannot be read should not hide the rest of its archive.
        let Some(last) = unread.pop() else { return Ok(Outcome::Passed) };
        unread.iter().for_each(|error| warn(&printable(&format!("error: {error}"))));
        Err(last)
    }

    fn census(&self, tensor: Tensor) -> Result<Census> {
        let Some(format) = self.dtype.filter(|&format| tensor.dtype() != format.into()) else {
            return Ok(Census::of(&tensor));
        };
        let stored = tensor.sparse().map_or(tensor.len(), |entries| entries.nnz());
        memory::require(stored as f64 * format.bytes() as f64, "rounding it to --dtype")?;
        Ok(Census { rounded_from: Some(tensor.dtype()), ..Census::of(&tensor.to_format(format)) })
    }
}

fn hints_about(values: &[Anatomy]) -> Vec<Hint> {
    let Some(format) = values.first().map(|first| first.held.format) else { return Vec::new() };
    if values.iter().any(|value| value.held.format != format) {
        return Vec::new();
    }
    let numbers: Vec<f64> = values.iter().map(|value| value.held.value.0).collect();
    hints(
        &Tensor::from_values(&[numbers.len()], format, &numbers),
        values.iter().any(|value| !value.held.exact),
    )
}

impl Findings {
    fn table(&self, verbose: bool) -> String {
        let mut parts: Vec<String> = match &self.values[..] {
            values if verbose || values.len() <= 2 => values.iter().map(value_in_full).collect(),
            values => vec![value_rows(values)],
        };
        parts.extend(
            self.hints.iter().map(|hint| paragraph(&format!("Hint: {}.", hint.message), 0)),
        );
        for file in self.tensors.chunk_by(|a, b| a.file == b.file) {
            match file {
                tensors if verbose || tensors.len() == 1 => {
                    parts.extend(tensors.iter().map(census_in_full))
                }
                tensors => parts.push(census_rows(tensors)),
            }
        }
        parts.join("\n")
    }
}

fn class_phrase(value: &Anatomy) -> &'static str {
    match value.held.class {
        "normal" => "a normal number",
        "subnormal" => "a subnormal number",
        "zero" if value.sign == 1 => "negative zero",
        "infinite" => "infinite",
        "nan" if value.fraction_bits.starts_with('1') => "a quiet NaN",
        "nan" => "a signalling NaN",
        other => other,
    }
}

/// Labelled lines. A value with no spaces is broken where the line ends.
fn labelled(rows: Vec<(&str, String)>) -> String {
    const LABEL: usize = 15;
    let row = |(label, text): (&str, String)| match text.contains(' ') {
        true => format!("  {label:LABEL$}{}", paragraph(&text, LABEL + 2).trim_start()),
        false => {
            let lines = text.as_bytes().chunks(WIDTH - LABEL - 2).map(String::from_utf8_lossy);
            let labels = [label].into_iter().chain(std::iter::repeat(""));
            lines.zip(labels).map(|(line, label)| format!("  {label:LABEL$}{line}\n")).collect()
        }
    };
    rows.into_iter().map(row).collect()
}

fn value_in_full(value: &Anatomy) -> String {
    let (held, format) = (&value.held, value.held.format);
    let short = |x: Option<Real>| x.map_or("none".into(), |x| shortest(x.0, format));
    let fate = match held.class {
        _ if held.exact => "is",
        "infinite" | "nan" => "overflows, and is",
        _ => "rounds to",
    };
    let head = format!("{} in {format} {fate} {}.", value.input, class_phrase(value));
    let power = value.exponent.map(|exponent| format!(" (2^{exponent})")).unwrap_or_default();
    let mut rows = vec![
        ("bits", format!("{}, or {} as an integer", held.bits, value.as_integer)),
        (
            "fields",
            format!(
                "sign {}, exponent {}{power}, fraction {}",
                value.sign, value.exponent_bits, value.fraction_bits
            ),
        ),
    ];
    if held.class != "nan" {
        rows.extend([
            ("exact value", value.exact_decimal.clone()),
            ("hex float", value.hex_float.clone()),
        ]);
        rows.push((
            "neighbours",
            format!("{} below, {} above", short(value.below), short(value.above)),
        ));
    }
    rows.extend(value.ulp.map(|ulp| ("ULP", shortest(ulp.0, format.accumulator()))));
    rows.extend([("%f prints", value.printf_f.clone()), ("%g prints", value.printf_g.clone())]);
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
    let header = ["format", "value", "bits", "class", "relative error"].map(String::from).to_vec();
    paragraph(&head, 0) + &labelled(rows) + "\n" + &columns([header].into_iter().chain(formats), 2)
}

fn value_rows(values: &[Anatomy]) -> String {
    let header =
        ["value", "format", "bits", "class", "as integer", "%g", "%f"].map(String::from).to_vec();
    let rows = values.iter().map(|value| {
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
    columns([header].into_iter().chain(rows), 0)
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

    let mut rows = Vec::new();
    if format.is_some() {
        let below = if format == Some(Format::F64) { counts.below_f32_normal } else { 0 };
        rows.extend([("NaN", counts.nan.to_string()), ("infinite", counts.infinite.to_string())]);
        rows.extend(
            census
                .first_non_finite
                .as_ref()
                .map(|at| ("first of those", format!("at {}", shape_text(at)))),
        );
        rows.push((
            "subnormal",
            format!("{}{}", counts.subnormal, aside(below, "would be subnormal or zero in f32")),
        ));
    }
    rows.push(("zero", format!("{}{}", counts.zero, aside(counts.negative_zero, "negative"))));
    rows.extend(range(census, short).map(|[min, max]| ("range", format!("{min} to {max}"))));
    rows.extend(
        census.min_abs.filter(|_| format.is_some()).map(|least| ("nearest zero", short(least.0))),
    );
    let narrowest = census.narrowest.map_or("no format".into(), |format| format.to_string());
    rows.extend(
        (census.count > 0).then(|| ("narrowest", format!("{narrowest} holds every value exactly"))),
    );
    if counts.printed_as_zero > 0 {
        rows.push((
            "%f prints",
            format!("0.000000 for {}", count(counts.printed_as_zero as usize, "non-zero value")),
        ));
    }
    let hints = census.hints.iter().map(|hint| paragraph(&format!("Hint: {}.", hint.message), 0));
    paragraph(&head, 0) + &labelled(rows) + &hints.collect::<String>()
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
    let header = ["name", "type", "shape", "min", "max", "NaN", "inf", "subn.", "fits"]
        .map(String::from)
        .to_vec();
    let rows = tensors.iter().map(|Named { name, census, .. }| {
        let mut row = vec![
            name.clone(),
            census.dtype.to_string(),
            shape_text(&census.shape).replace(' ', ""),
        ];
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
    text += &columns([header].into_iter().chain(rows), 2);
    text.extend(hints.take(HINTS_SHOWN).map(|hint| paragraph(&hint, 0)));
    text + "Add --verbose, or name a tensor as FILE:NAME, for its whole census.\n"
}
