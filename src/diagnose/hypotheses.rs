//! Conventions and reduced precision, tested on a result that does not fit what it declares.

use crate::error::Result;
use crate::number::{Format, Rounder, Rounding};
use crate::op::Arithmetic;
use crate::recipe::{InputRounding, Magnitudes, Recipe, Unstored};
use crate::tensor::{CHUNK, Tensor};

use super::subject::{Fit, Flushing, Hypothesis, Subject};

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

/// The hypothesis that the operands were rounded first. Under a product that means tensor cores too.
pub fn rounded_inputs(subject: &Subject, rounding: InputRounding) -> Result<Hypothesis> {
    let mut hypothesis = subject
        .with_inputs(subject.inputs.map_operands(|operand| operand.rounded(rounding.rounder())))?;
    if subject.main().result.first_not_held_by(Format::F32).is_none() {
        let Arithmetic { accumulator, output, .. } = &mut hypothesis.arithmetic;
        (*accumulator, *output) = (accumulator.narrower(Format::F32), output.narrower(Format::F32));
        hypothesis.truncating = rounding.format != Format::F32;
    }
    Ok(hypothesis)
}

/// A narrower format that holds the whole result, although not the true one, and whose arithmetic it fits.
pub fn narrow_storage(subject: &Subject) -> Result<Option<Format>> {
    let main = subject.main();
    let seen = main.result.len().min(CHUNK);
    let (mut values, mut truths) = (vec![0.0; seen], vec![0.0; seen]);
    main.result.read_f64(0, &mut values);
    main.reference.rounded.read_f64(0, &mut truths);
    for format in [Format::E5m2, Format::E4m3, Format::Bf16, Format::F16, Format::F32] {
        // Each inexact element that the format holds is that many bits of evidence; zeros are none.
        let lost = f64::from(subject.output().precision() - format.precision());
        let telling = values
            .iter()
            .zip(&truths)
            .filter(|(value, truth)| **value != 0.0 && value.is_finite() && !format.holds(**truth));
        let mut distinct: Vec<u64> = telling.map(|(value, _)| value.to_bits()).take(256).collect();
        distinct.sort_unstable();
        distinct.dedup();
        // Values that were rounded in some coarser way leave the format's last bit unused.
        let uses_last_bit = |bits: &&u64| {
            (f64::from_bits(**bits) / format.ulp(f64::from_bits(**bits))) % 2.0 != 0.0
        };
        let is_coarser = distinct.len() >= 16
            && 8 * distinct.iter().filter(uses_last_bit).count() < distinct.len();
        if lost * (distinct.len() as f64) < 12.0
            || is_coarser
            || main.result.first_not_held_by(format).is_some()
        {
            continue;
        }
        // No library sums in eight bits.
        let accumulator = if format.bytes() == 1 { subject.accumulator() } else { format };
        let arithmetic = Arithmetic { declared: format, accumulator, output: format };
        let fits = |hypothesis: Hypothesis| {
            subject
                .fit(&Hypothesis { arithmetic, truncating: false, ..hypothesis }, None)
                .map(|fit| fit.holds())
        };
        if fits(subject.as_declared())?
            || fits(
                subject.with_inputs(
                    subject.inputs.map_operands(|operand| operand.to_format(format)),
                )?,
            )?
        {
            return Ok(Some(format));
        }
    }
    Ok(None)
}

fn has_subnormals(tensor: &Tensor, format: Format) -> bool {
    Magnitudes::of_tensor(tensor).least < format.min_normal()
}

