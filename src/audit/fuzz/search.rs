//! Runs the trials, shrinks the first failure, and says what was found.

use std::collections::BTreeMap;

use crate::diagnose::{Basis, Verdict};
use crate::error::Error;
use crate::measure::words::{counted, listed};
use crate::report::Case;
use crate::tensor::shape_text;

use super::outcome::FuzzFinding;
use super::{FuzzTrial, Observation, Space};

/// A statistical verdict is now and then a false alarm, and a search gives a hundred of them. So
/// one that fails must fail again on one of this many other draws of the same kind of inputs.
const CONFIRMATIONS: u64 = 4;

/// Past this share of unsettled trials, too little was checked to pass. Sound kernels leave a few
/// of the smallest undecided.
const MOST_UNSETTLED: f64 = 0.25;

/// Enough for each of several sizes to try all its lengths twice.
const SHRINKING_STEPS: usize = 400;

/// Fuzzes the kernel called `name`, which `run` observes on one trial.
///
/// Gives the cases to report and, if they fail, their trial, from which `rerun` makes the line
/// that runs it alone. Fails if `run` does, or if the reference refuses every trial.
pub fn search<E: From<Error>>(
    space: &Space,
    name: &str,
    rerun: impl Fn(&FuzzTrial) -> String,
    mut run: impl FnMut(&FuzzTrial) -> Result<Observation, E>,
) -> Result<(Vec<Case>, Option<FuzzTrial>), E> {
    let mut attempt = |trial: &FuzzTrial| {
        Ok::<_, E>(match run(trial)? {
            Observation::Refused(error) => Err(error),
            Observation::Misbehaved(fault) => Ok(FuzzFinding::misbehaved(&fault)),
            Observation::Judged { runs, is_stale } => Ok(FuzzFinding::judged(runs, is_stale)),
        })
    };
    let conclude = |trial: FuzzTrial, finding: FuzzFinding, notes: Vec<String>| {
        let FuzzFinding { mut cases, passed, .. } = finding;
        for case in &mut cases {
            // The case of a kernel that misbehaved was made without an audit.
            if case.op.is_none() {
                (case.name, case.op) = (name.into(), Some(name.into()));
                case.inputs =
                    space.shapes(&trial).map(|(it, shape)| (it.name.clone(), shape)).collect();
            }
            if passed {
                case.passed = true;
                case.variants.iter_mut().for_each(|variant| variant.passed = true);
            }
        }
        let shown = cases.iter().position(|case| !case.passed).unwrap_or(0);
        let shapes =
            space.shapes(&trial).map(|(it, shape)| format!("{} {}", it.name, shape_text(&shape)));
        let inputs =
            format!("Shown is the trial {trial}, on {}.", listed(&shapes.collect::<Vec<_>>()));
        cases[shown].notes.splice(..0, [inputs].into_iter().chain(notes));
        cases[shown].rerun = (!passed).then(|| rerun(&trial));
        Ok((cases, (!passed).then_some(trial)))
    };
    if let Some(trial) = &space.only {
        return conclude(trial.clone(), attempt(trial)??, Vec::new());
    }
    let mut tally = CleanTrials::default();
    for (number, trial) in space.plan().enumerate() {
        let finding = match attempt(&trial)? {
            Ok(finding) => finding,
            Err(refusal) => {
                tally.refused += 1;
                tally.first_refusal.get_or_insert(refusal);
                continue;
            }
        };
        if finding.passed || !is_confirmed(&trial, &finding, &mut attempt)? {
            tally.add(trial, finding);
            continue;
        }
        let cause = finding.worst.cause.as_ref().map_or("", |cause| &cause.summary);
        let first = format!("It was shrunk from trial {}, {trial}: {cause}.", number + 1);
        let (smallest, finding) = shrink(space, trial.clone(), finding, &mut attempt)?;
        let notes = (smallest != trial).then_some(first).into_iter().collect();
        return conclude(smallest, finding, notes);
    }
    let notes = tally.sentences();
    let (trial, finding) = tally.representative()?;
    conclude(trial, finding, notes)
}

type TrialRunner<'a, E> = dyn FnMut(&FuzzTrial) -> Result<Result<FuzzFinding, Error>, E> + 'a;

