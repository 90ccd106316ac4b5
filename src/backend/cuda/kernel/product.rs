//! A product under a recipe, as kernels.
//!
//! `evaluate` runs the recipe's plan. Where tensor cores or atomics add the terms, they run first,
//! and the plan then reads their sums in place of its terms.

use std::ops::Range;

use crate::backend::BackendRun;
use crate::backend::cuda::device::{Address, Gpu, GpuSession};
use crate::backend::cuda::library::CudaLibrary;
use crate::backend::cuda::matrices::Matrices;
use crate::backend::cuda::nvrtc::KernelSource;
use crate::error;
use crate::error::Result;
use crate::number::Format::{self, F16, F32, F64};
use crate::number::arithmetic::Elementwise::{Add, Cast, Fma, Mul, Sub};
use crate::number::arithmetic::Fpu;
use crate::recipe::order::Running;
use crate::recipe::tensor_core::Instruction;
use crate::recipe::{Order, Plan, PlanStep, Recipe, ResolvedRecipe};
use crate::tensor::{Product, Tensor, memory};

use super::tensor_core::{self, PaddedFactors};
use super::writer::Writer;
use super::{format_of, method};

/// The kernel's names for steps, in the order of their codes.
const CODES: [&str; 13] = [
    "Zero", "Addend", "Add", "Combine", "Store", "Drop", "KahanAdd", "Summed", "Plain", "Unfused",
    "Kahan", "Fused", "Wide",
];

/// A step as the kernel reads it: its code, its number of terms, and the size of their groups.
fn encode(step: PlanStep, is_summed: bool) -> [u32; 3] {
    let (name, count, group) = match step {
        PlanStep::Zero => ("Zero", 0, 0),
        PlanStep::Addend => ("Addend", 0, 0),
        PlanStep::Add => ("Add", 0, 0),
        PlanStep::Combine => ("Combine", 0, 0),
        PlanStep::Store => ("Store", 0, 0),
        PlanStep::Drop => ("Drop", 0, 0),
        PlanStep::KahanAdd => ("KahanAdd", 0, 0),
        PlanStep::Terms { .. } if is_summed => ("Summed", 0, 0),
        PlanStep::Terms { count, running: Running::Plain } => ("Plain", count, 0),
        PlanStep::Terms { count, running: Running::Unfused } => ("Unfused", count, 0),
        PlanStep::Terms { count, running: Running::Kahan } => ("Kahan", count, 0),
        PlanStep::Terms { count, running: Running::Fused(group) } => ("Fused", count, group),
        PlanStep::Terms { count, running: Running::Wide(group) } => ("Wide", count, group),
    };
    [
        CODES.iter().position(|code| *code == name).expect("every step is listed") as u32,
        count,
        group.into(),
    ]
}

/// The terms of each running sum, in a plan whose running sums take consecutive terms.
fn parts(plan: &Plan) -> Vec<Range<usize>> {
    let mut taken = 0;
    let part = |step: &PlanStep| {
        let PlanStep::Terms { count, .. } = *step else { return None };
        let first = plan.term(taken);
        taken += count as usize;
        Some(first..first + count as usize)
    };
    plan.steps.iter().filter_map(part).collect()
}

/// The program for one settled recipe.
pub fn source(
    writer: &mut Writer,
    product: &Product,
    settled: &ResolvedRecipe,
    depth: usize,
    atomics: bool,
) -> Result<KernelSource> {
    let (unit, sum) = (settled.unit, settled.unit.format());
    let outer = settled.combining.0.last().map_or(sum, |step| step.unit.format());
    // A missing factor is 1 and a missing addend 0, which every format holds.
    let (b, c) =
        (product.b.as_ref().map_or(sum, format_of), product.addend().map_or(outer, format_of));
    // Tensor cores get their factors packed and prepared, and never use the scalar ones.
    let [a, b] = match settled.tensor_core {
        Some(_) => [sum; 2].map(|format| (Default::default(), format)),
        None => [
            (settled.preparing[0].clone(), format_of(&product.a)),
            (settled.preparing[1].clone(), b),
        ],
    };
    let a = writer.stage("prepare_a", &a.0, [a.1, F32])?;
    let b = writer.stage("prepare_b", &b.0, [b.1, F32])?;
    writer.stage("start", &settled.starting.clone().unwrap_or_default(), [c, F32])?;
    writer.stage("store", &settled.storing, [sum, F32])?;
    writer.stage("combine", &settled.combining, [outer; 2])?;
    writer.stage("finish", &settled.finishing, [outer, c])?;
    writer.operation("multiply", unit, Mul, &[a, b])?;
    writer.operation("fuse", unit, Fma, &[a, b, sum])?;
    writer.operation("add", unit, Add, &[sum; 2])?;
    writer.operation("subtract", unit, Sub, &[sum; 2])?;
    if settled.order.widens() {
        writer.function("fuse_widely", &[a, b, F64], |writer, x| {
            let operands = [writer.read(unit, &x[0]), writer.read(unit, &x[1]), x[2].clone()];
            writer.apply(Fpu::nearest(F64), Fma, &operands)
        })?;
        writer.operation("add_widely", Fpu::nearest(F64), Add, &[sum, F64])?;
        writer.operation("round_wide", Fpu::new(unit.rounder()), Cast, &[F64])?;
    }
    define_sums(writer, sum, atomics)?;
    writer.define(format!("enum {{ {} }};", CODES.join(", ")));
    // Rounded up so that most plans share one program.
    writer.define(format!("#define DEPTH {}", depth.max(16).next_power_of_two()));
    let switches = [
        ("HAS_B", product.b.is_some()),
        ("FMA", settled.fma),
        ("WIDENS", settled.order.widens()),
        ("ATOMICS", atomics),
    ];
    for (name, is_on) in switches {
        writer.define(format!("#define {name} {}", u8::from(is_on)));
    }
    let Some(core) = &settled.tensor_core else {
        return Ok(writer.finish(&[include_str!("product.cu")], false));
    };
    tensor_core::require_compiler(core)?;
    tensor_core::define(writer, core);
    let kernels = [include_str!("product.cu"), include_str!("tensor_core.cu")];
    Ok(writer.finish(&kernels, core.instruction() == Instruction::Wgmma))
}

