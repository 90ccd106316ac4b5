//! The interpreter that gives the bits under a recipe.
//!
//! Each step is done in `accumulate` and stored in `intermediate`. With `fma`, a product enters the
//! sum that uses it unrounded.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::error::Result;
use crate::number::Format;
use crate::number::arithmetic::{Elementwise, Fpu};
use crate::recipe::order::{Running, Tail};
use crate::recipe::{self, Epilogue, Order, Recipe};
use crate::tensor::{Product, Tensor, memory};
use crate::{error, vectorized};

use super::ball::{Ball, plane};
use super::enclose::Evaluation;
use super::function::Function;
use super::graph::{Graph, Node, NumberClass, Primitive, ScanOrder};
use super::products::batched;
use super::sums::{Segments, only, rows, unrows};
use super::tiles::Tile;

/// The result of a graph under a recipe.
pub fn emulate(graph: &Graph, recipe: &Recipe, declared: Format) -> Result<Tensor> {
    refuse_idle_keys(graph, recipe)?;
    // A tensor core reads what was computed on the way in the format of the inputs.
    let read_as = recipe.tensor_core.map(|_| recipe.round_inputs.map_or(declared, |to| to.format));
    let recipe = &Recipe { intermediate: recipe.intermediate.or(read_as), ..recipe.clone() };
    let output = recipe.conversion(recipe.output.unwrap_or(declared));
    let (shape, tiles) = (graph.shape(), graph.tiles());
    memory::require(16.0 * Tensor::checked_len(shape)? as f64, "the result")?;
    let of_tile = |tile: &Tile| {
        StepArithmetic::new(recipe, declared).run(&graph.within(std::slice::from_ref(tile)))
    };
    let parts: Vec<Tensor> = tiles.par_iter().map(of_tile).collect::<Result<_>>()?;
    let mut values = vec![0.0; shape.iter().product()];
    tiles
        .iter()
        .zip(&parts)
        .for_each(|(tile, part)| tile.write(&part.to_f64(), shape, 0, &mut values));
    Ok(plane(shape, values).mapped(output.format(), &|values| {
        output.rounder().round_all(values);
        vectorized!(values.iter_mut().for_each(|x| *x = if x.is_nan() { f64::NAN } else { *x }));
    }))
}

/// One node's sums under a recipe, left in the accumulator's format.
pub(super) fn alone(node: &Node, arguments: &[&Tensor], recipe: &Recipe) -> Result<Tensor> {
    StepArithmetic::new(recipe, Format::F32).sum(node, arguments)
}

fn refuse_idle_keys(graph: &Graph, recipe: &Recipe) -> Result<()> {
    let has = |is: fn(&Primitive) -> bool| graph.nodes.iter().any(|node| is(&node.primitive));
    let applies = |key: &&String| match key.as_str() {
        "order" => has(Primitive::sums),
        "tensor_core" | "instruction" => {
            has(|primitive| matches!(primitive, Primitive::Product { .. }))
        }
        "partials" | "combine_in" | "epilogue" | "prescale" | "regions" | "divide" | "unstored" => {
            false
        }
        _ => true,
    };
    match recipe.keys().iter().find(|key| !applies(key)) {
        Some(key) => {
            Err(error!("`{key}` has no meaning for this operation").help("remove it").at(key))
        }
        None => Ok(()),
    }
}

/// The arithmetic of a recipe's steps.
#[derive(Clone, Copy)]
struct StepArithmetic<'a> {
    recipe: &'a Recipe,
    declared: Format,
    /// The arithmetic of a step.
    unit: Fpu,
    /// The conversion that stores its result.
    store: Fpu,
}

impl<'a> StepArithmetic<'a> {
    fn new(recipe: &'a Recipe, declared: Format) -> Self {
        let working = recipe.accumulate.unwrap_or(declared.accumulator());
        let store = recipe.conversion(recipe.intermediate.unwrap_or(working));
        Self { recipe, declared, unit: recipe.unit(working), store }
    }

