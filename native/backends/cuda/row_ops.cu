#include <algorithm>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/device/elements.cuh"

namespace whorl::cuda {
namespace {

constexpr int kThreads = 256;

struct NormSums {
  float squares;
  float along;  // the gradient by the normed values, times the inputs

  __device__ void add(const NormSums& other) {
    squares += other.squares;
    along += other.along;
  }
};

// A block for each group of each row. Without a gradient to write, it is the forward pass.
__global__ void __launch_bounds__(kThreads, 1) rmsNormKernel(RmsNorm op, float* gradient, bool accumulate) {
  const int width = op.shape.groupWidth();
  const size_t start = static_cast<size_t>(blockIndex()) * width;
  const float* inputs = op.inputs + start;
  float* const outputs = op.outputs + start;
  NormSums sums{};
  for (int index = threadIndex(); index < width; index += threadsPerBlock()) {
    sums.add({inputs[index] * inputs[index], gradient ? outputs[index] * op.weights[index] * inputs[index] : 0});
  }
  sums = reduceBlock(sums, Sum());
  const auto size = static_cast<float>(op.shape.size);
  const float scale = 1 / sqrtf(sums.squares / size + op.epsilon), correction = sums.along * scale * scale / size;
  for (int index = threadIndex(); index < width; index += threadsPerBlock()) {
    if (gradient) {
      const float own = (outputs[index] * op.weights[index] - inputs[index] * correction) * scale;
      gradient[start + index] = accumulate ? gradient[start + index] + own : own;
    } else {
      const float normed = inputs[index] * scale * op.weights[index];
      outputs[index] = op.residual ? op.residual[start + index] + normed : normed;
    }
  }
}

void launchNorm(Stream& stream, const RmsNorm& op, float* gradient, bool accumulate) {
  const int threads = std::min(roundUp(op.shape.groupWidth() / 4, kWarpSize), kThreads);
  if (op.rows > 0) stream.launch(rmsNormKernel, {dim3(op.rows * op.shape.count), threads}, op, gradient, accumulate);
}

// An element is a pair, and a row of them is a head.
__global__ void ropeKernel(Elements elements, Rope op) {
  if (Element at; elements.find(at)) {
    const int half = elements.columns;
    const float* cosSin = op.cosSin + at.row / op.heads.count * op.heads.size + at.column;
    float* const pair = op.values + at.row * op.heads.groupWidth() + at.column;
    const float low = pair[0], high = pair[half], sine = op.inverse ? -cosSin[half] : cosSin[half];
    pair[0] = low * cosSin[0] - high * sine;
    pair[half] = high * cosSin[0] + low * sine;
  }
}

// Either gate is x sigmoid(gateLogit(x)). With three times the cubic term, it is x times the logit's derivative.
__device__ float gateLogit(Gate gate, float x, float cubic) {
  return gate == Gate::silu ? x : x * fmaf(x * x, cubic, kGeluLinear);
}

__global__ void gluKernel(Elements elements, Glu op, bool backward) {
  if (Element at; elements.find(at)) {
    const size_t index = at.row * op.width + at.column;
    const float gate = op.gates[index], up = op.ups[index];
    const float open = 1 / (1 + expf(-gateLogit(op.gate, gate, kGeluCubic)));
    if (backward) {
      const float gradient = op.outputs[index] * open;
      op.gates[index] = gradient * up * fmaf(gateLogit(op.gate, gate, 3 * kGeluCubic), 1 - open, 1);
      op.ups[index] = gradient * gate;
    } else {
      op.outputs[index] = gate * open * up;
    }
  }
}

__global__ void scaleRowsKernel(Elements elements, ScaleRows op) {
  if (Element at; elements.find(at)) op.values[at.row * op.width + at.column] *= op.factor;
}

__global__ void copyRowsKernel(Elements elements, CopyRows op) {
  if (Element at; elements.find(at)) {
    const auto* source = static_cast<const std::byte*>(op.source.data) + op.source.offsetOf(at.row, op.width);
    auto* target = static_cast<std::byte*>(op.target.data) + op.target.offsetOf(at.row, op.width);
    const float value = numberAt(source, op.source.precision, at.column);
    if (op.target.precision == Precision::bf16) {
      reinterpret_cast<uint16_t*>(target)[at.column] = toBf16(value);
    } else {
      reinterpret_cast<float*>(target)[at.column] = value;
    }
  }
}

__global__ void sumRowsKernel(Elements elements, SumRows op) {
  if (Element at; elements.find(at)) {
    float sum = 0;
    for (int term = op.firsts[at.row]; term < op.firsts[at.row + 1]; ++term) {
      sum += op.weights[term] * op.source[static_cast<size_t>(term) * op.width + at.column];
    }
    op.target[at.row * op.width + at.column] = sum;
  }
}

struct Squares {
  double sum;

  __device__ void add(const Squares& other) { sum += other.sum; }
};

__global__ void __launch_bounds__(kThreads, 1) sumSquaresKernel(GradientNorm op, Squares* blockSquares) {
  Squares squares{};
  for (int index = globalIndex(); index < op.count; index += blockCount() * kThreads)
    squares.add({op.gradient[index] * op.gradient[index]});
  squares = reduceBlock(squares, Sum());
  if (threadIndex() == 0) blockSquares[blockIndex()] = squares;
}

__global__ void __launch_bounds__(kThreads, 1)
    recordNormKernel(const Squares* blockSquares, int blocks, Progress* progress) {
  const double squares = sumArray(blockSquares, blocks).sum;
  if (threadIndex() > 0) return;
  progress->norm = sqrt(squares);
  progress->halt = squares < INFINITY ? Halt::no : Halt::policyNotFinite;
}

}  // namespace

void CudaBackend::enqueue(const RmsNorm& op) { launchNorm(stream_, op, nullptr, false); }

void CudaBackend::enqueue(const RmsNormGradient& op) { launchNorm(stream_, op.norm, op.gradient, op.accumulate); }

void CudaBackend::enqueue(const Rope& op) {
  launchElements(stream_, ropeKernel, static_cast<size_t>(op.rows) * op.heads.count, op.heads.size / 2, op);
}

void CudaBackend::enqueue(const Glu& op) { launchElements(stream_, gluKernel, op.rows, op.width, op, false); }

void CudaBackend::enqueue(const GluGradient& op) {
  launchElements(stream_, gluKernel, op.forward.rows, op.forward.width, op.forward, true);
}

void CudaBackend::enqueue(const ScaleRows& op) { launchElements(stream_, scaleRowsKernel, op.rows, op.width, op); }

void CudaBackend::enqueue(const CopyRows& op) { launchElements(stream_, copyRowsKernel, op.rows, op.width, op); }

void CudaBackend::enqueue(const SumRows& op) { launchElements(stream_, sumRowsKernel, op.rows, op.width, op); }

void CudaBackend::enqueue(const GradientNorm& op) {
  const int blocks = std::min(divideUp(op.count, 16 * kThreads), 1024);
  const auto [blockSquares] = scratch<Squares>({static_cast<size_t>(blocks)});
  stream_.launch(sumSquaresKernel, {dim3(blocks), kThreads}, op, blockSquares);
  stream_.launch(recordNormKernel, {dim3(1), kThreads}, blockSquares, blocks, op.progress);
}

}  // namespace whorl::cuda
