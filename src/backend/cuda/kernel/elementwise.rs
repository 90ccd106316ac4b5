//! An elementwise operation under a recipe, as a kernel.

use crate::backend::BackendRun;
use crate::backend::cuda::device::Gpu;
use crate::backend::cuda::library::CudaLibrary;
use crate::backend::cuda::nvrtc::KernelSource;
use crate::error::Result;
use crate::number::Format;
use crate::number::arithmetic::Elementwise::{self, Add, Cast, Fma, Mul};
use crate::number::arithmetic::Fpu;
use crate::recipe::Recipe;
use crate::tensor::{Tensor, memory};

use super::writer::Writer;
use super::{format_of, method};

/// The program for operands in these formats. `recipe.output` is set.
pub fn source(
    writer: &mut Writer,
    kind: Elementwise,
    formats: &[Format],
    recipe: &Recipe,
) -> Result<KernelSource> {
    let output = recipe.output.expect("the output's format was settled");
    let unit = recipe.elementwise_unit(formats[0], output);
    let formats = [0, 1, 2].map(|at| *formats.get(at).unwrap_or(&formats[0]));
    formats.into_iter().chain([output]).for_each(|format| writer.carry(format));
    writer.function("evaluate", &formats, |writer, mut operands| {
        if let Some(rounding) = recipe.round_inputs {
            for operand in &mut operands[..kind.arity()] {
                *operand = writer.apply(
                    Fpu::new(rounding.rounder()),
                    Cast,
                    std::slice::from_ref(operand),
                )?;
            }
        }
        let result = if kind == Fma && recipe.fma == Some(false) {
            operands[1] = writer.apply(unit, Mul, &operands)?;
            writer.apply(unit, Add, &operands[1..])?
        } else {
            writer.apply(unit, kind, &operands)?
        };
        writer.apply(recipe.conversion(output), Cast, &[result])
    })?;
    Ok(writer.finish(&[include_str!("elementwise.cu")], false))
}

/// The result, in the format that carried it.
pub fn run(
    mut writer: Writer,
    kind: Elementwise,
    operands: &[Tensor],
    recipe: &Recipe,
) -> Result<(Tensor, BackendRun)> {
    let source =
        source(&mut writer, kind, &operands.iter().map(format_of).collect::<Vec<_>>(), recipe)?;
    let (real, shape, count) = (writer.real(), operands[0].shape(), operands[0].len());
    memory::require(
        count as f64 * (real.bytes() * (operands.len() + 2)) as f64,
        "the GPU's operands",
    )?;
    let operands: Vec<_> =
        operands.iter().map(|operand| operand.to_format(real).to_row_major()).collect();
    Gpu::run(CudaLibrary::Nvrtc, &method(&writer, None), |session| {
        let kernel = session.kernel(&source, "elementwise")?;
        let uploaded = operands
            .iter()
            .map(|operand| session.upload_tensor(operand))
            .collect::<Result<Vec<_>>>()?;
        let [a, b, c] = [0, 1, 2].map(|at| *uploaded.get(at).unwrap_or(&uploaded[0]));
        let out = session.zeros(count * real.bytes())?;
        // SAFETY: each of the four buffers has `count` values.
        unsafe { session.launch(kernel, count, &[a, b, c, out, count as u64]) }?;
        session.download(out, shape, real)
    })
}
