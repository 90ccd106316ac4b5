//! Whether a row's result changes with the batch size, the thread count or the layout.

use std::num::NonZeroU16;

use crate::backend::{Backend, Environment, Job, Layout, Layouts, Producer};
use crate::error::{Context, Result};
use crate::measure;
use crate::number::Real;
use crate::op::{Inputs, Role};
use crate::report::text::{count, number};
use crate::report::{self, Invariance, Setting, Status};
use crate::scenario::CaseSpec;
use crate::tensor::Tensor;

use super::{PreparedVariant, Settings};

const THREADS: [u16; 5] = [1, 2, 3, 4, 8];

/// Audits a case, then reruns each variant with one thing changed at a time. Any change in its
/// bits is a finding.
pub fn check(case: &CaseSpec) -> Result<(report::Case, Environment)> {
    let (mut report, environment) = super::audit(case, &Settings::default())?;
    let (drawn, mut answers) = (case.draw(), Vec::new());
    for (variant, reported) in case.variants.iter().zip(&mut report.variants) {
        let name = &variant.name;
        if reported.status != Status::Ran {
            continue;
        } else if variant.backend.producer() == Producer::File {
            answers.push(format!("{name} was computed elsewhere, so it cannot be rerun."));
            continue;
        }
        let prepared = PreparedVariant::new(case, variant, &drawn, |dtype, output| {
            drawn.in_formats(dtype, output)
        });
        let checker = Checker { baseline: prepared.run()?.outputs, prepared };
        reported.invariance = checker.all().map_err(|error| error.about(name))?;
        let mut changing = Vec::new();
        for check in &reported.invariance {
            let changes = check.settings.iter().any(|setting| setting.differing > 0);
            changing.extend(changes.then_some(check.factor.as_str()));
            if changes { &mut report.findings } else { &mut report.notes }
                .push(sentence(name, check));
        }
        answers.push(match changing.is_empty() {
            true => format!("{name} gives the same bits under every change tried."),
            false => format!("{name} changes with {}.", report::text::list(&changing)),
        });
    }
    report.passed &= report.findings.is_empty();
    answers.push(format!("Against the exact result: {}", report.summary));
    report.summary = answers.join(" ");
    Ok((report, environment))
}

