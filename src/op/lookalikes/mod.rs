//! What else a result may be: one of its operation's usual mistakes, the result of rounded inputs,
//! or a multiple of the true one. Each guess is tried on a few rows before all of them.

mod closeness;
mod guesses;
mod piece;

use crate::error::Result;
use crate::number::{Format, Rounding};
use crate::recipe::InputRounding;
use crate::tensor::Tensor;

use super::{Arithmetic, Departure, Evidence, Expected, Explanation, Inputs, Operation, Part};
use piece::Piece;

/// The rows that a guess is first tried on.
const ROWS: usize = 24;

/// What a result turned out to be, in a phrase, and what to do about it.
type Finding = (Departure, String, String);

/// The roundings of inputs that libraries apply, among those narrower than `format`.
pub fn input_roundings(format: Format) -> impl Iterator<Item = InputRounding> {
    use {Format::*, Rounding::*};
    let all = [
        (F32, NearestEven),
        (Tf32, NearestEven),
        (Tf32, NearestAway),
        (Tf32, TowardZero),
        (F16, NearestEven),
        (Bf16, NearestEven),
        (Bf16, TowardZero),
        (E4m3, NearestEven),
        (E5m2, NearestEven),
    ];
    let narrower =
        all.into_iter().filter(move |(narrow, _)| narrow.precision() < format.precision());
    narrower.map(|(format, direction)| InputRounding { format, direction })
}

/// The words that go before the format in the phrase for a rounding of the inputs.
pub fn how_rounded(rounding: InputRounding) -> &'static str {
    match rounding.direction {
        Rounding::TowardZero => "inputs truncated to",
        _ => "inputs rounded to",
    }
}

/// The one explanation of a result that is beyond rounding, if there is any. The operation must
/// have parts.
pub fn explanations<'a>(
    operation: &'a dyn Operation,
    evidence: Evidence<'a>,
) -> Vec<Explanation<'a>> {
    listed(Inquiry::new(operation, evidence).map_or(Ok(None), Inquiry::explain))
}

/// The same for a result that is within its allowance, and follows a guess far more closely even
/// so.
pub fn within_allowance<'a>(
    operation: &'a dyn Operation,
    evidence: Evidence<'a>,
) -> Vec<Explanation<'a>> {
    listed(Inquiry::new(operation, evidence).map_or(Ok(None), |inquiry| inquiry.subtle()))
}

/// A finding as an explanation that fits, or an error as one whose test fails with it.
fn listed<'a>(found: Result<Option<Finding>>) -> Vec<Explanation<'a>> {
    let ((departure, summary, next_step), outcome) = match found {
        Ok(None) => return Vec::new(),
        Ok(Some(finding)) => (finding, Ok(true)),
        Err(error) => ((Departure::Mistake, String::new(), String::new()), Err(error)),
    };
    vec![Explanation { departure, summary, next_step, fits: Box::new(move || outcome.clone()) }]
}

/// A result, and the element around which guesses are tried.
#[derive(Clone, Copy)]
struct Inquiry<'a> {
    operation: &'a dyn Operation,
    evidence: Evidence<'a>,
    result: &'a Tensor,
    index: usize,
    /// Whether the result is within the allowance of the truth, so that a guess needs strong
    /// evidence.
    is_subtle: bool,
}

impl<'a> Inquiry<'a> {
    fn new(operation: &'a dyn Operation, evidence: Evidence<'a>) -> Option<Self> {
        let result = evidence.values?;
        Some(Self {
            operation,
            evidence,
            result,
            index: result.len().checked_sub(1)?,
            is_subtle: true,
        })
    }

    fn expected(
        &self,
        operation: &dyn Operation,
        inputs: &Inputs,
        arithmetic: Arithmetic,
    ) -> Result<Expected> {
        let reference =
            operation.reference(inputs, self.evidence.arithmetic.output)?.swap_remove(0);
        Expected::of(operation, inputs, &reference, arithmetic)
    }

    fn part_of(&self, operation: &dyn Operation, inputs: &Inputs) -> Part {
        operation.part(inputs, self.index, ROWS).expect("the operation has parts")
    }

    fn own_part(&self) -> Part {
        self.part_of(self.operation, self.evidence.inputs)
    }

    fn piece(&self, part: Part, arithmetic: Arithmetic) -> Result<Piece> {
        let expected = self.expected(&*part.operation, &part.inputs, arithmetic)?;
        let result = part.gathered(self.result).reshaped(expected.reference.rounded.shape());
        Ok(Piece { part, expected, result, output: arithmetic.output })
    }

    /// The arithmetic that goes with rounded inputs: f32, if the result is in that.
    fn after_rounding(&self) -> Arithmetic {
        let own = self.evidence.arithmetic;
        match own.accumulator == Format::F64 && self.result.first_not_held_by(Format::F32).is_none()
        {
            true => Arithmetic {
                accumulator: Format::F32,
                output: own.output.narrower(Format::F32),
                ..own
            },
            false => own,
        }
    }

    fn rounded_piece(&self, rounding: InputRounding) -> Result<Piece> {
        let part = self.own_part();
        let inputs = part.inputs.map_operands(|operand| operand.rounded(rounding.rounder()));
        self.piece(Part { inputs, ..part }, self.after_rounding())
    }

    fn explain(mut self) -> Result<Option<Finding>> {
        let Evidence { inputs, reference, arithmetic, .. } = self.evidence;
        let expected = Expected::of(self.operation, inputs, reference, arithmetic)?;
        let outliers = expected.suspects(self.result, arithmetic.output);
        let Some(worst) = outliers.iter().max() else { return self.subtle() };
        (self.index, self.is_subtle) = (worst.index(), false);
        let mut hazard = None;
        for own in self.operation.hazards(self.evidence) {
            if hazard.is_none() && (own.fits)()? {
                hazard = Some((own.departure, own.summary, own.next_step));
            }
        }
        // An unsound formula allows so much that whatever fits closely is likelier.
        if hazard.as_ref().is_none_or(|hazard| hazard.0 != Departure::Convention) {
            hazard = self.closest()?.or(hazard);
        }
        match hazard {
            None if outliers.len() > self.result.len() / 3 => self.narrow_intermediates(),
            found => Ok(found),
        }
    }

    fn closest(&self) -> Result<Option<Finding>> {
        for find in [Self::best_guess, Self::tuned, Self::factor] {
            if let Some(finding) = find(self)? {
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }

    /// A guess that the result follows far more closely than the truth, although it fits that too.
    fn subtle(&self) -> Result<Option<Finding>> {
        /// Rounding alone seldom uses this much of an allowance.
        const SUSPICIOUS: f64 = 0.04;
        let part = self.own_part();
        if part.rows.first() == part.rows.last() {
            return Ok(None);
        }
        let piece = self.piece(part, self.evidence.arithmetic)?;
        let (errors, tolerances) = piece.standings();
        let excess = |at: usize| errors[at].abs() - piece.output.ulp(piece.result.get(at));
        match (0..errors.len()).any(|at| excess(at) > SUSPICIOUS * tolerances[at]) {
            true => self.closest(),
            false => Ok(None),
        }
    }
}
