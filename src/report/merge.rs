//! Shards of a run, and putting reports together.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::Environment;
use crate::error::{Error, Result};
use crate::{bail, error};

use super::text::list;
use super::{Baseline, Case, Report};

/// `I/N`: one of N equal parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShardPart {
    /// Which part, from 1.
    pub index: usize,
    /// How many there are.
    pub count: usize,
}

/// The part of a run that a report holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// Which part it is.
    #[serde(flatten)]
    pub part: ShardPart,
    /// How many cases the whole run has.
    pub cases: usize,
    /// A hash of the version, scenarios, files and flags, which all the parts share.
    pub fingerprint: String,
}

impl ShardPart {
    /// The positions in a run of `cases` that belong to this part.
    ///
    /// Cases are dealt out in rounds. Each round starts one part further on, so that the costly
    /// values of a sweep's last key do not all fall to one part.
    pub fn positions(self, cases: usize) -> impl Iterator<Item = usize> {
        let Self { index, count } = self;
        let position = move |round: usize| round * count + (index - 1 + round) % count;
        (0..cases.div_ceil(count)).map(position).filter(move |&position| position < cases)
    }

    fn is_valid(self) -> bool {
        (1..=self.count).contains(&self.index) && self.count <= crate::scenario::Sweep::MAX_CASES
    }
}

impl FromStr for ShardPart {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = |(index, count): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let part = text.split_once('/').and_then(read).filter(|part| part.is_valid());
        part.ok_or_else(|| error!("write I/N, with I from 1 to N and N at most a million"))
    }
}

/// Adds what another machine or backend saw. Values that disagree are all kept.
pub fn merge_environment(all: &mut Environment, more: Environment) {
    const OR: &str = " | ";
    for (name, value) in more {
        let known = all.entry(name).or_insert_with(|| value.clone());
        *known = known
            .split(OR)
            .chain(value.split(OR))
            .collect::<IndexSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
            .join(OR);
    }
}

/// Makes one report of all the shards of a run, or of reports with no case in common.
///
/// Each comes with its file's name. Missing shards are refused unless `partial` allows them.
pub fn merge(mut reports: Vec<(String, Report)>, partial: bool) -> Result<Report> {
    reports.sort_by_key(|(_, report)| report.shard.as_ref().map(|shard| shard.part.index));
    let (cases, mut unfinished) = match reports.iter().any(|(_, report)| report.shard.is_some()) {
        true => interleave(&mut reports, partial)?,
        false => (concatenate(&mut reports)?, 0),
    };
    let mut merged = Report::new(Environment::new(), cases);
    for (_, report) in reports {
        merge_environment(&mut merged.environment, report.environment);
        merged.filtered |= report.filtered;
        for (noun, count) in report.left_out {
            let total = merged.left_out.entry(noun).or_default();
            *total = total.saturating_add(count);
        }
        unfinished = unfinished.saturating_add(report.unfinished.unwrap_or(0));
        if let Some(more) = report.watch {
            merged.watch.get_or_insert_default().add(more);
        }
        if let Some(more) = report.baseline {
            merged.baseline.get_or_insert_default().add(more);
        }
    }
    merged.watch.iter_mut().try_for_each(|watch| watch.check_ranks(partial))?;
    merged.unfinished = (unfinished > 0).then_some(unfinished);
    merged.settle();
    Ok(merged)
}

fn concatenate(reports: &mut [(String, Report)]) -> Result<Vec<Case>> {
    let mut homes = HashMap::new();
    for (file, report) in reports.iter() {
        for case in &report.cases {
            if let Some(other) = homes.insert(&case.name, file) {
                return Err(error!("{other} and {file} both have the case `{}`", case.name)
                    .help("to compare two runs, give the older one as --baseline"));
            }
        }
    }
    Ok(reports.iter_mut().flat_map(|(_, report)| std::mem::take(&mut report.cases)).collect())
}

/// The cases in the order of the whole run, and how many are lacking.
fn interleave(reports: &mut [(String, Report)], partial: bool) -> Result<(Vec<Case>, usize)> {
    let (last_file, last) = reports.last().expect("one of them is a shard");
    let (last_file, run) = (last_file.clone(), last.shard.clone().expect("shards sort last"));
    let had_baseline = last.baseline.is_some();
    let (mut placed, mut files) = (BTreeMap::new(), HashMap::new());
    for (file, report) in reports {
        let Some(Shard { part, cases, fingerprint }) = report.shard.clone() else {
            bail!("{last_file} is a shard, but {file} is not");
        };
        if part.count != run.part.count {
            bail!(
                "{file} is one of {} shards, but {last_file} is one of {}",
                part.count,
                run.part.count
            );
        }
        if (cases, &fingerprint, report.baseline.is_some())
            != (run.cases, &run.fingerprint, had_baseline)
        {
            return Err(error!("{file} and {last_file} are shards of different runs")
                .help("every shard needs the same fpaudit, scenarios, input files and flags"));
        }
        if let Some(other) = files.insert(part.index, file.clone()) {
            bail!("{other} and {file} are both shard {}/{}", part.index, part.count);
        }
        let held = report.cases.len();
        if !part.is_valid() || part.positions(cases).take(held + 1).count() != held {
            bail!("{file} does not hold the cases of shard {}/{}", part.index, part.count);
        }
        placed.extend(part.positions(cases).zip(std::mem::take(&mut report.cases)));
    }
    let count = run.part.count;
    let missing = (1..=count).filter(|index| !files.contains_key(index));
    let missing: Vec<String> = missing.map(|index| format!("{index}/{count}")).collect();
    if !missing.is_empty() && !partial {
        let names: Vec<&str> = missing.iter().map(String::as_str).collect();
        return Err(error!("missing shards: {}", list(&names))
            .help("give every shard's report, or pass --partial to see the rest"));
    }
    let lacking = run.cases - placed.len();
    Ok((placed.into_values().collect(), lacking))
}

impl Baseline {
    fn add(&mut self, more: Self) {
        self.compared = self.compared.saturating_add(more.compared);
        self.changed = self.changed.saturating_add(more.changed);
        self.accepted = self.accepted.saturating_add(more.accepted);
        self.changes.extend(more.changes);
        self.changes.truncate(Self::TOLD);
        self.added.extend(more.added);
        self.gone =
            self.gone.drain(..).chain(more.gone).collect::<IndexSet<_>>().into_iter().collect();
        for change in more.environment {
            if !self.environment.contains(&change) {
                self.environment.push(change);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ShardPart;

    #[test]
    fn shards_cover_each_case_once_and_evenly() {
        for (cases, count) in (0..40).flat_map(|cases| (1..9).map(move |count| (cases, count))) {
            let parts: Vec<Vec<usize>> = (1..=count)
                .map(|index| ShardPart { index, count }.positions(cases).collect())
                .collect();
            assert!(parts.iter().all(|part| part.len().abs_diff(cases / count) <= 1));
            let mut all = parts.concat();
            all.sort_unstable();
            assert_eq!(all, (0..cases).collect::<Vec<_>>());
        }
    }
}
