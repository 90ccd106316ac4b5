//! What several results of one computation say together: reordering, or a race.

use super::{Diagnosis, Verdict};

/// For results that are not all the same, what their verdicts suggest if they came from repeated
/// runs of one program.
pub fn reordering_or_race(diagnoses: &[&Diagnosis]) -> Option<&'static str> {
    let verdicts = || diagnoses.iter().filter_map(|diagnosis| diagnosis.verdict);
    let causes =
        || diagnoses.iter().map(|diagnosis| diagnosis.cause.as_ref().map(|cause| &cause.summary));
    match (verdicts().min()?, verdicts().max()?) {
        (_, Verdict::Exact | Verdict::Rounding) => Some(
            "they differ within rounding: the order of summation varies, as with atomics or \
             threads, and nothing suggests a race",
        ),
        (best, Verdict::Wrong) if best != Verdict::Wrong => Some(
            "only some are wrong, which points to a race or to uninitialised memory, not to \
             reordering",
        ),
        (Verdict::Wrong, _) if causes().any(|cause| Some(cause) != causes().next()) => Some(
            "they are wrong in different ways, which points to a race or to uninitialised memory, \
             not to reordering",
        ),
        _ => None,
    }
}
