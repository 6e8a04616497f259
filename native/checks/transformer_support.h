#pragma once

#include <numeric>
#include <span>

#include "checks/support.h"
#include "ops/transformer.h"

namespace whorl::checks {

// Rows of values within `spread` of zero, with their padding.
inline std::vector<float> paddedRows(Inputs& inputs, size_t rows, Padding shape, float spread = 1) {
  const size_t groups = rows * shape.count;
  const auto values = inputs.uniform(groups * shape.size, -spread, spread);
  std::vector<float> laidOut(groups * shape.groupWidth());
  for (size_t group = 0; group < groups; ++group)
    std::copy_n(&values[group * shape.size], shape.size, &laidOut[group * shape.groupWidth()]);
  return laidOut;
}

// No tolerance applies to padding, since the next operation sums over it.
inline bool paddingIsZero(std::span<const float> rows, Padding shape) {
  for (size_t start = 0; start < rows.size(); start += shape.groupWidth()) {
    const auto padding = rows.subspan(start + shape.size, shape.groupWidth() - shape.size);
    if (std::any_of(padding.begin(), padding.end(), [](float value) { return value != 0; })) return false;
  }
  return true;
}

// To 8 significant bits, with ties to even.
inline double nearestBf16(double value) {
  int exponent;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(256 * fraction), exponent - 8);
}

template <class Value>
Doubles sliceOf(const std::vector<Value>& values, size_t first, size_t count) {
  return Doubles(values.begin() + first, values.begin() + first + count);
}

inline Doubles doublesOf(const std::vector<float>& values) { return sliceOf(values, 0, values.size()); }

inline double dot(const Doubles& left, const Doubles& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

// The derivative of function(nudge) at zero, by central differences.
template <class Function>
double derivativeOf(const Function& function) {
  constexpr double kNudge = 1e-6;
  return (function(kNudge) - function(-kNudge)) / (2 * kNudge);
}

inline std::string describe(Padding shape) {
  return shape.count == 1 ? text(shape.size) : text("(", shape.count, " of ", shape.size, ")");
}

}  // namespace whorl::checks
