//! Other formulas and conventions. Each excuses only the elements that are what it predicts.

use crate::diagnose::fit::Fit;
use crate::diagnose::subject::Subject;
use crate::diagnose::{Verdict, advice};
use crate::expression::{Choice, Edit, Graph, Meaning, Primitive, Rigour, reference};
use crate::number::Format;
use crate::tensor::Tensor;

use super::ladder::stored_steps;
use super::sample::TileSample;
use super::screen::Screened;
use super::{Examination, Standard, Supposition, VAST};

/// The graphs with one alternative of this kind in each step that has it, or in all of them at once.
pub fn alternatives(
    subject: &Subject,
    graph: &Graph,
    is_wanted: fn(Meaning) -> bool,
    by_step: bool,
) -> Vec<Graph> {
    /// Past this many steps, a mistake is looked for in all of them at once.
    const MOST_STEPS: usize = 24;
    let by_step = by_step && graph.calls().len() <= MOST_STEPS;
    let (mut graphs, mut tried) = (Vec::<Graph>::new(), Vec::new());
    for &(step, definition) in graph.calls() {
        let (step, place) =
            (by_step.then_some(step), if by_step { graph.in_step(step) } else { String::new() });
        if tried.contains(&(step, definition.signature)) {
            continue;
        }
        tried.push((step, definition.signature));
        for alternative in definition.alternatives.iter().filter(|it| is_wanted(it.meaning)) {
            for &n in alternative.cases {
                let other = subject
                    .op
                    .graph(subject.inputs, Choice::Alternative(definition, alternative, step, n));
                let other = other
                    .filter(|other| other.shape() == graph.shape())
                    .and_then(|other| other.placed(&place));
                // Several sizes of tile often lose the same terms.
                let is_new = |other: &Graph| {
                    graphs.last().is_none_or(|last| last.chosen() != other.chosen())
                };
                if let Some(other) = other.filter(is_new) {
                    graphs.push(other);
                }
            }
        }
    }
    graphs
}

/// The result with its true value wherever the expression has no meaningful one, with the number of
/// such elements and the words for them.
pub fn defined_part(subject: &Subject) -> Option<(Tensor, usize, [String; 2])> {
    let (main, graph) = (subject.main(), subject.graph()?);
    let marking = alternatives(subject, graph, |meaning| meaning == Meaning::Undefined, false)
        .into_iter()
        .next()?;
    let words = marking.chosen()?.clone();
    let marks = reference(
        marking,
        Format::F32,
        Rigour::Modelled(crate::expression::Model::tightest(Format::F32)),
    )
    .ok()?
    .rounded;
    let hidden = std::sync::atomic::AtomicUsize::new(0);
    let result = Tensor::from_chunks(main.result.shape(), main.result.dtype(), |start, out| {
        let [mut own, mut truths] = [(); 2].map(|()| vec![0.0; out.len()]);
        main.result.read_f64(start, out);
        marks.read_f64(start, &mut own);
        main.reference.rounded.read_f64(start, &mut truths);
        for at in (0..out.len()).filter(|&at| own[at].is_nan() && !truths[at].is_nan()) {
            out[at] = truths[at];
            hidden.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        }
    });
    Some((result, hidden.into_inner(), words)).filter(|part| part.1 > 0)
}

/// The same supposition on another graph of the same inputs.
pub fn on_graph(supposition: &Supposition, graph: Graph) -> Supposition {
    let model = crate::expression::Model { stored: [].into(), ..supposition.model.clone() };
    // The inputs are the first sites of every graph.
    Supposition { graph, model, edits: supposition.edits.clone() }
}

/// The same supposition with an edit to every step, and perhaps to every input.
fn throughout(supposition: &Supposition, edit: Edit, with_inputs: bool) -> Supposition {
    let is_edited = |primitive: &Primitive| match primitive {
        Primitive::Given(_) => with_inputs,
        Primitive::Constant(_) => false,
        other => other.rounds(),
    };
    let sites = supposition.graph.sites().filter(|(_, primitive)| is_edited(primitive));
    let edits =
        supposition.edits.iter().copied().chain(sites.map(|(site, _)| (site, edit))).collect();
    Supposition { edits, ..supposition.clone() }
}

/// The outliers with the rest of their rows, where a row is computed as one.
fn whole_rows(graph: &Graph, outliers: &Fit) -> Fit {
    let (marks, width) =
        (outliers.marks(), if graph.has_rows() { graph.row_length(graph.shape()) } else { 1 });
    let mut rows = Fit::with_outliers(marks.len(), outliers.surest().iter().copied());
    rows.add_all(
        marks.chunks(width).flat_map(|row| std::iter::repeat_n(row.contains(&true), width)),
    );
    rows
}

