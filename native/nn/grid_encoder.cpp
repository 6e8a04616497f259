#include "nn/grid_encoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "nn/orthogonal.h"

namespace whorl {
namespace {

// Where a convolution's weights lie, given PyTorch's [channel][input channel][y][x].
Tensor weightLayout(const ConvSpec& spec, int64_t offset) {
  const int taps = spec.kernel * spec.kernel, depth = taps * spec.inputChannels;
  return {"",
          offset,
          {.size = spec.channels, .groupSize = kPanelWidth, .groupStride = int64_t{depth} * kPanelWidth},
          {.size = depth, .stride = spec.inputChannels * kPanelWidth, .groupSize = taps, .groupStride = kPanelWidth}};
}

GridShape paddedShape(int channels, int height, int width) { return {channels, height, width, padded(channels)}; }

}  // namespace

GridEncoder::GridEncoder(ParameterSet& parameters, const std::string& name, const GridEncoderSpec& spec,
                         int observationSize, std::span<const GridSpec> grids, const GridScaling& gridScaling,
                         InputScaling featureScaling)
    : parameters_(parameters),
      gridScaling_(gridScaling),
      featureScaling_(featureScaling),
      features_(featureCount(observationSize, grids)) {
  for (size_t index = 0; index < grids.size(); ++index) {
    const GridSpec& grid = grids[index];
    Stack stack{paddedShape(grid.channels, grid.height, grid.width), outputs_};
    const std::string stackName = text(name, ".", index);
    int blocks = 0;
    for (const GridLayerSpec& layer : spec.stacks[index]) blocks += std::holds_alternative<ResidualSpec>(layer);
    for (const GridLayerSpec& layer : spec.stacks[index]) {
      if (const auto* conv = std::get_if<ConvSpec>(&layer)) addConv(stack, stackName, *conv, -1);
      if (const auto* block = std::get_if<ResidualSpec>(&layer)) addResidual(stack, stackName, *block, blocks);
    }
    outputs_ += stack.shape.cells() * stack.shape.channels;
    stacks_.push_back(std::move(stack));
  }
  inPlace_ = stacks_.size() == 1 && features_ == 0 && !stacks_[0].steps.empty() && stacks_[0].shape.size() == outputs_;
  if (inPlace_) kept_ -= outputs_;
  outputs_ += features_;
}

void GridEncoder::addConv(Stack& stack, const std::string& name, const ConvSpec& spec, int skip) {
  const GridShape shape =
      paddedShape(spec.channels, spec.sideAfter(stack.shape.height), spec.sideAfter(stack.shape.width));
  const Tensor layout = weightLayout(spec, 0);
  const std::string prefix = text(name, ".", stack.steps.size());
  multiplyAdds_ += 1.0 * shape.size() * layout.columns.size;
  addStep(stack, {.kind = Step::Kind::conv,
                  .shape = shape,
                  .activation = spec.norm ? std::nullopt : spec.activation,
                  .conv = spec,
                  .weights = parameters_.add(prefix + ".weight", layout.rows, layout.columns,
                                             int64_t{layout.columns.size} * shape.cellStride),
                  .bias = parameters_.addVector(prefix + ".bias", spec.channels),
                  .gain = std::sqrt(2.0),
                  .skip = skip});
  if (!spec.norm) return;
  addStep(stack, {.kind = Step::Kind::norm,
                  .shape = shape,
                  .activation = spec.activation,
                  .weights = parameters_.addVector(prefix + ".norm.weight", spec.channels),
                  .bias = parameters_.addVector(prefix + ".norm.bias", spec.channels),
                  .skip = skip});
}

void GridEncoder::addResidual(Stack& stack, const std::string& name, const ResidualSpec& spec, int blocks) {
  if (stack.steps.empty()) addStep(stack, {.kind = Step::Kind::gather, .shape = stack.shape});
  const int skip = static_cast<int>(stack.steps.size()) - 1;
  for (const ConvSpec& layer : spec.layers) addConv(stack, name, layer, skip);
  // Between them the branches then add a fixed share to the variance, however many there are.
  stack.steps.back().gain = 0.5 / std::sqrt(blocks);
  addStep(stack, {.kind = Step::Kind::residual, .shape = stack.shape, .activation = spec.activation, .skip = skip});
  slots_ = 3;
}

void GridEncoder::addStep(Stack& stack, Step step) {
  const int before = stack.steps.empty() ? -1 : stack.steps.back().slot;
  const int skipped = step.skip < 0 ? -1 : stack.steps[step.skip].slot;
  while (step.slot == before || step.slot == skipped) ++step.slot;
  step.kept = kept_;
  kept_ += step.shape.size();
  largest_ = std::max<size_t>(largest_, step.shape.size());
  stack.shape = step.shape;
  stack.steps.push_back(std::move(step));
}

void GridEncoder::initialize(std::span<float> values, Random& random) const {
  for (const Stack& stack : stacks_) {
    for (const Step& step : stack.steps) {
      if (step.kind == Step::Kind::norm)
        std::fill_n(&values[step.weights], step.shape.channels, static_cast<float>(step.gain));
      if (step.kind != Step::Kind::conv) continue;
      const Tensor layout = weightLayout(step.conv, step.weights);
      fillOrthogonal(values, layout.rows.size, layout.columns.size, step.gain, random,
                     [&](int row, int column) { return layout.at(row, column); });
    }
  }
}

// In training the arrays that take turns come last, and hold gradients.
size_t GridEncoder::workspaceSize(const Batch& batch) const {
  return batch.rows() * ((batch.training ? kept_ : 0) + slots_ * largest_);
}

GridRows GridEncoder::gridOf(const Batch& batch, size_t stack) const {
  GridRows grids = batch.observations->grid(stack, batch.order ? 0 : batch.first);
  grids.source.order = batch.order;
  grids.scaling = gridScaling_.of(stack);
  return grids;
}

float* GridEncoder::outputsOf(const ModulePass& pass, const Stack& stack, int step) const {
  const Step& own = stack.steps[step];
  if (inPlace_ && &own == &stack.steps.back()) return pass.outputs;
  return pass.workspace + pass.batch.rows() * (pass.batch.training ? own.kept : own.slot * largest_);
}

Conv GridEncoder::convOf(const ModulePass& pass, size_t index, int step) const {
  const Stack& stack = stacks_[index];
  const Step& own = stack.steps[step];
  const float* const values = parameters_.values().address();
  return {.rows = pass.batch.rows(),
          .inputs = step == 0 ? gridOf(pass.batch, index)
                              : contiguous(stack.steps[step - 1].shape, outputsOf(pass, stack, step - 1)),
          .channels = own.conv.channels,
          .kernel = own.conv.kernel,
          .stride = own.conv.stride,
          .padding = own.conv.padding,
          .activation = own.activation,
          .weights = values + own.weights,
          .bias = values + own.bias,
          .outputs = outputsOf(pass, stack, step)};
}

LayerNorm GridEncoder::normOf(const ModulePass& pass, const Stack& stack, int step) const {
  const Step& own = stack.steps[step];
  const float* const values = parameters_.values().address();
  return {.rows = pass.batch.rows() * own.shape.cells(),
          .width = own.shape.channels,
          .weight = values + own.weights,
          .bias = values + own.bias,
          .activation = own.activation,
          .inputs = outputsOf(pass, stack, step - 1),
          .outputs = outputsOf(pass, stack, step)};
}

void GridEncoder::forward(const ModulePass& pass) const {
  for (size_t index = 0; index < stacks_.size(); ++index) forwardStack(pass, index);
  // The features go as one cell's channels, whose padding is the outputs'.
  const Batch& batch = pass.batch;
  const int first = outputs_ - features_, width = padded(outputs_);
  if (first == width) return;
  const size_t stride = features_;
  const float* const features = batch.observations->features().address() + (batch.order ? 0 : batch.first * stride);
  pass.backend.enqueue(GatherGrid{
      .rows = batch.rows(),
      .grids = {{features_, 1, 1, features_},
                {.floats = features, .stride = stride, .order = batch.order},
                {featureScaling_.shift, featureScaling_.scale, featureScaling_.shift ? kNormalizedLimit : INFINITY}},
      .outputs = pass.outputs + first,
      .rowStride = static_cast<size_t>(width),
      .cellStride = width - first});
}

void GridEncoder::forwardStack(const ModulePass& pass, size_t index) const {
  const Stack& stack = stacks_[index];
  const int rows = pass.batch.rows(), steps = static_cast<int>(stack.steps.size());
  for (int step = 0; step < steps; ++step) {
    const Step& own = stack.steps[step];
    float* const outputs = outputsOf(pass, stack, step);
    const int size = own.shape.size();
    switch (own.kind) {
      case Step::Kind::gather:
        pass.backend.enqueue(
            GatherGrid{rows, gridOf(pass.batch, index), outputs, static_cast<size_t>(size), own.shape.cellStride});
        break;
      case Step::Kind::conv: pass.backend.enqueue(convOf(pass, index, step)); break;
      case Step::Kind::norm: pass.backend.enqueue(normOf(pass, stack, step)); break;
      case Step::Kind::residual:
        pass.backend.enqueue(AddResidual{rows, size, *own.activation, outputsOf(pass, stack, own.skip),
                                         outputsOf(pass, stack, step - 1), outputs});
        break;
    }
  }
  if (inPlace_) return;
  pass.backend.enqueue(GatherGrid{
      .rows = rows,
      .grids = steps == 0 ? gridOf(pass.batch, index) : contiguous(stack.shape, outputsOf(pass, stack, steps - 1)),
      .outputs = pass.outputs + stack.firstOutput,
      .rowStride = static_cast<size_t>(padded(outputs_)),
      .cellStride = stack.shape.channels});
}

void GridEncoder::prepareBackward(Backend& backend) {
  for (Stack& stack : stacks_) {
    for (size_t index = 1; index < stack.steps.size(); ++index) {
      Step& step = stack.steps[index];
      if (step.kind != Step::Kind::conv || stack.steps[index - 1].kind == Step::Kind::gather) continue;
      TransposeConv op{.inputChannels = step.conv.inputChannels,
                       .channels = step.conv.channels,
                       .kernel = step.conv.kernel,
                       .weights = parameters_.values().address() + step.weights,
                       .transposed = nullptr};
      if (step.transposed.size() == 0) step.transposed = Buffer<float>(backend, op.size());
      op.transposed = step.transposed.address();
      backend.enqueue(op);
    }
  }
}

void GridEncoder::backward(const ModulePass& pass, float* outputGradients, float*, float* gradient) const {
  for (size_t index = 0; index < stacks_.size(); ++index) {
    if (!stacks_[index].steps.empty()) backwardStack(pass, index, outputGradients, gradient);
  }
}

void GridEncoder::backwardStack(const ModulePass& pass, size_t index, float* outputGradients, float* gradient) const {
  const Stack& stack = stacks_[index];
  const int rows = pass.batch.rows();
  float* current = outputGradients;  // by the outputs of the step at hand
  float* skipped = nullptr;          // by the sum that ends the residual block which the step is in
  const auto spare = [&] {
    float* array = pass.workspace + rows * kept_;
    while (array == current || array == skipped) array += rows * largest_;
    return array;
  };
  if (!inPlace_) {
    const GridShape& shape = stack.shape;
    current = spare();
    pass.backend.enqueue(GatherGrid{
        .rows = rows,
        .grids = {{shape.channels, shape.height, shape.width, shape.channels},
                  {.floats = outputGradients + stack.firstOutput, .stride = static_cast<size_t>(padded(outputs_))}},
        .outputs = current,
        .rowStride = static_cast<size_t>(shape.size()),
        .cellStride = shape.cellStride});
  }
  for (int step = static_cast<int>(stack.steps.size()) - 1; step >= 0; --step) {
    const Step& own = stack.steps[step];
    switch (own.kind) {
      case Step::Kind::gather: break;
      case Step::Kind::conv: {
        // The observations need no gradient.
        float* const target = own.transposed.size() > 0 ? spare() : nullptr;
        const float* const addend = own.skip == step - 1 ? std::exchange(skipped, nullptr) : nullptr;
        pass.backend.enqueue(ConvGradient{.conv = convOf(pass, index, step),
                                          .outputGradients = std::exchange(current, target),
                                          .weightGradient = gradient + own.weights,
                                          .biasGradient = gradient + own.bias,
                                          .inputGradients = target,
                                          .transposed = own.transposed.address(),
                                          .addend = addend});
        break;
      }
      case Step::Kind::norm: {
        float* const target = current == skipped ? spare() : current;
        pass.backend.enqueue(LayerNormGradient{.norm = normOf(pass, stack, step),
                                               .outputGradients = std::exchange(current, target),
                                               .weightGradient = gradient + own.weights,
                                               .biasGradient = gradient + own.bias,
                                               .inputGradients = target});
        break;
      }
      case Step::Kind::residual:
        skipped = current;
        pass.backend.enqueue(ActivationGradient{*own.activation, rows, own.shape.size(), outputsOf(pass, stack, step),
                                                current, current});
        break;
    }
  }
}

}  // namespace whorl
