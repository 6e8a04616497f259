#include <atomic>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "core/lockstep.h"
#include "rl/envs/builtin.h"

namespace whorl::cpu {
namespace {

double multiplyAdds(const MlpLayout& network, double rows) { return rows * network.size; }

// A minibatch is cut into shards, each with a gradient of its own; the gradients are then added in
// order, slice by slice.
constexpr int kChunksPerShard = 2;
constexpr int kMostShards = 32;
constexpr int kShardGradientFloats = 1 << 25;
// With more, it is worth handing them out, so that a fast thread can relieve a slow one.
constexpr int kMostShardsInLockstep = 4;

// Keeps what one task writes off the cache lines of the others.
template <class T>
struct alignas(64) CacheAligned {
  T value;
};

void applyLoss(const Kernels& kernels, const PpoLoss& loss, int network, const LossChunk& chunk, LossTerms& sums) {
  (network == PpoLoss::kActor ? kernels.policyLoss : kernels.valueLoss)(loss, chunk, sums);
}

// An epoch as one network's thread sees it, with a copy of all that it writes. Where the actor's arrays run on into the
// critic's, each core's prefetcher takes lines from the other at every step, which can make Adam three times as slow.
class alignas(128) NetworkEpoch : public PpoEpoch {
 public:
  static size_t room(size_t parameters) { return 4 * parameters + 2 * kGap; }

  NetworkEpoch(const PpoEpoch& shared, int network, float* room)
      : PpoEpoch(shared),
        shared_(shared),
        first_(whole.parametersBefore(network)),
        progress_(*whole.progress),
        steps_(*adam.steps),
        pass_(whole.networks[network]) {
    adam.count = pass_.size();
    adam.progress = whole.progress = &progress_;
    adam.steps = &steps_;
    pass_.mlp.parameters = adam.parameters = room + kGap;
    adam.gradient = pass_.gradient = adam.parameters + adam.count;
    adam.firstMoments = pass_.gradient + adam.count;
    adam.secondMoments = adam.firstMoments + adam.count;
    whole.loss.head.logStd = adam.parameters + pass_.mlp.layout.size;
  }
  NetworkEpoch(const NetworkEpoch&) = delete;

  void copyIn() {
    for (const auto array : kState) std::copy_n(shared_.adam.*array + first_, adam.count, adam.*array);
  }

  void copyOut() const {
    for (const auto array : kState) std::copy_n(adam.*array, adam.count, shared_.adam.*array + first_);
    std::copy_n(pass_.gradient, adam.count, shared_.whole.networks[0].gradient + first_);
    if (first_ > 0) return;  // both networks have kept the same accounts
    *shared_.whole.progress = progress_;
    *shared_.adam.steps = steps_;
  }

 private:
  static constexpr size_t kGap = 1024;
  static constexpr float* AdamStep::* kState[] = {&AdamStep::parameters, &AdamStep::firstMoments,
                                                  &AdamStep::secondMoments};

  const PpoEpoch& shared_;
  const int first_;  // of its parameters
  Progress progress_;
  double steps_;
  MlpBackward& pass_;
};

}  // namespace

void CpuBackend::enqueue(const MlpForward& op) {
  const MlpLayout& network = op.mlp.layout;
  if (op.errorFlag && !kernels_.allFinite(op.inputs, static_cast<size_t>(op.rows) * network.inputs)) *op.errorFlag = 1;
  const int width = network.output.outputs;
  const int chunks = divideUp(op.rows, kChunkRows);
  const int tasks = taskCount(chunks, multiplyAdds(network, op.rows));
  reserveActivations(network, Pass::forward, tasks);
  forEachPart(chunks, tasks, [&](int firstChunk, int endChunk, int lane) {
    const Activations memory = activations(network, lane);
    const int end = std::min(endChunk * kChunkRows, op.rows);
    for (int next = firstChunk * kChunkRows; next < end && !interrupted();) {
      int32_t rows[kChunkRows];
      int count = 0;
      for (; next < end && count < kChunkRows; ++next) {
        if (!op.only || op.only[next]) rows[count++] = next;
      }
      if (count == 0) break;
      kernels_.forward(network, op.mlp.parameters, {op.inputs, rows, count, op.mlp.scaling}, memory);
      for (int row = 0; row < count; ++row) {
        float* target = op.outputs + static_cast<size_t>(rows[row]) * width;
        for (int output = 0; output < width; ++output) target[output] = memory.outputs[output * kChunkRows + row];
      }
    }
  });
}

// The tasks that an MlpGradient is made of.
template <class Loss>
class CpuBackend::Shards {
 public:
  static int countFor(const MlpGradient<Loss>& op) {
    const int affordable = std::clamp(kShardGradientFloats / op.parameterCount(), 1, kMostShards);
    return std::clamp(divideUp(op.rows, kChunkRows) / kChunksPerShard, 1, affordable);
  }

