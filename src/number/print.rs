//! The printed forms of a number.

use std::fmt;
use std::str::FromStr;

use crate::error::Error;

use super::{Format, parse};

/// A complex number as Python writes it, from the text of its parts.
pub fn complex([real, imaginary]: [String; 2]) -> String {
    format!("{real}{}{imaginary}j", if imaginary.starts_with('-') { "" } else { "+" })
}

/// In place of a last printed place: the text gives the value exactly.
const EXACTLY: i16 = i16::MIN;

/// The fewest digits that read back as `x` in `format`; scientific when tiny or huge.
///
/// A value that the format cannot hold is printed as an f64.
pub fn shortest(x: f64, format: Format) -> String {
    if !x.is_finite() {
        return x.to_string().to_lowercase();
    }
    let size = x.abs();
    let text = match format {
        _ if format == Format::F64 || size == 0.0 || !format.holds(x) => format!("{size:e}"),
        // Fewer digits would mislead: 8 saturates to e2m3's 7.5.
        _ if format == Format::F32 || format.is_quantised() => format!("{:e}", size as f32),
        _ => shortest_by_search(size, format),
    };
    let (digits, exponent) = split_scientific(&text);
    let positional = (-4..digits.len().max(6) as i32).contains(&exponent) && exponent < 16;
    let body = if positional { place_point(&digits, exponent) } else { text };
    format!("{}{body}", if x.is_sign_negative() { "-" } else { "" })
}

fn shortest_by_search(size: f64, format: Format) -> String {
    let candidates = (0..17).flat_map(|decimals| {
        let (digits, exponent) = split_scientific(&format!("{size:.decimals$e}"));
        let nearest: u64 = digits.parse().expect("at most 17 digits");
        // At a power of two the gap above is the wider, so the next decimal up may fit instead.
        [nearest, nearest + 1].map(|digits| format!("{digits}e{}", exponent - decimals as i32))
    });
    let mut fitting = candidates.filter(|text| parse::literal(text, format) == Ok(size));
    format!("{:e}", fitting.next().and_then(|text| text.parse().ok()).unwrap_or(size))
}

/// The digits and the exponent of Rust's `{:e}`.
fn split_scientific(text: &str) -> (String, i32) {
    let (digits, exponent) = text.split_once('e').expect("scientific notation");
    (digits.replace('.', ""), exponent.parse().expect("an exponent"))
}

/// Writes digits, of which the first stands for 10^`exponent`, with no exponent.
fn place_point(digits: &str, exponent: i32) -> String {
    match usize::try_from(exponent + 1) {
        Ok(whole) if whole >= digits.len() => format!("{digits:0<whole$}"),
        Ok(whole) if whole > 0 => format!("{}.{}", &digits[..whole], &digits[whole..]),
        _ => format!("0.{}{digits}", "0".repeat((-exponent - 1) as usize)),
    }
}

/// Every decimal digit of `x`, with no exponent.
pub fn exact_decimal(x: f64) -> String {
    if !x.is_finite() {
        return shortest(x, Format::F64);
    }
    without_trailing_zeros(&format!("{x:.1074}")).into()
}

fn without_trailing_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

/// `x` as C's `%a` prints it: `0x1.8p+3`.
pub fn hex_float(x: f64) -> String {
    Printf { flags: String::new(), width: 0, precision: None, conversion: 'a' }.print(x)
}

/// The bit pattern of a value that takes `bytes` bytes: `0x3f800000`.
pub fn bits(bits: u64, bytes: usize) -> String {
    format!("0x{bits:0digits$x}", digits = 2 * bytes)
}

/// One floating-point conversion of C's `printf`, such as `%f`, `%.3g` or `%12.4e`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Printf {
    flags: String,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

impl Printf {
    /// Enough for every digit of any f64.
    const MAX_DIGITS: usize = 1100;

