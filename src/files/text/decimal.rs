//! Reads a decimal: the nearest f64, and how finely it was printed.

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
pub fn nearest(digits: u64, power: i64) -> Option<f64> {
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

#[cold]
fn nearest_slowly(digits: &[u8], power: i64) -> Option<f64> {
    let digits: String =
        digits.iter().filter(|byte| byte.is_ascii_digit()).map(|&byte| char::from(byte)).collect();
    format!("{digits}e{power}").parse().ok().filter(|size: &f64| size.is_finite())
}

/// The most decimal digits that always fit 64 bits.
pub const HELD_DIGITS: u32 = 19;

/// How a decimal is written, apart from its value.
pub struct Spelling {
    pub has_point: bool,
    pub has_exponent: bool,
    /// Whether the last digit before any exponent is a zero.
    pub ends_in_zero: bool,
    /// The digits after the point.
    pub decimals: u32,
    /// The digits from the first that is not zero.
    pub digits: u32,
    /// The power of ten of the last digit.
    pub power: i32,
}

impl Spelling {
    #[inline(always)]
    pub fn form(&self) -> u8 {
        let whole = if self.has_exponent { form::DECIMAL } else { form::INTEGER };
        let whole = if self.has_point { form::BARE_POINT } else { whole };
        let is_padded = (self.decimals > 1) & self.ends_in_zero;
        let fraction = if is_padded { form::PADDED } else { form::DECIMAL };
        if self.decimals == 0 { whole } else { fraction }
    }

    #[inline(always)]
    pub fn place(&self) -> i16 {
        // Scientific notation shows no other number as zero.
        if (self.digits == 0) & self.has_exponent { EXACTLY } else { self.power as i16 }
    }
}

/// The decimal that starts `text`, with `mark` as its point, and its length.
/// Its exponent may be written with Fortran's `D`. One that overflows f64 is not read.
pub fn first(text: &str, mark: u8) -> Option<(Number, usize)> {
    let peek = |at: usize| text.as_bytes().get(at).copied().unwrap_or(0);
    let after_sign = |at: usize| at + usize::from(matches!(peek(at), b'-' | b'+'));
    let first = after_sign(0);
    let (mut last, mut point, mut digits, mut leading) = (first, None, 0i64, 0);
    loop {
        match peek(last) {
            digit @ b'0'..=b'9' => {
                if digits < HELD_DIGITS.into() {
                    leading = leading * 10 + u64::from(digit - b'0');
                }
                digits += i64::from(leading > 0);
            }
            byte if byte == mark && point.is_none() => point = Some(last),
            _ => break,
        }
        last += 1;
    }
    if last - first == usize::from(point.is_some()) {
        return None;
    }
    let (mut end, mut exponent) = (last, 0);
    if matches!(peek(last), b'e' | b'E' | b'd' | b'D') {
        end = Some(after_sign(last + 1)).filter(|&at| peek(at).is_ascii_digit())?;
        while peek(end).is_ascii_digit() {
            exponent = (exponent * 10 + i64::from(peek(end) - b'0')).min(1 << 50);
            end += 1;
        }
        exponent = if peek(last + 1) == b'-' { -exponent } else { exponent };
    }
    let decimals = point.map_or(0, |point| last - point - 1) as i64;
    let power = exponent - decimals;
    let quickly = match digits - i64::from(HELD_DIGITS) {
        ..=0 => nearest(leading, power),
        // The digits that were dropped put the number between these two.
        dropped => nearest(leading, power + dropped)
            .filter(|&below| nearest(leading + 1, power + dropped) == Some(below)),
    };
    let size = quickly.or_else(|| nearest_slowly(&text.as_bytes()[first..last], power))?;
    let spelling = Spelling {
        has_point: point.is_some(),
        has_exponent: end > last,
        ends_in_zero: peek(last - 1) == b'0',
        decimals: decimals.min(255) as u32,
        digits: digits.min(255) as u32,
        power: power.clamp(-9999, 9999) as i32,
    };
    let value = f64::from_bits(size.to_bits() | u64::from(peek(0) == b'-') << 63);
    let (place, digits, form) = (spelling.place(), spelling.digits as u8, spelling.form());
    Some((Number { value, place, digits, form }, end))
}

/// The decimal that is all of `text`.
pub fn whole(text: &str, mark: u8) -> Option<Number> {
    first(text, mark).filter(|found| found.1 == text.len()).map(|found| found.0)
}
