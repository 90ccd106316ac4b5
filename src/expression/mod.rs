//! Expressions over a few primitives, and the interpreters that give them their meanings.
//!
//! Text is parsed (`syntax`) and lowered (`lower`) to a [`Graph`]. Any box of a graph's result is
//! itself a graph (`tiles`), so the interpreters only ever see small ones:
//!
//! - `enclose` gives each value with a bound on its own error, or with the variance that a
//!   [`Model`] of rounding expects;
//! - `adjoint` gives the tolerance of any weighted sum of the result's errors;
//! - `emulate` gives the bits under a recipe.

mod adjoint;
mod ball;
mod builder;
mod builtins;
mod complex;
mod definition;
mod einsum;
mod emulate;
mod enclose;
mod extended;
mod forms;
mod function;
mod graph;
mod lower;
mod maps;
mod model;
mod moves;
mod products;
mod reference;
mod restrict;
mod steps;
mod sums;
mod syntax;
mod tiles;
mod value;

pub use adjoint::Sensitivities;
pub use ball::Ball;
pub use builder::{Builder, mark_axes};
pub use builtins::{BUILTINS, ELEMENTWISE, TILES};
pub use complex::{PARTS, RULES};
pub use definition::{Alternative, Arguments, Body, Definition, Meaning};
pub use emulate::emulate;
pub use enclose::{Errors, Evaluation};
pub use function::{Function, finite};
pub(crate) use function::{each, inlined};
pub use graph::{Graph, NodeId, NumberClass, Primitive, ScanOrder, Site};
pub use lower::{ALIASES, Bindings, Choice, FunctionTable, Settings, constant, lower};
pub use model::{Edit, Model, RADIUS, StoredValue};
pub use reference::{LONGEST_HELD, Rigour, reference};
pub use steps::StepTrace;
pub use syntax::{Program, Syntax, Term};
pub use tiles::Tile;
pub use value::Value;
