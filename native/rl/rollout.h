#pragma once

#include <span>

#include "nn/actor_critic.h"

namespace whorl {

// What a host environment reported over a whole rollout.
struct HostOutcomes {
  std::span<const float> rewards;
  std::span<const uint8_t> terminated;
  std::span<const uint8_t> truncated;
  std::span<const uint8_t> skipped;  // empty when every sample is a transition
  std::span<const float> lastObservations;
  std::span<const uint8_t> lastStarts = {};  // for a recurrent model
};

// One rollout's samples in a backend's memory. RolloutView describes the arrays.
struct Rollout {
  // Each environment's steps are cut into the fewest sequences of at most `longestSequence`.
  Rollout(Backend& backend, const ActorCritic& model, int steps, int envs, int longestSequence = 1);

  RolloutView view() const;
  // Masks take memory only once an environment gives one. Earlier steps then allow everything.
  void storeMasks(int step, std::span<const uint8_t> stepMasks);
  void store(const HostOutcomes& outcomes);

  // Sequence s * envs + env begins at step s * sequenceLength. An environment's last may be shorter.
  int sequences() const { return divideUp(steps, sequenceLength) * envs; }
  const uint8_t* skippedOrNull() const { return usable < samples ? skipped.address() : nullptr; }
  const int32_t* subsetOrNull() const { return usable < samples ? subset.address() : nullptr; }

  Backend& backend;
  const int steps;
  const int envs;
  const int samples;
  const int sequenceLength;
  const size_t observationSize;
  const size_t maskSize;
  int usable;  // samples that are transitions; `subset` lists them
  ObservationStore observations;
  ObservationStore finalObservations;  // those with grids are kept for only one step
  Buffer<float> actions, logProbs, rewards;
  Buffer<uint8_t> masks, terminated, truncated, skipped;
  Buffer<int32_t> subset;

  // A model that has modules finds its values as it acts. They go on to the observations that follow the rollout.
  Buffer<float> values, finalValues;
  // Of a recurrent model: the observations that begin episodes, and the state before each sequence.
  Buffer<uint8_t> starts;
  Buffer<float> states;
};

}  // namespace whorl