impl Examination<'_> {
    /// The tightest legal arithmetic that the result allows. `screened` is against `tightest`.
    pub(super) fn standard(&self, tightest: &Supposition, screened: &Screened) -> Standard {
        // Where nothing is narrow, a suspect is likelier to be drift than a rearranged formula.
        let is_narrow = tightest.model.storage != tightest.model.accumulator;
        let fit =
            (!is_narrow || screened.suspects.is_empty()).then(|| self.confirm(tightest, screened));
        let (supposition, fit) = match fit
            .filter(|fit| fit.holds() || self.loosest(tightest.clone()).model.stored.is_empty())
        {
            Some(fit) => (tightest.clone(), fit),
            None => {
                let loosened = self.loosened(tightest);
                let fit = self.fit(&loosened, Some(&screened.beyond()));
                (loosened, fit)
            }
        };
        let mut standard = Standard { supposition, fit, excuses: Vec::new(), unexcused: None };
        if standard.fit.holds() || self.work_each(&tightest.graph) > VAST {
            return standard;
        }
        let (first, declared) = (standard.fit.count(), standard.supposition.clone());
        let (mut remaining, mut has_formula) = (Fit::default(), false);
        for (verdict, words, other) in self.excuses(tightest) {
            let outliers = if standard.excuses.is_empty() { &standard.fit } else { &remaining };
            if !self.tolerance(&self.loosest(other.clone()), outliers.surest()[0], 0.0).0 {
                continue;
            }
            let is_formula = verdict == Verdict::Rounding && other.graph.chosen().is_some();
            let Some(other) = (if is_formula {
                self.as_evident(other, outliers)
            } else {
                Some(self.loosened(&other))
            }) else {
                continue;
            };
            let left = self.fit(&other, Some(&whole_rows(&other.graph, outliers)));
            if left.count() < outliers.count() {
                standard.supposition = if is_formula { other } else { standard.supposition };
                standard.excuses.push((verdict, words));
                (remaining, has_formula) = (left, has_formula || is_formula);
                if remaining.holds() {
                    break;
                }
            }
        }
        let Standard { supposition, fit, excuses, .. } = standard;
        let plain = Standard { supposition: declared, fit, excuses: Vec::new(), unexcused: None };
        let has_convention = excuses.iter().any(|it| it.0 == Verdict::Convention);
        // A loose formula that covers the smaller errors of a fault explains nothing.
        if excuses.is_empty() || 8 * remaining.count() > first && !has_convention {
            return plain;
        }
        let unexcused = (has_formula && !has_convention).then(|| plain.into());
        Standard { supposition, fit: remaining, excuses, unexcused }
    }

    /// Another formula, as far as the result bears it out. Its errors must show wherever they would be
    /// large, and it may store only what its real roundings predict better than
    /// those of the declared one: in 16 bits, it could otherwise
    /// excuse nearly anything.
    fn as_evident(&self, formula: Supposition, outliers: &Fit) -> Option<Supposition> {
        /// A tree sum errs a tenth as much as the running one that radii allow for, and half its
        /// errors are under a seventh of their own radius.
        const ABSENT: f64 = 1.0 / 500.0;
        let declared = on_graph(&formula, self.subject.graph()?.clone());
        let declared = Supposition { edits: Vec::new(), ..declared };
        let sample = TileSample::spread(self, &declared, 8);
        let ratios = sample.ratios(&formula, 30.0);
        if ratios.len() >= 8 && ratios[ratios.len() * 3 / 4] < ABSENT || sample.is_spared(&formula)
        {
            return None;
        }
        let mut loosest = self.loosest(formula.clone());
        if formula.model.storage != formula.model.accumulator {
            let sample = TileSample::of_outliers(self, &formula, outliers);
            let left = |own: &Supposition| {
                let stored = stored_steps(&sample, own)?;
                Some(sample.beyond(&sample.trial(own).with(&stored)))
            };
            let rival = left(&self.loosest(declared)).unwrap_or(usize::MAX);
            if left(&loosest).is_none_or(|left| left > rival / 2) {
                loosest.model.stored.clear();
            }
        }
        Some(loosest)
    }

    /// Each convention, then each other formula, then each of those within a format's range.
    fn excuses(&self, tightest: &Supposition) -> Vec<(Verdict, [String; 2], Supposition)> {
        let (graph, model) = (&tightest.graph, &tightest.model);
        let of_kind = |verdict: Verdict, is_wanted| {
            let excuse = move |other: Graph| {
                Some((verdict, other.chosen()?.clone(), on_graph(tightest, other)))
            };
            alternatives(self.subject, graph, is_wanted, false).into_iter().filter_map(excuse)
        };
        let mut excuses: Vec<_> =
            of_kind(Verdict::Convention, |meaning| meaning == Meaning::Convention).collect();
        let words = ["subnormals flushed to zero", advice::FLUSHING].map(String::from);
        for with_inputs in [true, false] {
            excuses.push((
                Verdict::Convention,
                words.clone(),
                throughout(tightest, Edit::Flush(model.accumulator), with_inputs),
            ));
        }
        if self.output.bytes() < 4 {
            let mut saturated = tightest.clone();
            saturated.edits.push((graph.result_site(), Edit::Saturate(self.output)));
            excuses.push((Verdict::Convention, advice::SATURATION.map(String::from), saturated));
        }
        let formulas: Vec<_> =
            of_kind(Verdict::Rounding, |meaning| matches!(meaning, Meaning::Formula(_))).collect();
        let mut formats = vec![model.accumulator, model.storage];
        formats.dedup();
        let confined = |supposition: &Supposition, format| {
            throughout(supposition, Edit::Confine(format), false)
        };
        for &format in &formats {
            let words =
                [format!("a step overflows or underflows {format}"), advice::OVERFLOW.into()];
            excuses.push((Verdict::Rounding, words, confined(tightest, format)));
        }
        for (verdict, words, formula) in formulas {
            let limited =
                formats.iter().map(|&format| confined(&formula, format)).collect::<Vec<_>>();
            excuses.extend(limited.into_iter().map(|it| (verdict, words.clone(), it)));
        }
        excuses
    }
}
