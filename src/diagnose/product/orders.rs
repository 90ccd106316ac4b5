//! What the usual orders of summation do with one element's terms.

use crate::number::two_sum;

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

/// Calls `$walk::<LANES>` for 1 to 64 interleaved lanes.
macro_rules! each_lane_count {
    ($walk:ident($($argument:expr),*)) => {
        [$walk::<1>($($argument),*), $walk::<2>($($argument),*), $walk::<4>($($argument),*), $walk::<8>($($argument),*),
         $walk::<16>($($argument),*), $walk::<32>($($argument),*), $walk::<64>($($argument),*)]
    };
}

/// Visits the terms a round of lanes at a time, from either end.
#[inline(always)]
fn walk<const LANES: usize>(terms: &[f64], backwards: bool, visit: impl FnMut(&[f64; LANES])) {
    let rounds = terms.as_chunks().0.iter();
    if backwards { rounds.rev().for_each(visit) } else { rounds.for_each(visit) }
}

fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

fn lane_path<const LANES: usize>(terms: &[f64]) -> Path {
    let one_way = |backwards| {
        let [mut sums, mut energies, mut peaks] = [[0.0; LANES]; 3];
        walk::<LANES>(terms, backwards, |round| {
            for lane in 0..LANES {
                sums[lane] += round[lane];
                // Adding zero is exact.
                energies[lane] += if round[lane] == 0.0 { 0.0 } else { sums[lane] * sums[lane] };
                peaks[lane] = larger(peaks[lane], sums[lane].abs());
            }
        });
        let peak = peaks.into_iter().fold(0.0, larger);
        Path {
            energy: energies.iter().sum(),
            peak,
            running_peak: if LANES == 1 { peak } else { 0.0 },
        }
    };
    one_way(false).max(one_way(true))
}

/// The partial sums of one running sum, forwards or backwards. They show cancellation.
pub fn prefixes(terms: &[f64]) -> Path {
    lane_path::<1>(terms)
}

/// The same over every number of lanes. They show alternating signs.
pub fn lanes(terms: &[f64]) -> Path {
    each_lane_count!(lane_path(terms)).into_iter().fold(Path::default(), Path::max)
}

/// The systematic error of adding the terms to a sum whose spacing is `top`, or up to 8 times finer.
///
/// Such an addition rounds the term to a multiple of the spacing, whatever the order. Equal terms
/// all round alike, and small ones all vanish.
pub fn grid_bias(terms: &[f64], top: f64, finest: f64, truncating: bool) -> f64 {
    /// Adding and removing this rounds a smaller number to a whole one.
    const WHOLE: f64 = 1.5 * (1u64 << 52) as f64;
    let at_spacing = |grid: f64| {
        let (mut positive, mut negative, mut repeated, mut cut, mut previous) =
            (0.0, 0.0, 0.0, 0.0, f64::NAN);
        let inverse = grid.recip();
        for &term in terms {
            let steps = term * inverse;
            let whole = if steps.abs() < WHOLE / 3.0 {
                (steps + WHOLE) - WHOLE
            } else {
                steps.round_ties_even()
            };
            let lost = whole - steps;
            positive += if term > 0.0 { lost } else { 0.0 };
            negative += if term > 0.0 { 0.0 } else { lost };
            repeated += if term == previous { lost.abs() } else { 0.0 };
            cut += if whole.abs() > steps.abs() { lost - steps.signum() } else { lost };
            previous = term;
        }
        grid * (f64::abs(positive) + f64::abs(negative)).max(repeated).max(if truncating {
            f64::abs(cut)
        } else {
            0.0
        })
    };
    [1.0, 2.0, 4.0, 8.0]
        .into_iter()
        .map(|finer| at_spacing((top / finer).max(finest).max(1e-300)))
        .fold(0.0, f64::max)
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

fn lane_drift<const LANES: usize>(terms: &[f64], precision: Precision) -> f64 {
    let one_way = |backwards| {
        let [mut sums, mut errors, mut drifts] = [[0.0; LANES]; 3];
        walk::<LANES>(terms, backwards, |round| {
            for lane in 0..LANES {
                let (sum, lost) = two_sum(sums[lane], round[lane]);
                sums[lane] = precision.round(sum);
                errors[lane] += (sum - sums[lane]) + lost;
                drifts[lane] = larger(drifts[lane], errors[lane].abs());
            }
        });
        drifts.iter().sum::<f64>()
    };
    one_way(false).max(one_way(true))
}

/// The largest running error of 26 orders, really run with `bits` of precision: 1 to 64 lanes, and
/// pairwise blocks of 2 to 64, each forwards and backwards. It shows ties, ramps and periodic data.
pub fn drift(terms: impl Iterator<Item = f64>, bits: i32) -> f64 {
    let precision = Precision { dropped: (53 - bits) as u32 };
    let mut terms: Vec<f64> = terms.map(|term| precision.round(term)).collect();
    let mut largest =
        each_lane_count!(lane_drift(&terms, precision)).into_iter().fold(0.0, f64::max);
    for _ in 0..6 {
        terms =
            terms.as_chunks().0.iter().map(|[left, right]| precision.round(left + right)).collect();
        largest = largest.max(lane_drift::<1>(&terms, precision));
    }
    largest
}
