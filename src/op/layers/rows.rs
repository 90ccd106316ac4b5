//! Operations that work on each row of a tensor alone: [`ByRows`] of a [`RowFunction`].

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::exact::Reference;
use crate::exact::certified::{self, Estimates, Estimator, runs};
use crate::exact::wide::Wide;
use crate::number::Format;
use crate::op::axes::{Split, resolve};
use crate::op::{
    Anatomy, Arithmetic, Departure, Evidence, Expected, Explanation, Inputs, Knob, Lookalike,
    Operation, Output, Part, lookalikes,
};
use crate::recipe::Recipe;
use crate::tensor::{CHUNK, Tensor, unravel};

use super::precision::Precision;
use super::steps::{self, Steps, joined};
use super::window::Window;

/// Elements worked on at a time, so that they stay in the cache.
const BLOCK: usize = 1 << 12;

/// One row of `x`, with the inputs that every row shares. Those are empty if absent.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub x: &'a [f64],
    pub weight: &'a [f64],
    pub bias: &'a [f64],
    /// The format that the inputs came in.
    pub format: Format,
}

/// A formula or convention that gives other results than the usual ones on some rows.
pub struct Hazard<F> {
    pub departure: Departure,
    pub summary: &'static str,
    pub next_step: &'static str,
    /// Whether it could give these results for this row, whose true results come last.
    pub gives: fn(&F, Row, Precision, &[f64], &[f64]) -> bool,
}

/// What is particular to an operation on rows.
pub trait RowFunction: Clone + Send + Sync + 'static {
    /// Its formulas, the default first.
    const FORMULAS: &[&str];
    /// Those that take a tile size.
    const TILED: &[&str] = &[];
    /// The recipe keys that it takes.
    const KEYS: &[&str] = &[
        "formula",
        "order",
        "fma",
        "accumulate",
        "intermediate",
        "output",
        "round_inputs",
        "rounding",
        "subnormals",
    ];
    const HAZARDS: &[Hazard<Self>] = &[];

    /// The axes that a row runs along, once the shapes and parameters are found to suit.
    fn axes(&self, inputs: &Inputs) -> Result<Vec<i64>>;

    /// If a row gives one number, whether its axes are kept.
    fn reduces(&self) -> Option<bool> {
        None
    }

    /// The true results of rows, each of them as long as the others.
    fn truth(&self, rows: &Rows, format: Format) -> Result<Reference>;

    /// Writes the allowance of each result of a row, given their true values.
    fn allow(&self, row: Row, truth: &[f64], precision: Precision, out: &mut [f64]);

    /// See [`Operation::anatomy`].
    fn dissect(&self, row: Row, column: usize, precision: Precision) -> Anatomy;

    /// The results of the rows of the matrix `x` under a recipe.
    fn compute(&self, steps: &Steps, x: &Tensor, inputs: &Inputs) -> Result<Tensor>;

    /// See [`Operation::candidates`].
    fn recipes(&self, declared: Format) -> Vec<Recipe> {
        steps::candidates(declared, Self::FORMULAS)
    }

    /// See [`Operation::lookalikes`].
    fn mistakes(&self, inputs: &Inputs) -> Vec<Lookalike>;

    /// See [`Operation::knob`].
    fn parameter(&self, _inputs: &Inputs) -> Option<Knob> {
        None
    }
}

/// A function of a row that can be worked out with an error bound.
pub trait RowEstimate: Sync {
    /// Estimates the results of a row. `scratch` is as long as the row.
    fn estimate<T: Wide>(&self, row: Row, scratch: &mut [T], out: Estimates<T>);
}

/// An operation's inputs laid out as rows.
pub struct Rows {
    split: Split,
    /// Whether the results of the rows are in another order than the operation's.
    is_permuted: bool,
    /// The matrix of rows.
    pub x: Tensor,
    pub count: usize,
    pub length: usize,
    /// The results of a row.
    pub width: usize,
    shape: Vec<usize>,
    shared: [Vec<f64>; 2],
    format: Format,
}

fn shared(inputs: &Inputs) -> [Vec<f64>; 2] {
    ["weight", "bias"].map(|name| inputs.get(name).map_or(Vec::new(), |x| x.to_f64().into_owned()))
}

impl Rows {
    fn of(function: &impl RowFunction, inputs: &Inputs) -> Result<Self> {
        let axes = function.axes(inputs)?;
        let split = Split::new(inputs["x"].shape(), Some(&axes))?;
        let x = split.rows(&inputs["x"].to_dense());
        let (count, length) = (x.shape()[0], x.shape()[1]);
        let width = if function.reduces().is_some() { 1 } else { length };
        let is_permuted = function.reduces().is_none() && !along(function, inputs).is_sorted();
        let shape = ByRows(function.clone()).outputs(inputs)?.swap_remove(0).shape;
        Ok(Self {
            split,
            is_permuted,
            x,
            count,
            length,
            width,
            shape,
            shared: shared(inputs),
            format: inputs.widest_format(),
        })
    }

