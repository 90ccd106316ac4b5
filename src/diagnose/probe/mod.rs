//! Finds how a black box sums, by calling it on chosen inputs.
//!
//! The outputs are sorted into classes that share an order. The arithmetic and each class's tree
//! are measured, and the recipe that they make up is then replayed on fresh random data. An
//! element that it misses becomes a new sample, which splits a class or refutes an order.

mod arithmetic;
mod bench;
mod classes;
mod drawing;
mod masks;
mod naming;
mod profile;
#[cfg(test)]
mod tests;
mod tree;
mod trial;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use bench::{BlackBox, ProbedProduct};

use crate::error::Result;
use crate::recipe::{Order, Recipe, Region, Subnormals};

use super::Cause;
use arithmetic::Probed;
use bench::Bench;
use classes::{Classes, OutputClass};
use trial::ProbeBatch;

/// What probing found, beyond the recipe in the variant's cause.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revelation {
    /// How many times the backend was called.
    pub calls: usize,
    /// How many elements of fresh random data the recipe was replayed on.
    pub replayed: usize,
    /// Whether the same inputs gave different bits.
    pub varies: bool,
    /// What it does with subnormals; null where its formats put them out of reach.
    pub subnormals: Option<Subnormals>,
    /// Each order of summation in the recipe, the commonest first.
    pub orders: Vec<UsedOrder>,
}

/// One order of summation, and where it is used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsedOrder {
    /// The order.
    pub order: Order,
    /// Whether it uses FMA; null where no product is rounded either way.
    pub fma: Option<bool>,
    /// How many elements of the result it sums.
    pub elements: usize,
    /// Where those are, in words; empty for all that no other order sums.
    pub places: Vec<String>,
    /// The lines of a drawing of its tree.
    pub drawing: Vec<String>,
}

/// Probes a black box. The cause's `matched` is always measured on data that its recipe never saw.
pub fn reveal(subject: BlackBox) -> Result<(Cause, Revelation)> {
    const ATTEMPTS: usize = 4;
    let mut bench = Bench::new(subject);
    let first = ProbeBatch::run(&mut bench)?;
    if !first.repeats(&mut bench)? {
        let revelation = Revelation { calls: bench.calls, varies: true, ..Revelation::default() };
        return Ok(("the order varies from run to run".into(), revelation));
    }
    let mut classes = Classes::find(&mut bench)?;
    let probed = Probed::measure(&mut bench, &classes.list()[0].lines, first.output())?;
    let (mut best, mut known) = (None, Vec::new());
    for _ in 0..ATTEMPTS {
        let Some(recipe) = assemble(&mut bench, &probed, &classes, &mut known)? else { break };
        let trial = ProbeBatch::run(&mut bench)?;
        let missed = trial.missed_by(&recipe);
        keep_better(&mut best, recipe, missed.len());
        match missed.get(missed.len() / 2) {
            Some(&element) => classes.refine(&mut bench, trial.terms(element))?,
            None => break,
        };
    }
    if best.as_ref().is_none_or(|(_, missed)| *missed > 0)
        && let Some(found) = first.search()?
    {
        let trial = ProbeBatch::run(&mut bench)?;
        let flushing = Recipe { subnormals: probed.recipe.subnormals, ..found.clone() };
        for recipe in [flushing, found] {
            let missed = trial.missed_by(&recipe).len();
            keep_better(&mut best, recipe, missed);
        }
    }
    let replayed = first.len();
    let mut revelation = Revelation {
        calls: bench.calls,
        replayed,
        subnormals: probed.subnormals,
        ..Revelation::default()
    };
    let Some((recipe, missed)) = best else {
        return Ok(("no recipe reproduces it".into(), revelation));
    };
    revelation.orders = used_orders(&recipe, bench.sizes());
    let matched = 1.0 - missed as f64 / replayed as f64;
    let summary = recipe.describe();
    let witness = !classes.list().iter().all(|class| confirms(class, &recipe, bench.sizes().1));
    Ok((Cause { summary, recipe: Some(recipe), matched, witness, rivals: None }, revelation))
}

/// Whether a class's samples fit a recipe, and would not fit any order. A narrow output hides the
/// order on random data, so a replay alone can succeed with the wrong one.
fn confirms(class: &OutputClass, recipe: &Recipe, k: usize) -> bool {
    const FEWEST_TO_SHUFFLE: usize = 5;
    let (row, column) = class.lines.outputs[0];
    let region = recipe.region_of(row, column).zip(recipe.regions.as_ref());
    let own = recipe.within(region.map(|(at, regions)| &regions[at]));
    let fits_shuffled =
        |seed| class.samples.all_fit(&Recipe { order: Some(Order::Shuffle(seed)), ..own.clone() });
    class.samples.all_fit(&own) && (k < FEWEST_TO_SHUFFLE || !(1..=2).all(fits_shuffled))
}

