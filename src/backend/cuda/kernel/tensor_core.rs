//! Tensor-core instructions, and factors packed as their kernel reads them.

use std::ops::Range;

use rayon::prelude::*;

use crate::backend::cuda::device::{Address, GpuSession, Kernel};
use crate::backend::cuda::library::CudaLibrary;
use crate::backend::cuda::matrices::Matrices;
use crate::backend::cuda::nvrtc;
use crate::error;
use crate::error::Result;
use crate::number::Format::{self, Bf16, F16, F32, Tf32};
use crate::recipe::tensor_core::{CoreUnit, Generation, Instruction};
use crate::tensor::{Product, Tensor, memory};

use super::format_of;
use super::writer::Writer;

/// The bytes along k that every instruction takes from a line of a factor.
const INSTRUCTION_BYTES: usize = 32;
/// The rows of a thread block's tile.
const TILE_ROWS: usize = 64;

fn tile_columns(unit: &CoreUnit) -> usize {
    if unit.instruction() == Instruction::Wmma { 16 } else { 8 }
}

/// Fails unless the loaded NVRTC turns this unit's instruction into the code that is modelled.
pub fn require_compiler(unit: &CoreUnit) -> Result<()> {
    if unit.instruction() != Instruction::MmaSync || unit.factors()[0].bytes() > 1 {
        return Ok(());
    }
    // After Ada the compiler builds fp8 `mma.sync` from f16 instructions. 12.4 loses the
    // accumulator in doing so, and 12.5 and 12.6 add in another order, all without a warning.
    let (least, what) = match (unit.generation(), unit.accumulate()) {
        (_, F16) => ((12, 8), "with an f16 accumulator".into()),
        (Generation::Ada, _) => ((12, 4), "on ada".into()),
        (generation, _) => ((12, 8), format!("on {generation}, to give the right sums,")),
    };
    let (major, minor) = nvrtc::version();
    if (major, minor) >= least {
        return Ok(());
    }
    let error = error!(
        "fp8 `mma.sync` {what} needs NVRTC {}.{} or later, and this is {major}.{minor}",
        least.0, least.1
    );
    let install = CudaLibrary::Nvrtc.install_command(major);
    Err(error
        .help(format!("run `{install}`, or name a newer one in FPAUDIT_CUDA_PATH"))
        .unsupported())
}

/// Defines what `tensor_core.cu` needs.
pub fn define(writer: &mut Writer, unit: &CoreUnit) {
    let ([left, right], sum, instruction) = (unit.factors(), unit.accumulate(), unit.instruction());
    let k = INSTRUCTION_BYTES / left.bytes();
    writer.define(format!("#define TILE_COLUMNS {}", tile_columns(unit)));
    writer.define(format!("#define FACTORS_IN_WORD {}", 4 / left.bytes()));
    writer.define(format!("#define WMMA {}", u8::from(instruction == Instruction::Wmma)));
    writer.define(format!("#define WGMMA {}", u8::from(instruction == Instruction::Wgmma)));

    // How many registers the accumulator and the two factors take.
    let d = tile_columns(unit) * sum.bytes() / 8;
    let (x, y) = match (instruction, left) {
        (Instruction::Wmma, F16) => (8, 8),
        (Instruction::Wmma, _) => (4, 4),
        _ => (4, 2),
    };
    let (sums, lefts, rights) = (vector(0, d), vector(d, x), vector(d + x, y));
    let from_registers = |opcode: String| {
        let text = format!("{opcode} {sums}, {lefts}, {rights}, {sums};");
        ("const unsigned* y", text, registers("r", "y", y))
    };
    let (parameter, text, last_operand) = match instruction {
        Instruction::MmaSync => {
            from_registers(format!("mma.sync.aligned.m16n8k{k}.row.col.{sum}.{left}.{right}.{sum}"))
        }
        Instruction::Wmma => {
            define_transfers(writer, unit, k, d, x);
            let factors = if left == F16 { String::new() } else { format!(".{left}.{right}") };
            from_registers(format!("wmma.mma.sync.aligned.row.col.m16n16k{k}.{sum}{factors}.{sum}"))
        }
        Instruction::Wgmma => {
            // The accumulator is used, neither factor is negated, and b is not transposed.
            let flags = if matches!(left, F16 | Bf16) { "1, 1, 1, 0" } else { "1, 1, 1" };
            let text = format!(
                "wgmma.fence.sync.aligned; \
                 wgmma.mma_async.sync.aligned.m64n8k{k}.{sum}.{left}.{right} {sums}, {lefts}, \
                 %{}, {flags}; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
                d + x
            );
            ("Index y", text, "\"l\"(y) : \"memory\"".into())
        }
        Instruction::Tcgen05 => unreachable!("tcgen05 was refused"),
    };
    writer.define(format!(
        "FUNCTION void multiply_add(unsigned* d, const unsigned* x, {parameter}) {{\n    asm \
         volatile(\"{text}\" : {} : {}, {last_operand});\n}}",
        registers("+r", "d", d),
        registers("r", "x", x),
    ));
}

