//! Auditing two sets of files whose inputs are unknown.
