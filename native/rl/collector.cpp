#include "rl/collector.h"

#include <algorithm>
#include <chrono>

#include "rl/envs/builtin.h"

namespace whorl {
namespace {

// Calls visit(begin, end) for each run of flags that are set.
template <class Visit>
void forEachRun(std::span<const uint8_t> flags, const Visit& visit) {
  const int size = static_cast<int>(flags.size());
  for (int begin = 0, end; begin < size; begin = end + 1) {
    for (end = begin; end < size && flags[end];) ++end;
    if (end > begin) visit(begin, end);
  }
}

}  // namespace

Collector::Collector(Backend& backend, ActorCritic& model, const CollectorConfig& config, const Draws& draws)
    : backend_(backend),
      model_(model),
      builtin_(config.builtin),
      resetKey_(draws.resets),
      rollout_(backend, model, config.steps, config.envs, config.sequenceLength),
      episodes_(backend, config.envs),
      noise_(backend, config.noiseCorrelation > 0 ? static_cast<size_t>(config.envs) * model.spec().continuous : 0),
      state_(backend, static_cast<size_t>(config.envs) * model.stateSize()),
      exploration_{.key = draws.actions,
                   .update = draws.update,
                   .deterministic = draws.deterministic,
                   .correlation = config.noiseCorrelation,
                   .noise = noise_.address()} {
  if (builtin_) envStates_ = Buffer(backend, freshStates(*builtin_, resetKey_, config.envs));
}

void Collector::simulate() {
  const auto started = std::chrono::steady_clock::now();
  const Simulate simulation{.policy = model_.policy(),
                            .exploration = exploration_,
                            .kind = builtin_.value(),
                            .resetKey = resetKey_,
                            .states = envStates_.address(),
                            .rollout = rollout_.view()};
  model_.spec().hasModules() ? simulateWithModules(simulation) : backend_.enqueue(simulation);
  simulationSeconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}

// Environments never interact, so each task takes a group of them through all the steps alone.
void Collector::simulateWithModules(const Simulate& simulation) {
  rollout_.observations.write(0, observationsOf(simulation.kind, envStates_.download()));
  backend_.shareRows(
      rollout_.envs, rollout_.samples * model_.multiplyAdds(), [&](int begin, int end, const Lane& lane) {
        std::vector<uint8_t> truncated(end - begin);
        for (int step = 0; step < rollout_.steps && !backend_.interrupted(); ++step) {
          actWithModules(actAt(step, false), begin, end, lane);
          lane.backend.enqueue(StepEnvs{simulation, step, begin, end, rollout_.starts.address()});
          lane.backend.download(truncated.data(), simulation.rollout.truncated + step * rollout_.envs + begin,
                                end - begin);
          forEachRun(truncated, [&](int first, int last) {
            model_.infer(finalValuesAt(step, begin + first), begin + first, begin + last, lane);
          });
        }
      });
}

Act Collector::actAt(int step, bool masked) const {
  const size_t first = static_cast<size_t>(step) * rollout_.envs;
  return {.policy = model_.policy(),
          .exploration = exploration_,
          .step = step,
          .rows = rollout_.envs,
          .observations = rollout_.observations.features().address() + first * model_.spec().features(),
          .masks = masked ? rollout_.masks.address() + first * rollout_.maskSize : nullptr,
          .actions = rollout_.actions.address() + first * model_.policy().head.dimensions,
          .logProbs = rollout_.logProbs.address() + first};
}

void Collector::actWithModules(const Act& act, int begin, int end, const Lane& lane) {
  const size_t first = act.step * rollout_.envs, stateSize = model_.stateSize();
  if (stateSize > 0 && act.step % rollout_.sequenceLength == 0) {
    lane.backend.copy(rollout_.states.address() + (first / rollout_.sequenceLength + begin) * stateSize,
                      state_.address() + begin * stateSize, (end - begin) * stateSize * sizeof(float));
  }
  model_.infer({.observations = &rollout_.observations,
                .stored = first + begin,
                .state = state_.address(),
                .advances = true,
                .starts = stateSize > 0 ? rollout_.starts.address() + first : nullptr,
                .values = rollout_.values.address() + first,
                .act = &act},
               begin, end, lane);
}

void Collector::act(int step, std::span<const float> observations, std::span<const uint8_t> masks,
                    std::span<float> actions, std::span<const uint8_t> starts) {
  const size_t first = static_cast<size_t>(step) * rollout_.envs;
  rollout_.observations.write(first, observations);
  if (!masks.empty()) rollout_.storeMasks(step, masks);
  if (step > 0) rollout_.starts.upload(starts, first);
  if (step == 0) rollout_.starts.clear();
  const Act act = actAt(step, !masks.empty());
  if (model_.spec().hasModules()) {
    backend_.shareRows(act.rows, act.rows * model_.multiplyAdds(),
                       [&](int begin, int end, const Lane& lane) { actWithModules(act, begin, end, lane); });
  } else {
    backend_.enqueue(act);
  }
  rollout_.actions.download(actions, step * actions.size());
}

// The state is still the one that the episode ended with, since only the next step resets it.
Inference Collector::finalValuesAt(int step, int firstEnv) {
  const size_t first = static_cast<size_t>(step) * rollout_.envs;
  return {.observations = &rollout_.finalObservations,
          .stored = (first + firstEnv) % rollout_.finalObservations.rows(),
          .state = state_.address(),
          .values = rollout_.finalValues.address() + first};
}

void Collector::storeFinals(int step, std::span<const uint8_t> truncated, std::span<const float> observations) {
  const auto write = [&](size_t row, int begin, int end) {
    const size_t size = rollout_.observationSize;
    rollout_.finalObservations.write(row, observations.subspan(begin * size, (end - begin) * size));
  };
  if (model_.spec().hasModules()) {
    return forEachRun(truncated, [&](int begin, int end) {
      const Inference inference = finalValuesAt(step, begin);
      write(inference.stored, begin, end);
      model_.infer(inference, begin, end);
    });
  }
  // The rows go up together, with the gaps between them, since a GPU pays for each transfer.
  int first = rollout_.envs, last = 0;
  forEachRun(truncated, [&](int begin, int end) { first = std::min(first, begin), last = end; });
  if (first < last) write(static_cast<size_t>(step) * rollout_.envs + first, first, last);
}

void Collector::finish() {
  const size_t samples = rollout_.samples, stateSize = model_.stateSize();
  if (stateSize > 0) {
    forEachRun(download(backend_, rollout_.starts.address() + samples, rollout_.envs), [&](int begin, int end) {
      backend_.clear(state_.address() + begin * stateSize, (end - begin) * stateSize * sizeof(float));
    });
  }
  if (!model_.spec().hasModules()) return;
  model_.infer({.observations = &rollout_.observations,
                .stored = samples,
                .state = state_.address(),
                .values = rollout_.values.address() + samples},
               0, rollout_.envs);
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
  state.track("env.recurrent_state", float32, state_);
}

}  // namespace whorl
