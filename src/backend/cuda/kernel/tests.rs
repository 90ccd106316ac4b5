//! Compiles kernels with NVIDIA's compiler, and reads the instructions that it chose.

use crate::backend::cuda::library::RELEASES;
use crate::backend::cuda::nvrtc::{self, CompiledKernel};
use crate::number::Format::{Bf16, E4m3, E5m2, F16, F32, F64};
use crate::number::arithmetic::Elementwise::{self, Add, Cast, Div, Fma, Mul, Sqrt, Sub};
use crate::tensor::Product;

use super::*;

/// The NVRTC in use, as (major, minor).
fn nvrtc() -> (i32, i32) {
    CudaLibrary::Nvrtc.load(RELEASES[0], 90).unwrap();
    nvrtc::version()
}

/// The PTX of a variant's kernels, which must also assemble to a cubin. `None` is a product.
fn ptx(
    capability: i32,
    operation: Option<Elementwise>,
    format: Format,
    options: &str,
) -> Result<String> {
    nvrtc();
    let Cuda { recipe, hardware } =
        Cuda::parse(options.replace("; ", "\n").parse().unwrap()).unwrap();
    let recipe = Recipe { output: recipe.output.or(Some(format)), ..recipe };
    let writer = &mut Writer::new(capability, hardware.compiler_options());
    let source = match operation {
        Some(kind) => elementwise::source(writer, kind, &vec![format; kind.arity()], &recipe),
        None => {
            let matrix = Tensor::from_values(&[1, 1], format, &[1.0]);
            let product =
                Product { c: Some(matrix.clone()), ..Product::new(matrix.clone(), matrix) };
            product::source(
                writer,
                &product,
                &recipe.settle(&product, format).unwrap(),
                1,
                hardware.atomics,
            )
        }
    };
    let program = CompiledKernel::compile(&source?, capability)
        .unwrap_or_else(|error| panic!("{options}: {error}"));
    assert_eq!(program.cubin().unwrap()[0].to_le_bytes()[..4], *b"\x7fELF");
    Ok(program.ptx())
}

