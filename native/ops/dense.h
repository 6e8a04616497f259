#pragma once

#include <optional>

#include "ops/mlp.h"

// Dense layers of any size, one at a time, and layer normalisation. Arrays are [row][padded(width)]. Their padding
// must be zero, and is written as zero. A row's results are the same bits whatever rows it is batched with.
namespace whorl {

// Weights are stored [output / 16][padded input][output % 16], as the fused MLP's are.
struct DenseView {
  int inputs;
  int outputs;
  const float* weights;
  const float* bias;
};

// outputs = activation(weights x inputs + bias)
struct DenseForward {
  static constexpr const char* kCpuOnly = "dense layers outside an MLP";

  DenseView layer;
  std::optional<Activation> activation = {};
  int rows;
  const float* inputs;
  float* outputs;
};

// Adds to the parameters' gradients, which lie as they do, and sets the inputs'.
struct DenseGradient {
  static constexpr const char* kCpuOnly = "dense layers outside an MLP";

  DenseView layer;
  int rows;
  const float* inputs;
  const float* sumGradients;  // by the outputs before any activation
  float* weightGradient;
  float* biasGradient;
  float* inputGradients = nullptr;
};

// From the gradient by an activation's outputs to that by its inputs, which may replace it.
struct ActivationGradient {
  static constexpr const char* kCpuOnly = "activations outside an MLP";

  Activation activation;
  int rows;
  int width;
  const float* outputs;
  const float* outputGradients;
  float* inputGradients;
};

// As normEpsilon in model-spec.ts.
constexpr float kLayerNormEpsilon = 1e-5f;

// outputs = activation(standardised inputs x weight + bias). They may replace the inputs if no gradient follows.
struct LayerNorm {
  static constexpr const char* kCpuOnly = "layer normalisations";

  int rows;
  int width;
  const float* weight;
  const float* bias;
  std::optional<Activation> activation = {};
  const float* inputs;
  float* outputs;
};

// Back through the activation and the normalisation. It adds to the parameters' gradients and sets the inputs', which
// may replace the outputs'.
struct LayerNormGradient {
  static constexpr const char* kCpuOnly = "layer normalisations";

  LayerNorm norm;  // as it ran; its outputs are read only if it has an activation
  const float* outputGradients;
  float* weightGradient;
  float* biasGradient;
  float* inputGradients;
};

}  // namespace whorl
