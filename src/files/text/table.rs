//! Tables of numbers: savetxt's files, CSV from spreadsheets, and the listings of C and Fortran.
//!
//! This file works out how a table is written, and refuses one that can be read in two ways.

use crate::error::Result;
use crate::files::options::ReadFlag;
use crate::files::{Contents, DecimalMark, Labels, ReadOptions, excerpt};
use crate::tensor::{Tensor, long_axes, shape_text};
use crate::{bail, error};

use super::rows::{BLANKS, Dialect, LONE_EMPTY_CELL, TextRows, cells, empty_cell};
use super::scan::{self, NumberStyle, form, is_number};
use super::{at_line, content_lines, decimal, is_comment, labels, style, without_comment};

const MAX_TITLE_LINES: usize = 100;

/// How many rows, and cells of a row, are looked at to tell how a table is written.
const SAMPLE: usize = 64;

pub fn read(text: &str, start: usize, options: &ReadOptions) -> Result<Contents> {
    let last = lines_from_the_end(&text[start..])
        .find(|line| !is_comment(line) && line.contains(|c: char| c.is_alphanumeric() || c == '∞'));
    let last = last.ok_or_else(|| error!("it holds no numbers"))?;
    let last = without_comment(last).trim();
    let mut skipped = options.skip_columns.unwrap_or(0);
    let guess =
        b";\t|,".iter().copied().find(|&byte| last.as_bytes().contains(&byte)).unwrap_or(BLANKS);

    let mut above = Vec::new();
    let mut lines = content_lines(text, start).filter(|(_, line)| {
        *line == LONE_EMPTY_CELL
            || line.contains(|c: char| !c.is_whitespace() && !",;|\"".contains(c))
    });
    let (body, first) = loop {
        let Some((at, line)) = lines.next().filter(|_| above.len() < MAX_TITLE_LINES) else {
            return Err(no_rows(text, &above, guess, options));
        };
        // An empty corner above the first column marks that as an index, as pandas and R write it.
        // Under a name for that column, the gap is only in a row of units.
        let is_named = |&(_, names): &(usize, &str)| {
            cells(names, guess).map(str::is_empty).eq(cells(line, guess).map(|_| false))
        };
        let corner = above.last().is_some_and(|&(_, header)| has_empty_corner(header, line, guess))
            && !above.iter().nth_back(1).is_some_and(is_named);
        let skip = if corner && options.skip_columns.is_none() { 1 } else { skipped };
        if is_data(line, guess, skip)
            && !(above.is_empty()
                && is_numbered_header(line, guess, true)
                && options.skip_rows.is_none())
        {
            skipped = skip;
            break (at, line);
        }
        above.push((at, line));
    };

    let header = above.last().map(|line| line.1);
    let (delimiter, mark) =
        marks(&text[body..], guess, header, options).map_err(|error| at_line(text, body, error))?;
    let has_index = skipped > 0 && options.skip_columns.is_none();
    let style = NumberStyle { mark, ..style(options) };
    let dialect = Dialect { delimiter, style, skipped, has_index, ragged: false };
    let filled = |line| cells(line, delimiter).skip(skipped).map(|cell| !cell.is_empty());
    let pattern: Vec<bool> = filled(first).collect();
    let width = pattern.iter().filter(|&&filled| filled).count();
    for (at, line) in
        unframed(&above).filter(|(_, line)| !is_numbered_header(line, delimiter, true))
    {
        check_title(line, width, dialect).map_err(|error| at_line(text, at, error))?;
    }
    if !options.skip_empty_columns {
        check_gaps(&pattern, header.map(|line| filled(line).collect()), delimiter)
            .map_err(|error| at_line(text, body, error))?;
    }

    let (rows, shape) = match (TextRows::read(text, body, dialect), &options.shape) {
        (Ok(rows), _) if rows.count > 1 && rows.numbers.len() > rows.count => {
            let shape = vec![rows.count, rows.numbers.len() / rows.count];
            (rows, shape)
        }
        (Ok(rows), wanted) => {
            let fits = |shape: &Vec<usize>| Tensor::checked_len(shape) == Ok(rows.numbers.len());
            let shape = wanted.clone().filter(fits).unwrap_or(vec![rows.numbers.len()]);
            (rows, shape)
        }
        (Err(_), Some(shape)) => {
            let rows = TextRows::read(text, body, Dialect { ragged: true, ..dialect })?;
            if Tensor::checked_len(shape)? != rows.numbers.len() {
                bail!(
                    "its uneven rows hold {} numbers, which do not fill the shape {}",
                    rows.numbers.len(),
                    shape_text(shape)
                );
            }
            (rows, shape.clone())
        }
        (Err(error), None) => return Err(error),
    };
    let counted = options.shape.as_ref().and_then(|shape| Tensor::checked_len(shape).ok());
    let is_headed =
        content_lines(&text[..body], 0).any(|line| line.1.contains(char::from(delimiter)));
    if !(options.skip_empty_columns || is_headed || counted == Some(rows.numbers.len())) {
        check_edges(&pattern, [first, last], delimiter)
            .map_err(|error| at_line(text, body, error))?;
    }
    if header.is_none()
        && options.skip_rows.is_none()
        && !rows.numbers.all_integers()
        && rows.count > 1
        && is_numbered_header(first, delimiter, false)
    {
        let error =
            error!("`{}` could be data or the column numbers that pandas writes", excerpt(first));
        return Err(at_line(
            text,
            body,
            error.help("give --skip-rows 1 for a header, or --skip-rows 0 for data"),
        ));
    }
    let has_mark = || options.decimal != Some(DecimalMark::Comma) || text[body..].contains(',');
    options.apply(&[
        (ReadFlag::Shape, options.shape.as_ref() == Some(&shape)),
        (ReadFlag::StoredAs, rows.numbers.has_bit_patterns()),
        (ReadFlag::Decimal, rows.numbers.all_integers() || has_mark()),
        (ReadFlag::SkipRows, true),
        (ReadFlag::SkipColumns, true),
        (ReadFlag::SkipEmptyColumns, true),
    ]);
    let mut lines = labels::lines(text, std::iter::once(start..body), mark);
    // Under --shape, the columns of the text may be none of the tensor's.
    if long_axes(&shape) == long_axes(&[rows.count, width]) {
        labels::find_headers(&mut lines, width, dialect);
    }
    lines.retain(|line| !is_numbered_header(&line.text, delimiter, true));
    lines.extend(labels::lines(text, rows.comments, mark));
    let tensor = rows.numbers.into_tensor(&shape, None, style)?;
    Ok(Contents { tensor, labels: Labels { lines, index: rows.index, ..Labels::default() } })
}

