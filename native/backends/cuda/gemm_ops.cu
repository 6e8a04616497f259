// A matrix lies as it was stored, [output][input], with its padding.
#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/device/elements.cuh"

namespace whorl::cuda {
namespace {

template <class Bits>
__global__ void storeRowsKernel(Elements elements, StoreRows op) {
  if (Element at; elements.find(at)) {
    const size_t output = op.outputs.place(op.first + static_cast<int>(at.row));
    const size_t source = at.row * elements.columns + at.column;
    reinterpret_cast<Bits*>(op.matrix.data)[output * op.matrix.inputs + op.inputs.place(at.column)] =
        op.precision == op.matrix.precision ? reinterpret_cast<const Bits*>(op.rows)[source]
                                            : static_cast<Bits>(toBf16(numberAt(op.rows, op.precision, source)));
  }
}

// Without tokens, it widens the whole table.
__global__ void embedKernel(Elements elements, Embed op) {
  if (Element at; elements.find(at)) {
    const size_t row = op.tokens ? op.tokens[at.row] : at.row;
    op.outputs[at.row * elements.columns + at.column] =
        numberAt(op.table.data, op.table.precision, row * elements.columns + at.column);
  }
}

__global__ void toBf16Kernel(Elements elements, Strided<const float> source, uint16_t* target) {
  if (Element at; elements.find(at)) target[at.row * elements.columns + at.column] = toBf16(source[at.row][at.column]);
}

__global__ void addBiasKernel(Elements elements, const float* bias, Strided<float> target) {
  if (Element at; elements.find(at)) target[at.row][at.column] += bias[at.column];
}

}  // namespace

void CudaBackend::enqueue(const StoreRows& op) {
  if (isQuantized(op.matrix.precision)) throw Error("DEVICE_UNAVAILABLE", "Quantised weights run only on the CPU");
  const auto kernel = op.matrix.precision == Precision::f32 ? storeRowsKernel<uint32_t> : storeRowsKernel<uint16_t>;
  launchElements(stream_, kernel, op.count, op.inputs.unpadded(), op);
}

void CudaBackend::enqueue(const Embed& op) { launchElements(stream_, embedKernel, op.rows, op.table.inputs, op); }

void CudaBackend::enqueue(const Project& op) {
  const Matrix& matrix = op.matrix;
  CublasGemm product{.rows = op.rows,
                     .columns = op.columns(),
                     .depth = op.depth(),
                     .bf16 = op.rounding() == Precision::bf16,
                     .a = {op.from.data, op.from.stride, false},
                     .b = {matrix.data, static_cast<size_t>(matrix.inputs), !op.transposed},
                     .c = op.to.data,
                     .cStride = op.to.stride,
                     .scale = 1,
                     .accumulate = op.accumulate};
  if (product.bf16) {
    const auto [rounded] = scratch<uint16_t>({static_cast<size_t>(op.rows) * product.depth});
    launchElements(stream_, toBf16Kernel, op.rows, product.depth, op.from, rounded);
    product.a = {rounded, static_cast<size_t>(product.depth), false};
  } else if (matrix.precision != Precision::f32) {
    // Gradients are too small for float16, and some activations too large, so that too is multiplied in float32.
    const auto [widened] = scratch<float>({static_cast<size_t>(matrix.outputs) * matrix.inputs});
    enqueue(Embed{matrix, matrix.outputs, nullptr, widened});
    product.b.data = widened;
  }
  prepareGemm();
  cublas_->enqueue(product);
  if (op.bias) launchElements(stream_, addBiasKernel, op.rows, product.columns, op.bias, op.to);
}

void CudaBackend::enqueue(const Gemm& op) {
  prepareGemm();
  cublas_->enqueue({.rows = op.rows,
                    .columns = op.columns,
                    .depth = op.depth,
                    .bf16 = false,
                    .a = {op.a, static_cast<size_t>(op.aTransposed ? op.rows : op.depth), op.aTransposed},
                    .b = {op.b, static_cast<size_t>(op.bTransposed ? op.depth : op.columns), op.bTransposed},
                    .c = op.c,
                    .cStride = static_cast<size_t>(op.columns),
                    .scale = op.scale,
                    .accumulate = op.accumulate});
}

}  // namespace whorl::cuda