    fn run(&self, graph: &Graph) -> Result<Tensor> {
        let wide = Self { store: self.recipe.conversion(self.unit.format()), ..*self };
        let fuses = self.recipe.fma == Some(true);
        // The product that a node adds up, with the position of that among its arguments.
        let fused = |node: &Node| {
            let adds = matches!(node.primitive, Primitive::Map(Function::Add) | Primitive::Sum(..));
            let is_product = |&at: &usize| {
                let argument = &graph.nodes[node.arguments[at]];
                matches!(argument.primitive, Primitive::Map(Function::Mul))
                    && graph.site(argument.site).class == NumberClass::Real
            };
            (0..node.arguments.len()).filter(|_| fuses && adds).find(is_product)
        };
        let mut last_uses = graph.last_uses();
        for (id, node) in graph.nodes.iter().enumerate() {
            for &factor in
                fused(node).iter().flat_map(|&at| &graph.nodes[node.arguments[at]].arguments)
            {
                last_uses[factor] = last_uses[factor].max(id);
            }
        }
        let mut values: Vec<Option<Tensor>> = Vec::with_capacity(graph.nodes.len());
        for (id, node) in graph.nodes.iter().enumerate() {
            let known = |&at: &usize| values[at].as_ref().expect("arguments come first");
            let arguments: Vec<&Tensor> = node.arguments.iter().map(known).collect();
            let site = graph.site(node.site);
            let steps = if site.is_wide { &wide } else { self };
            let value = match (&node.primitive, fused(node)) {
                (Primitive::Given(x), _) if site.class == NumberClass::Real && site.is_written => {
                    self.recipe.round_inputs.map_or(x.clone(), |to| x.rounded(to.rounder()))
                }
                (Primitive::Constant(x), _) if site.class == NumberClass::Real => {
                    Tensor::from_values(
                        &[],
                        self.unit.format(),
                        &[self.unit.format().round(x.high)],
                    )
                }
                (Primitive::Map(Function::Keep(format)), _) => arguments[0].rounded(
                    format.map_or(self.store, |own| self.recipe.conversion(own)).rounder(),
                ),
                (Primitive::Map(Function::Beside), _) => arguments[0].clone(),
                (primitive, _)
                    if site.class != NumberClass::Real
                        || !primitive.rounds()
                        || node.len() == 0 =>
                {
                    let balls: Vec<Ball> =
                        arguments.iter().map(|&x| Ball::exact(x.clone())).collect();
                    Evaluation::VALUES.step(graph, node, &balls.iter().collect::<Vec<_>>()).0.high
                }
                (_, Some(at)) => {
                    let product = &graph.nodes[node.arguments[at]];
                    let [a, b] = [0, 1]
                        .map(|which| known(&product.arguments[which]).broadcast_to(&product.shape));
                    match &node.primitive {
                        Primitive::Sum(axes, divisor) => steps
                            .dots([a, b].map(|x| rows(&x, axes)), *divisor)?
                            .reshaped(&node.shape),
                        _ => steps.each(
                            Elementwise::Fma,
                            &[&a, &b, arguments[1 - at]],
                            &node.shape,
                        )?,
                    }
                }
                (Primitive::Map(Function::Elementary(function)), _) => {
                    arguments[0].mapped(steps.store.format(), &|values| {
                        values.iter_mut().for_each(|x| *x = self.unit.read(*x));
                        function.rounded(values, self.unit.rounder());
                        steps.store.rounder().round_all(values);
                    })
                }
                (Primitive::Map(function), _) => steps.each(
                    function.basic().expect("the others do not round"),
                    &arguments,
                    &node.shape,
                )?,
                _ => steps.sum(node, &arguments)?,
            };
            values.push(Some(value));
            node.arguments
                .iter()
                .filter(|&&at| last_uses[at] == id)
                .for_each(|&at| values[at] = None);
        }
        Ok(values.pop().flatten().expect("the result was computed"))
    }

