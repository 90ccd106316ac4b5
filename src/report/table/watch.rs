//! A watched program in a terminal.

use indexmap::IndexMap;

use crate::report::text::count;
use crate::report::wrap::paragraph;
use crate::report::{Case, Report};

use super::{in_full, paragraphs, spaced, table};

/// One faulty kernel fails many calls alike, so only the first of each operator is shown in full.
pub fn render(report: &Report, verbose: bool) -> String {
    let mut alike = IndexMap::<&str, Vec<&Case>>::new();
    for case in &report.cases {
        let site = case.site.as_ref().filter(|_| !verbose);
        alike.entry(site.map_or(&case.name, |site| &site.operator)).or_default().push(case);
    }
    let failures = alike.iter().map(|(operator, cases)| {
        let more = count(cases.len() - 1, "more failing call");
        let more = paragraph(&format!("{more} of {operator}; --verbose shows each."), 2);
        in_full(cases[0], verbose) + if cases.len() > 1 { &more } else { "" }
    });
    let tables = report.watch_tables(verbose).into_iter();
    let tables = tables.map(|it| format!("{}:\n{}", it.caption, table(it.rows)));
    let ending = paragraphs(&report.remarks(), 0) + &paragraph(&report.summary(), 0);
    spaced(tables.chain(failures).chain([ending]))
}
