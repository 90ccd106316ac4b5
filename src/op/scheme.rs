//! The names of quantisation schemes, and what they stand for.

use std::fmt;
use std::str::FromStr;

use crate::error;
use crate::error::{Error, Result};
use crate::number::Format;
use crate::recipe::InputRounding;

/// The ways of choosing a scale. All but the first two give a power of two.
const RULES: &[&str] = &["max", "half", "floor", "ceil", "even", "rceil"];

/// The schemes with names of their own, spelt out. OCP MX 1.0, 6.3, has the rule `floor`.
const NAMED: &[(&str, &str)] = &[
    ("mxfp8-e4m3", "e4m3-g32-floor"),
    ("mxfp8-e5m2", "e5m2-g32-floor"),
    ("mxfp8", "e4m3-g32-floor"),
    ("mxfp6-e2m3", "e2m3-g32-floor"),
    ("mxfp6-e3m2", "e3m2-g32-floor"),
    ("mxfp6", "e2m3-g32-floor"),
    ("mxfp4", "e2m1-g32-floor"),
    ("fp8", "e4m3"),
    // ggml gives its scale the other sign, which changes no value.
    ("q8_k", "int8-g256"),
];

/// What a value's code is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Code {
    /// A number in a narrow format.
    Float(Format),
    /// An integer of this many bits, about zero.
    Signed(u32),
    /// An integer of this many bits, with a zero point.
    Unsigned(u32),
    /// e2m1 with scales in e4m3, and perhaps one more for the whole tensor.
    Nvfp4 {
        /// Whether the whole tensor has a scale.
        has_global: bool,
    },
    /// ggml's `q8_0`.
    Q8,
    /// ggml's `q4_0`.
    Q4,
}

/// The values that share a scale.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Granularity {
    /// All of them.
    Tensor,
    /// Each line along the axis.
    Row,
    /// This many in a row along the axis.
    Group(u32),
    /// A square with this side in the last two axes.
    Square(u32),
}

/// A way to turn values into codes and scales, and back.
#[derive(Debug, Clone, PartialEq)]
pub struct Scheme {
    name: String,
    pub(super) code: Code,
    pub(super) granularity: Granularity,
    pub(super) rule: &'static str,
    /// The format of the scales.
    pub(super) held: Format,
}

impl Scheme {
    fn parsed(name: &str) -> Option<Self> {
        let lower = name.to_lowercase();
        let spelt = NAMED.iter().find_map(|(own, meaning)| {
            let rest = lower.strip_prefix(own)?;
            (rest.is_empty() || rest.starts_with('-')).then(|| format!("{meaning}{rest}"))
        });
        let spelt = spelt.unwrap_or(lower);
        let fixed = |code, length| {
            let granularity = Granularity::Group(length);
            Some(Self { name: name.into(), code, granularity, rule: RULES[0], held: Format::F32 })
        };
        match &*spelt {
            "nvfp4" => return fixed(Code::Nvfp4 { has_global: true }, 16),
            "nvfp4-local" => return fixed(Code::Nvfp4 { has_global: false }, 16),
            "q8_0" => return fixed(Code::Q8, 32),
            "q4_0" => return fixed(Code::Q4, 32),
            _ => {}
        }
        let mut words = spelt.split('-');
        let (code, granularity) = (words.next()?, words.next()?);
        let bits = |prefix| code.strip_prefix(prefix)?.parse().ok().filter(|n| (2..=8).contains(n));
        let is_narrow = |format: &Format| format.bytes() == 1 && *format != Format::E8m0;
        let code = (bits("int").map(Code::Signed).or(bits("uint").map(Code::Unsigned))).or(code
            .parse()
            .ok()
            .filter(is_narrow)
            .map(Code::Float))?;
        let length = |prefix| granularity.strip_prefix(prefix)?.parse().ok().filter(|&n| n > 0);
        let granularity = match granularity {
            "tensor" => Granularity::Tensor,
            "row" => Granularity::Row,
            _ => length('g').map(Granularity::Group).or(length('b').map(Granularity::Square))?,
        };
        let mut scheme = Self { granularity, ..fixed(code, 1)? };
        for word in words {
            match RULES.iter().find(|rule| **rule == word) {
                Some(rule) => scheme.rule = rule,
                None => scheme.held = word.parse().ok().filter(|it: &Format| it.bytes() > 1)?,
            }
        }
        match (code, scheme.rule) {
            (_, "max") | (Code::Signed(_), "half") => Some(scheme),
            (Code::Unsigned(_), _) | (_, "half") => None,
            _ => Some(scheme).filter(|scheme| scheme.held == Format::F32),
        }
    }
}

impl FromStr for Scheme {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::parsed(name).ok_or_else(|| {
            error!("unknown quantisation scheme `{name}`").help(
                "use mxfp8, mxfp6, mxfp4, nvfp4, q8_0, q4_0, q8_K, or CODE-GRAIN such as fp8-tensor, \
                 int8-row, uint4-g128 or fp8-b128; a rule may follow, as in mxfp4-rceil",
            )
        })
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The schemes of the left and the right factor of a product.
pub type Schemes = [Option<Scheme>; 2];

/// What `round_inputs` declares of a result that was computed elsewhere.
#[derive(Debug, Clone, PartialEq)]
pub enum InputTreatment {
    /// Each operand may be rounded to a format.
    Rounded(InputRounding),
    /// The factors of each product are quantised.
    Quantised(Schemes),
}

impl FromStr for InputTreatment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let scheme = |name: &str| (name != "none").then(|| name.parse()).transpose();
        if let Some((left, right)) = text.split_once(',') {
            return Ok(Self::Quantised([scheme(left.trim())?, scheme(right.trim())?]));
        }
        if let Ok(both) = text.parse::<Scheme>() {
            return Ok(Self::Quantised([Some(both.clone()), Some(both)]));
        }
        text.parse().map(Self::Rounded).map_err(|error: Error| {
            let help = error.help.clone().unwrap_or_default();
            error.help(format!("{help}; or a scheme such as mxfp4, int8-row or none,uint4-g128"))
        })
    }
}

impl fmt::Display for InputTreatment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn name(scheme: &Option<Scheme>) -> &str {
            scheme.as_ref().map_or("none", |scheme| &scheme.name)
        }
        match self {
            Self::Rounded(rounding) => rounding.fmt(f),
            Self::Quantised([Some(left), Some(right)]) if left == right => left.fmt(f),
            Self::Quantised([left, right]) => write!(f, "{},{}", name(left), name(right)),
        }
    }
}

crate::serde_as_text!(InputTreatment, "A rounding, a quantisation scheme, or one for each factor");
