#include <numeric>

#include "checks/reference_model.h"

namespace whorl::checks {
namespace {

constexpr UpdateSettings kSettings{.index = 3, .learningRate = 0.01f, .clipRange = 0.2f, .entropyCoef = 0.05f};

struct Epoch {
  int samples;
  int minibatchSize;
  bool subset;
};

class ShuffleTrial : public Trial {
 public:
  ShuffleTrial(Backend& backend, const Epoch& epoch)
      : backend_(backend),
        epoch_(epoch),
        settings_(backend, std::vector{kSettings}),
        advantages_(backend, Inputs().uniform(2 * epoch.samples, -1, 3)),
        order_(backend, epoch.samples),
        scalings_(backend, divideUp(epoch.samples, epoch.minibatchSize)) {
    for (int index = 0; index < epoch.samples; ++index) samples_.push_back(epoch.subset ? 2 * index + 1 : index);
    if (epoch.subset) subset_ = Buffer(backend, samples_);
  }

  void run() override {
    backend_.enqueue(ShuffleMinibatches{7, settings_.address(), 2, epoch_.samples, subset_.address(),
                                        epoch_.minibatchSize, advantages_.address(), order_.address(),
                                        scalings_.address()});
  }

  double check() override {
    run();
    const auto order = order_.download();
    auto sorted = order;
    std::sort(sorted.begin(), sorted.end());
    if (sorted != samples_ || (order.size() > 10 && order == sorted)) return INFINITY;

    const auto advantages = advantages_.download();
    Discrepancy discrepancy;
    int first = 0;
    for (const AdvantageScaling& scaling : scalings_.download()) {
      const int rows = std::min(epoch_.minibatchSize, epoch_.samples - first);
      double mean = 0, variance = 0;
      for (int row = 0; rows > 1 && row < rows; ++row)
        mean += advantages[order[first + row]] / static_cast<double>(rows);
      for (int row = 0; rows > 1 && row < rows; ++row)
        variance += std::pow(advantages[order[first + row]] - mean, 2) / (rows - 1);
      discrepancy.compare(scaling.shift, mean);
      discrepancy.compare(scaling.scale, rows > 1 ? 1 / (std::sqrt(variance) + 1e-8) : 1);
      first += rows;
    }
    return discrepancy.worst();
  }

 private:
  Backend& backend_;
  Epoch epoch_;
  std::vector<int32_t> samples_;
  Buffer<UpdateSettings> settings_;
  Buffer<float> advantages_;
  Buffer<int32_t> subset_, order_;
  Buffer<AdvantageScaling> scalings_;
};

struct Minibatch {
  ModelSpec spec;
  int rows;
  bool extras;  // masks and value clipping
};

// The reference states only the loss. Its gradient comes from differences at the networks' outputs
// and plain backpropagation, and again, tensor by tensor, from differences in the parameters.
class GradientTrial : public Trial {
 public:
  GradientTrial(Backend& backend, const Minibatch& minibatch)
      : backend_(backend),
        rows_(minibatch.rows),
        valueClipRange_(minibatch.extras ? 0.3f : 0),
        model_(backend, minibatch.spec),
        reference_(model_, inputs_),
        settings_(backend, std::vector{kSettings}),
        scaling_(backend, std::vector{kScaling}),
        valueScale_(backend, std::vector{kValueScale}),
        progress_(backend, 1) {
    model_.parameters().gradient() = poisoned(backend, model_.parameters().size());
    makeSamples(minibatch);
    for (const auto* values : {&observations_, &actions_, &logProbs_, &values_, &advantages_, &returns_, &stepsLeft_}) {
      floats_.emplace_back(backend, *values);
    }
    masksBuffer_ = Buffer(backend, masks_);
    orderBuffer_ = Buffer(backend, order_);
    flops = 6.0 * rows_ * (reference_.multiplyAdds[0] + reference_.multiplyAdds[1]);
  }

  void run() override {
    const PpoLoss loss = this->loss();
    backend_.enqueue(MlpGradient<PpoLoss>{{model_.actorBackward(), model_.criticBackward()},
                                          rows_,
                                          floats_[0].address(),
                                          loss.samples,
                                          loss,
                                          progress_.address()});
  }

