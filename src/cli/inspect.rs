//! `fpaudit inspect`.

use std::ffi::OsString;

use crate::error::Result;
use crate::files::ReadOptions;
use crate::inspect::{Inspection, is_value};
use crate::number::Format;
use crate::report::table;

use super::output::{ExitOutcome, OutputArgs, warn};

/// Show the bits, class, neighbours and printed forms of numbers, or take a census of files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fpaudit inspect 0.1
  fpaudit inspect 2.52435e-29 -0x1.8p3 0x00007fce
  fpaudit inspect 0x3f80 --dtype bf16
  fpaudit inspect model.safetensors
  fpaudit inspect dump.bin --stored-as f32 --shape 2,5")]
pub struct InspectArgs {
    /// Numbers (0.1, 0x1.8p3, nan), bit patterns (0x3f800000), files, FILE:NAME, folders, or -
    #[arg(required = true, value_name = "VALUE|FILE")]
    subjects: Vec<String>,
    /// The format to round to first. Without it a number is an f32, unless it needs an f64
    #[arg(long, value_name = "T")]
    dtype: Option<Format>,
    #[command(flatten)]
    read: ReadOptions,
}

/// Puts a space before each negative number after `inspect`, so that it is not taken for flags.
/// The parser's own setting misses `-inf` and hex floats.
pub fn with_negatives_shielded(
    arguments: impl Iterator<Item = OsString>,
) -> impl Iterator<Item = OsString> {
    arguments.scan(false, |inspecting, argument| {
        *inspecting |= argument == "inspect";
        Some(match argument.to_str() {
            Some(text) if *inspecting && text.starts_with('-') && is_value(text) => {
                format!(" {text}").into()
            }
            _ => argument,
        })
    })
}

impl InspectArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let (findings, mut unread) = Inspection::of(&self.subjects, self.dtype, &self.read)?;
        if !findings.values.is_empty() || !findings.tensors.is_empty() {
            output.data(&findings, || table::inspection(&findings, output.verbose))?;
        }
        let Some(last) = unread.pop() else { return Ok(ExitOutcome::Passed) };
        unread.iter().for_each(|error| warn(&format!("error: {error}")));
        Err(last)
    }
}
