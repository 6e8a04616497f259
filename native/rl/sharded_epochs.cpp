#include "rl/sharded_epochs.h"

#include <algorithm>
#include <bit>

namespace whorl {
namespace {

// A cell's product at each step is efficient from about this many rows.
constexpr int kSequencesTogether = 8;

int sequencesPerPiece(const ActorCritic& model, int length) {
  constexpr size_t kPieceFloats = 1 << 21, kMostRows = 128;
  const auto floats = [&](int sequences) {
    return model.workspaceSize({.steps = length, .sequences = sequences, .training = true});
  };
  const size_t most = std::max<size_t>(kSequencesTogether, kMostRows / length);
  return static_cast<int>(std::clamp<size_t>(kPieceFloats / (floats(2) - floats(1)), 1, most));
}

}  // namespace

ShardedEpochs::ShardedEpochs(Backend& backend, ActorCritic& model, const Rollout& rollout, int minibatchSize)
    : backend_(backend),
      model_(model),
      rollout_(rollout),
      length_(rollout.sequenceLength),
      perMinibatch_(std::clamp(minibatchSize / length_, 1, rollout.sequences())),
      perPiece_(sequencesPerPiece(model, length_)),
      tasksPerShard_(model.sharesLayers() ? 1 : 2),
      perWave_(shardsPerWave()),
      order_(backend, static_cast<size_t>(perMinibatch_) * length_),
      samples_(backend, order_.size()),
      rowStarts_(backend, model.stateSize() ? order_.size() : 0),
      states_(backend, static_cast<size_t>(perMinibatch_) * model.stateSize()),
      scaling_(backend, 1),
      gradients_(backend, std::min(shardCount(perMinibatch_) - 1, perWave_) * model.parameters().size()),
      terms_(backend, tasksPerShard_ * shardCount(perMinibatch_)) {
  // So that a sequence too long for the memory is refused before any is played.
  const int sequences = std::min(perPiece_, divideUp(perMinibatch_, shardCount(perMinibatch_)));
  model.reserveWorkspace({.steps = length_, .sequences = sequences, .training = true}, {0, backend});
}

// A power of two, which most thread counts share evenly. It is never more for fewer sequences.
int ShardedEpochs::shardCount(int sequences) const {
  // Each shard clears a whole gradient, which is then added to the others.
  constexpr double kWorkPerParameter = 128, kGradientFloats = 1 << 25, kMostShards = 32;
  const double parameters = static_cast<double>(model_.parameters().size());
  const double work = model_.multiplyAdds() * length_ * sequences;
  const double worthwhile =
      std::min({work / std::max(kWorkPerParameter * parameters, kLeastTaskWork),
                1.0 * sequences / std::min(kSequencesTogether, perPiece_), kGradientFloats / parameters, kMostShards});
  // A second thread is worth more than any of that.
  const bool splits = tasksPerShard_ == 1 && sequences > 1 && work > std::max(16 * parameters, 2 * kLeastTaskWork);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(worthwhile, splits ? 2.0 : 1.0))));
}

// The threads meet after each wave, so it has work for all of them.
int ShardedEpochs::shardsPerWave() const {
  constexpr int64_t kWaveFloats = 1 << 22;
  const auto affordable = static_cast<int>(std::max<int64_t>(kWaveFloats / model_.parameters().size(), 1));
  return roundUp(affordable, divideUp(backend_.lanes(), tasksPerShard_));
}

template <class Visit>
void ShardedEpochs::forEachPiece(int sequences, int shard, const Visit& visit) const {
  const auto part = [](int64_t whole, int index, int parts) { return static_cast<int>(whole * index / parts); };
  const int shards = shardCount(sequences);
  const int first = part(sequences, shard, shards), size = part(sequences, shard + 1, shards) - first;
  const int pieces = divideUp(size, perPiece_);
  for (int piece = 0; piece < pieces; ++piece) {
    const int begin = part(size, piece, pieces);
    visit(Piece{first + begin, part(size, piece + 1, pieces) - begin});
  }
}

int ShardedEpochs::sampleOf(int sequence, int step) const {
  const int at = sequence / rollout_.envs * length_ + step;
  return at < rollout_.steps ? at * rollout_.envs + sequence % rollout_.envs : -1;
}

void ShardedEpochs::run(const Update& update) {
  advantages_ = download(backend_, update.loss.advantages, rollout_.samples);
  skipped_ = download(backend_, rollout_.skipped.address(), rollout_.skippedOrNull() ? rollout_.samples : 0);
  starts_ = rollout_.starts.download();
  std::vector<int32_t> usable, sequences;
  for (int sequence = 0; sequence < rollout_.sequences(); ++sequence) {
    int step = 0;
    while (step < length_ && !counts(sampleOf(sequence, step))) ++step;
    if (step < length_) usable.push_back(sequence);
  }

  const int count = static_cast<int>(usable.size());
  PpoLoss loss = update.loss;
  loss.scaling = update.normalizeAdvantages ? scaling_.address() : nullptr;
  for (int epoch = 0; epoch < update.epochs; ++epoch) {
    const Permutation permutation(childKey(update.shuffleKey, epoch), count);
    for (int first = 0; first < count; first += perMinibatch_) {
      if (backend_.interrupted() || download(backend_, update.progress, 1)[0].halt != Halt::no) return;
      sequences.resize(std::min(perMinibatch_, count - first));
      for (size_t index = 0; index < sequences.size(); ++index) {
        sequences[index] = usable[permutation[first + static_cast<int>(index)]];
      }
      const Moments advantages = arrange(sequences);
      scaling_.set(standardizing(advantages));
      loss.rows = static_cast<int>(advantages.count);
      findGradient(sequences, loss, update.progress);
      update.optimizerStep();
    }
  }
}

