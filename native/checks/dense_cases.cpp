#include <numeric>

#include "checks/reference_model.h"
#include "nn/dense.h"

namespace whorl::checks {
namespace {

enum class Timed { both, forward, gradient };

struct DenseShape {
  int rows;
  int inputs;  // zero for a normalisation alone, as of a grid's cells
  int outputs;
  std::optional<Activation> activation = {};
  bool normalized = false;
  Timed timed = Timed::both;
};

// A dense layer in float64, on unpadded arrays. Its loss is the outputs' dot product with given gradients.
struct DenseReference {
  enum Variable { inputs, weight, bias, normWeight, normBias, kVariables };

  DenseReference(const DenseShape& given, Inputs& random) : shape(given), width(given.outputs), depth(given.inputs) {
    const auto draw = [&](Variable variable, size_t count, float low, float high) {
      const auto values = random.uniform(count, low, high);
      variables[variable].assign(values.begin(), values.end());
    };
    const float spread = 2 / std::sqrt(std::max<float>(depth, 1));
    // Far from zero, a normalisation's variance is lost unless the mean is taken off first.
    depth ? draw(inputs, shape.rows * depth, -1, 1) : draw(inputs, shape.rows * width, 7, 9);
    draw(weight, width * depth, -spread, spread);
    draw(bias, depth ? width : 0, -0.5f, 0.5f);
    draw(normWeight, shape.normalized ? width : 0, 0.5f, 1.5f);
    draw(normBias, shape.normalized ? width : 0, -0.5f, 0.5f);
  }

  struct Row {
    Doubles standardized, beforeActivation, outputs;
    double scale = 1;
  };

  Row forward(size_t row) const {
    Row result;
    Doubles sums(width);
    for (size_t output = 0; output < width; ++output) {
      double sum = depth ? variables[bias][output] : variables[inputs][row * width + output];
      const double *weights = variables[weight].data() + output * depth, *from = variables[inputs].data() + row * depth;
      for (size_t input = 0; input < depth; ++input) sum += weights[input] * from[input];
      sums[output] = sum;
    }
    if (shape.normalized) {
      const double mean = std::accumulate(sums.begin(), sums.end(), 0.0) / width;
      double variance = 0;
      for (const double sum : sums) variance += (sum - mean) * (sum - mean) / width;
      result.scale = 1 / std::sqrt(variance + 1e-5);
      for (size_t output = 0; output < width; ++output) {
        const double standardized = result.standardized.emplace_back((sums[output] - mean) * result.scale);
        sums[output] = standardized * variables[normWeight][output] + variables[normBias][output];
      }
    }
    result.beforeActivation = sums;
    for (const double sum : sums) result.outputs.push_back(shape.activation ? activate(*shape.activation, sum) : sum);
    return result;
  }

  // Adds to `gradients`.
  void backward(size_t row, const Row& values, const float* byOutputs) {
    Doubles bySums(byOutputs, byOutputs + width);
    for (size_t output = 0; shape.activation && output < width; ++output)
      bySums[output] *= activationDerivative(*shape.activation, values.outputs[output]);
    double mean = 0, slope = 0;
    for (size_t output = 0; shape.normalized && output < width; ++output) {
      gradients[normBias][output] += bySums[output];
      gradients[normWeight][output] += bySums[output] * values.standardized[output];
      bySums[output] *= variables[normWeight][output];
      mean += bySums[output] / width;
      slope += bySums[output] * values.standardized[output] / width;
    }
    for (size_t output = 0; output < width; ++output) {
      double bySum = bySums[output];
      if (shape.normalized) bySum = (bySum - mean - slope * values.standardized[output]) * values.scale;
      (depth ? gradients[bias][output] : gradients[inputs][row * width + output]) += bySum;
      const double *weights = variables[weight].data() + output * depth, *from = variables[inputs].data() + row * depth;
      double *byWeights = gradients[weight].data() + output * depth, *byFrom = gradients[inputs].data() + row * depth;
      for (size_t input = 0; input < depth; ++input) {
        byWeights[input] += bySum * from[input];
        byFrom[input] += bySum * weights[input];
      }
    }
  }

  double derivativeAlong(int variable, const std::vector<float>& direction, const std::vector<float>& byOutputs) {
    constexpr double kNudge = 1e-6;
    const Doubles centre = variables[variable];
    double derivative = 0;
    for (const double distance : {kNudge, -kNudge}) {
      for (size_t index = 0; index < centre.size(); ++index)
        variables[variable][index] = centre[index] + distance * direction[index];
      for (int row = 0; row < shape.rows; ++row) {
        const Doubles outputs = forward(row).outputs;
        derivative += std::inner_product(outputs.begin(), outputs.end(), &byOutputs[row * width], 0.0) / (2 * distance);
      }
    }
    variables[variable] = centre;
    return derivative;
  }

