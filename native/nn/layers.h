#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "ops/mlp.h"
#include "ops/recurrent.h"

// The layers of src/policies/model-spec.ts, which explains them. The bindings have checked that their sizes agree.
namespace whorl {

struct DenseSpec {
  int inputs;
  int outputs;
  std::optional<Activation> activation;
  bool norm = false;
};

struct RecurrentSpec {
  Cell cell;
  int inputs;
  int outputs;
};

struct ConvSpec {
  int inputChannels;
  int channels;
  int kernel;
  int stride = 1;
  int padding = 0;
  std::optional<Activation> activation;
  bool norm = false;

  int sideAfter(int side) const { return (side + 2 * padding - kernel) / stride + 1; }
};

// Its layers end in the shape that they begin with.
struct ResidualSpec {
  std::vector<ConvSpec> layers;
  Activation activation;
};

using GridLayerSpec = std::variant<ConvSpec, ResidualSpec>;

struct GridEncoderSpec {
  std::vector<std::vector<GridLayerSpec>> stacks;  // one for each grid
};

using LayerSpec = std::variant<DenseSpec, RecurrentSpec, GridEncoderSpec>;

// A model's grids come in the order of their starts, and do not overlap.
struct GridSpec {
  int start;
  int channels;
  int height;
  int width;
  bool channelsLast = false;
  float low = 0;
  float high = 1;

  int size() const { return channels * height * width; }
};

}  // namespace whorl
