#include "rl/ppo.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "checks/support.h"
#include "controls.h"
#include "harness.h"
#include "rl/envs/builtin.h"
#include "rl/footprint.h"

namespace whorl::tests {
namespace {

using cuda::CudaBackend;
using emulator::controls;
using emulator::Order;

struct Setup {
  ModelSpec spec;
  PpoConfig config;
};

Setup builtin(EnvKind kind) {
  const EnvShape shape = shapeOf(kind);
  Setup setup{
      {.observationSize = shape.observationSize, .hidden = {20, 12}, .normalizeObservations = Normalization::unitFree},
      {.collector = {.builtin = kind, .envs = 5, .steps = 70},
       .minibatchSize = 150,
       .epochs = 2,
       .normalizeRewards = Normalization::unitFree}};
  if (shape.choices) {
    setup.spec.choices = {shape.choices};
  } else {
    setup.spec.continuous = 1;
    setup.config.collector.noiseCorrelation = 0.5f;
  }
  return setup;
}

const Setup kHosted{{.observationSize = 3, .hidden = {9}, .choices = {4}},
                    {.collector = {.envs = 6, .steps = 11}, .minibatchSize = 32, .epochs = 2}};

struct Run {
  Run(Backend& backend, const Setup& setup) : ppo(backend, setup.spec, setup.config) {
    ppo.model().initialize(1, 0);
    ppo.commit();
  }

  // Random observations, rewards and endings.
  void playHosted(bool masked, bool skipping) {
    const size_t envs = ppo.config().collector.envs, samples = envs * ppo.config().collector.steps;
    std::vector<float> actions(envs);
    const auto truncated = inputs.flags(samples, 0.2f);
    for (int step = 0; step < ppo.config().collector.steps; ++step) {
      auto masks = inputs.flags(masked ? 4 * envs : 0, 0.6f);
      for (size_t first = 0; first < masks.size(); first += 4) masks[first + step % 4] = 1;
      ppo.collector().act(step, inputs.uniform(3 * envs, -1, 1), masks, actions);
      ppo.collector().storeFinals(step, std::span(truncated).subspan(step * envs, envs),
                                  inputs.uniform(3 * envs, -1, 1));
    }
    ppo.collector().rollout().store({.rewards = inputs.uniform(samples, -1, 1),
                                     .terminated = inputs.flags(samples, 0.1f),
                                     .truncated = truncated,
                                     .skipped = inputs.flags(skipping ? samples : 0, 0.1f),
                                     .lastObservations = inputs.uniform(3 * envs, -1, 1)});
  }

  UpdateReport update(bool masked = false, bool skipping = false) {
    ppo.rollBack();
    ppo.begin({updates, 3e-3f / static_cast<float>(1 + updates), 0.2f, 0.01f});
    if (!ppo.config().collector.builtin) playHosted(masked, skipping);
    const UpdateReport report = ppo.learn();
    ppo.commit();
    ++updates;
    return report;
  }

  std::vector<float> weights() { return ppo.model().parameters().values().download(); }

  std::vector<float> train(int count) {
    while (updates < count) update();
    return weights();
  }

  Ppo ppo;
  checks::Inputs inputs;
  int64_t updates = 0;
};

struct Gpu {
  explicit Gpu(const Setup& setup) : run(backend, setup) {}

