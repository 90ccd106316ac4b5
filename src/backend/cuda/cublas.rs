//! The `cublas` backend: NVIDIA's dense matrix product.

use std::ffi::c_void;

use cudarc::cublas::result::{self, CublasError};
use cudarc::cublas::sys::{self, cublasComputeType_t as Compute, cublasOperation_t as Operation};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::backend::{
    Backend, BackendKind, BackendRun, Job, Layouts, require_format, require_operation,
};
use crate::error;
use crate::error::{Context, Error, Result};
use crate::number::Format::{self, Bf16, F16, F32, F64, Tf32};
use crate::number::Rounding;
use crate::op::{Form, Op};
use crate::recipe::{InputRounding, Recipe};
use crate::tensor::Product;

use super::device::{Address, Gpu, GpuSession};
use super::library::CudaLibrary;
use super::matrices::{Matrices, initial_result, narrow_size, scales};

pub const KIND: BackendKind =
    BackendKind::new::<Cublas>("cublas", || Gpu::describe(CudaLibrary::Cublas));

/// What cuBLAS is allowed to do for speed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Math {
    /// Tensor cores wherever they keep the formats' precision.
    #[default]
    Default,
    /// f32 factors may be rounded to tf32.
    Tf32,
    /// Standard arithmetic throughout, with no tensor cores.
    Pedantic,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cublas {
    /// What cuBLAS is allowed to do for speed
    #[serde(default)]
    math: Math,
    /// The compute type: f32 by default (f64 for f64), or f16 for f16
    accumulate: Option<Format>,
    /// The result's format: the factors' by default, or f32 for f16 and bf16
    output: Option<Format>,
    /// Whether the parts of a split sum may be added in the result's format; true, as in cuBLAS
    reduced_precision_reduction: Option<bool>,
}

/// The formats of the factors in memory, of the computation, and of the result.
#[derive(Clone, Copy)]
struct Formats {
    stored: Format,
    accumulate: Format,
    output: Format,
}

impl Cublas {
    fn formats(&self, declared: Format) -> Formats {
        let stored = if declared == Tf32 { F32 } else { declared };
        let accumulate = self.accumulate.unwrap_or(declared.accumulator());
        Formats { stored, accumulate, output: self.output.unwrap_or(stored) }
    }

    fn compute_type(&self, declared: Format) -> Result<Compute> {
        let Formats { stored, accumulate, output } = self.formats(declared);
        let [ordinary, pedantic] = match (stored, accumulate, output) {
            (F64, F64, F64) => [Compute::CUBLAS_COMPUTE_64F, Compute::CUBLAS_COMPUTE_64F_PEDANTIC],
            (F16, F16, F16) => [Compute::CUBLAS_COMPUTE_16F, Compute::CUBLAS_COMPUTE_16F_PEDANTIC],
            (F32 | F16 | Bf16, F32, _) if output == stored || output == F32 => {
                [Compute::CUBLAS_COMPUTE_32F, Compute::CUBLAS_COMPUTE_32F_PEDANTIC]
            }
            _ => {
                let key =
                    if accumulate == declared.accumulator() { "output" } else { "accumulate" };
                let error = error!(
                    "cuBLAS cannot add {declared} products in {accumulate} and give {output}"
                );
                return Err(error
                    .help("f16 and bf16 may have an f32 `output`, or f16 may `accumulate` in f16")
                    .at(key));
            }
        };
        match self.math {
            Math::Pedantic => Ok(pedantic),
            Math::Default if declared != Tf32 => Ok(ordinary),
            _ if stored == F32 => Ok(Compute::CUBLAS_COMPUTE_32F_FAST_TF32),
            _ => Err(error!("TF32 applies to f32 factors, not to {declared}")
                .help("remove `math`, or set `dtype = \"f32\"`")
                .at("math")),
        }
    }

    fn reduces_in_output(&self) -> bool {
        self.reduced_precision_reduction.unwrap_or(true)
    }

