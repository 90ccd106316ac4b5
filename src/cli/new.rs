//! `fpaudit new`.

use std::path::PathBuf;

use crate::error::Result;
use crate::report::wrap;
use crate::scenario::builtin;
use crate::{error, files};

use super::output::{ExitOutcome, print, screen, warn};

/// Write a commented scenario to start from
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fpaudit new mine.toml --from sparse-vs-dense")]
pub struct NewArgs {
    /// The file to create, which must not exist; without it, standard output
    file: Option<PathBuf>,
    /// Copy this built-in scenario instead
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
}

impl NewArgs {
    pub fn execute(self) -> Result<ExitOutcome> {
        let text = self.from.as_deref().map_or(Ok(builtin::STARTER), builtin::text)?;
        match &self.file {
            Some(path) if path.symlink_metadata().is_ok() => {
                return Err(error!("{} exists already", path.display())
                    .help("name a new file, or none to print the scenario"));
            }
            Some(path) => {
                files::replace(path, |out| out.write_all(text.as_bytes()))?;
                let command = shlex::try_join(["fpaudit", "run", &path.to_string_lossy()]);
                let advice = || wrap::command("Written. To run it: ", &command.unwrap_or_default());
                warn(&screen(&std::io::stderr()).show(advice));
            }
            None => print(text)?,
        }
        Ok(ExitOutcome::Passed)
    }
}
