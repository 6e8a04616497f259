#pragma once

#include <algorithm>
#include <cstddef>

#include "ops/mlp.h"

// PyTorch's GRU and LSTM, through all the steps of a batch of sequences, on one thread. Row = step * sequences +
// sequence. Inputs and outputs are [row][padded(width)], and their padding is zero and stays zero.
namespace whorl {

enum class Cell { gru, lstm };

struct CellShape {
  Cell cell;
  int inputs;
  int size;

  // A GRU's are reset, update and candidate. An LSTM's are input, forget, candidate and output.
  int gates() const { return cell == Cell::lstm ? 4 : 3; }
  // The state is the outputs, and then an LSTM's cell.
  int stateParts() const { return cell == Cell::lstm ? 2 : 1; }
  // Each gate is padded, and takes so many columns.
  int width() const { return padded(size); }
  int columns() const { return gates() * width(); }

  // Rows a power of two apart would compete for the same few cache sets.
  size_t gateStride() const { return 4 * width() + kPanelWidth; }
  size_t stateStride() const { return stateParts() * width() + kPanelWidth; }
};

// Weights are stored [column / 16][padded input][column % 16], as a dense layer's are.
template <class T>
struct CellTensors {
  T *weight, *bias, *stateWeight, *stateBias;
};

// A row's results are the same bits whatever rows it is batched with, and however its sequence is cut into batches.
struct CellForward {
  static constexpr const char* kCpuOnly = "recurrent cells";

  CellShape shape;
  CellTensors<const float> parameters = {};
  int steps;
  int sequences;
  bool training;  // keeps every step in the workspace, for a CellGradient
  const float* inputs = nullptr;
  const uint8_t* starts = nullptr;  // flags the rows that see a state of zeros; null for none
  size_t stateStride = 0;           // between the sequences of the next two, which have no padding
  const float* state = nullptr;     // before the first step
  float* nextState = nullptr;       // receives it after the last, unless null; may be `state`
  float* outputs = nullptr;
  float* workspace = nullptr;  // the gates, and then the states that the rows see

  // What needs no state is done for a block of steps at a time, so that few sequences still fill whole tiles.
  static constexpr int kBlockRows = 72;
  int blockSteps() const { return std::max(1, kBlockRows / sequences); }

  size_t gateFloats() const {
    const size_t rows = static_cast<size_t>(steps) * sequences;
    return (training ? rows : std::min<size_t>(rows, std::max(sequences, kBlockRows))) * shape.gateStride();
  }
  size_t workspaceSize() const {
    return gateFloats() + (training ? steps + size_t{1} : 1) * sequences * shape.stateStride();
  }
};

// From [output / 16][input][output % 16] to [input / 16][output][input % 16].
struct TransposeWeights {
  static constexpr const char* kCpuOnly = CellForward::kCpuOnly;

  int inputs, outputs;  // multiples of kPanelWidth
  const float* source;
  float* target;
};

// Backpropagation through time, which stops at a start and at the first step. It consumes the workspace.
struct CellGradient {
  static constexpr const char* kCpuOnly = CellForward::kCpuOnly;

  CellForward forward;  // as it ran
  const float *transposedWeight, *transposedStateWeight;
  const float* outputGradients;
  CellTensors<float> gradient;      // is added to
  float* inputGradients = nullptr;  // is set, unless null
};

}  // namespace whorl