  double check() override {
    findGradient();
    const auto laidOut = model_.parameters().gradient().download();
    const auto gradient = model_.parameters().toDense(laidOut);
    const Doubles expected = backpropagate();
    const LossTerms terms = meanTerms();
    const Progress progress = progress_.get();
    Discrepancy discrepancy;
    discrepancy.require(model_.parameters().fromDense(gradient) == laidOut);  // the padding is zero
    discrepancy.require(progress.halt == Halt::no && progress.minibatches == 1);
    discrepancy.compare(progress.terms.policy, terms.policy);
    discrepancy.compare(progress.terms.value, terms.value);
    discrepancy.compare(progress.terms.entropy, terms.entropy);
    discrepancy.compare(progress.terms.kl, terms.kl);
    discrepancy.compare(progress.terms.clipped, terms.clipped);
    discrepancy.compare(progress.norm,
                        std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0)));
    size_t begin = 0;
    for (const size_t end : reference_.tensorEnds) {
      discrepancy.compare(Doubles(gradient.begin() + begin, gradient.begin() + end),
                          Doubles(expected.begin() + begin, expected.begin() + end), 0.01);
      if (rows_ <= kMostRowsToDifference) compareDirectionalDerivative(gradient, begin, end, discrepancy);
      begin = end;
    }
    return discrepancy.worst();
  }

 protected:
  virtual void findGradient() { run(); }

  PpoLoss loss() const {
    return {.head = model_.policy().head,
            .update = settings_.address(),
            .rows = rows_,
            .samples = orderBuffer_.address(),
            .scaling = scaling_.address(),
            .masks = masksBuffer_.address(),
            .actions = floats_[1].address(),
            .logProbs = floats_[2].address(),
            .values = floats_[3].address(),
            .advantages = floats_[4].address(),
            .returns = floats_[5].address(),
            .stepsLeft = floats_[6].address(),
            .valueCoef = kValueCoef,
            .valueClipRange = valueClipRange_ / kValueScale,
            .valueScale = valueScale_.address()};
  }

  static constexpr AdvantageScaling kScaling{0.25f, 1.5f};
  static constexpr float kValueCoef = 0.4f, kValueScale = 4;
  static constexpr double kNudge = 1e-7;
  static constexpr int kMostRowsToDifference = 100;

  // Old log probabilities and values lie near the model's, on both sides of the clipping edges.
  void makeSamples(const Minibatch& minibatch) {
    const ModelSpec& spec = minibatch.spec;
    const int samples = rows_ + 5;
    observations_ = inputs_.uniform(static_cast<size_t>(samples) * spec.observationSize, -2, 2);
    masks_ = reference_.masks(inputs_, minibatch.extras ? samples : 0);
    logProbs_ = inputs_.uniform(samples, -0.4f, 0.4f);
    values_ = inputs_.uniform(samples, -0.6f, 0.6f);
    advantages_ = inputs_.uniform(samples, -2, 2);
    returns_ = inputs_.uniform(samples, -2, 2);
    if (spec.criticOutputs == 2) stepsLeft_ = inputs_.uniform(samples, -0.5f, 1);
    for (int sample = 0; sample < samples; ++sample) {
      const Doubles policy = reference_.outputs(ReferenceModel::actor, observation(sample));
      int begin = 0;
      for (const int count : spec.choices) {
        int choice = inputs_.below(count);
        while (mask(sample) && !mask(sample)[begin + choice]) choice = inputs_.below(count);
        actions_.push_back(static_cast<float>(choice));
        begin += count;
      }
      for (int dimension = 0; dimension < spec.continuous; ++dimension) {
        actions_.push_back(static_cast<float>(policy[begin + dimension]) + inputs_.uniform(1, -2, 2)[0]);
      }
      logProbs_[sample] +=
          static_cast<float>(reference_.likelihood(policy, reference_.logStd(), action(sample), mask(sample)).logProb);
      values_[sample] += static_cast<float>(reference_.outputs(ReferenceModel::critic, observation(sample))[0]);
    }
    const Permutation permutation(1, samples);
    for (int row = 0; row < rows_; ++row) order_.push_back(permutation[row]);
  }