    /// `x` as glibc prints it.
    pub fn print(&self, x: f64) -> String {
        let sign = match self.flags.as_str() {
            _ if x.is_sign_negative() => "-",
            flags if flags.contains('+') => "+",
            flags if flags.contains(' ') => " ",
            _ => "",
        };
        let prefix = if x.is_finite() && self.is_hex() { "0x" } else { "" };
        let body = self.unsigned(x.abs()).0;
        let padding = self.width.saturating_sub(sign.len() + prefix.len() + body.len());
        let text = if self.flags.contains('-') {
            format!("{sign}{prefix}{body}{:padding$}", "")
        } else if self.flags.contains('0') && x.is_finite() {
            format!("{sign}{prefix}{:0<padding$}{body}", "")
        } else {
            format!("{:padding$}{sign}{prefix}{body}", "")
        };
        if self.conversion.is_ascii_uppercase() { text.to_uppercase() } else { text }
    }

    /// The number that [`Self::print`] shows, and the power of ten of its last significant digit,
    /// counting the zeros that `%g` drops. That is `Tensor::PRINTED_EXACTLY` where nothing is lost.
    pub fn read_back(&self, x: f64) -> (f64, i16) {
        if !x.is_finite() {
            return (x, EXACTLY);
        }
        let (body, place) = self.unsigned(x.abs());
        let text = if self.is_hex() { format!("0x{body}") } else { body };
        (parse::literal(&text, Format::F64).expect("a printed number").copysign(x), place)
    }

    fn is_hex(&self) -> bool {
        self.conversion.eq_ignore_ascii_case(&'a')
    }

    /// The text of a magnitude, without sign, `0x` or padding, and its last place.
    fn unsigned(&self, size: f64) -> (String, i16) {
        if !size.is_finite() {
            return (shortest(size, Format::F64), EXACTLY);
        }
        let keeps_all = self.flags.contains('#');
        let finish = |digits: &str, exponent: String| {
            let point = if keeps_all && !digits.contains('.') { "." } else { "" };
            format!("{digits}{point}{exponent}")
        };
        let precision = self.precision.unwrap_or(6);
        let general = match self.conversion.to_ascii_lowercase() {
            'f' => {
                return (
                    finish(&format!("{size:.precision$}"), String::new()),
                    -(precision as i16),
                );
            }
            'a' => {
                let (digits, exponent, place) = hex_digits(size, self.precision);
                return (finish(&digits, format!("p{exponent:+}")), place);
            }
            conversion => conversion == 'g',
        };
        let decimals = if general { precision.saturating_sub(1) } else { precision };
        let (digits, exponent) = split_scientific(&format!("{size:.decimals$e}"));
        let (digits, suffix) = if general && (-4..=decimals as i32).contains(&exponent) {
            (place_point(&digits, exponent), String::new())
        } else {
            (place_point(&digits, 0), format!("e{exponent:+03}"))
        };
        let digits = if general && !keeps_all { without_trailing_zeros(&digits) } else { &digits };
        let place = if size == 0.0 { EXACTLY } else { (exponent - decimals as i32) as i16 };
        (finish(digits, suffix), place)
    }
}

/// The digits, the binary exponent and the last decimal place of `%a`.
fn hex_digits(size: f64, precision: Option<usize>) -> (String, i32, i16) {
    let field = (size.to_bits() >> 52) as i32;
    let exponent = if size == 0.0 { 0 } else { field.max(1) - 1023 };
    let mut significand = size.to_bits() & ((1 << 52) - 1) | u64::from(field > 0) << 52;
    let kept = precision.unwrap_or(13).min(13);
    let (dropped, mut place) = (52 - 4 * kept, EXACTLY);
    if dropped > 0 && size != 0.0 {
        significand += (1 << (dropped - 1)) - 1 + (significand >> dropped & 1);
        place = (f64::from(exponent - 4 * kept as i32) * std::f64::consts::LOG10_2).ceil() as i16;
    }
    let all = format!("{significand:014x}");
    let digits = match precision {
        Some(precision) => place_point(&format!("{:0<1$}", &all[..=kept], precision + 1), 0),
        None => without_trailing_zeros(&place_point(&all, 0)).into(),
    };
    (digits, exponent, place)
}

