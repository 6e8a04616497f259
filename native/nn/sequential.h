#pragma once

#include <memory>
#include <vector>

#include "nn/module.h"

namespace whorl {

// Modules in a row, each reading the outputs of the one before. It cannot make a pass while it is empty.
class Sequential final : public Module {
 public:
  void append(std::unique_ptr<Module> module) { modules_.push_back(std::move(module)); }
  bool empty() const { return modules_.empty(); }

  int outputSize() const override { return modules_.back()->outputSize(); }
  double multiplyAdds() const override;
  void initialize(std::span<float> values, Random& random) const override;
  size_t workspaceSize(const Batch& batch) const override;
  void forward(const ModulePass& pass) const override;
  void prepareBackward(Backend& backend) override;
  void backward(const ModulePass& pass, float* outputGradients, float* inputGradients, float* gradient) const override;

 private:
  // The workspace holds each module's own, with its outputs unless it is the last, and then two arrays of gradients.
  size_t roomOf(size_t index, const Batch& batch) const;
  size_t gradientsSize(const Batch& batch) const;
  size_t innerOutputsSize(size_t index, const Batch& batch) const;
  // `room` is where the module's part of the workspace begins.
  ModulePass passOf(size_t index, const ModulePass& whole, float* room) const;

  std::vector<std::unique_ptr<Module>> modules_;
};

}  // namespace whorl