fn sentence(name: &str, Invariance { factor, settings, skipped }: &Invariance) -> String {
    let named = |changed: bool| {
        let chosen = settings.iter().filter(|setting| (setting.differing > 0) == changed);
        chosen.map(|setting| setting.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let mut clauses = Vec::new();
    if let Some(first) = settings.iter().find(|setting| setting.differing > 0) {
        let Setting { name, differing, count, max_abs } = first;
        let size = number(max_abs.0);
        clauses.push(format!(
            "other bits at {} (at {name}: {differing}/{count}, up to {size} apart)",
            named(true)
        ));
    }
    clauses.extend(
        Some(named(false))
            .filter(|same| !same.is_empty())
            .map(|same| format!("the same bits at {same}")),
    );
    clauses.extend(skipped.clone());
    format!("{name}, {factor}: {}.", clauses.join("; "))
}

struct Checker<'a> {
    prepared: PreparedVariant<'a>,
    baseline: Vec<Tensor>,
}

/// The first `rows` of a tensor along its first axis, unless it has no more than those.
fn leading(tensor: &Tensor, rows: usize) -> Tensor {
    match tensor.shape().first() {
        Some(&length) if length > rows => tensor.sliced(0, 0..rows),
        _ => tensor.clone(),
    }
}

impl Checker<'_> {
    fn all(&self) -> Result<Vec<Invariance>> {
        let outcome = |factor: &str, runs: Vec<Result<Setting>>, why_none: &str| Invariance {
            factor: factor.into(),
            skipped: match runs.iter().find_map(|run| run.as_ref().err()) {
                Some(error) => Some(format!("not checked at {}", error.message)),
                None => runs.is_empty().then(|| format!("not checked, since {why_none}")),
            },
            settings: runs.into_iter().flatten().collect(),
        };
        let again = |number| {
            self.prepared.run().map(|run| self.setting(format!("run {number}"), &run.outputs))
        };
        let repeated = outcome("repetition", vec![Ok(again(2)?), Ok(again(3)?)], "");
        // A result that varies by itself would seem to depend on everything.
        if repeated.settings.iter().any(|setting| setting.differing > 0) {
            return Ok(vec![repeated]);
        }
        Ok(vec![
            repeated,
            outcome(
                "batch size",
                self.batches()?,
                "the first axis is not a batch of independent results",
            ),
            outcome("thread count", self.threads()?, "it has no `threads` option here"),
            outcome("layout", self.layouts(), "it takes these inputs in no other dense layout"),
        ])
    }

    /// Compares outputs with as many rows of the baseline.
    fn setting(&self, name: String, outputs: &[Tensor]) -> Setting {
        let mut setting = Setting { name, count: 0, differing: 0, max_abs: Real(0.0) };
        for (output, baseline) in outputs.iter().zip(&self.baseline) {
            let diff = measure::diff(
                output,
                &leading(baseline, output.shape().first().map_or(0, |rows| *rows)),
            );
            setting.count += diff.count;
            setting.differing += diff.differing + diff.zero_sign_mismatches;
            setting.max_abs.0 = setting.max_abs.0.max(diff.max_abs.0);
        }
        setting
    }

    fn run(
        &self,
        name: String,
        backend: &dyn Backend,
        inputs: &Inputs,
        layouts: &Layouts,
    ) -> Result<Setting> {
        let (op, declared) = (&self.prepared.case.op, self.prepared.declared);
        let outputs = backend
            .run(Job { op, inputs, declared, layouts })
            .map_err(|error| error.about(&name))?
            .outputs;
        if outputs
            .iter()
            .zip(op.outputs(inputs)?)
            .any(|(output, expected)| output.shape() != expected.shape)
        {
            crate::bail!("{name}: its result has the wrong shape");
        }
        Ok(self.setting(name, &outputs))
    }

    /// The inputs with the first `rows` of those whose bit is set in `batched`.
    fn batch(&self, batched: u32, rows: usize) -> Inputs {
        let mut inputs = self.prepared.inputs.clone();
        for (_, (_, tensor)) in
            inputs.0.iter_mut().enumerate().filter(|(at, _)| batched >> at & 1 == 1)
        {
            let part = leading(tensor, rows);
            *tensor = if part.is_column_major() { Layout::ColumnMajor.apply(&part) } else { part };
        }
        inputs
    }

    /// The exact answer tells which inputs hold the batch: cut to one row, they give its first row.
    fn batches(&self) -> Result<Vec<Result<Setting>>> {
        let PreparedVariant { case, variant, inputs, .. } = &self.prepared;
        let Some(&rows @ 2..) = self.baseline[0].shape().first() else { return Ok(Vec::new()) };
        let exact = |inputs: &Inputs| {
            let references =
                case.op.outputs(inputs).and_then(|_| case.op.exact(inputs, self.prepared.output()));
            references.map(|mut references| references.swap_remove(0).rounded)
        };
        let first = leading(&exact(inputs)?, 1);
        let gives_first = |batched: &u32| {
            let same = |row: Tensor| {
                row.shape() == first.shape() && measure::diff(&row, &first).differing == 0
            };
            exact(&self.batch(*batched, 1)).is_ok_and(same)
        };
        let Some(batched) = (1..1 << inputs.0.len()).find(gives_first) else {
            return Ok(Vec::new());
        };
        let sizes = [1, 2, 3].into_iter().chain((2..usize::BITS).map(|power| 1 << power));
        let run = |size: usize| {
            self.run(
                size.to_string(),
                &*variant.backend,
                &self.batch(batched, size),
                &variant.options.layout,
            )
        };
        Ok(sizes.take_while(|&size| size < rows).map(run).collect())
    }

    fn threads(&self) -> Result<Vec<Result<Setting>>> {
        let PreparedVariant { variant, inputs, .. } = &self.prepared;
        let mut settings = Vec::new();
        for threads in THREADS.into_iter().filter_map(NonZeroU16::new) {
            let run = |backend| {
                self.run(
                    count(threads.get().into(), "thread"),
                    backend,
                    inputs,
                    &variant.options.layout,
                )
            };
            if variant.backend.producer() == Producer::Emulator {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.get().into());
                settings.push(pool.build().about("threads")?.install(|| run(&*variant.backend)));
            } else if let Some(backend) = variant.backend.on_threads(threads) {
                settings.push(run(&*backend));
            }
        }
        Ok(settings)
    }

    /// Each dense operand in turn, stored the other way round.
    fn layouts(&self) -> Vec<Result<Setting>> {
        let PreparedVariant { case, variant, inputs, declared, .. } = &self.prepared;
        let asked = |name: &str| variant.options.layout.of(name);
        let mut settings = Vec::new();
        for (input, tensor) in inputs.0.iter().filter(|(input, _)| input.role == Role::Operand) {
            if tensor.sparse().is_some()
                || !matches!(tensor.shape(), [.., 2..=usize::MAX, 2..=usize::MAX])
            {
                continue;
            }
            let (layout, words) = match tensor.is_column_major() {
                true => (Layout::RowMajor, "row-major"),
                false => (Layout::ColumnMajor, "column-major"),
            };
            let operands = inputs.0.iter().filter(|(other, _)| other.role == Role::Operand);
            let kept =
                operands.filter_map(|(other, _)| Some((other.name.to_owned(), asked(other.name)?)));
            let layouts = Layouts::Each(kept.chain([(input.name.to_owned(), layout)]).collect());
            if variant.backend.check(&case.op, *declared, &layouts).is_ok() {
                let name = format!("{} {words}", input.name);
                settings.push(self.run(name, &*variant.backend, &layouts.apply(inputs), &layouts));
            }
        }
        settings
    }
}
