#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "checks/cases.h"
#include "core/error.h"
#include "ops/buffer.h"

namespace whorl::checks {

using Doubles = std::vector<double>;

// Seeded inputs.
class Inputs {
 public:
  std::vector<float> uniform(size_t count, float low, float high) {
    std::vector<float> values(count);
    for (float& value : values) value = low + (high - low) * random_.uniform();
    return values;
  }

  std::vector<uint8_t> flags(size_t count, float chance) {
    std::vector<uint8_t> values(count);
    for (uint8_t& value : values) value = random_.uniform() < chance;
    return values;
  }

  int below(int limit) { return static_cast<int>(random_.bits() % limit); }

 private:
  Random random_{20261225};
};

// An output, filled so that an element left unwritten shows.
inline Buffer<float> poisoned(Backend& backend, size_t size) { return {backend, std::vector<float>(size, NAN)}; }

// The worst error seen, each relative to the largest expected value of its array.
class Discrepancy {
 public:
  template <class Actual, class Expected>
  void compare(const std::vector<Actual>& actual, const std::vector<Expected>& expected, double leastScale = 1e-3) {
    require(actual.size() == expected.size());
    double scale = leastScale;
    for (const double value : expected) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
    for (size_t index = 0; index < std::min(actual.size(), expected.size()); ++index) {
      const double found = actual[index], wanted = expected[index];
      if (found == wanted || (std::isnan(found) && std::isnan(wanted))) continue;
      const double error = std::abs(found - wanted) / scale;
      worst_ = std::isnan(error) ? INFINITY : std::max(worst_, error);
    }
  }

  void compare(double actual, double expected) { compare(Doubles{actual}, Doubles{expected}, 1); }

  void require(bool holds) {
    if (!holds) worst_ = INFINITY;
  }

  double worst() const { return worst_; }

 private:
  double worst_ = 0;
};

template <class T>
std::vector<float> padRows(const std::vector<T>& dense, size_t width) {
  const size_t stride = padded(static_cast<int>(width));
  std::vector<float> rows(dense.size() / width * stride);
  for (size_t index = 0; index < dense.size(); ++index)
    rows[index / width * stride + index % width] = static_cast<float>(dense[index]);
  return rows;
}

// The padding must be zero.
inline std::vector<float> unpadRows(const std::vector<float>& rows, int width, Discrepancy& discrepancy) {
  std::vector<float> dense;
  for (auto row = rows.begin(); row != rows.end(); row += padded(width)) dense.insert(dense.end(), row, row + width);
  discrepancy.require(padRows(dense, width) == rows);
  return dense;
}

}  // namespace whorl::checks
