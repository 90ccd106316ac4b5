//! Narrower formats and mistakes, each tried on a sample.

use crate::diagnose::decision::{Candidate, Support};
use crate::diagnose::fit::Fit;
use crate::diagnose::hypothesis::input_roundings;
use crate::diagnose::subject::FEW;
use crate::diagnose::{Basis, Diagnosis, Verdict, advice, verdict};
use crate::expression::{Edit, Meaning, Model, Primitive, StoredValue, finite};
use crate::number::{Format, Rounding};
use crate::recipe::InputRounding;

use super::excuses::{alternatives, on_graph};
use super::ladder::{MOST_SITES, listed, operands};
use super::sample::{SampleValues, TileSample};
use super::{Examination, Standard, Supposition};

/// By this much a rival must lower the loss: odds of 1,000 to 1, where some fifty are tried.
const EVIDENT: f64 = 14.0;

/// Something else that may have been computed.
pub struct Departure {
    /// The mechanism, and what to do about it.
    pub words: [String; 2],
    supposition: Supposition,
    residuals: Vec<f64>,
    loss: f64,
    /// Whether a number in it was fitted to the sample.
    is_fitted: bool,
}

/// The candidates that beat the standard; and where that leaves outliers, the one that they are wrong.
/// `is_stored` tells whether real roundings of its steps account for the errors.
pub(super) fn candidates(
    examination: &Examination,
    sample: &TileSample,
    standard: &Standard,
    is_stored: impl Fn() -> bool,
) -> Vec<Candidate> {
    rivals(examination, sample, standard, is_stored, true)
}

/// The departures that predict errors which another formula would allow. A formula's own errors are
/// shared by a row, so a fitted number counts only if it suits several.
pub(super) fn predicting(
    examination: &Examination,
    sample: &TileSample,
    declared: &Standard,
) -> Vec<Candidate> {
    let mut found = rivals(examination, sample, declared, || false, sample.distinct_rows() >= FEW);
    found.retain(|rival| rival.support == Support::Significant);
    found
}

