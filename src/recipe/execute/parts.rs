//! Outermost parts that have their own arithmetic: each is summed whole, and then combined.

use std::iter::StepBy;
use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;
use crate::recipe::order::Layout;
use crate::recipe::{Order, Plan, Settled, Stage, Step};
use crate::tensor::CHUNK;

/// The indices of the terms of one part.
pub type PartTerms = StepBy<Range<usize>>;

fn apply(stage: &Stage, values: &mut [f64], others: &[f64]) {
    values.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, values)| {
        stage.apply_all(values, others.get(chunk * CHUNK..).unwrap_or_default());
    });
}

/// Combines the parts of sums of `k` terms, at least one, as a recipe that marks them says.
/// `sum` gives the sums of some terms in an order.
pub fn combine(
    settled: &Settled,
    k: usize,
    start: Option<Vec<f64>>,
    sum: &mut dyn FnMut(&Order, PartTerms) -> Result<Vec<f64>>,
) -> Result<Vec<f64>> {
    let layout = settled.order.layout(k);
    let (count, inner, combination) = match &layout {
        Layout::Blocks { cuts, inner, combine } => (cuts.count(), *inner, &**combine),
        Layout::Lanes { count, inner, combine, .. } => (*count, *inner, *combine),
        _ => unreachable!("only blocks and lanes are marked"),
    };
    let terms = |part: usize| match &layout {
        Layout::Blocks { cuts, .. } => cuts.range(part).step_by(1),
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
            Step::Zero => stack.push(None),
            Step::Addend => stack.push(start.take()),
            Step::Terms { count, .. } => {
                for _ in 0..count {
                    let mut part = sum(inner, terms(plan.term(taken)))?;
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
