//! Conventions and reduced precision, tested on a result that does not fit what it declares.

use crate::error::Result;
use crate::number::{Format, Rounder, Rounding};
use crate::op::Arithmetic;
use crate::recipe::{self, Magnitudes, Recipe, Unstored};
use crate::tensor::{CHUNK, Product, Tensor};

use super::fit::{Extent, Fit};
use super::hypothesis::{Flushing, Hypothesis, InputReading};
use super::subject::Subject;
use super::{advice, product};

/// A narrower format that holds the whole result, although not the true one, and whose arithmetic
/// it fits.
pub fn narrow_storage(subject: &Subject, fit: &Fit) -> Result<Option<Format>> {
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
        let mut distinct: Vec<f64> = telling.map(|(value, _)| *value).take(256).collect();
        distinct.sort_unstable_by(f64::total_cmp);
        distinct.dedup();
        // Values that were rounded in some coarser way leave the format's last bit unused.
        let uses_last_bit = |value: &&f64| (**value / format.ulp(**value)) % 2.0 != 0.0;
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
        for reading in [InputReading::AsGiven, InputReading::nearest(format)] {
            let narrow =
                Hypothesis { reading, arithmetic, truncating: false, ..subject.as_declared() };
            if subject.admits(narrow, fit)? {
                return Ok(Some(format));
            }
        }
    }
    Ok(None)
}

/// The convention that every outlier follows, and what to do about it.
pub fn convention(subject: &Subject, fit: &Fit) -> Result<Option<(&'static str, &'static str)>> {
    Ok(if skipped_zeros(subject, fit)? {
        Some(("zeros skipped, so that they make no NaN", advice::UNSTORED))
    } else if saturated(subject, fit)? {
        Some(advice::SATURATION.into())
    } else {
        flushed(subject, fit, Flushing::Output)?
            .then_some(("subnormals flushed to zero", advice::FLUSHING))
    })
}

fn has_subnormals(tensor: &Tensor, format: Format) -> bool {
    Magnitudes::of_tensor(tensor).least < format.min_normal()
}

/// Whether the result fits its declared arithmetic with subnormals flushed as `flushing` says,
/// in the inputs as well or not. Unless only inputs were flushed, the result can hold none.
pub fn flushed(subject: &Subject, fit: &Fit, flushing: Flushing) -> Result<bool> {
    let (format, main) = (subject.accumulator(), subject.main());
    // Flushing a step moves the result by less than the smallest normal number.
    let steps = 2.0 * subject.inputs.numbers().map(|input| input.len() as f64).sum::<f64>();
    let is_near = |&index: &usize| {
        let error = main.result.get(index) - main.reference.rounded.get(index);
        error.abs() <= format.min_normal() * steps
    };
    let may_flush = || !has_subnormals(&main.result, format);
    if fit.surest().iter().all(is_near)
        && may_flush()
        && subject.admits(Hypothesis { flushing, ..subject.as_declared() }, fit)?
    {
        return Ok(true);
    }
    if !subject.inputs.numbers().any(|input| has_subnormals(input, format)) {
        return Ok(false);
    }
    let flushing = if may_flush() { flushing } else { Flushing::Nothing };
    let reading = InputReading::Flushed(format);
    subject.admits(Hypothesis { reading, flushing, ..subject.as_declared() }, fit)
}

/// Whether the outliers are finite or infinite only because zeros never met an infinity or a NaN:
/// unstored ones, or in a file that lost its pattern, any. Sparse libraries and some BLAS skip
/// them.
fn skipped_zeros(subject: &Subject, fit: &Fit) -> Result<bool> {
    let main = subject.main();
    let is_truly_nan = |index: usize| main.reference.rounded.get(index).is_nan();
    if !subject.op.recipe_keys().contains(&"unstored")
        || subject.graph().is_some()
        || !fit.outliers().all(is_truly_nan)
    {
        return Ok(false);
    }
    let recipe = Recipe {
        unstored: Some(Unstored::Skip),
        accumulate: Some(Format::F64),
        output: Some(subject.output()),
        ..Recipe::default()
    };
    let product = subject.product();
    let is_like = |index: usize, skipped: f64| {
        let value = main.result.get(index);
        value == skipped || value.is_finite() && skipped.is_finite() && product.is_some()
    };
    for sparse in [[false, false], [true, false], [false, true], [true, true]] {
        let stored = |position: usize, input: &Tensor| match sparse.get(position) {
            Some(true) => input.to_sparse(),
            _ => input.clone(),
        };
        if let Some((product, &index)) = product.zip(fit.surest().first()) {
            let one = product::isolated(product, index);
            let one = Product { a: stored(0, &one.a), b: one.b.map(|b| stored(1, &b)), ..one };
            if !is_like(index, recipe::product(&one, &recipe, subject.declared)?.get(0)) {
                continue;
            }
        }
        let mut inputs = subject.inputs.clone();
        for (position, (_, input)) in inputs.0.iter_mut().enumerate() {
            *input = stored(position, input);
        }
        let skipping = subject.op.evaluate(&inputs, &recipe, subject.declared)?.swap_remove(0);
        if !fit.outliers().all(|index| is_like(index, skipping.get(index))) {
            continue;
        }
        if product.is_none() {
            return Ok(true);
        }
        // The finite sums that remain are those of the inputs with what is not finite taken out.
        let finite = Hypothesis { reading: InputReading::Finite, ..subject.as_declared() };
        let remaining = subject.fit(finite, None, Extent::EveryOutlier)?;
        let is_elsewhere = |index| !main.result.get(index).is_finite() || !is_truly_nan(index);
        return Ok(remaining.outliers().all(is_elsewhere));
    }
    Ok(false)
}

/// Whether every outlier is the largest finite number, where the true value overflows.
fn saturated(subject: &Subject, fit: &Fit) -> Result<bool> {
    let (main, output) = (subject.main(), subject.output());
    let is_largest = |index| main.result.get(index).abs() == output.max_finite();
    if output == Format::F64 || !fit.outliers().all(is_largest) {
        return Ok(false);
    }
    let wide =
        subject.op.reference(subject.inputs, Format::F64)?.swap_remove(main.position).rounded;
    // Only the conversions to eight bits saturate an infinity too.
    let limit = if output.bytes() == 1 { f64::MAX } else { f64::INFINITY };
    let clamp = |x: f64| Rounder::new(output, Rounding::TowardZero).round(x.clamp(-limit, limit));
    Ok(fit.outliers().all(|index| clamp(wide.get(index)) == main.result.get(index)))
}
