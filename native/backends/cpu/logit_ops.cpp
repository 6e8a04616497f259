#include <bit>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <span>

#include "backends/cpu/cpu_backend.h"

namespace whorl::cpu {
namespace {

float logprobOf(float logit, const RowEntropy& row, double temperature) {
  return static_cast<float>((logit - row.largest) / temperature - row.logTotal);
}

// The tokens, likeliest first and with ties to the lower. Sorting a vocabulary takes longer than a small model takes
// for the token, so they are counted into bands of probability, and only a band that a limit falls in is sorted.
class Ranking {
 public:
  // The first `count` tokens, which hold `mass` and end with `last`.
  struct Head {
    int count = 0;
    double mass = 0;
    int32_t last = 0;
  };

  // `room` holds the whole vocabulary.
  Ranking(const float* probabilities, int vocab, int32_t* room)
      : probabilities_(probabilities), vocab_(vocab), room_(room) {
    for (int token = 0; token < vocab; ++token) {
      Band& band = bands_[bandOf(probabilities[token])];
      ++band.count;
      band.mass += probabilities[token];
    }
  }

  // The shortest head with this mass, but of at most `count` tokens, and of none that is impossible.
  Head head(int count, double mass) const {
    Head head;
    int band = kBands - 1;
    for (; band > 0; --band) {
      const Band& next = bands_[band];
      if (next.count > 0 && (head.count + next.count >= count || head.mass + next.mass >= mass)) break;
      head = {head.count + next.count, head.mass + next.mass, 0};
    }
    for (const int32_t token : sorted(band)) {
      if (probabilities_[token] == 0) break;
      head = {head.count + 1, head.mass + probabilities_[token], token};
      if (head.count >= count || head.mass >= mass) break;
    }
    return head;
  }

 private:
  // A float's leading bits rise with it: 16 bands to a doubling, up to 2.
  static constexpr int kShift = 19, kBands = 1 << 11;
  static int bandOf(float probability) { return std::bit_cast<uint32_t>(probability) >> kShift & (kBands - 1); }

  std::span<int32_t> sorted(int band) const {
    int32_t* end = room_;
    for (int token = 0; token < vocab_; ++token) {
      if (bandOf(probabilities_[token]) == band) *end++ = token;
    }
    std::sort(room_, end, [&](int32_t a, int32_t b) {
      return probabilities_[a] > probabilities_[b] || (probabilities_[a] == probabilities_[b] && a < b);
    });
    return {room_, end};
  }

  struct Band {
    int count = 0;
    double mass = 0;
  };
  const float* probabilities_;
  int vocab_;
  int32_t* room_;
  Band bands_[kBands];
};

// Where the running sum of the probabilities passes `remaining`; if rounding leaves it short, the last that is
// possible.
int32_t walk(const float* probabilities, int vocab, double remaining) {
  int32_t found = 0;
  for (int token = 0; token < vocab && remaining >= 0; ++token) {
    if (probabilities[token] > 0) found = token;
    remaining -= probabilities[token];
  }
  return found;
}

// Draws one row's token. Only the few logits that decide it become probabilities.
class RowSampler {
 public:
  // `probabilities` has room for the vocabulary in whole strips, and `room` for twice the vocabulary.
  RowSampler(const Kernels& kernels, const SampleLogits& op, int row, const RowEntropy& sums, float* probabilities,
             int32_t* room)
      : kernels_(kernels),
        op_(op),
        logits_(op.score.logits[row]),
        vocab_(op.score.vocab),
        temperature_(op.score.temperature),
        sums_(sums),
        uniform_(Random(op.keys[row]).uniform(0, 1)),
        probabilities_(probabilities),
        candidates_(room),
        room_(room + vocab_) {}

  struct Drawn {
    int32_t token;
    double remaining = 1;
  };

  Drawn draw(std::span<const int32_t> excluded) const {
    if (op_.greedy) {
      const auto token = static_cast<int32_t>((std::find(logits_, logits_ + vocab_, sums_.largest) - logits_) % vocab_);
      return {token, std::find(excluded.begin(), excluded.end(), token) == excluded.end() ? 1.0 : 0.0};
    }
    if (std::isnan(sums_.entropy)) return {0};
    if (!limited() && excluded.empty()) return {walkBlocks()};

    const int count = gatherCandidates();
    if (!limited()) return drawOthers(count, excluded);
    const Ranking ranking(probabilities_, count, room_);
    Ranking::Head allowed = op_.topK > 0 ? ranking.head(op_.topK, INFINITY) : Ranking::Head{count, 1};
    if (op_.topP < 1) allowed = ranking.head(allowed.count, op_.topP * allowed.mass);
    if (excluded.empty()) return {candidates_[ranking.head(allowed.count, uniform_ * allowed.mass).last]};

    const int last = ranking.head(allowed.count, INFINITY).last;
    const float least = probabilities_[last];
    for (int index = 0; index < count; ++index) {
      if (probabilities_[index] < least || (probabilities_[index] == least && index > last)) probabilities_[index] = 0;
    }
    return drawOthers(count, excluded);
  }

 private:
  bool limited() const { return op_.topK > 0 || op_.topP < 1; }

