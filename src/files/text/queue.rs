//! Finds where plain cells end, and holds cells back until a batch of them can be read.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u8x32;

use crate::error::{Error, Result};

use super::at_line;
use super::batch::{self, CellBatch};
use super::numbers::Numbers;
use super::scan::NumberStyle;

/// Cells on their way to become numbers.
pub struct Queue<'a> {
    text: &'a str,
    style: NumberStyle,
    cells: [Range<usize>; batch::SIZE],
    count: usize,
    batch: CellBatch,
    /// Those of the full batches, or the first fault in them.
    numbers: Result<Numbers>,
}

impl<'a> Queue<'a> {
    /// The cells will lie in `text`, and follow `numbers`.
    pub fn new(text: &'a str, style: NumberStyle, numbers: Numbers) -> Self {
        let cells = [const { 0..0 }; batch::SIZE];
        Self { text, style, cells, count: 0, batch: CellBatch::new(), numbers: Ok(numbers) }
    }

    /// How many cells it has taken.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Takes a cell that should hold a number, in any form.
    #[inline(always)]
    pub fn push(&mut self, cell: Range<usize>) {
        self.cells[self.count % batch::SIZE] = cell;
        self.count += 1;
        if self.count.is_multiple_of(batch::SIZE) {
            self.read(batch::SIZE);
        }
    }

    /// The numbers, or the first fault in a cell, with its line.
    pub fn finish(mut self) -> Result<Numbers> {
        self.read(self.count % batch::SIZE);
        self.numbers
    }

    #[inline(never)]
    fn read(&mut self, count: usize) {
        let Self { text, style, cells, batch, numbers: Ok(numbers), .. } = self else { return };
        batch.read(text.as_bytes(), cells, style.mark);
        let mut complete = || {
            for (at, cell) in cells[..count].iter().enumerate() {
                if batch.forms[at] == 0 {
                    let place = |error: Error| at_line(text, cell.start, error);
                    let number = numbers.field(at, &text[cell.clone()], *style).map_err(place)?;
                    (batch.values[at], batch.places[at]) = (number.value, number.place);
                    (batch.digits[at], batch.forms[at]) = (number.digits, number.form);
                }
            }
            numbers.extend(batch, count)
        };
        if let Err(fault) = complete() {
            self.numbers = Err(fault);
        }
    }
}

/// The end of a short run of letters, digits and signs that starts at `start`. It stops at any of
/// `stops`, and at whatever could start a comment or a quotation, or pad a cell.
#[inline(always)]
pub fn plain_end<S: Simd, const STOPS: usize>(
    simd: S,
    text: &[u8],
    start: usize,
    stops: [u8; STOPS],
) -> Option<usize> {
    let bytes = u8x32::from_slice(simd, text.get(start..start + 32)?);
    let mut others =
        (bytes - b'+').simd_gt(b'z' - b'+') | bytes.simd_eq(b'/') | bytes.simd_eq(b'`');
    for stop in stops {
        others |= bytes.simd_eq(stop);
    }
    let length = (others.to_bitmask() as u32).trailing_zeros() as usize;
    (1..32).contains(&length).then_some(start + length)
}