/// The lines above a table, less each two equal rules of stars that have words between them.
fn unframed<'a>(above: &[(usize, &'a str)]) -> impl Iterator<Item = (usize, &'a str)> {
    let is_rule = |at: &usize| above[*at].1.trim().bytes().all(|byte| byte == b'*');
    let rules: Vec<usize> = (0..above.len()).filter(is_rule).collect();
    let is_frame =
        |&&[top, bottom]: &&[usize; 2]| top + 1 < bottom && above[top].1 == above[bottom].1;
    let frames: Vec<usize> =
        rules.as_chunks().0.iter().filter(is_frame).flatten().copied().collect();
    above.iter().enumerate().filter(move |(at, _)| !frames.contains(at)).map(|(_, line)| *line)
}

fn lines_from_the_end(text: &str) -> impl Iterator<Item = &str> {
    let starts = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).rev().map(|at| at + 1);
    starts
        .chain([0])
        .scan(text.len() + 1, |next, start| Some(&text[start..std::mem::replace(next, start) - 1]))
}

/// Whether a cell holds numbers with spaces between them, which shows that spaces separate.
fn is_several_numbers(cell: &str) -> bool {
    cell.contains(' ') && cell.split_whitespace().take(SAMPLE).all(is_number) && !is_number(cell)
}

/// Whether a line holds numbers and nothing else, however they are separated.
fn is_data(line: &str, delimiter: u8, skipped: usize) -> bool {
    let line = without_comment(line);
    let parts = cells(line, delimiter)
        .skip(skipped)
        .flat_map(|cell| cell.split([' ', '\t', ',', ';', '"']));
    let mut parts = parts.filter(|part| !part.is_empty()).take(SAMPLE).peekable();
    parts.peek().is_some() && parts.all(is_number)
}

fn has_empty_corner(header: &str, row: &str, delimiter: u8) -> bool {
    let filled = |line| cells(line, delimiter).map(|cell| !cell.is_empty());
    filled(header).take(2).eq([false, true])
        && filled(row).next() == Some(true)
        && filled(header).count() == filled(row).count()
}

