//! A sweep in a terminal: its verdicts and trends, then what failed.

use crate::report::text::count;
use crate::report::wrap::{columns, paragraph};
use crate::report::{Case, SweepSummary};

use super::{heading, in_full, rerun, spaced};

/// Beyond this many failing cases, the rest are counted.
const LISTED: usize = 50;

pub fn render(sweep: &SweepSummary, cases: &[&Case], verbose: bool) -> String {
    let title = cases.first().and_then(|case| case.title.as_ref());
    let mut sections = Vec::new();
    if verbose {
        sections.extend(cases.iter().map(|case| in_full(case, true)));
    }
    sections.push(
        paragraph(&format!("{}: {}", sweep.scenario, sweep.summary()), 0)
            + &title.map_or(String::new(), |title| paragraph(title, 2)),
    );
    sections.push(columns(SweepSummary::tally(cases), 2));
    sections.extend(Some(super::table(sweep.losses(cases))).filter(|table| !table.is_empty()));
    for axis in sweep.axes.iter().filter(|axis| !axis.curves.is_empty()) {
        sections.push(paragraph(&format!("{}:", axis.caption()), 2) + &columns(axis.rows(), 4));
    }
    if verbose {
        return sections.join("\n");
    }
    if !sweep.is_big() {
        let passing = cases.iter().filter(|case| case.passed);
        sections.push(columns(
            passing.map(|case| vec![case.name.clone(), case.summary.clone()]).collect(),
            2,
        ));
    }
    let (smallest, others): (Vec<&Case>, Vec<&Case>) = cases
        .iter()
        .filter(|case| !case.passed)
        .partition(|case| sweep.smallest_failing.as_ref() == Some(&case.name));
    sections.extend(smallest.iter().map(|case| in_full(case, false)));
    sections.push(others.iter().take(LISTED).map(|case| in_brief(case)).collect());
    if others.len() > LISTED {
        let rest = count(others.len() - LISTED, "more failing case");
        sections
            .push(paragraph(&format!("And {rest}: --verbose and --format json have them all."), 0));
    }
    spaced(sections)
}

fn in_brief(case: &Case) -> String {
    let failing = case.variants.iter().filter(|variant| !variant.passed && case.checked);
    let causes = failing.map(|v| format!("{} is {}: {}", v.name, v.outcome(), v.explanation()));
    let reason = case.variants.iter().find_map(|v| v.reason.as_ref().and(Some(v.explanation())));
    let lines = causes.chain(reason.filter(|_| !case.checked)).chain(case.findings.iter().cloned());
    let lines: String = lines.map(|line| paragraph(line.trim_end_matches([':', ' ']), 2)).collect();
    heading(case) + &lines + &rerun(case)
}
