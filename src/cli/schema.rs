//! `fpaudit schema`.

use crate::error::Result;
use crate::report::{Report, text};
use crate::scenario;

use super::output::{ExitOutcome, print};

/// Print the JSON Schema of reports or of scenarios
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fpaudit schema scenario > scenario.schema.json")]
pub struct SchemaArgs {
    /// Which one
    #[arg(value_enum)]
    of: SchemaName,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchemaName {
    /// What --format json prints
    Report,
    /// A scenario file, for editors that check TOML
    Scenario,
}

impl SchemaArgs {
    pub fn execute(self) -> Result<ExitOutcome> {
        print(&match self.of {
            SchemaName::Report => text::json(&schemars::schema_for!(Report)),
            SchemaName::Scenario => text::json(&scenario::schema()),
        })?;
        Ok(ExitOutcome::Passed)
    }
}
