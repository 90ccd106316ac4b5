//! Drives a kernel over the shapes and values that break kernels, and shrinks what fails.
//!
//! A [`Space`] says what may vary and plans [`FuzzTrial`]s. The caller runs each and tells what it
//! saw, so that one search serves scenario variants and Python functions alike.

mod layout;
mod outcome;
mod search;
mod space;
#[cfg(test)]
mod tests;
mod trial;
mod values;
mod variants;

pub use layout::{Placed, Strides};
pub use outcome::{Fault, Observation};
pub use search::search;
pub use space::{Content, FuzzOptions, InputPattern, Length, Space};
pub use trial::FuzzTrial;
pub use values::Filling;
pub use variants::Campaign;
