#include "backends/cpu/cpu_backend.h"

namespace whorl::cpu {

void CpuBackend::enqueue(const CellForward& op) {
  if (op.sequences == 0) return;
  for (int step = 0; step < op.steps && !interrupted(); step += op.blockSteps())
    kernels_.cellForward(op, step, std::min(step + op.blockSteps(), op.steps));
}

void CpuBackend::enqueue(const TransposeWeights& op) {
  constexpr double kElementWork = 8;
  forEachRow(op.inputs / kPanelWidth, kElementWork * kPanelWidth * op.outputs,
             [&](int first, int end) { kernels_.transposePanels(op, first * kPanelWidth, end * kPanelWidth); });
}

void CpuBackend::enqueue(const CellGradient& op) {
  if (op.forward.sequences == 0) return;
  const int blockSteps = op.forward.blockSteps();
  for (int end = op.forward.steps; end > 0 && !interrupted(); end -= blockSteps)
    kernels_.cellBackward(op, std::max(end - blockSteps, 0), end);
}

}  // namespace whorl::cpu
