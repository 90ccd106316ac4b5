//! The pipeline from cases to a report, and the ways to drive it.

mod case;
pub mod compare;
pub mod device_check;
mod environment;
mod execute;
mod save;
mod truth;

use std::path::PathBuf;

pub use case::audit;
pub use environment::environment;
pub use execute::Prepared;

/// Choices that apply to every case of a run.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The folder to write each case's tensors under.
    pub save: Option<PathBuf>,
    /// Whether each result that is not small gets a map of its error.
    pub maps: bool,
    /// The coordinates of an element to follow step by step.
    pub trace: Option<Vec<usize>>,
}
