//! The tolerance of any weighted sum of a result's errors, by reverse-mode differentiation.
//!
//! One element is the simplest such sum. Unlike radii that are carried forward, this keeps the
//! correlations between steps: an error in a norm's scale moves its whole row, and one in a
//! softmax's greatest score cancels.

use crate::number::Format;
use crate::recipe::order::Tail;
use crate::recipe::{Order, Recipe};
use crate::tensor::Tensor;

use super::ball::{Ball, plane};
use super::emulate;
use super::enclose::{Errors, Evaluation, NodeValue};
use super::function::{Function, finite};
use super::graph::{Graph, Node, Primitive, ScanOrder};
use super::model::{Edit, Model, RADIUS};
use super::products::{multiply, spread};
use super::sums::{only, rows, targets, unrows};

/// Tolerances in radii: 7.4 standard deviations, which chance passes once in 10^13 times.
const REACH: f64 = 1.6;
/// How many times the systematic error of a sum in some usual order is allowed, since the order
/// that was really used may be less lucky.
const DRIFT: f64 = 3.0;
/// The leading bits that values share if their errors in the accumulator count as one: a library's
/// approximation errs smoothly.
const SMOOTH: i32 = 4;

/// A graph evaluated under a model, ready to weigh its errors.
pub struct Sensitivities<'a> {
    graph: &'a Graph,
    how: Evaluation<'a>,
    model: &'a Model,
    outcomes: Vec<NodeValue>,
}

/// What independent sources of error add up to.
#[derive(Default)]
struct ErrorSum {
    /// The root of the sum of their squared radii.
    noise: f64,
    /// The sum of the most that each can give.
    worst: f64,
}

impl ErrorSum {
    /// Adds the errors of one node, each weighted. Values that share their leading `bits` may err
    /// alike, as equal ones do in rounding.
    fn add(&mut self, weights: &[f64], radii: &[f64], values: &[f64], bits: i32, is_bounded: bool) {
        const SLOTS: usize = 4093;
        let effect = |at: usize| if weights[at] == 0.0 { 0.0 } else { weights[at] * radii[at] };
        let largest = (0..weights.len())
            .fold(0.0, |most, at| crate::exact::wide::greater(most, effect(at).abs()));
        if largest == 0.0 || !largest.is_finite() {
            (self.noise, self.worst) = (self.noise + largest, self.worst + largest);
            return;
        }
        let (mut groups, mut squares, mut total) =
            (vec![0.0; SLOTS.min(4 * weights.len() + 1)], 0.0, 0.0);
        for (at, value) in values.iter().enumerate().filter(|(at, _)| weights[*at] != 0.0) {
            let (effect, slots) = (effect(at) / largest, groups.len());
            groups[(value.to_bits() >> (53 - bits)) as usize % slots] += effect;
            (squares, total) = (squares + effect * effect, total + effect.abs());
        }
        let noise = largest * groups.iter().map(|sum| sum * sum).sum::<f64>().max(squares).sqrt();
        self.noise = self.noise.hypot(noise);
        self.worst +=
            (REACH * noise).min(if is_bounded { largest * total / RADIUS } else { f64::INFINITY });
    }
}

impl<'a> Sensitivities<'a> {
    /// Evaluates a small graph.
    pub fn new(graph: &'a Graph, model: &'a Model, edits: &'a [(usize, Edit)]) -> Self {
        let how = Evaluation { errors: Errors::Traced(model), ..Evaluation::under(model, edits) };
        Self { graph, how, model, outcomes: how.outcomes(graph) }
    }

    /// The result.
    pub fn result(&self) -> &Ball {
        &self.outcomes[self.outcomes.len() - 1].0
    }

