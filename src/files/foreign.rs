//! Formats that have no reader. They are known by their bytes, so that none is taken for raw data.

use crate::error;
use crate::error::Error;

/// A format, and how to get its numbers into one that is read.
#[derive(Debug, PartialEq, Eq)]
pub struct Foreign {
    name: &'static str,
    remedy: &'static str,
}

type Test = fn(&[u8]) -> bool;

/// MATLAB 7.3 is HDF5 behind a header of its own, and so comes first.
static FORMATS: [(Test, Foreign); 5] = [
    (is_matlab, Foreign { name: "a MATLAB file", remedy: "save its arrays as .npy or CSV" }),
    (
        is_hdf5,
        Foreign {
            name: "an HDF5 or NetCDF-4 file",
            remedy: "save its datasets as .npy or .npz, as with h5py and numpy.savez",
        },
    ),
    (
        |bytes| bytes.starts_with(b"\x0e\x03\x13\x01\0"),
        Foreign { name: "an HDF4 file", remedy: "save its datasets as .npy or .npz" },
    ),
    (
        |bytes| matches!(bytes, [b'C', b'D', b'F', 1 | 2 | 5, ..]),
        Foreign {
            name: "a NetCDF file",
            remedy: "save its variables as .npy or .npz, as with xarray and numpy.savez",
        },
    ),
    (
        is_fortran_records,
        Foreign {
            name: "a file of Fortran's sequential records",
            remedy: "write it with access='stream', which puts no lengths around the data",
        },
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

/// The signature is at the start, or after a user block of 512 bytes times a power of two.
fn is_hdf5(bytes: &[u8]) -> bool {
    let starts = [0].into_iter().chain((9..32).map(|power| 1usize << power));
    starts.map_while(|at| bytes.get(at..)).any(|rest| rest.starts_with(b"\x89HDF\r\n\x1a\n"))
}

fn is_matlab(bytes: &[u8]) -> bool {
    // From level 5 on, 124 bytes of text lead to the version and a mark of the byte order.
    let has_version =
        matches!(bytes.get(124..128), Some([0, 1 | 2, b'I', b'M'] | [1 | 2, 0, b'M', b'I']));
    has_version && bytes[..4].iter().all(u8::is_ascii_graphic)
        || bytes.starts_with(b"MATLAB ") && bytes.get(10..19) == Some(b" MAT-file")
        || [false, true].into_iter().any(|big_endian| is_matlab_4(bytes, big_endian))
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

fn is_fortran_records(bytes: &[u8]) -> bool {
    let dialects = [(4, false), (4, true), (8, false), (8, true)];
    dialects.into_iter().any(|(width, big_endian)| has_records(bytes, width, big_endian))
}

/// Each record has its length before and after it, negated in the parts of a very long one.
///
/// Raw data can do that by chance, so one record counts only if it ends the file. Two are enough
/// for a file that was cut short.
fn has_records(bytes: &[u8], width: usize, big_endian: bool) -> bool {
    const LOOKED_AT: usize = 64;
    /// Zeros read as empty records, so more than a few in a row are data.
    const MOST_EMPTY: usize = 3;
    let length = |at| integer(bytes, at, width, big_endian).map(|n| n.unsigned_abs() as usize);
    let (mut at, mut telling, mut empty) = (0, 0, 0);
    for _ in 0..LOOKED_AT {
        let Some(size) = length(at) else { break };
        let end = (at + width).saturating_add(size);
        let Some(after) = length(end) else { break };
        empty = if size == 0 { empty + 1 } else { 0 };
        if after != size || empty > MOST_EMPTY {
            return false;
        }
        // A constant reads as a record too: f32's 2.0 is a big-endian 64.
        let repeats = size % width == 0 && length(at + width) == Some(size);
        telling += usize::from(size > 0 && !repeats);
        at = end + width;
    }
    telling >= if at == bytes.len() { 1 } else { 2 }
}

/// The signed integer of four or eight bytes at `at`.
fn integer(bytes: &[u8], at: usize, width: usize, big_endian: bool) -> Option<i64> {
    let rest = bytes.get(at..)?;
    Some(match (width, big_endian) {
        (4, false) => i32::from_le_bytes(*rest.first_chunk()?).into(),
        (4, true) => i32::from_be_bytes(*rest.first_chunk()?).into(),
        (_, false) => i64::from_le_bytes(*rest.first_chunk()?),
        (_, true) => i64::from_be_bytes(*rest.first_chunk()?),
    })
}
