//! The interpreter that carries an error beside each value: a proven bound on its own, or the
//! spread that a model of rounding expects.

use crate::exact::wide::{Double, Wide};
use crate::number::{Format, binade};
use crate::tensor::Tensor;

use super::ball::{Ball, plane};
use super::function::{Function, each, finite};
use super::graph::{Graph, Node, NumberClass, Primitive};
use super::model::{Edit, Model, RADIUS, StoredValue, rounding_radius};
use super::{maps, products, sums};

/// Which errors are carried.
#[derive(Clone, Copy)]
pub enum Errors<'a> {
    /// None.
    None,
    /// Bounds on those of this evaluation, which add.
    Bounds,
    /// The radii of a model's, whose squares add. Correlations are lost, and the sizes of a large
    /// product's terms are estimated.
    Screen(&'a Model),
    /// The same with no estimates, keeping each node's own radius for the adjoint.
    Traced(&'a Model),
}

/// How a graph is evaluated.
#[derive(Clone, Copy)]
pub struct Evaluation<'a> {
    /// Whether values are pairs of f64.
    pub paired: bool,
    /// What is carried beside them.
    pub errors: Errors<'a>,
    /// Changes to the values of sites.
    pub edits: &'a [(usize, Edit)],
}

/// A node's value, and when traced the radius of the error that the node itself adds.
pub type NodeValue = (Ball, Option<Vec<f64>>);

impl<'a> Evaluation<'a> {
    /// Plain f64 arithmetic.
    pub const VALUES: Self = Self { paired: false, errors: Errors::None, edits: &[] };

    /// In a precision whose own errors are negligible beside those of `model`.
    pub fn under(model: &'a Model, edits: &'a [(usize, Edit)]) -> Self {
        Self { paired: model.accumulator == Format::F64, errors: Errors::Screen(model), edits }
    }

