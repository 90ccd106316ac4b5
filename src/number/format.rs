//! The formats, as constants, and their encodings.

use std::fmt;
use std::str::FromStr;

use crate::error::Error;

use super::{Rounder, Rounding};

/// A binary floating-point format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    /// IEEE 754 binary64.
    F64,
    /// IEEE 754 binary32.
    F32,
    /// NVIDIA's TensorFloat-32, stored as the top 19 bits of a binary32.
    Tf32,
    /// IEEE 754 binary16.
    F16,
    /// bfloat16.
    Bf16,
    /// OCP FP8 E4M3: no infinity, one NaN of each sign, largest value 448.
    E4m3,
    /// OCP FP8 E5M2.
    E5m2,
    /// AMD's and Graphcore's E4M3: no infinity, a NaN in place of -0, largest value 240.
    E4m3Fnuz,
    /// Their E5M2, likewise.
    E5m2Fnuz,
    /// OCP FP6 E3M2: no infinity or NaN, largest value 28.
    E3m2,
    /// OCP FP6 E2M3: no infinity or NaN, largest value 7.5.
    E2m3,
    /// OCP FP4 E2M1: no infinity or NaN, largest value 6.
    E2m1,
    /// OCP's scale format E8M0: the powers of two from 2^-127 to 2^127, and NaN.
    E8m0,
}

/// The kind of a value within a format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FloatClass {
    /// Zero of either sign.
    Zero,
    /// Below the smallest normal number.
    Subnormal,
    /// Finite, with full precision.
    Normal,
    /// Infinity of either sign.
    Infinite,
    /// Not a number.
    Nan,
}

/// 2^`exponent`, for exponents from -1022 to 1023.
#[inline(always)]
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The largest power of two not above |x|: 0 for an f64 subnormal, infinity for a non-finite x.
#[inline(always)]
pub fn binade(x: f64) -> f64 {
    f64::from_bits(x.to_bits() & (0x7ff << 52))
}

impl Format {
    /// All the formats that a diagnosis considers unasked, widest first.
    pub const ALL: [Self; 7] =
        [Self::F64, Self::F32, Self::Tf32, Self::F16, Self::Bf16, Self::E4m3, Self::E5m2];

    /// The rest, which hold quantised values and their scales, in the order of their declaration.
    pub const QUANTISED: [Self; 6] =
        [Self::E4m3Fnuz, Self::E5m2Fnuz, Self::E3m2, Self::E2m3, Self::E2m1, Self::E8m0];

