// Stand-ins for cuBLAS and cuSPARSE, which index their arguments as NVIDIA's manuals define, and
// refuse what the manuals, the libraries' own messages and reports from users say that they refuse.
// With MOCK_FAULT, every cuSPARSE product faults.

#include <vector>

#include "machine.h"
#include "numbers.h"

const int F32 = 0, F16 = 2, BF16 = 14;

static Type data_type(int code) { return Type::named(code == 0 ? "f32" : code == 1 ? "f64" : code == 2 ? "f16" : code == 14 ? "bf16" : ""); }

enum Layout { Csr, Csc, Coo };
struct Sparse { Layout layout; long rows, columns, count; int *outer, *inner; void* values; int type; };
struct Dense {
    long rows, columns, leading; void* values; int type; bool by_rows;
    long at(long row, long column) const { return by_rows ? row * leading + column : row + column * leading; }
};

static bool lacks_code() { return toolkit() >= 13000 && capability() < 75; }
static int version(int which, int major, int minor) { return which == 0 ? major : which == 1 ? minor : 0; }

// The status of a cuSPARSE product: 3 is an invalid value, 4 another architecture, 10 not supported.
static int refusal(Sparse* a, Dense* b, Dense* c, int compute, bool is_coo_algorithm, int algorithm) {
    if (a->columns != b->rows || a->rows != c->rows || b->columns != c->columns) return 3;
    bool is_narrow = a->type == F16 || a->type == BF16;
    if (b->type != a->type || compute != (is_narrow ? F32 : a->type)) return 10;
    if (c->type != a->type && c->type != compute) return 10;
    if (a->type == BF16 && capability() < 80) return 4;
    return algorithm && (a->layout == Coo) != is_coo_algorithm ? 10 : 0;
}

static int spmm_refusal(Sparse* a, Dense* b, Dense* c, int compute, int algorithm) {
    if (int status = refusal(a, b, c, compute, algorithm < 4 || algorithm == 5, algorithm)) return status;
    // CSR_ALG3, which is also what mixed precision falls back on, takes only CSR.
    if (a->layout == Csc && (algorithm == 12 || c->type != compute)) return 10;
    return a->type == F16 && (toolkit() == 13010 || toolkit() == 13020) ? 10 : 0;
}

static int spmv_refusal(Sparse* a, Dense* x, Dense* y, int compute, int algorithm) {
    return algorithm > 4 ? 3 : refusal(a, x, y, compute, algorithm == 1 || algorithm == 4, algorithm);
}

const size_t WORKSPACE = 48;

static int multiply(void* alpha, Sparse* a, Dense* b, void* beta, Dense* c, int compute, void* workspace) {
    if (sticky_error) return 6;
    if ((uintptr_t)c->values % 16 || getenv("MOCK_FAULT")) return sticky_error = MISALIGNED_ADDRESS, 0;
    memset(workspace, 0xff, WORKSPACE);
    // Nothing promises that the result is scaled when there is nothing to multiply.
    if (!a->count) return 0;
    std::vector<double> sums(c->rows * c->columns);
    for (long entry = 0, line = 0; entry < a->count; entry++) {
        if (a->layout == Coo) line = a->outer[entry];
        else while (a->outer[line + 1] <= entry) line++;
        long row = a->layout == Csc ? a->inner[entry] : line, term = a->layout == Csc ? line : a->inner[entry];
        for (long j = 0; j < c->columns; j++)
            sums.at(row * c->columns + j) += data_type(a->type).load(a->values, entry) * data_type(b->type).load(b->values, b->at(term, j));
    }
    Type scale = data_type(compute), result = data_type(c->type);
    for (size_t index = 0; index < sums.size(); index++) {
        long at = c->at(index / c->columns, index % c->columns);
        result.store(scale.load(alpha) * sums[index] + scale.load(beta) * result.load(c->values, at), c->values, at);
    }
    return 0;
}

