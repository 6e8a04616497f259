#pragma once

#include "llm/decoder.h"

namespace whorl::llm {

struct TokenScores {
  std::vector<int32_t> tokens;
  std::vector<float> logprobs;
  std::vector<float> entropies;
  std::vector<float> remaining = {};  // only of draws with Exclusions
  bool replayed = false;              // whether a recording took the place of the layers
};

// Turns chosen hidden states into logits, a tile of rows at a time, so that all of them never exist together.
class LmHead {
 public:
  LmHead(Backend& backend, const Weights& weights) : backend_(backend), weights_(weights) {}

  void allocate(ArenaCursor& cursor, size_t count) {
    const Matrix matrix = weights_.lmHeadMatrix();
    rows_ = cursor.take<int32_t>(count);
    copied_ = cursor.take<int32_t>(kTileRows);
    hidden_ = cursor.take(count, matrix.inputs);
    tokens_ = cursor.take<int32_t>(count);
    logprobs_ = cursor.take(count);
    entropies_ = cursor.take(count);
    // Vocabularies are often multiples of 4096, whose rows would all compete for the same cache sets.
    logits_.stride = matrix.outputs + kPanelWidth;
    logits_.data = cursor.take(std::min<size_t>(count, kTileRows), logits_.stride);
  }

  // Calls use(score, first) for each tile, with its logits in place, to enqueue what becomes of them.
  // If all fit one tile, each of the last rows may be `copied` from an earlier one, by its place, and not computed.
  template <class Use>
  TokenScores read(const Decoder& decoder, const std::vector<int32_t>& rows, const std::vector<int32_t>& copied,
                   double temperature, const Use& use) {
    const Matrix matrix = weights_.lmHeadMatrix();
    const int count = static_cast<int>(rows.size());
    upload(backend_, rows_, rows);
    backend_.enqueue(CopyRows{count, matrix.inputs, {decoder.hiddenStates(), rows_}, {hidden_}});
    backend_.enqueue(decoder.norm(weights_.finalNorm, weights_.architecture.hiddenShape(), count, hidden_, hidden_));
    for (int first = 0, tiles = divideUp(count, kTileRows); tiles > 0 && !backend_.interrupted(); --tiles) {
      const int height = divideUp(count - first, tiles);
      const int computed = height - static_cast<int>(copied.size());
      backend_.enqueue(Project{.matrix = matrix,
                               .rows = computed,
                               .from = {hidden()[first], hidden().stride},
                               .to = logits_,
                               .arithmetic = weights_.arithmetic});
      if (computed < height) {
        upload(backend_, copied_, copied);
        backend_.enqueue(CopyRows{
            height - computed, static_cast<int>(logits_.stride), {logits_.data, copied_}, {logits_[computed]}});
      }
      use(ScoreLogits{height, weights_.architecture.vocab, logits_, temperature, tokens_ + first, logprobs_ + first,
                      entropies_ + first},
          first);
      first += height;
    }
    return {download(backend_, tokens_, count), download(backend_, logprobs_, count),
            download(backend_, entropies_, count)};
  }

  int32_t* tokens() const { return tokens_; }
  // The chosen rows after the last norm. A tile's are free once its logits are made.
  Strided<float> hidden() const { return {hidden_, static_cast<size_t>(weights_.lmHeadMatrix().inputs)}; }

  static constexpr int kTileRows = 144;

 private:
  Backend& backend_;
  const Weights& weights_;
  int32_t *rows_, *copied_, *tokens_;
  float *hidden_, *logprobs_, *entropies_;
  Strided<float> logits_;
};

}  // namespace whorl::llm
