//! A block of both sides in f64.

use std::ops::{AddAssign, Range};

use super::specials::gap;

/// What moduli cannot show, counted on the way.
#[derive(Debug, Clone, Copy, Default)]
pub struct Parts {
    /// Finite elements whose sides differ, leaving the remainder aside.
    pub unequal: u64,
    /// Equal elements in which a zero part has changed its sign.
    pub zero_sign: u64,
    /// The sum of the differences of each part.
    pub signed: [f64; 2],
}

impl AddAssign for Parts {
    fn add_assign(&mut self, other: Self) {
        self.unequal += other.unequal;
        self.zero_sign += other.zero_sign;
        self.signed = [0, 1].map(|part| self.signed[part] + other.signed[part]);
    }
}

/// A few elements of both sides, padded with zeros. Each difference is `left - right - rest`.
#[repr(C, align(64))]
pub struct Block {
    pub left: [f64; Self::SIZE],
    pub right: [f64; Self::SIZE],
    pub rest: [f64; Self::SIZE],
    pub has_rest: bool,
    /// Of complex elements, what their moduli leave out.
    pub parts: Option<Parts>,
    pub range: Range<usize>,
}

impl Block {
    /// Few enough that a block and what is made from it stay in the first-level cache.
    pub const SIZE: usize = 512;

    /// An empty block.
    pub fn new() -> Self {
        let zeros = [0.0; Self::SIZE];
        Self { left: zeros, right: zeros, rest: zeros, has_rest: false, parts: None, range: 0..0 }
    }

    /// Fills `out` with each element's [`gap`].
    pub fn gaps(&self, out: &mut [f64]) {
        let elements = self.left.iter().zip(&self.right).zip(&self.rest);
        crate::vectorized!(for (out, ((&left, &right), &rest)) in out.iter_mut().zip(elements) {
            *out = gap(left, right, rest);
        });
    }
}
