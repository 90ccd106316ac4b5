//! The graph that gives only a box of a result, and computes no more than that needs.

use std::ops::Range;

use crate::recipe::Magnitudes;
use crate::tensor::{Dtype, Tensor, row_major_strides, unravel};

use super::graph::{Graph, Node, NodeId, Primitive};
use super::moves::Move;

/// A range along each axis.
pub type Ranges = Vec<Range<usize>>;

/// A node that is needed in more boxes than this is computed in one that holds them all.
const MOST_BOXES: usize = 64;

pub fn whole(shape: &[usize]) -> Ranges {
    shape.iter().map(|&length| 0..length).collect()
}

pub fn lengths(ranges: &[Range<usize>]) -> Vec<usize> {
    ranges.iter().map(ExactSizeIterator::len).collect()
}

/// The view of a tensor within a box.
pub fn within(x: &Tensor, ranges: &[Range<usize>]) -> Tensor {
    let partial = ranges.iter().enumerate().filter(|(axis, range)| range.len() != x.shape()[*axis]);
    partial.fold(x.clone(), |x, (axis, range)| x.sliced(axis, range.clone()))
}

/// The row-major indices, in a tensor of `shape`, of the elements in a box.
pub fn indices(ranges: &[Range<usize>], shape: &[usize]) -> Vec<usize> {
    ranges.iter().zip(row_major_strides(shape)).fold(vec![0], |bases, (range, stride)| {
        let along = |base: usize| range.clone().map(move |at| base + at * stride);
        bases.into_iter().flat_map(along).collect()
    })
}

/// The least box that holds every row-major index from `first` to `last`.
fn spanning(first: usize, last: usize, shape: &[usize]) -> Ranges {
    let mut have_parted = false;
    let along = |((from, to), &length): ((usize, usize), &usize)| {
        let range = if have_parted { 0..length } else { from..to + 1 };
        have_parted |= from != to;
        range
    };
    unravel(first, shape).into_iter().zip(unravel(last, shape)).zip(shape).map(along).collect()
}

/// The box of an operand that broadcasts to a box of the result.
fn broadcast(ranges: &[Range<usize>], shape: &[usize]) -> Ranges {
    let own = ranges[ranges.len() - shape.len()..].iter().zip(shape);
    own.map(|(range, &length)| if length == 1 { 0..1 } else { range.clone() }).collect()
}

/// The shortest runs of axes of two shapes that hold equal numbers of elements.
fn groups(from: &[usize], to: &[usize]) -> Vec<[Range<usize>; 2]> {
    let (mut groups, mut starts, mut ends, mut sizes) = (Vec::new(), [0, 0], [0, 0], [1, 1]);
    while ends != [from.len(), to.len()] {
        let side = usize::from(ends[0] == from.len() || sizes[1] < sizes[0]);
        sizes[side] *= [from, to][side][ends[side]];
        ends[side] += 1;
        if sizes[0] == sizes[1] {
            groups.push([starts[0]..ends[0], starts[1]..ends[1]]);
            (starts, sizes) = (ends, [1, 1]);
        }
    }
    groups
}

/// The row-major index of a corner of a box.
fn corner(ranges: &[Range<usize>], shape: &[usize], pick: fn(&Range<usize>) -> usize) -> usize {
    ranges.iter().zip(shape).fold(0, |index, (range, length)| index * length + pick(range))
}

/// A gather's index within a box of its result, and the positions that it reaches.
fn reach(index: &Tensor, ranges: &Ranges) -> (Tensor, Range<usize>) {
    let index = within(index, &broadcast(ranges, index.shape()));
    let least = index.to_f64().iter().copied().fold(f64::INFINITY, f64::min);
    let greatest = Magnitudes::of_tensor(&index).greatest;
    (index, least as usize..greatest as usize + 1)
}

