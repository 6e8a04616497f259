#pragma once

#include "llm/lm_head.h"

namespace whorl::llm {

// One forward pass over a tree, and perhaps the backward pass after it.
class TreePass {
 public:
  TreePass(Backend& backend, const Weights& weights, const Adapter* adapter, Keep keep)
      : backend_(backend),
        weights_(weights),
        adapter_(adapter),
        keep_(keep),
        decoder_(backend, weights, adapter),
        lmHead_(backend, weights) {}

  // What each row costs, with one target. A tile of logits comes on top.
  size_t bytesPerRow();

  TokenScores forward(Arena& arena, const TokenTree& tree, double temperature);
  // The same, but with the activations of a store, in these rows of it. It must last until the backward pass.
  TokenScores replay(Arena& arena, const TokenTree& tree, double temperature, const ActivationStore& store,
                     const std::vector<int32_t>& storedRows);
  // Takes the loss's gradient by each target's log probability. Call it at most once.
  void backward(const std::vector<float>& logprobGradient, float* adapterGradient);

  size_t targets() const { return firstTargets_.back(); }

 private:
  void allocate(ArenaCursor& cursor, size_t rows, size_t pathSlots, size_t targets);
  int layers() const { return static_cast<int>(weights_.layers.size()); }
  void begin(Arena& arena, const TokenTree& tree);
  TokenScores score(const TokenTree& tree, double temperature);

  Backend& backend_;
  const Weights& weights_;
  const Adapter* adapter_;
  const Keep keep_;
  Decoder decoder_;
  LmHead lmHead_;
  int rows_ = 0;
  std::vector<int32_t> firstTargets_;  // of each row, and the end of the last one's
  std::optional<ActivationStore> store_;
  bool replayed_ = false;
  float *hiddenGradient_, *logprobGradient_;
  int32_t *firsts_, *storedRows_;
};

}  // namespace whorl::llm