  const float* observation(size_t sample) const { return &observations_[sample * reference_.spec.observationSize]; }
  const float* action(size_t sample) const { return &actions_[sample * model_.policy().head.dimensions]; }
  const uint8_t* mask(size_t sample) const {
    return masks_.empty() ? nullptr : &masks_[sample * model_.policy().head.logits()];
  }

  LossTerms termsOf(int sample, const Doubles& policy, const Doubles& logStd, double value) const {
    const auto [logProb, entropy] = reference_.likelihood(policy, logStd, action(sample), mask(sample));
    const double ratio = std::exp(logProb - logProbs_[sample]), clip = kSettings.clipRange, limit = valueClipRange_;
    const double advantage = (static_cast<double>(advantages_[sample]) - kScaling.shift) * kScaling.scale;
    if (limit > 0) value = values_[sample] + std::clamp(value - values_[sample], -limit, limit);
    return {.policy = -std::min(advantage * ratio, advantage * std::clamp(ratio, 1 - clip, 1 + clip)),
            .value = std::pow(value - returns_[sample], 2),
            .entropy = entropy,
            .kl = ratio - 1 - std::log(ratio),
            .clipped = std::abs(ratio - 1) > clip ? 1.0 : 0.0};
  }

  double lossOf(int sample, const Doubles& policy, const Doubles& logStd, const Doubles& critic) const {
    const LossTerms terms = termsOf(sample, policy, logStd, critic[0]);
    const double miss = stepsLeft_.empty() || stepsLeft_[sample] < 0 ? 0 : critic[1] - stepsLeft_[sample];
    return terms.policy - kSettings.entropyCoef * terms.entropy + kValueCoef * (terms.value + miss * miss);
  }

  double meanLoss() const {
    double sum = 0;
    for (const int sample : order_) {
      sum += lossOf(sample, reference_.outputs(ReferenceModel::actor, observation(sample)), reference_.logStd(),
                    reference_.outputs(ReferenceModel::critic, observation(sample)));
    }
    return sum / rows_;
  }

  LossTerms meanTerms() const {
    LossTerms mean;
    for (const int sample : order_) {
      mean.add(termsOf(sample, reference_.outputs(ReferenceModel::actor, observation(sample)), reference_.logStd(),
                       reference_.outputs(ReferenceModel::critic, observation(sample))[0]),
               1.0 / rows_);
    }
    return mean;
  }

  Doubles backpropagate() {
    Doubles gradient(reference_.parameters.size());
    for (const int sample : order_) {
      const auto actor = reference_.forward(ReferenceModel::actor, observation(sample));
      const auto critic = reference_.forward(ReferenceModel::critic, observation(sample));
      Doubles policy = actor.back(), value = critic.back(), logStd = reference_.logStd();
      const auto derivativesBy = [&](Doubles& variables) {
        Doubles result;
        for (double& variable : variables) {
          const double centre = variable;
          const auto lossAt = [&](double at) { return variable = at, lossOf(sample, policy, logStd, value); };
          const double above = lossAt(centre + kNudge);
          result.push_back((above - lossAt(centre - kNudge)) / (2 * kNudge) / rows_);
          variable = centre;
        }
        return result;
      };
      const Doubles byActor = reference_.backward(ReferenceModel::actor, actor, derivativesBy(policy), gradient);
      const Doubles byCritic = reference_.backward(ReferenceModel::critic, critic, derivativesBy(value), gradient);
      for (size_t input = 0; input < byActor.size(); ++input) byInputs_.push_back(byActor[input] + byCritic[input]);
      size_t index = reference_.logStdOffset;
      for (const double derivative : derivativesBy(logStd)) gradient[index++] += derivative;
    }
    return gradient;
  }

  void compareDirectionalDerivative(const std::vector<float>& gradient, size_t begin, size_t end,
                                    Discrepancy& discrepancy) {
    const auto direction = inputs_.uniform(end - begin, -1, 1);
    const Doubles centre = reference_.parameters;
    const auto lossAt = [&](double distance) {
      for (size_t index = begin; index < end; ++index)
        reference_.parameters[index] = centre[index] + distance * direction[index - begin];
      return meanLoss();
    };
    const double above = lossAt(kNudge);
    discrepancy.compare(std::inner_product(direction.begin(), direction.end(), gradient.begin() + begin, 0.0),
                        (above - lossAt(-kNudge)) / (2 * kNudge));
    reference_.parameters = centre;
  }

