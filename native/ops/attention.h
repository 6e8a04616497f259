#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "ops/gemm.h"

// Attention over a tree of tokens, on activations that lie as transformer.h says.
namespace whorl {

// A token attends to the slots paths[path], ..., paths[path + position]: its ancestors' and, last, its own.
// Neighbouring rows with the same `path` have rising positions.
struct Place {
  int32_t path;
  int32_t position;
};

// A cache lies as [page][kv head][slot]. Decoding is bound by memory, and reads one head's keys after one another;
// with pages, the slots that are never used still lie together, and take no memory.
constexpr int kPageSlots = 64;

WHORL_PORTABLE size_t cacheRow(size_t slot, size_t kvHead, size_t kvHeads) {
  return (slot / kPageSlots * kvHeads + kvHead) * kPageSlots + slot % kPageSlots;
}

// Each run of heads.count / kvHeads heads shares one head of keys.
struct Attend {
  int rows;
  Padding heads;
  int kvHeads;
  const Place* places;
  const int32_t* paths;
  const float* queries;
  const void* keys;  // in rows of one head's width, like the values
  const void* values;
  float* outputs;
  bool cached = false;
  int window = 0;                          // how many tokens a token sees, itself included; 0 for its whole path
  float scale = 0;                         // of the scores, positive; 0 for 1 / sqrt(heads.size)
  Precision kvPrecision = Precision::f32;  // or bf16. The same values give the same bits in either

  // The first position that a token sees.
  WHORL_PORTABLE int firstKey(int position) const {
    return window > 0 && position >= window ? position + 1 - window : 0;
  }
  WHORL_PORTABLE float scoreScale() const { return scale != 0 ? scale : 1 / sqrtf(static_cast<float>(heads.size)); }

  WHORL_PORTABLE size_t keyRow(size_t slot, size_t kvHead) const {
    return cached ? cacheRow(slot, kvHead, kvHeads) : slot * kvHeads + kvHead;
  }
};

// Without a cache: the slots are the rows themselves, each after its ancestors. The keys and values are float32, and
// `attend.outputs` holds the gradient by the outputs.
struct AttendGradient {
  Attend attend;
  float* queries;
  float* keys;
  float* values;
};

}  // namespace whorl
