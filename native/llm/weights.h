#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "llm/architecture.h"
#include "ops/buffer.h"

namespace whorl::llm {

// The matrices' memory, zeroed. Small ones share blocks, so that they too can lie in huge pages.
class MatrixMemory {
 public:
  std::byte* take(Backend& backend, size_t bytes);

 private:
  std::vector<Buffer<std::byte>> blocks_;
  std::span<std::byte> spare_;
  size_t shared_ = 0;  // the bytes of all shared blocks
};

// It takes no memory until its first rows are stored.
class FrozenMatrix {
 public:
  FrozenMatrix() = default;
  FrozenMatrix(Padding outputs, Padding inputs) : outputs_(outputs), inputs_(inputs) {}

  // The next whole rows, which are in `given` precision. They are `stored` like the earlier ones, as StoreRows allows.
  void append(Backend& backend, MatrixMemory& memory, Precision given, Precision stored,
              std::span<const std::byte> rows);
  bool complete() const { return stored_ == outputs_.unpadded(); }
  bool empty() const { return stored_ == 0; }
  Padding outputs() const { return outputs_; }
  Padding inputs() const { return inputs_; }
  Matrix view() const { return {data_, precision_, outputs_.width(), inputs_.width(), inputs_.size}; }

 private:
  Padding outputs_{}, inputs_{};
  Precision precision_ = Precision::f32;
  int stored_ = 0;
  std::byte* data_ = nullptr;
};

// A norm's weights or a bias.
struct FrozenVector {
  void store(Backend& backend, std::span<const float> values);

  Padding shape = {};
  float offset = 0;         // is added to the values as they are stored
  Buffer<float> data = {};  // empty until stored
};

struct Linear {
  std::string name;
  FrozenMatrix weight;
  FrozenVector bias;  // may stay empty
  int place = 0;      // among its layer's linears
};

struct Layer {
  static constexpr int kLinears = 7;

  Linear query, key, value, output, gate, up, down;
  FrozenVector attentionNorm, mlpNorm, queryNorm, keyNorm, attentionOutputNorm, mlpOutputNorm;
};

// The frozen model. The decoder reads its members; a loader finds them by the names that Hugging Face gives them.
struct Weights {
  explicit Weights(const Architecture& architecture);
  Weights(const Weights&) = delete;

  bool complete() const;
  Matrix lmHeadMatrix() const { return (lmHead.empty() ? embedding : lmHead).view(); }

  const Architecture architecture;
  Precision arithmetic = Precision::f32;  // or bf16: of the products, the KV cache and stored activations
  MatrixMemory memory;
  FrozenMatrix embedding;
  FrozenMatrix lmHead;  // stays empty when it is tied to the embedding
  FrozenVector finalNorm;
  std::vector<Layer> layers;

  std::map<std::string, FrozenMatrix*> matrices;  // such as "model.layers.0.mlp.up_proj.weight"
  std::map<std::string, FrozenVector*> vectors;   // such as "model.norm.weight"
  std::map<std::string, const Linear*> linears;   // such as "model.layers.0.mlp.up_proj"

 private:
  std::vector<const FrozenVector*> norms_;
};

}  // namespace whorl::llm