    /// The most that the sum of the result's errors times `weights` may be. `output` has the radius
    /// of each element's last rounding, or is empty to leave that out. Sums are only run in real
    /// orders if `observed` is beyond the tolerance without them.
    pub fn tolerance(&self, weights: &[f64], output: &[f64], observed: f64) -> f64 {
        let (nodes, mut spread) = (&self.graph.nodes, ErrorSum::default());
        if !output.is_empty() {
            spread.add(weights, output, &self.result().high.to_f64(), 24, true);
        }
        let mut adjoints: Vec<Option<Vec<f64>>> = vec![None; nodes.len()];
        adjoints[nodes.len() - 1] = Some(weights.to_vec());
        let mut sums = Vec::new();
        for (id, node) in nodes.iter().enumerate().rev() {
            let Some(mut adjoint) = adjoints[id].take() else { continue };
            let (ball, own) = &self.outcomes[id];
            let arguments = self.arguments(node);
            if !matches!(node.primitive, Primitive::Move(_) | Primitive::Given(_)) {
                let values = ball.high.to_f64();
                for &(site, edit) in self.how.edits {
                    let (true, Edit::Settle(rounder)) = (site == node.site, edit) else { continue };
                    let squares = ball.or_zeros(&ball.error);
                    let settled = adjoint.iter_mut().zip(&*squares).filter(|it| *it.1 == 0.0);
                    settled.for_each(|(weight, _)| *weight = 0.0);
                    let flip = |&x: &f64| finite(RADIUS * rounder.format().ulp(x));
                    let flips: Vec<f64> = values.iter().map(flip).collect();
                    spread.add(&adjoint, &flips, &values, rounder.format().precision(), true);
                }
                own.iter().for_each(|own| {
                    spread.add(&adjoint, own, &values, SMOOTH, !node.primitive.sums())
                });
                if let Some(radii) = self.how.storage_radii(node, &arguments, ball) {
                    spread.add(&adjoint, &radii, &values, self.model.storage.precision(), true);
                }
            }
            let factor: f64 = (self.how.edits.iter())
                .filter_map(|edit| match *edit {
                    (site, Edit::Scale(factor)) if site == node.site => Some(factor),
                    _ => None,
                })
                .product();
            for (which, &argument) in node.arguments.iter().enumerate() {
                if arguments[which].error.is_some() && node.len() > 0 {
                    let more = pulled_back(node, &arguments, which, &ball.high, &adjoint);
                    let all = adjoints[argument].get_or_insert_with(|| vec![0.0; more.len()]);
                    let factor =
                        if matches!(node.primitive, Primitive::Move(_)) { 1.0 } else { factor };
                    all.iter_mut().zip(more).for_each(|(sum, more)| *sum += factor * more);
                }
            }
            sums.extend(node.primitive.sums().then_some((node, adjoint)));
        }
        let random = (REACH * spread.noise).min(spread.worst);
        if spread.noise.is_nan() {
            return f64::NAN;
        }
        match observed > random {
            true => {
                random
                    + DRIFT
                        * sums.iter().map(|(node, adjoint)| self.drift(node, adjoint)).sum::<f64>()
            }
            false => random,
        }
    }

    fn arguments(&self, node: &Node) -> Vec<&Ball> {
        node.arguments.iter().map(|&at| &self.outcomes[at].0).collect()
    }

    /// The largest weighted error of a node's sums when they are really run in some usual orders.
    /// It shows what no random model does: equal terms round alike, and small ones all vanish.
    fn drift(&self, node: &Node, adjoint: &[f64]) -> f64 {
        let lanes = |count| Order::lanes(count, Order::SEQUENTIAL, Order::SEQUENTIAL, Tail::Wrap);
        // A kernel's terms may be a multiple of these, which lies otherwise against the spacing.
        let trials = [1.0, 1.27, 1.61].map(|factor| (Order::SEQUENTIAL, factor));
        let others = [Order::Reversed(None), lanes(8), lanes(32)].map(|order| (order, 1.0));
        let stored = self.model.stores(super::StoredValue::Result(node.site));
        let format = match (&node.primitive, stored) {
            (Primitive::Scatter(..), Some(stored)) => stored.narrower(self.model.accumulator),
            _ => self.model.accumulator,
        };
        let of_trial = |(order, factor): (Order, f64)| {
            let scales_all = !matches!(node.primitive, Primitive::Product { .. });
            let operand = |(which, ball): (usize, &Ball)| match which == 0 || scales_all {
                true => ball
                    .high
                    .mapped(format, &|x| x.iter_mut().for_each(|x| *x = format.round(*x * factor))),
                false => ball.high.clone(),
            };
            let operands: Vec<Ball> = self
                .arguments(node)
                .into_iter()
                .enumerate()
                .map(operand)
                .map(Ball::exact)
                .collect();
            let recipe =
                Recipe { order: Some(order), accumulate: Some(format), ..Recipe::default() };
            let tensors: Vec<&Tensor> = operands.iter().map(|ball| &ball.high).collect();
            let computed = emulate::alone(node, &tensors, &recipe).ok()?;
            let exactly = Evaluation { paired: format == Format::F64, ..Evaluation::VALUES };
            let truths =
                exactly.step(self.graph, node, &operands.iter().collect::<Vec<_>>()).0.pairs();
            let errors = computed
                .to_f64()
                .iter()
                .zip(truths)
                .map(|(x, truth)| (x - truth.high) - truth.low)
                .collect::<Vec<_>>();
            Some(
                errors
                    .iter()
                    .zip(adjoint)
                    .map(|(error, weight)| finite(error * weight))
                    .sum::<f64>()
                    .abs()
                    / factor,
            )
        };
        trials.into_iter().chain(others).filter_map(of_trial).fold(0.0, f64::max)
    }
}

