#pragma once

#include <span>

#include "checks/support.h"
#include "nn/actor_critic.h"

namespace whorl::checks {

double activate(Activation activation, double input);
double activationDerivative(Activation activation, double output);

// The actor-critic in float64, a row at a time, on dense parameters.
class ReferenceModel {
 public:
  enum Part { actor, critic };

  // Gives `model` random parameters and observation moments, and keeps the same for itself.
  ReferenceModel(ActorCritic& model, Inputs& inputs);

  // The scaled inputs, then each layer's outputs.
  std::vector<Doubles> forward(Part part, const float* observation) const;
  Doubles outputs(Part part, const float* observation) const { return forward(part, observation).back(); }
  // Adds to the parameters' gradient, and returns the gradient by the scaled inputs.
  Doubles backward(Part part, const std::vector<Doubles>& layers, Doubles byOutputs, Doubles& gradient) const;

  struct Likelihood {
    double logProb = 0;
    double entropy = 0;
  };
  Likelihood likelihood(const Doubles& policy, const Doubles& logStd, const float* action, const uint8_t* mask) const;

  // Random masks that leave each dimension a choice; empty for continuous actions.
  std::vector<uint8_t> masks(Inputs& inputs, int rows) const;

  Doubles logStd() const {
    return {parameters.begin() + logStdOffset, parameters.begin() + logStdOffset + spec.continuous};
  }

  const ModelSpec spec;
  Doubles parameters;
  size_t logStdOffset = 0;
  std::vector<size_t> tensorEnds;
  double multiplyAdds[2] = {};  // of one row's forward pass

 private:
  struct Layer {
    size_t inputs, outputs, weights, bias;
  };

  std::vector<Layer> layers_[2];
  Doubles means_, variances_;
};

// Shapes that between them reach every tile, tail and kind of action.
std::vector<ModelSpec> awkwardModels();
// These take a GPU off its usual path: its blocks work in device memory, or each take several tiles of rows.
ModelSpec tooWideForSharedMemory();
ModelSpec smallestModel();
constexpr int kMoreRowsThanBlocks = 32900;

std::string describe(const ModelSpec& spec);

}  // namespace whorl::checks