impl Graph {
    /// The box of each argument that a box of a node needs; `None` where it needs nothing.
    fn needs(&self, node: &Node, ranges: &Ranges) -> Vec<Option<Ranges>> {
        let shapes = node.arguments.iter().map(|&at| &self.nodes[at].shape[..]);
        let with = |axis: usize, range: Range<usize>, mut ranges: Ranges| {
            ranges[axis] = range;
            ranges
        };
        let (rank, mut offset) = (ranges.len(), 0);
        let of_argument = |(position, shape): (usize, &[usize])| {
            let needed = match node.primitive {
                _ if node.len() == 0 => whole(shape),
                Primitive::Given(_) | Primitive::Constant(_) => unreachable!("it has no argument"),
                Primitive::Map(_) | Primitive::Move(Move::Broadcast) => broadcast(ranges, shape),
                Primitive::Sum(ref axes, _) | Primitive::Greatest(ref axes) => (0..rank)
                    .map(|axis| if axes[axis] { 0..shape[axis] } else { ranges[axis].clone() })
                    .collect(),
                Primitive::Product { .. } => {
                    let terms = shape.len() - 1 - position;
                    with(terms, 0..shape[terms], broadcast(ranges, shape))
                }
                Primitive::Scan(..) => ranges.clone(),
                Primitive::Scatter(axis, _) => with(axis, 0..shape[axis], ranges.clone()),
                Primitive::Move(Move::Permute(ref axes)) => {
                    let mut needed = ranges.clone();
                    axes.iter().zip(ranges).for_each(|(&axis, range)| needed[axis] = range.clone());
                    needed
                }
                Primitive::Move(Move::Reshape) => (groups(shape, &node.shape).into_iter())
                    .flat_map(|[from, to]| {
                        let end = |pick| corner(&ranges[to.clone()], &node.shape[to.clone()], pick);
                        spanning(end(|range| range.start), end(|range| range.end - 1), &shape[from])
                    })
                    .collect(),
                Primitive::Move(Move::Slice { axis, start, step }) => {
                    let Range { start: first, end } = ranges[axis];
                    with(axis, start + first * step..start + (end - 1) * step + 1, ranges.clone())
                }
                Primitive::Move(Move::Windows { axis, step, dilation }) => {
                    let (along, taps) = (&ranges[axis], &ranges[rank - 1]);
                    let last = (along.end - 1) * step + (taps.end - 1) * dilation;
                    with(
                        axis,
                        along.start * step + taps.start * dilation..last + 1,
                        ranges[..rank - 1].to_vec(),
                    )
                }
                Primitive::Move(Move::Concat(axis)) => {
                    let clamp = |at: usize| at.clamp(offset, offset + shape[axis]) - offset;
                    let own = clamp(ranges[axis].start)..clamp(ranges[axis].end);
                    offset += shape[axis];
                    return (!own.is_empty()).then(|| with(axis, own, ranges.clone()));
                }
                Primitive::Move(Move::Gather(axis, ref index)) => {
                    with(axis, reach(index, ranges).1, broadcast(ranges, shape))
                }
            };
            Some(needed)
        };
        shapes.enumerate().map(of_argument).collect()
    }

    /// For each node up to `root`, the boxes of it that these boxes of the root need. One that lies
    /// within another is left out, so that both see the same roundings.
    pub(super) fn needed_boxes(&self, root: NodeId, boxes: &[Ranges]) -> Vec<Vec<Ranges>> {
        let mut needed = vec![Vec::new(); root + 1];
        needed[root] = boxes.to_vec();
        for (id, node) in self.nodes[..=root].iter().enumerate().rev() {
            let mut kept: Vec<Ranges> = Vec::new();
            for mut ranges in std::mem::take(&mut needed[id]) {
                match node.primitive {
                    Primitive::Scan(axis, _) => ranges[axis].start = 0,
                    Primitive::Scatter(axis, _) => ranges[axis] = 0..node.shape[axis],
                    _ => {}
                }
                if !kept.iter().any(|other| contains(other, &ranges)) {
                    kept.retain(|other| !contains(&ranges, other));
                    kept.push(ranges);
                }
                if kept.len() > MOST_BOXES {
                    kept = kept.into_iter().reduce(hull).into_iter().collect();
                }
            }
            for ranges in &kept {
                for (&argument, ranges) in node.arguments.iter().zip(self.needs(node, ranges)) {
                    needed[argument].extend(ranges);
                }
            }
            needed[id] = kept;
        }
        needed
    }

