//! Limits on each element's difference.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::number::{Format, Real};
use crate::tensor::Dtype;

/// An element passes if `|left - right| <= atol + rtol * |right|`, as in NumPy, and if the two are
/// at most `max_ulp` apart.
///
/// Of `atol` and `rtol`, a missing one is zero; with nothing given, only equal values pass. Two NaNs
/// pass, as do equal infinities, but neither ever passes against anything else. Like NumPy, the
/// test is done in f32 when both sides are f32.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tolerance {
    /// The absolute part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub atol: Option<Real>,
    /// The part relative to the right side.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rtol: Option<Real>,
    /// The largest distance in ULPs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ulp: Option<Real>,
}

/// A [`Tolerance`] with every part filled in.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    pub atol: f64,
    pub rtol: f64,
    pub ulps: f64,
}

impl Tolerance {
    /// The defaults of `numpy.allclose` and `torch.allclose`.
    pub const NUMPY: Self = Self::close(1e-8, 1e-5);

    /// An absolute and a relative part, with no limit in ULPs.
    pub const fn close(atol: f64, rtol: f64) -> Self {
        Self { atol: Some(Real(atol)), rtol: Some(Real(rtol)), max_ulp: None }
    }

    /// The defaults of `torch.testing.assert_close`.
    pub fn pytorch(dtype: Dtype) -> Self {
        match dtype.format() {
            Some(Format::F64) => Self::close(1e-7, 1e-7),
            Some(Format::F32 | Format::Tf32) => Self::close(1e-5, 1.3e-6),
            Some(Format::F16) => Self::close(1e-5, 1e-3),
            Some(Format::Bf16) => Self::close(1e-5, 1.6e-2),
            _ => Self::close(0.0, 0.0),
        }
    }

    pub(super) fn bounds(&self) -> Bounds {
        let or = |part: Option<Real>, absent| part.map_or(absent, |part| part.0);
        let ulps_alone = self.rtol.is_none() && self.max_ulp.is_some();
        Bounds {
            atol: or(self.atol, if ulps_alone { f64::INFINITY } else { 0.0 }),
            rtol: or(self.rtol, 0.0),
            ulps: or(self.max_ulp, f64::INFINITY),
        }
    }
}

/// Written as the flags of `compare`.
impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("atol", self.atol), ("rtol", self.rtol), ("max-ulp", self.max_ulp)];
        let flag = |(name, part): (&str, Option<Real>)| match part?.0 {
            x if x == 0.0 || (0.01..1e10).contains(&x) => Some(format!("--{name} {x}")),
            x => Some(format!("--{name} {x:e}")),
        };
        f.pad(&parts.into_iter().filter_map(flag).collect::<Vec<_>>().join(" "))
    }
}