/// How sums in memory are stored. Only f64, f32 and f16 sums ever are.
fn define_sums(writer: &mut Writer, format: Format, atomics: bool) -> Result<()> {
    let (stored, constraint, bits, value, opcode, oldest) = match format {
        F64 => ("double", 'd', "", "", "red.add.f64", 60),
        F16 => ("unsigned short", 'h', "f16_bits", "f16_value", "red.add.noftz.f16", 70),
        _ => ("float", 'f', "", "", "red.add.f32", 20),
    };
    writer.define(format!("typedef {stored} Sum;"));
    writer.define(format!("FUNCTION Sum sum_bits(Real x) {{ return {bits}(x); }}"));
    writer.define(format!("FUNCTION Real sum_value(Sum x) {{ return {value}(x); }}"));
    if atomics && writer.capability() < oldest {
        let error = error!("atomic addition in {format} needs a GPU of sm_{oldest} or later");
        return Err(error.help("set `accumulate = \"f32\"`").unsupported());
    }
    if atomics {
        writer.define(format!(
            "FUNCTION void add_to_memory(Sum* at, Sum x) {{\n    asm volatile(\"{opcode} [%0], \
             %1;\" :: \"l\"(at), \"{constraint}\"(x) : \"memory\");\n}}"
        ));
    }
    Ok(())
}

/// What adds the terms.
enum KernelAdder {
    Plan,
    TensorCore(PaddedFactors),
    /// The number of parts, and where each starts unless each is one term.
    Atomics(usize, Option<Vec<u32>>),
}

impl KernelAdder {
    /// The adder, and the plan that `evaluate` then runs.
    fn new(product: &Product, settled: &ResolvedRecipe, atomics: bool) -> Result<(Self, Plan)> {
        let k = product.sizes().1;
        let plan = settled.plan(k)?;
        if let Some(unit) = &settled.tensor_core {
            return Ok((
                Self::TensorCore(PaddedFactors::new(
                    unit,
                    &settled.factors(product),
                    &parts(&plan),
                )?),
                plan,
            ));
        }
        if !atomics {
            return Ok((Self::Plan, plan));
        }
        if settled.marks_parts || ![F64, F32, F16].contains(&settled.unit.format()) {
            let error = error!(
                "atomic addition is in f64, f32 or f16, with no arithmetic of its own for the \
                 parts"
            );
            return Err(error
                .help("set `accumulate`, and remove `partials`, `combine_in` and `epilogue`")
                .at("atomics"));
        }
        let starts = || {
            parts(&plan)
                .iter()
                .map(|part| part.start)
                .chain([k])
                .map(|at| at as u32)
                .collect::<Vec<_>>()
        };
        let starts = (settled.order != Order::SEQUENTIAL).then(starts);
        let count = starts.as_ref().map_or(k, |starts| starts.len() - 1);
        let steps = vec![PlanStep::Zero, PlanStep::Terms { count: 1, running: Running::Plain }];
        Ok((Self::Atomics(count, starts), Plan { permutation: None, steps, depth: 1 }))
    }
}

/// The work for one region of the result.
struct RegionPass {
    source: KernelSource,
    adder: KernelAdder,
    plan: Plan,
    /// The format of the sums in memory.
    sums: Format,
    /// Whether those sums start from the addend.
    begins: bool,
}

