//! Fortran's sequential unformatted files: records of raw data, each between two counts of its bytes.

use std::io::{Cursor, Read};

use crate::error::Result;
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error};

use super::bytes::{Bytes, Limit};
use super::foreign::integer;
use super::options::ReadFlag;
use super::{Entry, ReadOptions, check_tensor_count, raw};

/// The width of a file's counts, and whether it is big-endian.
fn markers(bytes: &[u8]) -> Option<(usize, bool)> {
    let dialects = [(4, false), (4, true), (8, false), (8, true)];
    dialects.into_iter().find(|&(width, big_endian)| has_records(bytes, width, big_endian))
}

pub fn recognises(bytes: &[u8]) -> bool {
    markers(bytes).is_some()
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

/// A tensor for each record, named by its number from 1.
pub fn entries(bytes: &Bytes, options: &ReadOptions) -> Result<Vec<Entry>> {
    let (width, big_endian) = markers(bytes).expect("the file was recognised");
    if options.stored_as.is_none() && options.records.is_empty() {
        return Err(error!("Fortran's sequential records do not say their types").help(
            "give that of all, as in --stored-as f64, or of each in turn, as in --records i32,f64",
        ));
    }
    let (mut records, mut parts, mut at) = (Vec::new(), Vec::new(), 0);
    while at < bytes.len() || !parts.is_empty() {
        let number = records.len() + 1;
        let marker = |at| {
            integer(bytes, at, width, big_endian)
                .ok_or_else(|| error!("truncated inside Fortran record {number}"))
        };
        let before = marker(at)?;
        let size = before.unsigned_abs() as usize;
        if marker((at + width).saturating_add(size))?.unsigned_abs() as usize != size {
            bail!("corrupt: the counts before and after Fortran record {number} differ");
        }
        parts.push(bytes.part(at + width, size)?);
        at += size + 2 * width;
        check_tensor_count(number + parts.len())?;
        // A negative count says that the record goes on.
        if before >= 0 {
            records.push(std::mem::take(&mut parts));
        }
    }
    let entry = |(index, parts): (usize, Vec<Bytes>)| {
        let listed = &options.records;
        let dtype = listed.get(index).copied().or(options.stored_as);
        let dtype = dtype.unwrap_or_else(|| listed[index % listed.len()]);
        let options = options.clone();
        Entry::new((index + 1).to_string(), move || read(&parts, dtype, big_endian, &options))
    };
    Ok(records.into_iter().enumerate().map(entry).collect())
}

fn read(parts: &[Bytes], dtype: Dtype, big_endian: bool, given: &ReadOptions) -> Result<Tensor> {
    let data = match parts {
        [only] => only.clone(),
        _ => {
            let readers = parts.iter().cloned().map(Cursor::new).collect();
            Bytes::spool(Joined(readers), &|_| Ok(Limit::unpacked()))?
        }
    };
    let complex = given.pairs_up(dtype);
    let count = (data.len() / dtype.bytes()) >> u8::from(complex);
    // One shape serves a whole file, in which only some records can have it.
    let fits =
        |shape: &Vec<usize>| given.offset.is_some() || Tensor::checked_len(shape) == Ok(count);
    let shape = given.shape.clone().filter(fits);
    given.apply(&[
        (ReadFlag::StoredAs, true),
        (ReadFlag::Records, true),
        (ReadFlag::Offset, true),
        (ReadFlag::ColumnMajor, true),
        (ReadFlag::BigEndian, big_endian),
        (ReadFlag::Shape, shape.is_some()),
    ]);
    let (stored_as, offset) = (Some(dtype), given.offset);
    let own =
        ReadOptions { stored_as, shape, offset, big_endian, complex, ..ReadOptions::default() };
    raw::read(&data, &ReadOptions { column_major: true, ..own }).map_err(|error| {
        error.help("give each record's type, as in --records i32,f64, or pick one with FILE:2")
    })
}

/// The parts of a record, read one after another.
struct Joined(std::collections::VecDeque<Cursor<Bytes>>);

impl Read for Joined {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        while let Some(part) = self.0.front_mut() {
            match part.read(out)? {
                0 if !out.is_empty() => self.0.pop_front(),
                count => return Ok(count),
            };
        }
        Ok(0)
    }
}