fn rivals(
    examination: &Examination,
    sample: &TileSample,
    standard: &Standard,
    is_stored: impl Fn() -> bool,
    may_fit: bool,
) -> Vec<Candidate> {
    let (subject, Standard { supposition, fit, .. }) = (examination.subject, standard);
    let trial = sample.trial(supposition);
    let mut mistakes = defined_mistakes(examination, sample, supposition);
    if may_fit {
        mistakes.extend(scaled_sites(sample, supposition, &trial));
    }
    let narrow = narrower_formats(examination, sample, supposition, &trial, fit.holds());
    // A constant's rounding is shared by every element, so no bulk can rule it out.
    let mut cautious = supposition.clone();
    let is_constant = |what: &StoredValue| {
        supposition.graph.sites().any(|(site, primitive)| {
            *what == StoredValue::Result(site) && matches!(primitive, Primitive::Constant(_))
        })
    };
    cautious.model.stored.extend(
        examination.loosest(supposition.clone()).model.stored.into_iter().filter(is_constant),
    );
    let least = sample.loss(&trial.residuals) - EVIDENT;
    let excess = sample.excess(&trial.residuals);
    // Storing would have to hit a fixed prediction, element after element, in several rows.
    let beyond = sample.beyond(&trial.residuals);
    let mut constants = cautious.clone();
    constants.model.stored.retain(is_constant);
    // A fitted factor must also be more than the rounding of a constant.
    let is_unshared = |rival: &Departure| {
        supposition.graph.has_rows() && sample.favours(&constants, &rival.residuals)
    };
    let is_replay = |rival: &Departure| {
        let rows = sample.rows.iter().filter(|row| {
            row.len() > 1
                && (row.start..row.end)
                    .any(|at| trial.residuals[at].abs() > sample.spans[at] + sample.radii[at])
        });
        let is_wide = rows.clone().count() >= 4 || !supposition.graph.has_rows();
        let is_cut =
            |row| 8.0 * sample.size(&rival.residuals, row) < sample.size(&trial.residuals, row);
        let is_hit = 64 * sample.beyond(&rival.residuals) <= beyond
            || supposition.graph.has_rows() && rows.clone().all(is_cut);
        beyond >= 32
            && is_wide
            && is_hit
            && (!rival.is_fitted || is_unshared(rival))
            && !is_stored()
    };
    let beating = |mut rivals: Vec<Departure>| {
        // The last rounding may itself lean one way, as when it absorbs a small term.
        rivals.retain(|rival| rival.loss < least && sample.excess(&rival.residuals) < excess);
        rank(&mut rivals);
        rivals
            .into_iter()
            .take(2)
            .filter(|rival| is_replay(rival) || sample.favours(&cautious, &rival.residuals))
    };
    let (narrow, mistake) = match fit.holds() {
        true => (beating(narrow).next(), beating(mistakes).next()),
        false => {
            let is_evident = |rival: &Departure| {
                rival.loss < least
                    && rival.residuals.len() >= FEW
                    && is_foreseen(sample, &trial.residuals, &rival.residuals)
            };
            let mut narrow: Vec<Departure> = narrow.into_iter().filter(is_evident).collect();
            rank(&mut narrow);
            let narrow = narrow
                .into_iter()
                .take(2)
                .find(|rival| holds_everywhere(examination, sample, rival));
            (narrow, explaining(examination, sample, supposition, mistakes))
        }
    };
    // Of two that fit, the one that leaves clearly less is the likelier.
    let is_beaten = |own: &Departure, other: &Option<Departure>| {
        other.as_ref().is_some_and(|other| other.loss + EVIDENT < own.loss)
    };
    let keeps = [
        narrow.as_ref().is_some_and(|own| !is_beaten(own, &mistake)),
        mistake.as_ref().is_some_and(|own| !is_beaten(own, &narrow)),
    ];
    let (narrow, mistake) =
        (narrow.filter(|_| keeps[0]), mistake.filter(|_| keeps[1]).map(|it| it.words));
    let significant = |verdict, [cause, next_step]: [String; 2]| {
        Diagnosis::new(verdict, Basis::Statistical, cause, next_step).by(Support::Significant)
    };
    let mut candidates: Vec<Candidate> =
        narrow.map(|it| significant(Verdict::ReducedPrecision, it.words)).into_iter().collect();
    if fit.holds() {
        let subtle = |[cause, next_step]: [String; 2]| {
            [format!("{cause}; each error is small, but no rounding has this pattern"), next_step]
        };
        candidates.extend(mistake.map(|words| significant(Verdict::Wrong, subtle(words))));
    } else {
        if candidates.is_empty() && mistake.is_none() {
            candidates.extend(narrow_throughout(examination, supposition));
            candidates.extend(narrow_sums(examination, sample, supposition, fit));
        }
        candidates.push(verdict::wrong(subject, fit, mistake));
    }
    candidates
}

/// Whether a prediction takes away most of the errors, or some of them in nearly every row. One that
/// only lowers the loss may have been lucky in a few rows.
fn is_foreseen(sample: &TileSample, errors: &[f64], residuals: &[f64]) -> bool {
    let mut ratios: Vec<f64> = sample
        .rows
        .iter()
        .map(|row| sample.size(residuals, row) / sample.size(errors, row))
        .collect();
    ratios.sort_by(f64::total_cmp);
    let improved = ratios.iter().filter(|&&ratio| ratio < 1.0).count() as f64;
    // A sign test over the rows, at 2.8 standard deviations.
    ratios[ratios.len() / 2] < 0.3
        || 2.0 * improved - ratios.len() as f64 >= 2.8 * (ratios.len() as f64).sqrt()
}

/// Best first. A mistake with a name of its own goes before a fitted number that does no better.
fn rank(rivals: &mut [Departure]) {
    let cost =
        |rival: &Departure| if rival.is_fitted { 1.05 * rival.loss + EVIDENT } else { rival.loss };
    rivals.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
}

/// The best mistake that a sample of outliers fits.
pub(super) fn explaining(
    examination: &Examination,
    sample: &TileSample,
    standard: &Supposition,
    mut mistakes: Vec<Departure>,
) -> Option<Departure> {
    let errors = sample.trial(standard).residuals;
    let (before, largest) = (
        sample.loss(&errors),
        (0..errors.len()).map(|at| errors[at].abs() / sample.unit(at)).fold(1.0, f64::max),
    );
    // A fitted number explains any one element.
    let spent =
        |mistake: &Departure| if mistake.is_fitted { 2.0 * largest.ln().min(42.0) } else { 0.0 };
    mistakes.retain(|mistake| mistake.loss + spent(mistake) + EVIDENT < before);
    rank(&mut mistakes);
    mistakes
        .into_iter()
        .take(3)
        .find(|mistake| sample.fits(&examination.loosest(mistake.supposition.clone())))
}

