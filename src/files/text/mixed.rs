//! Tables that hold more than plain numbers. They are rewritten, line for line, as tables that do not.

use std::borrow::Cow;

use crate::error;
use crate::error::Result;
use crate::files::options::ReadFlag;
use crate::files::{Contents, ReadOptions};
use crate::tensor::memory;

use super::rows::{BLANKS, LONE_EMPTY_CELL, cells};
use super::scan::is_number;
use super::table;
use super::{at_line, decimal, is_comment, line_starts, scan, without_comment};

/// What R, pandas, SQL and spreadsheets write. Case counts, since `Na` may head a column.
const MISSING: [&str; 8] = ["NA", "N/A", "n/a", "<NA>", "#N/A", "NULL", "null", "None"];

/// Reads a table. Only one that is not plain is rewritten, which takes a copy of it.
pub fn read(text: &str, start: usize, options: &ReadOptions) -> Result<Contents> {
    // Touching fields and a declared word could be taken for other numbers, or for a title.
    let declared = || options.missing.iter().filter(|word| word.parse::<f64>().is_err());
    let must_rewrite = !options.field_widths.is_empty() || declared().any(|it| text.contains(it));
    let refusal = match must_rewrite {
        true => None,
        false => match table::read(text, start, options) {
            Err(refusal) => Some(refusal),
            plain => return plain,
        },
    };
    memory::require(4.0 * text.len() as f64, "reading it")?;
    let mut sheet = Sheet::new(&text[start..], options);
    let is_open = |line: &&Cow<str>| is_row(line) && line.matches('"').count() % 2 == 1;
    let open_quote = sheet.lines.iter().find(is_open).map(|line| super::span(text, line).start);
    sheet.separate()?;
    let words = sheet.drop_text_columns();
    // The rest of such a row would pass for a title.
    if let Some(at) = open_quote.filter(|_| !words.is_empty()) {
        let refusal = error!("a quotation is not closed within its line");
        return Err(at_line(text, at, refusal.help("take the line breaks out of the cells")));
    }
    if let Some(refusal) = refusal.filter(|_| sheet.lines.iter().all(is_untouched)) {
        return Err(refusal);
    }
    options.apply(&[(ReadFlag::FieldWidths, true), (ReadFlag::Missing, must_rewrite)]);
    let rewritten = format!("{}{}", &text[..start], sheet.lines.join("\n"));
    let mut contents = table::read(&rewritten, start, options)?;
    if !words.is_empty() {
        let mut index = contents.labels.index.lines();
        let row =
            |own: &String| index.next().map_or(format!("{own}\n"), |it| format!("{it} {own}\n"));
        contents.labels.index = words.iter().map(row).collect();
    }
    Ok(contents)
}

#[expect(clippy::ptr_arg, reason = "it asks which kind of Cow this is")]
fn is_untouched(line: &Cow<str>) -> bool {
    matches!(line, Cow::Borrowed(_))
}

struct Sheet<'a> {
    lines: Vec<Cow<'a, str>>,
    delimiter: u8,
    options: &'a ReadOptions,
}

impl<'a> Sheet<'a> {
    fn new(text: &'a str, options: &'a ReadOptions) -> Self {
        let starts: Vec<usize> = line_starts(text).chain([text.len()]).collect();
        let line = |ends: &[usize]| text[ends[0]..ends[1]].trim_end_matches(['\n', '\r']);
        let lines: Vec<&str> = starts.windows(2).map(line).collect();
        let last = lines.iter().rfind(|line| is_row(line)).map_or("", |line| without_comment(line));
        let separates = |delimiter: &u8| cells(last, *delimiter).nth(1).is_some();
        let delimiter = b";\t|,".iter().copied().find(separates).unwrap_or(BLANKS);
        Self { lines: lines.into_iter().map(Cow::Borrowed).collect(), delimiter, options }
    }

    fn is_missing(&self, cell: &str) -> bool {
        MISSING.contains(&cell) || self.options.missing.iter().any(|word| word == cell)
    }

