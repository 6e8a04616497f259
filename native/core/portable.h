#pragma once

#include <cstring>

// Marks code that every backend compiles from the same source.
#ifdef __CUDACC__
#define WHORL_PORTABLE __host__ __device__ inline
#else
#define WHORL_PORTABLE inline
#endif

namespace whorl {

constexpr double kPi = 3.14159265358979323846;

template <class T>
WHORL_PORTABLE constexpr T divideUp(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
WHORL_PORTABLE constexpr T roundUp(T value, T multiple) {
  return divideUp(value, multiple) * multiple;
}

template <class T>
WHORL_PORTABLE constexpr T clamp(T value, T low, T high) {
  return value < low ? low : value > high ? high : value;
}

// std::bit_cast, which device code lacks.
template <class To, class From>
WHORL_PORTABLE To sameBits(const From& value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(static_cast<void*>(&result), &value, sizeof result);
  return result;
}

}  // namespace whorl
