//! Pasted printouts: `tensor([...])`, `array([...])`, NumPy's form with no commas, and plain lists.

use fearless_simd::Simd;

use crate::error::{Error, Result};
use crate::files::options::ReadFlag;
use crate::files::{Contents, Labels, ReadOptions, excerpt, named_type};
use crate::tensor::{Dtype, Tensor, long_axes, shape_text};
use crate::{bail, error, vectorized};

use super::numbers::Numbers;
use super::queue::{Queue, plain_end};
use super::{at_line, content_lines, decimal, labels, scan, style};

/// How much text may come before a printout: prompts, labels, the lines of a log.
const MAX_PREAMBLE: usize = 1 << 14;

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

/// Whether a name before a round bracket is that of an array or of a NumPy scalar.
fn is_wrapper(name: &str) -> bool {
    let (module, last) = name.rsplit_once('.').unwrap_or(("", name));
    ["tensor", "array", "devicearray", "matrix", "parameter"]
        .iter()
        .any(|known| last.eq_ignore_ascii_case(known))
        || (matches!(module, "np" | "numpy") && named_type(last).is_ok())
}

/// Whether a value, or the end of an empty list, comes next after any opening brackets.
fn leads_to_value(rest: &str) -> bool {
    let rest = rest[..rest.floor_char_boundary(1024)]
        .trim_start_matches(|c: char| c == '[' || c.is_whitespace());
    let token = &rest
        [..rest.find(|c: char| c.is_whitespace() || ",[]()=".contains(c)).unwrap_or(rest.len())];
    token.trim_start_matches(['+', '-', '\u{2212}', '.']).starts_with(|c: char| c.is_ascii_digit())
        || scan::word(scan::bare(token)).is_some()
        || token.ends_with("indices")
        || rest.starts_with(']')
}

/// Where the first printout from `from` on starts. One with a name outranks a bare list, which may
/// be a shape or a time in a log.
pub fn find(text: &str, from: usize) -> Option<usize> {
    find_before(text, from, text.floor_char_boundary(from + MAX_PREAMBLE))
}

fn find_before(text: &str, from: usize, end: usize) -> Option<usize> {
    let lines = content_lines(&text[..end], from)
        .filter(|(_, line)| !line.starts_with(">>>") && !line.starts_with("In ["));
    let mut bare_list = None;
    for (start, line) in lines {
        for (at, bracket) in line.match_indices(['(', '[']) {
            let (before, after) = (&line[..at], &text[start + at + 1..]);
            // What follows a long run of brackets was looked at from its start.
            if bracket == "[" && before.ends_with("[[") {
                continue;
            }
            let name = before.trim_end_matches(is_name);
            if bracket == "(" && is_wrapper(&before[name.len()..]) && leads_to_value(after) {
                return Some(start + name.trim_end_matches('[').len());
            }
            let subscript =
                before.ends_with(|c| is_name(c) || "])".contains(c)) || before.ends_with("Size(");
            if bracket == "[" && bare_list.is_none() && !subscript && leads_to_value(after) {
                bare_list = Some(start + at);
            }
        }
    }
    bare_list
}

