//! A histogram of ULP distances in powers of two, counted with vector instructions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::number::Real;

/// An upper bound in ULPs, and how many elements lie within it but beyond the power of two below.
///
/// The bounds are 0, 0.5, 1, 2, 4 and so on. Infinity stands for all that have no bit in common:
/// those over 2^(precision - 1) ULPs apart.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bin(pub Real, pub u64);

impl Bin {
    /// The bound as a chart labels it: `0`, `≤0.5`, `≤16`, `≤2^20`, `more`.
    pub fn label(&self) -> String {
        match self.0.0 {
            0.0 => "0".into(),
            f64::INFINITY => "more".into(),
            bound if bound <= 1024.0 => format!("≤{bound}"),
            bound => format!("≤2^{}", bound.log2()),
        }
    }
}

/// Four words that vector instructions treat as one.
pub type WordLanes = [u64; 4];

/// Counts how often each bit of a word is set, for up to 2^20 rows.
///
/// Each element sets the bit of its bin. Scattered increments cannot be vectorised, but this can:
/// plane `k` holds bit `k` of 256 counters, and rows enter through carry-save adders.
#[derive(Default)]
pub struct BitCounter {
    planes: [WordLanes; 21],
}

impl BitCounter {
    /// Counts the bits of `rows`, and overwrites them.
    #[inline(always)]
    pub fn add(&mut self, rows: &mut [WordLanes]) {
        let mut length = rows.len();
        let mut planes = &mut self.planes[..];
        // Eight rows at a time, while they divide evenly, keep three planes in registers.
        while length >= 8 && length.is_multiple_of(8) {
            let [mut ones, mut twos, mut fours] = [planes[0], planes[1], planes[2]];
            length /= 8;
            for group in 0..length {
                let x = &rows[8 * group..][..8];
                let (a, b) = (carry(&mut ones, x[0], x[1]), carry(&mut ones, x[2], x[3]));
                let first = carry(&mut twos, a, b);
                let (a, b) = (carry(&mut ones, x[4], x[5]), carry(&mut ones, x[6], x[7]));
                let second = carry(&mut twos, a, b);
                rows[group] = carry(&mut fours, first, second);
            }
            planes[..3].copy_from_slice(&[ones, twos, fours]);
            planes = &mut planes[3..];
        }
        for &row in &rows[..length] {
            let mut row = row;
            for plane in planes.iter_mut() {
                row = carry(plane, row, [0; 4]);
            }
        }
    }

    /// Calls `visit(bit, count)` with parts of each bit's total.
    pub fn for_each(&self, mut visit: impl FnMut(usize, u64)) {
        for (weight, plane) in self.planes.iter().enumerate() {
            for mut word in *plane {
                while word != 0 {
                    visit(word.trailing_zeros() as usize, 1 << weight);
                    word &= word - 1;
                }
            }
        }
    }
}

/// Adds `a` and `b` to `sum`, bit by bit, and gives the carries.
#[inline(always)]
fn carry(sum: &mut WordLanes, a: WordLanes, b: WordLanes) -> WordLanes {
    let mut carries = [0; 4];
    for word in 0..4 {
        let either = a[word] ^ b[word];
        carries[word] = (a[word] & b[word]) | (sum[word] & either);
        sum[word] ^= either;
    }
    carries
}
