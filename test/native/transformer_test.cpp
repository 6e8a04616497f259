#include <cstring>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "checks/support.h"
#include "harness.h"
#include "llm/generation.h"
#include "llm/optimizer.h"
#include "llm/tree_pass.h"

namespace whorl::tests {
namespace {

using namespace llm;

// Enough rows for two shards of attention's gradient, and targets for two tiles of logits.
constexpr int kPrompt = 20, kBranches = 12, kBranchLength = 20, kRows = kPrompt + kBranches * kBranchLength;
constexpr int kVocab = 101;

// The first and the last layer are alike. The one between differs from them in every field, and is the largest.
Architecture mixedLayers() {
  const LayerSpec outer{
      .heads = 4, .kvHeads = 2, .headSize = 6, .intermediate = 30, .ropeFrequencies = {1, 0.1f, 0.01f}, .qkNorm = true};
  const LayerSpec inner{.heads = 6,
                        .kvHeads = 3,
                        .headSize = 4,
                        .intermediate = 200,
                        .ropeFrequencies = {1, 0.3f},
                        .qkNorm = false,
                        .ropeScale = 1.2f,
                        .window = 7,
                        .attentionScale = 0.4f,
                        .gate = Gate::gelu,
                        .outputNorms = true};
  return {.vocab = kVocab, .hidden = 40, .normEpsilon = 1e-5f, .layers = {outer, inner, outer}};
}

void randomize(Backend& backend, Weights& weights, Precision stored) {
  checks::Inputs inputs;
  for (const auto& [name, matrix] : weights.matrices) {
    if (matrix == &weights.lmHead) continue;
    const auto values = inputs.uniform(matrix->outputs().unpadded() * matrix->inputs().unpadded(), -0.3f, 0.3f);
    matrix->append(backend, weights.memory, Precision::f32, stored, std::as_bytes(std::span(values)));
  }
  for (const auto& [name, vector] : weights.vectors) {
    if (name.ends_with(".weight") || name.ends_with("q_proj.bias"))
      vector->store(backend, inputs.uniform(vector->shape.unpadded(), 0.5f, 1.5f));
  }
  EXPECT(weights.complete());
}

std::vector<const Linear*> everyLinear(const Weights& weights) {
  std::vector<const Linear*> linears;
  for (const auto& [name, linear] : weights.linears) linears.push_back(linear);
  return linears;
}

// Branches drawn after one prompt, and their log probabilities in the order of the tree's targets.
struct Drawn {
  TokenTree tree;
  std::vector<float> logprobs;
};

struct Run {
  explicit Run(int threads, Precision stored = Precision::f32, const cpu::Kernels& kernels = cpu::kernelsFor(""))
      : backend({&kernels, threads}),
        arena(backend),
        weights(mixedLayers()),
        adapter(backend, 3, 2, everyLinear(weights)),
        optimizer(backend, adapter.parameters()) {
    randomize(backend, weights, stored);
    if (stored != Precision::f32) weights.arithmetic = Precision::bf16;
    adapter.initialize(1);
    optimizer.trainingState().commit();
  }

  static int rowOf(int branch, int step) { return step < 0 ? kPrompt - 1 : kPrompt + branch * kBranchLength + step; }

  // A token's slot in the cache is its row in the tree.
  Drawn generate(uint64_t key) {
    constexpr int kPathLength = kPrompt + kBranchLength;
    Generation generation(backend, arena, weights, &adapter, {kRows, kPrompt, kBranches * kPathLength, kBranches});
    if (recording) generation.record(*recording);
    TokenTree tree{std::vector<int32_t>(kRows), std::vector<int32_t>(kRows), {}, {}};
    Batch batch;
    for (int branch = 0; branch < kBranches; ++branch) {
      for (int row = 0; row < kPrompt; ++row) batch.paths.push_back(row);
      for (int step = 0; step < kBranchLength; ++step) batch.paths.push_back(rowOf(branch, step));
    }
    for (int row = 0; row < kPrompt; ++row) {
      batch.tokens.push_back(tree.tokens[row] = row * 37 % kVocab);
      batch.places.push_back({0, row});
      tree.parents[row] = row - 1;
    }
    std::vector<float> logprobByRow(kRows);
    for (int step = 0; step < kBranchLength; ++step) {
      Draws draws;
      for (int branch = 0; branch < kBranches; ++branch) {
        draws.rows.push_back(step == 0 ? kPrompt - 1 : branch);
        draws.keys.push_back(childKey(key, rowOf(branch, step)));
        draws.settings.push_back({kTemperature, branch < 2 ? 50 : 20, 0.95});
      }
      const TokenScores scores = generation.extend(batch, draws);
      if (backend.interrupted()) return {};
      batch.tokens = scores.tokens;
      batch.places.clear();
      for (int branch = 0; branch < kBranches; ++branch) {
        const int row = rowOf(branch, step);
        batch.places.push_back({branch * kPathLength, kPrompt + step});
        tree.tokens[row] = scores.tokens[branch];
        tree.parents[row] = rowOf(branch, step - 1);
        logprobByRow[row] = scores.logprobs[branch];
      }
    }
    if (recording) generation.extend(batch, {});  // the tree reads its last tokens too
    std::vector<float> logprobs;
    for (int parent = 0; parent < kRows; ++parent) {
      for (int row = kPrompt; row < kRows; ++row) {
        if (tree.parents[row] != parent) continue;
        tree.targetRows.push_back(parent);
        tree.targetTokens.push_back(tree.tokens[row]);
        logprobs.push_back(logprobByRow[row]);
      }
    }
    return {tree, logprobs};
  }

