#include "rl/ppo.h"

#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "harness.h"
#include "rl/evaluation.h"

namespace whorl::tests {
namespace {

struct Run {
  explicit Run(int threads, int minibatchSize = 500, float targetKl = 0,
               const std::vector<int32_t>& criticHidden = {40, 24})
      : backend({&cpu::kernelsFor(""), threads}),
        ppo(backend,
            {.observationSize = 3,
             .hidden = {40, 24},
             .continuous = 1,
             .normalizeObservations = Normalization::unitFree,
             .criticHidden = criticHidden},
            {.collector = {.builtin = EnvKind::pendulum, .envs = 7, .steps = 230, .noiseCorrelation = 0.5f},
             .minibatchSize = minibatchSize,
             .epochs = 2,
             .targetKl = targetKl,
             .normalizeRewards = Normalization::unitFree}) {
    ppo.model().initialize(1, 0);
    ppo.commit();
  }

  UpdateReport learn(int index) {
    ppo.begin({index, 1e-3f, 0.2f});
    return ppo.learn();
  }

  std::vector<float> train(int updates) {
    for (int index = 0; index < updates; ++index) learn(index), ppo.commit();
    return ppo.model().parameters().values().download();
  }

  cpu::CpuBackend backend;
  Ppo ppo;
};

const Register threads("ppo: the thread count changes no bit", [] {
  const auto weights = Run(1).train(2);
  EXPECT(weights != Run(1).train(1));
  for (const int count : {2, 3, 7}) EXPECT(Run(count).train(2) == weights);
});

const Register lockstep("ppo: small minibatches give the same weights and report on any threads, halted or not", [] {
  for (const float targetKl : {0.f, 2e-4f}) {
    Run alone(1, 64, targetKl);
    const Progress expected = alone.learn(0).progress;
    EXPECT(targetKl > 0 ? expected.minibatches > 1 && expected.minibatches < 52 : expected.minibatches == 52);
    const auto weights = alone.train(1);
    for (const int count : {2, 5}) {
      Run run(count, 64, targetKl);
      const Progress progress = run.learn(0).progress;
      EXPECT(std::memcmp(&progress, &expected, sizeof progress) == 0);
      EXPECT(run.train(1) == weights);
    }
  }
});

const Register sizes("ppo: a critic of another size gives the same weights on any threads", [] {
  for (const auto& widths : {std::vector<int32_t>{}, {150, 130, 7}}) {
    for (const int minibatchSize : {500, 64}) {
      EXPECT(Run(2, minibatchSize, 0, widths).train(1) == Run(1, minibatchSize, 0, widths).train(1));
    }
  }
});

const Register interrupted("ppo: an update interrupted from another thread leaves no trace", [] {
  for (const int minibatchSize : {500, 16}) {
    Run run(3, minibatchSize);
    for (const int delay : {0, 300, 1000, 3000, 20000}) {
      std::thread updater([&] { run.learn(0); });
      std::this_thread::sleep_for(std::chrono::microseconds(delay));
      EXPECT(!run.ppo.trainingState().read<float>(run.ppo.trainingState().entries()[0]).empty());
      run.backend.interrupt();
      updater.join();
      run.backend.resume();
      run.ppo.rollBack();
    }
    EXPECT(run.train(2) == Run(1, minibatchSize).train(2));
  }
});

const Register evaluation("ppo: evaluation plays each episode to its end", [] {
  Run run(2);
  const Episodes episodes = evaluate(run.backend, run.ppo.model(), {EnvKind::pendulum, 259, 1000, 0, true});
  EXPECT(episodes.lengths == std::vector<double>(259, 200));
  EXPECT(episodes.returns[0] != episodes.returns[256]);
});

}  // namespace
}  // namespace whorl::tests
