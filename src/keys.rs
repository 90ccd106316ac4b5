//! Reads typed options from TOML values, with errors that name the key and suggest a spelling.

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// Deserialises `value`. The error's `key` is the path to the fault within it.
pub fn parse<T: DeserializeOwned>(value: impl Into<toml::Value>) -> Result<T> {
    serde_path_to_error::deserialize(value.into()).map_err(|failure| {
        let mut error = explain(failure.inner().message());
        error.key = failure.path().iter().map(ToString::to_string).collect();
        error
    })
}

/// serde words a misspelling as "unknown field `x`, expected one of `a`, `b`".
fn explain(message: &str) -> Error {
    let what = match message.split(" `").next() {
        Some("unknown field") => "key",
        Some("unknown variant") => "value",
        _ => {
            let (cause, help) = message.split_once("\n  help: ").unzip();
            return help.into_iter().fold(Error::new(cause.unwrap_or(message)), Error::help);
        }
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    Error::unknown(what, quoted.next().unwrap_or_default(), quoted)
}

/// Implements `Serialize`, `Deserialize` and `JsonSchema` through `Display` and `FromStr`.
#[doc(hidden)]
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty, $description:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(
                &self,
                out: S,
            ) -> std::result::Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(
                input: D,
            ) -> std::result::Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(input)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $description })
            }
        }
    };
}

/// A function that gives the JSON Schema of a table of keys.
pub type Describe = fn() -> schemars::Schema;

/// The JSON Schema of `T`, with nothing left behind a reference.
pub fn describe<T: schemars::JsonSchema>() -> schemars::Schema {
    let settings = schemars::generate::SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>()
}

/// Each key of a table, with its own schema.
pub fn properties(describe: Describe) -> serde_json::Map<String, serde_json::Value> {
    describe().get("properties").and_then(|keys| keys.as_object()).cloned().unwrap_or_default()
}

/// For a table read in parts, makes an unknown key's suggestion draw on every part.
pub fn suggest_among(error: Error, known: &[serde_json::Map<String, serde_json::Value>]) -> Error {
    match &error.key[..] {
        [key] if error.message.starts_with("unknown key") => Error::unknown(
            "key",
            key,
            known.iter().flat_map(|keys| keys.keys().map(String::as_str)),
        )
        .at(key),
        _ => error,
    }
}

/// A value that may be written alone or as a list.
#[derive(Debug, Clone, PartialEq, serde::Serialize, schemars::JsonSchema)]
#[schemars(with = "OneOrList<T>", bound = "T: schemars::JsonSchema")]
pub struct OneOrMany<T>(pub Vec<T>);

#[derive(schemars::JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only describes the schema")]
enum OneOrList<T> {
    One(T),
    Many(Vec<T>),
}

// Written by hand because an untagged enum would hide the element's own error message.
impl<'de, T: DeserializeOwned> serde::Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        let items = match toml::Value::deserialize(input)? {
            toml::Value::Array(items) => items,
            item => vec![item],
        };
        items
            .into_iter()
            .map(parse)
            .collect::<Result<_>>()
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

/// Like [`parse`], for a type with flattened fields, in which serde would let unknown keys pass.
pub fn parse_with_rest<T: DeserializeOwned + schemars::JsonSchema>(
    table: toml::Table,
) -> Result<T> {
    let known = properties(describe::<T>);
    match table.keys().find(|key| !known.contains_key(*key)) {
        Some(key) => Err(Error::unknown("key", key, known.keys().map(String::as_str)).at(key)),
        None => parse(table),
    }
}