/// Reads the printout at `start`. The text before `from` is to be skipped.
pub fn read(text: &str, from: usize, start: usize, options: &ReadOptions) -> Result<Contents> {
    let mut queue = Queue::new(text, style(options), Numbers::for_text(text.len() - start)?);
    let mut reader = PrintoutReader { text, at: start, ..PrintoutReader::default() };
    let laid_out = vectorized!(simd => reader.run(simd, options, &mut queue));
    let numbers = queue.finish()?;
    laid_out.map_err(|error| at_line(text, reader.at, error))?;
    let starts_with_number =
        |line: &str| decimal::first(line.trim_start_matches([' ', '\t', ',']), b'.').is_some();
    let stray = content_lines(text, reader.at)
        .find(|(_, line)| starts_with_number(line) || line.starts_with(']'));
    let earlier = content_lines(&text[..start], 0).find(|(_, line)| {
        line.split([' ', ',']).all(|part| part.is_empty() || part.parse::<f64>().is_ok())
    });
    if let Some(at) = find_before(text, reader.at, text.len())
        .or(stray.or(earlier.filter(|_| options.skip_rows.is_none())).map(|line| line.0))
    {
        return Err(at_line(
            text,
            at,
            error!("there are more numbers outside the printout").help("keep one tensor in a file"),
        ));
    }
    let mut shape: Vec<usize> = reader.lengths.iter().flatten().copied().collect();
    match reader.declared {
        Some(declared) if numbers.len() == 0 && Tensor::checked_len(&declared)? == 0 => {
            shape = declared
        }
        Some(declared) if declared != shape && !reader.elided && reader.wrappers == 1 => {
            bail!(
                "it says its shape is {}, but shows {}",
                shape_text(&declared),
                shape_text(&shape)
            );
        }
        _ => {}
    }
    let named = reader.dtypes.first().copied().filter(|first| {
        reader.dtypes.len() == reader.wrappers && reader.dtypes.iter().all(|other| other == first)
    });
    let is_list = long_axes(&shape).len() <= 1;
    let fits = |wanted: &&Vec<usize>| {
        **wanted == shape || is_list && Tensor::checked_len(wanted) == Ok(numbers.len())
    };
    let wanted = options.shape.as_ref().filter(fits);
    options.apply(&[
        (ReadFlag::Shape, wanted.is_some()),
        (ReadFlag::StoredAs, numbers.has_bit_patterns()),
        (ReadFlag::SkipRows, from <= start),
        (ReadFlag::ShownOnly, true),
    ]);
    let lines = labels::lines(text, [from.min(start)..start, reader.at..text.len()], b'.');
    let tensor = numbers.into_tensor(wanted.unwrap_or(&shape), named, style(options))?;
    Ok(Contents { tensor, labels: Labels { lines, ..Labels::default() } })
}

#[derive(Default)]
struct PrintoutReader<'a> {
    text: &'a str,
    at: usize,
    /// The closing brackets that are awaited.
    awaited: Vec<u8>,
    /// The items so far in each open list.
    counts: Vec<usize>,
    /// The length of the lists at each depth, once one has closed.
    lengths: Vec<Option<usize>>,
    /// The depth of the numbers, once one has been seen.
    rank: Option<usize>,
    wrappers: usize,
    dtypes: Vec<Dtype>,
    declared: Option<Vec<usize>>,
    elided: bool,
}

