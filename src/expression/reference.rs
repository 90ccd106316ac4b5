//! The correctly rounded result of a graph: in f64, and then in pairs of f64 for the elements whose
//! rounding that leaves in doubt.

use std::sync::{Arc, Mutex};

use rayon::prelude::*;

use crate::error::Result;
use crate::exact::Reference;
use crate::exact::wide::{self, Double, Wide};
use crate::number::{Format, Rounder, Rounding, binade, power_of_two, round_to_odd};
use crate::tensor::{Dtype, Tensor, memory};
use crate::vectorized;

use super::enclose::{Errors, Evaluation};
use super::extended::{self, scaled};
use super::function::{each, finite};
use super::graph::Graph;
use super::model::Model;
use super::tiles::Tile;

/// A longer result is computed again each time that it is read, and never held.
pub const LONGEST_HELD: usize = 1 << 23;
/// Values and errors below this may have lost bits to underflow.
const NEAR_UNDERFLOW: f64 = power_of_two(-900);

/// How sure a reference must be of its rounding.
#[derive(Clone)]
pub enum Rigour {
    /// By a proven bound on its own error.
    Proven,
    /// By the errors that this model expects of an f32 accumulator, scaled down to f64's. The same
    /// pass then leaves their squared radii in the reference's statistics, for the verdict.
    Modelled(Model),
}

/// Tiles that together are a run of elements.
struct TileRun {
    start: usize,
    len: usize,
    tiles: Vec<Tile>,
}

/// The result of a graph, rounded to `format`.
pub fn reference(graph: Graph, format: Format, rigour: Rigour) -> Result<Reference> {
    let rigour = match rigour {
        Rigour::Modelled(model) if format != Format::F64 && model.accumulator == Format::F32 => {
            Rigour::Modelled(model)
        }
        _ => Rigour::Proven,
    };
    let (shape, mut bands) = (graph.shape().to_vec(), Vec::<TileRun>::new());
    let len = Tensor::checked_len(&shape)?;
    let mut is_complete = true;
    for tile in graph.tiles() {
        let [first, last] = tile.ends(&shape);
        if is_complete {
            bands.push(TileRun { start: first, len: 0, tiles: Vec::new() });
        }
        let band = bands.last_mut().expect("a band was begun");
        band.len += tile.shape().iter().product::<usize>();
        band.tiles.push(tile);
        is_complete = band.start + band.len == last + 1;
    }
    let held =
        if len > LONGEST_HELD { bands.iter().map(|band| band.len).max().unwrap_or(0) } else { len };
    memory::require(32.0 * held as f64, "the exact result")?;
    let job = ReferenceJob { graph, format, rigour };
    if len <= LONGEST_HELD {
        return Ok(job.of_bands(&bands).reshaped(&shape));
    }
    let starts = bands.iter().map(|band| band.start).collect();
    Ok(Reference::paged(&shape, format, starts, move |page| job.of_bands(&bands[page..=page])))
}

struct ReferenceJob {
    graph: Graph,
    format: Format,
    rigour: Rigour,
}

/// The elements of a tile.
struct RoundedTile {
    values: Vec<f64>,
    remainders: Vec<f64>,
    /// Where the rounding is in doubt, the bound on the error.
    doubts: Vec<f64>,
}

impl ReferenceJob {
    fn of_bands(&self, bands: &[TileRun]) -> Reference {
        let (len, size) = (bands.iter().map(|band| band.len).sum::<usize>(), self.format.bytes());
        let kept = if matches!(self.rigour, Rigour::Modelled(_)) { len } else { 0 };
        let (mut bytes, mut remainders, mut radii) =
            (vec![0u8; len * size], vec![0.0; len], vec![0.0; kept]);
        let mut rest = (&mut bytes[..], &mut remainders[..], &mut radii[..]);
        let share = |band: &TileRun| {
            let bytes = rest.0.split_off_mut(..band.len * size);
            (bytes, rest.1.split_off_mut(..band.len), rest.2.split_off_mut(..band.len))
        };
        let shares: Vec<_> = bands.iter().map(share).collect();
        let bounds =
            bands.par_iter().zip(shares).filter_map(|(band, (bytes, remainders, radii))| {
                let out =
                    Mutex::new((vec![0.0; band.len], remainders.expect("it was counted"), radii));
                let bounds = band.tiles.par_iter().filter_map(|tile| {
                    let (rounded, squares) =
                        self.of_tile(&self.graph.within(std::slice::from_ref(tile)));
                    let write = |own: &[f64], out: &mut [f64]| {
                        tile.write(own, self.graph.shape(), band.start, out)
                    };
                    let (values, remainders, radii) = &mut *out.lock().expect("no holder panics");
                    write(&rounded.values, values);
                    write(&rounded.remainders, remainders);
                    radii
                        .iter_mut()
                        .zip(squares)
                        .for_each(|(radii, squares)| write(&squares.to_f64(), radii));
                    rounded.bound(self.format)
                });
                let bound = bounds.reduce_with(f64::max);
                let values = out.into_inner().expect("no holder panics").0;
                Dtype::Float(self.format).encode_all(&values, bytes.expect("it was counted"));
                bound
            });
        let bound = bounds.reduce_with(f64::max);
        let mut reference =
            Reference::new(Tensor::from_stored(&[len], self.format, bytes), remainders);
        reference.statistics = Arc::new(radii);
        reference.with_bound(bound)
    }

