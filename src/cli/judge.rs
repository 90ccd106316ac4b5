//! `fpaudit judge`.

use std::path::Path;

use clap::ArgMatches;

use crate::audit::{self, Settings};
use crate::backend::file::{File, LastRounding};
use crate::diagnose::Verdict;
use crate::error::{Error, Result};
use crate::number::Format;
use crate::op::InputTreatment;
use crate::report::Report;
use crate::scenario::{CaseSpec, VariantSpec};
use crate::{error, files};

use super::mistakes;
use super::operation::OperationArgs;
use super::output::{ExitOutcome, OutputArgs, progress};

/// Audit results computed elsewhere against the exact answer for their inputs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fpaudit judge matmul a.npy b.npy --result cpu.npy --result gpu.pt
  fpaudit judge softmax dump.safetensors:x --axis -1 --result dump.safetensors:y
  fpaudit judge 'silu(g) * u' g=gate.npy u=up.npy --result y.npy")]
pub struct JudgeArgs {
    /// A result to judge, FILE or FILE:NAME; give several to see which is nearer
    #[arg(long, short, value_name = "R", required = true)]
    result: Vec<String>,
    #[command(flatten)]
    operation: OperationArgs,
    /// The format that sums were meant to accumulate in, if not f32 (f64 for f64)
    #[arg(long, value_name = "T")]
    accumulate: Option<Format>,
    /// The format that operands were meant to be rounded to, such as tf32; or the scheme that
    /// quantises a product's factors, such as mxfp4, or one for each, such as q8_0,q4_0
    #[arg(long, value_name = "T")]
    round_inputs: Option<InputTreatment>,
    /// How the result was meant to be rounded to its format
    #[arg(long, value_name = "HOW")]
    rounding: Option<LastRounding>,
    /// Pass with these verdicts and no others
    #[arg(long, value_name = "VERDICT", value_delimiter = ',')]
    expect: Option<Vec<Verdict>>,
    /// The results are repeated runs of one program: tell reordering from a race
    #[arg(long)]
    repeats: bool,
    /// Follow one element of the result step by step
    #[arg(long, value_name = "I,J", value_delimiter = ',')]
    trace: Option<Vec<usize>>,
}

impl JudgeArgs {
    pub fn execute(self, output: &OutputArgs, matches: &ArgMatches) -> Result<ExitOutcome> {
        self.refuse_bare_result(matches)?;
        let mut guard = self.operation.guard();
        self.result.iter().for_each(|result| guard.protect_tensors(result));
        output.report(guard, || self.report())
    }

    /// In `matmul a b --result x y`, y would pass for the input c, and x would be called wrong.
    fn refuse_bare_result(&self, matches: &ArgMatches) -> Result<()> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let inputs = || positions("inputs").zip(&self.operation.inputs);
        let kind = mistakes::operation(&self.operation.op)?;
        let needed = kind.inputs.iter().filter(|input| !input.optional).count();
        let first_result = positions("result").min();
        let is_complete = inputs().filter(|(at, _)| Some(*at) < first_result).count() >= needed;
        let is_named =
            |file: &str| kind.inputs.iter().any(|it| file.starts_with(&format!("{}=", it.name)));
        let follows_result = |at: usize| positions("result").any(|result| result + 1 == at);
        match inputs().find(|(at, file)| is_complete && follows_result(*at) && !is_named(file)) {
            Some((_, file)) => Err(error!("`{file}` could be another result or another input")
                .help("give each result its own --result, and the inputs before them all")),
            None => Ok(()),
        }
    }

    fn report(&self) -> Result<Report> {
        let (op, inputs) = self.operation.load()?;
        let (op, round_inputs) = op.treated(self.round_inputs.as_ref())?;
        let by_axis = self.operation.shapes_by_axis(&op, &inputs);
        let mut case = CaseSpec::over(op.kind.label(), op.clone(), self.operation.dtype, inputs);
        for (name, file) in self.names(&case).into_iter().zip(&self.result) {
            let (output, reading) = (self.operation.output, self.operation.reading.clone());
            let file = File {
                file: file.clone(),
                output,
                accumulate: self.accumulate,
                round_inputs,
                rounding: self.rounding,
                partials: None,
                reading,
            };
            case.variants.push(VariantSpec::of_result(name, file, self.expect.clone()));
        }
        case.check()?;
        let _spinner = progress(1).with_message("judging");
        let settings = Settings {
            maps: true,
            repeats: self.repeats,
            trace: self.trace.clone(),
            ..Settings::default()
        };
        let (audited, _) = audit::audit(&case, &settings)?;
        if audited.ran().next().is_none() {
            let reason = audited.variants[0].reason.as_deref().unwrap_or_default();
            let help = by_axis.filter(|_| reason.contains("shape mismatch"));
            return Err(Error { help, ..Error::new(reason) });
        }
        if audited.ran().count() == audited.variants.len() {
            self.operation.reading.refuse_unapplied()?;
        }
        Ok(Report::new(audit::environment(), vec![audited]))
    }

    /// Each result's tensor name or file stem; or, where those clash, its whole address.
    fn names(&self, case: &CaseSpec) -> Vec<String> {
        let short = |address: &String| match files::split(address) {
            (_, Some(name)) => name.into(),
            (file, None) => {
                Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned()
            }
        };
        let shorts: Vec<String> = self.result.iter().map(short).collect();
        let mut names = Vec::new();
        for (short, address) in shorts.iter().zip(&self.result) {
            let is_taken = VariantSpec::is_reserved(short, &case.op)
                || shorts.iter().filter(|other| *other == short).count() > 1;
            let name = if is_taken { address } else { short };
            let is_free = !names.contains(name) && !VariantSpec::is_reserved(name, &case.op);
            names.push(if is_free {
                name.clone()
            } else {
                format!("{name} ({})", names.len() + 1)
            });
        }
        names
    }
}
