#include "rl/ppo.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace whorl {
namespace {

bool centersRewards(const PpoConfig& config) { return config.normalizeRewards == Normalization::unitFree; }

ModelSpec withCriticFor(const PpoConfig& config, ModelSpec spec) {
  spec.criticOutputs = centersRewards(config) ? 2 : 1;
  return spec;
}

}  // namespace

Ppo::Ppo(Backend& backend, const ModelSpec& spec, const PpoConfig& config)
    : backend_(backend),
      config_(config),
      settings_(backend, 1),
      report_(backend, 1),
      model_(backend, withCriticFor(config, spec)),
      adam_(backend, model_.parameters()),
      collector_(backend, model_, config.collector,
                 {.resets = rootKey(config.seed, Purpose::resets),
                  .actions = rootKey(config.seed, Purpose::actions),
                  .update = &settings_.address()->index}),
      rollout_(collector_.rollout()),
      estimates_{.values = Buffer<float>(backend, rollout_.samples + rollout_.envs),
                 .finalValues = Buffer<float>(backend, rollout_.samples),
                 .advantages = Buffer<float>(backend, rollout_.samples),
                 .returns = Buffer<float>(backend, rollout_.samples)},
      centering_(backend, centersRewards(config) ? 1 : 0),
      valueShift_(backend, centering_.size()),
      stepsLeft_(backend, centersRewards(config) ? rollout_.samples : 0),
      order_(backend, spec.hasModules() ? 0 : rollout_.samples),
      advantageScalings_(backend, spec.hasModules() ? 0 : divideUp(rollout_.samples, config.minibatchSize)),
      trainingState_(backend),
      update_(backend.newGraph()) {
  if (config.normalizeRewards != Normalization::off) returnNormalizer_.emplace(backend, 1, config.normalizeRewards);
  if (spec.hasModules()) shardedEpochs_.emplace(backend, model_, rollout_, config.minibatchSize);

  using enum TrainingState::Format;
  adam_.trackIn(trainingState_);
  if (model_.normalizer()) trainingState_.track("moments.observations", float64, model_.normalizer()->moments());
  trainingState_.track("ranges.observations", float32, model_.ranges());
  if (returnNormalizer_) trainingState_.track("moments.returns", float64, returnNormalizer_->moments());
  trainingState_.track("reward_centering", float64, centering_);
  collector_.trackIn(trainingState_);
  commit();
}

void Ppo::begin(const UpdateSettings& settings) {
  settings_.set(settings);
  report_.clear();
}

UpdateReport Ppo::learn() {
  if (model_.spec().hasModules()) return playUpdate(), readReport();  // whose operations vary, so no graph holds them
  const RolloutShape shape{rollout_.usable, rollout_.masks.address()};
  if (std::exchange(updateShape_, shape) != shape) update_ = backend_.newGraph();
  update_->play([&] { playUpdate(); });
  return readReport();
}

void Ppo::playUpdate() {
  if (config_.collector.builtin) collector_.simulate();
  collector_.finish();
  // The scaling holds still during a rollout and moves here, before training, so the policy that
  // results is the one that was trained, and the probability ratio covers the move.
  model_.observe(rollout_.observations, rollout_.samples, rollout_.skippedOrNull());
  if (model_.spec().hasModules()) {
    const auto valueBias = [&] { return download(backend_, model_.valueBias(), 1)[0]; };
    const float before = valueBias();
    normalizeRewards();
    takeValuesFromRollout(valueBias() - before);
  } else {
    normalizeRewards();
    estimateValues();
  }
  estimateAdvantages();
  runEpochs();
}

void Ppo::normalizeRewards() {
  float* const discountedReturns = estimates_.returns.address();  // free until the advantages are estimated
  collector_.trackEpisodes(config_.gamma, discountedReturns, &report_.address()->episodes, stepsLeft_.address());
  measure(rollout_.rewards, report_.address()->rewards);
  if (centersRewards(config_)) return standardizeRewards();
  if (!returnNormalizer_) return;
  returnNormalizer_->add(rollout_.samples, discountedReturns, rollout_.skippedOrNull());
  backend_.enqueue(ScaleRewards{rollout_.samples, returnNormalizer_->scaling().scale, rollout_.rewards.address()});
}

// Leaves rewards whose returns have a mean near 0 and a deviation near 1, and clips none.
void Ppo::standardizeRewards() {
  auto* const returnMoments = reinterpret_cast<ScalarMoments*>(returnNormalizer_->moments().address());
  backend_.enqueue(CenterRewards{.count = rollout_.samples,
                                 .terminated = rollout_.terminated.address(),
                                 .skipped = rollout_.skippedOrNull(),
                                 .gamma = config_.gamma,
                                 .update = &settings_.address()->index,
                                 .rolloutRewards = &report_.address()->rewards,
                                 .rolloutEpisodes = &report_.address()->episodes,
                                 .centering = centering_.address(),
                                 .returns = returnMoments,
                                 .rewards = rollout_.rewards.address(),
                                 .stepsLeft = stepsLeft_.address(),
                                 .valueShift = valueShift_.address()});
  // With no values, GAE sums the rewards still to come. Sums of past ones would overlook an episode's last.
  estimates_.values.clear();
  estimates_.finalValues.clear();
  enqueueGae(1);
  returnNormalizer_->add(rollout_.samples, estimates_.returns.address(), rollout_.skippedOrNull());
  backend_.enqueue(ScaleRewards{.count = rollout_.samples,
                                .scale = returnNormalizer_->scaling().scale,
                                .rewards = rollout_.rewards.address(),
                                .limit = INFINITY,
                                .valueShift = valueShift_.address(),
                                .valueBias = model_.valueBias()});
  backend_.copy(&report_.address()->squaredValueUnit, &returnMoments->variance, sizeof(double));
}

