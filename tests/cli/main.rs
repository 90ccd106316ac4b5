//! Tests that drive the binary as a user would.

mod support;

mod run;

mod docs;
mod exact;
mod sparse;

mod files;

mod inspect;

mod compare;

mod gpu;

mod judge;
mod verdicts;

mod libraries;
mod reveal;

mod gates;
mod renderers;
mod sweeps;

mod layers;
