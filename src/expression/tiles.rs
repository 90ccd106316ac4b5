//! Cuts a result into tiles whose graphs fit in the cache, so that memory does not grow with it.

use std::borrow::Cow;

use rayon::prelude::*;

use crate::tensor::{Tensor, unravel};

use super::ball::{Ball, plane};
use super::enclose::Evaluation;
use super::graph::{Graph, NodeId, Primitive};
use super::moves::Move;
use super::restrict::{Ranges, hull, indices, lengths, whole, within};

/// The work of a tile, in passes over an element. A dozen planes then fit in the second cache.
const WORK: f64 = 100_000.0;
/// A tile is halved only while that about halves its work. Past that, what every tile needs (the
/// other factor of a product, the rest of a row) outweighs the cache.
const EFFICIENT: f64 = 0.56;
/// Graphs with more nodes are not searched for stages that can be cut.
const SEARCHED: usize = 2000;

/// A box of a result.
#[derive(Debug, Clone, PartialEq)]
pub struct Tile(pub(super) Ranges);

impl Tile {
    /// The one element at a row-major index.
    pub fn at(index: usize, shape: &[usize]) -> Self {
        Self(unravel(index, shape).into_iter().map(|at| at..at + 1).collect())
    }

    /// The least tile that holds the elements at these indices.
    pub fn around(places: &[usize], shape: &[usize]) -> Self {
        let each = places.iter().map(|&index| Self::at(index, shape).0);
        Self(each.reduce(hull).expect("there is a place"))
    }

    /// The length of each axis.
    pub fn shape(&self) -> Vec<usize> {
        lengths(&self.0)
    }

    /// Whether it holds the element at a row-major index.
    pub fn holds(&self, index: usize, shape: &[usize]) -> bool {
        self.0.iter().zip(unravel(index, shape)).all(|(range, at)| range.contains(&at))
    }

    /// The row-major index in the whole of each of its elements.
    pub fn indices(&self, shape: &[usize]) -> Vec<usize> {
        indices(&self.0, shape)
    }

    /// The row-major indices of its first and last elements.
    pub fn ends(&self, shape: &[usize]) -> [usize; 2] {
        let step = |[first, last]: [usize; 2],
                    (range, length): (&std::ops::Range<usize>, &usize)| {
            [first * length + range.start, last * length + range.end - 1]
        };
        self.0.iter().zip(shape).fold([0, 0], step)
    }

    /// The row-major index at which each of its gapless runs starts, and their one length.
    pub fn runs(&self, shape: &[usize]) -> (Vec<usize>, usize) {
        let partial = self.0.iter().zip(shape).rposition(|(range, &length)| range.len() < length);
        let (mut starts, mut length) = (self.0.clone(), 1);
        for range in &mut starts[partial.unwrap_or(0)..] {
            length *= range.len();
            range.end = range.start + 1;
        }
        (indices(&starts, shape), length)
    }

    /// The view of a whole tensor within it.
    pub fn of(&self, whole: &Tensor) -> Tensor {
        within(whole, &self.0)
    }

    /// Writes its elements to their places among those of the whole from `first` on.
    pub fn write<T: Copy>(&self, values: &[T], shape: &[usize], first: usize, out: &mut [T]) {
        let (starts, length) = self.runs(shape);
        for (start, run) in starts.into_iter().zip(values.chunks(length)) {
            out[start - first..][..length].copy_from_slice(run);
        }
    }

    /// Its elements, from among those of the whole from `first` on.
    pub fn read<'a>(&self, values: &'a [f64], shape: &[usize], first: usize) -> Cow<'a, [f64]> {
        let (starts, length) = self.runs(shape);
        let run = |start: &usize| &values[start - first..][..length];
        match &starts[..] {
            [only] => run(only).into(),
            _ => starts.iter().map(run).collect::<Vec<_>>().concat().into(),
        }
    }
}

impl Graph {
    /// The graph that gives one tile; or of several, their elements one after another.
    pub fn within(&self, tiles: &[Tile]) -> Self {
        match tiles {
            [only] if only.0 == whole(self.shape()) => self.clone(),
            _ => self.restricted(&tiles.iter().map(|tile| tile.0.clone()).collect::<Vec<_>>()),
        }
    }

    /// The element at `index`, with those beside it that share its row's sums.
    pub fn row_around(&self, index: usize) -> Tile {
        const STRETCH: usize = 512;
        let width = self.row_length(self.shape());
        let start = index - index % width % STRETCH;
        Tile::around(
            &[start, (start + STRETCH).min(index - index % width + width) - 1],
            self.shape(),
        )
    }

    /// About how many passes over an element it takes to compute a tile.
    pub fn work(&self, tile: &Tile) -> f64 {
        self.work_at(self.nodes.len() - 1, &tile.0)
    }

