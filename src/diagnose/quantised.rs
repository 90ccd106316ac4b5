//! The candidate that the factors of a product were quantised, and that nobody said so.
//!
//! The usual schemes are tried on a few elements. The one that takes away most of their errors is
//! then declared, and the whole result is judged again.

use rayon::prelude::*;

use crate::error::Result;
use crate::expression::Choice;
use crate::number::Format;
use crate::op::{Input, InputTreatment, Role, Scheme, Schemes};
use crate::recipe::Recipe;
use crate::tensor::Tensor;

use super::subject::{Origin, Subject};
use super::trial::{MOST_WORK, TrialTile, corner, judge_as};
use super::{Basis, Diagnosis, Verdict, advice, dense, quantiser};

/// Schemes whose scales have a format of their own.
const FIXED: &str = "q8_0 q4_0 mxfp4 mxfp4-rceil mxfp4-ceil mxfp4-even mxfp8 mxfp8-rceil \
    mxfp8-e5m2 mxfp6 mxfp6-e3m2 nvfp4 nvfp4-local";
/// Schemes whose scales are f32, or else in the format of 16-bit inputs.
const SCALED: &str = "fp8-row fp8-tensor fp8-g128 fp8-b128 e5m2-tensor e4m3fnuz-row \
    e4m3fnuz-tensor int8-row int8-tensor int8-row-half int8-g32 int8-g128 q8_K uint8-row uint8-tensor \
    int4-row int4-g32 int4-g64 int4-g128 int4-g32-half int4-g128-half uint4-g32 uint4-g64 uint4-g128";

/// With fewer, one of some two hundred trials could halve the errors by chance.
const FEWEST: usize = 32;
/// The typical error of a quantised product, over its typical element. One factor in eight bits
/// gives 0.003, and two in four bits up to 0.3.
const PLAUSIBLE: std::ops::Range<f64> = 0.001..0.7;

/// A failing diagnosis, or in its place one that names the schemes behind the errors.
pub fn reconsider(subject: &Subject, plain: Diagnosis) -> Result<Diagnosis> {
    // A mistake that leaves only rounding leaves no room for a scheme.
    let is_explained = plain.basis == Some(Basis::Proven)
        && plain.next_step.as_deref() == Some(advice::FIX)
        && subject.op.schemes == [None, None];
    let is_open = matches!(plain.verdict, Some(Verdict::Wrong | Verdict::Undecided))
        && !is_explained
        && matches!(subject.origin, Origin::Unknown);
    if is_open && let Some(doubt) = short_sums(subject)? {
        return Ok(doubt);
    }
    let Some(schemes) = is_open.then(|| likeliest(subject)).flatten() else {
        return Ok(plain);
    };
    let op = &subject.op.quantising(&schemes).expect("it was tried");
    let rest = judge_as(subject, op, |own| quantiser::reconsider(own, dense::judge(own)?))?;
    let cause = match &schemes {
        [Some(left), Some(right)] if left == right => format!("both factors quantised to {left}"),
        [Some(left), Some(right)] => {
            format!("the left factor quantised to {left}, and the right to {right}")
        }
        [Some(left), None] => format!("the left factor quantised to {left}"),
        [None, Some(right)] => format!("the right factor quantised to {right}"),
        [None, None] => "neither factor is quantised".into(),
    };
    let is_replaced =
        subject.op.schemes.iter().zip(&schemes).any(|(own, found)| own.is_some() && own != found);
    let is_plain = schemes == [None, None];
    let flag = format!("--round-inputs {}", InputTreatment::Quantised(schemes));
    if rest.passes() {
        let next_step = match is_plain {
            true => "if that is meant, leave out --round-inputs.".into(),
            false => format!("if that is meant, declare it with {flag}."),
        };
        let (verdict, cause) = match is_replaced {
            true => (Verdict::Wrong, format!("{cause}, which is not what was declared")),
            false => (Verdict::ReducedPrecision, cause),
        };
        return Ok(Diagnosis::new(verdict, Basis::Statistical, cause, next_step));
    }
    let note = format!("Most of the error follows from {cause}; this is what remains with {flag}.");
    Ok(Diagnosis { basis: Some(Basis::Statistical), ..rest }.noting([note]))
}

