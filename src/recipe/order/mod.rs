//! Orders of summation: a small language whose forms compose.

mod describe;
mod layout;
mod parse;
mod text;

pub use layout::Cuts;
pub(super) use layout::{OrderForm, lane_values};

/// How one running sum takes in its terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Running {
    /// One at a time, with FMA if the recipe asks for it.
    Plain,
    /// One at a time, never with FMA.
    Unfused,
    /// With Kahan's compensation: `y = term - e; t = s + y; e = (t - s) - y; s = t`. With FMA the
    /// term is unrounded in `y`.
    Kahan,
    /// This many unrounded terms at a time: f64 FMAs carry the sum, which is then rounded.
    Fused(u16),
    /// As `Fused`, but each product is first rounded to the accumulator's format.
    Wide(u16),
}

/// Where lanes put the terms left over after their last whole round.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Tail {
    /// They go on round the lanes: as part of the inner order, unless the lanes are unrolled.
    #[default]
    Wrap,
    /// They all go into lane 0.
    First,
    /// They continue the sum after the lanes are combined.
    After,
    /// They are summed first, and start the combination of the lanes.
    Before,
    /// They are summed on their own, and added last.
    Apart,
}

/// Interleaved sums: term `i` goes to lane `i / take % count`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Lanes {
    /// The number of lanes.
    pub count: usize,
    /// The number of neighbouring terms that a lane takes at a time.
    pub take: usize,
    /// The order within a lane.
    pub inner: Order,
    /// The order of the lanes' sums.
    pub combine: Order,
    /// What happens to the terms left over.
    pub tail: Tail,
    /// The tail is what exceeds a multiple of `count` times this, rounded up to whole takes.
    pub unroll: usize,
}

/// How consecutive terms are cut into blocks.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum BlockSizes {
    /// These sizes in turn, the last one repeating.
    Listed(Vec<usize>),
    /// Blocks of `size` while two whole ones remain. More than one is then halved, rounding the
    /// first half up to a multiple of `align`, as OpenBLAS does.
    Balanced {
        /// The size of a whole block.
        size: usize,
        /// What the last block but one is a multiple of.
        align: usize,
    },
    /// At most `parts` blocks of `k / parts` terms, rounded up to a multiple of `align`.
    Split {
        /// The number of blocks.
        parts: usize,
        /// What every block but the last is a multiple of.
        align: usize,
    },
    /// This many blocks, of which the first `k % parts` have one more term.
    Even(usize),
}

/// Sums of consecutive terms.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// Where the blocks end.
    pub sizes: BlockSizes,
    /// The order within a block.
    pub inner: Order,
    /// The order of the blocks' sums.
    pub combine: Order,
}

/// How many of the `k` terms the first order of a chain takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cut {
    /// The greatest multiple of this.
    Multiple(usize),
    /// The remainder on dividing by this.
    Remainder(usize),
    /// This many.
    First(usize),
}

/// An explicit order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Tree {
    /// The term with this index.
    Term(usize),
    /// A running sum of these, left to right. With FMA, those that are terms enter unrounded.
    Sum(Vec<Tree>),
}

/// An order in which to add terms, or partial sums.
///
/// A running sum of terms starts from +0, and one of partial sums from the first of them. A value
/// that an order continues enters a running sum at its start, lanes in lane 0, and blocks in their
/// combination.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Order {
    /// One running sum in index order.
    Running(Running),
    /// One running sum from the last term to the first, or so within each whole group of a size.
    Reversed(Option<usize>),
    /// Neighbours are added in pairs, level by level.
    Pairwise,
    /// The upper half is added onto the lower, of a length padded to a power of two.
    Fold,
    /// 32 lanes, folded.
    Warp,
    /// Running sums of `step` values feed one another, `levels` deep. Without a step, PyTorch's:
    /// `2^max(4, ceil(log2 k) / 4)`.
    Cascade {
        /// The number of values in each running sum but the outermost.
        step: Option<usize>,
        /// The number of running sums.
        levels: usize,
    },
    /// One running sum in a seeded random order.
    Shuffle(u64),
    /// Atomic additions, in a seeded order of arrival: the same as that shuffle.
    Atomic(u64),
    /// Interleaved sums.
    Lanes(Box<Lanes>),
    /// Sums of consecutive terms.
    Blocks(Box<Blocks>),
    /// Recursive halving, as in NumPy's sum.
    Halves {
        /// The most terms that are not halved.
        leaf: usize,
        /// A first half is rounded down to a multiple of this.
        align: usize,
        /// The order within a leaf.
        inner: Box<Order>,
    },
    /// Each whole group of this many terms continues the sum in the given order, as the body of an
    /// unrolled loop does. The terms left over follow one by one.
    Unrolled(usize, Box<Order>),
    /// One order takes the first terms, and another continues its sum with the rest.
    Chain(Cut, Box<[Order; 2]>),
    /// An explicit tree.
    Tree(Tree),
}

