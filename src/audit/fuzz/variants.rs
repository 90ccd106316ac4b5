//! Fuzzes the variants of a scenario.

use std::collections::HashSet;
use std::num::NonZeroU16;
use std::path::Path;

use indexmap::IndexMap;

use crate::audit::save::Folder;
use crate::audit::{Settings, audit};
use crate::backend::{Environment, Producer};
use crate::error;
use crate::error::{Error, Result};
use crate::files::Guard;
use crate::op::Role;
use crate::report::{self, Status, merge_environment};
use crate::scenario::{CaseSpec, InputSource, Limits, Sweep, VariantSpec};

use super::{
    Content, Fault, FuzzOptions, FuzzTrial, InputPattern, Length, Observation, Space, Strides,
    search,
};

/// One variant of one case, and the inputs to try it on.
pub struct Campaign {
    /// The case, with that variant alone.
    case: CaseSpec,
    space: Space,
}

impl Campaign {
    /// One for each variant of each case, leaving out cases that differ only in sizes and seeds.
    pub fn all(sweep: &Sweep, options: &FuzzOptions) -> Result<Vec<Self>> {
        // A backend is given its inputs as its variant's `layout` asks.
        let options = FuzzOptions { layouts: Some(vec![Strides::Contiguous]), ..options.clone() };
        let (mut campaigns, mut seen) = (Vec::new(), HashSet::new());
        for index in 0..sweep.count() {
            let is_fuzzed = |key: &str| key == "seed" || sweep.sweeps_size(key);
            let point = sweep.point(index).filter(|(key, ..)| !is_fuzzed(key));
            let point: Vec<_> = point.map(|(key, _, text)| format!("{key}={text}")).collect();
            if !seen.insert(point.clone()) {
                continue;
            }
            let label =
                if point.is_empty() { String::new() } else { format!("[{}]", point.join(",")) };
            for position in 0..sweep.case(index)?.variants.len() {
                let mut case = sweep.case(index)?;
                let mut variant = case.variants.swap_remove(position);
                // A scenario's limits were set for its own inputs.
                variant.options.limits = Limits::default();
                variant.options.repeat = variant.options.repeat.or(NonZeroU16::new(2));
                let space = Space::new(patterns(sweep, &case, &variant)?, &options)?;
                case.name = format!("{}{label}.{}", sweep.scenario.name, variant.name);
                (case.variants, case.pairs, case.time) = (vec![variant], Vec::new(), 0);
                (case.title, case.description) = (None, None);
                campaigns.push(Self { case, space });
            }
        }
        Ok(campaigns)
    }

    /// The case, whose name is the scenario's and then the variant's.
    pub fn case(&self) -> &CaseSpec {
        &self.case
    }

    /// Fails if its variant cannot be run, or names a program that is not allowed to be.
    pub fn check(&self, allow_exec: bool) -> Result<()> {
        let VariantSpec { name, backend, .. } = &self.case.variants[0];
        if backend.producer() == Producer::File {
            let error = error!("the variant `{name}` is a file, which cannot be given new inputs");
            let error = error.help("name the others with --variant");
            return Err(self.case.locate(error.at(name).at("variants")));
        }
        if allow_exec { Ok(()) } else { self.case.refuse_execution() }
    }

    /// Fails if saving a failure under `root` could overwrite a file in `guard`.
    pub fn check_saved(&self, root: &Path, guard: &mut Guard) -> Result<()> {
        Folder::of(root, &self.case.name).check(guard, || Some(&self.case))
    }

