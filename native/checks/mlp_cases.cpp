#include "checks/reference_model.h"
#include "rl/envs/builtin.h"
#include "rl/rollout.h"

namespace whorl::checks {
namespace {

constexpr double kTolerance = 2e-5;

struct MlpShape {
  ModelSpec spec;
  int rows;
  bool masked = false;
};

class ForwardTrial : public Trial {
 public:
  ForwardTrial(Backend& backend, const MlpShape& batch)
      : backend_(backend),
        rows_(batch.rows),
        model_(backend, batch.spec),
        reference_(model_, inputs_),
        observations_(backend, inputs_.uniform(static_cast<size_t>(rows_) * batch.spec.observationSize, -2, 2)),
        only_(backend, inputs_.flags(batch.masked ? rows_ : 0, 0.4f)),
        policy_(poisoned(backend, static_cast<size_t>(rows_) * model_.policy().head.inputs)),
        values_(poisoned(backend, rows_)),
        errorFlag_(backend, 1) {
    flops = 2.0 * rows_ * (reference_.multiplyAdds[0] + reference_.multiplyAdds[1]);
  }

  void run() override {
    const float* observations = observations_.address();
    backend_.enqueue(
        MlpForward{model_.policy().mlp, rows_, observations, nullptr, policy_.address(), errorFlag_.address()});
    backend_.enqueue(MlpForward{model_.value(), rows_, observations, only_.address(), values_.address()});
  }

  double check() override {
    run();
    const auto observations = observations_.download();
    const auto only = only_.download();
    Doubles policy, values;
    for (int row = 0; row < rows_; ++row) {
      const float* observation = &observations[static_cast<size_t>(row) * reference_.spec.observationSize];
      for (const double output : reference_.outputs(ReferenceModel::actor, observation)) policy.push_back(output);
      values.push_back(only.empty() || only[row] ? reference_.outputs(ReferenceModel::critic, observation)[0] : NAN);
    }
    Discrepancy discrepancy;
    discrepancy.compare(policy_.download(), policy, 1);
    discrepancy.compare(values_.download(), values, 1);
    discrepancy.require(setsErrorFlag(errorFlag_, observations_, observations_.size() - 1, INFINITY));
    return discrepancy.worst();
  }

 private:
  Inputs inputs_;
  Backend& backend_;
  int rows_;
  ActorCritic model_;
  ReferenceModel reference_;
  Buffer<float> observations_;
  Buffer<uint8_t> only_;
  Buffer<float> policy_, values_;
  Buffer<int32_t> errorFlag_;
};

// Inverts each distribution in float64, with the same random numbers. The likeliest choice comes first.
Doubles referenceAction(const ReferenceModel& model, const Doubles& policy, Random random, const uint8_t* mask,
                        double correlation, double* noise) {
  Doubles action;
  int begin = 0;
  for (const int count : model.spec.choices) {
    Doubles weights;
    double total = 0;
    for (int index = begin; index < begin + count; ++index)
      total += weights.emplace_back(!mask || mask[index] ? std::exp(policy[index]) : 0);
    auto choice = std::max_element(weights.begin(), weights.end()) - weights.begin();
    double remaining = random.uniform() * total - std::exchange(weights[choice], 0);
    for (int index = 0; index < count && remaining >= 0; ++index) remaining -= weights[choice = index];
    action.push_back(static_cast<double>(choice));
    begin += count;
  }
  for (int dimension = 0; dimension < model.spec.continuous; ++dimension) {
    noise[dimension] = correlation * noise[dimension] + std::sqrt(1 - correlation * correlation) * random.normal();
    action.push_back(policy[begin + dimension] + std::exp(model.logStd()[dimension]) * noise[dimension]);
  }
  return action;
}

constexpr uint64_t kActionKey = 11, kResetKey = 12;
constexpr float kCorrelation = 0.75f;

class ActTrial : public Trial {
 public:
  ActTrial(Backend& backend, const MlpShape& batch)
      : backend_(backend),
        rows_(batch.rows),
        model_(backend, batch.spec),
        reference_(model_, inputs_),
        observations_(backend, inputs_.uniform(static_cast<size_t>(rows_) * batch.spec.observationSize, -2, 2)),
        masks_(backend, reference_.masks(inputs_, batch.masked ? rows_ : 0)),
        noise_(backend, inputs_.uniform(static_cast<size_t>(rows_) * batch.spec.continuous, -1, 1)),
        actions_(poisoned(backend, static_cast<size_t>(rows_) * model_.policy().head.dimensions)),
        logProbs_(poisoned(backend, rows_)) {
    flops = 2.0 * rows_ * reference_.multiplyAdds[ReferenceModel::actor];
  }

  void run() override {
    backend_.enqueue(Act{.policy = model_.policy(),
                         .exploration = {.key = kActionKey, .correlation = kCorrelation, .noise = noise_.address()},
                         .step = kStep,
                         .rows = rows_,
                         .observations = observations_.address(),
                         .masks = masks_.address(),
                         .actions = actions_.address(),
                         .logProbs = logProbs_.address()});
  }