    pub(super) fn model(&self) -> Option<&'a Model> {
        match self.errors {
            Errors::Screen(model) | Errors::Traced(model) => Some(model),
            _ => None,
        }
    }

    pub(super) fn has_errors(&self) -> bool {
        !matches!(self.errors, Errors::None)
    }

    pub(super) fn is_traced(&self) -> bool {
        matches!(self.errors, Errors::Traced(_))
    }

    /// Bounds the relative error of one of this evaluation's basic operations.
    pub(super) fn unit(&self) -> f64 {
        if self.paired { Double::UNIT } else { f64::UNIT }
    }

    /// The result, holding no more at once than is still needed.
    pub fn result(&self, graph: &Graph) -> Ball {
        self.finish(graph, vec![None; graph.nodes.len()])
    }

    /// The result, given the values of some nodes. Those that only they need are skipped.
    pub(super) fn finish(&self, graph: &Graph, mut balls: Vec<Option<Ball>>) -> Ball {
        let (mut last_uses, root) = (vec![None; balls.len()], balls.len() - 1);
        last_uses[root] = Some(usize::MAX);
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            if last_uses[id].is_some() && balls[id].is_none() {
                node.arguments.iter().for_each(|&at| _ = last_uses[at].get_or_insert(id));
            }
        }
        for (id, node) in graph.nodes.iter().enumerate() {
            if last_uses[id].is_none() || balls[id].is_some() {
                continue;
            }
            let known = |&at: &usize| balls[at].as_ref().expect("arguments come first");
            let arguments: Vec<&Ball> = node.arguments.iter().map(known).collect();
            balls[id] = Some(self.step(graph, node, &arguments).0);
            let spent = node.arguments.iter().filter(|&&at| last_uses[at] == Some(id));
            spent.for_each(|&at| balls[at] = None);
        }
        balls.swap_remove(root).expect("the result was computed")
    }

    /// The value of every node.
    pub fn all(&self, graph: &Graph) -> Vec<Ball> {
        self.outcomes(graph).into_iter().map(|outcome| outcome.0).collect()
    }

    pub(super) fn outcomes(&self, graph: &Graph) -> Vec<NodeValue> {
        let mut outcomes: Vec<NodeValue> = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            let arguments: Vec<&Ball> = node.arguments.iter().map(|&at| &outcomes[at].0).collect();
            outcomes.push(self.step(graph, node, &arguments));
        }
        outcomes
    }

    /// The result, given [`Self::all`] of the same graph without the edits of these sites.
    pub fn again(&self, graph: &Graph, before: &[Ball], edited: &[usize]) -> Ball {
        let mut kept: Vec<Option<Ball>> = Vec::with_capacity(before.len());
        for (node, ball) in graph.nodes.iter().zip(before) {
            let changes =
                edited.contains(&node.site) || node.arguments.iter().any(|&at| kept[at].is_none());
            kept.push((!changes).then(|| ball.clone()));
        }
        self.finish(graph, kept)
    }

    pub(super) fn step(&self, graph: &Graph, node: &Node, arguments: &[&Ball]) -> NodeValue {
        let edits = || self.edits.iter().filter(|edit| edit.0 == node.site).map(|edit| edit.1);
        let rounds = graph.site(node.site).class == NumberClass::Real;
        let shaking = edits().find(|edit| matches!(edit, Edit::ShakeOperands(_)));
        let shaken: Vec<Ball> = shaking
            .iter()
            .flat_map(|&edit| arguments.iter().map(move |x| edited(x, edit, 1.0)))
            .collect();
        let shaken: Vec<&Ball> = shaken.iter().collect();
        let is_move = matches!(node.primitive, Primitive::Move(_));
        let arguments = if shaken.is_empty() || is_move { arguments } else { &shaken };
        let (mut ball, own) = match &node.primitive {
            Primitive::Given(tensor) => (Ball::exact(tensor.clone()), None),
            Primitive::Move(how) => return (Ball::moved(how, arguments, &node.shape), None),
            _ if node.len() == 0 => (Ball::exact(plane(&node.shape, Vec::new())), None),
            Primitive::Constant(value) => self.constant(*value, rounds),
            Primitive::Map(Function::Keep(_)) => (arguments[0].clone(), None),
            Primitive::Map(Function::Arbitrary) => {
                (Ball { error: None, ..arguments[0].clone() }, None)
            }
            Primitive::Map(function) => {
                let is_rearranged = self
                    .model()
                    .and_then(|model| model.stores(StoredValue::Operands(node.site)))
                    .is_some();
                let step = maps::MapStep {
                    function: *function,
                    rounds,
                    is_rearranged,
                    is_nonnegative: node
                        .arguments
                        .iter()
                        .all(|&at| graph.site(graph.nodes[at].site).is_nonnegative),
                };
                maps::map(self, step, arguments, &node.shape)
            }
            Primitive::Product { masks } => {
                products::product(self, node, [arguments[0], arguments[1]], *masks)
            }
            Primitive::Greatest(axes) => {
                (sums::greatest(self, arguments[0], axes, &node.shape), None)
            }
            _ => sums::sum(self, node, arguments, rounds),
        };
        let divisor = if let Primitive::Sum(_, divisor) = node.primitive { divisor } else { 1.0 };
        for edit in edits().filter(|edit| !matches!(edit, Edit::ShakeOperands(_))) {
            ball = edited(&ball, edit, divisor);
        }
        if let Some(radii) = self.storage_radii(node, arguments, &ball) {
            let (mut errors, before) = (vec![0.0; radii.len()], ball.or_zeros(&ball.error));
            each!(errors, |before, radii| before + radii * radii);
            ball.error = Some(plane(&node.shape, errors));
        }
        (ball, own)
    }

    /// The radius of storing each value of a node, if the model lets it be stored.
    pub(super) fn storage_radii(
        &self,
        node: &Node,
        arguments: &[&Ball],
        ball: &Ball,
    ) -> Option<Vec<f64>> {
        let format = match (&node.primitive, self.model()?.stores(StoredValue::Result(node.site))?)
        {
            (Primitive::Map(Function::Keep(Some(own))), _) => *own,
            // Its error is known, as is that of its reciprocal, which a division may use.
            (Primitive::Constant(Double { high, .. }), format) => {
                let relative = |x: f64| finite(format.round(x) / x - 1.0).abs();
                return Some(vec![
                    RADIUS * finite(high.abs()) * relative(*high).max(relative(1.0 / high)),
                ]);
            }
            (_, format) => format,
        };
        let sizes = match node.primitive {
            Primitive::Map(Function::Beside) => arguments[1].high.broadcast_to(&node.shape),
            _ => ball.high.clone(),
        };
        let (mut radii, sizes, radius) =
            (vec![0.0; node.len()], sizes.to_f64(), rounding_radius(format));
        // Zeros and infinities are mostly masked values, which no format changes.
        each!(radii, |sizes| if (sizes == 0.0) | sizes.is_infinite() {
            0.0
        } else {
            radius(sizes)
        });
        Some(radii)
    }

    fn constant(&self, value: Double, rounds: bool) -> NodeValue {
        let (mut ball, mut own) = (Ball::exact(plane(&[], vec![value.high])), None);
        ball.low = (self.paired && value.low != 0.0).then(|| plane(&[], vec![value.low]));
        let error = match self.errors {
            // Folding constants takes a few operations on pairs.
            Errors::Bounds if value.low != 0.0 => {
                Some(value.high.abs() * (self.unit() + 16.0 * Double::FUNCTION))
            }
            // Even a whole number may be replaced by its rounded reciprocal.
            Errors::Screen(model) | Errors::Traced(model) if rounds && !is_power_of_two(value) => {
                let radius = rounding_radius(model.accumulator)(value.high);
                own = Some(vec![radius]);
                Some(radius * radius)
            }
            _ => None,
        };
        ball.error = error.map(|error| plane(&[], vec![error]));
        (ball, own)
    }
}

