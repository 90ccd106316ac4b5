//! Recognises the graphs that are one sum of products, or one of IEEE 754's operations, of their
//! inputs. Those have exact kernels, a replay search and a rule of their own.

use crate::exact::wide::Double;
use crate::number::arithmetic::Elementwise;
use crate::tensor::{Product, Tensor};

use super::function::Function;
use super::graph::{Graph, Node, NodeId, Primitive};
use super::moves::Move;
use super::sums;

/// A constant factor and a node.
type ScaledNode = (f64, NodeId);

impl Graph {
    /// Whether a node only moves the elements of floating-point inputs and exact constants.
    fn is_given(&self, id: NodeId) -> bool {
        let mut open = vec![id];
        let mut seen = vec![false; id + 1];
        while let Some(id) = open.pop() {
            match &self.nodes[id].primitive {
                Primitive::Given(tensor) if tensor.format().is_some() => {}
                Primitive::Constant(Double { high: 0.0, .. }) => {}
                Primitive::Move(_) => open.extend(
                    (self.nodes[id].arguments.iter())
                        .filter(|&&argument| !std::mem::replace(&mut seen[argument], true)),
                ),
                _ => return false,
            }
        }
        !matches!(self.nodes[id].primitive, Primitive::Constant(_))
    }

    /// The elements of a node that [`Self::is_given`], in their own format.
    fn given(&self, id: NodeId) -> Tensor {
        super::Evaluation::VALUES.result(&self.ending_at(id)).high
    }

    fn under_reshapes(&self, mut id: NodeId) -> NodeId {
        while let Primitive::Move(Move::Reshape) = self.nodes[id].primitive {
            id = self.nodes[id].arguments[0];
        }
        id
    }

    /// A node as a constant factor times another node.
    fn scaled(&self, id: NodeId) -> ScaledNode {
        let node = &self.nodes[self.under_reshapes(id)];
        let factor = |at: usize| match self.nodes[node.arguments[at]].primitive {
            Primitive::Constant(Double { high, low: 0.0 }) if high.is_normal() => {
                Some((high, node.arguments[1 - at]))
            }
            _ => None,
        };
        match node.primitive {
            Primitive::Map(Function::Mul) if node.shape == self.nodes[id].shape => {
                factor(0).or_else(|| factor(1)).unwrap_or((1.0, id))
            }
            _ => (1.0, id),
        }
    }

    /// A sum's arguments, or the factors of its terms if no format could lose by storing those.
    fn factors<'a>(&'a self, node: &'a Node) -> &'a [NodeId] {
        let is_wide = |other: &Node| match &other.primitive {
            Primitive::Given(x) => x.format().is_none_or(|format| format == format.accumulator()),
            _ => true,
        };
        match (&node.primitive, &self.nodes[node.arguments[0]]) {
            (
                Primitive::Sum(..),
                Node { primitive: Primitive::Map(Function::Mul), arguments, .. },
            ) if self.nodes.iter().all(is_wide) => arguments,
            _ => &node.arguments,
        }
    }

    /// The nodes of the sum and of the addend, with their factors, if the result is one sum of
    /// products of inputs.
    fn product_parts(&self) -> Option<(ScaledNode, Option<(ScaledNode, NodeId)>)> {
        let sum = |id: NodeId| {
            let (alpha, id) = self.scaled(id);
            let id = self.under_reshapes(id);
            let node = &self.nodes[id];
            let is_plain = match node.primitive {
                Primitive::Product { masks } => !masks,
                Primitive::Sum(..) | Primitive::Scatter(..) => alpha == 1.0,
                _ => false,
            };
            (is_plain && self.factors(node).iter().all(|&id| self.is_given(id)))
                .then_some((alpha, id))
        };
        let top = self.under_reshapes(self.nodes.len() - 1);
        let with_addend = |at: usize| {
            let (found, (beta, c)) = (
                sum(self.nodes[top].arguments[at])?,
                self.scaled(self.nodes[top].arguments[1 - at]),
            );
            let node = &self.nodes[found.1];
            let fits = node.len() == self.nodes[top].len() && self.is_given(c);
            (fits && matches!(node.primitive, Primitive::Product { .. }))
                .then_some((found, Some(((beta, c), top))))
        };
        match self.nodes[top].primitive {
            Primitive::Map(Function::Add) => with_addend(0).or_else(|| with_addend(1)),
            _ => Some((sum(top)?, None)),
        }
    }

    /// Whether it adds terms into place, as atomics do.
    pub fn is_scatter(&self) -> bool {
        let top = self.under_reshapes(self.nodes.len() - 1);
        matches!(self.nodes[top].primitive, Primitive::Scatter(..))
    }

    /// The same computation as one sum of products, if it is one.
    pub fn as_product(&self) -> Option<Product> {
        let ((alpha, id), addend) = self.product_parts()?;
        let node = &self.nodes[id];
        let given: Vec<Tensor> = self.factors(node).iter().map(|&id| self.given(id)).collect();
        let product = match &node.primitive {
            Primitive::Sum(axes, divisor) => {
                let terms = &self.nodes[node.arguments[0]].shape;
                let rows: Vec<Tensor> =
                    given.iter().map(|x| sums::rows(&x.broadcast_to(terms), axes)).collect();
                Product {
                    divisor: *divisor,
                    ..if let [a, b] = &rows[..] {
                        super::products::dots(a, b)
                    } else {
                        Product::row_sums(rows[0].clone())
                    }
                }
            }
            Primitive::Scatter(axis, index) => sums::scatter_product(&given, *axis, index),
            _ => super::products::batched(&given[0], &given[1], &node.shape),
        };
        let Some(((beta, c), top)) = addend else { return Some(Product { alpha, ..product }) };
        let c = self.given(c).broadcast_to(&self.nodes[top].shape).reshaped(&node.shape);
        Some(Product { alpha, beta, c: Some(c), ..product })
    }

    /// The same computation as one of IEEE 754's operations on its inputs, if it is one.
    pub fn as_elementwise(&self) -> Option<(Elementwise, Vec<Tensor>)> {
        let root = self.root();
        let Primitive::Map(function) = root.primitive else { return None };
        let operation = function.basic().filter(|&operation| operation != Elementwise::Cast)?;
        let operand =
            |&id: &NodeId| self.is_given(id).then(|| self.given(id).broadcast_to(&root.shape));
        Some((operation, root.arguments.iter().map(operand).collect::<Option<_>>()?))
    }
}
