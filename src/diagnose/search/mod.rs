//! The search for a recipe that reproduces a result bit for bit.
//!
//! Candidates are screened on a few informative elements, and the best is replayed on all. The
//! elements that it misses are screened in turn, for a better recipe or for a region of their own.

mod arithmetics;
mod catalogue;
mod cover;
mod evidence;
mod kernels;
mod rectangle;
mod screen;
mod simplest;
#[cfg(test)]
mod tests;

pub(super) use arithmetics::on_tensor_cores;
pub(super) use catalogue::blocks;
pub(super) use evidence::differences;

use crate::exact::Reference;
use crate::number::Format;
use crate::recipe::Recipe;
use crate::tensor::{Product, Tensor};

use cover::Cover;
use evidence::SearchEvidence;
use screen::RecipeScreen;

/// A recipe that reproduces all of a result, or far more of it than chance would.
#[derive(Debug, Clone)]
pub struct Replay {
    /// The recipe.
    pub recipe: Recipe,
    /// The share of all elements that it reproduces bit for bit, taking all NaNs as one.
    pub matched: f64,
    /// How many other arithmetics, among those tried, fit the screened elements as well.
    pub rivals: usize,
    /// Whether enough elements tell recipes apart. If not, the match is only a witness that such
    /// arithmetic suffices.
    pub decisive: bool,
    /// What [`crate::recipe::product`] gives for the recipe.
    pub replayed: Tensor,
}

/// Looks for the recipe behind `result`, which like `reference` has the product's shape. Of
/// recipes that fit equally well, it gives the simplest, and leaves `fma` out where either would do.
pub fn search(
    product: &Product,
    declared: Format,
    result: &Tensor,
    reference: &Reference,
) -> Option<Replay> {
    let evidence = SearchEvidence::new(product, declared, result, reference)?;
    if product.sizes().1 == 0 {
        let cover = Cover::replay(&evidence, evidence.base.clone()).filter(Cover::is_complete)?;
        return Some(cover.into_replay(0, false));
    }
    let mut screen = RecipeScreen::new(&evidence, &evidence.probes);
    arithmetics::explore(&mut screen);
    let found = screen.promising()?.clone();
    let simplest = simplest::simplest(&mut screen, &found);
    let is_simplified = simplest != found;
    let mut cover = Cover::replay(&evidence, simplest)?;
    if is_simplified && !cover.is_complete() {
        // The other elements may show what the probes did not.
        cover = cover.or_better(Cover::replay(&evidence, found)?);
    }
    cover.improve();
    if !cover.is_complete()
        && !cover.beats_chance(if screen.is_decisive() { screen.chance() } else { 1.0 })
    {
        return None;
    }
    let decisive = screen.is_decisive() || cover.is_complete() && evidence.is_plentiful();
    Some(cover.into_replay(screen.rivals(), decisive))
}
