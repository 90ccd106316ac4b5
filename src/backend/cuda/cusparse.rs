//! The `cusparse` backend: NVIDIA's product of a sparse matrix and a dense matrix or vector.

use std::ffi::c_void;
use std::ptr::{from_ref, null_mut};

use cudarc::cusparse::{result, sys};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::backend::{
    Backend, BackendKind, BackendRun, Job, Layout, Layouts, require_format, require_operation,
};
use crate::error;
use crate::error::{Error, Result};
use crate::number::Format::{self, Bf16, F16, F32, F64};
use crate::op::{Form, Op};
use crate::recipe::Recipe;
use crate::tensor::{Product, Tensor};

use super::device::{Address, Gpu, GpuSession};
use super::library::CudaLibrary;
use super::matrices::{Matrices, initial_result, narrow_size, scales};

pub const KIND: BackendKind =
    BackendKind::new::<Cusparse>("cusparse", || Gpu::describe(CudaLibrary::Cusparse));

/// cuSPARSE's names for its algorithms.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum SparseAlgorithm {
    #[default]
    Default,
    CsrAlg1,
    CsrAlg2,
    CsrAlg3,
    CooAlg1,
    CooAlg2,
    CooAlg3,
    CooAlg4,
}

impl SparseAlgorithm {
    fn is_coo(self) -> bool {
        matches!(self, Self::CooAlg1 | Self::CooAlg2 | Self::CooAlg3 | Self::CooAlg4)
    }

    fn for_matrix(self) -> sys::cusparseSpMMAlg_t {
        use sys::cusparseSpMMAlg_t::*;
        match self {
            Self::Default => CUSPARSE_SPMM_ALG_DEFAULT,
            Self::CsrAlg1 => CUSPARSE_SPMM_CSR_ALG1,
            Self::CsrAlg2 => CUSPARSE_SPMM_CSR_ALG2,
            Self::CsrAlg3 => CUSPARSE_SPMM_CSR_ALG3,
            Self::CooAlg1 => CUSPARSE_SPMM_COO_ALG1,
            Self::CooAlg2 => CUSPARSE_SPMM_COO_ALG2,
            Self::CooAlg3 => CUSPARSE_SPMM_COO_ALG3,
            Self::CooAlg4 => CUSPARSE_SPMM_COO_ALG4,
        }
    }