  double check() override {
    const auto noiseBefore = noise_.download();
    Doubles noise(noiseBefore.begin(), noiseBefore.end()), actions, logProbs;
    run();
    const auto observations = observations_.download(), taken = actions_.download();
    const auto masks = masks_.download();
    for (size_t row = 0; row < static_cast<size_t>(rows_); ++row) {
      const Doubles policy =
          reference_.outputs(ReferenceModel::actor, &observations[row * reference_.spec.observationSize]);
      const uint8_t* mask = masks.empty() ? nullptr : &masks[row * model_.policy().head.logits()];
      const Random random(childKey(Exploration{.key = kActionKey}.keyAt(kStep), row));
      const Doubles action = referenceAction(reference_, policy, random, mask, kCorrelation,
                                             noise.data() + row * reference_.spec.continuous);
      actions.insert(actions.end(), action.begin(), action.end());
      logProbs.push_back(reference_.likelihood(policy, reference_.logStd(), &taken[row * action.size()], mask).logProb);
    }
    Discrepancy discrepancy;
    discrepancy.compare(taken, actions, 1);
    discrepancy.compare(logProbs_.download(), logProbs, 1);
    discrepancy.compare(noise_.download(), noise);
    return discrepancy.worst();
  }

 private:
  static constexpr int kStep = 5;
  Inputs inputs_;
  Backend& backend_;
  int rows_;
  ActorCritic model_;
  ReferenceModel reference_;
  Buffer<float> observations_;
  Buffer<uint8_t> masks_;
  Buffer<float> noise_, actions_, logProbs_;
};

struct Simulation {
  EnvKind kind;
  int envs;
  int steps;
  int width = 64;         // of both hidden layers
  bool stepwise = false;  // with an Act and a StepEnvs for each step, as a model that has modules plays
};

// Replays the backend's own actions through the physics on the host, so that rounding cannot build up.
class SimulateTrial : public Trial {
 public:
  SimulateTrial(Backend& backend, const Simulation& simulation)
      : backend_(backend),
        kind_(simulation.kind),
        model_(backend, specFor(shapeOf(kind_), simulation.width)),
        reference_(model_, inputs_),
        rollout_(backend, model_, simulation.steps, simulation.envs),
        noise_(backend, static_cast<size_t>(simulation.envs) * reference_.spec.continuous),
        starts_(backend, simulation.stepwise ? rollout_.samples + simulation.envs : 0) {
    auto states = freshStates(kind_, kResetKey, simulation.envs);
    for (EnvState& state : states) state.elapsed = shapeOf(kind_).timeLimit - 1 - inputs_.below(2 * simulation.steps);
    states_ = Buffer(backend, states);
    oneThread = simulation.stepwise;
    flops = 2.0 * rollout_.samples * reference_.multiplyAdds[ReferenceModel::actor];
  }

  void run() override {
    const Simulate op{.policy = model_.policy(),
                      .exploration = {.key = kActionKey, .correlation = kCorrelation, .noise = noise_.address()},
                      .kind = kind_,
                      .resetKey = kResetKey,
                      .states = states_.address(),
                      .rollout = rollout_.view()};
    if (starts_.size() == 0) return backend_.enqueue(op);
    rollout_.observations.write(0, observationsOf(kind_, states_.download()));
    for (int step = 0, first = 0; step < rollout_.steps; ++step, first += rollout_.envs) {
      backend_.enqueue(Act{.policy = op.policy,
                           .exploration = op.exploration,
                           .step = step,
                           .rows = rollout_.envs,
                           .observations = op.rollout.observations + first * rollout_.observationSize,
                           .actions = op.rollout.actions + first,
                           .logProbs = op.rollout.logProbs + first});
      backend_.enqueue(StepEnvs{op, step, 0, rollout_.envs, starts_.address()});
    }
  }

  double check() override {
    return visitEnv(kind_, [&]<class Env>(Env) { return replay<Env>(); });
  }

 private:
  static ModelSpec specFor(const EnvShape& shape, int width) {
    ModelSpec spec{
        .observationSize = shape.observationSize, .hidden = {width, width}, .continuous = shape.choices ? 0 : 1};
    if (shape.choices) spec.choices = {shape.choices};
    return spec;
  }