/// The doubt that a product of fp8 codes ran on the tensor cores of Ada or Hopper, which keep some 14
/// bits of their sums. Errors that sums in tf32's 11 bits allow may be those, or a small fault.
fn short_sums(subject: &Subject) -> Result<Option<Diagnosis>> {
    let is_fp8 = |(input, x): &&(Input, Tensor)| {
        input.role == Role::Code && x.format().is_some_and(|format| format.bits() == 8)
    };
    if subject.inputs.0.iter().filter(is_fp8).count() < 2 || subject.standard.accumulate.is_some() {
        return Ok(None);
    }
    let standard = &Recipe { accumulate: Some(Format::Tf32), ..subject.standard.clone() };
    let loose = dense::judge(&Subject { standard, names_cause: false, ..*subject })?;
    Ok(loose.passes().then(|| {
        let cause = "not plain rounding: the short sums of an fp8 tensor core, or a bug";
        let next_step =
            "if it ran on Ada's or Hopper's tensor cores, allow for them with --accumulate tf32.";
        Diagnosis::new(Verdict::Undecided, Basis::Statistical, cause, next_step)
    }))
}

/// The schemes, beside or in place of those declared, that at least halve the typical error of a sample.
fn likeliest(subject: &Subject) -> Option<Schemes> {
    let (main, declared) = (subject.main(), &subject.op.schemes);
    main.result.format()?;
    let is_sparse = subject.inputs.0.iter().any(|(_, input)| input.sparse().is_some());
    if main.result.len() < FEWEST || main.result.sparse().is_some() || is_sparse {
        return None;
    }
    let sample = TrialTile::new(subject, corner(main.result.shape()));
    let TrialTile { tile, values, truths, .. } = &sample;
    if values.len() < FEWEST || !PLAUSIBLE.contains(&sample.typical_error()) {
        return None;
    }
    let before = sample.loss(truths);
    // Codes that lean one way scale a product, so a scheme must beat a constant factor too.
    let mut ratios: Vec<f64> =
        values.iter().zip(truths).map(|(value, truth)| value / truth).collect();
    ratios.sort_by(f64::total_cmp);
    let scaled = sample
        .loss(&truths.iter().map(|truth| truth * ratios[ratios.len() / 2]).collect::<Vec<_>>());
    let narrow = (subject.declared.bytes() == 2).then_some(subject.declared);
    let held =
        narrow.iter().flat_map(|it| SCALED.split(' ').map(move |name| format!("{name}-{it}")));
    let names = FIXED.split(' ').chain(SCALED.split(' ')).map(String::from).chain(held);
    let usual: Vec<Scheme> = names.map(|name| name.parse().expect("it is a scheme")).collect();
    let graph = |schemes: &Schemes| {
        subject.op.quantising(schemes)?.graph(subject.inputs, Choice::AsWritten)
    };
    let work = match subject.product() {
        Some(product) => (tile.shape().iter().sum::<usize>() * product.sizes().1) as f64,
        None => subject.graph()?.work(tile),
    };
    let has_factors = subject.op.quantising(&[Some(usual[0].clone()), None]).is_some();
    if work > MOST_WORK || !has_factors {
        return None;
    }
    let improved = |best: (f64, Schemes), sides: &[usize]| {
        let trial = |(side, scheme): (usize, Option<&Scheme>)| {
            let mut schemes = best.1.clone();
            schemes[side] = scheme.cloned();
            Some((sample.loss_of(&graph(&schemes)?), schemes))
        };
        let each = || [None].into_iter().chain(usual.iter().map(Some));
        let choices: Vec<_> =
            sides.iter().flat_map(|&side| each().map(move |it| (side, it))).collect();
        let trials: Vec<_> = choices.into_par_iter().filter_map(trial).collect();
        // Of schemes that do about as well, the earlier is the more usual.
        trials.into_iter().fold(best, |best, own| if own.0 < best.0 - 0.02 { own } else { best })
    };
    let first = improved((before, declared.clone()), &[0, 1]);
    let side = (0..2).find(|&side| first.1[side] != declared[side])?;
    let mut best = improved(first.clone(), &[1 - side]);
    if best.1 != first.1 {
        // The other factor's errors may have hidden the difference between two like schemes.
        best = improved(best, &[side]);
    }
    (best.0 < before.min(scaled) - std::f64::consts::LN_2).then_some(best.1)
}
