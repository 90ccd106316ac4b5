//! Element types.

use std::fmt;
use std::str::FromStr;

use crate::error::Error;
use crate::number::Format;

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dtype {
    /// Floating point.
    Float(Format),
    /// Two's complement, of 1, 2, 4 or 8 bytes.
    Int(u8),
    /// Unsigned, of 1, 2, 4 or 8 bytes.
    Uint(u8),
    /// One byte, zero for false.
    Bool,
    /// Two's complement in the low four bits of a byte.
    Int4,
    /// Unsigned, in the low four bits of a byte.
    Uint4,
}

impl Dtype {
    /// The type of indices.
    pub const INDEX: Self = Self::Int(8);

    /// Bytes that one element takes.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Float(format) => format.bytes(),
            Self::Int(bytes) | Self::Uint(bytes) => bytes as usize,
            Self::Bool | Self::Int4 | Self::Uint4 => 1,
        }
    }

    /// Bits that one element takes when packed.
    pub const fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits(),
            Self::Int4 | Self::Uint4 => 4,
            _ => 8 * self.bytes(),
        }
    }

    /// The format, if this is floating point.
    pub const fn format(self) -> Option<Format> {
        match self {
            Self::Float(format) => Some(format),
            _ => None,
        }
    }

    /// The exact value of an integer or boolean with these stored bits.
    #[inline(always)]
    pub fn integer(self, bits: u64) -> i128 {
        match self {
            Self::Int(_) | Self::Int4 => {
                let unused = 64 - self.bits();
                ((bits << unused) as i64 >> unused).into()
            }
            Self::Bool => (bits != 0).into(),
            _ => bits.into(),
        }
    }

    /// The value with these stored bits. Integers beyond 2^53 are rounded.
    #[inline(always)]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::Float(format) => format.decode(bits),
            Self::Int(_) | Self::Int4 | Self::Bool => self.integer(bits) as i64 as f64,
            Self::Uint(_) | Self::Uint4 => bits as f64,
        }
    }

    /// The stored bits of `x`, which must be a value of this type.
    #[inline(always)]
    pub fn encode(self, x: f64) -> u64 {
        match self {
            Self::Float(format) => format.encode(x),
            _ => x as i128 as u64 & (u64::MAX >> (64 - self.bits())),
        }
    }
}

impl From<Format> for Dtype {
    fn from(format: Format) -> Self {
        Self::Float(format)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(format) => format.fmt(f),
            Self::Int(bytes) => write!(f, "i{}", bytes * 8),
            Self::Uint(bytes) => write!(f, "u{}", bytes * 8),
            Self::Bool => f.write_str("bool"),
            // Not i4, which is NumPy's name for four bytes.
            Self::Int4 => f.write_str("int4"),
            Self::Uint4 => f.write_str("uint4"),
        }
    }
}

impl FromStr for Dtype {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.to_lowercase();
        let short = name.replace("uint", "u").replace("int", "i");
        let integers =
            [1, 2, 4, 8].into_iter().flat_map(|bytes| [Self::Int(bytes), Self::Uint(bytes)]);
        let mut others = integers.chain([Self::Bool, Self::Int4, Self::Uint4]);
        match others.find(|dtype| [&name, &short].contains(&&dtype.to_string())) {
            Some(dtype) => Ok(dtype),
            None if name.contains("complex") => {
                Err(crate::error!("`{text}` names a pair of numbers")
                    .help("name the format of one part, f32 or f64; for raw data add --complex"))
            }
            None => text.parse().map(Self::Float),
        }
    }
}

crate::serde_as_text!(Dtype, "a floating-point format, i8 to i64, u8 to u64, int4, uint4, or bool");