impl FromStr for Printf {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let count = |digits: &str| {
            let count = format!("0{digits}").parse().ok();
            count.filter(|&count| count <= Self::MAX_DIGITS)
        };
        let parse = || {
            let body = text.strip_prefix('%')?;
            let conversion = body.chars().next_back().filter(|last| "aefgAEFG".contains(*last))?;
            let body = &body[..body.len() - 1];
            let body = body.strip_suffix('l').unwrap_or(body);
            let sizes = body.trim_start_matches(['-', '+', ' ', '#', '0']);
            let (width, precision) = match sizes.split_once('.') {
                Some((width, precision)) => (count(width)?, Some(count(precision)?)),
                None => (count(sizes)?, None),
            };
            Some(Self {
                flags: body[..body.len() - sizes.len()].into(),
                width,
                precision,
                conversion,
            })
        };
        parse().ok_or_else(|| {
            crate::error!("`{text}` is not a C format for one floating-point number").help(format!(
                "use one like %f, %.3f, %g, %e or %a, with at most {} digits",
                Self::MAX_DIGITS
            ))
        })
    }
}

impl fmt::Display for Printf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = if self.width > 0 { self.width.to_string() } else { String::new() };
        let precision = self.precision.map(|digits| format!(".{digits}")).unwrap_or_default();
        f.pad(&format!("%{}{width}{precision}{}", self.flags, self.conversion))
    }
}

crate::serde_as_text!(Printf, "a C format for one number, such as %f, %.3f, %g, %e or %a");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_env = "gnu")]
    fn printf_matches_glibc() {
        let special = [0.0, -0.0, 0.5, 1.5, 2.5, 0.125, 25.0, 1e5, 1e6, 1e-4, 9.9999996e-5, 5e-324];
        let scattered = (1..300u64).map(|i| f64::from_bits(i.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let ordinary = (1..300).map(|i| f64::from(i * i * i) / 1024.0);
        let values: Vec<f64> =
            scattered.chain(ordinary).chain(special).chain([f64::NAN, -f64::INFINITY]).collect();
        let formats = "%f %.0f %#.0f %.3lf %g %.0g %#g %.17g %G %e %.0e %+14.3E %012.2f %-12g %a \
                       %.0a %.3a %.15A %020a";
        for text in formats.split(' ') {
            let (printf, c_format) =
                (text.parse::<Printf>().unwrap(), std::ffi::CString::new(text).unwrap());
            assert_eq!(printf.to_string(), text.replace('l', ""));
            for &x in &values {
                let mut out = [0u8; 400];
                // SAFETY: the buffer's length is passed, and the format takes exactly one double.
                let length = unsafe {
                    libc::snprintf(out.as_mut_ptr().cast(), out.len(), c_format.as_ptr(), x)
                };
                assert_eq!(printf.print(x).as_bytes(), &out[..length as usize], "{text} of {x:e}");
            }
        }
    }

    #[test]
    fn reading_back_counts_the_zeros_that_were_dropped() {
        let read = |format: &str, x| format.parse::<Printf>().unwrap().read_back(x);
        assert_eq!(read("%f", 2.5e-29), (0.0, -6));
        assert_eq!(read("%g", -0.500_000_01), (-0.5, -6));
        assert_eq!(read("%.2e", 12345.0), (12300.0, 2));
        assert_eq!(read("%g", 0.0), (0.0, crate::tensor::Tensor::PRINTED_EXACTLY));
        assert_eq!(read("%a", 0.1), (0.1, crate::tensor::Tensor::PRINTED_EXACTLY));
        assert!(
            ["%d", "f", "%f%f", "%.9999f", "%é"].iter().all(|text| text.parse::<Printf>().is_err())
        );
    }

    #[test]
    fn shortest_forms_are_short_and_read_back() {
        for (x, format, text) in [
            (0.1, Format::Bf16, "0.1"),
            (1.0 / 3.0, Format::F16, "0.3333"),
            (65504.0, Format::F16, "65500"),
            (2.03982e12, Format::F32, "2.03982e12"),
            (16777216.0, Format::F32, "16777216"),
            (-0.0, Format::F32, "-0"),
            (1e-5, Format::F64, "1e-5"),
        ] {
            assert_eq!(shortest(format.round(x), format), text);
        }
        for format in [Format::F16, Format::Bf16, Format::E4m3, Format::E5m2] {
            let patterns =
                (0..1 << (8 * format.bytes())).step_by(if format.bytes() == 1 { 1 } else { 32 });
            for x in patterns.map(|bits| format.decode(bits)).filter(|x| !x.is_nan()) {
                assert_eq!(parse::literal(&shortest(x, format), format), Ok(x));
            }
        }
        assert_eq!(exact_decimal(0.1f32.into()), "0.100000001490116119384765625");
    }
}
