//! `fpaudit list`.

use serde::Serialize;

use crate::error::Result;
use crate::report::wrap::columns;
use crate::scenario::builtin;

use super::output::{ExitOutcome, OutputArgs};

/// List the built-in scenarios
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fpaudit list --format json")]
pub struct ListArgs {}

#[derive(Serialize)]
struct BuiltinEntry {
    name: String,
    title: String,
    description: String,
}

impl ListArgs {
    pub fn execute(self, output: &OutputArgs) -> Result<ExitOutcome> {
        let entry = |scenario: crate::scenario::Scenario| {
            let text = |key| {
                scenario
                    .table
                    .get(key)
                    .and_then(toml::Value::as_str)
                    .unwrap_or_default()
                    .trim()
                    .to_string()
            };
            BuiltinEntry {
                title: text("title"),
                description: text("description"),
                name: scenario.name,
            }
        };
        let entries: Vec<BuiltinEntry> = builtin::all()?.into_iter().map(entry).collect();
        output.data(&entries, || {
            columns(
                entries.iter().map(|entry| vec![entry.name.clone(), entry.title.clone()]).collect(),
                0,
            )
        })?;
        Ok(ExitOutcome::Passed)
    }
}
