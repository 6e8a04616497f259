#pragma once

#include <vector>

#include "nn/actor_critic.h"

namespace whorl {

struct EvaluationConfig {
  EnvKind kind;
  int episodes;
  int maxEpisodeSteps;
  uint64_t seed;
  bool deterministic;
};

struct Episodes {
  std::vector<double> returns;
  std::vector<double> lengths;
};

// Plays whole episodes of a built-in environment. After an interrupt the result is undefined.
Episodes evaluate(Backend& backend, ActorCritic& model, const EvaluationConfig& config);

}  // namespace whorl