    /// [`Self::ALL`], then [`Self::QUANTISED`].
    pub fn every() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().chain(Self::QUANTISED)
    }

    /// Whether this is one of [`Self::QUANTISED`].
    #[inline(always)]
    pub const fn is_quantised(self) -> bool {
        self as usize >= Self::ALL.len()
    }

    /// The name, then the other spellings that are read.
    const fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::F64 => &["f64", "fp64", "float64", "double", "binary64"],
            Self::F32 => &["f32", "fp32", "float32", "float", "single", "binary32"],
            Self::Tf32 => &["tf32", "tfloat32", "tensorfloat32"],
            Self::F16 => &["f16", "fp16", "float16", "half", "binary16"],
            Self::Bf16 => &["bf16", "bfloat16"],
            Self::E4m3 => &["e4m3", "e4m3fn", "f8e4m3", "fp8e4m3", "float8e4m3", "float8e4m3fn"],
            Self::E5m2 => &["e5m2", "f8e5m2", "fp8e5m2", "float8e5m2"],
            Self::E4m3Fnuz => &["e4m3fnuz", "f8e4m3fnuz", "fp8e4m3fnuz", "float8e4m3fnuz"],
            Self::E5m2Fnuz => &["e5m2fnuz", "f8e5m2fnuz", "fp8e5m2fnuz", "float8e5m2fnuz"],
            Self::E3m2 => &["e3m2", "e3m2fn", "f6e3m2", "fp6e3m2", "float6e3m2", "float6e3m2fn"],
            Self::E2m3 => &["e2m3", "e2m3fn", "f6e2m3", "fp6e2m3", "float6e2m3", "float6e2m3fn"],
            Self::E2m1 => &["e2m1", "e2m1fn", "f4e2m1", "fp4e2m1", "float4e2m1fn", "fp4"],
            Self::E8m0 => &["e8m0", "e8m0fnu", "ue8m0", "f8e8m0", "fp8e8m0", "float8e8m0fnu"],
        }
    }

    /// The name used in scenarios and reports.
    pub const fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// Significant bits, the implicit one included.
    #[inline(always)]
    pub const fn precision(self) -> i32 {
        match self {
            Self::F64 => 53,
            Self::F32 => 24,
            Self::Tf32 | Self::F16 => 11,
            Self::Bf16 => 8,
            Self::E4m3 | Self::E4m3Fnuz | Self::E2m3 => 4,
            Self::E5m2 | Self::E5m2Fnuz | Self::E3m2 => 3,
            Self::E2m1 => 2,
            Self::E8m0 => 1,
        }
    }

    /// Width of the exponent field.
    #[inline(always)]
    pub const fn exponent_bits(self) -> i32 {
        match self {
            Self::F64 => 11,
            Self::F32 | Self::Tf32 | Self::Bf16 | Self::E8m0 => 8,
            Self::F16 | Self::E5m2 | Self::E5m2Fnuz => 5,
            Self::E4m3 | Self::E4m3Fnuz => 4,
            Self::E3m2 => 3,
            Self::E2m3 | Self::E2m1 => 2,
        }
    }

    /// Bytes that one stored value takes.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 | Self::Tf32 => 4,
            Self::F16 | Self::Bf16 => 2,
            _ => 1,
        }
    }

    /// Bits that one packed value takes. Fewer than eight lie at the bottom of a byte in memory.
    pub const fn bits(self) -> usize {
        match self {
            Self::E3m2 | Self::E2m3 => 6,
            Self::E2m1 => 4,
            _ => 8 * self.bytes(),
        }
    }

    /// Whether NaN has a bit pattern. The formats without one saturate.
    #[inline(always)]
    pub const fn has_nan(self) -> bool {
        !matches!(self, Self::E3m2 | Self::E2m3 | Self::E2m1)
    }

    /// Whether -0 is a value.
    #[inline(always)]
    pub const fn has_negative_zero(self) -> bool {
        !matches!(self, Self::E4m3Fnuz | Self::E5m2Fnuz | Self::E8m0)
    }

    /// Whether the top exponent is kept for infinities and NaNs.
    #[inline(always)]
    pub const fn has_infinity(self) -> bool {
        !matches!(self, Self::E4m3) && !self.is_quantised()
    }

    /// Exponent of the smallest normal number.
    #[inline(always)]
    pub const fn min_exponent(self) -> i32 {
        // The fnuz formats have a bias of one more, and e8m0 keeps no exponent for subnormals.
        1 + self.has_negative_zero() as i32 - (1 << (self.exponent_bits() - 1))
    }

    /// Exponent of the largest finite number.
    #[inline(always)]
    pub const fn max_exponent(self) -> i32 {
        let is_one_less = self.has_infinity() || !self.has_negative_zero();
        (1 << (self.exponent_bits() - 1)) - is_one_less as i32
    }

    /// The smallest normal number.
    #[inline(always)]
    pub const fn min_normal(self) -> f64 {
        power_of_two(self.min_exponent())
    }

    /// The largest finite number.
    #[inline(always)]
    pub const fn max_finite(self) -> f64 {
        let steps_below_two = if matches!(self, Self::E4m3) { 2.0 } else { 1.0 };
        (2.0 - steps_below_two * self.epsilon()) * power_of_two(self.max_exponent())
    }

    /// The spacing of numbers just above 1.
    #[inline(always)]
    pub const fn epsilon(self) -> f64 {
        power_of_two(1 - self.precision())
    }

    /// The largest relative error of rounding to nearest: half of [`Self::epsilon`].
    #[inline(always)]
    pub const fn unit_roundoff(self) -> f64 {
        power_of_two(-self.precision())
    }

    /// The spacing of numbers at `x`: the unit in its last place.
    #[inline(always)]
    pub fn ulp(self, x: f64) -> f64 {
        let (binade, floor) = (binade(x), self.min_normal());
        (if binade > floor { binade } else { floor }) * self.epsilon()
    }

    /// `x` rounded to nearest, ties to even.
    #[inline(always)]
    pub fn round(self, x: f64) -> f64 {
        Rounder::new(self, Rounding::NearestEven).round(x)
    }

    /// Whether `x` is a value of this format.
    #[inline(always)]
    pub fn holds(self, x: f64) -> bool {
        self.round(x) == x || x.is_nan()
    }

    /// Whether every value of `other` is a value of this format.
    pub const fn contains(self, other: Self) -> bool {
        if !self.has_negative_zero() {
            return self as u8 == other as u8;
        }
        self.precision() >= other.precision()
            && self.min_exponent() - self.precision() <= other.min_exponent() - other.precision()
            && self.max_finite() >= other.max_finite()
    }

    /// The one of the two with fewer significant bits, or else less range.
    pub fn narrower(self, other: Self) -> Self {
        std::cmp::min_by_key(self, other, |format| (format.precision(), format.exponent_bits()))
    }

    /// The narrowest format that holds the values of both: f32 for f16 with bf16, as in PyTorch.
    pub fn wider(self, other: Self) -> Self {
        let both = |format: &Self| format.contains(self) && format.contains(other);
        [self, other, Self::F16, Self::F32].into_iter().find(both).unwrap_or(Self::F64)
    }

    /// What sums of this format ordinarily accumulate in.
    pub const fn accumulator(self) -> Self {
        if matches!(self, Self::F64) { Self::F64 } else { Self::F32 }
    }

    /// The class of `x`, a value of this format.
    pub fn class(self, x: f64) -> FloatClass {
        match x.abs() {
            0.0 => FloatClass::Zero,
            size if size < self.min_normal() => FloatClass::Subnormal,
            size if size.is_finite() => FloatClass::Normal,
            size if size.is_nan() => FloatClass::Nan,
            _ => FloatClass::Infinite,
        }
    }

    /// Stored fraction bits, counting the 13 zeros that pad a tf32.
    #[inline(always)]
    const fn fraction_field(self) -> i32 {
        self.bytes() as i32 * 8 - 1 - self.exponent_bits()
    }

    /// The value of a stored bit pattern. A NaN keeps its sign and payload and becomes quiet.
    #[inline(always)]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 | Self::Tf32 => f32::from_bits(bits as u32).into(),
            Self::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            _ if self.is_quantised() => self.byte_values()[usize::from(bits as u8)].into(),
            _ => self.decode_small(bits as u32).into(),
        }
    }

    /// Decodes the formats whose subnormals are normal in f32, without branches or slow subnormals.
    #[inline(always)]
    fn decode_small(self, bits: u32) -> f32 {
        let (fraction, top) = (self.fraction_field(), self.bytes() as u32 * 8 - 1);
        let magnitude = bits & ((1 << top) - 1);
        let all_ones = ((1 << self.exponent_bits()) - 1) << fraction;
        let first_special = if self.has_infinity() { all_ones } else { (1 << top) - 1 };
        let aligned = magnitude << (23 - fraction);
        let value = if magnitude >= first_special {
            f32::from_bits(aligned | 0x7f80_0000)
        } else if magnitude < 1 << fraction {
            magnitude as i32 as f32 * self.ulp(0.0) as f32
        } else {
            f32::from_bits(aligned + (((126 + self.min_exponent()) as u32) << 23))
        };
        f32::from_bits(value.to_bits() | (bits >> top & 1) << 31)
    }

    /// The stored bit pattern of `x`, which must be a value of this format.
    #[inline(always)]
    pub fn encode(self, x: f64) -> u64 {
        let single = (x as f32).to_bits();
        match self {
            Self::F64 => x.to_bits(),
            Self::F32 => single.into(),
            Self::Tf32 => (single & !0x1fff).into(),
            Self::Bf16 => (single >> 16).into(),
            _ if self.is_quantised() => self.encode_byte(x).into(),
            _ => self.encode_small(single).into(),
        }
    }

    #[inline(always)]
    fn encode_small(self, single: u32) -> u32 {
        let (fraction, top) = (self.fraction_field(), self.bytes() as u32 * 8 - 1);
        let (magnitude, mask) = (single & 0x7fff_ffff, (1 << top) - 1);
        let size = f32::from_bits(magnitude);
        let stored = if magnitude >= 0x7f80_0000 {
            if self.has_infinity() { magnitude >> (23 - fraction) & mask } else { mask }
        } else if size < self.min_normal() as f32 {
            ((size + self.min_normal() as f32).to_bits() & 0x7f_ffff) >> (23 - fraction)
        } else {
            (magnitude - (((126 + self.min_exponent()) as u32) << 23)) >> (23 - fraction)
        };
        stored | (single >> 31) << top
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let plain = text.rsplit('.').next().unwrap_or(text).to_lowercase().replace(['_', '-'], "");
        let found = Self::every().find(|format| format.spellings().contains(&plain.as_str()));
        found.ok_or_else(|| {
            crate::error!("unknown format `{text}`").help(format!(
                "use one of: {}",
                Vec::from_iter(Self::every().map(Self::name)).join(", ")
            ))
        })
    }
}

crate::serde_as_text!(
    Format,
    "f64, f32, tf32, f16, bf16, e4m3, e5m2, e4m3fnuz, e5m2fnuz, e3m2, e2m3, e2m1 or e8m0, or a \
     common spelling of one"
);