  const DenseShape shape;
  const size_t width, depth;
  Doubles variables[kVariables], gradients[kVariables];
};

// A normalisation with no product before it.
class NormAlone final : public Module {
 public:
  NormAlone(ParameterSet& parameters, const DenseShape& shape)
      : parameters_(parameters),
        shape_(shape),
        weight_(parameters.addVector("weight", shape.outputs)),
        bias_(parameters.addVector("bias", shape.outputs)) {}

  int outputSize() const override { return shape_.outputs; }
  double multiplyAdds() const override { return 0; }
  void initialize(std::span<float>, Random&) const override {}
  size_t workspaceSize(const Batch&) const override { return 0; }
  void forward(const ModulePass& pass) const override { pass.backend.enqueue(norm(pass)); }

  void backward(const ModulePass& pass, float* outputGradients, float* inputGradients, float* gradient) const override {
    pass.backend.enqueue(
        LayerNormGradient{norm(pass), outputGradients, gradient + weight_, gradient + bias_, inputGradients});
  }

 private:
  LayerNorm norm(const ModulePass& pass) const {
    const float* values = parameters_.values().address();
    return {pass.batch.rows(), shape_.outputs, values + weight_, values + bias_,
            shape_.activation, pass.inputs,    pass.outputs};
  }

  const ParameterSet& parameters_;
  DenseShape shape_;
  int64_t weight_, bias_;
};

class DenseTrial : public Trial {
 public:
  DenseTrial(Backend& backend, const DenseShape& shape)
      : backend_(backend),
        shape_(shape),
        inputSize_(shape.inputs ? shape.inputs : shape.outputs),
        batch_{.sequences = shape.rows, .training = true},
        reference_(shape, random_),
        parameters_(backend),
        inputs_(backend, padRows(reference_.variables[DenseReference::inputs], inputSize_)),
        outputs_(poisoned(backend, static_cast<size_t>(shape.rows) * padded(shape.outputs))),
        outputGradients_(backend, outputs_.size()),
        inputGradients_(poisoned(backend, inputs_.size())) {
    const DenseSpec spec{
        .inputs = shape.inputs, .outputs = shape.outputs, .activation = shape.activation, .norm = shape.normalized};
    if (shape.inputs) module_ = std::make_unique<Dense>(parameters_, "layer", spec);
    if (!shape.inputs) module_ = std::make_unique<NormAlone>(parameters_, shape);
    workspace_ = poisoned(backend, module_->workspaceSize(batch_));
    std::vector<float> values;
    for (int variable = DenseReference::weight; variable < DenseReference::kVariables; ++variable)
      values.insert(values.end(), reference_.variables[variable].begin(), reference_.variables[variable].end());
    parameters_.values() = Buffer(backend, parameters_.fromDense(values));
    parameters_.allocateGradient();
    const double products = shape.timed == Timed::gradient ? 2 : 1;
    oneThread = true;
    flops = 2 * products * shape.rows * module_->multiplyAdds();
    if (!shape.inputs) bytes = 2 * products * static_cast<double>(outputs_.bytes());
  }

  void run() override {
    if (shape_.timed != Timed::gradient) module_->forward(pass(batch_));
    if (shape_.timed != Timed::forward) backward();
  }

  double check() override {
    auto byOutputs = random_.uniform(static_cast<size_t>(shape_.rows) * shape_.outputs, -1, 1);
    for (int variable = 0; variable < DenseReference::kVariables; ++variable)
      reference_.gradients[variable].assign(reference_.variables[variable].size(), 0);
    Doubles expected;
    for (size_t row = 0; row < static_cast<size_t>(shape_.rows); ++row) {
      const DenseReference::Row values = reference_.forward(row);
      expected.insert(expected.end(), values.outputs.begin(), values.outputs.end());
      float* const given = &byOutputs[row * shape_.outputs];
      // Rounding may put a sum on either side of ReLU's corner.
      for (int output = 0; output < shape_.outputs; ++output) {
        if (std::abs(values.beforeActivation[output]) < 1e-3) given[output] = 0;
      }
      if (shape_.timed != Timed::forward) reference_.backward(row, values, given);
    }

    Discrepancy discrepancy;
    module_->forward(pass(batch_));
    const auto outputs = outputs_.download();
    discrepancy.compare(unpadRows(outputs, shape_.outputs, discrepancy), expected, 1);
    module_->forward(pass({.sequences = 1}));
    module_->forward(pass({.sequences = divideUp(shape_.rows, 2)}, shape_.rows / 3));
    discrepancy.require(outputs_.download() == outputs);  // whatever the batch
    if (shape_.timed != Timed::forward) checkGradients(byOutputs, discrepancy);
    return discrepancy.worst();
  }

