#include "nn/actor_critic.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "nn/dense.h"
#include "nn/grid_encoder.h"
#include "nn/recurrent.h"

namespace whorl {
namespace {

int policyOutputs(const ModelSpec& spec) {
  const int64_t outputs = std::accumulate(spec.choices.begin(), spec.choices.end(), int64_t{spec.continuous});
  if (outputs < 1 || outputs > limits::kPolicyOutputs) {
    throw invalidArgument("actionSpace", text("from 1 to ", limits::kPolicyOutputs, " choices or dimensions in all"),
                          outputs);
  }
  return static_cast<int>(outputs);
}

std::optional<Normalizer> makeNormalizer(Backend& backend, const ModelSpec& spec) {
  if (spec.normalizeObservations == Normalization::off) return {};
  return Normalizer(backend, spec.features(), spec.normalizeObservations);
}

}  // namespace

void ModelSpec::fuseLastLayers() {
  const auto plainEnd = [](const std::vector<LayerSpec>& layers) {
    const auto* dense = layers.empty() ? nullptr : std::get_if<DenseSpec>(&layers.back());
    return dense && dense->activation && !dense->norm ? dense : nullptr;
  };
  for (const auto* layers : {&critic, &actor}) {
    if (const DenseSpec* last = plainEnd(*layers)) activation = *last->activation;
  }
  // An MLP that follows a module transposes its weights for each piece, and a dense module does not.
  constexpr int64_t kMostWeightsAfterModule = 1 << 16;
  const auto isPlain = [](const LayerSpec& layer) {
    const auto* dense = std::get_if<DenseSpec>(&layer);
    return dense && !dense->norm;
  };
  const bool allPlain = shared.empty() && std::all_of(actor.begin(), actor.end(), isPlain) &&
                        std::all_of(critic.begin(), critic.end(), isPlain);
  const auto fuse = [&](std::vector<LayerSpec>& layers) {
    std::vector<int32_t> widths;
    while (const DenseSpec* last = plainEnd(layers)) {
      if (last->activation != activation) break;
      if (!allPlain && int64_t{last->inputs} * last->outputs > kMostWeightsAfterModule) break;
      widths.insert(widths.begin(), last->outputs);
      layers.pop_back();
    }
    return widths;
  };
  hidden = fuse(actor);
  criticHidden = fuse(critic);
}

ActorCritic::ActorCritic(Backend& backend, const ModelSpec& spec)
    : backend_(backend),
      spec_(spec),
      parameters_(backend),
      normalizer_(makeNormalizer(backend, spec)),
      gridScaling_(backend, spec_.grids, spec.tracksRanges),
      shared_(makeModules("shared", spec.shared, !spec.shared.empty())),
      actor_(makeNetwork("actor", spec.actor, spec.hidden, policyOutputs(spec))),
      logStd_(parameters_.addVector("actor.log_std", spec.continuous)),
      critic_(makeNetwork("critic", spec.critic, spec.criticHidden.value_or(spec.hidden), spec.criticOutputs)),
      valueBias_(critic_.mlp.firstParameter() + critic_.mlp.layout().output.bias),
      choices_(backend, spec.choices),
      workspaces_(spec.hasModules() ? backend.lanes() : 0) {
  parameters_.allocate();
  const InputScaling scaling = spec.hasModules() ? InputScaling{} : featureScaling();
  policy_ = {.mlp = actor_.mlp.view(scaling),
             .head = {.dimensions = spec.continuous + static_cast<int>(spec.choices.size()),
                      .inputs = actor_.mlp.outputSize(),
                      .choices = choices_.address(),
                      .logStd = parameters_.values().address() + logStd_,
                      .normalized = spec.normalizeActions && spec.continuous > 0,
                      .continuous = spec.continuous}};
  value_ = critic_.mlp.view(scaling);
  value_.layout.output.outputs = 1;
  if (!spec.hasModules()) return;
  constexpr size_t kPieceFloats = 1 << 20, kMostRows = 64;
  inferenceRows_ = static_cast<int>(std::clamp<size_t>(kPieceFloats / workspaceSize({.sequences = 1}), 1, kMostRows));
}

Sequential ActorCritic::makeModules(const std::string& name, const std::vector<LayerSpec>& layers,
                                    bool readsObservations) {
  Sequential modules;
  const auto addEncoder = [&](const std::string& prefix, const GridEncoderSpec& encoder) {
    modules.append(std::make_unique<GridEncoder>(parameters_, prefix, encoder, spec_.observationSize, spec_.grids,
                                                 gridScaling_, featureScaling()));
  };
  // With no grids, an encoder only gathers and scales.
  if (readsObservations && (layers.empty() || !std::holds_alternative<GridEncoderSpec>(layers[0])))
    addEncoder(name, {});
  for (size_t index = 0; index < layers.size(); ++index) {
    const std::string prefix = text(name, ".modules.", index);
    if (const auto* dense = std::get_if<DenseSpec>(&layers[index])) {
      modules.append(std::make_unique<Dense>(parameters_, prefix, *dense));
    } else if (const auto* cell = std::get_if<RecurrentSpec>(&layers[index])) {
      auto recurrent = std::make_unique<Recurrent>(parameters_, prefix, *cell, stateSize_);
      stateSize_ += recurrent->stateSize();
      modules.append(std::move(recurrent));
    } else {
      addEncoder(prefix, std::get<GridEncoderSpec>(layers[index]));
    }
  }
  return modules;
}

ActorCritic::Network ActorCritic::makeNetwork(const std::string& name, const std::vector<LayerSpec>& layers,
                                              const std::vector<int32_t>& hidden, int outputs) {
  const int64_t firstParameter = parameters_.size();
  const int firstState = stateSize_;
  Sequential modules = makeModules(name, layers, spec_.hasModules() && shared_.empty());
  const Sequential& before = modules.empty() ? shared_ : modules;
  const Mlp mlp(parameters_, name, before.empty() ? spec_.observationSize : before.outputSize(), hidden, outputs,
                spec_.activation, !before.empty());
  return {firstParameter, std::move(modules), stateSize_ > firstState, mlp};
}

void ActorCritic::initialize(uint64_t seed, float logStd) {
  Random random(rootKey(seed, Purpose::weights));
  std::vector<float> values(parameters_.size());
  shared_.initialize(values, random);
  actor_.modules.initialize(values, random);
  actor_.mlp.initialize(values, 0.01, random);
  critic_.modules.initialize(values, random);
  critic_.mlp.initialize(values, 1, random);
  std::fill_n(values.begin() + logStd_, spec_.continuous, logStd);
  // Standardised returns average 0, so states not yet visited look better than the rest. Without that, a policy
  // that has seen no reward drifts, and stops exploring before it finds a distant goal.
  constexpr float kOptimism = 2;
  if (spec_.criticOutputs == 2) values[valueBias_] = kOptimism;
  parameters_.values().upload(values);
}

void ActorCritic::observe(const ObservationStore& observations, int rows, const uint8_t* skipped) {
  if (normalizer_) normalizer_->add(rows, observations.features().address(), skipped);
  gridScaling_.add(observations, rows, skipped);
}

void ActorCritic::refreshScaling() {
  if (normalizer_) normalizer_->refresh();
  gridScaling_.refresh();
}

double ActorCritic::multiplyAdds() const {
  double total = shared_.multiplyAdds();
  for (const Network* each : {&actor_, &critic_}) total += each->modules.multiplyAdds() + each->mlp.layout().size;
  return total;
}

// The actor and the critic take turns with `own`.
struct ActorCritic::Workspace {
  struct Arrays {
    float *outputs, *modules, *gradients;
  };
  Arrays shared, own;
  float* criticGradients;  // by the shared outputs
};

// Calls place(pointer, floats) for each array, in the order they lie.
template <class Place>
void ActorCritic::layOut(const Batch& batch, Workspace& memory, const Place& place) const {
  const auto outputsOf = [&](const Sequential& modules) {
    return modules.empty() ? 0 : static_cast<size_t>(batch.rows()) * padded(modules.outputSize());
  };
  const size_t shared = outputsOf(shared_), own = std::max(outputsOf(actor_.modules), outputsOf(critic_.modules));
  place(memory.shared.outputs, shared);
  place(memory.shared.modules, shared_.workspaceSize(batch));
  place(memory.own.outputs, own);
  place(memory.own.modules, std::max(actor_.modules.workspaceSize(batch), critic_.modules.workspaceSize(batch)));
  place(memory.shared.gradients, batch.training ? shared : 0);
  place(memory.criticGradients, batch.training ? shared : 0);
  place(memory.own.gradients, batch.training ? own : 0);
}

size_t ActorCritic::workspaceSize(const Batch& batch) const {
  Workspace memory;
  size_t total = 0;
  layOut(batch, memory, [&](float*&, size_t floats) { total += floats; });
  return total;
}

float* ActorCritic::reserveWorkspace(const Batch& batch, const Lane& lane) {
  Buffer<float>& buffer = workspaces_[lane.index];
  if (const size_t size = workspaceSize(batch); buffer.size() < size) {
    buffer = {};
    buffer = Buffer<float>(lane.backend, size, Fill::none);
  }
  return buffer.address();
}

ActorCritic::Workspace ActorCritic::workspace(const Batch& batch, const Lane& lane) {
  Workspace memory;
  float* next = reserveWorkspace(batch, lane);
  layOut(batch, memory, [&](float*& pointer, size_t floats) { pointer = next, next += floats; });
  return memory;
}

void ActorCritic::infer(const Inference& inference, int begin, int end) {
  const int rows = end - begin;
  backend_.shareRows(rows, rows * multiplyAdds(), [&](int first, int last, const Lane& lane) {
    Inference part = inference;
    part.stored += first;
    infer(part, begin + first, begin + last, lane);
  });
}

void ActorCritic::infer(const Inference& inference, int begin, int end, const Lane& lane) {
  for (int first = begin; first < end && !backend_.interrupted(); first += inferenceRows_) {
    inferPiece(inference, first, std::min(inferenceRows_, end - first), inference.stored + (first - begin), lane);
  }
}

void ActorCritic::inferPiece(const Inference& inference, int first, int rows, size_t stored, const Lane& lane) {
  const auto from = [&](auto* array, size_t width) { return array ? array + first * width : nullptr; };
  float* const state = from(inference.state, stateSize_);
  const Batch batch{.sequences = rows,
                    .observations = inference.observations,
                    .first = stored,
                    .stateSize = stateSize_,
                    .state = state,
                    .nextState = inference.advances ? state : nullptr,
                    .starts = from(inference.starts, 1)};
  const Workspace memory = workspace(batch, lane);
  Backend& backend = lane.backend;
  if (sharesLayers()) shared_.forward({backend, batch, nullptr, memory.shared.outputs, memory.shared.modules});
  const float* const inputs = sharesLayers() ? memory.shared.outputs : nullptr;
  // Returns the inputs of the network's MLP.
  const auto forward = [&](const Network& network, bool wanted) {
    if (network.modules.empty() || !(wanted || (inference.advances && network.recurrent))) return inputs;
    network.modules.forward({backend, batch, inputs, memory.own.outputs, memory.own.modules});
    return static_cast<const float*>(memory.own.outputs);
  };

  const float* features = forward(actor_, inference.policy || inference.act);
  if (float* const outputs = from(inference.policy, policy_.head.inputs)) {
    backend.enqueue(MlpForward{.mlp = policy_.mlp, .rows = rows, .inputs = features, .outputs = outputs});
  }
  if (inference.act) {
    Act act = *inference.act;
    act.rows = rows, act.firstRow = first, act.observations = features;
    backend.enqueue(act);
  }
  features = forward(critic_, inference.values);
  if (float* const outputs = from(inference.values, 1)) {
    backend.enqueue(MlpForward{.mlp = value_, .rows = rows, .inputs = features, .outputs = outputs});
  }
}

void ActorCritic::prepareBackward() {
  for (Sequential* modules : {&shared_, &actor_.modules, &critic_.modules}) modules->prepareBackward(backend_);
}

void ActorCritic::addGradient(const Batch& batch, Part part, const PpoLoss& loss, float* gradient, LossTerms* sums,
                              const Lane& lane) {
  const Workspace memory = workspace(batch, lane);
  Backend& backend = lane.backend;
  const ModulePass shared{backend, batch, nullptr, memory.shared.outputs, memory.shared.modules};
  if (sharesLayers()) shared_.forward(shared);

  const auto addNetwork = [&](const Network& network, int which, float* inputGradients) {
    const ModulePass own{backend, batch, sharesLayers() ? shared.outputs : nullptr, memory.own.outputs,
                         memory.own.modules};
    const bool hasOwn = !network.modules.empty();
    if (hasOwn) network.modules.forward(own);
    backend.enqueue(PpoTail{.pass = {network.mlp.view(), gradient + network.mlp.firstParameter()},
                            .network = which,
                            .rows = batch.rows(),
                            .inputs = hasOwn ? own.outputs : own.inputs,
                            .inputGradients = hasOwn ? memory.own.gradients : inputGradients,
                            .loss = loss,
                            .sums = sums});
    if (hasOwn)
      network.modules.backward(own, memory.own.gradients, sharesLayers() ? inputGradients : nullptr, gradient);
  };
  if (part != Part::critic) addNetwork(actor_, PpoLoss::kActor, memory.shared.gradients);
  if (part != Part::actor) addNetwork(critic_, PpoLoss::kCritic, memory.criticGradients);
  if (!sharesLayers()) return;
  backend.enqueue(AddGradients{.count = static_cast<size_t>(batch.rows()) * padded(shared_.outputSize()),
                               .added = memory.criticGradients,
                               .total = memory.shared.gradients});
  shared_.backward(shared, memory.shared.gradients, nullptr, gradient);
}

}  // namespace whorl
