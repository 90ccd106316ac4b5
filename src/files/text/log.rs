//! Logs: lines of words with numbers among them.

use std::ops::Range;

use regex_lite::Regex;

use crate::error::Result;
use crate::files::options::ReadFlag;
use crate::files::{DecimalMark, ReadOptions, room};
use crate::number::Format;
use crate::tensor::Tensor;

use super::pieces::{self, Gather};
use super::scan::{self, EXACTLY, Number, form};
use super::{decimal, decode, line_starts};

/// Stands for a number among the words. No UTF-8 has this byte.
const NUMBER: u8 = 0xff;

/// A text, taken apart into words and numbers. Blank and ignored lines are not among its lines.
pub struct Log<'a> {
    text: std::borrow::Cow<'a, str>,
    parts: LogParts<'a>,
}

/// Where a line starts in the text, and where its words and its numbers end.
#[derive(Clone, Copy, Default)]
struct LogLine {
    start: usize,
    words: usize,
    numbers: usize,
}

#[derive(Default)]
struct LogParts<'a> {
    lines: Vec<LogLine>,
    /// All but the white space, with [`NUMBER`] for each number.
    words: Vec<u8>,
    values: Vec<f64>,
    places: Vec<i16>,
    ignored: usize,
    patterns: &'a [Regex],
    mark: u8,
}

impl<'a> Log<'a> {
    /// Reads a text, less the lines in which a pattern is found.
    pub fn read(bytes: &'a [u8], patterns: &'a [Regex], options: &ReadOptions) -> Result<Self> {
        let text = decode(bytes)?;
        let mark = if options.decimal == Some(DecimalMark::Comma) { b',' } else { b'.' };
        let start = line_starts(&text).nth(options.skip_rows.unwrap_or(0)).unwrap_or(text.len());
        options.apply(&[(ReadFlag::Decimal, true), (ReadFlag::SkipRows, true)]);
        let mut parts = LogParts { patterns, mark, ..LogParts::default() };
        pieces::gather_all(&mut parts, &text, start)?;
        Ok(Self { text, parts })
    }

    /// How many lines there are.
    pub fn lines(&self) -> usize {
        self.parts.lines.len()
    }

    /// How many lines the patterns left out.
    pub fn ignored(&self) -> usize {
        self.parts.ignored
    }

    fn before(&self, line: usize) -> LogLine {
        line.checked_sub(1).map_or(LogLine::default(), |previous| self.parts.lines[previous])
    }

    /// What a line has besides numbers and white space.
    pub fn words(&self, line: usize) -> &[u8] {
        &self.parts.words[self.before(line).words..self.parts.lines[line].words]
    }

    /// The positions of a line's numbers among all.
    pub fn numbers(&self, line: usize) -> Range<usize> {
        self.before(line).numbers..self.parts.lines[line].numbers
    }

    /// The numbers of some lines, in order.
    pub fn tensor(&self, lines: &[usize]) -> Tensor {
        let (mut values, mut places) = (Vec::<f64>::new(), Vec::new());
        for run in lines.chunk_by(|line, next| line + 1 == *next) {
            let range = self.numbers(run[0]).start..self.numbers(run[run.len() - 1]).end;
            values.extend(&self.parts.values[range.clone()]);
            places.extend(&self.parts.places[range]);
        }
        Tensor::from_stored(&[values.len()], Format::F64, values).printed(places)
    }

    /// A line's number in the file, from 1, and its text.
    pub fn line(&self, line: usize) -> (usize, &str) {
        let start = self.parts.lines[line].start;
        let number = line_starts(&self.text).take_while(|&other| other <= start).count();
        (number, self.text[start..pieces::next_line(&self.text, start)].trim())
    }

    /// The words nearest before one number of a line, and that number as it is written.
    pub fn labelled(&self, line: usize, position: usize) -> (&str, &str) {
        let (text, mut label, mut all, mut end) = (self.line(line).1, "", Vec::new(), 0);
        for_each_number(text, self.parts.mark, |_, span| {
            let before = text[end..span.start]
                .trim_matches(|c: char| c.is_whitespace() || "=:,;|".contains(c));
            label = if before.contains(char::is_alphabetic) { before } else { label };
            end = span.end;
            all.push((label, &text[span]));
        });
        all[position]
    }
}

