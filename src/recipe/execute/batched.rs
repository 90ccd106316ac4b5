//! Evaluates an order on several sums side by side, level by level, with no plan.
//!
//! Where the sums are few, their lanes or their blocks go side by side instead.

use std::ops::Range;

use rayon::prelude::*;

use crate::recipe::Order;
use crate::recipe::order::{Cuts, OrderForm, Running, Tail, Tree, lane_values};

use super::adder::{Adder, Carrier, RowFactors, TermRows};
use super::lines::side_by_side;
use super::unread::{LONG, PIECE};

/// Fewer sums than this do not fill a vector.
const NARROW: usize = 8;

/// The number of sums that short blocks are regrouped into.
const REGROUPED: usize = 32;

/// Terms that are worth another thread.
const THREAD_TERMS: usize = 1 << 17;

/// Sums in one arithmetic.
#[derive(Clone, Copy)]
pub struct BatchedSums<'a, V>(pub &'a dyn Adder<V>);

/// Calls `job` with room for `count` values.
#[inline(always)]
fn with_room<V: Carrier>(count: usize, job: impl FnOnce(&mut [V])) {
    const ON_STACK: usize = 64;
    let (mut small, mut large) = ([V::default(); ON_STACK], Vec::new());
    if count > ON_STACK {
        large = vec![V::default(); count];
    }
    job(if count > ON_STACK { &mut large } else { &mut small[..count] });
}

