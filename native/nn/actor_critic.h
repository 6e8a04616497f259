#pragma once

#include <optional>
#include <vector>

#include "nn/mlp.h"
#include "nn/normalizer.h"

namespace whorl {

struct ModelSpec {
  int observationSize;
  std::vector<int32_t> hidden;
  Activation activation = Activation::tanh;
  std::vector<int32_t> choices = {};  // per discrete action dimension
  int continuous = 0;                 // continuous action dimensions, which follow the choices
  Normalization normalizeObservations = Normalization::off;
  bool normalizeActions = false;
  int criticOutputs = 1;  // see ops/rewards.h
};

// Two separate networks of the same hidden sizes: a policy, with its action head, and a value function. The
// parameters are the actor's, then the log deviations of continuous actions, then the critic's.
class ActorCritic {
 public:
  // The parameters start at zero.
  ActorCritic(Backend& backend, const ModelSpec& spec);
  ActorCritic(const ActorCritic&) = delete;

  // Orthogonal weights, with a gain of 0.01 for the policy's outputs and 1 for the value.
  void initialize(uint64_t seed, float logStd);

  const ModelSpec& spec() const { return spec_; }
  ParameterSet& parameters() { return parameters_; }
  Normalizer* normalizer() { return normalizer_ ? &*normalizer_ : nullptr; }

  // For the fused operations, with the observations' scaling.
  const PolicyView& policy() const { return policy_; }
  // The critic's first output alone.
  const MlpView& value() const { return value_; }
  // The critic's first bias, which moves every value alike.
  float* valueBias() const { return parameters_.values().address() + valueBias_; }
  // Once the parameters have a gradient.
  MlpBackward actorBackward() const { return {policy_.mlp, actor_.gradient(), spec_.continuous}; }
  MlpBackward criticBackward() const { return {critic_.view(value_.scaling), critic_.gradient()}; }

 private:
  ModelSpec spec_;
  ParameterSet parameters_;
  Mlp actor_;
  int64_t logStd_;
  Mlp critic_;
  int64_t valueBias_;
  Buffer<int32_t> choices_;
  std::optional<Normalizer> normalizer_;
  PolicyView policy_;
  MlpView value_;
};

}  // namespace whorl
