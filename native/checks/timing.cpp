#include "checks/timing.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "checks/cases.h"
#include "core/thread_pool.h"

namespace whorl::checks {

double medianSeconds(double budget, const std::function<void()>& call) {
  const auto time = [&](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int index = 0; index < calls; ++index) call();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  // This is the warm-up too.
  constexpr double kShortestSample = 1e-3;
  int calls = 1;
  while (time(calls) < kShortestSample) calls *= 2;

  std::vector<double> samples;
  for (double spent = 0; spent < budget || samples.size() < 3;) spent += samples.emplace_back(time(calls));
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2] / calls;
}

double measureCeiling(const cpu::Kernels& kernels, Ceiling ceiling, int threads, double budget) {
  ThreadPool pool(threads);
  // Many small tasks, so that a slow thread does not set the pace.
  const int tasks = threads == 1 ? 1 : 16 * threads;
  const auto perSecond = [&](double amount, const auto& task) {
    return amount * tasks / medianSeconds(budget, [&] { pool.run(tasks, [&](size_t index, int) { task(index); }); });
  };
  if (ceiling == Ceiling::flops) {
    constexpr int64_t kRounds = 200000;
    return perSecond(kernels.saturateFma(kRounds), [&](size_t) { kernels.saturateFma(kRounds); });
  }
  if (ceiling == Ceiling::readBytes) {
    const size_t share = (size_t{64} << 20) / tasks;
    const std::vector<float> values(share * tasks, 1);
    return perSecond(4.0 * share, [&](size_t index) { kernels.streamRead(&values[index * share], share); });
  }
  const size_t share = size_t{1024} * 4096 / tasks, samples = share * tasks;
  const std::vector<float> rewards(samples, 1), values(samples, 1), finalValues(samples, 1);
  const std::vector<uint8_t> terminated(samples, 1), truncated(samples, 1);
  std::vector<float> advantages(samples), returns(samples);
  return perSecond(1.0 * kGaeBytesPerSample * share, [&](size_t index) {
    const size_t first = index * share;
    kernels.streamGae({1, static_cast<int>(share), &rewards[first], &values[first], &terminated[first],
                       &truncated[first], &finalValues[first], nullptr, 0, 0, &advantages[first], &returns[first]});
  });
}

}  // namespace whorl::checks
