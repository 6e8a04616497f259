// PPO with a model that has modules.
#include <algorithm>
#include <cmath>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "checks/support.h"
#include "harness.h"
#include "rl/envs/builtin.h"
#include "rl/evaluation.h"
#include "rl/footprint.h"

namespace whorl::tests {
namespace {

using enum Cell;

const ModelSpec kApart{.observationSize = 3,
                       .hidden = {24},
                       .continuous = 1,
                       .actor = {RecurrentSpec{lstm, 3, 40}},
                       .critic = {RecurrentSpec{gru, 3, 20}}};
const ModelSpec kShared{.observationSize = 3,
                        .hidden = {},
                        .continuous = 1,
                        .normalizeObservations = Normalization::unitFree,
                        .shared = {DenseSpec{3, 33, Activation::relu, true}, RecurrentSpec{gru, 33, 20}}};
const ModelSpec kGrid{
    .observationSize = 51,
    .hidden = {8},
    .choices = {3},
    .grids = {{1, 2, 5, 5}},
    .shared = {GridEncoderSpec{{{ConvSpec{2, 4, 3, 1, 0, Activation::relu}}}}, RecurrentSpec{lstm, 37, 16}}};

// Pendulum's time limit is 200 steps, so episodes end within sequences of the second rollout.
PpoConfig configOf(bool builtin, int minibatchSize = 700) {
  return {.collector = {.builtin = builtin ? std::optional(EnvKind::pendulum) : std::nullopt,
                        .envs = 7,
                        .steps = 107,
                        .noiseCorrelation = 0.5f,
                        .sequenceLength = 12},
          .minibatchSize = minibatchSize,
          .epochs = 2};
}

struct Run {
  Run(const ModelSpec& spec, const PpoConfig& config, int threads, size_t memoryLimit = SIZE_MAX)
      : backend({&cpu::kernelsFor(""), threads, memoryLimit}), ppo(backend, spec, config) {
    ppo.model().initialize(1, 0);
    ppo.commit();
  }

  UpdateReport learn(int index, float learningRate = 1e-3f) {
    ppo.begin({index, learningRate, 0.2f});
    return ppo.learn();
  }

  std::vector<float> train(int updates) {
    for (int index = 0; index < updates; ++index) learn(index), ppo.commit();
    return ppo.model().parameters().values().download();
  }

