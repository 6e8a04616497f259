#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/action_head.h"
#include "ops/mlp.h"
#include "ops/normalization.h"
#include "ops/optimizer.h"

// PPO's minibatches and its loss.
namespace whorl {

struct UpdateSettings {
  int64_t index;  // updates completed before this one: the counter behind every random draw
  float learningRate;
  float clipRange;
  float entropyCoef = 0;
};

struct AdvantageScaling {
  float shift;
  float scale;
};

// A minibatch of one has no deviation, and is left unscaled.
WHORL_PORTABLE AdvantageScaling standardizing(const Moments& advantages) {
  if (advantages.count == 1) return {0, 1};
  const double deviation = sqrt(advantages.spread / (advantages.count - 1));
  return {static_cast<float>(advantages.mean), static_cast<float>(1 / (deviation + 1e-8))};
}

// Shuffles the samples and measures the advantages of each minibatch.
struct ShuffleMinibatches {
  uint64_t key;
  const UpdateSettings* update;
  int epoch;
  int samples;
  const int32_t* subset = nullptr;  // the samples to use, when not all
  int minibatchSize;
  const float* advantages;
  int32_t* order;
  AdvantageScaling* scalings;  // per minibatch

  WHORL_PORTABLE Permutation permutation() const { return {childKey(childKey(key, update->index), epoch), samples}; }
};

// The clipped surrogate and the entropy bonus on an actor's outputs, and the squared error of a critic's.
struct PpoLoss {
  static constexpr int kNetworks = 2, kActor = 0, kCritic = 1;

  ActionHeadView head;
  const UpdateSettings* update;
  int rows;
  const int32_t* samples;                     // of each row, in the arrays below
  const AdvantageScaling* scaling = nullptr;  // null leaves advantages as they are
  const uint8_t* masks = nullptr;
  const float* actions;
  const float* logProbs;
  const float* values;
  const float* advantages;
  const float* returns;
  const float* stepsLeft = nullptr;  // the target of a critic's second output; negative for none
  float valueCoef;
  float valueClipRange = 0;           // zero for none
  const float* valueScale = nullptr;  // from the units of valueClipRange to the critic's
  float targetKl = 0;                 // zero for none

  WHORL_PORTABLE float valueClip() const { return valueScale ? valueClipRange * *valueScale : valueClipRange; }

  WHORL_PORTABLE Halt halt(const LossTerms& sums, const double* squaredNorms) const {
    constexpr double kKlSlack = 1.5;
    if (!(squaredNorms[kCritic] < INFINITY)) return Halt::valueNotFinite;
    if (!(squaredNorms[kActor] < INFINITY)) return Halt::policyNotFinite;
    return targetKl > 0 && sums.kl / rows > kKlSlack * targetKl ? Halt::targetKl : Halt::no;
  }
};

// For each minibatch in turn, its gradient and an Adam step.
struct PpoEpoch {
  MlpGradient<PpoLoss> whole;  // all the samples, in their shuffled order, and the first minibatch's scaling
  int minibatchSize;
  AdamStep adam;  // of the actor's parameters and then the critic's, with the same `progress`

  int minibatches() const { return divideUp(whole.rows, minibatchSize); }

  MlpGradient<PpoLoss> minibatch(int index) const {
    MlpGradient<PpoLoss> part = whole;
    const int first = index * minibatchSize, left = whole.rows - first;
    part.rows = part.loss.rows = left < minibatchSize ? left : minibatchSize;
    part.order = part.loss.samples = whole.order + first;
    if (part.loss.scaling) part.loss.scaling += index;
    return part;
  }
};

// One network's part of the loss, and the way back through its MLP, which follows a module.
struct PpoTail {
  static constexpr const char* kCpuOnly = "networks of modules";

  MlpBackward pass;  // whose gradient it adds to
  int network;
  int rows;
  const float* inputs;
  float* inputGradients;
  PpoLoss loss;     // whose `rows` are the whole minibatch's, and whose sample is negative for a row to leave out
  LossTerms* sums;  // to add to
};

// Adds the parts to the total, in order.
struct AddGradients {
  static constexpr const char* kCpuOnly = "networks of modules";

  size_t count;  // a multiple of kPanelWidth
  int parts = 1;
  const float* added;  // [part][count]
  float* total;
};

// Adds the gradients of a minibatch's last shards and the loss terms of all, and ends it as an MlpGradient does.
struct SumShards {
  static constexpr const char* kCpuOnly = "networks of modules";

  AddGradients gradients;
  int firstCritic;  // parameter; those before count as the actor's
  int tasks;
  const LossTerms* terms;  // of each task
  PpoLoss loss;
  Progress* progress;
};

}  // namespace whorl
