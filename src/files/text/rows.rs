//! Reads rows of numbers, in parallel, once it is known how they are written.

use rayon::prelude::*;

use crate::error;
use crate::error::{Error, Result};

use super::numbers::Numbers;
use super::scan::{self, Style};
use super::{at_line, is_comment, without_comment};

/// Stands for any run of spaces and tabs.
pub const BLANKS: u8 = b' ';

/// How a missing value is written in a table of one column.
pub const LONE_EMPTY_CELL: &str = "\"\"";

#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub style: Style,
    /// Leading cells that are not read.
    pub skipped: usize,
    /// Leading cells that are whole numbers, and are gathered apart.
    pub indices: usize,
    /// Whether rows may differ in length.
    pub ragged: bool,
}

/// Which cells of a row are filled. Every row must agree, so that a missing value is never closed up.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Filled {
    count: usize,
    sum_of_columns: usize,
}

#[derive(Default)]
pub struct Rows {
    pub numbers: Numbers,
    pub indices: Vec<usize>,
    pub count: usize,
    first: Option<Filled>,
}

impl Rows {
    /// Reads `text` from the line that begins at `start` to its end.
    pub fn read(text: &str, start: usize, dialect: Dialect) -> Result<Self> {
        const PIECE: usize = 1 << 18;
        let line_end = |at: usize| {
            let rest = text.as_bytes().get(at..).unwrap_or_default();
            memchr::memchr2(b'\n', b'\r', rest).map_or(text.len(), |length| at + length)
        };
        // The first row is read alone, to set the pattern for the others.
        let (mut first, mut at) = (Self::default(), start);
        while first.count == 0 && at < text.len() {
            at = first.row(text, at, dialect)?;
        }
        let mut pieces = Vec::new();
        while at < text.len() {
            pieces.push(at..line_end(at + PIECE));
            at = pieces[pieces.len() - 1].end;
        }
        let read_piece = |piece: std::ops::Range<usize>| {
            let numbers = Numbers::with_capacity(piece.len() / 8);
            let (mut rows, mut at) =
                (Self { numbers, first: first.first, ..Self::default() }, piece.start);
            while at < piece.end {
                at = rows.row(text, at, dialect)?;
            }
            Ok(rows)
        };
        let parts: Vec<Result<Self>> = match pieces.len() {
            ..=1 => pieces.into_iter().map(read_piece).collect(),
            _ => pieces.into_par_iter().map(read_piece).collect(),
        };
        let mut numbers = vec![std::mem::take(&mut first.numbers)];
        for part in parts {
            let part = part?;
            numbers.push(part.numbers);
            first.indices.extend(part.indices);
            first.count += part.count;
        }
        Ok(Self { numbers: Numbers::join(numbers), ..first })
    }

    /// Reads the line at `start` and gives the position of the next.
    #[inline]
    fn row(&mut self, text: &str, start: usize, dialect: Dialect) -> Result<usize> {
        let (bytes, delimiter) = (text.as_bytes(), dialect.delimiter);
        let peek = |at: usize| bytes.get(at).copied().unwrap_or(b'\n');
        let other_delimiter = if delimiter == BLANKS { b'\t' } else { delimiter };
        let ends =
            |byte| byte == delimiter || byte == b'\n' || byte == b'\r' || byte == other_delimiter;
        let (mut at, mut column, mut filled) = (start, 0, Filled::default());
        loop {
            while peek(at) == b' ' || (peek(at) == b'\t' && delimiter != b'\t') {
                at += 1;
            }
            if matches!(peek(at), b'\n' | b'\r') {
                break;
            }
            let before = self.numbers.len() + self.indices.len();
            let quickly = match column {
                _ if column < dialect.skipped => None,
                _ if column < dialect.indices => self.push_index(bytes, at, ends),
                _ => self.numbers.push_decimal(bytes, at, dialect.style.mark, ends),
            };
            at = match quickly {
                Some(end) => end,
                None => self
                    .unusual_cell(text, at, column, dialect)
                    .map_err(|error| at_line(text, at, error))?,
            };
            if self.numbers.len() + self.indices.len() > before {
                filled = Filled {
                    count: filled.count + 1,
                    sum_of_columns: filled.sum_of_columns + column,
                };
            }
            at += usize::from(peek(at) == delimiter);
            column += 1;
        }
        if filled.count > 0 {
            let first = *self.first.get_or_insert(filled);
            if filled != first && !dialect.ragged {
                return Err(at_line(text, start, uneven(filled, first, delimiter)));
            }
            self.count += 1;
        } else if dialect.skipped > 0
            && !is_comment(&text[start..at])
            && cells(&text[start..at], delimiter).any(|label| !label.is_empty())
        {
            return Err(at_line(text, start, empty_cell()));
        }
        Ok(at + 1)
    }

