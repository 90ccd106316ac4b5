//! The orders to try, in tiers from the common to the rare: ways to cut k into blocks, and the
//! kernels that sum a block.

use std::collections::HashSet;

use crate::recipe::Order;
use crate::recipe::order::{BlockSizes, Cut, Cuts, Tail};
use crate::tensor::Product;

use super::kernels;

/// Some orders, made when they are needed.
pub type Tier = fn(&Catalogue) -> Vec<Order>;

/// Running sums of `size` terms, added in order.
pub fn blocks(size: usize) -> Order {
    cut(BlockSizes::Listed(vec![size]), Order::SEQUENTIAL)
}

/// Blocks that are added in order.
pub fn cut(sizes: BlockSizes, inner: Order) -> Order {
    Order::blocks(sizes, inner, Order::SEQUENTIAL)
}

/// The most common orders, and enough variety to show how far orders spread.
pub fn common(k: usize, are_long: bool) -> Vec<Order> {
    let lanes = |count| Order::lanes(count, Order::SEQUENTIAL, Order::SEQUENTIAL, Tail::Wrap);
    if are_long {
        return vec![Order::SEQUENTIAL, blocks(256), lanes(8)];
    }
    let mut orders = vec![Order::SEQUENTIAL];
    orders.extend([256, 192].into_iter().filter(|&size| size < k).map(blocks));
    if k > 2 {
        orders.extend([lanes(2), Order::Pairwise]);
    }
    orders.extend((k > 1).then_some(Order::Reversed(None)));
    orders.extend((k > 8).then(|| lanes(8)));
    orders
}

/// The orders that suit one product.
pub struct Catalogue {
    k: usize,
    multiplies: bool,
    /// Whether one side of the output is a single line.
    is_vector: bool,
    /// The blocks of the rest of the output, when the search is for a region.
    known: Option<BlockSizes>,
}

impl Catalogue {
    /// The catalogue for a product, or for what the order `main` misses of it.
    pub fn new(product: &Product, main: Option<&Order>) -> Self {
        let (m, k, n) = product.sizes();
        let known = match main {
            Some(Order::Blocks(blocks)) if blocks.combine == Order::SEQUENTIAL => {
                Some(blocks.sizes.clone())
            }
            _ => None,
        };
        Self { k, multiplies: product.b.is_some(), is_vector: m.min(n) == 1, known }
    }

    /// The tiers, the likeliest first.
    pub fn tiers(&self) -> Vec<Tier> {
        let first: &[Tier] = match (self.multiplies, self.is_vector) {
            (false, _) => &[Self::library_sums, Self::lanes, Self::usual_cuts, Self::groups],
            (true, true) => &[
                Self::library_vectors,
                Self::lanes,
                Self::compiled_loops,
                Self::usual_cuts,
                Self::groups,
            ],
            (true, false) => &[
                Self::within_known,
                Self::usual_cuts,
                Self::edges,
                Self::lanes,
                Self::compiled_loops,
                Self::groups,
                Self::library_vectors,
            ],
        };
        let rest: [Tier; 6] = [
            Self::splits,
            Self::round_cuts,
            Self::lanes_in_blocks,
            Self::every_cut,
            Self::vectors_of_lanes,
            Self::trees,
        ];
        let mut tiers = [first, &rest].concat();
        if self.is_vector {
            // Long vector kernels are far likelier than an odd block size.
            tiers.swap(first.len() + 1, first.len() + 4);
        }
        tiers
    }

    /// Each different way among `all` to cut k in two or more.
    fn distinct(&self, all: impl IntoIterator<Item = BlockSizes>) -> Vec<BlockSizes> {
        let mut seen = HashSet::new();
        let is_new = |sizes: &BlockSizes| {
            let cuts = Cuts::new(sizes, self.k);
            let count = cuts.count();
            count > 1 && seen.insert((count, cuts.range(0).end, cuts.range(count - 2)))
        };
        all.into_iter().filter(is_new).collect()
    }

    fn plain(&self, all: impl IntoIterator<Item = BlockSizes>) -> Vec<Order> {
        self.distinct(all).into_iter().map(|sizes| cut(sizes, Order::SEQUENTIAL)).collect()
    }