    /// How many rows are worked on at a time. Strided ones are read many at once, to use each
    /// cache line that is loaded.
    pub fn block(&self) -> usize {
        let least = if self.x.contiguous_bytes().is_some() { 1 } else { 16 };
        (BLOCK / self.length.max(1)).max(least)
    }

    /// The elements of `count` rows from `first` on.
    pub fn read(&self, first: usize, count: usize) -> Vec<f64> {
        let mut values = vec![0.0; count * self.length];
        self.x.read_f64(first * self.length, &mut values);
        values
    }

    /// The row at `index` among those that `values` holds.
    fn row<'a>(&'a self, values: &'a [f64], index: usize) -> Row<'a> {
        let [weight, bias] = &self.shared;
        Row { x: &values[index * self.length..][..self.length], weight, bias, format: self.format }
    }

    /// A result as a matrix with a row for each of these.
    fn results(&self, result: &Tensor) -> Tensor {
        if self.is_permuted {
            self.split.rows(result)
        } else {
            result.reshaped(&[self.count, self.width])
        }
    }

    /// Undoes [`Self::results`]. Rows along several axes have them last.
    fn restored(&self, results: &Tensor) -> Tensor {
        if self.is_permuted { self.split.unrows(results) } else { results.reshaped(&self.shape) }
    }

    fn restored_values(&self, values: Vec<f64>) -> Vec<f64> {
        if !self.is_permuted {
            return values;
        }
        let matrix = Tensor::from_stored(&[self.count, self.width], Format::F64, values);
        self.restored(&matrix).to_f64().into_owned()
    }

    /// The reference that `function`'s estimates certify.
    pub fn certified(&self, function: &impl RowEstimate, format: Format) -> Result<Reference> {
        certified::reference(&(function, self), [self.count, self.width], self.block(), format)
    }
}

impl<F: RowEstimate> Estimator for (&F, &Rows) {
    fn estimate<T: Wide>(&self, chosen: &[usize], mut out: Estimates<T>, _: &mut [f64]) {
        let (function, rows) = *self;
        let mut scratch = vec![T::of(0.0); rows.length];
        for (run, places) in runs(chosen, 1) {
            let values = rows.read(run.start, run.len());
            for (index, place) in places.enumerate() {
                function.estimate(
                    rows.row(&values, index),
                    &mut scratch,
                    out.row(place, rows.width),
                );
            }
        }
    }
}

/// For each axis of `x`, whether rows run along it.
fn along(function: &impl RowFunction, inputs: &Inputs) -> Vec<bool> {
    let (shape, axes) =
        (inputs["x"].shape(), function.axes(inputs).expect("the axes were checked"));
    (0..shape.len())
        .map(|axis| axes.iter().any(|&own| resolve(own, shape).ok() == Some(axis)))
        .collect()
}

/// The shape of the result, with the axes of a reduction kept.
fn kept_shape(function: &impl RowFunction, inputs: &Inputs, along: &[bool]) -> Vec<usize> {
    let lengths = inputs["x"].shape().iter().zip(along);
    lengths
        .map(|(&length, &along)| if along && function.reduces().is_some() { 1 } else { length })
        .collect()
}

/// The operation that applies a [`RowFunction`].
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct ByRows<F>(F);