/// The usual mistakes of each definition.
pub(super) fn defined_mistakes(
    examination: &Examination,
    sample: &TileSample,
    standard: &Supposition,
) -> Vec<Departure> {
    let graph = examination.subject.graph().expect("it is an expression");
    let departure = |other: crate::expression::Graph| {
        let (words, supposition) = (other.chosen()?.clone(), on_graph(standard, other));
        let residuals = sample.trial(&supposition).residuals;
        Some(Departure {
            words,
            loss: sample.loss(&residuals),
            residuals,
            supposition,
            is_fitted: false,
        })
    };
    alternatives(examination.subject, graph, |meaning| meaning == Meaning::Mistake, true)
        .into_iter()
        .filter_map(departure)
        .collect()
}

fn edited(
    sample: &TileSample,
    standard: &Supposition,
    edits: &[(usize, Edit)],
    residuals: Vec<f64>,
    words: [String; 2],
) -> Departure {
    let supposition = Supposition { edits: [&standard.edits, edits].concat(), ..standard.clone() };
    let is_fitted = matches!(edits, [(_, Edit::Scale(_))]);
    Departure { words, supposition, loss: sample.loss(&residuals), residuals, is_fitted }
}

/// "This step is scaled by some factor", for the few steps and constants that it suits best. That
/// finds a wrong scale, epsilon or count with no list of mistakes.
fn scaled_sites(
    sample: &TileSample,
    standard: &Supposition,
    trial: &SampleValues,
) -> Vec<Departure> {
    const NUDGE: f64 = 1.0 / 65536.0;
    let graph = &standard.graph;
    let at = |site: usize, factor: f64| trial.with(&[(site, Edit::Scale(factor))]);
    // One step of Gauss and Newton's method: the relative change, and the residuals that it foresees.
    let step = |site: usize, factor: f64, residuals: &[f64]| {
        let slopes: Vec<f64> = residuals
            .iter()
            .zip(at(site, factor * (1.0 + NUDGE)))
            .map(|(here, there)| finite((here - there) / NUDGE))
            .collect();
        let dot = |x: &[f64]| {
            (0..x.len())
                .map(|at| finite(x[at]) / sample.unit(at) * (slopes[at] / sample.unit(at)))
                .sum::<f64>()
        };
        let change = finite(dot(residuals) / dot(&slopes));
        (
            change,
            residuals
                .iter()
                .zip(&slopes)
                .map(|(residual, slope)| residual - change * slope)
                .collect::<Vec<_>>(),
        )
    };
    let constant = |primitive: &Primitive| {
        if let Primitive::Constant(x) = primitive { Some(x.high) } else { None }
    };
    let is_tried = |&(site, primitive): &(usize, &Primitive)| match constant(primitive) {
        // A 1 is part of a formula, and no setting.
        Some(x) => x.is_normal() && x.abs() != 1.0,
        None => {
            primitive.rounds()
                || matches!(primitive, Primitive::Given(_)) && graph.site(site).is_written
        }
    };
    let mut sites: Vec<(usize, &Primitive)> = graph.sites().filter(is_tried).collect();
    // Scaling one step is often the same as scaling another. Constants go first, then later steps.
    sites
        .sort_by_key(|&(site, primitive)| (constant(primitive).is_none(), std::cmp::Reverse(site)));
    let foreseen = |(site, primitive)| {
        (sample.loss(&step(site, 1.0, &trial.residuals).1), site, constant(primitive))
    };
    let mut sites: Vec<(f64, usize, Option<f64>)> =
        sites.into_iter().take(MOST_SITES).map(foreseen).collect();
    let before = sample.loss(&trial.residuals);
    sites.retain(|site| site.0 < before - EVIDENT / 2.0);
    let mut found: Vec<Departure> = Vec::new();
    let least = sites.iter().map(|site| site.0).fold(f64::INFINITY, f64::min);
    sites.sort_by_key(|site| ((site.0 - least) / (EVIDENT + 0.02 * least)) as u64);
    for &(_, site, constant) in sites.iter().take(4) {
        let (mut factor, mut residuals) = (1.0, trial.residuals.clone());
        for _ in 0..12 {
            let change = step(site, factor, &residuals).0;
            // A step past zero is an overshoot, unless it only turns the sign.
            let is_negated = (change + 2.0).abs() < 0.01;
            factor *= if is_negated { -1.0 } else { 1.0 + change.clamp(-0.99, 100.0) };
            residuals = at(site, factor);
            if change.abs() < 1e-6 * (factor - 1.0).abs().min(1.0) || !factor.is_normal() {
                break;
            }
        }
        let (best, value) = (sample.loss(&residuals), factor * constant.unwrap_or(1.0));
        if found.iter().any(|earlier| earlier.loss < 1.02 * best + EVIDENT) {
            continue;
        }
        let shortened = [0, 1, 2, 3, 5, 7, 16]
            .map(|digits| format!("{value:.digits$e}").parse().unwrap_or(value));
        found.extend([0.0].into_iter().chain(shortened).find_map(|short: f64| {
            let factor = short / constant.unwrap_or(1.0);
            let residuals = Some(at(site, factor))
                .filter(|residuals| sample.loss(residuals) <= 1.02 * best + EVIDENT)?;
            let (name, place) = (&graph.site(site).text, graph.in_step(graph.site(site).step));
            let summary = match constant {
                Some(own) if name.parse::<f64>().is_ok() => {
                    format!("the constant {:?}{place} looks like {short:?}", own as f32)
                }
                Some(own) => {
                    format!("the {name}{place} looks like {short:?}, not {:?}", own as f32)
                }
                None if site == graph.result_site() && short == 0.0 => {
                    "the result is zero there".into()
                }
                None if site == graph.result_site() => {
                    format!("the result is scaled by about {short}")
                }
                None => format!(
                    "{} is scaled by about {short}",
                    listed(graph, &[(site, Edit::Scale(short))])
                ),
            };
            let words = [
                summary,
                "look for that constant in the code, or if it is meant, declare it.".into(),
            ];
            Some(edited(sample, standard, &[(site, Edit::Scale(factor))], residuals, words))
        }));
    }
    found
}

