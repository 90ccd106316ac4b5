//! Which tolerances a pair passes, and whether passing them means anything.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measure::sides::Sides;
use crate::measure::tally::Tally;
use crate::measure::words::counted;
use crate::measure::{Diff, Tolerance};
use crate::number::{Real, binade};
use crate::tensor::{Dtype, Tensor};

/// How a pair fares under one tolerance.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gate {
    /// The tolerance.
    #[serde(flatten)]
    pub tolerance: Tolerance,
    /// Elements beyond it.
    pub failing: u64,
    /// Whether it is so loose that zeros in place of the left side's finite values would pass.
    pub zeros_would_pass: bool,
}

/// How a pair fares under the tolerances that people use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsualTolerances {
    /// The one that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    /// The least of each part that passes by itself, to three digits. A part that cannot is absent.
    pub tightest: Tolerance,
    /// The defaults of `numpy.allclose`, under which a NaN fails even against a NaN.
    pub numpy: Gate,
    /// The defaults of `torch.testing.assert_close`, under which it does too.
    pub pytorch: Gate,
}

/// The tolerances for the pass to check: NumPy's, PyTorch's, then the user's.
pub fn to_check(sides: &Sides, gate: Option<Tolerance>) -> Vec<Tolerance> {
    let dtype = sides.unit.format().map_or(Dtype::INDEX, Dtype::from);
    [Tolerance::NUMPY, Tolerance::pytorch(dtype)].into_iter().chain(gate).collect()
}

impl UsualTolerances {
    pub(super) fn new(sides: &Sides, diff: &Diff, tally: &Tally, gate: Option<Tolerance>) -> Self {
        // The largest value on the right is the hardest for a zero to match.
        let zero = Tensor::from_values(&[], sides.left.dtype(), &[0.0]);
        let largest = Tensor::from_values(&[], sides.right.dtype(), &[tally.largest.right]);
        let checked = to_check(sides, gate);
        let outcome = |index: usize, nans: u64| {
            let tolerance = checked[index];
            let zeros_would_pass =
                tally.largest.right > 0.0 && tolerance.failures(&zero, &largest) == 0;
            Gate { tolerance, failing: tally.failures(index) + nans, zeros_would_pass }
        };
        let usable =
            |x: f64| (x.is_finite() && tally.specials.mismatches() == 0).then_some(Real(x));
        // `rtol * |right|` is rounded when it is tested, unless `rtol` is a power of two.
        let relative = diff.max_rel.0;
        let margin = if binade(relative) == relative { 1.0 } else { 1.0 + 1e-6 };
        Self {
            gate: gate.map(|_| outcome(2, 0)),
            tightest: Tolerance {
                atol: usable(rounded_up(diff.max_abs.0)),
                rtol: usable(rounded_up(relative * margin)),
                max_ulp: usable(diff.max_ulp.0.ceil()),
            },
            numpy: outcome(0, tally.specials.both_nan),
            pytorch: outcome(1, tally.specials.both_nan),
        }
    }

    /// The warning that the tolerance asked for proves nothing, where that is so.
    pub fn warning(&self) -> Option<String> {
        let tolerance = self.gate.filter(|gate| gate.zeros_would_pass)?.tolerance;
        Some(format!("Warning: {tolerance} is so loose here that all zeros would pass."))
    }

    /// The warning, the tightest tolerance and how the libraries' defaults fare.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences: Vec<String> = self.warning().into_iter().collect();
        if self.tightest.atol == Some(Real(0.0)) && self.numpy.failing == 0 {
            return sentences;
        }
        let Tolerance { atol, rtol, max_ulp } = self.tightest;
        let none = Tolerance::default();
        let alone =
            [Tolerance { atol, ..none }, Tolerance { rtol, ..none }, Tolerance { max_ulp, ..none }];
        let flags: Vec<String> =
            alone.iter().filter(|part| **part != none).map(Tolerance::to_string).collect();
        if flags.is_empty() {
            sentences
                .push("No tolerance passes a NaN or an infinity against another value.".into());
        } else if atol != Some(Real(0.0)) {
            sentences.push(format!("Tightest tolerance that passes: {}.", flags.join(", or ")));
        }
        let fate = |gate: &Gate| match gate.failing {
            0 if gate.zeros_would_pass => "passes, but so would all zeros".into(),
            0 => "passes".into(),
            count => format!("fails on {}", counted(count, "element")),
        };
        sentences.push(format!(
            "Defaults: NumPy's allclose {}; PyTorch's assert_close {}.",
            fate(&self.numpy),
            fate(&self.pytorch)
        ));
        sentences
    }
}

/// The least number of three significant digits that is not below `x`.
fn rounded_up(x: f64) -> f64 {
    let text = format!("{x:.2e}");
    let Some((digits, exponent)) = text.split_once('e') else { return x };
    let parsed = |text: &str| text.parse::<f64>().unwrap_or(x);
    match parsed(&text) {
        nearest if nearest >= x => nearest,
        _ => parsed(&format!("{:.2}e{exponent}", parsed(digits) + 0.01)),
    }
}
