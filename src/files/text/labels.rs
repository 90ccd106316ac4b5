//! The text around a tensor's numbers: titles, comments and the names of columns.

use std::ops::Range;

use crate::files::{ColumnNames, TextLine, named_type};

use super::rows::{BLANKS, Dialect, cells};
use super::scan::{self, NumberStyle, form};
use super::{decimal, is_comment, line_starts, span, without_comment};

/// Names may stand this many lines above a table, over their units and a rule.
pub const HEADER_LINES: usize = 3;

/// The lines of `text` within each of some ascending ranges, less those that say nothing.
pub fn lines(
    text: &str,
    ranges: impl IntoIterator<Item = Range<usize>>,
    mark: u8,
) -> Vec<TextLine> {
    let is_prompt =
        |line: &str| [">>>", "In [", "Out[", "```", "sep="].iter().any(|it| line.starts_with(it));
    let parts = ranges.into_iter().flat_map(|range| text[range].split(['\n', '\r']));
    let (mut starts, mut number) = (line_starts(text).peekable(), 0);
    let line = |part: &str| {
        while starts.next_if(|&start| start <= span(text, part).start).is_some() {
            number += 1;
        }
        TextLine { number, text: part.into(), is_comment: is_comment(part), mark, header: None }
    };
    parts
        .filter(|part| part.contains(char::is_alphanumeric) && !is_prompt(part))
        .map(line)
        .collect()
}

/// Marks the lines above a table that have a name for each of its `width` columns.
pub fn find_headers(above: &mut [TextLine], width: usize, dialect: Dialect) {
    let mut is_nearest = true;
    for line in above.iter_mut().rev().take(HEADER_LINES) {
        let is_delimited = dialect.delimiter != BLANKS && width > 1;
        let is_certain = !line.is_comment && (is_delimited || is_nearest);
        is_nearest &= line.is_comment;
        let text = match line.is_comment {
            true => line.text.trim_start_matches([' ', '\t', '#', '%', '/']),
            false => without_comment(&line.text),
        };
        // In `energy = 1.5`, the words name the number beside them and not a column.
        let is_statement = !(is_delimited && is_certain)
            && (text.contains(['=', ':']) && !line.values().is_empty()
                || text.trim_end().ends_with(':')
                || cells(text, dialect.delimiter).any(scan::is_number));
        let names = names(text, width, dialect).filter(|_| !is_statement);
        line.header = names.map(|names| ColumnNames { names, is_certain });
    }
}

fn names(line: &str, width: usize, dialect: Dialect) -> Option<Vec<String>> {
    let filled = |cells: &mut dyn Iterator<Item = &str>, skipped: usize| -> Vec<String> {
        cells.skip(skipped).map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect()
    };
    let Dialect { delimiter, skipped, .. } = dialect;
    let ways = [
        filled(&mut cells(line, delimiter), skipped),
        // Aligned headings may hold single spaces, and savetxt's header has its writer's separator.
        filled(&mut line.split("  ").filter(|it| !it.trim().is_empty()), skipped),
        filled(&mut cells(line, b','), skipped),
        filled(&mut line.split_whitespace().filter(|it| !it.starts_with(['[', '('])), skipped),
    ];
    // Numbers alone are what pandas writes for columns that have no names.
    let is_whole_line = |names: &[String]| matches!(names, [only] if only.contains(' '));
    let mut fitting =
        ways.into_iter().filter(|names| names.len() == width && !is_whole_line(names));
    fitting.next().filter(|_| line.contains(char::is_alphabetic))
}

impl TextLine {
    /// The numbers among its words, however they are joined to them.
    pub fn values(&self) -> Vec<f64> {
        let (line, mark) = (&self.text, self.mark);
        let ends_word =
            |c: char| c.is_whitespace() || "=:;|()[]{}".contains(c) || c == ',' && mark != b',';
        let mut values = Vec::new();
        // The digits of `float32` are no number.
        let is_type = |word: &str| named_type(word.rsplit('.').next().unwrap_or(word)).is_ok();
        for word in line.split(ends_word).filter(|word| !is_type(word)) {
            let whole = scan::field(&scan::plain(word, mark), NumberStyle { mark, patterns: None });
            match whole {
                Ok(number) if number.form != form::INTEGER => values.push(number.value),
                _ => embedded(word, mark, &mut values),
            }
        }
        values
    }
}

fn embedded(mut rest: &str, mark: u8, values: &mut Vec<f64>) {
    /// An f64 holds every integer of this many digits, but not every checksum.
    const HELD: u8 = 15;
    while let Some(first) = rest.chars().next() {
        let found = [b'.', mark].into_iter().filter_map(|mark| decimal::first(rest, mark));
        let length = match found.max_by_key(|found| found.1) {
            Some((number, length)) if number.form != form::INTEGER || number.digits <= HELD => {
                values.push(number.value);
                length
            }
            // What no f64 holds is taken digit by digit.
            _ => {
                let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
                let length = digits.max(first.len_utf8());
                values.extend(rest[..length].chars().filter_map(|c| c.to_digit(10)).map(f64::from));
                length
            }
        };
        rest = &rest[length..];
    }
}
