#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "llm/adapter.h"
#include "llm/arena.h"
#include "llm/batch.h"

// What a forward pass computes that its backward pass needs, and where that waits in between.
namespace whorl::llm {

// One layer's, for the rows of one batch.
struct Activations {
  Activations(ArenaCursor& cursor, const LayerSpec& spec, int hiddenWidth, int rank, size_t rows);

  float *input, *mlpInput;      // the hidden states before the layer, and after its attention
  float *rawQueries, *rawKeys;  // before the QK norm; without one, the queries and the keys themselves
  float *queries, *keys, *values, *attended;
  float *gates, *ups;
  float *attentionOutput = nullptr, *mlpOutput = nullptr;  // before the output norms, in a layer that has them
  std::array<float*, Layer::kLinears> lowRank;             // x A, by each linear's place

  struct Array {
    float* data;
    int width;
    bool exact;  // stays float32 in bf16 arithmetic
  };
  std::vector<Array> arrays;  // each of the above once, `input` first
};

// What a forward pass keeps for the backward one. With the layers' inputs alone, that computes each layer again:
// gradient checkpointing.
enum class Keep { nothing, layerInputs, everything };

// Every layer's activations and the last one's output, token by token, in the precision of the model's arithmetic.
class ActivationStore {
 public:
  // It has no memory until it is given a place.
  ActivationStore(Backend& backend, const Weights& weights, const Adapter* adapter, Keep keep);

  size_t bytesPerRow() const { return rowBytes_; }
  void place(std::byte* memory) { memory_ = memory; }

  // A batch's rows lie at `places` in the store, or without those in its first rows.
  struct Rows {
    int count;
    const int32_t* places = nullptr;
  };
  void save(int layer, const Activations& activations, Rows rows) const;
  void load(int layer, const Activations& activations, Rows rows) const;
  void saveOutput(const float* hiddenStates, Rows rows) const;
  void loadOutput(float* hiddenStates, Rows rows) const;

 private:
  struct Field {
    size_t offset;
    int width;
    Precision precision;
  };

  RowArray<void> arrayOf(const Field& field, Rows rows) const {
    return {memory_ + field.offset, rows.places, field.precision, rowBytes_};
  }
  void load(const Field& field, float* target, Rows rows) const;

  Backend& backend_;
  std::vector<std::vector<Field>> fields_;  // by layer, as in Activations::arrays
  Field output_;
  size_t rowBytes_ = 0;
  std::byte* memory_ = nullptr;
};

// The activations of all that generation has computed since the adapter last changed. A token's do not depend on its
// batch, so they are the very bits that a forward pass over the same tokens would compute again.
class Recording {
 public:
  Recording(Backend& backend, const Weights& weights, const Adapter* adapter, int capacity);

  int capacity() const { return capacity_; }
  bool empty() const { return children_.empty(); }
  const ActivationStore& store() const { return store_; }
  void clear() { children_.clear(); }

  // The row for a token after the row `parent`, or after -1 for a first token. It is -1 once they have run out.
  int32_t add(int32_t parent, int32_t token);
  // The row of each of the tree's tokens, if all have one.
  std::optional<std::vector<int32_t>> find(const TokenTree& tree) const;

 private:
  static uint64_t keyOf(int32_t parent, int32_t token) {
    return uint64_t{static_cast<uint32_t>(parent)} << 32 | static_cast<uint32_t>(token);
  }

  const int capacity_;
  ActivationStore store_;
  Buffer<std::byte> memory_;
  std::unordered_map<uint64_t, int32_t> children_;
};

}  // namespace whorl::llm
