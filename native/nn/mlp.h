#pragma once

#include "nn/parameter_set.h"

namespace whorl {

// Dense layers, each but the last followed by the activation. Its tensors are NAME.0.weight, NAME.0.bias and so on,
// with weights as [output][input].
class Mlp {
 public:
  // One that follows a module reads padded rows.
  Mlp(ParameterSet& parameters, const std::string& name, int inputs, std::span<const int32_t> hidden, int outputs,
      Activation activation, bool followsModule);

  // Writes orthogonal weights into a copy of the set's values, with a gain of sqrt(2) in the hidden layers.
  void initialize(std::span<float> values, double outputGain, Random& random) const;

  const MlpLayout& layout() const { return layout_; }
  int64_t firstParameter() const { return first_; }
  int outputSize() const { return layout_.output.outputs; }

  // For operations that fuse the network with what follows it, such as a loss or an action head.
  MlpView view(InputScaling scaling = {}) const { return {layout_, parameters_.values().address() + first_, scaling}; }
  float* gradient() const { return parameters_.gradient().address() + first_; }

 private:
  ParameterSet& parameters_;
  int64_t first_;
  MlpLayout layout_;
};

}  // namespace whorl
