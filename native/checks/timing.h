#pragma once

#include <functional>

namespace whorl::checks {

// The median time of one call, over about `budget` seconds of them. `finish` waits for the calls so far.
double medianSeconds(double budget, const std::function<void()>& call, const std::function<void()>& finish = [] {});

}  // namespace whorl::checks