  Inputs inputs_;
  Backend& backend_;
  int rows_;
  float valueClipRange_;
  ActorCritic model_;
  ReferenceModel reference_;
  std::vector<float> observations_, actions_, logProbs_, values_, advantages_, returns_, stepsLeft_;
  Doubles byInputs_;  // of each row
  std::vector<uint8_t> masks_;
  std::vector<int32_t> order_;
  std::vector<Buffer<float>> floats_;
  Buffer<uint8_t> masksBuffer_;
  Buffer<int32_t> orderBuffer_;
  Buffer<UpdateSettings> settings_;
  Buffer<AdvantageScaling> scaling_;
  Buffer<float> valueScale_;
  Buffer<Progress> progress_;
};

// The same MLPs after a shared module, in two shards. The inputs must be whole panels, and unscaled.
class TailTrial : public GradientTrial {
 public:
  TailTrial(Backend& backend, const Minibatch& minibatch)
      : GradientTrial(backend, minibatch),
        width_(minibatch.spec.observationSize),
        secondGradient_(backend, model_.parameters().size()),
        terms_(backend, 2) {
    std::vector<int32_t> samples;
    std::vector<float> inputs;
    for (const int sample : order_) {
      // A row to leave out must not be read.
      if (minibatch.extras && samples.size() % 7 == 3)
        samples.push_back(-1), inputs.resize(inputs.size() + width_, NAN);
      samples.push_back(sample);
      inputs.insert(inputs.end(), observation(sample), observation(sample) + width_);
    }
    samples_ = Buffer(backend, samples);
    moduleOutputs_ = Buffer(backend, inputs);
    for (Buffer<float>& each : inputGradients_) each = poisoned(backend, inputs.size());
    oneThread = true;
  }

  void run() override {
    const float* const total = model_.parameters().gradient().address();
    for (const int shard : {0, 1}) {
      const size_t first = samples_.size() * shard / 2, end = samples_.size() * (shard + 1) / 2;
      PpoLoss own = loss();
      own.samples = samples_.address() + first;
      for (const int network : {PpoLoss::kActor, PpoLoss::kCritic}) {
        MlpBackward pass = network == PpoLoss::kActor ? model_.actorBackward() : model_.criticBackward();
        pass.mlp.layout.followsModule = true;
        if (shard == 1) pass.gradient = secondGradient_.address() + (pass.gradient - total);
        backend_.enqueue(PpoTail{pass, network, static_cast<int>(end - first),
                                 moduleOutputs_.address() + first * width_,
                                 inputGradients_[network].address() + first * width_, own, terms_.address() + shard});
      }
    }
    backend_.enqueue(
        AddGradients{moduleOutputs_.size(), 1, inputGradients_[1].address(), inputGradients_[0].address()});
  }

  double check() override {
    const double error = GradientTrial::check();
    Doubles expected;
    auto next = byInputs_.begin();
    for (const int sample : samples_.download()) {
      for (size_t input = 0; input < width_; ++input) expected.push_back(sample < 0 ? 0 : *next++);
    }
    Discrepancy discrepancy;
    discrepancy.compare(inputGradients_[0].download(), expected);
    return std::max(error, discrepancy.worst());
  }

 private:
  void findGradient() override {
    Buffer<float>& total = model_.parameters().gradient();
    total.clear();
    run();
    backend_.enqueue(SumShards{{total.size(), 1, secondGradient_.address(), total.address()},
                               static_cast<int>(model_.firstCriticParameter()),
                               2,
                               terms_.address(),
                               loss(),
                               progress_.address()});
  }

  const size_t width_;
  Buffer<int32_t> samples_;
  Buffer<float> moduleOutputs_, secondGradient_, inputGradients_[PpoLoss::kNetworks];
  Buffer<LossTerms> terms_;
};

struct Shards {
  int count;
  int size;
};

