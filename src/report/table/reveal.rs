//! What probing found, in a terminal: the arithmetic, each order with its tree, and the recipe.

use crate::diagnose::probe::{Revelation, UsedOrder};
use crate::number::Format;
use crate::recipe::{Recipe, Subnormals};
use crate::report::text::{columns, count, paragraph};
use crate::report::{Case, Variant};

/// The case, if it is one that `reveal` made.
pub fn render(case: &Case) -> Option<String> {
    let variant = case.variants.first()?;
    let revelation = variant.reveal.as_ref()?;
    let recipe = variant.diagnosis.cause.as_ref()?.recipe.as_ref();
    let mut rows = vec![("backend", variant.backend.clone())];
    rows.extend(variant.timing.iter().map(|timing| ("where", timing.place.clone())));
    rows.extend(recipe.into_iter().flat_map(|recipe| arithmetic(variant, recipe, revelation)));
    rows.extend([("verdict", variant.outcome()), ("library calls", revelation.calls.to_string())]);
    let mut sections =
        vec![columns(rows.into_iter().map(|(name, value)| vec![name.into(), value]), 2)];
    let total = revelation.orders.iter().map(|used| used.elements).sum();
    sections.extend(revelation.orders.iter().map(|used| order(used, total)));
    sections.extend(recipe.map(|recipe| {
        let keys = toml::Table::try_from(recipe).unwrap_or_default();
        let lines: String =
            keys.iter().map(|(key, value)| format!("    {key} = {value}\n")).collect();
        format!("  As a variant of a scenario:\n    [variants.like-{}]\n{lines}", variant.backend)
    }));
    Some(paragraph(&format!("{}: {}", case.name, case.summary), 0) + "\n" + &sections.join("\n"))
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

fn order(used: &UsedOrder, total: usize) -> String {
    const MOST_PLACES: usize = 3;
    let share = match used.elements == total {
        true => "Every result".into(),
        false => format!("{} of {}", used.elements, count(total, "result")),
    };
    let places = match &used.places[..] {
        [] => String::new(),
        places if places.len() <= MOST_PLACES => format!(" ({})", places.join("; ")),
        places => format!(" (in {})", count(places.len(), "region")),
    };
    let fma = used.fma.map_or("", |fma| if fma { ", FMA" } else { ", no FMA" });
    let drawing: String = used
        .drawing
        .iter()
        .map(|line| format!("    {}\n", crate::report::text::printable(line)))
        .collect();
    paragraph(&format!("{share}{places}: {}{fma}", used.order.describe()), 2) + &drawing
}
