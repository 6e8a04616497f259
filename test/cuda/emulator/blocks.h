#pragma once

#include "cuda_runtime.h"

namespace emulator {

// Runs every thread of a launch to its end. `sharedLimit` is for static and dynamic shared memory together.
void runGrid(const cudaLaunchConfig_t& config, size_t sharedLimit, const std::function<void()>& thread);

}  // namespace emulator
