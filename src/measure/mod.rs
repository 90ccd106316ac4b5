//! Streaming statistics of a difference, and what they show.
//!
//! `sides` lines two tensors up, `single`, `double` and `general` measure them a block at a time into a
//! `tally`, and `diff` turns that into figures. The work is cut up by the element count alone, so
//! no figure depends on the number of threads or on the vector width.

mod block;
mod comparison;
mod diff;
mod digest;
mod double;
mod general;
mod histogram;
mod locate;
mod logits;
mod map;
mod modulus;
mod nearer;
mod pass;
mod sides;
mod single;
mod specials;
mod spread;
mod sums;
mod tally;
#[cfg(test)]
mod tests;
mod tolerance;
pub mod words;

pub use comparison::{
    ComparedSide, Comparison, Gate, Masks, Relation, UsualTolerances, aligned, error_of_data,
};
pub use diff::{Bits, Diff, ElementPair, diff, error};
pub use digest::{SPARSE_DIGEST, digest};
pub use histogram::Bin;
pub use locate::{Location, Marker, locate, locate_at};
pub use logits::{Flip, Logits};
pub use map::Map;
pub use modulus::modulus;
pub use nearer::{Nearer, Side, nearer};
pub use sides::read_text;
pub use spread::{Course, SoundSpread, SpreadReading, SpreadStanding};
pub use tolerance::Tolerance;
