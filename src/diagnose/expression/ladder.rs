//! How much a result is allowed to have stored in the declared format.
//!
//! Most kernels keep f32 inside, and a fault can hide in what storing a step would allow. So a step
//! counts as stored only if the bulk of the result does not rule that out.

use crate::diagnose::advice;
use crate::expression::{Edit, Function, Graph, Model, Primitive, StoredValue};
use crate::number::{Format, Rounder, Rounding};
use crate::recipe::InputRounding;

use super::sample::TileSample;
use super::{Examination, Supposition, VAST};

/// The most sites that are tried one by one.
pub const MOST_SITES: usize = 48;

/// The inputs that may be rounded.
pub fn operands(graph: &Graph) -> impl Iterator<Item = usize> {
    let given = graph.sites().filter(|(_, primitive)| matches!(primitive, Primitive::Given(_)));
    given.map(|(site, _)| site).filter(|&site| graph.site(site).is_written).take(MOST_SITES)
}

/// Everything that a model's formats let a graph store.
pub fn storable(graph: &Graph, model: &Model, output: Format) -> Vec<StoredValue> {
    let is_narrow = model.storage.precision() < model.accumulator.precision();
    let of_site = |(site, primitive): (usize, &Primitive)| {
        // The result's own rounding is counted apart, but the partial sums of a scan are not.
        let has_partial_sums = matches!(primitive, Primitive::Scan(..) | Primitive::Scatter(..));
        let is_last = site == graph.result_site() && output == model.storage && !has_partial_sums;
        let is_stored = match primitive {
            Primitive::Map(Function::Keep(format)) => format.is_some(),
            _ => is_narrow && primitive.rounds() && !is_last,
        };
        let has_factors = is_narrow && matches!(primitive, Primitive::Product { .. })
            || matches!(primitive, Primitive::Map(Function::Add | Function::Sub));
        [
            has_factors.then_some(StoredValue::Operands(site)),
            is_stored.then_some(StoredValue::Result(site)),
        ]
    };
    graph.sites().flat_map(of_site).flatten().collect()
}

/// The edit that does what storing does.
fn storing(supposition: &Supposition, what: StoredValue) -> (usize, Edit) {
    let Supposition { graph, model, .. } = supposition;
    match what {
        StoredValue::Operands(site) => {
            let is_product = graph.sites().any(|(at, primitive)| at == site && primitive.sums());
            (site, Edit::ShakeOperands(if is_product { model.storage } else { model.accumulator }))
        }
        StoredValue::Result(site) => {
            let own = graph.sites().find_map(|(at, primitive)| match primitive {
                Primitive::Map(Function::Keep(format)) if at == site => *format,
                _ => None,
            });
            (site, Edit::Round(Rounder::new(own.unwrap_or(model.storage), Rounding::NearestEven)))
        }
    }
}

