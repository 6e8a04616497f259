#include "rl/rollout.h"

#include <vector>

namespace whorl {

Rollout::Rollout(Backend& backend, const ActorCritic& model, int steps, int envs, int longestSequence)
    : backend(backend),
      steps(steps),
      envs(envs),
      samples(steps * envs),
      sequenceLength(model.stateSize() ? divideUp(steps, divideUp(steps, longestSequence)) : 1),
      observationSize(model.spec().observationSize),
      maskSize(model.policy().head.logits()),
      usable(samples),
      observations(backend, model.spec().observationSize, model.spec().grids, samples + envs),
      finalObservations(backend, model.spec().observationSize, model.spec().grids,
                        model.spec().grids.empty() ? samples : envs),
      actions(backend, static_cast<size_t>(samples) * model.policy().head.dimensions),
      logProbs(backend, samples),
      rewards(backend, samples),
      terminated(backend, samples),
      truncated(backend, samples),
      skipped(backend, samples),
      subset(backend, samples),
      values(backend, model.spec().hasModules() ? samples + envs : 0),
      finalValues(backend, model.spec().hasModules() ? samples : 0),
      starts(backend, model.stateSize() ? samples + envs : 0),
      states(backend, static_cast<size_t>(sequences()) * model.stateSize()) {}

RolloutView Rollout::view() const {
  return {.steps = steps,
          .envs = envs,
          .observations = observations.features().address(),
          .finalObservations = finalObservations.features().address(),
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

void Rollout::store(const HostOutcomes& outcomes) {
  rewards.upload(outcomes.rewards);
  terminated.upload(outcomes.terminated);
  truncated.upload(outcomes.truncated);
  observations.write(samples, outcomes.lastObservations);
  starts.upload(outcomes.lastStarts, samples);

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
