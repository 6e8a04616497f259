#pragma once

#include <cstdint>

#include "core/portable.h"

// Inline and without branches, so that neighbouring environments' steps overlap in the processor.
// They also give the same bits on every platform, which the C libraries' do not.
namespace whorl {

// Adding this rounds a double to an integer, and leaves that in the low bits.
constexpr double kRounder = 0x1.8p52;

WHORL_PORTABLE constexpr double factorial(int n) { return n <= 1 ? 1 : n * factorial(n - 1); }

// The Taylor series of the cosine (Power = 0), or of the sine over its angle (Power = 1), up to the Last power.
template <int Power, int Last, class T>
WHORL_PORTABLE T taylorTail(T square) {
  // Two terms at a time, which halves the chain of dependent operations.
  constexpr T kFirst = static_cast<T>(1 / factorial(Power)), kSecond = static_cast<T>(1 / factorial(Power + 2));
  if constexpr (Power + 2 >= Last) {
    return kFirst - square * kSecond;
  } else {
    return kFirst - square * kSecond + square * square * taylorTail<Power + 4, Last>(square);
  }
}

struct SineCosine {
  double sine;
  double cosine;
};

// To about 1e-15, for angles within a million.
WHORL_PORTABLE SineCosine sineCosine(double angle) {
  // A quarter turn in two parts, the first short enough for its multiples to be exact.
  constexpr double kQuarterHigh = 0x1.921fb544p0, kQuarterLow = 0x1.0b4611a626331p-34;
  const double shifted = angle * (2 / kPi) + kRounder, quarters = shifted - kRounder;
  const auto quadrant = sameBits<uint64_t>(shifted);
  const double rest = angle - quarters * kQuarterHigh - quarters * kQuarterLow;
  const auto sine = sameBits<uint64_t>(rest * taylorTail<1, 15>(rest * rest));
  const auto cosine = sameBits<uint64_t>(taylorTail<0, 14>(rest * rest));
  // Odd quadrants swap the two, and every second quadrant flips a sign. A table would not stay in a GPU's registers.
  const uint64_t swap = (sine ^ cosine) & -(quadrant & 1);
  return {sameBits<double>(sine ^ swap ^ ((quadrant & 2) << 62)),
          sameBits<double>(cosine ^ swap ^ (((quadrant + 1) & 2) << 62))};
}

// To [-pi, pi].
WHORL_PORTABLE double wrapAngle(double angle) { return angle - 2 * kPi * (angle * (0.5 / kPi) + kRounder - kRounder); }

}  // namespace whorl
