//! What a user says about files that do not describe themselves.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error;
use crate::error::Result;
use crate::tensor::Dtype;

/// Settles what a file leaves open. A file that says for itself is read as it says.
#[derive(Debug, Clone, Default, PartialEq, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReadOptions {
    /// The element type of raw or void data, or of narrow types saved as 8- or 16-bit integers
    #[arg(long, value_name = "T", help_heading = HEADING)]
    pub stored_as: Option<Dtype>,
    /// The 4- or 6-bit values of --stored-as are packed, lowest bits first, along the last axis
    #[arg(long, help_heading = HEADING)]
    pub packed: bool,
    /// Raw data and Fortran records of floats hold complex numbers, each a real then an imaginary part
    #[arg(long, help_heading = HEADING)]
    pub complex: bool,
    /// The shape of raw data, or of a plain list of numbers in text
    #[arg(long, value_name = "M,N", value_delimiter = ',', help_heading = HEADING)]
    pub shape: Option<Vec<usize>>,
    /// The bytes before the array in raw data or a Fortran record; with --shape, more may follow it
    #[arg(long, value_name = "BYTES", help_heading = HEADING)]
    pub offset: Option<usize>,
    /// The types of Fortran's records in turn; later ones are --stored-as, or else these again
    #[arg(long, value_name = "T,U", value_delimiter = ',', help_heading = HEADING)]
    pub records: Vec<Dtype>,
    /// A number, or a word in a table, that stands for a missing value
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, help_heading = HEADING)]
    pub missing: Vec<String>,
    /// Raw data has its most significant byte first
    #[arg(long, help_heading = HEADING)]
    pub big_endian: bool,
    /// Raw data is stored column by column, as in Fortran
    #[arg(long, help_heading = HEADING)]
    pub column_major: bool,
    /// The decimal mark of text in which a comma could be read two ways
    #[arg(long, value_name = "MARK", help_heading = HEADING)]
    pub decimal: Option<DecimalMark>,
    /// Lines to pass over at the top of a text table, such as a header made of numbers
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub skip_rows: Option<usize>,
    /// Columns to pass over at the left of a text table, such as an index
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub skip_columns: Option<usize>,
    /// Pass over the columns of a text table that are empty in every row, as after a final comma
    #[arg(long, help_heading = HEADING)]
    pub skip_empty_columns: bool,
    /// The widths of a text table's fields in turn, where Fortran has let them touch
    #[arg(long, value_name = "W,X", value_delimiter = ',', help_heading = HEADING)]
    pub field_widths: Vec<NonZeroUsize>,
    /// Read the values that an elided printout shows, as a smaller tensor
    #[arg(long, help_heading = HEADING)]
    pub shown_only: bool,
    /// Which of these a reader has acted on.
    #[arg(skip)]
    #[serde(skip)]
    pub applied: Applied,
}

/// One of the [`ReadOptions`].
#[derive(Clone, Copy)]
pub(super) enum ReadFlag {
    StoredAs,
    Shape,
    Packed,
    Complex,
    BigEndian,
    ColumnMajor,
    Decimal,
    SkipRows,
    SkipColumns,
    SkipEmptyColumns,
    ShownOnly,
    Offset,
    Records,
    Missing,
    FieldWidths,
}

/// A bit for each flag, shared by all copies of the options. It is no part of their value.
#[derive(Debug, Clone, Default)]
pub struct Applied(Arc<AtomicU16>);

impl PartialEq for Applied {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

const HEADING: &str = "Reading files";

/// What separates the whole part of a number from its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMark {
    /// 1.5
    #[value(alias = ".")]
    #[serde(alias = ".")]
    Point,
    /// 1,5
    #[value(alias = ",")]
    #[serde(alias = ",")]
    Comma,
}

