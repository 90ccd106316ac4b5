//! The search of `audit::fuzz`, over a kernel that `_fuzz.py` runs.

use std::sync::Arc;

use indexmap::IndexMap;
use pyo3::prelude::*;

use crate::audit::fuzz::{
    Content, Fault, FuzzOptions, FuzzTrial, InputPattern, Observation, Placed, Space, search,
};
use crate::error::{Error, Result};
use crate::tensor::Dtype;

use super::arrays::OwnedArray;
use super::options::Options;
use super::report::Findings;
use super::worker;

/// An input's storage, shape, strides and offset.
type Laid = (OwnedArray, Vec<usize>, Vec<usize>, usize);

/// Fuzzes a kernel whose inputs each have a name, a shape and a type. Gives the report, and the
/// inputs that fail.
///
/// `observe(inputs, other_inputs)` gives the name of what it saw, its detail, and each run's report.
/// `rerun` is a call that lacks only its last argument.
#[pyfunction]
pub fn fuzz(
    name: &str,
    inputs: Vec<(String, Vec<String>, String)>,
    sizes: Vec<(String, Vec<usize>)>,
    mut options: Options,
    rerun: &str,
    observe: &Bound<PyAny>,
) -> PyResult<(Findings, Option<Vec<Laid>>)> {
    let below: Option<String> = options.take("below")?;
    let pattern = |(name, shape, dtype): (String, Vec<String>, String)| {
        let content = match (dtype.parse()?, &below) {
            (Dtype::Float(format), _) => Content::Floats(format, None),
            (Dtype::Bool, _) => Content::Integers(Dtype::Bool, "2".parse()?),
            (dtype, Some(below)) => Content::Integers(dtype, below.parse()?),
            (dtype, None) => crate::bail!("{name} is {dtype}, so `below` must give its bound"),
        };
        let shape = shape.iter().map(|length| length.parse()).collect::<Result<_>>()?;
        Ok(InputPattern { name, shape, content })
    };
    let inputs = inputs.into_iter().map(pattern).collect::<Result<_>>()?;
    let options = FuzzOptions { sizes: IndexMap::from_iter(sizes), ..options.parse()? };
    let space = Arc::new(Space::new(inputs, &options)?);
    let draw = |trial: FuzzTrial| {
        let space = space.clone();
        worker::run(observe.py(), move |_| {
            let tensors = space.draw(&trial)?.into_iter().zip(&trial.layouts);
            let laid = tensors.map(|(tensor, layout)| {
                let Placed { storage, offset, strides } = layout.place(&tensor);
                (OwnedArray(storage), tensor.shape().to_vec(), strides, offset)
            });
            Ok(laid.collect::<Vec<Laid>>())
        })
    };
    let rerun = |trial: &FuzzTrial| format!("{rerun}, trial=\"{trial}\")");
    let (cases, failing) = search::<PyErr>(&space, name, rerun, |trial| {
        let seen = observe.call1((draw(trial.clone())?, draw(trial.decoy())?))?;
        let (kind, detail, runs): (String, String, Vec<PyRef<Findings>>) = seen.extract()?;
        Ok(match &*kind {
            "refused" => Observation::Refused(Error::new(detail)),
            "failed" => Observation::Misbehaved(Fault::Failed(detail)),
            "changed" => Observation::Misbehaved(Fault::ChangedInput(detail)),
            "outside" => Observation::Misbehaved(Fault::WroteOutside(detail)),
            "overwrote" => Observation::Misbehaved(Fault::OverwroteResult),
            _ => Observation::Judged {
                runs: runs.iter().map(|run| run.cases().to_vec()).collect(),
                is_stale: kind == "stale",
            },
        })
    })?;
    Ok((Findings::of(cases), failing.map(draw).transpose()?))
}
