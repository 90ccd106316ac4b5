//! Executes a recipe on a product.

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Tensor, memory};

use super::Recipe;
use super::scalar::{Machine, Terms};

/// The product as the recipe computes it, the same bits on every machine.
pub fn product(product: &Product, recipe: &Recipe, declared: Format) -> Result<Tensor> {
    let settled = recipe.settle_regions(product, declared)?;
    let (shape, (m, k, n)) = (product.shape(), product.sizes());
    memory::require(
        shape.iter().map(|&length| length as f64).product::<f64>() * 16.0,
        "the result",
    )?;
    if let Some(unit) = settled[0].tensor_core {
        if settled[0].marks_parts || product.alpha != 1.0 || product.beta != 1.0 {
            crate::bail!("a tensor core takes no scales and no order");
        }
        return Ok(unit.product(&settled[0].factors(product))?.to_format(settled[0].output));
    }
    let plans = settled.iter().map(|settled| settled.plan(k)).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::from_chunks(&shape, settled[0].output, |start, out| {
        for (x, index) in out.iter_mut().zip(start..) {
            let which = recipe.region_of(index / n % m, index % n).map_or(0, |region| region + 1);
            *x = Machine::new(&settled[which]).evaluate(
                &plans[which],
                &Terms::of(product, index),
                &mut |_, _, _| {},
            );
        }
    }))
}
