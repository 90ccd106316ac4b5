//! Reading numbers as people type them.

use std::cmp::Ordering;

use crate::error::Result;
use crate::{bail, error};

use super::{Format, Rounder, Rounding, power_of_two};

/// The value of `format` that `text` names: a decimal or a hex float (`0x1.8p3`), rounded once to
/// nearest; `nan` or `inf`; or a bit pattern of that format (`0x3f800000`).
pub fn literal(text: &str, format: Format) -> Result<f64> {
    let text = text.trim();
    if let Some(bits) = bit_pattern(text, format)? {
        return Ok(format.decode(bits));
    }
    hex_float(text, format).or_else(|| decimal(text, format)).ok_or_else(|| {
        error!("`{text}` is not a number")
            .help("write a decimal (0.1), a hex float (0x1.8p3), bits (0x3f800000), nan or inf")
    })
}

/// The hex digits of `text`, if it has the form of a bit pattern.
pub fn pattern_digits(text: &str) -> Option<&str> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(digits)
}

/// The bits that `text` gives for a value of `format`, or `None` if it is not a bit pattern.
pub fn bit_pattern(text: &str, format: Format) -> Result<Option<u64>> {
    let Some(digits) = pattern_digits(text) else { return Ok(None) };
    let (given, needed) = (digits.len(), 2 * format.bytes());
    if given != needed {
        return Err(error!(
            "`{text}` has {given} hex digits, and a bit pattern of {format} has {needed}"
        )
        .help("a hex float needs an exponent, as in 0x1p0"));
    }
    let bits = u64::from_str_radix(digits, 16).expect("at most 16 hex digits");
    if format == Format::Tf32 && bits & 0x1fff != 0 {
        bail!("`{text}` is not a tf32, whose last 13 bits are zero");
    }
    if format.bits() < 8 && bits >> format.bits() != 0 {
        bail!("`{text}` has more than the {} bits of {format}", format.bits());
    }
    Ok(Some(bits))
}

/// A hex float as C's `%a` writes it, rounded to nearest in `format`.
pub fn hex_float(text: &str, format: Format) -> Option<f64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let body = unsigned.strip_prefix("0x").or_else(|| unsigned.strip_prefix("0X"))?;
    let (digits, exponent) = match body.split_once(['p', 'P']) {
        Some((digits, exponent)) => (digits, i64::from(exponent.parse::<i32>().ok()?)),
        None if body.contains('.') => (body, 0),
        None => return None,
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let (mut significand, mut exponent) = (0u64, exponent - 4 * fraction.len() as i64);
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(16)?);
        if significand >> 60 == 0 {
            significand = significand << 4 | digit;
        } else {
            // Digits this far down can only break a tie.
            significand |= u64::from(digit != 0);
            exponent += 4;
        }
    }
    let size = scaled(significand, exponent, format);
    Some(if text.starts_with('-') { format.round(-size) } else { size })
}

/// `significand` times 2^`exponent`, rounded to nearest in `format`.
fn scaled(significand: u64, exponent: i64, format: Format) -> f64 {
    let precision = i64::from(format.precision());
    let length = i64::from(64 - significand.leading_zeros());
    let below_the_smallest = i64::from(format.min_exponent()) - precision + 1 - exponent;
    let dropped = (length - precision).max(below_the_smallest).clamp(0, 65);
    let wide = u128::from(significand);
    let (kept, twice_the_rest) = (wide >> dropped, (wide & ((1 << dropped) - 1)) << 1);
    let rounded = kept + u128::from(twice_the_rest + (kept & 1) > 1 << dropped);
    // Nothing underflows to zero in e8m0, which has none.
    let rounded = rounded.max(u128::from(format == Format::E8m0 && significand > 0));
    let exponent = (exponent + dropped).clamp(-2000, 2000) as i32;
    format
        .round(rounded as f64 * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2))
}

fn decimal(text: &str, format: Format) -> Option<f64> {
    let nearest: f64 = text.parse().ok()?;
    let rounded = |x| format.round(x).to_bits();
    let far_from_a_tie = rounded(nearest.next_down()) == rounded(nearest.next_up());
    if format == Format::F64 || far_from_a_tie || !nearest.is_normal() {
        return Some(format.round(nearest));
    }
    // Rounding twice could break the tie the wrong way, so the digits decide.
    let outward = match leading_digits(text)?.cmp(&leading_digits(&format!("{nearest:.800e}"))?) {
        Ordering::Less => -1.0,
        Ordering::Equal => 0.0,
        Ordering::Greater => 1.0,
    };
    let rounder = Rounder::new(format, Rounding::NearestEven);
    Some(rounder.round_pair(nearest, outward * nearest.signum()))
}