    /// The graph of one node, without what it does not need.
    pub(super) fn ending_at(&self, root: NodeId) -> Self {
        let mut places = vec![None; root + 1];
        places[root] = Some(0);
        for (id, node) in self.nodes[..=root].iter().enumerate().rev() {
            if places[id].is_some() {
                node.arguments.iter().for_each(|&argument| places[argument] = Some(0));
            }
        }
        let mut nodes = Vec::new();
        for (id, node) in self.nodes[..=root].iter().enumerate() {
            if places[id].is_some() {
                places[id] = Some(nodes.len());
                let arguments = node.arguments.iter().filter_map(|&at| places[at]).collect();
                nodes.push(Node { arguments, ..node.clone() });
            }
        }
        Self { nodes, source: self.source.clone() }
    }

    /// The graph whose result is a box of this one's. Of several boxes, it gives the elements one
    /// after another.
    pub(super) fn restricted(&self, boxes: &[Ranges]) -> Self {
        let root = self.nodes.len() - 1;
        let mut cutter = Cutter { nodes: Vec::new(), made: vec![Vec::new(); root + 1], site: 0 };
        for (id, needed) in self.needed_boxes(root, boxes).into_iter().enumerate() {
            cutter.site = self.nodes[id].site;
            for ranges in needed {
                let made = cutter.cut(self, &self.nodes[id], &ranges);
                cutter.made[id].push((ranges, made));
            }
        }
        let parts: Vec<NodeId> = boxes.iter().map(|ranges| cutter.find(root, ranges)).collect();
        let result = if let [only] = parts[..] {
            only
        } else {
            let sizes: Vec<usize> = parts.iter().map(|&part| cutter.nodes[part].len()).collect();
            let flat = |(&part, &size)| cutter.moved(Move::Reshape, vec![part], vec![size]);
            let parts = parts.iter().zip(&sizes).map(flat).collect();
            cutter.moved(Move::Concat(0), parts, vec![sizes.iter().sum()])
        };
        cutter.nodes.truncate(result + 1);
        Self { nodes: cutter.nodes, source: self.source.clone() }
    }
}

/// The least box that holds both.
pub fn hull(a: Ranges, b: Ranges) -> Ranges {
    a.into_iter().zip(b).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)).collect()
}

fn contains(outer: &Ranges, inner: &Ranges) -> bool {
    outer
        .iter()
        .zip(inner)
        .all(|(outer, inner)| outer.start <= inner.start && inner.end <= outer.end)
}

/// A restricted graph in the making.
struct Cutter {
    nodes: Vec<Node>,
    /// For each node of the whole graph, the new nodes that give boxes of it.
    made: Vec<Vec<(Ranges, NodeId)>>,
    site: usize,
}

impl Cutter {
    fn push(&mut self, primitive: Primitive, arguments: Vec<NodeId>, shape: Vec<usize>) -> NodeId {
        self.nodes.push(Node { primitive, arguments, shape, site: self.site });
        self.nodes.len() - 1
    }

    fn moved(&mut self, how: Move, arguments: Vec<NodeId>, shape: Vec<usize>) -> NodeId {
        let keeps_order = !matches!(how, Move::Permute(_) | Move::Gather(..));
        match arguments[..] {
            [only] if keeps_order && self.nodes[only].shape == shape => only,
            _ => self.push(Primitive::Move(how), arguments, shape),
        }
    }

