#include "checks/transformer_support.h"

namespace whorl::checks {
namespace {

// NaN throughout for logits that hold NaN or +Infinity, or nothing finite.
Doubles logSoftmax(Doubles logits, double temperature) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (double& logit : logits) total += std::exp(logit = (logit - largest) / temperature);
  const double logTotal = std::log(total);
  for (double& logit : logits) logit -= logTotal;
  return logits;
}

double entropyOf(const Doubles& logprobs) {
  double entropy = 0;
  for (const double logprob : logprobs) entropy -= logprob == -INFINITY ? 0 : std::exp(logprob) * logprob;
  return entropy;
}

struct Logits {
  int rows;
  int vocab;
  double temperature;
  bool hostile;  // the first rows are level, open with -Infinity, and hold a NaN, a +Infinity and nothing finite
};

// What scoring and sampling share.
class LogitTrial : public Trial {
 protected:
  LogitTrial(Backend& backend, const Logits& shape)
      : backend_(backend),
        shape_(shape),
        padding_{1, shape.vocab},
        stride_(padding_.width() + kPanelWidth),
        given_(shape.rows * stride_, NAN),
        tokens_(backend, std::vector<int32_t>(shape.rows, -1)),
        logprobs_(poisoned(backend, shape.rows)),
        // Not NaN, which some rows are to get.
        entropies_(backend, std::vector<float>(shape.rows, -1)) {
    for (int row = 0; row < shape.rows; ++row) {
      float* const logits = &given_[row * stride_];
      std::fill_n(logits, padding_.width(), 0.f);
      // Below the padding's zeros, which would win if they counted. Two are either tied or too far apart for
      // rounding to reorder them.
      for (int token = 0; token < shape.vocab; ++token) logits[token] = -1 - static_cast<float>(random_.below(48)) / 8;
    }
    if (shape.hostile) {
      std::fill_n(&given_[0], shape.vocab, -300.f);
      std::fill_n(&given_[stride_], shape.vocab * 2 / 3, -INFINITY);
      given_[2 * stride_ + shape.vocab / 2] = NAN;
      given_[3 * stride_ + shape.vocab - 1] = INFINITY;
      std::fill_n(&given_[4 * stride_], shape.vocab, -INFINITY);
    }
    logits_ = Buffer(backend, given_);
  }

  ScoreLogits operation(bool backward) const {
    return {shape_.rows,       shape_.vocab,        {logits_.address(), stride_}, shape_.temperature,
            tokens_.address(), logprobs_.address(), entropies_.address(),         backward};
  }

  Doubles logitsOf(int row) const { return sliceOf(given_, row * stride_, shape_.vocab); }

  // Compares the scores, and calls visit(row, token, logprobs) for each row that has a softmax.
  template <class Visit>
  void compareRows(Discrepancy& discrepancy, const Visit& visit) const {
    const auto tokens = tokens_.download();
    const auto logprobs = logprobs_.download(), entropies = entropies_.download();
    for (int row = 0; row < shape_.rows; ++row) {
      // Even a bad row's token may be looked up in a table.
      if (tokens[row] < 0 || tokens[row] >= shape_.vocab) return discrepancy.require(false);
      const Doubles expected = logSoftmax(logitsOf(row), shape_.temperature);
      const double entropy = entropyOf(expected);
      discrepancy.compare(entropies[row], entropy);
      if (std::isnan(entropy)) continue;
      discrepancy.compare(logprobs[row], expected[tokens[row]]);
      visit(row, tokens[row], expected);
    }
  }

  Backend& backend_;
  Logits shape_;
  Padding padding_;
  size_t stride_;
  Inputs random_;
  std::vector<float> given_;
  Buffer<int32_t> tokens_;
  Buffer<float> logits_, logprobs_, entropies_;
};

struct Scoring : Logits {
  bool backward;
};

class ScoreTrial : public LogitTrial {
 public:
  ScoreTrial(Backend& backend, const Scoring& scoring)
      : LogitTrial(backend, scoring), backward_(scoring.backward), chosen_(scoring.rows) {
    for (int32_t& token : chosen_) token = random_.below(scoring.vocab);
    chosen_.back() = scoring.vocab - 1;
    tokens_.upload(chosen_);
  }

