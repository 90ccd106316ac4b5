//! Finds the recipe behind a result, and says what that recipe means for the verdict.

use crate::error::Result;
use crate::expression::Primitive;
use crate::measure;
use crate::number::{Format, Rounding};
use crate::op::Form;
use crate::recipe::order::BlockSizes;
use crate::recipe::{Order, Recipe, Subnormals};
use crate::tensor::Tensor;

use super::matching::{ReplayMatch, reproduces};
use super::subject::{Origin, Subject};
use super::{Cause, recipes, search};

/// The recipe that is known to be behind a result, or else the best that a search finds.
pub fn find(subject: &Subject) -> Result<Option<ReplayMatch>> {
    let known = |recipe: &Recipe| ReplayMatch {
        recipe: recipe.clone(),
        matched: 1.0,
        decisive: true,
        rivals: None,
        replayed: None,
    };
    match subject.origin {
        Origin::Executed(recipe) => return Ok(Some(known(recipe))),
        Origin::Intended(recipe) if reproduces(subject, recipe)? => return Ok(Some(known(recipe))),
        _ => {}
    }
    // A scatter's sums have different lengths, which only its own recipes know.
    let product =
        subject.product().filter(|_| !subject.graph().is_some_and(|graph| graph.is_scatter()));
    let Some(product) = product else { return Ok(recipes::replay(subject)) };
    let (main, shape) = (subject.main(), product.shape());
    let found = search::search(
        product,
        subject.declared,
        &main.result.reshaped(&shape),
        &main.reference.clone().reshaped(&shape),
    );
    // The terms of a packed sparse product lie where its right factor happens to store them.
    let is_meaningful = |found: &search::Replay| {
        let Recipe { order, regions, .. } = &found.recipe;
        subject.support.is_none()
            || matches!(order, None | Some(Order::Running(_))) && regions.is_none()
    };
    Ok(found.filter(is_meaningful).map(|found| {
        let mut recipe = found.recipe;
        recipe.fma = recipe.fma.filter(|_| product.b.is_some());
        // Beside a declared accumulator, the usual one is worth naming.
        recipe.accumulate = recipe
            .accumulate
            .or(subject.standard.accumulate.map(|_| subject.declared.accumulator()));
        // A split rounded up to a multiple may have fewer parts than its name says.
        if let Some(Order::Blocks(blocks)) = &mut recipe.order
            && let BlockSizes::Split { parts, align: align @ 2.. } = blocks.sizes
        {
            blocks.sizes =
                BlockSizes::Listed(vec![product.sizes().1.div_ceil(parts).next_multiple_of(align)]);
        }
        let replayed = (found.matched < 1.0).then_some(found.replayed);
        ReplayMatch {
            recipe,
            matched: found.matched,
            decisive: found.decisive,
            rivals: Some(found.rivals),
            replayed,
        }
    }))
}

impl ReplayMatch {
    /// Of the elements that are not correctly rounded, about the share that it reproduces.
    pub fn explained(&self, subject: &Subject) -> f64 {
        let error = &subject.main().error;
        1.0 - (1.0 - self.matched) * error.count as f64
            / error.misrounded.unwrap_or(0).max(1) as f64
    }

    /// The match as a cause.
    pub fn cause(&self, subject: &Subject) -> Cause {
        Cause {
            summary: match self.matched {
                1.0 => describe(subject, &self.recipe),
                share => format!(
                    "in {:.0}% of the elements, {}",
                    (100.0 * share).floor(),
                    describe(subject, &self.recipe)
                ),
            },
            recipe: Some(self.recipe.clone()),
            matched: self.matched,
            witness: !self.decisive,
            rivals: self.rivals.filter(|&rivals| rivals > 0 || !self.decisive),
        }
    }

