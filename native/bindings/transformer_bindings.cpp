#include "bindings/background.h"
#include "bindings/native_object.h"
#include "bindings/state_access.h"
#include "bindings/transformer_arguments.h"
#include "llm/optimizer.h"

namespace whorl::bindings {
namespace {

using namespace llm;

// A generation and a pass both live in the arena, so at most one of them exists.
struct TransformerState {
  TransformerState(std::shared_ptr<Backend> owned, const Architecture& architecture)
      : backend(std::move(owned)), weights(architecture), arena(*backend) {
    backend->prepareGemm();
  }

  void endPasses() {
    endRecording();
    generation.reset();
    pass.reset();
  }

  // Keeps what has been recorded, unless the generation gave up on it.
  void endRecording() {
    if (!std::exchange(recordingUnderWay, false)) return;
    if (!generation->isRecording()) recording.reset();
    generation->stopRecording();
  }

  // For when the adapter's weights change. The memory stays.
  void clearRecording() {
    endRecording();
    pass.reset();
    if (recording) recording->clear();
  }

  // For when a token's activations change their size, or their memory is wanted.
  void dropRecording() {
    endPasses();
    recording.reset();
  }

  std::shared_ptr<Backend> backend;
  Weights weights;
  std::optional<Adapter> adapter;
  std::optional<Optimizer> optimizer;
  Arena arena;
  std::optional<Recording> recording;
  bool recordingUnderWay = false;
  std::optional<Generation> generation;
  std::shared_ptr<TreePass> pass;  // which awaits its backward pass
  bool busy = false;               // another thread has all of this
};

Napi::Value convertScores(Napi::Env env, const TokenScores& scores) {
  auto result = Napi::Object::New(env);
  result["tokens"] = toTypedArray(env, scores.tokens);
  result["logprobs"] = toTypedArray(env, scores.logprobs);
  result["replayed"] = scores.replayed;
  result["entropies"] = toTypedArray(env, scores.entropies);
  if (!scores.remaining.empty()) result["remaining"] = toTypedArray(env, scores.remaining);
  return result;
}

TokenScores finite(TokenScores scores) {
  for (const float entropy : scores.entropies) {
    if (!std::isfinite(entropy))
      throw Error("NON_FINITE", "The model's logits are not finite. In training, try a lower learningRate");
  }
  return scores;
}

Error missing(const char* need) { return Error("INVALID_ARGUMENT", text("This call needs ", need)); }

class Transformer : public NativeObject<Transformer, TransformerState> {
 public:
  static constexpr const char* kNoun = "language model";

  static Napi::Function define(Napi::Env env) {
    using T = Transformer;
    return DefineClass(env, "Transformer",
                       {method<&T::appendRows>("appendRows"),
                        method<&T::storeVector>("storeVector"),
                        method<&T::prefersBf16>("prefersBf16"),
                        method<&T::setArithmetic>("setArithmetic"),
                        method<&T::setAdapter>("setAdapter"),
                        method<&T::readAdapter>("readAdapter"),
                        method<&T::bytesPerToken>("bytesPerToken"),
                        method<&T::beginGeneration>("beginGeneration"),
                        method<&T::extend>("extend"),
                        method<&T::score>("score"),
                        method<&T::backward>("backward"),
                        method<&T::releaseMemory>("releaseMemory"),
                        method<&T::setOptimizer>("setOptimizer"),
                        method<&T::readGradient>("readGradient"),
                        method<&T::step>("step"),
                        method<&T::commit>("commit"),
                        method<&T::rollBack>("rollBack"),
                        method<&T::stateNames>("stateNames"),
                        method<&T::read>("read"),
                        method<&T::write>("write"),
                        disposeMethod()});
  }

  explicit Transformer(Call call) : NativeObject(call) {
    guarded(call.Env(), [&] {
      const Architecture architecture = readArchitecture(call[0]);
      own(call.Env(),
          std::make_shared<TransformerState>(Instance::of(call.Env()).newBackend(threadCount(call[1])), architecture),
          0);
    });
  }

 private:
  TransformerState& idle() const {
    if (state()->busy) throw Error("BUSY", "The language model is at work");
    return *state();
  }

  TransformerState& loaded() const {
    if (!idle().weights.complete()) throw missing("all the weights");
    return idle();
  }

  Optimizer& optimizerOf(TransformerState& self) const {
    if (!self.optimizer) throw missing("an optimizer");
    return *self.optimizer;
  }

  Napi::Value resized(Call call) { return resize(call.Env(), idle().backend->allocatedBytes()), Napi::Value(); }

  template <class Result>
  Napi::Value start(Call call, std::function<Result(TransformerState&)> work,
                    std::function<Napi::Value(Napi::Env, const Result&)> convert) {
    const std::shared_ptr<TransformerState> self = state();
    const Napi::Value handle = Background<Result>::start(
        call.Env(), {self->backend, [self, work] { return work(*self); }, convert, [self] { self->busy = false; }});
    self->busy = true;
    return handle;
  }

  // ---- Loading

