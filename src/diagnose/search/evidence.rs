//! The result under study, and the choice of elements that tell recipes apart.

use std::collections::HashSet;

use rayon::prelude::*;

use crate::exact::Reference;
use crate::number::{Format, Rounding};
use crate::recipe::{Recipe, ResolvedRecipe, SampledTerms, Unstored};
use crate::tensor::{CHUNK, Product, Tensor};
use crate::vectorized;

/// Elements compared at a time.
const BLOCK: usize = 1024;

/// Whether two values have the same bits, taking all NaNs as one.
#[inline(always)]
pub fn same(left: f64, right: f64) -> bool {
    (left.to_bits() == right.to_bits()) | (left.is_nan() & right.is_nan())
}

/// For each element, whether the two tensors differ.
pub fn differences(left: &Tensor, right: &Tensor) -> Vec<bool> {
    let mut differs = vec![false; left.len()];
    differs.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, differs)| {
        let [mut x, mut y] = [[0.0; BLOCK]; 2];
        for (block, differs) in differs.chunks_mut(BLOCK).enumerate() {
            left.read_f64(chunk * CHUNK + block * BLOCK, &mut x[..differs.len()]);
            right.read_f64(chunk * CHUNK + block * BLOCK, &mut y[..differs.len()]);
            vectorized!(
                differs
                    .iter_mut()
                    .zip(&x)
                    .zip(&y)
                    .for_each(|((differs, &x), &y)| *differs = !same(x, y))
            );
        }
    });
    differs
}

/// `count` indices below `limit`, spread evenly but in step with no tile, and all different.
pub fn stratified(limit: usize, count: usize) -> impl Iterator<Item = usize> {
    const GOLDEN: f64 = 0.618_033_988_749_895;
    let count = count.min(limit);
    (0..count).map(move |at| {
        let [start, end] =
            [at, at + 1].map(|at| (at as u128 * limit as u128 / count as u128) as usize);
        start + ((end - start) as f64 * ((at * at) as f64 * GOLDEN).fract()) as usize
    })
}

/// A result, and what is known without trying a recipe.
pub struct SearchEvidence<'a> {
    pub product: &'a Product,
    pub declared: Format,
    pub result: Tensor,
    /// The correctly rounded result, in the result's format.
    pub rounded: Tensor,
    /// The keys that every candidate has.
    pub base: Recipe,
    /// The elements to screen on first.
    pub probes: Vec<usize>,
}

impl<'a> SearchEvidence<'a> {
    /// `None` unless the result has floating-point elements.
    pub fn new(
        product: &'a Product,
        declared: Format,
        result: &Tensor,
        reference: &Reference,
    ) -> Option<Self> {
        let output = result.format().filter(|_| !result.is_empty())?;
        let rounded = match &reference.rounded {
            rounded if rounded.format() == Some(output) => rounded.clone(),
            rounded => Tensor::from_chunks(result.shape(), output, |start, out| {
                rounded.read_f64(start, out);
                for (x, index) in out
                    .iter_mut()
                    .zip(start..)
                    .filter(|(_, index)| reference.remainder_at(*index) != 0.0)
                {
                    *x += reference.remainder_at(index);
                }
                out.iter_mut().for_each(|x| *x = output.round(*x));
            }),
        };
        let result = result.to_row_major();
        let sparse =
            [&product.a].into_iter().chain(&product.b).any(|factor| factor.sparse().is_some());
        let skips = sparse
            && rounded
                .to_f64()
                .iter()
                .enumerate()
                .any(|(index, x)| x.is_nan() && !result.get(index).is_nan());
        let base = Recipe {
            output: Some(output).filter(|_| output != declared),
            unstored: skips.then_some(Unstored::Skip),
            ..Recipe::default()
        };
        let evidence = Self { product, declared, result, rounded, base, probes: Vec::new() };
        Some(Self { probes: evidence.choose_probes(), ..evidence })
    }

