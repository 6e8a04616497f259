// A block for each row of logits.
#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/device/softmax.cuh"

namespace whorl::cuda {
namespace {

__device__ void storeScores(const ScoreLogits& op, const RowSoftmax& softmax, float logit) {
  op.logprobs[blockIndex()] = softmax.logprobOf(logit);
  op.entropies[blockIndex()] = softmax.entropy();
}

__global__ void __launch_bounds__(kSoftmaxThreads, 1) scoreKernel(const __grid_constant__ ScoreLogits op, float scale) {
  float* const logits = op.logits[blockIndex()];
  const int token = op.tokens[blockIndex()];
  const float logit = logits[token];  // before the softmax's barriers, after which it is overwritten
  const RowSoftmax softmax(logits, op.vocab, op.temperature, scale);
  if (threadIndex() == 0) storeScores(op, softmax, logit);
  if (!op.backward) return;
  const auto inverseTemperature = static_cast<float>(1 / op.temperature),
             share = static_cast<float>(1 / softmax.total());
  for (int index = threadIndex(); index < op.vocab; index += threadsPerBlock()) {
    logits[index] = ((index == token) - softmax.weightOf(logits[index]) * share) * inverseTemperature;
  }
}

// Tokens in an order: the higher a rank, the earlier its token.
using Rank = uint64_t;
constexpr int kTokenBits = 22;
static_assert(limits::kVocabulary <= 1 << kTokenBits);

struct Mass {
  double sum;

  __device__ void add(const Mass& other) { sum += other.sum; }
};

// Cuts the order of a row's tokens by their count or their probability. It bisects the ranks, and so needs no sort.
struct Ranking {
  const float* logits;
  int vocab;
  const RowSoftmax& softmax;
  bool likeliestFirst;  // or else by id
  // These keep their ranks, and have no mass.
  const int32_t* excluded = nullptr;
  int excludedCount = 0;

  __device__ bool excludes(int token) const {
    for (int index = 0; index < excludedCount; ++index) {
      if (excluded[index] == token) return true;
    }
    return false;
  }

  __device__ Rank rankOf(int token) const {
    const Rank byId = (Rank{1} << kTokenBits) - 1 - token;
    return likeliestFirst ? Rank{orderedBits(logits[token])} << kTokenBits | byId : byId;
  }

  __device__ static int tokenOf(Rank rank) { return static_cast<int>(~rank & ((1 << kTokenBits) - 1)); }

  __device__ Rank best() const {
    Rank most = 0;
    for (int token = threadIndex(); token < vocab; token += threadsPerBlock())
      most = most > rankOf(token) ? most : rankOf(token);
    return reduceBlock(most, [](Rank a, Rank b) { return a > b ? a : b; });
  }

  __device__ double massFrom(Rank least, bool counting) const {
    Mass mass{};
    for (int token = threadIndex(); token < vocab; token += threadsPerBlock()) {
      if (rankOf(token) >= least && !excludes(token)) mass.add({counting ? 1 : softmax.weightOf(logits[token])});
    }
    mass = reduceBlock(mass, Sum());
    __syncthreads();  // before the next sum
    return mass.sum;
  }

  // The rank of the token at which the running mass first passes `amount`; zero if it never does.
  __device__ Rank passing(double amount, bool counting) const {
    Rank found = 0;
    for (Rank bit = Rank{1} << (kTokenBits + (likeliestFirst ? 31 : -1)); bit > 0; bit >>= 1) {
      if (massFrom(found | bit, counting) > amount) found |= bit;
    }
    return found;
  }
};

__global__ void __launch_bounds__(kSoftmaxThreads, 1)
    sampleKernel(const __grid_constant__ SampleLogits op, float scale) {
  const ScoreLogits& score = op.score;
  const float* logits = score.logits[blockIndex()];
  const RowSoftmax softmax(logits, score.vocab, score.temperature, scale);
  const Ranking ranking{logits, score.vocab, softmax, op.greedy || op.topK > 0 || op.topP < 1};
  Ranking others = ranking;
  if (const int32_t* starts = op.excluded.starts) {
    others.excluded = op.excluded.tokens + starts[blockIndex()];
    others.excludedCount = starts[blockIndex() + 1] - starts[blockIndex()];
  }
  Rank drawn;
  float remaining = 1;
  if (op.greedy) {
    drawn = ranking.best();
    if (others.excludes(Ranking::tokenOf(drawn))) remaining = 0;
  } else {
    Rank last = op.topK > 0 ? ranking.passing(op.topK - 0.5, true) : 0;
    // The token that just reaches the share is the last one kept.
    if (op.topP < 1) last = ranking.passing(op.topP * (1 - 1e-12) * ranking.massFrom(last, false), false);
    const double mass = others.massFrom(last, false);
    if (others.excludedCount > 0) remaining = static_cast<float>(mass / ranking.massFrom(last, false));
    drawn = others.passing(Random(op.keys[blockIndex()]).uniform(0, 1) * mass, false);
  }
  if (threadIndex() > 0) return;
  // Logits that are not finite leave no token drawn.
  const int token = Ranking::tokenOf(drawn) < score.vocab ? Ranking::tokenOf(drawn) : 0;
  score.tokens[blockIndex()] = token;
  if (op.excluded.starts) op.excluded.remaining[blockIndex()] = remaining;
  storeScores(score, softmax, logits[token]);
}

}  // namespace

void CudaBackend::enqueue(const ScoreLogits& op) {
  if (op.rows > 0) stream_.launch(scoreKernel, softmaxLaunch(op.rows, op.vocab), op, softmaxScale(op.temperature));
}

void CudaBackend::enqueue(const SampleLogits& op) {
  const ScoreLogits& score = op.score;
  if (score.rows > 0)
    stream_.launch(sampleKernel, softmaxLaunch(score.rows, score.vocab), op, softmaxScale(score.temperature));
}

}  // namespace whorl::cuda
