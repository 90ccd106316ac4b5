//! Judges the result of a vast sparse problem in its packed form. The rest of diagnosis then sees
//! only dense references, unless there is no error to explain.

use crate::error::Result;
use crate::op::PackedProblem;
use crate::recipe::Recipe;

use super::subject::{Measured, Origin, Subject};
use super::{Diagnosis, dense};

/// The verdict on any result.
pub fn judge(subject: &Subject) -> Result<Diagnosis> {
    if subject.is_correctly_rounded() {
        return dense::judge(subject);
    }
    match packed(subject)? {
        Some(packed) => judge_packed(subject, &packed),
        None => {
            let dense = |output: &Measured| Measured {
                reference: output.reference.to_dense(),
                ..output.clone()
            };
            let outputs: Vec<Measured> = subject.outputs.iter().map(dense).collect();
            dense::judge(&Subject { outputs: &outputs, ..*subject })
        }
    }
}

/// The packed problem, if it can stand for this result.
fn packed(subject: &Subject) -> Result<Option<PackedProblem>> {
    let main = subject.main();
    let results = [&main.result, &main.reference.rounded];
    let are_sparse = results.iter().all(|result| result.sparse().is_some());
    if !are_sparse && main.result.len() > 1 {
        return Ok(None);
    }
    let Some(packed) = subject.op.packed(subject.inputs, &results)? else { return Ok(None) };
    let applies = match subject.origin {
        Origin::Executed(recipe) | Origin::Intended(recipe) => {
            carries_over(subject, &packed, recipe)
        }
        Origin::Unknown => true,
    };
    Ok(applies.then_some(packed))
}

fn carries_over(subject: &Subject, packed: &PackedProblem, recipe: &Recipe) -> bool {
    packed.recipe(recipe, subject.declared).is_ok_and(|recipe| recipe.is_some())
}

fn judge_packed(subject: &Subject, packed: &PackedProblem) -> Result<Diagnosis> {
    let (mut main, len) = (subject.main().clone(), subject.main().result.len());
    if let Some(support) = &packed.support {
        (main.result, main.reference) =
            (support.pack(&main.result), main.reference.packed(support));
        main.error = crate::measure::error(&main.result, &main.reference);
    }
    let share = main.result.len() as f64 / len as f64;
    let mut diagnosis = dense::judge(&Subject {
        op: &packed.op,
        inputs: &packed.inputs,
        outputs: &[main],
        lowering: &Default::default(),
        is_packed: true,
        support: packed.support.as_ref(),
        ..*subject
    })?;
    if let Some(cause) = &mut diagnosis.cause
        && let Some(recipe) = &cause.recipe
    {
        if carries_over(subject, packed, recipe) {
            cause.matched = 1.0 - (1.0 - cause.matched) * share;
        } else {
            // No variant can ask for this: a recipe's order counts unstored terms too.
            cause.summary += ", over the stored terms alone";
            (cause.recipe, cause.matched, cause.rivals) = (None, 0.0, None);
        }
    }
    Ok(diagnosis)
}
