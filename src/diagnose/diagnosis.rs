//! What is concluded about one result.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::number::Real;
use crate::recipe::Recipe;

/// The judgement on a result, mildest first.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Every element is the correctly rounded value.
    Exact,
    /// Ordinary arithmetic in the declared formats explains it.
    Rounding,
    /// Beyond rounding, only a named convention differs.
    Convention,
    /// Legal arithmetic that loses over half the digits, where a standard algorithm would not.
    Unstable,
    /// Computed in less precision than declared.
    ReducedPrecision,
    /// The evidence does not settle it.
    Undecided,
    /// No legitimate arithmetic gives this.
    Wrong,
}

impl Verdict {
    /// Whether it passes: by default, or else where only `expected` verdicts do.
    pub fn passes(self, expected: Option<&[Self]>) -> bool {
        match expected {
            Some(expected) => {
                expected.contains(&self)
                    || self == Self::Exact && expected.contains(&Self::Rounding)
            }
            None => self <= Self::Convention,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(clap::ValueEnum::to_possible_value(self).expect("no verdict is hidden").get_name())
    }
}

/// How sure a verdict is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The bits were reproduced, or the error is beyond every order of summation.
    Proven,
    /// It rests on a model of how rounding errors add up.
    Statistical,
}

/// The mechanism behind a result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// The mechanism, in a phrase.
    pub summary: String,
    /// The variant keys that reproduce the result, if any were found.
    pub recipe: Option<Recipe>,
    /// The share of all elements that the recipe reproduces bit for bit; 0 without a recipe.
    pub matched: f64,
    /// Whether the match only shows that such arithmetic suffices, since there are too few
    /// elements to tell recipes apart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub witness: bool,
    /// How many other recipes that were tried match as well.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rivals: Option<usize>,
}

/// What is concluded about one result.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// The judgement; null where no exact answer is known.
    pub verdict: Option<Verdict>,
    /// The mechanism; null where there is nothing to explain.
    pub cause: Option<Cause>,
    /// How sure the verdict is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// For a statistical verdict, the typical size of the smallest fault in one element that it
    /// could have seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub smallest_visible_fault: Option<Real>,
    /// Of a solver, a factorisation or a transform, its norm-wise error in units that keep sound
    /// results under 30.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub normwise_ratio: Option<Real>,
    /// What else was seen, in sentences.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
}

impl Diagnosis {
    pub(super) fn new(
        verdict: Verdict,
        basis: Basis,
        cause: impl Into<Cause>,
        next_step: impl Into<String>,
    ) -> Self {
        Self {
            verdict: Some(verdict),
            cause: Some(cause.into()),
            basis: Some(basis),
            next_step: Some(next_step.into()),
            ..Self::default()
        }
    }

    /// Whether it has a verdict that passes by default.
    pub(super) fn passes(&self) -> bool {
        self.verdict.is_some_and(|verdict| verdict.passes(None))
    }

    pub(super) fn noting(mut self, note: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(note);
        self
    }
}

impl<T: Into<String>> From<T> for Cause {
    fn from(summary: T) -> Self {
        Self { summary: summary.into(), recipe: None, matched: 0.0, witness: false, rivals: None }
    }
}
