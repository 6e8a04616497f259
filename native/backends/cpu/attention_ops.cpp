#include "backends/cpu/cpu_backend.h"

namespace whorl::cpu {
namespace {

// How many slots a row's path begins with that the path of the row before it has too, if each is its path's only row.
int keysInCommon(const Attend& op, int row) {
  const auto alone = [&](int at) {
    return (at == 0 || op.places[at - 1].path != op.places[at].path) &&
           (at + 1 == op.rows || op.places[at + 1].path != op.places[at].path);
  };
  if (row == 0 || row >= op.rows || !alone(row - 1) || !alone(row)) return 0;
  const Place one = op.places[row - 1], other = op.places[row];
  const int32_t *const ours = op.paths + one.path, *const theirs = op.paths + other.path;
  const int most = std::min(one.position, other.position);
  constexpr int kTogether = 16;
  int count = 0;
  while (count + kTogether <= most && std::memcmp(ours + count, theirs + count, sizeof(int32_t) * kTogether) == 0)
    count += kTogether;
  while (count < most && ours[count] == theirs[count]) ++count;
  return count;
}

// Cuts the rows into blocks of one path each, and of one row at least. With `branches`, a block may instead hold the
// lone tokens of paths that begin alike, and reads that beginning once.
void cutIntoBlocks(const Attend& op, int mostRows, bool branches, std::vector<QueryBlock>& blocks) {
  constexpr int kFewestShared = 16;
  blocks.clear();
  for (int row = 0, common = 0; row < op.rows; ++row) {
    const int firstKey = op.firstKey(op.places[row].position), endKey = op.places[row].position + 1;
    const int withLast = std::exchange(common, branches ? keysInCommon(op, row + 1) : 0);
    if (row > 0 && blocks.back().rows < mostRows) {
      QueryBlock& block = blocks.back();
      const bool samePath = op.places[row].path == op.places[row - 1].path;
      // Sharing a little must not cost the rows on either side a longer beginning.
      const bool branch = withLast - firstKey >= kFewestShared && block.rows < kMostPathsPerBlock &&
                          2 * withLast >= std::max(common, block.rows > 1 ? block.sharedKeys : 0);
      if (samePath || branch) {
        ++block.rows;
        block.firstKey = std::min(block.firstKey, firstKey);
        block.sharedKeys = samePath ? endKey : std::min(block.sharedKeys, withLast);
        block.endKey = std::max(block.endKey, endKey);
        continue;
      }
    }
    blocks.push_back({.firstRow = row,
                      .rows = 1,
                      .kvHead = 0,
                      .firstKey = firstKey,
                      .sharedKeys = endKey,
                      .endKey = endKey,
                      .memory = {}});
  }
}

// Returns how many floats it takes; null `start` only counts them.
size_t layOut(BlockMemory& memory, float* start, size_t queries, int width, int keys, bool gradient) {
  // An odd number of cache lines, so that a column of scores does not crowd one cache set. A vector may overhang the
  // keys at each end.
  memory.stride = roundUp(keys, 2 * kPanelWidth) + 3 * kPanelWidth;
  size_t used = 0;
  const auto take = [&](size_t each) {
    const size_t first = std::exchange(used, used + roundUp<size_t>(queries * each, kPanelWidth));
    return start ? start + first : nullptr;
  };
  memory.queries = take(roundUp(width, kHeadPanel));
  memory.sums = take(roundUp(width, kHeadPanel));
  memory.softmaxes = reinterpret_cast<RunningSoftmax*>(take(sizeof(RunningSoftmax) / sizeof(float)));
  memory.weights = take(memory.stride);
  memory.outputGradients = take(gradient ? roundUp(width, kHeadPanel) : 0);
  memory.scoreGradients = take(gradient ? memory.stride : 0);
  return used;
}

}  // namespace

// Every descendant adds to a key's gradient. The blocks are dealt to shards, each with sums of its own, and a chain is
// one shard's blocks for one head of keys: they add to its sums in order, so it does not matter which threads run them.
struct CpuBackend::Chains {
  const AttendGradient& op;
  int shards;
  int blocks;
  float* laterSums;  // of the shards after the first, whose sums are the result

