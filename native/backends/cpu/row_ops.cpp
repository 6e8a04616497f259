#include "backends/cpu/cpu_backend.h"

namespace whorl::cpu {
namespace {

// What an element costs in multiply-adds, when memory sets the pace.
constexpr double kElementWork = 16;

}  // namespace

void CpuBackend::enqueue(const RmsNorm& op) {
  forEachRow(op.rows, kElementWork * op.shape.width(), [&](int first, int end) { kernels_.rmsNorm(op, first, end); });
}

void CpuBackend::enqueue(const RmsNormGradient& op) {
  forEachRow(op.norm.rows, kElementWork * op.norm.shape.width(),
             [&](int first, int end) { kernels_.rmsNormGradient(op, first, end); });
}

void CpuBackend::enqueue(const Rope& op) {
  forEachRow(op.rows, kElementWork * op.heads.width(), [&](int first, int end) { kernels_.rope(op, first, end); });
}

void CpuBackend::enqueue(const Glu& op) {
  forEachRow(op.rows, 2 * kElementWork * op.width, [&](int first, int end) { kernels_.glu(op, first, end); });
}

void CpuBackend::enqueue(const GluGradient& op) {
  forEachRow(op.forward.rows, 2 * kElementWork * op.forward.width,
             [&](int first, int end) { kernels_.gluGradient(op.forward, first, end); });
}

void CpuBackend::enqueue(const ScaleRows& op) {
  const size_t width = op.width;
  forEachRow(op.rows, kElementWork * op.width, [&](int first, int end) {
    float *const start = op.values + first * width, *const stop = op.values + end * width;
    std::transform(start, stop, start, [factor = op.factor](float value) { return value * factor; });
  });
}

void CpuBackend::enqueue(const CopyRows& op) {
  if (op.width == 0) return;
  forEachRow(op.rows, kElementWork * op.width, [&](int first, int end) { kernels_.copyRows(op, first, end); });
}

void CpuBackend::enqueue(const SumRows& op) {
  const size_t width = op.width;
  forEachRow(op.rows, kElementWork * op.width, [&](int first, int end) {
    for (int row = first; row < end; ++row) {
      float* const sums = op.target + row * width;
      std::fill_n(sums, width, 0.f);
      for (int term = op.firsts[row]; term < op.firsts[row + 1]; ++term) {
        for (size_t index = 0; index < width; ++index)
          sums[index] += op.weights[term] * op.source[term * width + index];
      }
    }
  });
}

void CpuBackend::enqueue(const GradientNorm& op) {
  // Short enough for a sum in float32.
  constexpr int kSlice = 1 << 12;
  const int slices = divideUp(op.count, kSlice);
  double* const sums = reserve(columnSums_, slices);
  forEachRow(slices, kElementWork * kSlice, [&](int first, int end) {
    for (int slice = first; slice < end; ++slice) {
      const int begin = slice * kSlice;
      sums[slice] = kernels_.sumGradients(nullptr, 0, 0, begin, std::min(begin + kSlice, op.count), op.gradient);
    }
  });
  double squares = 0;
  for (int slice = 0; slice < slices; ++slice) squares += sums[slice];
  op.progress->norm = std::sqrt(squares);
  op.progress->halt = std::isfinite(squares) ? Halt::no : Halt::policyNotFinite;
}

}  // namespace whorl::cpu
