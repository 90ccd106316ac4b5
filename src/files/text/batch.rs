//! Reads many short decimals at once, to the same result as [`super::decimal::whole`].
//!
//! One decimal is a long chain of dependent steps. So each step is taken for the whole batch before
//! the next, with no branches, and the compiler makes vector code of those that are plain integers.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{u8x32, u16x16, u32x8, u64x4};

use crate::vectorized;

use super::decimal::{HELD_DIGITS, Spelling, nearest};
use super::scan::form;

/// The cells in a batch.
pub const SIZE: usize = 64;

/// A short cell has fewer bytes than this.
const WIDTH: usize = 32;

type Each<T> = [T; SIZE];

/// The fields of a `Number` for each cell.
pub struct CellBatch {
    pub values: Each<f64>,
    pub places: Each<i16>,
    pub digits: Each<u8>,
    /// Zero for a cell that was not read: it is long, odd, or too near a tie.
    pub forms: Each<u8>,
    /// A copy of each cell, after as much padding, so that a vector can end anywhere in one.
    copies: [[u8; WIDTH]; SIZE + 2],
    characters: Characters,
    layout: CellLayout,
    /// The digits of each in groups of eight, as the low halves of these words.
    eights: Each<[u64; 4]>,
    /// A bit for each digit that is zero, with the last digit in the top bit.
    zeros: Each<u32>,
    /// The last four bytes of each.
    tails: Each<u32>,
    powers: Each<i32>,
}

/// What the characters of each cell are, with a bit for each.
struct Characters {
    lengths: Each<u32>,
    numerals: Each<u32>,
    points: Each<u32>,
    letters: Each<u32>,
    minuses: Each<u32>,
    pluses: Each<u32>,
}

/// Where the parts of each cell are.
struct CellLayout {
    /// The length before any exponent, or zero if the cell is no short decimal.
    lasts: Each<u32>,
    /// One if it has a point.
    gaps: Each<u32>,
    decimals: Each<u32>,
    /// The digits before any exponent, and those in it.
    written: Each<u32>,
    exponent_digits: Each<u32>,
}

impl CellBatch {
    pub fn new() -> Self {
        let none = [0; SIZE];
        let [lengths, numerals, points, letters, minuses, pluses] = [none; 6];
        let [lasts, gaps, decimals, written, exponent_digits] = [none; 5];
        Self {
            values: [0.0; SIZE],
            places: [0; SIZE],
            digits: [0; SIZE],
            forms: [0; SIZE],
            copies: [[0; WIDTH]; SIZE + 2],
            characters: Characters { lengths, numerals, points, letters, minuses, pluses },
            layout: CellLayout { lasts, gaps, decimals, written, exponent_digits },
            eights: [[0; 4]; SIZE],
            zeros: none,
            tails: none,
            powers: [0; SIZE],
        }
    }

    /// Reads the cells at these places in `text`, with `mark` as their point.
    pub fn read(&mut self, text: &[u8], cells: &Each<Range<usize>>, mark: u8) {
        vectorized!(simd => {
            self.classify(simd, text, cells, mark);
            self.lay_out();
            self.gather_digits(simd);
            self.spell();
            self.round();
        })
    }

    #[inline(always)]
    fn classify<S: Simd>(&mut self, simd: S, text: &[u8], cells: &Each<Range<usize>>, mark: u8) {
        let found = &mut self.characters;
        for (at, cell) in cells.iter().enumerate() {
            let Some(bytes) = text.get(cell.start..cell.start + WIDTH) else {
                found.lengths[at] = 0;
                continue;
            };
            self.copies[at + 1].copy_from_slice(bytes);
            let bytes = u8x32::from_slice(simd, bytes);
            found.lengths[at] = (cell.end - cell.start).min(WIDTH) as u32;
            found.numerals[at] = (bytes - b'0').simd_le(9).to_bitmask() as u32;
            found.points[at] = bytes.simd_eq(mark).to_bitmask() as u32;
            // That is d or e, in either case.
            found.letters[at] = (bytes | 0x21).simd_eq(b'e').to_bitmask() as u32;
            found.minuses[at] = bytes.simd_eq(b'-').to_bitmask() as u32;
            found.pluses[at] = bytes.simd_eq(b'+').to_bitmask() as u32;
        }
    }