/// Whether a line counts its columns from zero, with or without an empty corner before them.
fn is_numbered_header(line: &str, delimiter: u8, corner: bool) -> bool {
    let mut cells = cells(line, delimiter);
    let mut count = 0;
    let counts = |cell: &str| {
        count += 1;
        cell == (count - 1).to_string()
    };
    delimiter != BLANKS
        && (!corner || cells.next() == Some(""))
        && cells.all(counts)
        && count >= 2 - usize::from(corner)
}

/// Fails unless a line above the table is plainly a title or a header, not a damaged row.
fn check_title(line: &str, width: usize, dialect: Dialect) -> Result<()> {
    const MISSING: [&str; 5] = ["na", "n/a", "null", "none", "<na>"];
    if line == LONE_EMPTY_CELL {
        return Err(empty_cell());
    }
    if line.trim().strip_suffix('*').is_some_and(|factor| is_number(factor.trim())) {
        return Err(error!("`{}` scales the numbers below it", excerpt(line))
            .help("print them in full, or save them to a file"));
    }
    let cells: Vec<&str> = cells(line, dialect.delimiter)
        .skip(dialect.skipped)
        .filter(|cell| !cell.is_empty())
        .collect();
    let is_missing = |cell: &str| {
        scan::is_overflow(cell)
            || cell.starts_with('#') && cell.len() > 1
            || MISSING.contains(&cell.to_lowercase().as_str())
    };
    let starts_as_number =
        |cell: &str| cell.trim_start_matches(['+', '-', '.', '(']).starts_with(char::is_numeric);
    let is_word = |cell: &str| {
        !is_number(cell)
            && !is_missing(cell)
            && (!starts_as_number(cell) || cell.contains(' ') && cell.contains(char::is_alphabetic))
    };
    let words = cells.iter().filter(|cell| is_word(cell)).count();
    let numbers: Vec<_> = cells
        .iter()
        .filter_map(|cell| scan::field(&scan::plain(cell, dialect.style.mark), dialect.style).ok())
        .collect();
    let whole = numbers.iter().all(|number| number.form == form::INTEGER);
    let title = match numbers.len() {
        _ if words == 0 => cells.is_empty(),
        0 => true,
        // `energy= 1.25` states a value, and `step 1 energy 1.25` labels each of its own.
        count if line.contains('=') || words >= count && line.contains(':') => true,
        count if cells.len() == width => whole && words > count,
        count => count < width || words >= count,
    };
    if title {
        return Ok(());
    }
    let fault = cells
        .iter()
        .find_map(|cell| scan::field(&scan::plain(cell, dialect.style.mark), dialect.style).err());
    let fault = fault.unwrap_or_else(|| error!("it is neither a title nor a row of the table"));
    Err(if fault.help.is_some() {
        fault
    } else {
        fault.help("pass over a title with --skip-rows N, and labels with --skip-columns N; to compare logs, \
             give --log")
    })
}

/// Fails if the first row lacks a value between two others or under a heading. Tabs may be doubled
/// for alignment.
fn check_gaps(row: &[bool], header: Option<Vec<bool>>, delimiter: u8) -> Result<()> {
    let named = header.filter(|header| header.len() == row.len());
    let missing = match named {
        Some(header) => header.iter().zip(row).any(|(&named, &filled)| named && !filled),
        None => delimiter != b'\t' && row.chunk_by(|a, b| a == b).filter(|run| run[0]).count() > 1,
    };
    if missing { Err(empty_cell()) } else { Ok(()) }
}

/// Fails if the first and last rows start or end with an empty cell, which is how a CSV writer
/// gives a column of NaN. No such writer pads with blanks, and bars and tabs often frame a row.
fn check_edges(row: &[bool], [first, last]: [&str; 2], delimiter: u8) -> Result<()> {
    let mark = char::from(delimiter);
    let edge = match row {
        _ if !matches!(mark, ',' | ';') || first.contains([' ', '\t']) => return Ok(()),
        [.., false] if last.ends_with(mark) => "ends",
        [false, ..] => "starts",
        _ => return Ok(()),
    };
    Err(error!("each row {edge} with `{mark}`, which could mark a column of missing values")
        .help("give --skip-empty-columns if it does not, or else write `nan` in each cell"))
}

