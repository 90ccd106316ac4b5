//! Complex numbers in text. The text is read once with their real parts in their place, and once
//! with their imaginary parts, so that every dialect of table and printout can hold them.

use std::ops::Range;

use crate::bail;
use crate::error::Result;
use crate::files::Contents;
use crate::tensor::{Tensor, memory};

use super::decimal;

/// A complex number as written, with the text of each part in two pieces: a sign, and the rest.
struct ComplexText<'a> {
    span: Range<usize>,
    parts: [[&'a str; 2]; 2],
}

/// The number that `text` starts with, and what follows it.
fn number(text: &str) -> Option<(&str, &str)> {
    let signed = usize::from(text.starts_with(['+', '-']));
    let word = ["infinity", "inf", "nan"].into_iter().find(|word| {
        text[signed..].get(..word.len()).is_some_and(|own| own.eq_ignore_ascii_case(word))
    });
    let length = word.map(|word| signed + word.len());
    Some(text.split_at(length.or_else(|| Some(decimal::first(text, b'.')?.1))?))
}

/// What follows the imaginary unit that `text` starts with: Python's, MATLAB's or Julia's.
fn after_unit(text: &str) -> Option<&str> {
    let text = text.trim_start_matches(' ');
    let rest = ["im", "i", "j"].into_iter().find_map(|unit| text.strip_prefix(unit))?;
    (!rest.starts_with(char::is_alphanumeric)).then_some(rest)
}

/// `1.5+2j`, `1.5 - 2i` or `2j`.
fn algebraic(text: &str) -> Option<([[&str; 2]; 2], &str)> {
    let (first, rest) = number(text)?;
    if let Some(rest) = after_unit(rest).filter(|_| !rest.starts_with(' ')) {
        return Some(([["", "0"], ["", first]], rest));
    }
    let rest = rest.trim_start_matches(' ');
    let sign = ["+", "-"].into_iter().find(|sign| rest.starts_with(sign))?;
    let (second, rest) = number(rest[1..].trim_start_matches(' '))?;
    // np.savetxt once wrote `+-`.
    Some(([["", first], [sign.trim_matches('+'), second]], after_unit(rest)?))
}

/// The same in brackets, or `(1.5,2.5)` as Fortran and C++ write it.
fn bracketed(text: &str, reads_pairs: bool) -> Option<([[&str; 2]; 2], &str)> {
    let inside = text.strip_prefix('(')?.trim_start_matches(' ');
    let pair = || {
        let (first, rest) = number(inside).filter(|_| reads_pairs)?;
        // Fortran may end a line after the comma.
        let (second, rest) = number(rest.trim_start_matches(' ').strip_prefix(',')?.trim_start())?;
        Some(([["", first], ["", second]], rest))
    };
    let (parts, rest) = algebraic(inside).or_else(pair)?;
    Some((parts, rest.trim_start_matches(' ').strip_prefix(')')?))
}

/// Among square brackets, `(2, 3)` is a tuple or a shape, so `reads_pairs` is then false.
fn find_all(text: &str, reads_pairs: bool) -> impl Iterator<Item = ComplexText<'_>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"._".contains(&byte);
    std::iter::from_fn(move || {
        while at < bytes.len() {
            let start = at;
            at += 1;
            let found = match bytes[start] {
                _ if start > 0 && is_in_word(bytes[start - 1]) => None,
                b'(' => bracketed(&text[start..], reads_pairs),
                byte if byte.is_ascii_graphic() => algebraic(&text[start..]),
                _ => None,
            };
            if let Some((parts, rest)) = found {
                at = text.len() - rest.len();
                return Some(ComplexText { span: start..at, parts });
            }
        }
        None
    })
}

/// Whether the last row holds a complex number, which must then not be taken for a label.
pub fn is_in_last_row(text: &str) -> bool {
    /// Enough for a few numbers, and little beside reading the text.
    const TAIL: usize = 512;
    let Some(row) = text.lines().rfind(|line| !line.trim().is_empty() && !super::is_comment(line))
    else {
        return false;
    };
    let row = super::without_comment(row);
    let tail = &row[row.floor_char_boundary(row.len().saturating_sub(TAIL))..];
    let is_fraction = |found: ComplexText| found.parts.iter().all(|part| part[1].contains('.'));
    find_all(tail, true).any(is_fraction)
}

/// Reads a text by `read_real`, if it has complex numbers.
pub fn read(text: &str, read_real: impl Fn(&str) -> Result<Contents>) -> Option<Result<Contents>> {
    let reads_pairs = !super::content_lines(text, 0).any(|line| line.1.contains('['));
    find_all(text, reads_pairs).next()?;
    let with = |part: Option<usize>| {
        let (mut rewritten, mut end) = (String::with_capacity(text.len()), 0);
        for ComplexText { span, parts } in find_all(text, reads_pairs) {
            let [sign, rest] = part.map_or(["", "nan"], |part| parts[part]);
            let gap = if span.start == end && end > 0 { " " } else { &text[end..span.start] };
            rewritten.extend([gap, sign, rest]);
            end = span.end;
        }
        read_real(&(rewritten + &text[end..]))
    };
    let both = || {
        memory::require(6.0 * text.len() as f64, "reading it")?;
        let (real, imaginary, marked) = (with(Some(0))?, with(Some(1))?.tensor, with(None)?.tensor);
        if [&imaginary, &marked].iter().any(|it| it.shape() != real.tensor.shape()) {
            bail!("its complex numbers do not form a table");
        }
        // A real column stands in both readings, but is not marked.
        let marked = marked.to_f64();
        if !marked.iter().any(|x| x.is_nan()) {
            return read_real(text);
        }
        let (mut values, mut places) = (imaginary.to_f64().into_owned(), Vec::new());
        for (at, (x, mark)) in values.iter_mut().zip(&*marked).enumerate() {
            *x = if mark.is_nan() { *x } else { 0.0 };
            let place = imaginary.last_places().filter(|_| mark.is_nan());
            places.push(place.map_or(Tensor::PRINTED_EXACTLY, |places| places[at]));
        }
        let imaginary = Tensor::from_stored(imaginary.shape(), crate::Format::F64, values);
        let tensor = Tensor::from_parts([real.tensor, imaginary.printed(places)]);
        Ok(Contents { tensor, ..real })
    };
    Some(both())
}
