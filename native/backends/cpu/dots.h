#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/gemm.h"

// How frozen weights lie on the CPU, and the kernels that multiply them with dot-product instructions.
//
// A matrix is [strip of 32 outputs][square of 32 inputs][line][output]. A line has a 32-bit word for each output, which
// holds neighbouring inputs, lowest first: 1 in float32, 2 in 16 bits, and 4 in int8. That is what the instructions
// take, and a shift or a mask widens it for float32 arithmetic. In int4 a word holds 8: the first 4 in its bytes' low
// halves. A quantised square begins with 16 words of scales, in which word j has those of outputs j and j + 16.
namespace whorl::cpu {

constexpr int kHalfStrip = kStripWidth / 2;
constexpr int kSquareWeights = kStripWidth * kStripWidth;

inline std::byte* squareAt(const Matrix& matrix, size_t strip, size_t input) {
  return matrix.data + (strip * matrix.inputs + input) / kStripWidth * squareBytes(matrix.precision);
}

// An int8 weight is stored plus 128, as x86's instructions want it. An int4 one is stored as step + 8, and stands for
// step * (8 + |step|): levels that crowd around zero, as weights do, have a tenth less error than even ones.
constexpr int kInt8Offset = 128, kInt4Offset = 8;
constexpr int int4Level(int step) { return step * (8 + (step < 0 ? -step : step)); }

// A product is cut into stretches of so many inputs, which stay in the second cache level.
constexpr int kDotStretch = 768;

// 32 of a row's numbers in int8.
struct RowBlock {
  int32_t words[kStripWidth / 4];
  float scale;
  int32_t correction;  // takes the weights' offset out of a dot product
};

// The words from one row's stretch to the next row's. They are constants, so that a tile's rows share one register,
// and odd numbers of cache lines, so that they share no cache set.
constexpr int kBf16RowWords = kDotStretch / 2 + 16;
constexpr int kInt8RowBlocks = kDotStretch / kStripWidth;
constexpr int kInt8RowWords = kInt8RowBlocks * sizeof(RowBlock) / 4;

// A kernel may read so many rows past the last, and use nothing of them.
constexpr int kSpareRows = 32;

// Some rounded rows, times a stretch of one strip. A row's sums are the same bits whatever the other rows are.
struct DotProduct {
  int rows;
  int depth;
  const void* from;
  const std::byte* squares;
  Strided<float> to;
  bool accumulate;
  uintptr_t upcoming;  // the next product's squares, to fetch meanwhile
};

using DotKernel = void (*)(const DotProduct&);

// Null where the processor has no such instructions. Float32 arithmetic on the same rounded numbers then stands in.
struct DotKernels {
  DotKernel bf16 = nullptr;
  DotKernel int8 = nullptr;
  DotKernel int4 = nullptr;
};

// A Project's rows after their rounding: as [stretch][row] for a kernel, or without one as plain rows of floats.
struct RoundedRows {
  DotKernel kernel;
  float* words;
  int rows;
  int rowWords;

  float* at(size_t row, size_t input) const { return words + (input / kDotStretch * rows + row) * rowWords; }
};

#if defined(__x86_64__)
extern const DotKernels kAvx2Dots, kAvx2VnniDots, kAvx512VnniDots, kAvx512Bf16Dots, kAmxDots;
#else
extern const DotKernels kDotprodDots, kMatrixDots;
#endif

}  // namespace whorl::cpu
