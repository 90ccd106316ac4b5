//! Runs one variant: once, or again and again for timing and for run-to-run spread.

use crate::backend::{BackendRun, Environment, Job, Producer};
use crate::diagnose::Origin;
use crate::error::Result;
use crate::measure;
use crate::number::{Format, Real};
use crate::op::{Inputs, Work};
use crate::recipe::Recipe;
use crate::report::{Repeats, Timing};
use crate::scenario::{CaseSpec, VariantSpec};
use crate::tensor::Tensor;

/// A variant with its inputs rounded and laid out.
pub struct PreparedVariant<'a> {
    /// The case that it belongs to.
    pub case: &'a CaseSpec,
    /// The variant.
    pub variant: &'a VariantSpec,
    /// What it computes on.
    pub inputs: Inputs,
    /// The format that it computes in.
    pub declared: Format,
    /// The arithmetic that it declares, with `output` always set.
    pub standard: Recipe,
}

/// What running a variant gave.
pub struct Executed {
    /// The outputs of each run that gave different bits, the first run's first.
    pub results: Vec<Vec<Tensor>>,
    pub timing: Option<Timing>,
    pub repeats: Option<Repeats>,
    pub environment: Environment,
}

/// The seconds that one run took.
struct Clock {
    compute: Option<f64>,
    upload: Option<f64>,
    download: Option<f64>,
}

impl Clock {
    fn of(run: &BackendRun) -> Self {
        let (upload, download) = run.transfers.unzip();
        Self { compute: run.seconds, upload, download }
    }
}

impl<'a> PreparedVariant<'a> {
    /// `round(dtype, output)` gives the case's inputs in those formats.
    pub fn new(
        case: &'a CaseSpec,
        variant: &'a VariantSpec,
        drawn: &Inputs,
        round: impl FnOnce(Option<Format>, Format) -> Inputs,
    ) -> Self {
        let declared = case.declared(variant, drawn);
        let standard = variant.backend.standard(declared);
        let output = standard.output.unwrap_or(case.op.output_format(declared));
        let mut inputs = round(variant.options.dtype.or(case.dtype), output);
        if variant.backend.producer() != Producer::File {
            // A backend's time must not include converting its inputs.
            inputs = inputs.map(|_, input| input.to_held());
        }
        let inputs = variant.options.layout.apply(&inputs);
        Self {
            case,
            variant,
            inputs,
            declared,
            standard: Recipe { output: Some(output), ..standard },
        }
    }

    /// The format that its result should have.
    pub fn output(&self) -> Format {
        self.standard.output.unwrap_or(self.declared)
    }

    /// What is known of how it computes.
    pub fn origin(&self) -> Origin<'a> {
        match self.variant.backend.recipe() {
            Some(recipe) if self.variant.backend.producer() == Producer::Emulator => {
                Origin::Executed(recipe)
            }
            Some(recipe) => Origin::Intended(recipe),
            None => Origin::Unknown,
        }
    }

    /// Runs it once, and checks the shapes of what came back.
    pub fn run(&self) -> Result<BackendRun> {
        let (op, layouts) = (&self.case.op, &self.variant.options.layout);
        let run = self.variant.backend.run(Job {
            op,
            inputs: &self.inputs,
            declared: self.declared,
            layouts,
        })?;
        for (result, expected) in run.outputs.iter().zip(op.outputs(&self.inputs)?) {
            if !expected.admits(result) {
                let [found, due] = expected.mismatch(result);
                crate::bail!("it gave the shape {found}, not {due}");
            }
        }
        Ok(run)
    }

    /// Runs it as often as timing and `repeat` ask.
    pub(super) fn execute(&self) -> Result<Executed> {
        /// Each result that is kept is diagnosed, so keep only enough to tell reordering from a race.
        const KEPT: usize = 8;
        let repeat = self.variant.options.repeat.map(|repeat| usize::from(repeat.get()));
        let first = self.run()?;
        let mut clocks = vec![Clock::of(&first)];
        let mut results = vec![first.outputs];
        let mut repeats =
            repeat.map(|runs| Repeats { runs, distinct: 1, spread: Real(0.0), differing: 0 });
        let mut digests: Vec<_> = repeat.map(|_| digest(&results[0])).into_iter().collect();
        for index in 1..repeat.unwrap_or(1).max(self.case.time + 1) {
            let run = self.run()?;
            clocks.push(Clock::of(&run));
            let Some(repeats) = repeats.as_mut().filter(|repeats| index < repeats.runs) else {
                continue;
            };
            let digest = digest(&run.outputs);
            if !digests.contains(&digest) {
                digests.push(digest);
                let diff = measure::diff(&run.outputs[0], &results[0][0]);
                repeats.distinct = digests.len();
                repeats.spread = Real(repeats.spread.0.max(diff.max_abs.0));
                repeats.differing = repeats.differing.max(diff.differing);
                results.extend((results.len() < KEPT).then_some(run.outputs));
            }
        }
        let timing = self.timing(&clocks, first.place, &results[0]);
        Ok(Executed { results, timing, repeats, environment: first.environment })
    }

    fn timing(&self, clocks: &[Clock], place: String, outputs: &[Tensor]) -> Option<Timing> {
        let warmed_up = clocks.len() > 1;
        let clocks = &clocks[usize::from(warmed_up)..];
        let sorted = |pick: fn(&Clock) -> Option<f64>| {
            let mut times: Vec<f64> = clocks.iter().map(pick).collect::<Option<_>>()?;
            times.sort_by(f64::total_cmp);
            Some(times)
        };
        let median =
            |times: &[f64]| f64::midpoint(times[(times.len() - 1) / 2], times[times.len() / 2]);
        let times = sorted(|clock| clock.compute)?;
        let upload = sorted(|clock| clock.upload).as_deref().map(median);
        let download = sorted(|clock| clock.download).as_deref().map(median);
        let rate = |amount: f64| Some(Real(amount / median(&times) / 1e9));
        let bytes = || {
            self.inputs
                .numbers()
                .chain(outputs)
                .map(|tensor| tensor.stored() as f64 * tensor.dtype().bytes() as f64)
                .sum()
        };
        let (gflops, gb_per_second) = match self.case.op.work(&self.inputs) {
            Work::Flops(flops) => (rate(flops), None),
            Work::Memory => (None, rate(bytes())),
        };
        Some(Timing {
            place,
            runs: times.len(),
            warmed_up,
            median_seconds: Real(median(&times)),
            spread_seconds: Real(times[times.len() - 1] - times[0]),
            gflops,
            gb_per_second,
            upload_seconds: upload.map(Real),
            download_seconds: download.map(Real),
            transfers_dominate: upload.unwrap_or(0.0) + download.unwrap_or(0.0) > median(&times),
        })
    }
}

/// A hash of the bits of all of a result's outputs.
pub fn digest(outputs: &[Tensor]) -> String {
    outputs.iter().map(measure::digest).collect::<Vec<_>>().join("+")
}
