#include "nn/mlp.h"

#include <cmath>

#include "core/error.h"
#include "nn/orthogonal.h"

namespace whorl {

Mlp::Mlp(ParameterSet& parameters, const std::string& name, int inputs, std::span<const int32_t> hidden, int outputs,
         Activation activation, bool followsModule)
    : parameters_(parameters), first_(parameters.size()), layout_{} {
  // Returns the offsets of the weights and the bias.
  const auto addLayer = [&](Axis rows, Axis columns, int64_t paddedSize) {
    const int64_t weights = parameters.add(text(name, ".", layout_.depth, ".weight"), rows, columns, paddedSize);
    const int64_t bias = parameters.addVector(text(name, ".", layout_.depth, ".bias"), rows.size);
    if (parameters.size() > limits::kParameters) {
      throw invalidArgument("hidden", text("small enough for at most ", limits::kParameters, " parameters"),
                            text("at least ", parameters.size()));
    }
    return std::pair(static_cast<int>(weights - first_), static_cast<int>(bias - first_));
  };
  layout_.inputs = followsModule ? padded(inputs) : inputs;
  layout_.followsModule = followsModule;
  layout_.activation = activation;
  for (const int width : hidden) {
    const int panelRows = layout_.depth == 0 ? layout_.inputs : padded(inputs);
    const Axis inPanels{.size = width, .groupSize = kPanelWidth, .groupStride = int64_t{panelRows} * kPanelWidth};
    const auto [weights, bias] = addLayer(inPanels, {inputs, kPanelWidth}, int64_t{panelRows} * padded(width));
    layout_.hidden[layout_.depth++] = {inputs, width, panelRows, weights, bias};
    inputs = width;
  }
  const auto [weights, bias] = addLayer({outputs, padded(inputs)}, {inputs}, int64_t{outputs} * padded(inputs));
  layout_.output = {inputs, outputs, weights, bias};
  layout_.size = static_cast<int>(parameters.size() - first_);
}

void Mlp::initialize(std::span<float> values, double outputGain, Random& random) const {
  const auto fill = [&](const auto& layer, double gain) {
    fillOrthogonal(values, layer.outputs, layer.inputs, gain, random,
                   [&](int output, int input) { return first_ + layer.weight(output, input); });
  };
  for (int index = 0; index < layout_.depth; ++index) fill(layout_.hidden[index], std::sqrt(2.0));
  fill(layout_.output, outputGain);
}

}  // namespace whorl