    /// Blocks of `size`, with the last two evened out in each usual way.
    fn endings(size: usize) -> impl Iterator<Item = BlockSizes> {
        [BlockSizes::Listed(vec![size])]
            .into_iter()
            .chain([1, 8, 4, 16, 2].map(|align| BlockSizes::Balanced { size, align }))
    }

    fn usual_sizes(&self) -> impl Iterator<Item = BlockSizes> {
        let halves = [
            BlockSizes::Split { parts: 2, align: 1 },
            BlockSizes::Listed(vec![(self.k / 2).max(1)]),
        ];
        let sizes =
            [256, 320, 384, 192, 128, 512, 448, 768, 1024].into_iter().flat_map(Self::endings);
        halves
            .into_iter()
            .chain(sizes)
            .chain([8, 4, 16, 32, 64].map(|size| BlockSizes::Listed(vec![size])))
    }

    fn usual_cuts(&self) -> Vec<Order> {
        self.plain(self.usual_sizes())
    }

    fn round_cuts(&self) -> Vec<Order> {
        let sizes = || (8..self.k.min(1025)).step_by(8);
        let larger = [1536, 2048, 4096, 8192, 16384, 32768, 65536]
            .map(|size| BlockSizes::Listed(vec![size]));
        let uniform = sizes().map(|size| BlockSizes::Listed(vec![size])).chain(larger);
        self.plain(uniform.chain(sizes().filter(|&size| size >= 64).flat_map(Self::endings)))
    }

    fn every_cut(&self) -> Vec<Order> {
        let sizes = || (2..self.k.min(4097)).filter(|size| size % 8 != 0 || *size > 1024);
        let uniform = sizes().map(|size| BlockSizes::Listed(vec![size]));
        let balanced = sizes().map(|size| BlockSizes::Balanced { size, align: 1 });
        // The short block first, as in a loop that counts down.
        let leading = (8..self.k.min(1025)).step_by(8).filter(|size| !self.k.is_multiple_of(*size));
        self.plain(
            uniform
                .chain(leading.map(|size| BlockSizes::Listed(vec![self.k % size, size])))
                .chain(balanced),
        )
    }

    fn splits(&self) -> Vec<Order> {
        let ways = |parts| {
            [1, 8, 16, 32, 64]
                .map(|align| BlockSizes::Split { parts, align })
                .into_iter()
                .chain([BlockSizes::Even(parts)])
        };
        let counts = [2, 4, 8, 3, 16, 32, 64, 6, 5, 7, 12, 10, 24, 128];
        let sizes = [32, 64, 128, 256, 512, 1024].map(|size| BlockSizes::Listed(vec![size]));
        let all = self.distinct(counts.into_iter().flat_map(ways).chain(sizes));
        let joined = |combine: Order| {
            all.iter()
                .map(move |sizes| Order::blocks(sizes.clone(), Order::SEQUENTIAL, combine.clone()))
        };
        let mut orders: Vec<Order> = [Order::SEQUENTIAL, Order::Pairwise, Order::Fold]
            .into_iter()
            .flat_map(joined)
            .collect();
        // Threads that each take a share of k, in blocks.
        for parts in [2, 4, 8] {
            let inner =
                [256, 192, 384, 128].into_iter().filter(|size| size * parts < self.k).map(blocks);
            orders.extend(inner.map(|inner| cut(BlockSizes::Split { parts, align: 1 }, inner)));
        }
        orders
    }

    /// The kernels of edge tiles, in the blocks of the other tiles.
    fn within_known(&self) -> Vec<Order> {
        let Some(sizes) = &self.known else { return Vec::new() };
        let cuts = Cuts::new(sizes, self.k);
        let lengths: Vec<usize> = [0, cuts.count().saturating_sub(2), cuts.count() - 1]
            .map(|at| cuts.range(at).len())
            .into();
        let inner = [Order::SEQUENTIAL].into_iter().chain(kernels::lanes(&lengths, 16));
        inner.map(|inner| cut(sizes.clone(), inner)).collect()
    }