// In two waves.
class ShardSumTrial : public Trial {
 public:
  ShardSumTrial(Backend& backend, const Shards& shards)
      : backend_(backend),
        shards_(shards),
        gradients_(backend, Inputs().uniform(static_cast<size_t>(shards.count) * shards.size, -1, 1)),
        progress_(backend, 1) {
    bytes = sizeof(float) * (shards.count + 3.0) * shards.size;  // each wave reads and writes the total
  }

  void run() override {
    const size_t size = shards_.size;
    const int early = shards_.count / 2;
    float* const total = gradients_.address();
    PpoLoss loss{};
    loss.rows = 1;
    backend_.enqueue(AddGradients{size, early, total + size, total});
    backend_.enqueue(SumShards{{size, shards_.count - 1 - early, total + (1 + early) * size, total},
                               padded(shards_.size / 3),
                               0,
                               nullptr,
                               loss,
                               progress_.address()});
  }

  double check() override {
    auto gradients = gradients_.download();
    Doubles expected(shards_.size);
    for (size_t index = 0; index < gradients.size(); ++index) expected[index % expected.size()] += gradients[index];
    run();
    gradients.resize(expected.size());
    gradients_.download(gradients);
    Discrepancy discrepancy;
    discrepancy.compare(gradients, expected);
    discrepancy.compare(progress_.get().norm,
                        std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0)));
    return discrepancy.worst();
  }

 private:
  Backend& backend_;
  Shards shards_;
  Buffer<float> gradients_;
  Buffer<Progress> progress_;
};

struct Step {
  int count;
  float maxGradNorm;
};

class AdamTrial : public Trial {
 public:
  AdamTrial(Backend& backend, const Step& step)
      : backend_(backend),
        step_(step),
        gradient_(backend, inputs_.uniform(step.count, -1, 1)),
        first_(backend, inputs_.uniform(step.count, -0.1f, 0.1f)),
        second_(backend, inputs_.uniform(step.count, 0, 0.01f)),
        parameters_(backend, inputs_.uniform(step.count, -0.01f, 0.01f)),
        steps_(backend, Doubles{4}),
        settings_(backend, std::vector{kSettings}),
        progress_(backend, std::vector{Progress{{}, 0, kNorm, 1, Halt::no}}) {
    bytes = 7.0 * sizeof(float) * step.count;  // four arrays are read, and three of them written
  }

  void run() override {
    backend_.enqueue(AdamStep{.count = step_.count,
                              .gradient = gradient_.address(),
                              .progress = progress_.address(),
                              .learningRate = &settings_.address()->learningRate,
                              .config = {.maxGradNorm = step_.maxGradNorm, .weightDecay = kWeightDecay},
                              .steps = steps_.address(),
                              .firstMoments = first_.address(),
                              .secondMoments = second_.address(),
                              .parameters = parameters_.address()});
  }

  double check() override {
    const auto gradient = gradient_.download(), oldFirst = first_.download(), oldSecond = second_.download();
    const auto oldParameters = parameters_.download();
    Doubles first, second, parameters;
    for (int index = 0; index < step_.count; ++index) {
      const double clipped =
          gradient[index] * (step_.maxGradNorm > 0 ? std::min(1.0, step_.maxGradNorm / (kNorm + 1e-6)) : 1);
      const double mean = first.emplace_back(0.9 * oldFirst[index] + 0.1 * clipped) / (1 - std::pow(0.9, 5));
      const double square =
          second.emplace_back(0.999 * oldSecond[index] + 0.001 * clipped * clipped) / (1 - std::pow(0.999, 5));
      parameters.push_back(oldParameters[index] * (1 - kSettings.learningRate * kWeightDecay) -
                           kSettings.learningRate * mean / (std::sqrt(square) + 1e-5));
    }
    run();
    // A halted update takes no step.
    const Progress running = progress_.get();
    progress_.set({{}, 0, kNorm, 1, Halt::targetKl});
    run();
    progress_.set(running);

    Discrepancy discrepancy;
    discrepancy.require(steps_.get() == 5);
    discrepancy.compare(first_.download(), first);
    discrepancy.compare(second_.download(), second);
    discrepancy.compare(parameters_.download(), parameters);
    return discrepancy.worst();
  }

