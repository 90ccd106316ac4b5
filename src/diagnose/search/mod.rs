//! The search for a recipe that reproduces a result bit for bit.
