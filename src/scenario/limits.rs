//! Limits on a variant's error, and on the difference between two variants.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error;
use crate::error::{Error, Result};
use crate::measure::Diff;

/// Limits on a difference. A NaN or an infinity on one side alone breaks any of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Every element has the same bits as the other variant's, or as the correctly rounded value.
    #[serde(alias = "bit_identical")]
    pub identical: Option<bool>,
    /// The largest absolute difference in any element.
    max_abs: Option<f64>,
    /// The largest relative difference in any element.
    max_rel: Option<f64>,
    /// The largest distance in ULPs in any element.
    max_ulp: Option<f64>,
    /// The sum of the absolute differences.
    sum_abs: Option<f64>,
    /// Their root mean square.
    rms: Option<f64>,
    /// That, over the root mean square of the values.
    relative_rms: Option<f64>,
}

/// Limits on the difference between variants.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PairLimits {
    /// The limits hold for each two of these variants; without it, of all the variants.
    pub between: Option<Vec<String>>,
    /// The limits.
    pub limits: Limits,
}

impl Limits {
    /// The numeric limits that are set: each one's key, its value, and the figure that it limits.
    pub fn against(&self, diff: &Diff) -> impl Iterator<Item = (&'static str, f64, f64)> + use<> {
        let all = [
            ("max_abs", self.max_abs, diff.max_abs),
            ("max_rel", self.max_rel, diff.max_rel),
            ("max_ulp", self.max_ulp, diff.max_ulp),
            ("sum_abs", self.sum_abs, diff.sum_abs),
            ("rms", self.rms, diff.rms),
            ("relative_rms", self.relative_rms, diff.relative_rms),
        ];
        all.into_iter().filter_map(|(key, limit, figure)| Some((key, limit?, figure.0)))
    }

    /// These limits, and those of `general` that they leave unset.
    pub(super) fn or(self, general: Self) -> Self {
        Self {
            identical: self.identical.or(general.identical),
            max_abs: self.max_abs.or(general.max_abs),
            max_rel: self.max_rel.or(general.max_rel),
            max_ulp: self.max_ulp.or(general.max_ulp),
            sum_abs: self.sum_abs.or(general.sum_abs),
            rms: self.rms.or(general.rms),
            relative_rms: self.relative_rms.or(general.relative_rms),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.against(&Diff::default()).find(|(_, limit, _)| limit.is_nan() || *limit < 0.0) {
            Some((key, ..)) => Err(error!("`{key}` must be zero or above").at(key).at("limits")),
            None => Ok(()),
        }
    }
}

impl PairLimits {
    /// Whether the limits hold for this variant's pairs with the others that they cover.
    pub fn covers(&self, variant: &str) -> bool {
        self.between.as_ref().is_none_or(|names| names.iter().any(|name| name == variant))
    }

    /// Fails unless there is something to check.
    pub(super) fn check(&self, variants: &[&str]) -> Result<()> {
        let mut named = self.between.iter().flatten();
        if let Some(name) = named.find(|name| !variants.contains(&name.as_str())) {
            return Err(Error::unknown("variant", name, variants.iter().copied()).at("between"));
        }
        if variants.iter().filter(|name| self.covers(name)).count() < 2 {
            return Err(error!("a pair needs two different variants").at("between"));
        }
        if self.limits == Limits::default() {
            return Err(error!("this pair has no limit").at("limits"));
        }
        self.limits.check()
    }
}
