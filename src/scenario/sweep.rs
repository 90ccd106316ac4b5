//! A scenario's cases, each made only when it is asked for.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use toml::{Table, Value};

use crate::backend::file::relative_to;
use crate::error;
use crate::error::{Error, Result};
use crate::files::Guard;
use crate::measure::words::grouped;

use super::assignment::{KeyPath, assign, resolve, segments};
use super::axis::{self, SweptKey};
use super::{Assignment, CaseSpec, Scenario};

/// The cases of a scenario: one for each combination under `[sweep]`, the last key varying fastest.
pub struct Sweep {
    /// The scenario.
    pub scenario: Arc<Scenario>,
    /// Whether `--set` holds one of its axes to a single value.
    pub pinned: bool,
    /// The scenario's keys without the sweep.
    base: Table,
    axes: Vec<SweptKey>,
    assignments: Vec<(KeyPath, Assignment)>,
}

const MAX_KEYS: usize = 100;

/// Stands in an error's key for a place on the command line.
const COMMAND_LINE: &str = "--set";

impl Sweep {
    /// The most cases that a run may have, before any filter or shard.
    pub const MAX_CASES: usize = 1_000_000;

    /// Reads a scenario's sweep. Assigning to a swept key pins it, and to `sweep.KEY` sweeps it.
    pub fn new(scenario: Scenario, assignments: &[Assignment]) -> Result<Self> {
        let (base, scenario) = (scenario.table.clone(), Arc::new(scenario));
        let mut sweep =
            Self { scenario, pinned: false, base, axes: Vec::new(), assignments: Vec::new() };
        sweep.read(assignments).map_err(|error| sweep.locate(error))?;
        Ok(sweep)
    }

    pub(super) fn too_many() -> Error {
        error!("a sweep has at most {} cases", grouped(Self::MAX_CASES as u64))
            .help("take fewer values, or pin a key with --set")
    }

    fn read(&mut self, assignments: &[Assignment]) -> Result<()> {
        let mut entries = Vec::new();
        match self.base.remove("sweep") {
            Some(table @ Value::Table(_)) => {
                axis::entries(vec!["sweep".into()], table, &mut entries)
            }
            Some(_) => return Err(error!("`sweep` must be a table").at("sweep")),
            None => {}
        }
        let typed = |given: &Assignment| vec![COMMAND_LINE.into(), given.key.clone()];
        let (swept, fixed): (Vec<_>, Vec<_>) =
            assignments.iter().partition(|given| segments(&given.key)[0] == "sweep");
        for given in fixed {
            let paths = resolve(&self.base, &given.key);
            for path in paths.map_err(|error| Error { key: typed(given), ..error })? {
                self.assignments.push((path.clone(), given.clone()));
                assign(&mut self.base, &path, &given.value)?;
            }
        }
        for (written, values) in entries {
            let key = written[1..].join(".");
            self.axes.push(SweptKey::new(&self.base, &key, values, written.clone())?);
            // Before any is pinned, so that ranges cannot fill the memory.
            let listed: usize = self.axes.iter().map(|axis| axis.values.len()).sum();
            if self.axes.len() > MAX_KEYS {
                return Err(Error {
                    key: written,
                    ..error!("a sweep has at most {MAX_KEYS} keys")
                });
            } else if listed > 2 * Self::MAX_CASES {
                return Err(Error { key: written, ..Self::too_many() });
            }
        }
        for given in swept {
            let key = segments(&given.key)[1..].join(".");
            let axis = SweptKey::new(&self.base, &key, given.value.clone(), typed(given))?;
            match self.axes.iter_mut().find(|other| other.paths == axis.paths) {
                Some(other) => (other.values, other.written) = (axis.values, axis.written),
                None => self.axes.push(axis),
            }
        }
        let (mut paths, mut labels, mut cases) = (HashSet::new(), HashSet::new(), 1usize);
        for axis in &mut self.axes {
            let refuse = |error| Err(Error { key: axis.written.clone(), ..error });
            if let Some(path) = axis.paths.iter().find(|&path| !paths.insert(path.clone())) {
                return refuse(error!("`{}` is swept twice", path.join(".")));
            }
            let given = |path: &KeyPath| {
                self.assignments.iter().rfind(|(set, _)| set == path).map(|(_, given)| &given.value)
            };
            let first = given(&axis.paths[0]);
            if let Some(value) = first.filter(|_| axis.paths.iter().all(|at| given(at) == first)) {
                (axis.values, self.pinned) = (vec![axis::labelled(value.clone())], true);
            }
            cases = cases.saturating_mul(axis.values.len());
            if cases > Self::MAX_CASES {
                return refuse(Self::too_many());
            }
            if !labels.insert(axis.label.clone()) {
                axis.label = axis.paths[0].join(".");
            }
        }
        Ok(())
    }

