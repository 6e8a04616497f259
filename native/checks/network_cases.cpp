#include <numeric>

#include "checks/reference_model.h"
#include "rl/ppo.h"

namespace whorl::checks {
namespace {

// Any model in float64, a step at a time. It reads the dense parameters in order, and makes up those not yet there.
class ReferenceNetwork {
 public:
  // `spec` lists every hidden layer, as it does before they are fused.
  ReferenceNetwork(const ModelSpec& spec, int policyOutputs, Inputs& inputs)
      : spec_(spec), policyOutputs_(policyOutputs), inputs_(inputs) {}

  struct Outputs {
    Doubles policy, logStd;
    double value;
  };

  Outputs step(const float* observation, Doubles& state) {
    next_ = 0;
    state_ = state.data();
    const Doubles shared = through(spec_.shared, {observation, observation + spec_.observationSize});
    Outputs outputs;
    outputs.policy = affine(through(spec_.actor, shared), policyOutputs_);
    const double* logStd = take(spec_.continuous, 0.5);
    outputs.logStd.assign(logStd, logStd + spec_.continuous);
    outputs.value = affine(through(spec_.critic, shared), 1)[0];
    return outputs;
  }

  Doubles parameters;
  std::vector<size_t> tensorEnds;

 private:
  struct Grid {
    int channels, height, width;
    Doubles values;  // [y][x][channel]
  };

  // Valid until the next call.
  const double* take(size_t size, double spread) {
    if (size > 0 && next_ == parameters.size()) {
      for (const float value : inputs_.uniform(size, -1, 1)) parameters.push_back(static_cast<float>(value * spread));
      tensorEnds.push_back(parameters.size());
    }
    return parameters.data() + std::exchange(next_, next_ + size);
  }

  // Of each row of `inputs` in turn.
  Doubles affine(const Doubles& inputs, size_t outputs, size_t rows = 1) {
    const size_t width = inputs.size() / rows;
    Doubles sums(rows * outputs);
    const double* weights = take(outputs * width, 2 / std::sqrt(width));
    for (size_t index = 0; index < sums.size(); ++index) {
      const double* row = &inputs[index / outputs * width];
      sums[index] = std::inner_product(row, row + width, weights + index % outputs * width, 0.0);
    }
    const double* bias = take(outputs, 0.5);
    for (size_t index = 0; index < sums.size(); ++index) sums[index] += bias[index % outputs];
    return sums;
  }

  Doubles finish(Doubles sums, size_t width, bool norm, std::optional<Activation> activation) {
    if (norm) {
      const double* weight = take(width, 1.5);
      for (double* row = sums.data(); row < sums.data() + sums.size(); row += width) {
        const double mean = std::accumulate(row, row + width, 0.0) / width;
        const double variance = std::inner_product(row, row + width, row, 0.0) / width - mean * mean;
        for (size_t index = 0; index < width; ++index)
          row[index] = (row[index] - mean) / std::sqrt(variance + 1e-5) * weight[index];
      }
      const double* bias = take(width, 0.5);
      for (size_t index = 0; index < sums.size(); ++index) sums[index] += bias[index % width];
    }
    for (double& sum : sums) {
      if (activation) sum = *activation == Activation::tanh ? std::tanh(sum) : std::max(sum, 0.0);
    }
    return sums;
  }

  Grid convolve(const ConvSpec& conv, const Grid& grid) {
    const int height = conv.sideAfter(grid.height), width = conv.sideAfter(grid.width),
              area = conv.kernel * conv.kernel;
    Doubles patches;
    for (int cell = 0; cell < height * width; ++cell) {
      for (int tap = 0; tap < grid.channels * area; ++tap) {
        const int y = cell / width * conv.stride + tap % area / conv.kernel - conv.padding;
        const int x = cell % width * conv.stride + tap % conv.kernel - conv.padding;
        const bool inside = y >= 0 && y < grid.height && x >= 0 && x < grid.width;
        patches.push_back(inside ? grid.values[(y * grid.width + x) * grid.channels + tap / area] : 0);
      }
    }
    return {conv.channels, height, width,
            finish(affine(patches, conv.channels, height * width), conv.channels, conv.norm, conv.activation)};
  }

