#include "nn/recurrent.h"

#include <algorithm>
#include <cmath>

#include "nn/orthogonal.h"

namespace whorl {
namespace {

// The log of the steps, 100, for which the slowest unit keeps its state at first.
constexpr float kLogLongestMemory = 4.6f;

Tensor addWeight(ParameterSet& parameters, const std::string& name, const CellShape& shape, int inputs) {
  const int64_t panelRows = padded(inputs);
  const Axis gates{.size = shape.gates() * shape.size,
                   .groupSize = kPanelWidth,
                   .groupStride = panelRows * kPanelWidth,
                   .blockSize = shape.size,
                   .blockStride = panelRows * shape.width()};
  parameters.add(name, gates, {inputs, kPanelWidth}, panelRows * shape.columns());
  return parameters.tensor(name);
}

Tensor addBias(ParameterSet& parameters, const std::string& name, const CellShape& shape) {
  const Axis gates{.size = shape.gates() * shape.size, .groupSize = shape.size, .groupStride = shape.width()};
  parameters.add(name, {1}, gates, shape.columns());
  return parameters.tensor(name);
}

}  // namespace

Recurrent::Recurrent(ParameterSet& parameters, const std::string& name, const RecurrentSpec& spec, int stateOffset)
    : parameters_(parameters),
      shape_{spec.cell, spec.inputs, spec.outputs},
      stateOffset_(stateOffset),
      weight_(addWeight(parameters, name + ".weight", shape_, spec.inputs)),
      bias_(addBias(parameters, name + ".bias", shape_)),
      stateWeight_(addWeight(parameters, name + ".state_weight", shape_, spec.outputs)),
      stateBias_(addBias(parameters, name + ".state_bias", shape_)) {}

void Recurrent::initialize(std::span<float> values, Random& random) const {
  const int size = shape_.size;
  for (const Tensor* tensor : {&weight_, &stateWeight_}) {
    const int inputs = tensor->columns.size;
    // A unit's sum varies as much as an input does, however few the inputs are.
    const double gain = std::sqrt(std::max(1.0, 1.0 * size / inputs));
    for (int gate = 0; gate < shape_.gates(); ++gate) {
      fillOrthogonal(values, size, inputs, gain, random,
                     [&](int unit, int input) { return tensor->at(gate * size + unit, input); });
    }
  }
  // Chrono initialisation (Tallec and Ollivier, 2018). The second gate of either cell keeps the state, and with a bias
  // of log(T) it does so for about T steps. An LSTM's input gate lets in as much as is forgotten.
  for (int unit = 0; unit < size; ++unit) {
    const float keep = kLogLongestMemory * (unit + 0.5f) / size;
    values[bias_.at(0, size + unit)] = keep;
    if (shape_.cell == Cell::lstm) values[bias_.at(0, unit)] = -keep;
  }
}

size_t Recurrent::workspaceSize(const Batch& batch) const {
  return CellForward{.shape = shape_, .steps = batch.steps, .sequences = batch.sequences, .training = batch.training}
      .workspaceSize();
}

template <class T>
CellTensors<T> Recurrent::tensorsIn(T* all) const {
  return {all + weight_.offset, all + bias_.offset, all + stateWeight_.offset, all + stateBias_.offset};
}

void Recurrent::forward(const ModulePass& pass) const { pass.backend.enqueue(operation(pass)); }

void Recurrent::prepareBackward(Backend& backend) {
  const auto transpose = [&](const Tensor& tensor, Buffer<float>& target) {
    const int inputs = padded(tensor.columns.size);
    if (target.size() == 0) target = Buffer<float>(backend, static_cast<size_t>(inputs) * shape_.columns());
    backend.enqueue(
        TransposeWeights{inputs, shape_.columns(), parameters_.values().address() + tensor.offset, target.address()});
  };
  transpose(weight_, transposedWeight_);
  transpose(stateWeight_, transposedStateWeight_);
}

void Recurrent::backward(const ModulePass& pass, float* outputGradients, float* inputGradients, float* gradient) const {
  pass.backend.enqueue(CellGradient{.forward = operation(pass),
                                    .transposedWeight = transposedWeight_.address(),
                                    .transposedStateWeight = transposedStateWeight_.address(),
                                    .outputGradients = outputGradients,
                                    .gradient = tensorsIn(gradient),
                                    .inputGradients = inputGradients});
}

CellForward Recurrent::operation(const ModulePass& pass) const {
  const Batch& batch = pass.batch;
  return {.shape = shape_,
          .parameters = tensorsIn<const float>(parameters_.values().address()),
          .steps = batch.steps,
          .sequences = batch.sequences,
          .training = batch.training,
          .inputs = pass.inputs,
          .starts = batch.starts,
          .stateStride = static_cast<size_t>(batch.stateSize),
          .state = batch.state + stateOffset_,
          .nextState = batch.nextState ? batch.nextState + stateOffset_ : nullptr,
          .outputs = pass.outputs,
          .workspace = pass.workspace};
}

}  // namespace whorl
