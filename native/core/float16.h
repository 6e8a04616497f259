#pragma once

#include <cstdint>

#include "core/portable.h"

// The two 16-bit formats, by their bits.
namespace whorl {

// To the nearest, with ties to even.
WHORL_PORTABLE uint16_t toBf16(float value) {
  const auto bits = sameBits<uint32_t>(value);
  return value != value ? uint16_t{0x7fc0} : static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

WHORL_PORTABLE float fromBf16(uint32_t bits) { return sameBits<float>(bits << 16); }

// For finite numbers.
WHORL_PORTABLE float fromF16(uint32_t bits) {
  return sameBits<float>((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}

}  // namespace whorl
