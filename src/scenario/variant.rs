//! One way to compute a case.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::backend::{self, Backend, Layouts};
use crate::diagnose::Verdict;
use crate::error::Result;
use crate::keys::{self, OneOrMany};
use crate::number::Format;
use crate::number::print::Printf;
use crate::op::Op;

use super::Limits;

/// The keys that any variant takes. Its backend's own options stand beside them.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VariantOptions {
    /// What computes the result; `cpu` by default, unless a `command` or a `file` is given.
    backend: Option<String>,
    /// The format to compute in, in place of the scenario's.
    pub dtype: Option<Format>,
    /// How the operands lie in memory: one layout, or a table of them by input.
    pub layout: Layouts,
    /// Skip the variant, visibly, where its backend is missing.
    pub optional: bool,
    /// The verdict or verdicts with which it passes.
    pub expect: Option<OneOrMany<Verdict>>,
    /// Limits on its error against the exact result.
    pub limits: Limits,
    /// Run it this many times, and report how the results vary.
    pub repeat: Option<std::num::NonZeroU16>,
    /// With false, its bits are not expected to be the same each time.
    pub deterministic: Option<bool>,
    /// Pass the result through a C format, such as "%f" or "%g".
    pub print: Option<Printf>,
    #[serde(flatten)]
    #[schemars(skip)]
    backend_options: toml::Table,
}

/// One way to compute a case.
pub struct VariantSpec {
    /// Its name, unique in its case.
    pub name: String,
    /// The name of its backend.
    pub backend_name: &'static str,
    /// Its backend, configured.
    pub backend: Box<dyn Backend>,
    /// The keys that do not belong to the backend.
    pub options: VariantOptions,
}

impl VariantSpec {
    /// Reads a variant's keys. Paths are relative to `folder`.
    pub fn new(name: &str, table: toml::Table, folder: &Path) -> Result<Self> {
        let mut options: VariantOptions = keys::parse(table)?;
        let implied =
            ["command", "file"].into_iter().find(|key| options.backend_options.contains_key(*key));
        let kind =
            backend::BackendKind::named(options.backend.as_deref().or(implied).unwrap_or("cpu"))
                .map_err(|error| error.at("backend"))?;
        let backend = (kind.configure)(std::mem::take(&mut options.backend_options), folder)
            .map_err(|error| {
                let error = keys::suggest_among(
                    error,
                    &[keys::describe::<VariantOptions>, kind.options].map(keys::properties),
                );
                let takes_key = |other: &&backend::BackendKind| {
                    error
                        .key
                        .first()
                        .is_some_and(|key| keys::properties(other.options).contains_key(key))
                };
                match backend::BackendKind::all().find(takes_key).filter(|_| !takes_key(&kind)) {
                    Some(other) => {
                        crate::error!("the {} backend has no option `{}`", kind.name, error.key[0])
                            .help(format!(
                                "remove it, or use `backend = \"{}\"`, which has it",
                                other.name
                            ))
                            .at(&error.key[0])
                    }
                    None => error,
                }
            })?;
        Ok(Self { name: name.into(), backend_name: kind.name, backend, options })
    }

    /// A result computed elsewhere, which passes with the `expected` verdicts or the usual ones.
    pub fn of_result(
        name: String,
        result: impl Backend + 'static,
        expected: Option<Vec<Verdict>>,
    ) -> Self {
        let options =
            VariantOptions { expect: expected.map(OneOrMany), ..VariantOptions::default() };
        Self { name, backend_name: backend::file::NAME, backend: Box::new(result), options }
    }

    /// Whether no variant of `op` may have this name.
    pub fn is_reserved(name: &str, op: &Op) -> bool {
        name == "exact" || op.kind.inputs.iter().any(|input| input.name == name)
    }

    /// Fails unless it can compute `op` as it asks to.
    pub(super) fn check(&self, op: &Op, declared: Format) -> Result<()> {
        if Self::is_reserved(&self.name, op) {
            let error = crate::error!("a variant may not be called `{}`", self.name);
            return Err(error
                .help("`exact` and the inputs' names are taken by the files that --save writes"));
        }
        if self.options.expect.as_ref().is_some_and(|verdicts| verdicts.0.is_empty()) {
            return Err(
                crate::error!("`expect` lists no verdict, so nothing could pass").at("expect")
            );
        }
        self.options.limits.check()?;
        self.options.layout.check_names(op)?;
        self.backend.check(op, declared, &self.options.layout)
    }
}