impl RegionPass {
    /// # Safety
    /// `operands` must describe the uploaded operands of `product`, as the kernel's three `Matrix`
    /// values. `out` must hold its result, and `regions` be null or a byte for each element of a
    /// matrix.
    unsafe fn run(
        &self,
        session: &mut GpuSession,
        product: &Product,
        operands: &[u64],
        out: Address,
        [regions, region]: [u64; 2],
    ) -> Result<()> {
        let ((m, _, n), count) = (product.sizes(), product.shape().iter().product::<usize>());
        let (parts, [rows, columns]) = match &self.adder {
            KernelAdder::Plan => (0, [m, n]),
            KernelAdder::TensorCore(packed) => (parts(&self.plan).len().max(1), packed.padded),
            KernelAdder::Atomics(..) => (1, [m, n]),
        };
        let part_stride = product.batches() * rows * columns;
        let sums = session.zeros(parts * part_stride * self.sums.bytes())?;
        let sizes =
            [count, m, n, sums as usize, part_stride, rows, columns].map(|size| size as u64);
        let described = session.upload(&[operands, &sizes].concat())?;
        let steps: Vec<_> = self.plan.steps.iter().map(|&step| encode(step, parts > 0)).collect();
        let (steps, step_count) = (session.upload(&steps)?, steps.len() as u64);
        let permutation =
            self.plan.permutation.as_ref().map_or(Ok(0), |terms| session.upload(terms))?;
        let kernel = |session: &mut GpuSession, name| session.kernel(&self.source, name);
        // SAFETY: the caller's promise; `described` is the kernels' `Product`, and the plan and the
        // parts name only terms below k.
        unsafe {
            if self.begins {
                let begin = kernel(session, "begin")?;
                session.launch(begin, count, &[described])?;
            }
            match &self.adder {
                KernelAdder::Plan => {}
                KernelAdder::TensorCore(packed) => {
                    let multiply = kernel(session, "tensor_core")?;
                    packed.multiply(session, multiply, sums, part_stride * self.sums.bytes())?;
                }
                KernelAdder::Atomics(parts, starts) => {
                    let starts = starts.as_ref().map_or(Ok(0), |starts| session.upload(starts))?;
                    let add = kernel(session, "add_atomically")?;
                    session.launch(
                        add,
                        count.saturating_mul(*parts),
                        &[described, starts, *parts as u64],
                    )?;
                }
            }
            let evaluate = kernel(session, "evaluate")?;
            session.launch(
                evaluate,
                count,
                &[described, out, steps, step_count, permutation, regions, region],
            )
        }
    }
}

/// The result, in the format that carried it.
pub fn run(
    writer: impl Fn() -> Writer,
    product: &Product,
    recipe: &Recipe,
    declared: Format,
    atomics: bool,
) -> Result<(Tensor, BackendRun)> {
    let (shape, (m, _, n)) = (product.shape(), product.sizes());
    memory::require(
        shape.iter().map(|&length| length as f64).product::<f64>() * 16.0,
        "the GPU's result",
    )?;
    let (mut passes, mut writers) = (Vec::new(), Vec::new());
    let settled = recipe.settle_regions(product, declared)?;
    for settled in &settled {
        let ((adder, plan), mut writer) = (KernelAdder::new(product, settled, atomics)?, writer());
        let source = source(&mut writer, product, settled, plan.depth, atomics)?;
        let begins = !matches!(adder, KernelAdder::Plan)
            && settled.starting.is_some()
            && !settled.marks_parts;
        passes.push(RegionPass { source, adder, plan, sums: settled.unit.format(), begins });
        writers.push(writer);
    }
    // Regions differ only in order and FMA, so their programs share one carrier.
    let real = writers[0].real();
    let region_of = |at| recipe.region_of(at / n, at % n).map_or(0, |region| region as u8 + 1);
    let regions: Option<Vec<u8>> = (passes.len() > 1).then(|| (0..m * n).map(region_of).collect());
    let core = settled[0].tensor_core;
    let factors =
        [Some(&product.a), product.b.as_ref()].map(|factor| factor.filter(|_| core.is_none()));
    let operands = factors
        .into_iter()
        .chain([product.addend()])
        .map(|x| x.map(|x| Matrices::new(x, real)).transpose());
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let adder = core.map(|unit| unit.instruction().name()).or(atomics.then_some("atomic addition"));
    let writer = writers.iter().max_by_key(|writer| writer.in_software()).expect("there is a pass");
    Gpu::run(CudaLibrary::Nvrtc, &method(writer, adder), |session| {
        let mut described = Vec::new();
        for operand in &operands {
            described.push(operand.as_ref().map_or(Ok(0), |x| session.upload_tensor(&x.stored))?);
            described.extend(
                operand.as_ref().map_or([0; 3], Matrices::strides).map(|stride| stride as u64),
            );
        }
        let out = session.zeros(shape.iter().product::<usize>() * real.bytes())?;
        let regions = regions.as_ref().map_or(Ok(0), |regions| session.upload(regions))?;
        for (pass, region) in passes.iter().zip(0..) {
            // SAFETY: the buffers were made just above, for this product.
            unsafe { pass.run(session, product, &described, out, [regions, region]) }?;
        }
        session.download(out, &shape, real)
    })
}