    fn work_at(&self, root: NodeId, ranges: &Ranges) -> f64 {
        /// The multiplications and additions of a product that take as long as one pass.
        const TERMS: f64 = 24.0;
        let of_node = |(node, boxes): (&super::graph::Node, Vec<Ranges>)| {
            let size: f64 =
                boxes.iter().map(|ranges| lengths(ranges).iter().product::<usize>() as f64).sum();
            size * match node.primitive {
                Primitive::Move(Move::Concat(_) | Move::Gather(..)) => 0.5,
                Primitive::Move(_) => 0.0,
                Primitive::Product { .. } => {
                    1.0 + self.nodes[node.arguments[0]]
                        .shape
                        .last()
                        .map_or(0.0, |&k| k as f64 / TERMS)
                }
                _ => 1.0,
            }
        };
        self.nodes
            .iter()
            .zip(self.needed_boxes(root, std::slice::from_ref(ranges)))
            .map(of_node)
            .sum()
    }

    /// The tiles that a whole result is best computed in, in row-major order. They depend only on
    /// the graph, so neither threads nor memory change a bit.
    pub fn tiles(&self) -> Vec<Tile> {
        self.tiles_at(self.nodes.len() - 1, WORK, EFFICIENT)
    }

    /// Tiles of about this much work, for looking at a few of them.
    pub fn small_tiles(&self, work: f64) -> Vec<Tile> {
        self.tiles_at(self.nodes.len() - 1, work, 0.8)
    }

    fn tiles_at(&self, root: NodeId, budget: f64, efficient: f64) -> Vec<Tile> {
        let shape = &self.nodes[root].shape;
        if shape.contains(&0) {
            return Vec::new();
        }
        let mut sides = shape.clone();
        let passes = |node: &super::graph::Node| node.len() as f64;
        let is_small = self.nodes[..=root].iter().map(passes).sum::<f64>() <= budget;
        // The last tile is measured, as a scan's needs the most.
        let last = |sides: &[usize]| -> Ranges {
            shape.iter().zip(sides).map(|(&length, side)| length - side..length).collect()
        };
        let mut work = if is_small { 0.0 } else { self.work_at(root, &last(&sides)) };
        for axis in 0..shape.len() {
            while sides[axis] > 1 && work > budget {
                let mut halved = sides.clone();
                halved[axis] = sides[axis].div_ceil(2);
                let (less, share) =
                    (self.work_at(root, &last(&halved)), halved[axis] as f64 / sides[axis] as f64);
                if less > 2.0 * share * efficient * work || less >= work {
                    break;
                }
                (sides, work) = (halved, less);
            }
        }
        let counts: Vec<usize> =
            shape.iter().zip(&sides).map(|(length, &side)| length.div_ceil(side)).collect();
        let tile = |number: usize| {
            let places = unravel(number, &counts).into_iter().zip(&sides).zip(shape);
            Tile(
                places
                    .map(|((at, side), &length)| at * side..length.min((at + 1) * side))
                    .collect(),
            )
        };
        (0..counts.iter().product()).map(tile).collect()
    }
}

impl Evaluation<'_> {
    /// The result of a tile's graph. Where that is large, as the mean of a loss over every row is,
    /// the stages that feed it are cut into tiles of their own.
    pub fn staged(&self, graph: &Graph) -> Ball {
        let count = graph.nodes.len();
        let is_large = graph.nodes.iter().any(|node| {
            node.len() as f64 > 16.0 * WORK
                && !matches!(node.primitive, Primitive::Given(_) | Primitive::Move(_))
        });
        let (mut known, mut is_needed) = (vec![None; count], vec![false; count]);
        is_needed[count - 1] = is_large && count <= SEARCHED;
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            if !is_needed[id] {
                continue;
            }
            let is_stage = id + 1 < count
                && !matches!(node.primitive, Primitive::Given(_) | Primitive::Move(_));
            let tiles = if is_stage { graph.tiles_at(id, WORK, EFFICIENT) } else { Vec::new() };
            if tiles.len() < 2 {
                node.arguments.iter().for_each(|&argument| is_needed[argument] = true);
                continue;
            }
            let stage = graph.ending_at(id);
            let of_tile = |tile: &Tile| self.result(&stage.within(std::slice::from_ref(tile)));
            let parts: Vec<Ball> = tiles.par_iter().map(of_tile).collect();
            let assembled = |planes: &[&Tensor]| {
                let mut values = vec![0.0; node.len()];
                for (tile, part) in tiles.iter().zip(planes) {
                    tile.write(&part.to_f64(), &node.shape, 0, &mut values);
                }
                plane(&node.shape, values)
            };
            known[id] = Some(Ball::combine(&parts.iter().collect::<Vec<_>>(), assembled));
        }
        self.finish(graph, known)
    }
}
