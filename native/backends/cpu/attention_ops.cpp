#include "backends/cpu/cpu_backend.h"

namespace whorl::cpu {

// Cuts the rows into blocks, and makes room on each lane for `copies` of a block's scores.
CpuBackend::AttentionPlan CpuBackend::planAttention(const Attend& op, int copies) {
  constexpr int kQueriesPerBlock = 48;
  const int share = op.heads.count / op.kvHeads, mostRows = std::max(1, kQueriesPerBlock / share);
  int longest = 0;
  double pairs = 0;
  blockStarts_.clear();
  for (int row = 0; row < op.rows; ++row) {
    if (row == 0 || op.places[row].path != op.places[row - 1].path || row - blockStarts_.back() == mostRows)
      blockStarts_.push_back(row);
    longest = std::max(longest, op.places[row].position + 1);
    pairs += op.places[row].position + 1 - op.firstKey(op.places[row].position);
  }
  const int blocks = static_cast<int>(blockStarts_.size());
  blockStarts_.push_back(op.rows);
  // An odd number of cache lines, so that a column of scores does not crowd one cache set.
  const size_t stride = roundUp(longest, 2 * kPanelWidth) + kPanelWidth;
  for (Buffer<float>& memory : laneMemory_) reserve(memory, stride * copies * mostRows * share);
  return {blocks, stride, 4 * pairs * op.heads.width()};
}

QueryBlock CpuBackend::queryBlock(const AttentionPlan& plan, int block, int kvHead, int lane) const {
  return {blockStarts_[block],
          blockStarts_[block + 1] - blockStarts_[block],
          kvHead,
          {laneMemory_[lane].address(), plan.stride}};
}

// Head by head, so that a prefix's keys stay in cache for all the branches that share it.
void CpuBackend::enqueue(const Attend& op) {
  const AttentionPlan plan = planAttention(op, 1);
  const int units = plan.blocks * op.kvHeads;
  forEachPart(units, taskCount(units, plan.work), [&](int first, int end, int lane) {
    for (int unit = first; unit < end && !interrupted(); ++unit)
      kernels_.attend(op, queryBlock(plan, unit % plan.blocks, unit / plan.blocks, lane));
  });
}

// Every descendant adds to a key's gradient. So the blocks are dealt to shards, each with sums of its own.
void CpuBackend::enqueue(const AttendGradient& op) {
  constexpr int kRowsPerShard = 128, kMostShards = 4;
  const Attend& attend = op.attend;
  const AttentionPlan plan = planAttention(attend, 2);
  const int shards = std::clamp(attend.rows / kRowsPerShard, 1, kMostShards);
  const size_t width = static_cast<size_t>(attend.kvHeads) * attend.heads.groupWidth(), size = attend.rows * width;
  float* const later = reserve(shardGradients_, 2 * size * (shards - 1));
  const auto sumsOf = [&](int shard) {
    return shard == 0
               ? op
               : AttendGradient{attend, op.queries, later + (2 * shard - 2) * size, later + (2 * shard - 1) * size};
  };

  pool_.run(shards, [&](int shard, int) {
    for (float* sums : {sumsOf(shard).keys, sumsOf(shard).values}) std::fill_n(sums, size, 0.f);
  });
  pool_.run(shards * attend.kvHeads, [&](int task, int lane) {
    const int shard = task / attend.kvHeads;
    for (int block = shard; block < plan.blocks && !interrupted(); block += shards) {
      kernels_.attendGradient(sumsOf(shard), queryBlock(plan, block, task % attend.kvHeads, lane));
    }
  });
  forEachRow(attend.rows, 32.0 * width * shards, [&](int first, int end) {
    for (int shard = 1; shard < shards; ++shard) {
      const AttendGradient sums = sumsOf(shard);
      for (size_t index = first * width; index < end * width; ++index) op.keys[index] += sums.keys[index];
      for (size_t index = first * width; index < end * width; ++index) op.values[index] += sums.values[index];
    }
  });
}

}  // namespace whorl::cpu
