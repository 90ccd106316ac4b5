//! The lines of a sparse Matrix Market file: a row, a column and perhaps a value.

use std::ops::Range;

use fearless_simd::Simd;

use crate::error::{Error, Result};
use crate::files::sparse::{self, Entries};
use crate::files::{excerpt, room};
use crate::{bail, error, vectorized};

use super::numbers::Numbers;
use super::pieces::{self, Gather};
use super::queue::{Queue, plain_end};
use super::scan::{self, NumberStyle};
use super::{at_line, is_comment, span};

pub struct Coordinates {
    shape: [usize; 2],
    has_values: bool,
    /// Counted from 0.
    rows: Vec<u32>,
    columns: Vec<usize>,
    numbers: Numbers,
}

impl Gather for Coordinates {
    fn fresh(&self) -> Self {
        Self::new(self.shape, self.has_values)
    }

    fn gather(&mut self, text: &str, lines: Range<usize>) -> Result<()> {
        let style = NumberStyle { mark: b'.', patterns: None };
        let mut queue = Queue::new(text, style, std::mem::take(&mut self.numbers));
        let laid_out = vectorized!(simd => {
            let mut at = lines.start;
            while at < lines.end {
                at = match self.plain_line(simd, text.as_bytes(), at, &mut queue) {
                    Some(next) => next,
                    None => self
                        .any_line(text, at, &mut queue)
                        .map_err(|error| at_line(text, at, error))?,
                };
            }
            Ok(())
        });
        self.numbers = queue.finish().map_err(|error| Error { help: None, ..error })?;
        laid_out
    }

    fn append(&mut self, later: &mut Self) -> Result<()> {
        room::append(&mut self.rows, &mut later.rows)?;
        room::append(&mut self.columns, &mut later.columns)?;
        self.numbers.append(&mut later.numbers)
    }
}

impl Coordinates {
    fn new(shape: [usize; 2], has_values: bool) -> Self {
        Self {
            shape,
            has_values,
            rows: Vec::new(),
            columns: Vec::new(),
            numbers: Numbers::default(),
        }
    }

    /// Reads the lines from `start` on, of which the header has promised `count`.
    pub fn read(
        text: &str,
        start: usize,
        shape: [usize; 2],
        count: usize,
        has_values: bool,
    ) -> Result<Self> {
        let possible = count.min(text.len() / "1 1\n".len());
        sparse::check_shape(&shape, possible)?;
        let mut all = Self::new(shape, has_values);
        all.reserve(possible)?;
        all.numbers.reserve(if has_values { possible } else { 0 })?;
        pieces::gather_all(&mut all, text, start).map(|()| all)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The entries. Those of a pattern are ones.
    pub fn into_entries(self) -> Result<Entries> {
        let (mut values, places) = self.numbers.into_floats()?;
        let ones = self.rows.len() - values.len();
        room::reserve(&mut values, ones, sparse::ENTRY_BYTES)?;
        values.resize(self.rows.len(), 1.0);
        let places = self.has_values.then_some(places);
        Ok(Entries { rows: self.rows, columns: self.columns, values, places })
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        room::reserve(&mut self.rows, more, sparse::ENTRY_BYTES)?;
        room::reserve(&mut self.columns, more, sparse::ENTRY_BYTES)
    }

    /// Takes a line that has nothing unusual, and gives the position of the next.
    #[inline(always)]
    fn plain_line<S: Simd>(
        &mut self,
        simd: S,
        text: &[u8],
        start: usize,
        queue: &mut Queue,
    ) -> Option<usize> {
        let (row, end) = index(text, after_blanks(text, start))?;
        let (column, mut end) = index(text, next_field(text, end)?)?;
        let (row, column) = (row.wrapping_sub(1), column.wrapping_sub(1));
        if row >= self.shape[0] || column >= self.shape[1] || self.len() == self.rows.capacity() {
            return None;
        }
        let mut value = end;
        if self.has_values {
            value = next_field(text, end)?;
            end = plain_end(simd, text, value, [])?;
        }
        let next = match text.get(end..)? {
            [b'\n', ..] => end + 1,
            [b'\r' | b' ', b'\n', ..] => end + 2,
            _ => return None,
        };
        if self.has_values {
            queue.push(value..end);
        }
        self.rows.push(row as u32);
        self.columns.push(column);
        Some(next)
    }

    #[inline(never)]
    fn any_line(&mut self, text: &str, start: usize, queue: &mut Queue) -> Result<usize> {
        let end = pieces::next_line(text, start);
        let line = &text[start..end];
        let fields = line.split_ascii_whitespace().map(scan::bare);
        let fields = fields.filter(|field| !matches!(*field, "" | "\u{1a}"));
        let mut fields = fields.take_while(|field| !is_comment(field)).fuse();
        let Some(row) = fields.next() else { return Ok(end) };
        let (column, value) = (fields.next(), fields.next());
        let is_whole = value.is_some() == self.has_values && fields.next().is_none();
        let Some(column) = column.filter(|_| is_whole) else {
            let count = 2 + usize::from(self.has_values);
            bail!("each entry of this matrix should have {count} numbers");
        };
        let index = |field: &str| {
            field.parse::<usize>().map_err(|_| error!("`{}` is not an index", excerpt(field)))
        };
        let (row, column, [rows, columns]) = (index(row)?, index(column)?, self.shape);
        if !(1..=rows).contains(&row) || !(1..=columns).contains(&column) {
            bail!("({row}, {column}) is outside a {rows} by {columns} matrix counted from 1");
        }
        self.reserve(1)?;
        value.into_iter().for_each(|value| queue.push(span(text, value)));
        self.rows.push(row as u32 - 1);
        self.columns.push(column - 1);
        Ok(end)
    }
}

#[inline(always)]
fn after_blanks(text: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t') = text.get(at) {
        at += 1;
    }
    at
}

/// The start of the field after the one that ends at `end`, if blanks part them.
#[inline(always)]
fn next_field(text: &[u8], end: usize) -> Option<usize> {
    matches!(text.get(end)?, b' ' | b'\t').then(|| after_blanks(text, end + 1))
}

/// The value of up to eight digits at `start`, and the position after them.
#[inline(always)]
fn index(text: &[u8], start: usize) -> Option<(usize, usize)> {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let word = u64::from_le_bytes(*text.get(start..)?.first_chunk()?) ^ (0x30 * ONES);
    let count = ((word.wrapping_add(0x76 * ONES) | word) & (0x80 * ONES)).trailing_zeros() / 8;
    // Neighbouring digits merge into pairs, then fours, then all eight.
    let word = word.checked_shl(64 - 8 * count)?;
    let word = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let word = (word.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some(((word.wrapping_mul(10_000 << 32 | 1) >> 32) as usize, start + count as usize))
}