  Napi::Value appendRows(Call call) {
    constexpr const char* kDtypes[] = {"BF16", "F16", "F32"};
    constexpr const char* kStored[] = {"BF16", "F16", "F32", "int8", "int4"};
    TransformerState& self = idle();
    FrozenMatrix& matrix = *findNamed(self.weights.matrices, Argument(call[0], "name"), "matrices");
    const auto given = static_cast<Precision>(Argument(call[1], "dtype").oneOf(kDtypes));
    const auto stored = static_cast<Precision>(Argument(call[3], "stored").oneOf(kStored));
    self.dropRecording();
    matrix.append(*self.backend, self.weights.memory, given, stored,
                  as_bytes(Argument(call[2], "rows").array<const uint8_t>()));
    return resized(call);
  }

  Napi::Value prefersBf16(Call call) { return Napi::Boolean::New(call.Env(), idle().backend->prefersBf16()); }

  Napi::Value setArithmetic(Call call) {
    const bool bf16 = Argument(call[0], "bf16").boolean();
    idle().dropRecording();
    idle().weights.arithmetic = bf16 ? Precision::bf16 : Precision::f32;
    return resized(call);
  }

  Napi::Value storeVector(Call call) {
    TransformerState& self = idle();
    FrozenVector& vector = *findNamed(self.weights.vectors, Argument(call[0], "name"), "norms and biases");
    vector.store(*self.backend, Argument(call[1], "values").array<const float>(vector.shape.unpadded()));
    return {};
  }

  // Its parameters are given, or else drawn from the seed.
  Napi::Value setAdapter(Call call) {
    // First, since reading them may run JavaScript.
    const auto names = Argument(call[2], "targets").items(0, limits::kTransformerLayers * Layer::kLinears);
    TransformerState& self = idle();
    std::vector<const Linear*> targets;
    for (const Argument& name : names) targets.push_back(findNamed(self.weights.linears, name, "linear layers"));
    Adapter adapter(*self.backend, Argument(call[0], "rank").integer(1, limits::kRank),
                    Argument(call[1], "scale").real(-1e6, 1e6), std::move(targets));
    ParameterSet& parameters = adapter.parameters();
    const auto given = Argument(call[3], "parameters").optionalArray<const float>(parameters.denseSize());
    const int64_t seed = Argument(call[4], "seed").safeInteger();
    requireFinite(given, "parameters");
    given.empty() ? adapter.initialize(seed) : parameters.values().upload(parameters.fromDense(given));
    self.dropRecording();
    self.optimizer.reset();
    self.adapter.emplace(std::move(adapter));
    return resized(call);
  }

  Napi::Value readAdapter(Call call) {
    const std::optional<Adapter>& adapter = idle().adapter;
    if (!adapter) throw missing("an adapter");
    return toTypedArray(call.Env(), adapter->parameters().toDense(adapter->parameters().values().download()));
  }

  // ---- Passes

  static constexpr const char* kKeeps[] = {"nothing", "layerInputs", "everything"};

  const Adapter* adapterIf(bool wanted) const { return wanted && state()->adapter ? &*state()->adapter : nullptr; }

  Napi::Value bytesPerToken(Call call) {
    TransformerState& self = loaded();
    auto result = Napi::Object::New(call.Env());
    result["cached"] = static_cast<double>(Generation::bytesPerSlot(self.weights));
    result["recorded"] = static_cast<double>(
        ActivationStore(*self.backend, self.weights, adapterIf(true), Keep::everything).bytesPerRow());
    for (size_t keep = 0; keep < std::size(kKeeps); ++keep) {
      result[kKeeps[keep]] =
          static_cast<double>(TreePass(*self.backend, self.weights, adapterIf(true), Keep(keep)).bytesPerRow());
    }
    return result;
  }

  // With a number of tokens to record, their activations spare `score` its forward pass until the adapter changes. A
  // recording that has begun goes on, and an empty one of up to `mostRecorded` tokens is used again.
  Napi::Value beginGeneration(Call call) {
    // Each head of a token's keys has a row of the KV cache, which an int32 numbers.
    int mostTokens = limits::kTokens;
    for (const llm::LayerSpec& layer : idle().weights.architecture.layers)
      mostTokens = std::min(mostTokens, INT32_MAX / layer.kvHeads - kPageSlots);
    const GenerationLimits most{Argument(call[0], "slots").integer(1, mostTokens),
                                Argument(call[1], "rows").integer(1, mostTokens),
                                Argument(call[2], "pathSlots").integer(1, limits::kPathSlots),
                                Argument(call[3], "draws").integer(1, limits::kTokens)};
    const int recorded = Argument(call[4], "recorded").integer(0, limits::kTokens);
    const int mostRecorded = Argument(call[5], "mostRecorded").integer(recorded, limits::kTokens);
    TransformerState& self = loaded();
    std::optional<Recording>& recording = self.recording;
    self.endPasses();
    if (recording && (recording->capacity() > mostRecorded || (recording->empty() && recording->capacity() < recorded)))
      recording.reset();
    if (recorded > 0 && !recording) {
      self.arena.release();  // which a pass may have grown to the whole budget
      recording.emplace(*self.backend, self.weights, adapterIf(true), recorded);
    }
    self.generation.emplace(*self.backend, self.arena, self.weights, adapterIf(true), most);
    self.recordingUnderWay = recorded > 0;
    if (recorded > 0) self.generation->record(*recording);
    return resized(call);
  }