Moments ShardedEpochs::arrange(std::span<const int32_t> sequences) {
  const int count = static_cast<int>(sequences.size());
  const size_t rows = sequences.size() * length_;
  std::vector<int32_t> order(rows), samples(rows);
  std::vector<uint8_t> starts(starts_.empty() ? 0 : rows);
  MomentsSum advantages;
  for (int shard = 0; shard < shardCount(count); ++shard) {
    forEachPiece(count, shard, [&](Piece piece) {
      for (int index = 0; index < piece.sequences; ++index) {
        const int first = sampleOf(sequences[piece.first + index], 0);
        size_t row = static_cast<size_t>(piece.first) * length_ + index;
        for (int step = 0, sample = first; step < length_; ++step, row += piece.sequences, sample += rollout_.envs) {
          // A short sequence is filled up with rows that count for nothing.
          const bool real = sample < rollout_.samples, counted = real && counts(sample);
          order[row] = real ? sample : first;
          samples[row] = counted ? sample : -1;
          if (!starts.empty()) starts[row] = !real || starts_[sample];
          if (counted) advantages.add(advantages_[sample]);
        }
      }
    });
  }
  order_.upload(order);
  samples_.upload(samples);
  rowStarts_.upload(starts);
  return advantages.moments();
}

void ShardedEpochs::runShard(int sequences, int shard, ActorCritic::Part part, PpoLoss loss, float* gradient,
                             LossTerms* terms, const Lane& lane) const {
  const size_t firstCritic = model_.firstCriticParameter(), stateSize = model_.stateSize();
  const size_t begin = part == ActorCritic::Part::critic ? firstCritic : 0;
  const size_t end = part == ActorCritic::Part::actor ? firstCritic : static_cast<size_t>(model_.parameters().size());
  lane.backend.clear(gradient + begin, (end - begin) * sizeof(float));
  forEachPiece(sequences, shard, [&](Piece piece) {
    if (backend_.interrupted()) return;
    const size_t row = static_cast<size_t>(piece.first) * length_;
    loss.samples = samples_.address() + row;
    const Batch batch{.steps = length_,
                      .sequences = piece.sequences,
                      .training = true,
                      .observations = &rollout_.observations,
                      .order = order_.address() + row,
                      .stateSize = model_.stateSize(),
                      .state = stateSize ? states_.address() + piece.first * stateSize : nullptr,
                      .starts = stateSize ? rowStarts_.address() + row : nullptr};
    model_.addGradient(batch, part, loss, gradient, terms, lane);
  });
}

void ShardedEpochs::findGradient(std::span<const int32_t> sequences, const PpoLoss& loss, Progress* progress) {
  using enum ActorCritic::Part;
  const int count = static_cast<int>(sequences.size()), shards = shardCount(count);
  const size_t size = model_.parameters().size(), stateSize = model_.stateSize();
  for (size_t index = 0; stateSize > 0 && index < sequences.size(); ++index) {
    backend_.copy(states_.address() + index * stateSize, rollout_.states.address() + sequences[index] * stateSize,
                  stateSize * sizeof(float));
  }
  model_.prepareBackward();
  terms_.clear();
  AddGradients sum{.count = size, .added = gradients_.address(), .total = model_.parameters().gradient().address()};
  for (int first = 0; first < shards; first += perWave_) {
    if (first > 0) backend_.enqueue(sum);
    const int wave = std::min(perWave_, shards - first), firstAdded = std::max(first, 1);
    // Each network's tasks come together, so that two threads keep one network each.
    backend_.runTasks(tasksPerShard_ * wave, [&](int task, const Lane& lane) {
      const int shard = first + task % wave, network = task / wave;
      const ActorCritic::Part part = tasksPerShard_ == 1 ? both : network == 0 ? actor : critic;
      float* const gradient = shard == 0 ? sum.total : gradients_.address() + (shard - firstAdded) * size;
      runShard(count, shard, part, loss, gradient, terms_.address() + network * shards + shard, lane);
    });
    sum.parts = first + wave - firstAdded;
  }
  backend_.enqueue(SumShards{.gradients = sum,
                             .firstCritic = static_cast<int>(model_.firstCriticParameter()),
                             .tasks = tasksPerShard_ * shards,
                             .terms = terms_.address(),
                             .loss = loss,
                             .progress = progress});
}

}  // namespace whorl
