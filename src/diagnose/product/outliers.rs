//! The test of a hypothesis on every element: the screen, then a walk for each that fails it.

use std::collections::HashMap;

use crate::diagnose::fit::{Extent, Fit};
use crate::diagnose::hypothesis::{Hypothesis, InputReading};
use crate::diagnose::search::blocks;
use crate::diagnose::subject::Subject;
use crate::error::Result;
use crate::exact::{self, Reference};
use crate::number::Format;
use crate::recipe::{self, Recipe};
use crate::tensor::{Product, Tensor};

use super::screen::{Grades, OCTAVE};
use super::source::{JudgedProduct, isolated};
use super::tolerance::ProductModel;
use super::walk::{Depth, Standing, TermWalk};

/// Tests every element of a result against a hypothesis, except those equal to `replayed`.
pub fn fit(
    source: &JudgedProduct,
    hypothesis: Hypothesis,
    replayed: Option<&Tensor>,
    extent: Extent,
) -> Result<Fit> {
    let (model, len) = (ProductModel::new(source.product, hypothesis), source.result.len());
    let Grades { of_elements, counts } = Grades::new(source, &model, replayed)?;
    let (mut fit, mut walks) = (Fit::default(), Walks::new(source, &model));
    // For each grade, the position from which its elements are taken to fail without a walk.
    let mut presumed = [len; 256];
    for grade in (1..=u8::MAX).rev().filter(|&grade| counts[usize::from(grade)] > 0) {
        for (done, index) in memchr::memchr_iter(grade, &of_elements).enumerate() {
            if walks.presume_failure(grade) {
                presumed[usize::from(grade)] = index;
                break;
            }
            match walks.standing(index, grade)? {
                None => {
                    fit.unexamined += counts[usize::from(grade)] - done;
                    break;
                }
                Some(Standing::Inside) => fit.clear(index),
                Some(standing) => {
                    fit.add(len, index);
                    fit.proven |= standing == Standing::Impossible;
                    if extent == Extent::FirstOutlier {
                        return Ok(fit);
                    }
                }
            }
        }
    }
    if presumed.iter().any(|&from| from < len) {
        let grades = of_elements.iter().enumerate();
        fit.add_all(grades.map(|(index, &grade)| index >= presumed[usize::from(grade)]));
    }
    Ok(fit)
}

/// What copies of an element share: the value, the true value and the grade.
type Likeness = [u64; 4];

/// The walks of one test, the worst elements first, within a budget.
struct Walks<'a> {
    source: &'a JudgedProduct<'a>,
    model: &'a ProductModel,
    terms_each: usize,
    /// How many more terms may be read.
    budget: usize,
    known: HashMap<Likeness, Standing>,
    /// How many have failed in a row.
    streak: usize,
    /// The last one looked at, with its grade.
    last: Option<(Likeness, u8, Standing)>,
}

impl<'a> Walks<'a> {
    fn new(source: &'a JudgedProduct<'a>, model: &'a ProductModel) -> Self {
        let terms_each = source.terms_each();
        // About the time of the product itself, but enough for a small result whatever its length.
        let in_step = (1 << 23) + source.result.len().saturating_mul(terms_each) / 128;
        let at_least = ((1 << 24) / terms_each).clamp(8, 256) * terms_each * Depth::Drift.cost();
        let budget = in_step.max(at_least);
        Self { source, model, terms_each, budget, known: HashMap::new(), streak: 0, last: None }
    }

    /// Once enough fail in a row, those that look nearly as bad are taken to fail too; and once the
    /// budget is spent, all that are far out. That never decides a verdict, only a count.
    fn presume_failure(&self, grade: u8) -> bool {
        let Some((_, last, _)) = self.last else { return false };
        let enough = ((1 << 19) / self.terms_each).clamp(2, 32);
        self.streak >= enough
            && (last - grade <= OCTAVE / 2 || self.budget == 0 && grade > 3 * OCTAVE)
    }

    /// How an element stands, unless the budget is spent.
    fn standing(&mut self, index: usize, grade: u8) -> Result<Option<Standing>> {
        let JudgedProduct { result, reference, .. } = self.source;
        // Elements that are not finite look alike whatever their terms.
        let rest = match grade {
            u8::MAX => index as u64,
            _ => reference.remainder_at(index).to_bits(),
        };
        let likeness = [result.bits(index), reference.rounded.bits(index), rest, grade.into()];
        let repeated = self.last.filter(|last| last.0 == likeness).map(|last| last.2);
        let standing = match repeated.or_else(|| self.known.get(&likeness).copied()) {
            Some(standing) => standing,
            None if self.budget == 0 => return Ok(None),
            None => {
                let standing = self.walk(index)?;
                self.known.insert(likeness, standing);
                standing
            }
        };
        self.last = Some((likeness, grade, standing));
        Ok(Some(standing))
    }

    fn walk(&mut self, index: usize) -> Result<Standing> {
        let mut walk = TermWalk::new(self.model, self.source, self.source.exact_element(index)?);
        let standing = walk.standing();
        self.budget = self.budget.saturating_sub(self.terms_each * walk.depth.cost());
        self.streak = if standing == Standing::Inside { 0 } else { self.streak + 1 };
        if standing != Standing::Inside {
            // Past a failure, only its place is at stake.
            let walks = ((1 << 20) / self.terms_each).clamp(3, 512);
            self.budget = self.budget.min(walks * self.terms_each * Depth::Drift.cost());
        }
        Ok(standing)
    }
}

/// Whether one element is enough to show that a hypothesis does not hold. `product` has the inputs
/// as they were given.
pub fn refutes(
    subject: &Subject,
    product: &Product,
    hypothesis: Hypothesis,
    index: usize,
) -> Result<bool> {
    let one = hypothesis.reading.of_product(&isolated(product, index));
    let result = subject.main().result.picked(&[index]);
    let reference = exact::product(&one, subject.output())?;
    let source = JudgedProduct::new(&one, &result, &reference);
    let (element, mut model) = (source.element(0), ProductModel::new(product, hypothesis));
    // Whether the sums are exact was worked out for other factors.
    model.exact_up_to = 0.0;
    let is_same =
        element.value == element.truth || element.value.is_nan() && element.truth.is_nan();
    Ok(!is_same && TermWalk::new(&model, &source, element).standing() != Standing::Inside)
}

/// For a large product of short factors, a stand-in for its true value at half the cost: a sum in
/// f32 by short blocks, which errs by a small share of the tolerance.
pub fn estimate(product: &Product, hypothesis: Hypothesis) -> Result<Option<Reference>> {
    const BLOCK: usize = 128;
    let (m, k, n) = product.sizes();
    let is_dense = product.b.as_ref().is_some_and(|b| product.a.sparse().or(b.sparse()).is_none());
    let are_short =
        matches!(hypothesis.reading, InputReading::Rounded(..)) && hypothesis.truncating;
    let is_plain = product.alpha == 1.0 && product.addend().is_none();
    if !(are_short && is_dense && is_plain && m.min(n) >= 128 && k >= 8 * BLOCK) {
        return Ok(None);
    }
    let recipe = Recipe { order: Some(blocks(BLOCK)), fma: Some(true), ..Recipe::default() };
    // tf32 is stored as f32, and read as that it needs no copy.
    let product = product.map_factors(|factor| match factor.format() {
        Some(Format::Tf32) => factor.reinterpreted(Format::F32.into()),
        _ => factor.clone(),
    });
    let sums = recipe::product(&product, &recipe, Format::F32)?;
    Ok(Some(Reference::unrounded(sums).with_bound(Some(f64::INFINITY))))
}
