#include "language/generation.h"

namespace whorl::language {

Generation::Generation(Backend& backend, Arena& arena, const Weights& weights, const Adapter* adapter,
                       const GenerationLimits& limits)
    : backend_(backend),
      limits_(limits),
      decoder_(backend, weights, adapter),
      readout_(backend, weights),
      cache_(weights.layers.size()) {
  const int width = weights.architecture.keyShape().width();
  arena.carve([&](Carver& carver) {
    decoder_.carve(carver, limits.rows, limits.pathSlots, false);
    readout_.carve(carver, limits.draws);
    activations_ = {carver, weights.architecture, adapter, static_cast<size_t>(limits.rows)};
    keys_ = carver.take<uint64_t>(limits.draws);
    for (CacheLayer& layer : cache_) layer = {carver.take(limits.slots, width), carver.take(limits.slots, width)};
  });
}

size_t Generation::bytesPerSlot(const Architecture& architecture) {
  return 2 * sizeof(float) * architecture.layers * architecture.keyShape().width();
}

TokenScores Generation::extend(const Batch& batch, const Draws& draws) {
  decoder_.begin(batch);
  for (size_t layer = 0; layer < cache_.size() && !backend_.interrupted(); ++layer) {
    decoder_.forward(static_cast<int>(layer), activations_, &cache_[layer]);
  }
  upload(backend_, keys_, draws.keys);
  const bool greedy = draws.temperature == 0;
  return readout_.read(decoder_, draws.rows, greedy ? 1 : draws.temperature, [&](const ScoreLogits& score, int first) {
    backend_.transformerOps().enqueue(SampleLogits{score, greedy, draws.topK, draws.topP, keys_ + first});
  });
}

}  // namespace whorl::language
