#pragma once

#include <cstdint>

#include "ops/action_head.h"
#include "ops/mlp.h"

// Acting, and what is worked out along a rollout.
namespace whorl {

struct PolicyView {
  MlpView mlp;
  ActionHeadView head;
};

struct Exploration {
  uint64_t key;
  const int64_t* update = nullptr;  // counts updates, so that each has its own draws
  bool deterministic = false;
  float correlation = 0;
  float* noise = nullptr;  // [row][continuous dimension], carried from step to step

  WHORL_PORTABLE uint64_t keyAt(int64_t step) const { return childKey(childKey(key, update ? *update : 0), step); }

  // `stepKey` is from keyAt(), and the mask and the noise are this row's own.
  WHORL_PORTABLE ActionDraw draw(uint64_t stepKey, uint64_t row, const uint8_t* mask, float* rowNoise) const {
    return {Random(childKey(stepKey, row)), deterministic, mask, correlation, rowNoise};
  }
};

// The actor's forward pass and one action per row.
struct Act {
  PolicyView policy;
  Exploration exploration;
  int64_t step;
  int rows;
  const float* observations;
  int firstRow = 0;                // of a larger batch, which the noise and the arrays below are for
  const uint8_t* masks = nullptr;  // [row][logit]
  float* actions;
  float* logProbs;
};

// Ends an Act for one row.
WHORL_PORTABLE void storeAction(const Act& op, uint64_t stepKey, size_t row, PolicyOutputs outputs) {
  const ActionHeadView& head = op.policy.head;
  row += op.firstRow;
  const uint8_t* mask = op.masks ? op.masks + row * head.logits() : nullptr;
  float* noise = op.exploration.noise ? op.exploration.noise + row * head.continuous : nullptr;
  op.logProbs[row] =
      drawAction(head, outputs, op.exploration.draw(stepKey, row, mask, noise), op.actions + row * head.dimensions);
}

// Every array is time-major: sample = step * envs + env.
struct RolloutView {
  int steps;
  int envs;
  float* observations;       // steps + 1 rows; the last is what the next rollout starts from
  float* finalObservations;  // meaningful where truncated
  float* actions;
  float* logProbs;
  float* rewards;
  uint8_t* terminated;
  uint8_t* truncated;
};

enum class EnvKind : int32_t { cartPole, acrobot, mountainCar, mountainCarContinuous, pendulum };

struct EnvState {
  double physics[4];
  double elapsed;   // steps into the episode
  double episodes;  // begun so far; keys the next reset
};

// Acts and steps built-in environments, with automatic reset, through a whole rollout.
struct Simulate {
  PolicyView policy;
  Exploration exploration;
  EnvKind kind;
  uint64_t resetKey;
  EnvState* states;
  RolloutView rollout;
};

// One step of a Simulate for some environments, whose actions are in place.
struct StepEnvs {
  static constexpr const char* kCpuOnly = "networks of modules";

  Simulate simulation;
  int step;
  int firstEnv, endEnv;
  // Flags the observations that begin episodes, unless null. It lies as the observations do.
  uint8_t* starts;
};

struct RunningEpisode {
  double total;
  double length;
  double discounted;
};

struct EpisodeTotals {
  double count;
  double total;
  double length;
  double terminations;
  double terminatedLength;
  double longest;  // counts episodes under way too

  WHORL_PORTABLE void add(const EpisodeTotals& other) {
    count += other.count;
    total += other.total;
    length += other.length;
    terminations += other.terminations;
    terminatedLength += other.terminatedLength;
    if (other.longest > longest) longest = other.longest;
  }
};

// Carries each environment's episode through a rollout and sums the episodes that ended.
struct TrackEpisodes {
  int steps;
  int envs;
  const float* rewards;
  const uint8_t* terminated;
  const uint8_t* truncated;
  const uint8_t* skipped = nullptr;  // samples that are no transitions
  float gamma;
  RunningEpisode* running;
  float* discountedReturns;  // per sample, over its episode so far
  EpisodeTotals* finished;
  float* elapsed = nullptr;  // per sample, the steps of its episode before it
};

// One sample of a TrackEpisodes.
WHORL_PORTABLE void trackSample(const TrackEpisodes& op, size_t sample, RunningEpisode& episode,
                                EpisodeTotals& finished) {
  if (op.skipped && op.skipped[sample]) return;
  episode.total += op.rewards[sample];
  if (op.elapsed) op.elapsed[sample] = static_cast<float>(episode.length);
  episode.length += 1;
  if (episode.length > finished.longest) finished.longest = episode.length;
  episode.discounted = episode.discounted * op.gamma + op.rewards[sample];
  op.discountedReturns[sample] = static_cast<float>(episode.discounted);
  if (!op.terminated[sample] && !op.truncated[sample]) return;
  const double terminations = op.terminated[sample] ? 1 : 0;
  finished.add({1, episode.total, episode.length, terminations, terminations * episode.length, 0});
  episode = {};
}

struct Gae {
  int steps;
  int envs;
  const float* rewards;
  const float* values;
  const uint8_t* terminated;
  const uint8_t* truncated;
  const float* finalValues;
  const float* lastValues;
  float gamma;
  float lambda;
  float* advantages;
  float* returns;
  int32_t* errorFlag = nullptr;  // for an advantage that is not finite
};

}  // namespace whorl
