//! A spread of elements, on which a guess is tried before a whole pass is spent on it.

use crate::measure::sides::Sides;
use crate::measure::words::counted;
use crate::number::Format;
use crate::tensor::Tensor;

/// Left and right values that are both finite, and not both zero.
pub struct ValuePairs {
    pub pairs: Vec<[f64; 2]>,
    /// How many elements were looked at, if not all.
    looked_at: Option<u64>,
    /// A middling size of the values on the right.
    pub scale: f64,
}

impl ValuePairs {
    /// Looks at every element of a small tensor, and at short runs spread over a large one.
    pub fn of(sides: &Sides) -> Self {
        const RUNS: usize = 128;
        const RUN: usize = 16;
        let len = sides.len();
        let is_whole = len <= RUNS * RUN;
        let (runs, run) = if is_whole { (1, len) } else { (RUNS, RUN) };
        let (mut left, mut right) = (vec![0.0; runs * run], vec![0.0; runs * run]);
        for index in 0..runs {
            // An uneven offset within each stretch keeps the runs from sharing columns.
            let slack = len / runs - run + 1;
            let jitter = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 8;
            let start = index * (len / runs) + jitter as usize % slack;
            sides.left.read_f64(start, &mut left[index * run..][..run]);
            sides.right.read_f64(start, &mut right[index * run..][..run]);
        }
        let informative = |&[x, y]: &[f64; 2]| (x - y).is_finite() && (x != 0.0 || y != 0.0);
        let pairs: Vec<[f64; 2]> =
            left.into_iter().zip(right).map(Into::into).filter(informative).collect();
        Self::new(pairs, (!is_whole).then_some((runs * run) as u64))
    }

    fn new(pairs: Vec<[f64; 2]>, looked_at: Option<u64>) -> Self {
        let scale = quantile(pairs.iter().map(|pair| pair[1].abs()), 0.5).unwrap_or(0.0);
        Self { pairs, looked_at, scale }
    }

    /// Without the elements whose right side is as large as a fill value.
    pub fn below(mut self, floor: f64) -> Self {
        self.pairs.retain(|pair| pair[1].abs() < floor);
        Self::new(self.pairs, self.looked_at)
    }

    /// What to add to a claim that rests on the sample alone.
    pub fn caveat(&self) -> String {
        self.looked_at
            .map_or_else(String::new, |n| format!(" (in {} sampled)", counted(n, "element")))
    }

    /// A difference relative to its own value and to the usual one, so that cancellation and a wide
    /// range both leave it steady.
    pub fn score(&self, [left, right]: [f64; 2]) -> f64 {
        (left - right).abs() / (right.abs() + self.scale)
    }

    /// The root mean square of the differences over that of the right side, among scores to `limit`.
    pub fn relative_rms(&self, limit: f64) -> f64 {
        let kept = self.pairs.iter().filter(|pair| self.score(**pair) <= limit);
        let [apart, whole] = kept.fold([0.0; 2], |[apart, whole], [left, right]| {
            let [d, r] = [left - right, *right].map(|x| x / self.scale);
            [apart + d * d, whole + r * r]
        });
        (apart / whole).sqrt()
    }

    /// How well the elements with scores up to `limit` agree.
    pub fn agreement_within(&self, limit: f64, format: Format) -> Option<String> {
        let relative = Some(self.relative_rms(limit)).filter(|x| *x > 0.0)?;
        let bits = agreeing_bits(relative, format).round();
        Some(format!("The rest agree to about {bits} bits{}.", self.caveat()))
    }

    /// The narrowest format, if narrower than the stored one, that holds all of one side's values
    /// but not the other's.
    pub fn narrow_format(&self, side: usize, stored: Format) -> Option<Format> {
        let held = |format: Format, side: usize| {
            self.pairs.iter().filter(|pair| format.holds(pair[side])).count()
        };
        let varies = self.pairs.windows(2).filter(|two| two[0][side] != two[1][side]).count() >= 4;
        Format::ALL.into_iter().rev().find(|&format| {
            varies
                && format.precision() < stored.precision()
                && self.pairs.iter().all(|pair| format.holds(pair[side]))
                && 4 * held(format, 1 - side) <= self.pairs.len()
        })
    }

    /// The side that holds only values of a format narrower than it is stored in, and that format.
    pub fn narrower_side(&self, sides: &Sides) -> Option<(usize, Format)> {
        let narrow = |side: usize, tensor: &Tensor| self.narrow_format(side, tensor.format()?);
        [&sides.left, &sides.right]
            .into_iter()
            .enumerate()
            .find_map(|(side, it)| Some((side, narrow(side, it)?)))
    }

    /// Whether a side's values were rounded to `format`, which sets the last bit of about half of
    /// them. Small integers and other round numbers merely fit it.
    pub fn fills(&self, side: usize, format: Format) -> bool {
        let is_odd = |pair: &&[f64; 2]| (pair[side] / format.ulp(pair[side])) % 2.0 != 0.0;
        4 * self.pairs.iter().filter(is_odd).count() >= self.pairs.len()
    }
}

/// The value that `share` of those above zero lie below.
pub fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.filter(|x| *x > 0.0).collect();
    let rank = (values.len() as f64 * share) as usize;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// The bits that a relative difference leaves, to one decimal, up to all that the format has.
pub fn agreeing_bits(relative: f64, format: Format) -> f64 {
    let bits = if relative < 1.0 { (-relative.log2() * 10.0).round() / 10.0 } else { 0.0 };
    bits.min(format.precision().into())
}
