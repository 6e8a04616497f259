#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/attention.h"
#include "ops/gemm.h"
#include "ops/logits.h"

// The operations that a transformer is written in, under the rules of operations.h. Activations are
// float32 and [row][width], where a row is a token. Every width, a head's too, is padded to whole
// strips with zeros that stay zero.
namespace whorl {

// Divides each group of a row by its root mean square, and multiplies it by the weights, which the groups share.
struct RmsNorm {
  int rows;
  Padding shape;
  float epsilon;
  const float* weights;
  const float* inputs;
  float* outputs;
  const float* residual = nullptr;  // is added to the outputs, and may be the same array
};

// `norm.outputs` holds the gradient by the outputs. Unless it accumulates, `gradient` may be the same array.
struct RmsNormGradient {
  RmsNorm norm;
  float* gradient;
  bool accumulate;
};

// Rotary positions, in place: element i of a head turns with element i + size / 2.
struct Rope {
  int rows;
  Padding heads;
  const float* cosSin;  // [row][size]: the cosines, then the sines
  bool inverse;
  float* values;
};

enum class Gate { silu, gelu };
inline constexpr const char* kGateNames[] = {"silu", "gelu"};

// GELU is its approximation by tanh, which is x sigmoid(kGeluLinear x + kGeluCubic x^3).
constexpr float kGeluLinear = 1.5957691216f, kGeluCubic = 0.0713548163f;

// A gated linear unit: outputs = gate(gates) * ups
struct Glu {
  Gate gate;
  int rows;
  int width;
  float* gates;
  float* ups;
  float* outputs;
};

// `forward.outputs` holds the gradient by the outputs. The gates and the ups are replaced by their own.
struct GluGradient {
  Glu forward;
};

// In place.
struct ScaleRows {
  int rows;
  int width;
  float factor;
  float* values;
};

template <class Void>
struct RowArray {
  Void* data;
  const int32_t* rows = nullptr;         // which of them; null for the first
  Precision precision = Precision::f32;  // or bf16
  size_t stride = 0;                     // in bytes; 0 for rows that lie end to end

  WHORL_PORTABLE size_t offsetOf(size_t row, size_t width) const {
    return (rows ? rows[row] : row) * (stride ? stride : width * bytesOf(precision));
  }
};

// One side at most is bf16, and the width is then whole strips.
struct CopyRows {
  int rows;
  int width;
  RowArray<const void> source;
  RowArray<void> target;
};

// Row r of the target becomes the sum of the source's rows [firsts[r], firsts[r + 1]), each times its weight.
struct SumRows {
  int rows;
  int width;
  const float* source;
  const float* weights;
  const int32_t* firsts;
  float* target;
};

}  // namespace whorl
