//! Runs a plan on tiles of the output that are held in registers, as a GEMM does.
//!
//! The factors are packed in the plan's order, so every order reads them straight through.

use std::ops::Range;

use rayon::prelude::*;

use crate::number::vector::fearless_simd::{Simd, SimdBase, SimdFloat, SimdFloatElement};
use crate::recipe::order::Running;
use crate::recipe::{Plan, PlanStep};
use crate::vectorized;

use super::adder::Carrier;
use super::lines::{BatchLines, MatrixLines};

/// The rows of a tile. Its columns are two vectors.
const ROWS: usize = 6;

/// The most terms in a stretch of the plan: a panel of `b` that long stays in the first cache.
const STRETCH: usize = 256;

/// The most tiles down and across a block, whose part of `a` stays in the second cache.
const BLOCK: (usize, usize) = (24, 8);

/// Multiplications that are worth another thread.
const THREAD_WORK: usize = 1 << 21;

/// Steps that are run on every tile of a block before the next ones.
struct StepGroup {
    steps: Vec<PlanStep>,
    first_term: usize,
    /// The height of the stack before the steps.
    height: usize,
}

fn stretches(plan: &Plan, fma: bool) -> Vec<StepGroup> {
    let mut all = vec![StepGroup { steps: Vec::new(), first_term: 0, height: 0 }];
    let (mut taken, mut height) = (0, 0);
    for &step in &plan.steps {
        let PlanStep::Terms { count, running } = step else {
            height = if step == PlanStep::Add { height - 1 } else { height + 1 };
            all.last_mut().expect("there is a stretch").steps.push(step);
            continue;
        };
        let (running, mut left) = (if fma { running } else { Running::Unfused }, count as usize);
        while left > 0 {
            let last = all.len() - 1;
            let count = left.min(all[last].first_term + STRETCH - taken);
            if count == 0 {
                all.push(StepGroup { steps: Vec::new(), first_term: taken, height });
                continue;
            }
            all[last].steps.push(PlanStep::Terms { count: count as u32, running });
            (taken, left) = (taken + count, left - count);
        }
    }
    all
}

/// A product of `[.., m, k]` and `[.., n, k]` under one plan, which has only plain running sums.
pub struct Tiles<'a, V: Clone> {
    a: &'a BatchLines<'a, V>,
    b: &'a BatchLines<'a, V>,
    sizes: (usize, usize, usize),
    plan: &'a Plan,
    stretches: Vec<StepGroup>,
    /// The columns of a tile.
    columns: usize,
}

/// What a thread keeps from one band of rows to the next.
#[derive(Default)]
struct Room<V> {
    panels: Vec<V>,
    stacks: Vec<V>,
}

/// `count` values of `room` that start on a cache line.
fn aligned<V: Carrier>(room: &mut Vec<V>, count: usize) -> &mut [V] {
    const LINE: usize = 64;
    if room.len() < count + LINE {
        *room = vec![V::default(); count + LINE];
    }
    let skipped = room.as_ptr().align_offset(LINE);
    &mut room[skipped..][..count]
}

fn lanes<V: Carrier, S: Simd>(_: S) -> usize {
    <V as SimdFloatElement>::Native::<S>::LEN
}

impl<'a, V: Carrier> Tiles<'a, V> {
    /// Prepares the product of matrices of the sizes `(m, k, n)`, none of them zero.
    pub fn new(
        a: &'a BatchLines<V>,
        b: &'a BatchLines<V>,
        sizes: (usize, usize, usize),
        plan: &'a Plan,
        fma: bool,
    ) -> Self {
        let columns = 2 * vectorized!(simd => lanes::<V, _>(simd));
        Self { a, b, sizes, plan, stretches: stretches(plan, fma), columns }
    }

    /// Replaces `out`, which holds the addends if the plan starts from them, by the sums.
    pub fn run(&self, out: &mut [V]) {
        let (m, k, n) = self.sizes;
        let matrices =
            out.par_chunks_mut(m * n).enumerate().with_min_len(THREAD_WORK.div_ceil(m * k * n));
        matrices.for_each_init(<(Vec<V>, Room<V>)>::default, |(packed, room), (index, out)| {
            let (a, b) = (self.a.matrix(index), self.b.matrix(index));
            let panels = aligned(packed, n.next_multiple_of(self.columns) * k);
            let pack = |(at, panel): (usize, &mut [V])| {
                self.pack(b, at * self.columns..n, self.columns, panel)
            };
            if m * k * n < THREAD_WORK {
                panels.chunks_mut(self.columns * k).enumerate().for_each(pack);
                let bands = out.chunks_mut(BLOCK.0 * ROWS * n).enumerate();
                return bands
                    .for_each(|(at, out)| self.band(a, at * BLOCK.0 * ROWS, panels, out, room));
            }
            panels.par_chunks_mut(self.columns * k).enumerate().for_each(pack);
            let bands = m.div_ceil(BLOCK.0 * ROWS).next_multiple_of(rayon::current_num_threads());
            let rows = m.div_ceil(bands).next_multiple_of(ROWS);
            out.par_chunks_mut(rows * n).enumerate().for_each_init(
                Room::default,
                |room, (at, out)| {
                    self.band(a, at * rows, panels, out, room);
                },
            );
        });
    }

