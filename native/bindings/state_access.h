#pragma once

#include "bindings/argument.h"
#include "nn/parameter_set.h"
#include "nn/training_state.h"

// A trainer's state by name. `layout` converts parameters to and from their dense form.
namespace whorl::bindings {

inline Napi::Value stateNamesOf(Napi::Env env, const TrainingState& trainingState) {
  auto names = Napi::Array::New(env);
  for (const TrainingState::Entry& entry : trainingState.entries()) names[names.Length()] = entry.name;
  return names;
}

inline const TrainingState::Entry& entryNamed(const TrainingState& trainingState, Napi::Value name) {
  std::vector<const char*> names;
  for (const TrainingState::Entry& entry : trainingState.entries()) names.push_back(entry.name.c_str());
  return trainingState.entries()[Argument(name, "name").oneOf(names)];
}

// As of the last commit, even while another thread works on the next.
inline Napi::Value readState(const TrainingState& trainingState, const ParameterSet& layout, Napi::Value name) {
  const TrainingState::Entry& source = entryNamed(trainingState, name);
  if (source.format == TrainingState::Format::float64)
    return toTypedArray(name.Env(), trainingState.read<double>(source));
  auto values = trainingState.read<float>(source);
  if (source.format == TrainingState::Format::parameters) values = layout.toDense(values);
  return toTypedArray(name.Env(), values);
}

inline void writeState(TrainingState& trainingState, const ParameterSet& layout, Napi::Value name, Napi::Value given) {
  const TrainingState::Entry& target = entryNamed(trainingState, name);
  const auto finite = [&]<class T>(T, size_t length) {
    const auto values = Argument(given, target.name.c_str()).array<const T>(length);
    requireFinite(values, target.name.c_str());
    return values;
  };
  if (target.format == TrainingState::Format::parameters) {
    trainingState.write(target, layout.fromDense(finite(float{}, layout.denseSize())).data());
  } else if (target.format == TrainingState::Format::float32) {
    trainingState.write(target, finite(float{}, target.committed.bytes() / sizeof(float)).data());
  } else {
    trainingState.write(target, finite(double{}, target.committed.bytes() / sizeof(double)).data());
  }
}

}  // namespace whorl::bindings
