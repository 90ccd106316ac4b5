//! One number: its bits, its neighbours, and what it becomes in other formats.

use serde::Serialize;

use crate::bail;
use crate::error::Result;
use crate::number::print::{self, Printf};
use crate::number::{FloatClass, Format, Real, parse};

/// A number as one format holds it.
#[derive(Debug, Clone, Serialize)]
pub struct Anatomy {
    /// What the user wrote.
    pub input: String,
    /// The value in its format, and how far that is from what was written.
    #[serde(flatten)]
    pub held: RoundedValue,
    /// The sign bit, or 0 where the format has none.
    pub sign: u8,
    /// The exponent field, in binary.
    pub exponent_bits: String,
    /// The fraction field, in binary.
    pub fraction_bits: String,
    /// The power of two that the significand is scaled by, if the value is finite.
    pub exponent: Option<i32>,
    /// The bits read as a signed integer.
    pub as_integer: i64,
    /// Every decimal digit.
    pub exact_decimal: String,
    /// As C's `%a` prints it.
    pub hex_float: String,
    /// The next value of the format toward minus infinity.
    pub below: Option<Real>,
    /// The next value of the format toward infinity.
    pub above: Option<Real>,
    /// The unit in its last place, if it is finite.
    pub ulp: Option<Real>,
    /// What C's `%f` prints.
    pub printf_f: String,
    /// What C's `%g` prints, and `std::cout`.
    pub printf_g: String,
    /// What was written, rounded once to each format.
    pub formats: Vec<RoundedValue>,
}

/// A number rounded to nearest in one format.
#[derive(Debug, Clone, Serialize)]
pub struct RoundedValue {
    /// The format.
    pub format: Format,
    /// The value that it holds.
    pub value: Real,
    /// The stored bits, in hexadecimal.
    pub bits: String,
    /// `zero`, `subnormal`, `normal`, `infinite` or `nan`.
    pub class: &'static str,
    /// Whether rounding changed nothing.
    pub exact: bool,
    /// The change over the size of what was written.
    pub relative_error: Real,
}

/// What was written: the bits of one format, or a number of no format.
#[derive(Clone, Copy)]
enum WrittenValue<'a> {
    Bits(u64, Format),
    Number(&'a str),
}

impl WrittenValue<'_> {
    fn in_format(self, format: Format) -> Result<RoundedValue> {
        let (value, bits, (nearest, rest)) = match self {
            Self::Bits(bits, own) => {
                let value = format.round(own.decode(bits));
                (
                    value,
                    if own == format { bits } else { format.encode(value) },
                    (own.decode(bits), 0.0),
                )
            }
            Self::Number(text) => {
                let value = parse::literal(text, format)?;
                (
                    value,
                    format.encode(value),
                    (parse::literal(text, Format::F64)?, parse::relative_rest(text)),
                )
            }
        };
        let same = value == nearest || (value.is_nan() && nearest.is_nan());
        let change = if same { 0.0 } else { (value - nearest) / nearest };
        let class = match format.class(value) {
            FloatClass::Zero => "zero",
            FloatClass::Subnormal => "subnormal",
            FloatClass::Normal => "normal",
            FloatClass::Infinite => "infinite",
            FloatClass::Nan => "nan",
        };
        let (exact, relative_error) = (same && rest == 0.0, Real((change - rest).abs()));
        Ok(RoundedValue {
            format,
            value: Real(value),
            bits: print::bits(bits, format.bytes()),
            class,
            exact,
            relative_error,
        })
    }
}

impl Anatomy {
    /// Reads `text` in `format`. With none, a bit pattern is read in each format of its size, and a
    /// number in f32, unless it has the range or the digits of an f64.
    pub fn of(text: &str, format: Option<Format>) -> Result<Vec<Self>> {
        let formats = match (format, parse::pattern_digits(text).map(str::len)) {
            (Some(format), _) => vec![format],
            (None, Some(2)) => vec![Format::E4m3, Format::E5m2],
            (None, Some(4)) => vec![Format::F16, Format::Bf16],
            (None, Some(9..)) => vec![Format::F64],
            (None, Some(_)) => vec![Format::F32],
            (None, None) => vec![if needs_f64(parse::literal(text, Format::F64)?) {
                Format::F64
            } else {
                Format::F32
            }],
        };
        formats.into_iter().map(|format| Self::in_format(text, format)).collect()
    }

    fn in_format(text: &str, format: Format) -> Result<Self> {
        let (pattern, x) = (parse::bit_pattern(text, format)?, parse::literal(text, format)?);
        if x.is_nan() && !format.has_nan() {
            bail!("{format} has no NaN");
        }
        let written =
            pattern.map_or(WrittenValue::Number(text), |bits| WrittenValue::Bits(bits, format));
        let bits = pattern.unwrap_or(format.encode(x));
        let (width, exponent_width) = (format.bits(), format.exponent_bits() as usize);
        let binary = format!("{bits:0width$b}");
        let (sign, fields) = binary.split_at(usize::from(format != Format::E8m0));
        let (exponent_bits, fraction_bits) = fields.split_at(exponent_width);
        let printed = |conversion: &str| conversion.parse::<Printf>().map(|printf| printf.print(x));
        // Rounding gives a zero the sign that the format has.
        let neighbour =
            |y: Option<f64>| Some(Real(format.round(y.filter(|&y| y != x && format.holds(y))?)));
        let scale = format.ulp(x) / format.epsilon();
        Ok(Self {
            input: text.into(),
            held: written.in_format(format)?,
            sign: u8::from(sign == "1"),
            exponent_bits: exponent_bits.into(),
            fraction_bits: fraction_bits[..format.precision() as usize - 1].into(),
            exponent: x.is_finite().then_some((scale.to_bits() >> 52) as i32 - 1023),
            as_integer: (bits << (64 - width)) as i64 >> (64 - width),
            exact_decimal: print::exact_decimal(x),
            hex_float: print::hex_float(x),
            below: neighbour(next_above(-x, format).map(|above| -above)),
            above: neighbour(next_above(x, format)),
            ulp: x.is_finite().then_some(Real(format.ulp(x))),
            printf_f: printed("%f")?,
            printf_g: printed("%g")?,
            formats: Format::ALL
                .into_iter()
                .map(|other| written.in_format(other))
                .collect::<Result<_>>()?,
        })
    }
}

/// Whether f32 would lose `x` altogether, or more digits than the nine that print an f32.
fn needs_f64(x: f64) -> bool {
    let single = Format::F32.round(x);
    let long = format!("{x:.8e}").parse() != Ok(x);
    !Format::F32.holds(x) && (long || single == 0.0 || single.is_infinite())
}

fn next_above(x: f64, format: Format) -> Option<f64> {
    let next = match x {
        f64::INFINITY => return None,
        f64::NEG_INFINITY => -format.max_finite(),
        ..0.0 => -(-x - format.ulp((-x).next_down())),
        _ => format.round(x + format.ulp(x)),
    };
    (!next.is_nan()).then_some(next)
}
