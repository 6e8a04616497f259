#pragma once

#include <string>
#include <vector>

#include "nn/module.h"
#include "nn/observation_store.h"
#include "nn/parameter_set.h"

namespace whorl {

// A network's first module, which reads the batch's observations. Each grid is scaled and goes through its own stack of
// layers. The outputs are each stack's, as [y][x][channel], and then the scaled features. There may be no grids.
class GridEncoder final : public Module {
 public:
  // Its tensors are NAME.STACK.STEP.weight and so on. The scalings must outlive it.
  GridEncoder(ParameterSet& parameters, const std::string& name, const GridEncoderSpec& spec, int observationSize,
              std::span<const GridSpec> grids, const GridScaling& gridScaling, InputScaling featureScaling);

  int outputSize() const override { return outputs_; }
  double multiplyAdds() const override { return multiplyAdds_; }
  void initialize(std::span<float> values, Random& random) const override;

  size_t workspaceSize(const Batch& batch) const override;
  void forward(const ModulePass& pass) const override;
  void prepareBackward(Backend& backend) override;
  void backward(const ModulePass& pass, float* outputGradients, float*, float* gradient) const override;

 private:
  // One operation, on the outputs of the step before it, or else on the grid.
  struct Step {
    // A stack that begins with a residual block first gathers the grid, which the block adds to its outputs.
    enum class Kind { gather, conv, norm, residual };

    Kind kind;
    GridShape shape;  // of its outputs
    std::optional<Activation> activation = {};
    ConvSpec conv = {};
    int64_t weights = 0;
    int64_t bias = 0;
    double gain = 1;  // of its weights at the start
    int skip = -1;    // within a residual block, the step that gave the block's inputs
    size_t kept = 0;  // where a row's outputs lie in the workspace in training,
    int slot = 0;     // and which of the arrays that take turns holds them otherwise
    Buffer<float> transposed = {};
  };

  struct Stack {
    GridShape shape;  // of its outputs
    int firstOutput;
    std::vector<Step> steps = {};
  };

  void addConv(Stack& stack, const std::string& name, const ConvSpec& spec, int skip);
  void addResidual(Stack& stack, const std::string& name, const ResidualSpec& spec, int blocks);
  void addStep(Stack& stack, Step step);

  GridRows gridOf(const Batch& batch, size_t stack) const;
  float* outputsOf(const ModulePass& pass, const Stack& stack, int step) const;
  Conv convOf(const ModulePass& pass, size_t stack, int step) const;
  LayerNorm normOf(const ModulePass& pass, const Stack& stack, int step) const;
  void forwardStack(const ModulePass& pass, size_t index) const;
  void backwardStack(const ModulePass& pass, size_t index, float* outputGradients, float* gradient) const;

  ParameterSet& parameters_;
  const GridScaling& gridScaling_;
  InputScaling featureScaling_;
  std::vector<Stack> stacks_;
  int features_;
  int outputs_ = 0;
  double multiplyAdds_ = 0;
  bool inPlace_ = false;  // whether one stack's last step lies just as the module's outputs do
  // For one row: the outputs of all the steps, and of the largest.
  size_t kept_ = 0, largest_ = 0;
  int slots_ = 2;
};

}  // namespace whorl
