//! Outermost parts that have their own arithmetic: each is summed whole, and then combined.

use std::iter::StepBy;
use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;
use crate::number::arithmetic::Flags;
use crate::recipe::order::OrderForm;
use crate::recipe::{Order, Plan, PlanStep, ResolvedRecipe, Stage};
use crate::tensor::{CHUNK, Product};

use super::sums::{factors, sums};

/// The indices of the terms of one part.
pub type PartTerms = StepBy<Range<usize>>;

/// Gives the sums of a part, from its index, its order and its terms.
type SumOfPart<'a> = dyn FnMut(usize, &Order, PartTerms) -> Result<Vec<f64>> + 'a;

fn apply(stage: &Stage, values: &mut [f64], others: &[f64]) {
    if let [value] = values {
        *value = stage.apply(*value, *others.first().unwrap_or(&0.0), &mut Flags::default());
        return;
    }
    values.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, values)| {
        stage.apply_all(values, others.get(chunk * CHUNK..).unwrap_or_default());
    });
}

/// The sums of a dense product's blocks, one block after another, if the outermost parts are so
/// many and so small that a product for each would cost more than its arithmetic.
pub fn small_blocks(product: &Product, settled: &ResolvedRecipe) -> Result<Option<Vec<f64>>> {
    const MOST_SUMS: usize = 1 << 22;
    let ((m, k, n), batches) = (product.sizes(), product.batches());
    let OrderForm::Blocks { cuts, inner, .. } = settled.order.layout(k) else { return Ok(None) };
    let (count, results) = (cuts.count(), batches * m * n);
    let is_sparse = factors(product).any(|factor| factor.sparse().is_some());
    if is_sparse
        || !(1..CHUNK / k.div_ceil(count)).contains(&results)
        || count * results > MOST_SUMS
    {
        return Ok(None);
    }
    let (mut all, mut block) = (Vec::with_capacity(count * results), 0);
    while block < count {
        let Range { start, end } = cuts.range(block);
        let size = end - start;
        let others = (block..count).take((4 * CHUNK).div_ceil(results * size));
        let alike = others.take_while(|&other| cuts.range(other).len() == size).count();
        // The blocks become the outermost axis of a batch.
        let (terms, axes) = (start..start + alike * size, product.a.shape().len());
        let a = product.a.sliced(axes - 1, terms.clone()).reshaped(&[batches, m, alike, size]);
        let b = product.b.as_ref().map(|b| {
            b.sliced(axes - 2, terms).reshaped(&[batches, alike, size, n]).permuted(&[1, 0, 2, 3])
        });
        let blocks = Product { b, ..Product::row_sums(a.permuted(&[2, 0, 1, 3])) };
        all.extend_from_slice(&sums(&blocks, &settled.bare(inner, false))?.to_f64());
        block += alike;
    }
    Ok(Some(all))
}

/// Combines the parts of sums of `k` terms, at least one, as a recipe that marks them says.
pub fn combine(
    settled: &ResolvedRecipe,
    k: usize,
    start: Option<Vec<f64>>,
    sum: &mut SumOfPart,
) -> Result<Vec<f64>> {
    let layout = settled.order.layout(k);
    let (count, inner, combination) = match &layout {
        OrderForm::Blocks { cuts, inner, combine } => (cuts.count(), *inner, &**combine),
        OrderForm::Lanes { count, inner, combine, .. } => (*count, *inner, *combine),
        _ => unreachable!("only blocks and lanes are marked"),
    };
    let terms = |part: usize| match &layout {
        OrderForm::Blocks { cuts, .. } => cuts.range(part).step_by(1),
        _ => (part..k).step_by(count),
    };
    let take = |top: &mut Option<Vec<f64>>, part: Vec<f64>| match top {
        Some(total) => apply(&settled.combining, total, &part),
        None => *top = Some(part),
    };
    // The parts are this plan's terms, except that their running sums start from the first.
    let plan = Plan::compile(combination, count, start.is_some(), false)?;
    let (mut start, mut stack, mut taken) = (start, Vec::new(), 0);
    for step in &plan.steps {
        match *step {
            PlanStep::Zero => stack.push(None),
            PlanStep::Addend => stack.push(start.take()),
            PlanStep::Terms { count, .. } => {
                for _ in 0..count {
                    let mut part = sum(plan.term(taken), inner, terms(plan.term(taken)))?;
                    apply(&settled.storing, &mut part, &[]);
                    take(stack.last_mut().expect("a sum was started"), part);
                    taken += 1;
                }
            }
            _ => {
                let part = stack.pop().flatten().expect("no partial sum is empty");
                take(stack.last_mut().expect("a sum was started"), part);
            }
        }
    }
    Ok(stack.pop().flatten().expect("the sum is left"))
}
