//! The report as JUnit XML: a suite for each scenario, and a test for each case and variant.

use std::io::{self, Write};
use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::text::printable;
use super::{Case, Report, Status, Variant};

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut suites = IndexMap::<&str, Vec<TestCase>>::new();
    for case in &report.cases {
        suites.entry(case.scenario()).or_default().extend(tests(case));
    }
    let mut whole = Vec::new();
    for name in report.baseline.iter().flat_map(|baseline| &baseline.gone) {
        let status =
            unsuccessful(NonSuccessKind::Failure, "baseline", "gone since the baseline", "");
        whole.push(test(name, "baseline", status));
    }
    // Otherwise a run that checked nothing, or only some cases, would look like a pass.
    let unexplained = whole.is_empty() && report.cases.iter().all(|case| case.passed);
    if !report.passed && unexplained || report.is_unfinished() {
        let status = unsuccessful(NonSuccessKind::Failure, "run", &report.summary(), "");
        whole.push(test("fpaudit", "run", status));
    }
    // Calls that pass have no cases, so each operator with no failure stands as one test.
    let operators = report.watch.iter().flat_map(|watch| &watch.operators);
    for tally in operators.filter(|tally| tally.failed == 0) {
        let status =
            if tally.judged > 0 { TestCaseStatus::success() } else { TestCaseStatus::skipped() };
        whole.push(test("watch", &tally.operator, status));
    }
    if !whole.is_empty() {
        suites.entry("fpaudit").or_default().extend(whole);
    }
    let mut document = quick_junit::Report::new("fpaudit");
    let remarks = report.remarks();
    for (name, tests) in suites {
        let mut suite = TestSuite::new(clean(name));
        suite.add_properties(report.environment.iter().map(|(k, v)| (clean(k), clean(v))));
        if !remarks.is_empty() {
            suite.set_system_out(clean(&remarks.join("\n")));
        }
        suite.add_test_cases(tests);
        document.add_test_suite(suite);
    }
    out.write_all(document.to_string().map_err(io::Error::other)?.as_bytes())
}

fn tests(case: &Case) -> Vec<TestCase> {
    let details = || {
        let rerun = case.rerun.iter().map(|command| format!("Rerun: {command}"));
        let site = case.site.as_ref().and(case.title.clone());
        let lines = std::iter::once(case.summary.clone())
            .chain(site)
            .chain(case.sentences(false))
            .chain(rerun);
        lines.collect::<Vec<_>>().join("\n")
    };
    let skipped = |why: &str| {
        let mut status = TestCaseStatus::skipped();
        status.set_message(clean(why));
        status
    };
    let of_variant = |variant: &Variant| {
        let (outcome, explanation) = (variant.outcome(), variant.explanation());
        let message = format!("{outcome}: {explanation}");
        let message = message.trim_end_matches([':', ' ']);
        let status = match (variant.status, variant.passed) {
            (Status::Failed, _) => {
                let reason = variant.reason.as_deref().unwrap_or_default();
                unsuccessful(
                    NonSuccessKind::Error,
                    &outcome,
                    message,
                    &format!("{reason}\n{}", details()),
                )
            }
            (_, false) => unsuccessful(NonSuccessKind::Failure, &outcome, message, &details()),
            (Status::Skipped, true) => skipped(&explanation),
            (Status::Ran, true) if !case.checked => skipped(&case.summary),
            (Status::Ran, true) => TestCaseStatus::success(),
        };
        let mut test = test(&case.name, &variant.name, status);
        test.time = variant
            .timing
            .as_ref()
            .and_then(|t| Duration::try_from_secs_f64(t.median_seconds.0).ok());
        if variant.status == Status::Ran {
            test.set_system_out(clean(message));
        }
        test
    };
    let variants = case.variants.iter().filter(|_| !case.is_bare());
    let mut tests: Vec<TestCase> = variants.map(of_variant).collect();
    let fails_itself = !case.findings.is_empty() || case.variants.iter().all(|v| v.passed);
    if !case.passed && fails_itself {
        let message = case.findings.first().unwrap_or(&case.summary);
        let status = unsuccessful(NonSuccessKind::Failure, "finding", message, &details());
        tests.push(test(&case.name, "checks", status));
    } else if tests.is_empty() {
        let status = if case.checked { TestCaseStatus::success() } else { skipped(&case.summary) };
        tests.push(test(&case.name, "checks", status));
    }
    tests
}

fn test(case: &str, name: &str, status: TestCaseStatus) -> TestCase {
    let mut test = TestCase::new(clean(name), status);
    test.set_classname(clean(case));
    test
}

fn unsuccessful(kind: NonSuccessKind, label: &str, message: &str, details: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(label).set_message(clean(message)).set_description(clean(details));
    status
}

/// XML has no way to write these two characters, nor most control characters.
fn clean(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
