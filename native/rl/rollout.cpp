#include "rl/rollout.h"

#include <vector>

namespace whorl {

Rollout::Rollout(Backend& backend, const PolicyView& policy, int steps, int envs)
    : backend(backend),
      steps(steps),
      envs(envs),
      samples(steps * envs),
      observationSize(policy.mlp.layout.inputs),
      maskSize(policy.head.logits()),
      usable(samples),
      observations(backend, (samples + envs) * observationSize),
      finalObservations(backend, samples * observationSize),
      actions(backend, static_cast<size_t>(samples) * policy.head.dimensions),
      logProbs(backend, samples),
      rewards(backend, samples),
      terminated(backend, samples),
      truncated(backend, samples),
      skipped(backend, samples),
      subset(backend, samples) {}

RolloutView Rollout::view() const {
  return {.steps = steps,
          .envs = envs,
          .observations = observations.address(),
          .finalObservations = finalObservations.address(),
          .actions = actions.address(),
          .logProbs = logProbs.address(),
          .rewards = rewards.address(),
          .terminated = terminated.address(),
          .truncated = truncated.address()};
}

void Rollout::storeMasks(int step, std::span<const uint8_t> stepMasks) {
  if (masks.size() == 0) {
    masks = Buffer<uint8_t>(backend, samples * maskSize);
    const std::vector<uint8_t> allowed(stepMasks.size(), 1);
    for (int earlier = 0; earlier < step; ++earlier) masks.upload(allowed, earlier * allowed.size());
  }
  masks.upload(stepMasks, step * stepMasks.size());
}

// Neighbouring rows go up together, with the gaps between them, since a GPU pays for each transfer.
void Rollout::storeFinalObservations(const HostOutcomes& outcomes) {
  constexpr size_t kStretchFloats = 1 << 16;
  std::vector<float> stretch;
  size_t start = 0;
  std::span<const float> remaining = outcomes.finalObservations;
  for (int sample = 0; sample < samples && !remaining.empty(); ++sample) {
    if (!outcomes.truncated[sample]) continue;
    const size_t offset = sample * observationSize;
    if (stretch.empty() || offset - start > kStretchFloats) {
      finalObservations.upload(stretch, start);
      start = offset;
    }
    stretch.resize(offset - start);
    stretch.insert(stretch.end(), remaining.begin(), remaining.begin() + observationSize);
    remaining = remaining.subspan(observationSize);
  }
  finalObservations.upload(stretch, start);
}

void Rollout::store(const HostOutcomes& outcomes) {
  rewards.upload(outcomes.rewards);
  terminated.upload(outcomes.terminated);
  truncated.upload(outcomes.truncated);
  observations.upload(outcomes.lastObservations, samples * observationSize);
  storeFinalObservations(outcomes);

  usable = samples;
  if (outcomes.skipped.empty()) return;
  std::vector<int32_t> transitions;
  transitions.reserve(samples);
  for (int sample = 0; sample < samples; ++sample) {
    if (!outcomes.skipped[sample]) transitions.push_back(sample);
  }
  usable = static_cast<int>(transitions.size());
  subset.upload(transitions);
  skipped.upload(outcomes.skipped);
}

}  // namespace whorl
