//! What two outputs tell by themselves, without the inputs that they came from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Location;

/// What two outputs tell by themselves.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// Where the differences sit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
}

impl Comparison {
    /// The findings in sentences, the most telling first.
    pub fn sentences(&self) -> Vec<String> {
        self.location.iter().map(|at| format!("The differences are {}.", at.place)).collect()
    }
}
