//! How a variant asks for its inputs to lie in memory.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::keys;
use crate::op::{Inputs, Op};
use crate::tensor::Tensor;

/// A way to store a matrix, or the last two axes of a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// Dense, row by row.
    #[serde(alias = "dense", alias = "contiguous")]
    RowMajor,
    /// Dense, column by column: the transposed view of a row-major transpose.
    #[serde(alias = "transposed")]
    ColumnMajor,
    /// Converted to sparse and back to row-major.
    ViaSparse,
    /// Compressed sparse rows.
    #[serde(alias = "sparse")]
    Csr,
    /// Compressed sparse columns.
    Csc,
    /// A list of coordinates.
    Coo,
}

impl Layout {
    /// Whether zeros go unstored.
    pub fn is_sparse(self) -> bool {
        matches!(self, Self::Csr | Self::Csc | Self::Coo)
    }

    /// `tensor` stored this way. The three sparse layouts are all held as CSR.
    pub fn apply(self, tensor: &Tensor) -> Tensor {
        match self {
            Self::RowMajor => tensor.to_row_major(),
            Self::ColumnMajor => tensor.transposed().to_row_major().transposed(),
            Self::ViaSparse => tensor.to_sparse().to_dense(),
            Self::Csr | Self::Csc | Self::Coo => tensor.to_sparse(),
        }
    }
}

/// One layout for all operands, or a table of them by input.
#[derive(Debug, Clone, Default, PartialEq, JsonSchema)]
#[serde(untagged)]
pub enum Layouts {
    /// Each input as it came.
    #[default]
    #[schemars(skip)]
    Unchanged,
    /// The layout of every operand.
    All(Layout),
    /// The layouts of the named inputs.
    Each(IndexMap<String, Layout>),
}

impl<'de> Deserialize<'de> for Layouts {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        let layouts = match toml::Value::deserialize(input)? {
            table @ toml::Value::Table(_) => keys::parse(table).map(Self::Each),
            name => keys::parse(name).map(Self::All),
        };
        layouts.map_err(serde::de::Error::custom)
    }
}

impl Layouts {
    /// The layout asked of an operand.
    pub fn of(&self, input: &str) -> Option<Layout> {
        match self {
            Self::Unchanged => None,
            Self::All(layout) => Some(*layout),
            Self::Each(layouts) => layouts.get(input).copied(),
        }
    }

    /// Fails if a name is not an input of `op`.
    pub fn check_names(&self, op: &Op) -> Result<()> {
        let Self::Each(layouts) = self else { return Ok(()) };
        let known = || op.kind.inputs.iter().map(|input| input.name);
        match layouts.keys().find(|name| !known().any(|input| input == *name)) {
            Some(name) => Err(Error::unknown("input", name, known()).at("layout")),
            None => Ok(()),
        }
    }

    /// Fails if a layout was asked for that `backend` does not have.
    pub fn require(&self, backend: &str, op: &Op, offered: impl Fn(Layout) -> bool) -> Result<()> {
        match op
            .kind
            .inputs
            .iter()
            .find(|input| self.of(input.name).is_some_and(|layout| !offered(layout)))
        {
            Some(input) => Err(crate::error!(
                "the {backend} backend cannot take {} in that layout",
                input.name
            )
            .help("choose another layout or another backend")
            .at("layout")),
            None => Ok(()),
        }
    }

    /// The inputs laid out as asked.
    pub fn apply(&self, inputs: &Inputs) -> Inputs {
        match self {
            Self::All(layout) => inputs.map_operands(|tensor| layout.apply(tensor)),
            _ => inputs.map(|input, tensor| {
                self.of(input.name).map_or_else(|| tensor.clone(), |layout| layout.apply(tensor))
            }),
        }
    }
}
