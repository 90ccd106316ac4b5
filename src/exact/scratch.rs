//! Working space, obtained with few page faults.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;
const MOST_SPARES: usize = 24;

thread_local!(static SPARES: RefCell<Vec<Vec<f64>>> = const { RefCell::new(Vec::new()) });

/// Aligned working space with arbitrary contents, which its thread reuses once it is dropped.
pub(super) struct Scratch {
    storage: Vec<f64>,
    start: usize,
    len: usize,
}

impl Scratch {
    pub fn new(len: usize) -> Self {
        let alignment = if 8 * len > HUGE_PAGE / 4 { HUGE_PAGE } else { CACHE_LINE };
        let capacity = len.next_power_of_two().max(alignment / 8).max(512) + alignment / 8;
        let spare = SPARES.with_borrow_mut(|spares| {
            let found = spares.iter().rposition(|spare| spare.len() == capacity);
            found.map(|index| spares.remove(index))
        });
        let storage = spare.unwrap_or_else(|| vec![0.0; capacity]);
        let start = storage.as_ptr().addr().wrapping_neg() % alignment / 8;
        Self { storage, start, len }
    }

    pub fn filled(len: usize, value: f64) -> Self {
        let mut scratch = Self::new(len);
        scratch.fill(value);
        scratch
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SPARES.with_borrow_mut(|spares| {
            if spares.len() == MOST_SPARES {
                spares.remove(0);
            }
            spares.push(std::mem::take(&mut self.storage));
        });
    }
}

impl Deref for Scratch {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Scratch {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.storage[self.start..][..self.len]
    }
}
