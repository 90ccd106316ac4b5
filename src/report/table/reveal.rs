//! What probing found, in a terminal: the arithmetic, each order with its tree, and the recipe.

use crate::report::Case;
use crate::report::revealed::Revealed;
use crate::report::wrap::{columns, hanging, paragraph, toml_table};

use super::{heading, paragraphs, spaced};

/// The case, if it is one that `reveal` made.
pub fn render(case: &Case) -> Option<String> {
    let Revealed { variant, facts, orders } = case.revealed()?;
    let mut sections = vec![heading(case), columns(facts, 2)];
    sections.extend(orders.iter().map(|(caption, drawing)| {
        paragraph(caption, 2) + &hanging(&format!("    {}", drawing.replace('\n', "\n    ")))
    }));
    sections.extend(variant.diagnosis.cause.iter().flat_map(|cause| &cause.recipe).map(|recipe| {
        let header = format!("[variants.like-{}]", variant.backend);
        let keys = toml::Table::try_from(recipe).unwrap_or_default();
        format!("  As a variant of a scenario:\n{}", hanging(&toml_table(&header, &keys, 4)))
    }));
    sections.push(paragraphs(case.findings.iter().chain(&case.notes), 2));
    Some(spaced(sections))
}
