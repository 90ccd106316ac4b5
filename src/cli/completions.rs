//! `fpaudit completions`.

use clap_complete::Shell;

use crate::error::Result;

use super::Cli;
use super::output::{ExitOutcome, print};

/// Print a script that lets a shell complete commands and flags
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(fpaudit completions bash)")]
pub struct CompletionsArgs {
    /// The shell
    shell: Shell,
}

impl CompletionsArgs {
    pub fn execute(self) -> Result<ExitOutcome> {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::grammar(), "fpaudit", &mut script);
        print(&String::from_utf8_lossy(&script))?;
        Ok(ExitOutcome::Passed)
    }
}