/// Whether the result fits its declared arithmetic with subnormals flushed as `flushing` says,
/// in the inputs as well or not. Unless only inputs were flushed, the result can hold none.
pub fn flushed(subject: &Subject, fit: &Fit, flushing: Flushing) -> Result<bool> {
    let (format, main) = (subject.accumulator(), subject.main());
    let in_inputs = subject.inputs.numbers().any(|input| has_subnormals(input, format));
    let flushing = if has_subnormals(&main.result, format) { Flushing::Nothing } else { flushing };
    // Flushing a step moves the result by less than the smallest normal number.
    let reach =
        format.min_normal() * subject.inputs.numbers().map(Tensor::len).sum::<usize>() as f64 * 2.0;
    let is_near = |&index: &usize| {
        (main.result.get(index) - main.reference.rounded.get(index)).abs() <= reach
    };
    if flushing != Flushing::Nothing
        && fit.outliers.iter().take(8).all(is_near)
        && subject.fit(&Hypothesis { flushing, ..subject.as_declared() }, None)?.holds()
    {
        return Ok(true);
    }
    if !in_inputs {
        return Ok(false);
    }
    let flush =
        |x: &mut f64| *x = if x.abs() < format.min_normal() { 0f64.copysign(*x) } else { *x };
    let inputs = subject.inputs.map(|_, input| match input.format() {
        Some(own) => input.mapped(own, &|values| values.iter_mut().for_each(flush)),
        None => input.clone(),
    });
    Ok(subject.fit(&Hypothesis { flushing, ..subject.with_inputs(inputs)? }, None)?.holds())
}

/// Whether the outliers are finite or infinite only because zeros never met an infinity or a NaN:
/// unstored ones, or in a file that lost its pattern, any. Sparse libraries and some BLAS skip them.
pub fn skipped_zeros(subject: &Subject, fit: &Fit) -> Result<bool> {
    let main = subject.main();
    let truths = main.reference.rounded.to_f64();
    if !subject.op.recipe_keys().contains(&"unstored")
        || !fit.outliers.iter().all(|&index| truths[index].is_nan())
    {
        return Ok(false);
    }
    let recipe = Recipe {
        unstored: Some(Unstored::Skip),
        accumulate: Some(Format::F64),
        output: Some(subject.output()),
        ..Recipe::default()
    };
    for sparse in [[false, false], [true, false], [false, true], [true, true]] {
        let mut inputs = subject.inputs.clone();
        inputs
            .0
            .iter_mut()
            .zip(sparse)
            .filter(|(_, sparse)| *sparse)
            .for_each(|((_, input), _)| *input = input.to_sparse());
        let skipping = subject.op.evaluate(&inputs, &recipe, subject.declared)?.swap_remove(0);
        // The finite sums that remain are those of the inputs with what is not finite taken out.
        let cleaned = |_: &_, input: &Tensor| {
            input.mapped(input.format().unwrap_or(Format::F64), &|values| {
                values.iter_mut().filter(|x| !x.is_finite()).for_each(|x| *x = 0.0)
            })
        };
        let same_class = |&index: &usize| {
            let (value, skipped) = (main.result.get(index), skipping.get(index));
            value == skipped
                || value.is_finite() && skipped.is_finite() && subject.product(&inputs).is_some()
        };
        if fit.outliers.iter().all(same_class) {
            if subject.product(&inputs).is_none() {
                return Ok(true);
            }
            let remaining = subject.fit(&subject.with_inputs(inputs.map(cleaned))?, None)?.outliers;
            return Ok(remaining
                .iter()
                .all(|&index| !main.result.get(index).is_finite() || !truths[index].is_nan()));
        }
    }
    Ok(false)
}

/// Whether every outlier is the largest finite number, where the true value overflows.
pub fn saturated(subject: &Subject, fit: &Fit) -> Result<bool> {
    let (main, output) = (subject.main(), subject.output());
    if output == Format::F64
        || !fit.outliers.iter().all(|&index| main.result.get(index).abs() == output.max_finite())
    {
        return Ok(false);
    }
    let wide =
        subject.op.reference(subject.inputs, Format::F64)?.swap_remove(main.position).rounded;
    // Only the conversions to eight bits saturate an infinity too.
    let limit = if output.bytes() == 1 { f64::MAX } else { f64::INFINITY };
    let clamp = |x: f64| Rounder::new(output, Rounding::TowardZero).round(x.clamp(-limit, limit));
    Ok(fit.outliers.iter().all(|&index| clamp(wide.get(index)) == main.result.get(index)))
}
