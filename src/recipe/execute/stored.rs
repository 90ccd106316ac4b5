//! What unstored terms do to a sum, worked out so that they need not be visited.

use crate::error::Result;
use crate::number::arithmetic::Fpu;
use crate::number::{Format, Rounding};
use crate::recipe::order::Running;
use crate::recipe::{Magnitudes, Order, Recipe, ResolvedRecipe, Subnormals, Unstored};
use crate::tensor::{Product, Tensor};

use super::sums::{factors, never_tiny};

/// Whether `recipe` gives the same bits however many unstored terms lie between the stored ones.
pub fn needs_only_stored_terms(
    product: &Product,
    recipe: &Recipe,
    declared: Format,
) -> Result<bool> {
    let skips = recipe.unstored == Some(Unstored::Skip);
    let is_one_run = match recipe.order {
        None | Some(Order::Running(Running::Plain | Running::Unfused)) => true,
        Some(Order::Running(Running::Kahan)) => skips,
        _ => false,
    };
    if !is_one_run || recipe.tensor_core.is_some() || recipe.regions.is_some() {
        return Ok(false);
    }
    let settled = recipe.settle(product, declared)?;
    let product = &settled.factors(product);

    // A zero term changes only a sum that is -0, or one that is subnormal and gets flushed. From +0,
    // sums of rounded products reach -0 only when rounding down.
    let keeps = recipe.subnormals.is_none_or(|mode| mode == Subnormals::Keep);
    let is_steady = || {
        settled.starting.is_none()
            && settled.unit.rounder().direction() != Rounding::Down
            && (keeps && !settled.fma || never_tiny(product, settled.unit.format()))
    };
    Ok(skips || makes_no_nan(product) && is_steady())
}

/// Whether every unstored term is a zero.
pub fn makes_no_nan(product: &Product) -> bool {
    product.b.is_none()
        || factors(product).all(|factor| Magnitudes::of_tensor(factor).greatest.is_finite())
}

/// For a compensated sum over one very sparse factor, that factor with a few zeros stored after each
/// entry, so that the other zeros can be skipped.
///
/// A zero term adds the compensation to the sum. After two, the sum is the nearest value to the
/// pair and nothing changes any more; an overflow takes up to four to end in NaN.
pub fn with_settling_zeros(product: &Product, settled: &ResolvedRecipe) -> Option<Product> {
    const ZEROS: usize = 4;
    let format = settled.unit.format();
    let applies = settled.order == Order::Running(Running::Kahan)
        && settled.unstored != Unstored::Skip
        && settled.unit == Fpu::nearest(format)
        && format.bytes() > 1
        && product.c.is_none()
        && factors(product).filter(|factor| factor.sparse().is_some()).count() == 1;
    let is_thin = |x: &Tensor| x.sparse().is_some_and(|rows| 8 * ZEROS * rows.nnz() < x.len());
    if !applies || !factors(product).any(is_thin) || !makes_no_nan(product) {
        return None;
    }
    let padded = |rows: &Tensor| {
        let (k, next) = (product.sizes().1, rows.entries().skip(1).map(|entry| entry.0));
        let entries =
            rows.entries().zip(next.chain([usize::MAX])).flat_map(|((index, x), next)| {
                let end = next.min((index / k + 1) * k).min(index + 1 + ZEROS);
                [(index, x)].into_iter().chain((index + 1..end).map(|at| (at, 0.0)))
            });
        Tensor::from_entries(rows.shape(), rows.dtype(), entries)
    };
    Some(match product.b.as_ref().filter(|b| is_thin(b)) {
        Some(b) => Product { b: Some(padded(&b.transposed()).transposed()), ..product.clone() },
        None => Product { a: padded(&product.a), ..product.clone() },
    })
}
