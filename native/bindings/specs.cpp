#include "bindings/specs.h"

#include <cfloat>
#include <string_view>

#include "bindings/platform.h"

namespace whorl::bindings {
namespace {

// Besides the hidden ones: an encoder, a cell and the output layer.
constexpr int kMostLayers = limits::kHiddenLayers + 3;

// For a number that the rest of the spec has decided.
int expect(const Argument& number, int expected) { return number.integer(expected, expected); }

Activation readActivation(const Argument& layer) {
  return static_cast<Activation>(layer.field("activation").oneOf(kActivationNames));
}

std::optional<Activation> readOptionalActivation(const Argument& layer) {
  if (layer.field("activation").string() == "none") return {};
  return readActivation(layer);
}

bool hasNorm(const Argument& layer) {
  const Argument norm = layer.field("norm");
  if (!norm.absent()) norm.field("weight").string();
  return !norm.absent();
}

std::vector<Argument> optionalItems(const Argument& list, size_t most) {
  return list.absent() ? std::vector<Argument>() : list.items(0, most);
}

std::vector<GridSpec> readGrids(const Argument& list, int observationSize) {
  std::vector<GridSpec> grids;
  int end = 0;
  for (const Argument& item : optionalItems(list, limits::kGrids)) {
    GridSpec& grid = grids.emplace_back();
    grid.start = item.field("start").integer(end, observationSize - 1);
    const int room = observationSize - grid.start;
    grid.channels = item.field("channels").integer(1, room);
    grid.height = item.field("height").integer(1, room / grid.channels);
    grid.width = item.field("width").integer(1, room / grid.channels / grid.height);
    grid.channelsLast = item.field("channelsLast").boolean();
    const double low = item.field("low").number(-FLT_MAX, FLT_MAX);
    grid.low = static_cast<float>(low);
    grid.high = item.field("high").real(low, FLT_MAX);
    end = grid.start + grid.size();
  }
  return grids;
}

// A grid's, as it passes through its layers.
struct Shape {
  int channels, height, width;

