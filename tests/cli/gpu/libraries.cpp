// Stand-ins for cuBLAS and cuSPARSE, which index their arguments as NVIDIA's manuals define.

#include <vector>

#include "numbers.h"

static Type data_type(int code) { return Type::named(code == 0 ? "f32" : code == 1 ? "f64" : code == 2 ? "f16" : code == 14 ? "bf16" : ""); }

enum Layout { Csr, Csc, Coo };
struct Sparse { Layout layout; long rows, columns, count; int *outer, *inner; void* values; int type; };
struct Dense {
    long rows, columns, leading; void* values; int type; bool by_rows;
    long at(long row, long column) const { return by_rows ? row * leading + column : row + column * leading; }
};

extern "C" {

int cublasGetProperty(int which, int* value) { *value = which ? 0 : 13; return 0; }
int cublasCreate_v2(void** handle) { *handle = handle; return 0; }
int cublasSetMathMode(void*, unsigned mode) { return mode & ~18u ? 7 : 0; }

int cublasGemmStridedBatchedEx(void*, int a_turned, int b_turned, int m, int n, int k, void* alpha, void* a,
                               int a_type, int lda, long a_stride, void* b, int b_type, int ldb, long b_stride,
                               void* beta, void* c, int c_type, int ldc, long c_stride, int batches, int compute) {
    if (lda < std::max(1, a_turned ? k : m) || ldb < std::max(1, b_turned ? n : k) || ldc < std::max(1, m)) return 7;
    Type scale = Type::named(compute < 66 ? "f16" : compute == 70 || compute == 71 ? "f64" : "f32");
    Type left = data_type(a_type), right = data_type(b_type), result = data_type(c_type);
    Type read = compute == 77 ? Type::named("tf32") : left;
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

int cusparseGetProperty(int which, int* value) { *value = which ? 6 : 12; return 0; }
int cusparseCreate(void** handle) { *handle = handle; return 0; }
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
int cusparseSpMM_bufferSize(void*, int, int, void*, Sparse*, Dense*, void*, Dense*, int, int, size_t* bytes) { return *bytes = 0; }
int cusparseSpMV_bufferSize(void*, int, void*, Sparse*, Dense*, void*, Dense*, int, int, size_t* bytes) { return *bytes = 0; }

int cusparseSpMM(void*, int, int, void* alpha, Sparse* a, Dense* b, void* beta, Dense* c, int compute, int algorithm) {
    if (a->columns != b->rows || a->rows != c->rows || b->columns != c->columns) return 3;
    if (algorithm && (a->layout == Coo) != (algorithm < 4 || algorithm == 5)) return 10;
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

int cusparseSpMV(void* handle, int, void* alpha, Sparse* a, Dense* x, void* beta, Dense* y, int compute, int algorithm) {
    if (algorithm && (a->layout == Coo) != (algorithm == 1 || algorithm == 4)) return 10;
    return cusparseSpMM(handle, 0, 0, alpha, a, x, beta, y, compute, 0);
}
}
