//! The report for a terminal: the answer in a sentence, compact tables, then the next step.

mod case;
mod compare;
mod detail;

use super::Report;
use super::text::paragraph;

/// Renders a report. `verbose` adds every pair, the worst elements and the histograms.
pub fn render(report: &Report, verbose: bool) -> String {
    if compare::applies(report) {
        return compare::render(report, verbose);
    }
    let cases: String =
        report.cases.iter().map(|case| case::render(case, verbose) + "\n").collect();
    cases + &paragraph(&report.summary(), 0)
}
