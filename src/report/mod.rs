//! The report: its data, the gates that it passes through, and one file for each way to render it.

mod baseline;
mod csv;
mod data;
mod gate;
mod growth;
mod html;
mod json;
mod junit;
mod markdown;
mod merge;
mod outline;
mod revealed;
mod screen;
mod spread;
mod summary;
pub mod table;
pub mod text;
pub mod watch;
pub mod wrap;

use std::io::{self, Write};

pub use baseline::{Accept, Baseline, EnvironmentChange};
pub use data::{
    Case, Element, InputError, Invariance, Pair, Repeats, Report, Setting, Status, Timing, Variant,
};
pub use gate::FailOn;
pub use growth::{Curve, GrowthCurve, Point, SweepSummary};
pub use merge::{Shard, ShardPart, merge, merge_environment};
pub use screen::Terminal;

/// A way to render a report.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Style {
    /// For a terminal
    #[default]
    #[value(alias = "txt")]
    Table,
    /// For scripts, baselines and merging
    Json,
    /// For a pull request or a bug report
    #[value(alias = "md")]
    Markdown,
    /// JUnit XML, for a CI system
    #[value(alias = "xml")]
    Junit,
    /// One self-contained page, with charts
    #[value(alias = "htm")]
    Html,
    /// A row for each case and variant
    Csv,
}

impl Report {
    /// Writes the report. `verbose` adds detail to the styles that people read.
    pub fn write(&self, style: Style, verbose: bool, out: &mut dyn Write) -> io::Result<()> {
        match style {
            Style::Table => out.write_all(table::render(self, verbose).as_bytes()),
            Style::Json => json::write(self, out),
            Style::Markdown => out.write_all(markdown::render(self, verbose).as_bytes()),
            Style::Junit => junit::write(self, out),
            Style::Html => html::write(self, verbose, out),
            Style::Csv => csv::write(self, out),
        }
    }
}
