//! `fpaudit judge`.

use std::path::Path;

use crate::audit::{self, Settings};
use crate::backend::file::File;
use crate::diagnose::Verdict;
use crate::error::Result;
use crate::number::Format;
use crate::recipe::InputRounding;
use crate::report::Report;
use crate::scenario::{Case, Variant};
use crate::{error, files};

use super::operation::Operation;
use super::output::{Outcome, Output, progress};

/// Audit results computed elsewhere against the exact answer for their inputs
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fpaudit judge matmul a.npy b.npy --result cpu.npy --result gpu.pt"
)]
pub struct Args {
    /// A result to judge, FILE or FILE:NAME; give several to see which is nearer
    #[arg(long, short, value_name = "R", required = true)]
    result: Vec<String>,
    #[command(flatten)]
    operation: Operation,
    /// The format that sums were meant to accumulate in, if not f32 (f64 for f64)
    #[arg(long, value_name = "T")]
    accumulate: Option<Format>,
    /// The format that operands were meant to be rounded to, such as tf32
    #[arg(long, value_name = "T")]
    round_inputs: Option<InputRounding>,
    /// Pass with these verdicts and no others
    #[arg(long, value_name = "VERDICT", value_delimiter = ',')]
    expect: Option<Vec<Verdict>>,
    /// Follow one element of the result step by step
    #[arg(long, value_name = "I,J", value_delimiter = ',')]
    trace: Option<Vec<usize>>,
}

impl Args {
    pub fn execute(self, output: &Output) -> Result<Outcome> {
        let (op, inputs) = self.operation.load()?;
        let mut case = Case::over(op.kind.name, op, self.operation.dtype, inputs);
        for (name, file) in self.names(&case).into_iter().zip(&self.result) {
            let (output, reading) = (self.operation.output, self.operation.reading.clone());
            let file = File {
                file: file.clone(),
                output,
                accumulate: self.accumulate,
                round_inputs: self.round_inputs,
                reading,
            };
            case.variants.push(Variant::of_result(name, file, self.expect.clone()));
        }
        case.check()?;
        let spinner = progress(1).with_message("judging");
        let (audited, _) = audit::audit(
            &case,
            &Settings { maps: true, trace: self.trace, ..Settings::default() },
        )?;
        drop(spinner);
        if audited.ran().next().is_none() {
            return Err(error!("{}", audited.variants[0].reason.as_deref().unwrap_or_default()));
        }
        output.report(&Report::new(audit::environment(), vec![audited]))
    }

    /// Each result's tensor name or file stem; or, where those clash, its whole address.
    fn names(&self, case: &Case) -> Vec<String> {
        let short = |address: &String| match files::split(address) {
            (_, Some(name)) => name.into(),
            (file, None) => {
                Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned()
            }
        };
        let shorts: Vec<String> = self.result.iter().map(short).collect();
        let mut names = Vec::new();
        for (short, address) in shorts.iter().zip(&self.result) {
            let is_taken = Variant::is_reserved(short, &case.op)
                || shorts.iter().filter(|other| *other == short).count() > 1;
            let name = if is_taken { address } else { short };
            let is_free = !names.contains(name) && !Variant::is_reserved(name, &case.op);
            names.push(if is_free {
                name.clone()
            } else {
                format!("{name} ({})", names.len() + 1)
            });
        }
        names
    }
}
