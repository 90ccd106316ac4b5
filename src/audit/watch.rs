//! The record of a watched program, which grows with its failures and not with its calls.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::backend::Environment;
use crate::error::{Context, Result};
use crate::files;
use crate::report::watch::{CallSite, ModuleTally, NonFinite, OperatorTally, Unjudged, Watch};
use crate::report::{Case, Report, ShardPart};
use crate::tensor::Tensor;

use super::save::Folder;
use super::{Call, Settings};

/// Later failures are only counted. A thousand cases take a few megabytes.
const MOST_CASES: usize = 1000;
/// A reason may quote shapes, of which there is no end. Later ones are counted under the last.
const MOST_REASONS: usize = 20;

/// One output of a call, with the definition that it is held to.
pub struct Claim {
    /// Its place among the operator's outputs.
    pub position: usize,
    /// The expression.
    pub text: String,
    /// The same, with its inputs.
    pub call: Call,
    /// What the kernel gave.
    pub result: Tensor,
}

/// Judges calls, and keeps count of them.
pub struct Ledger {
    save: Option<PathBuf>,
    rank: Option<ShardPart>,
    tallies: IndexMap<(Option<String>, String), OperatorTally>,
    unjudged: IndexMap<String, Vec<Unjudged>>,
    non_finite: Option<NonFinite>,
    cases: Vec<Case>,
    /// The operators and lines whose first failure has been saved.
    saved: HashSet<(String, Option<String>)>,
    calls: u64,
}

/// This process's place in a run under `torchrun`, if there are others.
pub fn rank() -> Option<ShardPart> {
    let number = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    let (rank, count) = (number("RANK")?, number("WORLD_SIZE")?);
    (count > 1 && rank < count).then(|| ShardPart { index: rank + 1, count })
}

impl Ledger {
    /// Failures are saved under `save`, which is made now so that a long run cannot fail on it.
    pub fn new(save: Option<PathBuf>) -> Result<Self> {
        save.iter().try_for_each(|it| std::fs::create_dir_all(it).about(it.display()))?;
        Ok(Self {
            save,
            rank: rank(),
            tallies: IndexMap::new(),
            unjudged: IndexMap::new(),
            non_finite: None,
            cases: Vec::new(),
            saved: HashSet::new(),
            calls: 0,
        })
    }

    /// Judges each output of a call. One that cannot be judged leaves the call unjudged, unless
    /// another fails.
    pub fn judge(&mut self, site: CallSite, claims: Vec<Result<Claim>>) {
        let screen = Settings { names_cause: false, ..Settings::default() };
        let (mut verdict, mut obstacle, several) = (None, None, claims.len() > 1);
        for claim in claims {
            match claim.and_then(|claim| Ok((claim.judge(&screen)?, claim))) {
                Ok((case, _)) if case.passed => {
                    verdict = verdict.max(case.variants[0].diagnosis.verdict);
                }
                Ok((case, claim)) => {
                    self.count(
                        &site,
                        OperatorTally { judged: 1, failed: 1, ..OperatorTally::default() },
                    );
                    return self.keep(site, case, &claim, several);
                }
                Err(error) => obstacle = Some(error.message),
            }
        }
        match obstacle {
            None if verdict.is_some() => {
                self.count(
                    &site,
                    OperatorTally { judged: 1, passed_with: verdict, ..OperatorTally::default() },
                );
            }
            _ => self.skip(site, obstacle.unwrap_or("it has no result to judge".into())),
        }
    }

    /// Counts a call that has no verdict.
    pub fn skip(&mut self, site: CallSite, reason: String) {
        self.count(&site, OperatorTally::default());
        self.list(Unjudged { site, reason, calls: 1 });
    }

    /// Lists what was not judged, whether or not it is an operator's call.
    pub fn list(&mut self, item: Unjudged) {
        let known = self.unjudged.entry(item.site.operator.clone()).or_default();
        let same = known.iter().position(|it| it.reason == item.reason);
        match same.or((known.len() == MOST_REASONS).then_some(MOST_REASONS - 1)) {
            Some(at) => known[at].calls += item.calls,
            None => known.push(item),
        }
    }

