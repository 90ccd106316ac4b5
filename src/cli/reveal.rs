//! `fpaudit reveal` and `fpaudit invariance`, which put questions to one backend.

use std::path::Path;

use crate::audit::reveal::{Problem, reveal};
use crate::audit::{self, invariance};
use crate::error::Result;
use crate::files::Guard;
use crate::number::Format;
use crate::report::Report;
use crate::scenario::{Assignment, CaseSpec, Sweep, VariantSpec};

use super::mistakes;
use super::output::{ExitOutcome, OutputArgs, progress};

/// A backend, and the size of the problem to give it.
#[derive(clap::Args)]
struct RevealedBackend {
    /// The backend to ask, such as numpy, torch or blas
    #[arg(long, value_name = "B", requires = "shape")]
    backend: Option<String>,
    /// M,K,N with K terms in each result; for dot, K; for sum, K or M,K too
    #[arg(long, value_name = "M,K,N", value_parser = lengths, requires = "backend")]
    shape: Vec<Lengths>,
    /// The format to compute in
    #[arg(long, value_name = "T", default_value = "f32", requires = "backend")]
    dtype: Format,
    /// A variant key, as in a scenario: threads=1, device=cuda, layout.b=column-major
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Assignment>,
}

/// An alias, since the parser takes a `Vec` for a flag that is repeated.
type Lengths = Vec<usize>;

fn lengths(text: &str) -> std::result::Result<Lengths, &'static str> {
    let lengths = text.split([',', 'x']).map(|length| length.trim().parse().ok());
    lengths.collect::<Option<_>>().ok_or("write whole numbers with commas, as in 64,500,48")
}

impl RevealedBackend {
    /// A guard over the programs and libraries that `--set` may name.
    fn guard(&self) -> Guard {
        let mut guard = Guard::default();
        for Assignment { value, .. } in &self.set {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            values.iter().filter_map(toml::Value::as_str).for_each(|it| guard.protect_file(it));
        }
        guard
    }

    fn read(&self, op: &str) -> Result<(Problem, VariantSpec)> {
        let backend = self.backend.as_deref().unwrap_or_default();
        let mut keys = toml::Table::from_iter([("backend".into(), backend.into())]);
        for Assignment { key, value, .. } in self.set.iter().cloned() {
            match key.split_once('.') {
                None if key == "backend" || key == "dtype" => crate::bail!("give {key} as --{key}"),
                None => _ = keys.insert(key, value),
                Some((outer, inner)) => {
                    match keys.entry(outer).or_insert(toml::Table::new().into()) {
                        toml::Value::Table(table) => _ = table.insert(inner.into(), value),
                        _ => crate::bail!("--set gives both {outer} and {key}"),
                    }
                }
            }
        }
        Ok((
            Problem::new(op, &self.shape.concat(), self.dtype)?,
            VariantSpec::new(backend, keys, Path::new(""))?,
        ))
    }
}

/// Find out how a library really computes a sum, a dot product or a matrix product
#[derive(clap::Args)]
#[command(
    mut_arg("backend", |arg| arg.required(true)),
    mut_arg("shape", |arg| arg.required(true)),
    after_help = "Examples:
  fpaudit reveal sum --backend ndarray --shape 100
  fpaudit reveal matmul --backend numpy --shape 700,500,600 --set threads=1"
)]
pub struct RevealArgs {
    /// matmul, sum or dot
    op: String,
    #[command(flatten)]
    subject: RevealedBackend,
}

impl RevealArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let (problem, variant) = self.subject.read(&self.op)?;
        output.report(self.subject.guard(), || {
            let _spinner = progress(1).with_message("probing");
            let (case, seen) = reveal(&problem, variant)?;
            Ok(Report::new(audit::environment().into_iter().chain(seen).collect(), vec![case]))
        })
    }
}

/// Check whether a row's result changes with batch size, thread count or layout
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fpaudit invariance matmul --backend torch --shape 64,512,256\n  \
                        fpaudit invariance my-scenario.toml"
)]
pub struct InvarianceArgs {
    /// With --backend: matmul, sum or dot. Without: a scenario, whose every variant is checked
    #[arg(value_name = "OP|SCENARIO")]
    what: String,
    #[command(flatten)]
    subject: RevealedBackend,
    /// Let the scenario run the commands, libraries and interpreters that it names
    #[arg(long)]
    allow_exec: bool,
}

impl InvarianceArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let mut guard = self.subject.guard();
        let cases = self.cases(&mut guard)?;
        output.report(guard, || {
            let (mut environment, mut checked) = (audit::environment(), Vec::new());
            for case in progress(cases.len()).wrap_iter(cases.iter()) {
                let (case, seen) = invariance::check(case)?;
                environment.extend(seen);
                checked.push(case);
            }
            Ok(Report::new(environment, checked))
        })
    }

    fn cases(&self, guard: &mut Guard) -> Result<Vec<CaseSpec>> {
        if self.subject.backend.is_some() {
            let (problem, variant) = self.subject.read(&self.what)?;
            return Ok(vec![problem.case("invariance", variant)?]);
        }
        let mut cases = Vec::new();
        for scenario in mistakes::scenarios(&self.what)? {
            let sweep = Sweep::new(scenario, &self.subject.set)?;
            sweep.protect_inputs(guard);
            for index in 0..sweep.count() {
                cases.push(sweep.case(index)?);
            }
        }
        if !self.allow_exec {
            cases.iter().try_for_each(CaseSpec::refuse_execution)?;
        }
        Ok(cases)
    }
}