  void run() override { backend_.enqueue(operation(backward_)); }

  double check() override {
    run();
    const auto found = logits_.download();
    Discrepancy discrepancy;
    discrepancy.require(tokens_.download() == chosen_);
    compareRows(discrepancy, [&](int row, int token, const Doubles& logprobs) {
      if (!backward_) return;
      Doubles expected(shape_.vocab);
      for (int other = 0; other < shape_.vocab; ++other)
        expected[other] = ((other == token) - std::exp(logprobs[other])) / shape_.temperature;
      discrepancy.compare(sliceOf(found, row * stride_, shape_.vocab), expected, 1);
      discrepancy.require(paddingIsZero({&found[row * stride_], static_cast<size_t>(padding_.width())}, padding_));
      if (std::isinf(logprobs[token])) return;
      const int other = row % 2 ? token : random_.below(shape_.vocab);
      discrepancy.compare(found[row * stride_ + other], derivativeOf([&](double nudge) {
                            Doubles logits = logitsOf(row);
                            logits[other] += nudge;
                            return logSoftmax(std::move(logits), shape_.temperature)[token];
                          }));
    });
    return discrepancy.worst();
  }

 private:
  bool backward_;
  std::vector<int32_t> chosen_;
};

struct Sampling : Logits {
  int topK = 0;
  double topP = 1;
  bool greedy = false;
  bool excluding = false;
};

class SampleTrial : public LogitTrial {
 public:
  SampleTrial(Backend& backend, const Sampling& sampling) : LogitTrial(backend, sampling), sampling_(sampling) {
    std::vector<uint64_t> keys(sampling.rows);
    for (int row = 0; row < sampling.rows; ++row) keys[row] = childKey(sampling.vocab, row);
    keys_ = Buffer(backend, keys);
    if (!sampling.excluding) return;
    // Up to five of a row's likeliest tokens, which may be all that the limits allow, and one of any kind.
    std::vector<int32_t> starts{0}, tokens;
    for (int row = 0; row < sampling.rows; ++row) {
      Doubles logits = logitsOf(row);
      for (int count = row % 6; count > 0; --count) {
        const auto likeliest = std::max_element(logits.begin(), logits.end());
        tokens.push_back(static_cast<int32_t>(likeliest - logits.begin()));
        *likeliest = -INFINITY;
      }
      if (row % 4 < 2) tokens.push_back(random_.below(sampling.vocab));
      starts.push_back(static_cast<int32_t>(tokens.size()));
    }
    starts_ = Buffer(backend, starts);
    excluded_ = Buffer(backend, tokens);
    remaining_ = poisoned(backend, sampling.rows);
  }

  void run() override {
    SampleLogits op{operation(false), sampling_.greedy, sampling_.topK, sampling_.topP, keys_.address()};
    if (sampling_.excluding) op.excluded = {starts_.address(), excluded_.address(), remaining_.address()};
    backend_.enqueue(op);
  }

  double check() override {
    run();
    const auto keys = keys_.download();
    Discrepancy discrepancy;
    compareRows(discrepancy, [&](int row, int token, Doubles probabilities) {
      for (double& value : probabilities) value = std::exp(value);
      std::vector<int> allowed = allowedTokens(probabilities);
      const auto add = [&](double sum, int other) { return sum + probabilities[other]; };
      const double whole = std::accumulate(allowed.begin(), allowed.end(), 0.0, add);
      for (const int32_t other : excludedFrom(row)) std::erase(allowed, other);
      const double total = std::accumulate(allowed.begin(), allowed.end(), 0.0, add);
      if (sampling_.excluding) {
        const float remaining = remaining_.download()[row];
        if (total == 0) return discrepancy.require(remaining == 0);
        discrepancy.compare(remaining * whole / total, 1.0);
      }
      const auto drawn = std::find(allowed.begin(), allowed.end(), token);
      if (drawn == allowed.end() || probabilities[token] == 0) return discrepancy.require(false);
      // The token's share of [0, 1) must hold the key's draw, and the error is how far it misses.
      const double before = std::accumulate(allowed.begin(), drawn, 0.0, add);
      const double uniform = Random(keys[row]).uniform(0, 1);
      discrepancy.compare(std::clamp(uniform, before / total, add(before, token) / total), uniform);
    });
    return discrepancy.worst();
  }