  Doubles apply(const GridEncoderSpec& encoder, const Doubles& observation) {
    Doubles outputs, features;
    auto end = observation.begin();
    for (size_t index = 0; index < spec_.grids.size(); ++index) {
      const GridSpec& spec = spec_.grids[index];
      features.insert(features.end(), end, observation.begin() + spec.start);
      end = observation.begin() + spec.start + spec.size();
      Grid grid{spec.channels, spec.height, spec.width, {}};
      for (int at = 0; at < spec.size(); ++at) {
        const int source = spec.channelsLast ? at : at % spec.channels * spec.height * spec.width + at / spec.channels;
        grid.values.push_back((observation[spec.start + source] - spec.low) / (spec.high - spec.low));
      }
      for (const GridLayerSpec& layer : encoder.stacks[index]) {
        const auto* block = std::get_if<ResidualSpec>(&layer);
        if (!block) {
          grid = convolve(std::get<ConvSpec>(layer), grid);
          continue;
        }
        Grid inner = grid;
        for (const ConvSpec& conv : block->layers) inner = convolve(conv, inner);
        for (size_t at = 0; at < inner.values.size(); ++at) inner.values[at] += grid.values[at];
        grid.values = finish(inner.values, grid.channels, false, block->activation);
      }
      outputs.insert(outputs.end(), grid.values.begin(), grid.values.end());
    }
    features.insert(features.end(), end, observation.end());
    outputs.insert(outputs.end(), features.begin(), features.end());
    return outputs;
  }

  Doubles apply(const DenseSpec& dense, const Doubles& inputs) {
    return finish(affine(inputs, dense.outputs), dense.outputs, dense.norm, dense.activation);
  }

  Doubles apply(const RecurrentSpec& cell, const Doubles& inputs) {
    const bool lstm = cell.cell == Cell::lstm;
    const int size = cell.outputs;
    double* const state = std::exchange(state_, state_ + (lstm ? 2 : 1) * size);
    const Doubles fresh = affine(inputs, (lstm ? 4 : 3) * size), kept = affine({state, state + size}, fresh.size());
    for (int unit = 0; unit < size; ++unit) {
      const auto gate = [&](int which) {
        return 1 / (1 + std::exp(-fresh[which * size + unit] - kept[which * size + unit]));
      };
      const double candidate = std::tanh(fresh[2 * size + unit] + (lstm ? 1 : gate(0)) * kept[2 * size + unit]);
      if (lstm) state[size + unit] = gate(1) * state[size + unit] + gate(0) * candidate;
      state[unit] = lstm ? gate(3) * std::tanh(state[size + unit]) : candidate + gate(1) * (state[unit] - candidate);
    }
    return {state, state + size};
  }

  Doubles through(const std::vector<LayerSpec>& layers, Doubles values) {
    for (const LayerSpec& layer : layers)
      values = std::visit([&](const auto& each) { return apply(each, values); }, layer);
    return values;
  }

  const ModelSpec spec_;
  const int policyOutputs_;
  Inputs& inputs_;
  size_t next_ = 0;
  double* state_ = nullptr;
};

struct Update {
  ModelSpec spec;
  int envs;
  int steps;
  int sequenceLength = 1;
};

constexpr UpdateSettings kNetworkSettings{.index = 0, .learningRate = 0, .clipRange = 0.2f, .entropyCoef = 0.05f};

// A whole model's way through one minibatch, with masks, skipped samples and episodes that start within sequences. The
// reference states only the loss, and each tensor's gradient is checked by differences.
class NetworkTrial : public Trial {
 public:
  NetworkTrial(Backend& backend, const Update& update)
      : ppo_(backend, fused(update.spec),
             {.collector = {.envs = update.envs, .steps = update.steps, .sequenceLength = update.sequenceLength},
              .minibatchSize = limits::kRolloutSamples,
              .epochs = 1,
              .normalizeAdvantages = false}),
        model_(ppo_.model()),
        rollout_(ppo_.collector().rollout()),
        headModel_(
            backend,
            {.observationSize = 1, .hidden = {}, .choices = update.spec.choices, .continuous = update.spec.continuous}),
        head_(headModel_, inputs_),
        reference_(update.spec, model_.policy().head.inputs, inputs_) {
    makeSamples();
    const std::vector<float> parameters(reference_.parameters.begin(), reference_.parameters.end());
    model_.parameters().values().upload(model_.parameters().fromDense(parameters));
    model_.parameters().gradient() = poisoned(backend, model_.parameters().size());
  }

  void run() override {
    ppo_.begin(kNetworkSettings);
    progress_ = ppo_.optimize().progress;
  }

