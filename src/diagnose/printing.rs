//! What changes when a result or its inputs came through text.

use crate::error::Result;
use crate::measure;
use crate::number::Format;
use crate::tensor::generate::{Distribution, Generator};
use crate::tensor::{SparsityPattern, Tensor};

use super::subject::Subject;
use super::{Basis, Diagnosis, Verdict, advice};

/// The diagnosis of a result that lost digits in printing, given that of the result behind the
/// text.
pub fn after_printing(diagnosis: Diagnosis, how: &str) -> Diagnosis {
    let lost = format!("digits lost in printing{how}");
    match diagnosis.verdict {
        Some(Verdict::Exact | Verdict::Rounding) => {
            let behind = diagnosis
                .cause
                .filter(|cause| cause.recipe.is_some())
                .map(|cause| format!("Before printing: {}.", cause.summary));
            let basis = diagnosis.basis.unwrap_or(Basis::Statistical);
            let smallest_visible_fault = diagnosis.smallest_visible_fault;
            Diagnosis {
                smallest_visible_fault,
                ..Diagnosis::new(Verdict::Convention, basis, lost, advice::PRINTING).noting(behind)
            }
        }
        _ => diagnosis.noting([format!("There are also {lost}.")]),
    }
}

/// The numbers that a text gave: of a sparse tensor, its entries.
fn as_written(tensor: &Tensor) -> Tensor {
    SparsityPattern::of([tensor]).map_or_else(|| tensor.clone(), |stored| stored.pack(tensor))
}

/// Each number moved to one end or the other of the interval that it stands for.
fn shaken(tensor: &Tensor, seed: u64, name: &str) -> Tensor {
    if let Some(stored) = SparsityPattern::of([tensor]) {
        return stored.unpack(&shaken(&stored.pack(tensor), seed, name));
    }
    let noise = Generator::new(Distribution::Uniform { low: -1.0, high: 1.0 }, seed, name);
    let signs = noise.draw(tensor.shape());
    Tensor::from_chunks(tensor.shape(), Format::F64, |start, out| {
        tensor.read_f64(start, out);
        for (index, x) in (start..).zip(out) {
            *x += signs.get(index).signum() * tensor.half_last_place(index);
        }
    })
    .with_complex(tensor.is_complex())
}

/// Whether most of a printed tensor's numbers have too few digits to identify a value of `format`.
pub fn is_coarse(tensor: &Tensor, format: Format) -> bool {
    if tensor.last_places().is_none() {
        return false;
    }
    let tensor = &as_written(tensor);
    // The shortest text that identifies a value can leave out up to one digit's worth.
    let values = tensor.to_f64();
    let telling = || values.iter().enumerate().filter(|(_, value)| value.is_finite());
    let coarse = telling()
        .filter(|(index, value)| tensor.half_last_place(*index) > 5.0 * format.ulp(**value))
        .count();
    2 * coarse > telling().count()
}

/// Withdraws a failing verdict if the digits missing from printed inputs could account for the
/// error.
pub fn doubt_inputs(subject: &Subject, diagnosis: Diagnosis) -> Result<Diagnosis> {
    // Whole numbers are taken as written.
    let is_vague = |input: &Tensor| {
        is_coarse(input, subject.declared) && {
            let numbers = as_written(input);
            numbers.half_last_place(0) < 0.5 || numbers.to_f64().iter().any(|x| x.fract() != 0.0)
        }
    };
    let (main, is_failing) = (subject.main(), diagnosis.verdict > Some(Verdict::Unstable));
    if !is_failing
        || diagnosis.cause.as_ref().is_some_and(|cause| cause.recipe.is_some())
        || !subject.inputs.numbers().any(is_vague)
    {
        return Ok(diagnosis);
    }
    let mut reach: f64 = 0.0;
    for seed in 0..4 {
        let inputs = subject.inputs.map(|input, tensor| match is_vague(tensor) {
            true => shaken(tensor, seed, input.name),
            false => tensor.clone(),
        });
        let reference = subject.op.exact(&inputs, subject.output())?.swap_remove(main.position);
        let moved = measure::error(&reference.rounded, &main.reference);
        reach = reach.max(moved.max_abs.0);
    }
    if main.error.max_abs.0 > 3.0 * reach
        || main.error.nan_mismatches + main.error.inf_mismatches > 0
    {
        return Ok(diagnosis);
    }
    let cause = "the inputs are known only to their printed digits, which could account for the \
                 whole error";
    Ok(Diagnosis::new(Verdict::Undecided, Basis::Statistical, cause, advice::PRINTED_INPUTS))
}
