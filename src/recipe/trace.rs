//! The partial sums of one element, step by step, and where those of two recipes part.

use std::collections::HashMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, memory};

use super::scalar::{ElementInputs, PlanMachine};
use super::{Indices, Plan, PlanStep, Recipe};

/// One value of an accumulator.
#[derive(Debug, Clone, PartialEq)]
pub struct PartialSum {
    /// The value.
    pub value: f64,
    /// The number of terms in it.
    pub count: usize,
    /// The earlier steps whose values it adds or continues.
    pub from: [Option<usize>; 2],
    /// The positions in the plan of the terms that this step took in.
    taken: Range<usize>,
    /// A sum of hashes of its terms: equal for equal sets, whatever their order.
    fingerprint: u64,
}

/// How one element comes about under one recipe.
#[derive(Debug, Clone)]
pub struct Trace {
    /// Every partial sum that holds a term, in the order computed. The last holds them all.
    pub steps: Vec<PartialSum>,
    /// The element: the last sum, scaled and rounded to the output's format.
    pub result: f64,
    plan: Plan,
}

/// The first difference between two traces of one element, as indices of their steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Parting {
    /// The first step of the left trace that sums terms which the right one never sums alone.
    pub grouping: Option<usize>,
    /// The first steps, left and right, that sum the same terms to different values.
    pub value: Option<(usize, usize)>,
}

/// Follows the element of [`super::product`] with this row-major index.
pub fn trace(product: &Product, recipe: &Recipe, declared: Format, index: usize) -> Result<Trace> {
    let (m, k, n) = product.sizes();
    assert!(index < product.batches() * m * n);
    memory::require(k as f64 * 4.0 * size_of::<PartialSum>() as f64, "the trace")?;
    let which = recipe.region_of(index / n % m, index % n).map_or(0, |region| region + 1);
    let settled = &recipe.settle_regions(product, declared)?[which];
    let plan = settled.plan(k)?;
    // For each place on the machine's stack, the step that it holds.
    let (mut steps, mut stack): (Vec<PartialSum>, Vec<Option<usize>>) = Default::default();
    let result = PlanMachine::new(settled).evaluate(
        &plan,
        &ElementInputs::of(product, index),
        &mut |step, taken, value| {
            let (popped, below_top) = match step {
                PlanStep::Zero | PlanStep::Addend => return stack.push(None),
                PlanStep::Drop => return stack.truncate(stack.len() - 1),
                PlanStep::Terms { running, .. } => {
                    (None, usize::from(running == super::order::Running::Kahan))
                }
                PlanStep::Store => (None, 0),
                PlanStep::Add | PlanStep::Combine => (stack.pop().flatten(), 0),
                PlanStep::KahanAdd => (stack.pop().flatten(), 1),
            };
            let place = stack.len() - 1 - below_top;
            let from = [stack[place], popped];
            let hashes =
                taken.clone().map(|position| xxh3_64(&(plan.term(position) as u64).to_le_bytes()));
            let earlier = from.iter().flatten().map(|&step| &steps[step]);
            let count = taken.len() + earlier.clone().map(|sum| sum.count).sum::<usize>();
            let fingerprint =
                hashes.chain(earlier.map(|sum| sum.fingerprint)).fold(0, u64::wrapping_add);
            stack[place] = Some(steps.len());
            steps.push(PartialSum { value, count, from, taken, fingerprint });
        },
    );
    Ok(Trace { steps, result, plan })
}

impl Trace {
    /// The ascending indices of the terms in the partial sum of a step.
    pub fn terms(&self, step: usize) -> Vec<usize> {
        let (mut terms, mut pending) = (Vec::new(), vec![step]);
        while let Some(step) = pending.pop() {
            terms.extend(self.steps[step].taken.clone().map(|position| self.plan.term(position)));
            pending.extend(self.steps[step].from.iter().flatten());
        }
        terms.sort_unstable();
        terms
    }

    /// [`Self::terms`] in a form that prints compactly, such as `0..192` or `1 every 2 until 500`.
    pub fn indices(&self, step: usize) -> Indices {
        Indices::from_sorted(&self.terms(step))
    }

    /// Where this trace parts from another.
    pub fn parting(&self, other: &Self) -> Parting {
        // Of several values for the same terms, as when a part is stored, the last counts.
        let last_steps = |trace: &Self| -> HashMap<u64, usize> {
            trace.steps.iter().enumerate().map(|(step, sum)| (sum.fingerprint, step)).collect()
        };
        let (own, others) = (last_steps(self), last_steps(other));
        let mut parting = Parting::default();
        for (step, sum) in
            self.steps.iter().enumerate().filter(|(step, sum)| own[&sum.fingerprint] == *step)
        {
            match others.get(&sum.fingerprint) {
                // A term alone is where a sum starts, not a way of grouping.
                None if sum.count > 1 => parting.grouping = parting.grouping.or(Some(step)),
                Some(&twin) if parting.value.is_none() => {
                    let values = [sum.value, other.steps[twin].value];
                    let differ = values[0].to_bits() != values[1].to_bits()
                        && !values.iter().all(|x| x.is_nan());
                    parting.value = differ.then_some((step, twin));
                }
                _ => {}
            }
        }
        parting
    }
}