    /// The number of cases, which is at least one.
    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.values.len()).product()
    }

    fn choices(&self, index: usize) -> impl Iterator<Item = (&SweptKey, &(Value, String))> {
        let mut stride = self.count();
        self.axes.iter().map(move |axis| {
            stride /= axis.values.len();
            (axis, &axis.values[index / stride % axis.values.len()])
        })
    }

    /// Each swept key of a case, with its value and that value's text.
    pub fn point(&self, index: usize) -> impl Iterator<Item = (&str, &Value, &str)> {
        self.choices(index).map(|(axis, (value, text))| (axis.label.as_str(), value, text.as_str()))
    }

    /// A case's name, such as `growth[k=64,seed=1]`.
    pub fn name(&self, index: usize) -> String {
        let values: Vec<_> =
            self.point(index).map(|(key, _, text)| format!("{key}={text}")).collect();
        match values.is_empty() {
            true => self.scenario.name.clone(),
            false => format!("{}[{}]", self.scenario.name, values.join(",")),
        }
    }

    /// One case, checked as far as it can be without running it.
    pub fn case(&self, index: usize) -> Result<CaseSpec> {
        let mut swept: Vec<(&KeyPath, &Value)> = self
            .choices(index)
            .flat_map(|(axis, (value, _))| axis.paths.iter().map(move |path| (path, value)))
            .collect();
        // A value goes in before the parts of it that are set on their own.
        swept.sort_by_key(|(path, _)| path.len());
        let overwritten = self
            .assignments
            .iter()
            .filter(|(set, _)| swept.iter().any(|(path, _)| set.starts_with(path)))
            .map(|(path, given)| (path, &given.value));
        let mut table = self.base.clone();
        (swept.iter().copied().chain(overwritten))
            .try_for_each(|(path, value)| assign(&mut table, path, value))
            .and_then(|()| CaseSpec::read(&self.scenario, self.name(index), table))
            .map_err(|error| self.locate(error))
    }

    /// The names of the variants, leaving aside any that the sweep adds.
    pub fn variant_names(&self) -> impl Iterator<Item = &String> {
        self.base.get("variants").and_then(Value::as_table).into_iter().flat_map(Table::keys)
    }

    /// For each axis of an input, the size that its length is written as, if it is one.
    pub fn size_names(&self, input: &str) -> Vec<Option<String>> {
        let shape = || self.base.get("inputs")?.get(input)?.get("shape")?.as_array();
        shape().into_iter().flatten().map(|length| length.as_str().map(String::from)).collect()
    }

    /// Whether the swept key with this label sets a size.
    pub fn sweeps_size(&self, label: &str) -> bool {
        self.axes.iter().any(|axis| axis.label == label && axis.paths[0][0] == "sizes")
    }

    /// Text that is the same for two sweeps only if they describe the same cases.
    pub fn definition(&self) -> String {
        let axes: Vec<_> = self.axes.iter().map(|axis| (&axis.paths, &axis.values)).collect();
        format!("{:?}", (&self.scenario.name, &self.base, axes))
    }

    /// Names to `guard` the scenario's own file, and every file that any case reads or runs.
    pub fn protect_inputs(&self, guard: &mut Guard) {
        guard.protect_file(&self.scenario.address);
        self.paths_under(&["file"]).iter().for_each(|spec| guard.protect_tensors(spec));
        let programs = self.paths_under(&["command", "library", "python"]);
        programs.iter().for_each(|path| guard.protect_file(path));
    }

    /// The paths that any case names under one of `keys`.
    pub fn paths_under(&self, keys: &[&str]) -> BTreeSet<String> {
        fn visit<'a>(key: &str, value: &'a Value, keys: &[&str], found: &mut Vec<&'a str>) {
            match value {
                Value::String(text) if keys.contains(&key) => found.push(text),
                Value::Array(items) => items.iter().for_each(|item| visit(key, item, keys, found)),
                Value::Table(table) => {
                    table.iter().for_each(|(key, value)| visit(key, value, keys, found));
                }
                _ => {}
            }
        }
        let mut found = Vec::new();
        self.base.iter().for_each(|(key, value)| visit(key, value, keys, &mut found));
        for axis in &self.axes {
            let key = axis.paths[0].iter().rfind(|part| part.parse::<usize>().is_err());
            let key = key.map_or("", String::as_str);
            axis.values.iter().for_each(|(value, _)| visit(key, value, keys, &mut found));
        }
        found.into_iter().map(|path| relative_to(&self.scenario.folder, path)).collect()
    }

    /// Blames the assignment or the sweep's line, where the value at fault came from one.
    fn locate(&self, error: Error) -> Error {
        let made = |path: &KeyPath| {
            error.key.starts_with(path)
                || error.message.starts_with("unknown key") && path.starts_with(&error.key)
        };
        let given = self.assignments.iter().rfind(|(path, _)| made(path));
        let swept = self.axes.iter().find(|axis| axis.paths.iter().any(made));
        let key = match (given, swept) {
            (Some((_, given)), _) => vec![COMMAND_LINE.into(), given.key.clone()],
            (None, Some(axis)) => axis.written.clone(),
            (None, None) => error.key.clone(),
        };
        match &key[..] {
            [flag, typed] if flag == COMMAND_LINE => Error { key: Vec::new(), ..error }
                .about(format!("{} with --set {typed}", self.scenario.address)),
            _ => self.scenario.locate(Error { key, ..error }),
        }
    }
}
