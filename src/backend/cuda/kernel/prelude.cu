// What every kernel starts with. NVRTC has no headers, and needs none for this.

#define FUNCTION __device__ __forceinline__
#define KERNEL extern "C" __global__ void

typedef unsigned long long Index;

FUNCTION Index thread_index() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

FUNCTION unsigned short f16_bits(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

FUNCTION float f16_value(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

FUNCTION unsigned short bf16_bits(float x) { return __float_as_uint(x) >> 16; }
FUNCTION float bf16_value(unsigned short bits) { return __uint_as_float((unsigned)bits << 16); }
FUNCTION float tf32_value(unsigned bits) { return __uint_as_float(bits & 0xffffe000u); }

// Conversion to tf32 only masks a NaN, which is an infinity if its payload was all in the low bits.
FUNCTION float quiet(float x) { return x == x ? x : __uint_as_float(0x7fffffffu); }

// The rest serves roundings that a GPU has no instruction for.

FUNCTION double flush(double x, double below) { return fabs(x) < below ? copysign(0.0, x) : x; }

// Of an exact result's two neighbours, the one whose last bit is set: rounding it to a narrower
// format then equals rounding the result itself. `preferred` gives an exact zero its sign.
FUNCTION double to_odd(double preferred, double other) {
    return preferred == other || (__double_as_longlong(preferred) & 1) ? preferred : other;
}

// In the order of `Rounding`.
enum Direction { NearestEven, NearestAway, TowardZero, Up, Down };

// Rounds to a whole number of a format's steps. Both scalings are exact.
FUNCTION double narrow(double x, Direction direction, int precision, int min_exponent,
                       double largest, double infinity) {
    int exponent = (int)(__double_as_longlong(x) >> 52 & 0x7ff) - 1023;
    exponent = exponent < min_exponent ? min_exponent : exponent > 256 ? 256 : exponent;
    long long last = exponent + 1 - precision;
    double steps = x * __longlong_as_double((1023 - last) << 52);
    double whole = direction == NearestEven   ? rint(steps)
                   : direction == NearestAway ? round(steps)
                   : direction == TowardZero  ? trunc(steps)
                   : direction == Up          ? ceil(steps)
                                              : floor(steps);
    double rounded = whole * __longlong_as_double((1023 + last) << 52);
    bool inward = direction == TowardZero || direction == (x < 0 ? Up : Down);
    bool is_finite = (__double_as_longlong(x) >> 52 & 0x7ff) != 0x7ff;
    double overflow = inward && is_finite ? largest : infinity;
    return fabs(rounded) > largest ? copysign(overflow, x) : rounded;
}