  bool operator==(const Shape&) const = default;
};

void requireSize(int channels, int64_t height, int64_t width, int most) {
  const int64_t numbers = height * width * padded(channels);
  if (numbers > most) throw invalidArgument("conv", text("small enough for ", most, " numbers in a layer"), numbers);
}

ConvSpec readConv(const Argument& layer, Shape& shape) {
  constexpr const char* kKinds[] = {"conv"};
  layer.field("kind").oneOf(kKinds);
  const int padding = layer.field("padding").integer(0, limits::kConvKernel);
  const int largestKernel = std::min(limits::kConvKernel, std::min(shape.height, shape.width) + 2 * padding);
  const ConvSpec conv{.inputChannels = expect(layer.field("inputChannels"), shape.channels),
                      .channels = layer.field("channels").integer(1, limits::kLayerWidth),
                      .kernel = layer.field("kernel").integer(1, largestKernel),
                      .stride = layer.field("stride").integer(1, limits::kConvKernel),
                      .padding = padding,
                      .activation = readOptionalActivation(layer),
                      .norm = hasNorm(layer)};
  requireSize(shape.channels, shape.height + 2 * padding, shape.width + 2 * padding, limits::kConvInputs);
  shape = {conv.channels, conv.sideAfter(shape.height), conv.sideAfter(shape.width)};
  requireSize(shape.channels, shape.height, shape.width, limits::kConvOutputs);
  return conv;
}

GridLayerSpec readGridLayer(const Argument& layer, Shape& shape) {
  constexpr const char* kKinds[] = {"conv", "residual"};
  if (layer.field("kind").oneOf(kKinds) == 0) return readConv(layer, shape);
  ResidualSpec block{{}, readActivation(layer)};
  const Shape before = shape;
  const Argument layers = layer.field("layers");
  for (const Argument& item : layers.items(1, limits::kHiddenLayers)) block.layers.push_back(readConv(item, shape));
  if (shape != before) throw layers.refuse("convolutions that end in the shape that they begin with");
  return block;
}

GridEncoderSpec readEncoder(const Argument& layer, const ModelSpec& spec, int& width) {
  GridEncoderSpec encoder;
  int64_t outputs = spec.features();
  for (const Argument& stack : layer.field("stacks").items(spec.grids.size(), spec.grids.size())) {
    const GridSpec& grid = spec.grids[encoder.stacks.size()];
    Shape shape{grid.channels, grid.height, grid.width};
    auto& layers = encoder.stacks.emplace_back();
    for (const Argument& item : stack.items(0, limits::kGridLayers)) layers.push_back(readGridLayer(item, shape));
    outputs += shape.channels * shape.height * shape.width;
  }
  width = layer.field("outputs").integer(1, limits::kObservationSize);
  if (width != outputs) throw layer.field("outputs").refuse(text(outputs, ", which its stacks and features come to"));
  return encoder;
}

// `width` is that of the inputs, and becomes that of the outputs. `readsObservations` says that nothing comes before.
std::vector<LayerSpec> readLayers(std::span<const Argument> items, const ModelSpec& spec, bool readsObservations,
                                  int& width) {
  constexpr const char* kKinds[] = {"dense", "gru", "lstm", "grids"};
  std::vector<LayerSpec> layers;
  for (const Argument& layer : items) {
    const std::string_view kind = kKinds[layer.field("kind").oneOf(kKinds)];
    const bool encodes = readsObservations && layers.empty() && !spec.grids.empty();
    if (encodes != (kind == "grids")) {
      throw layer.field("kind").refuse("\"grids\" in just the layers that read an observation with grids");
    }
    const int inputs = expect(layer.field("inputs"), width);
    if (encodes) {
      layers.emplace_back(readEncoder(layer, spec, width));
      continue;
    }
    width = layer.field("outputs").integer(1, limits::kLayerWidth);
    if (kind == "dense") {
      layers.emplace_back(DenseSpec{inputs, width, readOptionalActivation(layer), hasNorm(layer)});
    } else {
      layers.emplace_back(RecurrentSpec{kind == "gru" ? Cell::gru : Cell::lstm, inputs, width});
    }
  }
  return layers;
}

// All but the output layer, which is only checked.
std::vector<LayerSpec> readNetwork(const Argument& list, const ModelSpec& spec, int width, int outputs) {
  const std::vector<Argument> items = list.items(spec.shared.empty() && !spec.grids.empty() ? 2 : 1, kMostLayers);
  auto layers = readLayers(std::span(items).first(items.size() - 1), spec, spec.shared.empty(), width);
  const auto isDense = [](const LayerSpec& layer) { return std::holds_alternative<DenseSpec>(layer); };
  if (std::count_if(layers.begin(), layers.end(), isDense) > limits::kHiddenLayers) {
    throw list.refuse(text("a list with at most ", limits::kHiddenLayers, " hidden dense layers"));
  }
  constexpr const char *kDense[] = {"dense"}, *kNone[] = {"none"};
  const Argument& last = items.back();
  last.field("kind").oneOf(kDense);
  last.field("activation").oneOf(kNone);
  expect(last.field("inputs"), width);
  expect(last.field("outputs"), outputs);
  if (!last.field("norm").absent()) throw last.field("norm").refuse("left out of an output layer");
  return layers;
}

// Returns how many outputs the actor has.
int readHead(const Argument& head, ModelSpec& spec) {
  constexpr const char* kKinds[] = {"categorical", "gaussian", "mixed"};
  const std::string_view kind = kKinds[head.field("kind").oneOf(kKinds)];
  int outputs = 0;
  if (kind != "gaussian") {
    for (const Argument& count : head.field("choices").items(1, limits::kPolicyOutputs)) {
      outputs += spec.choices.emplace_back(count.integer(1, limits::kPolicyOutputs - outputs));
    }
  }
  if (kind != "categorical") {
    spec.continuous = head.field("size").integer(1, limits::kPolicyOutputs - outputs);
    spec.normalizeActions = head.field("normalizeActions").boolean();
  }
  return outputs + spec.continuous;
}

}  // namespace

ModelSpec readModelSpec(Napi::Value value) {
  const Argument given(value, "spec");
  ModelSpec spec{.observationSize = given.field("inputs").integer(1, limits::kObservationSize), .hidden = {}};
  spec.grids = readGrids(given.field("grids"), spec.observationSize);
  if (const Argument ranges = given.field("ranges"); !ranges.absent()) {
    ranges.string();
    if (spec.grids.empty()) throw ranges.refuse("left out, since there are no grids");
    spec.tracksRanges = true;
  }
  if (const Argument normalizer = given.field("normalizer"); !normalizer.isNull()) {
    constexpr const char* kKinds[] = {"standard", "unitFree"};
    spec.normalizeObservations = normalizer.field("kind").oneOf(kKinds) ? Normalization::unitFree : Normalization::on;
    if (spec.features() == 0) throw normalizer.refuse("null, since every number lies in a grid");
  }
  const int outputs = readHead(given.field("head"), spec);
  int width = spec.observationSize;
  spec.shared = readLayers(optionalItems(given.field("shared"), kMostLayers), spec, true, width);
  spec.actor = readNetwork(given.field("actor"), spec, width, outputs);
  spec.critic = readNetwork(given.field("critic"), spec, width, 1);
  spec.fuseLastLayers();
  if (spec.hasModules() && !platform::kOnHost) {
    throw Error("INVALID_ARGUMENT", "The GPU has no kernels for grid observations, recurrent cells or layerNorm");
  }
  return spec;
}

}  // namespace whorl::bindings
