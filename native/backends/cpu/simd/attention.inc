// Attention for a few neighbouring tokens of one path, and all the heads that share one head of keys.
// Each query's sums run in the order of its own keys, so its output does not depend on its neighbours.

using Bf16 = uint16_t;
typedef Bf16 UnalignedBf16s __attribute__((vector_size(sizeof(Floats) / 2), aligned(alignof(Bf16))));

WHORL_INLINE Floats loadElements(const float* source) { return load(source); }
WHORL_INLINE Floats loadElements(const Bf16* source) {
  return fromBits(__builtin_convertvector(*reinterpret_cast<const UnalignedBf16s*>(source), Ints) << 16);
}

// A product whose rows lie anywhere: targets[t] = the sum over i below `count` of weights[t][i * weightStride] *
// rows[i].
template <class Element>
struct Mixture {
  float* const* targets;
  const float* const* weights;
  size_t weightStride;
  const Element* const* rows;
  int count;
  int width;    // a multiple of kStripWidth
  bool resume;  // from what the targets hold, and not from zero
};

template <int Targets, int Vectors, class Element>
__attribute__((noinline)) void mixTile(const Mixture<Element>& mixture, int first, size_t column) {
  Floats sums[Targets][Vectors];
  const float* weights[Targets];
  WHORL_UNROLL
  for (int t = 0; t < Targets; ++t) {
    weights[t] = mixture.weights[first + t];
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v)
      sums[t][v] = mixture.resume ? load(mixture.targets[first + t] + column + v * kLanes) : Floats{};
  }
  const size_t count = mixture.count, stride = mixture.weightStride;
#pragma GCC unroll 1
  for (size_t index = 0; index < count; ++index) {
    const Element* const row = mixture.rows[index] + column;
    WHORL_UNROLL
    for (int t = 0; t < Targets; ++t) {
      const Floats weight = splat(weights[t][index * stride]);
      WHORL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[t][v] = fma(weight, loadElements(row + v * kLanes), sums[t][v]);
    }
  }
  WHORL_UNROLL
  for (int t = 0; t < Targets; ++t) {
    float* const target = mixture.targets[first + t] + column;
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v) store(target + v * kLanes, sums[t][v]);
  }
}

template <int Targets, int Vectors = tileVectors(Targets), class Element>
WHORL_INLINE void mixTargets(const Mixture<Element>& mixture, int first, int column = 0) {
  for (; column + Vectors * kLanes <= mixture.width; column += Vectors * kLanes)
    mixTile<Targets, Vectors>(mixture, first, column);
  if constexpr (Vectors * kLanes > kStripWidth) mixTargets<Targets, Vectors / 2>(mixture, first, column);
}

template <class Element>
void mix(const Mixture<Element>& mixture, int targets) {
  int first = 0;
  for (; first + kTileRows <= targets; first += kTileRows) mixTargets<kTileRows>(mixture, first);
  if (targets - first == 3) return mixTargets<3>(mixture, first);
  for (; first + 2 <= targets; first += 2) mixTargets<2>(mixture, first);
  if (first < targets) mixTargets<1>(mixture, first);
}

template <class Element>
class QueryGroup {
 public:
  WHORL_INLINE QueryGroup(const Attend& op, const QueryBlock& block)
      : op_(op),
        block_(block),
        share_(op.heads.count / op.kvHeads),
        width_(op.heads.groupWidth()),
        path_(op.paths + op.places[block.firstRow].path),
        queries(block.rows * share_),
        earliest(op.firstKey(op.places[block.firstRow].position)),
        start(earliest / kStretch * kStretch),
        keys(op.places[block.firstRow + block.rows - 1].position + 1),
        scale(op.scoreScale()) {}

  WHORL_INLINE int keysOf(int query) const { return op_.places[block_.firstRow + query / share_].position + 1; }
  WHORL_INLINE size_t queryOffset(int query) const {
    return (static_cast<size_t>(block_.firstRow + query / share_) * op_.heads.count + block_.kvHead * share_ +
            query % share_) *
           width_;
  }
  WHORL_INLINE size_t keyOffset(int key) const {
    return op_.keyRow(path_[std::max(key, earliest)], block_.kvHead) * width_;
  }

