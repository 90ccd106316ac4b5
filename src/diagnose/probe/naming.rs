//! Writes a measured tree in the named forms, where they fit it exactly.
//!
//! The path from term 0 suggests blocks, lanes or a chain. Their parts are named in turn, and a
//! candidate stands only if it does the very same additions. The shortest text wins.

use std::collections::HashMap;

use crate::recipe::Order;
use crate::recipe::order::{BlockSizes, Cut, Lanes, Running, Tail};

use super::tree::{Span, SumTree};

const MOST_NESTING: usize = 5;
/// How many sizes, of those that a tree suggests, are tried for one form.
const MOST_GUESSES: usize = 4;
const UNFUSED: Order = Order::Running(Running::Unfused);

/// The order that does exactly this tree's additions, with FMA if any term is fused.
pub fn name(tree: &SumTree) -> Order {
    Namer::default().name(tree, tree.fuses(), 0)
}

#[derive(Default)]
struct Namer {
    named: HashMap<(u64, bool), Order>,
}

/// The tree being named.
#[derive(Clone, Copy)]
struct Task<'a> {
    tree: &'a SumTree,
    spine: &'a [(Span, Span)],
    fma: bool,
    depth: usize,
}

impl Namer {
    fn name(&mut self, tree: &SumTree, fma: bool, depth: usize) -> Order {
        let key = (tree.fingerprint(), fma);
        if let Some(order) = self.named.get(&key) {
            return order.clone();
        }
        let fits = |order: &Order| {
            SumTree::of(order, tree.terms(), fma).is_some_and(|made| made.fingerprint() == key.0)
        };
        let order = simple().find(fits).unwrap_or_else(|| {
            let task = Task { tree, spine: &tree.spine(), fma, depth: depth + 1 };
            let mut candidates = Vec::new();
            if depth < MOST_NESTING {
                candidates = [self.blocks(task), self.lanes(task), self.halves(task)].concat();
                candidates.extend(self.chains(task));
            }
            candidates.sort_by_cached_key(|order| order.to_string().len());
            let explicit = Order::Tree(tree.explicit(fma));
            let is_plain = |order: &Order| !order.any(&|part| matches!(part, Order::Tree(_)));
            let named = candidates.into_iter().find(fits);
            let is_better = |order: &Order| {
                is_plain(order) || order.to_string().len() < explicit.to_string().len()
            };
            named.filter(is_better).unwrap_or(explicit)
        });
        self.named.insert(key, order.clone());
        order
    }

    fn part(&mut self, task: Task, terms: impl Iterator<Item = usize>) -> Order {
        self.name(&task.tree.restricted(terms), task.fma, task.depth)
    }

    /// The order in which parts are added, each standing as one of its terms.
    fn combination(&mut self, task: Task, terms: impl Iterator<Item = usize>) -> Order {
        self.name(&task.tree.restricted(terms).unfused(), false, task.depth)
    }

    /// Orders that may hold in every block. An odd size shows a tail that a round one hides.
    fn inner_orders(&mut self, task: Task, blocks: &[Span]) -> Vec<Order> {
        let mut telling = [blocks[0], blocks[blocks.len() - 2], blocks[blocks.len() - 1]].to_vec();
        telling.dedup_by_key(|block| block.count);
        let mut orders: Vec<_> =
            telling.iter().map(|block| self.part(task, block.first..=block.last)).collect();
        orders.dedup();
        orders
    }

    fn blocks(&mut self, task: Task) -> Vec<Order> {
        let ends =
            task.spine.iter().filter(|(own, next)| is_range(own) && own.count.max(next.count) > 1);
        let ends: Vec<_> = ends.collect();
        let mut sizes: Vec<usize> =
            ends.iter().filter(|end| end.1.count > 1).map(|end| end.0.count).collect();
        sizes.extend(ends.last().map(|end| end.0.count));
        let mut sizes = outermost(sizes);
        sizes.extend(ends.iter().map(|end| end.1.count).max().filter(|size| !sizes.contains(size)));
        let mut candidates = Vec::new();
        for blocks in
            sizes.into_iter().filter(|&size| size > 1).filter_map(|size| ranges(task.tree, size))
        {
            let combine = self.combination(task, blocks.iter().map(|block| block.first));
            for inner in self.inner_orders(task, &blocks) {
                let order = |sizes| Order::blocks(sizes, inner.clone(), combine.clone());
                candidates.extend(block_sizes(&blocks).into_iter().map(order));
            }
        }
        candidates
    }

    fn halves(&mut self, task: Task) -> Vec<Order> {
        let Some((first, second)) = task.spine.last().filter(|(first, _)| is_range(first)) else {
            return Vec::new();
        };
        let half = (first.count + second.count) / 2;
        let aligns =
            [1, 2, 4, 8, 16, 32].into_iter().filter(|align| half / align * align == first.count);
        let mut candidates = Vec::new();
        for leaf in (0..13).map(|power| 1 << power).filter(|_| aligns.clone().next().is_some()) {
            let Some(blocks) = ranges(task.tree, leaf).filter(|blocks| blocks.len() > 2) else {
                continue;
            };
            for inner in self.inner_orders(task, &blocks).into_iter().map(Box::new) {
                candidates.extend(aligns.clone().map(|align| Order::Halves {
                    leaf,
                    align,
                    inner: inner.clone(),
                }));
            }
        }
        candidates
    }

