//! Sums over the stored entries of a sparse left factor, in any order, at a cost that does not
//! depend on the unstored ones.

use std::ops::Range;

use rayon::prelude::*;

use crate::recipe::order::Running;
use crate::recipe::{Plan, PlanStep};
use crate::tensor::{Csr, Tensor, stored_row};

use super::adder::{Adder, Carrier, RowFactors, TermRows};
use super::batched::BatchedSums;

/// One life of a place on the plan's stack.
struct Slot {
    /// The slot that it is added to.
    parent: usize,
    /// The number of terms taken by then.
    end: usize,
}

/// Terms that are added to one slot in a row.
struct SlotRun {
    end: usize,
    slot: usize,
    running: Running,
}

/// A plan of plain running sums, or of one compensated sum, as a tree in which empty branches can be skipped.
pub struct Branches {
    slots: Vec<Slot>,
    runs: Vec<SlotRun>,
    /// Each term's position in the plan, unless that is its index.
    positions: Option<Vec<u32>>,
    started: bool,
}

/// The partial sums that hold at least one term, and their slots.
#[derive(Default)]
struct Stack<V> {
    slots: Vec<usize>,
    sums: Vec<V>,
}

/// A stored term: its position in the plan, what it needs of `b`, and its left factor.
type StoredTerm<T, V> = (u32, T, V);

impl Branches {
    /// The tree of a plan whose addend, if it has one, comes first.
    pub fn new(plan: &Plan) -> Self {
        let (mut slots, mut runs, mut open, mut taken) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for &step in &plan.steps {
            let top = open.last().copied().unwrap_or(0);
            match step {
                PlanStep::Terms { count, running } => {
                    taken += count as usize;
                    runs.push(SlotRun { end: taken, slot: top, running });
                }
                PlanStep::Zero | PlanStep::Addend => {
                    open.push(slots.len());
                    slots.push(Slot { parent: top, end: usize::MAX });
                }
                _ => {
                    open.pop();
                    slots[top].end = taken;
                }
            }
        }
        let positions = plan.permutation.as_ref().map(|terms| {
            let mut positions = vec![0; terms.len()];
            terms.iter().zip(0..).for_each(|(&term, position)| positions[term as usize] = position);
            positions
        });
        Self { slots, runs, positions, started: plan.steps[0] == PlanStep::Addend }
    }

    /// Replaces `out`, which holds the addends if the plan starts from them, by the sums.
    pub fn sum<V: Carrier>(
        &self,
        a: &Csr,
        b: Option<&Tensor>,
        adder: &dyn Adder<V>,
        out: &mut [V],
    ) {
        let n = out.len() / a.rows();
        let rows = out
            .par_chunks_mut(n)
            .enumerate()
            .with_min_len((a.rows() << 16) / (n * (a.nnz() + a.rows())));
        if let Some(b) = b.and_then(Tensor::sparse) {
            return rows.for_each_init(Default::default, |room, (row, out)| {
                self.sparse_row(a, row, b, adder, out, room)
            });
        }
        let b = b.map(V::elements);
        rows.for_each_init(
            <(Vec<StoredTerm<u32, V>>, Columns<u32, V>, Stack<V>)>::default,
            |(terms, columns, stack), (row, out)| {
                self.read_row(a, row, terms);
                columns.fill(terms.iter().copied());
                self.walk(&columns.positions, adder, out, stack, &|range| match &b {
                    Some(b) => TermRows {
                        values: b,
                        factors: RowFactors::Shared(&columns.left[range.clone()], 1),
                        stride: n,
                        count: range.len(),
                        picks: Some(&columns.right[range]),
                    },
                    None => TermRows::packed(&columns.left[range], RowFactors::One, 1),
                });
            },
        );
    }

    /// The stored entries of a row, in the plan's order.
    fn read_row<V: Carrier>(&self, a: &Csr, row: usize, terms: &mut Vec<StoredTerm<u32, V>>) {
        let (columns, values) = stored_row(a, row);
        let position =
            |term: usize| self.positions.as_ref().map_or(term as u32, |positions| positions[term]);
        let entries = columns.iter().zip(values);
        terms.clear();
        terms.extend(entries.map(|(&term, &x)| (position(term), term as u32, V::from_f64(x))));
        if self.positions.is_some() {
            terms.sort_unstable_by_key(|term| term.0);
        }
    }