extern "C" {

int cublasGetProperty(int which, int* value) { *value = version(which, toolkit() / 1000, toolkit() % 1000 / 10); return 0; }
int cublasCreate_v2(void** handle) { *handle = handle; return lacks_code() ? 8 : 0; }
int cublasSetMathMode(void*, unsigned mode) { return mode & ~18u ? 7 : 0; }

int cublasGemmStridedBatchedEx(void*, int a_turned, int b_turned, int m, int n, int k, void* alpha, void* a,
                               int a_type, int lda, long a_stride, void* b, int b_type, int ldb, long b_stride,
                               void* beta, void* c, int c_type, int ldc, long c_stride, int batches, int compute) {
    if (sticky_error) return 13;
    if (a_type == BF16 && capability() < 80) return 15;
    if (lda < std::max(1, a_turned ? k : m) || ldb < std::max(1, b_turned ? n : k) || ldc < std::max(1, m)) return 7;
    Type scale = Type::named(compute < 66 ? "f16" : compute == 70 || compute == 71 ? "f64" : "f32");
    Type left = data_type(a_type), right = data_type(b_type), result = data_type(c_type);
    Type read = compute == 77 && capability() >= 80 ? Type::named("tf32") : left;
    for (long batch = 0; batch < batches; batch++)
        for (long i = 0; i < m; i++)
            for (long j = 0; j < n; j++) {
                double sum = 0;
                for (long t = 0; t < k; t++)
                    sum += read.round(left.load(a, batch * a_stride + (a_turned ? t + i * lda : i + t * lda))) *
                           read.round(right.load(b, batch * b_stride + (b_turned ? j + t * ldb : t + j * ldb)));
                long at = batch * c_stride + i + j * ldc;
                result.store(scale.load(alpha) * sum + scale.load(beta) * result.load(c, at), c, at);
            }
    return 0;
}

int cublasGemmEx(void* handle, int a_turned, int b_turned, int m, int n, int k, void* alpha, void* a, int a_type,
                 int lda, void* b, int b_type, int ldb, void* beta, void* c, int c_type, int ldc, int compute) {
    return cublasGemmStridedBatchedEx(handle, a_turned, b_turned, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb,
                                      0, beta, c, c_type, ldc, 0, 1, compute);
}

int cusparseGetProperty(int which, int* value) {
    *value = version(which, 12, toolkit() < 13000 ? 5 : toolkit() < 13010 ? 6 : 7);
    return 0;
}
int cusparseCreate(void** handle) { *handle = handle; return lacks_code() ? 4 : 0; }
int cusparseCreateCsr(Sparse** a, long m, long k, long count, int* outer, int* inner, void* values, int, int, int, int type) {
    *a = new Sparse{Csr, m, k, count, outer, inner, values, type};
    return 0;
}
int cusparseCreateCsc(Sparse** a, long m, long k, long count, int* outer, int* inner, void* values, int, int, int, int type) {
    *a = new Sparse{Csc, m, k, count, outer, inner, values, type};
    return 0;
}
int cusparseCreateCoo(Sparse** a, long m, long k, long count, int* outer, int* inner, void* values, int, int, int type) {
    *a = new Sparse{Coo, m, k, count, outer, inner, values, type};
    return 0;
}
int cusparseCreateDnMat(Dense** x, long rows, long columns, long leading, void* values, int type, int order) {
    *x = new Dense{rows, columns, leading, values, type, order == 2};
    return leading < (order == 2 ? columns : rows) ? 3 : 0;
}
int cusparseCreateDnVec(Dense** x, long size, void* values, int type) { return cusparseCreateDnMat(x, size, 1, 1, values, type, 2); }
int cusparseDestroySpMat(Sparse* a) { delete a; return 0; }
int cusparseDestroyDnMat(Dense* x) { delete x; return 0; }
int cusparseDestroyDnVec(Dense* x) { delete x; return 0; }

int cusparseSpMM_bufferSize(void*, int, int, void*, Sparse* a, Dense* b, void*, Dense* c, int compute, int algorithm,
                            size_t* bytes) {
    *bytes = WORKSPACE;
    return spmm_refusal(a, b, c, compute, algorithm);
}

int cusparseSpMV_bufferSize(void*, int, void*, Sparse* a, Dense* x, void*, Dense* y, int compute, int algorithm,
                            size_t* bytes) {
    *bytes = WORKSPACE;
    return spmv_refusal(a, x, y, compute, algorithm);
}

int cusparseSpMM(void*, int, int, void* alpha, Sparse* a, Dense* b, void* beta, Dense* c, int compute, int algorithm,
                 void* workspace) {
    if (int status = spmm_refusal(a, b, c, compute, algorithm)) return status;
    return multiply(alpha, a, b, beta, c, compute, workspace);
}

int cusparseSpMV(void*, int, void* alpha, Sparse* a, Dense* x, void* beta, Dense* y, int compute, int algorithm,
                 void* workspace) {
    if (int status = spmv_refusal(a, x, y, compute, algorithm)) return status;
    return multiply(alpha, a, x, beta, y, compute, workspace);
}
}
