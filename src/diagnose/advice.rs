//! The next step for each finding.

use crate::number::{Format, Rounding};
use crate::recipe::{InputRounding, Recipe};

use super::subject::Subject;

pub const FLUSHING: &str = "to keep subnormals, turn flushing off: \
                            torch.set_flush_denormal(False), nvcc --ftz=false without \
                            --use_fast_math, and no -ffast-math in any loaded library. JAX on a \
                            CPU always flushes. Or scale the inputs up.";

pub const UNSTORED: &str = "if those NaNs matter, store the zeros explicitly or compute densely; \
                            otherwise compare only where the inputs are finite.";

pub const SELECTION: &str = "remove or mask NaNs first and use a stable sort, or compare the \
                             selected values instead of their indices.";

pub const ZERO_SIGN: &str = "compare values, not bits; adding 0.0 turns -0 into +0.";

pub const PRINTING: &str =
    "print with %.9g (f32), %.17g (f64) or %a, or save the tensor in a binary file.";

/// The convention, and what to do about it.
pub const SATURATION: [&str; 2] = [
    "overflow saturates at the largest finite number",
    "scale the values into range before the conversion, or accept that they clip.",
];

pub const UNSTABLE: &str = "accumulate in a wider format (dtype=torch.float64, or f32 under f16), \
                            or sum pairwise or in blocks.";

pub const FORMULA: &str = "use a sound formula: a two-pass or Welford variance, a softmax that \
                           subtracts the maximum, and sums in a wider format.";

pub const ILL_CONDITIONED: &str = "there is no bug, but few digits are left, as they would be \
                                   with any usual algorithm in these formats. Compare with an \
                                   absolute tolerance, or compute in a wider format.";

pub const OVERFLOW: &str = "accumulate in a format with more range, or scale the inputs down.";

pub const MORE_EVIDENCE: &str =
    "judge more results of the same code; replay needs 16 different ones.";
pub const WIDER_OUTPUT: &str = "have the same code give more results, or keep them in f32, so that \
                                replay can tell the two apart.";
pub const DIRECTED: &str = "convert by rounding to nearest, not by dropping bits. If it is meant, \
                            declare it with --rounding toward-zero or --rounding stochastic.";
pub const UNEXPLAINED: &str =
    "no tolerance should accept this. --trace follows one of those elements.";
pub const PRINTED_INPUTS: &str =
    "save the inputs in a binary file, or print them with %.9g (f32) or %.17g (f64).";

pub const FIX: &str =
    "no tolerance should accept this; look at the code for the part named in the cause.";

/// The cause of a result that fits, and that no recipe names.
pub fn ordinary(subject: &Subject) -> &'static str {
    match subject.names_cause {
        true => {
            "within the error of ordinary arithmetic; no recipe that was tried gives these bits"
        }
        false => "within the error of ordinary arithmetic",
    }
}

/// The words that go before the format in the phrase for a rounding.
pub fn how_rounded(rounding: InputRounding) -> &'static str {
    if rounding.direction == Rounding::TowardZero { "truncated to" } else { "rounded to" }
}

/// How to be rid of a recipe's conventions.
pub fn for_conventions(conventions: &Recipe) -> &'static str {
    match conventions {
        Recipe { subnormals: Some(_), .. } => FLUSHING,
        Recipe { unstored: Some(_), .. } => UNSTORED,
        _ => SELECTION,
    }
}

/// The cause of a result that a narrower format than the declared one holds whole.
pub fn held_by(format: Format) -> String {
    format!("computed or stored in {format}, which holds every value")
}

/// The sentence for elements that have left the range needlessly.
pub fn not_finite(count: u64) -> String {
    format!("It is NaN or infinite in {count} of its elements, where the exact value is not.")
}

/// How to be rid of a narrow format, where the inputs were rounded to it or else the sums.
pub fn for_narrow(subject: &Subject, format: Format, in_inputs: bool) -> String {
    if format == subject.declared.accumulator() {
        return format!(
            "sums run in {format} unless asked otherwise: pass dtype= to the sum, or widen the \
             operands first."
        );
    }
    let widened = subject.inputs.numbers().all(|input| input.first_not_held_by(format).is_none());
    let has_cores = subject.op.recipe_keys().contains(&"tensor_core");
    let multiplies = subject.graph().map_or(has_cores, |graph| graph.flops() > 0.0);
    match (format, in_inputs) {
        _ if widened && format.precision() < subject.declared.precision() => {
            format!(
                "the inputs are all {format} values too. If the files were widened for saving, \
                 declare that with --dtype {format}."
            )
        }
        (Format::Tf32, _) | (Format::F16, true)
            if multiplies && subject.declared == Format::F32 =>
        {
            "turn TF32 off: torch.backends.cuda.matmul.allow_tf32 = False (cudnn.allow_tf32 for \
             convolutions), precision=\"highest\" in JAX, input_precision=\"ieee\" in Triton's \
             tl.dot, CUBLAS_COMPUTE_32F in cuBLAS, or NVIDIA_TF32_OVERRIDE=0. If it is off, look \
             for autocast. If it is meant, declare it with --round-inputs tf32."
                .into()
        }
        (Format::F32, _) => "look for a cast to f32: JAX needs jax_enable_x64, and torch.tensor() \
                             makes f32 from Python floats."
            .into(),
        (Format::F16 | Format::Bf16, false) if subject.declared == format && !multiplies => {
            format!(
                "accumulate in f32: pass dtype= to the sum, or widen the operands first. If it is \
             meant, declare it with --accumulate {format}."
            )
        }
        (Format::F16 | Format::Bf16, false) if subject.declared == format => format!(
            "accumulate in f32: torch.backends.cuda.matmul.allow_{}_reduced_precision_reduction = \
             False, preferred_element_type=jnp.float32 in JAX, an f32 accumulator in Triton, or \
             CUBLAS_COMPUTE_32F with CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION. If it is \
             meant, declare it with --accumulate {format}.",
            if format == Format::F16 { "fp16" } else { "bf16" }
        ),
        _ => format!(
            "look for a cast to {format}: torch.autocast, \
             torch.set_float32_matmul_precision(\"medium\"), or JAX's default precision on a TPU. \
             If it is meant, declare --output {format} for the result, and --round-inputs {format} \
             for wider inputs that are cast."
        ),
    }
}

/// The tolerance for a test of these inputs, given the largest legitimate error.
pub fn tolerance(largest: f64) -> String {
    // One significant digit, rounded up.
    let unit = 10f64.powf(largest.log10().floor());
    let bound =
        if unit > 0.0 && unit.is_finite() { (largest / unit).ceil() * unit } else { largest };
    format!(
        "nothing to fix. A test of these inputs should allow an absolute error of {bound:.0e} \
         from the exact result, and twice that between two results."
    )
}
