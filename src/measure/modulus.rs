//! Complex numbers as the kernels for real ones see them: each difference by its modulus, beside
//! the modulus of the right side.

use super::block::{Block, Parts};

/// The modulus, without overflow and with the same bits on every machine. NaN if a part is.
#[inline(always)]
pub fn modulus(real: f64, imaginary: f64) -> f64 {
    let (a, b) = (real.abs(), imaginary.abs());
    let (large, small) = if a > b { (a, b) } else { (b, a) };
    let ratio = small / large;
    let size = large * (1.0 + ratio * ratio).sqrt();
    if (large > 0.0) & (large < f64::INFINITY) { size.clamp(0.0, f64::MAX) } else { a + b }
}

/// Turns a block of real parts into one in which `left - right - rest` is the modulus of the
/// difference, and `right` that of the right side.
pub fn combine(real: &mut Block, imaginary: &Block) -> Parts {
    let mut parts = Parts::default();
    let [mut along, mut across] = [[0.0; Block::SIZE]; 2];
    crate::vectorized!(for at in 0..Block::SIZE {
        let (x, y) = ([real.left[at], imaginary.left[at]], [real.right[at], imaginary.right[at]]);
        let gaps = [(x[0] - y[0]) - real.rest[at], (x[1] - y[1]) - imaginary.rest[at]];
        let (size, own) = (modulus(y[0], y[1]), modulus(x[0], x[1]));
        let gap = modulus(gaps[0], gaps[1]);
        let is_equal = (x[0] == y[0]) & (x[1] == y[1]);
        let is_finite = (size < f64::INFINITY) & (own < f64::INFINITY);
        let gap = if gap < f64::MAX { gap } else { f64::MAX };
        // A small difference would be lost in the sum, so it stays apart.
        let is_apart = gap < size / (1u64 << 30) as f64;
        let moved = if is_apart { size } else { (size + gap).clamp(0.0, f64::MAX) };
        let left = if is_finite {
            moved
        } else if is_equal {
            size
        } else {
            -own
        };
        (real.left[at], real.right[at]) = (left, size);
        real.rest[at] = if is_finite { (left - size) - gap } else { 0.0 };
        let changed = (x[0].to_bits() != y[0].to_bits()) | (x[1].to_bits() != y[1].to_bits());
        parts.unequal += u64::from(is_finite & !is_equal);
        parts.zero_sign += u64::from(is_equal & changed);
        (along[at], across[at]) = if is_finite { (gaps[0], gaps[1]) } else { (0.0, 0.0) };
    });
    Parts { signed: [along, across].map(|part| crate::exact::wide::sum(&part)), ..parts }
}
