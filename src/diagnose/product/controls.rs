//! Tests of errors that are each within tolerance, against the errors of ordinary orders that are
//! really run on the same elements.
//!
//! The tolerance allows for any order, so it is far above what these controls do where terms cancel
//! by symmetry. Exceeding them therefore shows nothing alone, but it does with a mistake that fits.

use std::collections::HashSet;

use crate::diagnose::search::{blocks, on_tensor_cores};
use crate::number::Format;
use crate::recipe::order::Tail;
use crate::recipe::{self, Order, Recipe, Unstored};
use crate::tensor::Product;

use super::faults;
use super::sample::{ElementSample, dot};
use super::source::ResultElement;
use super::tolerance::ProductModel;
use super::walk::TermWalk;

/// How many times the controls' error counts as beyond them.
const MARGIN: f64 = 4.0;
/// An error of this many standard deviations is worth a closer look.
const TELLING: f64 = 2.5;

/// Some elements, the most telling first, and how ordinary orders do on them.
pub struct Controls<'a> {
    /// Each scale is the size of a typical error.
    sample: ElementSample<'a>,
    /// For each order, its error at each element.
    errors: Vec<Vec<f64>>,
}

/// The controls, with results left in the accumulator's format.
fn recipes(product: &Product, model: &ProductModel) -> Vec<Recipe> {
    let (k, sums) = (product.sizes().1, Some(model.accumulator));
    let lanes = |count| Order::lanes(count, Order::SEQUENTIAL, Order::SEQUENTIAL, Tail::Wrap);
    let sizes = [2, 3, 8, 48, 256, k / 7, k / 3, k / 4 * 3].into_iter();
    let orders = [Order::SEQUENTIAL, Order::Reversed(None), Order::Pairwise]
        .into_iter()
        .chain([2, 3, 4, 8, 16].map(lanes))
        .chain(sizes.filter(|size| (2..k).contains(size)).map(blocks))
        .chain((1..=3).map(Order::Shuffle));
    let base = Recipe { accumulate: sums, output: sums, ..Recipe::default() };
    let fusing: &[_] = if product.b.is_some() { &[Some(true), Some(false)] } else { &[None] };
    let mut recipes = Vec::new();
    for order in orders {
        let order = Some(order);
        recipes.extend(fusing.iter().map(|&fma| Recipe {
            order: order.clone(),
            fma,
            ..base.clone()
        }));
    }
    if model.truncating {
        recipes.extend(on_tensor_cores(product, &base, Format::F32));
    }
    recipes
}

impl<'a> Controls<'a> {
    /// Runs the controls on some of `sample` and of the elements at `suspects`, if any is telling.
    pub fn run(sample: &ElementSample<'a>, suspects: &[usize], declared: Format) -> Option<Self> {
        /// Longer sums would cost too much.
        const MOST_TERMS: usize = 1 << 17;
        const EACH: usize = 12;
        let ElementSample { source, model, .. } = *sample;
        let (product, k) = (source.product, source.product.sizes().1);
        if !(1..=MOST_TERMS).contains(&k) || model.bits < Format::F32.precision() {
            return None;
        }
        let sized = |&index: &usize| {
            let element = source.element(index);
            let noise = TermWalk::new(model, source, element).spread().noise;
            (element, noise + model.last_steps(&element))
        };
        let mut seen = HashSet::new();
        let mut sized: Vec<(ResultElement, f64)> =
            (sample.sized().chain(suspects.iter().map(sized)))
                .filter(|(element, _)| element.error.is_finite())
                .filter(|(element, _)| seen.insert([element.value, element.truth].map(magnitude)))
                .collect();
        let deviations = |(element, scale): &(ResultElement, f64)| {
            let last_steps = model.last_steps(element);
            ((element.error.abs() - last_steps) / (scale - last_steps)).max(0.0)
        };
        sized.sort_by(|a, b| deviations(b).total_cmp(&deviations(a)));
        sized.first().filter(|first| deviations(first) > TELLING)?;
        // The least telling must fit a mistake too.
        if sized.len() > 2 * EACH {
            sized.drain(EACH..sized.len() - EACH);
        }
        let sample = sample.with(sized);

        let indices: Vec<usize> = sample.elements.iter().map(|element| element.index).collect();
        let mut terms = recipe::SampledTerms::gather(product, &indices, Unstored::default());
        let errors = recipes(product, model).into_iter().filter_map(|recipe| {
            let mut values = vec![0.0; indices.len()];
            terms.evaluate(&recipe.settle(product, declared).ok()?, &mut values);
            let error = |(value, own): (&f64, &ResultElement)| (value - own.value) + own.error;
            Some(values.iter().zip(&sample.elements).map(error).collect::<Vec<_>>())
        });
        let errors: Vec<_> = errors.collect();
        // A control that overflows says nothing of the size of errors.
        let are_sound = !errors.is_empty() && errors.iter().flatten().all(|x| x.is_finite());
        are_sound.then_some(Self { sample, errors })
    }

    /// The sample with each scale the controls' largest error times `weight`, plus the last steps.
    fn tightened(&self, weight: f64) -> ElementSample<'a> {
        let tight = |(at, element): (usize, &ResultElement)| {
            let largest = self.errors.iter().fold(0.0, |most, errors| errors[at].abs().max(most));
            (*element, weight * largest + self.sample.model.last_steps(element))
        };
        self.sample.with(self.sample.elements.iter().enumerate().map(tight))
    }

    /// Whether some element errs far more than the controls.
    pub fn are_exceeded(&self) -> bool {
        self.tightened(MARGIN).sized().any(|(element, reach)| element.error.abs() > reach)
    }

    /// The mistake that accounts for the errors where the controls do not, in a phrase.
    pub fn mistake(&self) -> Option<String> {
        let last_term = faults::last_term(&self.tightened(1.0));
        last_term.map(|(_, phrase)| phrase).or_else(|| self.factor())
    }

    /// A constant factor, if it is nearly all of the error and no control drifts like it.
    fn factor(&self) -> Option<String> {
        /// The standard deviations that the factor must amount to, over the whole sample.
        const CERTAIN: f64 = 8.0;
        let (sample, model) = (&self.sample, self.sample.model);
        // Truncation shrinks every sum, and so may the rounding of a scale.
        if model.truncating || model.has_epilogue() {
            return None;
        }
        let (excess, direction) = sample.projection(|element| element.truth);
        let errors = sample.normalised(|element| element.error);
        let along = |errors: &[f64]| dot(errors, &direction).abs();
        let explained = along(&errors);
        let left = (dot(&errors, &errors) - explained * explained).max(0.0).sqrt();
        let of_control = |errors: &Vec<f64>| {
            along(&errors.iter().zip(&sample.scales).map(|(x, by)| x / by).collect::<Vec<_>>())
        };
        let shown = direction.iter().filter(|share| share.abs() * explained > TELLING).count();
        let is_found = explained >= CERTAIN.max(3.0 * left)
            && shown >= 3
            && self.errors.iter().all(|errors| MARGIN * of_control(errors) <= explained);
        is_found.then(|| faults::scaling(excess, 1.0))
    }
}

fn magnitude(x: f64) -> u64 {
    x.abs().to_bits()
}
