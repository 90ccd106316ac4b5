//! What a user says about files that do not describe themselves.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::tensor::Dtype;

/// Settles what a file leaves open. A file that says for itself is read as it says.
#[derive(Debug, Clone, Default, PartialEq, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReadOptions {
    /// The element type of raw or void data, or of 8- and 16-bit floats saved as integers
    #[arg(long, value_name = "T", help_heading = HEADING)]
    pub stored_as: Option<Dtype>,
    /// The shape of raw data, or of a plain list of numbers in text
    #[arg(long, value_name = "M,N", value_delimiter = ',', help_heading = HEADING)]
    pub shape: Option<Vec<usize>>,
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
    /// Read the values that an elided printout shows, as a smaller tensor
    #[arg(long, help_heading = HEADING)]
    pub shown_only: bool,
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
    /// The type of elements that their file declares as `declared`.
    ///
    /// Narrow floats are saved as integers where a library lacks their format. Wider integers are
    /// left alone, since they are indices or counts beside the raw file that the option is for.
    pub(super) fn viewed(&self, declared: Dtype) -> Dtype {
        match (declared, self.stored_as) {
            (
                Dtype::Int(bytes @ ..=2) | Dtype::Uint(bytes @ ..=2),
                Some(float @ Dtype::Float(_)),
            ) if float.bytes() == usize::from(bytes) => float,
            _ => declared,
        }
    }
}
