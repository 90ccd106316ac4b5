//! Of the recipes that fit the probes alike, the one that claims least.

use crate::recipe::order::{Cuts, Running, Tail};
use crate::recipe::{Order, Recipe};

use super::screen::RecipeScreen;

/// Different orders do the same additions only on few terms.
const FEW_TERMS: usize = 64;

/// About how many things an order says of a sum of `k` terms.
fn claims(order: &Order, k: usize) -> usize {
    match order {
        Order::Running(Running::Plain) => 0,
        Order::Running(_) | Order::Reversed(None) | Order::Pairwise | Order::Fold => 1,
        Order::Lanes(lanes) => {
            // Lanes that never get a second term are only their combination.
            let idle = if lanes.count >= k { 4 } else { 0 };
            let tail = usize::from(lanes.tail != Tail::Wrap) + usize::from(lanes.unroll > 1);
            2 + idle + tail + claims(&lanes.inner, k) + claims(&lanes.combine, usize::MAX)
        }
        Order::Blocks(blocks) => 2 + claims(&blocks.inner, k) + claims(&blocks.combine, k),
        Order::Halves { inner, .. } | Order::Unrolled(_, inner) => 3 + claims(inner, k),
        Order::Chain(_, both) => 3 + claims(&both[0], k) + claims(&both[1], k),
        _ => 3,
    }
}

/// The order without the outer levels that `k` terms are too few to reach.
fn reached(order: &Order, k: usize) -> &Order {
    match order {
        Order::Halves { leaf, inner, .. } if k <= *leaf => reached(inner, k),
        Order::Blocks(blocks) if Cuts::new(&blocks.sizes, k).count() == 1 => {
            reached(&blocks.inner, k)
        }
        _ => order,
    }
}

/// `found` without the features that the probes do not show. If `fma` is left out, either would do.
pub fn simplest(screen: &mut RecipeScreen, found: &Recipe) -> Recipe {
    let (k, mut simplest) = (screen.k(), found.clone());
    let wanted = screen.best().map_or(0, |best| best.1);
    let equals: Vec<Order> =
        screen.equals().iter().filter_map(|other| other.order.clone()).collect();
    let mut fits =
        |recipe: &Recipe| screen.matches(recipe).is_some_and(|set| set & wanted == wanted);
    if let Some(own) = &found.order {
        let mut orders = vec![reached(own, k).clone()];
        if k <= FEW_TERMS {
            orders.extend([Order::SEQUENTIAL, Order::Pairwise, Order::Fold, Order::Reversed(None)]);
            orders.extend(equals);
        }
        orders.retain(|order| claims(order, k) < claims(own, k));
        orders.sort_by_key(|order| claims(order, k));
        let with = |order| Recipe { order: Some(order), ..found.clone() };
        simplest = orders.into_iter().map(with).find(&mut fits).unwrap_or(simplest);
    }
    if simplest.fma.is_some_and(|fma| fits(&Recipe { fma: Some(!fma), ..simplest.clone() })) {
        simplest.fma = None;
    }
    simplest
}
