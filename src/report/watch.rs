//! What `watch` adds to a report: counts of the calls it saw, and what it could not judge.

use std::cmp::Reverse;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bail;
use crate::diagnose::Verdict;
use crate::error::Result;
use crate::measure::words::{counted, grouped};

use super::outline::{TableRows, rows};
use super::text::list;
use super::{Case, ShardPart};

/// The calls of a watched program.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Watch {
    /// The calls of each operator.
    pub operators: Vec<OperatorTally>,
    /// The same, by the innermost module that made them.
    pub modules: Vec<ModuleTally>,
    /// What was not judged, and why.
    pub unjudged: Vec<Unjudged>,
    /// The first call that made a NaN or an infinity of its own, on each rank.
    pub non_finite: Vec<NonFinite>,
    /// The processes of a distributed run that this covers, numbered from 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<ShardPart>,
    /// How the script ended, if it did not finish.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
}

/// Where a call was made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallSite {
    /// The operator, such as `aten.mm.default`.
    pub operator: String,
    /// The innermost module. It is empty for the model itself, and null outside any.
    pub module: Option<String>,
    /// The innermost line outside PyTorch, as `FILE:LINE`.
    pub source: Option<String>,
    /// Whether the call belongs to the backward of that module and line.
    pub backward: bool,
}

/// How the calls of one operator went.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperatorTally {
    /// The operator.
    pub operator: String,
    /// The calls that gave floating-point values, other than views, allocations and random draws.
    pub calls: u64,
    /// How many of them got a verdict.
    pub judged: u64,
    /// How many of those did not pass.
    pub failed: u64,
    /// The worst verdict among those that passed.
    pub passed_with: Option<Verdict>,
}

/// How the calls of one operator went in one module.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModuleTally {
    /// The module. It is empty for the model itself, and null outside any.
    pub module: Option<String>,
    /// The operator and its counts.
    #[serde(flatten)]
    pub tally: OperatorTally,
}

/// Calls that got no verdict, or work that the dispatcher never saw.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unjudged {
    /// The first of them.
    #[serde(flatten)]
    pub site: CallSite,
    /// Why.
    pub reason: String,
    /// How many there were.
    pub calls: u64,
}

/// A call whose result has a NaN or an infinity that it did not inherit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NonFinite {
    /// The call.
    #[serde(flatten)]
    pub site: CallSite,
    /// Whether it made a NaN, as against only infinities.
    pub nan: bool,
    /// Whether its inputs were finite. Otherwise they had infinities, but no NaN.
    pub finite_inputs: bool,
    /// Its rank in a distributed run, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
}

impl CallSite {
    /// Its module and line, as a phrase that is empty or starts with a space.
    pub(crate) fn place(&self) -> String {
        let module = self.module.as_deref().map(|it| if it.is_empty() { "the model" } else { it });
        let within = match (module, self.backward) {
            (Some(module), true) => format!(" in the backward of {module}"),
            (Some(module), false) => format!(" in {module}"),
            (None, true) => " in the backward".into(),
            (None, false) => String::new(),
        };
        within + &self.source.as_ref().map_or(String::new(), |source| format!(" at {source}"))
    }
}

impl OperatorTally {
    /// Adds other calls to these.
    pub(crate) fn add(&mut self, more: &Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.judged = self.judged.saturating_add(more.judged);
        self.failed = self.failed.saturating_add(more.failed);
        self.passed_with = self.passed_with.max(more.passed_with);
    }

    /// What failed comes first, then what was not judged, then the commonest.
    fn urgency(&self) -> Reverse<(u64, u64, u64)> {
        Reverse((self.failed, self.calls.saturating_sub(self.judged), self.calls))
    }

    fn cells(&self) -> [String; 4] {
        let verdict = self.passed_with.map_or("-".into(), |verdict| verdict.to_string());
        [grouped(self.calls), grouped(self.judged), grouped(self.failed), verdict]
    }
}