impl<V: Carrier> BatchedSums<'_, V> {
    /// Sums `rows` into `sums`, which the order continues if `started`.
    pub fn sum(self, order: &Order, rows: TermRows<V>, sums: &mut [V], started: bool) {
        let width = sums.len();
        if rows.count == 0 {
            return self.run(Running::Plain, rows, sums, started);
        }
        if rows.is_unread() && rows.span(width) <= PIECE {
            return rows.with_read(width, &mut |rows| self.sum(order, rows, sums, started));
        }
        if matches!(order, Order::Fold)
            && !started
            && rows.count > PIECE
            && rows.count * width > LONG
        {
            return self.long_fold(rows, sums);
        }
        if let Order::Halves { leaf: 16..=512, inner, .. } = order
            && !rows.is_unread()
            && width == 1
            && !started
            && (1024..=1 << 15).contains(&rows.count)
        {
            sums[0] = self.halves(order, inner, rows);
            return;
        }
        match order.layout(rows.count) {
            OrderForm::Running(running) => self.run(running, rows, sums, started),
            OrderForm::Backward => {
                let picks: Vec<u32> = (0..rows.count.min(1024) as u32).rev().collect();
                for end in (1..=rows.count).rev().step_by(picks.len()) {
                    let count = end.min(picks.len());
                    let (part, picks) =
                        (rows.select(end - count, 1, count), &picks[picks.len() - count..]);
                    self.run_picked(part, picks, sums, started || end < rows.count);
                }
            }
            OrderForm::Picked(picks) => self.run_picked(rows, &picks, sums, started),
            OrderForm::Blocks { cuts, inner, combine } => {
                with_room(cuts.count() * width, |parts| {
                    self.blocks(&cuts, inner, rows, parts, width);
                    self.sum(
                        &combine,
                        TermRows::packed(parts, RowFactors::Partial, width),
                        sums,
                        started,
                    );
                })
            }
            OrderForm::Lanes { count, take, body, inner, combine, tail } => {
                with_room(count * width, |lanes| {
                    let leftover = rows.select(body, 1, rows.count - body);
                    let has = |kind| tail == kind && leftover.count > 0;
                    lanes[..width].copy_from_slice(sums);
                    let whole = rows.select(0, 1, body);
                    match take {
                        1 => self.lanes(inner, whole, lanes, width, started),
                        _ => self.gathered_lanes(inner, take, whole, lanes, width, started),
                    }
                    if has(Tail::First) {
                        self.run(Running::Plain, leftover, &mut lanes[..width], true);
                    } else if has(Tail::Wrap) {
                        for (lane, sums) in lanes.chunks_mut(width).enumerate().take(leftover.count)
                        {
                            self.run(
                                Running::Plain,
                                leftover.select(
                                    lane,
                                    count,
                                    (leftover.count - lane).div_ceil(count),
                                ),
                                sums,
                                true,
                            );
                        }
                    } else if has(Tail::Before) {
                        self.run(Running::Plain, leftover, sums, false);
                    }
                    self.sum(
                        combine,
                        TermRows::packed(lanes, RowFactors::Partial, width),
                        sums,
                        has(Tail::Before),
                    );
                    if has(Tail::After) {
                        self.run(Running::Plain, leftover, sums, true);
                    } else if has(Tail::Apart) {
                        self.run(Running::Plain, leftover, &mut lanes[..width], false);
                        self.add(&lanes[..width], sums);
                    }
                })
            }
            OrderForm::Chain(taken, first, rest) => {
                self.sum(first, rows.select(0, 1, taken), sums, started);
                self.sum(rest, rows.select(taken, 1, rows.count - taken), sums, true);
            }
            OrderForm::Unrolled(size, inner) => {
                let whole = rows.count / size * size;
                for first in (0..whole).step_by(size) {
                    self.sum(inner, rows.select(first, 1, size), sums, started || first > 0);
                }
                self.run(
                    Running::Plain,
                    rows.select(whole, 1, rows.count - whole),
                    sums,
                    started || whole > 0,
                );
            }
            OrderForm::Tree(tree) => self.tree(tree, rows, sums, started),
        }
    }

    /// Adds one partial sum to each of `sums`.
    pub fn add(self, parts: &[V], sums: &mut [V]) {
        self.0.run(Running::Plain, TermRows::packed(parts, RowFactors::Partial, sums.len()), sums);
    }

    #[inline(always)]
    fn run(self, running: Running, mut rows: TermRows<V>, sums: &mut [V], started: bool) {
        if !started && rows.count > 0 && matches!(rows.factors, RowFactors::Partial) {
            sums.copy_from_slice(&rows.values[rows.offset(0)..][..sums.len()]);
            rows = rows.select(1, 1, rows.count - 1);
        } else if !started {
            sums.fill(V::default());
        }
        if rows.is_unread() {
            self.run_in_pieces(running, rows, sums);
        } else if rows.count > 0 {
            self.0.run(running, rows, sums);
        }
    }

    #[inline(never)]
    fn run_in_pieces(self, running: Running, rows: TermRows<V>, sums: &mut [V]) {
        let fitting = (PIECE / rows.stride).max(1);
        let height = match running {
            Running::Plain | Running::Unfused => fitting,
            Running::Fused(group) | Running::Wide(group) => fitting.next_multiple_of(group.into()),
            // The compensation is not carried from one run to the next.
            Running::Kahan => rows.count.max(1),
        };
        for first in (0..rows.count).step_by(height) {
            let piece = rows.select(first, 1, height.min(rows.count - first));
            piece.with_read(sums.len(), &mut |piece| self.0.run(running, piece, sums));
        }
    }

    /// [`Order::Fold`] depth first, as level by level it would hold half as many sums as terms.
    fn long_fold(self, rows: TermRows<V>, sums: &mut [V]) {
        let lanes = (PIECE / 4 / sums.len()).next_power_of_two();
        let folded = self.folded(rows, 0, lanes, lanes, sums.len());
        self.sum(
            &Order::Fold,
            TermRows::packed(&folded, RowFactors::Partial, sums.len()),
            sums,
            false,
        );
    }

    /// `lanes` of the partial sums, from `first` on, of the level of a fold that has `level` of them.
    fn folded(
        self,
        rows: TermRows<V>,
        first: usize,
        lanes: usize,
        level: usize,
        width: usize,
    ) -> Vec<V> {
        if 2 * level < rows.count {
            let half = |first| self.folded(rows, first, lanes, 2 * level, width);
            let (mut lower, upper) = rayon::join(|| half(first), || half(first + level));
            self.add(&upper, &mut lower);
            return lower;
        }
        let mut sums = vec![V::default(); lanes * width];
        for (first, started) in [(first, false), (first + level, true)] {
            let present = lanes.min(rows.count.saturating_sub(first));
            let together = if rows.are_adjacent(width) { present.max(1) } else { 1 };
            for (lane, sums) in sums[..present * width].chunks_mut(together * width).enumerate() {
                self.run(Running::Plain, rows.select(first + lane, 1, 1), sums, started);
            }
        }
        sums
    }

    fn run_picked(self, rows: TermRows<V>, picks: &[u32], sums: &mut [V], started: bool) {
        if rows.is_unread() {
            return rows
                .with_read(sums.len(), &mut |rows| self.run_picked(rows, picks, sums, started));
        }
        let shared: Vec<V>;
        let mut rows = TermRows { picks: Some(picks), ..rows };
        if let RowFactors::Shared(factors, stride) = rows.factors {
            shared = picks.iter().map(|&row| factors[row as usize * stride]).collect();
            rows.factors = RowFactors::Shared(&shared, 1);
        }
        self.run(Running::Plain, rows, sums, started);
    }

    fn tree(self, tree: &Tree, rows: TermRows<V>, sums: &mut [V], started: bool) {
        for (at, operand) in tree.operands().iter().enumerate() {
            match *operand {
                Tree::Term(row) => {
                    self.run(Running::Plain, rows.select(row, 1, 1), sums, started || at > 0)
                }
                _ if at == 0 && !started => self.tree(operand, rows, sums, false),
                _ => with_room(sums.len(), |part| {
                    self.tree(operand, rows, part, false);
                    self.add(part, sums);
                }),
            }
        }
    }

    /// One sum by recursive halving, with the leaves of each size side by side.
    fn halves(self, order: &Order, inner: &Order, rows: TermRows<V>) -> V {
        let (mut leaves, mut pending) = (Vec::new(), vec![(rows.count, 0)]);
        while let Some((size, start)) = pending.pop() {
            match order.first_half(size) {
                Some(half) => pending.extend([(size - half, start + half), (half, start)]),
                None => leaves.push((size, start, leaves.len())),
            }
        }
        leaves.sort_unstable();
        let (mut values, mut room) = (vec![V::default(); leaves.len()], Vec::new());
        for alike in leaves
            .chunk_by(|left, right| left.0 == right.0)
            .flat_map(|alike| alike.chunks(REGROUPED))
        {
            let mut sums = [V::default(); REGROUPED];
            let regrouped =
                regroup(rows, 1, alike.iter().map(|leaf| leaf.1), alike[0].0, &mut room);
            self.sum(inner, regrouped, &mut sums[..alike.len()], false);
            alike.iter().zip(sums).for_each(|(leaf, sum)| values[leaf.2] = sum);
        }
        self.join_halves(order, rows.count, &mut values.into_iter())
    }

    fn join_halves(self, order: &Order, size: usize, leaves: &mut impl Iterator<Item = V>) -> V {
        let Some(half) = order.first_half(size) else {
            return leaves.next().expect("every leaf was summed");
        };
        let mut sum = [self.join_halves(order, half, leaves)];
        self.add(&[self.join_halves(order, size - half, leaves)], &mut sum);
        sum[0]
    }

    /// Sums each lane. The first continues its value if `started`.
    fn lanes(self, inner: &Order, rows: TermRows<V>, lanes: &mut [V], width: usize, started: bool) {
        let count = lanes.len() / width;
        let (rounds, longer) = (rows.count / count, rows.count % count);
        let adjacent = rows.are_adjacent(width);
        if adjacent
            && !started
            && matches!(inner, Order::Running(Running::Plain | Running::Unfused))
        {
            self.sum(inner, rows.select(0, count, rounds), lanes, false);
            let last = rows.select(rounds * count, count, usize::from(longer > 0));
            return self.sum(inner, last, &mut lanes[..longer * width], true);
        }
        let mut lane = 0;
        while lane < count {
            let continues = started && lane == 0;
            let end = match () {
                _ if continues || !adjacent => lane + 1,
                _ if lane < longer => longer,
                _ => count,
            };
            let own = rows.select(lane, count, rounds + usize::from(lane < longer));
            self.sum(inner, own, &mut lanes[lane * width..end * width], continues);
            lane = end;
        }
    }

    /// The same for lanes that take several rows at a time, each from a copy of its rows.
    fn gathered_lanes(
        self,
        inner: &Order,
        take: usize,
        rows: TermRows<V>,
        lanes: &mut [V],
        width: usize,
        started: bool,
    ) {
        let count = lanes.len() / width;
        let (mut values, mut own) = (Vec::new(), Vec::new());
        rows.with_read(width, &mut |rows| {
            for (lane, sums) in lanes.chunks_mut(width).enumerate() {
                values.clear();
                own.clear();
                for row in lane_values(lane, count, take, rows.count) {
                    values.extend_from_slice(&rows.values[rows.offset(row)..][..width]);
                    match rows.factors {
                        RowFactors::Each(each) => {
                            own.extend_from_slice(&each[rows.offset(row)..][..width])
                        }
                        RowFactors::Shared(shared, stride) => own.push(shared[row * stride]),
                        _ => {}
                    }
                }
                let factors = match rows.factors {
                    RowFactors::Each(_) => RowFactors::Each(&own),
                    RowFactors::Shared(..) => RowFactors::Shared(&own, 1),
                    other => other,
                };
                self.sum(
                    inner,
                    TermRows::packed(&values, factors, width),
                    sums,
                    started && lane == 0,
                );
            }
        });
    }

    /// Sums each block.
    fn blocks(self, cuts: &Cuts, inner: &Order, rows: TermRows<V>, parts: &mut [V], width: usize) {
        let count = parts.len() / width;
        if rows.count * width < 2 * THREAD_TERMS {
            return self.some_blocks(cuts, 0..count, inner, rows, parts);
        }
        let each = (THREAD_TERMS * count).div_ceil(rows.count * width);
        parts.par_chunks_mut(each * width).enumerate().for_each(|(at, parts)| {
            self.some_blocks(cuts, at * each..at * each + parts.len() / width, inner, rows, parts);
        });
    }

    fn some_blocks(
        self,
        cuts: &Cuts,
        blocks: Range<usize>,
        inner: &Order,
        rows: TermRows<V>,
        parts: &mut [V],
    ) {
        let width = parts.len() / blocks.len();
        let (mut block, mut room) = (blocks.start, Vec::new());
        while block < blocks.end {
            let (range, parts) = (cuts.range(block), &mut parts[(block - blocks.start) * width..]);
            let regroups = width < NARROW
                && blocks.end - block >= NARROW
                && range.len() <= if inner.has_lanes() { 128 } else { 4096 };
            let limit = if regroups { blocks.end.min(block + REGROUPED / width) } else { block };
            let alike =
                (block..limit).take_while(|&other| cuts.range(other).len() == range.len()).count();
            if alike > 1 {
                rows.select(range.start, 1, alike * range.len()).with_read(width, &mut |rows| {
                    let starts = (0..alike).map(|at| at * range.len());
                    let regrouped = regroup(rows, width, starts, range.len(), &mut room);
                    self.sum(inner, regrouped, &mut parts[..alike * width], false);
                });
            } else {
                self.sum(
                    inner,
                    rows.select(range.start, 1, range.len()),
                    &mut parts[..width],
                    false,
                );
            }
            block += alike.max(1);
        }
    }
}

