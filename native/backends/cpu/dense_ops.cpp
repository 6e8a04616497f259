#include "backends/cpu/cpu_backend.h"

// These take one thread, since a network's threads each have rows of their own.
namespace whorl::cpu {

void CpuBackend::enqueue(const DenseForward& op) { kernels_.denseForward(op); }

void CpuBackend::enqueue(const DenseGradient& op) {
  const size_t rows = std::max(kDenseRows, padded(op.layer.outputs));
  kernels_.denseGradient(op, reserve(laneMemory_[0], rows * kDenseStrip));
}

void CpuBackend::enqueue(const ActivationGradient& op) { kernels_.activationGradient(op); }

void CpuBackend::enqueue(const LayerNorm& op) { kernels_.layerNorm(op); }

void CpuBackend::enqueue(const LayerNormGradient& op) { kernels_.layerNormGradient(op); }

}  // namespace whorl::cpu
