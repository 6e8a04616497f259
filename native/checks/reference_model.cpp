#include "checks/reference_model.h"

namespace whorl::checks {

double activate(Activation activation, double input) {
  switch (activation) {
    case Activation::tanh: return std::tanh(input);
    case Activation::relu: break;
  }
  return std::max(input, 0.0);
}

double activationDerivative(Activation activation, double output) {
  switch (activation) {
    case Activation::tanh: return 1 - output * output;
    case Activation::relu: break;
  }
  return output > 0;
}

ReferenceModel::ReferenceModel(ActorCritic& model, Inputs& inputs) : spec(model.spec()) {
  const auto addTensor = [&](size_t size, double spread) {
    const auto values = inputs.uniform(size, static_cast<float>(-spread), static_cast<float>(spread));
    parameters.insert(parameters.end(), values.begin(), values.end());
    tensorEnds.push_back(parameters.size());
    return parameters.size() - size;
  };
  for (const Part part : {actor, critic}) {
    std::vector<int32_t> widths = part == actor ? spec.hidden : spec.criticHidden.value_or(spec.hidden);
    widths.push_back(part == actor ? model.policy().head.inputs : spec.criticOutputs);
    size_t fanIn = spec.observationSize;
    for (const size_t width : widths) {
      layers_[part].push_back({fanIn, width, addTensor(width * fanIn, 2 / std::sqrt(fanIn)), addTensor(width, 0.5)});
      multiplyAdds[part] += static_cast<double>(width * fanIn);
      fanIn = width;
    }
    if (part == actor) logStdOffset = addTensor(spec.continuous, 0.5);
  }
  model.parameters().values().upload(
      model.parameters().fromDense(std::vector<float>(parameters.begin(), parameters.end())));

  if (!model.normalizer()) return;
  Doubles moments{100};
  for (const float mean : inputs.uniform(spec.observationSize, -1, 1)) means_.push_back(mean);
  for (const float variance : inputs.uniform(spec.observationSize, 0.5, 2)) variances_.push_back(variance);
  variances_[0] = 0.01;  // so that some inputs are clipped
  moments.insert(moments.end(), means_.begin(), means_.end());
  moments.insert(moments.end(), variances_.begin(), variances_.end());
  model.normalizer()->moments().upload(moments);
  model.normalizer()->refresh();
}

std::vector<Doubles> ReferenceModel::forward(Part part, const float* observation) const {
  std::vector<Doubles> values{Doubles(observation, observation + spec.observationSize)};
  for (size_t index = 0; index < means_.size(); ++index) {
    values[0][index] =
        std::clamp((values[0][index] - means_[index]) / std::sqrt(variances_[index] + 1e-8), -10.0, 10.0);
  }
  for (const Layer& layer : layers_[part]) {
    const double* below = values.back().data();
    Doubles outputs(layer.outputs);
    for (size_t output = 0; output < layer.outputs; ++output) {
      const double* weights = &parameters[layer.weights + output * layer.inputs];
      double sum = parameters[layer.bias + output];
      for (size_t input = 0; input < layer.inputs; ++input) sum += weights[input] * below[input];
      if (&layer != &layers_[part].back()) sum = activate(spec.activation, sum);
      outputs[output] = sum;
    }
    values.push_back(outputs);
  }
  return values;
}

Doubles ReferenceModel::backward(Part part, const std::vector<Doubles>& layers, Doubles byOutputs,
                                 Doubles& gradient) const {
  for (size_t index = layers_[part].size(); index-- > 0;) {
    const Layer& layer = layers_[part][index];
    const Doubles& below = layers[index];
    Doubles byInputs(layer.inputs);
    for (size_t output = 0; output < layer.outputs; ++output) {
      gradient[layer.bias + output] += byOutputs[output];
      for (size_t input = 0; input < layer.inputs; ++input) {
        const size_t weight = layer.weights + output * layer.inputs + input;
        gradient[weight] += byOutputs[output] * below[input];
        byInputs[input] += byOutputs[output] * parameters[weight];
      }
    }
    for (size_t input = 0; index > 0 && input < layer.inputs; ++input) {
      byInputs[input] *= activationDerivative(spec.activation, below[input]);
    }
    byOutputs = byInputs;
  }
  return byOutputs;
}

ReferenceModel::Likelihood ReferenceModel::likelihood(const Doubles& policy, const Doubles& logStd, const float* action,
                                                      const uint8_t* mask) const {
  Likelihood result;
  int begin = 0;
  for (const int count : spec.choices) {
    const auto weight = [&](int choice) {
      return !mask || mask[begin + choice] ? std::exp(policy[begin + choice]) : 0;
    };
    double total = 0;
    for (int choice = 0; choice < count; ++choice) total += weight(choice);
    for (int choice = 0; choice < count; ++choice) {
      if (weight(choice) > 0) result.entropy -= weight(choice) / total * std::log(weight(choice) / total);
    }
    const float taken = *action++;
    result.logProb +=
        taken >= 0 && taken < static_cast<float>(count) ? std::log(weight(static_cast<int>(taken)) / total) : NAN;
    begin += count;
  }
  for (int dimension = 0; dimension < spec.continuous; ++dimension) {
    const double variance = std::exp(2 * logStd[dimension]), distance = action[dimension] - policy[begin + dimension];
    result.logProb -= distance * distance / (2 * variance) + std::log(2 * kPi * variance) / 2;
    result.entropy += (1 + std::log(2 * kPi * variance)) / 2;
  }
  return result;
}

std::vector<uint8_t> ReferenceModel::masks(Inputs& inputs, int rows) const {
  std::vector<uint8_t> result;
  for (int row = 0; row < rows; ++row) {
    for (const int count : spec.choices) {
      auto allowed = inputs.flags(count, 0.6f);
      allowed[inputs.below(count)] = 1;
      result.insert(result.end(), allowed.begin(), allowed.end());
    }
  }
  return result;
}

ModelSpec tooWideForSharedMemory() { return {.observationSize = 6, .hidden = {900, 5}, .choices = {3}}; }

ModelSpec smallestModel() { return {.observationSize = 1, .hidden = {}, .continuous = 1}; }

std::vector<ModelSpec> awkwardModels() {
  return {
      {.observationSize = 1, .hidden = {1}, .choices = {2}},
      {.observationSize = 4, .hidden = {64, 64}, .choices = {2}},
      {.observationSize = 5, .hidden = {}, .continuous = 3},
      {.observationSize = 19, .hidden = {33, 7, 50}, .choices = {3, 1, 17}, .normalizeObservations = Normalization::on},
      {.observationSize = 3, .hidden = {130, 100}, .activation = Activation::relu, .continuous = 1},
      {.observationSize = 37,
       .hidden = {17, 24},
       .activation = Activation::relu,
       .continuous = 18,
       .normalizeObservations = Normalization::on},
      {.observationSize = 6, .hidden = {20}, .choices = {3, 15}, .continuous = 3},
  };
}

std::string describe(const ModelSpec& spec) {
  std::string name = text(spec.observationSize);
  for (const int width : spec.hidden) name += text("-", width);
  if (spec.criticHidden) name += text(" and ", spec.observationSize);
  for (const int width : spec.criticHidden.value_or(std::vector<int32_t>())) name += text("-", width);
  name += text(" ", kActivationNames[static_cast<int>(spec.activation)], ", ");
  for (const int32_t& count : spec.choices) name += text(&count == spec.choices.data() ? "" : "x", count);
  if (!spec.choices.empty()) name += spec.continuous ? " choices and " : " choices";
  return spec.continuous ? text(name, spec.continuous, " continuous") : name;
}

}  // namespace whorl::checks
