//! Reads rows of numbers, once it is known how they are written.

use std::ops::Range;

use fearless_simd::Simd;

use crate::error::{Error, Result};
use crate::{error, vectorized};

use super::numbers::Numbers;
use super::pieces::{self, Gather};
use super::queue::{Queue, plain_end};
use super::scan::{self, NumberStyle};
use super::{at_line, is_comment, span, without_comment};

/// Stands for any run of spaces and tabs.
pub const BLANKS: u8 = b' ';

/// How a missing value is written in a table of one column.
pub const LONE_EMPTY_CELL: &str = "\"\"";

#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub style: NumberStyle,
    /// Leading cells that are not read.
    pub skipped: usize,
    /// Whether the one skipped cell is the row's label, and so is kept as text.
    pub has_index: bool,
    /// Whether rows may differ in length.
    pub ragged: bool,
}

/// Which cells of a row are filled. All rows must agree, so that no missing value is closed up.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Filled {
    count: usize,
    hash_of_columns: usize,
}

pub struct TextRows {
    pub numbers: Numbers,
    pub count: usize,
    /// Where the comments among the rows lie.
    pub comments: Vec<Range<usize>>,
    /// The cells of the index column, each ended by a line feed.
    pub index: String,
    dialect: Dialect,
    first: Option<Filled>,
}

impl Gather for TextRows {
    fn fresh(&self) -> Self {
        Self { first: self.first, ..Self::new(Numbers::default(), self.dialect) }
    }

    fn gather(&mut self, text: &str, lines: Range<usize>) -> Result<()> {
        let mut queue = Queue::new(text, self.dialect.style, std::mem::take(&mut self.numbers));
        let laid_out = vectorized!(simd => {
            let (mut at, dialect) = (lines.start, self.dialect);
            while at < lines.end {
                at = self.row(simd, text, at, dialect, &mut queue)?;
            }
            Ok(())
        });
        self.numbers = queue.finish()?;
        laid_out
    }

    fn append(&mut self, later: &mut Self) -> Result<()> {
        self.count += std::mem::take(&mut later.count);
        self.comments.append(&mut later.comments);
        self.index += &std::mem::take(&mut later.index);
        self.numbers.append(&mut later.numbers)
    }
}

impl TextRows {
    fn new(numbers: Numbers, dialect: Dialect) -> Self {
        Self { numbers, count: 0, comments: Vec::new(), index: String::new(), dialect, first: None }
    }

    /// Reads `text` from the line that begins at `start` to its end.
    pub fn read(text: &str, start: usize, dialect: Dialect) -> Result<Self> {
        let numbers = Numbers::for_text(text.len() - start)?;
        let (mut rows, mut at) = (Self::new(numbers, dialect), start);
        // The first row is read alone, to set the pattern for the others.
        while rows.count == 0 && at < text.len() {
            let end = pieces::next_line(text, at);
            rows.gather(text, at..end)?;
            at = end;
        }
        pieces::gather_all(&mut rows, text, at).map(|()| rows)
    }

    /// Reads the line at `start` and gives the position of the next.
    #[inline(always)]
    fn row<S: Simd>(
        &mut self,
        simd: S,
        text: &str,
        start: usize,
        dialect: Dialect,
        queue: &mut Queue,
    ) -> Result<usize> {
        let (bytes, delimiter) = (text.as_bytes(), dialect.delimiter);
        let peek = |at: usize| bytes.get(at).copied().unwrap_or(b'\n');
        let other_delimiter = if delimiter == BLANKS { b'\t' } else { delimiter };
        let ends =
            |byte| byte == delimiter || byte == b'\n' || byte == b'\r' || byte == other_delimiter;
        let (mut at, mut column, mut filled) = (start, 0, Filled::default());
        loop {
            match peek(at) {
                b'\n' | b'\r' => break,
                byte @ (b' ' | b'\t') if byte == b' ' || delimiter != b'\t' => {
                    at += 1;
                    continue;
                }
                _ => {}
            }
            let plain = plain_end(simd, bytes, at, [delimiter]);
            let cell;
            (cell, at) = match plain.filter(|&end| column >= dialect.skipped && ends(peek(end))) {
                Some(end) => (at..end, end),
                None => {
                    self.unusual_cell(text, at, column).map_err(|error| at_line(text, at, error))?
                }
            };
            if !cell.is_empty() {
                queue.push(cell);
                filled.count += 1;
                filled.hash_of_columns =
                    filled.hash_of_columns.wrapping_mul(0x9e37_79b1).wrapping_add(column);
            }
            if peek(at) == b'\n' {
                break;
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

    /// Takes a comment, or a cell that is empty, skipped, long, quoted or padded. Gives where its
    /// number lies, if it has one, and its end.
    #[inline(never)]
    fn unusual_cell(
        &mut self,
        text: &str,
        at: usize,
        column: usize,
    ) -> Result<(Range<usize>, usize)> {
        let dialect = self.dialect;
        let (rest, delimiter) = (&text[at..], char::from(dialect.delimiter));
        let after_blank = text[..at].ends_with([' ', '\t']) && !text[..at].ends_with(delimiter);
        if (column == 0 || after_blank || dialect.delimiter == BLANKS) && is_comment(rest) {
            let end = at + rest.find(['\n', '\r']).unwrap_or(rest.len());
            self.comments.push(at..end);
            return Ok((0..0, end));
        }
        let length = cell_length(rest, dialect.delimiter);
        if column < dialect.skipped {
            if dialect.has_index && length > 0 {
                self.index.extend([scan::bare(&rest[..length]), "\n"]);
            }
            return Ok((0..0, at + length));
        }
        let cell = without_comment(&rest[..length]);
        if cell == LONE_EMPTY_CELL && column == 0 && !rest[length..].starts_with(delimiter) {
            return Err(empty_cell());
        }
        let number = Some(scan::bare(cell)).filter(|&number| number != "\u{1a}");
        Ok((number.map_or(0..0, |number| span(text, number)), at + cell.len()))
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
