#pragma once

#include <array>

#include "llm/adapter.h"
#include "llm/arena.h"

namespace whorl::llm {

// Tokens that go through the model together. ops/transformer.h describes places and paths.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<Place> places;
  std::vector<int32_t> paths;

  int rows() const { return static_cast<int>(tokens.size()); }
};

// What one layer computes on its way, all of which its backward pass needs.
struct Activations {
  Activations(ArenaCursor& cursor, const LayerSpec& spec, int hiddenWidth, int rank, size_t rows);

  float *rawQueries, *rawKeys;  // before the QK norm; without one, the queries and the keys themselves
  float *queries, *keys, *values, *attended;
  float* mlpInput;  // the hidden states after attention
  float *gates, *ups;
  float *attentionOutput = nullptr, *mlpOutput = nullptr;  // before the output norms, in a layer that has them
  std::array<float*, Layer::kLinears> lowRank;             // x A, by each linear's place
};

// One layer's keys and values, in rows that cacheRow() numbers.
struct KvCacheLayer {
  float* keys;
  float* values;
};

// The model's layers, forward and backward, on one batch at a time.
class Decoder {
 public:
  // Without an adapter it is the frozen model alone.
  Decoder(Backend& backend, const Weights& weights, const Adapter* adapter);

  void allocate(ArenaCursor& cursor, size_t rows, size_t pathSlots, bool backward);
  // Each layer's. Unless they are `kept`, all lie in the same memory, and a layer overwrites the one before.
  std::vector<Activations> allocateActivations(ArenaCursor& cursor, size_t rows, bool kept) const;

  // Sets the hidden states to the tokens' embeddings.
  void begin(const Batch& batch);
  // Adds to the hidden states. With a KV cache, the rows' keys and values go to their slots; without, the slots are
  // the rows.
  void forward(int layer, const Activations& kept, const KvCacheLayer* cache = nullptr);
  // Takes the hidden states' gradient from the layer's output to its input, and adds to the adapter's. It uses up
  // `kept`.
  void backward(int layer, const float* input, const Activations& kept, float* hiddenGradient, float* adapterGradient);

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

  struct LinearGradients {
    const float* outputs;
    float* inputs;
    bool accumulate;
  };

  void fill(const PositionTables& tables, const Batch& batch);
  Attend attention(const LayerSpec& spec, const Activations& kept, const KvCacheLayer* cache, float* outputs) const;
  void addToHiddenStates(const Linear& linear, const float* inputs, const Activations& kept,
                         const FrozenVector& outputNorm, float* unnormed);
  const float* throughOutputNorm(const FrozenVector& outputNorm, const float* unnormed, float* hiddenGradient);
  void linearForward(const Linear& linear, const float* inputs, const Activations& kept, float* outputs,
                     bool accumulate = false);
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
  float *hiddenStates_, *normed_, *gated_;
  // For the backward pass alone.
  float *normedGradient_, *gatedGradient_, *attendedGradient_, *queryGradient_, *keyGradient_, *valueGradient_,
      *lowRankGradient_;
};

}  // namespace whorl::llm
