#include "nn/sequential.h"

#include <algorithm>
#include <utility>

namespace whorl {

double Sequential::multiplyAdds() const {
  double total = 0;
  for (const auto& module : modules_) total += module->multiplyAdds();
  return total;
}

void Sequential::initialize(std::span<float> values, Random& random) const {
  for (const auto& module : modules_) module->initialize(values, random);
}

void Sequential::prepareBackward(Backend& backend) {
  for (const auto& module : modules_) module->prepareBackward(backend);
}

size_t Sequential::innerOutputsSize(size_t index, const Batch& batch) const {
  return index + 1 < modules_.size() ? static_cast<size_t>(batch.rows()) * padded(modules_[index]->outputSize()) : 0;
}

size_t Sequential::roomOf(size_t index, const Batch& batch) const {
  return roundUp<size_t>(modules_[index]->workspaceSize(batch), kPanelWidth) + innerOutputsSize(index, batch);
}

size_t Sequential::gradientsSize(const Batch& batch) const {
  size_t largest = 0;
  for (size_t index = 0; batch.training && index < modules_.size(); ++index) {
    largest = std::max(largest, innerOutputsSize(index, batch));
  }
  return largest;
}

size_t Sequential::workspaceSize(const Batch& batch) const {
  size_t total = (modules_.size() > 2 ? 2 : 1) * gradientsSize(batch);
  for (size_t index = 0; index < modules_.size(); ++index) total += roomOf(index, batch);
  return total;
}

ModulePass Sequential::passOf(size_t index, const ModulePass& whole, float* room) const {
  const Batch& batch = whole.batch;
  const size_t outputs = innerOutputsSize(index, batch);
  return {.backend = whole.backend,
          .batch = batch,
          .inputs = index == 0 ? whole.inputs : room - innerOutputsSize(index - 1, batch),
          .outputs = outputs ? room + roomOf(index, batch) - outputs : whole.outputs,
          .workspace = room};
}

void Sequential::forward(const ModulePass& pass) const {
  float* room = pass.workspace;
  for (size_t index = 0; index < modules_.size(); room += roomOf(index++, pass.batch)) {
    modules_[index]->forward(passOf(index, pass, room));
  }
}

void Sequential::backward(const ModulePass& pass, float* outputGradients, float* inputGradients,
                          float* gradient) const {
  float* room = pass.workspace;
  for (size_t index = 0; index < modules_.size(); ++index) room += roomOf(index, pass.batch);
  float *unused = room, *other = room + gradientsSize(pass.batch);
  // A first module that only gathers the observations has nothing to learn.
  const size_t first = !inputGradients && modules_[0]->multiplyAdds() == 0 ? 1 : 0;
  for (size_t index = modules_.size(); index-- > first; std::swap(unused, other)) {
    room -= roomOf(index, pass.batch);
    float* const below = index == first ? inputGradients : unused;
    modules_[index]->backward(passOf(index, pass, room), outputGradients, below, gradient);
    outputGradients = unused;
  }
}

}  // namespace whorl
