// Attention's softmax over a range of positions, and its gradient.

namespace attention {

#define WHORL_LAMBDA __attribute__((always_inline))

// Positions [begin, end).
struct KeyRange {
  int begin;
  int end;

  WHORL_INLINE KeyRange within(KeyRange other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  WHORL_INLINE int size() const { return end - begin; }
};

// Calls visit(key, lanes) on the vectors that hold the range. A position always has the same lane.
template <class Visit>
WHORL_INLINE void forEachVector(KeyRange keys, const Visit& visit) {
  int key = keys.begin & -kLanes;
  if (key < keys.begin) {
    visit(key, ~firstLanes(keys.begin - key) & firstLanes(keys.end - key));
    key += kLanes;
  }
  for (const int whole = keys.end & -kLanes; key < whole; key += kLanes) visit(key, ~Ints{});
  if (key < keys.end) visit(key, firstLanes(keys.end - key));
}

// Queries' scores or weights, by position.
struct Scores {
  Strided<float> rows;
  ptrdiff_t origin;  // a multiple of kLanes

  WHORL_INLINE float* at(size_t query, ptrdiff_t key) const { return rows[query] + (key - origin); }
  WHORL_INLINE Scores from(size_t query) const { return {{rows[query], rows.stride}, origin}; }

  // In the vectors of `all` that hold nothing of `seen`.
  WHORL_INLINE void clearAround(int queries, KeyRange seen, KeyRange all) const {
    const int before = seen.size() > 0 ? seen.begin & -kLanes : all.end;
    for (const KeyRange unseen :
         {KeyRange{all.begin & -kLanes, before}, {roundUp(std::max(before, seen.end), kLanes), all.end}}) {
      for (int key = unseen.begin; key < unseen.end; key += kLanes) {
        for (int query = 0; query < queries; ++query) store(at(query, key), Floats{});
      }
    }
  }
};

WHORL_INLINE Floats weightsOf(Floats belowLargest, float scale) {
  // A smaller weight counts for nothing, and its products would be subnormal, which many processors handle slowly.
  constexpr float kLeastExponent = -40;
  return exp2(atLeast(splat(kLeastExponent), belowLargest * scale), splat(kLog2E));
}

// Turns scores into weights that add up to 1 with those of earlier tiles. Several queries at once hide each one's
// waits.
template <int Queries>
WHORL_INLINE void softmax(Scores scores, KeyRange seen, float scale, RunningSoftmax* running) {
  Floats largest[Queries], totals[Queries] = {}, shares[Queries];
  for (int q = 0; q < Queries; ++q) largest[q] = splat(running[q].largest);
  forEachVector(seen, [&](int key, Ints lanes) WHORL_LAMBDA {
    for (int q = 0; q < Queries; ++q)
      largest[q] = select(lanes, atLeast(largest[q], load(scores.at(q, key))), largest[q]);
  });
  WHORL_UNROLL
  for (int q = 0; q < Queries; ++q) largest[q] = splat(largestLane(largest[q]));
  forEachVector(seen, [&](int key, Ints lanes) WHORL_LAMBDA {
    WHORL_UNROLL
    for (int q = 0; q < Queries; ++q) {
      const Floats weights = onlyWhere(lanes, weightsOf(load(scores.at(q, key)) - largest[q], scale));
      store(scores.at(q, key), weights);
      totals[q] += weights;
    }
  });
  WHORL_UNROLL
  for (int q = 0; q < Queries; ++q) {
    const RunningSoftmax before = running[q];
    const float earlier = before.total == 0 ? 0 : before.total * weightsOf(before.largest - largest[q], scale)[0];
    const float total = earlier + sumLanes(totals[q]), share = 1 / total;
    running[q] = {largest[q][0], total, earlier * share};
    shares[q] = splat(share);
  }
  for (int key = seen.begin & -kLanes; key < seen.end; key += kLanes) {
    for (int q = 0; q < Queries; ++q) store(scores.at(q, key), load(scores.at(q, key)) * shares[q]);
  }
}

// Turns gradients by the weights into gradients by the scores.
template <int Queries>
WHORL_INLINE void softmaxGradient(Scores weights, Scores gradients, KeyRange seen, float scale) {
  Floats means[Queries] = {};
  forEachVector(seen, [&](int key, Ints lanes) WHORL_LAMBDA {
    for (int q = 0; q < Queries; ++q)
      means[q] = fma(load(weights.at(q, key)), onlyWhere(lanes, load(gradients.at(q, key))), means[q]);
  });
  WHORL_UNROLL
  for (int q = 0; q < Queries; ++q) means[q] = splat(sumLanes(means[q]));
  forEachVector(seen, [&](int key, Ints lanes) WHORL_LAMBDA {
    for (int q = 0; q < Queries; ++q) {
      float* const gradient = gradients.at(q, key);
      store(gradient, onlyWhere(lanes, load(weights.at(q, key)) * (load(gradient) - means[q]) * scale));
    }
  });
}

// Calls visit(query, count) on [first, end), with the count as a type.
template <int Count = kRegisters == 32 ? 4 : 2, class Visit>
WHORL_INLINE void forEachFew(int first, int end, const Visit& visit) {
  for (; first + Count <= end; first += Count) visit(first, std::integral_constant<int, Count>{});
  if constexpr (Count > 1) forEachFew<Count - 1>(first, end, visit);
}

}  // namespace attention
