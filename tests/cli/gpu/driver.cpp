// A stand-in for NVIDIA's driver and NVRTC. It compiles each kernel with g++, and runs it here.
// MOCK_FOLDER is where it works. MOCK_DRIVER, MOCK_MEMORY and machine.h describe the GPU.

#include <dlfcn.h>
#include <fstream>
#include <map>
#include <regex>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
#include <vector>
#include <xmmintrin.h>

#include "device.h"
#include "machine.h"
#include "numbers.h"

using std::string;

struct Program { string source, library; bool flushes; };
struct Kernel { void* entry; int parameters; bool flushes, cooperates; };

static ucontext_t scheduler, threads[128];
static uint64_t arguments[10];
static Kernel* running;
static int finished;

static void run_thread() {
    auto [a, b, c, d, e, f, g, h, i, j] = arguments;
    ((void (*)(...))running->entry)(a, b, c, d, e, f, g, h, i, j);
    finished++;
}

// Threads take turns from one barrier to the next.
static void run_block_in_turns() {
    static char stacks[128][1 << 16];
    for (int at = 0; at < 128; at++) {
        getcontext(&threads[at]);
        threads[at].uc_stack = {stacks[at], 0, sizeof stacks[at]};
        threads[at].uc_link = &scheduler;
        makecontext(&threads[at], run_thread, 0);
    }
    for (finished = 0; finished < 128;)
        for (threadIdx.x = 0; threadIdx.x < 128; threadIdx.x++) swapcontext(&scheduler, &threads[threadIdx.x]);
}

static std::vector<int> architectures() {
    std::vector<int> known;
    for (int each : {60, 70, 75, 80, 86, 89, 90, 100, 120})
        if (each < 75 ? nvrtc() < 13000 : each < 100 || nvrtc() >= 12080) known.push_back(each);
    return known;
}

// Whether the real compiler would refuse the source.
static bool is_refused(const string& source, const string& options) {
    auto has = [&](const char* text) { return source.find(text) != string::npos; };
    auto known = architectures();
    int target = atoi(options.c_str() + options.find("sm_") + 3);
    return !count(known.begin(), known.end(), target) || target != capability() ||
           (has("m16n8k32") && nvrtc() < 12040) || (has("m16n8k32.row.col.f16") && nvrtc() < 12080) ||
           (has("wgmma.") && options.find("sm_90a") == string::npos) ||
           (target < 80 && (has("mma.sync.aligned.m16n8") || has(".bf16") || has(".tf32"))) ||
           (target < 70 && has("red.add.noftz.f16"));
}

// The start and length of each allocation's mapping.
static std::map<char*, std::pair<char*, size_t>> allocations;

