//! A summation as a plain binary tree, in which orders that are written differently can be
//! compared.

use crate::recipe::order::{Running, Tree};
use crate::recipe::{Order, Plan, PlanStep};

/// The nodes below the number of terms are the terms. The others are the additions, each after
/// its operands, so the last is the root.
#[derive(Clone)]
pub struct SumTree {
    /// Whether each term enters its addition unrounded.
    pub fused: Vec<bool>,
    joins: Vec<[u32; 2]>,
}

/// The terms under one node.
#[derive(Clone, Copy)]
pub struct Span {
    pub count: usize,
    pub first: usize,
    pub last: usize,
}

impl SumTree {
    /// Terms that are not yet joined.
    pub fn new(terms: usize) -> Self {
        Self { fused: vec![false; terms], joins: Vec::new() }
    }

    pub fn terms(&self) -> usize {
        self.fused.len()
    }

    pub fn fuses(&self) -> bool {
        self.fused.contains(&true)
    }

    /// Adds two nodes, and gives the new one.
    pub fn join(&mut self, left: u32, right: u32) -> u32 {
        self.joins.push([left, right]);
        (self.terms() + self.joins.len() - 1) as u32
    }

    /// The tree of an order, if it can sum this many terms. Compensation is left out.
    pub fn of(order: &Order, terms: usize, fma: bool) -> Option<Self> {
        let plan = Plan::new(order, terms).ok()?;
        let (mut tree, mut stack, mut taken) = (Self::new(terms), Vec::new(), 0..);
        let add = |tree: &mut Self, sum: &mut Option<u32>, node| {
            *sum = Some(sum.map_or(node, |sum| tree.join(sum, node)));
        };
        for &step in &plan.steps {
            match step {
                PlanStep::Zero | PlanStep::Addend => stack.push(None),
                PlanStep::Terms { count, running } => {
                    let sum = stack.iter_mut().nth_back(usize::from(running == Running::Kahan))?;
                    for term in taken.by_ref().take(count as usize).map(|at| plan.term(at)) {
                        tree.fused[term] = fma && running != Running::Unfused && sum.is_some();
                        add(&mut tree, sum, term as u32);
                    }
                }
                PlanStep::Add | PlanStep::Combine | PlanStep::KahanAdd => {
                    let part = stack.pop()?;
                    let sum = stack.iter_mut().nth_back(usize::from(step == PlanStep::KahanAdd))?;
                    part.into_iter().for_each(|part| add(&mut tree, sum, part));
                }
                PlanStep::Drop => _ = stack.pop(),
                PlanStep::Store => {}
            }
        }
        Some(tree)
    }

    /// A value for each node, from those of the terms and of each addition's operands.
    fn fold<T: Copy>(
        &self,
        term: impl FnMut(usize) -> T,
        mut join: impl FnMut(T, T) -> T,
    ) -> Vec<T> {
        let mut values: Vec<T> = (0..self.terms()).map(term).collect();
        for &[left, right] in &self.joins {
            values.push(join(values[left as usize], values[right as usize]));
        }
        values
    }

    /// A hash that two trees share when they do the same additions.
    pub fn fingerprint(&self) -> u64 {
        let hash = |words: [u64; 2]| xxhash_rust::xxh3::xxh3_64(bytemuck::bytes_of(&words));
        let term = |term: usize| hash([term as u64, self.fused[term].into()]);
        self.fold(term, |left, right| hash([left.min(right), left.max(right)])).pop().unwrap_or(0)
    }

    fn spans(&self) -> Vec<Span> {
        self.fold(
            |term| Span { count: 1, first: term, last: term },
            |left, right| Span {
                count: left.count + right.count,
                first: left.first.min(right.first),
                last: left.last.max(right.last),
            },
        )
    }