/// Zero and infinity count too: no format changes them.
fn is_power_of_two(value: Double) -> bool {
    value.low == 0.0 && value.high.abs() == binade(value.high) || value.high.is_nan()
}

fn edited(ball: &Ball, edit: Edit, divisor: f64) -> Ball {
    let before = ball.high.to_f64();
    let mut after = before.to_vec();
    edit.apply(&mut after, divisor);
    let (shape, ratios) = (ball.high.shape(), before.iter().zip(&after));
    let scaled = |own: &Tensor, power: i32| {
        let change = |(x, (before, after)): (&f64, (&f64, &f64))| match edit {
            Edit::Scale(factor) => x * factor.powi(power),
            _ if before == after => *x,
            // The low half is below what the edit lost, and no error survives an overflow.
            _ if power == 1 || !after.is_finite() => 0.0,
            _ => *x,
        };
        plane(shape, own.to_f64().iter().zip(ratios.clone()).map(change).collect())
    };
    let low = ball.low.as_ref().map(|low| scaled(low, 1));
    let settled = |squares: &Tensor, format: crate::Format| {
        /// In radii. A sum in an unlucky order drifts further than one.
        const MARGIN: f64 = 4.0;
        let each = |(square, (before, after)): (&f64, (&f64, &f64))| {
            let to_tie = format.ulp(*before) / 2.0 - (before - after).abs();
            let flip = finite(RADIUS * format.ulp(*after));
            if to_tie > MARGIN * square.sqrt() { 0.0 } else { square + flip * flip }
        };
        plane(shape, squares.to_f64().iter().zip(ratios.clone()).map(each).collect())
    };
    let error = ball.error.as_ref().map(|error| match edit {
        Edit::Settle(rounder) => settled(error, rounder.format()),
        _ => scaled(error, 2),
    });
    Ball { low, error, ..Ball::exact(plane(shape, after)) }
}
