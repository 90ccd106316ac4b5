//! Cumulative sums.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error;
use crate::error::Result;
use crate::exact::certified::fill_reference;
use crate::exact::wide::unit_near;
use crate::exact::{Reference, running_sums};
use crate::number::Format;
use crate::number::arithmetic::Elementwise::Add;
use crate::op::{Anatomy, Departure, Inputs, Kind, Lookalike};
use crate::recipe::order::{Running, Tail};
use crate::recipe::{Order, Recipe};
use crate::tensor::Tensor;

use super::X;
use super::precision::{Precision, SIGMAS};
use super::rows::{
    ByRows, Hazard, Row, RowFunction, Rows, is_within, last_axis, mistake, other_axes,
};
use super::steps::Steps;

pub const KINDS: &[Kind] = &[Kind::new::<ByRows<Cumsum>>("cumsum", &[X])];

/// The sum of each element and those before it along an axis.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cumsum {
    /// The axis to work along
    #[serde(default = "last_axis", alias = "dim")]
    axis: i64,
    /// A mistake: each sum stops before its own element.
    #[serde(skip)]
    exclusive: bool,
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
        Order::Lanes(lanes) if lanes.combine == Order::SEQUENTIAL && lanes.tail == Tail::Wrap => {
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

impl RowFunction for Cumsum {
    const FORMULAS: &[&str] = &["running", "brent-kung", "sklansky"];
    const KEYS: &[&str] = &[
        "formula",
        "order",
        "accumulate",
        "intermediate",
        "output",
        "round_inputs",
        "rounding",
        "subnormals",
    ];
    const HAZARDS: &[Hazard<Self>] = &[Hazard {
        departure: Departure::Unstable,
        summary: "a partial sum overflows",
        next_step: "accumulate in a format with more range, or scale the inputs down.",
        gives: |this, row, precision, result, truth| {
            let limit = precision.format.max_finite() / 2.0;
            let safe = truth.iter().position(|sum| sum.abs() > limit).unwrap_or(truth.len());
            let mut allowance = vec![0.0; truth.len()];
            this.allow(row, truth, precision, &mut allowance);
            let lost = allowance.iter_mut().zip(result).skip(safe).filter(|(_, y)| !y.is_finite());
            lost.for_each(|(allowance, _)| *allowance = f64::INFINITY);
            is_within(result, truth, &allowance, precision.format)
        },
    }];

    fn axes(&self, _inputs: &Inputs) -> Result<Vec<i64>> {
        Ok(vec![self.axis])
    }

    fn truth(&self, rows: &Rows, format: Format) -> Result<Reference> {
        let (block, length) = (rows.block(), rows.length);
        let fill = |index: usize, rounded: &mut [f64], remainder: &mut [f64]| {
            let mut terms = rows.read(index * block, rounded.len() / length);
            for row in terms.chunks_mut(length).filter(|_| self.exclusive) {
                row.rotate_right(1);
                row[0] = -0.0;
            }
            running_sums(&terms, length, format, rounded, remainder);
        };
        Ok(fill_reference(&[rows.count, length], block * length, format, fill)?.0)
    }

    /// A running sum rounds every partial sum. A tree rounds sums of blocks, at most twice each
    /// level, and libraries keep those in the declared format, with a running sum from tile to
    /// tile.
    fn allow(&self, Row { x, .. }: Row, _truth: &[f64], precision: Precision, out: &mut [f64]) {
        const SHORTEST_TILE: f64 = 32.0;
        let unit =
            unit_near(x.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most)));
        let scale = 1.0 / unit;
        let [mut sum, mut energy, mut squares, mut peak, mut total, mut count] = [0f64; 6];
        for (at, (out, x)) in out.iter_mut().zip(x).enumerate() {
            let x = x * scale;
            sum += x;
            if x != 0.0 {
                (energy, squares, count) = (energy + sum * sum, squares + x * x, count + 1.0);
                (peak, total) = (peak.max(sum.abs()), total + x.abs());
            }
            let levels = f64::from((at + 1).ilog2() + 1);
            let tree = energy / SHORTEST_TILE + levels * (squares + peak * peak);
            let variance =
                (precision.summed.powi(2) * energy + precision.stored.powi(2) * tree) / 3.0;
            let worst = precision.stored * total * count;
            // Squares of values far below the largest underflow, and then only the worst case is
            // known.
            let error = if peak > 1e-100 { (SIGMAS * variance.sqrt()).min(worst) } else { worst };
            let error =
                precision.near_overflow(sum * unit, error * unit + count * precision.flushed);
            *out = if sum.is_finite() { error } else { 0.0 };
        }
    }

    fn dissect(&self, Row { x, .. }: Row, column: usize, precision: Precision) -> Anatomy {
        // Equal tiles round alike, so the errors of a narrow running sum over them add up.
        let (mut exact, mut narrow, mut drift) = (0.0, 0.0, 0f64);
        for tile in x[..=column].chunks(32).map(|tile| tile.iter().sum::<f64>()) {
            (exact, narrow) =
                (exact + tile, precision.format.round(narrow + precision.format.round(tile)));
            drift = drift.max((narrow - exact).abs());
        }
        Anatomy {
            extra: if precision.is_mixed() { 2.0 * drift } else { 0.0 },
            sums: vec![(1.0, x[..=column].to_vec())],
        }
    }

    fn compute(&self, steps: &Steps, x: &Tensor, _inputs: &Inputs) -> Result<Tensor> {
        let order = match steps.formula {
            "brent-kung" => steps.refuse_order().map(|()| Order::Pairwise)?,
            "sklansky" => steps.refuse_order().map(|()| Order::Fold)?,
            _ => steps.recipe.order.clone().unwrap_or_default(),
        };
        let (mut values, add) = (x.to_f64().into_owned(), |a, b| steps.scalar(Add, [a, b, 0.0]));
        values.chunks_mut(x.shape()[1]).try_for_each(|row| scan(&order, row, &add))?;
        Ok(Tensor::from_stored(x.shape(), Format::F64, values))
    }

    fn recipes(&self, declared: Format) -> Vec<Recipe> {
        let narrow = Some(declared).filter(|&declared| declared != declared.accumulator());
        let mut formats = vec![None, narrow];
        formats.dedup();
        let formulas = |intermediate| {
            Self::FORMULAS.iter().map(move |name| Recipe {
                formula: Some(name.to_string()),
                intermediate,
                ..Recipe::default()
            })
        };
        let wide = Recipe { accumulate: Some(Format::F64), ..Recipe::default() };
        formats.into_iter().flat_map(formulas).chain([wide]).collect()
    }

    fn mistakes(&self, inputs: &Inputs) -> Vec<Lookalike> {
        let exclusive = mistake(
            Self { exclusive: true, ..*self },
            inputs,
            "the scan is exclusive: each sum stops before its own element",
            "use an inclusive scan.",
        );
        let others = other_axes(self.axis, inputs, |axis| Self { axis, ..*self });
        [exclusive].into_iter().chain(others).collect()
    }
}
