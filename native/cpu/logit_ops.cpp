#include <span>

#include "cpu/cpu_backend.h"

namespace whorl::cpu {
namespace {

float logprobOf(float logit, const RowEntropy& row, double temperature) {
  return static_cast<float>((logit - row.largest) / temperature - row.logTotal);
}

// The tokens that top-k and then top-p leave, likeliest first. `room` holds the whole vocabulary.
std::span<int32_t> likeliest(const SampleLogits& op, const float* probabilities, int32_t* room) {
  const int vocab = op.score.vocab;
  // Together, the tokens below this hold less than top-p cuts off.
  const double least = op.topK > 0 ? 0 : (1 - op.topP) / vocab / 2;
  size_t found = 0;
  for (int token = 0; token < vocab; ++token) {
    if (probabilities[token] > least) room[found++] = token;
  }
  const std::span<int32_t> best(room, op.topK > 0 ? std::min<size_t>(op.topK, found) : found);
  std::partial_sort(room, room + best.size(), room + found, [&](int32_t a, int32_t b) {
    return probabilities[a] > probabilities[b] || (probabilities[a] == probabilities[b] && a < b);
  });

  double total = op.topK > 0 ? 0 : 1, held = 0;
  for (const int32_t token : best) total += op.topK > 0 ? probabilities[token] : 0;
  size_t kept = 0;
  while (kept < best.size() && (kept == 0 || held < op.topP * total)) held += probabilities[best[kept++]];
  return best.first(kept);
}

// Where the running sum of the probabilities passes `remaining`; if rounding leaves it short, the last that is
// possible.
template <class TokenAt>
int32_t walk(const float* probabilities, size_t count, const TokenAt& tokenAt, double remaining) {
  int32_t token = 0;
  for (size_t index = 0; index < count && remaining >= 0; ++index) {
    const float probability = probabilities[tokenAt(index)];
    if (probability > 0) token = tokenAt(index);
    remaining -= probability;
  }
  return token;
}

int32_t draw(const SampleLogits& op, const float* probabilities, int32_t* room, double uniform) {
  if (op.topK == 0 && op.topP == 1) {
    return walk(probabilities, op.score.vocab, [](size_t index) { return static_cast<int32_t>(index); }, uniform);
  }
  const std::span<int32_t> allowed = likeliest(op, probabilities, room);
  double total = 0;
  for (const int32_t token : allowed) total += probabilities[token];
  return walk(probabilities, allowed.size(), [&](size_t index) { return allowed[index]; }, uniform * total);
}

}  // namespace

void CpuBackend::enqueue(const ScoreLogits& op) {
  forEachRow(op.rows, 24.0 * op.vocab, [&](int first, int end) {
    for (int row = first; row < end; ++row) {
      float* const logits = op.logits[row];
      const RowEntropy sums = kernels_.entropy(logits, op.vocab, op.temperature);
      op.entropies[row] = static_cast<float>(sums.entropy);
      op.logprobs[row] = logprobOf(logits[op.tokens[row]], sums, op.temperature);
      if (!op.slopes) continue;
      const auto slope = static_cast<float>(1 / op.temperature);
      kernels_.toProbabilities(logits, op.vocab, op.temperature, sums, -slope);
      logits[op.tokens[row]] += slope;
    }
  });
}

void CpuBackend::enqueue(const SampleLogits& op) {
  const ScoreLogits& score = op.score;
  const size_t width = roundUp(score.vocab, kStripWidth);
  const int tasks = taskCount(score.rows, 48.0 * score.rows * score.vocab), lanes = std::min(tasks, pool_.threads());
  for (int lane = 0; lane < lanes; ++lane) reserve(laneMemory_[lane], width);
  int32_t* const candidates = reserve(candidates_, lanes * width);
  forEachPart(score.rows, tasks, [&](int first, int end, int lane) {
    for (int row = first; row < end; ++row) {
      const float* logits = score.logits[row];
      const RowEntropy sums = kernels_.entropy(logits, score.vocab, score.temperature);
      int32_t token = 0;
      if (op.greedy) {
        token = static_cast<int32_t>((std::find(logits, logits + score.vocab, sums.largest) - logits) % score.vocab);
      } else if (!std::isnan(sums.entropy)) {
        float* const probabilities = laneMemory_[lane].address();
        std::copy_n(logits, width, probabilities);
        kernels_.toProbabilities(probabilities, score.vocab, score.temperature, sums, 1);
        token = draw(op, probabilities, candidates + lane * width, Random(op.keys[row]).uniform(0, 1));
      }
      score.tokens[row] = token;
      score.logprobs[row] = logprobOf(logits[token], sums, score.temperature);
      score.entropies[row] = static_cast<float>(sums.entropy);
    }
  });
}

}  // namespace whorl::cpu