/// Adds up the weights of the elements that each element of a tensor of `shape` was spread to.
fn gathered_back(shape: &[usize], spread: impl Fn(&Tensor) -> Tensor, weights: &[f64]) -> Vec<f64> {
    let len: usize = shape.iter().product();
    // Numbered from 1, since another argument of a concatenation stands for zeros.
    let sources = spread(&plane(shape, (1..=len).map(|number| number as f64).collect()));
    let mut sums = vec![0.0; len + 1];
    sources
        .to_f64()
        .iter()
        .zip(weights)
        .for_each(|(&source, weight)| sums[source as usize] += weight);
    sums.split_off(1)
}

/// The weights of one argument's errors, given those of the node's.
fn pulled_back(
    node: &Node,
    arguments: &[&Ball],
    which: usize,
    y: &Tensor,
    weights: &[f64],
) -> Vec<f64> {
    let (shape, own) = (&node.shape[..], arguments[which].high.shape());
    let unbroadcast = |weights: Vec<f64>| match weights.len() == own.iter().product::<usize>() {
        true => weights,
        false => gathered_back(own, |x| x.broadcast_to(shape), &weights),
    };
    let spread_out =
        |values: Vec<f64>| plane(shape, values).broadcast_to(own).to_f64().into_owned();
    match node.primitive {
        Primitive::Map(Function::Keep(_)) => weights.to_vec(),
        Primitive::Map(function) => {
            let operands: Vec<Tensor> =
                arguments.iter().map(|x| x.high.broadcast_to(shape)).collect();
            let operands: Vec<_> = operands.iter().map(Tensor::to_f64).collect();
            let mut slopes = vec![0.0; weights.len()];
            function.slopes(
                which,
                [0, 1, 2].map(|at| &operands[at % operands.len()][..]),
                &y.to_f64(),
                &mut slopes,
            );
            slopes.iter_mut().zip(weights).for_each(|(slope, weight)| *slope *= weight);
            unbroadcast(slopes)
        }
        Primitive::Move(ref how) => {
            let moved = |numbers: &Tensor| {
                let part = |(at, x): (usize, &&Ball)| {
                    if at == which {
                        numbers.clone()
                    } else {
                        super::ball::filled(x.high.shape(), 0.0)
                    }
                };
                let parts: Vec<Tensor> = arguments.iter().enumerate().map(part).collect();
                how.apply(&parts.iter().collect::<Vec<_>>(), shape)
            };
            gathered_back(own, moved, weights)
        }
        Primitive::Sum(_, divisor) => {
            spread_out(weights.iter().map(|x| finite(x / divisor)).collect())
        }
        Primitive::Greatest(ref axes) => {
            let (x, mut pulled) =
                (rows(&arguments[0].high, axes), vec![0.0; arguments[0].high.len()]);
            let (length, x, tops) = (x.shape()[1], x.to_f64(), y.to_f64());
            for (row, line) in x.chunks(length).enumerate() {
                pulled[row * length + line.iter().position(|&x| x == tops[row]).unwrap_or(0)] =
                    weights[row];
            }
            unrows(&plane(&[pulled.len()], pulled), axes, own).to_f64().into_owned()
        }
        Primitive::Scan(axis, kind) => {
            let axes = only(axis, shape.len());
            let mut lines = rows(&plane(shape, weights.to_vec()), &axes).to_f64().into_owned();
            for line in lines.chunks_mut(shape[axis]) {
                let mut later = 0.0;
                for (at, weight) in line.iter_mut().enumerate().rev() {
                    later += if kind == ScanOrder::Welford {
                        *weight / (at + 1) as f64
                    } else {
                        *weight
                    };
                    *weight = later;
                }
            }
            unrows(&plane(&[lines.len()], lines), &axes, shape).to_f64().into_owned()
        }
        Primitive::Scatter(..) if which == 0 => weights.to_vec(),
        Primitive::Scatter(axis, ref index) => targets(shape, axis, index)
            .iter()
            .map(|target| target.map_or(0.0, |at| weights[at]))
            .collect(),
        Primitive::Product { .. } if own.contains(&0) => Vec::new(),
        Primitive::Product { .. } => {
            let (other, weights) =
                (spread(&arguments[1 - which].high, shape), plane(shape, weights.to_vec()));
            let sanitise = |line: &mut [f64]| line.iter_mut().for_each(|x| *x = finite(*x));
            let of_batch = |batch: usize| match (which, weights.matrix(batch), other.matrix(batch))
            {
                (0, weights, b) => multiply(&weights.to_f64(), &b.transposed(), Some(&sanitise)),
                (_, weights, a) => multiply(
                    &a.transposed().mapped(Format::F64, &sanitise).to_f64(),
                    &weights,
                    None,
                ),
            };
            let pulled: Vec<f64> =
                (0..shape[..shape.len() - 2].iter().product()).flat_map(of_batch).collect();
            match pulled.len() == own.iter().product::<usize>() {
                true => pulled,
                false => gathered_back(own, |x| spread(x, shape), &pulled),
            }
        }
        Primitive::Given(_) | Primitive::Constant(_) => unreachable!("it has no argument"),
    }
}