/// One table of calls.
pub(super) struct CallTable {
    pub caption: &'static str,
    pub rows: TableRows,
    /// How many rows at the top of its body have failures.
    pub failing: usize,
}

const COUNTS: [&str; 4] = ["calls", "judged", "failed", "passed with"];

impl Watch {
    /// Puts together the tallies that share a module and an operator, and totals each operator's.
    pub(crate) fn settle(&mut self) {
        let (mut modules, mut operators) = (IndexMap::new(), IndexMap::new());
        for ModuleTally { module, tally } in self.modules.drain(..) {
            let fresh =
                || OperatorTally { operator: tally.operator.clone(), ..OperatorTally::default() };
            operators.entry(tally.operator.clone()).or_insert_with(fresh).add(&tally);
            modules.entry((module, tally.operator.clone())).or_insert_with(fresh).add(&tally);
        }
        self.modules =
            modules.into_iter().map(|((module, _), tally)| ModuleTally { module, tally }).collect();
        self.operators = operators.into_values().collect();
        self.operators.sort_by_key(OperatorTally::urgency);
    }

    /// Adds another process's calls, or another block's.
    pub(super) fn add(&mut self, more: Self) {
        self.modules.extend(more.modules);
        for item in more.unjudged {
            let is_same = |it: &&mut Unjudged| (&it.site, &it.reason) == (&item.site, &item.reason);
            match self.unjudged.iter_mut().find(is_same) {
                Some(known) => known.calls = known.calls.saturating_add(item.calls),
                None => self.unjudged.push(item),
            }
        }
        self.non_finite.extend(more.non_finite);
        self.ranks.extend(more.ranks);
        self.stopped = self.stopped.take().or(more.stopped);
    }

    /// Refuses the ranks of different runs, and unless `partial`, a run with ranks missing.
    pub(super) fn check_ranks(&mut self, partial: bool) -> Result<()> {
        self.ranks.sort_by_key(|rank| rank.index);
        self.ranks.dedup();
        let Some(count) = self.ranks.first().map(|rank| rank.count) else { return Ok(()) };
        if self.ranks.iter().any(|rank| rank.count != count) {
            bail!("these reports are of runs with different numbers of ranks");
        }
        if self.ranks.len() < count {
            let lacking = format!("{} of {count} ranks are missing", count - self.ranks.len());
            if !partial {
                let help = "give every rank's report, or pass --partial to see the rest";
                return Err(crate::Error::new(lacking).help(help));
            }
            self.stopped.get_or_insert(lacking);
        }
        Ok(())
    }

    /// All the calls together.
    pub(super) fn total(&self) -> OperatorTally {
        let mut total = OperatorTally::default();
        self.operators.iter().for_each(|tally| total.add(tally));
        total
    }

    /// Whether it judged something, and has a case for every call that failed.
    pub(super) fn is_whole(&self, cases: &[Case]) -> bool {
        self.total().judged > 0 && self.unlisted(cases) == 0
    }

    fn unlisted(&self, cases: &[Case]) -> u64 {
        let listed = cases.iter().filter(|case| case.site.is_some()).count();
        self.total().failed.saturating_sub(listed as u64)
    }

    /// The outcome, as a sentence without its full stop.
    pub(super) fn summary(&self, passed: bool) -> String {
        let OperatorTally { calls, judged, failed, .. } = self.total();
        let all = counted(calls, "operator call");
        let mut text = match (&self.stopped, failed) {
            (Some(how), _) => format!(
                "Incomplete: {how}; of {all}, {} were judged and {} failed",
                grouped(judged),
                grouped(failed)
            ),
            _ if judged == 0 => format!("Not passed: nothing was judged, of {all}"),
            (None, 0) => {
                let word = if passed { "Passed" } else { "Failed" };
                format!("{word}: {} of {all} judged", grouped(judged))
            }
            _ => format!("Failed: {} of {all}, with {} judged", grouped(failed), grouped(judged)),
        };
        let is_unseen = |name: &&str| !self.operators.iter().any(|it| it.operator == *name);
        let mut unseen: Vec<_> =
            self.unjudged.iter().map(|it| it.site.operator.as_str()).filter(is_unseen).collect();
        unseen.sort_unstable();
        unseen.dedup();
        if !unseen.is_empty() {
            text += &format!("; outside the dispatcher, and not judged: {}", list(&unseen));
        }
        text
    }