  cpu::CpuBackend backend;
  Ppo ppo;
  Collector& collector = ppo.collector();
  Rollout& rollout = collector.rollout();
};

const Register threads("modules: the thread count changes no bit", [] {
  for (const ModelSpec& spec : {kApart, kShared}) {
    for (const int minibatchSize : {700, 30}) {
      PpoConfig config = configOf(true, minibatchSize);
      config.normalizeRewards = Normalization::unitFree;
      const auto weights = Run(spec, config, 1).train(2);
      EXPECT(weights != Run(spec, config, 1).train(1));
      for (const int count : {2, 5}) EXPECT(Run(spec, config, count).train(2) == weights);
    }
  }
});

// An image's network, with over two million parameters, most of which a row meets only once.
ModelSpec imageSpec(bool shared, bool recurrent) {
  ModelSpec spec{.observationSize = 4 * 32 * 32, .hidden = {}, .choices = {3}, .grids = {{0, 4, 32, 32}}};
  const int width = shared ? 144 : 72;
  std::vector<LayerSpec> layers{GridEncoderSpec{{{ConvSpec{4, 16, 13, 1, 6, Activation::relu}}}},
                                DenseSpec{16 * 32 * 32, width, Activation::relu}};
  if (recurrent) layers.emplace_back(RecurrentSpec{gru, width, 8});
  if (shared) spec.shared = layers;
  if (!shared) spec.actor = spec.critic = layers;
  return spec;
}

const Register waves("modules: large gradients take memory for each thread, and add up alike in any waves", [] {
  for (const bool shared : {true, false}) {
    const PpoConfig config{.collector = {.envs = 96, .steps = 1}, .minibatchSize = 96, .epochs = 1};
    std::vector<float> expected;
    size_t leastBytes = 0;
    for (const int threads : {1, shared ? 3 : 8}) {
      Run run(imageSpec(shared, false), config, threads);
      const Buffer<float>& gradient = run.ppo.model().parameters().gradient();
      if (threads == 1) leastBytes = run.backend.allocatedBytes();
      if (threads > 1) EXPECT(run.backend.allocatedBytes() == leastBytes + 2 * gradient.bytes());
      checks::Inputs inputs;
      run.rollout.observations.write(0, inputs.uniform(96 * run.rollout.observationSize, 0, 1));
      run.ppo.estimates().advantages.upload(inputs.uniform(96, -1, 1));
      run.ppo.begin({0, 0, 10});
      EXPECT(run.ppo.optimize().progress.norm > 0);
      if (threads == 1) expected = gradient.download();
      EXPECT(gradient.download() == expected);
    }
  }
});

const Register longSequences("modules: a few long sequences of images have a shard each", [] {
  const PpoConfig config{
      .collector = {.envs = 4, .steps = 32, .sequenceLength = 32}, .minibatchSize = 128, .epochs = 1};
  cpu::CpuBackend backend({&cpu::kernelsFor(""), 4});
  Ppo ppo(backend, imageSpec(true, true), config);
  // The footprint is that of one thread, which has room for one more shard's gradient.
  const size_t gradient = ppo.model().parameters().gradient().bytes();
  EXPECT(backend.allocatedBytes() == footprint(imageSpec(true, true), config) + 2 * gradient);
});

// With all their weights at zero, the two are the same policy.
const Register stepping("modules: built-in environments go as they do for an MLP, and flag their episodes' starts", [] {
  cpu::CpuBackend backend({&cpu::kernelsFor(""), 3});
  for (const EnvKind kind : {EnvKind::cartPole, EnvKind::pendulum}) {
    ModelSpec spec{.observationSize = shapeOf(kind).observationSize, .hidden = {}, .continuous = 1};
    if (kind == EnvKind::cartPole) spec.choices = {2}, spec.continuous = 0;
    ActorCritic plain(backend, spec);
    spec.shared = {RecurrentSpec{gru, spec.observationSize, 16}};
    ActorCritic recurrent(backend, spec);
    const CollectorConfig config{.builtin = kind, .envs = 5, .steps = 210, .noiseCorrelation = 0.5f};
    Collector fused(backend, plain, config, {1, 2}), stepped(backend, recurrent, config, {1, 2});
    fused.simulate();
    stepped.simulate();
    const Rollout &expected = fused.rollout(), &found = stepped.rollout();
    for (const auto store : {&Rollout::observations, &Rollout::finalObservations})
      EXPECT((found.*store).features().download() == (expected.*store).features().download());
    for (const auto array : {&Rollout::actions, &Rollout::logProbs, &Rollout::rewards})
      EXPECT((found.*array).download() == (expected.*array).download());
    auto starts = (kind == EnvKind::cartPole ? expected.terminated : expected.truncated).download();
    starts.insert(starts.begin(), config.envs, 0);
    EXPECT(found.starts.download() == starts && std::count(starts.begin(), starts.end(), 1) > 0);
  }
});

const Register hosted("modules: the host's steps give what a built-in environment's do", [] {
  Run inside(kApart, configOf(true), 3), outside(kApart, configOf(false), 2);
  const size_t envs = inside.rollout.envs;
  for (int update = 0; update < 3; ++update) {
    inside.learn(update);
    const auto observations = inside.rollout.observations.features().download();
    const auto finals = inside.rollout.finalObservations.features().download();
    const auto truncated = inside.rollout.truncated.download();
    EXPECT((std::count(truncated.begin(), truncated.end(), 1) > 0) == (update == 1));
    const auto at = [&](const auto& all, int step, size_t width) {
      return std::span(all).subspan(step * envs * width, envs * width);
    };
    outside.ppo.begin({update, 1e-3f, 0.2f});
    std::vector<float> actions(envs);
    const int steps = inside.rollout.steps;
    for (int step = 0; step < steps; ++step) {
      outside.collector.act(step, at(observations, step, 3), {}, actions, at(truncated, std::max(step - 1, 0), 1));
      outside.collector.storeFinals(step, at(truncated, step, 1), at(finals, step, 3));
    }
    outside.rollout.store({inside.rollout.rewards.download(),
                           inside.rollout.terminated.download(),
                           truncated,
                           {},
                           at(observations, steps, 3),
                           at(truncated, steps - 1, 1)});
    outside.ppo.learn();
    EXPECT(outside.train(0) == inside.train(0));
  }
});

// Each environment alone, with its state kept by hand, beside a trainer whose weights stand still.
const Register memory("modules: states are reset, carried on and valued at a time limit as the episodes had them", [] {
  PpoConfig config = configOf(false, 100);
  config.collector.steps = 31;
  Run run(kGrid, config, 3);
  ActorCritic& model = run.ppo.model();
  const size_t envs = run.rollout.envs, samples = run.rollout.samples, size = kGrid.observationSize;
  checks::Inputs inputs;
  ObservationStore store(run.backend, kGrid.observationSize, kGrid.grids, 1);
  std::vector states(envs, std::vector<float>(model.stateSize()));
  const auto valueOf = [&](const std::vector<float>& observations, size_t env, bool advances) {
    float value;
    store.write(0, std::span(observations).subspan(env * size, size));
    model.infer({.observations = &store, .state = states[env].data(), .advances = advances, .values = &value}, 0, 1);
    return value;
  };

  std::vector<uint8_t> starts(envs, 1);
  std::vector<float> observations = inputs.uniform(envs * size, 0, 1), actions(envs);
  for (int update = 0; update < 3; ++update) {
    const auto truncated = inputs.flags(samples, 0.1f), terminated = inputs.flags(samples, 0.1f);
    std::vector<float> values, finalValues(samples);
    run.ppo.begin({update, 0, 0.2f});
    for (int step = 0; step < run.rollout.steps; ++step) {
      run.collector.act(step, observations, {}, actions, starts);
      const auto finals = inputs.uniform(envs * size, 0, 1);
      run.collector.storeFinals(step, std::span(truncated).subspan(step * envs, envs), finals);
      for (size_t env = 0, sample = step * envs; env < envs; ++env, ++sample) {
        values.push_back(valueOf(observations, env, true));
        finalValues[sample] = valueOf(finals, env, false);
        starts[env] = truncated[sample] | terminated[sample];
        if (starts[env]) states[env].assign(model.stateSize(), 0);
      }
      observations = inputs.uniform(envs * size, 0, 1);
    }
    for (size_t env = 0; env < envs; ++env) values.push_back(valueOf(observations, env, false));
    run.rollout.store(
        {inputs.uniform(samples, -1, 1), terminated, truncated, inputs.flags(samples, 0.1f), observations, starts});
    // Training found the probabilities that acting did.
    EXPECT(run.ppo.learn().progress.terms.kl < 1e-6);
    EXPECT(run.ppo.estimates().values.download() == values);
    const auto found = run.ppo.estimates().finalValues.download();
    for (size_t sample = 0; sample < samples; ++sample)
      EXPECT(!truncated[sample] || found[sample] == finalValues[sample]);
  }
});

const Register shifted("modules: values follow the critic's bias when the rewards' offset moves it", [] {
  PpoConfig config = configOf(true);
  config.collector.builtin = EnvKind::cartPole;
  config.normalizeRewards = Normalization::unitFree;
  Run run({.observationSize = 4, .hidden = {}, .choices = {2}, .shared = {DenseSpec{4, 8, Activation::tanh, true}}},
          config, 1);
  run.learn(0, 0);
  run.learn(1, 0);
  std::vector<float> values(run.rollout.samples);
  run.ppo.model().infer({.observations = &run.rollout.observations, .values = values.data()}, 0, run.rollout.samples);
  EXPECT(std::abs(run.rollout.values.download()[0] - values[0]) > 1e-3f);
  const auto used = run.ppo.estimates().values.download();
  for (size_t sample = 0; sample < values.size(); ++sample) EXPECT(std::abs(used[sample] - values[sample]) < 1e-5f);
});

const Register halting("modules: targetKl halts an update, and a gradient that is not finite fails it", [] {
  PpoConfig config = configOf(true, 60);
  config.targetKl = 1e-5f;
  Run run(kApart, config, 2);
  const Progress progress = run.learn(0).progress;
  EXPECT(progress.halt == Halt::targetKl && progress.minibatches > 1 && progress.minibatches < 26);

  const float huge = 1e30f;
  run.backend.upload(run.ppo.model().valueBias(), &huge, sizeof huge);
  std::string message;
  try {
    run.learn(1);
  } catch (const Error& error) {
    message = error.what();
  }
  EXPECT(message.starts_with("The gradient of the value network"));
});

const Register interrupted("modules: an update interrupted from another thread leaves no trace", [] {
  Run run(kShared, configOf(true), 3);
  for (const int delay : {0, 300, 1000, 3000, 20000}) {
    std::thread updater([&] { run.learn(0); });
    std::this_thread::sleep_for(std::chrono::microseconds(delay));
    run.backend.interrupt();
    updater.join();
    run.backend.resume();
    run.ppo.rollBack();
  }
  EXPECT(run.train(2) == Run(kShared, configOf(true), 1).train(2));
});

const Register shortage("modules: the footprint is what a trainer takes, and a task's shortage reaches the caller", [] {
  const size_t needed = footprint(kApart, configOf(true));
  Run run(kApart, configOf(true), 3, needed);
  EXPECT(run.backend.allocatedBytes() == needed);
  int shortages = 0;
  try {
    run.backend.runTasks(8, [](int, const Lane& lane) { Buffer<float>(lane.backend, 1); });
  } catch (const OutOfMemory&) {
    ++shortages;
  }
  EXPECT(shortages == 1 && run.backend.allocatedBytes() == needed);
});

const Register evaluation("modules: an evaluation's episodes keep their state from start to end", [] {
  Run run(kApart, configOf(true), 2);
  const Episodes episodes = evaluate(run.backend, run.ppo.model(), {EnvKind::pendulum, 3, 1000, 5, true});
  Collector whole(run.backend, run.ppo.model(), {.builtin = EnvKind::pendulum, .envs = 3, .steps = 200},
                  {.resets = childKey(rootKey(5, Purpose::evaluationResets), 0), .actions = 0, .deterministic = true});
  whole.simulate();
  std::vector<double> returns(3);
  const auto rewards = whole.rollout().rewards.download();
  for (size_t sample = 0; sample < rewards.size(); ++sample) returns[sample % 3] += rewards[sample];
  EXPECT(episodes.returns == returns);
});

}  // namespace
}  // namespace whorl::tests