  WHORL_INLINE void beginFetching() const {
    fetch(op_.keys, start, kKeysAhead);
    fetch(op_.values, start, kStretch);
  }

  // scores[query][key] = byQuery[query] . byKey[key]. The keys are transposed, so that no sum runs across a vector.
  WHORL_INLINE void score(const float* byQuery, const void* keyRows, Strided<float> scores) const {
    const auto* const byKey = static_cast<const Element*>(keyRows);
    alignas(64) float square[kStretch][kStretch];
    const float* lines[kStretch];
    for (int line = 0; line < kStretch; ++line) lines[line] = square[line];
    for (int first = start; first < keys; first += kStretch) {
      const int count = std::min(kStretch, roundUp(keys - first, kStripWidth));
      for (int part = 0; part < width_; part += kStretch) {
        const int depth = std::min(kStretch, width_ - part);
        for (int key = 0; key < count; key += kLanes) {
          if (part == 0) fetch(byKey, first + key + kKeysAhead, kLanes);
          transposeKeys(byKey + part, first + key, depth, &square[0][key]);
        }
        mixInto(
            queries, [&](int query) { return scores[query] + first; },
            [&](int query) { return byQuery + queryOffset(query) + part; },
            Mixture<float>{{}, {}, 1, lines, depth, count, part > 0});
      }
    }
  }

  // The keys that a query does not see get a weight of zero.
  WHORL_INLINE void softmax(Strided<float> scores) const {
    for (int query = 0; query < queries; ++query) {
      float* const row = scores[query];
      const int own = keysOf(query), hidden = op_.firstKey(own - 1);
      Floats most = splat(row[hidden]), totals{};
      for (int key = start; key < own; key += kLanes)
        most = select(firstLanes(own - key) & ~firstLanes(hidden - key), atLeast(most, load(row + key)), most);
      const float largest = largestLane(most);
      for (int key = start; key < keys; key += kLanes) {
        const Floats weights = onlyWhere(firstLanes(own - key) & ~firstLanes(hidden - key),
                                         exp(atLeast(splat(kLeastExponent), (load(row + key) - largest) * scale)));
        store(row + key, weights);
        totals += weights;
      }
      const float share = 1 / sumLanes(totals);
      for (int key = start; key < own; key += kLanes) store(row + key, load(row + key) * share);
    }
  }

  // target[query] = the sum over keys of weights[query][key] * byKey[key]
  WHORL_INLINE void mixKeys(Strided<float> weights, const void* byKey, float* target) const {
    for (int first = start; first < keys; first += kStretch) {
      const int count = std::min(kStretch, keys - first);
      const Element* rows[kStretch];
      for (int key = 0; key < count; ++key) rows[key] = static_cast<const Element*>(byKey) + keyOffset(first + key);
      fetch(byKey, first + kStretch, kStretch);
      mixInto(
          queries, [&](int query) { return target + queryOffset(query); },
          [&](int query) { return weights[query] + first; },
          Mixture<Element>{{}, {}, 1, rows, count, width_, first > start});
    }
  }

  // target[key] += the sum over queries of weights[query][key] * byQuery[query]
  WHORL_INLINE void mixQueries(Strided<float> weights, const float* byQuery, float* target) const {
    for (int first = 0; first < queries; first += kStretch) {
      const int count = std::min(kStretch, queries - first);
      const float* rows[kStretch];
      for (int query = 0; query < count; ++query) rows[query] = byQuery + queryOffset(first + query);
      mixInto(
          keys - earliest, [&](int key) { return target + keyOffset(earliest + key); },
          [&](int key) { return weights[first] + earliest + key; },
          Mixture<float>{{}, {}, weights.stride, rows, count, width_, true});
    }
  }