 private:
  static constexpr double kMostWorkToDifference = 5e5;

  ModulePass pass(const Batch& batch, size_t first = 0) const {
    return {backend_, batch, inputs_.address() + first * padded(inputSize_),
            outputs_.address() + first * padded(shape_.outputs), workspace_.address()};
  }

  void backward() {
    module_->backward(pass(batch_), outputGradients_.address(), inputGradients_.address(),
                      parameters_.gradient().address());
  }

  void checkGradients(const std::vector<float>& byOutputs, Discrepancy& discrepancy) {
    // Twice, which must double the parameters' gradient and not the inputs'.
    for (int turn = 0; turn < 2; ++turn) {
      outputGradients_.upload(padRows(byOutputs, shape_.outputs));
      module_->forward(pass(batch_));
      backward();
    }
    const auto laidOut = parameters_.gradient().download(), byParameters = parameters_.toDense(laidOut);
    discrepancy.require(parameters_.fromDense(byParameters) == laidOut);  // the padding is zero
    auto found = unpadRows(inputGradients_.download(), inputSize_, discrepancy);
    for (const float doubled : byParameters) found.push_back(doubled / 2);

    auto next = found.begin();
    for (int variable = 0; variable < DenseReference::kVariables; ++variable) {
      const Doubles gradient(next, next + reference_.gradients[variable].size());
      next += gradient.size();
      discrepancy.compare(gradient, reference_.gradients[variable], 1);
      if (gradient.empty() || flops + byOutputs.size() > kMostWorkToDifference) continue;
      const auto direction = random_.uniform(gradient.size(), -1, 1);
      discrepancy.compare(Doubles{std::inner_product(direction.begin(), direction.end(), gradient.begin(), 0.0)},
                          Doubles{reference_.derivativeAlong(variable, direction, byOutputs)},
                          std::sqrt(static_cast<double>(byOutputs.size() + gradient.size())));
    }
  }

  Inputs random_;
  Backend& backend_;
  DenseShape shape_;
  int inputSize_;
  Batch batch_;
  DenseReference reference_;
  ParameterSet parameters_;
  std::unique_ptr<Module> module_;
  Buffer<float> inputs_, outputs_, outputGradients_, inputGradients_, workspace_;
};

}  // namespace

void addDenseCases(std::vector<Case>& cases) {
  const auto add = [&](const DenseShape& shape) {
    const char* pass = shape.timed == Timed::gradient ? "gradient " : "";
    const std::string name =
        text(shape.inputs ? text("dense ", pass, shape.inputs, "-") : text("layer norm ", pass), shape.outputs,
             shape.inputs && shape.normalized ? " normalised" : "",
             shape.activation ? text(" ", kActivationNames[static_cast<int>(*shape.activation)]) : "", ", batch ",
             shape.rows);
    cases.push_back(
        makeCase<DenseTrial>(name, shape.timed == Timed::both ? Use::selfTest : Use::benchmark, 2e-5, shape));
  };
  constexpr Activation relu = Activation::relu, tanh = Activation::tanh;
  for (const DenseShape& shape : std::initializer_list<DenseShape>{{1, 1, 1},
                                                                   {1, 700, 150, tanh},
                                                                   {11, 37, 19, tanh, true},
                                                                   {23, 130, 70, relu},
                                                                   {5, 9, 600, relu, true},
                                                                   {203, 70, 113, {}, true},
                                                                   {64, 1024, 128, relu},
                                                                   {301, 530, 260, tanh},
                                                                   {1100, 5, 33, relu},
                                                                   {777, 100, 48},
                                                                   {3, 0, 1, {}, true},
                                                                   {45, 0, 16, relu, true},
                                                                   {1501, 0, 21, tanh, true},
                                                                   {18, 0, 1030, {}, true}})
    add(shape);
  for (const int rows : {1, 128}) add({rows, 1024, 128, relu, false, Timed::forward});
  add({128, 1024, 128, relu, false, Timed::gradient});
  for (const Timed timed : {Timed::forward, Timed::gradient}) {
    add({64, 3136, 512, relu, false, timed});
    add({4096, 0, 16, relu, true, timed});
  }
}

}  // namespace whorl::checks
