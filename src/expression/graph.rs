//! An expression over given tensors, as a list of primitives.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::exact::wide::Double;
use crate::number::Format;
use crate::tensor::Tensor;

use super::definition::Definition;
use super::function::Function;
use super::moves::Move;

/// The position of a node in its graph.
pub type NodeId = usize;

/// What a node computes from its arguments.
#[derive(Clone)]
pub enum Primitive {
    /// An input, or a table of positions.
    Given(Tensor),
    /// One number.
    Constant(Double),
    /// A function of each element of arguments that broadcast to the node's shape.
    Map(Function),
    /// Elements in other places.
    Move(Move),
    /// The sum along the marked axes over a divisor. The axes stay, with length 1.
    Sum(Vec<bool>, f64),
    /// The greatest element along the marked axes, or NaN if there is one.
    Greatest(Vec<bool>),
    /// `[.., m, k] @ [.., k, n]`, whose leading axes broadcast.
    Product {
        /// Whether a left factor of zero hides a right one that is not finite, as a mask does.
        /// Recipes ignore it, as hardware does.
        masks: bool,
    },
    /// Sums of the beginnings of each line along an axis.
    Scan(usize, ScanOrder),
    /// The first argument, with each element of the second added where the index says along the
    /// axis. An index of -1 adds nothing.
    Scatter(usize, Tensor),
}

/// How a scan is done under a recipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanOrder {
    /// In the recipe's order.
    Ordered,
    /// By Brent and Kung's tree.
    BrentKung,
    /// By Sklansky's tree.
    Sklansky,
    /// The running mean and not the sum, by Welford's recurrence.
    Welford,
}

/// What kind of numbers a node holds. Only reals are ever rounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NumberClass {
    /// 0 or 1.
    Boolean,
    /// Whole numbers.
    Integer,
    /// Floating point.
    Real,
}

#[derive(Clone)]
pub struct Node {
    pub primitive: Primitive,
    /// Earlier nodes.
    pub arguments: Vec<NodeId>,
    pub shape: Vec<usize>,
    /// Its place among the [`Graph::sites`], which is the same in every tile.
    pub site: usize,
}

/// A place in an expression where something is computed, and so may be rounded.
#[derive(Clone)]
pub struct Site {
    /// What it holds.
    pub class: NumberClass,
    /// Its name, or else the term that computes it.
    pub text: String,
    /// The step as written that it belongs to.
    pub step: usize,
    /// Whether it is that step's result, and not inside its definition.
    pub is_written: bool,
    /// Whether a recipe leaves it in the accumulator's format.
    pub is_wide: bool,
    /// Whether no rounding can make it negative, as with a sum of squares.
    pub is_nonnegative: bool,
}

/// What a graph was lowered from.
#[derive(Default)]
pub struct GraphSource {
    pub sites: Vec<Site>,
    /// Each step as written, in words.
    pub steps: Vec<String>,
    /// The definitions with alternatives that each step uses.
    pub calls: Vec<(usize, &'static Definition)>,
    /// The words for the alternative that was chosen, and what to do about it.
    pub chosen: Option<[String; 2]>,
    /// Whether the result's last axis holds the parts of complex numbers.
    pub is_complex: bool,
}

/// Nodes in the order of evaluation. The last is the result, and needs all the others.
#[derive(Clone)]
pub struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) source: Arc<GraphSource>,
}

impl Node {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Primitive {
    /// Whether its result may need rounding.
    pub fn rounds(&self) -> bool {
        match self {
            Self::Given(_) | Self::Move(_) | Self::Greatest(_) => false,
            Self::Map(Function::Inexact) => false,
            Self::Map(function) => function.roundoffs() > 0.0,
            _ => true,
        }
    }

    /// Whether it adds up many terms.
    pub fn sums(&self) -> bool {
        matches!(self, Self::Sum(..) | Self::Product { .. } | Self::Scan(..) | Self::Scatter(..))
    }
}

impl Graph {
    pub(super) fn root(&self) -> &Node {
        self.nodes.last().expect("a graph has a result")
    }

    /// The shape of the result.
    pub fn shape(&self) -> &[usize] {
        &self.root().shape
    }

    /// Whether the result's last axis holds the parts of complex numbers.
    pub fn is_complex(&self) -> bool {
        self.source.is_complex
    }

    /// The site of the result.
    pub fn result_site(&self) -> usize {
        self.root().site
    }

    /// A site, by its number.
    pub fn site(&self, site: usize) -> &Site {
        &self.source.sites[site]
    }

    /// Each site that holds reals, with what it computes, in the order of evaluation.
    pub fn sites(&self) -> impl Iterator<Item = (usize, &Primitive)> {
        let reals =
            self.nodes.iter().filter(|node| self.site(node.site).class == NumberClass::Real);
        reals.map(|node| (node.site, &node.primitive))
    }