  // Passes over whole blocks by their mass, and walks only through the one that holds the draw.
  int32_t walkBlocks() const {
    constexpr int kBlock = 1024;
    constexpr double kNegligibleExponent = -40;
    int found = 0;
    double within = uniform_, left = uniform_;
    for (int first = 0; first < vocab_ && left >= 0; first += kBlock) {
      const RowEntropy block = kernels_.entropy(logits_ + first, std::min(kBlock, vocab_ - first), temperature_);
      const double exponent = (block.largest - sums_.largest) / temperature_;
      if (exponent < kNegligibleExponent || !std::isfinite(block.logTotal)) continue;
      found = first;
      within = left;
      left -= std::exp(exponent + block.logTotal - sums_.logTotal);
    }
    const int count = std::min(kBlock, vocab_ - found);
    std::copy_n(logits_ + found, count, probabilities_);
    kernels_.toProbabilities(probabilities_, count, temperature_, sums_, 1);
    return found + walk(probabilities_, count, within);
  }

  // Lists in order some tokens that include all those within the limits, and works out their probabilities.
  int gatherCandidates() const {
    if (limited()) {
      for (const double exponent : {-6.0, -9.0, -12.0, -16.0}) {
        const int count = gatherDownTo(exponent);
        if (op_.topK > 0 ? count >= op_.topK : massOf(count) >= op_.topP) return count;
      }
    }
    return gatherDownTo(-INFINITY);
  }

  double massOf(int count) const { return std::accumulate(probabilities_, probabilities_ + count, 0.0); }

  // Those that are at least e^exponent times as likely as the likeliest.
  int gatherDownTo(double exponent) const {
    constexpr int kRun = 32;
    const double bound = sums_.largest + exponent * temperature_;
    const float least = bound < -FLT_MAX ? -INFINITY : static_cast<float>(bound);
    const float* const logits = logits_;
    float* const gathered = probabilities_;
    int32_t* const tokens = candidates_;
    int count = 0;
    for (int first = 0, vocab = vocab_; first < vocab; first += kRun) {
      const int end = std::min(first + kRun, vocab);
      if (end - first == kRun) {
        // Most runs have none, which this loop finds out with vectors.
        int hits = 0;
        for (int index = 0; index < kRun; ++index) hits += logits[first + index] >= least;
        if (hits == 0) continue;
      }
      for (int token = first; token < end; ++token) {
        gathered[count] = logits[token];
        tokens[count] = token;
        count += logits[token] >= least;
      }
    }
    kernels_.toProbabilities(gathered, count, temperature_, sums_, 1);
    return count;
  }

  // What remains is summed and not found by subtracting, since the excluded may hold all but a millionth.
  Drawn drawOthers(int count, std::span<const int32_t> excluded) const {
    const double whole = massOf(count);
    for (const int32_t token : excluded) {
      const auto index = std::lower_bound(candidates_, candidates_ + count, token) - candidates_;
      if (index < count && candidates_[index] == token) probabilities_[index] = 0;
    }
    const double mass = massOf(count);
    if (mass == 0) return {0, 0};
    if (!limited()) return {candidates_[walk(probabilities_, count, uniform_ * mass)], mass / whole};
    const int possible = count - static_cast<int>(std::count(probabilities_, probabilities_ + count, 0.f));
    return {candidates_[Ranking(probabilities_, count, room_).head(possible, uniform_ * mass).last], mass / whole};
  }

  const Kernels& kernels_;
  const SampleLogits& op_;
  const float* logits_;
  int vocab_;
  double temperature_;
  RowEntropy sums_;
  double uniform_;
  float* probabilities_;
  int32_t *candidates_, *room_;
};

}  // namespace

void CpuBackend::enqueue(const ScoreLogits& op) {
  forEachRow(op.rows, 24.0 * op.vocab, [&](int first, int end) {
    for (int row = first; row < end; ++row) {
      float* const logits = op.logits[row];
      const RowEntropy sums = kernels_.entropy(logits, op.vocab, op.temperature);
      op.entropies[row] = static_cast<float>(sums.entropy);
      op.logprobs[row] = logprobOf(logits[op.tokens[row]], sums, op.temperature);
      if (!op.backward) continue;
      const auto inverseTemperature = static_cast<float>(1 / op.temperature);
      kernels_.toProbabilities(logits, op.vocab, op.temperature, sums, -inverseTemperature);
      logits[op.tokens[row]] += inverseTemperature;
    }
  });
}

void CpuBackend::enqueue(const SampleLogits& op) {
  const ScoreLogits& score = op.score;
  const size_t width = roundUp(score.vocab, kStripWidth);
  const int tasks = taskCount(score.rows, 48.0 * score.rows * score.vocab), lanes = std::min(tasks, pool_.threads());
  for (int lane = 0; lane < lanes; ++lane) reserve(laneMemory_[lane], width);
  int32_t* const candidates = reserve(candidates_, lanes * 2 * width);
  const int32_t* const starts = op.excluded.starts;
  forEachPart(score.rows, tasks, [&](int first, int end, int lane) {
    for (int row = first; row < end; ++row) {
      const float* logits = score.logits[row];
      const RowEntropy sums = kernels_.entropy(logits, score.vocab, score.temperature);
      const RowSampler sampler(kernels_, op, row, sums, laneMemory_[lane].address(), candidates + lane * 2 * width);
      std::span<const int32_t> excluded;
      if (starts) excluded = {op.excluded.tokens + starts[row], op.excluded.tokens + starts[row + 1]};
      const auto [token, remaining] = sampler.draw(excluded);
      if (starts) op.excluded.remaining[row] = static_cast<float>(remaining);
      score.tokens[row] = token;
      score.logprobs[row] = logprobOf(logits[token], sums, score.temperature);
      score.entropies[row] = static_cast<float>(sums.entropy);
    }
  });
}

}  // namespace whorl::cpu
