//! The JSON Schema of a scenario, put together from the types that read its parts.

use serde_json::{Map, Value, json};

use crate::files::ReadOptions;
use crate::keys::{self, Describe};
use crate::{backend, op};

use super::VariantOptions;
use super::axis::Range;
use super::case::CaseOptions;
use super::input::InputOptions;

/// The JSON Schema of a scenario file.
pub fn schema() -> Value {
    let mut input = keys::describe::<InputOptions>().to_value();
    let reading = keys::properties(keys::describe::<ReadOptions>);
    for (key, schema) in reading.into_iter().filter(|(key, _)| key != "shape") {
        input["properties"][key] = schema;
    }
    let length = input["properties"]["shape"]["items"].take();
    input["properties"]["shape"]["items"] =
        json!({ "anyOf": [length, { "type": "string", "description": "A name from `sizes`." }] });

    let backends = backend::BackendKind::all()
        .map(|kind| (kind.name, keys::properties(kind.options)))
        .collect();
    let variant = closed(keys::describe::<VariantOptions>, "backend", backends);

    let operations =
        op::OperationKind::all().map(|kind| (&*kind.name, kind.parameters())).collect();
    let mut scenario = closed(keys::describe::<CaseOptions>, "op", operations);
    let names = scenario["properties"]["op"].as_object_mut().and_then(|op| op.remove("enum"));
    scenario["properties"]["op"]["anyOf"] = json!([{ "enum": names }, { "pattern": "\\W" }]);
    scenario["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    scenario["title"] = "An fpaudit scenario".into();
    scenario["properties"]["inputs"]["additionalProperties"] = input;
    scenario["properties"]["variants"]["additionalProperties"] = variant;
    scenario["properties"]["sweep"] = json!({ "$ref": "#/$defs/sweep" });
    scenario["$defs"]["sweep"] = json!({
        "description": "One case for each combination. A key is the dotted path of any value.",
        "type": "object",
        "additionalProperties": { "anyOf": [
            { "type": "array", "minItems": 1 },
            keys::describe::<Range>(),
            { "$ref": "#/$defs/sweep" },
        ] },
    });
    scenario
}

/// A table with the `common` keys, those of the kind that `selector` names, and no others.
fn closed(common: Describe, selector: &str, kinds: Vec<(&str, Map<String, Value>)>) -> Value {
    let mut schema = common().to_value();
    let names: Vec<&str> = kinds.iter().map(|kind| kind.0).collect();
    schema["properties"][selector]["enum"] = names.into();
    let branch = |(position, (name, own)): (usize, (&str, Map<String, Value>))| {
        // The first kind is the default.
        let required = &[selector][..usize::from(position > 0)];
        json!({
            "if": { "properties": { selector: { "const": name } }, "required": required },
            "then": { "properties": own },
        })
    };
    schema["allOf"] = kinds.into_iter().enumerate().map(branch).collect();
    schema["unevaluatedProperties"] = false.into();
    schema
}