  double check() override {
    Discrepancy discrepancy;
    compareFirstStep(discrepancy);
    run();
    run();  // which must not add to the gradient
    const auto laidOut = model_.parameters().gradient().download();
    const auto gradient = model_.parameters().toDense(laidOut);
    discrepancy.require(model_.parameters().fromDense(gradient) == laidOut);  // the padding is zero
    discrepancy.require(gradient.size() == reference_.parameters.size() && progress_.minibatches == 1);
    discrepancy.compare(lossOf(progress_.terms), loss());
    discrepancy.compare(progress_.norm,
                        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0)));
    Doubles& parameters = reference_.parameters;
    const Doubles centre = parameters;
    const double here = loss();
    size_t begin = 0;
    for (const size_t end : reference_.tensorEnds) {
      constexpr double kNudge = 1e-9;
      const auto direction = inputs_.uniform(end - begin, -1, 1);
      for (size_t index = begin; index < end; ++index) parameters[index] += kNudge * direction[index - begin];
      const double found = std::inner_product(direction.begin(), direction.end(), gradient.begin() + begin, 0.0);
      discrepancy.compare(Doubles{found}, Doubles{(loss() - here) / kNudge}, 0.05);
      parameters = centre;
      begin = end;
    }
    return discrepancy.worst();
  }

 private:
  static ModelSpec fused(ModelSpec spec) { return spec.fuseLastLayers(), spec; }

  // Calls visit(sample, outputs, the state after it), step after step.
  template <class Visit>
  void play(const Visit& visit) {
    const size_t size = model_.stateSize();
    for (int env = 0; env < rollout_.envs; ++env) {
      Doubles state(size);
      for (int step = 0, sample = env; step < rollout_.steps; ++step, sample += rollout_.envs) {
        const size_t sequence = step / rollout_.sequenceLength * rollout_.envs + env;
        if (step % rollout_.sequenceLength == 0) std::copy_n(states_.begin() + sequence * size, size, state.begin());
        if (size > 0 && starts_[sample]) state.assign(size, 0);
        visit(sample, reference_.step(&observations_[sample * rollout_.observationSize], state), state);
      }
    }
  }

  ReferenceModel::Likelihood likelihood(size_t sample, const ReferenceNetwork::Outputs& outputs) const {
    return head_.likelihood(outputs.policy, outputs.logStd, &actions_[sample * model_.policy().head.dimensions],
                            masks_.empty() ? nullptr : &masks_[sample * rollout_.maskSize]);
  }

  void makeSamples() {
    const size_t samples = rollout_.samples;
    observations_ = inputs_.uniform(samples * rollout_.observationSize, -2, 2);
    masks_ = head_.masks(inputs_, rollout_.samples);
    starts_ = inputs_.flags(rollout_.starts.size(), 0.15f);
    skipped_ = inputs_.flags(samples, 0.1f);
    states_ = inputs_.uniform(rollout_.states.size(), -1, 1);
    logProbs_ = inputs_.uniform(samples, -0.4f, 0.4f);
    advantages_ = inputs_.uniform(samples, -2, 2);
    returns_ = inputs_.uniform(samples, -2, 2);
    for (size_t sample = 0, first = 0; sample < samples; ++sample) {
      for (const int count : model_.spec().choices) {
        int choice = inputs_.below(count);
        while (!masks_[first + choice]) choice = inputs_.below(count);
        actions_.push_back(static_cast<float>(choice));
        first += count;
      }
      for (const float number : inputs_.uniform(model_.spec().continuous, -1, 1)) actions_.push_back(number);
    }
    play([&](int sample, const auto& outputs, const Doubles&) {
      logProbs_[sample] += static_cast<float>(likelihood(sample, outputs).logProb);
    });

    rollout_.store({.rewards = {}, .terminated = {}, .truncated = {}, .skipped = skipped_, .lastObservations = {}});
    rollout_.observations.write(0, observations_);
    if (!masks_.empty()) rollout_.storeMasks(0, masks_);
    rollout_.starts.upload(starts_);
    rollout_.states.upload(states_);
    rollout_.actions.upload(actions_);
    rollout_.logProbs.upload(logProbs_);
    ppo_.estimates().advantages.upload(advantages_);
    ppo_.estimates().returns.upload(returns_);
  }

  double lossOf(const LossTerms& terms) const {
    return terms.policy - kNetworkSettings.entropyCoef * terms.entropy + ppo_.config().valueCoef * terms.value;
  }

