#include "bindings/background.h"
#include "bindings/native_object.h"
#include "bindings/specs.h"
#include "rl/evaluation.h"

namespace whorl::bindings {
namespace {

struct ModelState {
  ModelState(std::shared_ptr<Backend> owned, const ModelSpec& spec, int threads)
      : backend(std::move(owned)), model(*backend, spec), threads(threads) {}

  // For a model that has modules, which read a store. It holds a bounded number of rows at a time.
  void infer(Inference inference, std::span<const float> observations) {
    constexpr size_t kMostNumbers = 1 << 22;
    const ModelSpec& spec = model.spec();
    const size_t size = spec.observationSize, rows = observations.size() / size;
    const size_t most = std::min(rows, std::max<size_t>(kMostNumbers / size, threads));
    if (!store || store->rows() < most) store.emplace(*backend, spec.observationSize, spec.grids, most);
    inference.observations = &*store;
    for (size_t first = 0; first < rows; first += most) {
      const size_t end = std::min(first + most, rows);
      store->write(0, observations.subspan(first * size, (end - first) * size));
      model.infer(inference, static_cast<int>(first), static_cast<int>(end));
    }
  }

  std::shared_ptr<Backend> backend;
  ActorCritic model;
  int threads;
  std::optional<ObservationStore> store;
  Buffer<float> logProbs;  // which act() writes and nobody reads
};

// An actor-critic, whose synchronous calls use the callers' operands in place.
class Model : public NativeObject<Model, ModelState> {
 public:
  static constexpr const char* kNoun = "model";

  static Napi::Function define(Napi::Env env) {
    return DefineClass(env, "Model",
                       {method<&Model::initialize>("initialize"), method<&Model::read>("read"),
                        method<&Model::write>("write"), method<&Model::forward>("forward"), method<&Model::act>("act"),
                        method<&Model::evaluate>("evaluate"), disposeMethod()});
  }

  explicit Model(Call call) : NativeObject(call) {
    guarded(call.Env(), [&] {
      const int threads = threadCount(call[1]);
      auto created = std::make_shared<ModelState>(Instance::of(call.Env()).immediate(threads).backend,
                                                  readModelSpec(call[0]), threads);
      own(call.Env(), created, created->model.parameters().values().bytes());
    });
  }

 private:
  Napi::Value initialize(Call call) {
    state()->model.initialize(Argument(call[0], "seed").safeInteger(), readLogStd(call[1]));
    return {};
  }

  Napi::Value read(Call call) {
    ActorCritic& model = state()->model;
    const auto parameters = model.parameters().toDense(model.parameters().values().download());
    const auto moments = model.normalizer() ? model.normalizer()->moments().download() : std::vector<double>();
    const auto ranges = model.ranges().download();
    auto result = Napi::Object::New(call.Env());
    result["parameters"] = toTypedArray(call.Env(), parameters);
    if (!moments.empty()) result["moments"] = toTypedArray(call.Env(), moments);
    if (!ranges.empty()) result["ranges"] = toTypedArray(call.Env(), ranges);
    return result;
  }

  Napi::Value write(Call call) {
    ActorCritic& model = state()->model;
    const auto parameters = Argument(call[0], "parameters").array<const float>(model.parameters().denseSize());
    requireFinite(parameters, "parameters");
    const size_t bounds = model.ranges().size();
    const auto ranges = bounds ? Argument(call[2], "ranges").array<const float>(bounds) : std::span<const float>();
    requireFinite(ranges, "ranges");
    if (Normalizer* normalizer = model.normalizer()) {
      const auto moments = Argument(call[1], "moments").array<const double>(normalizer->moments().size());
      requireFinite(moments, "moments");
      normalizer->moments().upload(moments);
    }
    model.ranges().upload(ranges);
    model.refreshScaling();
    model.parameters().values().upload(model.parameters().fromDense(parameters));
    return {};
  }

  Argument::Rows readObservations(Call call) const {
    return Argument::operand(call[0], "observations").rows(state()->model.spec().observationSize, "one observation");
  }

