//! Parts of an output matrix that are summed in their own order, as edge tiles often are.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

use super::Order;

/// Rows and columns of each output matrix that have their own order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Region {
    /// The rows; all by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Indices>,
    /// The columns; all by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Indices>,
    /// The order there; the recipe's by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// Whether FMA is used there; as in the recipe by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fma: Option<bool>,
}

impl Region {
    /// The most regions that a recipe may have.
    pub const LIMIT: usize = 64;

    /// Whether the region reaches into a row.
    pub fn has_row(&self, row: usize) -> bool {
        self.rows.as_ref().is_none_or(|rows| rows.contains(row))
    }

    /// Whether the region reaches into a column.
    pub fn has_column(&self, column: usize) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns.contains(column))
    }
}

/// `length` indices from `start` on, and again every `period`, all below `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Stripes {
    start: usize,
    length: usize,
    period: usize,
    end: usize,
}

impl Stripes {
    fn single(range: Range<usize>) -> Self {
        Self { start: range.start, length: range.len(), period: usize::MAX, end: range.end }
    }

    fn parse(text: &str) -> Option<Self> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let first = Self::single(match words.first()?.split_once("..") {
            Some((start, "")) => start.parse().ok()?..usize::MAX,
            Some((start, end)) => start.parse().ok()?..end.parse().ok()?,
            None => words[0].parse().ok().and_then(|at: usize| Some(at..at.checked_add(1)?))?,
        });
        let stripes = match words[1..] {
            [] => first,
            ["every", period] => Self { period: period.parse().ok()?, end: usize::MAX, ..first },
            ["every", period, "until", end] => {
                Self { period: period.parse().ok()?, end: end.parse().ok()?, ..first }
            }
            _ => return None,
        };
        (0 < stripes.length && stripes.length <= stripes.period).then_some(stripes)
    }
}

/// A set of row or column indices.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Indices(Vec<Stripes>);

impl Indices {
    /// The set of these ascending indices, with whatever repeats written once.
    pub fn from_sorted(indices: &[usize]) -> Self {
        let runs: Vec<Range<usize>> =
            indices.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect();
        let (mut stripes, mut rest) = (Vec::new(), &runs[..]);
        while let [first, others @ ..] = rest {
            let period = others.first().map_or(0, |next| next.start - first.start);
            let repeats = |(run, at): &(&Range<usize>, usize)| {
                run.len() == first.len() && run.start == first.start + at * period
            };
            let count = rest.iter().zip(0..).take_while(repeats).count();
            let (single, end) = (Stripes::single(first.clone()), rest[count - 1].end);
            stripes.push(if count < 3 { single } else { Stripes { period, end, ..single } });
            rest = &rest[if count < 3 { 1 } else { count }..];
        }
        Self(stripes)
    }

    /// Whether `index` is in the set.
    pub fn contains(&self, index: usize) -> bool {
        self.0
            .iter()
            .any(|s| (s.start..s.end).contains(&index) && (index - s.start) % s.period < s.length)
    }

    /// The number of comma-separated pieces in the text.
    pub fn pieces(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, &Stripes { start, length, period, end }) in self.0.iter().enumerate() {
            write!(f, "{}{start}", if at == 0 { "" } else { ", " })?;
            match start + length {
                usize::MAX => f.write_str("..")?,
                end if length > 1 => write!(f, "..{end}")?,
                _ => {}
            }
            match (period, end) {
                (usize::MAX, _) => {}
                (_, usize::MAX) => write!(f, " every {period}")?,
                _ => write!(f, " every {period} until {end}")?,
            }
        }
        Ok(())
    }
}

impl FromStr for Indices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let piece = |piece: &str| {
            Stripes::parse(piece).ok_or_else(|| {
                crate::error!("`{}` is not a range of indices", piece.trim())
                    .help("write it like `7`, `696..700`, `696..` or `4..6 every 12 until 600`")
            })
        };
        text.split(',').map(piece).collect::<Result<_>>().map(Self)
    }
}

crate::serde_as_text!(
    Indices,
    "Indices from 0, such as `7, 696..700` or `4..6 every 12 until 600`"
);
