//! What the usual orders of summation do with one element's terms.
//!
//! Each order is walked forwards and backwards at once, as a lone running sum leaves the processor
//! idle.

use crate::number::two_sum;
use crate::vectorized;

/// The most lanes that an order is walked with. Terms come in whole rounds of this many.
pub const ROUND: usize = 64;

/// The partial sums of the order that makes them largest.
#[derive(Clone, Copy, Default)]
pub struct Path {
    /// The sum of their squares.
    pub energy: f64,
    /// The largest.
    pub peak: f64,
    /// The largest that takes its terms in a row, as a tensor core does.
    pub running_peak: f64,
}

impl Path {
    pub fn max(self, other: Self) -> Self {
        Self {
            energy: self.energy.max(other.energy),
            peak: self.peak.max(other.peak),
            running_peak: self.running_peak.max(other.running_peak),
        }
    }
}

/// Calls `$walk::<LANES>` for 2 to 64 interleaved lanes.
macro_rules! each_lane_count {
    ($walk:ident $arguments:tt) => {
        each_lane_count!($walk $arguments 2 4 8 16 32 64)
    };
    ($walk:ident $arguments:tt $($lanes:literal)+) => {
        vectorized!([$($walk::<$lanes> $arguments),+])
    };
}

/// Each round of lanes from the start, with its like from the end.
#[inline(always)]
fn both_ways<const LANES: usize>(terms: &[f64]) -> impl Iterator<Item = [[f64; LANES]; 2]> {
    let rounds = terms.as_chunks().0.iter();
    rounds.clone().zip(rounds.rev()).map(|(forward, backward)| [*forward, *backward])
}

#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The larger of the two ways' totals over their lanes.
fn larger_total<const LANES: usize>(ways: [[f64; LANES]; 2]) -> f64 {
    larger(ways[0].iter().sum(), ways[1].iter().sum())
}

#[inline(always)]
fn lane_path<const LANES: usize>(terms: &[f64]) -> Path {
    let [mut sums, mut energies, mut peaks] = [[[0.0; LANES]; 2]; 3];
    for round in both_ways::<LANES>(terms) {
        let states = sums.as_flattened_mut().iter_mut().zip(energies.as_flattened_mut());
        for (((sum, energy), peak), &term) in
            states.zip(peaks.as_flattened_mut()).zip(round.as_flattened())
        {
            *sum += term;
            // Adding zero is exact.
            *energy += if term == 0.0 { 0.0 } else { *sum * *sum };
            *peak = larger(*peak, sum.abs());
        }
    }
    let peak = peaks.into_iter().flatten().fold(0.0, larger);
    Path { energy: larger_total(energies), peak, running_peak: if LANES == 1 { peak } else { 0.0 } }
}

/// The partial sums of one running sum. They show cancellation.
pub fn prefixes(terms: &[f64]) -> Path {
    lane_path::<1>(terms)
}

/// The same over several lanes. They show alternating signs.
pub fn lanes(terms: &[f64]) -> Path {
    each_lane_count!(lane_path(terms)).into_iter().fold(Path::default(), Path::max)
}

/// The systematic error of adding the terms to a sum whose spacing is `top`, or up to 8x finer.
///
/// Such an addition rounds the term to a multiple of the spacing, whatever the order. Equal terms
/// all round alike, and small ones all vanish.
pub fn grid_bias(terms: &[f64], top: f64, finest: f64, truncating: bool) -> f64 {
    const LANES: usize = 4;
    let at_spacing = |grid: f64| {
        let inverse = grid.recip();
        let totals = vectorized!({
            let [mut positive, mut negative, mut repeated, mut cut] = [[0.0; LANES]; 4];
            let mut last = f64::NAN;
            for round in terms.as_chunks::<LANES>().0 {
                let previous = [last, round[0], round[1], round[2]];
                for (lane, &term) in round.iter().enumerate() {
                    let steps = term * inverse;
                    let lost = steps.round_ties_even() - steps;
                    positive[lane] += if term > 0.0 { lost } else { 0.0 };
                    negative[lane] += if term > 0.0 { 0.0 } else { lost };
                    repeated[lane] += if term == previous[lane] { lost.abs() } else { 0.0 };
                    cut[lane] += steps.trunc() - steps;
                }
                last = round[LANES - 1];
            }
            [positive, negative, repeated, cut]
        });
        let [positive, negative, repeated, cut] =
            totals.map(|lanes| lanes.iter().sum::<f64>().abs());
        grid * (positive + negative).max(repeated).max(if truncating { cut } else { 0.0 })
    };
    let spacings = [1.0, 2.0, 4.0, 8.0].map(|finer| (top / finer).max(finest).max(1e-300));
    spacings.into_iter().map(at_spacing).fold(0.0, f64::max)
}

