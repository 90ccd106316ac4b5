//! The one error type: a cause, and where known a place and a remedy.

use std::fmt;

/// Why something could not be done.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// The cause, naming the file or value at fault.
    pub message: String,
    /// What to try instead.
    pub help: Option<String>,
    /// The path of the scenario key at fault, outermost first.
    pub key: Vec<String>,
    /// Whether the request is sound, and the device or library at hand cannot serve it.
    pub(crate) is_unsupported: bool,
}

/// The result of anything that can fail on bad input.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error with this cause. A line that quotes a great deal of input loses its middle.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: shortened(message.into()),
            help: None,
            key: Vec::new(),
            is_unsupported: false,
        }
    }

    /// A name that is not among `known`, with the nearest spelling as the remedy.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        /// Comparing two spellings takes the product of their lengths.
        const LONGEST_COMPARED: usize = 200;
        const LISTED: usize = 60;
        let (known, typed): (Vec<&str>, _) = (known.into_iter().collect(), name.to_lowercase());
        let compared =
            known.iter().filter(|other| typed.len().max(other.len()) <= LONGEST_COMPARED);
        let likeness = |other| (strsim::normalized_damerau_levenshtein(&typed, other), other);
        let nearest = compared.copied().map(likeness).max_by(|a, b| a.0.total_cmp(&b.0));
        let error = Self::new(format!("unknown {what} `{name}`"));
        match nearest {
            Some((0.5.., nearest)) => error.help(format!("did you mean `{nearest}`?")),
            _ if known.is_empty() => error,
            _ if known.len() > LISTED => {
                error.help(format!("use one of: {}, ...", known[..LISTED].join(", ")))
            }
            _ => error.help(format!("use one of: {}", known.join(", "))),
        }
    }

    /// Adds the remedy.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(shortened(help.into()));
        self
    }

    /// Marks a limit of the device or library at hand, for which optional work is skipped.
    pub(crate) fn unsupported(self) -> Self {
        Self { is_unsupported: true, ..self }
    }

    /// Puts `subject: ` before the message.
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// Places the error under a scenario key, so that the message can point at its line.
    pub fn at(mut self, key: impl Into<String>) -> Self {
        self.key.insert(0, key.into());
        self
    }
}

fn shortened(text: String) -> String {
    const LONGEST_LINE: usize = 1000;
    if text.len() <= LONGEST_LINE {
        return text;
    }
    let shorten = |line: &str| match line.len() {
        ..=LONGEST_LINE => line.into(),
        length => {
            let (head, tail) =
                (line.floor_char_boundary(200), line.ceil_char_boundary(length - 200));
            format!("{}...{}", &line[..head], &line[tail..])
        }
    };
    text.split('\n').map(shorten).collect::<Vec<String>>().join("\n")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Error {}

/// Turns another library's error into ours.
pub trait Context<T> {
    /// Names what was being worked on.
    fn about(self, subject: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for std::result::Result<T, E> {
    fn about(self, subject: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error::new(format!("{subject}: {error}")))
    }
}

/// Builds an [`Error`] from a format string.
#[doc(hidden)]
#[macro_export]
macro_rules! error {
    ($($message:tt)*) => { $crate::error::Error::new(format!($($message)*)) };
}

/// Returns an [`Error`] built from a format string.
#[doc(hidden)]
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error!($($message)*)) };
}