  // Comes first, and serves for fewer rows too.
  static void reserve(CpuBackend& backend, const MlpGradient<Loss>& op) {
    const int shards = countFor(op);
    for (const MlpBackward& each : op.networks)
      backend.reserveActivations(each.mlp.layout, Pass::backward, Loss::kNetworks * shards);
    backend.reserve(backend.shardGradients_, static_cast<size_t>(shards - 1) * op.parameterCount());
  }

  Shards(const CpuBackend& backend, const MlpGradient<Loss>& op)
      : count(countFor(op)), slices(sliceCount(op.networks[0].size())), backend_(backend), op_(op) {}

  // `transposed` says that the lane has already run a shard of this network, and nothing since.
  LossTerms run(int network, int shard, int lane, bool transposed) const {
    const Kernels& kernels = backend_.kernels_;
    const MlpBackward& pass = op_.networks[network];
    const auto& [layout, weights, scaling] = pass.mlp;
    float* const gradient = gradientOf(network, shard);
    const Activations memory = backend_.activations(layout, lane);
    if (!transposed) kernels.transposeWeights(layout, weights, memory);
    std::fill(gradient + layout.size, gradient + pass.size(), 0.f);

    LossTerms terms;
    const int chunks = divideUp(op_.rows, kChunkRows);
    const int first = chunks * shard / count, end = chunks * (shard + 1) / count;
    for (int index = first; index < end && !backend_.interrupted(); ++index) {
      const int begin = index * kChunkRows, rows = std::min(kChunkRows, op_.rows - begin);
      const size_t before = static_cast<size_t>(begin) * layout.inputs;
      const Chunk chunk = op_.order ? Chunk{op_.inputs, op_.order + begin, rows, scaling}
                                    : Chunk{op_.inputs + before, nullptr, rows, scaling};
      kernels.forward(layout, weights, chunk, memory);
      applyLoss(kernels, op_.loss, network, {begin, rows, memory.outputs, memory.spare, gradient + layout.size}, terms);
      kernels.backward(layout, weights, rows, memory, index > first, gradient);
    }
    return terms;
  }

  // After all of the network's shards. Returns the slice's sum of squares.
  double sum(int network, int slice) const {
    const int size = op_.networks[network].size();
    return backend_.kernels_.sumGradients(count > 1 ? gradientOf(network, 1) : nullptr, op_.parameterCount(), count - 1,
                                          sliceStart(size, slice, slices), sliceStart(size, slice + 1, slices),
                                          gradientOf(network, 0));
  }

  const int count;   // for each network
  const int slices;  // likewise

 private:
  float* gradientOf(int network, size_t shard) const {
    if (shard == 0) return op_.networks[network].gradient;
    return backend_.shardGradients_.address() + (shard - 1) * op_.parameterCount() + op_.parametersBefore(network);
  }