impl Examination<'_> {
    fn declared_storage(&self) -> Format {
        let (subject, standard) = (self.subject, self.subject.standard);
        let rounding = subject.input_rounding(standard).map(|rounding| rounding.format);
        [standard.intermediate, rounding]
            .into_iter()
            .flatten()
            .fold(subject.declared, Format::narrower)
    }

    /// The 16-bit format that the result shares with some inputs, where others are wider.
    fn mixed(&self) -> Option<Format> {
        let output = self.subject.output();
        let is_shared = self.subject.inputs.numbers().any(|input| input.format() == Some(output));
        let is_narrower = output.precision() < self.declared_storage().precision();
        (is_shared && is_narrower && output.bytes() == 2).then_some(output)
    }

    /// The expression with nothing stored, on inputs that are rounded as was declared.
    pub(super) fn tightest(&self, graph: &Graph) -> Supposition {
        let (subject, standard) = (self.subject, self.subject.standard);
        let rounding = subject.input_rounding(standard);
        let storage = self.mixed().unwrap_or(self.declared_storage());
        let accumulator = subject.accumulator();
        // Tensor cores truncate only their f32 sums. In a narrower format that would allow anything.
        let truncating = Model::tightest(storage).truncating && accumulator.contains(Format::F32);
        let model = Model { accumulator, truncating, storage, stored: [].into() };
        let mut tightest = Supposition { graph: graph.clone(), model, edits: Vec::new() };
        if let Some(rounding) = rounding.filter(|_| self.work_each(graph) > VAST) {
            tightest.edits =
                operands(graph).map(|site| (site, Edit::Round(rounding.rounder()))).collect();
        } else if let Some(InputRounding { format, direction }) = rounding {
            // Each operand may or may not be rounded, and tensor cores round in their own ways.
            let sample = TileSample::spread(self, &tightest, 1);
            let (trial, directions) =
                (sample.trial(&tightest), [direction, Rounding::TowardZero, Rounding::NearestAway]);
            let tried = directions.map(|direction| {
                let all: Vec<_> = operands(graph)
                    .map(|site| (site, Edit::Round(Rounder::new(format, direction))))
                    .collect();
                let (some, residuals) = trial.greedy(all.clone());
                [(sample.loss(&trial.with(&all)), all), (sample.loss(&residuals), some)]
            });
            tightest.edits = tried
                .into_iter()
                .flatten()
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .expect("some were tried")
                .1;
        }
        tightest
    }

    /// The same, with everything stored.
    pub(super) fn loosest(&self, mut supposition: Supposition) -> Supposition {
        let Supposition { graph, model, .. } = &supposition;
        let mut stored = storable(graph, model, self.output);
        // What is made of wide inputs alone stays wide until it meets a narrow one, as RoPE's angles do.
        if let Some(format) = self.mixed().filter(|&format| format == model.storage) {
            let near = graph.near_inputs(format);
            stored.retain(
                |&what| !matches!(what, StoredValue::Result(site) if !near.contains(&site)),
            );
        }
        for &(site, edit) in &supposition.edits {
            stored.retain(|&what| {
                what != StoredValue::Result(site) || !matches!(edit, Edit::Settle(_))
            });
        }
        supposition.model.stored = stored.into_iter().collect();
        supposition
    }

    /// The same, with everything stored that the bulk of the result does not rule out.
    pub(super) fn loosened(&self, supposition: &Supposition) -> Supposition {
        /// With fewer rows, errors that each row shares could all be small by luck.
        const ROWS: usize = 8;
        let mut loosened = self.loosest(supposition.clone());
        // A few elements have no bulk.
        if loosened.model.stored.is_empty()
            || self.result.len() < 64
            || self.work_each(&supposition.graph) > VAST
        {
            return loosened;
        }
        let sample = TileSample::spread(self, supposition, ROWS);
        let trial = sample.trial(supposition);
        let truths = trial.values();
        // Written steps are far likelier to be stored than inner ones, so in a long expression the
        // inner ones are tried first.
        let mut sites: Vec<StoredValue> = loosened.model.stored.iter().copied().collect();
        sites.sort_by_key(|&(StoredValue::Result(site) | StoredValue::Operands(site))| {
            supposition.graph.site(site).is_written
        });
        for what in sites.into_iter().take(2 * MOST_SITES) {
            if is_ruled_out(
                &sample,
                &truths,
                &trial.residuals,
                &trial.with(&[storing(supposition, what)]),
            ) {
                loosened.model.stored.remove(&what);
            }
        }
        loosened
    }
}

/// Whether storing something, which turns the errors into `residuals`, would have made them far
/// larger than they are. It is a sign test over short stretches of rows.
fn is_ruled_out(sample: &TileSample, truths: &[f64], errors: &[f64], residuals: &[f64]) -> bool {
    const STRETCH: usize = 16;
    /// If it is stored, its errors are no larger than all errors, so few stretches show this ratio.
    const FAR: f64 = 3.0;
    let (mut against, mut consistent) = (0, 0);
    // Only what exceeds the last rounding shows, so that is done to its errors too.
    let excess = |at: usize, error: f64| {
        ((error.abs() - sample.spans[at]).max(0.0) / sample.unit(at)).powi(2)
    };
    for stretch in sample.rows.iter().flat_map(|row| {
        row.clone().step_by(STRETCH).map(|start| start..row.end.min(start + STRETCH))
    }) {
        let finite = stretch
            .filter(|&at| (errors[at] - residuals[at]).is_finite() && truths[at].is_finite());
        let stored =
            |at: usize| sample.output.round(truths[at] + (errors[at] - residuals[at])) - truths[at];
        let seen: f64 = finite.clone().map(|at| excess(at, errors[at])).sum();
        let foreseen: f64 = finite.clone().map(|at| excess(at, stored(at))).sum();
        let floor: f64 = finite.map(|at| (sample.radii[at] / sample.unit(at)).powi(2)).sum();
        against += usize::from(foreseen > FAR * FAR * (seen + floor));
        consistent += usize::from(seen > foreseen.max(floor));
    }
    against >= 8 + 6 * consistent
}

