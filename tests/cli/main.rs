//! Tests that drive the binary as a user would.

mod support;

mod run;

mod docs;
mod exact;

mod files;

mod inspect;

mod compare;

mod gpu;

mod judge;
mod verdicts;

// libraries

mod gates;
mod renderers;
mod sweeps;

// layers
