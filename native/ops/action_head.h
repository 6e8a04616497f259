#pragma once

#include <cmath>
#include <cstdint>

#include "core/random.h"

// From a policy's logits or means to actions. For training, each backend has log probabilities, entropy and their
// gradients in an action_head file of its own.
namespace whorl {

constexpr float kLogSqrtTwoPi = 0.918938533f;

// An action is its choices and then its continuous numbers, and may have none of either. It is stored as `dimensions`
// floats; a choice is its index.
struct ActionHeadView {
  int dimensions;
  int inputs;               // a logit for each option of each choice, and then a mean for each continuous number
  const int32_t* choices;   // the options of each discrete dimension
  const float* logStd;      // per continuous dimension
  bool normalized = false;  // continuous numbers put their bounds at -1 and 1
  int continuous = 0;       // how many of the dimensions are

  WHORL_PORTABLE int discrete() const { return dimensions - continuous; }
  WHORL_PORTABLE int logits() const { return inputs - continuous; }
};

// One row of the actor's outputs, `stride` floats apart.
struct PolicyOutputs {
  const float* first;
  int stride;

  WHORL_PORTABLE float operator[](int index) const { return first[index * stride]; }
};

struct ActionDraw {
  Random random;
  bool deterministic;
  const uint8_t* mask;  // per logit, zero where forbidden; or null
  float correlation;    // of continuous noise between consecutive steps
  float* noise;         // per continuous dimension, the last step's; null without correlation
};

WHORL_PORTABLE float drawChoice(PolicyOutputs logits, int begin, int end, ActionDraw& draw, int& choice) {
  const auto allowed = [&](int index) { return !draw.mask || draw.mask[index]; };
  int best = -1;
  for (int index = begin; index < end; ++index) {
    if (allowed(index) && (best < 0 || logits[index] > logits[best])) best = index;
  }
  if (best < 0) best = begin;  // only steps that are never trained on may forbid everything
  const float largest = logits[best];
  const auto weight = [&](int index) { return index == best || !allowed(index) ? 0 : expf(logits[index] - largest); };

  // The best choice has weight 1 and comes first, which spares most draws a second pass.
  float total = 1;
  for (int index = begin; index < end; ++index) total += weight(index);
  choice = best;
  float remaining = draw.deterministic ? -1 : draw.random.uniform() * total - 1;
  for (int index = begin; index < end && remaining >= 0; ++index) {
    const float share = weight(index);
    if (share > 0) choice = index;
    remaining -= share;
  }
  return logits[choice] - largest - logf(total);
}

// Writes one action and returns its log probability. Correlated noise is a first-order
// autoregression of unit variance, so each step's action still has the policy's own distribution.
WHORL_PORTABLE float drawAction(const ActionHeadView& head, PolicyOutputs outputs, ActionDraw draw, float* action) {
  float logProb = 0;
  for (int dimension = 0, begin = 0; dimension < head.discrete(); ++dimension) {
    const int end = begin + head.choices[dimension];
    int choice;
    logProb += drawChoice(outputs, begin, end, draw, choice);
    *action++ = static_cast<float>(choice - begin);
    begin = end;
  }
  for (int dimension = 0; dimension < head.continuous; ++dimension) {
    float noise = draw.deterministic ? 0 : draw.random.normal();
    if (draw.noise) {
      noise = draw.correlation * draw.noise[dimension] + sqrtf(1 - draw.correlation * draw.correlation) * noise;
      draw.noise[dimension] = noise;
    }
    const float logStd = head.logStd[dimension];
    *action++ = outputs[head.logits() + dimension] + expf(logStd) * noise;
    logProb -= 0.5f * noise * noise + logStd + kLogSqrtTwoPi;
  }
  return logProb;
}

}  // namespace whorl
