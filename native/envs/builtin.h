#pragma once

#include <cstddef>
#include <vector>

#include "core/operations.h"
#include "envs/classic_control.h"

namespace whorl {

// In the order of EnvKind.
constexpr const char* kEnvIds[] = {"CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0",
                                   "Pendulum-v1"};

// Calls visit(Env{}) with the environment's type, so that its physics is inlined into the caller's loop.
template <class Visit>
auto visitEnv(EnvKind kind, const Visit& visit) {
  switch (kind) {
    case EnvKind::cartPole: return visit(CartPole{});
    case EnvKind::acrobot: return visit(Acrobot{});
    case EnvKind::mountainCar: return visit(MountainCar{});
    case EnvKind::mountainCarContinuous: return visit(MountainCarContinuous{});
    case EnvKind::pendulum: break;
  }
  return visit(Pendulum{});
}

struct EnvShape {
  int observationSize;
  int choices;
  int timeLimit;
};

inline EnvShape shapeOf(EnvKind kind) {
  return visitEnv(kind, [](auto env) { return EnvShape{env.observationSize, env.choices, env.timeLimit}; });
}

template <class Env>
WHORL_PORTABLE void beginEpisode(EnvState& state, uint64_t resetKey, int env) {
  Random random(childKey(childKey(resetKey, env), static_cast<uint64_t>(state.episodes)));
  Env::reset(state.physics, random);
  state.elapsed = 0;
  state.episodes += 1;
}

// One environment's step, as a rollout stores it.
template <class Env>
struct Transition {
  float action;
  float logProb;
  float reward;
  bool terminated;
  bool truncated;
  float finalObservation[Env::observationSize];  // where truncated
  float next[Env::observationSize];

  // Applies the action, and begins a new episode if that ends this one.
  WHORL_PORTABLE void play(EnvState& state, uint64_t resetKey, int env) {
    const Outcome outcome =
        Env::step(state.physics, Env::choices ? action : clamp(action, -Env::actionLimit, Env::actionLimit));
    state.elapsed += 1;
    reward = static_cast<float>(outcome.reward);
    terminated = outcome.terminated;
    truncated = !terminated && state.elapsed >= Env::timeLimit;
    if (truncated) Env::observe(state.physics, finalObservation);
    if (truncated || terminated) beginEpisode<Env>(state, resetKey, env);
    Env::observe(state.physics, next);
  }

  WHORL_PORTABLE void store(const RolloutView& rollout, size_t sample) const {
    constexpr int kSize = Env::observationSize;
    rollout.actions[sample] = action;
    rollout.logProbs[sample] = logProb;
    rollout.rewards[sample] = reward;
    rollout.terminated[sample] = terminated;
    rollout.truncated[sample] = truncated;
    for (int index = 0; index < kSize; ++index)
      rollout.observations[(sample + rollout.envs) * kSize + index] = next[index];
    for (int index = 0; truncated && index < kSize; ++index)
      rollout.finalObservations[sample * kSize + index] = finalObservation[index];
  }
};

// Environments at the start of their first episodes.
inline std::vector<EnvState> freshStates(EnvKind kind, uint64_t resetKey, int count) {
  std::vector<EnvState> states(count);
  visitEnv(kind, [&]<class Env>(Env) {
    for (int env = 0; env < count; ++env) beginEpisode<Env>(states[env], resetKey, env);
  });
  return states;
}

}  // namespace whorl