  float* readState(Napi::Value value, size_t rows) const {
    const ActorCritic& model = state()->model;
    return addressOf(readIfRecurrent<float>(Argument::operand(value, "state"), model, rows * model.stateSize()));
  }

  Napi::Value forward(Call call) {
    const ActorCritic& model = state()->model;
    const auto [observations, rows] = readObservations(call);
    const size_t outputs = model.policy().head.inputs;
    float* const policy = addressOf(Argument::operand(call[1], "policy").optionalArray<float>(rows * outputs));
    float* const values = addressOf(Argument::operand(call[2], "values").optionalArray<float>(rows));
    if (model.spec().hasModules()) {
      requireFinite(observations, "observations");
      state()->infer({.state = readState(call[3], rows), .policy = policy, .values = values}, observations);
      return {};
    }
    Immediate& device = Instance::of(call.Env()).immediate(state()->threads);
    // Only the last pass looks at the observations, since that makes the host wait for the device.
    MlpForward op{.mlp = model.policy().mlp, .rows = rows, .inputs = observations.data(), .outputs = policy};
    if (values) {
      if (policy) device.backend->enqueue(op);
      op.mlp = model.value();
      op.outputs = values;
    }
    if (op.outputs && device.flaggedBy(op)) requireFinite(device.download(observations), "observations");
    return {};
  }

  // The codec has checked that the observations are finite.
  Napi::Value act(Call call) {
    ModelState& self = *state();
    const PolicyView& view = self.model.policy();
    const auto [observations, rows] = readObservations(call);
    const size_t size = rows;
    if (self.logProbs.size() < size) self.logProbs = Buffer<float>(*self.backend, size);
    const Act act{
        .policy = view,
        .exploration = {.key = rootKey(Argument(call[2], "seed").safeInteger(), Purpose::policy),
                        .deterministic = Argument(call[4], "deterministic").boolean()},
        .step = Argument(call[3], "draw").safeInteger(),
        .rows = rows,
        .observations = observations.data(),
        .masks = addressOf(Argument::operand(call[1], "masks").optionalArray<const uint8_t>(size * view.head.logits())),
        .actions = Argument::operand(call[5], "actions").array<float>(size * view.head.dimensions).data(),
        .logProbs = self.logProbs.address(),
    };
    if (self.model.spec().hasModules()) {
      self.infer({.state = readState(call[6], size), .advances = true, .act = &act}, observations);
    } else {
      self.backend->enqueue(act);
    }
    return {};
  }

  Napi::Value evaluate(Call call) {
    ActorCritic& model = state()->model;
    const EvaluationConfig config{.kind = readEnvKind(Argument(call[0], "env"), model.spec()),
                                  .episodes = Argument(call[1], "episodes").integer(1, limits::kEvaluationEpisodes),
                                  .maxEpisodeSteps = Argument(call[2], "maxEpisodeSteps").integer(1, INT32_MAX),
                                  .seed = static_cast<uint64_t>(Argument(call[3], "seed").safeInteger()),
                                  .deterministic = Argument(call[4], "deterministic").boolean()};
    // A copy, since this model may change or go while the episodes are played.
    const int threads = state()->threads;
    auto copy = std::make_shared<ModelState>(Instance::of(call.Env()).newBackend(threads), model.spec(), threads);
    copy->model.parameters().values().upload(model.parameters().values().download());
    if (Normalizer* normalizer = copy->model.normalizer()) {
      normalizer->moments().upload(model.normalizer()->moments().download());
      normalizer->refresh();
    }
    return Background<Episodes>::start(
        call.Env(), {.backend = copy->backend,
                     .work = [copy, config] { return whorl::evaluate(*copy->backend, copy->model, config); },
                     .convert = [](Napi::Env env, const Episodes& episodes) -> Napi::Value {
                       auto result = Napi::Object::New(env);
                       result["returns"] = toTypedArray(env, episodes.returns);
                       result["lengths"] = toTypedArray(env, episodes.lengths);
                       return result;
                     }});
  }
};

}  // namespace

void exportModel(Napi::Object exports) { exports["Model"] = Model::define(exports.Env()); }

}  // namespace whorl::bindings