  int count() const { return shards * op.attend.kvHeads; }
  int steps() const { return divideUp(blocks, shards); }
  int headOf(int chain) const { return chain % op.attend.kvHeads; }
  // May be beyond the last.
  int blockOf(int chain, int step) const { return step * shards + chain / op.attend.kvHeads; }

  KeySums sumsOf(int chain) const {
    const int heads = op.attend.kvHeads;
    const size_t width = op.attend.heads.groupWidth(), size = op.attend.rows * width;
    if (chain < heads) return {{op.keys + chain * width, heads * width}, {op.values + chain * width, heads * width}};
    float* const own = laterSums + 2 * size * (chain - heads);
    return {{own, width}, {own + size, width}};
  }

  void clear(int chain) const {
    for (const Strided<float> sums : {sumsOf(chain).keys, sumsOf(chain).values}) {
      for (int row = 0; row < op.attend.rows; ++row) std::fill_n(sums[row], op.attend.heads.groupWidth(), 0.f);
    }
  }

  void addShards(int row) const {
    const int width = op.attend.heads.groupWidth();
    for (int chain = op.attend.kvHeads; chain < count(); ++chain) {
      const KeySums totals = sumsOf(headOf(chain)), sums = sumsOf(chain);
      for (int column = 0; column < width; ++column) totals.keys[row][column] += sums.keys[row][column];
      for (int column = 0; column < width; ++column) totals.values[row][column] += sums.values[row][column];
    }
  }
};

// Makes room on each of `lanes` for any one of the blocks.
void CpuBackend::reserveBlocks(const Attend& op, int lanes, bool gradient) {
  int rows = 0, keys = 0;
  for (const QueryBlock& block : queryBlocks_) {
    rows = std::max(rows, block.rows);
    keys = std::max(keys, block.endKey - block.firstKey);
  }
  blockMemory_.resize(std::min(lanes, pool_.threads()));
  for (size_t lane = 0; lane < blockMemory_.size(); ++lane) {
    const auto layOutAt = [&](float* start) {
      return layOut(blockMemory_[lane], start, rows * (op.heads.count / op.kvHeads), op.heads.groupWidth(),
                    gradient ? keys : std::min(keys, kKeyTile), gradient);
    };
    layOutAt(reserve(laneMemory_[lane], layOutAt(nullptr)));
  }
}

QueryBlock CpuBackend::queryBlock(int index, int kvHead, int lane) const {
  QueryBlock block = queryBlocks_[index];
  block.kvHead = kvHead;
  block.memory = blockMemory_[lane];
  return block;
}

// Head by head, so that a prefix's keys stay in cache for all the branches that share it.
void CpuBackend::enqueue(const Attend& op) {
  constexpr int kQueriesPerBlock = 96;
  // Fetching a key takes as long as this many queries take to use it.
  constexpr int kQueriesPerFetch = 12;
  const int share = op.heads.count / op.kvHeads;
  // Blocks are smaller if that gives every thread some. Their size changes no output.
  const int mostRows = std::min(kQueriesPerBlock / share, divideUp(op.rows * op.kvHeads, 2 * pool_.threads()));
  cutIntoBlocks(op, mostRows, true, queryBlocks_);
  double work = 0;
  for (const QueryBlock& block : queryBlocks_)
    work += 4.0 * (block.endKey - block.firstKey) * (block.rows * share + kQueriesPerFetch);
  const int blocks = static_cast<int>(queryBlocks_.size()), units = blocks * op.kvHeads;
  const int tasks = taskCount(units, work * op.kvHeads * op.heads.groupWidth());
  reserveBlocks(op, tasks, false);
  forEachPart(units, tasks, [&](int first, int end, int lane) {
    for (int unit = first; unit < end && !interrupted(); ++unit) {
      const int next = std::min(unit + 1, units - 1);
      kernels_.attend(op, queryBlock(unit % blocks, unit / blocks, lane),
                      queryBlock(next % blocks, next / blocks, lane));
    }
  });
}

void CpuBackend::enqueue(const AttendGradient& op) {
  constexpr int kQueriesPerBlock = 48, kRowsPerShard = 128, kMostShards = 4;
  const Attend& attend = op.attend;
  if (attend.rows == 0) return;
  cutIntoBlocks(attend, kQueriesPerBlock / (attend.heads.count / attend.kvHeads), false, queryBlocks_);
  // Long paths make blocks that are worth sharing out in waves, which needs no sums but the result.
  const bool longPaths = std::any_of(queryBlocks_.begin(), queryBlocks_.end(),
                                     [](const QueryBlock& block) { return block.endKey > kKeyTile; });
  const int shards = longPaths ? 1 : std::clamp(attend.rows / kRowsPerShard, 1, kMostShards);
  const size_t size = static_cast<size_t>(attend.rows) * attend.kvHeads * attend.heads.groupWidth();
  const Chains chains{op, shards, static_cast<int>(queryBlocks_.size()),
                      reserve(shardGradients_, 2 * size * (shards - 1))};
  reserveBlocks(attend, chains.count() * chains.steps(), true);

  // Threads take whole chains, as far as that keeps them all busy.
  const int threads = pool_.threads();
  const int whole = chains.count() - (chains.count() < 4 * threads ? chains.count() % threads : 0);
  pool_.run(whole, [&](int chain, int lane) {
    chains.clear(chain);
    for (int step = 0; chains.blockOf(chain, step) < chains.blocks && !interrupted(); ++step) {
      const QueryBlock block = queryBlock(chains.blockOf(chain, step), chains.headOf(chain), lane);
      const int next = std::min(chains.blockOf(chain, step + 1), chains.blocks - 1);
      kernels_.attendQueryGradient(op, block, queryBlock(next, block.kvHead, lane));
      kernels_.attendKeyGradient(attend, block, block.firstKey, block.endKey, chains.sumsOf(chain));
    }
  });
  if (whole < chains.count()) runInWaves(chains, whole);
  if (shards == 1) return;
  forEachRow(attend.rows, 32.0 * chains.count() * attend.heads.groupWidth(), [&](int first, int end) {
    for (int row = first; row < end; ++row) chains.addShards(row);
  });
}

// The chains from `firstChain` on. A wave has a block for each thread; after their queries' gradients, the threads
// share out the positions. A slot has the same position on every path, so no two of them add to one key.
void CpuBackend::runInWaves(const Chains& chains, int firstChain) {
  const int threads = pool_.threads(), count = chains.count() - firstChain, units = count * chains.steps();
  const int parts = divideUp(2 * threads, count);
  pool_.run(count, [&](int index, int) { chains.clear(firstChain + index); });
  for (int first = 0; first < units && !interrupted(); first += threads) {
    const int members = std::min(threads, units - first);
    const auto withMember = [&](int member, const auto& body) {
      const int chain = firstChain + (first + member) % count, index = chains.blockOf(chain, (first + member) / count);
      if (index < chains.blocks) body(queryBlock(index, chains.headOf(chain), member), chain);
    };
    pool_.run(members, [&](int member, int) {
      withMember(member, [&](const QueryBlock& block, int) { kernels_.attendQueryGradient(chains.op, block, block); });
    });

    int firstKey = INT32_MAX, endKey = 0;
    for (int member = 0; member < members; ++member) {
      withMember(member, [&](const QueryBlock& block, int) {
        firstKey = std::min(firstKey, block.firstKey);
        endKey = std::max(endKey, block.endKey);
      });
    }
    if (endKey == 0) continue;
    const int keysEach = divideUp(endKey - firstKey, parts);
    pool_.run(std::min(count, members) * parts, [&](int task, int) {
      const int from = firstKey + task % parts * keysEach;
      for (int member = task / parts; member < members; member += count) {
        withMember(member, [&](const QueryBlock& block, int chain) {
          kernels_.attendKeyGradient(chains.op.attend, block, from, from + keysEach, chains.sumsOf(chain));
        });
      }
    });
  }
}

}  // namespace whorl::cpu
