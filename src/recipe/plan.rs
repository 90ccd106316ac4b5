//! An order compiled for a number of terms: a permutation, and a program for a stack machine.

use crate::error::Result;
use crate::tensor::memory;
use crate::{bail, error};

use super::order::{Order, OrderForm, Running, Tail, Tree, lane_values};

/// One instruction of a [`Plan`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum PlanStep {
    /// Pushes +0.
    Zero,
    /// Pushes `beta * c`. Only in plans whose sum starts from it.
    Addend,
    /// Adds the next `count` terms to the top. [`Running::Kahan`] has its compensation on top and
    /// the sum below it.
    Terms {
        /// How many terms.
        count: u32,
        /// How they enter.
        running: Running,
    },
    /// Pops a value and adds it to the top.
    Add,
    /// Pops a value and takes it into the compensated sum that is then on top.
    KahanAdd,
    /// Pops a compensation that is no longer needed.
    Drop,
    /// The top is a finished outermost part: see [`ResolvedRecipe::storing`](super::Settled::storing).
    /// Only in plans that mark their parts.
    Store,
    /// `Add` among outermost parts: see [`ResolvedRecipe::combining`](super::Settled::combining). Only in
    /// plans that mark their parts.
    Combine,
}

/// The additions of one sum. The steps take the terms in turn, and leave only the sum on the stack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Plan {
    /// The index of each term, in the order taken. `None` is index order.
    pub permutation: Option<Vec<u32>>,
    /// The program.
    pub steps: Vec<PlanStep>,
    /// The most values that the stack holds.
    pub depth: usize,
}

impl Plan {
    /// The plan of a plain sum of `k` terms.
    pub fn new(order: &Order, k: usize) -> Result<Self> {
        Self::compile(order, k, false, false)
    }

    /// The index of the term taken at `position`.
    #[inline]
    pub fn term(&self, position: usize) -> usize {
        self.permutation.as_ref().map_or(position, |indices| indices[position] as usize)
    }

    pub(super) fn compile(
        order: &Order,
        k: usize,
        from_addend: bool,
        marks_parts: bool,
    ) -> Result<Self> {
        if k > u32::MAX as usize {
            bail!("a sum of {k} terms is past the limit of {}", u32::MAX);
        }
        if *order != Order::SEQUENTIAL {
            memory::require(k as f64 * 16.0, "the order of summation")?;
        }
        let mut builder = PlanBuilder { plan: Self::default(), taken: 0, height: 0, misfit: None };
        let addend = |builder: &mut PlanBuilder| builder.push(PlanStep::Addend);
        let terms =
            Items { parts: None, picks: None, first: 0, stride: 1, count: k, add: PlanStep::Add };
        builder.sum(order, terms, from_addend.then_some(&addend), marks_parts);
        match builder.misfit {
            Some((terms, needed)) => {
                Err(error!("the tree has {terms} terms, but {needed} are to be added"))
            }
            None => Ok(builder.plan),
        }
    }
}

/// Emits the steps that push the value which a sum continues.
type Start<'a> = Option<&'a dyn Fn(&mut PlanBuilder)>;

/// Emits the steps that push the partial sum with a given index.
type PartialEmitter<'a> = &'a dyn Fn(&mut PlanBuilder, usize);

/// Terms, or partial sums that are computed when they are needed.
#[derive(Clone, Copy)]
struct Items<'a> {
    parts: Option<PartialEmitter<'a>>,
    /// Where they are not evenly spaced, the indices that `first` and `stride` choose among.
    picks: Option<&'a [u32]>,
    first: usize,
    stride: usize,
    count: usize,
    /// The step that adds two sums of these items.
    add: PlanStep,
}

impl<'a> Items<'a> {
    fn index(self, at: usize) -> usize {
        let place = self.first + at * self.stride;
        self.picks.map_or(place, |picks| picks[place] as usize)
    }

    fn select(self, first: usize, stride: usize, count: usize) -> Self {
        Self {
            first: self.first + first * self.stride,
            stride: self.stride.saturating_mul(stride),
            count,
            ..self
        }
    }

    fn partial_sums(self, part: PartialEmitter<'a>, count: usize, marked: bool) -> Self {
        let add = if marked { PlanStep::Combine } else { self.add };
        Self { parts: Some(part), picks: None, first: 0, stride: 1, count, add }
    }
}

struct PlanBuilder {
    plan: Plan,
    taken: usize,
    height: usize,
    /// The size of a tree that was given another number of values, and that number.
    misfit: Option<(usize, usize)>,
}

impl PlanBuilder {
    fn push(&mut self, step: PlanStep) {
        match step {
            PlanStep::Zero | PlanStep::Addend => self.height += 1,
            PlanStep::Terms { .. } | PlanStep::Store => {}
            _ => self.height -= 1,
        }
        self.plan.depth = self.plan.depth.max(self.height);
        match (self.plan.steps.last_mut(), step) {
            (
                Some(PlanStep::Terms { count, running: Running::Plain }),
                PlanStep::Terms { count: more, running: Running::Plain },
            ) => *count += more,
            _ => self.plan.steps.push(step),
        }
    }