    /// The new node that gives a box of an old one.
    fn find(&mut self, old: NodeId, ranges: &Ranges) -> NodeId {
        let holding = self.made[old].iter().find(|(outer, _)| contains(outer, ranges));
        let (outer, mut id) = holding.expect("every needed box was made").clone();
        for (axis, (outer, inner)) in outer.iter().zip(ranges).enumerate() {
            let mut shape = self.nodes[id].shape.clone();
            shape[axis] = inner.len();
            id = self.moved(
                Move::Slice { axis, start: inner.start - outer.start, step: 1 },
                vec![id],
                shape,
            );
        }
        id
    }

    fn cut(&mut self, graph: &Graph, node: &Node, ranges: &Ranges) -> NodeId {
        let (needs, shape) = (graph.needs(node, ranges), lengths(ranges));
        let needed = node.arguments.iter().zip(&needs);
        let arguments: Vec<NodeId> =
            needed.filter_map(|(&old, ranges)| Some(self.find(old, ranges.as_ref()?))).collect();
        let primitive = match node.primitive {
            Primitive::Given(ref tensor) => Primitive::Given(within(tensor, ranges)),
            _ if node.len() == 0 => node.primitive.clone(),
            Primitive::Scatter(axis, ref index) => Primitive::Scatter(
                axis,
                within(index, needs[1].as_ref().expect("terms are needed")),
            ),
            Primitive::Move(Move::Slice { axis, step, .. }) => {
                return self.moved(Move::Slice { axis, start: 0, step }, arguments, shape);
            }
            Primitive::Move(Move::Gather(axis, ref index)) => match reach(index, ranges) {
                (_, reached) if reached.len() == 1 => {
                    return self.moved(Move::Broadcast, arguments, shape);
                }
                (index, reached) => {
                    let from_first = |at: &f64| at - reached.start as f64;
                    let moved = index.to_f64().iter().map(from_first).collect();
                    Primitive::Move(Move::Gather(axis, super::ball::plane(index.shape(), moved)))
                }
            },
            Primitive::Move(Move::Reshape) => {
                let from = &graph.nodes[node.arguments[0]].shape;
                let held = needs[0].as_ref().expect("its elements are needed");
                let picked = self.picked(arguments[0], [from, &node.shape], [held, ranges]);
                return self.moved(Move::Reshape, vec![picked], shape);
            }
            Primitive::Move(ref how) => return self.moved(how.clone(), arguments, shape),
            _ => node.primitive.clone(),
        };
        self.push(primitive, arguments, shape)
    }

    /// From the box of a reshape's argument that spans a box of its result, just those elements.
    fn picked(
        &mut self,
        mut id: NodeId,
        shapes: [&[usize]; 2],
        [held, wanted]: [&Ranges; 2],
    ) -> NodeId {
        if self.nodes[id].len() == lengths(wanted).iter().product::<usize>() {
            return id;
        }
        let groups = groups(shapes[0], shapes[1]);
        let size = |[from, _]: &[Range<usize>; 2]| lengths(&held[from.clone()]).iter().product();
        let mut shape: Vec<usize> = groups.iter().map(size).collect();
        id = self.moved(Move::Reshape, vec![id], shape.clone());
        for (axis, [from, to]) in groups.into_iter().enumerate() {
            let first = corner(&held[from.clone()], &shapes[0][from], |range| range.start);
            let places = indices(&wanted[to.clone()], &shapes[1][to]);
            if places.len() < std::mem::replace(&mut shape[axis], places.len()) {
                let along: Vec<usize> =
                    (0..shape.len()).map(|at| if at == axis { places.len() } else { 1 }).collect();
                let places: Vec<f64> = places.iter().map(|place| (place - first) as f64).collect();
                let index = Tensor::from_values(&along, Dtype::INDEX, &places);
                id = self.moved(Move::Gather(axis, index), vec![id], shape.clone());
            }
        }
        id
    }
}