/// The blocks of `size` rows from each of `starts` on, side by side.
fn regroup<'a, V: Carrier>(
    rows: TermRows<V>,
    width: usize,
    starts: impl ExactSizeIterator<Item = usize>,
    size: usize,
    room: &'a mut Vec<V>,
) -> TermRows<'a, V> {
    let wide = starts.len() * width;
    room.resize(2 * size * wide, V::default());
    let (values, factors) = room.split_at_mut(size * wide);
    let mut firsts = [(0, 0); REGROUPED];
    let lines = starts.flat_map(|start| (0..width).map(move |column| (start, column)));
    firsts.iter_mut().zip(lines).for_each(|(first, line)| *first = line);
    let copy = |from: &[V], stride: usize, across: usize, to: &mut [V]| {
        let offsets = firsts.map(|(start, column)| start * stride + column * across);
        side_by_side(from, &offsets[..wide], stride, wide, to);
    };
    copy(rows.values, rows.stride, 1, values);
    match rows.factors {
        RowFactors::Each(each) => copy(each, rows.stride, 1, factors),
        RowFactors::Shared(shared, stride) => copy(shared, stride, 0, factors),
        RowFactors::Partial | RowFactors::One => {}
        RowFactors::Unread(..) => unreachable!("the terms were read"),
    }
    let factors = match rows.factors {
        RowFactors::Partial => RowFactors::Partial,
        RowFactors::One => RowFactors::One,
        _ => RowFactors::Each(factors),
    };
    TermRows::packed(values, factors, wide)
}

impl Order {
    /// Whether one sum in this order fills a vector by itself.
    pub(super) fn has_lanes(&self) -> bool {
        self.any(&|order| match order {
            Self::Lanes(lanes) => lanes.count >= 4 && lanes.take == 1,
            other => matches!(other, Self::Warp | Self::Fold),
        })
    }
}