    /// Writes out Fortran's touching fields and repeat counts, in the lines that have only numbers.
    fn separate(&mut self) -> Result<()> {
        let mut added = 0.0;
        for at in 0..self.lines.len() {
            let line = &*self.lines[at];
            let row = without_comment(line);
            let fields: Vec<&str> = match &self.options.field_widths[..] {
                _ if !is_row(line) => continue,
                [] if row == LONE_EMPTY_CELL => vec!["NA"],
                [] => cells(row, self.delimiter).collect(),
                widths => cut(row.trim_end(), widths.iter().map(|width| width.get()).cycle()),
            };
            let mut runs = Vec::new();
            let is_numeric = fields.iter().all(|&field| match repeated(field) {
                _ if field.is_empty() && self.delimiter == BLANKS || self.is_missing(field) => {
                    runs.push((1, "nan"));
                    true
                }
                None if !(field.is_empty() || is_number(field)) => touching(field, &mut runs),
                run => {
                    runs.push(run.unwrap_or((1, field)));
                    true
                }
            });
            let is_same = runs.iter().copied().eq(fields.iter().map(|&field| (1, field)));
            if !is_numeric || is_same && self.options.field_widths.is_empty() {
                continue;
            }
            // Each byte of text may become part of a number of 11.
            added +=
                runs.iter().map(|(count, it)| *count as f64 * (it.len() + 12) as f64).sum::<f64>();
            memory::require(3.0 * added, "reading it")?;
            let all = runs.into_iter().flat_map(|(count, it)| std::iter::repeat_n(it, count));
            self.lines[at] = Cow::Owned(self.joined(all) + &line[row.len()..]);
        }
        Ok(())
    }

    fn joined<'b>(&self, cells: impl Iterator<Item = &'b str>) -> String {
        let (delimiter, mut line) = (char::from(self.delimiter), String::new());
        for cell in cells {
            let quote = if cell.contains(delimiter) { "\"" } else { "" };
            line.extend([quote, cell, quote]);
            line.push(delimiter);
        }
        line.pop();
        line
    }

    /// Takes out the columns that have no number, and fills the gaps of the others with NaN.
    /// Gives the text that each row had.
    fn drop_text_columns(&mut self) -> Vec<String> {
        let Some((body, kinds)) = self.columns() else { return Vec::new() };
        let skipped = self.options.skip_columns.unwrap_or(0);
        let has_text = kinds.contains(&CellKind::Text);
        let mut words = Vec::new();
        for at in body.saturating_sub(super::labels::HEADER_LINES)..self.lines.len() {
            let line = &*self.lines[at];
            // A comment above the table may name its columns.
            let lead = line.len() - line.trim_start_matches([' ', '#', '%', '/']).len();
            let lead = if at < body && is_comment(line) { lead } else { 0 };
            let row = without_comment(&line[lead..]);
            let own: Vec<&str> = cells(row, self.delimiter).collect();
            if !is_row(row) || own.len() != kinds.len() {
                continue;
            }
            let is_gap = |(column, cell): (usize, &str)| {
                at >= body
                    && column >= skipped
                    && kinds[column] == CellKind::Number
                    && (cell.is_empty() || self.is_missing(cell))
            };
            let all = || own.iter().copied().enumerate();
            if has_text && at >= body {
                let text = all().filter(|cell| kinds[cell.0] == CellKind::Text);
                words.push(text.map(|cell| cell.1).collect::<Vec<_>>().join(", "));
            }
            if has_text || all().any(is_gap) {
                let kept = all().filter(|cell| kinds[cell.0] != CellKind::Text);
                let kept = self.joined(kept.map(|cell| if is_gap(cell) { "nan" } else { cell.1 }));
                self.lines[at] =
                    format!("{}{kept}{}", &line[..lead], &line[lead + row.len()..]).into();
            }
        }
        words
    }

    /// The first line of the rows, and what each column holds. A column with any number in it is of
    /// numbers, so that a damaged cell is still refused.
    fn columns(&self) -> Option<(usize, Vec<CellKind>)> {
        let rows = || self.lines.iter().enumerate().filter(|(_, line)| is_row(line));
        let kinds_of = |line: &str| -> Vec<CellKind> {
            cells(without_comment(line), self.delimiter).map(|cell| self.kind(cell)).collect()
        };
        let width = kinds_of(rows().next_back()?.1).len();
        let mut columns = vec![CellKind::Empty; width];
        let (mut body, mut count) = (None, 0);
        // From the end upwards, as far as the header or a title.
        for (at, line) in rows().rev() {
            let own = kinds_of(line);
            let pairs = || own.iter().zip(&columns);
            let has_words = pairs().any(|pair| pair == (&CellKind::Text, &CellKind::Number));
            let has_number = own.contains(&CellKind::Number);
            if own.len() != width || has_words && !has_number {
                break;
            }
            columns.iter_mut().zip(own).for_each(|(column, cell)| *column = cell.max(*column));
            (body, count) = (Some(at), count + 1);
        }
        let skipped = self.options.skip_columns.unwrap_or(0).min(width);
        columns[..skipped].fill(CellKind::Empty);
        for column in columns.iter_mut().filter(|column| **column == CellKind::Missing) {
            *column = CellKind::Number;
        }
        let body = body?;
        let above: Vec<_> =
            rows().take_while(|row| row.0 < body).map(|it| kinds_of(it.1)).collect();
        // A column that has only a heading is one of missing values.
        let header =
            above.last().filter(|it| it.len() == width && !self.options.skip_empty_columns);
        for (column, heading) in columns.iter_mut().zip(header.into_iter().flatten()).skip(skipped)
        {
            if (*column, *heading) == (CellKind::Empty, CellKind::Text) {
                *column = CellKind::Number;
            }
        }
        // Rows above a damaged one must not pass for titles, nor the end of a log for a table.
        let is_like_row = |own: &Vec<CellKind>| {
            own.contains(&CellKind::Number)
                && if self.delimiter == BLANKS { own.len() == width } else { own.len() > 1 }
        };
        let is_table = !columns.contains(&CellKind::Text)
            || !above.iter().any(is_like_row)
                && (self.delimiter != BLANKS || count > 1 && count >= above.len());
        (is_table && columns.contains(&CellKind::Number)).then_some((body, columns))
    }

    fn kind(&self, cell: &str) -> CellKind {
        let starts_as_number =
            cell.trim_start_matches(['+', '-', '.', '(']).starts_with(char::is_numeric);
        let is_date = || {
            cell.starts_with(|c: char| c.is_ascii_digit())
                && (cell.contains(':')
                    || ['-', '/', '.'].iter().any(|&it| cell.matches(it).count() == 2))
        };
        match cell {
            "" => CellKind::Empty,
            _ if self.is_missing(cell) => CellKind::Missing,
            _ if is_number(cell) || scan::is_overflow(cell) || cell.starts_with('#') => {
                CellKind::Number
            }
            _ if starts_as_number && !is_date() && !cell.contains(char::is_alphabetic) => {
                CellKind::Number
            }
            _ if starts_as_number && !is_date() && cell.contains('.') => CellKind::Number,
            _ => CellKind::Text,
        }
    }
}

