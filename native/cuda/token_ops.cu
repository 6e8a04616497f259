#include <algorithm>
#include <cfloat>
#include <utility>

#include "cuda/cuda_backend.h"
#include "cuda/device/quad.cuh"

namespace whorl::cuda {
namespace {

// ---- Entropy, in one pass over memory. With x = (logit - largest) / temperature, it is
// log(sum e^x) - sum(x e^x) / sum(e^x). Both sums are rescaled whenever the largest logit rises.

constexpr int kEntropyThreads = 256;
// Loads that a thread has in flight at once. It takes several to keep the memory busy.
constexpr int kQuadsPerBatch = 4;

struct SoftmaxSums {
  double total;
  double weighted;  // by distance below the largest

  __device__ void add(const SoftmaxSums& other) {
    total += other.total;
    weighted += other.weighted;
  }
};

struct RunningSoftmax {
  float scale;               // turns a distance into an exponent of two
  float largest = -FLT_MAX;  // finite, so that -Infinity adds zero and not NaN
  SoftmaxSums sums{};

  __device__ void raiseTo(float logit) {
    if (!(logit > largest)) return;
    const double shift = static_cast<double>(largest) - logit;
    const double factor = exp2f(static_cast<float>(shift * scale));
    sums = {sums.total * factor, (sums.weighted + shift * sums.total) * factor};
    largest = logit;
  }