  CudaBackend backend;
  Run run;
};

template <class Update>
void expectLikeCpu(const Setup& setup, int updates, const Update& update) {
  cpu::CpuBackend backend({&cpu::kernelsFor("")});
  Run expected(backend, setup);
  Gpu actual(setup);
  checks::Discrepancy discrepancy;
  for (int index = 0; index < updates; ++index) {
    const auto before = expected.weights();
    const UpdateReport wanted = update(expected, index), found = update(actual.run, index);
    EXPECT(found.progress.minibatches == wanted.progress.minibatches && found.progress.halt == wanted.progress.halt);
    EXPECT(found.episodes.count == wanted.episodes.count && expected.weights() != before);
    discrepancy.compare(found.episodes.total, wanted.episodes.total);
    discrepancy.compare(found.progress.terms.policy, wanted.progress.terms.policy);
    discrepancy.compare(found.progress.terms.value, wanted.progress.terms.value);
    discrepancy.compare(found.progress.normSum, wanted.progress.normSum);
    discrepancy.compare(found.advantages.variance, wanted.advantages.variance);
    discrepancy.compare(actual.run.weights(), expected.weights());
  }
  if (!(discrepancy.worst() < 2e-5)) throw std::runtime_error(text("the devices differ by ", discrepancy.worst()));
}

const bool registered = [] {
  for (size_t index = 0; index < std::size(kEnvIds); ++index) {
    Register(text("ppo: four updates match the CPU's on ", kEnvIds[index]),
             [index] { expectLikeCpu(builtin(EnvKind(index)), 4, [](Run& run, int) { return run.update(); }); });
  }
  return true;
}();

const Register hosted("ppo: a host environment's updates match the CPU's, as masks and skipped steps come and go", [] {
  expectLikeCpu(kHosted, 10, [](Run& run, int index) { return run.update(index >= 3, index == 6 || index == 7); });
});

const Register halting("ppo: a graph's update stops at the target KL where the CPU's does", [] {
  Setup setup = builtin(EnvKind::cartPole);
  setup.spec.normalizeObservations = Normalization::off;
  setup.config.targetKl = 1e-6f;
  expectLikeCpu(setup, 3, [](Run& run, int) {
    const UpdateReport report = run.update();
    EXPECT(report.progress.halt == Halt::targetKl);
    return report;
  });
});

const Register orders("ppo: the order of blocks and threads changes no bit", [] {
  const auto train = [](Order order) { return controls().order = order, Gpu(builtin(EnvKind::pendulum)).run.train(3); };
  const auto weights = train(Order::forward);
  EXPECT(train(Order::backward) == weights && train(Order::shuffled) == weights);
});

const Register graphs("ppo: a built-in update is one graph, and only its settings and report cross the bus", [] {
  Setup setup = builtin(EnvKind::cartPole);
  setup.spec.normalizeObservations = Normalization::off;  // which rollBack() refreshes outside the graph
  Gpu gpu(setup);
  gpu.run.train(2);
  const emulator::Traffic& traffic = controls().traffic = {};
  gpu.run.update();
  EXPECT(traffic.graphLaunches == 1 && traffic.kernelLaunches == 0 && traffic.uploads == 1);
  EXPECT(traffic.downloads == 1 && traffic.downloadedBytes == sizeof(UpdateReport) && traffic.unpinned == 0);
});

const Register transfers("ppo: a host environment's step costs one pinned upload and one download", [] {
  Gpu gpu(kHosted);
  std::vector<float> actions(6);
  const emulator::Traffic& traffic = controls().traffic = {};
  for (int step = 0; step < 11; ++step) gpu.run.ppo.collector().act(step, std::vector<float>(18), {}, actions);
  EXPECT(traffic.uploads == 11 && traffic.downloads == 11 && traffic.kernelLaunches == 11 && traffic.unpinned == 0);
});

const Register interrupted("ppo: an update leaves no trace when interrupted, whether played, captured or replayed", [] {
  const Setup setup = builtin(EnvKind::pendulum);
  Gpu gpu(setup);
  for (int update = 0; update < 3; ++update) {
    gpu.run.ppo.begin({update, 1, 1});
    gpu.backend.interrupt();
    gpu.run.ppo.learn();
    gpu.backend.resume();
    gpu.run.update();
  }
  EXPECT(gpu.run.weights() == Gpu(setup).run.train(3));
});

const Register stopping("ppo: an interrupt reaches a graph that is already queued", [] {
  Setup setup = builtin(EnvKind::cartPole);
  setup.config.normalizeRewards = Normalization::off;  // so that rewards which were never written stay 0
  setup.config.collector.steps = 600;
  setup.config.minibatchSize = 1000;
  Gpu gpu(setup);
  gpu.run.train(2);
  gpu.run.ppo.begin({2, 1e-3f, 0.2f});
  gpu.run.ppo.collector().rollout().rewards.clear();
  gpu.backend.interrupt();
  EXPECT(gpu.run.ppo.learn().progress.minibatches == 1);
  const auto rewards = gpu.run.ppo.collector().rollout().rewards.download();
  EXPECT(rewards.front() != 0 && rewards.back() == 0);
});

const Register sized("ppo: the footprint is what a trainer allocates", [] {
  Setup setup = builtin(EnvKind::pendulum);
  setup.spec.normalizeObservations = setup.config.normalizeRewards = Normalization::off;
  EXPECT(Gpu(setup).backend.allocatedBytes() == footprint(setup.spec, setup.config));
});

const Register failing("ppo: whichever CUDA call fails, training throws and leaks nothing", [] {
  Setup setup = builtin(EnvKind::mountainCar);
  setup.spec.hidden = {};
  setup.config = {
      .collector = {.builtin = EnvKind::mountainCar, .envs = 1, .steps = 2}, .minibatchSize = 2, .epochs = 1};
  const size_t handles = emulator::liveHandles();
  for (int failing = 0;; ++failing) {
    controls().calls = 0;
    controls().failingCall = failing;
    std::string code;
    bool reached = true;
    try {
      Gpu gpu(setup);
      gpu.run.train(2);
      reached = controls().calls > failing;
    } catch (const Error& error) {
      code = error.code();
    }
    controls().failingCall = -1;
    EXPECT(emulator::liveHandles() == handles);
    if (!reached) {
      EXPECT(failing > 100);
      return;
    }
    EXPECT(code == "DEVICE_FAILED");
  }
});

}  // namespace
}  // namespace whorl::tests