/// Each word of `wanted` is in the PTX, except that those after a `!` are not.
fn assert_holds(ptx: &str, wanted: &str, options: &str) {
    for word in wanted.split_whitespace() {
        let (instruction, is_wanted) =
            word.strip_prefix('!').map_or((word, true), |word| (word, false));
        assert_eq!(ptx.contains(instruction), is_wanted, "{word} under `{options}`");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn elementwise_kernels_hold_the_intended_instructions() {
    for (kind, format, options, wanted) in [
        (Add, F32, "", "add.rn.f32 !ftz !.f64"),
        (Sub, F64, "rounding = 'down'", "sub.rm.f64"),
        (Mul, F32, "subnormals = 'flush'; rounding = 'up'", "mul.rp.ftz.f32 !.f64"),
        (Div, F32, "rounding = 'toward-zero'", "div.rz.f32"),
        (Sqrt, F64, "", "sqrt.rn.f64"),
        (Fma, F32, "fma = false", "mul.rn.f32 add.rn.f32 !fma."),
        (Fma, F16, "", "fma.rn.f16 !.f64"),
        (Sub, Bf16, "", "sub.rn.bf16 !.f64"),
        (Div, E4m3, "", "div.rm.f64 div.rp.f64"),
        (Cast, F32, "output = 'bf16'; rounding = 'toward-zero'", "cvt.rz.bf16.f32"),
        (Cast, F32, "output = 'tf32'; rounding = 'nearest-away'", "cvt.rna.tf32.f32"),
        (Cast, F64, "output = 'f32'; rounding = 'up'", "cvt.rp.f32.f64"),
        (Mul, F32, "ftz = true", "mul.rn.ftz.f32"),
        (Fma, F32, "fma = false; fmad = true", "fma.rn.f32"),
        (Fma, F32, "fma = false; fmad = false", "mul.rn.f32 add.rn.f32 !fma."),
        (Div, F32, "prec_div = false", "div.full.f32"),
        (Sqrt, F32, "prec_sqrt = false", "sqrt.approx.f32"),
        (Div, F32, "fast_math = true", "div.approx.ftz.f32"),
    ] {
        assert_holds(&ptx(90, Some(kind), format, options).unwrap(), wanted, options);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn product_kernels_hold_the_intended_instructions() {
    for (format, options, wanted) in [
        (F32, "", "mul.rn.f32 add.rn.f32 !fma. !ftz !.f64"),
        (F64, "fma = true", "fma.rn.f64"),
        (F32, "subnormals = 'flush'; fma = true", "fma.rn.ftz.f32 !add.rn.f32"),
        (F16, "accumulate = 'f16'", "mul.rn.f16 add.rn.f16"),
        (F32, "order = 'fused(8)'", "fma.rn.f64 cvt.rn.f32.f64"),
        (F32, "order = 'split-k(4)'; partials = 'f16'", "cvt.rn.f16.f32"),
        (F32, "fmad = true", "fma.rn.f32"),
        (F32, "ftz = true", "mul.rn.ftz.f32 !fma."),
        (F32, "atomics = true", "red.add.f32"),
        (F64, "atomics = true", "red.add.f64"),
        (F16, "atomics = true; accumulate = 'f16'", "red.add.noftz.f16"),
    ] {
        assert_holds(&ptx(90, None, format, options).unwrap(), wanted, options);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn tensor_core_kernels_hold_the_intended_instructions() {
    let cases = [
        (90, (12, 0), F16, F32, "mma.sync", "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"),
        (90, (12, 0), F16, F16, "mma.sync", "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"),
        (90, (12, 0), Bf16, F32, "mma.sync", "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"),
        (
            90,
            (12, 0),
            F32,
            F32,
            "mma.sync",
            "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 !cvt.rna",
        ),
        (90, (12, 8), E4m3, F32, "mma.sync", "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32"),
        (90, (12, 8), E5m2, F16, "mma.sync", "mma.sync.aligned.m16n8k32.row.col.f16.e5m2.e5m2.f16"),
        (90, (12, 0), F16, F32, "wmma", "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32"),
        (90, (12, 0), F16, F16, "wmma", "wmma.mma.sync.aligned.row.col.m16n16k16.f16.f16"),
        (
            90,
            (12, 0),
            Bf16,
            F32,
            "wmma",
            "wmma.mma.sync.aligned.row.col.m16n16k16.f32.bf16.bf16.f32",
        ),
        (90, (12, 0), F32, F32, "wmma", "wmma.mma.sync.aligned.row.col.m16n16k8.f32.tf32.tf32.f32"),
        (90, (12, 0), F16, F16, "wgmma", "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16"),
        (90, (12, 0), Bf16, F32, "wgmma", "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16"),
        (90, (12, 0), F32, F32, "wgmma", "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32"),
        (
            90,
            (12, 0),
            E4m3,
            F32,
            "wgmma",
            "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 sm_90a",
        ),
        (90, (12, 0), E5m2, F16, "wgmma", "wgmma.mma_async.sync.aligned.m64n8k32.f16.e5m2.e5m2"),
        (70, (12, 0), F16, F32, "wmma", "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32"),
        (70, (12, 0), F16, F16, "wmma", "wmma.mma.sync.aligned.row.col.m16n16k16.f16.f16"),
        (89, (12, 8), E4m3, F16, "mma.sync", "m16n8k32"),
        (80, (12, 0), Bf16, F32, "mma.sync", "m16n8k16"),
        (89, (12, 4), E4m3, F32, "mma.sync", "m16n8k32"),
        (100, (12, 8), F16, F32, "mma.sync", "m16n8k16"),
    ];
    let (version, known) = (nvrtc(), nvrtc::architectures().unwrap());
    assert_eq!(known.contains(&70), version < (13, 0));
    assert_eq!(known.contains(&100), version >= (12, 8));
    for (capability, least, format, sum, instruction, wanted) in
        cases.into_iter().filter(|case| known.contains(&case.0))
    {
        let generation = if capability == 89 { "ada" } else { "h100" };
        let options = format!(
            "tensor_core = '{generation}'; accumulate = '{sum}'; output = '{sum}'; \
             instruction = '{instruction}'"
        );
        let compiled = ptx(capability, None, format, &options);
        if version < least {
            assert!(compiled.unwrap_err().is_unsupported, "{options}");
        } else {
            assert_holds(&compiled.unwrap(), wanted, &options);
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn sixteen_bit_arithmetic_compiles_for_every_architecture() {
    nvrtc();
    for capability in nvrtc::architectures().unwrap() {
        for format in [F16, Bf16] {
            ptx(capability, Some(Fma), format, "").unwrap();
        }
        let atomics = ptx(capability, None, F16, "atomics = true; accumulate = 'f16'");
        assert_eq!(atomics.is_ok(), capability >= 70);
    }
}