    /// Whether the sums are so long that only the likeliest candidates are worth their cost.
    pub fn is_long(&self) -> bool {
        self.product.sizes().1 > 1 << 17
    }

    /// Whether the sums are so long that the terms of a sample are left where they lie, and it has
    /// one element.
    pub fn is_lone(&self) -> bool {
        self.product.sizes().1 > 1 << 22
    }

    /// Whether the sums are too long for a full sample, yet so many different results are not
    /// correctly rounded that no recipe gives them all by chance.
    pub fn is_plentiful(&self) -> bool {
        const ENOUGH: usize = 256;
        let value =
            |at: usize| Some(self.result.get(at)).filter(|&x| !same(x, self.rounded.get(at)));
        let misrounded = stratified(self.result.len(), 64 * ENOUGH).filter_map(value);
        self.is_long() && misrounded.map(f64::to_bits).collect::<HashSet<_>>().len() >= ENOUGH
    }

    /// About how many multiplications a replay takes.
    pub fn work(&self) -> usize {
        let dense = self.result.len().saturating_mul(self.product.sizes().1);
        // A stored term costs about ten times a dense one.
        (dense as f64 * (10.0 * self.density()).min(1.0)) as usize
    }

    /// The share of the terms that are stored.
    pub fn density(&self) -> f64 {
        [&self.product.a].into_iter().chain(&self.product.b).map(Tensor::density).product()
    }

    /// Whether a recipe can be replayed without taking in each zero of a large sparse factor, or
    /// holding or emulating each term of a huge sum.
    pub fn affords(&self, settled: &ResolvedRecipe) -> bool {
        const ZEROS: usize = 1 << 24;
        /// A tensor core's model holds about 50 bytes for each term.
        const MOST_HELD: usize = 1 << 23;
        /// Emulating this many takes seconds.
        const MOST_EMULATED: usize = 1 << 27;
        let k = self.product.sizes().1;
        let holds = || {
            settled.tensor_core.is_some() || settled.order.compensates() || settled.order.gathers()
        };
        if k > MOST_HELD && holds() || k > MOST_EMULATED && !SampledTerms::is_native(settled) {
            return false;
        }
        let is_vast = |factor: &Tensor| {
            factor.sparse().is_some_and(|entries| factor.len() > ZEROS.max(8 * entries.nnz()))
        };
        let reads_zeros = || {
            settled.tensor_core.is_some()
                || settled.order.compensates()
                || settled.order.widens()
                || settled.unit.rounder().direction() == Rounding::Down
        };
        !([&self.product.a].into_iter().chain(&self.product.b).any(is_vast) && reads_zeros())
    }

    /// How many elements a sample may have, so that long sums stay within bounds.
    pub fn sample_size(&self) -> usize {
        match self.product.sizes().1 {
            ..=4096 => SampledTerms::LIMIT,
            4097..=131_072 => 16,
            131_073..=524_288 => 8,
            _ if self.is_lone() => 1,
            _ => 4,
        }
    }

    /// The elements to screen on. Most are not correctly rounded, because many recipes give one
    /// that is. The size of the error plays no part, or faults would crowd out the rest.
    fn choose_probes(&self) -> Vec<usize> {
        let (count, size) = (self.result.len(), self.sample_size());
        if count <= size {
            return (0..count).collect();
        }
        let wanted = size - size / 8;
        let is_informative =
            |index: &usize| !same(self.result.get(*index), self.rounded.get(*index));
        let mut informative: Vec<usize> =
            stratified(count, 2 * size).filter(is_informative).collect();
        if informative.len() < wanted {
            let differs = differences(&self.result, &self.rounded);
            informative = (0..count).filter(|&index| differs[index]).collect();
        }
        let mut probes: Vec<usize> =
            stratified(informative.len(), wanted).map(|at| informative[at]).collect();
        let others: Vec<usize> =
            stratified(count, 2 * size + 1).filter(|index| !probes.contains(index)).collect();
        probes.extend(stratified(others.len(), size - probes.len()).map(|at| others[at]));
        probes
    }
}
