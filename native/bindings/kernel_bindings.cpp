// The public kernels. They run on the CPU, on the callers' arrays in place.
#include <algorithm>
#include <initializer_list>

#include "bindings/instance.h"
#include "search/diverse_pick.h"

namespace whorl::bindings {
namespace {

using Bytes = std::span<const std::byte>;

void requireApart(Bytes output, const char* name, std::initializer_list<Bytes> others) {
  const auto start = [](Bytes bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); };
  for (const Bytes other : others) {
    if (start(output) < start(other) + other.size() && start(other) < start(output) + output.size()) {
      throw invalidArgument(name, "an array of its own", "one that shares memory with another argument");
    }
  }
}

// Names the input behind an advantage that is not finite.
[[noreturn]] void blameGaeInput(const Gae& op) {
  const size_t samples = static_cast<size_t>(op.steps) * op.envs;
  requireFinite(std::span(op.rewards, samples), "rewards");
  requireFinite(std::span(op.values, samples), "values");
  std::vector<float> used(samples);
  for (size_t sample = 0; sample < samples; ++sample) {
    if (op.truncated[sample] && !op.terminated[sample]) used[sample] = op.finalValues[sample];
  }
  requireFinite(std::span(used), "finalValues");
  requireFinite(std::span(op.lastValues, op.envs), "lastValues");
  throw Error("NON_FINITE", "The advantages overflow float32: rewards or values are too large");
}

Napi::Value computeGae(Call call) {
  const int steps = Argument(call[0], "steps").integer(1, limits::kRows);
  const int envs = Argument(call[1], "envs").integer(1, limits::kRows);
  const size_t samples = static_cast<size_t>(steps) * envs;
  const char* shape = "steps x envs";
  const auto rewards = Argument(call[2], "rewards").array<const float>(samples, shape);
  const auto values = Argument(call[3], "values").array<const float>(samples, shape);
  const auto terminated = Argument(call[4], "terminated").array<const uint8_t>(samples, shape);
  auto truncated = Argument(call[5], "truncated").optionalArray<const uint8_t>(samples, shape);
  auto finalValues = Argument(call[6], "finalValues").optionalArray<const float>(samples, shape);
  const auto lastValues = Argument(call[7], "lastValues").array<const float>(envs, "envs");
  const float gamma = Argument(call[8], "gamma").real(0, 1);
  const float lambda = Argument(call[9], "lambda").real(0, 1);
  const auto advantages = Argument(call[10], "out.advantages").array<float>(samples, shape);
  const auto returns = Argument(call[11], "out.returns").array<float>(samples, shape);

  if (finalValues.empty() && !std::equal(truncated.begin(), truncated.end(), terminated.begin(),
                                         [](uint8_t cut, uint8_t ended) { return !cut || ended; })) {
    throw Argument(call[6], "finalValues").refuse("given when a step is truncated");
  }
  // Termination wins over truncation, so these stand-ins are never used.
  if (truncated.empty()) truncated = terminated;
  if (finalValues.empty()) finalValues = values;
  const auto inputs = {as_bytes(rewards),   as_bytes(values),      as_bytes(terminated),
                       as_bytes(truncated), as_bytes(finalValues), as_bytes(lastValues)};
  requireApart(as_bytes(advantages), "out.advantages", inputs);
  requireApart(as_bytes(returns), "out.returns", inputs);
  requireApart(as_bytes(returns), "out.returns", {as_bytes(advantages)});

  int32_t nonFinite;
  const Gae op{.steps = steps,
               .envs = envs,
               .rewards = rewards.data(),
               .values = values.data(),
               .terminated = terminated.data(),
               .truncated = truncated.data(),
               .finalValues = finalValues.data(),
               .lastValues = lastValues.data(),
               .gamma = gamma,
               .lambda = lambda,
               .advantages = advantages.data(),
               .returns = returns.data(),
               .nonFinite = &nonFinite};
  Instance::of(call.Env()).sharedBackend(threadCount(call[12]))->enqueue(op);
  if (nonFinite) blameGaeInput(op);
  return {};
}

Napi::Value tokenEntropy(Call call) {
  const int vocab = Argument(call[1], "vocab").integer(1, limits::kRows);
  const auto [logits, rows] = Argument(call[0], "logits").rows(vocab, "vocab");
  const Argument givenIds(call[2], "tokenIds");
  givenIds.optionalArray<const int32_t>(rows, "one for each row of logits");
  const auto tokenIds = givenIds.absent() ? std::vector<int32_t>() : givenIds.integers(rows, 0, vocab - 1);
  std::vector<float> entropy(rows), logprob(tokenIds.size());
  Instance::of(call.Env())
      .sharedBackend(threadCount(call[4]))
      ->enqueue(TokenEntropy{.rows = rows,
                             .vocab = vocab,
                             .logits = logits.data(),
                             .tokenIds = addressOf(std::span(tokenIds)),
                             .temperature = Argument(call[3], "temperature").number(1e-20, 1e20),
                             .entropy = entropy.data(),
                             .logprob = logprob.data()});
  for (int row = 0; row < rows; ++row) {
    if (std::isfinite(entropy[row])) continue;
    throw Error("NON_FINITE", text("Row ", row, " of logits must hold a finite value, and no NaN or +Infinity"));
  }
  auto result = Napi::Object::New(call.Env());
  result["entropy"] = toTypedArray(call.Env(), entropy);
  if (!givenIds.absent()) result["logprob"] = toTypedArray(call.Env(), logprob);
  return result;
}

// The scores and the mask, which both kinds of selection begin with.
Candidates readCandidates(Call call) {
  const auto scores = Argument(call[0], "scores").rows(1, "one score").values;
  const size_t size = scores.size();
  const auto mask = Argument(call[2], "mask").optionalArray<const uint8_t>(size, "as scores");
  for (size_t index = 0; index < size; ++index) {
    if (!std::isnan(scores[index]) || (!mask.empty() && !mask[index])) continue;
    throw Error("NON_FINITE", text("scores[", index, "] must be a number; got NaN"));
  }
  return {scores, mask, {}, {}};
}

int readCount(Call call, const Candidates& candidates) {
  return static_cast<int>(std::min<size_t>(Argument(call[1], "count").safeInteger(), candidates.scores.size()));
}

Napi::Value selectTop(Call call) {
  const Candidates candidates = readCandidates(call);
  std::vector<int32_t> indices(readCount(call, candidates));
  Instance::of(call.Env())
      .sharedBackend(1)
      ->enqueue(TopK{.size = static_cast<int>(candidates.scores.size()),
                     .scores = candidates.scores.data(),
                     .mask = addressOf(candidates.mask),
                     .count = static_cast<int>(indices.size()),
                     .indices = indices.data()});
  std::erase(indices, -1);
  return toTypedArray(call.Env(), indices);
}

Napi::Value selectDiverse(Call call) {
  Candidates candidates = readCandidates(call);
  const size_t size = candidates.scores.size();
  candidates.positions = Argument(call[3], "diverse.positions").optionalArray<const int32_t>(size, "as scores");
  candidates.groups = Argument(call[4], "diverse.groups").optionalArray<const int32_t>(size, "as scores");
  const int upsampling = Argument(call[5], "diverse.upsampling").integer(1, limits::kRows);
  return toTypedArray(call.Env(), diversePick(candidates, readCount(call, candidates), upsampling));
}

}  // namespace

void exportKernels(Napi::Object exports) {
  exportFunction<computeGae>(exports, "computeGae");
  exportFunction<tokenEntropy>(exports, "tokenEntropy");
  exportFunction<selectTop>(exports, "selectTop");
  exportFunction<selectDiverse>(exports, "selectDiverse");
}

}  // namespace whorl::bindings
