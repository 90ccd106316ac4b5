//! The case of two tensors that have one name.

use crate::error::Result;
use crate::exact::Reference;
use crate::files::Contents;
use crate::measure::words::{capitalised, counted};
use crate::measure::{self, Comparison, Diff, Masks, Nearer};
use crate::report::text::margin;
use crate::report::{Case, Pair};
use crate::tensor::{Tensor, shape_text};

use super::{ComparisonPlan, NamedSides, SIDES, failed, variant};

impl ComparisonPlan {
    pub(super) fn pair(
        &self,
        found: &NamedSides,
        [left, right]: [&Tensor; 2],
        truth: Option<Result<Contents>>,
        masks: Masks,
    ) -> Result<Case> {
        let tolerance = self.criteria.tolerance;
        let variants =
            SIDES.iter().zip([left, right]).map(|(side, it)| variant(side, Some(it.dtype())));
        let mut case = Case {
            name: found.name.clone(),
            shape: left.value_shape().to_vec(),
            complex: left.is_complex() || right.is_complex(),
            variants: variants.collect(),
            ..Case::default()
        };
        let (diff, comparison) = Comparison::of_masked(left, right, tolerance, masks);
        let Some(diff) = diff else {
            case.summary = comparison.summary + ".";
            case.findings.push(capitalised(&case.summary));
            case.notes = comparison.findings;
            return Ok(case);
        };
        (case.checked, case.passed) = (diff.count > 0, comparison.passes(&diff));
        case.summary = format!("{}{}.", comparison.summary, gate_clause(&diff, &comparison));
        if !case.passed {
            case.findings.push(match tolerance {
                Some(tolerance) => format!("The values differ by more than {tolerance}."),
                None => "The values differ, and no tolerance was given.".into(),
            });
        }
        let closeness = truth.map(|truth| {
            let place = found.reference.as_ref().map_or(found.name.clone(), |it| format!("{it:?}"));
            against_reference(&mut case, [left, right], &truth?.tensor)
                .map_err(|it| it.about(place))
        });
        let closeness = match closeness.transpose() {
            Err(error) if !self.is_single => {
                case.variants.push(failed("reference", &error));
                case.fail("The reference cannot be used.", vec![error.message + "."]);
                None
            }
            Ok(None) if self.has_reference => {
                case.notes.push("The reference has no tensor of this name.".into());
                None
            }
            closeness => closeness?,
        };
        case.pairs = vec![Pair {
            left: "left".into(),
            right: "right".into(),
            nearer: closeness.and_then(|found| Some(found.side?.pick("left", "right").into())),
            diff,
            indices_diff: None,
            closeness,
            comparison: Some(comparison),
        }];
        Ok(case)
    }
}

fn gate_clause(diff: &Diff, comparison: &Comparison) -> String {
    match comparison.tolerances.as_ref().and_then(|tolerances| tolerances.gate) {
        Some(gate) if gate.failing > 0 => {
            format!("; {} beyond {}", counted(gate.failing, "element"), gate.tolerance)
        }
        Some(gate) if diff.differing > 0 => format!("; all are within {}", gate.tolerance),
        _ => String::new(),
    }
}

/// Adds each side's error, and which is nearer, to the case.
fn against_reference(
    case: &mut Case,
    [left, right]: [&Tensor; 2],
    truth: &Tensor,
) -> Result<Nearer> {
    let is_complex = [left, right, truth].iter().any(|tensor| tensor.is_complex());
    let [left, right] =
        &[left, right].map(|it| if is_complex { it.to_complex() } else { it.clone() });
    let Some([_, truth]) = measure::aligned(left, truth) else {
        let [own, theirs] = [truth, left].map(|tensor| shape_text(tensor.value_shape()));
        crate::bail!("the reference has the shape {own}, but the two sides have {theirs}");
    };
    let reference = Reference::unrounded(truth);
    let sides = measure::read_text(left, right);
    for (variant, side) in case.variants.iter_mut().zip(&sides) {
        // A file is not known to be correctly rounded, so nothing can be called misrounded.
        variant.error = Some(Diff { misrounded: None, ..measure::error_of_data(side, &reference) });
    }
    let closeness = measure::nearer(&sides[0], &sides[1], &reference);
    let margin = margin(closeness.ratio.0);
    case.summary += &match closeness.side {
        _ if !case.checked => String::new(),
        Some(side) => format!(" {} is nearer the reference{margin}.", side.pick("Left", "Right")),
        None => " Neither is nearer the reference.".into(),
    };
    Ok(closeness)
}