    /// Runs the trials, and tells `on_each` of each. Under `save` go the tensors of a failure.
    pub fn run(
        self,
        save: Option<&Path>,
        environment: &mut Environment,
        rerun: impl Fn(&FuzzTrial) -> String,
        on_each: impl Fn(&FuzzTrial),
    ) -> Result<Vec<report::Case>> {
        let Self { mut case, space } = self;
        let (name, variant) = (case.name.clone(), &case.variants[0]);
        let (variant_name, backend) = (variant.name.clone(), variant.backend_name);
        if variant.backend.available().is_err() {
            // The audit reports the variant as skipped or failed, without running it.
            return Ok(vec![audit(&case, &Settings::default())?.0]);
        }
        let mut audited = |trial: &FuzzTrial, settings: &Settings| {
            for ((_, source), tensor) in case.inputs.iter_mut().zip(space.draw(trial)?) {
                *source = InputSource::Given(tensor);
            }
            case.check()?;
            let (audited, seen) = audit(&case, settings)?;
            merge_environment(environment, seen);
            if audited.variants[0].status == Status::Failed {
                // The failure may be the reference's, as with an index that is out of range.
                let inputs = case.draw();
                case.op.exact(&inputs, case.op.output_format(inputs.widest_format()))?;
            }
            Ok::<_, Error>(audited)
        };
        let settings = Settings { maps: true, names_cause: false, ..Settings::default() };
        let (mut cases, failing) = search::<Error>(&space, &name, rerun, |trial| {
            on_each(trial);
            Ok(match audited(trial, &settings) {
                Err(refusal) => Observation::Refused(refusal),
                Ok(case) => match &case.variants[0].reason {
                    Some(reason) => Observation::Misbehaved(Fault::Failed(reason.clone())),
                    None => Observation::Judged { runs: vec![vec![case]], is_stale: false },
                },
            })
        })
        .map_err(|error| error.about(&name))?;
        if let Some((folder, trial)) = save.zip(failing) {
            audited(&trial, &Settings { save: Some(folder.into()), ..settings })?;
        }
        let shown = &mut cases[0];
        (shown.variants[0].name, shown.variants[0].backend) = (variant_name, backend.into());
        // One trial's time, at sizes that nobody chose, says nothing.
        shown.variants[0].timing = None;
        shown.summary = shown.summarise();
        Ok(cases)
    }
}

/// The inputs of a case. Its named sizes vary. If it names none, so does each length above 1 that
/// only random inputs have, with equal lengths staying equal.
fn patterns(sweep: &Sweep, case: &CaseSpec, variant: &VariantSpec) -> Result<Vec<InputPattern>> {
    let given = case.inputs.iter().filter(|(_, source)| matches!(source, InputSource::Given(_)));
    let fixed: Vec<usize> =
        given.flat_map(|(_, it)| it.outline().shape().to_vec()).chain([0, 1]).collect();
    let is_named = case
        .inputs
        .iter()
        .any(|(input, _)| sweep.size_names(input.name).iter().any(Option::is_some));
    let (mut unnamed, mut patterns) = (IndexMap::new(), Vec::new());
    for (input, source) in &case.inputs {
        let names = sweep.size_names(input.name);
        let content = match source {
            InputSource::Given(tensor) => Content::Fixed(tensor.clone()),
            InputSource::Drawn { generator, dtype, .. } => match dtype.format() {
                Some(own) if input.role != Role::Selector => {
                    let declared = variant.options.dtype.or(case.dtype).unwrap_or(own);
                    Content::Floats(own.narrower(declared), generator.density)
                }
                _ => Content::Drawn(*dtype, generator.clone()),
            },
        };
        let length = |(axis, &length): (usize, &usize)| {
            let size = match source {
                InputSource::Given(_) => None,
                _ if is_named => names.get(axis).cloned().flatten(),
                _ if fixed.contains(&length) => None,
                _ => Some(unnamed.entry(length).or_insert(format!("{}{axis}", input.name)).clone()),
            };
            Length { factor: if size.is_some() { 1 } else { length }, size }
        };
        let shape = source.outline().shape().iter().enumerate().map(length).collect();
        patterns.push(InputPattern { name: input.name.into(), shape, content });
    }
    if patterns.iter().all(|pattern| matches!(pattern.content, Content::Fixed(_))) {
        return Err(
            case.locate(error!("no input is random, so there is nothing to vary").at("inputs"))
        );
    }
    Ok(patterns)
}
