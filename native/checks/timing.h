#pragma once

#include <functional>

#include "cpu/kernels.h"

namespace whorl::checks {

// The median time of one call, over about `budget` seconds of them.
double medianSeconds(double budget, const std::function<void()>& call);

enum class Ceiling { flops, readBytes, gaeBytes };

// The most that this machine does in a second: fused multiply-adds, plain reads of memory, or the
// reads and writes of a 1024 x 4096 GAE without its arithmetic.
double measureCeiling(const cpu::Kernels& kernels, Ceiling ceiling, int threads, double budget);

}  // namespace whorl::checks