/// Sites in words, as a list.
pub fn listed(graph: &Graph, edits: &[(usize, Edit)]) -> String {
    const LISTED: usize = 4;
    let name = |&(site, _): &(usize, Edit)| match operands(graph).any(|operand| operand == site) {
        true => graph.site(site).text.clone(),
        false => graph.describe(site) + &graph.before_input(site),
    };
    let mut names: Vec<String> = edits.iter().take(LISTED).map(name).collect();
    names.extend((edits.len() > LISTED).then(|| format!("{} more", edits.len() - LISTED)));
    match &names[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// The roundings of inputs that were declared and made, in a phrase.
pub fn declared_roundings(tightest: &Supposition) -> Option<String> {
    let &(_, Edit::Round(rounder)) = tightest.edits.first()? else { return None };
    let (format, names) = (rounder.format(), listed(&tightest.graph, &tightest.edits));
    Some(format!(
        "{names} {} {format}, as declared",
        advice::how_rounded(InputRounding { format, direction: rounder.direction() })
    ))
}

/// The steps whose real rounding accounts for most of the errors that the tightest model does not.
pub fn stored_steps(sample: &TileSample, supposition: &Supposition) -> Option<Vec<(usize, Edit)>> {
    let results =
        supposition.model.stored.iter().filter(|what| matches!(what, StoredValue::Result(_)));
    let edits: Vec<_> = results.take(MOST_SITES).map(|&what| storing(supposition, what)).collect();
    edits.first()?;
    let trial = sample.trial(supposition);
    let (some, residuals) = trial.greedy(edits.clone());
    // A later rounding shows only once the earlier ones are right, so all at once are tried too.
    let all = trial.with(&edits);
    let (edits, residuals) =
        if sample.loss(&all) < sample.loss(&residuals) { (edits, all) } else { (some, residuals) };
    let (before, after) = (sample.beyond(&trial.residuals), sample.beyond(&residuals));
    (before > 0 && 4 * after <= before).then_some(edits)
}

/// The supposition in which those of the stored steps that beyond doubt are rounded have exactly
/// their rounded values. Stored scores of 100 allow a softmax nearly anything, but predict one thing.
pub fn settled(
    sample: &TileSample,
    supposition: &Supposition,
    stored: &[(usize, Edit)],
) -> Option<Supposition> {
    let (trial, eligible) = (sample.trial(supposition), supposition.graph.affine_in_products());
    let (predicted, mut settled) = (trial.with(stored), supposition.clone());
    let (least, mut is_evident) = (sample.beyond(&predicted), false);
    for &what in supposition.model.stored.iter().take(MOST_SITES) {
        let (site, Edit::Round(rounder)) = storing(supposition, what) else { continue };
        if !eligible.contains(&site) {
            continue;
        }
        let mut other: Vec<_> = stored.iter().copied().filter(|edit| edit.0 != site).collect();
        let is_used = other.len() < stored.len();
        other.extend((!is_used).then_some((site, Edit::Round(rounder))));
        let other = trial.with(&other);
        let is_needed = is_used && sample.beyond(&other) >= 4 * least + 16;
        // A rounding that changes nothing, as after a scale of 1/8, is as good as made.
        if is_needed || other == predicted {
            settled.edits.push((site, Edit::Settle(rounder)));
        }
        is_evident |= is_needed;
    }
    is_evident.then_some(settled)
}

/// Such steps in a phrase.
pub fn describe_stored(graph: &Graph, edits: &[(usize, Edit)]) -> Option<String> {
    let &(_, Edit::Round(rounder)) = edits.first()? else { return None };
    Some(format!("{} rounded to {}", listed(graph, edits), rounder.format()))
}
