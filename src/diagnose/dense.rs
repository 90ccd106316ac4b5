//! The verdict on a dense result: exact, or else the decision over its candidates.

use crate::error::Result;
use crate::op::Form;

use super::decision::decide;
use super::subject::Subject;
use super::{Basis, Diagnosis, Verdict, advice, expression, inquiry};

/// Judges a binary result, or text with the interval that each number stands for.
pub fn judge(subject: &Subject) -> Result<Diagnosis> {
    if let Some(bound) = subject.main().reference.bound().filter(|&ulps| ulps > 1.0) {
        let cause = format!("the exact result is itself known only to {bound:.0e} ULP");
        let next_step = "rewrite the expression so that less cancels or overflows.";
        return Ok(Diagnosis::new(Verdict::Undecided, Basis::Proven, cause, next_step));
    }
    if subject.is_correctly_rounded() {
        let exact = Diagnosis {
            verdict: Some(Verdict::Exact),
            basis: Some(Basis::Proven),
            ..Diagnosis::default()
        };
        return Ok(match subject.main().error.zero_sign_mismatches {
            0 => exact,
            _ => Diagnosis::new(
                Verdict::Convention,
                Basis::Proven,
                "the sign of zero",
                advice::ZERO_SIGN,
            ),
        });
    }
    Ok(decide(match (subject.form(), subject.graph()) {
        (Form::Other, Some(graph)) => expression::candidates(subject, graph)?,
        _ => inquiry::candidates(subject)?,
    }))
}
