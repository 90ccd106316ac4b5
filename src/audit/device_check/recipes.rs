//! The `cuda` backend against the `cpu` backend, bit for bit.

use crate::error::Result;
use crate::number::Format::{self, Bf16, E4m3, E5m2, F16, F32, F64};
use crate::recipe::tensor_core::{CoreUnit, Generation, Instruction, probes};
use crate::tensor::Tensor;
use crate::tensor::generate::Distribution::{Integers, Normal, Uniform, WideRange};

use super::{CheckProblem, CheckStandard, DeviceCheck, Recording, draw};

const SCALED: &str = "matmul alpha = 0.3, beta = -1.7";

/// Between them, these use every step, stage and kind of instruction that a kernel can have.
const RECIPES: &[(&str, Format, &str)] = &[
    ("matmul", F32, ""),
    ("matmul", F64, "fma = true, order = 'reversed'"),
    ("matmul transpose_b = true", F32, "order = 'pairwise'"),
    ("matmul", F32, "order = 'blocks(16, inner=kahan, combine=kahan)'"),
    ("matmul", F64, "order = 'kahan', fma = true, rounding = 'down'"),
    ("matmul", F32, "order = 'chain(lanes(4, combine=fold), unfused, multiple=8)', fma = true"),
    ("matmul", F32, "order = 'atomic(1)', subnormals = 'flush'"),
    ("matmul", F32, "fma = true, subnormals = 'flush', rounding = 'toward-zero'"),
    ("matmul", F32, "subnormals = 'flush-results', rounding = 'nearest-away'"),
    ("matmul", F32, "order = 'chain(fused(4), wide(3), first=18)', subnormals = 'flush-inputs'"),
    ("matmul", F32, "round_inputs = 'tf32-away', rounding = 'up'"),
    ("matmul", F32, "accumulate = 'f64', regions = [{ rows = '3..', order = 'lanes(2)' }]"),
    ("matmul", F16, "accumulate = 'f16', fma = true"),
    ("matmul", F16, "order = 'split-k(4)', partials = 'f16', combine_in = 'f16'"),
    ("matmul", Bf16, "accumulate = 'bf16'"),
    ("matmul", E4m3, "output = 'bf16'"),
    (SCALED, F32, ""),
    (SCALED, F32, "order = 'blocks(16)', epilogue = 'per-block-fused'"),
    (SCALED, F64, "prescale = 'b', epilogue = 'start'"),
    ("dot", F32, "order = 'warp', fma = true"),
    ("sum", F32, "order = 'blocks(256, inner=warp, combine=shuffle(2))'"),
    ("sum axis = 0", F64, "order = 'cascade', accumulate = 'f32'"),
    ("mean axis = 1", F16, "order = 'halves(8, inner=lanes(4))'"),
    ("add", F32, "rounding = 'down'"),
    ("add", F16, ""),
    ("sub", F64, "rounding = 'up'"),
    ("sub", E5m2, "rounding = 'down'"),
    ("mul", F32, ""),
    ("mul", F32, "subnormals = 'flush'"),
    ("mul", Bf16, "subnormals = 'flush'"),
    ("div", F32, "subnormals = 'flush'"),
    ("div", F64, "rounding = 'toward-zero'"),
    ("div", F16, ""),
    ("sqrt", F32, ""),
    ("sqrt", F64, ""),
    ("fma", F32, "subnormals = 'flush'"),
    ("fma", F64, "fma = false"),
    ("fma", Bf16, ""),
    ("cast to = 'f32'", F64, "rounding = 'up'"),
    ("cast to = 'f16'", F32, "rounding = 'toward-zero'"),
    ("cast to = 'bf16'", F32, ""),
    ("cast to = 'tf32'", F32, ""),
    ("cast to = 'tf32'", F32, "rounding = 'nearest-away'"),
    ("cast to = 'e4m3'", F32, ""),
];

/// Compiler options, and the recipes that they are predicted to equal.
const OPTIONS: &[(&str, &str, &str)] = &[
    ("mul", "ftz = true", "subnormals = 'flush'"),
    ("matmul", "fmad = false", ""),
    ("fma", "fma = false, fmad = true", "fma = true"),
];

