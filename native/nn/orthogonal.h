#pragma once

#include <span>
#include <vector>

#include "core/random.h"

namespace whorl {

// A random row-major matrix whose rows, or columns if those are fewer, are orthogonal and
// have length `gain`.
std::vector<float> orthogonalMatrix(int rows, int columns, double gain, Random& random);

// Puts each element of such a matrix at values[place(row, column)].
template <class Place>
void fillOrthogonal(std::span<float> values, int rows, int columns, double gain, Random& random, const Place& place) {
  const std::vector<float> matrix = orthogonalMatrix(rows, columns, gain, random);
  auto element = matrix.begin();
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) values[place(row, column)] = *element++;
  }
}

}  // namespace whorl
