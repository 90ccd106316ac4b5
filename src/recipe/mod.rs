//! Recipes: arithmetic spelled out, and its execution on a CPU.

pub mod tensor_core;
