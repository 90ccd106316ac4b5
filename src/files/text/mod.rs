//! Numbers in text: tables, printouts and Matrix Market.

mod batch;
mod complex;
mod coordinates;
mod decimal;
mod labels;
mod log;
mod matrix_market;
mod mixed;
mod numbers;
mod pieces;
mod printout;
mod queue;
mod rows;
mod scan;
mod table;
#[cfg(test)]
pub mod tests;

pub use log::Log;

use crate::error;
use crate::error::{Error, Result};
use crate::tensor::memory;

use super::bytes::{Bytes, Limit};
use super::{Contents, ReadOptions};

/// Whether a file whose name says nothing starts as text does: with no control codes. Raw data can
/// lack them too, so where the user names a format, text must also be valid and have separators.
pub fn recognises(bytes: &[u8], options: &ReadOptions) -> bool {
    let head = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(1024)]).0;
    let valid =
        !head.trim_end_matches(char::REPLACEMENT_CHARACTER).contains(char::REPLACEMENT_CHARACTER);
    !head.contains(|c: char| c.is_ascii_control() && !"\t\n\r\x0c\x1a".contains(c))
        && (options.stored_as.is_none() || (valid && head.contains(['\n', ' ', ',', '('])))
}

/// Whether some bytes start as text does.
pub fn is_text(bytes: &[u8]) -> bool {
    // A log may be coloured.
    let head =
        bytes.iter().take(1024).map(|&byte| if b"\x1b\x08".contains(&byte) { b' ' } else { byte });
    recognises(&head.collect::<Vec<u8>>(), &ReadOptions::default())
}

pub fn read(bytes: &Bytes, options: &ReadOptions) -> Result<Contents> {
    let text = decode(bytes)?;
    if matrix_market::recognises(&text) {
        return matrix_market::read(&text);
    }
    let as_real = |text: &str| read_real(text, options);
    let real = (!complex::is_in_last_row(&text)).then(|| as_real(&text));
    match real {
        Some(Ok(contents)) => Ok(contents),
        refusal => complex::read(&text, as_real).or(refusal).unwrap_or_else(|| as_real(&text)),
    }
}

fn read_real(text: &str, options: &ReadOptions) -> Result<Contents> {
    let start = line_starts(text).nth(options.skip_rows.unwrap_or(0)).unwrap_or(text.len());
    // The lines to skip belong to a table, which may be the other file of a command.
    match printout::find(text, start)
        .or_else(|| printout::find(text, 0).filter(|&at| text[..at].trim().is_empty()))
    {
        // What looks like a list may be the label of a row, as in `[0] 1.5`.
        Some(at) => printout::read(text, start, at, options).or_else(|error| {
            options.skip_columns.map_or(Err(error), |_| mixed::read(text, start, options))
        }),
        None => mixed::read(text, start, options),
    }
}

/// Reads a file whose name says that it is Matrix Market.
pub fn read_matrix_market(bytes: &Bytes, _: &ReadOptions) -> Result<Contents> {
    matrix_market::read(&decode(bytes)?)
}

/// The most bytes of text that there is the memory to read, and the refusal of more.
pub fn limit() -> Limit {
    // A number of about seven characters takes 11 bytes, and text in another encoding is copied.
    let bytes = memory::limit() / 3.0;
    let refusal =
        error!("text may take a third of the memory, which is {:.1} GB here", bytes / 1e9);
    Limit { bytes: bytes as u64, refusal: refusal.help("save it as .npy, which may have any size") }
}

fn decode(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>> {
    if bytes.len() > 1 << 20 {
        limit().check(bytes.len() as u64)?;
    }
    Ok(encoding_rs::UTF_8.decode(bytes).0)
}

fn style(options: &ReadOptions) -> scan::NumberStyle {
    scan::NumberStyle { mark: b'.', patterns: options.stored_as.and_then(|dtype| dtype.format()) }
}

/// Whether a line is a comment or a Markdown fence. A spreadsheet's `#DIV/0!` is a cell.
fn is_comment(line: &str) -> bool {
    const FAULTS: [&str; 7] = ["#N/A", "#DIV/0!", "#NUM!", "#VALUE!", "#REF!", "#NAME?", "#NULL!"];
    let line = line.trim_start_matches([' ', '\t']);
    matches!(line.as_bytes(), [b'#' | b'%', ..] | [b'/', b'/', ..] | [b'`', b'`', b'`', ..])
        && !FAULTS.iter().any(|fault| line.starts_with(fault))
}

/// A line less the comment at its end. The `#` of a label such as `run #1` starts none.
fn without_comment(line: &str) -> &str {
    let starts_comment = |&at: &usize| {
        line[..at].ends_with([' ', '\t'])
            && !line[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    memchr::memchr_iter(b'#', line.as_bytes())
        .find(starts_comment)
        .map_or(line, |at| &line[..at - 1])
}

/// Where each line starts. A line ends at LF, CRLF or a lone CR.
fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes())
        .filter(|&at| !text[at..].starts_with("\r\n"));
    [0].into_iter().chain(ends.map(|at| at + 1))
}

/// The lines from `start` on that are neither blank nor comments, each with its position.
fn content_lines(text: &str, start: usize) -> impl Iterator<Item = (usize, &str)> {
    let ends =
        memchr::memchr2_iter(b'\n', b'\r', &text.as_bytes()[start..]).map(move |at| start + at);
    let lines = ends.chain([text.len()]).scan(start, |next, end| {
        let start = std::mem::replace(next, end + 1);
        Some((start, &text[start..end]))
    });
    lines.filter(|(_, line)| !line.trim().is_empty() && !is_comment(line))
}

/// Where a slice of `text` lies in it.
fn span(text: &str, part: &str) -> std::ops::Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Names the line that the position `at` lies in.
fn at_line(text: &str, at: usize, error: Error) -> Error {
    error.about(format_args!("line {}", line_starts(text).take_while(|&start| start <= at).count()))
}
