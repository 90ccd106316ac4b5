//! The pipeline from cases to a report, and the ways to drive it.

mod call;
mod case;
pub mod compare;
pub mod device_check;
mod environment;
mod execute;
mod filter;
mod fingerprint;
pub mod fuzz;
pub mod invariance;
mod journal;
mod printing;
pub mod reveal;
mod run;
mod save;
mod trace;
mod truth;
pub mod watch;

use std::path::PathBuf;

use crate::backend::Environment;
use crate::error::Result;
use crate::{files, report, scenario};

pub use call::{Call, Declaration, InputKey};
pub use environment::environment;
pub use execute::PreparedVariant;
pub use journal::Journal;
pub use run::{Finished, Request, RunPlan};

/// Choices that apply to every case of a run.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The folder to write each case's tensors under.
    pub save: Option<PathBuf>,
    /// Whether each result that is not small gets a map of its error.
    pub maps: bool,
    /// The coordinates of an element to follow step by step.
    pub trace: Option<Vec<usize>>,
    /// Whether a result that passes is explained too, by a search for its recipe and by its map.
    pub names_cause: bool,
    /// Whether the variants are repeated runs of one program, so that a race may be spoken of.
    pub repeats: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { save: None, maps: false, trace: None, names_cause: true, repeats: false }
    }
}

/// Audits one case and holds it to its limits. Also gives what its backends say of their environment.
///
/// A variant that cannot run is reported as failed. An error means that nothing could be audited or saved.
pub fn audit(
    case: &scenario::CaseSpec,
    settings: &Settings,
) -> Result<(report::Case, Environment)> {
    let (mut audited, environment) = case::audit(case, settings)?;
    files::check_unchanged()?;
    audited.hold_to_limits(case);
    Ok((audited, environment))
}
