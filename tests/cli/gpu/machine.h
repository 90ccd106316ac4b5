// The machine that the mock pretends to be. Versions are written as CUDA writes them: 12040 is 12.4.

#pragma once
#include <cstdlib>

inline long setting(const char* name, long usual) { return getenv(name) ? atol(getenv(name)) : usual; }
inline int capability() { static int value = setting("MOCK_CAPABILITY", 90); return value; }
// The CUDA release of cuBLAS and cuSPARSE, and of NVRTC unless that is given apart.
inline int toolkit() { return setting("MOCK_TOOLKIT", 13000); }
inline int nvrtc() { static int value = setting("MOCK_NVRTC", toolkit()); return value; }

// Set by work that faults. Launching that work succeeds, and every later call gives this error.
inline int sticky_error;
const int MISALIGNED_ADDRESS = 716;