    /// One row of a product of two sparse matrices: its terms are sorted by column, then summed.
    fn sparse_row<V: Carrier>(
        &self,
        a: &Csr,
        row: usize,
        b: &Csr,
        adder: &dyn Adder<V>,
        out: &mut [V],
        room: &mut Buckets<V>,
    ) {
        let Buckets { row: terms, ends, sorted, stack } = room;
        self.read_row(a, row, terms);
        let entries = |term: u32| {
            let (columns, values) = stored_row(b, term as usize);
            columns.iter().zip(values)
        };
        ends.clear();
        ends.resize(out.len(), 0);
        terms.iter().flat_map(|term| entries(term.1)).for_each(|(&column, _)| ends[column] += 1);
        let total = ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        sorted.resize(total);
        for &(position, term, left) in terms.iter() {
            for (&column, &right) in entries(term) {
                let at = ends[column];
                (sorted.positions[at], sorted.right[at], sorted.left[at]) =
                    (position, V::from_f64(right), left);
                ends[column] += 1;
            }
        }
        let mut start = 0;
        for (out, &end) in out.chunks_mut(1).zip(ends.iter()) {
            if end > start {
                let (left, right) = (&sorted.left[start..end], &sorted.right[start..end]);
                self.walk(&sorted.positions[start..end], adder, out, stack, &|range| {
                    TermRows::packed(&left[range.clone()], RowFactors::Each(&right[range]), 1)
                });
            }
            start = end;
        }
    }

    /// Sums the terms at these ascending positions into `out`, which starts as +0 or the addend.
    fn walk<'a, V: Carrier>(
        &self,
        positions: &[u32],
        adder: &dyn Adder<V>,
        out: &mut [V],
        stack: &mut Stack<V>,
        rows: &dyn Fn(Range<usize>) -> TermRows<'a, V>,
    ) {
        let width = out.len();
        if let [SlotRun { running, .. }] = self.runs[..]
            && (self.slots.len() == 1 || running == Running::Kahan)
        {
            return adder.run(running, rows(0..positions.len()), out);
        }
        if self.started {
            stack.slots.push(0);
            stack.sums.extend_from_slice(out);
        }
        let mut done = 0;
        while let Some(&position) = positions.get(done) {
            self.close(position as usize, adder, stack, width);
            let run = &self.runs[self.runs.partition_point(|run| run.end <= position as usize)];
            if stack.slots.last() != Some(&run.slot) {
                stack.slots.push(run.slot);
                stack.sums.resize(stack.sums.len() + width, V::default());
            }
            let end =
                done + positions[done..].partition_point(|&position| (position as usize) < run.end);
            adder.run(
                run.running,
                rows(done..end),
                &mut stack.sums[(stack.slots.len() - 1) * width..],
            );
            done = end;
        }
        self.close(usize::MAX - 1, adder, stack, width);
        out[..stack.sums.len()].copy_from_slice(&stack.sums);
        stack.slots.clear();
        stack.sums.clear();
    }

    /// Adds every partial sum that ends by `position` to the one that it belongs to.
    fn close<V: Carrier>(
        &self,
        position: usize,
        adder: &dyn Adder<V>,
        stack: &mut Stack<V>,
        width: usize,
    ) {
        while let Some(top) = stack.slots.pop_if(|top| self.slots[*top].end <= position) {
            let parent = self.slots[top].parent;
            if stack.slots.last() != Some(&parent) {
                stack.slots.push(parent);
                continue;
            }
            let kept = stack.slots.len() * width;
            let (below, top) = stack.sums.split_at_mut(kept);
            BatchedSums(adder).add(top, &mut below[kept - width..]);
            stack.sums.truncate(kept);
        }
    }
}

/// Terms, one array for each field.
#[derive(Default)]
struct Columns<T, V> {
    positions: Vec<u32>,
    right: Vec<T>,
    left: Vec<V>,
}

impl<T: Copy + Default, V: Carrier> Columns<T, V> {
    fn resize(&mut self, count: usize) {
        self.positions.resize(count, 0);
        self.right.resize(count, T::default());
        self.left.resize(count, V::default());
    }

    fn fill(&mut self, terms: impl ExactSizeIterator<Item = StoredTerm<T, V>>) {
        self.resize(terms.len());
        for (at, term) in terms.enumerate() {
            (self.positions[at], self.right[at], self.left[at]) = term;
        }
    }
}

#[derive(Default)]
struct Buckets<V> {
    row: Vec<StoredTerm<u32, V>>,
    /// Where the terms of each column end in `sorted`.
    ends: Vec<usize>,
    sorted: Columns<V, V>,
    stack: Stack<V>,
}
