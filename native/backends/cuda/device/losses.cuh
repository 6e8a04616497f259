#pragma once

#include "backends/cuda/device/action_head.cuh"
#include "ops/ppo.h"

// The losses of one row. Each applyLoss() replaces the network's outputs, kTileRows apart, by the loss's gradient with
// respect to them, and adds to the terms. The gradient by the loss's own parameters goes after the outputs.
namespace whorl::cuda {

// The clipped surrogate. Returns the loss's derivative by the log probability.
__device__ inline float surrogate(const PpoLoss& loss, size_t sample, float logProb, LossTerms& terms) {
  const float clip = loss.update->clipRange;
  float advantage = loss.advantages[sample];
  if (loss.scaling) advantage = (advantage - loss.scaling->shift) * loss.scaling->scale;
  const float logRatio = logProb - loss.logProbs[sample], ratio = expf(logRatio);
  const float plain = advantage * ratio, clipped = advantage * clamp(ratio, 1 - clip, 1 + clip);
  const bool flat = clipped < plain;
  terms.policy -= flat ? clipped : plain;
  terms.kl += fmaxf(0, (ratio - 1) - logRatio);
  terms.clipped += fabsf(ratio - 1) > clip;
  return flat ? 0 : -plain / static_cast<float>(loss.rows);
}

__device__ inline void policyLoss(const PpoLoss& loss, size_t sample, float* outputs, LossTerms& terms) {
  const uint8_t* mask = loss.masks ? loss.masks + sample * loss.head.logits() : nullptr;
  const ActionHead head{{loss.head, loss.actions + sample * loss.head.dimensions, mask, outputs}};
  const float byLogProb = surrogate(loss, sample, head.forward(), terms);
  head.backward(byLogProb, loss.update->entropyCoef / static_cast<float>(loss.rows), terms.entropy);
}

__device__ inline void valueLoss(const PpoLoss& loss, size_t sample, float* output, LossTerms& terms) {
  float value = *output;
  bool flat = false;
  if (loss.valueClipRange > 0) {
    const float old = loss.values[sample];
    flat = fabsf(value - old) > loss.valueClip();
    value = old + clamp(value - old, -loss.valueClip(), loss.valueClip());
  }
  const float error = value - loss.returns[sample];
  terms.value += error * error;
  // A product and not a selection, so that an error that is not finite reaches the gradient.
  const float weight = 2 * loss.valueCoef / static_cast<float>(loss.rows);
  *output = error * (flat ? 0 : weight);
  if (!loss.stepsLeft) return;
  const float target = loss.stepsLeft[sample];
  output[kTileRows] = target < 0 ? 0 : (output[kTileRows] - target) * weight;
}

__device__ inline void applyLoss(const PpoLoss& loss, int network, int row, float* outputs, LossTerms& terms) {
  const int sample = loss.samples[row];
  if (network == PpoLoss::kCritic) {
    valueLoss(loss, sample, outputs, terms);
  } else {
    policyLoss(loss, sample, outputs, terms);
  }
}

}  // namespace whorl::cuda