/// For each narrower format, the inputs and steps whose rounding to it lowers the loss. A result
/// that fits its standard can hide only the nearest formats.
fn narrower_formats(
    examination: &Examination,
    sample: &TileSample,
    standard: &Supposition,
    trial: &SampleValues,
    fits: bool,
) -> Vec<Departure> {
    let (graph, storage) = (&standard.graph, standard.model.storage);
    let steps = || {
        graph
            .sites()
            .filter(|(_, it)| it.rounds() && !matches!(it, Primitive::Constant(_)))
            .map(|(site, _)| site)
    };
    let of_rounding = |rounding: InputRounding| {
        let InputRounding { format, direction } = rounding;
        let rounded = |site| (site, Edit::Round(rounding.rounder()));
        let inputs: Vec<_> = operands(graph).map(rounded).collect();
        let has_steps = !fits && direction == Rounding::NearestEven && format != Format::Tf32;
        let (some, residuals) = trial.greedy(
            inputs
                .iter()
                .copied()
                .chain(steps().filter(|_| has_steps).take(MOST_SITES).map(rounded)),
        );
        // The fewer roundings go first, since the greedy search keeps some by luck.
        let last = has_steps.then(|| vec![rounded(graph.result_site())]);
        let tried = |edits: Vec<_>| (trial.with(&edits), edits);
        let whole = [inputs.clone()].into_iter().chain(last).map(tried);
        let (residuals, edits) = whole
            .chain([(residuals, some)])
            .min_by(|a, b| sample.loss(&a.0).total_cmp(&sample.loss(&b.0)))?;
        let names = if edits == inputs { "inputs".into() } else { listed(graph, &edits) };
        // f16 and tf32 have one significand, so little tells them apart.
        let name = if format == Format::Tf32 && direction == Rounding::NearestEven {
            "tf32 or f16"
        } else {
            format.name()
        };
        let words = [
            format!("{names} {} {name}", advice::how_rounded(rounding)),
            advice::for_narrow(examination.subject, format, true),
        ];
        (!edits.is_empty()).then(|| edited(sample, standard, &edits, residuals, words))
    };
    let is_possible = |rounding: &InputRounding| {
        let has_products =
            graph.sites().any(|(_, primitive)| matches!(primitive, Primitive::Product { .. }));
        (rounding.format != Format::Tf32 || has_products)
            && (!fits
                || rounding.format.precision() + 16 > storage.precision()
                || rounding.format == Format::F32)
    };
    input_roundings(storage).filter(is_possible).filter_map(of_rounding).collect()
}

