//! The operations that are defined in the language of expressions.
//!
//! A definition's inputs are the parameters that `parameters.rs` does not list.

mod attention;
mod convolution;
mod elementwise;
mod quantisation;
mod rows;

use std::sync::LazyLock;

use crate::expression::{BUILTINS, Definition, ELEMENTWISE, FunctionTable, PARTS, RULES};

const FAMILIES: &[&[Definition]] = &[
    ELEMENTWISE,
    elementwise::ALL,
    PARTS,
    rows::ALL,
    attention::ALL,
    convolution::ALL,
    quantisation::ALL,
];

/// Those that are operations of their own.
pub fn named() -> impl Iterator<Item = &'static Definition> {
    FAMILIES.iter().copied().flatten().filter(|definition| !definition.name().starts_with('_'))
}

fn all() -> impl Iterator<Item = &'static Definition> {
    FAMILIES.iter().copied().flatten().chain(BUILTINS).chain(RULES)
}

/// Every function that an expression can call.
pub fn library() -> FunctionTable {
    static BY_NAME: LazyLock<rustc_hash::FxHashMap<&str, &Definition>> =
        LazyLock::new(|| all().map(|definition| (definition.name(), definition)).collect());
    &BY_NAME
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_definition_hides_another() {
        let mut seen = std::collections::HashSet::new();
        for definition in super::all() {
            assert!(seen.insert(definition.name()), "{} is defined twice", definition.name());
        }
    }
}
