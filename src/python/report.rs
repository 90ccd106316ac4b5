//! A report that Python holds, which becomes text only when it is asked for.

use std::sync::Arc;

use clap::ValueEnum;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::audit;
use crate::backend::Environment;
use crate::diagnose::Basis;
use crate::error::{Context, Error, Result};
use crate::number::Format;
use crate::report::{self, Case, Report, Style, Variant};

use super::worker;

/// A report. One that was made here learns its environment, which is slow to read, when rendered.
#[pyclass(frozen, module = "fpaudit._native")]
pub struct Findings(Arc<Report>);

impl From<Report> for Findings {
    fn from(mut report: Report) -> Self {
        let variants = report.cases.iter_mut().flat_map(|case| &mut case.variants);
        for step in variants.flat_map(|variant| &mut variant.diagnosis.next_step) {
            *step = flags_as_keywords(step);
        }
        Self(Arc::new(report))
    }
}

impl Findings {
    /// The report of these cases.
    pub fn of(cases: Vec<Case>) -> Self {
        Report::new(Environment::new(), cases).into()
    }

    /// Its cases.
    pub fn cases(&self) -> &[Case] {
        &self.0.cases
    }

    fn variants(&self) -> impl DoubleEndedIterator<Item = &Variant> {
        self.0.cases.iter().flat_map(|case| &case.variants)
    }
}

#[pymethods]
impl Findings {
    /// Reads a report's JSON.
    #[new]
    fn parse(py: Python, json: String) -> PyResult<Self> {
        worker::run(py, move |_| Ok(Self(Arc::new(Report::parse(json.as_bytes())?))))
    }

    /// One report of several whose cases have different names, with a note on the first case.
    #[staticmethod]
    #[pyo3(signature = (parts, note = None))]
    fn merge(py: Python, parts: Vec<PyRef<Self>>, note: Option<String>) -> PyResult<Self> {
        let parts: Vec<_> = parts.iter().map(|part| part.0.clone()).collect();
        worker::run(py, move |_| {
            let named = parts.iter().zip(1..);
            let named = named.map(|(part, number)| (format!("report {number}"), (**part).clone()));
            let mut merged = report::merge(named.collect(), false)?;
            merged.cases.iter_mut().take(1).for_each(|case| case.notes.extend(note.clone()));
            Ok(Self(Arc::new(merged)))
        })
    }

    #[getter]
    fn passed(&self) -> bool {
        self.0.passed
    }

    /// The verdict, basis and cause of the worst result, which is one that fails if any does.
    fn worst(&self) -> (Option<String>, Option<&str>, Option<&str>) {
        let worst = self.variants().rev().max_by_key(|it| (!it.passed, it.diagnosis.verdict));
        let Some(Variant { diagnosis, .. }) = worst else { return (None, None, None) };
        let basis = |basis| if basis == Basis::Proven { "proven" } else { "statistical" };
        let cause = diagnosis.cause.as_ref().map(|cause| cause.summary.as_str());
        (diagnosis.verdict.map(|it| it.to_string()), diagnosis.basis.map(basis), cause)
    }

    /// Whether the two judged the same bits, and measured the same errors in them.
    fn has_figures_of(&self, other: &Self) -> bool {
        let figures = |it: &Variant| serde_json::to_string(&(&it.digest, &it.error)).ok();
        self.variants().map(figures).eq(other.variants().map(figures))
    }

    /// The report in UTF-8, in the format of this name or file extension.
    fn render<'py>(
        &self,
        py: Python<'py>,
        format: &str,
        verbose: bool,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let (style, report) = (style(format)?, self.0.clone());
        let text = worker::run(py, move |_| {
            let (mut report, mut text) = (Arc::unwrap_or_clone(report), Vec::new());
            if report.environment.is_empty() {
                report.environment = audit::environment();
            }
            report.write(style, verbose, &mut text).about("the report")?;
            Ok(text)
        })?;
        // Unlike `new`, this raises MemoryError.
        PyBytes::new_with(py, text.len(), |out| {
            out.copy_from_slice(&text);
            Ok(())
        })
    }
}

fn style(name: &str) -> Result<Style> {
    Style::from_str(name, true).map_err(|_| {
        let known: Vec<_> =
            Style::value_variants().iter().flat_map(Style::to_possible_value).collect();
        Error::unknown("report format", name, known.iter().map(|value| value.get_name()))
    })
}

/// Rewrites advice such as `--round-inputs tf32` as `round_inputs="tf32"`.
fn flags_as_keywords(advice: &str) -> String {
    const FLAGS: [&str; 4] = ["--dtype", "--output", "--accumulate", "--round-inputs"];
    fn bare(word: &str) -> (&str, &str) {
        word.split_at(word.trim_end_matches(['.', ',', ';']).len())
    }
    let (mut words, mut rewritten) = (advice.split(' ').peekable(), Vec::new());
    while let Some(word) = words.next() {
        let (flag, mark) = bare(word);
        if !FLAGS.contains(&flag) {
            rewritten.push(word.into());
            continue;
        }
        let keyword = flag[2..].replace('-', "_");
        let value = words.next_if(|next| mark.is_empty() && bare(next).0.parse::<Format>().is_ok());
        rewritten.push(match value.map(bare) {
            Some((format, mark)) => format!("{keyword}=\"{format}\"{mark}"),
            None => format!("{keyword}={mark}"),
        });
    }
    rewritten.join(" ")
}
