// Narrow formats by their PTX names, written without reference to the code under test.

#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>

struct Type {
    int bytes, fraction, min_exponent;

    static Type named(const std::string& name) {
        if (name == "f64") return {8, 52, -1022};
        if (name == "f32") return {4, 23, -126};
        if (name == "tf32") return {4, 10, -126};
        if (name == "f16") return {2, 10, -14};
        if (name == "bf16") return {2, 7, -126};
        if (name == "e4m3") return {1, 3, -6};
        if (name == "e5m2") return {1, 2, -14};
        abort();
    }

    int exponent(double x) const { return x == 0 ? min_exponent : std::max(ilogb(x), min_exponent); }

    // `whole` rounds to an integer.
    double round(double x, double (*whole)(double) = nearbyint) const {
        if (!std::isfinite(x)) return x;
        double rounded = ldexp(whole(ldexp(x, fraction - exponent(x))), exponent(x) - fraction);
        double largest = ldexp(2 - ldexp(1, -fraction), 1 - min_exponent);
        if (fabs(rounded) <= largest) return rounded;
        return copysign(whole == (double (*)(double))trunc ? largest : INFINITY, x);
    }

    double load(const void* array, long index = 0) const {
        uint64_t bits = 0;
        memcpy(&bits, (const char*)array + index * bytes, bytes);
        if (bytes == 8) return __builtin_bit_cast(double, bits);
        if (min_exponent == -126) {
            uint32_t single = bits << (32 - 8 * bytes) & ~0u << (23 - fraction);
            return __builtin_bit_cast(float, single);
        }
        if (min_exponent == -14) return __builtin_bit_cast(_Float16, uint16_t(bits << (16 - 8 * bytes)));
        int field = bits >> 3 & 15, low = bits & 7;
        double size = (bits & 127) == 127 ? NAN : field ? ldexp(8 + low, field - 10) : ldexp(low, -9);
        return bits & 128 ? -size : size;
    }

    // Rounds to nearest, and gives the GPU's NaN.
    void store(double x, void* array, long index = 0) const {
        uint64_t bits = bytes == 8        ? __builtin_bit_cast(uint64_t, x)
                        : std::isnan(x)   ? 0x7fffffffu >> (32 - 8 * bytes)
                        : min_exponent == -14 ? __builtin_bit_cast(uint16_t, (_Float16)round(x))
                        : __builtin_bit_cast(uint32_t, (float)round(x)) >> (32 - 8 * bytes);
        memcpy((char*)array + index * bytes, &bits, bytes);
    }
};
