//! A run of scenarios: which cases it has, and auditing them side by side.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use crate::backend::{Environment, Producer};
use crate::error;
use crate::error::{Error, Result};
use crate::files::Guard;
use crate::measure::words::grouped;
use crate::report::{self, Point, Report, Shard, ShardPart, Status, merge_environment};
use crate::scenario::{Assignment, CaseSpec, Scenario, Sweep};
use crate::tensor::memory;

use super::filter::Filter;
use super::save::Folder;
use super::{Settings, audit, environment, fingerprint};

/// What is asked of a run, besides its scenarios.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// Values that replace the scenarios' own.
    pub assignments: Vec<Assignment>,
    /// Patterns that pick cases by name.
    pub filters: Vec<String>,
    /// The part of the picked cases to run.
    pub shard: Option<ShardPart>,
    /// How many timed runs follow a warm-up, in place of the scenarios' `time`.
    pub time: Option<u16>,
    /// Whether every case counts floating-point exceptions.
    pub exceptions: bool,
    /// Whether scenarios may run the programs and libraries that they name.
    pub allow_exec: bool,
    /// The rest. Maps are made in any case for a scenario with few cases, and never for a long run.
    pub settings: Settings,
}

/// The cases that a command is to audit.
pub struct RunPlan {
    request: Request,
    sweeps: Vec<Sweep>,
    filter: Filter,
    /// The cases that the filter picks, each as its sweep and its index there.
    picked: Vec<(usize, usize)>,
    /// Those of them that are in the shard.
    own: Vec<(usize, usize)>,
    identity: OnceLock<String>,
}

/// One audited case.
#[derive(Serialize, Deserialize)]
pub struct Finished {
    /// Its position in the run.
    pub position: usize,
    /// What its backends said about their environment.
    pub environment: Environment,
    /// What was found.
    pub case: report::Case,
}

/// With more cases than this, a map for each would swamp the report.
const FEW: usize = 32;

impl RunPlan {
    /// Lists the cases. Fails if a scenario has no valid case at all, as a misspelt key leaves it.
    pub fn new(scenarios: Vec<Scenario>, request: Request) -> Result<Self> {
        /// About the bytes that a case of three variants takes in a report.
        const REPORTED: f64 = 12e3;
        let mut names = HashSet::new();
        if let Some(twice) = scenarios.iter().find(|scenario| !names.insert(&scenario.name)) {
            return Err(error!("two cases are called `{}`", twice.name)
                .help("a case is named after its file; rename one"));
        }
        let sweep = |scenario| Sweep::new(scenario, &request.assignments);
        let sweeps = scenarios.into_iter().map(sweep).collect::<Result<Vec<_>>>()?;
        if sweeps.iter().map(Sweep::count).sum::<usize>() > Sweep::MAX_CASES {
            crate::bail!("a run has at most {} cases", grouped(Sweep::MAX_CASES as u64));
        }
        let all = (0..sweeps.len()).flat_map(|at| (0..sweeps[at].count()).map(move |i| (at, i)));
        let name = |(sweep, index): (usize, usize)| sweeps[sweep].name(index);
        let filter = Filter::new(&request.filters, all.clone().map(name));
        let picked: Vec<_> =
            all.filter(|&at| filter.picks_all() || filter.picks(&name(at))).collect();
        let part = request.shard.unwrap_or(ShardPart { index: 1, count: 1 });
        let own: Vec<_> = part.positions(picked.len()).map(|position| picked[position]).collect();
        memory::require(REPORTED * own.len() as f64, "the report")
            .map_err(|error| error.help("split the run with --shard"))?;
        let run = Self { request, sweeps, filter, picked, own, identity: OnceLock::new() };
        run.picked.chunk_by(|a, b| a.0 == b.0).try_for_each(|cases| run.check(cases[0].0))?;
        run.claim_saved(&mut run.guard())?;
        Ok(run)
    }

    /// A guard over its scenarios and the files that they name.
    pub fn guard(&self) -> Guard {
        let mut guard = Guard::default();
        self.sweeps.iter().for_each(|sweep| sweep.protect_inputs(&mut guard));
        guard
    }