    fn lanes(&mut self, task: Task) -> Vec<Order> {
        let k = task.tree.terms();
        let count = |(own, _): &(Span, Span)| {
            let count = own.last.checked_div(own.count - 1)?;
            (count > 1 && count * (own.count - 1) == own.last && 2 * own.last + count > k / 2)
                .then_some(count)
        };
        let mut candidates = Vec::new();
        for count in outermost(task.spine.iter().filter_map(count).collect()) {
            let combine = self.combination(task, 0..count);
            let mut add = |inner: &Order, tail, unroll| {
                let (inner, combine) = (inner.clone(), combine.clone());
                candidates.push(Order::Lanes(Box::new(Lanes {
                    count,
                    take: 1,
                    inner,
                    combine,
                    tail,
                    unroll,
                })));
            };
            add(&self.part(task, (0..k).step_by(count)), Tail::Wrap, 1);
            for unroll in [1, 2, 4, 8].into_iter().filter(|unroll| count * unroll < k) {
                let inner = self.part(task, (0..k - k % (count * unroll)).step_by(count));
                for tail in [Tail::After, Tail::First, Tail::Apart, Tail::Before] {
                    add(&inner, tail, unroll);
                }
            }
        }
        candidates
    }

    /// Cuts where the sum of the first terms changes how it takes in the next.
    fn chains(&mut self, task: Task) -> Vec<Order> {
        let k = task.tree.terms();
        let manner = |next: &Span| (next.count, next.count == 1 && task.tree.fused[next.first]);
        let changes = task.spine.array_windows().filter(|[(_, before), (own, next)]| {
            is_range(own) && (manner(before) != manner(next) || next.first != own.count)
        });
        let mut candidates = Vec::new();
        for taken in outermost(changes.map(|[_, (own, _)]| own.count).collect()) {
            let (first, rest) = (self.part(task, 0..taken), self.part(task, taken..k));
            let powers = (1..10).map(|power| 1 << power);
            let cut = match powers.clone().find(|size| k - k % size == taken) {
                Some(size) => Cut::Multiple(size),
                None => powers
                    .clone()
                    .find(|size| k % size == taken)
                    .map_or(Cut::First(taken), Cut::Remainder),
            };
            let apart =
                Order::blocks(BlockSizes::Listed(vec![k - taken]), rest.clone(), Order::SEQUENTIAL);
            let rests = [rest, UNFUSED, apart];
            candidates.extend(rests.map(|rest| Order::chain(cut, first.clone(), rest)));
        }
        candidates
    }
}

/// The orders that have no parts.
fn simple() -> impl Iterator<Item = Order> {
    let cascade = Order::Cascade { step: None, levels: 4 };
    let fixed =
        [Order::SEQUENTIAL, UNFUSED, Order::Reversed(None), Order::Pairwise, Order::Fold, cascade];
    fixed.into_iter().chain([2, 4, 8, 16].map(|group| Order::Reversed(Some(group))))
}

fn is_range(span: &Span) -> bool {
    span.last - span.first + 1 == span.count
}

/// The few guesses at each end of a path.
fn outermost(mut guesses: Vec<usize>) -> Vec<usize> {
    guesses.dedup();
    if guesses.len() > MOST_GUESSES {
        guesses.drain(MOST_GUESSES / 2..guesses.len() - MOST_GUESSES / 2);
    }
    guesses
}

/// The largest subtrees of at most `size` terms, if they are several and hold consecutive terms.
fn ranges(tree: &SumTree, size: usize) -> Option<Vec<Span>> {
    Some(tree.parts(size))
        .filter(|parts| (2..tree.terms()).contains(&parts.len()) && parts.iter().all(is_range))
}

/// Ways to write these blocks' sizes, some of which may not give them.
fn block_sizes(blocks: &[Span]) -> Vec<BlockSizes> {
    const MOST_LISTED: usize = 256;
    let mut listed: Vec<usize> = blocks.iter().map(|block| block.count).collect();
    listed
        .truncate(listed.len() - usize::from(listed[listed.len() - 1] <= listed[listed.len() - 2]));
    while listed.len() > 1 && listed[listed.len() - 1] == listed[listed.len() - 2] {
        listed.pop();
    }
    let mut ways = Vec::new();
    if listed.len() > 1 {
        ways.push(BlockSizes::Even(blocks.len()));
        ways.extend([1, 2, 4, 8, 16].map(|align| BlockSizes::Balanced { size: listed[0], align }));
    }
    ways.extend((listed.len() <= MOST_LISTED).then_some(BlockSizes::Listed(listed)));
    ways
}
