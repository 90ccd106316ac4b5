//! The width and the colours of the place that text is laid out for.

use std::cell::Cell;

use anstyle::{AnsiColor, Style};
use clap::ValueEnum;

use crate::diagnose::Verdict;

/// Where text is to be shown.
#[derive(Debug, Clone, Copy)]
pub struct Terminal {
    /// The most columns that a line takes.
    pub width: usize,
    /// Whether verdicts are coloured.
    pub colour: bool,
}

thread_local!(static CURRENT: Cell<Terminal> = const { Cell::new(Terminal::FILE) });

impl Terminal {
    /// A file or a pipe.
    pub const FILE: Self = Self { width: 100, colour: false };

    /// Below this, indents and figures leave no room for words.
    const NARROWEST: usize = 40;

    /// Runs `render` with this thread's paragraphs and tables laid out for this screen.
    pub fn show<T>(self, render: impl FnOnce() -> T) -> T {
        let before = CURRENT.replace(Self { width: self.width.max(Self::NARROWEST), ..self });
        let rendered = render();
        CURRENT.set(before);
        rendered
    }

    pub(super) fn current() -> Self {
        CURRENT.get()
    }
}

/// Text that is laid out already, in green if it tells of a pass and else in red.
pub(super) fn coloured_outcome(text: &str, passed: bool) -> String {
    coloured(text, if passed { AnsiColor::Green } else { AnsiColor::Red })
}

/// A cell that is laid out already, with each verdict in its colour.
pub(super) fn coloured_verdicts(cell: &str) -> String {
    let word = |word: &str| match Verdict::from_str(word.trim_end_matches([' ', ',']), false) {
        Ok(Verdict::Undecided) => coloured(word, AnsiColor::Yellow),
        Ok(verdict) => coloured_outcome(word, verdict.passes(None)),
        Err(_) => word.into(),
    };
    cell.split_inclusive(' ').map(word).collect()
}

fn coloured(text: &str, colour: AnsiColor) -> String {
    let style = if Terminal::current().colour { colour.on_default() } else { Style::new() };
    let (words, rest) = text.split_at(text.trim_end_matches([' ', ',', '\n']).len());
    format!("{style}{words}{style:#}{rest}")
}
