#include "nn/recurrent.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "checks/support.h"
#include "harness.h"

namespace whorl::tests {
namespace {

// One sequence through a newly initialised cell. The last output alone has a gradient.
struct Sequence {
  static constexpr int kInputs = 3, kSize = 40;

  Sequence(Cell cell, int steps)
      : module(parameters, "cell", {cell, kInputs, kSize}, 0),
        inputs(steps * padded(kInputs)),
        inputGradients(inputs.size()),
        outputs(steps * padded(kSize)),
        outputGradients(outputs.size()),
        state(module.stateSize()),
        batch{.steps = steps,
              .sequences = 1,
              .training = true,
              .stateSize = module.stateSize(),
              .state = state.data(),
              .nextState = state.data()},
        workspace(backend, module.workspaceSize(batch)),
        values(parameters.size()) {
    parameters.allocate();
    parameters.allocateGradient();
    Random random(1);
    module.initialize(values, random);
    std::fill_n(outputGradients.end() - padded(kSize), kSize, 1.f);
  }

  void run() {
    parameters.values().upload(values);
    const ModulePass pass{backend, batch, inputs.data(), outputs.data(), workspace.address()};
    module.forward(pass);
    module.prepareBackward(backend);
    module.backward(pass, outputGradients.data(), inputGradients.data(), parameters.gradient().address());
  }

  float largestOutput(int step) const {
    const auto row = outputs.begin() + step * padded(kSize);
    return std::abs(*std::max_element(row, row + kSize, [](float a, float b) { return std::abs(a) < std::abs(b); }));
  }

  cpu::CpuBackend backend{{&cpu::kernelsFor("")}};
  ParameterSet parameters{backend};
  Recurrent module;
  std::vector<float> inputs, inputGradients, outputs, outputGradients, state;
  Batch batch;
  Buffer<float> workspace;
  std::vector<float> values;
};

const bool registered = [] {
  for (const Cell cell : {Cell::gru, Cell::lstm}) {
    const std::string name = cell == Cell::gru ? "gru: " : "lstm: ";

    Register(name + "a new cell still holds an input 50 steps later, and its padding is zero", [cell] {
      Sequence sequence(cell, 51);
      sequence.inputs[0] = 1;
      sequence.run();
      EXPECT(sequence.largestOutput(50) > 0.01f * sequence.largestOutput(0));
      EXPECT(std::abs(sequence.inputGradients[0]) > 1e-3f);
      EXPECT(sequence.parameters.fromDense(sequence.parameters.toDense(sequence.values)) == sequence.values);
    });

    Register(name + "states and gradients decay to zero without becoming subnormal", [cell] {
      Sequence sequence(cell, 600);
      for (int row = 0; row < sequence.parameters.tensor("cell.bias").columns.size; ++row)
        sequence.values[sequence.parameters.tensor("cell.bias").at(0, row)] = 0;
      sequence.inputs[0] = 1;
      sequence.run();
      EXPECT(sequence.largestOutput(0) > 0 && sequence.largestOutput(599) == 0 && sequence.inputGradients[0] == 0);
      for (const auto* array : {&sequence.outputs, &sequence.inputGradients}) {
        for (const float value : *array) EXPECT(std::fpclassify(value) != FP_SUBNORMAL);
      }
    });

    Register(name + "a NaN is carried to the next start, and no further", [cell] {
      Sequence sequence(cell, 4);
      const uint8_t starts[] = {0, 0, 1, 0};
      sequence.batch.starts = starts;
      sequence.state.back() = NAN;
      sequence.run();
      EXPECT(std::isnan(sequence.outputs[padded(Sequence::kSize)]));
      for (const float value : sequence.state) EXPECT(value == 0);
    });

    Register(name + "an interrupt stops both passes", [cell] {
      Sequence sequence(cell, 3);
      sequence.inputs[0] = 1;
      sequence.inputGradients[0] = 7;
      sequence.backend.interrupt();
      sequence.run();
      EXPECT(sequence.largestOutput(0) == 0 && sequence.inputGradients[0] == 7);
    });
  }
  return true;
}();

bool someCaseFails(const cpu::Kernels& kernels) {
  std::vector<checks::Case> cases;
  checks::addRecurrentCases(cases);
  return std::any_of(cases.begin(), cases.end(), [&](const checks::Case& entry) {
    cpu::CpuBackend backend({&kernels});
    return entry.use == checks::Use::selfTest && !(entry.prepare(backend)->check() <= entry.tolerance);
  });
}

const Register faults("checks: the cases notice faulty kernels of a cell", [] {
  static const cpu::Kernels& sound = cpu::kernelsFor("");
  cpu::Kernels faulty = sound;
  faulty.cellBackward = [](const CellGradient& op, int firstStep, int endStep) {
    CellGradient uncut = op;
    uncut.forward.starts = nullptr;
    sound.cellBackward(uncut, firstStep, endStep);
  };
  EXPECT(someCaseFails(faulty));

  // Far within the tolerance, but acting would differ from training.
  faulty = sound;
  faulty.cellForward = [](const CellForward& op, int firstStep, int endStep) {
    sound.cellForward(op, firstStep, endStep);
    if (!op.training) op.outputs[0] = std::nextafter(op.outputs[0], 2.f);
  };
  EXPECT(someCaseFails(faulty));
});

}  // namespace
}  // namespace whorl::tests