  template <int Count>
  __device__ void add(const Quad (&logits)[Count]) {
    float most = largest, total = 0, weighted = 0;
    WHORL_UNROLL
    for (int index = 0; index < Count * kQuad; ++index) most = fmaxf(most, logits[index / kQuad][index % kQuad]);
    raiseTo(most);
    const float furthest = -200 / scale;  // where a weight is exactly zero
    WHORL_UNROLL
    for (int index = 0; index < Count * kQuad; ++index) {
      float distance = logits[index / kQuad][index % kQuad] - largest;
      if (distance < furthest) distance = furthest;  // which leaves a NaN as it is
      const float weight = exp2f(distance * scale);
      total += weight;
      weighted = fmaf(distance, weight, weighted);
    }
    sums.add({total, weighted});
  }
};

// A block for each row.
__global__ void __launch_bounds__(kEntropyThreads) entropyKernel(const __grid_constant__ TokenEntropy op, float scale) {
  const int row = blockIndex(), threads = threadsPerBlock();
  const float* logits = op.logits + static_cast<size_t>(row) * op.vocab;
  // Whole quads start at a multiple of 16 bytes. The few logits before and after them go one to a thread.
  const int lead = min(op.vocab, static_cast<int>(-(reinterpret_cast<uintptr_t>(logits) / sizeof(float)) % kQuad));
  const int quads = (op.vocab - lead) / kQuad;

  RunningSoftmax softmax{scale};
  if (threadIndex() < op.vocab - quads * kQuad) {
    Quad stray[1] = {splat(-INFINITY)};
    stray[0][0] = logits[threadIndex() < lead ? threadIndex() : quads * kQuad + threadIndex()];
    softmax.add(stray);
  }
  for (int first = threadIndex(); first < quads; first += kQuadsPerBatch * threads) {
    Quad batch[kQuadsPerBatch];
    WHORL_UNROLL
    for (int index = 0; index < kQuadsPerBatch; ++index) {
      const int quad = first + index * threads;
      batch[index] = quad < quads ? readQuad(logits + lead + quad * kQuad) : splat(-INFINITY);
    }
    softmax.add(batch);
  }

  softmax.raiseTo(reduceBlock(softmax.largest, [](float a, float b) { return fmaxf(a, b); }));
  const SoftmaxSums sums = reduceBlock(softmax.sums, Sum());
  if (threadIndex() > 0) return;
  const double logTotal = log(sums.total);
  op.entropy[row] = static_cast<float>(logTotal - sums.weighted / sums.total / op.temperature);
  if (!op.tokenIds) return;
  op.logprob[row] =
      static_cast<float>((static_cast<double>(logits[op.tokenIds[row]]) - softmax.largest) / op.temperature - logTotal);
}

// ---- Top k. Blocks sort chunks of the scores into runs, and runs are merged in pairs. None keeps more than k.

constexpr int kChunk = 2 * kMostThreads;
constexpr int kMergeThreads = 256;

// Orders as the picks do, by score and then by the lower index. Zero stands for no candidate.
using Rank = uint64_t;

__device__ Rank rankOf(const TopK& op, int index) {
  if (index >= op.size || (op.mask && !op.mask[index])) return 0;
  const float score = op.scores[index];
  if (score != score) raiseAlarm(op.alarm);
  const auto bits = sameBits<uint32_t>(score == 0 ? 0 : score);  // the two zeros tie
  return Rank{bits >> 31 ? ~bits : bits | 0x80000000u} << 32 | ~static_cast<uint32_t>(index);
}

struct Runs {
  Rank* ranks;  // [run][place], best first
  int count;
  int length;
};

// A bitonic sort, with a thread for each pair that a stage compares.
__global__ void __launch_bounds__(kMostThreads) sortChunksKernel(const __grid_constant__ TopK op, Runs runs) {
  auto& ranks = blockShared<Rank[kChunk]>();
  const int thread = threadIndex();
  for (int place = thread; place < kChunk; place += kMostThreads)
    ranks[place] = rankOf(op, blockIndex() * kChunk + place);
  for (int sorted = 2; sorted <= kChunk; sorted *= 2) {
    for (int stride = sorted / 2; stride > 0; stride /= 2) {
      __syncthreads();
      const int low = 2 * thread - (thread & (stride - 1));
      const Rank first = ranks[low], second = ranks[low + stride];
      if ((first < second) != ((low & sorted) == 0)) continue;
      ranks[low] = second;
      ranks[low + stride] = first;
    }
  }
  __syncthreads();
  for (int place = thread; place < runs.length; place += kMostThreads) {
    runs.ranks[static_cast<size_t>(blockIndex()) * runs.length + place] = ranks[place];
  }
}

// A thread for each rank, whose new place is its old one plus the number that precede it in the other run.
__global__ void mergeRunsKernel(Runs from, Runs to) {
  const size_t item = static_cast<size_t>(blockIndex()) * kMergeThreads + threadIndex();
  const int run = static_cast<int>(item / from.length), place = static_cast<int>(item % from.length);
  if (run >= 2 * to.count) return;
  // An odd run out is merged with one of no candidates.
  const auto rankAt = [&](int which, int at) {
    return which < from.count ? from.ranks[static_cast<size_t>(which) * from.length + at] : 0;
  };
  const Rank rank = rankAt(run, place);
  int ahead = 0;
  for (int end = from.length; ahead < end;) {
    const int middle = ahead + (end - ahead) / 2;
    const Rank other = rankAt(run ^ 1, middle);
    if (other > rank || (other == rank && run % 2 == 1)) {
      ahead = middle + 1;
    } else {
      end = middle;
    }
  }
  if (ahead < to.length - place) to.ranks[static_cast<size_t>(run / 2) * to.length + place + ahead] = rank;
}

__global__ void storeIndicesKernel(const Rank* ranks, int length, int count, int32_t* indices) {
  const int place = globalIndex();
  // The index that a rank of zero holds is -1.
  if (place < count) indices[place] = place < length ? static_cast<int32_t>(~ranks[place]) : -1;
}

}  // namespace

void CudaBackend::enqueue(const TokenEntropy& op) {
  if (op.rows == 0) return;
  const int threads = std::min(roundUp(divideUp(op.vocab, kQuadsPerBatch * kQuad), kWarpSize), kEntropyThreads);
  stream_.launch(entropyKernel, {dim3(op.rows), threads}, op, static_cast<float>(1 / std::log(2.0) / op.temperature));
}

void CudaBackend::enqueue(const TopK& op) {
  const auto merged = [&](const Runs& runs) {
    return Runs{nullptr, divideUp(runs.count, 2),
                static_cast<int>(std::min<int64_t>(op.count, 2 * int64_t{runs.length}))};
  };
  const auto sizeOf = [](const Runs& runs) { return static_cast<size_t>(runs.count) * runs.length; };
  Runs runs{nullptr, std::max(1, divideUp(op.size, kChunk)), std::min(op.count, kChunk)};
  size_t room = sizeOf(runs);
  for (Runs later = runs; later.count > 1;) room = std::max(room, sizeOf(later = merged(later)));
  Rank* spare;
  std::tie(runs.ranks, spare) = scratch<Rank, Rank>({room, room});

  stream_.launch(sortChunksKernel, {dim3(runs.count), kMostThreads}, op, runs);
  if (op.count == 0) return;
  while (runs.count > 1) {
    Runs next = merged(runs);
    next.ranks = std::exchange(spare, runs.ranks);
    const size_t items = size_t{2} * next.count * runs.length;
    stream_.launch(mergeRunsKernel,
                   {dim3(static_cast<unsigned>(divideUp<size_t>(items, kMergeThreads))), kMergeThreads}, runs, next);
    runs = next;
  }
  stream_.launch(storeIndicesKernel, {dim3(divideUp(op.count, kMergeThreads)), kMergeThreads}, runs.ranks, runs.length,
                 op.count, op.indices);
}

}  // namespace whorl::cuda
