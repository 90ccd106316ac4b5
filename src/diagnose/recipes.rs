//! Replay for operations that are not sums of products: each lists its own candidate recipes.

use crate::expression::{Choice, emulate};
use crate::recipe::Recipe;
use crate::tensor::CHUNK;

use super::matching::{ReplayMatch, mismatches, reproduces};
use super::single::isolated;
use super::subject::Subject;

/// The first element from `start` on that is not correctly rounded.
fn next_misrounded(subject: &Subject, start: usize) -> Option<usize> {
    const RUN: usize = CHUNK / 64;
    let main = subject.main();
    (start..main.result.len()).step_by(RUN).find_map(|first| {
        let [mut values, mut truths] =
            [(); 2].map(|()| vec![0.0; RUN.min(main.result.len() - first)]);
        main.result.read_f64(first, &mut values);
        main.reference.rounded.read_f64(first, &mut truths);
        let differs =
            |(value, truth): (&f64, &f64)| value != truth && !(value.is_nan() && truth.is_nan());
        Some(first + values.iter().zip(&truths).position(differs)?)
    })
}

/// Keeps the recipes that reproduce a row, or an element, in each of a few places where rounding
/// shows.
fn screen(subject: &Subject, candidates: &mut Vec<Recipe>) -> Option<()> {
    const PLACES: usize = 6;
    /// The work of all the candidates together in one place, in passes over an element.
    const READING: usize = 1 << 23;
    let (result, mut start) = (&subject.main().result, 0);
    for place in 1..=PLACES {
        candidates.first()?;
        let index = next_misrounded(subject, start)?;
        if let Some(graph) = subject.graph() {
            let tile = graph.row_around(index);
            let own = tile.of(result);
            candidates.truncate((READING as f64 / graph.work(&tile)).max(2.0) as usize);
            candidates.retain(|recipe| {
                let formula = recipe
                    .formula
                    .as_ref()
                    .map(|name| subject.op.graph(subject.inputs, Choice::Formula(name, None)));
                let graph = formula
                    .flatten()
                    .unwrap_or_else(|| graph.clone())
                    .within(std::slice::from_ref(&tile));
                let recipe =
                    Recipe { output: recipe.output.or(Some(subject.output())), ..recipe.clone() };
                emulate(&graph, &recipe, subject.declared)
                    .is_ok_and(|replayed| mismatches(&own, &replayed) == 0)
            });
        } else {
            let (inputs, own) = isolated(subject, index)?;
            candidates.retain(|recipe| {
                let replayed = subject.op.evaluate(&inputs, recipe, subject.declared);
                replayed
                    .is_ok_and(|replayed| mismatches(&own, &replayed[0].reshaped(own.shape())) == 0)
            });
        }
        start = (place * result.len() / PLACES).max(index + 1);
    }
    Some(())
}

/// The first of the operation's candidate recipes that reproduces every output.
pub fn replay(subject: &Subject) -> Option<ReplayMatch> {
    /// With fewer elements off the correctly rounded value, many recipes give the same bits.
    const DECISIVE: u64 = 16;
    let fits = |recipe: &Recipe| reproduces(subject, recipe).is_ok_and(|all| all);
    let output = Some(subject.output())
        .filter(|&output| output != subject.op.output_format(subject.declared));
    let mut candidates = subject.op.candidates(subject.inputs, subject.declared);
    candidates.iter_mut().for_each(|recipe| recipe.output = recipe.output.or(output));
    screen(subject, &mut candidates);
    let mut candidates = candidates.into_iter();
    let recipe = candidates.find(fits)?;
    let decisive = subject.main().error.misrounded >= Some(DECISIVE);
    let rivals =
        (!decisive && subject.main().result.len() <= 4096).then(|| candidates.filter(fits).count());
    Some(ReplayMatch { recipe, matched: 1.0, decisive, rivals, replayed: None })
}