  Napi::Value extend(Call call) {
    if (!idle().generation) throw missing("a generation that has begun");
    const GenerationLimits most = idle().generation->limits();
    llm::Batch batch = readBatch(call[0], idle().weights.architecture.vocab, most);
    Draws draws = readDraws(call[1], batch, most);
    idle();  // reading the arguments may have run JavaScript
    return start<TokenScores>(
        call,
        [batch = std::move(batch), draws = std::move(draws), most](TransformerState& self) {
          if (!self.generation || self.generation->limits() != most) throw missing("the generation that it began with");
          return finite(self.generation->extend(batch, draws));
        },
        convertScores);
  }

  Napi::Value score(Call call) {
    TokenTree tree = readTree(call[0], idle().weights.architecture.vocab);
    const double temperature = Argument(call[1], "temperature").number(1 / limits::kTemperature, limits::kTemperature);
    const Adapter* adapter = adapterIf(Argument(call[2], "adapted").boolean());
    const auto keep = static_cast<Keep>(Argument(call[3], "keep").oneOf(kKeeps));
    if (keep != Keep::nothing && !adapter) throw missing("an adapter to train");
    loaded().endPasses();
    return start<TokenScores>(
        call,
        [=, tree = std::move(tree)](TransformerState& self) {
          const auto pass = std::make_shared<TreePass>(*self.backend, self.weights, adapter, keep);
          const auto rows = adapter && self.recording ? self.recording->find(tree) : std::nullopt;
          if (adapter && !rows) self.recording.reset();  // the pass may need its share of the budget
          TokenScores scores = finite(rows ? pass->replay(self.arena, tree, temperature, self.recording->store(), *rows)
                                           : pass->forward(self.arena, tree, temperature));
          if (keep != Keep::nothing) self.pass = pass;
          return scores;
        },
        convertScores);
  }

  Napi::Value backward(Call call) {
    TransformerState& self = idle();
    float* const gradient = optimizerOf(self).gradient().address();
    if (!self.pass) throw missing("a forward pass that kept its activations");
    const auto given = Argument(call[0], "logprobGradient").array<const float>(self.pass->targets());
    return start<bool>(
        call,
        [pass = std::exchange(self.pass, nullptr), logprobGradient = std::vector(given.begin(), given.end()),
         gradient](TransformerState&) { return pass->backward(logprobGradient, gradient), true; },
        Napi::Boolean::New);
  }

  Napi::Value releaseMemory(Call call) {
    idle().dropRecording();
    idle().arena.release();
    return resized(call);
  }

  // ---- Optimisation

  // Gives the adapter a new optimizer, or none.
  Napi::Value setOptimizer(Call call) {
    TransformerState& self = idle();
    const bool wanted = Argument(call[0], "wanted").boolean();
    if (wanted && !self.adapter) throw missing("an adapter to train");
    self.optimizer.reset();
    if (wanted) self.optimizer.emplace(*self.backend, self.adapter->parameters());
    return resized(call);
  }

  Napi::Value readGradient(Call call) {
    const auto gradient = optimizerOf(idle()).gradient().download();
    return toTypedArray(call.Env(), idle().adapter->parameters().toDense(gradient));
  }

  Napi::Value step(Call call) {
    const Argument given(call[0], "settings");
    const float learningRate = given.field("learningRate").real(0, 100);
    const AdamConfig config{.maxGradNorm = given.field("maxGradNorm").real(0, 1e6),
                            .beta1 = given.field("adamBeta1").number(0, 1 - 1e-9),
                            .beta2 = given.field("adamBeta2").number(0, 1 - 1e-9),
                            .epsilon = given.field("adamEpsilon").real(1e-12, 1),
                            .weightDecay = given.field("weightDecay").real(0, 100)};
    optimizerOf(idle());
    idle().clearRecording();
    return start<double>(
        call, [=](TransformerState& self) { return self.optimizer->step(learningRate, config); }, Napi::Number::New);
  }

  Napi::Value commit(Call) { return optimizerOf(idle()).trainingState().commit(), Napi::Value(); }
  Napi::Value rollBack(Call) { return idle().clearRecording(), optimizerOf(idle()).rollBack(), Napi::Value(); }
  Napi::Value stateNames(Call call) { return stateNamesOf(call.Env(), optimizerOf(*state()).trainingState()); }

  Napi::Value read(Call call) {
    const TrainingState& trainingState = optimizerOf(*state()).trainingState();
    return readState(trainingState, state()->adapter->parameters(), call[0]);
  }

  Napi::Value write(Call call) {
    Optimizer& optimizer = optimizerOf(idle());
    writeState(optimizer.trainingState(), idle().adapter->parameters(), call[0], call[1]);
    idle().clearRecording();
    optimizer.rollBack();
    return {};
  }
};

}  // namespace

void exportTransformer(Napi::Object exports) { exports["Transformer"] = Transformer::define(exports.Env()); }

}  // namespace whorl::bindings
