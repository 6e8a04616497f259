#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "ops/mlp.h"

// Grids: reading them from observations, and convolutions. A layer's outputs, and their gradients, lie
// [row][y][x][padded(channels)], with padding that is zero.
namespace whorl {

struct GridShape {
  int channels;
  int height;
  int width;
  int cellStride;  // from one cell's channels to the next's; 0 if it lies [channel][y][x]

  WHORL_PORTABLE int cells() const { return height * width; }
  // With any padding.
  WHORL_PORTABLE int size() const { return cells() * (cellStride ? cellStride : channels); }
};

// Rows of either floats or bytes.
struct RowSource {
  const float* floats = nullptr;
  const uint8_t* bytes = nullptr;
  size_t stride = 0;
  const int32_t* order = nullptr;  // which rows; null for the first

  WHORL_PORTABLE size_t offsetOf(size_t row) const { return (order ? order[row] : row) * stride; }
};

// (value - shift) * scale, clipped at `limit` from 0; with null arrays, the value itself. For a grid of several cells
// the arrays go on for another kPanelWidth entries, through the channels again, so that a vector may begin at any.
struct ChannelScaling {
  const float* shift = nullptr;
  const float* scale = nullptr;
  float limit = INFINITY;
};

// A grid for each row. One that is scaled has no padding.
struct GridRows {
  GridShape shape;
  RowSource source;
  ChannelScaling scaling = {};
};

WHORL_PORTABLE GridRows contiguous(const GridShape& shape, const float* values) {
  return {shape, {.floats = values, .stride = static_cast<size_t>(shape.size())}};
}

// Writes the grids as [row][y][x][channel], with zeros after each cell's channels.
struct GatherGrid {
  static constexpr const char* kCpuOnly = "grids";

  int rows;
  GridRows grids;
  float* outputs;
  size_t rowStride;
  int cellStride;
};

// Widens each channel's range to take in these grids, which are not scaled, and sets the scaling to match.
struct AddRanges {
  static constexpr const char* kCpuOnly = "grids";

  int rows;
  GridRows grids;
  const uint8_t* skipped = nullptr;
  float* ranges;  // [channel][least, greatest], the wrong way round for none
  float* shift;   // of a ChannelScaling
  float* scale;
};

// Sets a ChannelScaling's entries for one channel, so that its range becomes 0 to 1. Without one, all becomes 0.
WHORL_PORTABLE void scaleChannel(int channel, int channels, float low, float high, float* shift, float* scale) {
  constexpr double kLargestScale = 1e38;
  const double range = static_cast<double>(high) - low;
  for (int index = channel; index < channels + kPanelWidth; index += channels) {
    shift[index] = range > 0 ? low : 0;
    scale[index] = range > 0 ? static_cast<float>(fmin(1 / range, kLargestScale)) : 0;
  }
}

// outputs = activation(convolution + bias). A row's outputs do not depend on the rows batched with it.
struct Conv {
  static constexpr const char* kCpuOnly = "convolutions";

  int rows;
  GridRows inputs;
  int channels;
  int kernel;
  int stride;
  int padding;
  std::optional<Activation> activation;
  const float* weights;  // [channel / 16][y][x][input channel][channel % 16]
  const float* bias;
  float* outputs;

  WHORL_PORTABLE int sideAfter(int side) const { return (side + 2 * padding - kernel) / stride + 1; }
  WHORL_PORTABLE GridShape outputShape() const {
    return {channels, sideAfter(inputs.shape.height), sideAfter(inputs.shape.width), padded(channels)};
  }
  // The weights of one channel.
  WHORL_PORTABLE int depth() const { return kernel * kernel * inputs.shape.channels; }
};

// Lays out a convolution's weights for the gradient by its inputs: [y][x][input / 16][channel][input % 16].
struct TransposeConv {
  static constexpr const char* kCpuOnly = "convolutions";

  int inputChannels;
  int channels;
  int kernel;
  const float* weights;
  float* transposed;

  WHORL_PORTABLE size_t size() const { return static_cast<size_t>(kernel) * kernel * padded(inputChannels) * channels; }
};

// Given the forward pass's inputs and outputs, adds to the parameters' gradients, and sets the inputs'.
struct ConvGradient {
  static constexpr const char* kCpuOnly = "convolutions";

  Conv conv;
  const float* outputGradients;
  float* weightGradient;
  float* biasGradient;
  float* inputGradients = nullptr;    // only of inputs that lie as outputs do
  const float* transposed = nullptr;  // needed for those
  const float* addend = nullptr;      // is added to them
};

// Ends a residual block: outputs = activation(inputs + branch).
struct AddResidual {
  static constexpr const char* kCpuOnly = "residual blocks";

  int rows;
  int width;
  Activation activation;
  const float* inputs;
  const float* branch;
  float* outputs;
};

}  // namespace whorl
