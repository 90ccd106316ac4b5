//! Reads one printed number: its value, and how finely it was printed.

use crate::error::{Error, Result};
use crate::files::excerpt;
use crate::number::{Format, parse};
use crate::{bail, error};

use super::decimal;
pub use super::decimal::{EXACTLY, Number, form};

/// How the numbers of a file are written.
#[derive(Debug, Clone, Copy)]
pub struct NumberStyle {
    /// The decimal mark.
    pub mark: u8,
    /// The format of bit patterns.
    pub patterns: Option<Format>,
}

/// A field without the spaces and quotes around it.
pub fn bare(field: &str) -> &str {
    field.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}' | '\u{200b}')
    })
}

/// The words that stand for numbers.
pub fn word(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is = |words: &[&str]| words.iter().any(|word| unsigned.eq_ignore_ascii_case(word));
    let starts = |word: &str| {
        unsigned.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    // Those with `#` or brackets come from Microsoft's C libraries.
    let (size, form) = if is(&["inf", "infinity", "∞"]) || starts("1.#inf") {
        (f64::INFINITY, form::EXACT)
    } else if is(&["nan", "nan(ind)", "nan(snan)"])
        || ["1.#qnan", "1.#snan", "1.#ind"].into_iter().any(starts)
    {
        (f64::NAN, form::EXACT)
    } else if is(&["true", "false"]) && unsigned == text {
        (is(&["true"]).into(), form::BOOLEAN)
    } else {
        return None;
    };
    Some(Number {
        value: if text.starts_with('-') { -size } else { size },
        place: EXACTLY,
        digits: 0,
        form,
    })
}

/// The text of a number with no marks between thousands, and with plain signs and exponents.
pub fn plain(field: &str, mark: u8) -> String {
    let text = bare(field).replace(['\u{2212}', '\u{2013}'], "-");
    let is_separator = |c: char| c != char::from(mark) && ".,'\u{2019} \u{a0}\u{202f}".contains(c);
    let (whole, rest) = text.split_at(text.find(char::from(mark)).unwrap_or(text.len()));
    if is_grouped(whole, is_separator) {
        return whole.replace(is_separator, "") + rest;
    }
    // Fortran drops the letter of a three-digit exponent: 0.1234-100.
    match text.as_bytes() {
        [.., b'0'..=b'9', b'+' | b'-', b'1'..=b'9', b'0'..=b'9', b'0'..=b'9'] if rest.len() > 4 => {
            let (digits, exponent) = text.split_at(text.len() - 4);
            format!("{digits}e{exponent}")
        }
        _ => text,
    }
}

/// Whether `whole` is an integer with separators between its thousands.
pub fn is_grouped(whole: &str, is_separator: impl Fn(char) -> bool) -> bool {
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let Some((first, others)) = whole.trim_start_matches(['+', '-']).split_once(&is_separator)
    else {
        return false;
    };
    (1..=3).contains(&first.len())
        && digits(first)
        && !first.starts_with('0')
        && others.split(&is_separator).all(|group| group.len() == 3 && digits(group))
}

/// Reads a whole field that [`plain`] has tidied.
pub fn field(text: &str, style: NumberStyle) -> Result<Number> {
    let exact = |value, form| Ok(Number { value, place: EXACTLY, digits: 0, form });
    if let Some(number) = decimal::whole(text, style.mark).or_else(|| word(text)) {
        return Ok(number);
    }
    if let Some(value) = parse::hex_float(text, Format::F64).filter(|value| value.is_finite()) {
        return exact(value, form::EXACT);
    }
    match (parse::pattern_digits(text), style.patterns) {
        (Some(_), Some(format)) => exact(parse::literal(text, format)?, form::BIT_PATTERN),
        (Some(_), None) => {
            Err(error!("`{}` looks like a bit pattern, of an unknown format", excerpt(text))
                .help("name the format, for example: --stored-as f32"))
        }
        _ if text.parse::<f64>().is_ok_and(f64::is_infinite) => {
            bail!("`{}` is beyond the range of f64", excerpt(text))
        }
        _ if text.replace(',', ".").parse::<f64>().is_ok() => {
            bail!(
                "`{}` does not have the decimal mark `{}` of the other numbers",
                excerpt(text),
                char::from(style.mark)
            )
        }
        _ => Err(not_a_number(text)),
    }
}

/// Whether a cell is a number with either decimal mark.
pub fn is_number(cell: &str) -> bool {
    let reads = |mark| field(&plain(cell, mark), NumberStyle { mark, patterns: None }).is_ok();
    decimal::whole(cell, b'.').is_some()
        || reads(b'.')
        || reads(b',')
        || parse::pattern_digits(cell).is_some()
}

/// Whether a cell is the stars with which Fortran fills a field that overflows. They touch the
/// fields on either side.
pub fn is_overflow(cell: &str) -> bool {
    let is_field = |part: &str| part.is_empty() || decimal::whole(part, b'.').is_some();
    cell.contains('*') && cell.split(['*', ' ', '\t']).all(is_field)
}

fn not_a_number(text: &str) -> Error {
    if is_overflow(text) {
        return error!("`{}` is how Fortran prints a number too wide for its field", excerpt(text))
            .help("widen the field; if it is only a rule, pass over it with --skip-rows N");
    }
    if text == "..." || text == "…" {
        return error!("`...` stands for values that were left out").help("write every value");
    }
    error!("`{}` is not a number", excerpt(text))
}