    #[inline(always)]
    fn lay_out(&mut self) {
        let (found, layout) = (&self.characters, &mut self.layout);
        for at in 0..SIZE {
            let length = found.lengths[at] % WIDTH as u32;
            let lowest = |bits: u32| bits & bits.wrapping_neg();
            let letter = lowest(found.letters[at] | 1 << length);
            let point = lowest(found.points[at] | letter);
            let signs = (found.minuses[at] | found.pluses[at]) & (1 | letter << 1);
            let unexplained = !(found.numerals[at] | signs | point | letter) & ((1 << length) - 1);
            let (last, gap) = (letter.trailing_zeros(), u32::from(point != letter));
            let written = last.wrapping_sub(gap + (signs & 1));
            let exponent_digits = length.saturating_sub(last + 1 + u32::from(signs > 1));
            let is_short = (unexplained == 0)
                & (written as i32 > 0)
                & (exponent_digits <= 3)
                & ((exponent_digits > 0) | (last == length));
            layout.lasts[at] = if is_short { last } else { 0 };
            layout.gaps[at] = gap;
            layout.decimals[at] = last.wrapping_sub(point.trailing_zeros() + gap);
            layout.written[at] = written;
            layout.exponent_digits[at] = exponent_digits;
        }
    }

    #[inline(always)]
    fn gather_digits<S: Simd>(&mut self, simd: S) {
        /// The 32 bytes from position `n` on end in `n` that keep a numeral's value.
        static TAIL: [[u8; WIDTH]; 2] = [[0; WIDTH], [0x0f; WIDTH]];
        let load = |bytes: &[u8]| u8x32::from_slice(simd, &bytes[..WIDTH]);
        let tail = |count: u32| load(&TAIL.as_flattened()[count as usize % WIDTH..]);
        let layout = &self.layout;
        for at in 0..SIZE {
            let copy = &self.copies.as_flattened()[at * WIDTH..][..2 * WIDTH];
            let ending_at = |end: u32| load(&copy[end as usize % WIDTH..]);
            // The digits are aligned to the right, with those before the point moved onto it.
            let (last, decimals) = (layout.lasts[at], tail(layout.decimals[at]));
            let whole = ending_at(last.wrapping_sub(layout.gaps[at])) & tail(layout.written[at]);
            let units = ending_at(last) & decimals | whole & !decimals;
            self.zeros[at] = units.simd_eq(0).to_bitmask() as u32;
            // Neighbours merge into pairs, then fours, then eights.
            let pairs = (units.bitcast::<u16x16<S>>() * (10 << 8 | 1)) >> 8;
            let fours = (pairs.bitcast::<u32x8<S>>() * (100 << 16 | 1)) >> 16;
            let scaled = (fours * 10_000).bitcast::<u64x4<S>>();
            self.eights[at] = (scaled + (fours.bitcast::<u64x4<S>>() >> 32)).into();
            let end = WIDTH + self.characters.lengths[at] as usize % WIDTH;
            self.tails[at] = u32::from_le_bytes(bytemuck::pod_read_unaligned(&copy[end - 4..end]));
        }
    }

    #[inline(always)]
    fn spell(&mut self) {
        let layout = &self.layout;
        for at in 0..SIZE {
            let (last, count) = (layout.lasts[at] % WIDTH as u32, layout.exponent_digits[at] % 4);
            let word = (self.tails[at] >> 8) & 0x0f0f0f & !(0xffffff >> (8 * count));
            let size = ((word & 0xff) * 100 + (word >> 8 & 0xff) * 10 + (word >> 16)) as i32;
            let exponent = if self.characters.minuses[at] >> last & 2 != 0 { -size } else { size };
            let spelling = Spelling {
                has_point: layout.gaps[at] == 1,
                has_exponent: count > 0,
                ends_in_zero: self.zeros[at] >> 31 == 1,
                decimals: layout.decimals[at],
                digits: 32 - self.zeros[at].trailing_ones(),
                power: exponent.wrapping_sub(layout.decimals[at] as i32),
            };
            // An integer of 16 digits may be one that f64 cannot hold.
            let most = if spelling.form() == form::INTEGER { 15 } else { HELD_DIGITS };
            self.forms[at] =
                if (last > 0) & (spelling.digits <= most) { spelling.form() } else { 0 };
            (self.places[at], self.digits[at]) = (spelling.place(), spelling.digits as u8);
            self.powers[at] = spelling.power;
        }
    }

    #[inline(always)]
    fn round(&mut self) {
        for at in 0..SIZE {
            let [_, high, middle, low] = self.eights[at].map(|word| word & 0xffff_ffff);
            let digits = high.wrapping_mul(10u64.pow(16)).wrapping_add(middle * 10u64.pow(8) + low);
            let sign = u64::from(self.characters.minuses[at]) << 63;
            match nearest(digits, self.powers[at].into()) {
                Some(size) => self.values[at] = f64::from_bits(size.to_bits() | sign),
                None => self.forms[at] = 0,
            }
        }
    }
}
