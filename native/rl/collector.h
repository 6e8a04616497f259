#pragma once

#include <optional>

#include "nn/training_state.h"
#include "rl/rollout.h"

namespace whorl {

struct CollectorConfig {
  std::optional<EnvKind> builtin = {};  // otherwise the host steps the environments
  int envs;
  int steps;
  float noiseCorrelation = 0;  // of continuous actions, from step to step
  int sequenceLength = 1;      // at most, for a recurrent model
};

// Plays a policy in environments and fills a rollout, for any algorithm. Built-in environments take one simulate().
// The host's take act() for each step, with storeFinals() after one that met a time limit, and then rollout().store().
class Collector {
 public:
  // The keys of the random draws. `update`, in the backend's memory, counts the rollouts, so that each has its own.
  struct Draws {
    uint64_t resets;
    uint64_t actions;
    const int64_t* update = nullptr;
    bool deterministic = false;
  };
  Collector(Backend& backend, ActorCritic& model, const CollectorConfig& config, const Draws& draws);

  void setActionKey(uint64_t key) { exploration_.key = key; }
  void simulate();
  // Only a recurrent model takes `starts`. It ignores them at step 0, since finish() has reset its state.
  void act(int step, std::span<const float> observations, std::span<const uint8_t> masks, std::span<float> actions,
           std::span<const uint8_t> starts = {});
  // Both have an entry for each environment, but only the truncated ones' observations mean anything.
  void storeFinals(int step, std::span<const uint8_t> truncated, std::span<const float> observations);
  // Ends a rollout of either kind, before the model's scaling moves.
  void finish();

  // Carries the episodes through the finished rollout. The pointers are those of TrackEpisodes.
  void trackEpisodes(float gamma, float* discountedReturns, EpisodeTotals* finished, float* elapsed);
  void forgetEpisodes() { episodes_.clear(), state_.clear(); }
  // Makes the episodes under way part of the state.
  void trackIn(TrainingState& state) const;

  Rollout& rollout() { return rollout_; }
  // How long the last simulate() took to enqueue, which on the CPU is how long it took to play.
  double simulationSeconds() const { return simulationSeconds_; }

 private:
  Act actAt(int step, bool masked) const;
  // Of environments [begin, end), for a model that has modules.
  void actWithModules(const Act& act, int begin, int end, const Lane& lane);
  Inference finalValuesAt(int step, int firstEnv);
  void simulateWithModules(const Simulate& simulation);

  Backend& backend_;
  ActorCritic& model_;
  const std::optional<EnvKind> builtin_;
  const uint64_t resetKey_;
  Rollout rollout_;
  Buffer<EnvState> envStates_;
  Buffer<RunningEpisode> episodes_;
  Buffer<float> noise_;
  Buffer<float> state_;  // of a recurrent model, [env][stateSize]
  Exploration exploration_;
  double simulationSeconds_ = 0;
};

}  // namespace whorl
