#include <atomic>

#include "backends/cpu/cpu_backend.h"

namespace whorl::cpu {
namespace {

// Steps [begin, end), as if there were no others.
Gae stretchOf(Gae op, int begin, int end) {
  if (end < op.steps) op.lastValues = op.values + static_cast<size_t>(end) * op.envs;
  op.steps = end - begin;
  const size_t skipped = static_cast<size_t>(begin) * op.envs;
  for (const float** array : {&op.rewards, &op.values, &op.finalValues}) *array += skipped;
  for (const uint8_t** array : {&op.terminated, &op.truncated}) *array += skipped;
  for (float** array : {&op.advantages, &op.returns}) *array += skipped;
  return op;
}

}  // namespace

void CpuBackend::enqueue(const TrackEpisodes& op) {
  EpisodeTotals finished{};
  size_t sample = 0;
  for (int step = 0; step < op.steps && !interrupted(); ++step) {
    for (int env = 0; env < op.envs; ++env, ++sample) trackSample(op, sample, op.running[env], finished);
  }
  *op.finished = finished;
}

void CpuBackend::enqueue(const AddMoments& op) {
  const size_t columns = op.columns;
  double* const sums = reserve(columnSums_, 2 * columns);
  double* const squares = sums + columns;
  std::fill_n(sums, 2 * columns, 0.0);

  const float* origin = nullptr;
  double added = 0;
  for (int row = 0; row < op.rows && !interrupted(); ++row) {
    if (op.skipped && op.skipped[row]) continue;
    const float* values = op.values + row * columns;
    if (!origin) origin = values;
    added += 1;
    for (size_t column = 0; column < columns; ++column) {
      const double distance = static_cast<double>(values[column]) - origin[column];
      sums[column] += distance;
      squares[column] += distance * distance;
    }
  }

  for (int column = 0; column < op.columns; ++column) {
    mergeColumn(op, column, op.moments[0],
                momentsAround(origin ? origin[column] : 0, added, sums[column], squares[column]));
  }
  op.moments[0] += added;
}

void CpuBackend::enqueue(const CenterRewards& op) {
  updateCentering(op);
  for (int sample = 0; sample < op.count; ++sample) centerSample(op, sample);
}

void CpuBackend::enqueue(const ScaleRewards& op) {
  for (int index = 0; index < op.count; ++index) scaleReward(op, index);
}

// Each thread takes a stretch of time, as if nothing followed it. Then the stretches' ends are done again, with what
// does follow, back to where that changes no bit: an episode's end, or sooner as the decay wears the difference away.
// So the results are exactly those of one pass. Returns false if it did not split them, or met what is not finite.
bool CpuBackend::gaeInStretches(const Gae& op) {
  constexpr int kLeastSteps = 1 << 14, kStepsRedoneAtOnce = 256;
  const int stretches = std::min(op.steps / kLeastSteps, pool_.threads());
  if (op.envs >= kFewEnvs || stretches < 2) return false;
  const auto start = [&](int stretch) { return static_cast<int>(int64_t{op.steps} * stretch / stretches); };
  std::atomic<bool> finite{true};
  pool_.run(stretches, [&](int stretch, int) {
    if (!kernels_.gae(stretchOf(op, start(stretch), start(stretch + 1)), 0, op.envs, false)) finite = false;
  });
  for (int stretch = stretches - 2; stretch >= 0 && finite; --stretch) {
    for (int end = start(stretch + 1); end > start(stretch); end -= kStepsRedoneAtOnce) {
      const Gae again = stretchOf(op, std::max(start(stretch), end - kStepsRedoneAtOnce), end);
      float guessed[kFewEnvs];
      std::copy_n(again.advantages, op.envs, guessed);
      if (!kernels_.gae(again, 0, op.envs, true)) return false;
      if (std::memcmp(guessed, again.advantages, op.envs * sizeof(float)) == 0) break;
    }
  }
  return finite;
}

void CpuBackend::enqueue(const Gae& op) {
  if (gaeInStretches(op)) return;
  // A task's part of each row must be long for the hardware's prefetcher to follow it.
  constexpr int kEnvsPerBand = 256;
  const int bands = divideUp(op.envs, kEnvsPerBand);
  const int tasks = std::min(taskCount(bands, 20.0 * op.steps * op.envs), pool_.threads());
  std::atomic<bool> finite{true};
  forEachPart(bands, tasks, [&](int firstBand, int endBand, int) {
    if (!kernels_.gae(op, firstBand * kEnvsPerBand, std::min(endBand * kEnvsPerBand, op.envs), false)) finite = false;
  });
  if (op.errorFlag && !finite) *op.errorFlag = 1;
}

}  // namespace whorl::cpu