// `shift` is what has been added to the critic's bias since it found them.
void Ppo::takeValuesFromRollout(float shift) {
  const auto take = [&](const Buffer<float>& found, Buffer<float>& target) {
    std::vector<float> values = found.download();
    for (float& value : values) value += shift;
    target.upload(values);
  };
  take(rollout_.values, estimates_.values);
  take(rollout_.finalValues, estimates_.finalValues);
}

// An MLP acts without its critic, which sees the whole rollout here, in one batch.
void Ppo::estimateValues() {
  backend_.enqueue(MlpForward{.mlp = model_.value(),
                              .rows = rollout_.samples + rollout_.envs,
                              .inputs = rollout_.observations.features().address(),
                              .outputs = estimates_.values.address()});
  backend_.enqueue(MlpForward{.mlp = model_.value(),
                              .rows = rollout_.samples,
                              .inputs = rollout_.finalObservations.features().address(),
                              .only = rollout_.truncated.address(),
                              .outputs = estimates_.finalValues.address()});
}

void Ppo::estimateAdvantages() {
  enqueueGae(config_.lambda);
  measure(estimates_.returns, report_.address()->returns);
  measure(estimates_.advantages, report_.address()->advantages);
}

void Ppo::enqueueGae(float lambda) {
  backend_.enqueue(Gae{.steps = rollout_.steps,
                       .envs = rollout_.envs,
                       .rewards = rollout_.rewards.address(),
                       .values = estimates_.values.address(),
                       .terminated = rollout_.terminated.address(),
                       .truncated = rollout_.truncated.address(),
                       .finalValues = estimates_.finalValues.address(),
                       .lastValues = estimates_.values.address() + rollout_.samples,
                       .gamma = config_.gamma,
                       .lambda = lambda,
                       .advantages = estimates_.advantages.address(),
                       .returns = estimates_.returns.address()});
}

UpdateReport Ppo::optimize() {
  runEpochs();
  return readReport();
}

void Ppo::runEpochs() {
  const uint64_t key = rootKey(config_.seed, Purpose::shuffles);
  if (shardedEpochs_) {
    Progress* const progress = &report_.address()->progress;
    return shardedEpochs_->run(
        {.shuffleKey = childKey(key, settings_.get().index),
         .epochs = config_.epochs,
         .normalizeAdvantages = config_.normalizeAdvantages,
         .loss = loss(),
         .progress = progress,
         .optimizerStep = [&] { adam_.step(config_.adam, &settings_.address()->learningRate, progress); }});
  }
  for (int epoch = 0; epoch < config_.epochs && !backend_.interrupted(); ++epoch) {
    backend_.enqueue(ShuffleMinibatches{.key = key,
                                        .update = settings_.address(),
                                        .epoch = epoch,
                                        .samples = rollout_.usable,
                                        .subset = rollout_.subsetOrNull(),
                                        .minibatchSize = config_.minibatchSize,
                                        .advantages = estimates_.advantages.address(),
                                        .order = order_.address(),
                                        .scalings = advantageScalings_.address()});
    optimizeMinibatches();
  }
}

PpoLoss Ppo::loss() const {
  return {.head = model_.policy().head,
          .update = settings_.address(),
          .rows = rollout_.usable,
          .samples = order_.address(),
          .scaling = config_.normalizeAdvantages ? advantageScalings_.address() : nullptr,
          .masks = rollout_.masks.address(),
          .actions = rollout_.actions.address(),
          .logProbs = rollout_.logProbs.address(),
          .values = estimates_.values.address(),
          .advantages = estimates_.advantages.address(),
          .returns = estimates_.returns.address(),
          .stepsLeft = stepsLeft_.address(),
          .valueCoef = config_.valueCoef,
          .valueClipRange = config_.valueClipRange,
          .valueScale = centersRewards(config_) ? returnNormalizer_->scaling().scale : nullptr,
          .targetKl = config_.targetKl};
}

void Ppo::optimizeMinibatches() {
  Progress* const progress = &report_.address()->progress;
  const PpoLoss loss = this->loss();
  backend_.enqueueEpoch({.whole = {.networks = {model_.actorBackward(), model_.criticBackward()},
                                   .rows = loss.rows,
                                   .inputs = rollout_.observations.features().address(),
                                   .order = loss.samples,
                                   .loss = loss,
                                   .progress = progress},
                         .minibatchSize = config_.minibatchSize,
                         .adam = adam_.nextStep(config_.adam, &settings_.address()->learningRate, progress)});
}

void Ppo::measure(const Buffer<float>& values, ScalarMoments& moments) {
  backend_.enqueue(AddMoments{.rows = rollout_.samples,
                              .columns = 1,
                              .values = values.address(),
                              .skipped = rollout_.skippedOrNull(),
                              .moments = reinterpret_cast<double*>(&moments)});
}

UpdateReport Ppo::readReport() const {
  UpdateReport report = report_.get();
  if (!centersRewards(config_)) report.squaredValueUnit = 1;
  const Halt halt = report.progress.halt;
  if (!backend_.interrupted() && (halt == Halt::policyNotFinite || halt == Halt::valueNotFinite)) {
    throw Error("NON_FINITE", text("The gradient of the ", halt == Halt::policyNotFinite ? "policy" : "value",
                                   " network is not finite, so this update was undone. Too high a learningRate causes "
                                   "this, as do very large rewards or observations when normalizeRewards or "
                                   "normalizeObservations is false"));
  }
  return report;
}

void Ppo::rollBack() {
  trainingState_.rollBack();
  model_.refreshScaling();
}

void Ppo::forgetEpisodes() {
  collector_.forgetEpisodes();
  commit();
}

}  // namespace whorl
