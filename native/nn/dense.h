#pragma once

#include "nn/layers.h"
#include "nn/module.h"
#include "nn/parameter_set.h"

namespace whorl {

// activation(norm(weight x input + bias)). Its tensors are NAME.weight, as [output][input], and NAME.bias, and then
// NAME.norm.weight and NAME.norm.bias if it is normalised.
class Dense final : public Module {
 public:
  Dense(ParameterSet& parameters, const std::string& name, const DenseSpec& spec);

  int outputSize() const override { return spec_.outputs; }
  double multiplyAdds() const override { return static_cast<double>(spec_.inputs) * spec_.outputs; }
  // Orthogonal weights, with a gain of sqrt(2).
  void initialize(std::span<float> values, Random& random) const override;

  size_t workspaceSize(const Batch& batch) const override;
  void forward(const ModulePass& pass) const override;
  void backward(const ModulePass& pass, float* outputGradients, float* inputGradients, float* gradient) const override;

 private:
  DenseView view() const;
  LayerNorm norm(const ModulePass& pass) const;
  float* sums(const ModulePass& pass) const;

  const ParameterSet& parameters_;
  DenseSpec spec_;
  Tensor weight_;
  int64_t bias_, normWeight_ = 0, normBias_ = 0;
};

}  // namespace whorl
