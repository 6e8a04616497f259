#pragma once

#include "llm/activations.h"
#include "llm/adapter.h"

namespace whorl::llm {

// One layer's keys and values, in rows that cacheRow() numbers, and in the precision of the model's arithmetic.
struct KvCacheLayer {
  void* keys;
  void* values;
};

// The model's layers, forward and backward, on one batch at a time.
class Decoder {
 public:
  // Without an adapter it is the frozen model alone.
  Decoder(Backend& backend, const Weights& weights, const Adapter* adapter);

  // Every layer's activations lie in the same memory, so a layer overwrites the one before.
  void allocate(ArenaCursor& cursor, size_t rows, size_t pathSlots, bool backward);
  const Activations& activations(int layer) const { return activations_[layer]; }

  // Sets the hidden states to the tokens' embeddings.
  void begin(const Batch& batch);
  // Adds to the hidden states. With a KV cache, the rows' keys and values go to their slots; without, the slots are
  // the rows. Unless it is `keeping` them, it leaves out the activations that only the backward pass reads.
  void forward(int layer, bool keeping, const KvCacheLayer* cache = nullptr);
  // Computes the layer's activations again from its input, as a store would have given them back.
  void recompute(int layer);
  // Takes the hidden states' gradient from the layer's output to its input, and adds to the adapter's. It uses up the
  // layer's activations.
  void backward(int layer, float* hiddenGradient, float* adapterGradient);

  RmsNorm norm(const FrozenVector& weights, Padding shape, int rows, const float* inputs, float* outputs) const {
    return {rows, shape, architecture_.normEpsilon, weights.data.address(), inputs, outputs};
  }

  float* hiddenStates() const { return hiddenStates_; }

 private:
  // What follows from the rows' positions. Layers with the same RoPE and KV heads share one.
  struct PositionTables {
    const LayerSpec* spec;
    float* rope;         // [row][head size]: the cosines, then the sines
    int32_t* cacheRows;  // [row][kv head]
  };

  // Whether a linear reads the same rows as the one before it, or adds to its outputs.
  enum class Flow { plain, sameInputs, accumulate };

  struct LinearGradients {
    const float* outputs;
    float* inputs;
    bool accumulate;
  };

  void copyHidden(const float* source, float* target);
  void roundAsStored(float* array, int width);
  void fill(const PositionTables& tables, const Batch& batch);
  Attend attention(const LayerSpec& spec, const Activations& kept, const KvCacheLayer* cache, float* outputs) const;
  void addToHiddenStates(const Linear& linear, const float* inputs, const Activations& kept,
                         const FrozenVector& outputNorm, float* unnormed);
  const float* throughOutputNorm(const FrozenVector& outputNorm, const float* unnormed, float* hiddenGradient);
  void linearForward(const Linear& linear, const float* inputs, const Activations& kept, float* outputs,
                     Flow flow = Flow::plain);
  void linearBackward(const Linear& linear, const float* inputs, const Activations& kept, LinearGradients gradients,
                      float* adapterGradient);

  Backend& backend_;
  const Weights& weights_;
  const Architecture& architecture_;
  const Adapter* adapter_;

  int rows_ = 0;
  int32_t *tokens_, *paths_;
  Place* places_;
  std::vector<PositionTables> tables_;
  std::vector<size_t> tablesOfLayer_;
  std::vector<Activations> activations_;
  float *hiddenStates_, *normed_, *gated_;
  uint16_t* rounded_;
  // For the backward pass alone.
  float *normedGradient_, *gatedGradient_, *attendedGradient_, *queryGradient_, *keyGradient_, *valueGradient_,
      *lowRankGradient_;
};

}  // namespace whorl::llm