extern "C" {

Dimensions threadIdx, blockIdx, blockDim;
void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

int nvrtcVersion(int* major, int* minor) { *major = nvrtc() / 1000, *minor = nvrtc() % 1000 / 10; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = architectures().size(); return 0; }
int nvrtcGetSupportedArchs(int* list) { for (int each : architectures()) *list++ = each; return 0; }
int nvrtcCreateProgram(Program** program, const char* source) { *program = new Program{source}; return 0; }
int nvrtcDestroyProgram() { return 0; }
int nvrtcGetProgramLogSize(Program*, size_t* size) { *size = 0; return 0; }
int nvrtcGetProgramLog() { return 0; }
int nvrtcGetCUBINSize(Program*, size_t* size) { *size = sizeof(Program*); return 0; }
int nvrtcGetCUBIN(Program* program, Program** image) { *image = program; return 0; }

int nvrtcCompileProgram(Program* program, int count, const char** options) {
    static const std::regex clobber(R"([: ]+"memory")"), start(R"(asm( volatile)?\()"),
        constraint(R"([:, ]+"[=+]?[fdrlh]"\()");
    string all, folder = getenv("MOCK_FOLDER");
    for (int at = 0; at < count; at++) all += options[at];
    if (is_refused(program->source, all)) return 6;
    // Runs on one mock share their kernels.
    string stem = folder + "/" + std::to_string(std::hash<string>()(program->source + all));
    program->flushes = all.find("--ftz=true") != string::npos;
    program->library = stem + ".so";
    if (!access(program->library.c_str(), F_OK)) return 0;
    string text = regex_replace(regex_replace(program->source, clobber, ""), start, "ptx(");
    std::ofstream(stem + ".cpp") << regex_replace(text, constraint, ", operand(");
    bool fuses = all.find("--fmad=true") != string::npos;
    string command = string("g++ -std=c++17 -shared -fPIC -nostdlib -DIS_KERNEL -include \"" SOURCES "/device.h\" ") +
                     (fuses ? "-O2 -mfma -fno-strict-aliasing '" : "-ffp-contract=off '") + stem + ".cpp' -o '" + stem +
                     ".so' '" + folder + "/mock.so'";
    return system(command.c_str()) ? 6 : 0;
}

int cuInit() { return capability() ? 0 : 100; }
int cuGetErrorString(int code, const char** text) {
    *text = code == 2 ? "out of memory" : code == MISALIGNED_ADDRESS ? "misaligned address" : "no CUDA-capable device is detected";
    return 0;
}
int cuDriverGetVersion(int* version) { *version = setting("MOCK_DRIVER", 13000); return 0; }
int cuDeviceGet(int* device) { return *device = 0; }
// A recording is told from one of hardware by this name, so nothing can change it.
int cuDeviceGetName(char* name) { strcpy(name, "Mock GPU"); return 0; }
int cuDeviceGetAttribute(int* value, int which) {
    *value = which == 75 ? capability() / 10 : which == 76 ? capability() % 10 : 1;
    return 0;
}

static thread_local void* current;
int cuDevicePrimaryCtxRetain(void** context) { *context = &scheduler; return 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxGetCurrent(void** context) { *context = current; return 0; }
int cuCtxSetCurrent(void* context) { current = context; return 0; }
int cuCtxSynchronize() { return current ? sticky_error : 201; }
int cuEventCreate(void** event) { *event = &scheduler; return sticky_error; }
int cuEventRecord() { return sticky_error; }
int cuEventDestroy_v2() { return sticky_error; }
// Only the older form, as in drivers before 12.8. Every computation takes a nanosecond.
int cuEventElapsedTime(float* milliseconds) { *milliseconds = 1e-6f; return 0; }

// Each allocation ends at an inaccessible page, so that a kernel which runs past it crashes,
// and starts full of NaNs.
int cuMemAlloc_v2(char** address, size_t bytes) {
    if (sticky_error) return sticky_error;
    if (!current || !bytes) return 1;
    if (bytes > (size_t)setting("MOCK_MEMORY", 1 << 30)) return 2;
    size_t usable = (bytes + 4095) / 4096 * 4096;
    char* start = (char*)mmap(0, usable + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start + usable, 4096, PROT_NONE);
    *address = start + usable - (bytes + 15) / 16 * 16;
    memset(*address, 0xff, bytes);
    allocations[*address] = {start, usable + 4096};
    return 0;
}
int cuMemFree_v2(char* address) { return munmap(allocations.at(address).first, allocations.at(address).second); }
int cuMemsetD8_v2(void* to, unsigned char byte, size_t bytes) { memset(to, byte, bytes); return sticky_error; }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); return sticky_error; }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); return sticky_error; }
int cuMemcpyDtoD_v2(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); return sticky_error; }

int cuModuleLoadData(Program** module, Program** image) { *module = *image; return 0; }
int cuModuleGetFunction(Kernel** kernel, Program* module, const char* name) {
    void* entry = dlsym(dlopen(module->library.c_str(), RTLD_NOW), name);
    if (!entry) return 500;
    auto first = module->source.begin() + module->source.find(string("KERNEL ") + name + "(");
    int parameters = 1 + count(first, find(first, module->source.end(), ')'), ',');
    *kernel = new Kernel{entry, parameters, module->flushes, string(name) == "tensor_core"};
    return 0;
}

int cuLaunchKernel(Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned size, unsigned, unsigned,
                   unsigned, void*, uint64_t** parameters) {
    if (sticky_error) return sticky_error;
    if (!blocks || size != 128) return 1;
    running = kernel, blockDim.x = size;
    for (int at = 0; at < kernel->parameters; at++) arguments[at] = *parameters[at];
    unsigned saved = _mm_getcsr();
    if (kernel->flushes) _mm_setcsr(saved | 0x8040);
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        if (kernel->cooperates) run_block_in_turns();
        else for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++) run_thread();
    }
    _mm_setcsr(saved);
    return 0;
}
}