/// Ragged shapes, larger than one tile or thread block, with a broadcast.
fn shapes(operation: &str) -> &'static [&'static [usize]] {
    match operation.split(' ').next().unwrap_or_default() {
        "matmul" if operation.contains("transpose_b") => &[&[2, 67, 43], &[2, 19, 43]],
        "matmul" => &[&[2, 67, 43], &[43, 19], &[67, 19]],
        "dot" => &[&[1003], &[1003]],
        "sum" | "mean" => &[&[131, 37]],
        _ => &[&[33, 61], &[33, 61], &[61]],
    }
}

/// Ordinary values; values of every size and class; and values whose products are about subnormal.
fn samples(operation: &str, format: Format) -> Result<Vec<CheckProblem>> {
    let (least, largest) = (format.ulp(0.0), format.max_finite());
    let extremes = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, largest, least, -least];
    let special: Vec<_> =
        extremes.map(|x| (x, 0.002)).into_iter().chain([(0.0, 0.03), (-0.0, 0.03)]).collect();
    let (low, high) = (format.min_exponent() - format.precision() + 1, format.max_exponent());
    let (middle, shapes) = (format.min_exponent() / 2, shapes(operation));
    let mut sets = vec![
        draw(Normal { mean: 0.0, std: 1.0 }, &[], shapes),
        draw(WideRange { low: -4, high: 3 }, &special, shapes),
        draw(WideRange { low, high }, &special[6..], shapes),
        draw(WideRange { low: (middle - 9).max(low), high: middle }, &special[6..], shapes),
    ];
    // An addend of the factors' size would hide their products.
    let tiny_addend =
        draw(WideRange { low, high: format.min_exponent() }, &special[6..], shapes).pop();
    sets[3].iter_mut().skip(2).zip(tiny_addend).for_each(|(c, tiny)| *c = tiny);
    if operation == "mul" && format == F32 {
        // The first product rounds up to a normal number but is tiny, and the second is not.
        let pair = |bits: [u32; 2]| Tensor::from_stored(&[2], F32, bits.to_vec());
        sets.push(vec![pair([0x0080_0000, 0x0080_0001]), pair([0x3f7f_ffff, 0x3f7f_fffe])]);
    }
    if operation.starts_with("cast") && format == F32 {
        // NaNs that are infinities once their low bits are cut off.
        sets.push(vec![Tensor::from_stored(&[2], F32, vec![0x7f80_0001u32, 0xff80_1000])]);
    }
    sets.into_iter().map(|tensors| CheckProblem::new(operation, format, tensors)).collect()
}

fn title(operation: &str, format: Format, options: &str) -> String {
    format!(
        "{format} {operation}: {}",
        if options.is_empty() { "the empty recipe" } else { options }
    )
}

/// The check that `cuda` under some options gives the bits of `cpu` under a recipe.
fn equal_bits(
    operation: &'static str,
    format: Format,
    options: String,
    recipe: String,
) -> DeviceCheck {
    // Under compiler options the GPU's own NaN comes through.
    let standard = if options == recipe {
        CheckStandard::Bits(recipe)
    } else {
        CheckStandard::BitsOrNan(recipe)
    };
    DeviceCheck::new("cuda", title(operation, format, &options), move |recording| {
        let samples = samples(operation, format)?.into_iter();
        recording.measure_all("cuda", &options, samples.map(|sample| (sample, standard.clone())))
    })
}

