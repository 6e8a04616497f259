#pragma once

#include "bindings/argument.h"
#include "nn/actor_critic.h"
#include "rl/envs/builtin.h"

// Descriptions that more than one entry point reads.
namespace whorl::bindings {

inline Normalization readNormalization(const Argument& kind) {
  constexpr const char* kNames[] = {"off", "on", "unitFree"};
  return static_cast<Normalization>(kind.oneOf(kNames));
}

// From the ModelSpec of src/policies/model-spec.ts. The names of its tensors are not read.
ModelSpec readModelSpec(Napi::Value value);

inline EnvKind readEnvKind(const Argument& id) { return static_cast<EnvKind>(id.oneOf(kEnvIds)); }

inline EnvKind readEnvKind(const Argument& id, const ModelSpec& spec) {
  const EnvKind kind = readEnvKind(id);
  const EnvShape shape = shapeOf(kind);
  const bool actionsFit = shape.choices ? spec.choices == std::vector<int32_t>{shape.choices} && spec.continuous == 0
                                        : spec.choices.empty() && spec.continuous == 1;
  if (!actionsFit || spec.observationSize != shape.observationSize || !spec.grids.empty())
    throw id.refuse("an environment with the model's spaces");
  return kind;
}

// An array that only a recurrent model takes, and needs.
template <class T>
std::span<T> readIfRecurrent(const Argument& array, const ActorCritic& model, size_t length) {
  return model.stateSize() > 0 ? array.array<T>(length) : std::span<T>();
}

inline float readLogStd(Napi::Value value) { return Argument(value, "initialLogStd").real(-20, 20); }

}  // namespace whorl::bindings
