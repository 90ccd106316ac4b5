//! Tells when legal arithmetic has served its inputs badly.

use crate::error::Result;
use crate::measure;
use crate::recipe::order::Tail;
use crate::recipe::{Order, Recipe};

use super::subject::Subject;
use super::{advice, printing};

/// How many times less error a standard algorithm must have.
const GAIN: f64 = 100.0;

/// If a legal result is unstable, why, in a sentence.
pub fn instability(subject: &Subject) -> Result<Option<String>> {
    let (main, output) = (subject.main(), subject.output());
    if main.result.format().is_none() {
        return Ok(None);
    }
    let lost = main.error.nan_mismatches + main.error.inf_mismatches;
    if lost > 0 && overflows_needlessly(subject) {
        return Ok(Some(advice::not_finite(lost)));
    }
    // A true value of zero has no digits to lose, and tree sums often hit it by symmetry.
    let is_zero = main.error.relative_rms.0 == f64::INFINITY;
    if is_zero || !loses_half_the_digits(subject) {
        return Ok(None);
    }
    // Each operation's default formula in the same formats, summed by three different trees, since
    // any one can be lucky in how alternating or mirrored terms meet.
    let Recipe { accumulate, intermediate, .. } = *subject.standard;
    let round_inputs = subject.input_rounding(subject.standard);
    let mut digits = f64::INFINITY;
    let in_thirds = Order::lanes(3, Order::Pairwise, Order::SEQUENTIAL, Tail::Wrap);
    for order in [Order::Pairwise, Order::Fold, in_thirds] {
        let order = subject.op.recipe_keys().contains(&"order").then_some(order);
        let sound = Recipe {
            order,
            accumulate,
            round_inputs,
            intermediate,
            output: Some(output),
            ..Recipe::default()
        };
        let Ok(results) = subject.op.evaluate(subject.inputs, &sound, subject.declared) else {
            return Ok(None);
        };
        let error = measure::error(&results[main.position], &main.reference);
        if error.nan_mismatches + error.inf_mismatches > lost
            || GAIN * error.rms.0 > main.error.rms.0
        {
            return Ok(None);
        }
        digits = digits.min(error.correct_digits.0);
    }
    let theirs = if digits.is_finite() { format!("keeps {digits:.1}") } else { "is exact".into() };
    Ok(Some(format!(
        "It keeps {:.1} digits, where a standard algorithm in the same formats {theirs}.",
        main.error.correct_digits.0
    )))
}

/// Whether the error is more than half the digits of the result's format, and not through printing.
pub fn loses_half_the_digits(subject: &Subject) -> bool {
    let (main, output) = (subject.main(), subject.output());
    let inputs = subject.input_rounding(subject.standard).map_or(subject.declared, |it| it.format);
    let narrowest = output.narrower(subject.declared).narrower(inputs);
    main.result.format().is_some()
        && main.error.relative_rms.0 > narrowest.unit_roundoff().sqrt()
        && !printing::is_coarse(&main.result, output)
}

/// Whether an element is not finite although its true value is well in range, or is NaN for an
/// infinity.
pub fn overflows_needlessly(subject: &Subject) -> bool {
    let (main, output) = (subject.main(), subject.output());
    let in_range = output.max_finite() * (1.0 - 4.0 * output.epsilon());
    let (values, truths) = (main.result.to_f64(), main.reference.rounded.to_f64());
    values.iter().zip(truths.iter()).any(|(value, truth)| {
        !value.is_finite() && truth.abs() <= in_range || value.is_nan() && truth.is_infinite()
    })
}
