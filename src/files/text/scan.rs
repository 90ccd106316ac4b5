//! Reads one printed number: its value, and how finely it was printed.

use crate::error::{Error, Result};
use crate::files::{complex_refusal, excerpt};
use crate::number::{Format, parse};
use crate::{bail, error};

/// How a number was written. Each is a bit, so that a file's forms can be gathered in one byte.
pub mod form {
    /// Digits alone.
    pub const INTEGER: u8 = 1;
    /// A point with no digits after it, as NumPy prints a whole number.
    pub const BARE_POINT: u8 = 2;
    /// Decimals that end in a zero, which shows that the writer does not drop them.
    pub const PADDED: u8 = 4;
    /// Any other decimal.
    pub const DECIMAL: u8 = 8;
    /// A hex float, a NaN or an infinity.
    pub const EXACT: u8 = 16;
    pub const BOOLEAN: u8 = 32;
    pub const BIT_PATTERN: u8 = 64;
}

#[derive(Debug, Clone, Copy)]
pub struct Number {
    pub value: f64,
    /// The power of ten of the last digit, or [`EXACTLY`].
    pub place: i16,
    /// Digits from the first that is not zero to the last.
    pub digits: u8,
    pub form: u8,
}

pub const EXACTLY: i16 = crate::tensor::Tensor::PRINTED_EXACTLY;

const LOWEST_POWER: i64 = -290;
const HIGHEST_POWER: i64 = 280;

/// Each power of ten as its leading 64 bits, rounded down, and the binary exponent of the first.
static POWERS_OF_TEN: [(u64, i16); (HIGHEST_POWER - LOWEST_POWER + 1) as usize] = {
    let mut table = [(0, 0); _];
    let mut direction = -1;
    while direction <= 1 {
        // Working to 124 bits keeps the error of all steps far below the 64 that are kept.
        let (mut power, mut significand, mut exponent) = (0, 1u128 << 123, 0);
        while power >= LOWEST_POWER && power <= HIGHEST_POWER {
            table[(power - LOWEST_POWER) as usize] = ((significand >> 60) as u64, exponent);
            (significand, exponent) = if direction > 0 {
                (significand * 10, exponent)
            } else {
                ((significand << 4) / 10, exponent - 4)
            };
            let excess = 4 - significand.leading_zeros();
            (significand, exponent) = (significand >> excess, exponent + excess as i16);
            power += direction;
        }
        direction += 2;
    }
    table
};

/// The f64 nearest to `digits` times 10^`power`, unless that is too near a tie to tell this way.
#[inline(always)]
fn nearest(digits: u64, power: i64) -> Option<f64> {
    if digits == 0 {
        return Some(0.0);
    }
    let &(factor, exponent) = POWERS_OF_TEN.get(usize::try_from(power - LOWEST_POWER).ok()?)?;
    let shift = digits.leading_zeros();
    // The true product exceeds `high` by less than three units, so by less than six after shifting.
    let high = ((u128::from(digits << shift) * u128::from(factor)) >> 64) as u64;
    let short = high.leading_zeros();
    let high = high << short;
    if (0x400 - 6..=0x400).contains(&(high & 0x7ff)) {
        return None;
    }
    let field = i64::from(exponent) + 64 - i64::from(shift + short) + 1022;
    Some(f64::from_bits(((field as u64) << 52) + (high >> 11) + (high >> 10 & 1)))
}

/// The powers of ten that fit 64 bits.
static SCALES: [u64; 20] = {
    let (mut table, mut power) = ([1; 20], 1);
    while power < table.len() {
        table[power] = 10 * table[power - 1];
        power += 1;
    }
    table
};

/// The decimal digits of `number`, from its binary ones. Zero has none.
#[inline(always)]
fn count_digits(number: u64) -> usize {
    // 1233 / 4096 is just under log10(2).
    let at_least = ((64 - number.leading_zeros() as usize) * 1233) >> 12;
    at_least + usize::from(number >= SCALES[at_least])
}