    /// The definitions with alternatives, each after the step that uses it.
    pub fn calls(&self) -> &[(usize, &'static Definition)] {
        &self.source.calls
    }

    /// The words for the alternative that it was lowered with, and what to do about it.
    pub fn chosen(&self) -> Option<&[String; 2]> {
        self.source.chosen.as_ref()
    }

    /// The same graph, with the place of its alternative added to the words for that, if it has one.
    pub fn placed(mut self, place: &str) -> Option<Self> {
        Arc::get_mut(&mut self.source)?.chosen.as_mut()?[0].push_str(place);
        Some(self)
    }

    /// Whether any step may round, so that the result is more than its inputs moved about.
    pub fn rounds(&self) -> bool {
        self.sites().any(|(_, primitive)| {
            primitive.rounds() && !matches!(primitive, Primitive::Constant(_))
        })
    }

    /// Whether the elements of a row share steps, and so share their errors.
    pub fn has_rows(&self) -> bool {
        self.sites()
            .any(|(_, primitive)| primitive.sums() || matches!(primitive, Primitive::Greatest(_)))
    }

    /// How many consecutive elements of a box of the result are judged as one row.
    pub fn row_length(&self, shape: &[usize]) -> usize {
        let axes = usize::from(!self.reduces()) + usize::from(self.is_complex());
        shape.iter().rev().take(axes).product()
    }

    /// Whether it slides a window of several taps, as a convolution does.
    pub fn has_windows(&self) -> bool {
        let slides = |node: &Node| {
            matches!(node.primitive, Primitive::Move(Move::Windows { .. }))
                && node.shape.last() > Some(&1)
        };
        self.nodes.iter().any(slides)
    }

    /// ` in step 3 (...)`, or nothing where there is only one step.
    pub fn in_step(&self, step: usize) -> String {
        match &self.source.steps[..] {
            [] => String::new(),
            [only] if !only.contains("`, ") => String::new(),
            steps => format!(" in step {} ({})", step + 1, steps[step.min(steps.len() - 1)]),
        }
    }

    /// A site in words.
    pub fn describe(&self, site: usize) -> String {
        let Site { text, step, is_written, .. } = self.site(site);
        let place = self.in_step(*step);
        match place.strip_prefix(" in ").filter(|_| *is_written) {
            Some(step) => step.into(),
            None => format!("`{text}`{place}"),
        }
    }

    /// `, before the weight`, if a site's result next meets an input inside a definition.
    pub fn before_input(&self, site: usize) -> String {
        let input = |mut id: NodeId| {
            while let Primitive::Move(_) = self.nodes[id].primitive {
                id = self.nodes[id].arguments[0];
            }
            matches!(self.nodes[id].primitive, Primitive::Given(_))
                .then(|| self.site(self.nodes[id].site))
        };
        let other = |node: &Node| match node.arguments[..] {
            [own, other] if self.nodes[own].site == site => {
                input(other).filter(|input| input.is_written)
            }
            _ => None,
        };
        let met = self.nodes.iter().filter(|_| !self.site(site).is_written).find_map(other);
        met.map_or(String::new(), |input| format!(" before the {}", input.text))
    }

    /// The sites that are products, or those scaled and shifted. Any kernel has nearly the same
    /// values there, where after a maximum or a library function it has its own.
    pub fn affine_in_products(&self) -> BTreeSet<usize> {
        use Function::{Add, Div, Keep, Mask, Mul, Sub};
        let mut has_product: Vec<Option<bool>> = Vec::new();
        for node in &self.nodes {
            let inherited =
                node.arguments.iter().try_fold(false, |any, &id| Some(has_product[id]? | any));
            has_product.push(match node.primitive {
                _ if self.site(node.site).class != NumberClass::Real => Some(false),
                Primitive::Product { .. } => inherited.map(|_| true),
                Primitive::Given(_) | Primitive::Constant(_) | Primitive::Move(_) => inherited,
                Primitive::Map(Add | Sub | Mul | Div | Mask | Keep(_) | Function::Where) => {
                    inherited
                }
                _ => None,
            });
        }
        let found = self.nodes.iter().zip(has_product).filter(|(_, has)| *has == Some(true));
        found.map(|(node, _)| node.site).collect()
    }

    /// The sites that depend on an input in `format`, and the steps whose results those read.
    pub fn near_inputs(&self, format: Format) -> BTreeSet<usize> {
        let mut is_near: Vec<bool> = Vec::new();
        for node in &self.nodes {
            is_near.push(match &node.primitive {
                Primitive::Given(input) => input.format() == Some(format),
                _ => node.arguments.iter().any(|&id| is_near[id]),
            });
        }
        let dependent = self.nodes.iter().zip(is_near).filter(|(_, is_near)| *is_near);
        let read = |mut id: NodeId| {
            while let Primitive::Move(_) = self.nodes[id].primitive {
                id = self.nodes[id].arguments[0];
            }
            self.nodes[id].site
        };
        dependent
            .flat_map(|(node, _)| node.arguments.iter().map(move |&id| read(id)).chain([node.site]))
            .collect()
    }

    /// For each node, the last one that uses it.
    pub(super) fn last_uses(&self) -> Vec<NodeId> {
        let mut last = vec![usize::MAX; self.nodes.len()];
        for (id, node) in self.nodes.iter().enumerate() {
            node.arguments.iter().for_each(|&argument| last[argument] = id);
        }
        last
    }

    /// The floating-point operations of its products.
    pub fn flops(&self) -> f64 {
        let products =
            self.nodes.iter().filter(|node| matches!(node.primitive, Primitive::Product { .. }));
        let terms = |node: &Node| Tensor::folded(&self.nodes[node.arguments[0]].shape).1;
        products.map(|node| 2.0 * node.len() as f64 * terms(node) as f64).sum()
    }

    /// Whether the elements of the result are reductions, and so each stands for a row.
    fn reduces(&self) -> bool {
        let is_last = |node: &Node| match &node.primitive {
            Primitive::Sum(..) => node.len() >= self.root().len() >> u8::from(self.is_complex()),
            _ => false,
        };
        self.nodes.iter().any(is_last)
    }

    /// The narrowest format that the expression itself says a value may be stored in.
    pub fn narrowest_storage(&self) -> Option<Format> {
        let stored = |node: &Node| match node.primitive {
            Primitive::Map(Function::Keep(format)) => format,
            _ => None,
        };
        self.nodes.iter().filter_map(stored).reduce(Format::narrower)
    }
}
