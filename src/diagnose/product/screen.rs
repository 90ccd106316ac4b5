//! The first test of every element, which grades its error against a cheap tolerance.

use rayon::prelude::*;

use crate::error::Result;
use crate::tensor::{CHUNK, Product, Tensor};
use crate::vectorized;

use super::sample::scattered_among;
use super::source::JudgedProduct;
use super::statistics::{NonzeroCounts, Squares};
use super::terms::scaled;
use super::tolerance::ProductModel;
use super::walk::{Standing, TermWalk};

/// The grades for each doubling of an element's error.
pub const OCTAVE: u8 = 8;

/// Each element's error over its tolerance, on a logarithmic scale: 0 passes, 1 is just outside,
/// and the highest is kept for what is not finite.
pub struct Grades {
    pub of_elements: Vec<u8>,
    /// The number of elements with each grade above 0.
    pub counts: [usize; 256],
}

#[inline(always)]
fn grade(ratio: f64) -> u8 {
    const DROPPED: u32 = f32::MANTISSA_DIGITS - 1 - OCTAVE.ilog2();
    let steps = ((ratio as f32).to_bits().wrapping_sub(1f32.to_bits()) >> DROPPED).min(253);
    let finite = if ratio > 1.0 { steps + 1 } else { 0 };
    if ratio == f64::INFINITY { u8::MAX } else { finite as u8 }
}

impl Grades {
    /// Grades the elements. One that equals its like in `replayed` passes.
    pub fn new(
        source: &JudgedProduct,
        model: &ProductModel,
        replayed: Option<&Tensor>,
    ) -> Result<Self> {
        /// With no more elements, walking their terms is quicker than multiplying squares.
        const FEW: usize = 4;
        /// One in this many terms is enough for most results.
        const THINNING: usize = 8;
        let (product, (m, k, n)) = (source.product, source.product.sizes());
        if source.result.len() <= FEW {
            return Ok(Self::against(source, model, replayed, None));
        }
        let counts = NonzeroCounts::new(product)?;
        let graded = |product: &Product| -> Result<Self> {
            Ok(Self::against(source, model, replayed, Some((&Squares::new(product)?, &counts))))
        };
        if let Some(b) = &product.b
            && product.a.sparse().or(b.sparse()).is_none()
            && m * n >= 128
            && k >= 512
        {
            let (last, some) = (b.shape().len() - 1, 0..k / THINNING);
            let (a, b) = (product.a.sliced(last, some.clone()), b.sliced(last - 1, some));
            let rough = graded(&Product::new(a, b))?;
            if rough.suffice(source, model)? {
                return Ok(rough);
            }
        }
        graded(product)
    }