impl<F: RowFunction> Operation for ByRows<F> {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        let shape = inputs["x"].shape();
        let split = Split::new(shape, Some(&self.0.axes(inputs)?))?;
        Ok(vec![Output::values(
            self.0.reduces().map_or(shape.to_vec(), |keep| split.reduced_shape(keep)),
        )])
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        F::KEYS
    }

    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        let rows = Rows::of(&self.0, inputs)?;
        let truth = self.0.truth(&rows, format)?;
        let (rounded, bound) = (rows.restored(&truth.rounded).to_row_major(), truth.bound);
        let (statistics, remainder) = (truth.statistics.clone(), truth.into_remainders());
        let mut reference =
            Reference::new(rounded, rows.restored_values(remainder)).with_bound(bound);
        reference.statistics = statistics;
        Ok(vec![reference])
    }

    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        let steps = Steps::new(recipe, declared, F::FORMULAS, F::TILED)?;
        let inputs = inputs.map_operands(|operand| steps.operand(operand));
        let rows = Rows::of(&self.0, &inputs)?;
        let block = (CHUNK / rows.length.max(1)).max(8);
        let piece = |first: usize| {
            let x = rows.x.sliced(0, first..rows.count.min(first + block)).to_row_major();
            Ok(steps.finish(&self.0.compute(&steps, &x, &inputs)?))
        };
        let firsts =
            (0..if rows.width == 0 { 0 } else { rows.count }).into_par_iter().step_by(block);
        let pieces: Vec<Tensor> = firsts.map(piece).collect::<Result<_>>()?;
        let results = joined(&[rows.count, rows.width], recipe.output.unwrap_or(declared), &pieces);
        Ok(vec![rows.restored(&results).to_row_major()])
    }

    fn allowance(
        &self,
        inputs: &Inputs,
        reference: &Reference,
        arithmetic: Arithmetic,
    ) -> Result<Vec<f64>> {
        let (rows, precision) = (Rows::of(&self.0, inputs)?, Precision::of(arithmetic));
        let (truths, block) = (rows.results(&reference.rounded), rows.block());
        let mut allowance = vec![0.0; truths.len()];
        allowance.par_chunks_mut(block * rows.width).enumerate().for_each(|(index, out)| {
            let (values, mut truth) =
                (rows.read(index * block, out.len() / rows.width), vec![0.0; out.len()]);
            truths.read_f64(index * block * rows.width, &mut truth);
            for (row, (out, truth)) in
                out.chunks_mut(rows.width).zip(truth.chunks(rows.width)).enumerate()
            {
                self.0.allow(rows.row(&values, row), truth, precision, out);
            }
        });
        Ok(rows.restored_values(allowance))
    }

    fn anatomy(&self, inputs: &Inputs, index: usize, arithmetic: Arithmetic) -> Anatomy {
        let along = along(&self.0, inputs);
        let shape = kept_shape(&self.0, inputs, &along);
        let (mut x, mut column) = (inputs["x"].clone(), 0);
        for (axis, at) in unravel(index, &shape).into_iter().enumerate() {
            match along[axis] {
                true => column = column * shape[axis] + at,
                false => x = x.sliced(axis, at..at + 1),
            }
        }
        let [weight, bias] = &shared(inputs);
        self.0.dissect(
            Row { x: &x.to_f64(), weight, bias, format: inputs.widest_format() },
            column,
            Precision::of(arithmetic),
        )
    }

    fn part(&self, inputs: &Inputs, index: usize, rows: usize) -> Option<Part> {
        let along = along(&self.0, inputs);
        let window = Window::around(index, &kept_shape(&self.0, inputs, &along), &along, rows);
        Some(window.part(self.clone(), inputs.changing("x", |x| window.cut(x))))
    }

    fn candidates(&self, _inputs: &Inputs, declared: Format) -> Vec<Recipe> {
        self.0.recipes(declared)
    }

    fn lookalikes(&self, inputs: &Inputs) -> Vec<Lookalike> {
        self.0.mistakes(inputs)
    }

    fn knob(&self, inputs: &Inputs) -> Option<Knob> {
        self.0.parameter(inputs)
    }

    fn explanations<'a>(&'a self, evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        lookalikes::explanations(self, evidence)
    }

    fn hazards<'a>(&'a self, evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        let explanation = |hazard: &'static Hazard<F>| Explanation {
            departure: hazard.departure,
            summary: hazard.summary.into(),
            next_step: hazard.next_step.into(),
            fits: Box::new(move || explains(&self.0, hazard, evidence)),
        };
        F::HAZARDS.iter().map(explanation).collect()
    }
}

/// Whether the hazard could give each row that is outside its allowance.
fn explains<F: RowFunction>(function: &F, hazard: &Hazard<F>, evidence: Evidence) -> Result<bool> {
    let Evidence { inputs, values: Some(result), reference, arithmetic, .. } = evidence else {
        return Ok(false);
    };
    let (rows, precision) = (Rows::of(function, inputs)?, Precision::of(arithmetic));
    let (results, truths) = (rows.results(result), rows.results(&reference.rounded));
    Ok((0..rows.count).into_par_iter().all(|index| {
        let (values, [mut result, mut truth, mut allowance]) =
            (rows.read(index, 1), [(); 3].map(|()| vec![0.0; rows.width]));
        results.read_f64(index * rows.width, &mut result);
        truths.read_f64(index * rows.width, &mut truth);
        let row = rows.row(&values, 0);
        function.allow(row, &truth, precision, &mut allowance);
        is_within(&result, &truth, &allowance, arithmetic.output)
            || (hazard.gives)(function, row, precision, &result, &truth)
    }))
}

/// Whether each result is within its allowance of a true value that was rounded to `format` too.
pub fn is_within(results: &[f64], truths: &[f64], allowance: &[f64], format: Format) -> bool {
    let each = results.iter().zip(truths).zip(allowance);
    each.into_iter().all(|((&result, &truth), allowance)| {
        Expected::is_near(
            result,
            truth,
            allowance + format.ulp(truth.abs().min(format.max_finite())),
            format,
        )
    })
}

/// An operation along each axis of `x` but `own`, as a mistake.
pub fn other_axes<F: RowFunction>(
    own: i64,
    inputs: &Inputs,
    along: impl Fn(i64) -> F,
) -> Vec<Lookalike> {
    let shape = inputs["x"].shape();
    let others = (0..shape.len()).filter(|&axis| resolve(own, shape).ok() != Some(axis));
    let lookalike = |axis: usize| {
        let next_step =
            format!("check the axis, or if that one is meant, declare it with --axis {axis}.");
        mistake(along(axis as i64), inputs, format!("it is taken along axis {axis}"), next_step)
    };
    others.map(lookalike).collect()
}

/// `function` of `inputs`, as a mistake.
pub fn mistake(
    function: impl RowFunction,
    inputs: &Inputs,
    summary: impl Into<String>,
    next_step: impl Into<String>,
) -> Lookalike {
    super::mistake(ByRows(function), inputs, summary, next_step)
}

/// The default of an `axis`.
pub fn last_axis() -> i64 {
    -1
}