 private:
  // A lone token uses each key too briefly to hide the wait for the next, so it asks for them ahead.
  WHORL_INLINE void fetch(const void* byKey, int first, int count) const {
    if (block_.rows > 1) return;
    for (int key = first; key < std::min(keys, first + count); ++key) {
      const Element* const row = static_cast<const Element*>(byKey) + keyOffset(key);
      for (int index = 0; index < width_; index += kCacheLineFloats * sizeof(float) / sizeof(Element))
        prefetch(row, index);
    }
  }

  // Completes the mixture with each target's place and weights, and runs it.
  template <class TargetAt, class WeightsAt, class Product>
  static WHORL_INLINE void mixInto(int count, const TargetAt& targetAt, const WeightsAt& weightsAt, Product mixture) {
    constexpr int kTogether = 8 * kTileRows;
    float* targets[kTogether];
    const float* weights[kTogether];
    mixture.targets = targets;
    mixture.weights = weights;
    for (int first = 0; first < count; first += kTogether) {
      const int together = std::min(kTogether, count - first);
      for (int index = 0; index < together; ++index) {
        targets[index] = targetAt(first + index);
        weights[index] = weightsAt(first + index);
      }
      mix(mixture, together);
    }
  }

  // kLanes keys become columns of lines that are kStretch wide. The last key stands in for those beyond it.
  WHORL_INLINE void transposeKeys(const Element* byKey, int first, int depth, float* lines) const {
    const Element* rows[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) rows[lane] = byKey + keyOffset(std::min(first + lane, keys - 1));
    for (int line = 0; line < depth; line += kLanes) {
      Floats block[kLanes];
      WHORL_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) block[lane] = loadElements(rows[lane] + line);
      transpose(block);
      WHORL_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) store(lines + (line + lane) * kStretch, block[lane]);
    }
  }

  static constexpr int kStretch = 64;  // rows that stay in the first cache level
  static constexpr int kKeysAhead = 32;
  // A smaller weight counts for nothing, and its products would be subnormal, which many processors handle slowly.
  static constexpr float kLeastExponent = -40;

  const Attend& op_;
  const QueryBlock& block_;
  const int share_;
  const int width_;
  const int32_t* const path_;

 public:
  const int queries;
  const int earliest;  // key that any query sees
  const int start;     // of its stretch
  const int keys;
  const float scale;
};

template <class Element>
void attendTo(const Attend& op, const QueryBlock& block) {
  const QueryGroup<Element> group(op, block);
  group.beginFetching();
  group.score(op.queries, op.keys, block.scores);
  group.softmax(block.scores);
  group.mixKeys(block.scores, op.values, op.outputs);
}

void attend(const Attend& op, const QueryBlock& block) {
  if (op.kvPrecision == Precision::bf16) return attendTo<Bf16>(op, block);
  attendTo<float>(op, block);
}

// Adds to the keys' and the values' gradients. The weights are computed again, since keeping them would take tokens
// squared.
void attendGradient(const AttendGradient& gradient, const QueryBlock& block) {
  const Attend& op = gradient.attend;
  const QueryGroup<float> group(op, block);
  const Strided<float> weights = block.scores, gradients{weights[group.queries], weights.stride};
  group.score(op.queries, op.keys, weights);
  group.softmax(weights);
  group.score(op.outputs, op.values, gradients);
  for (int query = 0; query < group.queries; ++query) {
    Floats sums{};
    for (int key = group.start; key < group.keys; key += kLanes)
      sums = fma(load(weights[query] + key), load(gradients[query] + key), sums);
    const float mean = sumLanes(sums);
    for (int key = group.start; key < group.keys; key += kLanes) {
      store(gradients[query] + key, load(weights[query] + key) * (load(gradients[query] + key) - mean) * group.scale);
    }
  }
  group.mixKeys(gradients, op.keys, gradient.queries);
  group.mixQueries(gradients, op.queries, gradient.keys);
  group.mixQueries(weights, op.outputs, gradient.values);
}