impl ReadOptions {
    /// Splits what follows `FILE:` into a name, and the flags of that file alone, which end it.
    pub(super) fn split_from(address: Option<&str>) -> Result<(Option<&str>, Option<Self>)> {
        use clap::{Args, FromArgMatches};
        let Some(address) = address.filter(|it| it.contains('=')) else {
            return Ok((address, None));
        };
        let command = Self::augment_args(clap::Command::new("FILE").no_binary_name(true));
        // A tensor may well be called `shape` or `big-endian`, but hardly `shape=2`.
        let is_flag = |part: &str| {
            let key = part.split('=').next();
            part.contains('=') && command.get_arguments().any(|flag| flag.get_long() == key)
        };
        let parts: Vec<&str> = address.split(':').collect();
        let Some(first) = parts.iter().position(|part| is_flag(part)) else {
            return Ok((Some(address), None));
        };
        let flags = parts[first..].iter().map(|part| format!("--{part}"));
        let own = command.try_get_matches_from(flags).and_then(|it| Self::from_arg_matches(&it));
        let own = own.map_err(|cause| {
            let text = cause.to_string();
            error!("{}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        let length = parts[..first].join(":").len();
        Ok(((first > 0).then(|| &address[..length]), Some(own)))
    }

    /// Whether raw elements of this type are the parts of complex numbers.
    pub(super) fn pairs_up(&self, dtype: Dtype) -> bool {
        let is_complex = self.complex && !self.packed && dtype.format().is_some();
        self.apply(&[(ReadFlag::Complex, is_complex)]);
        is_complex
    }

    /// Records, of each flag, whether a reader has followed it.
    pub(super) fn apply(&self, flags: &[(ReadFlag, bool)]) {
        let bits = flags.iter().map(|&(flag, followed)| u16::from(followed) << flag as u16);
        self.applied.0.fetch_or(bits.sum(), Relaxed);
    }

    /// Once every file of a command has been read, refuses a flag that none of them followed.
    pub fn refuse_unapplied(&self) -> Result<()> {
        use ReadFlag::*;
        const TABLES: &str = "tables in text";
        let flags = [
            (
                StoredAs,
                self.stored_as.is_some(),
                "stored-as",
                "raw and void data, and bits saved as integers or in hexadecimal; --dtype names the \
                 format that was computed in",
            ),
            (
                Shape,
                self.shape.is_some(),
                "shape",
                "raw data, and a plain list of just that many numbers",
            ),
            (Packed, self.packed, "packed", "raw and void data, and 8-bit integers"),
            (Complex, self.complex, "complex", "floats in raw data and Fortran's records"),
            (BigEndian, self.big_endian, "big-endian", "raw data"),
            (ColumnMajor, self.column_major, "column-major", "raw data"),
            (Decimal, self.decimal.is_some(), "decimal", "tables in text that have that mark"),
            (
                SkipRows,
                self.skip_rows.is_some(),
                "skip-rows",
                "the lines above a table or a printout",
            ),
            (SkipColumns, self.skip_columns.is_some(), "skip-columns", TABLES),
            (SkipEmptyColumns, self.skip_empty_columns, "skip-empty-columns", TABLES),
            (ShownOnly, self.shown_only, "shown-only", "printouts in brackets"),
            (Offset, self.offset.is_some(), "offset", "raw data and Fortran's records"),
            (Records, !self.records.is_empty(), "records", "Fortran's sequential files"),
            (
                Missing,
                !self.missing.is_empty(),
                "missing",
                "real, dense tensors that can hold the number, and tables that have the word",
            ),
            (FieldWidths, !self.field_widths.is_empty(), "field-widths", TABLES),
        ];
        let applied = self.applied.0.load(Relaxed);
        match flags.into_iter().find(|&(flag, given, ..)| given && applied & 1 << flag as u16 == 0)
        {
            Some((.., name, scope)) => {
                Err(error!("--{name} has no effect on any file of this command")
                    .help(format!("leave it out: it applies only to {scope}")))
            }
            None => Ok(()),
        }
    }

    /// The type of elements that their file declares as `declared`.
    ///
    /// Narrow floats are saved as integers where a library lacks their format. Wider integers are
    /// left alone, since they are indices or counts beside the raw file that the option is for.
    pub(super) fn viewed(&self, declared: Dtype) -> Dtype {
        match (declared, self.stored_as) {
            (
                Dtype::Int(bytes @ ..=2) | Dtype::Uint(bytes @ ..=2),
                Some(float @ Dtype::Float(_)),
            ) if float.bytes() == usize::from(bytes) => {
                self.apply(&[(ReadFlag::StoredAs, true)]);
                float
            }
            (Dtype::Int(1) | Dtype::Uint(1), Some(nibble @ (Dtype::Int4 | Dtype::Uint4))) => {
                self.apply(&[(ReadFlag::StoredAs, true)]);
                nibble
            }
            _ => declared,
        }
    }
}