/// Everything but tensor cores.
pub fn scalar() -> Vec<DeviceCheck> {
    let recipes =
        RECIPES.iter().map(|&(operation, format, recipe)| (operation, format, recipe, recipe));
    let options =
        OPTIONS.iter().map(|&(operation, options, recipe)| (operation, F32, options, recipe));
    let mut checks: Vec<DeviceCheck> = recipes
        .chain(options)
        .map(|(operation, format, options, recipe)| {
            equal_bits(operation, format, options.into(), recipe.into())
        })
        .collect();

    // NVIDIA promises 2 ULPs, from a quotient that is itself half of one from the rounded one.
    let (positive, approximate) = (Uniform { low: 0.01, high: 100.0 }, 2.5 * F32.epsilon());
    // Sums of small integers are exact in any order.
    let integers = Integers { low: -3.0, high: 4.0 };
    for (operation, format, options, values, tolerance) in [
        ("div", F32, "prec_div = false", positive, approximate),
        ("div", F32, "fast_math = true", positive, approximate),
        ("sqrt", F32, "prec_sqrt = false", positive, approximate),
        ("sum", F32, "atomics = true", integers, 0.0),
        ("dot", F16, "atomics = true, accumulate = 'f16'", integers, 0.0),
        ("matmul", F64, "atomics = true, order = 'split-k(4)', epilogue = 'start'", integers, 0.0),
    ] {
        checks.push(DeviceCheck::new(
            "cuda",
            title(operation, format, options),
            move |recording| {
                let sample =
                    CheckProblem::new(operation, format, draw(values, &[], shapes(operation)))?;
                recording.measure_all("cuda", options, [(sample, CheckStandard::Near(tolerance))])
            },
        ));
    }
    checks.push(DeviceCheck::new(
        "cuda",
        "probe: f32 atomic addition flushes subnormals",
        |recording| {
            let sample = CheckProblem::new(
                "sum",
                F32,
                vec![Tensor::from_values(&[3], F32, &[F32.ulp(0.0); 3])],
            )?;
            observe(recording, &sample, "atomics = true", "subnormals = 'flush'")
        },
    ));
    checks
}

/// Compares one element, and gives the hardware's bits.
fn observe(
    recording: &mut Recording,
    sample: &CheckProblem,
    options: &str,
    recipe: &str,
) -> Result<Option<String>> {
    let got = recording.measure("cuda", options, sample, CheckStandard::Bits(recipe.into()))?;
    Ok(Some(format!("{:#010x}", got.bits(0))))
}

/// Every instruction and format that has a kernel, and the probes.
pub fn tensor_cores(generation: Generation) -> Vec<DeviceCheck> {
    let has_kernel = |instruction: &Instruction| match instruction {
        Instruction::MmaSync => generation != Generation::V100,
        other => *other != Instruction::Tcgen05,
    };
    let instructions: Vec<_> = Instruction::ALL.into_iter().filter(has_kernel).collect();
    let recipe = |instruction: Instruction, format: Format, sum: Format| {
        CoreUnit::new(generation, Some(instruction), format, sum).ok()?;
        Some(format!(
            "tensor_core = '{generation}', instruction = '{instruction}', accumulate = '{sum}', \
             output = '{sum}'"
        ))
    };
    let mut checks = Vec::new();
    for &instruction in &instructions {
        for (format, sum) in
            [F16, Bf16, F32, E4m3, E5m2].into_iter().flat_map(|x| [(x, F32), (x, F16)])
        {
            let recipe = recipe(instruction, format, sum);
            checks
                .extend(recipe.map(|recipe| equal_bits("matmul", format, recipe.clone(), recipe)));
        }
    }
    let usual = recipe(instructions[0], F16, F32).expect("every generation has f16");
    let split = format!("{usual}, order = 'split-k(3, combine=reversed)', partials = 'f16'");
    checks.push(equal_bits(SCALED, F16, usual.clone(), usual));
    checks.push(equal_bits("matmul", F16, split.clone(), split));

    for probe in probes::all() {
        let format = if probe.inputs == Format::Tf32 { F32 } else { probe.inputs };
        let Some(recipe) = recipe(instructions[0], format, F32) else { continue };
        checks.push(DeviceCheck::new("cuda", format!("probe: {}", probe.rule), move |recording| {
            let (a, b): (Vec<f64>, Vec<f64>) = probe.terms.iter().copied().unzip();
            let tensors = [(&[a.len()][..], &a[..]), (&[b.len()], &b), (&[], &[probe.c])];
            let tensors = tensors.map(|(shape, values)| Tensor::from_values(shape, F64, values));
            observe(
                recording,
                &CheckProblem::new("matmul", format, tensors.into())?,
                &recipe,
                &recipe,
            )
        }));
    }
    checks
}
