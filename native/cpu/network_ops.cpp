#include "core/sampling.h"
#include "cpu/cpu_backend.h"
#include "envs/builtin.h"

namespace whorl::cpu {
namespace {

double multiplyAdds(const Network& network, double rows) { return rows * (network.end - network.begin); }

// Neighbouring groups share cache lines in every array. So a group works on copies of its states, and
// stores its transitions many steps at a time.
template <class Env>
void simulateGroup(const Simulate& op, int first, int count, const Kernels& kernels, const Activations& memory,
                   const Backend& backend) {
  constexpr int kSize = Env::observationSize, kHeldTransitions = 2 * kChunkRows;
  const RolloutView rollout = op.rollout;
  const Exploration& exploration = op.exploration;
  EnvState states[kChunkRows];
  float noise[kChunkRows], observations[kChunkRows * kSize];
  Transition<Env> held[kHeldTransitions];
  std::copy_n(op.states + first, count, states);
  if (exploration.noise) std::copy_n(exploration.noise + first, count, noise);
  for (int row = 0; row < count; ++row) Env::observe(states[row].physics, observations + row * kSize);
  std::copy_n(observations, count * kSize, rollout.observations + first * kSize);

  for (int begin = 0; begin < rollout.steps; begin += kHeldTransitions / count) {
    const int end = std::min(begin + kHeldTransitions / count, rollout.steps);
    for (int step = begin; step < end; ++step) {
      if (backend.interrupted()) return;
      Transition<Env>* const transitions = held + (step - begin) * count;
      kernels.forward(op.model.actor, op.model.parameters, {observations, nullptr, count, op.model.scaling}, memory);
      const uint64_t stepKey = exploration.keyAt(step);
      for (int row = 0; row < count; ++row) {
        const ActionDraw draw{
            .random = Random(childKey(stepKey, first + row)),
            .deterministic = exploration.deterministic,
            .mask = nullptr,
            .correlation = exploration.correlation,
            .noise = exploration.noise ? noise + row : nullptr,
        };
        transitions[row].logProb =
            drawAction(op.model, {memory.outputs + row, kChunkRows}, draw, &transitions[row].action);
      }
      for (int row = 0; row < count; ++row) {
        transitions[row].play(states[row], op.resetKey, first + row);
        for (int index = 0; index < kSize; ++index) observations[row * kSize + index] = transitions[row].next[index];
      }
    }
    const Transition<Env>* transition = held;
    for (int step = begin; step < end; ++step) {
      for (int row = 0; row < count; ++row)
        (transition++)->store(rollout, static_cast<size_t>(step) * rollout.envs + first + row);
    }
  }

  std::copy_n(states, count, op.states + first);
  if (exploration.noise) std::copy_n(noise, count, exploration.noise + first);
}

}  // namespace

void CpuBackend::enqueue(const Forward& op) {
  const int outputs = op.network.head.outputs;
  const int chunks = divideUp(op.rows, kChunkRows);
  const int tasks = taskCount(chunks, multiplyAdds(op.network, op.rows));
  reserveActivations(op.network, Pass::forward, tasks);
  forEachPart(chunks, tasks, [&](int firstChunk, int endChunk, int lane) {
    const Activations memory = activations(op.network, lane);
    const int end = std::min(endChunk * kChunkRows, op.rows);
    for (int next = firstChunk * kChunkRows; next < end && !interrupted();) {
      int32_t rows[kChunkRows];
      int count = 0;
      for (; next < end && count < kChunkRows; ++next) {
        if (!op.only || op.only[next]) rows[count++] = next;
      }
      if (count == 0) break;
      kernels_.forward(op.network, op.parameters, {op.inputs, rows, count, op.scaling}, memory);
      for (int row = 0; row < count; ++row) {
        float* target = op.outputs + static_cast<size_t>(rows[row]) * outputs;
        for (int output = 0; output < outputs; ++output) target[output] = memory.outputs[output * kChunkRows + row];
      }
    }
  });
}

void CpuBackend::enqueue(const Act& op) {
  const Network& actor = op.model.actor;
  const Exploration& exploration = op.exploration;
  const size_t dimensions = op.model.actions.dimensions;
  const uint64_t stepKey = exploration.keyAt(op.step);
  const int chunks = divideUp(op.rows, kChunkRows);
  const int tasks = taskCount(chunks, multiplyAdds(actor, op.rows));
  reserveActivations(actor, Pass::forward, tasks);
  forEachPart(chunks, tasks, [&](int firstChunk, int endChunk, int lane) {
    const Activations memory = activations(actor, lane);
    for (int chunk = firstChunk; chunk < endChunk; ++chunk) {
      const size_t first = chunk * kChunkRows;
      const int count = std::min(kChunkRows, op.rows - chunk * kChunkRows);
      const Chunk inputs{op.observations + first * actor.inputs, nullptr, count, op.model.scaling};
      kernels_.forward(actor, op.model.parameters, inputs, memory);
      for (int index = 0; index < count; ++index) {
        const size_t row = first + index;
        const ActionDraw draw{
            .random = Random(childKey(stepKey, row)),
            .deterministic = exploration.deterministic,
            .mask = op.masks ? op.masks + row * actor.head.outputs : nullptr,
            .correlation = exploration.correlation,
            .noise = exploration.noise ? exploration.noise + row * dimensions : nullptr,
        };
        op.logProbs[row] =
            drawAction(op.model, {memory.outputs + index, kChunkRows}, draw, op.actions + row * dimensions);
      }
    }
  });
}

// Environments never interact, so each task takes a group of them through all the steps alone.
void CpuBackend::enqueue(const Simulate& op) {
  const int envs = op.rollout.envs;
  const int threads =
      std::min(taskCount(envs, multiplyAdds(op.model.actor, 1.0 * envs * op.rollout.steps)), pool_.threads());
  const int groups = std::min(roundUp(divideUp(envs, kChunkRows), threads), envs);
  reserveActivations(op.model.actor, Pass::forward, groups);
  visitEnv(op.kind, [&]<class Env>(Env) {
    forEachPart(envs, groups, [&](int first, int end, int lane) {
      simulateGroup<Env>(op, first, end - first, kernels_, activations(op.model.actor, lane), *this);
    });
  });
}

}  // namespace whorl::cpu