    /// Whether closer grades would save nothing: few elements fail, or they do so rightly and
    /// their grades are about what all the terms would give.
    fn suffice(&self, source: &JudgedProduct, model: &ProductModel) -> Result<bool> {
        let (grades, failed) = (&self.of_elements, self.counts.iter().sum::<usize>());
        // With few rows or columns, all the terms cost little more than a walk for each element.
        let (m, _, n) = source.product.sizes();
        if failed <= grades.len() / (32 * m.min(n)).min(512) {
            return Ok(true);
        }
        for index in scattered_among(grades.len(), failed, |index| grades[index] > 0).take(16) {
            let element = source.exact_element(index)?;
            let mut walk = TermWalk::new(model, source, element);
            let fair = grade((element.error.abs() / walk.tolerance()).min(f64::INFINITY));
            if grades[index] > fair.saturating_add(3 * OCTAVE)
                || walk.standing() == Standing::Inside
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Without statistics, the sums are allowed no error.
    fn against(
        source: &JudgedProduct,
        model: &ProductModel,
        replayed: Option<&Tensor>,
        statistics: Option<(&Squares, &NonzeroCounts)>,
    ) -> Self {
        const BLOCK: usize = 512;
        let JudgedProduct { product, result, reference, .. } = source;
        let shift = statistics.map_or(0, |(squares, _)| squares.shift);
        // One unit of the statistics, in the units of the result.
        let unit = scaled(model.scale.abs(), shift);
        let tiny = scaled(1.0, model.accumulator.min_exponent() - shift).min(1e100);
        let tiny = if tiny < 1e-140 { 0.0 } else { tiny };
        let (beta, inverse) = (product.beta, unit.recip());
        let within_chunk = |(chunk, grades): (usize, &mut [u8])| {
            let [mut values, mut truths, mut remainders, mut addends] = [[0.0; BLOCK]; 4];
            let [mut squares, mut counts, mut part] = [[0.0; BLOCK]; 3];
            let (mut replays, mut tally) = ([f64::NAN; BLOCK], [0; 256]);
            for (start, grades) in (chunk * CHUNK..).step_by(BLOCK).zip(grades.chunks_mut(BLOCK)) {
                let len = grades.len().min(BLOCK);
                result.read_f64(start, &mut values[..len]);
                replayed.inspect(|replayed| replayed.read_f64(start, &mut replays[..len]));
                if values[..len] == replays[..len] {
                    continue;
                }
                reference.rounded.read_f64(start, &mut truths[..len]);
                reference.read_remainders(start, &mut remainders[..len]);
                product.addend().inspect(|c| c.read_f64(start, &mut addends[..len]));
                if let Some((Squares { sums, .. }, NonzeroCounts { base, parts })) = statistics {
                    sums.read_f64(start, &mut squares[..len]);
                    counts.fill(*base);
                    for own in parts {
                        own.read_f64(start, &mut part[..len]);
                        counts.iter_mut().zip(&part).for_each(|(count, more)| *count += more);
                    }
                }
                let (model, is_inside) = (*model, model.quick_test(unit));
                let failures = vectorized!((0..len).fold(
                    0u64,
                    #[inline(always)]
                    |failures, at| {
                        let error = (values[at] - truths[at]) - remainders[at];
                        let sum = (truths[at] - beta * addends[at]) * inverse;
                        let terms = [counts[at].max(0.0), sum, squares[at]];
                        failures
                            + u64::from(
                                !is_inside([values[at], error], terms) & (values[at] != truths[at]),
                            )
                    }
                ));
                if failures == 0 {
                    continue;
                }
                vectorized!(for at in 0..len {
                    let (value, truth, addend) = (values[at], truths[at], beta * addends[at]);
                    let (sum, norm) = ((truth - addend) * inverse, squares[at].sqrt());
                    let (count, magnitudes) = (counts[at].max(0.0), sum.abs().max(norm));
                    let path = ProductModel::typical_path(count, sum, magnitudes, norm);
                    let spread = model.spread(count, magnitudes, norm, path, tiny);
                    let may_round = magnitudes * unit >= model.exact_up_to;
                    let rounding = if may_round { model.limit(spread) * unit } else { 0.0 };
                    let tolerance = rounding + model.finishing(value, truth, addend);
                    let ratio = ((value - truth) - remainders[at]).abs() / tolerance;
                    let is_sound = (tolerance < f64::INFINITY) & (ratio >= 0.0);
                    let is_same = (value == truth)
                        | (value == replays[at])
                        | (value.is_nan() & truth.is_nan());
                    let ratio = if is_sound { ratio } else { f64::INFINITY };
                    grades[at] = grade(if is_same { 0.0 } else { ratio });
                });
                for at in (0..len).filter(|_| result.last_places().is_some()) {
                    if (values[at] - truths[at]).abs() <= result.half_last_place(start + at) {
                        grades[at] = 0;
                    }
                }
                if grades.iter().fold(0, |any, grade| any | grade) > 0 {
                    grades.iter().for_each(|&grade| tally[usize::from(grade)] += 1);
                }
            }
            tally
        };
        let mut of_elements = vec![0; result.len()];
        let tallies = of_elements.par_chunks_mut(CHUNK).enumerate().map(within_chunk);
        let mut counts =
            tallies.reduce(|| [0; 256], |a, b| std::array::from_fn(|grade| a[grade] + b[grade]));
        counts[0] = 0;
        Self { of_elements, counts }
    }
}
