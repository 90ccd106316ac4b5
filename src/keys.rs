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
            return Error { help: help.map(String::from), ..Error::new(cause.unwrap_or(message)) };
        }
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    Error::unknown(what, quoted.next().unwrap_or_default(), quoted)
}

/// Implements `Serialize`, `Deserialize` and `JsonSchema` through `Display` and `FromStr`.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty, $description:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(input)?.parse().map_err(serde::de::Error::custom)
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
