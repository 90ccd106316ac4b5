//! What each order means: its outermost structure for a given number of values.

use std::borrow::Cow;
use std::ops::Range;

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use super::{BlockSizes, Cut, Order, Running, Tail, Tree};

/// The forms that every order is made of.
pub enum OrderForm<'a> {
    /// A running sum in index order.
    Running(Running),
    /// A plain running sum from the last value to the first.
    Backward,
    /// A plain running sum of the values with these indices.
    Picked(Vec<u32>),
    /// The first `body` values go round `count` lanes, `take` at a time, and leave none empty. The
    /// others are the tail.
    Lanes {
        count: usize,
        take: usize,
        body: usize,
        inner: &'a Order,
        combine: &'a Order,
        tail: Tail,
    },
    /// Blocks of consecutive values.
    Blocks { cuts: Cuts<'a>, inner: &'a Order, combine: Cow<'a, Order> },
    /// The first order takes this many values, and the second continues with the others.
    Chain(usize, &'a Order, &'a Order),
    /// Each whole group of this many values continues the sum in this order.
    Unrolled(usize, &'a Order),
    /// An explicit tree.
    Tree(&'a Tree),
}

/// The bounds of blocks: the listed sizes, `repeats` of `size`, perhaps one `odd` block, and then
/// blocks of `last`.
pub struct Cuts<'a> {
    listed: &'a [usize],
    size: usize,
    repeats: usize,
    odd: Option<usize>,
    last: usize,
    total: usize,
}

impl<'a> Cuts<'a> {
    fn every(size: usize, total: usize) -> Self {
        Self { listed: &[], size, repeats: 0, odd: None, last: size, total }
    }

    /// The blocks of `total` values.
    pub fn new(sizes: &'a BlockSizes, total: usize) -> Self {
        match *sizes {
            BlockSizes::Listed(ref listed) => {
                let (&last, listed) = listed.split_last().expect("there is a size");
                Self { listed, ..Self::every(last, total) }
            }
            BlockSizes::Balanced { size, align } => {
                let repeats = (total / size).saturating_sub(1);
                let left = total - repeats * size;
                let half = if align == 1 { left.div_ceil(2) } else { left / 2 };
                let odd = Some(half.next_multiple_of(align)).filter(|&half| left > size.max(half));
                Self { listed: &[], size, repeats, odd, last: left.max(1), total }
            }
            BlockSizes::Split { parts, align } => {
                Self::every(total.div_ceil(parts).max(1).next_multiple_of(align), total)
            }
            BlockSizes::Even(parts) => {
                let (size, repeats) = (total / parts, total % parts);
                Self { listed: &[], size: size + 1, repeats, odd: None, last: size.max(1), total }
            }
        }
    }

    fn start(&self, block: usize) -> usize {
        let listed = block.min(self.listed.len());
        let repeats = (block - listed).min(self.repeats);
        let before: usize = self.listed[..listed].iter().sum();
        let after = match (block - listed - repeats, self.odd) {
            (later @ 1.., Some(odd)) => odd + (later - 1) * self.last,
            (later, _) => later * self.last,
        };
        (before + repeats * self.size + after).min(self.total)
    }

    /// The number of blocks.
    pub fn count(&self) -> usize {
        let fixed = self.listed.len() + self.repeats + usize::from(self.odd.is_some());
        match self.total - self.start(fixed) {
            0 if self.repeats == 0 => {
                (0..fixed).take_while(|&at| self.start(at) < self.total).count()
            }
            left => fixed + left.div_ceil(self.last),
        }
    }

    /// The values of one block.
    pub fn range(&self, block: usize) -> Range<usize> {
        self.start(block)..self.start(block + 1)
    }
}

/// The values of one of `count` lanes that take `take` of the first `body` at a time.
pub fn lane_values(
    lane: usize,
    count: usize,
    take: usize,
    body: usize,
) -> impl Iterator<Item = usize> {
    (lane * take..body).step_by(count * take).flat_map(move |first| first..body.min(first + take))
}

/// Fisher and Yates's shuffle, drawing only whole words so that it never changes.
fn shuffled(count: usize, seed: u64) -> Vec<u32> {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    let mut random = ChaCha8Rng::from_seed(key);
    let mut indices: Vec<u32> = (0..count as u32).collect();
    for last in (1..count).rev() {
        indices.swap(last, ((u128::from(random.next_u64()) * (last as u128 + 1)) >> 64) as usize);
    }
    indices
}

impl Order {
    /// The size of the first half, if this order halves `count` values.
    pub(in crate::recipe) fn first_half(&self, count: usize) -> Option<usize> {
        let Self::Halves { leaf, align, .. } = *self else { return None };
        Some(count / 2 / align * align).filter(|&half| count > leaf && half > 0)
    }

    /// The outermost structure of this order over `count` values, at least one.
    pub(in crate::recipe) fn layout(&self, count: usize) -> OrderForm<'_> {
        /// Pairwise sums of a power of two nest, so long ones go a cache's worth at a time.
        const PAIRWISE_STRETCH: usize = 2048;
        const SEQUENTIAL: &Order = &Order::SEQUENTIAL;
        let blocks = |size, inner, combine| OrderForm::Blocks {
            cuts: Cuts::every(size, count),
            inner,
            combine,
        };
        let wrapping = |lanes: usize, take, inner, combine| OrderForm::Lanes {
            count: lanes.min(count.div_ceil(take)),
            take,
            body: count,
            inner,
            combine,
            tail: Tail::Wrap,
        };
        match *self {
            Self::Running(running) => OrderForm::Running(running),
            Self::Reversed(None) => OrderForm::Backward,
            Self::Reversed(Some(group)) => {
                let whole = count / group * group;
                let mirrored = |at| if at < whole { at + group - 1 - at % group * 2 } else { at };
                OrderForm::Picked((0..count).map(|at| mirrored(at) as u32).collect())
            }
            Self::Shuffle(seed) | Self::Atomic(seed) => OrderForm::Picked(shuffled(count, seed)),
            Self::Pairwise | Self::Fold if count <= 2 => OrderForm::Running(Running::Plain),
            Self::Pairwise if count > PAIRWISE_STRETCH => {
                blocks(PAIRWISE_STRETCH, self, Cow::Borrowed(self))
            }
            Self::Pairwise => blocks(2, SEQUENTIAL, Cow::Borrowed(self)),
            Self::Fold => wrapping(count.next_power_of_two() / 2, 1, SEQUENTIAL, self),
            Self::Warp => wrapping(32, 1, SEQUENTIAL, &Self::Fold),
            Self::Cascade { step, levels } => {
                let step = step.unwrap_or(1 << (count.next_power_of_two().ilog2() / 4).max(4));
                if levels == 1 || count <= step {
                    return OrderForm::Running(Running::Plain);
                }
                blocks(
                    step,
                    SEQUENTIAL,
                    Cow::Owned(Self::Cascade { step: Some(step), levels: levels - 1 }),
                )
            }
            Self::Lanes(ref lanes) => {
                let (inner, combine, tail) = (&lanes.inner, &lanes.combine, lanes.tail);
                let take = lanes.take;
                let body = count - count % (lanes.count * lanes.unroll.next_multiple_of(take));
                match tail {
                    Tail::Wrap if lanes.unroll == 1 => wrapping(lanes.count, take, inner, combine),
                    Tail::Wrap if body == 0 => wrapping(lanes.count, 1, SEQUENTIAL, combine),
                    _ if body == 0 => OrderForm::Running(Running::Plain),
                    _ => OrderForm::Lanes { count: lanes.count, take, body, inner, combine, tail },
                }
            }
            Self::Blocks(ref blocks) => OrderForm::Blocks {
                cuts: Cuts::new(&blocks.sizes, count),
                inner: &blocks.inner,
                combine: Cow::Borrowed(&blocks.combine),
            },
            Self::Halves { ref inner, .. } => match self.first_half(count) {
                Some(half) => OrderForm::Blocks {
                    cuts: Cuts { odd: Some(half), ..Cuts::every(count, count) },
                    inner: self,
                    combine: Cow::Borrowed(SEQUENTIAL),
                },
                None => inner.layout(count),
            },
            Self::Chain(cut, ref both) => {
                let taken = match cut {
                    Cut::Multiple(size) => count - count % size,
                    Cut::Remainder(size) => count % size,
                    Cut::First(size) => size.min(count),
                };
                match taken {
                    0 => both[1].layout(count),
                    _ if taken == count => both[0].layout(count),
                    _ => OrderForm::Chain(taken, &both[0], &both[1]),
                }
            }
            Self::Unrolled(group, ref inner) => OrderForm::Unrolled(group, inner),
            Self::Tree(ref tree) => OrderForm::Tree(tree),
        }
    }
}

impl Tree {
    /// The number of terms.
    pub fn terms(&self) -> usize {
        match self {
            Self::Term(_) => 1,
            Self::Sum(parts) => parts.iter().map(Self::terms).sum(),
        }
    }

    /// The operands of the outermost running sum.
    pub fn operands(&self) -> &[Self] {
        match self {
            Self::Term(_) => std::slice::from_ref(self),
            Self::Sum(parts) => parts,
        }
    }
}
