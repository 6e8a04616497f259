#include "bindings/background.h"
#include "bindings/native_object.h"
#include "bindings/specs.h"
#include "bindings/state_access.h"
#include "rl/footprint.h"

namespace whorl::bindings {
namespace {

constexpr double kLargestCoefficient = 1e6;

PpoConfig readConfig(Napi::Value value, const ModelSpec& spec) {
  const Argument config(value, "config");
  const Argument builtin = config.field("builtin"), length = config.field("sequenceLength");
  const auto coefficient = [&](const char* name) { return config.field(name).real(0, kLargestCoefficient); };
  const int envs = config.field("numEnvs").integer(1, limits::kEnvs);
  return {.seed = static_cast<uint64_t>(config.field("seed").safeInteger()),
          .collector = {.builtin = builtin.absent() ? std::nullopt : std::optional(readEnvKind(builtin, spec)),
                        .envs = envs,
                        .steps = config.field("rolloutSteps").integer(1, limits::kRolloutSamples / envs),
                        .noiseCorrelation = config.field("noiseCorrelation").real(0, 1),
                        .sequenceLength = length.absent() ? 1 : length.integer(1, limits::kRolloutSamples)},
          .minibatchSize = config.field("minibatchSize").integer(1, limits::kRolloutSamples),
          .epochs = config.field("epochs").integer(1, limits::kEpochs),
          .gamma = config.field("gamma").real(0, 1),
          .lambda = config.field("gaeLambda").real(0, 1),
          .valueCoef = coefficient("valueCoef"),
          .valueClipRange = coefficient("valueClipRange"),
          .targetKl = coefficient("targetKl"),
          .normalizeAdvantages = config.field("normalizeAdvantages").boolean(),
          .normalizeRewards = readNormalization(config.field("normalizeRewards")),
          .adam = {.maxGradNorm = coefficient("maxGradNorm"),
                   .beta1 = config.field("adamBeta1").number(0, 1 - 1e-9),
                   .beta2 = config.field("adamBeta2").number(0, 1 - 1e-9),
                   .epsilon = config.field("adamEpsilon").real(1e-12, 1)}};
}

Napi::Value convertReport(Napi::Env env, const UpdateReport& report) {
  const Progress& progress = report.progress;
  const double minibatches = std::max(progress.minibatches, 1);
  auto result = Napi::Object::New(env);
  result["policyLoss"] = progress.terms.policy / minibatches;
  result["valueLoss"] = progress.terms.value / minibatches * report.squaredValueUnit;
  result["entropy"] = progress.terms.entropy / minibatches;
  result["approxKl"] = progress.terms.kl / minibatches;
  result["clipFraction"] = progress.terms.clipped / minibatches;
  result["gradientNorm"] = progress.normSum / minibatches;
  result["gradientSteps"] = progress.minibatches - (progress.halt == Halt::no ? 0 : 1);
  result["episodes"] = report.episodes.count;
  result["episodeReturnSum"] = report.episodes.total;
  result["episodeLengthSum"] = report.episodes.length;
  result["rewardMean"] = report.rewards.mean;
  result["rewardVariance"] = report.rewards.variance;
  result["returnVariance"] = report.returns.variance * report.squaredValueUnit;
  result["advantageVariance"] = report.advantages.variance * report.squaredValueUnit;
  return result;
}

struct TrainerState {
  TrainerState(std::shared_ptr<Backend> owned, const ModelSpec& spec, const PpoConfig& config)
      : backend(std::move(owned)), ppo(*backend, spec, config) {}

  std::shared_ptr<Backend> backend;
  Ppo ppo;
  bool busy = false;  // another thread has `ppo`
};

class Trainer : public NativeObject<Trainer, TrainerState> {
 public:
  static constexpr const char* kNoun = "trainer";

  static Napi::Function define(Napi::Env env) {
    return DefineClass(
        env, "Trainer",
        {method<&Trainer::initialize>("initialize"), method<&Trainer::begin>("begin"), method<&Trainer::act>("act"),
         method<&Trainer::storeFinals>("storeFinals"), method<&Trainer::store>("store"),
         method<&Trainer::learn>("learn"), method<&Trainer::commit>("commit"), method<&Trainer::rollBack>("rollBack"),
         method<&Trainer::forgetEpisodes>("forgetEpisodes"), method<&Trainer::stateNames>("stateNames"),
         method<&Trainer::read>("read"), method<&Trainer::write>("write"),
         method<&Trainer::optimizeBatch>("optimizeBatch"), disposeMethod()});
  }

  explicit Trainer(Call call) : NativeObject(call) {
    guarded(call.Env(), [&] {
      const ModelSpec spec = readModelSpec(call[0]);
      const PpoConfig config = readConfig(call[1], spec);
      const auto backend = Instance::of(call.Env()).newBackend(threadCount(call[2]));
      try {
        auto created = std::make_shared<TrainerState>(backend, spec, config);
        own(call.Env(), created, backend->allocatedBytes());
      } catch (const OutOfMemory& shortage) {
        throw shortage.needing(footprint(spec, config));
      }
    });
  }

 private:
  Ppo& idle() const {
    if (state()->busy) throw Error("BUSY", "An update is running");
    return state()->ppo;
  }

  Napi::Value initialize(Call call) {
    idle().model().initialize(idle().config().seed, readLogStd(call[0]));
    return commit(call);
  }

