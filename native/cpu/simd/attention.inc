// Attention for a few neighbouring tokens of one path, and all the heads that share one head of keys.
// Each query's sums run in the order of its own keys, so its output does not depend on its neighbours.

// The dot products of one vector with kLanes rows.
WHORL_INLINE Floats dotEach(const float* vector, const float* const (&rows)[kLanes], int width) {
  Floats sums[kLanes] = {};
  for (int index = 0; index < width; index += kLanes) {
    const Floats part = load(vector + index);
    WHORL_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] = fma(part, load(rows[lane] + index), sums[lane]);
  }
  return sumEach(sums);
}

// Adds weights[i * weightStride] * rows[i] to the target, for each i below `count`.
template <int Vectors = 8>
WHORL_INLINE void addWeighted(float* target, const float* weights, size_t weightStride, const float* const* rows,
                              int count, int width, int column = 0) {
  for (; column + Vectors * kLanes <= width; column += Vectors * kLanes) {
    Floats sums[Vectors];
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = load(target + column + v * kLanes);
    for (int index = 0; index < count; ++index) {
      const Floats weight = splat(weights[index * weightStride]);
      const float* row = rows[index] + column;
      WHORL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] = fma(weight, load(row + v * kLanes), sums[v]);
    }
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v) store(target + column + v * kLanes, sums[v]);
  }
  if constexpr (Vectors * kLanes > kStripWidth)
    addWeighted<Vectors / 2>(target, weights, weightStride, rows, count, width, column);
}

class QueryGroup {
 public:
  WHORL_INLINE QueryGroup(const Attend& op, const QueryBlock& block)
      : op_(op),
        block_(block),
        share_(op.heads.count / op.kvHeads),
        width_(op.heads.groupWidth()),
        path_(op.paths + op.places[block.firstRow].path),
        queries(block.rows * share_),
        keys(op.places[block.firstRow + block.rows - 1].position + 1),
        scale(1 / std::sqrt(static_cast<float>(op.heads.size))) {}

  WHORL_INLINE int keysOf(int query) const { return op_.places[block_.firstRow + query / share_].position + 1; }
  WHORL_INLINE size_t queryOffset(int query) const {
    return (static_cast<size_t>(block_.firstRow + query / share_) * op_.heads.count + block_.kvHead * share_ +
            query % share_) *
           width_;
  }
  WHORL_INLINE size_t keyOffset(int key) const {
    return (static_cast<size_t>(path_[key]) * op_.kvHeads + block_.kvHead) * width_;
  }

  // scores[query][key] = byQuery[query] . byKey[key]
  WHORL_INLINE void score(const float* byQuery, const float* byKey, Strided<float> scores) const {
    for (int first = 0; first < keys; first += kLanes) {
      const float* rows[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) rows[lane] = byKey + keyOffset(std::min(first + lane, keys - 1));
      for (int row = 0, query = 0; row < block_.rows; ++row) {
        const float* vector = byQuery + queryOffset(query);
        for (int head = 0; head < share_; ++head, ++query, vector += width_)
          store(scores[query] + first, dotEach(vector, rows, width_));
      }
    }
  }

  // The keys after a query's own get a weight of zero.
  WHORL_INLINE void softmax(Strided<float> scores) const {
    for (int query = 0; query < queries; ++query) {
      float* const row = scores[query];
      const int own = keysOf(query);
      Floats most = splat(row[0]), totals{};
      for (int key = 0; key < own; key += kLanes)
        most = select(firstLanes(own - key), atLeast(most, load(row + key)), most);
      const float largest = largestLane(most);
      for (int key = 0; key < keys; key += kLanes) {
        const Floats weights =
            onlyWhere(firstLanes(own - key), exp(atLeast(splat(kLeastExponent), (load(row + key) - largest) * scale)));
        store(row + key, weights);
        totals += weights;
      }
      const float share = 1 / sumLanes(totals);
      for (int key = 0; key < own; key += kLanes) store(row + key, load(row + key) * share);
    }
  }

  // target[query] = the sum over keys of weights[query][key] * byKey[key]
  WHORL_INLINE void mixKeys(Strided<float> weights, const float* byKey, float* target) const {
    for (int first = 0; first < keys; first += kStretch) {
      const float* rows[kStretch];
      for (int key = first; key < std::min(first + kStretch, keys); ++key) rows[key - first] = byKey + keyOffset(key);
      for (int query = 0; query < queries; ++query) {
        float* const sums = target + queryOffset(query);
        if (first == 0) std::fill_n(sums, width_, 0.f);
        addWeighted(sums, weights[query] + first, 1, rows, std::min(kStretch, keysOf(query) - first), width_);
      }
    }
  }

  // target[key] += the sum over queries of weights[query][key] * byQuery[query]
  WHORL_INLINE void mixQueries(Strided<float> weights, const float* byQuery, float* target) const {
    for (int first = 0; first < queries; first += kStretch) {
      const int count = std::min(kStretch, queries - first);
      const float* rows[kStretch];
      for (int query = 0; query < count; ++query) rows[query] = byQuery + queryOffset(first + query);
      for (int key = 0; key < keys; ++key)
        addWeighted(target + keyOffset(key), weights[first] + key, weights.stride, rows, count, width_);
    }
  }

 private:
  static constexpr int kStretch = 64;  // rows that stay in the first cache level
  // A smaller weight counts for nothing, and its products would be subnormal, which many processors handle slowly.
  static constexpr float kLeastExponent = -40;

  const Attend& op_;
  const QueryBlock& block_;
  const int share_;
  const int width_;
  const int32_t* const path_;

 public:
  const int queries;
  const int keys;
  const float scale;
};

void attend(const Attend& op, const QueryBlock& block) {
  const QueryGroup group(op, block);
  group.score(op.queries, op.keys, block.scores);
  group.softmax(block.scores);
  group.mixKeys(block.scores, op.values, op.outputs);
}

// Adds to the keys' and the values' gradients. The weights are computed again, since keeping them would take tokens
// squared.
void attendGradient(const AttendGradient& gradient, const QueryBlock& block) {
  const Attend& op = gradient.attend;
  const QueryGroup group(op, block);
  const Strided<float> weights = block.scores, slopes{weights[group.queries], weights.stride};
  group.score(op.queries, op.keys, weights);
  group.softmax(weights);
  group.score(op.outputs, op.values, slopes);
  for (int query = 0; query < group.queries; ++query) {
    Floats sums{};
    for (int key = 0; key < group.keys; key += kLanes)
      sums = fma(load(weights[query] + key), load(slopes[query] + key), sums);
    const float mean = sumLanes(sums);
    for (int key = 0; key < group.keys; key += kLanes) {
      store(slopes[query] + key, load(weights[query] + key) * (load(slopes[query] + key) - mean) * group.scale);
    }
  }
  group.mixKeys(slopes, op.keys, gradient.queries);
  group.mixQueries(slopes, op.queries, gradient.keys);
  group.mixQueries(weights, op.outputs, gradient.values);
}