impl Default for Order {
    fn default() -> Self {
        Self::SEQUENTIAL
    }
}

impl Order {
    /// One running sum in index order.
    pub const SEQUENTIAL: Self = Self::Running(Running::Plain);

    /// Lanes, with no unrolling.
    pub fn lanes(count: usize, inner: Self, combine: Self, tail: Tail) -> Self {
        Self::Lanes(Box::new(Lanes { count, take: 1, inner, combine, tail, unroll: 1 }))
    }

    /// Blocks.
    pub fn blocks(sizes: BlockSizes, inner: Self, combine: Self) -> Self {
        Self::Blocks(Box::new(Blocks { sizes, inner, combine }))
    }

    /// `first` up to the cut, continued by `rest`.
    pub fn chain(cut: Cut, first: Self, rest: Self) -> Self {
        Self::Chain(cut, Box::new([first, rest]))
    }

    /// Whether this order, or one inside it, passes `test`.
    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Lanes(lanes) => lanes.inner.any(test) || lanes.combine.any(test),
                Self::Blocks(blocks) => blocks.inner.any(test) || blocks.combine.any(test),
                Self::Halves { inner, .. } | Self::Unrolled(_, inner) => inner.any(test),
                Self::Chain(_, both) => both.iter().any(|order| order.any(test)),
                _ => false,
            }
    }

    /// Whether some running sum in it is compensated.
    pub fn compensates(&self) -> bool {
        self.any(&|order| *order == Self::Running(Running::Kahan))
    }

    /// Whether some running sum in it is carried in f64.
    pub fn widens(&self) -> bool {
        self.any(&|order| matches!(order, Self::Running(Running::Fused(_) | Running::Wide(_))))
    }

    /// Whether some lanes in it take several terms at a time, which are then not evenly spaced.
    pub fn gathers(&self) -> bool {
        self.any(&|order| matches!(order, Self::Lanes(lanes) if lanes.take > 1))
    }

    /// Whether some running sum in it never has FMA.
    pub fn declines_fma(&self) -> bool {
        self.any(&|order| *order == Self::Running(Running::Unfused))
    }

    /// The same additions, with every product free to be fused.
    pub fn fusible(&self) -> Self {
        match self {
            Self::Running(Running::Unfused) => Self::SEQUENTIAL,
            Self::Lanes(lanes) => {
                Self::Lanes(Box::new(Lanes { inner: lanes.inner.fusible(), ..(**lanes).clone() }))
            }
            Self::Blocks(blocks) => {
                Self::blocks(blocks.sizes.clone(), blocks.inner.fusible(), blocks.combine.clone())
            }
            Self::Chain(cut, both) => match both.each_ref().map(Self::fusible) {
                [Self::Running(Running::Plain), Self::Running(Running::Plain)] => Self::SEQUENTIAL,
                [first, rest] => Self::chain(*cut, first, rest),
            },
            other => other.clone(),
        }
    }

    /// The order that combines the outermost parts, if every term is in one.
    pub fn outer_combination(&self) -> Option<&Self> {
        match self {
            Self::Blocks(blocks) => Some(&blocks.combine),
            Self::Lanes(lanes)
                if lanes.tail == Tail::Wrap && lanes.unroll == 1 && lanes.take == 1 =>
            {
                Some(&lanes.combine)
            }
            Self::Warp => Some(&Self::Fold),
            _ => None,
        }
    }
}

crate::serde_as_text!(
    Order,
    "An order of summation, such as sequential, pairwise, kahan, lanes(8), \
     blocks(256, combine=pairwise), split-k(4) or shuffle(1)"
);