 private:
  static constexpr double kNorm = 2;
  static constexpr float kWeightDecay = 3;
  Inputs inputs_;
  Backend& backend_;
  Step step_;
  Buffer<float> gradient_, first_, second_, parameters_;
  Buffer<double> steps_;
  Buffer<UpdateSettings> settings_;
  Buffer<Progress> progress_;
};

}  // namespace

void addUpdateCases(std::vector<Case>& cases, Platform platform) {
  constexpr double kTolerance = 1e-5, kGradientTolerance = 2e-4;
  for (const Epoch& epoch :
       {Epoch{1, 1, false}, Epoch{65, 64, false}, Epoch{1025, 100, true}, Epoch{9000, 4097, false}}) {
    const std::string name = text("plan epoch of ", epoch.samples, ", minibatch ", epoch.minibatchSize);
    cases.push_back(makeCase<ShuffleTrial>(name, Use::selfTest, kTolerance, epoch));
  }
  const auto nameOf = [](const Minibatch& minibatch) {
    return text("gradient ", describe(minibatch.spec), ", batch ", minibatch.rows,
                minibatch.extras ? ", masked and clipped" : "");
  };
  const auto addGradient = [&](const Minibatch& minibatch, Use use) {
    cases.push_back(makeCase<GradientTrial>(nameOf(minibatch), use, kGradientTolerance, minibatch));
  };
  for (ModelSpec spec : awkwardModels()) {
    addGradient({spec, 1, false}, Use::selfTest);
    addGradient({spec, 397, false}, Use::selfTest);
    spec.criticOutputs = 2;
    addGradient({spec, 71, true}, Use::selfTest);
  }
  for (const auto& widths : {std::vector<int32_t>{}, {70, 9, 33}}) {
    addGradient({{.observationSize = 5, .hidden = {20}, .continuous = 2, .criticHidden = widths}, 150, false},
                Use::selfTest);
  }
  addGradient({tooWideForSharedMemory(), 101, true}, Use::selfTest);
  addGradient({{.observationSize = 2, .hidden = {3}, .continuous = 1}, kMoreRowsThanBlocks / 2, false}, Use::selfTest);
  for (const Step& step : {Step{16, 0}, Step{4112, 0.5f}, Step{70000, 5}}) {
    cases.push_back(makeCase<AdamTrial>(text("adam ", step.count, ", norm limit ", step.maxGradNorm), Use::selfTest,
                                        kTolerance, step));
  }
  const ModelSpec cartPole{.observationSize = 4, .hidden = {64, 64}, .choices = {2}};
  addGradient({cartPole, 64, false}, Use::benchmark);
  addGradient({cartPole, 512, false}, Use::benchmark);
  addGradient({cartPole, 32768, false}, Use::benchmark);
  addGradient({{.observationSize = 3, .hidden = {64, 64}, .activation = Activation::relu, .continuous = 1}, 256, false},
              Use::benchmark);
  cases.push_back(makeCase<AdamTrial>("adam 9216", Use::benchmark, kTolerance, Step{9216, 0.5f}));
  if (platform != Platform::cpu) return;

  const auto addTail = [&](const Minibatch& minibatch, Use use) {
    cases.push_back(makeCase<TailTrial>("tail " + nameOf(minibatch), use, kGradientTolerance, minibatch));
  };
  for (const auto& widths : {std::vector<int32_t>{}, {33, 9}}) {
    const ModelSpec mixed{
        .observationSize = 48, .hidden = widths, .choices = {3, 2}, .continuous = 2, .criticOutputs = 2};
    for (const Minibatch& minibatch :
         {Minibatch{mixed, 1, false}, Minibatch{mixed, 71, true}, Minibatch{mixed, 197, true}})
      addTail(minibatch, Use::selfTest);
  }
  addTail({{.observationSize = 64, .hidden = {64}, .choices = {2}}, 256, false}, Use::benchmark);
  const auto addSum = [&](const Shards& shards, Use use) {
    cases.push_back(
        makeCase<ShardSumTrial>(text("sum ", shards.count, " gradients of ", shards.size), use, kTolerance, shards));
  };
  for (const Shards& shards : {Shards{1, 32}, Shards{2, 48}, Shards{5, 70000}}) addSum(shards, Use::selfTest);
  addSum({8, 131072}, Use::benchmark);
}

}  // namespace whorl::checks
