//! Counts of the mismatches that have no size: NaNs, infinities, signs of zero, flushed values.

use std::ops::AddAssign;

use crate::number::Format;

/// The counts.
#[derive(Debug, Clone, Copy, Default)]
pub struct Specials {
    /// Elements with a NaN or an infinity on either side.
    pub non_finite: u64,
    /// NaN on the left alone, and on the right alone.
    pub lone_nan: [u64; 2],
    /// NaN on both sides.
    pub both_nan: u64,
    /// Of those, the ones whose bits differ.
    pub payload: u64,
    /// An infinity against a finite value or the other infinity.
    pub infinity: u64,
    /// +0 against -0.
    pub zero_sign: u64,
    /// Zero on the left against a subnormal, and zero on the right against one.
    pub flushed: [u64; 2],
}

impl Specials {
    /// Elements that differ by no finite amount.
    pub fn mismatches(&self) -> u64 {
        self.lone_nan[0] + self.lone_nan[1] + self.infinity
    }
}

impl AddAssign for Specials {
    fn add_assign(&mut self, other: Self) {
        self.non_finite += other.non_finite;
        self.both_nan += other.both_nan;
        self.payload += other.payload;
        self.infinity += other.infinity;
        self.zero_sign += other.zero_sign;
        for side in 0..2 {
            self.lone_nan[side] += other.lone_nan[side];
            self.flushed[side] += other.flushed[side];
        }
    }
}

/// The counting loops for one of the processor's types.
pub trait SpecialCounter: Sized {
    /// Counts the elements that are not finite on both sides, and replaces them by zeros.
    fn take_non_finite(left: &mut [Self], right: &mut [Self]) -> Specials;

    /// Counts signs of zero, and zeros against values that round to a subnormal of `format`.
    fn count_zeros(pairs: impl Iterator<Item = (Self, Self)>, format: Option<Format>) -> Specials;
}

macro_rules! census {
    ($float:ty, $count:ty) => {
        impl SpecialCounter for $float {
            #[inline(always)]
            fn take_non_finite(left: &mut [Self], right: &mut [Self]) -> Specials {
                let mut counts: [$count; 6] = [0; 6];
                for (left, right) in left.iter_mut().zip(right) {
                    let (x, y) = (*left, *right);
                    let finite = x.is_finite() & y.is_finite();
                    let both = x.is_nan() & y.is_nan();
                    counts[0] += !finite as $count;
                    counts[1] += x.is_nan() as $count;
                    counts[2] += y.is_nan() as $count;
                    counts[3] += both as $count;
                    counts[4] += (both & (x.to_bits() != y.to_bits())) as $count;
                    counts[5] += (!finite & ((x < y) | (x > y))) as $count;
                    (*left, *right) = if finite { (x, y) } else { (0.0, 0.0) };
                }
                let [non_finite, left, right, both_nan, payload, infinity] = counts.map(u64::from);
                let lone_nan = [left - both_nan, right - both_nan];
                Specials {
                    non_finite,
                    lone_nan,
                    both_nan,
                    payload,
                    infinity,
                    ..Specials::default()
                }
            }

            #[inline(always)]
            fn count_zeros(
                pairs: impl Iterator<Item = (Self, Self)>,
                format: Option<Format>,
            ) -> Specials {
                let (low, high) = format
                    .map_or((0.0, 0.0), |f| ((f.ulp(0.0) / 2.0) as Self, f.min_normal() as Self));
                let mut counts: [$count; 3] = [0; 3];
                for (x, y) in pairs {
                    counts[0] += ((x == y) & (x.to_bits() != y.to_bits())) as $count;
                    counts[1] += ((x == 0.0) & (y.abs() > low) & (y.abs() < high)) as $count;
                    counts[2] += ((y == 0.0) & (x.abs() > low) & (x.abs() < high)) as $count;
                }
                let [zero_sign, left, right] = counts.map(u64::from);
                Specials { zero_sign, flushed: [left, right], ..Specials::default() }
            }
        }
    };
}

census!(f32, u32);
census!(f64, u64);

/// |left - right - rest|: zero for two NaNs or equal infinities, infinite for any other such pair.
#[inline(always)]
pub fn gap(left: f64, right: f64, rest: f64) -> f64 {
    let size = ((left - right) - rest).abs();
    let same = (left == right) | (left.is_nan() & right.is_nan());
    match (size.is_nan(), same) {
        (false, _) => size,
        (true, true) => 0.0,
        (true, false) => f64::INFINITY,
    }
}
