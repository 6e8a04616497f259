#include <atomic>

#include "cpu/cpu_backend.h"

namespace whorl::cpu {

void CpuBackend::enqueue(const TrackEpisodes& op) {
  EpisodeTotals finished{};
  size_t sample = 0;
  for (int step = 0; step < op.steps && !interrupted(); ++step) {
    for (int env = 0; env < op.envs; ++env, ++sample) {
      if (op.skipped && op.skipped[sample]) continue;
      RunningEpisode& episode = op.running[env];
      episode.total += op.rewards[sample];
      episode.length += 1;
      episode.discounted = episode.discounted * op.gamma + op.rewards[sample];
      op.discountedReturns[sample] = static_cast<float>(episode.discounted);
      if (!op.terminated[sample] && !op.truncated[sample]) continue;
      finished.count += 1;
      finished.total += episode.total;
      finished.length += episode.length;
      episode = {};
    }
  }
  *op.finished = finished;
}

void CpuBackend::enqueue(const AddMoments& op) {
  const size_t columns = op.columns;
  double* const sums = reserve(columnSums_, 2 * columns);
  double* const squares = sums + columns;
  std::fill_n(sums, 2 * columns, 0.0);

  // Sums of distances from the first row lose nothing to a large mean.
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

  const double before = op.moments[0], total = before + added;
  op.moments[0] = total;
  for (size_t column = 0; column < columns; ++column) {
    double& mean = op.moments[1 + column];
    double& variance = op.moments[1 + columns + column];
    if (origin) {
      // Chan, Golub and LeVeque's merge of two groups' moments.
      const double gap = origin[column] + sums[column] / added - mean;
      const double spread = std::max(0.0, squares[column] - sums[column] * sums[column] / added);
      variance = (variance * before + spread + gap * gap * before * added / total) / total;
      mean += gap * added / total;
    }
    if (op.shift) op.shift[column] = static_cast<float>(mean);
    if (op.scale) op.scale[column] = total > 0 ? static_cast<float>(1 / std::sqrt(variance + kVarianceFloor)) : 1;
  }
}

void CpuBackend::enqueue(const ScaleRewards& op) {
  const float scale = *op.scale;
  for (int index = 0; index < op.count; ++index) {
    op.rewards[index] = clamp(op.rewards[index] * scale, -kNormalizedLimit, kNormalizedLimit);
  }
}

void CpuBackend::enqueue(const Gae& op) {
  // A task's part of each row must be long for the hardware's prefetcher to follow it.
  constexpr int kEnvsPerBand = 256;
  const int bands = divideUp(op.envs, kEnvsPerBand);
  const int tasks = std::min(taskCount(bands, 20.0 * op.steps * op.envs), pool_.threads());
  std::atomic<bool> finite{true};
  forEachPart(bands, tasks, [&](int firstBand, int endBand, int) {
    if (!kernels_.gae(op, firstBand * kEnvsPerBand, std::min(endBand * kEnvsPerBand, op.envs))) finite = false;
  });
  if (op.nonFinite) *op.nonFinite = !finite;
}

}  // namespace whorl::cpu
