// What CUDA C++ has built in, so that a kernel compiles for the host.

struct Dimensions { unsigned x; };
extern "C" Dimensions threadIdx, blockIdx, blockDim;
extern "C" void __syncthreads();

// An operand of inline assembly, which `execute` reads or writes in place.
struct Operand { void* place; int bytes; };
extern "C" void execute(const char* instruction, Operand* operands);
template <class T> Operand operand(const T& x) { return {(void*)&x, sizeof x}; }
template <class... T> void ptx(const char* instruction, T... operands) {
    Operand all[] = {operands..., {}};
    execute(instruction, all);
}

#ifdef IS_KERNEL
#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
extern "C" {
unsigned long long __cvta_generic_to_shared(void*);
double fabs(double), copysign(double, double), rint(double), round(double), trunc(double);
double ceil(double), floor(double), sqrt(double), fma(double, double, double);
float sqrtf(float), fmaf(float, float, float);
}
#endif