    /// The path from term 0 to the root: each node, and the sibling that joins it.
    pub fn spine(&self) -> Vec<(Span, Span)> {
        let spans = self.spans();
        let pairs = self.joins.iter().map(|pair| pair.map(|node| spans[node as usize]));
        let on_path = pairs.filter(|[left, right]| left.first == 0 || right.first == 0);
        on_path
            .map(|[left, right]| if left.first == 0 { (left, right) } else { (right, left) })
            .collect()
    }

    /// The largest subtrees of at most `size` terms, in the order of their first terms.
    pub fn parts(&self, size: usize) -> Vec<Span> {
        let spans = self.spans();
        let large =
            self.joins.iter().zip(&spans[self.terms()..]).filter(|(_, sum)| sum.count > size);
        let operands = large.flat_map(|(pair, _)| pair.map(|node| spans[node as usize]));
        let mut parts: Vec<Span> = operands.filter(|part| part.count <= size).collect();
        parts.sort_by_key(|part| part.first);
        parts
    }

    /// The tree of only these terms, which are numbered anew in the order given.
    pub fn restricted(&self, kept: impl Iterator<Item = usize>) -> Self {
        let (mut numbers, mut tree) = (vec![None; self.terms()], Self::new(0));
        for term in kept {
            numbers[term] = Some(tree.terms() as u32);
            tree.fused.push(self.fused[term]);
        }
        self.fold(
            |term| numbers[term],
            |left, right| match (left, right) {
                (Some(left), Some(right)) => Some(tree.join(left, right)),
                _ => left.or(right),
            },
        );
        // A term that has come to start a sum has nothing to be fused with.
        let is_fused = |tree: &Self, node: u32| tree.fused.get(node as usize) == Some(&true);
        for at in 0..tree.joins.len() {
            let [left, right] = tree.joins[at];
            if is_fused(&tree, left) && is_fused(&tree, right) {
                tree.fused[left.min(right) as usize] = false;
            }
        }
        if let [only] = &mut tree.fused[..] {
            *only = false;
        }
        tree
    }

    /// The same additions, of partial sums.
    pub fn unfused(self) -> Self {
        Self { fused: vec![false; self.terms()], ..self }
    }

    /// The terms that each running sum takes in turn, each with a term of what it is added to.
    pub fn runs(&self) -> Vec<Vec<(u32, u32)>> {
        let mut runs: Vec<Vec<(u32, u32)>> = Vec::new();
        // Each node's value is one of its terms and, unless it is that term, its run.
        self.fold(
            |term| (term as u32, None),
            |left: (u32, Option<usize>), right| {
                let run = left.1.xor(right.1).unwrap_or_else(|| {
                    runs.push(Vec::new());
                    runs.len() - 1
                });
                for (own, other) in [(left, right), (right, left)] {
                    runs[run].extend(own.1.is_none().then_some((own.0, other.0)));
                }
                (left.0, Some(run))
            },
        );
        runs
    }

    /// The tree as running sums. With `fma`, a term that is not fused is a sum of its own.
    pub fn explicit(&self, fma: bool) -> Tree {
        let spans = self.spans();
        self.running_sum(spans.len() - 1, &spans, fma)
    }

    /// The sum continues a much larger operand whichever comes first, which bounds the nesting.
    fn running_sum(&self, mut node: usize, spans: &[Span], fma: bool) -> Tree {
        let mut operands = Vec::new();
        while let Some(pair) = node.checked_sub(self.terms()).map(|at| self.joins[at]) {
            let mut pair = pair.map(|node| node as usize);
            pair.sort_by_key(|&node| (self.fused.get(node) == Some(&true), spans[node].first));
            let [first, second] = pair.map(|node| spans[node].count);
            if second > 2 * first || first == 1 && second > 1 {
                pair.reverse();
            }
            operands.push(match self.fused.get(pair[1]) {
                Some(&fused) if fused || !fma => Tree::Term(pair[1]),
                _ => self.running_sum(pair[1], spans, fma),
            });
            node = pair[0];
        }
        operands.push(Tree::Term(node));
        operands.reverse();
        Tree::Sum(operands)
    }
}