    /// The narrowest format that it uses although the subject does not declare it.
    pub fn undeclared_format(&self, subject: &Subject) -> Option<Format> {
        let (recipe, standard) = (&self.recipe, subject.standard);
        if matches!(subject.origin, Origin::Executed(own) | Origin::Intended(own) if own == recipe)
        {
            return None;
        }
        let factors =
            subject.inputs.numbers().next().and_then(Tensor::format).unwrap_or(subject.declared);
        let read_as = |recipe| {
            subject
                .input_rounding(recipe)
                .map_or(factors, |rounding| rounding.format.narrower(factors))
        };
        // One operation on each element is as good in the declared format as in a wider one.
        let is_elementwise = matches!(subject.form(), Form::Elementwise(..));
        let sums = if is_elementwise {
            subject.declared.narrower(subject.accumulator())
        } else {
            subject.accumulator()
        };
        let uses = [
            (Some(read_as(recipe)), read_as(standard)),
            (recipe.accumulate.or(Some(subject.declared.accumulator())), sums),
            (recipe.partials, sums),
            (recipe.combine_in, sums),
            (recipe.intermediate, standard.intermediate.unwrap_or(subject.declared)),
            (recipe.output, subject.output()),
        ];
        // A result that is cut to a narrow format, and not rounded, has lost a bit.
        let is_cut = recipe.rounding.is_some_and(Rounding::is_directed)
            && !subject.is_directed()
            && subject.output().precision() < subject.declared.accumulator().precision();
        uses.into_iter()
            .filter_map(|(used, allowed)| {
                used.filter(|used| used.precision() < allowed.precision())
            })
            .chain(is_cut.then_some(subject.output()))
            .reduce(Format::narrower)
    }

    /// The conventions that it follows, if any of them changes the result.
    pub fn conventions(&self, subject: &Subject) -> Result<Option<Recipe>> {
        let Recipe { subnormals, unstored, nan, ties, .. } = self.recipe;
        let conventions = Recipe {
            subnormals: subnormals.filter(|mode| *mode != Subnormals::Keep),
            unstored,
            nan,
            ties,
            ..Recipe::default()
        };
        if conventions == Recipe::default() {
            return Ok(None);
        }
        let matters = self.matched < 1.0 || !reproduces(subject, &self.without_conventions())?;
        Ok(matters.then_some(conventions))
    }

    fn without_conventions(&self) -> Recipe {
        Recipe { subnormals: None, unstored: None, nan: None, ties: None, ..self.recipe.clone() }
    }

    /// Whether the result has needless NaNs or infinities that are not due to its conventions.
    pub fn overflows_anyway(&self, subject: &Subject) -> Result<bool> {
        let main = subject.main();
        let lost = |error: &measure::Diff| error.nan_mismatches + error.inf_mismatches > 0;
        let plain =
            || subject.op.evaluate(subject.inputs, &self.without_conventions(), subject.declared);
        Ok(lost(&main.error) && lost(&measure::error(&plain()?[main.position], &main.reference)))
    }
}

/// A recipe in a phrase, leaving out what does not apply to the operation.
pub fn describe(subject: &Subject, recipe: &Recipe) -> String {
    let has = |is: fn(&Primitive) -> bool| {
        subject.graph().is_none_or(|graph| graph.sites().any(|site| is(site.1)))
    };
    let applies = |key| {
        let is_used = has(if key == "order" {
            Primitive::sums
        } else {
            |it| matches!(it, Primitive::Product { .. })
        });
        subject.op.recipe_keys().contains(&key)
            && (is_used || key == "fma" && recipe.fma == Some(true))
    };
    let is_own =
        matches!(subject.origin, Origin::Executed(own) | Origin::Intended(own) if own == recipe);
    let phrase = match (applies("order"), applies("fma")) {
        // The search leaves `fma` out where the data cannot show it.
        (true, true) if recipe.fma.is_some() || is_own => recipe.describe(),
        (true, _) => recipe.describe().replace(", no FMA", ""),
        (false, _) => {
            let unfused = (recipe.fma == Some(false))
                .then(|| "a rounded product, then a rounded sum".to_string());
            unfused.into_iter().chain(recipe.describe_options()).collect::<Vec<_>>().join(", ")
        }
    };
    if phrase.is_empty() { "the plain formula".into() } else { phrase }
}