impl PrintoutReader<'_> {
    #[inline(always)]
    fn run<S: Simd>(&mut self, simd: S, options: &ReadOptions, queue: &mut Queue) -> Result<()> {
        let bytes = self.text.as_bytes();
        let ends = |byte: u8| matches!(byte, b',' | b']' | b')') || byte.is_ascii_whitespace();
        let mut comma_allowed = false;
        loop {
            let Some(&byte) = bytes.get(self.at) else {
                bail!("truncated: the printout ends before its brackets close")
            };
            match byte {
                _ if byte.is_ascii_whitespace() => self.at += 1,
                b',' if !std::mem::take(&mut comma_allowed) => {
                    bail!("a value is missing before a comma")
                }
                b',' => self.at += 1,
                b'[' => {
                    self.open(b']')?;
                    comma_allowed = false;
                }
                b']' | b')' => {
                    self.close(byte)?;
                    if self.awaited.is_empty() {
                        return self.check_count(queue.len());
                    }
                    comma_allowed = true;
                }
                _ => {
                    let plain = plain_end(simd, bytes, self.at, *b",[]=");
                    match plain.filter(|&end| byte != b'.' && ends(bytes[end])) {
                        Some(end) => self.number(end, queue)?,
                        None => self.other_token(options, queue)?,
                    }
                    comma_allowed = true;
                }
            }
        }
    }

    fn open(&mut self, closer: u8) -> Result<()> {
        if self.counts.len() >= Tensor::MAX_AXES || self.awaited.len() >= 2 * Tensor::MAX_AXES {
            bail!("its brackets nest past the limit of {}", Tensor::MAX_AXES);
        }
        if closer == b']' {
            if self.rank == Some(self.counts.len()) {
                return Err(uneven_depth());
            }
            self.counts.last_mut().into_iter().for_each(|count| *count += 1);
            self.counts.push(0);
            self.lengths.resize(self.lengths.len().max(self.counts.len()), None);
        }
        self.awaited.push(closer);
        self.at += 1;
        Ok(())
    }

    fn close(&mut self, closer: u8) -> Result<()> {
        if self.awaited.pop() != Some(closer) {
            bail!("`{}` closes nothing", char::from(closer));
        }
        if let Some(count) = self.counts.pop_if(|_| closer == b']') {
            let first = *self.lengths[self.counts.len()].get_or_insert(count);
            if count != first {
                bail!("a list has {count} items, where the first like it has {first}");
            }
        }
        self.at += 1;
        Ok(())
    }

    /// A wrapper holds one thing, so the count of numbers always fits the lists around them.
    fn check_count(&self, count: usize) -> Result<()> {
        let expected: usize = self.lengths.iter().flatten().product();
        if expected != count {
            bail!("its brackets make room for {expected} numbers, but it has {count}");
        }
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, end: usize, queue: &mut Queue) -> Result<()> {
        queue.push(self.at..end);
        if self.counts.len() != self.lengths.len() {
            return Err(uneven_depth());
        }
        self.rank = Some(self.counts.len());
        self.counts.last_mut().into_iter().for_each(|count| *count += 1);
        self.at = end;
        Ok(())
    }

    /// Reads a wrapper's name, a keyword, an ellipsis, or a number that is no plain decimal.
    #[inline(never)]
    fn other_token(&mut self, options: &ReadOptions, queue: &mut Queue) -> Result<()> {
        let rest = &self.text[self.at..];
        let length =
            rest.find(|c: char| c.is_whitespace() || ",[]()=".contains(c)).unwrap_or(rest.len());
        let (token, next) = (&rest[..length], rest[length..].chars().next().unwrap_or(' '));
        match (token, next) {
            ("", space) if space.is_whitespace() => self.at += space.len_utf8(),
            ("", other) => bail!("`{other}` is out of place"),
            ("..." | "…", _) if options.shown_only => {
                (self.elided, self.at) = (true, self.at + length)
            }
            ("..." | "…", _) => {
                return Err(error!(
                    "the printout is elided: `...` stands for values that were left out"
                )
                .help(
                    "give --shown-only to read those shown, or use \
                     set_printoptions(threshold=sys.maxsize)",
                ));
            }
            (_, '(') if is_wrapper(token) => {
                self.dtypes
                    .extend(token.rsplit_once('.').and_then(|(_, name)| named_type(name).ok()));
                (self.wrappers, self.at) = (self.wrappers + 1, self.at + length);
                self.open(b')')?;
            }
            (_, '=') if token.ends_with("indices") => {
                return Err(error!("it is the printout of a sparse tensor")
                    .help("save the tensor, or print its .to_dense()"));
            }
            (_, '=') if self.awaited.last() == Some(&b')') => self.keyword(token)?,
            _ => self.number(self.at + length, queue)?,
        }
        Ok(())
    }

    /// Reads `device='cuda:0'` and the like, keeping the type and the shape.
    fn keyword(&mut self, key: &str) -> Result<()> {
        let rest = &self.text[self.at + key.len() + 1..];
        let mut depth = 0usize;
        let ends = |c: char| {
            let outside = depth == 0 && ",)".contains(c);
            depth = (depth + usize::from("([<".contains(c)))
                .saturating_sub(usize::from(")]>".contains(c)));
            outside
        };
        let value = &rest[..rest.find(ends).unwrap_or(rest.len())];
        self.at += key.len() + 1 + value.len();
        match key {
            "dtype" => self.dtypes.extend(
                value.rsplit('.').next().and_then(|name| named_type(scan::bare(name)).ok()),
            ),
            "shape" | "size" => {
                let lengths = value
                    .trim()
                    .trim_matches(['(', ')', '[', ']'])
                    .split_terminator(',')
                    .map(|length| length.trim().parse().ok());
                self.declared = Some(
                    lengths
                        .collect::<Option<_>>()
                        .ok_or_else(|| error!("`{}` is not a shape", excerpt(value)))?,
                );
            }
            _ => {}
        }
        Ok(())
    }
}

fn uneven_depth() -> Error {
    error!("its numbers are not all inside the same number of brackets")
}
