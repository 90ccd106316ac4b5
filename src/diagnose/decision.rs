//! The one decision, over candidate explanations of a result.

use super::{Basis, Diagnosis, Verdict, advice};

/// The evidence for a candidate, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    /// None: it is what remains when nothing explains the result.
    Default,
    /// Every element is within its bound, but that is so wide that a bug would be too.
    Widened,
    /// Every element is within its bound.
    Fits,
    /// It also beats the declared arithmetic, beyond chance, given how many candidates were tried.
    Significant,
    /// It reproduces the bits.
    Replayed,
}

/// A way in which a result may have been computed: the verdict that it implies, the words for it,
/// and the evidence.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub diagnosis: Diagnosis,
    pub support: Support,
}

impl Diagnosis {
    /// The diagnosis as a candidate.
    pub(super) fn by(self, support: Support) -> Candidate {
        Candidate { diagnosis: self, support }
    }
}

/// The mildest candidate that no other has more support than. It is `undecided` where that support
/// is only a widened bound, or where failing verdicts tie.
pub fn decide(mut candidates: Vec<Candidate>) -> Diagnosis {
    let best =
        candidates.iter().map(|candidate| candidate.support).max().expect("there is a candidate");
    candidates.retain(|candidate| candidate.support == best);
    candidates.sort_by_key(|candidate| candidate.diagnosis.verdict);
    candidates.dedup_by_key(|candidate| candidate.diagnosis.verdict);
    let mildest = candidates[0].diagnosis.clone();
    let passes = mildest.verdict.is_none_or(|verdict| verdict.passes(None));
    if best != Support::Widened && (passes || candidates.len() == 1) {
        return mildest;
    }
    let causes = candidates.iter().filter_map(|candidate| candidate.diagnosis.cause.as_ref());
    let mut rivals: Vec<&str> = causes.map(|cause| &*cause.summary).collect();
    rivals.extend((best == Support::Widened).then_some("a bug"));
    let summary = format!("not plain rounding: {}", rivals.join(", or "));
    let cause = super::Cause { summary, ..mildest.cause.clone().unwrap_or_else(|| "".into()) };
    let next_step = mildest
        .next_step
        .map_or(advice::MORE_EVIDENCE.into(), |own| format!("to settle it, {own}"));
    Diagnosis::new(Verdict::Undecided, Basis::Statistical, cause, next_step).noting(mildest.notes)
}

#[cfg(test)]
mod tests {
    use super::Support::*;
    use super::Verdict::*;
    use super::*;

    fn verdict(candidates: &[(Verdict, Support)]) -> Verdict {
        let candidate = |&(verdict, support)| {
            Diagnosis::new(verdict, Basis::Statistical, "it", "act").by(support)
        };
        decide(candidates.iter().map(candidate).collect()).verdict.unwrap()
    }

    #[test]
    fn more_support_wins_and_of_equals_the_mildest() {
        assert_eq!(verdict(&[(Rounding, Fits), (Wrong, Significant)]), Wrong);
        assert_eq!(verdict(&[(Wrong, Significant), (Rounding, Replayed)]), Rounding);
        assert_eq!(verdict(&[(Wrong, Fits), (Convention, Fits)]), Convention);
        assert_eq!(verdict(&[(Wrong, Default), (ReducedPrecision, Fits)]), ReducedPrecision);
    }

    #[test]
    fn a_widened_bound_or_a_tie_between_failures_decides_nothing() {
        assert_eq!(verdict(&[(Wrong, Default), (Convention, Widened)]), Undecided);
        assert_eq!(verdict(&[(Wrong, Fits), (ReducedPrecision, Fits)]), Undecided);
        assert_eq!(verdict(&[(Wrong, Fits), (ReducedPrecision, Widened)]), Wrong);
    }
}