    fn for_vector(self) -> Option<sys::cusparseSpMVAlg_t> {
        use sys::cusparseSpMVAlg_t::*;
        match self {
            Self::Default => Some(CUSPARSE_SPMV_ALG_DEFAULT),
            Self::CsrAlg1 => Some(CUSPARSE_SPMV_CSR_ALG1),
            Self::CsrAlg2 => Some(CUSPARSE_SPMV_CSR_ALG2),
            Self::CooAlg1 => Some(CUSPARSE_SPMV_COO_ALG1),
            Self::CooAlg2 => Some(CUSPARSE_SPMV_COO_ALG2),
            Self::CsrAlg3 | Self::CooAlg3 | Self::CooAlg4 => None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cusparse {
    /// The algorithm of SpMM, or of SpMV where the dense factor is a vector
    #[serde(default)]
    algorithm: SparseAlgorithm,
    /// The result's format: the factors' by default, or f32 for f16 and bf16
    output: Option<Format>,
}

impl Backend for Cusparse {
    fn check(&self, op: &Op, declared: Format, layouts: &Layouts) -> Result<()> {
        require_operation("cusparse", op, &["matmul"])?;
        require_format("cusparse", declared, &[F64, F32, F16, Bf16])?;
        if let Some(output) =
            self.output.filter(|x| ![declared, declared.accumulator()].contains(x))
        {
            let error = error!("cuSPARSE cannot give {output} from {declared} factors");
            return Err(error
                .help("only f16 and bf16 may have another `output`, f32")
                .at("output"));
        }
        let asked = ["a", "b"].map(|name| layouts.of(name));
        if matches!(asked, [Some(a), Some(b)] if a.is_sparse() == b.is_sparse()) {
            let error = error!("the cusparse backend multiplies one sparse factor and one dense");
            return Err(error
                .help("name the sparse one, as in `layout = { a = \"csr\" }`")
                .at("layout"));
        }
        let suits = |layout: &Layout| self.algorithm.is_coo() == (*layout == Layout::Coo);
        let sparse = asked.into_iter().flatten().find(|layout| layout.is_sparse());
        if self.algorithm != SparseAlgorithm::Default && !sparse.as_ref().is_none_or(suits) {
            let error = error!("the algorithm is for another sparse layout");
            return Err(error
                .help("use coo-alg* with coo, and csr-alg* with csr or csc")
                .at("algorithm"));
        }
        let is_csc =
            |side: &&str| layouts.of(side).is_some_and(|x| in_call(side, x) == Layout::Csc);
        if self.algorithm == SparseAlgorithm::CsrAlg3
            && let Some(side) = ["a", "b"].into_iter().find(is_csc)
        {
            let error = error!("csr-alg3 takes only a csr left factor or a csc right one");
            return Err(error.help(format!("use {}", as_csr(side))).at("algorithm"));
        }
        Ok(())
    }

    fn available(&self) -> Result<()> {
        Gpu::with(CudaLibrary::Cusparse).map(drop)
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        let Form::Product(product) = job.op.form(job.inputs) else {
            unreachable!("the operation was checked")
        };
        let (side, asked) = sparse_side(job);
        let product = if side == "a" { product } else { transposed(&product) };
        let usual = if self.algorithm.is_coo() { Layout::Coo } else { Layout::Csr };
        let layout = asked.map_or(usual, |asked| in_call(side, asked));
        let (m, k, n) = product.sizes();
        let vector = self.algorithm.for_vector().filter(|_| n == 1);
        let dense =
            Matrices::new(product.b.as_ref().expect("matmul has two factors"), job.declared)?;
        let output = self.output.unwrap_or(job.declared);
        // The result lies as the dense factor does, which every version of the library accepts.
        let turn = |tensor: Tensor| if dense.by_columns { tensor.transposed() } else { tensor };
        let initial = initial_result(&product, output)?.map(|c| turn(c).to_row_major());
        let sparse = (0..product.batches())
            .map(|at| Sparse::new(&product.a.matrix(at), layout, job.declared));
        let sparse: Vec<Sparse> = sparse.collect::<Result<_>>()?;
        let call = SparseCall {
            sizes: [m, k, n],
            by_columns: dense.by_columns,
            formats: [job.declared, output],
            scales: scales(&product, job.declared.accumulator()),
            algorithms: (self.algorithm.for_matrix(), vector),
        };
        let routine = if vector.is_some() { "SpMV" } else { "SpMM" };
        let mut stored = match &initial {
            Some(addend) => addend.read_bytes(0, addend.len()).into_owned(),
            None => vec![0; sparse.len() * m * n * output.bytes()],
        };
        let method = format!("cuSPARSE {routine}, {side} sparse");
        let ((), run) = Gpu::run(CudaLibrary::Cusparse, &method, |session| {
            call.multiply_each(session, &sparse, &dense, &mut stored, initial.is_some())
        })
        .map_err(|error| {
            if !error.is_unsupported {
                return error;
            }
            // Its 16-bit SpMM is csr-alg3 or coo-alg2, and neither takes CSC.
            let help = match (layout, job.declared.bytes()) {
                (Layout::Csc, 2) => format!("use {}, or coo", as_csr(side)),
                (_, 2) => "try `dtype = \"f32\"`, or another release of cuSPARSE".into(),
                _ => "try another `algorithm` or `layout`".into(),
            };
            error.about(format!("{routine} of {} into {output}", job.declared)).help(help)
        })?;
        let lines = if dense.by_columns { [n, m] } else { [m, n] };
        let result = Tensor::from_stored(&[sparse.len(), lines[0], lines[1]], output, stored);
        let result = if side == "a" { turn(result) } else { turn(result).transposed() };
        let shape = job.op.outputs(job.inputs)?.remove(0).shape;
        Ok(BackendRun { outputs: vec![result.to_row_major().reshaped(&shape)], ..run })
    }

    fn standard(&self, declared: Format) -> Recipe {
        // Its threads meet by adding into the result.
        let partials =
            Some(self.output.unwrap_or(declared)).filter(|x| *x != declared.accumulator());
        Recipe { output: self.output, partials, ..Recipe::default() }
    }

    fn deterministic(&self) -> bool {
        self.algorithm == SparseAlgorithm::CooAlg2
    }
}

/// The factor that is sparse, and the layout asked of it: the one that was asked to be, or else
/// the one that came so, or else `a`.
fn sparse_side(job: Job<'_>) -> (&'static str, Option<Layout>) {
    let claim = |name: &str| match job.layouts.of(name) {
        Some(layout) => {
            if layout.is_sparse() {
                3
            } else {
                0
            }
        }
        None => 1 + i32::from(job.inputs[name].sparse().is_some()),
    };
    let side = if claim("b") > claim("a") { "b" } else { "a" };
    (side, job.layouts.of(side))
}

/// The layout that the library sees. A sparse `b` goes in transposed, so its rows become columns.
fn in_call(side: &str, asked: Layout) -> Layout {
    match (side, asked) {
        ("b", Layout::Csr) => Layout::Csc,
        ("b", Layout::Csc) => Layout::Csr,
        _ => asked,
    }
}

/// The key with which the library sees this factor as CSR.
fn as_csr(side: &str) -> String {
    format!("`layout = {{ {side} = \"{}\" }}`", if side == "a" { "csr" } else { "csc" })
}

/// The product whose result is the transpose of this one's.
fn transposed(product: &Product) -> Product {
    Product {
        a: product.b.as_ref().expect("matmul has two factors").transposed(),
        b: Some(product.a.transposed()),
        c: product.c.as_ref().map(Tensor::transposed),
        ..*product
    }
}

/// The three arrays of a sparse matrix.
struct Sparse {
    layout: Layout,
    /// Where each row or column starts; in COO, each entry's row.
    outer: Vec<i32>,
    inner: Vec<i32>,
    values: Tensor,
    /// Whether it is one column with one stored zero, in place of a matrix with no entries.
    /// cuSPARSE does not promise to scale the addend where it has nothing to multiply.
    is_placeholder: bool,
}

impl Sparse {
    fn new(matrix: &Tensor, layout: Layout, format: Format) -> Result<Self> {
        let rows = matrix.to_sparse();
        let rows = rows.sparse().expect("just made sparse");
        narrow_size(rows.rows().max(rows.cols()).max(rows.nnz()))?;
        let is_placeholder = rows.nnz() == 0;
        let rows = match is_placeholder {
            true => &sprs::CsMat::new_csc((rows.rows().max(1), 1), vec![0, 1], vec![0], vec![0.0])
                .to_csr(),
            false => rows,
        };
        let entries = if layout == Layout::Csc { &rows.to_csc() } else { rows };
        let outer = match layout {
            Layout::Coo => entries.iter().map(|(_, (row, _))| row as i32).collect(),
            _ => entries.proper_indptr().iter().map(|&start| start as i32).collect(),
        };
        let inner = entries.indices().iter().map(|&index| index as i32).collect();
        Ok(Self {
            layout,
            outer,
            inner,
            values: Tensor::from_values(&[entries.nnz()], format, entries.data()),
            is_placeholder,
        })
    }
}

/// What every product of a batch shares.
struct SparseCall {
    sizes: [usize; 3],
    /// Whether the dense factor and the result lie column by column.
    by_columns: bool,
    /// Of the factors and of the result.
    formats: [Format; 2],
    scales: [u64; 2],
    /// SpMV is used where it has an algorithm here.
    algorithms: (sys::cusparseSpMMAlg_t, Option<sys::cusparseSpMVAlg_t>),
}

impl SparseCall {
    /// Replaces each matrix of `results`, which is the addend if there is one, by its product.
    ///
    /// Every matrix gets an allocation of its own. At an offset in a batch it might not be aligned
    /// to 16 bytes, and cuSPARSE 12 faults on such a result.
    fn multiply_each(
        &self,
        session: &mut GpuSession,
        sparse: &[Sparse],
        dense: &Matrices,
        results: &mut [u8],
        has_addend: bool,
    ) -> Result<()> {
        let ([m, k, n], [input, output]) = (self.sizes, self.formats.map(Format::bytes));
        let factors = dense.stored.contiguous_bytes().expect("the factor was made row-major");
        let shared = (dense.batch_stride == 0).then(|| session.upload(factors)).transpose()?;
        let results = results.chunks_mut((m * n * output).max(1));
        for (batch, (sparse, result)) in sparse.iter().zip(results).enumerate() {
            session.scope(|session| {
                let factor = match shared {
                    _ if sparse.is_placeholder => session.zeros(n * input)?,
                    Some(shared) => shared,
                    None => session.upload(&factors[batch * k * n * input..][..k * n * input])?,
                };
                let address = if has_addend {
                    session.upload(result)?
                } else {
                    session.zeros(result.len())?
                };
                // SAFETY: both were allocated just above, as whole matrices.
                unsafe { self.multiply(session, sparse, factor, address) }?;
                session.download_into(result, address)
            })?;
        }
        Ok(())
    }

    /// # Safety
    /// `factor` and `result` must each hold a whole matrix of this call's sizes and formats,
    /// where k is 1 for a placeholder.
    #[rustfmt::skip]
    unsafe fn multiply(&self, session: &mut GpuSession, sparse: &Sparse, factor: Address, result: Address) -> Result<()> {
        use sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO as BASE;
        use sys::cusparseIndexType_t::CUSPARSE_INDEX_32I as INDEX;
        use sys::cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE as PLAIN;
        use sys::cusparseOrder_t::{CUSPARSE_ORDER_COL, CUSPARSE_ORDER_ROW};

        let handle = session.handle(|| result::create().map_err(|cause| failure(cause.0)))?;
        let ([m, k, n], count) = (self.sizes.map(|size| size as i64), sparse.inner.len() as i64);
        let k = if sparse.is_placeholder { 1 } else { k };
        let [input, output] = self.formats;
        let bytes = (m * n) as usize * output.bytes();
        let [input, output, compute] = [input, output, input.accumulator()].map(|format| data_type!(sys, format));
        let [alpha, beta] = self.scales.each_ref().map(|scale| from_ref(scale).cast());
        let arrays = [session.upload(&sparse.outer)?, session.upload(&sparse.inner)?, session.upload_tensor(&sparse.values)?];
        let [outer, inner, values] = arrays.map(|address| address as *mut c_void);
        let [b, c] = [factor, result].map(|address| address as *mut c_void);
        let (mut made, mut needed) = (Descriptors::default(), 0);
        // SAFETY: the caller's promise, and the sparse arrays were just uploaded. The descriptors,
        // the scales and the workspace all outlive the calls, which `compute_warm` waits for.
        unsafe {
            let a = &raw mut made.sparse;
            check(match sparse.layout {
                Layout::Coo => sys::cusparseCreateCoo(a, m, k, count, outer, inner, values, INDEX, BASE, input),
                Layout::Csc => sys::cusparseCreateCsc(a, m, k, count, outer, inner, values, INDEX, INDEX, BASE, input),
                _ => sys::cusparseCreateCsr(a, m, k, count, outer, inner, values, INDEX, INDEX, BASE, input),
            })?;
            let a = made.sparse;
            if let Some(algorithm) = self.algorithms.1 {
                check(sys::cusparseCreateDnVec(&mut made.vectors[0], k, b, input))?;
                check(sys::cusparseCreateDnVec(&mut made.vectors[1], m, c, output))?;
                let [x, y] = made.vectors;
                check(sys::cusparseSpMV_bufferSize(handle, PLAIN, alpha, a, x, beta, y, compute, algorithm, &mut needed))?;
                let workspace = session.zeros(needed)? as *mut c_void;
                return session.compute_warm(result, bytes, || {
                    check(sys::cusparseSpMV(handle, PLAIN, alpha, a, x, beta, y, compute, algorithm, workspace))
                });
            }
            let (order, leading) = if self.by_columns { (CUSPARSE_ORDER_COL, [k, m]) } else { (CUSPARSE_ORDER_ROW, [n, n]) };
            check(sys::cusparseCreateDnMat(&mut made.matrices[0], k, n, leading[0], b, input, order))?;
            check(sys::cusparseCreateDnMat(&mut made.matrices[1], m, n, leading[1], c, output, order))?;
            let ([b, c], algorithm) = (made.matrices, self.algorithms.0);
            check(sys::cusparseSpMM_bufferSize(handle, PLAIN, PLAIN, alpha, a, b, beta, c, compute, algorithm, &mut needed))?;
            let workspace = session.zeros(needed)? as *mut c_void;
            session.compute_warm(result, bytes, || {
                check(sys::cusparseSpMM(handle, PLAIN, PLAIN, alpha, a, b, beta, c, compute, algorithm, workspace))
            })
        }
    }
}

/// The descriptors of one call, null until they are made.
struct Descriptors {
    sparse: sys::cusparseSpMatDescr_t,
    vectors: [sys::cusparseDnVecDescr_t; 2],
    matrices: [sys::cusparseDnMatDescr_t; 2],
}

impl Default for Descriptors {
    fn default() -> Self {
        Self { sparse: null_mut(), vectors: [null_mut(); 2], matrices: [null_mut(); 2] }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: each one that is not null was made by cuSPARSE, and is not used again.
        unsafe {
            if !self.sparse.is_null() {
                sys::cusparseDestroySpMat(self.sparse);
            }
            for vector in self.vectors.into_iter().filter(|x| !x.is_null()) {
                sys::cusparseDestroyDnVec(vector);
            }
            for matrix in self.matrices.into_iter().filter(|x| !x.is_null()) {
                sys::cusparseDestroyDnMat(matrix);
            }
        }
    }
}

fn check(status: sys::cusparseStatus_t) -> Result<()> {
    status.result().map_err(|cause| failure(cause.0))
}

fn failure(status: sys::cusparseStatus_t) -> Error {
    use sys::cusparseStatus_t::{CUSPARSE_STATUS_ARCH_MISMATCH, CUSPARSE_STATUS_NOT_SUPPORTED};
    match status {
        CUSPARSE_STATUS_NOT_SUPPORTED => {
            error!("this cuSPARSE does not support the combination ({status:?})").unsupported()
        }
        CUSPARSE_STATUS_ARCH_MISMATCH => {
            error!("cuSPARSE does not support it on this GPU ({status:?})").unsupported()
        }
        _ => error!("cuSPARSE failed with {status:?}"),
    }
}
