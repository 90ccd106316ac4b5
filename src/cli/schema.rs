//! `fpaudit schema`.

use crate::error::Result;
use crate::report::{Report, text};
use crate::scenario;

use super::output::{Outcome, print};

/// Print the JSON Schema of reports or of scenarios
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fpaudit schema scenario > scenario.schema.json")]
pub struct Args {
    /// Which one
    #[arg(value_enum)]
    of: Subject,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    /// What --format json prints
    Report,
    /// A scenario file, for editors that check TOML
    Scenario,
}

impl Args {
    pub fn execute(self) -> Result<Outcome> {
        print(&match self.of {
            Subject::Report => text::json(&schemars::schema_for!(Report)),
            Subject::Scenario => text::json(&scenario::schema()),
        })?;
        Ok(Outcome::Passed)
    }
}
