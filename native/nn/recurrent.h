#pragma once

#include "nn/layers.h"
#include "nn/module.h"
#include "nn/parameter_set.h"

namespace whorl {

// A GRU or an LSTM. Its tensors are NAME.weight, NAME.bias, NAME.state_weight and NAME.state_bias, which PyTorch calls
// weight_ih, bias_ih, weight_hh and bias_hh. Its state is the model's from `stateOffset` on.
class Recurrent final : public Module {
 public:
  Recurrent(ParameterSet& parameters, const std::string& name, const RecurrentSpec& spec, int stateOffset);

  int stateSize() const { return shape_.stateParts() * shape_.size; }
  int outputSize() const override { return shape_.size; }
  double multiplyAdds() const override { return 1.0 * shape_.gates() * shape_.size * (shape_.inputs + shape_.size); }
  // Orthogonal weights for each gate, and biases that give the units memories from short to long.
  void initialize(std::span<float> values, Random& random) const override;

  size_t workspaceSize(const Batch& batch) const override;
  void forward(const ModulePass& pass) const override;
  void prepareBackward(Backend& backend) override;
  void backward(const ModulePass& pass, float* outputGradients, float* inputGradients, float* gradient) const override;

 private:
  CellForward operation(const ModulePass& pass) const;
  template <class T>
  CellTensors<T> tensorsIn(T* all) const;

  const ParameterSet& parameters_;
  CellShape shape_;
  int stateOffset_;
  Tensor weight_, bias_, stateWeight_, stateBias_;
  Buffer<float> transposedWeight_, transposedStateWeight_;
};

}  // namespace whorl