fn is_confirmed<E>(
    trial: &FuzzTrial,
    found: &FuzzFinding,
    attempt: &mut TrialRunner<E>,
) -> Result<bool, E> {
    if found.worst.verdict == Some(Verdict::Undecided) {
        return Ok(false);
    }
    if found.worst.basis == Some(Basis::Proven) {
        return Ok(true);
    }
    for turn in 1..=CONFIRMATIONS {
        if attempt(&trial.reseeded(turn))?.is_ok_and(|again| again.fails_like(found)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Takes the simplest choice that still fails for each part of a trial, until none can be simpler.
fn shrink<E>(
    space: &Space,
    mut trial: FuzzTrial,
    mut found: FuzzFinding,
    attempt: &mut TrialRunner<E>,
) -> Result<(FuzzTrial, FuzzFinding), E> {
    let (parts, mut steps) = (2 * space.inputs.len() + space.sizes.len(), 0..SHRINKING_STEPS);
    let (mut part, mut unchanged) = (0, 0);
    while unchanged < parts {
        for (simpler, _) in simplifications(space, &trial, part).into_iter().zip(&mut steps) {
            if let Some(again) = attempt(&simpler)?.ok().filter(|again| again.fails_like(&found)) {
                (trial, found, unchanged) = (simpler, again, 0);
                break;
            }
        }
        (part, unchanged) = ((part + 1) % parts, unchanged + 1);
    }
    Ok((trial, found))
}

/// The trials that are simpler in one part, the simplest first. The parts are each input's layout
/// and values, and then each size.
fn simplifications(space: &Space, trial: &FuzzTrial, part: usize) -> Vec<FuzzTrial> {
    let changed = |change: &dyn Fn(&mut FuzzTrial)| {
        let mut simpler = trial.clone();
        change(&mut simpler);
        Some(simpler).filter(|simpler| simpler != trial)
    };
    match part.checked_sub(2 * space.inputs.len()) {
        None if part.is_multiple_of(2) => {
            Vec::from_iter(changed(&|it| it.layouts[part / 2] = space.layouts[0]))
        }
        None => Vec::from_iter(changed(&|it| it.values[part / 2] = space.values[0])),
        Some(size) => {
            let shorter = space.sizes[size].iter().filter(|length| **length < trial.sizes[size]);
            shorter.flat_map(|&length| changed(&|it| it.sizes[size] = length)).collect()
        }
    }
}

/// The trials that showed no fault.
#[derive(Default)]
struct CleanTrials {
    passed: BTreeMap<Verdict, u64>,
    unsettled: u64,
    /// Those that the reference has no answer for, or whose result is empty.
    refused: u64,
    first_refusal: Option<Error>,
    first_unsettled: Option<(FuzzTrial, FuzzFinding)>,
    /// The first with the worst verdict that passed.
    worst_passed: Option<(FuzzTrial, FuzzFinding)>,
}

impl CleanTrials {
    fn add(&mut self, trial: FuzzTrial, finding: FuzzFinding) {
        match finding.worst.verdict {
            None => self.refused += 1,
            Some(verdict) if finding.passed => {
                if self.passed.last_key_value().is_none_or(|(worst, _)| verdict > *worst) {
                    self.worst_passed = Some((trial, finding));
                }
                *self.passed.entry(verdict).or_default() += 1;
            }
            Some(_) => {
                self.unsettled += 1;
                self.first_unsettled.get_or_insert((trial, finding));
            }
        }
    }

    fn sentences(&self) -> Vec<String> {
        let verdicts = self.passed.iter().map(|(verdict, count)| format!("{count} {verdict}"));
        let passed = (!self.passed.is_empty()).then(|| {
            let trials = counted(self.passed.values().sum(), "trial");
            format!("{trials} passed: {}.", verdicts.collect::<Vec<_>>().join(", "))
        });
        let unsettled = self.first_unsettled.as_ref().map(|(first, _)| {
            format!(
                "{} settled nothing, being undecided or a statistical alarm that did not recur; \
                 the first is {first}.",
                counted(self.unsettled, "trial")
            )
        });
        let refused = (self.refused > 0).then(|| {
            let why = self.first_refusal.as_ref().map_or("the result is empty", |it| &it.message);
            format!("{} had nothing to check; in the first, {why}.", counted(self.refused, "trial"))
        });
        [passed, unsettled, refused].into_iter().flatten().collect()
    }

    /// The trial that stands for them all, which fails if too many settled nothing.
    fn representative(self) -> Result<(FuzzTrial, FuzzFinding), Error> {
        let judged = self.passed.values().sum::<u64>() + self.unsettled;
        let is_settled = self.unsettled as f64 <= MOST_UNSETTLED * judged as f64;
        let shown = if is_settled { self.worst_passed } else { self.first_unsettled };
        shown.ok_or_else(|| self.first_refusal.unwrap_or(Error::new("every result is empty")))
    }
}
