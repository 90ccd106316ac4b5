//! The `convention-*` cases as one table: a row for each question and a column for each library.

use indexmap::{IndexMap, IndexSet};

use crate::report::outline::rows;
use crate::report::wrap::paragraph;
use crate::report::{Case, Element, Status};

/// Whether a case is shown as a row. One that fails is shown in full.
pub fn applies(case: &Case) -> bool {
    case.name.starts_with("convention-") && case.passed && !case.exact.is_empty()
}

pub fn render(cases: &[&Case]) -> String {
    if cases.is_empty() {
        return String::new();
    }
    let variants = || cases.iter().flat_map(|case| &case.variants);
    let mut names: IndexSet<&str> = variants().map(|variant| variant.name.as_str()).collect();
    names.sort();
    let row = |case: &&Case| {
        let exact = answer(&case.exact);
        let cell = |name: &&str| match case.variants.iter().find(|variant| variant.name == *name) {
            Some(variant) if variant.status == Status::Ran => {
                let answer = answer(&variant.values);
                if answer == exact { "=".into() } else { answer }
            }
            Some(variant) => variant.outcome(),
            None => "n/a".into(),
        };
        let question = case.title.clone().unwrap_or_else(|| case.name.clone());
        [question, exact.clone()].into_iter().chain(names.iter().map(cell)).collect()
    };
    let header: Vec<&str> = ["question", "reference"].iter().chain(&names).copied().collect();
    let table = super::table(rows(&header, cases.iter().map(row)));
    let heading = "conventions: what each library answers. `=` is the reference's answer and `.` \
                   an unstored zero; --verbose explains each row.";
    let answers = if variants().any(|variant| variant.status == Status::Ran) {
        paragraph(heading, 0) + &table
    } else {
        paragraph("conventions: nothing checked: no variant ran.", 0)
    };
    answers + &super::case::skipped(variants()) + "\n"
}

/// The values of the first output.
fn answer(outputs: &IndexMap<String, Vec<Element>>) -> String {
    let elements = outputs.values().next().into_iter().flatten();
    elements.map(|element| element.text.as_str()).collect::<Vec<_>>().join(" ")
}
