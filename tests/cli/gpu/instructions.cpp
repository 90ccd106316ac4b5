// Executes the kernels' inline PTX: scalar instructions on the host's own floating-point unit,
// and tensor-core instructions by the PTX manual's fragment layouts and the published model.

#include <algorithm>
#include <cfenv>
#include <map>
#include <sstream>
#include <vector>
#include <xmmintrin.h>

#include "device.h"
#include "machine.h"
#include "numbers.h"

namespace {

using std::string;
using std::vector;

struct Instruction {
    vector<string> words;  // of the opcode
    vector<Type> types;
    bool has(const char* word) const { return count(words.begin(), words.end(), word); }
};

Instruction parse(string text) {
    if (text.find("wgmma.mma_async") != string::npos) text = text.substr(text.find("wgmma.mma_async"));
    Instruction parsed;
    std::istringstream opcode(text.substr(0, text.find_first_of(" ;")));
    for (string word; getline(opcode, word, '.');) {
        parsed.words.push_back(word);
        for (auto name : {"f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2"})
            if (word == name) parsed.types.push_back(Type::named(word));
    }
    return parsed;
}

template <class T> T& as(const Operand& operand) {
    if (operand.bytes != sizeof(T)) abort();
    return *(T*)operand.place;
}

template <class T> T calculate(const string& name, volatile T a, volatile T b, volatile T c) {
    if (name == "add") return a + b;
    if (name == "sub") return a - b;
    if (name == "mul") return a * b;
    if (name == "div") return a / b;
    if (name == "sqrt") return std::sqrt(a);
    if (name == "fma") return std::fma(a, b, c);
    abort();
}

void scalar(const Instruction& op, Operand* operands) {
    Type to = op.types.front(), from = op.types.back();
    double x[3] = {};
    for (int at = 0; operands[at + 1].place; at++) x[at] = from.load(operands[at + 1].place);
    const string& name = op.words[0];
    if (name == "cvt" && op.has("tf32") && std::isnan(x[0])) {
        as<unsigned>(operands[0]) = as<unsigned>(operands[1]) & 0xffffe000;
        return;
    }
    if (name == "cvt" && to.fraction < 23) {
        double (*whole)(double) = nearbyint;
        if (op.has("rz")) whole = trunc;
        if (op.has("rna")) whole = round;
        return to.store(to.round(x[0], whole), operands[0].place);
    }
    volatile float a = x[0], b = x[1], c = x[2], single;
    volatile double wide = x[0];
    unsigned saved = _mm_getcsr();
    fesetround(op.has("rz") ? FE_TOWARDZERO : op.has("rp") ? FE_UPWARD : op.has("rm") ? FE_DOWNWARD : FE_TONEAREST);
    if (op.has("ftz")) _mm_setcsr(_mm_getcsr() | 0x8040);
    if (to.bytes == 4) single = name == "cvt" ? (float)wide : calculate<float>(name, a, b, c);
    else wide = calculate<double>(name, x[0], x[1], x[2]);
    if (to.bytes == 2 && name == "fma") {
        // To odd, so that the second rounding is harmless.
        fesetround(FE_DOWNWARD);
        volatile double down = calculate<double>(name, x[0], x[1], x[2]);
        fesetround(FE_UPWARD);
        volatile double up = calculate<double>(name, x[0], x[1], x[2]);
        if (down != up) wide = __builtin_bit_cast(uint64_t, (double)down) & 1 ? down : up;
    }
    fesetround(FE_TONEAREST);
    _mm_setcsr(saved);
    to.store(to.bytes == 4 ? single : wide, operands[0].place);
}

void atomic_add(const Instruction& op, Operand* operands) {
    Type type = op.types[0];
    auto flushed = [&](double x) { return type.bytes == 4 && fabs(x) < 0x1p-126 ? copysign(0, x) : x; };
    void* total = as<void*>(operands[0]);
    type.store(flushed(flushed(type.load(total)) + flushed(type.load(operands[1].place))), total);
}

// One instruction's dot product.
double dot(const Instruction& op, Type sum, Type left, Type right, const double* a, const double* b, double c) {
    bool fp8 = left.bytes == 1, hopper = capability() >= 90, half = sum.bytes == 2;
    bool widened = fp8 && hopper && op.has("mma") && !op.has("wgmma");
    int k = 32 / left.bytes, block = hopper && !(op.has("wmma") && k == 8) ? k : k / 2;
    int aligned = fp8 && !widened ? 13 : hopper ? 25 : 24;
    int floor = fp8 && !widened ? -300 : (half ? -20 : -132) - hopper;
    if (capability() == 70) block = 4, aligned = 23, floor = half ? -19 : -300;
    if (widened) left = right = Type::named("f16");
    auto run = [&](double c, auto is_member) {
        int top = c == 0 || !std::isfinite(c) ? floor : std::max(floor, sum.exponent(c));
        for (int t = 0; t < k; t++)
            if (is_member(t) && a[t] * b[t] != 0 && std::isfinite(a[t] * b[t]))
                top = std::max(top, left.exponent(a[t]) + right.exponent(b[t]));
        double total = 0.0 + trunc(ldexp(c, aligned - top));
        for (int t = 0; t < k; t++)
            if (is_member(t)) total += trunc(ldexp(a[t] * b[t], aligned - top));
        total = ldexp(total, top - aligned);
        if (half || fabs(total) >= 0x1p128) return sum.round(total);
        return Type{4, std::min(aligned, 23), -126}.round(total, trunc);
    };
    if (widened) {
        auto early = [](int t) { return t % 4 < 2; };
        auto late = [](int t) { return t % 4 >= 2; };
        // What older compilers make of it.
        if (nvrtc() < 12050) return sum.round(2 * run(run(0, early), late));
        if (nvrtc() < 12080) return sum.round(sum.round(run(0, early) + run(0, late)) + c);
        return sum.round(run(run(0, early), late) + c);
    }
    for (int first = 0; first < k; first += block)
        c = run(c, [&](int t) { return t >= first && t < first + block; });
    return c;
}

char* shared_window;

// mma.sync and wgmma, whose operands are d, then a, then b or its descriptor.
void multiply(const Instruction& op, Operand* operands) {
    static unsigned a[128][4], b[128][2];
    Type sum = op.types[0], left = op.types[1], right = op.types[2];
    int registers = sum.bytes, each = 4 / left.bytes, thread = threadIdx.x, warp = thread / 32 * 32;
    for (int at = 0; at < 4; at++) a[thread][at] = as<unsigned>(operands[registers + at]);
    for (int at = 0; at < 2 && !op.has("wgmma"); at++) b[thread][at] = as<unsigned>(operands[registers + 4 + at]);
    __syncthreads();
    for (int element = 0; element < 4; element++) {
        int row = thread % 32 / 4 + element / 2 * 8, column = thread % 4 * 2 + element % 2;
        double x[32], y[32];
        for (int t = 0; t < 8 * each; t++) {
            int holder = t / each % 4, half = t / each / 4;
            x[t] = left.load(&a[warp + row % 8 * 4 + holder][row / 8 + 2 * half], t % each);
            if (op.has("wgmma")) {
                uint64_t descriptor = as<uint64_t>(operands[registers + 4]);
                char* core = shared_window + 16 * ((descriptor & 0x3fff) + half * (descriptor >> 16 & 0x3fff));
                y[t] = right.load(core + 16 * column, t % (4 * each));
            } else {
                y[t] = right.load(&b[warp + column * 4 + holder][half], t % each);
            }
        }
        void* place = operands[element * sum.bytes / 4].place;
        int within = element % (4 / sum.bytes);
        sum.store(dot(op, sum, left, right, x, y, sum.load(place, within)), place, within);
    }
    __syncthreads();
}

// wmma's fragments are opaque. Here a factor's is its address and stride, and a lane's sums are
// eight neighbours in a row.
void wmma(const Instruction& op, Operand* operands) {
    int count = 0, lane = threadIdx.x % 32, row = lane / 2, first = lane % 2 * 8;
    while (operands[count].place) count++;
    Type type = op.types[0];
    int each = 4 / type.bytes;
    if (op.has("mma")) {
        Type factor = op.types.size() == 2 ? Type::named("f16") : op.types[1];
        Operand* fragments[] = {operands + 8 / each, operands + (count + 8 / each) / 2};
        for (int element = 0; element < 8; element++) {
            double lines[2][16];
            for (int side = 0; side < 2; side++) {
                Operand* own = fragments[side];
                auto origin = (char*)((uint64_t)as<unsigned>(own[0]) << 32 | as<unsigned>(own[1]));
                long line = (side ? first + element : row) * (long)as<unsigned>(own[2]);
                for (int t = 0; t < 32 / factor.bytes; t++) lines[side][t] = factor.load(origin, line + t);
            }
            void* place = operands[element / each].place;
            double c = type.load(place, element % each);
            type.store(dot(op, type, factor, factor, lines[0], lines[1], c), place, element % each);
        }
        return;
    }
    auto origin = as<char*>(operands[count - 2]);
    unsigned stride = as<unsigned>(operands[count - 1]);
    if ((uint64_t)origin % 32 || stride * type.bytes % 16 || op.has("col") != op.has("b")) abort();
    if (op.has("a") || op.has("b")) {
        unsigned fragment[] = {unsigned((uint64_t)origin >> 32), unsigned((uint64_t)origin), stride};
        for (int at = 0; at < 3; at++) as<unsigned>(operands[at]) = fragment[at];
        return;
    }
    auto memory = (unsigned*)(origin + (row * stride + first) * type.bytes);
    for (int at = 0; at < 8 / each; at++)
        op.has("store") ? memory[at] = as<unsigned>(operands[at]) : as<unsigned>(operands[at]) = memory[at];
}

}  // namespace

extern "C" unsigned long long __cvta_generic_to_shared(void* address) {
    shared_window = (char*)address - 1024;
    return 1024;
}

extern "C" void execute(const char* text, Operand* operands) {
    static std::map<const char*, Instruction> known;
    auto found = known.find(text);
    const Instruction& op = found != known.end() ? found->second : known[text] = parse(text);
    const string& name = op.words[0];
    if (name == "fence") return;
    unsigned saved = _mm_getcsr();
    // Inline PTX is not subject to --ftz.
    _mm_setcsr(saved & ~0x8040);
    if (name == "red") atomic_add(op, operands);
    else if (name == "wmma") wmma(op, operands);
    else if (name == "mma" || name == "wgmma") multiply(op, operands);
    else scalar(op, operands);
    _mm_setcsr(saved);
}