    /// The first NaN or infinity, and the failures that have no case.
    pub(super) fn remarks(&self, cases: &[Case]) -> Vec<String> {
        let first = |it: &NonFinite| {
            let whose = it.rank.map_or("The".into(), |rank| format!("On rank {rank}, the"));
            let made = if it.nan { "a NaN" } else { "an infinity" };
            let from = if it.finite_inputs { "finite inputs" } else { "inputs with none" };
            let (operator, place) = (&it.site.operator, it.site.place());
            format!("{whose} first call to make {made} from {from} was {operator}{place}.")
        };
        let unlisted = Some(self.unlisted(cases)).filter(|count| *count > 0);
        let unlisted =
            unlisted.map(|count| format!("Counted only: {}.", counted(count, "later failure")));
        self.non_finite.iter().map(first).chain(unlisted).collect()
    }

    /// Its tables. That by module has only what failed or was not judged,
    /// unless `all`.
    pub(super) fn tables(&self, all: bool) -> Vec<CallTable> {
        let by_operator = self
            .operators
            .iter()
            .map(|tally| std::iter::once(tally.operator.clone()).chain(tally.cells()).collect());
        let is_shown =
            |it: &&ModuleTally| all || it.tally.failed > 0 || it.tally.judged < it.tally.calls;
        let mut modules: Vec<_> = self.modules.iter().filter(is_shown).collect();
        modules.sort_by_key(|it| (it.tally.failed == 0, it.tally.judged == it.tally.calls));
        let by_module = modules.into_iter().map(|ModuleTally { module, tally }| {
            let name =
                module.as_deref().map_or("-", |it| if it.is_empty() { "(model)" } else { it });
            [name.into(), tally.operator.clone()].into_iter().chain(tally.cells()).collect()
        });
        let unjudged = self.unjudged.iter().map(|Unjudged { site, reason, calls }| {
            vec![site.operator.clone(), grouped(*calls), reason.clone(), site.place().trim().into()]
        });
        let tables = [
            CallTable {
                caption: "By operator",
                rows: rows(&[&["operator"], &COUNTS[..]].concat(), by_operator),
                failing: self.operators.iter().filter(|it| it.failed > 0).count(),
            },
            CallTable {
                caption: "Not judged",
                rows: rows(&["what", "calls", "reason", "first seen"], unjudged),
                failing: 0,
            },
            CallTable {
                caption: "By module",
                rows: rows(&[&["module", "operator"], &COUNTS[..]].concat(), by_module),
                failing: self.modules.iter().filter(|it| it.tally.failed > 0).count(),
            },
        ];
        tables.into_iter().filter(|table| table.rows.len() > 1).collect()
    }

    /// What `--fail-on` refuses among the calls that have no case, as a case of its own.
    pub(super) fn refusal(&self, bar: Option<Verdict>, skipped: bool) -> Option<Case> {
        let refused = self.operators.iter().filter_map(|tally| {
            let verdict =
                tally.passed_with.filter(|&verdict| bar.is_some_and(|bar| verdict >= bar))?;
            Some(format!("A call of {} has the verdict {verdict}.", tally.operator))
        });
        let unjudged = self.unjudged.iter().filter(|_| skipped);
        let unjudged =
            unjudged.map(|it| format!("{} was not judged: {}.", it.site.operator, it.reason));
        let findings: Vec<_> = refused.chain(unjudged).collect();
        let (name, summary) = ("--fail-on".into(), "it refuses some calls.".into());
        (!findings.is_empty()).then(|| Case {
            name,
            summary,
            findings,
            checked: true,
            ..Case::default()
        })
    }
}
