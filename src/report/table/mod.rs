//! The report for a terminal: the answer in a sentence, compact tables, then the next step.

mod case;
mod compare;
mod conventions;
mod detail;
mod reveal;
mod sweep;

use super::text::paragraph;
use super::{Case, Report};

/// Renders a report. `verbose` adds every pair, the worst elements and the histograms.
pub fn render(report: &Report, verbose: bool) -> String {
    let remarks: String = report.remarks().iter().map(|remark| paragraph(remark, 0)).collect();
    if compare::applies(report) {
        return remarks + &compare::render(report, verbose);
    }
    let mut out = String::new();
    let mut shown = vec![false; report.sweeps.len()];
    let (conventions, others): (Vec<_>, Vec<_>) =
        report.cases.iter().partition(|case| !verbose && conventions::applies(case));
    for case in others {
        out += &match report.sweeps.iter().position(|sweep| sweep.holds(case)) {
            Some(at) if std::mem::replace(&mut shown[at], true) => continue,
            Some(at) => sweep::render(&report.sweeps[at], report, verbose),
            None => in_full(case, verbose),
        };
        out += "\n";
    }
    out + &conventions::render(&conventions) + &remarks + &paragraph(&report.headline(), 0)
}

fn in_full(case: &Case, verbose: bool) -> String {
    reveal::render(case).unwrap_or_else(|| case::render(case, verbose)) + &sweep::rerun(case)
}
