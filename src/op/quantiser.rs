//! The usual ways to work out a scheme's scales and codes. Each rounds a few values the other way.

use crate::expression::Settings;

use super::Op;

/// One way, as settings for the definitions of the schemes.
///
/// `scale` and `code` are found as a `quotient`, or as a `product` with a rounded reciprocal. An
/// `inverse` scale is worked out as its own reciprocal. A `format` setting keeps that value in the
/// data's 16 bits, as PyTorch code does unless it widens them.
pub struct Quantiser {
    settings: Settings,
    /// What it does in 16 bits, if anything.
    pub narrow: Option<&'static str>,
}

const SCALES: (&str, &str) = ("scale format", "declared");
const SPANS: (&str, &str) = ("span format", "declared");
const CODES: (&str, &str) = ("code format", "declared");

impl Quantiser {
    /// The commonest come first.
    pub const USUAL: &[Self] = &[
        Self::wide(&[("scale", "quotient"), ("code", "quotient")]),
        Self::wide(&[("scale", "quotient"), ("code", "product")]),
        Self::wide(&[("scale", "product"), ("code", "quotient")]),
        Self::wide(&[("scale", "product"), ("code", "product")]),
        Self::wide(&[("scale", "inverse"), ("code", "product")]),
        Self { settings: &[SCALES, SPANS], narrow: Some("computes its scales") },
        Self { settings: &[SCALES], narrow: Some("stores its scales") },
        Self { settings: &[SCALES, SPANS, CODES, ("code", "quotient")], narrow: Some("divides") },
        Self {
            settings: &[SCALES, SPANS, CODES, ("code", "product")],
            narrow: Some("multiplies by a reciprocal"),
        },
    ];

    const fn wide(settings: Settings) -> Self {
        Self { settings, narrow: None }
    }
}

impl Op {
    /// The same operation, with its schemes worked out in this way. `None` if it quantises nothing.
    pub fn quantised_by(&self, quantiser: &Quantiser) -> Option<Self> {
        Some(Self { operation: self.with_quantiser(quantiser.settings)?, ..self.clone() })
    }
}