  double loss() {
    LossTerms mean;
    play([&](int sample, const auto& outputs, const Doubles&) {
      if (skipped_[sample]) return;
      const auto [logProb, entropy] = likelihood(sample, outputs);
      const double ratio = std::exp(logProb - logProbs_[sample]), clip = kNetworkSettings.clipRange;
      const double advantage = advantages_[sample];
      mean.add({.policy = -std::min(advantage * ratio, advantage * std::clamp(ratio, 1 - clip, 1 + clip)),
                .value = std::pow(outputs.value - returns_[sample], 2),
                .entropy = entropy},
               1.0 / rollout_.usable);
    });
    return lossOf(mean);
  }

  void compareFirstStep(Discrepancy& discrepancy) {
    Doubles policy, values, states;
    play([&](int sample, const auto& outputs, const Doubles& state) {
      if (sample >= rollout_.envs) return;
      policy.insert(policy.end(), outputs.policy.begin(), outputs.policy.end());
      values.push_back(outputs.value);
      states.insert(states.end(), state.begin(), state.end());
    });
    Backend& backend = rollout_.backend;
    const Buffer<float> foundPolicy = poisoned(backend, policy.size()), foundValues = poisoned(backend, values.size());
    const Buffer state(backend, std::vector(states_.begin(), states_.begin() + states.size()));
    model_.infer({.observations = &rollout_.observations,
                  .state = state.address(),
                  .advances = true,
                  .starts = rollout_.starts.address(),
                  .policy = foundPolicy.address(),
                  .values = foundValues.address()},
                 0, rollout_.envs);
    discrepancy.compare(foundPolicy.download(), policy, 1);
    discrepancy.compare(foundValues.download(), values, 1);
    discrepancy.compare(state.download(), states, 1);
  }

  Inputs inputs_;
  Ppo ppo_;
  ActorCritic& model_;
  Rollout& rollout_;
  ActorCritic headModel_;  // only for its reference's likelihoods and masks
  ReferenceModel head_;
  ReferenceNetwork reference_;
  std::vector<float> observations_, states_, actions_, logProbs_, advantages_, returns_;
  std::vector<uint8_t> masks_, starts_, skipped_;
  Progress progress_{};
};

}  // namespace

void addNetworkCases(std::vector<Case>& cases) {
  using enum Activation;
  using enum Cell;
  const auto add = [&](const char* name, const Update& update) {
    cases.push_back(makeCase<NetworkTrial>(text("network of ", name, ", ", update.steps, " x ", update.envs),
                                           Use::selfTest, 2e-4, update));
  };
  const ModelSpec lstms{.observationSize = 3,
                        .hidden = {},
                        .choices = {2, 3},
                        .actor = {RecurrentSpec{lstm, 3, 17}, DenseSpec{17, 9, tanh}, DenseSpec{9, 20, tanh}},
                        .critic = {RecurrentSpec{lstm, 3, 5}}};
  add("two LSTMs", {lstms, 1, 1, 4});
  add("two LSTMs", {lstms, 13, 11, 4});
  add("a shared GRU and mixed actions", {{.observationSize = 5,
                                          .hidden = {},
                                          .choices = {3},
                                          .continuous = 2,
                                          .shared = {RecurrentSpec{gru, 5, 18}},
                                          .actor = {DenseSpec{18, 7, relu, true}},
                                          .critic = {RecurrentSpec{gru, 18, 3}, DenseSpec{3, 4, relu}}},
                                         3,
                                         47,
                                         47});
  add("normalised layers", {{.observationSize = 19,
                             .hidden = {},
                             .continuous = 1,
                             .actor = {DenseSpec{19, 16, tanh, true}, DenseSpec{16, 5, relu}, DenseSpec{5, 3, tanh}}},
                            100,
                            7});
  const ConvSpec kept{3, 3, 3, 1, 1, relu, true}, last{3, 3, 1, 1, 0, {}};
  const GridEncoderSpec encoder{{{ConvSpec{2, 3, 3, 2, 1, relu}, ResidualSpec{{kept, last}, relu}}, {}}};
  ModelSpec grids{.observationSize = 49,
                  .hidden = {},
                  .choices = {4},
                  .grids = {{1, 2, 5, 4, false, -2, 2}, {42, 3, 1, 2, true}},
                  .actor = {encoder, DenseSpec{27, 8, relu}},
                  .critic = {encoder}};
  add("grids, each with its own encoder", {grids, 9, 3});
  grids.shared = {encoder, DenseSpec{27, 10, relu}, RecurrentSpec{lstm, 10, 6}};
  grids.actor = grids.critic = {};
  add("grids, a shared encoder and an LSTM", {grids, 5, 9, 5});
}

}  // namespace whorl::checks
