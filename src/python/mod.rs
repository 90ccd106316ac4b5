//! `fpaudit._native`, the extension module behind the Python package in `fpaudit/`.

mod arrays;
mod fuzz;
mod options;
mod report;
mod watch;
mod worker;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::audit::compare::{ComparisonPlan, Criteria, ModuleTensor, StepAxis, compare_modules};
use crate::audit::{Call, Declaration, InputKey, Request, RunPlan, Settings};
use crate::error::{Error, Result};
use crate::files::{Entry, Listing};
use crate::measure::Tolerance;
use crate::number::{Format, Real};
use crate::op::{Op, OperationKind};
use crate::scenario::{Scenario, builtin};
use crate::tensor::Tensor;

use arrays::{Lent, OwnedArray};
use options::Options;
use report::Findings;

#[pymodule(name = "_native")]
mod module {
    #[pymodule_export]
    use super::watch::SharedLedger;
    #[pymodule_export]
    use super::{
        Findings, OwnedArray, accept, compare, compare_checkpoints, digest, exact, fuzz::fuzz,
        input_names, judge, main, run,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        PyValueError::new_err(error.to_string())
    }
}

/// The operation that `text` names, parsed once on each thread.
fn operation(text: &str, parameters: Options) -> Result<Op> {
    /// Far more than the distinct calls of a model, and a few megabytes at most.
    const KEPT: usize = 4096;
    thread_local! {
        static PARSED: RefCell<HashMap<String, Op>> = RefCell::default();
    }
    let key = format!("{:?}{text}", parameters.0);
    if let Some(op) = PARSED.with_borrow(|parsed| parsed.get(&key).cloned()) {
        return Ok(op);
    }
    let op = OperationKind::named(text)?.with(parameters.0).map_err(options::name_the_key)?;
    PARSED.with_borrow_mut(|parsed| {
        if parsed.len() == KEPT {
            parsed.clear();
        }
        parsed.insert(key, op.clone());
    });
    Ok(op)
}

/// Borrows the arrays of a dict whose keys are names or positions.
fn lend_inputs(inputs: &Bound<PyDict>) -> PyResult<Vec<(InputKey, Lent)>> {
    let lend = |(key, array): (Bound<PyAny>, Bound<PyAny>)| {
        let key = match key.extract() {
            Ok(name) => InputKey::Name(name),
            Err(_) => InputKey::Position(key.extract()?),
        };
        Ok((key, Lent::of(&array)?))
    };
    inputs.iter().map(lend).collect()
}

fn call(op: Op, inputs: Vec<(InputKey, Lent)>, declaration: Declaration) -> Result<Call> {
    let tensors = inputs.into_iter().map(|(key, lent)| Ok((key, lent.tensor()?)));
    Call::new(op, tensors.collect::<Result<_>>()?, declaration)
}

/// Judges a result, which is an array or a tuple of the operation's outputs.
#[pyfunction]
fn judge(
    py: Python,
    op: String,
    parameters: Options,
    inputs: &Bound<PyDict>,
    result: &Bound<PyAny>,
    mut options: Options,
) -> PyResult<Findings> {
    let (inputs, outputs) = (lend_inputs(inputs)?, Lent::each_of(result)?);
    let name: Option<String> = options.take("name")?;
    let names_cause = options.take("names_cause")?.unwrap_or(true);
    let settings = Settings { maps: true, names_cause, ..Settings::default() };
    worker::run(py, move |_| {
        let call = call(operation(&op, parameters)?, inputs, options.parse()?)?;
        let outputs = outputs.into_iter().map(Lent::tensor).collect::<Result<_>>()?;
        let mut case = call.judge(outputs, &settings)?;
        case.name = name.unwrap_or(case.name);
        Ok(Findings::of(vec![case]))
    })
}

/// Each correctly rounded output, and the bound in ULPs if its rounding is not proven.
#[pyfunction]
fn exact(
    py: Python,
    op: String,
    parameters: Options,
    inputs: &Bound<PyDict>,
    options: Options,
) -> PyResult<Vec<(OwnedArray, Option<f64>)>> {
    let inputs = lend_inputs(inputs)?;
    worker::run(py, move |_| {
        let references = call(operation(&op, parameters)?, inputs, options.parse()?)?.exact()?;
        Ok(references.into_iter().map(|it| (OwnedArray(it.rounded), it.bound)).collect())
    })
}

/// Fails unless an operation can take these inputs and options.
#[pyfunction]
fn accept(
    py: Python,
    op: String,
    parameters: Options,
    inputs: &Bound<PyDict>,
    mut options: Options,
) -> PyResult<()> {
    let inputs = lend_inputs(inputs)?;
    options.take::<String>("name")?;
    worker::run(py, move |_| call(operation(&op, parameters)?, inputs, options.parse()?).map(drop))
}