    /// A tile's elements, and under a model their squared radii.
    fn of_tile(&self, graph: &Graph) -> (RoundedTile, Option<Tensor>) {
        let pairs = Evaluation { paired: true, errors: Errors::Bounds, edits: &[] };
        let in_pairs = |graph: &Graph| {
            let ball = pairs.staged(graph);
            RoundedTile::of(&ball.pairs(), ball.or_zeros(&ball.error).into_owned(), self.format)
        };
        let (mut rounded, radii) = match &self.rigour {
            _ if self.format == Format::F64 => (in_pairs(graph), None),
            Rigour::Proven => {
                let ball = Evaluation { paired: false, ..pairs }.staged(graph);
                (
                    RoundedTile::of(
                        &ball.high.to_f64(),
                        ball.or_zeros(&ball.error).into_owned(),
                        self.format,
                    ),
                    None,
                )
            }
            Rigour::Modelled(model) => {
                // f64 errs 2^29 times less than f32, and four radii are 18 standard deviations.
                const SCALE: f64 = 4.0 * power_of_two(-29);
                let ball = Evaluation::under(model, &[]).staged(graph);
                let (mut errors, squares) =
                    (vec![0.0; ball.high.len()], ball.or_zeros(&ball.error));
                each!(errors, |squares| SCALE * squares.sqrt());
                let mut rounded = RoundedTile::of(&ball.high.to_f64(), errors, self.format);
                // What lands on a tie to the last bit of an f64 was computed exactly.
                for at in rounded.doubtful() {
                    let spacing = self.format.ulp(rounded.values[at] + rounded.remainders[at]);
                    if rounded.remainders[at].abs() == spacing / 2.0
                        && rounded.doubts[at] < spacing / 64.0
                    {
                        rounded.doubts[at] = 0.0;
                    }
                }
                (rounded, ball.error)
            }
        };
        if self.format != Format::F64 {
            rounded.refine(graph, rounded.doubtful(), in_pairs);
        }
        let mut beyond_range = rounded.doubtful();
        beyond_range.retain(|&at| {
            !rounded.doubts[at].is_finite()
                || rounded.doubts[at] < NEAR_UNDERFLOW
                || rounded.doubts[at] > rounded.values[at].abs()
        });
        rounded.refine(graph, beyond_range, |graph| RoundedTile::of_extended(graph, self.format));
        (rounded, radii)
    }
}

impl RoundedTile {
    /// Rounds the values, and clears the error of each whose rounding is proven.
    fn of<T: Wide>(values: &[T], mut doubts: Vec<f64>, format: Format) -> Self {
        let (mut rounded, mut remainders) = (vec![0.0; values.len()], vec![0.0; values.len()]);
        if T::PAIRED && format != Format::F64 {
            each!(rounded, |values| round_to_odd(values.high(), values.pair().low));
        } else {
            each!(rounded, |values| values.high());
        }
        Rounder::new(format, Rounding::NearestEven).round_all(&mut rounded);
        vectorized!(certify_rounding(values, [&mut rounded, &mut remainders, &mut doubts], format));
        Self { values: rounded, remainders, doubts }
    }

    fn of_extended(graph: &Graph, format: Format) -> Self {
        let ball = extended::evaluate(graph);
        let (exponents, errors) = (ball.or_zeros(&ball.exponent), ball.or_zeros(&ball.error));
        let each = ball.pairs().into_iter().zip(exponents.iter().zip(errors.iter()));
        let (values, errors): (Vec<Double>, _) =
            each.map(|(value, (&exponent, &error))| unscaled(value, error, exponent)).unzip();
        Self::of(&values, errors, format)
    }

    fn doubtful(&self) -> Vec<usize> {
        if wide::largest(&self.doubts) == 0.0 {
            return Vec::new();
        }
        (0..self.doubts.len()).filter(|&at| self.doubts[at] != 0.0).collect()
    }

