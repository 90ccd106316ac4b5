//! The first test of every element, from one product of the factors' squares.
//!
//! Each statistic here is at most its true value, so an element that passes would also pass on its terms.

use rayon::prelude::*;

use crate::error::Result;
use crate::number::Format;
use crate::recipe::{self, Magnitudes, Recipe, Unstored};
use crate::tensor::{CHUNK, Product, Tensor};
use crate::vectorized;

use super::terms::{Source, exponent, scaled};
use super::tolerance::Model;

/// An element that failed the first test, in one word that sorts the worst first: 24 bits of its
/// error over its tolerance, then its index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspect(u64);

impl Suspect {
    const INDEX_BITS: u32 = 40;

    fn new(index: usize, ratio: f64) -> Self {
        Self(u64::from(!(ratio as f32).to_bits() >> 8) << Self::INDEX_BITS | index as u64)
    }

    pub fn index(self) -> usize {
        (self.0 & ((1 << Self::INDEX_BITS) - 1)) as usize
    }

    pub fn ratio(self) -> f32 {
        f32::from_bits(!((self.0 >> Self::INDEX_BITS) as u32) << 8)
    }

    /// What copies of an element share: the value, the true value and the tolerance.
    pub fn likeness(self, source: &Source) -> [u64; 4] {
        let (index, reference) = (self.index(), source.reference);
        let truth = reference.rounded.get(index);
        // Elements that are not finite look alike whatever their terms.
        let rest = if truth.is_finite() && self.ratio().is_finite() {
            reference.remainder_at(index).to_bits()
        } else {
            index as u64
        };
        [source.result.bits(index), truth.to_bits(), rest, self.0 >> Self::INDEX_BITS]
    }
}

/// The elements that are not plainly within their tolerance, nor equal to those of `replayed`.
pub fn suspects(source: &Source, model: &Model, replayed: Option<&Tensor>) -> Result<Vec<Suspect>> {
    let Source { product, result, reference, .. } = source;
    let statistics = Statistics::new(product)?;
    // One unit of the statistics, in the units of the result.
    let unit = scaled(model.scale.abs(), statistics.shift);
    let tiny = scaled(1.0, model.accumulator.min_exponent() - statistics.shift).min(1e100);
    let tiny = if tiny < 1e-140 { 0.0 } else { tiny };
    let within_chunk = |start: usize| {
        let len = CHUNK.min(result.len() - start);
        let read = |tensor: Option<&Tensor>, otherwise: f64| {
            let mut values = vec![otherwise; len];
            tensor.inspect(|tensor| tensor.read_f64(start, &mut values));
            values
        };
        let (values, truths, replayed) = (
            read(Some(result), 0.0),
            read(Some(&reference.rounded), 0.0),
            read(replayed, f64::NAN),
        );
        let (squares, counts) = (
            read(Some(&statistics.squares), 0.0),
            read(statistics.counts.as_ref(), statistics.least_count),
        );
        let (addends, mut ratios) = (read(product.addend(), 0.0), vec![0.0; len]);
        ratios
            .iter_mut()
            .zip(reference.remainder.get(start..).unwrap_or_default())
            .for_each(|(slot, rest)| *slot = *rest);
        let (beta, inverse) = (product.beta, unit.recip());
        vectorized!(for at in 0..len {
            let (value, truth, addend) = (values[at], truths[at], beta * addends[at]);
            let (sum, norm) = ((truth - addend) * inverse, squares[at].sqrt());
            let magnitudes = sum.abs().max(norm);
            let spread = model.spread(
                counts[at],
                magnitudes,
                norm,
                Model::typical_path(counts[at], sum, magnitudes, norm),
                tiny,
            );
            let may_round = magnitudes * unit >= model.exact_up_to;
            let rounding = if may_round { model.limit(spread) * unit } else { 0.0 };
            let tolerance = rounding + model.finishing(value, truth, addend);
            let ratio = ((value - truth) - ratios[at]).abs() / tolerance;
            let is_same =
                (value == truth) | (value == replayed[at]) | (value.is_nan() & truth.is_nan());
            ratios[at] = if is_same {
                0.0
            } else if (tolerance < f64::INFINITY) & (ratio >= 0.0) {
                ratio
            } else {
                f64::INFINITY
            };
        });
        let is_printed =
            |at: usize| (values[at] - truths[at]).abs() <= result.half_last_place(start + at);
        let suspect = |at: usize| Suspect::new(start + at, ratios[at]);
        (0..len).filter(|&at| ratios[at] > 1.0 && !is_printed(at)).map(suspect).collect::<Vec<_>>()
    };
    Ok((0..result.len()).into_par_iter().step_by(CHUNK).flat_map_iter(within_chunk).collect())
}

