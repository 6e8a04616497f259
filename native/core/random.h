#pragma once

#include <cmath>
#include <cstdint>

#include "core/trigonometry.h"

namespace whorl {

// What a key is used for. Stored runs depend on these numbers.
enum class Purpose : uint64_t {
  weights = 1,
  actions = 2,
  resets = 3,
  shuffles = 4,
  evaluationResets = 5,
  evaluationActions = 6,
  policy = 7,
  tokens = 8
};

// The SplitMix64 finaliser.
WHORL_PORTABLE uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
  return bits ^ (bits >> 31);
}

constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15u;

// Keys form a tree: seed, purpose, update, step, environment. A draw depends on its place in the
// tree alone, so there is no generator state to save and no thread order to respect.
WHORL_PORTABLE uint64_t childKey(uint64_t key, uint64_t index) {
  return scramble(scramble(key) + (index + 1) * kGoldenGamma);
}

WHORL_PORTABLE uint64_t rootKey(uint64_t seed, Purpose purpose) {
  return childKey(seed, static_cast<uint64_t>(purpose));
}

class Random {
 public:
  WHORL_PORTABLE explicit Random(uint64_t key) : counter_(key) {}

  WHORL_PORTABLE uint64_t bits() { return scramble(counter_ += kGoldenGamma); }

  // In [0, 1).
  WHORL_PORTABLE float uniform() { return toUnit(bits() >> 40); }

  WHORL_PORTABLE double uniform(double low, double high) {
    return low + (high - low) * (static_cast<double>(bits() >> 11) * 0x1p-53);
  }

  // Box and Muller's transform.
  WHORL_PORTABLE float normal() {
    const uint64_t draw = bits();
    const float radius = sqrtf(-2 * logf(1 - toUnit(draw >> 40)));
    // The sine over half a turn is distributed as the cosine over a whole one, and needs no reduction.
    const float angle = static_cast<float>(kPi) * (toUnit(draw & 0xffffff) - 0.5f);
    return radius * angle * taylorTail<1, 11>(angle * angle);
  }

 private:
  static WHORL_PORTABLE float toUnit(uint64_t bits24) {
    return static_cast<float>(static_cast<int32_t>(bits24)) * 0x1p-24f;
  }

  uint64_t counter_;
};

// A shuffle of [0, size) that can be read at any index: a Feistel network over the next power of
// two, applied again until the result is in range.
class Permutation {
 public:
  WHORL_PORTABLE Permutation(uint64_t key, int size) : size_(static_cast<uint32_t>(size)) {
    int bits = 2;
    while ((1u << bits) < size_) ++bits;
    lowBits_ = bits / 2;
    highBits_ = bits - lowBits_;
    Random random(key);
    for (uint32_t& roundKey : roundKeys_) roundKey = static_cast<uint32_t>(random.bits());
  }

  WHORL_PORTABLE int operator[](int index) const {
    auto value = static_cast<uint32_t>(index);
    do {
      uint32_t high = value >> lowBits_;
      uint32_t low = value & ((1u << lowBits_) - 1);
      for (int round = 0; round < kRounds; round += 2) {
        high ^= hash(low, roundKeys_[round]) >> (32 - highBits_);
        low ^= hash(high, roundKeys_[round + 1]) >> (32 - lowBits_);
      }
      value = high << lowBits_ | low;
    } while (value >= size_);
    return static_cast<int>(value);
  }

 private:
  static constexpr int kRounds = 4;

  static WHORL_PORTABLE uint32_t hash(uint32_t value, uint32_t key) {
    const uint32_t spread = (value + key) * 0x9e3779b1u;
    return (spread ^ (spread >> 15)) * 0x85ebca6bu;
  }

  uint32_t size_;
  int lowBits_;
  int highBits_;
  uint32_t roundKeys_[kRounds];
};

}  // namespace whorl
