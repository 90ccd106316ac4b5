//! The report for a terminal: the answer in a sentence, compact tables, then the next step.

mod case;
mod compare;
mod conventions;
mod detail;
mod inspect;
mod reveal;
mod sweep;
mod tensors;
mod watch;

use std::collections::HashSet;

use super::data::ReportKind;
use super::outline::TableRows;
use super::screen::coloured_outcome;
use super::text::printable;
use super::wrap::{columns, command, paragraph};
use super::{Case, Report};

pub use inspect::render as inspection;

/// Renders a report. `verbose` adds every pair, the worst elements and the histograms.
pub fn render(report: &Report, verbose: bool) -> String {
    let remarks = paragraphs(&report.remarks(), 0);
    match report.kind() {
        ReportKind::Watch => watch::render(report, verbose),
        ReportKind::Comparison => remarks + &compare::render(report, verbose),
        ReportKind::Verdicts => {
            verdicts(report, verbose) + &remarks + &closing(report, &report.summary())
        }
    }
}

fn verdicts(report: &Report, verbose: bool) -> String {
    let (mut out, swept, mut shown) = (String::new(), report.swept(), HashSet::new());
    let (conventions, others): (Vec<_>, Vec<_>) =
        report.cases.iter().partition(|case| !verbose && conventions::applies(case));
    for case in others {
        out += &match swept.get(case.scenario()) {
            Some(_) if !shown.insert(case.scenario()) => continue,
            Some((sweep, cases)) => sweep::render(sweep, cases, verbose),
            None => in_full(case, verbose),
        };
        out += "\n";
    }
    out + &conventions::render(&conventions)
}

/// The last sentence of a report, which says whether it passed.
fn closing(report: &Report, sentence: &str) -> String {
    coloured_outcome(&paragraph(sentence, 0), report.passed)
}

fn in_full(case: &Case, verbose: bool) -> String {
    reveal::render(case).unwrap_or_else(|| case::render(case, verbose)) + &rerun(case)
}

fn rerun(case: &Case) -> String {
    match &case.rerun {
        // A line of Python, which the shell's quoting would spoil.
        Some(call) if call.starts_with("fpaudit.") => format!("  Rerun: {}\n", printable(call)),
        Some(rerun) => command("  Rerun: ", rerun),
        None => String::new(),
    }
}

/// A case's name and its answer.
fn heading(case: &Case) -> String {
    paragraph(&format!("{}: {}", case.name, case.summary), 0)
}

fn paragraphs<'a>(texts: impl IntoIterator<Item = &'a String>, indent: usize) -> String {
    texts.into_iter().map(|text| paragraph(text, indent)).collect()
}

/// An indented table, or nothing if there is only its header.
fn table(rows: TableRows) -> String {
    if rows.len() > 1 { columns(rows, 2) } else { String::new() }
}

/// The sections that are not empty, with blank lines between them.
fn spaced(sections: impl IntoIterator<Item = String>) -> String {
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}