/// Sums over each element's terms, in units of `2^shift`.
struct Statistics {
    /// The sum of their squares.
    squares: Tensor,
    /// How many are not zero, where zeros are common.
    counts: Option<Tensor>,
    /// Otherwise, at least how many.
    least_count: f64,
    shift: i32,
}

impl Statistics {
    fn new(product: &Product) -> Result<Self> {
        let finite = |factor: &Tensor| match Magnitudes::of_tensor(factor) {
            range if range.greatest.is_finite() => (factor.clone(), range),
            _ => {
                let zeroed = |values: &mut [f64]| {
                    values.iter_mut().filter(|x| !x.is_finite()).for_each(|x| *x = 0.0)
                };
                let factor = factor.mapped(factor.format().unwrap_or(Format::F64), &zeroed);
                let range = Magnitudes::of_tensor(&factor);
                (factor, range)
            }
        };
        let factors: Vec<_> =
            [Some(&product.a), product.b.as_ref()].into_iter().flatten().map(finite).collect();
        // Squares and their products must be normal, as subnormal arithmetic is slow. Smaller ones count as zero.
        let is_compact =
            factors.iter().all(|(_, range)| range.greatest <= range.least * 2f64.powi(50))
                && product.sizes().1 < 1 << 18;
        let (format, top, floor) =
            if is_compact { (Format::F32, 20, 0.0) } else { (Format::F64, 200, 2f64.powi(-250)) };
        let shifts: Vec<i32> = factors
            .iter()
            .map(|(_, range)| if range.greatest > 0.0 { exponent(range.greatest) - top } else { 0 })
            .collect();
        let squares = factors.iter().zip(&shifts).map(|((factor, _), &shift)| {
            let halves = [shift / 2, shift - shift / 2].map(|half| scaled(1.0, -half));
            factor.mapped(format, &|values| {
                vectorized!(for x in values.iter_mut() {
                    let size = (*x * halves[0] * halves[1]).abs();
                    *x = if size < floor { 0.0 } else { size * size };
                    *x = if is_compact { f64::from(*x as f32) } else { *x };
                });
            })
        });
        let squares = multiply(squares, format)?;

        let k = product.sizes().1;
        let zeros = most_zeros(&factors[0].0, k)
            + factors.get(1).map_or(0, |(b, _)| most_zeros(&b.transposed(), k));
        let stored = |(factor, _): &(Tensor, _)| {
            factor.mapped(Format::F32, &|values| {
                values.iter_mut().for_each(|x| *x = f64::from(*x != 0.0))
            })
        };
        let counts = (4 * zeros > k)
            .then(|| multiply(factors.iter().map(stored), Format::F32))
            .transpose()?;
        Ok(Self {
            squares,
            counts,
            least_count: k.saturating_sub(zeros) as f64,
            shift: shifts.iter().sum(),
        })
    }
}

fn multiply(mut factors: impl Iterator<Item = Tensor>, format: Format) -> Result<Tensor> {
    let a = factors.next().expect("a product has left factors");
    let product = Product { b: factors.next(), ..Product::row_sums(a) };
    let recipe = Recipe { fma: Some(true), unstored: Some(Unstored::Skip), ..Recipe::default() };
    recipe::product(&product, &recipe, format)
}

/// The most zeros in any row of `length` elements.
fn most_zeros(rows: &Tensor, length: usize) -> usize {
    if rows.sparse().is_some() || length == 0 {
        return length;
    }
    let band = CHUNK.div_ceil(length) * length;
    let within_band = |start: usize| {
        let mut values = vec![0.0; band.min(rows.len() - start)];
        rows.read_f64(start, &mut values);
        values
            .chunks(length)
            .map(|row| row.iter().filter(|x| **x == 0.0).count())
            .max()
            .unwrap_or(0)
    };
    (0..rows.len()).into_par_iter().step_by(band).map(within_band).max().unwrap_or(0)
}