    /// Works out some elements again: each alone, or together if that is less work.
    fn refine(&mut self, graph: &Graph, places: Vec<usize>, closer: impl Fn(&Graph) -> Self) {
        /// What it costs to cut a graph down, in passes over an element.
        const OVERHEAD: f64 = 2000.0;
        let (Some(&first), shape) = (places.first(), graph.shape()) else { return };
        let (together, alone) = (Tile::around(&places, shape), Tile::at(first, shape));
        let tiles =
            match graph.work(&together) <= (graph.work(&alone) + OVERHEAD) * places.len() as f64 {
                true => vec![together],
                false => places.iter().map(|&at| Tile::at(at, shape)).collect(),
            };
        for tile in tiles {
            let closer = closer(&graph.within(std::slice::from_ref(&tile)));
            for (own, at) in tile.indices(shape).into_iter().enumerate() {
                if closer.doubts[own] < self.doubts[at] || !self.doubts[at].is_finite() {
                    self.values[at] = closer.values[own];
                    (self.remainders[at], self.doubts[at]) =
                        (closer.remainders[own], closer.doubts[own]);
                }
            }
        }
    }

    /// The largest error that is in doubt, in ULPs. An element that cancels to almost nothing has
    /// no such bound of its own, and is measured in ULPs of its largest neighbour.
    fn bound(&self, format: Format) -> Option<f64> {
        const CANCELLED: f64 = 1.0 / 64.0;
        let places = Some(self.doubtful()).filter(|places| !places.is_empty())?;
        let coarsest =
            format.ulp(self.values.iter().fold(0.0, |most, &x| finite(x).abs().max(most)));
        let ulps = |at: usize| match self.doubts[at] / format.ulp(self.values[at]) {
            own if own <= CANCELLED => own,
            _ => (self.doubts[at] / coarsest).min(f64::INFINITY),
        };
        places.into_iter().map(ulps).reduce(f64::max)
    }
}

/// A value and its error, times 2^`exponent`. One that comes near underflow, where a pair could not
/// keep its bound, is rounded to f64 on the way.
fn unscaled(value: Double, error: f64, exponent: f64) -> (Double, f64) {
    let high = scaled(value.high, exponent);
    if high.is_infinite() {
        return (
            Double::of(high),
            if error < value.high.abs() / 2.0 { 0.0 } else { f64::INFINITY },
        );
    } else if high.abs() >= NEAR_UNDERFLOW || high.is_nan() {
        return (Double { high, low: scaled(value.low, exponent) }, scaled(error, exponent));
    }
    let (step, back) = (Format::F64.ulp(high), |x: f64| scaled(x, -exponent));
    let rest = Double::of(value.high - back(high)) + Double::of(value.low);
    let past = rest - Double::of((back(step) / 2.0).copysign(rest.high));
    let moves = past.high != 0.0 && (past.high > 0.0) == (rest.high > 0.0) && past.high.is_finite();
    let is_proven = error == 0.0 || error < past.high.abs();
    let rounded = if moves { high + step.copysign(rest.high) } else { high };
    (Double::of(rounded), if is_proven { 0.0 } else { scaled(error, exponent) + step })
}

#[inline(always)]
fn certify_rounding<T: Wide>(
    values: &[T],
    [rounded, remainders, errors]: [&mut [f64]; 3],
    format: Format,
) {
    /// Covers the roundings in working out a bound.
    const MARGIN: f64 = 1.01;
    let overflow = format.max_finite() + format.ulp(format.max_finite()) / 2.0;
    let (least_normal, epsilon) = (format.min_normal(), format.epsilon());
    let outputs = rounded.iter_mut().zip(remainders.iter_mut());
    for ((value, error), (rounded, remainder)) in values.iter().zip(errors).zip(outputs) {
        let (Double { high, low }, reach) = (value.pair(), *error * MARGIN);
        let nearest = *rounded;
        let rest = if T::PAIRED { (high - nearest) + low } else { high - nearest };
        // Just under a power of two the spacing is that of the binade below.
        let inward = binade(high * (1.0 - f64::EPSILON / 2.0));
        let ulp = (if inward > least_normal { inward } else { least_normal }) * epsilon;
        let inside = 2.0 * (rest.abs() + reach) * (1.0 + 4.0 * f64::EPSILON) < ulp;
        let is_special = !high.is_finite() & (reach < f64::INFINITY);
        let proven = (reach == 0.0) | inside | is_special | (high.abs() - 2.0 * reach > overflow);
        *rounded = if nearest.is_nan() { f64::NAN } else { nearest };
        *remainder = if nearest.abs() < f64::INFINITY { rest + 0.0 } else { 0.0 };
        *error = if proven { 0.0 } else { *error };
    }
}
