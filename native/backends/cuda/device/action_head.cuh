#pragma once

#include "backends/cuda/device/tile.cuh"
#include "ops/action_head.h"

// An action head in training, for one sample: from a policy's outputs to the log probability of the action that was
// taken, and from the gradient by that back to the outputs.
namespace whorl::cuda {

struct HeadPass {
  const ActionHeadView& head;
  const float* action;
  const uint8_t* mask;
  float* outputs;  // kTileRows apart; forward() leaves here what backward() needs
};

// Each head's backward() leaves in the outputs the gradient of a loss that changes by `byLogProb` with the log
// probability and that subtracts `entropyBonus` times the entropy. It adds the entropy to `entropySum`.
struct GaussianHead : HeadPass {
  __device__ float forward() const {
    float logProb = 0;
    WHORL_ROLLED
    for (int dimension = 0; dimension < head.continuous; ++dimension) {
      float& slot = outputs[(head.logits() + dimension) * kTileRows];
      slot = (action[head.discrete() + dimension] - slot) * expf(-head.logStd[dimension]);
      logProb -= 0.5f * slot * slot + head.logStd[dimension] + kLogSqrtTwoPi;
    }
    return logProb;
  }

  // The gradient by each log deviation goes after the means.
  __device__ void backward(float byLogProb, float entropyBonus, double& entropySum) const {
    float entropy = 0;
    WHORL_ROLLED
    for (int dimension = 0; dimension < head.continuous; ++dimension) {
      const float score = outputs[(head.logits() + dimension) * kTileRows];
      outputs[(head.logits() + dimension) * kTileRows] = byLogProb * score * expf(-head.logStd[dimension]);
      outputs[(head.inputs + dimension) * kTileRows] = byLogProb * (score * score - 1) - entropyBonus;
      entropy += head.logStd[dimension] + kLogSqrtTwoPi + 0.5f;
    }
    entropySum += entropy;
  }
};

__device__ inline void logSoftmax(float* logits, int count) {
  const int end = count * kTileRows;
  float largest = logits[0], total = 0;
  WHORL_ROLLED
  for (int slot = kTileRows; slot < end; slot += kTileRows) largest = fmaxf(largest, logits[slot]);
  WHORL_ROLLED
  for (int slot = 0; slot < end; slot += kTileRows) total += expf(logits[slot] - largest);
  const float logTotal = logf(total);
  WHORL_ROLLED
  for (int slot = 0; slot < end; slot += kTileRows) logits[slot] = logits[slot] - largest - logTotal;
}

struct CategoricalHead : HeadPass {
  __device__ float forward() const {
    // Finite, so that a forbidden choice's probability of exactly zero cancels it.
    constexpr float kForbidden = -1e30f;
    WHORL_ROLLED
    for (int input = 0; mask && input < head.logits(); ++input) {
      if (!mask[input]) outputs[input * kTileRows] = kForbidden;
    }
    float logProb = 0;
    float* group = outputs;
    WHORL_ROLLED
    for (int dimension = 0; dimension < head.discrete(); ++dimension) {
      const int count = head.choices[dimension];
      const float taken = action[dimension];
      logSoftmax(group, count);
      // By comparison and not by index, so that no stored action can reach outside the group.
      WHORL_ROLLED
      for (int choice = 0; choice < count; ++choice)
        logProb += taken == static_cast<float>(choice) ? group[choice * kTileRows] : 0;
      group += count * kTileRows;
    }
    return logProb;
  }

  __device__ void backward(float byLogProb, float entropyBonus, double& entropySum) const {
    float* group = outputs;
    WHORL_ROLLED
    for (int dimension = 0; dimension < head.discrete(); ++dimension) {
      const int count = head.choices[dimension];
      const float taken = action[dimension];
      float entropy = 0;
      WHORL_ROLLED
      for (int choice = 0; choice < count; ++choice)
        entropy -= expf(group[choice * kTileRows]) * group[choice * kTileRows];
      entropySum += entropy;
      WHORL_ROLLED
      for (int choice = 0; choice < count; ++choice) {
        float& slot = group[choice * kTileRows];
        slot = expf(slot) * ((slot + entropy) * entropyBonus - byLogProb) +
               (taken == static_cast<float>(choice) ? byLogProb : 0);
      }
      group += count * kTileRows;
    }
  }
};

// Choices and continuous numbers are independent, so their log probabilities add, as their entropies do.
struct ActionHead {
  HeadPass pass;

  __device__ float forward() const { return CategoricalHead{pass}.forward() + GaussianHead{pass}.forward(); }

  __device__ void backward(float byLogProb, float entropyBonus, double& entropySum) const {
    CategoricalHead{pass}.backward(byLogProb, entropyBonus, entropySum);
    GaussianHead{pass}.backward(byLogProb, entropyBonus, entropySum);
  }
};

}  // namespace whorl::cuda
