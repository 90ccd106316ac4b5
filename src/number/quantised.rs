//! The encodings of the formats that only store quantised values. They share one table-driven
//! decoder, so that the loops over elements are not compiled again for each.

use std::sync::LazyLock;

use super::{Format, power_of_two};

/// The bits of NaN in the fnuz formats, where others have -0.
///
/// The formats of under eight bits have no NaN, and libraries turn one into a zero or a 6. In memory
/// they mark it with this spare bit, so that it is never lost unseen.
const NAN: u8 = 0x80;
/// The bits of NaN in e8m0.
const SCALE_NAN: u8 = 0xff;

impl Format {
    /// The value of each byte, in one of [`Self::QUANTISED`].
    pub(crate) fn byte_values(self) -> &'static [f32; 256] {
        static TABLES: LazyLock<[[f32; 256]; 6]> = LazyLock::new(|| {
            Format::QUANTISED.map(|format| std::array::from_fn(|at| format.value(at as u8) as f32))
        });
        &TABLES[self as usize - Self::ALL.len()]
    }

    fn value(self, byte: u8) -> f64 {
        if self == Self::E8m0 {
            let exponent = i32::from(byte) + self.min_exponent();
            return if byte == SCALE_NAN { f64::NAN } else { power_of_two(exponent) };
        }
        let (top, fraction) = (self.bits() - 1, self.precision() - 1);
        if byte == NAN || byte >> top > 1 {
            return f64::NAN;
        }
        let magnitude = i32::from(byte) & ((1 << top) - 1);
        // Subnormals have the spacing of the first binade.
        let binades = (magnitude >> fraction).max(1) - 1;
        let steps = f64::from(magnitude - (binades << fraction));
        let size = steps * power_of_two(binades) * self.ulp(0.0);
        if byte >> top == 1 { -size } else { size }
    }

    /// [`Self::encode`] for one of [`Self::QUANTISED`].
    pub(super) fn encode_byte(self, x: f64) -> u8 {
        let exponent = (x.to_bits() >> 52 & 0x7ff) as i32 - 1023;
        let binades = (exponent - self.min_exponent()).max(0);
        match self {
            Self::E8m0 if x > 0.0 => binades as u8,
            Self::E8m0 => SCALE_NAN,
            _ if x.is_nan() => NAN,
            _ => {
                let magnitude =
                    (binades << (self.precision() - 1)) + (x.abs() / self.ulp(x)) as i32;
                let is_negative = x.is_sign_negative() && (x != 0.0 || self.has_negative_zero());
                magnitude as u8 | u8::from(is_negative) << (self.bits() - 1)
            }
        }
    }
}
