//! What the usual orders of summation do with one element's terms.
//!
//! Each order is walked forwards and backwards at once, as a lone running sum leaves the processor
//! idle.

use crate::number::two_sum;
use crate::vectorized;

/// The most lanes that an order is walked with. Terms come in whole rounds of this many.
pub const ROUND: usize = 64;

/// Takes a block of terms from the start and its like from the end, each of whole rounds.
pub type BlockVisitor<'a> = &'a mut dyn FnMut([&[f64]; 2]);

/// The terms of a sum, which may be too many to hold.
pub trait TermBlocks {
    /// Visits all the terms both ways, working inwards from each end and on to the other.
    fn for_each_pair(&self, visit: BlockVisitor);
    /// Visits all the terms in order.
    fn for_each(&self, visit: &mut dyn FnMut(&[f64]));
}

/// Three figures for each lane of each way, kept from one block to the next.
type LaneState<const LANES: usize> = [[[f64; LANES]; 2]; 3];

/// The partial sums of the order that makes them largest.
#[derive(Clone, Copy, Default)]
pub struct WorstPartialSums {
    /// The sum of their squares.
    pub energy: f64,
    /// The largest.
    pub peak: f64,
    /// The largest that takes its terms in a row, as a tensor core does.
    pub running_peak: f64,
}

impl WorstPartialSums {
    pub fn max(self, other: Self) -> Self {
        Self {
            energy: self.energy.max(other.energy),
            peak: self.peak.max(other.peak),
            running_peak: self.running_peak.max(other.running_peak),
        }
    }
}

/// Walks each block with `$walk` for 2 to 64 interleaved lanes, and gives `$finish` of each state.
macro_rules! each_lane_count {
    ($blocks:expr, $walk:ident($($argument:ident)?), $finish:ident) => {{
        let mut all = (start::<2>(), start::<4>(), start::<8>(), start::<16>(), start::<32>(), start::<64>());
        $blocks(&mut |ways: [&[f64]; 2]| {
            vectorized!({
                $walk(&mut all.0, ways $(, $argument)?);
                $walk(&mut all.1, ways $(, $argument)?);
                $walk(&mut all.2, ways $(, $argument)?);
                $walk(&mut all.3, ways $(, $argument)?);
                $walk(&mut all.4, ways $(, $argument)?);
                $walk(&mut all.5, ways $(, $argument)?);
            })
        });
        [$finish(all.0), $finish(all.1), $finish(all.2), $finish(all.3), $finish(all.4), $finish(all.5)]
    }};
}

fn start<const LANES: usize>() -> LaneState<LANES> {
    [[[0.0; LANES]; 2]; 3]
}

