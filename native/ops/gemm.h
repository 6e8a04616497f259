#pragma once

#include <cstddef>
#include <cstdint>

#include "core/float16.h"

// Matrix products: with frozen weights in their stored precision, and between float32 arrays.
namespace whorl {

constexpr int kStripWidth = 32;

// A dimension of `count` groups (such as heads) of `size`, each padded on its own.
struct Padding {
  int count;
  int size;

  WHORL_PORTABLE int unpadded() const { return count * size; }
  WHORL_PORTABLE int groupWidth() const { return roundUp(size, kStripWidth); }
  WHORL_PORTABLE int width() const { return count * groupWidth(); }
  WHORL_PORTABLE int place(int index) const { return index / size * groupWidth() + index % size; }
};

// The last two are quantised: each 32 neighbouring inputs of an output are whole numbers times one bf16 scale.
//
// In int8 they are first mixed by a Hadamard matrix. Mixing a row's numbers likewise leaves the product as it was, and
// spreads out the few large activations, whose scale would otherwise flatten their neighbours. In int4 the weights' own
// errors count for far more, and SmolLM2 measures better unmixed.
enum class Precision : int32_t { bf16, f16, f32, int8, int4 };

WHORL_PORTABLE constexpr bool isQuantized(Precision precision) { return precision >= Precision::int8; }

// Of one number that is not quantised, like the next.
WHORL_PORTABLE constexpr size_t bytesOf(Precision precision) { return precision == Precision::f32 ? 4 : 2; }

WHORL_PORTABLE float numberAt(const std::byte* numbers, Precision precision, size_t index) {
  if (precision == Precision::f32) return reinterpret_cast<const float*>(numbers)[index];
  const uint16_t bits = reinterpret_cast<const uint16_t*>(numbers)[index];
  return precision == Precision::bf16 ? fromBf16(bits) : fromF16(bits);
}

// Of 32 inputs by 32 outputs.
WHORL_PORTABLE constexpr size_t squareBytes(Precision precision) {
  constexpr size_t kWeights = kStripWidth * kStripWidth, kScales = 2 * kStripWidth;
  if (!isQuantized(precision)) return kWeights * bytesOf(precision);
  return kScales + (precision == Precision::int8 ? kWeights : kWeights / 2);
}

// Frozen weights, in their stored precision and in whatever order suits the backend.
struct Matrix {
  std::byte* data;
  Precision precision;
  int outputs;
  int inputs;
  int groupInputs = inputs;  // the size of each padded group of them

  WHORL_PORTABLE size_t bytes() const {
    return squareBytes(precision) * (outputs / kStripWidth) * (inputs / kStripWidth);
  }
};

// Fills some of a zeroed matrix from unpadded rows, [output][input]. The matrix has their precision, or rounds them to
// bf16, or on the CPU quantises them.
struct StoreRows {
  Matrix matrix;
  Padding outputs;
  Padding inputs;
  int first;
  int count;
  const std::byte* rows;
  Precision precision;
};

// Each token's row of the matrix.
struct Embed {
  Matrix table;
  int rows;
  const int32_t* tokens;
  float* outputs;
};

template <class T>
struct Strided {
  T* data;
  size_t stride;

  WHORL_PORTABLE T* operator[](size_t row) const { return data + row * stride; }
};

// Takes rows through the matrix: from its inputs to its outputs, or back when `transposed`. Sums are float32.
struct Project {
  Matrix matrix;
  bool transposed = false;
  int rows;
  Strided<const float> from;
  Strided<float> to;
  bool accumulate = false;
  const float* bias = nullptr;
  Precision arithmetic = Precision::f32;  // or bf16
  bool sameRows = false;  // as the last Project took, and unchanged, so that their rounding may serve again

  // What the rows are rounded to first. With bf16, so are quantised weights. With int8, each 32 of a row's numbers
  // (mixed, if the weights are) become whole multiples of their largest magnitude / 127.
  Precision rounding() const {
    if (isQuantized(matrix.precision)) return transposed ? arithmetic : Precision::int8;
    return matrix.precision == Precision::bf16 ? arithmetic : Precision::f32;
  }
  int depth() const { return transposed ? matrix.outputs : matrix.inputs; }
  int columns() const { return transposed ? matrix.inputs : matrix.outputs; }
};

// C = scale A B, or C += A B, for an adapter's narrow matrices. A is [row][depth] and B is [depth][column],
// unless transposed. The columns are whole panels.
struct Gemm {
  int rows;
  int columns;
  int depth;
  const float* a;
  bool aTransposed = false;  // only with `accumulate`
  const float* b;
  bool bTransposed = false;
  float* c;
  bool accumulate = false;
  float scale = 1;  // only without `accumulate`
};

}  // namespace whorl