    /// Fails if a tensor that it saves would overwrite a file in `guard`. Claim other outputs first.
    pub fn claim_saved(&self, guard: &mut Guard) -> Result<()> {
        let Some(root) = &self.request.settings.save else { return Ok(()) };
        guard.claim("--save", root)?;
        self.own.iter().try_for_each(|&(sweep, index)| {
            let folder = Folder::of(root, &self.sweeps[sweep].name(index));
            folder.check(guard, || self.case((sweep, index)).ok())
        })
    }

    fn check(&self, sweep: usize) -> Result<()> {
        const TRIED: usize = 2000;
        /// A prime above any count, so that its multiples visit every axis early.
        const STRIDE: usize = 1_618_033;
        let count = self.sweeps[sweep].count();
        let Err(first) = self.case((sweep, 0)) else { return Ok(()) };
        let mut others = (1..count.min(TRIED)).map(|turn| turn * STRIDE % count);
        if others.any(|index| self.case((sweep, index)).is_ok()) { Ok(()) } else { Err(first) }
    }

    fn case(&self, (sweep, index): (usize, usize)) -> Result<CaseSpec> {
        let mut case = self.sweeps[sweep].case(index)?;
        if !self.request.allow_exec {
            case.refuse_execution()?;
        }
        case.time = self.request.time.map_or(case.time, usize::from);
        case.exceptions |= self.request.exceptions;
        Ok(case)
    }

    /// How many cases it audits.
    pub fn count(&self) -> usize {
        self.own.len()
    }

    /// What names the scenario of the case at `position` on the command line.
    pub fn address(&self, position: usize) -> &str {
        &self.sweeps[self.own[position].0].scenario.address
    }

    /// Whether a case of this name should be in the run, in some shard, and is not.
    pub fn lacks(&self) -> impl Fn(&str) -> bool {
        let picked = OnceLock::<HashSet<String>>::new();
        move |name| {
            let names =
                || self.picked.iter().map(|&(at, index)| self.sweeps[at].name(index)).collect();
            let pinned_away = |sweep: &Sweep| {
                let rest = name.strip_prefix(&sweep.scenario.name);
                sweep.pinned && rest.is_some_and(|rest| rest.starts_with('['))
            };
            self.filter.picks(name)
                && !self.sweeps.iter().any(pinned_away)
                && !picked.get_or_init(names).contains(name)
        }
    }

    /// A hash of what the results depend on. `keys` are those whose files count.
    fn fingerprint(&self, keys: &[&str], more: impl std::fmt::Debug) -> String {
        let Request { filters, time, exceptions, settings, .. } = &self.request;
        let flags = format!("{:?}", (filters, time, exceptions, &settings.trace, more));
        fingerprint::of(&self.sweeps, keys, &flags)
    }

    /// What a journal must have been written for, to stand in for this run's cases.
    pub(super) fn identity(&self) -> &str {
        let Request { shard, allow_exec, settings, .. } = &self.request;
        let flags = (shard, allow_exec, &settings.save);
        self.identity.get_or_init(|| self.fingerprint(&["file", "command", "library"], flags))
    }

    /// What stays the same when a run's files are edited or its flags change.
    pub(super) fn origin(&self) -> String {
        let addresses: Vec<_> = self.sweeps.iter().map(|sweep| &sweep.scenario.address).collect();
        format!("{:?}", (std::env::current_dir().ok(), addresses, self.request.shard))
    }

