#pragma once

#include <span>

#include "ops/backend.h"

namespace whorl {

class ObservationStore;

// The rows that pass through a network together: row = step * sequences + sequence. Rows with no order in time are
// sequences of one step.
struct Batch {
  int steps = 1;
  int sequences;
  bool training = false;  // whether a backward pass follows

  // What a network's first module reads in place of inputs: the store's rows `order`, or else those from `first` on.
  const ObservationStore* observations = nullptr;
  const int32_t* order = nullptr;
  size_t first = 0;

  // The recurrent state of the whole model, as [sequence][stateSize]. Each module knows its own columns.
  int stateSize = 0;
  const float* state = nullptr;     // before the first step
  float* nextState = nullptr;       // receives it after the last, unless null; may be `state`
  const uint8_t* starts = nullptr;  // flags the rows that see a state of zeros; null for none

  int rows() const { return steps * sequences; }
};

// One batch's way through one module. Activations are [row][padded(width)], and their padding is zero.
struct ModulePass {
  Backend& backend;
  const Batch& batch;
  const float* inputs;
  float* outputs;
  float* workspace;  // 64-byte aligned; holds anything at first, and is kept from forward() to backward()
};

// A differentiable part of a network, whose parameters lie in a ParameterSet. Its constructor adds them, and allocates
// nothing. Passes change nothing in the module, so several threads run them at once, each with a backend of its own.
class Module {
 public:
  virtual ~Module() = default;

  virtual int outputSize() const = 0;
  // Of one row's forward pass; zero only if it has no parameters.
  virtual double multiplyAdds() const = 0;
  // Writes into a copy of the set's values, which starts as zeros.
  virtual void initialize(std::span<float> values, Random& random) const = 0;

  // In floats. It depends on the batch's first three members alone, and is never more for a smaller batch.
  virtual size_t workspaceSize(const Batch& batch) const = 0;
  // Writes all of the outputs, with their padding.
  virtual void forward(const ModulePass& pass) const = 0;

  // Comes before backward() whenever the parameters have changed, for a module that keeps them transposed.
  virtual void prepareBackward(Backend&) {}
  // Follows a forward() with the same pass, whose outputs and workspace it may overwrite, like `outputGradients`. It
  // adds to `gradient`, which lies as the whole set does, and sets `inputGradients` unless that is null.
  virtual void backward(const ModulePass& pass, float* outputGradients, float* inputGradients,
                        float* gradient) const = 0;
};

}  // namespace whorl
