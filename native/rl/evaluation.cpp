#include "rl/evaluation.h"

#include <algorithm>

#include "rl/collector.h"

namespace whorl {

// Each episode gets an environment of its own, so that short episodes are not counted more often.
Episodes evaluate(Backend& backend, ActorCritic& model, const EvaluationConfig& config) {
  constexpr int kMostEnvs = 256;
  constexpr int kStepsBetweenLooks = 25;
  Episodes result{std::vector<double>(config.episodes), std::vector<double>(config.episodes)};

  for (int first = 0; first < config.episodes && !backend.interrupted(); first += kMostEnvs) {
    const int envs = std::min(kMostEnvs, config.episodes - first);
    const uint64_t resetKey = childKey(rootKey(config.seed, Purpose::evaluationResets), first);
    const uint64_t actionKey = childKey(rootKey(config.seed, Purpose::evaluationActions), first);
    Collector collector(
        backend, model,
        {.builtin = config.kind, .envs = envs, .steps = kStepsBetweenLooks, .sequenceLength = kStepsBetweenLooks},
        {.resets = resetKey, .actions = actionKey, .deterministic = config.deterministic});
    const Rollout& rollout = collector.rollout();
    std::vector<bool> ended(envs);

    for (int look = 0, playing = envs; playing > 0 && !backend.interrupted(); ++look) {
      collector.setActionKey(childKey(actionKey, look));
      collector.simulate();
      const auto rewards = rollout.rewards.download();
      const auto terminated = rollout.terminated.download(), truncated = rollout.truncated.download();
      for (int sample = 0; sample < rollout.samples; ++sample) {
        const int env = sample % envs;
        if (ended[env]) continue;
        result.returns[first + env] += rewards[sample];
        const double length = ++result.lengths[first + env];
        ended[env] = terminated[sample] || truncated[sample] || length >= config.maxEpisodeSteps;
        playing -= ended[env];
      }
    }
  }
  return result;
}

}  // namespace whorl