    fn handle(&self, session: &mut GpuSession) -> Result<sys::cublasHandle_t> {
        // cudarc's enumeration cannot hold a mode together with a flag.
        type SetMathMode = unsafe extern "C" fn(sys::cublasHandle_t, u32) -> sys::cublasStatus_t;
        use sys::cublasMath_t::*;
        let mode =
            if self.math == Math::Pedantic { CUBLAS_PEDANTIC_MATH } else { CUBLAS_DEFAULT_MATH };
        let flag = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION as u32;
        let mode = mode as u32 | if self.reduces_in_output() { 0 } else { flag };
        let handle = session.handle(|| result::create_handle().map_err(failure))?;
        // SAFETY: the function has this type, and the handle is live.
        unsafe {
            let set = sys::culib().get::<SetMathMode>(b"cublasSetMathMode").about("cuBLAS")?;
            set(handle, mode).result().map_err(failure)?;
        }
        Ok(handle)
    }
}

impl Backend for Cublas {
    fn check(&self, op: &Op, declared: Format, layouts: &Layouts) -> Result<()> {
        require_operation("cublas", op, &["matmul"])?;
        require_format("cublas", declared, &[F64, F32, Tf32, F16, Bf16])?;
        layouts.require("cublas", op, |layout| !layout.is_sparse())?;
        self.compute_type(declared).map(drop)
    }

    fn available(&self) -> Result<()> {
        Gpu::with(CudaLibrary::Cublas).map(drop)
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        let Form::Product(product) = job.op.form(job.inputs) else {
            unreachable!("the operation was checked")
        };
        let (formats, compute) = (self.formats(job.declared), self.compute_type(job.declared)?);
        let gemm = ColumnMajorGemm::new(&product, formats.stored)?;
        let initial = initial_result(&product, formats.output)?;
        let shape = job.op.outputs(job.inputs)?.remove(0).shape;
        let bytes = shape.iter().product::<usize>() * formats.output.bytes();
        let (result, run) = Gpu::run(CudaLibrary::Cublas, "cuBLAS", |session| {
            let handle = self.handle(session)?;
            let first = session.upload_tensor(&gemm.first.stored)?;
            let second = session.upload_tensor(&gemm.second.stored)?;
            let result = match &initial {
                Some(addend) => session.upload_tensor(addend)?,
                None => session.zeros(bytes)?,
            };
            let scales = scales(&product, formats.accumulate);
            // SAFETY: the buffers are those that `gemm` describes, in these formats.
            let call =
                || unsafe { gemm.call(handle, [first, second, result], scales, formats, compute) };
            if bytes > 0 {
                session.compute_warm(result, bytes, call)?;
            }
            session.download(result, &shape, formats.output)
        })?;
        Ok(BackendRun { outputs: vec![result], ..run })
    }

    fn standard(&self, declared: Format) -> Recipe {
        let Formats { accumulate, output, .. } = self.formats(declared);
        Recipe {
            accumulate: Some(accumulate),
            output: Some(output),
            partials: (self.reduces_in_output() && output != accumulate).then_some(output),
            round_inputs: (self.math == Math::Tf32)
                .then_some(InputRounding { format: Tf32, direction: Rounding::NearestEven }),
            ..Recipe::default()
        }
    }
}

/// A row-major product in cuBLAS's column-major terms. Memory that holds X by rows holds the
/// transpose of X by columns, so the call asks for transposed(b) @ transposed(a).
struct ColumnMajorGemm {
    first: Matrices,
    second: Matrices,
    /// cuBLAS's m, n and k, and the number of products.
    sizes: [i32; 4],
    leading: [i32; 2],
}

impl ColumnMajorGemm {
    fn new(product: &Product, format: Format) -> Result<Self> {
        let (m, k, n) = product.sizes();
        let sizes =
            [narrow_size(n)?, narrow_size(m)?, narrow_size(k)?, narrow_size(product.batches())?];
        let first = Matrices::new(product.b.as_ref().expect("matmul has two factors"), format)?;
        let second = Matrices::new(&product.a, format)?;
        let leading = [narrow_size(first.leading)?, narrow_size(second.leading)?];
        Ok(Self { first, second, sizes, leading })
    }

    fn operations(&self) -> [Operation; 2] {
        [&self.first, &self.second]
            .map(|x| if x.by_columns { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N })
    }

