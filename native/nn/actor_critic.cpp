#include "nn/actor_critic.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace whorl {
namespace {

int policyOutputs(const ModelSpec& spec) {
  const int64_t outputs = std::accumulate(spec.choices.begin(), spec.choices.end(), int64_t{spec.continuous});
  if (outputs < 1 || outputs > limits::kPolicyOutputs) {
    throw invalidArgument("actionSpace", text("from 1 to ", limits::kPolicyOutputs, " choices or dimensions in all"),
                          outputs);
  }
  return static_cast<int>(outputs);
}

}  // namespace

ActorCritic::ActorCritic(Backend& backend, const ModelSpec& spec)
    : spec_(spec),
      parameters_(backend),
      actor_(parameters_, "actor", spec.observationSize, spec.hidden, policyOutputs(spec), spec.activation),
      logStd_(parameters_.addVector("actor.log_std", spec.continuous)),
      critic_(parameters_, "critic", spec.observationSize, spec.hidden, spec.criticOutputs, spec.activation),
      valueBias_(parameters_.tensor(text("critic.", spec.hidden.size(), ".bias")).offset),
      choices_(backend, spec.choices) {
  parameters_.allocate();
  InputScaling scaling;
  if (spec.normalizeObservations != Normalization::off) {
    scaling = normalizer_.emplace(backend, spec.observationSize, spec.normalizeObservations).scaling();
  }
  policy_ = {.mlp = actor_.view(scaling),
             .head = {.dimensions = spec.continuous + static_cast<int>(spec.choices.size()),
                      .inputs = actor_.outputSize(),
                      .choices = choices_.address(),
                      .logStd = parameters_.values().address() + logStd_,
                      .normalized = spec.normalizeActions && spec.continuous > 0,
                      .continuous = spec.continuous}};
  value_ = critic_.view(scaling);
  value_.layout.output.outputs = 1;
}

void ActorCritic::initialize(uint64_t seed, float logStd) {
  Random random(rootKey(seed, Purpose::weights));
  std::vector<float> values(parameters_.size());
  actor_.initialize(values, 0.01, random);
  critic_.initialize(values, 1, random);
  std::fill_n(values.begin() + logStd_, spec_.continuous, logStd);
  // Standardised returns average 0, so states not yet visited look better than the rest. Without that, a policy
  // that has seen no reward drifts, and stops exploring before it finds a distant goal.
  constexpr float kOptimism = 2;
  if (spec_.criticOutputs == 2) values[valueBias_] = kOptimism;
  parameters_.values().upload(values);
}

}  // namespace whorl