/// Appends the digits from `at` on to `sum`, which may wrap, and gives the position after them.
#[inline(always)]
fn append_digits(text: &[u8], mut at: usize, sum: &mut u64) -> usize {
    const ONES: u64 = 0x0101_0101_0101_0101;

    while let Some(&eight) = text[at..].first_chunk() {
        let word = u64::from_le_bytes(eight) ^ (0x30 * ONES);
        let count = (((word.wrapping_add(0x76 * ONES) | word) & (0x80 * ONES)).trailing_zeros() / 8)
            as usize;
        // Neighbouring digits merge into pairs, then fours, then all eight.
        let word = word.unbounded_shl(64 - 8 * count as u32);
        let word = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
        let word = (word * 100 + (word >> 16)) & 0x0000_ffff_0000_ffff;
        let word = (word & 0xffff) * 10_000 + (word >> 32);
        *sum = sum.wrapping_mul(SCALES[count]).wrapping_add(word);
        at += count;
        if count < 8 {
            return at;
        }
    }
    while let Some(digit @ b'0'..=b'9') = text.get(at) {
        *sum = sum.wrapping_mul(10).wrapping_add((digit - b'0').into());
        at += 1;
    }
    at
}

/// The decimal that starts at `start`, with `mark` as its point, and the position after it.
/// Its exponent may be written with Fortran's `D`. One that overflows f64 is not read.
#[inline(always)]
pub fn decimal(text: &[u8], start: usize, mark: u8) -> Option<(Number, usize)> {
    let peek = |at: usize| text.get(at).copied().unwrap_or(0);
    let negative = peek(start) == b'-';
    let first = start + usize::from(negative | (peek(start) == b'+'));
    let mut sum = 0;
    let point = append_digits(text, first, &mut sum);
    let has_point = peek(point) == mark;
    let last = if has_point { append_digits(text, point + 1, &mut sum) } else { point };
    let decimals = last - point - usize::from(has_point);
    let written = point - first + decimals;
    if written == 0 {
        return None;
    }
    let (mut end, mut exponent) = (last, 0);
    if matches!(peek(last) | 0x20, b'e' | b'd') {
        let sign = peek(last + 1);
        end = last + 1 + usize::from(sign == b'-' || sign == b'+');
        if !peek(end).is_ascii_digit() {
            return None;
        }
        while peek(end).is_ascii_digit() {
            exponent = (exponent * 10 + i64::from(peek(end) - b'0')).min(1 << 50);
            end += 1;
        }
        exponent = if sign == b'-' { -exponent } else { exponent };
    }
    let power = exponent - decimals as i64;
    let digits = match written {
        ..=19 => count_digits(sum),
        _ => text[first..last]
            .iter()
            .filter(|&&byte| byte != mark)
            .skip_while(|&&byte| byte == b'0')
            .count(),
    };
    let size = match (digits <= 19).then(|| nearest(sum, power)).flatten() {
        Some(size) => size,
        None => nearest_slowly(&text[first..last], power)?,
    };
    let form = match decimals {
        0 if has_point => form::BARE_POINT,
        0 if end == last => form::INTEGER,
        2.. if text[last - 1] == b'0' => form::PADDED,
        _ => form::DECIMAL,
    };
    // Scientific notation shows no other number as zero.
    let place = if digits == 0 && end > last { EXACTLY } else { power.clamp(-9999, 9999) as i16 };
    let value = f64::from_bits(size.to_bits() | u64::from(negative) << 63);
    Some((Number { value, place, digits: digits.min(255) as u8, form }, end))
}

#[cold]
fn nearest_slowly(digits: &[u8], power: i64) -> Option<f64> {
    let digits: String =
        digits.iter().filter(|byte| byte.is_ascii_digit()).map(|&byte| char::from(byte)).collect();
    format!("{digits}e{power}").parse().ok().filter(|size: &f64| size.is_finite())
}

/// How the numbers of a file are written.
#[derive(Debug, Clone, Copy)]
pub struct Style {
    /// The decimal mark.
    pub mark: u8,
    /// The format of bit patterns.
    pub patterns: Option<Format>,
}

/// A field without the spaces and quotes around it.
pub fn bare(field: &str) -> &str {
    field.trim_matches(|c: char| c.is_whitespace() || "\"'\u{feff}\u{200b}".contains(c))
}