/// `wmma`'s fragments have no documented layout, so its own instructions load and store them.
fn define_transfers(writer: &mut Writer, unit: &CoreUnit, k: usize, sums: usize, factors: usize) {
    let (factor, sum) = (unit.factors()[0], unit.accumulate());
    let place = "\"l\"(at), \"r\"(stride) : \"memory\"";
    for (name, layout, format, count) in
        [("a", "row", factor, factors), ("b", "col", factor, factors), ("c", "row", sum, sums)]
    {
        writer.define(format!(
            "FUNCTION void load_{name}(unsigned* x, const void* at, unsigned stride) {{\n    asm \
             volatile(\"wmma.load.{name}.sync.aligned.{layout}.m16n16k{k}.{format} {}, \
             [%{count}], %{};\" : {} : {place});\n}}",
            vector(0, count),
            count + 1,
            registers("=r", "x", count),
        ));
    }
    writer.define(format!(
        "FUNCTION void store_d(const unsigned* x, void* at, unsigned stride) {{\n    asm \
         volatile(\"wmma.store.d.sync.aligned.row.m16n16k{k}.{sum} [%{sums}], {}, %{};\" :: {}, \
         {place});\n}}",
        vector(0, sums),
        sums + 1,
        registers("r", "x", sums),
    ));
}

/// `{%first, ...}`.
fn vector(first: usize, count: usize) -> String {
    format!(
        "{{{}}}",
        (first..first + count).map(|at| format!("%{at}")).collect::<Vec<_>>().join(", ")
    )
}

/// The first `count` elements of an array, as operands of inline assembly.
fn registers(constraint: &str, array: &str, count: usize) -> String {
    (0..count).map(|at| format!("\"{constraint}\"({array}[{at}])")).collect::<Vec<_>>().join(", ")
}

/// Where the terms of one part of a sum lie in a packed line, counting in factors.
#[derive(Debug, Clone, PartialEq)]
struct Placement {
    terms: Range<usize>,
    /// The place of the first term.
    first: usize,
    /// The places that the part's instructions read. Those without a term hold zero.
    span: Range<usize>,
}

/// Pads each part to whole instructions. An instruction may be two of the hardware's blocks, and a
/// block of zeros goes in front: behind, it would turn a sum of -0 into +0.
fn place(parts: &[Range<usize>], block: usize, instruction: usize) -> Vec<Placement> {
    let mut end = 0;
    let next = |terms: &Range<usize>| {
        let (start, blocks) = (end, terms.len().next_multiple_of(block));
        end += blocks.next_multiple_of(instruction);
        Placement { terms: terms.clone(), first: end - blocks, span: start..end }
    };
    parts.iter().map(next).collect()
}

/// Both factors, with k along every line, and padded with zeros to whole tiles and instructions.
pub struct PaddedFactors {
    /// The padded rows and columns of each result.
    pub padded: [usize; 2],
    factors: [Vec<u8>; 2],
    /// The bytes from one matrix of each factor to the next.
    batch_strides: [usize; 2],
    placements: Vec<Placement>,
    factor_bytes: usize,
    blocks: usize,
}

