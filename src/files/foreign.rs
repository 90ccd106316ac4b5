//! Formats that have no reader. They are known by their bytes, so that none is taken for raw data.

use crate::error;
use crate::error::Error;

/// A format, and how to get its numbers into one that is read.
#[derive(Debug, PartialEq, Eq)]
pub struct Foreign {
    name: &'static str,
    remedy: &'static str,
}

type SignatureTest = fn(&[u8]) -> bool;

static FORMATS: [(SignatureTest, Foreign); 2] = [
    (
        |bytes| [false, true].into_iter().any(|big_endian| is_matlab_4(bytes, big_endian)),
        Foreign { name: "a MATLAB file of level 4", remedy: "save it with -v7 or -v7.3" },
    ),
    (
        |bytes| bytes.starts_with(b"\x0e\x03\x13\x01\0"),
        Foreign { name: "an HDF4 file", remedy: "convert it with h4toh5" },
    ),
];

impl Foreign {
    /// The format of a file that is, or starts with, these bytes.
    pub fn of(bytes: &[u8]) -> Option<&'static Self> {
        FORMATS.iter().find(|(is, _)| is(bytes)).map(|(_, format)| format)
    }

    pub fn refusal(&self) -> Error {
        error!("it is {}, which cannot be read", self.name).help(self.remedy)
    }
}

/// Level 4 has no mark. Its header is a type code, two lengths, a flag and the length of a name.
fn is_matlab_4(bytes: &[u8], big_endian: bool) -> bool {
    let field = |index: usize| integer(bytes, 4 * index, 4, big_endian);
    let (Some(code), Some(1..), Some(1..), Some(0 | 1), Some(length @ 2..=64)) =
        (field(0), field(1), field(2), field(3), field(4))
    else {
        return false;
    };
    let is_name = |name: &[u8]| name.iter().all(|&c| c.is_ascii_alphanumeric() || c == b'_');
    // The code's digits are the byte order, a zero, one of six types and one of three layouts.
    (0..60).contains(&(code - 1000 * i64::from(big_endian)))
        && code % 10 <= 2
        && matches!(bytes.get(20..20 + length as usize),
            Some([first, name @ .., 0]) if first.is_ascii_alphabetic() && is_name(name))
}

/// The signed integer of four or eight bytes at `at`.
pub fn integer(bytes: &[u8], at: usize, width: usize, big_endian: bool) -> Option<i64> {
    let rest = bytes.get(at..)?;
    Some(match (width, big_endian) {
        (4, false) => i32::from_le_bytes(*rest.first_chunk()?).into(),
        (4, true) => i32::from_be_bytes(*rest.first_chunk()?).into(),
        (_, false) => i64::from_le_bytes(*rest.first_chunk()?),
        (_, true) => i64::from_be_bytes(*rest.first_chunk()?),
    })
}