/// What a cell is, or looks like a damaged one of. A column is of the greatest kind among its cells.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CellKind {
    Empty,
    Missing,
    Text,
    Number,
}

fn is_row(line: &str) -> bool {
    line == LONE_EMPTY_CELL
        || !is_comment(line)
            && line.contains(|c: char| !c.is_whitespace() && !",;|\"\u{1a}".contains(c))
}

/// The fields of these widths, without their blanks.
fn cut(mut rest: &str, widths: impl Iterator<Item = usize>) -> Vec<&str> {
    let field = |width: usize| {
        let field;
        (field, rest) = rest.split_at(rest.ceil_char_boundary(width));
        (!field.is_empty()).then(|| field.trim())
    };
    widths.map_while(field).collect()
}

/// The count and the number of a list-directed `3*1.5`.
fn repeated(field: &str) -> Option<(usize, &str)> {
    let (count, number) = field.split_once('*')?;
    Some((count.parse().ok().filter(|&count| count > 0 && is_number(number))?, number))
}

/// Adds the numbers of a field such as `1.5E+00-2.5E+00`, if a minus sign parts each from the last.
fn touching<'a>(mut rest: &'a str, runs: &mut Vec<(usize, &'a str)>) -> bool {
    while let Some((_, length)) = decimal::first(rest, b'.').filter(|it| rest[..it.1].contains('.'))
    {
        runs.push((1, &rest[..length]));
        rest = &rest[length..];
        if !rest.starts_with('-') {
            return rest.is_empty();
        }
    }
    false
}