impl Gather for LogParts<'_> {
    fn fresh(&self) -> Self {
        Self { patterns: self.patterns, mark: self.mark, ..Self::default() }
    }

    fn gather(&mut self, text: &str, lines: Range<usize>) -> Result<()> {
        // A line or a number takes at least two bytes of text.
        let most = lines.len() / 2 + 1;
        room::reserve(&mut self.values, most, size_of::<f64>() + size_of::<i16>())?;
        room::reserve(&mut self.lines, most, size_of::<LogLine>())?;
        let mut next = lines.start;
        while next < lines.end {
            let start = next;
            next = pieces::next_line(text, start);
            let line = text[start..next].trim_end_matches(['\n', '\r']);
            if line.trim_ascii().is_empty() {
                continue;
            }
            if self.patterns.iter().any(|pattern| pattern.is_match(line)) {
                self.ignored += 1;
                continue;
            }
            let inked = |part: Range<usize>| {
                line.as_bytes()[part].iter().filter(|byte| !byte.is_ascii_whitespace())
            };
            let mut end = 0;
            for_each_number(line, self.mark, |number, span| {
                self.words.extend(inked(end..span.start));
                self.words.push(NUMBER);
                self.values.push(number.value);
                self.places.push(if number.form == form::INTEGER { EXACTLY } else { number.place });
                end = span.end;
            });
            self.words.extend(inked(end..line.len()));
            self.lines.push(LogLine { start, words: self.words.len(), numbers: self.values.len() });
        }
        Ok(())
    }

    fn append(&mut self, later: &mut Self) -> Result<()> {
        for line in &mut later.lines {
            (line.words, line.numbers) =
                (line.words + self.words.len(), line.numbers + self.values.len());
        }
        self.ignored += std::mem::take(&mut later.ignored);
        room::append(&mut self.lines, &mut later.lines)?;
        room::append(&mut self.words, &mut later.words)?;
        room::append(&mut self.places, &mut later.places)?;
        room::append(&mut self.values, &mut later.values)
    }
}

/// Finds the numbers of a line. The digits of a name, as in `H2O`, are none.
fn for_each_number(line: &str, mark: u8, mut visit: impl FnMut(Number, Range<usize>)) {
    let bytes = line.as_bytes();
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let could_start = matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'n' | b'N' | b'i' | b'I');
        if (could_start || byte == mark)
            && let Some((number, length)) = leading(&line[at..], mark)
        {
            visit(number, at..at + length);
            at += length;
            continue;
        }
        at += bytes[at..].iter().take_while(|byte| is_name(byte)).count().max(1);
    }
}

/// The number that starts some text, and its length.
fn leading(text: &str, mark: u8) -> Option<(Number, usize)> {
    /// An f64 holds every integer of this many digits, but not every checksum.
    const HELD: u8 = 15;
    let sign = usize::from(text.starts_with(['+', '-']));
    let unsigned = &text.as_bytes()[sign..];
    if unsigned.first()?.is_ascii_alphabetic() {
        let length =
            unsigned.iter().take_while(|&&c| c.is_ascii_alphanumeric() || c == b'_').count();
        let word = Some(&text[..sign + length]).filter(|_| matches!(length, 3 | 8))?;
        return Some((scan::word(word)?, word.len()));
    }
    let (number, length) = decimal::first(text, mark)?;
    if number.form == form::INTEGER {
        // A padded integer is a name, a time or, after a decimal comma, a fraction.
        let is_padded = unsigned[0] == b'0' && length > sign + 1;
        return (number.digits <= HELD && !is_padded).then_some((number, length));
    }
    // Fortran drops the letter of a three-digit exponent: 0.1234-100.
    match &text.as_bytes()[length..] {
        [b'+' | b'-', b'1'..=b'3', b'0'..=b'9', b'0'..=b'9', rest @ ..]
            if !rest.first().is_some_and(|&next| next.is_ascii_digit() || next == mark) =>
        {
            let whole = decimal::whole(&scan::plain(&text[..length + 4], mark), mark);
            Some(whole.map_or((number, length), |whole| (whole, length + 4)))
        }
        _ => Some((number, length)),
    }
}
