//! `fpaudit new`.

use std::io::Write;
use std::path::PathBuf;

use crate::error::{Context, Result};
use crate::scenario::builtin;

use super::output::{Outcome, print, warn};

/// Write a commented scenario to start from
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fpaudit new mine.toml --from sparse-vs-dense")]
pub struct Args {
    /// The file to create, which must not exist; without it, standard output
    file: Option<PathBuf>,
    /// Copy this built-in scenario instead
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
}

impl Args {
    pub fn execute(self) -> Result<Outcome> {
        let text = self.from.as_deref().map_or(Ok(builtin::STARTER), builtin::text)?;
        match &self.file {
            Some(path) => {
                std::fs::File::create_new(path)
                    .and_then(|mut file| file.write_all(text.as_bytes()))
                    .about(path.display())?;
                warn(&format!("Wrote {}; `fpaudit run` runs it.", path.display()));
            }
            None => print(text)?,
        }
        Ok(Outcome::Passed)
    }
}
