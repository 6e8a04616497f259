#pragma once

#include <optional>
#include <vector>

#include "nn/layers.h"
#include "nn/mlp.h"
#include "nn/normalizer.h"
#include "nn/observation_store.h"
#include "nn/sequential.h"

namespace whorl {

// An observation passes through the shared layers, then through the actor's or the critic's, and last through that
// network's MLP. Without any layers there are just two MLPs, which every backend runs fused.
struct ModelSpec {
  int observationSize;
  std::vector<int32_t> hidden;  // of the actor's MLP
  Activation activation = Activation::tanh;
  std::vector<int32_t> choices = {};  // per discrete action dimension
  int continuous = 0;                 // action dimensions, which follow those
  Normalization normalizeObservations = Normalization::off;
  bool normalizeActions = false;
  int criticOutputs = 1;                                  // see ops/rewards.h
  std::optional<std::vector<int32_t>> criticHidden = {};  // the actor's, if unset
  std::vector<GridSpec> grids = {};
  bool tracksRanges = false;
  // With grids, each network's first layer is a GridEncoderSpec.
  std::vector<LayerSpec> shared = {}, actor = {}, critic = {};

  int features() const { return featureCount(observationSize, grids); }
  bool hasModules() const { return !shared.empty() || !actor.empty() || !critic.empty(); }
  // Makes the plain dense layers that end `actor` and `critic` their MLPs' hidden layers.
  void fuseLastLayers();
};

// One step of a model that has modules. The arrays have a row for each observation, and only `state` is needed, by a
// recurrent model.
struct Inference {
  const ObservationStore* observations = nullptr;
  size_t stored = 0;  // the store's row that holds the first of the rows asked for
  float* state = nullptr;
  bool advances = false;  // the state, in place
  const uint8_t* starts = nullptr;
  float* policy = nullptr;
  float* values = nullptr;
  const Act* act = nullptr;  // of which it fills in the rows and their inputs
};

// A policy, with its action head, and a value function. The parameters are the shared ones, the actor's, the log
// deviations of continuous actions, and the critic's.
class ActorCritic {
 public:
  // The parameters start at zero.
  ActorCritic(Backend& backend, const ModelSpec& spec);
  ActorCritic(const ActorCritic&) = delete;

  // Orthogonal weights, with a gain of 0.01 for the policy's outputs and 1 for the value.
  void initialize(uint64_t seed, float logStd);

  const ModelSpec& spec() const { return spec_; }
  ParameterSet& parameters() { return parameters_; }
  int stateSize() const { return stateSize_; }

  // Of the numbers that lie in no grid.
  Normalizer* normalizer() { return normalizer_ ? &*normalizer_ : nullptr; }
  Buffer<float>& ranges() { return gridScaling_.ranges(); }
  // Moves both to take in the store's first rows.
  void observe(const ObservationStore& observations, int rows, const uint8_t* skipped);
  // After either was written from outside.
  void refreshScaling();

  // The actor's MLP, with the observations' scaling if it reads them itself.
  const PolicyView& policy() const { return policy_; }
  // The critic's first output alone.
  const MlpView& value() const { return value_; }
  // The critic's first bias, which moves every value alike.
  float* valueBias() const { return parameters_.values().address() + valueBias_; }
  // Once the parameters have a gradient.
  MlpBackward actorBackward() const { return {policy_.mlp, actor_.mlp.gradient(), spec_.continuous}; }
  MlpBackward criticBackward() const { return {critic_.mlp.view(value_.scaling), critic_.mlp.gradient()}; }

  // The rest is for a model that has modules.

  // Of one row's way through both networks.
  double multiplyAdds() const;
  // Rows [begin, end), a bounded piece at a time. The first shares them out to the backend's lanes.
  void infer(const Inference& inference, int begin, int end);
  void infer(const Inference& inference, int begin, int end, const Lane& lane);

  // Without shared layers, the two networks' gradients can be found apart.
  enum class Part { actor, critic, both };
  bool sharesLayers() const { return !shared_.empty(); }
  int64_t firstCriticParameter() const { return critic_.firstParameter; }

  // In floats, for each lane.
  size_t workspaceSize(const Batch& batch) const;
  float* reserveWorkspace(const Batch& batch, const Lane& lane);
  // Comes before addGradient() whenever the parameters have changed.
  void prepareBackward();
  // Adds to `gradient`, which lies as the parameters do, and to `sums`. PpoTail describes `loss`.
  void addGradient(const Batch& batch, Part part, const PpoLoss& loss, float* gradient, LossTerms* sums,
                   const Lane& lane);

 private:
  struct Network {
    int64_t firstParameter;
    Sequential modules;
    bool recurrent;
    Mlp mlp;
  };

  struct Workspace;

  Sequential makeModules(const std::string& name, const std::vector<LayerSpec>& layers, bool readsObservations);
  Network makeNetwork(const std::string& name, const std::vector<LayerSpec>& layers, const std::vector<int32_t>& hidden,
                      int outputs);
  InputScaling featureScaling() const { return normalizer_ ? normalizer_->scaling() : InputScaling{}; }
  template <class Place>
  void layOut(const Batch& batch, Workspace& memory, const Place& place) const;
  Workspace workspace(const Batch& batch, const Lane& lane);
  void inferPiece(const Inference& inference, int first, int rows, size_t stored, const Lane& lane);

  Backend& backend_;
  ModelSpec spec_;
  ParameterSet parameters_;
  std::optional<Normalizer> normalizer_;
  GridScaling gridScaling_;
  int stateSize_ = 0;
  Sequential shared_;
  Network actor_;
  int64_t logStd_;
  Network critic_;
  int64_t valueBias_;
  Buffer<int32_t> choices_;
  PolicyView policy_;
  MlpView value_;
  int inferenceRows_ = 0;  // in a piece
  std::vector<Buffer<float>> workspaces_;
};

}  // namespace whorl
