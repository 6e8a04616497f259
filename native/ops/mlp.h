#pragma once

#include <cstdint>

#include "core/limits.h"
#include "ops/normalization.h"
#include "ops/optimizer.h"

// The multilayer perceptron, fused: rows pass through all of its layers while they are in cache.
//
// Widths are padded to whole panels, so that no kernel has a ragged edge. Padding is zero and stays zero: a padded
// unit has no input and no output, so it gets no gradient.
namespace whorl {

constexpr int kPanelWidth = 16;

WHORL_PORTABLE constexpr int padded(int width) { return roundUp(width, kPanelWidth); }

// An activation's derivative must follow from its output, since no pass keeps its input.
enum class Activation : int32_t { tanh, relu };
constexpr const char* kActivationNames[] = {"tanh", "relu"};

// Weights are stored [output / 16][input][output % 16]: a product walks one panel front to back.
struct HiddenLayer {
  int inputs;
  int outputs;
  int panelRows;  // `inputs`, padded unless they are observations
  int weights;
  int bias;

  WHORL_PORTABLE int weight(int output, int input) const {
    return weights + (output / kPanelWidth * panelRows + input) * kPanelWidth + output % kPanelWidth;
  }
};

// Usually has one to a few outputs, so its weights are stored [output][padded input].
struct OutputLayer {
  int inputs;
  int outputs;
  int weights;
  int bias;

  WHORL_PORTABLE int weight(int output, int input) const { return weights + output * padded(inputs) + input; }
};

// Where the weights and biases lie, counting from the network's first parameter.
struct MlpLayout {
  int inputs;
  int depth;  // hidden layers in use
  Activation activation;
  HiddenLayer hidden[limits::kHiddenLayers];
  OutputLayer output;
  int size;
  // Its inputs are then padded like any layer's, and the gradient by them is wanted.
  bool followsModule;
};

struct MlpView {
  MlpLayout layout;
  const float* parameters;
  InputScaling scaling = {};
};

struct MlpForward {
  MlpView mlp;
  int rows;
  const float* inputs;            // [row][input]
  const uint8_t* only = nullptr;  // when set, rows flagged zero are neither read nor written
  float* outputs;                 // [row][output]
  int32_t* errorFlag = nullptr;   // for an input that is not finite; not together with `only`
};

// One network's part in an MlpGradient.
struct MlpBackward {
  MlpView mlp;
  float* gradient;         // lies as the parameters do
  int lossParameters = 0;  // that follow the network's own and that the loss reads, such as log deviations

  WHORL_PORTABLE int size() const { return mlp.layout.size + padded(lossParameters); }
};

// Given the loss's terms summed over the rows, and each network's squared gradient norm.
template <class Loss>
WHORL_PORTABLE void recordMinibatch(Progress& progress, const Loss& loss, int rows, const LossTerms& sums,
                                    const double (&squaredNorms)[Loss::kNetworks]) {
  double squares = 0;
  for (const double each : squaredNorms) squares += each;
  progress.terms.add(sums, 1.0 / rows);
  progress.norm = sqrt(squares);
  progress.normSum += progress.norm;
  progress.minibatches += 1;
  progress.halt = loss.halt(sums, squaredNorms);
}

// The forward pass, the loss and the backward pass of a batch. It sets the gradients, and does not add to them.
//
// A loss turns outputs into the gradients by them. It says how many networks it has, which run side by side on the
// same inputs, and whether a minibatch halts the update. Each backend has an applyLoss() for it.
template <class Loss>
struct MlpGradient {
  MlpBackward networks[Loss::kNetworks];
  int rows;
  const float* inputs;
  const int32_t* order = nullptr;  // which rows of `inputs`; null for the first `rows`
  Loss loss;
  Progress* progress = nullptr;

  WHORL_PORTABLE bool halted() const { return progress && progress->halt != Halt::no; }

  // Of the networks before this one.
  WHORL_PORTABLE int parametersBefore(int network) const {
    int total = 0;
    for (int index = 0; index < network; ++index) total += networks[index].size();
    return total;
  }
  WHORL_PORTABLE int parameterCount() const { return parametersBefore(Loss::kNetworks); }

  // Ends the operation.
  WHORL_PORTABLE void record(const LossTerms& sums, const double (&squaredNorms)[Loss::kNetworks]) const {
    if (progress) recordMinibatch(*progress, loss, rows, sums, squaredNorms);
  }
};

}  // namespace whorl
