#include "checks/timing.h"

#include <algorithm>
#include <chrono>
#include <vector>

namespace whorl::checks {

double medianSeconds(double budget, const std::function<void()>& call, const std::function<void()>& finish) {
  const auto time = [&](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int index = 0; index < calls; ++index) call();
    finish();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  time(1);  // the first call may load code and allocate
  constexpr double kShortestSample = 1e-3;
  int calls = 1;
  while (time(calls) < kShortestSample) calls *= 2;

  std::vector<double> samples;
  for (double spent = 0; spent < budget || samples.size() < 3;) spent += samples.emplace_back(time(calls));
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2] / calls;
}

}  // namespace whorl::checks
