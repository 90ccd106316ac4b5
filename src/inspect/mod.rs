//! What one number is made of, and what a whole tensor holds.

mod census;
mod findings;
mod hint;
#[cfg(test)]
mod tests;
mod value;

pub use census::{Census, ClassCounts};
pub use findings::{Inspection, Named, is_value};
pub use hint::{Hint, HintKind, hints};
pub use value::{Anatomy, RoundedValue};
