#pragma once

#include "nn/parameter_set.h"
#include "nn/training_state.h"

namespace whorl {

// Adam on a whole ParameterSet, with clipping by the gradient's norm and decoupled weight decay.
class Adam {
 public:
  Adam(Backend& backend, ParameterSet& parameters)
      : backend_(backend),
        parameters_(parameters),
        firstMoments_(backend, parameters.size()),
        secondMoments_(backend, parameters.size()),
        steps_(backend, 1) {
    parameters.allocateGradient();
  }

  // Makes the parameters and the moments part of the state.
  void trackIn(TrainingState& state) const {
    using enum TrainingState::Format;
    state.track("parameters", parameters, parameters_.values());
    state.track("adam.first", parameters, firstMoments_);
    state.track("adam.second", parameters, secondMoments_);
    state.track("adam.steps", float64, steps_);
  }

  // Both pointers are into the backend's memory. `progress` holds the gradient's norm.
  AdamStep nextStep(const AdamConfig& config, const float* learningRate, const Progress* progress) const {
    return {.count = static_cast<int>(parameters_.size()),
            .gradient = parameters_.gradient().address(),
            .progress = progress,
            .learningRate = learningRate,
            .config = config,
            .steps = steps_.address(),
            .firstMoments = firstMoments_.address(),
            .secondMoments = secondMoments_.address(),
            .parameters = parameters_.values().address()};
  }

  void step(const AdamConfig& config, const float* learningRate, const Progress* progress) {
    backend_.enqueue(nextStep(config, learningRate, progress));
  }

 private:
  Backend& backend_;
  ParameterSet& parameters_;
  Buffer<float> firstMoments_, secondMoments_;
  Buffer<double> steps_;
};

}  // namespace whorl
