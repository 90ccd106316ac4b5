//! Numbers in text: tables, printouts and Matrix Market.

mod matrix_market;
mod numbers;
mod printout;
mod rows;
mod scan;
mod table;
#[cfg(test)]
pub mod tests;

use crate::error::{Error, Result};
use crate::tensor::{Tensor, memory};

use super::ReadOptions;
use super::bytes::Bytes;

/// Whether the file starts as text does: with a byte-order mark, or with no control codes.
pub fn recognises(bytes: &[u8]) -> bool {
    let head = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(1024)]).0;
    !head.contains(|c: char| c.is_ascii_control() && !"\t\n\r\x0c\x1a".contains(c))
}

pub fn read(bytes: &Bytes, options: &ReadOptions) -> Result<Tensor> {
    let text = decode(bytes)?;
    if matrix_market::recognises(&text) {
        return matrix_market::read(&text);
    }
    let start = line_starts(&text).nth(options.skip_rows.unwrap_or(0)).unwrap_or(text.len());
    // The lines to skip belong to a table, which may be the other file of a command.
    match printout::find(&text, start)
        .or_else(|| printout::find(&text, 0).filter(|&at| text[..at].trim().is_empty()))
    {
        Some(start) => printout::read(&text, start, options),
        None => table::read(&text, start, options),
    }
}

/// Reads a file whose name says that it is Matrix Market.
pub fn read_matrix_market(bytes: &Bytes, _: &ReadOptions) -> Result<Tensor> {
    matrix_market::read(&decode(bytes)?)
}

fn decode(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>> {
    // A number of about seven characters takes 11 bytes, twice over while the pieces are joined.
    memory::require(3.0 * bytes.len() as f64, "reading it as text")?;
    Ok(encoding_rs::UTF_8.decode(bytes).0)
}

fn style(options: &ReadOptions) -> scan::Style {
    scan::Style { mark: b'.', patterns: options.stored_as.and_then(|dtype| dtype.format()) }
}

/// Whether a line is a comment. A spreadsheet's `#DIV/0!` and the like are cells.
fn is_comment(line: &str) -> bool {
    const FAULTS: [&str; 7] = ["#N/A", "#DIV/0!", "#NUM!", "#VALUE!", "#REF!", "#NAME?", "#NULL!"];
    let line = line.trim_start_matches([' ', '\t']);
    (line.starts_with(['#', '%']) || line.starts_with("//"))
        && !FAULTS.iter().any(|fault| line.starts_with(fault))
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

/// Names the line that the position `at` lies in.
fn at_line(text: &str, at: usize, error: Error) -> Error {
    error.about(format_args!("line {}", line_starts(text).take_while(|&start| start <= at).count()))
}