 private:
  std::vector<int32_t> excludedFrom(int row) const {
    if (!sampling_.excluding) return {};
    const auto starts = starts_.download(), tokens = excluded_.download();
    return {tokens.begin() + starts[row], tokens.begin() + starts[row + 1]};
  }

  // In the order in which they share out [0, 1): the vocabulary's, or under any limit the likeliest first, with ties
  // to the lower token.
  std::vector<int> allowedTokens(const Doubles& probabilities) const {
    std::vector<int> tokens(shape_.vocab);
    std::iota(tokens.begin(), tokens.end(), 0);
    const int most = sampling_.greedy ? 1 : sampling_.topK;
    if (most == 0 && sampling_.topP == 1) return tokens;
    std::stable_sort(tokens.begin(), tokens.end(), [&](int a, int b) { return probabilities[a] > probabilities[b]; });
    if (most > 0) tokens.resize(std::min(most, shape_.vocab));
    double total = 0, held = 0;
    for (const int token : tokens) total += probabilities[token];
    size_t kept = 0;
    while (kept < tokens.size() && held < sampling_.topP * total) held += probabilities[tokens[kept++]];
    tokens.resize(kept);
    return tokens;
  }

  Sampling sampling_;
  Buffer<uint64_t> keys_;
  Buffer<int32_t> starts_, excluded_;
  Buffer<float> remaining_;
};

}  // namespace

void addLogitCases(std::vector<Case>& cases) {
  // The CPU reads whole lines of 16 in blocks of 1024.
  for (const Scoring& shape :
       {Scoring{{2, 1, 1, false}, true}, Scoring{{9, 15, 0.7, true}, true}, Scoring{{7, 33, 0.05, true}, true},
        Scoring{{7, 1024, 1, true}, false}, Scoring{{23, 1041, 2, true}, true}}) {
    const std::string name = text("score logits ", shape.rows, " x ", shape.vocab, shape.backward ? ", slopes" : "");
    cases.push_back(makeCase<ScoreTrial>(name, Use::selfTest, 1e-5, shape));
  }
  constexpr Logits single{2, 1, 1, false}, narrow{60, 37, 0.7, true}, wide{14, 1041, 1.5, true};
  // Most of its tokens are too unlikely for the CPU to rank, and its draws fall in any of four blocks.
  constexpr Logits cold{12, 3100, 0.1, true};
  // No top-p is a whole number of a level row's tokens, where rounding would decide.
  for (const Sampling& shape : {Sampling{single},
                                Sampling{single, 3, 0.5},
                                Sampling{narrow},
                                Sampling{wide},
                                Sampling{narrow, 0, 1, true},
                                Sampling{wide, 5, 0.5, true},
                                Sampling{narrow, 1},
                                Sampling{narrow, 5},
                                Sampling{narrow, 100},
                                Sampling{narrow, 0, 0.6},
                                Sampling{narrow, 0, 1e-9},
                                Sampling{wide, 0, 0.95},
                                Sampling{narrow, 7, 0.6},
                                Sampling{wide, 50, 0.83},
                                Sampling{cold},
                                Sampling{cold, 0, 0.9137},
                                Sampling{cold, 600},
                                Sampling{single, 0, 1, false, true},
                                Sampling{narrow, 0, 1, false, true},
                                Sampling{narrow, 0, 1, true, true},
                                Sampling{narrow, 4, 1, false, true},
                                Sampling{narrow, 0, 0.6, false, true},
                                Sampling{wide, 50, 0.83, false, true}}) {
    const std::string name =
        text("sample logits ", shape.rows, " x ", shape.vocab, shape.greedy ? ", greedy" : "",
             shape.topK > 0 ? text(", top-k ", shape.topK) : "", shape.topP < 1 ? text(", top-p ", shape.topP) : "",
             shape.excluding ? ", excluding" : "");
    cases.push_back(makeCase<SampleTrial>(name, Use::selfTest, 1e-5, shape));
  }
}

}  // namespace whorl::checks