    /// Takes the terms with these indices, and counts them.
    fn take(&mut self, indices: impl Iterator<Item = usize>) -> usize {
        let (before, mut indices) = (self.taken, indices.peekable());
        while self.plan.permutation.is_none() && indices.next_if_eq(&self.taken).is_some() {
            self.taken += 1;
        }
        if indices.peek().is_some() {
            let in_turn = 0..self.taken as u32;
            let permutation = self.plan.permutation.get_or_insert_with(|| in_turn.collect());
            permutation.extend(indices.map(|index| index as u32));
            self.taken = permutation.len();
        }
        self.taken - before
    }

    fn sum(&mut self, order: &Order, items: Items, start: Start, marks_parts: bool) {
        if items.count == 0 {
            return self.run(Running::Plain, items, 0..0, start);
        }
        let store = |builder: &mut Self| {
            if marks_parts {
                builder.push(PlanStep::Store);
            }
        };
        match order.layout(items.count) {
            OrderForm::Running(running) => self.run(running, items, 0..items.count, start),
            OrderForm::Backward => self.run(Running::Plain, items, (0..items.count).rev(), start),
            OrderForm::Picked(picks) => {
                self.run(Running::Plain, items, picks.iter().map(|&at| at as usize), start);
            }
            OrderForm::Blocks { cuts, inner, combine } => {
                let block = |builder: &mut Self, block| {
                    let range = cuts.range(block);
                    builder.sum(inner, items.select(range.start, 1, range.len()), None, false);
                    store(builder);
                };
                self.sum(
                    &combine,
                    items.partial_sums(&block, cuts.count(), marks_parts),
                    start,
                    false,
                );
            }
            OrderForm::Lanes { count, take, body, inner, combine, tail } => {
                let leftover = |builder: &mut Self, start: Start| {
                    builder.run(Running::Plain, items, body..items.count, start);
                };
                let has = |kind| tail == kind && body < items.count;
                // Marked parts are all alike: what they continue enters their combination.
                let (lane_start, outer_start) =
                    if marks_parts { (None, start) } else { (start, None) };
                let lane = |builder: &mut Self, lane: usize| {
                    let picks: Vec<u32>;
                    let own = if take == 1 {
                        items.select(lane, count, (body - lane).div_ceil(count))
                    } else {
                        let values = lane_values(lane, count, take, body);
                        picks = values.map(|at| items.index(at) as u32).collect();
                        Items {
                            picks: Some(&picks),
                            first: 0,
                            stride: 1,
                            count: picks.len(),
                            ..items
                        }
                    };
                    builder.sum(inner, own, lane_start.filter(|_| lane == 0), false);
                    if lane == 0 && has(Tail::First) {
                        leftover(builder, Some(&|_| {}));
                    } else if has(Tail::Wrap) {
                        builder.run(
                            Running::Plain,
                            items,
                            (body + lane..items.count).step_by(count),
                            Some(&|_| {}),
                        );
                    }
                    store(builder);
                };
                let before = |builder: &mut Self| leftover(builder, None);
                let outer_start: Start =
                    if has(Tail::Before) { Some(&before) } else { outer_start };
                self.sum(
                    combine,
                    items.partial_sums(&lane, count, marks_parts),
                    outer_start,
                    false,
                );
                if has(Tail::After) {
                    leftover(self, Some(&|_| {}));
                } else if has(Tail::Apart) {
                    leftover(self, None);
                    self.push(items.add);
                }
            }
            OrderForm::Chain(taken, first, rest) => {
                let head = |builder: &mut Self| {
                    builder.sum(first, items.select(0, 1, taken), start, false)
                };
                self.sum(rest, items.select(taken, 1, items.count - taken), Some(&head), false);
            }
            OrderForm::Unrolled(size, inner) => {
                let groups = items.count / size;
                let mut start = start;
                for group in 0..groups {
                    self.sum(inner, items.select(group * size, 1, size), start, false);
                    start = Some(&|_| {});
                }
                self.run(Running::Plain, items, groups * size..items.count, start);
            }
            OrderForm::Tree(tree) => {
                if tree.terms() != items.count {
                    self.misfit = Some((tree.terms(), items.count));
                    return self.sum(&Order::SEQUENTIAL, items, start, false);
                }
                self.tree(tree, items, start);
            }
        }
    }

    fn run(
        &mut self,
        running: Running,
        items: Items,
        picks: impl Iterator<Item = usize>,
        start: Start,
    ) {
        let mut indices = picks.map(|at| items.index(at));
        if let Some(start) = start {
            start(self);
        } else if let Some(part) = items.parts
            && let Some(index) = indices.next()
        {
            part(self, index);
        } else {
            self.push(PlanStep::Zero);
        }
        let compensated = running == Running::Kahan;
        if compensated {
            self.push(PlanStep::Zero);
        }
        if let Some(part) = items.parts {
            for index in indices {
                part(self, index);
                self.push(if compensated { PlanStep::KahanAdd } else { items.add });
            }
        } else if let count @ 1.. = self.take(indices) as u32 {
            self.push(PlanStep::Terms { count, running });
        }
        if compensated {
            self.push(PlanStep::Drop);
        }
    }

    fn tree(&mut self, tree: &Tree, items: Items, start: Start) {
        let mut started = start.inspect(|start| start(self)).is_some();
        for operand in tree.operands() {
            if let Tree::Term(index) = *operand {
                self.run(Running::Plain, items, index..index + 1, started.then_some(&|_| {}));
            } else {
                self.tree(operand, items, None);
                if started {
                    self.push(items.add);
                }
            }
            started = true;
        }
    }
}
