//! The scenarios that are embedded in the binary.

use std::path::Path;

use crate::error::{Error, Result};

use super::Scenario;

macro_rules! embed {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../../scenarios/", $path, ".toml")))),*]
    };
}

/// Each file's path under `scenarios/` and its text, in the order that they run.
const FILES: &[(&str, &str)] = embed![
    // The classic reports of divergence.
    "sparse-vs-dense",
    "sparse-vs-dense-f64",
    "transposed-layout",
    "associativity",
    "f32-vs-f64-elementwise",
    "f32-vs-f64-matmul",
    "vanishing-values",
    "sparse-division",
    "nan-argmax",
    "nan-topk",
    // GPU arithmetic.
    "gpu/denormal-flushing",
    "gpu/tf32",
    "gpu/gpu-generations",
    "gpu/f16-accumulator-overflow",
    "gpu/atomics",
    // Installed libraries.
    "libraries/library-sparse-vs-dense",
    "libraries/library-transposed-layout",
    "libraries/library-f32-vs-f64",
    "libraries/library-vanishing-values",
    "libraries/convention-nan-max",
    "libraries/convention-nan-argmax",
    "libraries/convention-nan-argmax-unstored",
    "libraries/convention-nan-topk",
    "libraries/convention-nan-sort",
    "libraries/convention-zero-max",
    "libraries/convention-zero-sum",
    "libraries/convention-unstored-matmul",
    "libraries/convention-stored-zero-matmul",
    "libraries/convention-unstored-mul",
    "libraries/convention-unstored-div",
    "libraries/convention-subnormal",
    // The layers of a model.
    "layers/one-pass-variance",
    "layers/layer-norm-nan",
    "layers/softmax-overflow",
    "layers/flash-attention",
    "layers/convolution-tf32",
    "layers/scatter-atomics",
    "layers/cumsum-stalls",
    "layers/quantisation-schemes",
];

/// A commented scenario to start from.
pub const STARTER: &str = include_str!("starter.toml");

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The names of the built-ins.
pub fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(path, _)| name_of(path))
}

/// The text of a built-in.
pub fn text(name: &str) -> Result<&'static str> {
    let found = FILES.iter().find(|(path, _)| name_of(path) == name);
    found.map(|(_, text)| *text).ok_or_else(|| Error::unknown("built-in scenario", name, names()))
}

/// The built-in with this name.
pub fn named(name: &str) -> Result<Scenario> {
    Scenario::parse(name, name, Path::new(""), text(name)?)
}

/// Every built-in.
pub fn all() -> Result<Vec<Scenario>> {
    names().map(named).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_file_under_scenarios_is_embedded() {
        let folder =
            super::Scenario::find(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
        let mut on_disk: Vec<_> = folder.iter().map(|scenario| scenario.name.as_str()).collect();
        let mut embedded: Vec<_> = super::names().collect();
        on_disk.sort_unstable();
        embedded.sort_unstable();
        assert_eq!(on_disk, embedded);
    }
}