    fn pack(&self, lines: MatrixLines<V>, from: Range<usize>, width: usize, panel: &mut [V]) {
        let (own, permutation) =
            (from.start..from.end.min(from.start + width), self.plan.permutation.as_deref());
        if own.len() < width {
            // Stale values could be subnormal, which is slow.
            panel.fill(V::default());
        }
        match width {
            ROWS => lines.pack(own, permutation, ROWS, panel),
            8 => lines.pack(own, permutation, 8, panel),
            16 => lines.pack(own, permutation, 16, panel),
            _ => lines.pack(own, permutation, width, panel),
        }
    }

    /// Computes the rows of `out`, which start at `first_row`.
    fn band(
        &self,
        a: MatrixLines<V>,
        first_row: usize,
        b_panels: &[V],
        out: &mut [V],
        room: &mut Room<V>,
    ) {
        let ((_, k, n), columns) = (self.sizes, self.columns);
        let (rows, down) = (out.len() / n, (out.len() / n).div_ceil(ROWS));
        let a_panels = aligned(&mut room.panels, down * ROWS * k);
        for (at, panel) in a_panels.chunks_mut(ROWS * k).enumerate() {
            self.pack(a, first_row + at * ROWS..first_row + rows, ROWS, panel);
        }
        // The slot above the deepest holds the addend. With one stretch, one stack serves all.
        let (tile, last) = (ROWS * columns, self.stretches.len() - 1);
        let (slots, starts) =
            ((self.plan.depth + 1) * tile, self.plan.steps.contains(&PlanStep::Addend));
        let spacing = if last == 0 { 0 } else { slots };
        let stacks = aligned(&mut room.stacks, down * BLOCK.1 * spacing + slots);
        for (block, b_block) in b_panels.chunks(BLOCK.1 * columns * k).enumerate() {
            for (at, stretch) in self.stretches.iter().enumerate() {
                for (across, b) in b_block.chunks(columns * k).enumerate() {
                    let left = (block * BLOCK.1 + across) * columns;
                    let own = left..n.min(left + columns);
                    for (row, (a, out)) in
                        a_panels.chunks(ROWS * k).zip(out.chunks_mut(ROWS * n)).enumerate()
                    {
                        let stack = &mut stacks[(across * down + row) * spacing..][..slots];
                        if starts && at == 0 {
                            for (slot, out) in
                                stack[slots - tile..].chunks_mut(columns).zip(out.chunks(n))
                            {
                                slot[..own.len()].copy_from_slice(&out[own.clone()]);
                            }
                        }
                        let (a, b) =
                            (&a[stretch.first_term * ROWS..], &b[stretch.first_term * columns..]);
                        vectorized!(simd => run_tile(simd, stretch, a, b, stack));
                        if at == last {
                            for (slot, out) in stack.chunks(columns).zip(out.chunks_mut(n)) {
                                out[own.clone()].copy_from_slice(&slot[..own.len()]);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Runs a stretch on one tile, with the top of its stack in registers.
#[inline(always)]
fn run_tile<S: Simd, V: Carrier>(
    simd: S,
    stretch: &StepGroup,
    mut a: &[V],
    mut b: &[V],
    stack: &mut [V],
) {
    let lanes = lanes::<V, S>(simd);
    let (size, mut height) = (2 * ROWS * lanes, stretch.height);
    let zero = V::Native::<S>::splat(simd, V::default());
    let mut top = [zero; 2 * ROWS];
    macro_rules! with_slot {
        ($slot:expr, |$register:ident, $memory:ident| $body:expr) => {{
            let slot = &mut stack[$slot * size..][..size];
            for at in 0..2 * ROWS {
                let ($register, $memory) = (&mut top[at], &mut slot[at * lanes..][..lanes]);
                $body;
            }
        }};
    }
    macro_rules! terms {
        ($count:expr, |$sum:ident, $x:ident, $y:ident| $body:expr) => {{
            let (own_a, own_b);
            (own_a, a) = a.split_at($count as usize * ROWS);
            (own_b, b) = b.split_at($count as usize * 2 * lanes);
            for (a, b) in own_a.chunks_exact(ROWS).zip(own_b.chunks_exact(2 * lanes)) {
                let b = [
                    V::Native::<S>::from_slice(simd, &b[..lanes]),
                    V::Native::<S>::from_slice(simd, &b[lanes..]),
                ];
                for at in 0..2 * ROWS {
                    let ($sum, $x, $y) =
                        (top[at], V::Native::<S>::splat(simd, a[at / 2]), b[at % 2]);
                    top[at] = $body;
                }
            }
        }};
    }
    if height > 0 {
        with_slot!(height - 1, |top, slot| *top = V::Native::<S>::from_slice(simd, slot));
    }
    for &step in &stretch.steps {
        match step {
            PlanStep::Terms { count, running: Running::Plain } => {
                terms!(count, |sum, x, y| x.mul_add_precise(y, sum))
            }
            PlanStep::Terms { count, .. } => terms!(count, |sum, x, y| sum + x * y),
            PlanStep::Add => {
                height -= 1;
                with_slot!(height - 1, |top, slot| *top += V::Native::<S>::from_slice(simd, slot));
            }
            _ => {
                if height > 0 {
                    with_slot!(height - 1, |top, slot| top.store_slice(slot));
                }
                (height, top) = (height + 1, [zero; 2 * ROWS]);
                if step == PlanStep::Addend {
                    let addend = stack.len() / size - 1;
                    with_slot!(addend, |top, slot| *top = V::Native::<S>::from_slice(simd, slot));
                }
            }
        }
    }
    with_slot!(height - 1, |top, slot| top.store_slice(slot));
}
