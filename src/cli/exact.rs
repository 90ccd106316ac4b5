//! `fpaudit exact`.

use std::path::PathBuf;

use crate::error::Result;
use crate::files;
use crate::number::Format;
use crate::report::text::number;

use super::operation::OperationArgs;
use super::output::{ExitOutcome, claim, progress, warn};

/// Write the correctly rounded result of an operation, for use as a golden file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fpaudit exact matmul a.npy b.npy -o golden.npy")]
pub struct ExactArgs {
    /// The file to write: .npy, .npz or .safetensors. Beside an .npy, indices go in OUT.indices.npy
    #[arg(short, long, value_name = "OUT")]
    out: PathBuf,
    #[command(flatten)]
    operation: OperationArgs,
}

impl ExactArgs {
    pub fn execute(self) -> Result<ExitOutcome> {
        let mut guard = self.operation.guard();
        claim(&mut guard, "-o", &self.out)?;
        let (op, inputs) = self.operation.load()?;
        self.operation.reading.refuse_unapplied()?;
        inputs.check_integers()?;
        let declared = self.operation.dtype.unwrap_or_else(|| inputs.widest_format());
        let format = self.operation.output.unwrap_or(op.output_format(declared));
        let outputs = op.outputs(&inputs)?;
        let is_archive = self.out.extension().is_some_and(|extension| extension != "npy");
        let beside = self.out.with_extension("indices.npy");
        if !is_archive && outputs.len() > 1 {
            claim(&mut guard, "-o", &beside)?;
        }
        let spinner = progress(1).with_message("computing the exact result");
        let references = op.exact(&inputs.in_formats(self.operation.dtype, Format::F64), format)?;
        drop(spinner);

        files::check_unchanged()?;
        if is_archive && outputs.len() > 1 {
            let named = outputs
                .iter()
                .zip(&references)
                .map(|(output, reference)| (output.name, reference.rounded.clone()));
            files::write_all(&self.out, &named.collect::<Vec<_>>())?;
        } else {
            files::write(&self.out, &references[0].rounded)?;
            if let Some(indices) = references.get(1) {
                files::write(beside, &indices.rounded)?;
            }
        }
        if let Some(bound) = references[0].bound() {
            warn(&format!(
                "note: the result is accurate to {} ULP before its final rounding (where an \
                 element cancels, ULPs of its row's largest); it is not proven correctly rounded",
                number(bound)
            ));
        }
        Ok(ExitOutcome::Passed)
    }
}