/// Rounds to a number of significant bits, to nearest even, with no limit on the exponent.
#[derive(Clone, Copy)]
struct Precision {
    dropped: u32,
}

impl Precision {
    #[inline(always)]
    fn round(self, x: f64) -> f64 {
        let (bits, mask) = (x.to_bits(), (1u64 << self.dropped) - 1);
        f64::from_bits(bits.wrapping_add((mask >> 1) + (bits >> self.dropped & mask & 1)) & !mask)
    }
}

#[inline(always)]
fn lane_drift<const LANES: usize>(terms: &[f64], precision: Precision) -> f64 {
    let [mut sums, mut errors, mut drifts] = [[[0.0; LANES]; 2]; 3];
    for round in both_ways::<LANES>(terms) {
        let states = sums.as_flattened_mut().iter_mut().zip(errors.as_flattened_mut());
        for (((sum, error), drift), &term) in
            states.zip(drifts.as_flattened_mut()).zip(round.as_flattened())
        {
            let (unrounded, lost) = two_sum(*sum, term);
            *sum = precision.round(unrounded);
            *error += (unrounded - *sum) + lost;
            *drift = larger(*drift, error.abs());
        }
    }
    larger_total(drifts)
}

/// The largest running error of 26 orders, really run with `bits` of precision on the terms times
/// `factor`: 1 to 64 lanes, and pairwise blocks of 2 to 64, each forwards and backwards. It shows
/// ties, ramps and periodic data.
pub fn drift(terms: &[f64], factor: f64, bits: i32) -> f64 {
    let precision = Precision { dropped: (53 - bits) as u32 };
    let mut terms: Vec<f64> = terms.iter().map(|term| precision.round(term * factor)).collect();
    let mut largest =
        each_lane_count!(lane_drift(&terms, precision)).into_iter().fold(0.0, f64::max);
    for _ in 0..=ROUND.ilog2() {
        largest = largest.max(vectorized!(lane_drift::<1>(&terms, precision)));
        let pairs = terms.len() / 2;
        (0..pairs).for_each(|at| terms[at] = precision.round(terms[2 * at] + terms[2 * at + 1]));
        terms.truncate(pairs);
    }
    largest
}

#[cfg(test)]
mod tests {
    use crate::number::Format;
    use crate::number::vector::at_each_width;
    use crate::tensor::generate::{Distribution, Generator};

    use super::*;

    #[test]
    fn the_walks_cover_plain_loops_at_every_width() {
        let drawn = Generator::new(Distribution::Normal { mean: 0.3, std: 1.0 }, 5, "x");
        let terms = drawn.draw(&[5 * ROUND]).to_format(Format::F32).to_f64().into_owned();
        let backward: Vec<f64> = terms.iter().rev().copied().collect();
        let (mut peak, mut largest) = (0f64, 0f64);
        for (way, count) in [&terms, &backward].into_iter().flat_map(|x| [(x, 1), (x, 2), (x, 16)])
        {
            let mut drifts = 0.0;
            for lane in 0..count {
                let (mut exact, mut single, mut drift) = (0.0, 0f32, 0f64);
                for &term in way[lane..].iter().step_by(count) {
                    (exact, single) = (exact + term, single + term as f32);
                    drift = drift.max((exact - f64::from(single)).abs());
                    peak = peak.max(exact.abs());
                }
                drifts += drift;
            }
            largest = largest.max(drifts);
        }
        let walked = at_each_width(|| {
            let path = prefixes(&terms).max(lanes(&terms));
            [path.peak, drift(&terms, 1.0, 24), path.energy, grid_bias(&terms, 1e-5, 0.0, true)]
        });
        assert!(walked.iter().all(|figures| *figures == walked[0]));
        assert_eq!(walked[0][0], peak);
        assert!((0.999 * largest..3.0 * largest).contains(&walked[0][1]));
    }
}
