#include "llm/tree_pass.h"

#include <numeric>

#include "core/error.h"

namespace whorl::llm {
namespace {

// A row that follows the one before it extends that row's path, and any other starts from a copy of its parent's.
Batch batchOf(const TokenTree& tree) {
  Batch batch{tree.tokens, {}, {}};
  for (int row = 0; row < batch.rows(); ++row) {
    const int parent = tree.parents[row];
    const Place above = parent < 0 ? Place{0, -1} : batch.places[parent];
    const int end = static_cast<int>(batch.paths.size());
    const bool extends = parent >= 0 && parent == row - 1;
    if (end > limits::kPathSlots - above.position - 2) {
      throw invalidArgument("A token tree", text("at most ", limits::kPathSlots, " tokens over all its sequences"),
                            "more");
    }
    for (int step = 0; !extends && step <= above.position; ++step)
      batch.paths.push_back(batch.paths[above.path + step]);
    batch.paths.push_back(row);
    batch.places.push_back({extends ? above.path : end, above.position + 1});
  }
  return batch;
}

}  // namespace

void TreePass::allocate(ArenaCursor& cursor, size_t rows, size_t pathSlots, size_t targets) {
  const Architecture& architecture = weights_.architecture;
  decoder_.allocate(cursor, rows, pathSlots, keep_ != Keep::nothing);
  lmHead_.allocate(cursor, targets);
  storedRows_ = replayed_ ? cursor.take<int32_t>(rows) : nullptr;
  if (!replayed_) {
    store_.emplace(backend_, weights_, adapter_, keep_);
    store_->place(cursor.take<std::byte>(rows, store_->bytesPerRow()));
  }
  if (keep_ == Keep::nothing) return;
  hiddenGradient_ = cursor.take(rows, architecture.hiddenShape().width());
  logprobGradient_ = cursor.take(targets);
  firsts_ = cursor.take<int32_t>(rows + 1);
}

size_t TreePass::bytesPerRow() {
  constexpr size_t kRows = 1024;
  ArenaCursor once, twice;
  allocate(once, kRows, kRows, kRows);
  allocate(twice, 2 * kRows, 2 * kRows, 2 * kRows);
  return divideUp(twice.used() - once.used(), kRows);
}

void TreePass::begin(Arena& arena, const TokenTree& tree) {
  const Batch batch = batchOf(tree);
  rows_ = batch.rows();
  firstTargets_.assign(rows_ + 1, 0);
  for (const int32_t row : tree.targetRows) ++firstTargets_[row + 1];
  std::partial_sum(firstTargets_.begin(), firstTargets_.end(), firstTargets_.begin());
  arena.allocate([&](ArenaCursor& cursor) { allocate(cursor, rows_, batch.paths.size(), targets()); });
  decoder_.begin(batch);
}

TokenScores TreePass::forward(Arena& arena, const TokenTree& tree, double temperature) {
  begin(arena, tree);
  for (int layer = 0; layer < layers() && !backend_.interrupted(); ++layer) {
    decoder_.forward(layer, keep_ != Keep::nothing);
    store_->save(layer, decoder_.activations(layer), {rows_});
  }
  return score(tree, temperature);
}

TokenScores TreePass::replay(Arena& arena, const TokenTree& tree, double temperature, const ActivationStore& store,
                             const std::vector<int32_t>& storedRows) {
  replayed_ = true;
  store_.emplace(store);
  begin(arena, tree);
  upload(backend_, storedRows_, storedRows);
  store.loadOutput(decoder_.hiddenStates(), {rows_, storedRows_});
  TokenScores scores = score(tree, temperature);
  scores.replayed = true;
  return scores;
}

// A log probability's gradient by its hidden state does not depend on the loss. Taken while the tile's logits exist,
// it spares the backward pass from making them again.
TokenScores TreePass::score(const TokenTree& tree, double temperature) {
  upload(backend_, lmHead_.tokens(), tree.targetTokens);
  return lmHead_.read(decoder_, tree.targetRows, {}, temperature, [&](ScoreLogits score, int first) {
    score.backward = keep_ != Keep::nothing;
    backend_.enqueue(score);
    if (!score.backward) return;
    backend_.enqueue(Project{.matrix = weights_.lmHeadMatrix(),
                             .transposed = true,
                             .rows = score.rows,
                             .from = {score.logits.data, score.logits.stride},
                             .to = {lmHead_.hidden()[first], lmHead_.hidden().stride},
                             .arithmetic = weights_.arithmetic});
  });
}

void TreePass::backward(const std::vector<float>& logprobGradient, float* adapterGradient) {
  const Padding hidden = weights_.architecture.hiddenShape();
  upload(backend_, logprobGradient_, logprobGradient);
  upload(backend_, firsts_, firstTargets_);
  backend_.enqueue(SumRows{rows_, hidden.width(), lmHead_.hidden().data, logprobGradient_, firsts_, hiddenGradient_});
  backend_.enqueue(
      RmsNormGradient{decoder_.norm(weights_.finalNorm, hidden, rows_, decoder_.hiddenStates(), hiddenGradient_),
                      hiddenGradient_, false});

  for (int layer = layers() - 1; layer >= 0 && !backend_.interrupted(); --layer) {
    store_->load(layer, decoder_.activations(layer), {rows_, storedRows_});
    if (keep_ == Keep::layerInputs && !replayed_) decoder_.recompute(layer);
    decoder_.backward(layer, hiddenGradient_, adapterGradient);
  }
  backend_.finish();
}

}  // namespace whorl::llm
