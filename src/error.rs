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
}

/// The result of anything that can fail on bad input.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error with this cause.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None, key: Vec::new() }
    }

    /// A name that is not among `known`, with the nearest spelling as the remedy.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let likeness =
            |other: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), other);
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let error = Self::new(format!("unknown {what} `{name}`"));
        match nearest {
            Some(nearest) if likeness(nearest) >= 0.5 => {
                error.help(format!("did you mean `{nearest}`?"))
            }
            Some(_) => error.help(format!("use one of: {}", known.join(", "))),
            None => error,
        }
    }

    /// Adds the remedy.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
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
#[macro_export]
macro_rules! error {
    ($($message:tt)*) => { $crate::error::Error::new(format!($($message)*)) };
}

/// Returns an [`Error`] built from a format string.
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error!($($message)*)) };
}
