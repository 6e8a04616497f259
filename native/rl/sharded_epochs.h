#pragma once

#include <functional>
#include <vector>

#include "nn/actor_critic.h"
#include "rl/rollout.h"

namespace whorl {

// PPO's epochs for a model that has modules. A minibatch is whole sequences, which are one step long unless the model
// is recurrent. It is cut into shards by its size alone. A thread takes a shard through the whole model and back, a
// piece at a time so that the activations stay in its cache, and the shards' gradients are added in order.
// Large gradients are added a wave of shards at a time, which gives the same sums and takes less memory.
class ShardedEpochs {
 public:
  ShardedEpochs(Backend& backend, ActorCritic& model, const Rollout& rollout, int minibatchSize);

  struct Update {
    uint64_t shuffleKey;
    int epochs;
    bool normalizeAdvantages;
    PpoLoss loss;  // but for its rows, samples and scaling
    Progress* progress;
    std::function<void()> optimizerStep;
  };
  void run(const Update& update);

 private:
  // Neighbouring sequences of a minibatch.
  struct Piece {
    int first;
    int sequences;
  };

  int shardCount(int sequences) const;
  int shardsPerWave() const;
  template <class Visit>
  void forEachPiece(int sequences, int shard, const Visit& visit) const;
  // Of a sequence's step; negative beyond the rollout's end.
  int sampleOf(int sequence, int step) const;
  bool counts(int sample) const { return sample >= 0 && (skipped_.empty() || !skipped_[sample]); }
  // Lays out the rows, and returns the moments of the advantages that count.
  Moments arrange(std::span<const int32_t> sequences);
  // Sets the part's gradient, and adds to `terms`.
  void runShard(int sequences, int shard, ActorCritic::Part part, PpoLoss loss, float* gradient, LossTerms* terms,
                const Lane& lane) const;
  void findGradient(std::span<const int32_t> sequences, const PpoLoss& loss, Progress* progress);

  Backend& backend_;
  ActorCritic& model_;
  const Rollout& rollout_;
  const int length_;  // of a sequence
  const int perMinibatch_;
  const int perPiece_;
  const int tasksPerShard_;
  const int perWave_;

  // The host's copies of the rollout's arrays.
  std::vector<float> advantages_;
  std::vector<uint8_t> skipped_, starts_;

  // Of the minibatch, piece after piece.
  Buffer<int32_t> order_, samples_;
  Buffer<uint8_t> rowStarts_;
  Buffer<float> states_;
  Buffer<AdvantageScaling> scaling_;
  Buffer<float> gradients_;  // of a wave's shards, but for the minibatch's first
  Buffer<LossTerms> terms_;  // of each task
};

}  // namespace whorl
