//! The terminal form of a comparison of files.