/// A hash of an array's type, shape and bits.
#[pyfunction]
fn digest(array: &Bound<PyAny>) -> PyResult<String> {
    let lent = Lent::of(array)?;
    worker::run(array.py(), move |_| Ok(crate::measure::digest(&lent.tensor()?)))
}

/// The names of an operation's inputs, in their order.
#[pyfunction]
fn input_names(py: Python, op: String) -> PyResult<Vec<String>> {
    worker::run(py, move |_| {
        Ok(OperationKind::named(&op)?.inputs.iter().map(|it| it.name.into()).collect())
    })
}

/// Compares two sets of named arrays, with any reference and then any sound runs after them.
#[pyfunction]
fn compare(py: Python, sides: Vec<Bound<PyDict>>, mut options: Options) -> PyResult<Findings> {
    let lend = |side: &Bound<PyDict>| -> PyResult<Vec<(String, Lent)>> {
        side.iter().map(|(name, array)| Ok((name.extract()?, Lent::of(&array)?))).collect()
    };
    let sides = sides.iter().map(lend).collect::<PyResult<Vec<_>>>()?;
    let dtype: Option<Format> = options.take("dtype")?;
    let runs: usize = options.take("sound")?.unwrap_or(0);
    let sound = (1..=runs).map(|run| format!("sound run {run}")).collect();
    let along = options.take("along")?.map(StepAxis::Position);
    let logits = options.take("logits")?.unwrap_or(false);
    let tolerance: Tolerance = options.parse()?;
    let mut limits = [tolerance.atol, tolerance.rtol, tolerance.max_ulp].into_iter().flatten();
    if limits.any(|Real(limit)| !(0.0..f64::INFINITY).contains(&limit)) {
        return Err(PyValueError::new_err("a tolerance is a finite number, zero or above"));
    }
    let tolerance = (tolerance != Tolerance::default()).then_some(tolerance);
    worker::run(py, move |caller| {
        let entry = |(name, lent): (String, Lent)| {
            lent.tensor().map(|tensor: Tensor| Entry::new(name, move || Ok(tensor.clone())))
        };
        let found = sides.into_iter().map(|side| side.into_iter().map(entry).collect());
        let found: Vec<Vec<Entry>> = found.collect::<Result<_>>()?;
        let names = &["left", "right", "reference"][..found.len() - runs];
        let found = found.into_iter().map(|entries| Listing { entries, ..Listing::default() });
        let criteria = Criteria { tolerance, dtype, sound, along, logits, ..Criteria::default() };
        let plan = ComparisonPlan::over(found.collect(), names, criteria)?;
        Ok(Findings::of(plan.run(|| caller.stop_if_gone())?.cases))
    })
}

/// A case for each module, from its name, a phrase and the runs of each tensor that it made.
#[pyfunction]
fn compare_checkpoints(
    py: Python,
    checkpoints: Vec<(String, String, Bound<PyAny>)>,
) -> PyResult<Findings> {
    let lend = |(module, role, runs)| Ok((module, role, Lent::each_of(&runs)?));
    let lent: Vec<(_, _, Vec<Lent>)> =
        checkpoints.into_iter().map(lend).collect::<PyResult<_>>()?;
    worker::run(py, move |_| {
        let checkpoint = |(module, role, runs): (_, _, Vec<Lent>)| {
            let runs = runs.into_iter().map(Lent::tensor).collect::<Result<_>>()?;
            Ok(ModuleTensor { module, role, runs })
        };
        let checkpoints = lent.into_iter().map(checkpoint).collect::<Result<Vec<_>>>()?;
        Ok(Findings::of(compare_modules(&checkpoints)?))
    })
}

/// Runs scenarios; with none, the built-ins.
#[pyfunction]
fn run(
    py: Python,
    scenarios: Vec<String>,
    assignments: Vec<String>,
    filters: Vec<String>,
    save: Option<PathBuf>,
    allow_exec: bool,
) -> PyResult<Findings> {
    worker::run(py, move |caller| {
        let mut found = if scenarios.is_empty() { builtin::all()? } else { Vec::new() };
        for scenario in &scenarios {
            found.extend(Scenario::find(scenario)?);
        }
        let assignments = assignments.iter().map(|text| text.parse()).collect::<Result<_>>()?;
        let settings = Settings { save, maps: true, ..Settings::default() };
        let request = Request { assignments, filters, allow_exec, settings, ..Request::default() };
        Ok(RunPlan::new(found, request)?.execute(Vec::new(), &|_| caller.stop_if_gone()).into())
    })
}

/// Is the `fpaudit` command, and gives its exit status.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    worker::exit_when_out_of_memory();
    if let Ok(interpreter) = py.import("sys").and_then(|sys| sys.getattr("executable")?.extract()) {
        crate::cli::HOST_PYTHON.get_or_init(|| interpreter);
    }
    py.detach(|| crate::cli::execute(arguments))
}