/// Each round of lanes from the start, with its like from the end.
#[inline(always)]
fn both_ways<const LANES: usize>(ways: [&[f64]; 2]) -> impl Iterator<Item = [[f64; LANES]; 2]> {
    let [forward, backward] = ways.map(|terms| terms.as_chunks().0.iter());
    forward.zip(backward.rev()).map(|(forward, backward)| [*forward, *backward])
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
fn lane_path<const LANES: usize>(state: &mut LaneState<LANES>, ways: [&[f64]; 2]) {
    let [mut sums, mut energies, mut peaks] = *state;
    for round in both_ways::<LANES>(ways) {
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
    *state = [sums, energies, peaks];
}

fn path_of<const LANES: usize>([_, energies, peaks]: LaneState<LANES>) -> WorstPartialSums {
    let peak = peaks.into_iter().flatten().fold(0.0, larger);
    WorstPartialSums {
        energy: larger_total(energies),
        peak,
        running_peak: if LANES == 1 { peak } else { 0.0 },
    }
}

/// The partial sums of one running sum. They show cancellation.
pub fn prefixes(terms: &dyn TermBlocks) -> WorstPartialSums {
    let mut state = start::<1>();
    terms.for_each_pair(&mut |ways| lane_path(&mut state, ways));
    path_of(state)
}

/// The same over several lanes. They show alternating signs.
pub fn lanes(terms: &dyn TermBlocks) -> WorstPartialSums {
    let blocks = |visit: BlockVisitor| terms.for_each_pair(visit);
    each_lane_count!(blocks, lane_path(), path_of)
        .into_iter()
        .fold(WorstPartialSums::default(), WorstPartialSums::max)
}

/// The systematic error of adding the terms to a sum whose spacing is `top`, or up to 8x finer.
///
/// Such an addition rounds the term to a multiple of the spacing, whatever the order. Equal terms
/// all round alike, and small ones all vanish.
pub fn grid_bias(terms: &dyn TermBlocks, top: f64, finest: f64, truncating: bool) -> f64 {
    const LANES: usize = 4;
    let spacings = [1.0, 2.0, 4.0, 8.0].map(|finer| (top / finer).max(finest).max(1e-300));
    let mut states = [([[0.0; LANES]; 4], f64::NAN); 4];
    let walk = |terms: &[f64], grid: f64, (totals, last): ([[f64; LANES]; 4], f64)| {
        let inverse = grid.recip();
        vectorized!({
            let ([mut positive, mut negative, mut repeated, mut cut], mut last) = (totals, last);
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
            ([positive, negative, repeated, cut], last)
        })
    };
    terms.for_each(&mut |terms| {
        states
            .iter_mut()
            .zip(spacings)
            .for_each(|(state, grid)| *state = walk(terms, grid, *state));
    });
    let bias = |(grid, (totals, _)): (f64, ([[f64; LANES]; 4], f64))| {
        let [positive, negative, repeated, cut] =
            totals.map(|lanes| lanes.iter().sum::<f64>().abs());
        grid * (positive + negative).max(repeated).max(if truncating { cut } else { 0.0 })
    };
    spacings.into_iter().zip(states).map(bias).fold(0.0, f64::max)
}

/// Rounds to a number of significant bits, to nearest even, with no limit on the exponent.
#[derive(Clone, Copy)]
struct SignificandRounder {
    dropped: u32,
}

impl SignificandRounder {
    #[inline(always)]
    fn round(self, x: f64) -> f64 {
        let (bits, mask) = (x.to_bits(), (1u64 << self.dropped) - 1);
        f64::from_bits(bits.wrapping_add((mask >> 1) + (bits >> self.dropped & mask & 1)) & !mask)
    }
}

#[inline(always)]
fn lane_drift<const LANES: usize>(
    state: &mut LaneState<LANES>,
    ways: [&[f64]; 2],
    precision: SignificandRounder,
) {
    let [mut sums, mut errors, mut drifts] = *state;
    for round in both_ways::<LANES>(ways) {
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
    *state = [sums, errors, drifts];
}

fn drift_of<const LANES: usize>([.., drifts]: LaneState<LANES>) -> f64 {
    larger_total(drifts)
}

/// The largest running error of 26 orders, really run with `bits` of precision on the terms times
/// `factor`: 1 to 64 lanes, and pairwise blocks of 2 to 64, each forwards and backwards. It shows
/// ties, ramps and periodic data.
pub fn drift(terms: &dyn TermBlocks, factor: f64, bits: i32) -> f64 {
    let precision = SignificandRounder { dropped: (53 - bits) as u32 };
    let mut levels = [start::<1>(); ROUND.ilog2() as usize + 1];
    let mut blocks = |in_lanes: BlockVisitor| {
        terms.for_each_pair(&mut |ways| {
            // Where one block holds all the terms, one copy serves both ways.
            let distinct = &ways[..if std::ptr::eq(ways[0], ways[1]) { 1 } else { 2 }];
            let rounded = |way: &&[f64]| way.iter().map(|x| precision.round(x * factor)).collect();
            let mut ways: Vec<Vec<f64>> = distinct.iter().map(rounded).collect();
            in_lanes([&ways[0], &ways[ways.len() - 1]]);
            for level in &mut levels {
                vectorized!(lane_drift(level, [&ways[0], &ways[ways.len() - 1]], precision));
                for terms in &mut ways {
                    let pairs = terms.len() / 2;
                    (0..pairs).for_each(|at| {
                        terms[at] = precision.round(terms[2 * at] + terms[2 * at + 1])
                    });
                    terms.truncate(pairs);
                }
            }
        })
    };
    let of_lanes = each_lane_count!(blocks, lane_drift(precision), drift_of);
    of_lanes.into_iter().chain(levels.map(drift_of)).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use crate::number::Format;
    use crate::number::vector::at_each_width;
    use crate::tensor::generate::{Distribution, Generator};

    use super::*;

    /// Terms in blocks of a size.
    struct InBlocks<'a>(&'a [f64], usize);

    impl TermBlocks for InBlocks<'_> {
        fn for_each_pair(&self, visit: BlockVisitor) {
            self.0.chunks(self.1).zip(self.0.rchunks(self.1)).for_each(|ways| visit(ways.into()));
        }

        fn for_each(&self, visit: &mut dyn FnMut(&[f64])) {
            self.0.chunks(self.1).for_each(visit);
        }
    }

    #[test]
    fn the_walks_cover_plain_loops_at_every_width_and_in_blocks() {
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
        let figures = |size: usize| {
            let terms = InBlocks(&terms, size);
            let path = prefixes(&terms).max(lanes(&terms));
            [path.peak, drift(&terms, 1.0, 24), path.energy, grid_bias(&terms, 1e-5, 0.0, true)]
        };
        let walked = at_each_width(|| figures(terms.len()));
        assert!(walked.iter().all(|walked| *walked == figures(2 * ROUND)));
        assert_eq!(walked[0][0], peak);
        assert!((0.999 * largest..3.0 * largest).contains(&walked[0][1]));
    }
}