impl PaddedFactors {
    /// Packs the factors, whose terms are summed in these parts.
    pub fn new(unit: &CoreUnit, product: &Product, parts: &[Range<usize>]) -> Result<Self> {
        let ((m, k, n), size) = (product.sizes(), unit.factors()[0].bytes());
        let placements = place(parts, unit.step(), INSTRUCTION_BYTES / size);
        let line = placements.last().map_or(0, |last| last.span.end * size);
        let padded = [m.next_multiple_of(TILE_ROWS), n.next_multiple_of(16)];
        let ones = || Tensor::from_values(&[], unit.factors()[1], &[1.0]).broadcast_to(&[1, k]);
        let lines = [product.a.clone(), product.b.as_ref().map_or_else(ones, Tensor::transposed)];
        let (mut factors, mut batch_strides) = ([Vec::new(), Vec::new()], [0; 2]);
        for side in 0..2 {
            // f32 goes in as it is, for the hardware to ignore its low bits.
            let format: Format =
                if unit.factors()[side] == Tf32 { F32 } else { format_of(&lines[side]) };
            let given = Matrices::new(&lines[side], format)?;
            let stored = if given.by_columns {
                given.stored.transposed().to_row_major()
            } else {
                given.stored
            };
            let (count, matrices) =
                ([m, n][side], if given.batch_stride == 0 { 1 } else { product.batches() });
            memory::require(
                matrices as f64 * padded[side] as f64 * line as f64,
                "the packed factors",
            )?;
            let source = stored.contiguous_bytes().expect("just made row-major");
            factors[side] = vec![0; matrices * padded[side] * line];
            factors[side].par_chunks_mut(line.max(1)).enumerate().for_each(|(index, target)| {
                let (matrix, row) = (index / padded[side], index % padded[side]);
                for Placement { terms, first, .. } in placements.iter().filter(|_| row < count) {
                    let (start, bytes) =
                        (((matrix * count + row) * k + terms.start) * size, terms.len() * size);
                    target[first * size..][..bytes].copy_from_slice(&source[start..][..bytes]);
                }
            });
            batch_strides[side] = if matrices == 1 { 0 } else { padded[side] * line };
        }
        let blocks = product.batches() * (padded[0] / TILE_ROWS) * (padded[1] / tile_columns(unit));
        Ok(Self { padded, factors, batch_strides, placements, factor_bytes: size, blocks })
    }

    /// Adds the products of each part to that part's sums.
    ///
    /// # Safety
    /// `kernel` must be this unit's. `sums` must hold padded results for each part, `part_bytes`
    /// apart.
    pub unsafe fn multiply(
        &self,
        session: &mut GpuSession,
        kernel: Kernel,
        sums: Address,
        part_bytes: usize,
    ) -> Result<()> {
        let (a, b) = (session.upload(&self.factors[0])?, session.upload(&self.factors[1])?);
        let word = |place: usize| (place * self.factor_bytes / 4) as u64;
        let words = self.placements.last().map_or(0, |last| word(last.span.end));
        let [rows, columns] = self.padded.map(|size| size as u64);
        let [a_stride, b_stride] = self.batch_strides.map(|bytes| bytes as u64 / 4);
        for (part, Placement { span, .. }) in self.placements.iter().enumerate() {
            let (sums, first, end) =
                (sums + (part * part_bytes) as u64, word(span.start), word(span.end));
            let arguments = [a, b, sums, rows, columns, words, first, end, a_stride, b_stride];
            // SAFETY: the caller's promise, and the factors are padded to whole tiles and
            // instructions.
            unsafe { session.launch(kernel, self.blocks * GpuSession::BLOCK, &arguments) }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::tensor_core::Generation;

    #[test]
    fn a_short_block_is_padded_behind_and_a_missing_block_in_front() {
        let placed = |terms, first, span| Placement { terms, first, span };
        assert_eq!(
            place(&[0..5, 5..21, 21..41], 8, 16),
            [placed(0..5, 8, 0..16), placed(5..21, 16, 16..32), placed(21..41, 40, 32..64)]
        );
    }

    #[test]
    fn both_factors_are_packed_along_k_and_a_shared_one_only_once() {
        let counting = |shape: &[usize]| {
            Tensor::from_stored(shape, F16, (1..=shape.iter().product::<usize>() as u16).collect())
        };
        let product =
            Product::new(counting(&[2, 2, 3]), counting(&[3, 2]).broadcast_to(&[2, 3, 2]));
        let unit = CoreUnit::new(Generation::A100, None, F16, F32).unwrap();
        let packed = PaddedFactors::new(&unit, &product, std::slice::from_ref(&(0..3))).unwrap();
        let filled = |side: usize| {
            let halves =
                packed.factors[side].as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes));
            let places = halves.enumerate().filter(|(_, bits)| *bits != 0);
            places.map(|(at, bits)| (at / 16, at % 16, bits)).collect::<Vec<_>>()
        };
        assert_eq!(filled(1), [(0, 8, 1), (0, 9, 3), (0, 10, 5), (1, 8, 2), (1, 9, 4), (1, 10, 6)]);
        assert_eq!(
            filled(0).into_iter().step_by(3).collect::<Vec<_>>(),
            [(0, 8, 1), (1, 8, 4), (64, 8, 7), (65, 8, 10)]
        );
        assert_eq!(
            (packed.padded, packed.batch_strides, packed.blocks),
            ([64, 16], [64 * 32, 0], 4)
        );
    }
}
