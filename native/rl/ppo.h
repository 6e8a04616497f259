#pragma once

#include <optional>

#include "nn/actor_critic.h"
#include "nn/adam.h"
#include "rl/collector.h"
#include "rl/sharded_epochs.h"

namespace whorl {

struct PpoConfig {
  uint64_t seed = 0;
  CollectorConfig collector;
  int minibatchSize;
  int epochs;
  float gamma = 0.99f;
  float lambda = 0.95f;
  float valueCoef = 0.5f;
  float valueClipRange = 0;  // zero for none, like the next
  float targetKl = 0;
  bool normalizeAdvantages = true;
  Normalization normalizeRewards = Normalization::off;
  AdamConfig adam = {.maxGradNorm = 0.5f};
};

// All that an update sends to the host.
struct UpdateReport {
  Progress progress;
  EpisodeTotals episodes;
  ScalarMoments rewards;  // before normalisation
  ScalarMoments returns;
  ScalarMoments advantages;
  double squaredValueUnit;  // from the critic's units to the reported ones
};

// Proximal policy optimisation. An update is begin(), learn(), and last commit() or rollBack(). A host
// environment's rollout comes before learn(), through collector().
class Ppo {
 public:
  Ppo(Backend& backend, const ModelSpec& spec, const PpoConfig& config);

  void begin(const UpdateSettings& settings);
  // Plays the rollout first, if the environment is built in. Throws if a gradient is not finite. After an
  // interrupt, the report and the state are undefined.
  UpdateReport learn();
  // The last stage of learn(): the epochs over a rollout whose advantages and returns are in place.
  UpdateReport optimize();

  void commit() { trainingState_.commit(); }
  void rollBack();
  // Drops the episodes under way, for when a host environment has to start new ones. Only between updates.
  void forgetEpisodes();

  const PpoConfig& config() const { return config_; }
  ActorCritic& model() { return model_; }
  Collector& collector() { return collector_; }
  TrainingState& trainingState() { return trainingState_; }

  // Of each sample. `values` goes on to the observations that follow the rollout.
  struct Estimates {
    Buffer<float> values, finalValues, advantages, returns;
  };
  Estimates& estimates() { return estimates_; }

 private:
  // All that can make one update's operations differ from the last one's.
  struct RolloutShape {
    int usable = 0;
    const uint8_t* masks = nullptr;

    bool operator==(const RolloutShape&) const = default;
  };

  void playUpdate();
  void normalizeRewards();
  void standardizeRewards();
  void estimateValues();
  void takeValuesFromRollout(float shift);
  void estimateAdvantages();
  void enqueueGae(float lambda);
  void runEpochs();
  PpoLoss loss() const;
  void optimizeMinibatches();
  void measure(const Buffer<float>& values, ScalarMoments& moments);
  UpdateReport readReport() const;

  Backend& backend_;
  const PpoConfig config_;
  Buffer<UpdateSettings> settings_;
  Buffer<UpdateReport> report_;
  ActorCritic model_;
  Adam adam_;
  Collector collector_;
  Rollout& rollout_;
  Estimates estimates_;
  std::optional<Normalizer> returnNormalizer_;
  Buffer<RewardCentering> centering_;
  Buffer<double> valueShift_;
  Buffer<float> stepsLeft_;
  Buffer<int32_t> order_;
  Buffer<AdvantageScaling> advantageScalings_;
  std::optional<ShardedEpochs> shardedEpochs_;  // for a model that has modules, in place of those two
  TrainingState trainingState_;
  std::unique_ptr<Graph> update_;
  RolloutShape updateShape_;
};

}  // namespace whorl
