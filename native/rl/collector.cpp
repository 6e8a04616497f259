#include "rl/collector.h"

#include <chrono>

#include "rl/envs/builtin.h"

namespace whorl {

Collector::Collector(Backend& backend, const PolicyView& policy, const CollectorConfig& config, uint64_t seed,
                     const int64_t* update)
    : backend_(backend),
      policy_(policy),
      builtin_(config.builtin),
      resetKey_(rootKey(seed, Purpose::resets)),
      rollout_(backend, policy, config.steps, config.envs),
      episodes_(backend, config.envs),
      noise_(backend, config.noiseCorrelation > 0 ? static_cast<size_t>(config.envs) * policy.head.continuous : 0),
      exploration_{.key = rootKey(seed, Purpose::actions),
                   .update = update,
                   .correlation = config.noiseCorrelation,
                   .noise = noise_.address()} {
  if (builtin_) envStates_ = Buffer(backend, freshStates(*builtin_, resetKey_, config.envs));
}

void Collector::simulate() {
  const auto started = std::chrono::steady_clock::now();
  backend_.enqueue(Simulate{.policy = policy_,
                            .exploration = exploration_,
                            .kind = builtin_.value(),
                            .resetKey = resetKey_,
                            .states = envStates_.address(),
                            .rollout = rollout_.view()});
  simulationSeconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}

void Collector::act(int step, std::span<const float> observations, std::span<const uint8_t> masks,
                    std::span<float> actions) {
  rollout_.observations.upload(observations, step * observations.size());
  if (!masks.empty()) rollout_.storeMasks(step, masks);
  backend_.enqueue(Act{.policy = policy_,
                       .exploration = exploration_,
                       .step = step,
                       .rows = rollout_.envs,
                       .observations = rollout_.observations.address() + step * observations.size(),
                       .masks = masks.empty() ? nullptr : rollout_.masks.address() + step * masks.size(),
                       .actions = rollout_.actions.address() + step * actions.size(),
                       .logProbs = rollout_.logProbs.address() + step * rollout_.envs});
  rollout_.actions.download(actions, step * actions.size());
}

void Collector::trackEpisodes(float gamma, float* discountedReturns, EpisodeTotals* finished, float* elapsed) {
  backend_.enqueue(TrackEpisodes{.steps = rollout_.steps,
                                 .envs = rollout_.envs,
                                 .rewards = rollout_.rewards.address(),
                                 .terminated = rollout_.terminated.address(),
                                 .truncated = rollout_.truncated.address(),
                                 .skipped = rollout_.skippedOrNull(),
                                 .gamma = gamma,
                                 .running = episodes_.address(),
                                 .discountedReturns = discountedReturns,
                                 .finished = finished,
                                 .elapsed = elapsed});
}

void Collector::trackIn(TrainingState& state) const {
  using enum TrainingState::Format;
  state.track("env.states", float64, envStates_);
  state.track("env.episodes", float64, episodes_);
  state.track("env.noise", float32, noise_);
}

}  // namespace whorl
