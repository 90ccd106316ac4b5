//! Inspects a list of numbers and files.

use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;

use crate::error;
use crate::error::{Error, Result};
use crate::files::{self, Entry, ReadOptions};
use crate::number::{Format, parse};
use crate::tensor::{Tensor, memory};

use super::{Anatomy, Census, Hint, hints};

/// Everything that `inspect` found.
#[derive(Default, Serialize)]
pub struct Inspection {
    schema_version: u32,
    /// The numbers.
    pub values: Vec<Anatomy>,
    /// About the numbers, taken as neighbours in memory.
    pub hints: Vec<Hint>,
    /// The tensors of the files.
    pub tensors: Vec<Named>,
}

/// The census of one tensor of a file.
#[derive(Serialize)]
pub struct Named {
    /// The file, as it was given.
    pub file: String,
    /// The tensor's name there, which may be empty.
    pub name: String,
    /// What it holds.
    #[serde(flatten)]
    pub census: Census,
}

/// Whether the text spells a number or a bit pattern.
pub fn is_value(text: &str) -> bool {
    parse::pattern_digits(text).is_some() || parse::literal(text, Format::F64).is_ok()
}

impl Inspection {
    /// Inspects each subject, rounded to `dtype`. Also gives the errors of tensors that cannot be
    /// read, which should not hide the rest of their archives.
    pub fn of(
        subjects: &[String],
        dtype: Option<Format>,
        options: &ReadOptions,
    ) -> Result<(Self, Vec<Error>)> {
        let (mut findings, mut unread) =
            (Self { schema_version: 1, ..Self::default() }, Vec::new());
        for subject in subjects {
            if is_value(subject) && !Path::new(subject).is_file() {
                findings.values.extend(Anatomy::of(subject.trim(), dtype)?);
                continue;
            }
            let file = files::split(subject).0;
            if file != "-" && !Path::new(file).exists() {
                return Err(error!("`{subject}` is neither a number nor a file that exists").help(
                    "write a decimal (0.1), a hex float (0x1.8p3), bits (0x3f800000) or a path",
                ));
            }
            let survey = |entry: &Entry| {
                let named = |name: String, tensor| {
                    Ok(Named { file: subject.clone(), name, census: census(tensor, dtype)? })
                };
                let tensor = entry.load()?;
                if !tensor.is_complex() {
                    return Ok(vec![named(entry.name.clone(), tensor)?]);
                }
                let dot = if entry.is_unnamed() { "" } else { "." };
                let parts = ["real", "imag"].into_iter().zip(tensor.parts());
                parts.map(|(part, it)| named(format!("{}{dot}{part}", entry.name), it)).collect()
            };
            let entries = files::read_all(subject, options)?;
            // A few at a time, since each may have been unpacked into memory; and from within the
            // pool, since waking it takes longer than a small tensor does.
            let few = |entries: &[Entry]| entries.par_iter().map(survey).collect::<Vec<_>>();
            for found in rayon::scope(|_| entries.chunks(4).flat_map(few).collect::<Vec<_>>()) {
                match found {
                    Ok(named) => findings.tensors.extend(named),
                    Err(error) => unread.push(error),
                }
            }
        }
        if unread.is_empty() {
            options.refuse_unapplied()?;
        }
        findings.hints = hints_about(&findings.values);
        Ok((findings, unread))
    }
}

fn census(tensor: Tensor, dtype: Option<Format>) -> Result<Census> {
    let Some(format) = dtype.filter(|&format| tensor.dtype() != format.into()) else {
        return Ok(Census::of(&tensor));
    };
    let stored = tensor.stored();
    memory::require(stored as f64 * format.bytes() as f64, "rounding it to --dtype")?;
    Ok(Census { rounded_from: Some(tensor.dtype()), ..Census::of(&tensor.to_format(format)) })
}

fn hints_about(values: &[Anatomy]) -> Vec<Hint> {
    let Some(format) = values.first().map(|first| first.held.format) else { return Vec::new() };
    if values.iter().any(|value| value.held.format != format) {
        return Vec::new();
    }
    let numbers: Vec<f64> = values.iter().map(|value| value.held.value.0).collect();
    let is_printed = values.iter().any(|value| !value.held.exact);
    hints(&Tensor::from_values(&[numbers.len()], format, &numbers), is_printed)
}