    /// The keys that hold for every step.
    fn arithmetic(&self) -> Recipe {
        let Recipe { rounding, subnormals, .. } = *self.recipe;
        let (accumulate, output) = (Some(self.unit.format()), Some(self.store.format()));
        Recipe { accumulate, output, rounding, subnormals, ..Recipe::default() }
    }

    fn each(
        &self,
        operation: Elementwise,
        operands: &[&Tensor],
        shape: &[usize],
    ) -> Result<Tensor> {
        let operands: Vec<_> = operands.iter().map(|x| x.broadcast_to(shape)).collect();
        recipe::elementwise(operation, &operands, &self.arithmetic(), self.declared)
    }

    fn product(&self, product: &Product, epilogue: Option<Epilogue>) -> Result<Tensor> {
        let Recipe { ref order, fma, tensor_core, instruction, .. } = *self.recipe;
        let summing = Recipe { order: order.clone(), epilogue, ..self.arithmetic() };
        let recipe = match product.b {
            Some(_) => Recipe { fma, tensor_core, instruction, ..summing },
            None => summing,
        };
        let readable =
            |x: &Tensor| x.format().map_or_else(|| x.to_format(Format::F64), |_| x.clone());
        recipe::product(&product.map_factors(readable), &recipe, self.declared)
    }

    /// The sum of the products of each pair of rows.
    fn dots(&self, [a, b]: [Tensor; 2], divisor: f64) -> Result<Tensor> {
        let product = super::products::dots(&a, &b);
        let plain = Recipe { tensor_core: None, instruction: None, ..self.recipe.clone() };
        StepArithmetic { recipe: &plain, ..*self }.product(&Product { divisor, ..product }, None)
    }

    fn sum(&self, node: &Node, arguments: &[&Tensor]) -> Result<Tensor> {
        let (x, shape) = (arguments[0], &node.shape);
        let sums = match node.primitive {
            Primitive::Sum(ref axes, divisor) => {
                self.product(&Product { divisor, ..Product::row_sums(rows(x, axes)) }, None)?
            }
            Primitive::Scan(axis, kind) => {
                let axes = only(axis, shape.len());
                let mut lines = rows(x, &axes).to_f64().into_owned();
                lines.chunks_mut(shape[axis]).try_for_each(|line| self.scan(kind, line))?;
                unrows(&plane(&[lines.len()], lines), &axes, shape)
            }
            Primitive::Scatter(axis, ref index) => {
                self.scatter(x, arguments[1], &Segments::new(shape, axis, index))?
            }
            _ => self.product(&batched(x, arguments[1], shape), None)?,
        };
        Ok(sums.reshaped(shape))
    }

    /// Each sum starts from its element of `x`, and is kept in the format that is stored.
    fn scatter(&self, x: &Tensor, src: &Tensor, segments: &Segments) -> Result<Tensor> {
        let atomics = Self { unit: self.recipe.unit(self.store.format()), ..*self };
        let (terms, mut results) = (segments.arranged(x, src), x.to_f64().into_owned());
        let of = |element: usize| &terms[segments.starts[element]..segments.starts[element + 1]];
        let mut by_count: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for element in (0..results.len()).filter(|&element| of(element).len() > 1) {
            by_count.entry(of(element).len()).or_default().push(element);
        }
        let format = x.format().zip(src.format()).map_or(Format::F64, |(x, src)| x.wider(src));
        for (&count, elements) in &by_count {
            let lines: Vec<f64> =
                elements.iter().flat_map(|&element| of(element)).copied().collect();
            let lines = Tensor::from_values(&[elements.len(), count], format, &lines);
            let product = Product {
                c: Some(lines.sliced(1, 0..1)),
                ..Product::row_sums(lines.sliced(1, 1..count))
            };
            let sums = atomics.product(&product, Some(Epilogue::Start))?;
            elements
                .iter()
                .zip(sums.to_f64().iter())
                .for_each(|(&element, &sum)| results[element] = sum);
        }
        Ok(plane(x.shape(), results))
    }

