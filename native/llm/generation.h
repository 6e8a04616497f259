#pragma once

#include "llm/lm_head.h"

namespace whorl::llm {

struct GenerationLimits {
  int slots;  // in the KV cache
  int rows;   // in one batch, like the next two
  int pathSlots;
  int draws;

  bool operator==(const GenerationLimits&) const = default;
};

struct SamplingSettings {
  double temperature;  // zero takes the likeliest token, and scores it at a temperature of 1
  int topK;
  double topP;

  bool operator==(const SamplingSettings&) const = default;
};

struct Draws {
  std::vector<int32_t> rows;  // after which a token is drawn
  std::vector<uint64_t> keys;
  std::vector<SamplingSettings> settings;
  std::vector<std::vector<int32_t>> excluded = {};  // the tokens that each draw may not take; or no lists at all
};

// A KV cache, and the steps that extend it. Sequences share a prefix by sharing its slots.
class Generation {
 public:
  Generation(Backend& backend, Arena& arena, const Weights& weights, const Adapter* adapter,
             const GenerationLimits& limits);

  static size_t bytesPerSlot(const Weights& weights);
  const GenerationLimits& limits() const { return limits_; }

  // One step, in which prefill and decoding mix freely. A token may attend to slots that this same batch fills.
  TokenScores extend(const Batch& batch, const Draws& draws);

  // From the first step on, and until it stops. The recording must last as long.
  void record(Recording& recording);
  void stopRecording() { recording_ = nullptr; }
  // It also stops when the recording is full, or a step is cut short. The recording is then of no use.
  bool isRecording() const { return recording_; }

 private:
  bool addRows(Recording& recording, const Batch& batch);

  Backend& backend_;
  const GenerationLimits limits_;
  Decoder decoder_;
  LmHead lmHead_;
  std::vector<KvCacheLayer> kvCache_;
  uint64_t* randomKeys_;
  Recording* recording_ = nullptr;
  std::vector<int32_t> recordedRowOfSlot_;
  int32_t* recordedRows_;  // of the batch
};

}  // namespace whorl::llm
