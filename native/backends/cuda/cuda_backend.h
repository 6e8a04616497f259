#pragma once

#include <array>
#include <optional>
#include <tuple>

#include "backends/cuda/allocator.h"
#include "backends/cuda/cublas.h"
#include "backends/cuda/stream.h"
#include "backends/cuda/transfers.h"
#include "ops/buffer.h"

namespace whorl::cuda {

// Runs operations on one stream. No sum uses atomics, and how each is split depends on shapes alone,
// never on the GPU's size or on which block runs first.
class CudaBackend final : public Backend {
 public:
  CudaBackend();
  ~CudaBackend() override;

  void* allocate(size_t bytes, Fill fill) override;
  void release(void* address, size_t bytes) noexcept override { allocator_.release(address, bytes); }
  size_t allocatedBytes() const override { return allocator_.allocatedBytes(); }

  void upload(void* target, const void* host, size_t bytes) override { transfers_.upload(target, host, bytes); }
  void download(void* host, const void* source, size_t bytes) override { transfers_.download(host, source, bytes); }
  void peek(void* host, const void* source, size_t bytes) const override;
  void copy(void* target, const void* source, size_t bytes) override;
  void clear(void* target, size_t bytes) override { stream_.clear(target, bytes); }
  void finish() override { transfers_.finish(); }

  void dispatch(Operation operation) override {
    std::visit([this](const auto* op) { enqueue(*op); }, operation);
  }
  // Chosen where no function below is, and compiles only for an operation that says it is the CPU's alone.
  template <class Op>
  void enqueue(const Op&) {
    throw Error("DEVICE_UNAVAILABLE", text("The GPU has no kernels for ", Op::kCpuOnly, ", which run only on the CPU"));
  }
  // mlp_ops.cu
  void enqueue(const MlpForward&);
  void enqueue(const Act&);
  void enqueue(const Simulate&);
  // mlp_gradient_op.cu
  template <class Loss>
  void enqueue(const MlpGradient<Loss>&);
  // rollout_ops.cu
  void enqueue(const TrackEpisodes&);
  void enqueue(const AddMoments&);
  void enqueue(const CenterRewards&);
  void enqueue(const ScaleRewards&);
  // gae_op.cu
  void enqueue(const Gae&);
  // optimizer_ops.cu
  void enqueue(const ShuffleMinibatches&);
  void enqueue(const AdamStep&);
  // token_ops.cu
  void enqueue(const TokenEntropy&);
  void enqueue(const TopK&);
  // gemm_ops.cu
  void enqueue(const StoreRows&);
  void enqueue(const Embed&);
  void enqueue(const Project&);
  void enqueue(const Gemm&);
  // row_ops.cu
  void enqueue(const RmsNorm&);
  void enqueue(const RmsNormGradient&);
  void enqueue(const Rope&);
  void enqueue(const Glu&);
  void enqueue(const GluGradient&);
  void enqueue(const ScaleRows&);
  void enqueue(const CopyRows&);
  void enqueue(const SumRows&);
  void enqueue(const GradientNorm&);
  // attention_ops.cu
  void enqueue(const Attend&);
  void enqueue(const AttendGradient&);
  // logit_ops.cu
  void enqueue(const ScoreLogits&);
  void enqueue(const SampleLogits&);

  void prepareGemm() override;
  std::unique_ptr<Graph> newGraph() override;

  Stream& stream() { return stream_; }
  // A graph holds addresses in the scratch memory, and is void once this count has changed.
  int64_t scratchMoves() const { return scratchMoves_; }

 private:
  void setInterrupted(bool value) noexcept override;

  // One array of each type, for the kernels of one operation. It only grows, so repeating an operation allocates
  // nothing.
  template <class... Ts>
  std::tuple<Ts*...> scratch(const std::array<size_t, sizeof...(Ts)>& counts) {
    size_t slot = 0;
    const auto next = [&](size_t size) { return ++slot, reserve(scratch_.at(slot - 1), size * counts[slot - 1]); };
    return {static_cast<Ts*>(next(sizeof(Ts)))...};
  }

  void* reserve(Buffer<std::byte>& buffer, size_t bytes);

  Stream stream_;
  Stream peekStream_;
  Transfers transfers_;
  // Kernels that are already queued learn of an interrupt by reading this across the bus.
  Pinned<int32_t> stopOnHost_;
  const volatile int32_t* stop_ = nullptr;
  Allocator allocator_;
  std::array<Buffer<std::byte>, 4> scratch_;
  int64_t scratchMoves_ = 0;
  std::optional<Cublas> cublas_;
};

}  // namespace whorl::cuda