  Napi::Value begin(Call call) {
    idle().begin({.index = Argument(call[0], "update").safeInteger(),
                  .learningRate = Argument(call[1], "learningRate").real(0, kLargestCoefficient),
                  .clipRange = Argument(call[2], "clipRange").real(0, kLargestCoefficient),
                  .entropyCoef = Argument(call[3], "entropyCoef").real(0, kLargestCoefficient)});
    return {};
  }

  Napi::Value act(Call call) {
    Ppo& ppo = idle();
    const Rollout& rollout = ppo.collector().rollout();
    const size_t envs = rollout.envs;
    ppo.collector().act(Argument(call[0], "step").integer(0, rollout.steps - 1),
                        Argument(call[1], "observations").array<const float>(envs * rollout.observationSize),
                        Argument(call[2], "masks").optionalArray<const uint8_t>(envs * rollout.maskSize),
                        Argument(call[3], "actions").array<float>(envs * ppo.model().policy().head.dimensions),
                        readIfRecurrent<const uint8_t>(Argument(call[4], "starts"), ppo.model(), envs));
    return {};
  }

  Napi::Value storeFinals(Call call) {
    Collector& collector = idle().collector();
    const Rollout& rollout = collector.rollout();
    collector.storeFinals(
        Argument(call[0], "step").integer(0, rollout.steps - 1),
        Argument(call[1], "truncated").array<const uint8_t>(rollout.envs),
        Argument(call[2], "finalObservations").array<const float>(rollout.envs * rollout.observationSize));
    return {};
  }

  Napi::Value store(Call call) {
    Rollout& rollout = idle().collector().rollout();
    rollout.store({
        .rewards = Argument(call[0], "rewards").array<const float>(rollout.samples),
        .terminated = Argument(call[1], "terminated").array<const uint8_t>(rollout.samples),
        .truncated = Argument(call[2], "truncated").array<const uint8_t>(rollout.samples),
        .skipped = Argument(call[3], "skipped").optionalArray<const uint8_t>(rollout.samples),
        .lastObservations =
            Argument(call[4], "lastObservations").array<const float>(rollout.envs * rollout.observationSize),
        .lastStarts = readIfRecurrent<const uint8_t>(Argument(call[5], "lastStarts"), idle().model(), rollout.envs),
    });
    return {};
  }

  Napi::Value learn(Call call) {
    idle();
    const std::shared_ptr<TrainerState> self = state();
    const auto work = [self] { return self->ppo.learn(); };
    const auto convert = [self](Napi::Env env, const UpdateReport& report) -> Napi::Value {
      auto result = convertReport(env, report).As<Napi::Object>();
      if (platform::kOnHost) result["simulationSeconds"] = self->ppo.collector().simulationSeconds();
      return result;
    };
    const Napi::Value handle =
        Background<UpdateReport>::start(call.Env(), {self->backend, work, convert, [self] { self->busy = false; }});
    self->busy = true;
    return handle;
  }

  Napi::Value commit(Call) { return idle().commit(), Napi::Value(); }
  Napi::Value rollBack(Call) { return idle().rollBack(), Napi::Value(); }
  Napi::Value forgetEpisodes(Call) { return idle().forgetEpisodes(), Napi::Value(); }

  Napi::Value stateNames(Call call) { return stateNamesOf(call.Env(), state()->ppo.trainingState()); }
  Napi::Value read(Call call) {
    return readState(state()->ppo.trainingState(), state()->ppo.model().parameters(), call[0]);
  }

  Napi::Value write(Call call) {
    writeState(idle().trainingState(), idle().model().parameters(), call[0], call[1]);
    idle().rollBack();
    return {};
  }

  // The epochs of an update on a batch made elsewhere, to compare with other libraries' results.
  Napi::Value optimizeBatch(Call call) {
    Ppo& ppo = idle();
    Rollout& rollout = ppo.collector().rollout();
    const auto fill = [&](Buffer<float>& target, int position, const char* name, size_t width = 1) {
      target.upload(Argument(call[position], name).array<const float>(rollout.samples * width));
    };
    const size_t samples = rollout.samples, envs = rollout.envs, stateSize = ppo.model().stateSize();
    rollout.observations.write(0,
                               Argument(call[0], "observations").array<const float>(samples * rollout.observationSize));
    fill(rollout.actions, 1, "actions", ppo.model().policy().head.dimensions);
    fill(rollout.logProbs, 2, "logProbs");
    fill(ppo.estimates().values, 3, "values");
    fill(ppo.estimates().advantages, 4, "advantages");
    fill(ppo.estimates().returns, 5, "returns");
    const auto masks = Argument(call[6], "masks").optionalArray<const uint8_t>(samples * rollout.maskSize);
    if (!masks.empty()) rollout.storeMasks(0, masks);
    rollout.starts.upload(readIfRecurrent<const uint8_t>(Argument(call[7], "starts"), ppo.model(), samples));
    const auto states = readIfRecurrent<const float>(Argument(call[8], "states"), ppo.model(), samples * stateSize);
    const size_t stepSize = envs * stateSize;
    for (size_t first = 0; first < rollout.states.size(); first += stepSize) {
      rollout.states.upload(states.subspan(first * rollout.sequenceLength, stepSize), first);
    }
    const UpdateReport report = ppo.optimize();
    const ParameterSet& parameters = ppo.model().parameters();
    const auto gradient = parameters.toDense(parameters.gradient().download());
    auto result = convertReport(call.Env(), report).As<Napi::Object>();
    result["gradient"] = toTypedArray(call.Env(), gradient);
    return result;
  }
};

}  // namespace

void exportTrainer(Napi::Object exports) { exports["Trainer"] = Trainer::define(exports.Env()); }

}  // namespace whorl::bindings