    /// Audits the cases that are not among `done`, and tells `on_each` as each finishes.
    ///
    /// Small cases run side by side. One that is timed, is large or leaves the process runs alone
    /// afterwards, with every thread. A case that cannot be run is reported as failed.
    pub fn execute(&self, done: Vec<Finished>, on_each: &(dyn Fn(&Finished) + Sync)) -> Report {
        let slots: Vec<OnceLock<Finished>> = self.own.iter().map(|_| OnceLock::new()).collect();
        for finished in done {
            if let Some(slot) = slots.get(finished.position) {
                slot.get_or_init(|| finished);
            }
        }
        let attempt = |position: usize, fits: &dyn Fn(&CaseSpec) -> bool| {
            if slots[position].get().is_none()
                && let Some(finished) = self.finish(position, fits)
            {
                on_each(slots[position].get_or_init(|| finished));
            }
        };
        let threads = rayon::current_num_threads();
        let workers = threads.min(slots.len());
        if workers > 1 {
            // A few large cases gain more from sharing the threads than from a thread each.
            let share = memory::limit() / 4.0 / workers as f64;
            let room = if slots.len() < 8 * workers { share.min(16e6) } else { share };
            let fits = |case: &CaseSpec| {
                case.time == 0
                    && case
                        .variants
                        .iter()
                        .all(|variant| variant.backend.producer() != Producer::External)
                    && case.memory().is_ok_and(|bytes| bytes <= room)
            };
            let next = AtomicUsize::new(0);
            let positions = || std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let work =
                || positions().take_while(|&at| at < slots.len()).for_each(|at| attempt(at, &fits));
            // In one shared pool, a thread that waits in a case would start another on top of it.
            let pool = |_| {
                rayon::ThreadPoolBuilder::new()
                    .num_threads(threads / workers)
                    .stack_size(8 << 20)
                    .build()
                    .ok()
            };
            let pools: Vec<_> = (0..workers).filter_map(pool).collect();
            std::thread::scope(|scope| {
                for pool in &pools {
                    // What a worker that cannot start leaves undone is done below.
                    let _ = std::thread::Builder::new().spawn_scoped(scope, || pool.install(work));
                }
            });
        }
        (0..slots.len()).for_each(|position| attempt(position, &|_| true));

        let mut report =
            Finished::report(environment(), slots.into_iter().filter_map(OnceLock::into_inner));
        report.filtered = !self.filter.picks_all() || self.sweeps.iter().any(|sweep| sweep.pinned);
        report.shard = self.request.shard.map(|part| Shard {
            part,
            cases: self.picked.len(),
            fingerprint: self.fingerprint(&["file"], ()),
        });
        report.settle();
        report
    }

    /// Audits one case, unless it is valid and `fits` turns it down.
    fn finish(&self, position: usize, fits: &dyn Fn(&CaseSpec) -> bool) -> Option<Finished> {
        let (sweep, index) = (&self.sweeps[self.own[position].0], self.own[position].1);
        let asked = &self.request.settings;
        let maps = sweep.count() <= FEW || asked.maps && self.picked.len() <= FEW;
        let audited = || match self.case(self.own[position]) {
            Ok(case) => fits(&case).then(|| audit(&case, &Settings { maps, ..asked.clone() })),
            Err(error) => Some(Err(error)),
        };
        let audited = catch_unwind(AssertUnwindSafe(audited)).unwrap_or_else(|_| {
            Some(Err(error!("fpaudit crashed on this case, which is a bug")))
        })?;
        let (mut case, environment) =
            audited.unwrap_or_else(|error| (not_run(sweep, index, &error), Environment::new()));
        let value = |(key, value, text): (&str, &toml::Value, &str)| {
            let plain =
                serde_json::to_value(value).ok().filter(|it| it.is_number() || it.is_boolean());
            (key.into(), plain.unwrap_or_else(|| text.into()))
        };
        let point = Point {
            scenario: sweep.scenario.name.clone(),
            values: sweep.point(index).map(value).collect(),
        };
        case.sweep = (!point.values.is_empty()).then_some(point);
        // A long run keeps every case until the end, and these grew by doubling.
        case.variants.shrink_to_fit();
        case.pairs.shrink_to_fit();
        Some(Finished { position, environment, case })
    }
}

impl Finished {
    /// The report of these cases, whose backends add to `environment`.
    pub(super) fn report(mut environment: Environment, all: impl Iterator<Item = Self>) -> Report {
        let case = |finished: Self| {
            merge_environment(&mut environment, finished.environment);
            finished.case
        };
        let cases = all.map(case).collect();
        Report::new(environment, cases)
    }
}

fn not_run(sweep: &Sweep, index: usize, error: &Error) -> report::Case {
    let failed = |name: &str| report::Variant {
        name: name.into(),
        status: Status::Failed,
        reason: Some(error.to_string()),
        ..report::Variant::default()
    };
    let mut variants: Vec<_> = sweep.variant_names().map(|name| failed(name)).collect();
    variants.extend(variants.is_empty().then(|| failed("all")));
    let op = sweep.scenario.table.get("op").and_then(toml::Value::as_str);
    report::Case {
        name: sweep.name(index),
        op: Some(op.unwrap_or_default().into()),
        summary: "could not be run.".into(),
        variants,
        ..report::Case::default()
    }
}