/// What the nearest f64 leaves out of a number that [`literal`] reads, over that number. It is zero
/// only if nothing is left out, and is good to a few digits.
pub fn relative_rest(text: &str) -> f64 {
    let (text, Ok(nearest)) = (text.trim(), literal(text, Format::F64)) else { return 0.0 };
    let hex = text.contains(['x', 'X']);
    let written = if hex {
        significant_bits(text)
    } else {
        leading_digits(text).map(|found| found.1).unwrap_or_default()
    };
    if !written.starts_with(|c: char| c.is_ascii_digit()) {
        return 0.0;
    }
    if nearest == 0.0 || nearest.is_infinite() {
        return if nearest == 0.0 { 1.0 } else { f64::NEG_INFINITY };
    }
    let held = match hex {
        true => significant_bits(&super::print::hex_float(nearest)),
        false => leading_digits(&format!("{nearest:.800e}")).unwrap_or_default().1,
    };
    // They are nearly equal, so their digits align unless one rounded up to a power of the base.
    let (base, length) = if hex { (2u8, 120) } else { (10, 36) };
    let leading = |digits: &str| {
        i128::from_str_radix(&format!("{digits:0<length$.length$}"), base.into()).unwrap_or(0)
    };
    let (whole, part) = (leading(&written), leading(&held));
    let gaps = [whole - part, whole - part * i128::from(base), whole - part / i128::from(base)];
    let gap = gaps.into_iter().min_by_key(|gap| gap.abs()).unwrap_or(0);
    if gap == 0 && written != held { 1e-36 } else { gap as f64 / whole as f64 }
}

/// The binary digits of a hex float, from its first one to its last.
fn significant_bits(text: &str) -> String {
    let digits =
        text.split(['p', 'P']).next().unwrap_or(text).chars().filter_map(|c| c.to_digit(16));
    digits.map(|digit| format!("{digit:04b}")).collect::<String>().trim_matches('0').into()
}

/// A non-zero decimal's power of ten and significant digits, which order it by size.
fn leading_digits(text: &str) -> Option<(i64, String)> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let digits = digits.trim_start_matches(['+', '-']);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let all = [whole, fraction].concat();
    let significant = all.trim_start_matches('0');
    let power = exponent.parse::<i64>().ok()? + significant.len() as i64 - fraction.len() as i64;
    Some((power, significant.trim_end_matches('0').into()))
}

#[cfg(test)]
mod tests {
    use rustc_apfloat::Float;
    use rustc_apfloat::ieee::{BFloat, Double, Half, Single};

    use super::*;
    use crate::number::print::exact_decimal;

    fn agrees_with<F: Float>(text: &str, format: Format) {
        let expected = text.parse::<F>().unwrap_or_else(|_| panic!("{text}")).to_bits() as u64;
        assert_eq!(format.encode(literal(text, format).unwrap()), expected, "{text} in {format}");
    }

    #[test]
    fn decimals_beside_a_tie_are_rounded_once() {
        fn check<F: Float>(format: Format, patterns: impl Iterator<Item = u64>) {
            for bits in patterns {
                let x = format.decode(bits);
                let tie = exact_decimal(x + format.ulp(x) / 2.0);
                let tie = if tie.contains('.') { tie } else { tie + "." };
                let above = format!("{tie}000000000000000000000001");
                let below = format!(
                    "{}99999999999999999999",
                    exact_decimal((x + format.ulp(x) / 2.0).next_down())
                );
                for text in [&tie, &above, &format!("-{above}"), &below] {
                    agrees_with::<F>(text, format);
                }
            }
        }
        check::<Half>(Format::F16, (0..0x7c00).step_by(211).chain([0x7bff]));
        check::<BFloat>(Format::Bf16, (0..0x7f80).step_by(211));
        check::<Single>(Format::F32, (0..0x7f80_0000).step_by(20_000_003));
    }

    #[test]
    fn hex_floats_are_rounded_once() {
        let digits = [
            "1",
            "1.8",
            "0.001",
            "1.002",
            "1.0020000000000000001",
            "1.00000000000008",
            "1.ffffffffffffffffff",
        ];
        for digits in digits {
            for exponent in
                [-1100, -1075, -1074, -1023, -150, -149, -25, -24, 0, 15, 127, 1023, 1024]
            {
                let text = format!("-0x{digits}p{exponent}");
                agrees_with::<Double>(&text, Format::F64);
                agrees_with::<Single>(&text, Format::F32);
                agrees_with::<Half>(&text, Format::F16);
            }
        }
    }

    #[test]
    fn bit_patterns_need_the_digits_of_their_format() {
        assert_eq!(literal("0x3f800000", Format::F32), Ok(1.0));
        assert_eq!(literal("0xC000", Format::Bf16), Ok(-2.0));
        let message = literal("0x3f80", Format::F32).unwrap_err().message;
        assert!(message.contains("4 hex digits") && message.contains("has 8"), "{message}");
        for text in ["", "0x", "0xp1", "1e", "1,5", "0x3f800001"] {
            assert!(literal(text, Format::Tf32).is_err(), "{text}");
        }
        assert!(literal("-0.0", Format::F16).unwrap().is_sign_negative());
        assert!(literal("NaN", Format::E4m3).unwrap().is_nan());
    }
}