    /// Scalar edge kernels: alone, in blocks, or run on each half of k in turn.
    fn edges(&self) -> Vec<Order> {
        let (kernels, half) = (kernels::edges(), (self.k / 2).max(1));
        let halves =
            [vec![half], vec![half, self.k], vec![self.k.div_ceil(2)]].map(BlockSizes::Listed);
        let usual = [256, 192, 128].map(|size| BlockSizes::Listed(vec![size]));
        let cuts =
            if self.k > 128 { self.distinct(halves.into_iter().chain(usual)) } else { Vec::new() };
        let mut orders = kernels.clone();
        for sizes in cuts {
            orders.extend(kernels.iter().map(|kernel| cut(sizes.clone(), kernel.clone())));
            let cuts = Cuts::new(&sizes, self.k);
            let then = |rest: Order, block, kernel: &Order| {
                Order::chain(Cut::First(cuts.range(block).len()), kernel.clone(), rest)
            };
            let in_turn = |kernel: &Order| {
                (0..cuts.count() - 1)
                    .rev()
                    .fold(kernel.clone(), |rest, block| then(rest, block, kernel))
            };
            orders.extend(kernels.iter().filter(|_| cuts.count() <= 3).map(in_turn));
        }
        orders
    }

    fn lanes(&self) -> Vec<Order> {
        kernels::lanes(&[self.k], 128)
    }

    fn compiled_loops(&self) -> Vec<Order> {
        kernels::compiled_loops(self.k)
    }

    fn groups(&self) -> Vec<Order> {
        let mut orders = kernels::groups(self.k);
        if let Some(sizes) =
            self.known.as_ref().filter(|sizes| Cuts::new(sizes, self.k).range(0).len() > 16)
        {
            orders.extend(
                kernels::groups(usize::MAX).into_iter().map(|inner| cut(sizes.clone(), inner)),
            );
        }
        orders
    }

    fn lanes_in_blocks(&self) -> Vec<Order> {
        let large = [2048, 4096, 8192].map(|size| BlockSizes::Listed(vec![size]));
        let all = self.distinct(
            self.usual_sizes()
                .filter(|sizes| Cuts::new(sizes, self.k).range(0).len() >= 32)
                .chain(large),
        );
        let mut inner = vec![Order::Pairwise];
        for (count, tail) in
            [2, 4, 8, 16].into_iter().flat_map(|count| [(count, Tail::Wrap), (count, Tail::After)])
        {
            let combines = if count == 2 {
                vec![Order::SEQUENTIAL]
            } else {
                vec![Order::Fold, Order::Pairwise]
            }
            .into_iter();
            inner.extend(
                combines.map(|combine| Order::lanes(count, Order::SEQUENTIAL, combine, tail)),
            );
        }
        all.iter()
            .flat_map(|sizes| inner.iter().map(|inner| cut(sizes.clone(), inner.clone())))
            .collect()
    }

    fn vectors_of_lanes(&self) -> Vec<Order> {
        kernels::vectors_of_lanes(self.k)
    }

    fn library_sums(&self) -> Vec<Order> {
        self.threaded(kernels::library_sums(self.k), 32_768, |parts| BlockSizes::Split {
            parts,
            align: 1,
        })
    }

    fn library_vectors(&self) -> Vec<Order> {
        let mut orders = self.threaded(kernels::library_dots(self.k), 4096, BlockSizes::Even);
        orders.extend(kernels::library_matrix_vectors(self.k));
        orders.extend(kernels::blis_matrix_vectors(self.k));
        orders
    }

    /// `kernels`, and past `least` terms the first few of them with k shared between threads.
    fn threaded(
        &self,
        mut kernels: Vec<Order>,
        least: usize,
        shares: fn(usize) -> BlockSizes,
    ) -> Vec<Order> {
        let likeliest: Vec<Order> =
            kernels.iter().take(if self.k > least { 6 } else { 0 }).cloned().collect();
        for parts in [2, 4, 8, 16, 3, 6, 12] {
            kernels.extend(likeliest.iter().map(|inner| cut(shares(parts), inner.clone())));
        }
        kernels
    }

    fn trees(&self) -> Vec<Order> {
        let halves = |leaf| Order::Halves { leaf, align: 1, inner: Box::default() };
        let leaves = [1, 2, 4, 8, 16, 32, 64, 128].into_iter().filter(|&leaf| leaf < self.k);
        let mut orders = vec![Order::Fold];
        orders.extend(leaves.flat_map(|leaf| {
            [
                halves(leaf),
                Order::blocks(BlockSizes::Listed(vec![leaf]), Order::SEQUENTIAL, Order::Pairwise),
            ]
        }));
        orders.extend(kernels::library_sums(self.k));
        orders
    }
}