    #[inline(always)]
    fn push_index(
        &mut self,
        bytes: &[u8],
        start: usize,
        ends: impl Fn(u8) -> bool,
    ) -> Option<usize> {
        let (mut end, mut index) = (start, 0);
        while let Some(digit @ b'0'..=b'9') = bytes.get(end).filter(|_| end - start < 18) {
            (end, index) = (end + 1, index * 10 + usize::from(digit - b'0'));
        }
        (end > start && bytes.get(end).is_none_or(|&byte| ends(byte)))
            .then(|| self.indices.push(index))?;
        Some(end)
    }

    /// Deals with a comment, or a cell that is empty, skipped or no plain decimal, and gives its end.
    #[inline(never)]
    fn unusual_cell(
        &mut self,
        text: &str,
        at: usize,
        column: usize,
        dialect: Dialect,
    ) -> Result<usize> {
        let rest = &text[at..];
        let after_blank = text[..at].ends_with([' ', '\t'])
            && !text[..at].ends_with(char::from(dialect.delimiter))
            || dialect.delimiter == BLANKS;
        if (column == 0 || after_blank) && is_comment(rest) {
            return Ok(at + rest.find(['\n', '\r']).unwrap_or(rest.len()));
        }
        let length = cell_length(rest, dialect.delimiter);
        if column < dialect.skipped {
            return Ok(at + length);
        }
        let cell = without_comment(&rest[..length]);
        match scan::bare(cell) {
            "" if cell == LONE_EMPTY_CELL
                && column == 0
                && !rest[length..].starts_with(char::from(dialect.delimiter)) =>
            {
                return Err(empty_cell());
            }
            "" | "\u{1a}" => {}
            cell if column < dialect.indices => {
                crate::bail!("`{}` is not an index", crate::files::excerpt(cell))
            }
            cell => self.numbers.push_field(cell, dialect.style)?,
        }
        Ok(at + cell.len())
    }
}

/// The length of the cell that `rest` starts with. Delimiters between double quotes do not end it.
fn cell_length(rest: &str, delimiter: u8) -> usize {
    let mut quoted = false;
    let ends = |byte| {
        quoted ^= byte == b'"';
        byte == b'\n'
            || byte == b'\r'
            || (!quoted && (byte == delimiter || (delimiter == BLANKS && byte == b'\t')))
    };
    rest.bytes().position(ends).unwrap_or(rest.len())
}

/// The cells of one line, without spaces and quotes around them.
pub fn cells(line: &str, delimiter: u8) -> impl Iterator<Item = &str> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let text = if delimiter == BLANKS {
            Some(rest?.trim_start()).filter(|text| !text.is_empty())?
        } else {
            rest?
        };
        let length = cell_length(text, delimiter);
        rest = text.get(length + 1..);
        Some(scan::bare(&text[..length]))
    })
}

pub fn empty_cell() -> Error {
    error!("a cell is empty").help("write `nan` for a missing value (pandas: na_rep=\"nan\")")
}

fn uneven(row: Filled, first: Filled, delimiter: u8) -> Error {
    if row.count == first.count {
        return empty_cell();
    }
    let plural = if row.count == 1 { "" } else { "s" };
    error!("it has {} value{plural}, but the first row has {}", row.count, first.count).help(
        match delimiter {
            BLANKS => {
                "if the values wrap over lines, give --shape; if the first line is no data, \
                 --skip-rows 1"
            }
            _ => {
                "write `nan` for a missing value; if the first line is no data, give --skip-rows 1"
            }
        },
    )
}
