//! Backends that run on an NVIDIA GPU.

use super::Kind;

/// The GPU backends.
pub const KINDS: &[Kind] = &[];
