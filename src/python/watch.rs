//! The ledger behind `fpaudit.watch`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::audit::watch::{Claim, Ledger};
use crate::backend::Environment;
use crate::report::watch::{CallSite, Unjudged};

use super::arrays::Lent;
use super::options::Options;
use super::report::Findings;
use super::{call, lend_inputs, operation, worker};

/// A call's module, its source line, and whether it belongs to their backward.
type WatchedSite = (Option<String>, Option<String>, bool);
/// An output's position, its expression and that one's inputs, the output, and the declared formats.
type WatchedOutput<'py> = (usize, String, Bound<'py, PyDict>, Bound<'py, PyAny>, Options);

fn site(operator: String, (module, source, backward): WatchedSite) -> CallSite {
    CallSite { operator, module, source, backward }
}

/// Autograd calls from a thread for each device, so the ledger is locked.
#[pyclass(frozen, name = "Ledger", module = "fpaudit._native")]
pub struct SharedLedger(Arc<Mutex<Ledger>>);

impl SharedLedger {
    /// Works on the ledger, on the worker threads.
    fn with<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(MutexGuard<Ledger>) -> T + Send + 'static,
    ) -> PyResult<T> {
        let ledger = self.0.clone();
        worker::run(py, move |_| Ok(work(ledger.lock().unwrap_or_else(PoisonError::into_inner))))
    }
}

#[pymethods]
impl SharedLedger {
    #[new]
    fn new(save: Option<PathBuf>) -> PyResult<Self> {
        Ok(Self(Arc::new(Mutex::new(Ledger::new(save)?))))
    }

    /// Judges the outputs of one call.
    fn judge(
        &self,
        py: Python,
        operator: String,
        place: WatchedSite,
        checks: Vec<WatchedOutput>,
    ) -> PyResult<()> {
        let lend = |(position, text, inputs, result, options): WatchedOutput| {
            Ok((position, text, lend_inputs(&inputs)?, Lent::of(&result)?, options))
        };
        let lent = checks.into_iter().map(lend).collect::<PyResult<Vec<_>>>()?;
        self.with(py, move |mut ledger| {
            let claims = lent.into_iter().map(|(position, text, inputs, result, options)| {
                let op = operation(&text, Options(toml::Table::new()))?;
                let call = call(op, inputs, options.parse()?)?;
                Ok(Claim { position, text, call, result: result.tensor()? })
            });
            ledger.judge(site(operator, place), claims.collect());
        })
    }

    /// Counts a call that cannot be judged.
    fn skip(
        &self,
        py: Python,
        operator: String,
        place: WatchedSite,
        reason: String,
    ) -> PyResult<()> {
        self.with(py, move |mut ledger| ledger.skip(site(operator, place), reason))
    }

    /// Lists work that the dispatcher never saw.
    fn unseen(
        &self,
        py: Python,
        name: String,
        place: WatchedSite,
        reason: String,
        calls: u64,
    ) -> PyResult<()> {
        self.with(py, move |mut it| it.list(Unjudged { site: site(name, place), reason, calls }))
    }

    /// Notes a call that made a NaN or an infinity.
    fn non_finite(
        &self,
        py: Python,
        operator: String,
        place: WatchedSite,
        nan: bool,
        finite_inputs: bool,
    ) -> PyResult<()> {
        self.with(py, move |mut it| it.note_non_finite(site(operator, place), nan, finite_inputs))
    }

    /// The report so far, with `facts` added to its environment.
    fn findings(&self, py: Python, facts: Vec<(String, String)>) -> PyResult<Findings> {
        self.with(py, move |ledger| {
            let environment: Environment =
                crate::audit::environment().into_iter().chain(facts).collect();
            ledger.report(environment).into()
        })
    }
}