  template <class Env>
  double replay() {
    auto states = states_.download();
    run();
    const auto observations = rollout_.observations.features().download();
    const auto finals = rollout_.finalObservations.features().download();
    const auto actions = rollout_.actions.download(), logProbs = rollout_.logProbs.download();
    const auto rewards = rollout_.rewards.download();
    const auto terminated = rollout_.terminated.download(), truncated = rollout_.truncated.download();
    const auto statesAfter = states_.download();
    const auto starts = starts_.download();

    Discrepancy discrepancy;
    for (int env = 0; env < rollout_.envs; ++env) {
      EnvState& state = states[env];
      const auto compareObservation = [&](const std::vector<float>& stored, size_t sample) {
        float expected[Env::observationSize];
        Env::observe(state.physics, expected);
        for (int index = 0; index < Env::observationSize; ++index) {
          discrepancy.compare(stored[sample * Env::observationSize + index], expected[index]);
        }
      };
      double noise = 0;
      size_t sample = env;
      for (int step = 0; step < rollout_.steps; ++step, sample += rollout_.envs) {
        compareObservation(observations, sample);
        const Doubles policy = reference_.outputs(ReferenceModel::actor, &observations[sample * Env::observationSize]);
        const Random random(childKey(Exploration{.key = kActionKey}.keyAt(step), env));
        discrepancy.compare(actions[sample],
                            referenceAction(reference_, policy, random, nullptr, kCorrelation, &noise)[0]);
        discrepancy.compare(logProbs[sample],
                            reference_.likelihood(policy, reference_.logStd(), &actions[sample], nullptr).logProb);

        const float applied =
            Env::choices ? actions[sample] : clamp(actions[sample], -Env::actionLimit, Env::actionLimit);
        const Outcome outcome = Env::step(state.physics, applied);
        const bool outOfTime = ++state.elapsed == Env::timeLimit && !outcome.terminated;
        discrepancy.compare(rewards[sample], outcome.reward);
        discrepancy.require(terminated[sample] == outcome.terminated && truncated[sample] == outOfTime);
        discrepancy.require(starts.empty() || starts[sample + rollout_.envs] == (outOfTime || outcome.terminated));
        if (outOfTime) compareObservation(finals, sample);
        if (outOfTime || outcome.terminated) beginEpisode<Env>(state, kResetKey, env);
      }
      compareObservation(observations, sample);
      for (int index = 0; index < 4; ++index)
        discrepancy.compare(statesAfter[env].physics[index], state.physics[index]);
      discrepancy.require(statesAfter[env].elapsed == state.elapsed && statesAfter[env].episodes == state.episodes);
    }
    return discrepancy.worst();
  }

  Inputs inputs_;
  Backend& backend_;
  EnvKind kind_;
  ActorCritic model_;
  ReferenceModel reference_;
  Rollout rollout_;
  Buffer<float> noise_;
  Buffer<uint8_t> starts_;
  Buffer<EnvState> states_;
};

}  // namespace

void addMlpCases(std::vector<Case>& cases, Platform platform) {
  const auto addBatch = [&](const MlpShape& batch) {
    const std::string shape = text(describe(batch.spec), ", batch ", batch.rows, batch.masked ? ", masked" : "");
    cases.push_back(makeCase<ForwardTrial>("forward " + shape, Use::selfTest, kTolerance, batch));
    cases.push_back(makeCase<ActTrial>("act " + shape, Use::selfTest, kTolerance, batch));
  };
  for (const ModelSpec& spec : awkwardModels()) {
    for (const MlpShape& batch :
         {MlpShape{spec, 1}, MlpShape{spec, 11}, MlpShape{spec, 135}, MlpShape{spec, 200, true}})
      addBatch(batch);
  }
  addBatch({tooWideForSharedMemory(), 70, true});
  addBatch({smallestModel(), kMoreRowsThanBlocks});
  const auto addSimulation = [&](const Simulation& shape, Use use) {
    const std::string name = text("simulate ", kEnvIds[static_cast<int>(shape.kind)], " ", shape.steps, " x ",
                                  shape.envs, shape.stepwise ? ", stepwise" : "");
    cases.push_back(makeCase<SimulateTrial>(name, use, kTolerance, shape));
  };
  for (size_t index = 0; index < std::size(kEnvIds); ++index) {
    addSimulation({EnvKind(index), 1, 40}, Use::selfTest);
    addSimulation({EnvKind(index), 67, 13}, Use::selfTest);
    if (platform == Platform::cpu) addSimulation({EnvKind(index), 5, 13, 7, true}, Use::selfTest);
  }
  addSimulation({EnvKind::pendulum, 3, 2, 460}, Use::selfTest);
  addSimulation({EnvKind::mountainCar, kMoreRowsThanBlocks, 1, 1}, Use::selfTest);
  for (const int rows : {1, 64, 4096}) {
    const MlpShape batch{{.observationSize = 64, .hidden = {128, 64}, .choices = {4}}, rows};
    cases.push_back(makeCase<ForwardTrial>(text("forward 64-128-64, batch ", rows), Use::benchmark, kTolerance, batch));
  }
  addSimulation({EnvKind::cartPole, 64, 128}, Use::benchmark);
  addSimulation({EnvKind::pendulum, 4, 1024}, Use::benchmark);
  if (platform == Platform::cpu) addSimulation({EnvKind::cartPole, 16, 128, 64, true}, Use::benchmark);
}

}  // namespace whorl::checks
