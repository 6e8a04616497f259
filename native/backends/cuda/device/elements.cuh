#pragma once

#include "backends/cuda/device/block.cuh"
#include "backends/cuda/stream.h"

// Kernels with a thread for each element of a matrix.
namespace whorl::cuda {

struct Element {
  size_t row;
  int column;
};

struct Elements {
  size_t rows;
  int columns;

  // False for the threads past the last element.
  __device__ bool find(Element& element) const {
    const size_t index = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    element = {index / columns, static_cast<int>(index % columns)};
    return element.row < rows;
  }
};

// The kernel's first parameter is its Elements.
template <class Kernel, class... Arguments>
void launchElements(Stream& stream, Kernel kernel, size_t rows, int columns, const Arguments&... arguments) {
  constexpr int kThreads = 256;
  if (rows == 0 || columns == 0) return;
  stream.launch(kernel, {dim3(static_cast<unsigned>(divideUp<size_t>(rows * columns, kThreads))), kThreads},
                Elements{rows, columns}, arguments...);
}

}  // namespace whorl::cuda