    /// Notes a call that made a NaN or an infinity, if it is the first.
    pub fn note_non_finite(&mut self, site: CallSite, nan: bool, finite_inputs: bool) {
        let rank = self.rank.map(|rank| rank.index - 1);
        self.non_finite.get_or_insert(NonFinite { site, nan, finite_inputs, rank });
    }

    /// All that has been seen so far.
    pub fn report(&self, environment: Environment) -> Report {
        let of_module =
            |((module, operator), tally): (&(Option<String>, String), &OperatorTally)| {
                let tally = OperatorTally { operator: operator.clone(), ..tally.clone() };
                ModuleTally { module: module.clone(), tally }
            };
        let mut report = Report::new(environment, self.cases.clone());
        report.watch = Some(Watch {
            modules: self.tallies.iter().map(of_module).collect(),
            unjudged: self.unjudged.values().flatten().cloned().collect(),
            non_finite: self.non_finite.iter().cloned().collect(),
            ranks: self.rank.into_iter().collect(),
            ..Watch::default()
        });
        report.settle();
        report
    }

    fn count(&mut self, site: &CallSite, outcome: OperatorTally) {
        self.calls += 1;
        let tally = self.tallies.entry((site.module.clone(), site.operator.clone())).or_default();
        tally.add(&OperatorTally { calls: 1, ..outcome });
    }

    /// Keeps the case of a failure, judged again with the search for its cause.
    fn keep(&mut self, site: CallSite, screened: Case, claim: &Claim, several: bool) {
        if self.cases.len() == MOST_CASES {
            return;
        }
        let explained = claim.judge(&Settings { maps: true, ..Settings::default() });
        let mut case = explained.ok().filter(|case| !case.passed).unwrap_or(screened);
        let rank = self.rank.map_or(String::new(), |rank| format!("rank {}, ", rank.index - 1));
        case.name = format!("{rank}call {}, {}", self.calls, site.operator);
        let output = if several { format!("Output {} of ", claim.position) } else { String::new() };
        case.title = Some(format!("{output}{}{}", site.operator, site.place()));
        let key = (site.operator.clone(), site.source.clone());
        if let Some(root) = self.save.as_ref().filter(|_| self.saved.insert(key)) {
            // The program goes on, and its audit with it, even if the disk is full.
            match claim.save(root, &case) {
                Ok(file) => {
                    case.rerun = shlex::try_join(["fpaudit", "run", &file.to_string_lossy()]).ok()
                }
                Err(error) => case.notes.push(format!("It could not be saved: {}.", error.message)),
            }
        }
        case.site = Some(site);
        self.cases.push(case);
    }
}

impl Claim {
    fn judge(&self, settings: &Settings) -> Result<Case> {
        self.call.judge(vec![self.result.clone()], settings)
    }

    /// Writes a scenario and its tensors, and gives the scenario's path.
    fn save(&self, root: &Path, case: &Case) -> Result<PathBuf> {
        const TENSORS: &str = "tensors.safetensors";
        let name = case.name.replace(", ", "-").replace(' ', "-");
        // An earlier run's failure may be the only one of its kind, so it is never written over.
        let is_free = |name: &String| !Folder::of(root, name).file(TENSORS).exists();
        let mut names =
            std::iter::once(name.clone()).chain((2..).map(|count| format!("{name}-{count}")));
        let name = names.find(is_free).expect("the names never end");
        let folder = Folder::create(root, &name)?;
        let inputs = self.call.inputs().map(|(name, tensor)| (name.to_string(), tensor.clone()));
        let mut tensors: Vec<_> = inputs.collect();
        let address = |name: &str| {
            toml::Table::from_iter([("file".into(), format!("{TENSORS}:{name}").into())])
        };
        let inputs: toml::Table =
            tensors.iter().map(|(name, _)| (name.clone(), address(name).into())).collect();
        let mut variant = address("result");
        variant.extend(toml::Table::try_from(self.call.standard()).about("the declared formats")?);
        tensors.push(("result".into(), self.result.clone()));
        files::write_all(folder.file(TENSORS), &tensors)?;
        let (title, op) = (case.title.clone().unwrap_or_default(), self.text.clone());
        let scenario =
            toml::toml! { title = title  op = op  inputs = inputs  [variants] result = variant };
        let file = folder.file(&format!("{name}.toml"));
        files::replace(&file, |out| out.write_all(scenario.to_string().as_bytes()))?;
        Ok(file)
    }
}
