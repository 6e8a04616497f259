#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/device/backward.cuh"
#include "backends/cuda/device/forward.cuh"
#include "backends/cuda/device/losses.cuh"

namespace whorl::cuda {
namespace {

// A minibatch is cut into shards, each with a block for each network and a gradient of its own.
struct Shards {
  int count;
  float* gradients;  // [shard][parameter]
  LossTerms* terms;  // [network][shard]
};

// With four blocks on each multiprocessor, both networks' shards fill a large GPU once.
constexpr int kMostShards = 256;
constexpr int kShardGradientFloats = 1 << 28;  // PPO's choice of device knows this

// The forward pass, the loss and the backward pass. Along y, the blocks take one network each.
template <class Loss, bool InShared>
__global__ void __launch_bounds__(kTileThreads, InShared ? 4 : 1)
    gradientKernel(const __grid_constant__ MlpGradient<Loss> op, Shards shards, float* scratch, int floats) {
  if (op.halted()) return;
  const MlpBackward& pass = op.networks[blockIdx.y];
  const MlpLayout& network = pass.mlp.layout;
  const Features inputs{workspace<InShared>(scratch, floats)};
  TileGradient gradient{
      shards.gradients + static_cast<size_t>(blockIndex()) * op.parameterCount() + op.parametersBefore(blockIdx.y),
      false};
  // Not in registers, which the products need.
  auto& terms = blockShared<LossTerms[kTileRows]>();
  const int row = threadIndex();
  if (row < kTileRows) terms[row] = {};

  for (int first = blockIndex() * kTileRows; first < op.rows; first += shards.count * kTileRows) {
    const auto sampleOf = [&](int tileRow) {
      return first + tileRow >= op.rows ? -1 : op.order ? op.order[first + tileRow] : first + tileRow;
    };
    loadInputs(pass.mlp, op.inputs, sampleOf, inputs);
    float* const outputs = forwardTile(network, pass.mlp.parameters, inputs);
    if (row < kTileRows && first + row < op.rows) {
      applyLoss(op.loss, blockIdx.y, first + row, outputs + row, terms[row]);
    } else if (row < kTileRows) {
      for (int output = 0; output < network.output.outputs + pass.lossParameters; ++output)
        outputs[output * kTileRows + row] = 0;
    }
    __syncthreads();
    putRowSums(outputs + network.output.outputs * kTileRows, pass.lossParameters, network.size, gradient);
    backwardTile(network, pass.mlp.parameters, outputs, gradient);
    gradient.accumulate = true;
  }

  if (warpIndex() > 0) return;
  static_assert(kTileRows == 2 * kWarpSize);
  const LossTerms sum = reduceWarp(Sum()(terms[row], terms[row + kWarpSize]), Sum());
  if (row == 0) shards.terms[blockIdx.y * shards.count + blockIndex()] = sum;
}

template <int Networks>
struct SquaredNorms {
  double of[Networks];

  __device__ void add(const SquaredNorms& other) {
    WHORL_UNROLL
    for (int network = 0; network < Networks; ++network) of[network] += other.of[network];
  }
};

constexpr int kSumThreads = 128;
constexpr int kMostSumBlocks = 1024;
constexpr int kRecordThreads = 256;

// A warp adds up one panel: its lanes are the panel's four quads, for every eighth shard.
template <class Loss>
__global__ void __launch_bounds__(kSumThreads)
    sumShardsKernel(const __grid_constant__ MlpGradient<Loss> op, Shards shards,
                    SquaredNorms<Loss::kNetworks>* blockNorms) {
  if (op.halted()) return;
  constexpr int kQuads = kPanelWidth / kQuad;
  const int parameters = op.parameterCount(), warps = blockCount() * kSumThreads / kWarpSize;
  SquaredNorms<Loss::kNetworks> norms{};
  for (int panel = globalIndex() / kWarpSize * kPanelWidth; panel < parameters; panel += warps * kPanelWidth) {
    const int index = panel + laneIndex() % kQuads * kQuad;
    Quad sum{};
    for (int shard = laneIndex() / kQuads; shard < shards.count; shard += kWarpSize / kQuads) {
      sum.add(readQuad(shards.gradients + static_cast<size_t>(shard) * parameters + index));
    }
    sum = reduceWarp(sum, Sum(), kQuads);
    if (laneIndex() >= kQuads) continue;
    WHORL_UNROLL
    for (int network = 0; network < Loss::kNetworks; ++network) {
      const int own = index - op.parametersBefore(network);
      if (own < 0 || own >= op.networks[network].size()) continue;
      storeQuad(op.networks[network].gradient + own, sum);
      norms.of[network] += sum.dot(sum, 0);
    }
  }
  norms = reduceBlock(norms, Sum());
  if (threadIndex() == 0) blockNorms[blockIndex()] = norms;
}

template <class Loss>
__global__ void __launch_bounds__(kRecordThreads)
    recordMinibatchKernel(const __grid_constant__ MlpGradient<Loss> op, Shards shards,
                          const SquaredNorms<Loss::kNetworks>* blockNorms, int blocks, const volatile int32_t* stop) {
  if (op.halted()) return;
  const bool stopping = threadIndex() == 0 && *stop;
  const LossTerms terms = sumArray(shards.terms, Loss::kNetworks * shards.count);
  const auto norms = sumArray(blockNorms, blocks);
  if (threadIndex() > 0) return;
  op.record(terms, norms.of);
  if (stopping) op.progress->halt = Halt::interrupted;
}

}  // namespace

template <class Loss>
void CudaBackend::enqueue(const MlpGradient<Loss>& op) {
  constexpr int kNetworks = Loss::kNetworks;
  const int parameters = op.parameterCount();
  int floats = 0;
  for (const MlpBackward& each : op.networks)
    floats = std::max(floats, workspaceFloats(each.mlp.layout, each.lossParameters));
  const TilePlan plan(stream_, floats, kNetworks, op.rows, std::min(kMostShards, kShardGradientFloats / parameters));
  const size_t count = plan.blocks;
  const int sumBlocks = std::min(divideUp(parameters / kPanelWidth, kSumThreads / kWarpSize), kMostSumBlocks);
  const auto [gradients, terms, blockNorms, workspaces] = scratch<float, LossTerms, SquaredNorms<kNetworks>, float>(
      {count * parameters, kNetworks * count, static_cast<size_t>(sumBlocks), plan.scratchFloats()});
  const Shards shards{plan.blocks, gradients, terms};

  stream_.launch(plan.inShared ? gradientKernel<Loss, true> : gradientKernel<Loss, false>, plan.launch(), op, shards,
                 workspaces, plan.floats);
  stream_.launch(sumShardsKernel<Loss>, {dim3(sumBlocks), kSumThreads}, op, shards, blockNorms);
  if (op.progress)
    stream_.launch(recordMinibatchKernel<Loss>, {dim3(1), kRecordThreads}, op, shards, blockNorms, sumBlocks, stop_);
}

template void CudaBackend::enqueue(const MlpGradient<PpoLoss>&);

}  // namespace whorl::cuda