/// The words that stand for numbers.
pub fn word(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is = |words: &[&str]| words.iter().any(|word| unsigned.eq_ignore_ascii_case(word));
    let starts = |word: &str| {
        unsigned.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    // Those with `#` or brackets come from Microsoft's C libraries.
    let (size, form) = if is(&["inf", "infinity", "∞"]) || starts("1.#inf") {
        (f64::INFINITY, form::EXACT)
    } else if is(&["nan", "nan(ind)", "nan(snan)"])
        || ["1.#qnan", "1.#snan", "1.#ind"].into_iter().any(starts)
    {
        (f64::NAN, form::EXACT)
    } else if is(&["true", "false"]) && unsigned == text {
        (is(&["true"]).into(), form::BOOLEAN)
    } else {
        return None;
    };
    Some(Number {
        value: if text.starts_with('-') { -size } else { size },
        place: EXACTLY,
        digits: 0,
        form,
    })
}

/// The text of a number with no marks between thousands, and with plain signs and exponents.
pub fn plain(field: &str, mark: u8) -> String {
    let text = bare(field).replace(['\u{2212}', '\u{2013}'], "-");
    let is_separator = |c: char| c != char::from(mark) && ".,'\u{2019} \u{a0}\u{202f}".contains(c);
    let (whole, rest) = text.split_at(text.find(char::from(mark)).unwrap_or(text.len()));
    if is_grouped(whole, is_separator) {
        return whole.replace(is_separator, "") + rest;
    }
    // Fortran drops the letter of a three-digit exponent: 0.1234-100.
    match text.as_bytes() {
        [.., b'0'..=b'9', b'+' | b'-', b'1'..=b'9', b'0'..=b'9', b'0'..=b'9'] if rest.len() > 4 => {
            let (digits, exponent) = text.split_at(text.len() - 4);
            format!("{digits}e{exponent}")
        }
        _ => text,
    }
}

/// Whether `whole` is an integer with separators between its thousands.
pub fn is_grouped(whole: &str, is_separator: impl Fn(char) -> bool) -> bool {
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let Some((first, others)) = whole.trim_start_matches(['+', '-']).split_once(&is_separator)
    else {
        return false;
    };
    (1..=3).contains(&first.len())
        && digits(first)
        && !first.starts_with('0')
        && others.split(&is_separator).all(|group| group.len() == 3 && digits(group))
}

/// Reads a whole field that [`plain`] has tidied.
pub fn field(text: &str, style: Style) -> Result<Number> {
    let exact = |value, form| Ok(Number { value, place: EXACTLY, digits: 0, form });
    if let Some((number, _)) =
        decimal(text.as_bytes(), 0, style.mark).filter(|found| found.1 == text.len())
    {
        return Ok(number);
    }
    if let Some(number) = word(text) {
        return Ok(number);
    }
    if let Some(value) = parse::hex_float(text, Format::F64).filter(|value| value.is_finite()) {
        return exact(value, form::EXACT);
    }
    match (parse::pattern_digits(text), style.patterns) {
        (Some(_), Some(format)) => exact(parse::literal(text, format)?, form::BIT_PATTERN),
        (Some(_), None) => {
            Err(error!("`{}` looks like a bit pattern, of an unknown format", excerpt(text))
                .help("name the format, for example: --stored-as f32"))
        }
        _ if text.parse::<f64>().is_ok_and(f64::is_infinite) => {
            bail!("`{}` is beyond the range of f64", excerpt(text))
        }
        _ if text.replace(',', ".").parse::<f64>().is_ok() => {
            bail!(
                "`{}` does not have the decimal mark `{}` of the other numbers",
                excerpt(text),
                char::from(style.mark)
            )
        }
        _ => Err(not_a_number(text)),
    }
}

fn not_a_number(text: &str) -> Error {
    let body = text.trim_matches(['(', ')']).strip_suffix(['j', 'i']);
    if body.is_some_and(|body| body.ends_with(|c: char| c.is_ascii_digit() || c == '.')) {
        return complex_refusal();
    }
    if text == "..." || text == "…" {
        return error!("`...` stands for values that were left out").help("write every value");
    }
    error!("`{}` is not a number", excerpt(text))
}
