//! Tests that drive the binary as a user would.

mod support;

mod run;

mod complex;
mod docs;
mod exact;
mod sparse;

mod files;
mod gguf;
mod limits;

mod inspect;
mod quantised;
mod schemes;

mod compare;
mod logs;
mod simulation;
mod solvers;
mod sound;
mod spread;
mod unread;

mod gpu;

mod judge;
mod verdicts;

mod libraries;
mod reveal;

mod fuzz;
mod gates;
mod mistakes;
mod output;
mod overwriting;
mod renderers;
mod sweeps;

mod expressions;
mod layers;