    /// # Safety
    /// The addresses must hold `first`, `second` and a whole result, in these formats.
    #[rustfmt::skip]
    unsafe fn call(
        &self,
        handle: sys::cublasHandle_t,
        addresses: [Address; 3],
        scales: [u64; 2],
        Formats { stored, output, .. }: Formats,
        compute: Compute,
    ) -> Result<()> {
        let ([m, n, k, batches], [lda, ldb]) = (self.sizes, self.leading);
        let [op_a, op_b] = self.operations();
        let [a, b, c] = addresses.map(|address| address as *mut c_void);
        let [alpha, beta] = scales.each_ref().map(|scale| std::ptr::from_ref(scale).cast());
        let [factors, output] = [stored, output].map(|format| data_type!(sys, format));
        let algorithm = sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT;
        // SAFETY: the caller's promise; the scales outlive the call, which reads them at once.
        unsafe {
            if batches == 1 {
                result::gemm_ex(
                    handle, op_a, op_b, m, n, k, alpha, a, factors, lda, b, factors, ldb,
                    beta, c, output, m, compute, algorithm,
                )
            } else {
                result::gemm_strided_batched_ex(
                    handle, op_a, op_b, m, n, k, alpha,
                    a, factors, lda, self.first.batch_stride as i64,
                    b, factors, ldb, self.second.batch_stride as i64,
                    beta, c, output, m, i64::from(m) * i64::from(n), batches, compute, algorithm,
                )
            }
        }.map_err(failure)
    }
}

fn failure(cause: CublasError) -> Error {
    use sys::cublasStatus_t::{CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_NOT_SUPPORTED};
    match cause.0 {
        CUBLAS_STATUS_NOT_SUPPORTED | CUBLAS_STATUS_ARCH_MISMATCH => {
            error!("cuBLAS does not support these formats on this GPU ({:?})", cause.0)
                .help("try another `dtype`, `output` or `math`; bf16 needs sm_80")
                .unsupported()
        }
        status => error!("cuBLAS failed with {status:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Tensor;

    /// Element (row, column) of op(X) in one matrix of a batch, as the cuBLAS manual defines it.
    fn element(
        gemm: &ColumnMajorGemm,
        side: usize,
        batch: usize,
        row: usize,
        column: usize,
    ) -> f64 {
        let (x, leading) = ([&gemm.first, &gemm.second][side], gemm.leading[side] as usize);
        let is_transposed = gemm.operations()[side] == Operation::CUBLAS_OP_T;
        let (row, column) = if is_transposed { (column, row) } else { (row, column) };
        assert!(row < leading);
        x.stored.get(batch * x.batch_stride + row + column * leading)
    }

    #[test]
    fn the_column_major_call_gives_the_row_major_product_in_every_layout() {
        let layouts = |rows: usize, columns: usize| {
            let values: Vec<f64> =
                (0..2 * rows * columns).map(|at| (at * at % 23) as f64).collect();
            let by_rows = Tensor::from_values(&[2, rows, columns], F32, &values);
            let by_columns = by_rows.transposed().to_row_major().transposed();
            let shared = by_columns.matrix(1).broadcast_to(&[2, rows, columns]);
            [by_rows.to_sparse(), by_rows, by_columns, shared]
        };
        for (m, k, n) in [(3, 4, 5), (1, 4, 2), (3, 1, 2), (2, 3, 1)] {
            for (a, b) in layouts(m, k).iter().flat_map(|a| layouts(k, n).map(|b| (a, b))) {
                let gemm = ColumnMajorGemm::new(&Product::new(a.clone(), b.clone()), F32).unwrap();
                assert_eq!(gemm.sizes, [n, m, k, 2].map(|size| size as i32));
                for index in 0..2 * m * n {
                    let (batch, i, j) = (index / (m * n), index / n % m, index % n);
                    let asked = |t| element(&gemm, 0, batch, j, t) * element(&gemm, 1, batch, t, i);
                    let wanted =
                        |t| a.get((batch * m + i) * k + t) * b.get((batch * k + t) * n + j);
                    assert!((0..k).all(|t| asked(t) == wanted(t)));
                }
            }
        }
    }
}