    fn scan(&self, kind: ScanOrder, line: &mut [f64]) -> Result<()> {
        let (unit, order) = (self.unit, self.recipe.order.as_ref().unwrap_or(&Order::SEQUENTIAL));
        if kind != ScanOrder::Ordered && *order != Order::SEQUENTIAL {
            return Err(error!("this formula has its own order")
                .help("remove `order`")
                .at("order"));
        }
        let is_held = self.store.format() == unit.format();
        let add = |a, b| {
            if is_held { unit.add(a, b) } else { self.store.rounder().round(unit.add(a, b)) }
        };
        match kind {
            ScanOrder::Ordered => return scan(order, line, &add),
            ScanOrder::BrentKung => brent_kung(line, &add),
            ScanOrder::Sklansky => sklansky(line, &add),
            ScanOrder::Welford => {
                let mut mean = 0.0;
                for (taken, x) in (1u64..).zip(line) {
                    mean = unit.add(mean, unit.div(unit.sub(*x, mean), taken as f64));
                    *x = mean;
                }
            }
        }
        Ok(())
    }
}

/// Sums pairs, scans those, and fills in the elements between.
fn brent_kung(x: &mut [f64], add: &impl Fn(f64, f64) -> f64) {
    let mut pairs: Vec<f64> =
        x.as_chunks().0.iter().map(|&[left, right]| add(left, right)).collect();
    if pairs.len() > 1 {
        brent_kung(&mut pairs, add);
    }
    for (at, x) in x.iter_mut().enumerate().skip(1) {
        *x = if at % 2 == 1 { pairs[at / 2] } else { add(pairs[at / 2 - 1], *x) };
    }
}

/// In blocks of 2, 4, 8 and so on, adds the end of the first half to all of the second.
fn sklansky(x: &mut [f64], add: &impl Fn(f64, f64) -> f64) {
    for half in (0..x.len().next_power_of_two().ilog2()).map(|level| 1 << level) {
        for block in x.chunks_mut(2 * half).filter(|block| block.len() > half) {
            let carried = block[half - 1];
            block[half..].iter_mut().for_each(|x| *x = add(carried, *x));
        }
    }
}

/// Replaces each element by the sum up to it, by the scan that goes with an order of summation.
fn scan(order: &Order, x: &mut [f64], add: &impl Fn(f64, f64) -> f64) -> Result<()> {
    match order {
        Order::Running(Running::Plain) => (1..x.len()).for_each(|at| x[at] = add(x[at - 1], x[at])),
        Order::Pairwise => brent_kung(x, add),
        Order::Fold => sklansky(x, add),
        Order::Lanes(lanes)
            if lanes.combine == Order::SEQUENTIAL
                && lanes.tail == Tail::Wrap
                && lanes.take == 1 =>
        {
            let lane = |first: usize| x[first..].iter().step_by(lanes.count).copied().collect();
            let mut sums: Vec<Vec<f64>> = (0..lanes.count.min(x.len())).map(lane).collect();
            sums.iter_mut().try_for_each(|lane| scan(&lanes.inner, lane, add))?;
            for (at, x) in x.iter_mut().enumerate() {
                let so_far =
                    sums.iter().zip(0..=at).map(|(lane, first)| lane[(at - first) / lanes.count]);
                *x = so_far.reduce(add).expect("the first lane has begun");
            }
        }
        _ => {
            let error = error!("a cumulative sum cannot follow the order `{order}`");
            return Err(error
                .help("use sequential, pairwise, fold, or lanes of those")
                .at("order"));
        }
    }
    Ok(())
}
