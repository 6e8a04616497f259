#include "cpu/ceilings.h"

#include <vector>

#include "checks/cases.h"
#include "checks/timing.h"
#include "core/thread_pool.h"

namespace whorl::cpu {

double measureCeiling(const Kernels& kernels, Ceiling ceiling, int threads, double budget) {
  ThreadPool pool(threads);
  // Many small tasks, so that a slow thread does not set the pace.
  const int tasks = threads == 1 ? 1 : 16 * threads;
  const auto perSecond = [&](double amount, const auto& task) {
    return amount * tasks /
           checks::medianSeconds(budget, [&] { pool.run(tasks, [&](size_t index, int) { task(index); }); });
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
  return perSecond(1.0 * checks::kGaeBytesPerSample * share, [&](size_t index) {
    const size_t first = index * share;
    kernels.streamGae({1, static_cast<int>(share), &rewards[first], &values[first], &terminated[first],
                       &truncated[first], &finalValues[first], nullptr, 0, 0, &advantages[first], &returns[first]});
  });
}

}  // namespace whorl::cpu