/// Whether every element fits a rival's rounded inputs, with its format for what is stored if it has
/// to be. The roundings of steps are not replayed, as the least error before one can flip it.
fn holds_everywhere(examination: &Examination, sample: &TileSample, rival: &Departure) -> bool {
    let Supposition { graph, edits, .. } = &rival.supposition;
    let Some(&(_, Edit::Round(rounder))) = edits.last() else { return false };
    let is_input = |edit: &(usize, Edit)| operands(graph).any(|site| site == edit.0);
    let mut own = Supposition {
        edits: edits.iter().copied().filter(is_input).collect(),
        ..rival.supposition.clone()
    };
    let holds = |own: &Supposition| sample.fits(own) && examination.fit(own, None).holds();
    own = examination.loosest(own);
    if holds(&own) {
        return true;
    }
    fits_in(examination, own, rounder.format())
}

/// Whether every element fits a computation that declares this narrower format.
fn fits_in(examination: &Examination, mut own: Supposition, format: Format) -> bool {
    let accumulator = format.accumulator().narrower(own.model.accumulator);
    own.model = Model { accumulator, ..Model::tightest(format) };
    let narrow = Examination { output: format.narrower(examination.output), ..*examination };
    // Eight bits would allow anything.
    format.bytes() > 1 && narrow.fit(&narrow.loosest(own), None).holds()
}

/// Arithmetic in f32 under f64, if f32 holds every value of the result and explains it.
fn narrow_throughout(examination: &Examination, standard: &Supposition) -> Option<Candidate> {
    let (result, format) = (examination.result, Format::F32);
    let is_held = examination.output == Format::F64
        && result.len() >= FEW
        && result.first_not_held_by(format).is_none();
    (is_held && fits_in(examination, standard.clone(), format)).then(|| {
        let cause = advice::held_by(format);
        let next_step = advice::for_narrow(examination.subject, format, false);
        Diagnosis::new(Verdict::ReducedPrecision, Basis::Statistical, cause, next_step)
            .by(Support::Fits)
    })
}

/// Sums in 16 bits, if errors are everywhere and of about the size that those give.
fn narrow_sums(
    examination: &Examination,
    sample: &TileSample,
    standard: &Supposition,
    fit: &Fit,
) -> Option<Candidate> {
    let (format, len) = (standard.model.storage, examination.result.len());
    let has_sums = standard.graph.sites().any(|(_, primitive)| primitive.sums());
    if !has_sums || format.precision() >= standard.model.accumulator.precision() {
        return None;
    }
    let width = examination.result.shape().last().copied().unwrap_or(1).min(len);
    let rows_hit = fit.marks().chunks(width).filter(|row| row.contains(&true)).count();
    let mut narrow = examination.loosest(standard.clone());
    (narrow.model.accumulator, narrow.model.truncating) = (format, false);
    let is_like = 2 * rows_hit > len / width && {
        // One running sum gives a median of 0.15, and one for each lane or block a tenth of that.
        let ratios = sample.ratios(&narrow, 0.0);
        ratios.get(ratios.len() / 2).is_some_and(|median| (0.01..0.3).contains(median))
    };
    (is_like && examination.screen(&narrow, Some(fit)).suspects.is_empty()).then(|| {
        let next_step = advice::for_narrow(examination.subject, format, false);
        Diagnosis::new(
            Verdict::ReducedPrecision,
            Basis::Statistical,
            format!("sums in {format}"),
            next_step,
        )
        .by(Support::Widened)
    })
}
