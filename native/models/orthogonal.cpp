#include "models/orthogonal.h"

#include <algorithm>
#include <cmath>

namespace whorl {
namespace {

double dot(const double* a, const double* b, size_t size) {
  constexpr size_t kParts = 8;  // independent sums, which the compiler vectorises
  double parts[kParts] = {};
  size_t index = 0;
  for (; index + kParts <= size; index += kParts) {
    for (size_t part = 0; part < kParts; ++part) parts[part] += a[index + part] * b[index + part];
  }
  double sum = 0;
  for (; index < size; ++index) sum += a[index] * b[index];
  for (const double part : parts) sum += part;
  return sum;
}

}  // namespace

// Modified Gram-Schmidt on Gaussian vectors.
std::vector<float> orthogonalMatrix(int rows, int columns, double gain, Random& random) {
  const size_t count = std::min(rows, columns), size = std::max(rows, columns);
  std::vector<double> basis(count * size);
  std::vector<float> matrix(count * size);
  for (size_t current = 0; current < count; ++current) {
    double* vector = &basis[current * size];
    double length = 0;
    while (length < 1e-6) {
      std::generate_n(vector, size, [&] { return random.normal(); });
      for (size_t earlier = 0; earlier < current; ++earlier) {
        const double* unit = &basis[earlier * size];
        const double overlap = dot(vector, unit, size);
        for (size_t index = 0; index < size; ++index) vector[index] -= overlap * unit[index];
      }
      length = std::sqrt(dot(vector, vector, size));
    }
    for (size_t index = 0; index < size; ++index) {
      vector[index] /= length;
      matrix[rows <= columns ? current * size + index : index * count + current] =
          static_cast<float>(gain * vector[index]);
    }
  }
  return matrix;
}

}  // namespace whorl