  // One step on the tree. Returns every number that it gives on the way.
  std::vector<float> learn(const TokenTree& tree, Keep keep) {
    TreePass pass(backend, weights, &adapter, keep);
    const TokenScores scores =
        recording ? pass.replay(arena, tree, kTemperature, recording->store(), recording->find(tree).value())
                  : pass.forward(arena, tree, kTemperature);
    pass.backward(checks::Inputs().uniform(pass.targets(), -1, 1), optimizer.gradient().address());
    std::vector<float> results = optimizer.gradient().download();
    results.push_back(static_cast<float>(optimizer.step(1e-2f, {1, 0.9, 0.999, 1e-8f, 0.01f})));
    for (const auto& part : {scores.logprobs, scores.entropies, adapter.parameters().values().download()})
      results.insert(results.end(), part.begin(), part.end());
    return results;
  }

  // B starts at zero, so it takes two steps to reach all of the adapter.
  std::vector<float> train(Keep keep) {
    std::vector<float> results;
    for (const uint64_t key : {1, 2}) {
      const Drawn drawn = generate(key);
      for (const auto& part : {drawn.logprobs, learn(drawn.tree, keep)})
        results.insert(results.end(), part.begin(), part.end());
      optimizer.trainingState().commit();
      if (recording) recording->clear();
    }
    return results;
  }

  static constexpr double kTemperature = 0.8;
  cpu::CpuBackend backend;
  Arena arena;
  Weights weights;
  Adapter adapter;
  Optimizer optimizer;
  std::optional<Recording> recording;
};

bool sameBits(const std::vector<float>& left, const std::vector<float>& right) {
  return left.size() == right.size() && std::memcmp(left.data(), right.data(), left.size() * sizeof(float)) == 0;
}

const std::vector<float>& undisturbed() {
  static const std::vector<float> results = Run(1).train(Keep::everything);
  EXPECT(std::all_of(results.begin(), results.end(), [](float value) { return std::isfinite(value); }));
  return results;
}

const Register threads("transformer: neither the thread count nor what is kept changes a bit", [] {
  EXPECT(sameBits(Run(1).train(Keep::layerInputs), undisturbed()));
  for (const int count : {2, 3, 7}) {
    for (const Keep keep : {Keep::everything, Keep::layerInputs})
      EXPECT(sameBits(Run(count).train(keep), undisturbed()));
  }
});

const Register precisions("transformer: in every precision, a recording gives the bits of a second pass", [] {
  for (const Precision stored : {Precision::f32, Precision::bf16, Precision::int8, Precision::int4}) {
    Run recorded(3, stored);
    recorded.recording.emplace(recorded.backend, recorded.weights, &recorded.adapter, kRows);
    const std::vector<float> results = recorded.train(Keep::everything);
    EXPECT(sameBits(Run(1, stored).train(Keep::everything), results));
    EXPECT(sameBits(Run(2, stored).train(Keep::layerInputs), results));
    EXPECT(sameBits(results, undisturbed()) == (stored == Precision::f32));
  }
});

const Register batches("transformer: with every kind of dot product, a row does not depend on its batch", [] {
  for (const cpu::Kernels* kernels : cpu::supportedKernels()) {
    for (const Precision stored : {Precision::bf16, Precision::int4}) {
      if (!(stored == Precision::bf16 ? kernels->dots.bf16 : kernels->dots.int4)) continue;
      Run run(2, stored, *kernels);
      const Drawn drawn = run.generate(1);
      TreePass pass(run.backend, run.weights, &run.adapter, Keep::nothing);
      EXPECT(sameBits(pass.forward(run.arena, drawn.tree, Run::kTemperature).logprobs, drawn.logprobs));
    }
  }
});

const Register agreement("transformer: a tree scores its tokens as they were drawn, and a step changes that", [] {
  Run run(2);
  run.train(Keep::everything);
  const Drawn drawn = run.generate(3);
  const auto score = [&] {
    TreePass pass(run.backend, run.weights, &run.adapter, Keep::nothing);
    return pass.forward(run.arena, drawn.tree, Run::kTemperature).logprobs;
  };
  EXPECT(drawn.logprobs.size() == kBranches * kBranchLength && sameBits(score(), drawn.logprobs));
  run.learn(drawn.tree, Keep::everything);
  EXPECT(!sameBits(score(), drawn.logprobs));
});

const Register leftovers("transformer: nothing is read that an earlier pass left in the arena", [] {
  Run run(2);
  const std::vector<float> poison(1 << 21, NAN);
  float* block = nullptr;
  run.arena.allocate([&](ArenaCursor& cursor) { block = cursor.take(poison.size()); });
  upload(run.backend, block, poison);
  EXPECT(sameBits(run.train(Keep::everything), undisturbed()));
  // The block was large enough to be the one that they used.
  float* again = nullptr;
  run.arena.allocate([&](ArenaCursor& cursor) { again = cursor.take(1); });
  EXPECT(again == block);
});

const Register interrupted("transformer: work interrupted from another thread leaves no trace", [] {
  Run run(3);
  const TokenTree tree = run.generate(1).tree;
  const std::function<void()> works[] = {[&] { run.generate(4); }, [&] { run.learn(tree, Keep::everything); },
                                         [&] { run.learn(tree, Keep::layerInputs); }};
  for (const auto& work : works) {
    for (const int delay : {0, 300, 3000, 20000}) {
      // It goes on until the interrupt, which so lands in the middle of it however fast the machine is.
      std::thread worker([&] {
        do work();
        while (!run.backend.interrupted());
      });
      std::this_thread::sleep_for(std::chrono::microseconds(delay));
      run.backend.interrupt();
      worker.join();
      run.backend.resume();
      run.optimizer.rollBack();
    }
  }
  EXPECT(sameBits(run.train(Keep::layerInputs), undisturbed()));
});

}  // namespace
}  // namespace whorl::tests