/// Explains why no line was a row of numbers, from the first that has any.
fn no_rows(
    text: &str,
    lines: &[(usize, &str)],
    delimiter: u8,
    options: &ReadOptions,
) -> crate::error::Error {
    let skipped = options.skip_columns.unwrap_or(0);
    let mixed =
        lines.iter().find(|(_, line)| cells(line, delimiter).any(is_number)).or(lines.last());
    let fault = mixed.and_then(|&(at, line)| {
        let mut cells = cells(line, delimiter)
            .skip(skipped)
            .filter(|cell| !cell.is_empty() && !is_number(cell));
        Some((at, scan::field(cells.next()?, style(options)).err()?))
    });
    match fault {
        Some((at, fault)) if fault.help.is_some() => at_line(text, at, fault),
        Some((at, fault)) => at_line(text, at, fault).help(
            "pass over text with --skip-columns N or --skip-rows N; to compare logs, give --log",
        ),
        None => error!("it holds no numbers"),
    }
}

/// The delimiter and the decimal mark. `guess` is the separator that the last row holds.
fn marks(body: &str, guess: u8, header: Option<&str>, options: &ReadOptions) -> Result<(u8, u8)> {
    let rows = || content_lines(body, 0).map(|(_, line)| without_comment(line));
    let holds = |byte: u8| {
        memchr::memchr(byte, body.as_bytes()).is_some()
            && rows().any(|row| row.as_bytes().contains(&byte))
    };
    let first = rows().next().unwrap_or_default();
    let given = options.decimal.map(|mark| if mark == DecimalMark::Comma { b',' } else { b'.' });
    // Tabs may only indent, or pad after commas; and semicolons may only end the rows.
    let guess = match guess {
        b'\t' if first.contains(",\t") || first.contains("\t,") => b',',
        b'\t' if cells(first, b'\t').take(SAMPLE).any(is_several_numbers) => BLANKS,
        _ => guess,
    };
    if !holds(b',') {
        return Ok((guess, b'.'));
    }
    let unquoted_comma = |row: &str| cells(row, b',').nth(1).is_some();
    let commas_separate = (guess == b',' || guess == BLANKS) && rows().any(unquoted_comma) && {
        let spaced =
            rows().take(SAMPLE).any(|row| cells(row, b',').take(SAMPLE).any(is_several_numbers));
        let could_be_decimal = |row: &str| decimal::whole(row.trim(), b',').is_some();
        match given {
            _ if spaced && !first.contains(", ") => false,
            _ if holds(b'.') && given != Some(b',') || !rows().all(could_be_decimal) => true,
            Some(mark) => mark == b'.',
            None if header.is_some_and(unquoted_comma) => true,
            None if rows().any(|row| {
                row.split(',').nth(1).is_some_and(|after| after.len() > 1 && after.starts_with('0'))
            }) =>
            {
                false
            }
            None => {
                let example = excerpt(rows().find(|row| row.contains(',')).unwrap_or(first));
                return Err(error!(
                    "`{example}` could be two integers or one number with a decimal comma"
                )
                .help("give --decimal point for two columns, or --decimal comma for one"));
            }
        }
    };
    let delimiter = match guess {
        _ if commas_separate => b',',
        b',' => BLANKS,
        _ => guess,
    };
    if delimiter == b',' && !holds(b'"') {
        return Ok((b',', b'.'));
    }
    let mark = match given {
        Some(mark) if !holds(b'.') || mark == b'.' => mark,
        _ => decimal_mark(rows().flat_map(|row| cells(row, delimiter)), delimiter, given)?,
    };
    Ok((delimiter, mark))
}

/// The mark of the first cell in which it cannot be a separator of thousands.
fn decimal_mark<'a>(
    cells: impl Iterator<Item = &'a str>,
    delimiter: u8,
    given: Option<u8>,
) -> Result<u8> {
    let mut doubtful = None;
    for cell in cells {
        let Some(at) = cell.rfind(['.', ',']) else { continue };
        let mark = cell.as_bytes()[at];
        match scan::is_grouped(cell, |c| c == char::from(mark)) {
            false => return Ok(mark),
            true if cell[..at].contains(char::from(mark)) => return Ok(b'.' + b',' - mark),
            true if mark == b',' => doubtful = doubtful.or(Some(cell)),
            true => {}
        }
    }
    match (doubtful, given) {
        (None, _) => Ok(b'.'),
        (_, Some(mark)) => Ok(mark),
        // Spreadsheets separate with semicolons only where the comma is the decimal mark.
        _ if delimiter == b';' => Ok(b','),
        (Some(cell), None) => Err(error!(
            "the comma in `{}` could be a decimal mark or separate thousands",
            excerpt(cell)
        )
        .help("give --decimal comma or --decimal point")),
    }
}
