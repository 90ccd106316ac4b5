//! Products with the results that the black box gave, against which recipes are tried.

use crate::diagnose::search::{differences, search};
use crate::error::Result;
use crate::exact;
use crate::number::Format;
use crate::recipe::{self, Recipe};
use crate::tensor::generate::Distribution;
use crate::tensor::{Product, Tensor};

use super::bench::Bench;

pub const NORMAL: Distribution = Distribution::Normal { mean: 0.0, std: 1.0 };

/// A batch of products, each from its own call.
pub struct ProbeBatch {
    product: Product,
    result: Tensor,
    declared: Format,
}

/// The bits of a result, with every NaN alike.
pub fn bits(x: f64) -> u64 {
    if x.is_nan() { u64::MAX } else { x.to_bits() }
}

fn stacked<'a>(matrices: impl Iterator<Item = &'a Tensor>) -> Option<Tensor> {
    let matrices: Vec<&Tensor> = matrices.collect();
    let first = matrices.first()?;
    let bytes: Vec<_> = matrices.iter().map(|matrix| matrix.read_bytes(0, matrix.len())).collect();
    Some(Tensor::from_stored(
        &[&[matrices.len()], first.shape()].concat(),
        first.dtype(),
        bytes.concat(),
    ))
}

impl ProbeBatch {
    /// Gathers at least one product of one shape, each with its result.
    pub fn of(calls: &[(Product, Tensor)], declared: Format) -> Self {
        let a = stacked(calls.iter().map(|(product, _)| &product.a)).expect("there is a call");
        let b = stacked(calls.iter().filter_map(|(product, _)| product.b.as_ref()));
        let result = stacked(calls.iter().map(|(_, result)| result)).expect("there is a call");
        Self { product: Product { b, ..Product::row_sums(a) }, result, declared }
    }

    /// Calls the black box on fresh random data, several times if it has few outputs.
    pub fn run(bench: &mut Bench) -> Result<Self> {
        const ENOUGH_RESULTS: usize = 256;
        const ENOUGH_FACTORS: usize = 1 << 24;
        /// A wrong order seldom gives even half the bits, so this many lone results refute it.
        const MOST_CALLS: usize = 48;
        const FEWEST_RESULTS: usize = 16;
        let (m, k, n) = bench.sizes();
        let count = ENOUGH_RESULTS.div_ceil(m * n).min(ENOUGH_FACTORS / (k * (m + n)));
        let call = |_| {
            let (a, b) = (bench.draw(NORMAL, &[m, k]), bench.draw(NORMAL, &[k, n]));
            let product = bench.product(a, || b);
            bench.call(&product).map(|result| (product, result))
        };
        let count = count.clamp(FEWEST_RESULTS.div_ceil(m * n), MOST_CALLS);
        let calls = (0..count).map(call).collect::<Result<Vec<_>>>()?;
        Ok(Self::of(&calls, bench.declared()))
    }

    /// Whether the black box gives the same bits when asked again.
    pub fn repeats(&self, bench: &mut Bench) -> Result<bool> {
        let batches = self.product.batches();
        for index in (0..batches).cycle().take(batches.clamp(2, 16)) {
            let again = bench.call(&self.product.batch(index))?;
            if !differing(&again, &self.result.matrix(index)).is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The number of results.
    pub fn len(&self) -> usize {
        self.result.len()
    }

    /// The format of the results.
    pub fn output(&self) -> Format {
        self.result.format().unwrap_or(self.declared)
    }

    /// The elements that a recipe does not reproduce: all of them, if it cannot be run.
    pub fn missed_by(&self, recipe: &Recipe) -> Vec<usize> {
        match recipe::product(&self.product, recipe, self.declared) {
            Ok(replayed) => differing(&replayed, &self.result),
            Err(_) => (0..self.len()).collect(),
        }
    }

    pub fn all_fit(&self, recipe: &Recipe) -> bool {
        self.missed_by(recipe).is_empty()
    }

    /// The recipe that the search of known families finds.
    pub fn search(&self) -> Result<Option<Recipe>> {
        let reference = exact::product(&self.product, self.output())?;
        Ok(search(&self.product, self.declared, &self.result, &reference).map(|found| found.recipe))
    }

    /// The product of one element's row and column.
    pub fn terms(&self, element: usize) -> Product {
        let (m, _, n) = self.product.sizes();
        let (one, row, column) =
            (self.product.batch(element / (m * n)), element / n % m, element % n);
        let b = one.b.map(|b| b.sliced(1, column..column + 1).to_row_major());
        Product { b, ..Product::row_sums(one.a.sliced(0, row..row + 1)) }
    }
}

fn differing(left: &Tensor, right: &Tensor) -> Vec<usize> {
    let each = differences(left, right).into_iter().enumerate();
    each.filter_map(|(at, differs)| differs.then_some(at)).collect()
}
