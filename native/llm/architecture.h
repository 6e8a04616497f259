#pragma once

#include <algorithm>
#include <vector>

#include "ops/transformer.h"

// A decoder-only transformer in the manner of Llama, and the training of a LoRA adapter for it.
namespace whorl::llm {

// All in which one layer may differ from the next. src/llm/architecture.ts has the same fields.
struct LayerSpec {
  int heads;
  int kvHeads;
  int headSize;
  int intermediate;
  std::vector<float> ropeFrequencies;  // headSize / 2, or none in a layer without RoPE
  bool qkNorm;                         // an RMS norm on each head's queries and keys
  float ropeScale = 1;                 // of RoPE's cosines and sines
  int window = 0;                      // as in Attend, like the scale
  float attentionScale = 0;
  Gate gate = Gate::silu;
  bool outputNorms = false;  // an RMS norm on what attention and the MLP each add to the hidden states

  Padding queryShape() const { return {heads, headSize}; }
  Padding keyShape() const { return {kvHeads, headSize}; }
  Padding mlpShape() const { return {1, intermediate}; }
};

struct Architecture {
  int vocab;
  int hidden;
  float normEpsilon;
  std::vector<LayerSpec> layers;
  float embeddingScale = 1;
  float normOffset = 0;  // is added to every norm's stored weights

  Padding hiddenShape() const { return {1, hidden}; }

  // For an array that the layers use one after another.
  int widest(Padding (LayerSpec::*shape)() const) const {
    int width = 0;
    for (const LayerSpec& layer : layers) width = std::max(width, (layer.*shape)().width());
    return width;
  }
};

}  // namespace whorl::llm
