#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <memory>
#include <vector>

#include "backends/cpu/kernels.h"
#include "core/thread_pool.h"
#include "ops/buffer.h"

namespace whorl::cpu {

struct CpuConfig {
  const Kernels* kernels;
  int threads = 1;
  size_t memoryLimit = SIZE_MAX;
};

// Parameters are shared out to tasks in slices of whole panels.
constexpr int kMostSlices = 32;

inline int sliceCount(int floats) { return std::min(divideUp(floats, 1 << 14), kMostSlices); }

inline int sliceStart(int floats, int slice, int slices) {
  return static_cast<int>(int64_t{floats / kPanelWidth} * slice / slices) * kPanelWidth;
}

// Runs each operation before enqueue() returns, so its addresses may be any host memory. How sums
// are split into tasks depends on shapes alone, never on the number of threads.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuConfig& config, CpuBackend* owner = nullptr);

  void* allocate(size_t bytes, Fill) override;
  void release(void* address, size_t bytes) noexcept override;
  size_t allocatedBytes() const override { return allocated_; }

  void upload(void* target, const void* host, size_t bytes) override { copy(target, host, bytes); }
  void download(void* host, const void* source, size_t bytes) override { copy(host, source, bytes); }
  void peek(void* host, const void* source, size_t bytes) const override { std::memcpy(host, source, bytes); }
  void copy(void* target, const void* source, size_t bytes) override { std::memcpy(target, source, bytes); }
  void clear(void* target, size_t bytes) override { std::memset(target, 0, bytes); }
  void finish() override {}
  bool prefersBf16() override;
  void runTasks(int count, const std::function<void(int, const Lane&)>& task) override;
  int lanes() const override { return pool_.threads(); }

  void dispatch(Operation operation) override {
    std::visit([this](const auto* op) { enqueue(*op); }, operation);
  }
  // mlp_ops.cpp
  void enqueue(const MlpForward&);
  template <class Loss>
  void enqueue(const MlpGradient<Loss>&);
  void enqueueEpoch(const PpoEpoch&) override;
  void enqueue(const PpoTail&);
  void enqueue(const AddGradients&);
  void enqueue(const SumShards&);
  void enqueue(const Act&);
  void enqueue(const Simulate&);
  void enqueue(const StepEnvs&);
  // dense_ops.cpp
  void enqueue(const DenseForward&);
  void enqueue(const DenseGradient&);
  void enqueue(const ActivationGradient&);
  void enqueue(const LayerNorm&);
  void enqueue(const LayerNormGradient&);
  // recurrent_ops.cpp
  void enqueue(const CellForward&);
  void enqueue(const TransposeWeights&);
  void enqueue(const CellGradient&);
  // rollout_ops.cpp
  void enqueue(const TrackEpisodes&);
  void enqueue(const AddMoments&);
  void enqueue(const CenterRewards&);
  void enqueue(const ScaleRewards&);
  void enqueue(const Gae&);
  // grid_ops.cpp
  void enqueue(const GatherGrid&);
  void enqueue(const AddRanges&);
  void enqueue(const Conv&);
  void enqueue(const TransposeConv&);
  void enqueue(const ConvGradient&);
  void enqueue(const AddResidual&);
  // optimizer_ops.cpp
  void enqueue(const ShuffleMinibatches&);
  void enqueue(const AdamStep&);
  // token_ops.cpp
  void enqueue(const TokenEntropy&);
  void enqueue(const TopK&);
  // gemm_ops.cpp
  void enqueue(const StoreRows&);
  void enqueue(const Embed&);
  void enqueue(const Project&);
  void enqueue(const Gemm&);
  // row_ops.cpp
  void enqueue(const RmsNorm&);
  void enqueue(const RmsNormGradient&);
  void enqueue(const Rope&);
  void enqueue(const Glu&);
  void enqueue(const GluGradient&);
  void enqueue(const ScaleRows&);
  void enqueue(const CopyRows&);
  void enqueue(const SumRows&);
  void enqueue(const GradientNorm&);
  // attention_ops.cpp
  void enqueue(const Attend&);
  void enqueue(const AttendGradient&);
  // logit_ops.cpp
  void enqueue(const ScoreLogits&);
  void enqueue(const SampleLogits&);

 private:
  enum class Pass { forward, backward };

  // Makes sure that each lane which `tasks` tasks can use has room for a pass through the network.
  void reserveActivations(const MlpLayout& network, Pass pass, int tasks);
  Activations activations(const MlpLayout& network, int lane) const;
  template <class Loss>
  class Shards;
  bool gaeInStretches(const Gae&);

  struct Chains;
  void runInWaves(const Chains& chains, int firstChain);
  void reserveBlocks(const Attend& op, int lanes, bool gradient);
  QueryBlock queryBlock(int index, int kvHead, int lane) const;

  RoundedRows roundRows(const Project& op);

  ConvPlan planConv(const Conv& op, Pass pass);
  // Makes sure that each lane which `tasks` tasks can use has so much memory.
  void reserveLanes(int tasks, size_t floats);

  // Scratch memory only grows, so repeating an operation allocates nothing.
  template <class T>
  T* reserve(Buffer<T>& buffer, size_t size) {
    if (buffer.size() < size) buffer = Buffer<T>(*this, size);
    return buffer.address();
  }

  // How many tasks to make of `units` independent pieces that hold `work` multiply-adds in all.
  int taskCount(int units, double work) const;

  // Calls body(begin, end, lane) on `tasks` even parts of [0, units).
  template <class Body>
  void forEachPart(int units, int tasks, const Body& body) {
    if (tasks == 1) return body(0, units, 0);
    pool_.run(tasks, [&](int task, int lane) {
      body(static_cast<int>(int64_t{units} * task / tasks), static_cast<int>(int64_t{units} * (task + 1) / tasks),
           lane);
    });
  }

  // Calls body(begin, end) on parts of the rows.
  template <class Body>
  void forEachRow(int rows, double workPerRow, const Body& body) {
    forEachPart(rows, taskCount(rows, rows * workPerRow), [&](int first, int end, int) { body(first, end); });
  }

  const Kernels& kernels_;
  const size_t memoryLimit_;
  std::atomic<size_t> ownAllocated_{0};
  std::atomic<size_t>& allocated_;  // a lane's memory counts as its owner's
  ThreadPool pool_;
  std::vector<std::unique_ptr<CpuBackend>> laneBackends_;
  std::vector<Buffer<float>> laneMemory_;
  Buffer<float> shardGradients_;
  Buffer<float> networkCopies_;
  Buffer<double> columnSums_;
  Buffer<float> transposed_;
  Buffer<float> roundedRows_;
  std::pair<Precision, Precision> lastProject_;  // its weights and its rounding, which decide what the above holds
  Buffer<int32_t> candidates_;
  Buffer<int32_t> convOffsets_;
  std::vector<QueryBlock> queryBlocks_;
  std::vector<BlockMemory> blockMemory_;  // each lane's
};

}  // namespace whorl::cpu
