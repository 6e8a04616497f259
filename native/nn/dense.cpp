#include "nn/dense.h"

#include <algorithm>
#include <cmath>

#include "nn/orthogonal.h"

namespace whorl {

Dense::Dense(ParameterSet& parameters, const std::string& name, const DenseSpec& spec)
    : parameters_(parameters), spec_(spec) {
  const int64_t inputs = padded(spec.inputs);
  const Axis inPanels{.size = spec.outputs, .groupSize = kPanelWidth, .groupStride = inputs * kPanelWidth};
  parameters.add(name + ".weight", inPanels, {spec.inputs, kPanelWidth}, inputs * padded(spec.outputs));
  weight_ = parameters.tensor(name + ".weight");
  bias_ = parameters.addVector(name + ".bias", spec.outputs);
  if (!spec.norm) return;
  normWeight_ = parameters.addVector(name + ".norm.weight", spec.outputs);
  normBias_ = parameters.addVector(name + ".norm.bias", spec.outputs);
}

void Dense::initialize(std::span<float> values, Random& random) const {
  fillOrthogonal(values, spec_.outputs, spec_.inputs, std::sqrt(2.0), random,
                 [&](int output, int input) { return weight_.at(output, input); });
  if (spec_.norm) std::fill_n(values.begin() + normWeight_, spec_.outputs, 1.f);
}

size_t Dense::workspaceSize(const Batch& batch) const {
  return spec_.norm && batch.training ? static_cast<size_t>(batch.rows()) * padded(spec_.outputs) : 0;
}

void Dense::forward(const ModulePass& pass) const {
  pass.backend.enqueue(
      DenseForward{view(), spec_.norm ? std::nullopt : spec_.activation, pass.batch.rows(), pass.inputs, sums(pass)});
  if (spec_.norm) pass.backend.enqueue(norm(pass));
}

void Dense::backward(const ModulePass& pass, float* outputGradients, float* inputGradients, float* gradient) const {
  const int rows = pass.batch.rows();
  if (spec_.norm) {
    pass.backend.enqueue(
        LayerNormGradient{norm(pass), outputGradients, gradient + normWeight_, gradient + normBias_, outputGradients});
  } else if (spec_.activation) {
    pass.backend.enqueue(
        ActivationGradient{*spec_.activation, rows, spec_.outputs, pass.outputs, outputGradients, outputGradients});
  }
  pass.backend.enqueue(DenseGradient{view(), rows, pass.inputs, outputGradients, gradient + weight_.offset,
                                     gradient + bias_, inputGradients});
}

DenseView Dense::view() const {
  const float* values = parameters_.values().address();
  return {spec_.inputs, spec_.outputs, values + weight_.offset, values + bias_};
}

LayerNorm Dense::norm(const ModulePass& pass) const {
  const float* values = parameters_.values().address();
  return {.rows = pass.batch.rows(),
          .width = spec_.outputs,
          .weight = values + normWeight_,
          .bias = values + normBias_,
          .activation = spec_.activation,
          .inputs = sums(pass),
          .outputs = pass.outputs};
}

// Only a normalisation's gradient needs them kept.
float* Dense::sums(const ModulePass& pass) const {
  return spec_.norm && pass.batch.training ? pass.workspace : pass.outputs;
}

}  // namespace whorl
