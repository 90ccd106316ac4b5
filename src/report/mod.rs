//! The report: its data, and one file for each way to render it.

mod data;
mod summary;
pub mod table;
pub mod text;

pub use data::{Case, Element, InputError, Pair, Repeats, Report, Status, Timing, Variant};

/// A way to render a report.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Style {
    /// For a terminal
    #[default]
    Table,
    /// For scripts, baselines and merging
    Json,
}

impl Report {
    /// The report as text. `verbose` adds detail to the styles that people read.
    pub fn render(&self, style: Style, verbose: bool) -> String {
        match style {
            Style::Table => table::render(self, verbose),
            Style::Json => text::json(self),
        }
    }
}
