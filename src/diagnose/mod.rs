//! Is it rounding or a bug, and what caused it?

mod advice;
mod decision;
mod dense;
mod departures;
mod diagnosis;
mod direction;
mod expression;
mod fit;
mod hypothesis;
mod inquiry;
mod matching;
mod normwise;
mod printing;
mod product;
mod quantised;
mod quantiser;
mod recipes;
mod repeats;
mod replay;
mod single;
mod sparse;
mod stability;
mod subject;
mod testing;
mod trial;
mod verdict;

pub mod probe;
pub mod search;

pub use diagnosis::{Basis, Cause, Diagnosis, Verdict};
pub use expression::{LEFT_OUT, defined_part};
pub use normwise::{NormSubject, comparable};
pub use printing::after_printing;
pub use repeats::reordering_or_race;
pub use subject::{Lowering, Measured, Origin, Subject};

use crate::error::Result;
use crate::number::Format;

/// Gives a result its verdict, its cause and the next step. An empty result gets none.
pub fn diagnose(subject: &Subject) -> Result<Diagnosis> {
    let result = &subject.main().result;
    if result.is_empty() {
        return Ok(Diagnosis::default());
    }
    if result.is_complex() {
        // Each part is an element of the same real expression.
        let Measured { position, reference, .. } = subject.main().clone();
        let (result, reference) =
            (result.clone().with_complex(false), reference.with_complex(false));
        let error = crate::measure::error(&result, &reference);
        return diagnose(&Subject {
            outputs: &[Measured { position, result, reference, error }],
            ..*subject
        });
    }
    let promised = subject.standard.output.unwrap_or(subject.declared);
    // Extra precision is welcome, except where the narrowing is the operation.
    if subject.op.output_format(subject.declared) != subject.declared
        && result.first_not_held_by(promised).is_some()
    {
        let cause = format!("it holds values that {promised} does not have");
        return Ok(Diagnosis::new(Verdict::Wrong, Basis::Proven, cause, advice::FIX));
    }
    let declared = quantiser::reconsider(subject, sparse::judge(subject)?)?;
    let mut diagnosis = quantised::reconsider(subject, declared)?;
    let is_proven = diagnosis.basis == Some(Basis::Proven)
        && diagnosis.cause.as_ref().is_none_or(|cause| !cause.witness);
    if !is_proven && printing::is_coarse(result, subject.output()) {
        diagnosis = after_printing(diagnosis, "");
    }
    let stored = result.format().unwrap_or(promised);
    printing::doubt_inputs(subject, held_to_format(diagnosis, stored, promised))
}

/// A result that is stored in a narrower format than it promises has lost precision, if no more.
fn held_to_format(diagnosis: Diagnosis, stored: Format, promised: Format) -> Diagnosis {
    let is_narrower = !stored.contains(promised) && stored.narrower(promised) == stored;
    if !is_narrower || diagnosis.verdict > Some(Verdict::Unstable) {
        return diagnosis;
    }
    let behind = diagnosis.cause.map(|cause| format!("Apart from that: {}.", cause.summary));
    let cause = format!("the result is stored in {stored}, not {promised}");
    let next_step = format!(
        "keep the result in {promised}, or if {stored} is meant, declare it with --output {stored}."
    );
    Diagnosis::new(Verdict::ReducedPrecision, Basis::Proven, cause, next_step).noting(behind)
}
