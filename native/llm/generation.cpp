#include "llm/generation.h"

#include <algorithm>

namespace whorl::llm {
namespace {

// Draws after one row need its logits once. Those that repeat a row go last, and copy the first one's.
struct Sharing {
  std::vector<int32_t> order;   // of the draws
  std::vector<int32_t> places;  // of each draw in that order
  std::vector<int32_t> copied;  // for each repeat, the place of its first
};

Sharing shareRows(const std::vector<int32_t>& rows) {
  const int count = static_cast<int>(rows.size());
  Sharing sharing{{}, std::vector<int32_t>(count), {}};
  for (const bool repeats : {false, true}) {
    for (int draw = 0; draw < count; ++draw) {
      const int first = count > LmHead::kTileRows
                            ? draw
                            : static_cast<int>(std::find(rows.begin(), rows.end(), rows[draw]) - rows.begin());
      if ((first < draw) != repeats) continue;
      sharing.places[draw] = static_cast<int32_t>(sharing.order.size());
      sharing.order.push_back(draw);
      if (repeats) sharing.copied.push_back(sharing.places[first]);
    }
  }
  return sharing;
}

template <class T>
std::vector<T> picked(const std::vector<T>& values, const std::vector<int32_t>& indices) {
  std::vector<T> result;
  for (const int32_t index : indices) result.push_back(values[index]);
  return result;
}

// Few steps exclude tokens, so these are not in the arena.
class ExclusionBuffers {
 public:
  ExclusionBuffers(Backend& backend, const Draws& draws, const Sharing& sharing) {
    if (draws.excluded.empty()) return;
    std::vector<int32_t> starts{0}, tokens;
    for (const int32_t draw : sharing.order) {
      tokens.insert(tokens.end(), draws.excluded[draw].begin(), draws.excluded[draw].end());
      starts.push_back(static_cast<int32_t>(tokens.size()));
    }
    starts_ = Buffer(backend, starts);
    tokens_ = Buffer(backend, tokens);
    remaining_ = Buffer<float>(backend, sharing.order.size());
  }

  Exclusions from(int first) const {
    if (remaining_.size() == 0) return {};
    return {starts_.address() + first, tokens_.address(), remaining_.address() + first};
  }

  std::vector<float> remaining(const Sharing& sharing) const {
    return remaining_.size() == 0 ? std::vector<float>() : picked(remaining_.download(), sharing.places);
  }

 private:
  Buffer<int32_t> starts_, tokens_;
  Buffer<float> remaining_;
};

}  // namespace

Generation::Generation(Backend& backend, Arena& arena, const Weights& weights, const Adapter* adapter,
                       const GenerationLimits& limits)
    : backend_(backend),
      limits_(limits),
      decoder_(backend, weights, adapter),
      lmHead_(backend, weights),
      kvCache_(weights.layers.size()) {
  const int slots = roundUp(limits.slots, kPageSlots);
  arena.allocate([&](ArenaCursor& cursor) {
    decoder_.allocate(cursor, limits.rows, limits.pathSlots, false);
    lmHead_.allocate(cursor, limits.draws);
    recordedRows_ = cursor.take<int32_t>(limits.rows);
    randomKeys_ = cursor.take<uint64_t>(limits.draws);
    for (size_t layer = 0; layer < kvCache_.size(); ++layer) {
      const size_t bytes = bytesOf(weights.arithmetic) * weights.architecture.layers[layer].keyShape().width();
      kvCache_[layer] = {cursor.take<std::byte>(slots, bytes), cursor.take<std::byte>(slots, bytes)};
    }
  });
}

size_t Generation::bytesPerSlot(const Weights& weights) {
  size_t bytes = 0;
  for (const LayerSpec& layer : weights.architecture.layers)
    bytes += 2 * bytesOf(weights.arithmetic) * layer.keyShape().width();
  return bytes;
}

void Generation::record(Recording& recording) {
  recording_ = &recording;
  recordedRowOfSlot_.assign(limits_.slots, -1);
}

// Returns whether all had room.
bool Generation::addRows(Recording& recording, const Batch& batch) {
  std::vector<int32_t> rows;
  for (const auto [path, position] : batch.places) {
    const int32_t* const slot = &batch.paths[path + position];
    rows.push_back(recording.add(position == 0 ? -1 : recordedRowOfSlot_[slot[-1]], batch.tokens[rows.size()]));
    if (rows.back() < 0) return false;
    recordedRowOfSlot_[*slot] = rows.back();
  }
  upload(backend_, recordedRows_, rows);
  return true;
}

TokenScores Generation::extend(const Batch& batch, const Draws& draws) {
  // Set aside until the rows are whole, so that neither an interrupt nor an exception leaves half of one.
  Recording* recording = std::exchange(recording_, nullptr);
  if (recording && !addRows(*recording, batch)) recording = nullptr;
  const ActivationStore::Rows recorded{batch.rows(), recordedRows_};
  decoder_.begin(batch);
  for (int layer = 0; layer < static_cast<int>(kvCache_.size()) && !backend_.interrupted(); ++layer) {
    decoder_.forward(layer, recording, &kvCache_[layer]);
    if (recording) recording->store().save(layer, decoder_.activations(layer), recorded);
  }
  if (recording) recording->store().saveOutput(decoder_.hiddenStates(), recorded);
  if (!backend_.interrupted()) recording_ = recording;

  const Sharing sharing = shareRows(draws.rows);
  upload(backend_, randomKeys_, picked(draws.keys, sharing.order));
  const ExclusionBuffers excluded(backend_, draws, sharing);
  const std::vector<SamplingSettings> settings = picked(draws.settings, sharing.order);
  // One operation for each run of rows with the same settings.
  const auto sample = [&](const ScoreLogits& tile, int first) {
    for (int start = 0, end = 0; start < tile.rows; start = end) {
      const SamplingSettings& run = settings[first + start];
      while (end < tile.rows && settings[first + end] == run) ++end;
      const bool greedy = run.temperature == 0;
      const ScoreLogits score{.rows = end - start,
                              .vocab = tile.vocab,
                              .logits = {tile.logits[start], tile.logits.stride},
                              .temperature = greedy ? 1 : run.temperature,
                              .tokens = tile.tokens + start,
                              .logprobs = tile.logprobs + start,
                              .entropies = tile.entropies + start};
      backend_.enqueue(
          SampleLogits{score, greedy, run.topK, run.topP, randomKeys_ + first + start, excluded.from(first + start)});
    }
  };
  const TokenScores scores = lmHead_.read(decoder_, picked(draws.rows, sharing.order), sharing.copied, 1, sample);
  return {picked(scores.tokens, sharing.places), picked(scores.logprobs, sharing.places),
          picked(scores.entropies, sharing.places), excluded.remaining(sharing)};
}

}  // namespace whorl::llm
