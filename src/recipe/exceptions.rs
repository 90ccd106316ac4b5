//! Counts the exceptions that a recipe raises on a product, in a pass of its own.

use rayon::prelude::*;

use crate::error::Result;
use crate::number::arithmetic::Exceptions;
use crate::number::{Format, Rounding};
use crate::tensor::{Product, stored_row};

use super::execute::product_bits;
use super::range::Magnitudes;
use super::scalar::{ElementInputs, PlanMachine, read_column};
use super::{Recipe, ResolvedRecipe};

/// The exceptions of [`super::product`] on the same arguments.
pub fn product_exceptions(
    product: &Product,
    recipe: &Recipe,
    declared: Format,
) -> Result<Exceptions> {
    let settled = recipe.settle_regions(product, declared)?;
    if recipe.tensor_core.is_some() {
        let error = crate::error!("a tensor core has no single operations to raise exceptions");
        return Err(error.help("count them in a variant without `tensor_core`").at("tensor_core"));
    }
    let (m, k, n) = product.sizes();
    let plans = settled.iter().map(|settled| settled.plan(k)).collect::<Result<Vec<_>>>()?;
    let results = super::product(product, recipe, declared)?;
    let line = |read: &dyn Fn(&mut [f64])| {
        let mut values = vec![0.0; k];
        read(&mut values);
        Magnitudes::of(&values)
    };
    let columns: Vec<Magnitudes> = (0..product.batches() * n)
        .into_par_iter()
        .map(|at| match &product.b {
            Some(b) => line(&|out| read_column(&b.matrix(at / n), at % n, out)),
            None => Magnitudes::ONE,
        })
        .collect();
    let of_row = |row: usize| {
        let left = match product.a.sparse() {
            Some(a) => Magnitudes::of(stored_row(a, row).1),
            None => line(&|out| product.a.read_f64(row * k, out)),
        };
        let mut row_results = vec![0.0; n];
        results.read_f64(row * n, &mut row_results);
        let of_element = |column: usize| {
            let which = recipe.region_of(row % m, column).map_or(0, |region| region + 1);
            let factors = [left, columns[row / m * n + column]];
            if is_quiet(&settled[which], product, factors, row_results[column]) {
                return Exceptions::default();
            }
            let (index, mut machine) = (row * n + column, PlanMachine::new(&settled[which]));
            machine.evaluate(&plans[which], &ElementInputs::of(product, index), &mut |_, _, _| {});
            Exceptions::of_element(index, machine.flags)
        };
        (0..n).map(of_element).fold(Exceptions::default(), Exceptions::merge)
    };
    Ok((0..product.batches() * m)
        .into_par_iter()
        .map(of_row)
        .reduce(Exceptions::default, Exceptions::merge))
}

/// Whether the result and the range of the factors prove that an element raised nothing.
fn is_quiet(
    settled: &ResolvedRecipe,
    product: &Product,
    [left, right]: [Magnitudes; 2],
    result: f64,
) -> bool {
    let accumulator = settled.unit.format();
    let plain = !settled.marks_parts
        && product.addend().is_none()
        && settled.preparing.iter().all(|stage| stage.0.is_empty())
        && settled.finishing.0.len() <= 1;
    // Rounding to nearest, an overflow or an invalid operation leaves a result that is not finite.
    let sticky = settled.unit.rounder().direction() == Rounding::NearestEven && result.is_finite();
    let finished_well = settled.finishing.0.is_empty()
        || result.abs() > settled.output.min_normal().max(accumulator.min_normal());
    plain && sticky && finished_well && left.never_tiny(right, product_bits(product), accumulator)
}