fn keep_better(best: &mut Option<(Recipe, usize)>, recipe: Recipe, missed: usize) {
    if best.as_ref().is_none_or(|(_, fewest)| missed < *fewest) {
        *best = Some((recipe, missed));
    }
}

/// The recipe of the largest class, with a region for each other one whose order can be found.
/// `known` keeps the recipes found so far, which later classes try first.
fn assemble(
    bench: &mut Bench,
    probed: &Probed,
    classes: &Classes,
    known: &mut Vec<Recipe>,
) -> Result<Option<Recipe>> {
    let (mut main, mut regions) = (None::<Recipe>, Vec::new());
    for class in classes.list() {
        let mut recipe = known.iter().find(|recipe| class.samples.all_fit(recipe)).cloned();
        if recipe.is_none() {
            recipe = identify(bench, probed, &class)?;
            known.extend(recipe.clone());
        }
        match (recipe, &main) {
            (None, None) => return Ok(None),
            (None, Some(_)) => {}
            (recipe, None) => main = recipe,
            (Some(recipe), Some(main)) => {
                regions.extend(class.rectangles.into_iter().map(|rectangle| Region {
                    order: recipe.order.clone().filter(|_| recipe.order != main.order),
                    fma: (recipe.fma != main.fma).then_some(recipe.fma == Some(true)),
                    ..rectangle
                }));
            }
        }
    }
    regions.truncate(Region::LIMIT);
    Ok(main.map(|main| Recipe { regions: (!regions.is_empty()).then_some(regions), ..main }))
}

/// The recipe of one class. Where a call carries few probes, cheaper ways go before measuring
/// every term: the search, then interpolation. The class's samples judge each answer.
fn identify(bench: &mut Bench, probed: &Probed, class: &OutputClass) -> Result<Option<Recipe>> {
    const FEW_PROBES: usize = 4;
    let narrow = class.lines.len() * FEW_PROBES < bench.sizes().1;
    let fitting = |order: Order, fma: bool| {
        let recipe = |fma| Recipe {
            order: Some(order.clone()),
            fma: probed.rounds_products.then_some(fma),
            ..probed.recipe.clone()
        };
        [fma, !fma].map(recipe).into_iter().find(|recipe| class.samples.all_fit(recipe))
    };
    let searched = || {
        let found = class.samples.search()?;
        Ok(found
            .and_then(|found| fitting(found.order.unwrap_or_default(), found.fma == Some(true))))
    };
    if narrow && let found @ (Ok(Some(_)) | Err(_)) = searched() {
        return found;
    }
    for interpolating in [true, false].into_iter().skip(usize::from(!narrow)) {
        let tree = masks::measure(bench, &class.lines, probed, interpolating)?;
        if let Some(recipe) = tree.and_then(|tree| fitting(naming::name(&tree), tree.fuses())) {
            return Ok(Some(recipe));
        }
    }
    if narrow { Ok(None) } else { searched() }
}

fn used_orders(recipe: &Recipe, (m, k, n): (usize, usize, usize)) -> Vec<UsedOrder> {
    let regions = recipe.regions.as_deref().unwrap_or_default();
    let mut owners = vec![0u8; m * n];
    for (region, owner) in regions.iter().zip(1..) {
        let columns: Vec<usize> = (0..n).filter(|&column| region.has_column(column)).collect();
        for row in (0..m).filter(|&row| region.has_row(row)) {
            columns.iter().for_each(|column| owners[row * n + column] = owner);
        }
    }
    let mut orders: Vec<UsedOrder> = Vec::new();
    for (region, owner) in [None].into_iter().chain(regions.iter().map(Some)).zip(0..) {
        let Recipe { order, fma, tensor_core, .. } = recipe.within(region);
        let order = order.unwrap_or_default();
        let at = orders.iter().position(|used| used.order == order && used.fma == fma);
        let at = at.unwrap_or_else(|| {
            let drawing = match tensor_core {
                Some(_) => Vec::new(),
                None => drawing::draw(&order, k, fma == Some(true)),
            };
            orders.push(UsedOrder { order, fma, elements: 0, places: Vec::new(), drawing });
            orders.len() - 1
        });
        orders[at].elements += memchr::memchr_iter(owner, &owners).count();
        orders[at].places.extend(region.filter(|_| at > 0).map(|region| {
            let rows = region.rows.iter().map(|rows| format!("rows {rows}"));
            let columns = region.columns.iter().map(|columns| format!("columns {columns}"));
            rows.chain(columns).collect::<Vec<_>>().join(" x ")
        }));
    }
    orders
}
