//! The parameters of the defined operations. A name means the same in each operation that has it.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::error::{Error, Result};
use crate::expression::{ALIASES, Definition, Syntax, Term, Value, constant};
use crate::keys::{self, OneOrMany};
use crate::number::Real;

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Parameters {
    /// The axis or axes to work along; for a norm, the first of the last axes
    axis: Option<OneOrMany<i64>>,
    /// Keep the reduced axes, with length 1
    keepdims: bool,
    /// Divide by n less this: 1 by default as in PyTorch, where NumPy and JAX have 0
    correction: Real,
    /// The order of the norm; 2 by default
    ord: Real,
    /// Added to the variance: by default 1e-5, or for rms_norm the epsilon of f32 (f64 for f64)
    eps: Real,
    /// The least value
    min: Real,
    /// The greatest value
    max: Real,
    /// The slope below zero
    slope: Real,
    /// The scale below zero
    alpha: Real,
    /// The sharpness
    beta: Real,
    /// Above this, softplus is x itself; 20 by default
    threshold: Real,
    /// `none` for erf, or `tanh`
    approximate: String,
    /// `mean`, `sum` or `none`
    reduction: String,
    /// The target that is left out; -100 by default
    ignore_index: i64,
    /// The factor on the scores; 1 / sqrt(width) by default
    scale: Real,
    /// Query i sees only the keys 0 to i
    causal: bool,
    /// Whether the first query stands at the first key (`start`) or the last at the last (`end`)
    align: String,
    /// A query sees only the keys that are fewer than this many positions from its own
    window: u32,
    /// The scores become softcap * tanh(scores / softcap)
    softcap: Real,
    /// Pair neighbours, as GPT-J does, and not the two halves, as Llama does
    interleaved: bool,
    /// The size of a window: one number, or one for each axis
    kernel: Option<OneOrMany<usize>>,
    /// The step between patches: one number, or one for each axis
    stride: Option<OneOrMany<usize>>,
    /// The padding: one number, one for each axis, before and after for each, `same` or `valid`
    padding: Option<Padding>,
    /// What a transposed convolution adds at the end of each axis
    output_padding: Option<OneOrMany<usize>>,
    /// The step between a filter's taps: one number, or one for each axis
    dilation: Option<OneOrMany<usize>>,
    /// The number of groups that the channels are split into
    groups: usize,
    /// The quantisation scheme, such as mxfp4, nvfp4, q4_0, fp8-row or uint4-g128
    scheme: String,
    /// How a scale is chosen: max, half, floor, ceil, even or rceil; the scheme's own by default
    rule: String,
    /// Swap the last two axes of b
    transpose_b: bool,
    /// The length of a block that shares a scale, where the shapes leave it open
    block: usize,
    /// The scales are in NVIDIA's tiles of 128 rows by 4 blocks
    swizzled: bool,
    /// Each byte holds two codes along k, the first in its low bits: int4, uint4 or e2m1
    nibbles: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "expected whole numbers, `same` or `valid`")]
enum Padding {
    Named(String),
    Sizes(OneOrMany<usize>),
}

static SCHEMAS: LazyLock<Map<String, Json>> =
    LazyLock::new(|| keys::properties(keys::describe::<Parameters>));
static NAMES: LazyLock<Json> = LazyLock::new(|| serde_json::json!(Parameters::default()));

/// Whether a definition's parameter with this name is an option, and not a tensor.
pub fn is_option(name: &str) -> bool {
    NAMES.get(name).is_some()
}

fn options(
    definition: &Definition,
) -> impl Iterator<Item = (&'static str, Option<&'static Term>)> + use<> {
    definition.parameters().filter(|(name, _)| is_option(name))
}

/// The JSON Schema of each of a definition's options.
pub fn schemas(definition: &Definition) -> Map<String, Json> {
    let own = |(name, _): (&str, _)| {
        let mut schema = SCHEMAS[name].clone();
        schema.as_object_mut().and_then(|schema| schema.remove("default"));
        (name.into(), schema)
    };
    options(definition).map(own).collect()
}

/// Every option of a definition by name, checked, with defaults filled in.
pub fn resolve(definition: &Definition, given: toml::Table) -> Result<Json> {
    let own_name = |key: &str| {
        ALIASES.iter().find(|alias| alias.0 == key).map_or(key, |alias| alias.1).to_string()
    };
    let given: toml::Table =
        given.into_iter().map(|(key, value)| (own_name(&key), value)).collect();
    if let Some(key) = given.keys().find(|key| options(definition).all(|(name, _)| name != *key)) {
        return Err(Error::unknown("key", key, options(definition).map(|(name, _)| name)).at(key));
    }
    let mut read = serde_json::json!(keys::parse::<Parameters>(given.clone())?);
    // Only a reduction works along several axes.
    if given.contains_key("axis") && options(definition).all(|(name, _)| name != "keepdims") {
        let [axis] = &read["axis"].as_array().expect("it is a list")[..] else {
            return Err(crate::error!("{} works along one axis", definition.name()).at("axis"));
        };
        read["axis"] = axis.clone();
    }
    let value = |(name, default): (&str, Option<&Term>)| match default {
        _ if given.contains_key(name) => Ok((name.into(), read[name].clone())),
        Some(default) => Ok((name.into(), literal(default))),
        None => Err(crate::error!("missing field `{name}`")),
    };
    options(definition).map(value).collect::<Result<Map<_, _>>>().map(Json::Object)
}

/// A default, as a signature writes it.
fn literal(term: &Term) -> Json {
    match &term.syntax {
        Syntax::Number(x, true) => (*x as i64).into(),
        Syntax::Number(x, false) => (*x).into(),
        Syntax::Text(text) => text.as_str().into(),
        Syntax::List => term.parts.iter().map(literal).collect(),
        Syntax::Call(_) => literal(&term.parts[0]).as_i64().map(|x| -x).into(),
        Syntax::Name(name) => {
            constant(name).filter(|it| it.given().is_some()).map(|_| name == "True").into()
        }
        _ => unreachable!("a default is a literal"),
    }
}

/// An option's value in the language.
pub fn value(option: &Json) -> Value {
    match option {
        Json::Bool(is) => (*is).into(),
        Json::Number(x) => {
            x.as_i64().map_or_else(|| x.as_f64().unwrap_or(f64::NAN).into(), Value::from)
        }
        Json::String(text) => {
            text.parse::<f64>().map_or_else(|_| Value::Text(text.clone()), Value::from)
        }
        Json::Array(items) => Value::List(items.iter().map(value).collect()),
        Json::Null | Json::Object(_) => Value::None,
    }
}
