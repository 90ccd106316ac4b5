//! What `reveal` found, apart from any markup.

use crate::diagnose::probe::{Revelation, UsedOrder};
use crate::measure::words::grouped;
use crate::number::Format;
use crate::recipe::{Recipe, Subnormals};

use super::outline::TableRows;
use super::text::count;
use super::{Case, Variant};

/// The findings about one backend.
pub struct Revealed<'a> {
    pub variant: &'a Variant,
    /// Each fact's name and value.
    pub facts: TableRows,
    /// Each order of summation: where it is used, and a drawing of its tree.
    pub orders: Vec<(String, String)>,
}

impl Case {
    /// The findings, if `reveal` made this case.
    pub(super) fn revealed(&self) -> Option<Revealed<'_>> {
        let variant = self.variants.first()?;
        let revelation = variant.reveal.as_ref()?;
        let recipe = variant.diagnosis.cause.as_ref()?.recipe.as_ref();
        let mut facts = vec![("backend", variant.backend.clone())];
        facts.extend(variant.timing.iter().map(|timing| ("where", timing.place.clone())));
        facts.extend(recipe.into_iter().flat_map(|recipe| arithmetic(variant, recipe, revelation)));
        facts.push(("verdict", variant.outcome()));
        facts.push(("library calls", revelation.calls.to_string()));
        let total =
            revelation.orders.iter().map(|used| used.elements).fold(0, usize::saturating_add);
        let order = |used: &UsedOrder| match recipe.is_some_and(|it| it.tensor_core.is_some()) {
            true => (caption(used, total), "Each step adds a whole block of terms at once.".into()),
            false => (caption(used, total), used.drawing.join("\n")),
        };
        Some(Revealed {
            variant,
            facts: facts.into_iter().map(|(name, value)| vec![name.into(), value]).collect(),
            orders: revelation.orders.iter().map(order).collect(),
        })
    }
}

fn arithmetic(
    variant: &Variant,
    recipe: &Recipe,
    revelation: &Revelation,
) -> [(&'static str, String); 4] {
    let usual = variant.dtype.unwrap_or(Format::F32).accumulator();
    let rounding = toml::Value::try_from(recipe.rounding.unwrap_or_default()).ok();
    let subnormals = match revelation.subnormals {
        None => "out of reach in these formats",
        Some(Subnormals::Keep) => "kept",
        Some(Subnormals::Flush) => "flushed",
        Some(Subnormals::FlushInputs) => "inputs flushed",
        Some(Subnormals::FlushResults) => "results flushed",
    };
    let rounding = match recipe.tensor_core {
        Some(_) => "the tensor core's own",
        None => rounding.as_ref().and_then(toml::Value::as_str).unwrap_or_default(),
    };
    [
        ("inputs", recipe.round_inputs.map_or("as given".into(), |to| format!("rounded to {to}"))),
        ("accumulator", recipe.accumulate.unwrap_or(usual).to_string()),
        ("rounding", rounding.into()),
        ("subnormals", subnormals.into()),
    ]
}

fn caption(used: &UsedOrder, total: usize) -> String {
    const MOST_PLACES: usize = 3;
    let share = match used.elements == total {
        true => "Every result".into(),
        false => format!("{} of {}", grouped(used.elements as u64), count(total, "result")),
    };
    let places = match &used.places[..] {
        [] => String::new(),
        places if places.len() <= MOST_PLACES => format!(" ({})", places.join("; ")),
        places => format!(" (in {})", count(places.len(), "region")),
    };
    let fma = used.fma.map_or("", |fma| if fma { ", FMA" } else { ", no FMA" });
    format!("{share}{places}: {}{fma}", used.order.describe())
}
