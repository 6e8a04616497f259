#pragma once

#include <cstddef>
#include <vector>

#include "ops/rollout.h"
#include "rl/envs/classic_control.h"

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

// Applies the action stored for one sample of a rollout, and stores what came of it.
template <class Env>
WHORL_PORTABLE void advance(const Simulate& op, EnvState& state, int step, int env) {
  const RolloutView& rollout = op.rollout;
  const size_t sample = static_cast<size_t>(step) * rollout.envs + env;
  const float action = rollout.actions[sample] * (op.policy.head.normalized ? Env::actionLimit : 1);
  const Outcome outcome =
      Env::step(state.physics, Env::choices ? action : clamp(action, -Env::actionLimit, Env::actionLimit));
  state.elapsed += 1;
  const bool truncated = !outcome.terminated && state.elapsed >= Env::timeLimit;
  rollout.rewards[sample] = static_cast<float>(outcome.reward);
  rollout.terminated[sample] = outcome.terminated;
  rollout.truncated[sample] = truncated;
  if (truncated) Env::observe(state.physics, rollout.finalObservations + sample * Env::observationSize);
  if (truncated || outcome.terminated) beginEpisode<Env>(state, op.resetKey, env);
  Env::observe(state.physics, rollout.observations + (sample + rollout.envs) * Env::observationSize);
}

// Environments at the start of their first episodes.
inline std::vector<EnvState> freshStates(EnvKind kind, uint64_t resetKey, int count) {
  std::vector<EnvState> states(count);
  visitEnv(kind, [&]<class Env>(Env) {
    for (int env = 0; env < count; ++env) beginEpisode<Env>(states[env], resetKey, env);
  });
  return states;
}

inline std::vector<float> observationsOf(EnvKind kind, const std::vector<EnvState>& states) {
  return visitEnv(kind, [&]<class Env>(Env) {
    std::vector<float> observations(states.size() * Env::observationSize);
    for (size_t env = 0; env < states.size(); ++env) {
      Env::observe(states[env].physics, &observations[env * Env::observationSize]);
    }
    return observations;
  });
}

}  // namespace whorl