  const CpuBackend& backend_;
  const MlpGradient<Loss>& op_;
};

// Each network's tasks come together, so two threads keep one network each, and its weights, gradients and moments
// never leave their core's cache.
template <class Loss>
void CpuBackend::enqueue(const MlpGradient<Loss>& op) {
  if (op.halted()) return;
  constexpr int kNetworks = Loss::kNetworks;
  Shards<Loss>::reserve(*this, op);
  const Shards<Loss> shards(*this, op);
  const int slices = shards.slices;

  CacheAligned<double> sliceSquares[kNetworks * kMostSlices];
  CacheAligned<std::atomic<int>> shardsDone[kNetworks] = {};
  CacheAligned<LossTerms> terms[kNetworks * kMostShards];
  CacheAligned<int> transposedOnLane[kNetworks * kMostShards];
  std::fill_n(transposedOnLane, kNetworks * shards.count, CacheAligned<int>{-1});
  pool_.run(kNetworks * shards.count, [&](int task, int lane) {
    const int network = task / shards.count;
    const bool transposed = std::exchange(transposedOnLane[lane].value, network) == network;
    terms[task].value = shards.run(network, task % shards.count, lane, transposed);
    // A small network's last shard adds them all up, which saves the threads a meeting.
    if (slices == 1 && ++shardsDone[network].value == shards.count)
      sliceSquares[network].value = shards.sum(network, 0);
  });
  if (slices > 1) {
    pool_.run(kNetworks * slices,
              [&](int task, int) { sliceSquares[task].value = shards.sum(task / slices, task % slices); });
  }

  LossTerms sums;
  double squares[kNetworks] = {};
  for (int task = 0; task < kNetworks * shards.count; ++task) sums.add(terms[task].value);
  for (int task = 0; task < kNetworks * slices; ++task) squares[task / slices] += sliceSquares[task].value;
  op.record(sums, squares);
}

template void CpuBackend::enqueue(const MlpGradient<PpoLoss>&);

void CpuBackend::enqueue(const PpoTail& op) {
  const MlpLayout& layout = op.pass.mlp.layout;
  const float* const weights = op.pass.mlp.parameters;
  const size_t width = layout.inputs;
  reserveActivations(layout, Pass::backward, 1);
  const Activations memory = activations(layout, 0);
  kernels_.transposeWeights(layout, weights, memory);
  int32_t rows[kChunkRows], samples[kChunkRows];
  PpoLoss loss = op.loss;
  loss.samples = samples;
  LossTerms sums;
  for (int next = 0; next < op.rows && !interrupted();) {
    int count = 0;
    for (; next < op.rows && count < kChunkRows; ++next) {
      if (op.loss.samples[next] < 0) {
        std::fill_n(op.inputGradients + next * width, width, 0.f);
      } else {
        samples[count] = op.loss.samples[next];
        rows[count++] = next;
      }
    }
    if (count == 0) break;
    kernels_.forward(layout, weights, {op.inputs, rows, count, {}}, memory);
    applyLoss(kernels_, loss, op.network, {0, count, memory.outputs, memory.spare, op.pass.gradient + layout.size},
              sums);
    kernels_.backward(layout, weights, count, memory, true, op.pass.gradient);
    if (rows[count - 1] - rows[0] == count - 1) {
      kernels_.inputGradients(layout, weights, count, memory, op.inputGradients + rows[0] * width);
      continue;
    }
    kernels_.inputGradients(layout, weights, count, memory, memory.layers[0]);
    for (int row = 0; row < count; ++row) {
      std::copy_n(memory.layers[0] + row * width, width, op.inputGradients + rows[row] * width);
    }
  }
  op.sums->add(sums);
}

void CpuBackend::enqueue(const AddGradients& op) {
  constexpr size_t kStretch = 1 << 14;
  pool_.run(static_cast<int>(divideUp(op.count, kStretch)), [&](size_t stretch, int) {
    const size_t first = stretch * kStretch;
    const auto count = static_cast<int>(std::min(kStretch, op.count - first));
    kernels_.sumGradients(op.added + first, op.count, op.parts, 0, count, op.total + first);
  });
}

void CpuBackend::enqueue(const SumShards& op) {
  const AddGradients& sum = op.gradients;
  const int sizes[] = {op.firstCritic, static_cast<int>(sum.count) - op.firstCritic};
  const int slices[] = {sliceCount(sizes[0]), sliceCount(sizes[1])};
  CacheAligned<double> sliceSquares[PpoLoss::kNetworks * kMostSlices];
  pool_.run(slices[0] + slices[1], [&](int task, int) {
    const int network = task >= slices[0], slice = task - network * slices[0];
    const auto start = [&](int index) {
      return network * sizes[0] + sliceStart(sizes[network], index, slices[network]);
    };
    sliceSquares[task].value =
        kernels_.sumGradients(sum.added, sum.count, sum.parts, start(slice), start(slice + 1), sum.total);
  });
  LossTerms sums;
  double squares[PpoLoss::kNetworks] = {};
  for (int task = 0; task < op.tasks; ++task) sums.add(op.terms[task]);
  for (int task = 0; task < slices[0] + slices[1]; ++task) squares[task >= slices[0]] += sliceSquares[task].value;
  recordMinibatch(*op.progress, op.loss, op.loss.rows, sums, squares);
}

// A small minibatch takes microseconds, so that handing out its tasks would cost as much as they do. Instead the actor
// and the critic each go through the epoch on a thread, and only tell each other their losses and their gradients'
// norms. Each round takes the Adam step for one minibatch, and finds the gradient of the next.
void CpuBackend::enqueueEpoch(const PpoEpoch& epoch) {
  if (epoch.whole.halted()) return;
  const MlpGradient<PpoLoss> largest = epoch.minibatch(0);
  const Shards<PpoLoss> plan(*this, largest);
  const bool twoThreadsSuffice = pool_.threads() == 2 ? plan.count <= kMostShardsInLockstep : plan.count == 1;
  if (pool_.threads() == 1 || plan.slices > 1 || !twoThreadsSuffice) return Backend::enqueueEpoch(epoch);
  Shards<PpoLoss>::reserve(*this, largest);

  const size_t actorRoom = NetworkEpoch::room(largest.networks[PpoLoss::kActor].size());
  float* const room =
      reserve(networkCopies_, actorRoom + NetworkEpoch::room(largest.networks[PpoLoss::kCritic].size()));
  NetworkEpoch networks[] = {{epoch, PpoLoss::kActor, room}, {epoch, PpoLoss::kCritic, room + actorRoom}};

  struct Found {
    LossTerms terms;
    double squares = 0;
  };
  Lockstep<Found> lockstep;
  const auto advance = [&](int network, int round, int lane) {
    NetworkEpoch& own = networks[network];
    if (round == 0) own.copyIn();
    if (round > 0 && !own.whole.halted()) {
      const Found &actor = lockstep.result(PpoLoss::kActor, round - 1),
                  &critic = lockstep.result(PpoLoss::kCritic, round - 1);
      LossTerms sums = actor.terms;
      sums.add(critic.terms);
      own.minibatch(round - 1).record(sums, {actor.squares, critic.squares});
      if (!own.whole.halted()) {
        kernels_.adam(own.adam, AdamFactors(own.adam), 0, own.adam.count);
        *own.adam.steps += 1;
      }
    }
    Found found;
    if (round == own.minibatches()) {
      own.copyOut();
    } else if (!own.whole.halted()) {
      const MlpGradient<PpoLoss> op = own.minibatch(round);
      const Shards<PpoLoss> shards(*this, op);
      for (int shard = 0; shard < shards.count; ++shard) found.terms.add(shards.run(network, shard, lane, shard > 0));
      found.squares = shards.sum(network, 0);
    }
    return found;
  };
  lockstep.run(pool_, epoch.minibatches() + 1, advance, [&] { return interrupted(); });
}

void CpuBackend::enqueue(const Act& op) {
  const MlpLayout& actor = op.policy.mlp.layout;
  const uint64_t stepKey = op.exploration.keyAt(op.step);
  const int chunks = divideUp(op.rows, kChunkRows);
  const int tasks = taskCount(chunks, multiplyAdds(actor, op.rows));
  reserveActivations(actor, Pass::forward, tasks);
  forEachPart(chunks, tasks, [&](int firstChunk, int endChunk, int lane) {
    const Activations memory = activations(actor, lane);
    for (int chunk = firstChunk; chunk < endChunk; ++chunk) {
      const size_t first = chunk * kChunkRows;
      const int count = std::min(kChunkRows, op.rows - chunk * kChunkRows);
      const Chunk inputs{op.observations + first * actor.inputs, nullptr, count, op.policy.mlp.scaling};
      kernels_.forward(actor, op.policy.mlp.parameters, inputs, memory);
      for (int row = 0; row < count; ++row) storeAction(op, stepKey, first + row, {memory.outputs + row, kChunkRows});
    }
  });
}

// Environments never interact, so each task takes a group of them through all the steps alone.
void CpuBackend::enqueue(const Simulate& op) {
  const MlpLayout& actor = op.policy.mlp.layout;
  const RolloutView& rollout = op.rollout;
  const Exploration& exploration = op.exploration;
  const double work = multiplyAdds(actor, 1.0 * rollout.envs * rollout.steps);
  const int threads = std::min(taskCount(rollout.envs, work), pool_.threads());
  const int groups = std::min(roundUp(divideUp(rollout.envs, kChunkRows), threads), rollout.envs);
  reserveActivations(actor, Pass::forward, groups);

  visitEnv(op.kind, [&]<class Env>(Env) {
    forEachPart(rollout.envs, groups, [&](int first, int end, int lane) {
      const Activations memory = activations(actor, lane);
      const int count = end - first;
      const auto observationAt = [&](size_t step, int env) {
        return rollout.observations + (step * rollout.envs + env) * Env::observationSize;
      };
      // Local copies, since neighbouring groups' states share cache lines.
      EnvState states[kChunkRows];
      float noise[kChunkRows];
      std::copy_n(op.states + first, count, states);
      if (exploration.noise) std::copy_n(exploration.noise + first, count, noise);
      for (int row = 0; row < count; ++row) Env::observe(states[row].physics, observationAt(0, first + row));

      for (int step = 0; step < rollout.steps && !interrupted(); ++step) {
        kernels_.forward(actor, op.policy.mlp.parameters,
                         {observationAt(step, first), nullptr, count, op.policy.mlp.scaling}, memory);
        const uint64_t stepKey = exploration.keyAt(step);
        for (int row = 0; row < count; ++row) {
          const size_t sample = static_cast<size_t>(step) * rollout.envs + first + row;
          const ActionDraw draw =
              exploration.draw(stepKey, first + row, nullptr, exploration.noise ? noise + row : nullptr);
          rollout.logProbs[sample] =
              drawAction(op.policy.head, {memory.outputs + row, kChunkRows}, draw, rollout.actions + sample);
        }
        for (int row = 0; row < count; ++row) advance<Env>(op, states[row], step, first + row);
      }

      std::copy_n(states, count, op.states + first);
      if (exploration.noise) std::copy_n(noise, count, exploration.noise + first);
    });
  });
}

void CpuBackend::enqueue(const StepEnvs& op) {
  const RolloutView& rollout = op.simulation.rollout;
  visitEnv(op.simulation.kind, [&]<class Env>(Env) {
    for (int env = op.firstEnv; env < op.endEnv; ++env) {
      advance<Env>(op.simulation, op.simulation.states[env], op.step, env);
      const size_t sample = static_cast<size_t>(op.step) * rollout.envs + env;
      if (op.starts) op.starts[sample + rollout.envs] = rollout.terminated[sample] | rollout.truncated[sample];
    }
  });
}

}  // namespace whorl::cpu
