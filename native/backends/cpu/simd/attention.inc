// Attention for a few neighbouring tokens, and all the heads that share one head of keys. Each query's sums run in the
// order of its own keys, and tiles begin at fixed positions, so its output does not depend on its neighbours.

namespace attention {

// Some of a block's queries, and keys that they have in common.
struct Span {
  int firstQuery;
  int endQuery;
  const int32_t* path;
  KeyRange keys;
};

// A block's spans within a tile, in the order of each query's keys.
struct Spans {
  Span all[kMostPathsPerBlock + 1];
  int count = 0;

  WHORL_INLINE const Span* begin() const { return all; }
  WHORL_INLINE const Span* end() const { return all + count; }
};

template <Precision Stored>
class QueryGroup {
 public:
  using Queue = KeyQueue<Stored>;
  using Panel = KeyPanel<Stored>;

  WHORL_INLINE QueryGroup(const Attend& op, const QueryBlock& block)
      : op_(op),
        block_(block),
        places_(op.places + block.firstRow),
        share(op.heads.count / op.kvHeads),
        width(op.heads.groupWidth()),
        queries(block.rows * share) {}

  WHORL_INLINE KeyRange seenBy(int row) const {
    return {op_.firstKey(places_[row].position), places_[row].position + 1};
  }

  WHORL_INLINE KeyRange tileFrom(int key) const {
    return {key, std::min(block_.endKey, (key / kKeyTile + 1) * kKeyTile)};
  }

  WHORL_INLINE Span commonSpan(KeyRange tile) const {
    return {0, queries, op_.paths + places_[0].path, tile.within({block_.firstKey, block_.sharedKeys})};
  }

  // Announces the tile's keys, and then its values.
  WHORL_INLINE Spans announce(Queue& queue, KeyRange tile) const {
    Spans spans;
    if (const Span common = commonSpan(tile); common.keys.size() > 0) spans.all[spans.count++] = common;
    for (int row = 0; block_.sharedKeys < block_.endKey && row < block_.rows; ++row) {
      const KeyRange own = seenBy(row).within(tile).within({block_.sharedKeys, block_.endKey});
      if (own.size() > 0)
        spans.all[spans.count++] = {row * share, (row + 1) * share, op_.paths + places_[row].path, own};
    }
    for (const void* byKey : {op_.keys, op_.values}) {
      for (const Span& span : spans) announce(queue, byKey, span);
    }
    return spans;
  }

  WHORL_INLINE void announce(Queue& queue, const void* byKey, const Span& span) const {
    queue.announce(byKey, block_.kvHead, span.path + span.keys.begin, span.keys.size());
  }

  // A panel holds kStretch columns of every query, from `part` on.
  WHORL_INLINE Line* panel(float* panels, int part) const { return reinterpret_cast<Line*>(panels + part * queries); }
  WHORL_INLINE void clear(float* panels) const { std::fill_n(panels, roundUp(width, kStretch) * queries, 0.f); }

  WHORL_INLINE void pack(const float* byQuery, float* panels) const {
    forEachPair(byQuery, panels, [&](const float* own, float* packed) WHORL_LAMBDA {
      store(packed, load(own));
      store(packed + kLanes, load(own + kLanes));
    });
  }

  // For the sums of `mixKeys`.
  WHORL_INLINE void unpack(float* panels, float* byQuery) const {
    forEachPair(byQuery, panels, [&](float* own, const float* packed) WHORL_LAMBDA {
      VectorPair pair{load(packed), load(packed + kLanes)};
      if constexpr (Stored == Precision::bf16) pair = inOrder(pair, LaneSequence{});
      store(own, pair.first);
      store(own + kLanes, pair.second);
    });
  }

  // If the block has that row.
  WHORL_INLINE void fetchRow(const float* byQuery, int row) const {
    if (row >= block_.rows) return;
    const float* const own = byQuery + offsetOf(row);
    for (int index = 0; index < share * width; index += kCacheLineFloats) fetchForLater(own + index);
  }

  WHORL_INLINE void scaleQuery(float* panels, int query, float factor) const {
    for (int column = 0; column < width; column += kLanes) {
      float* const piece = panel(panels, column & -kStretch)[query] + column % kStretch;
      store(piece, load(piece) * factor);
    }
  }

  // scores[query][key] = panels[query] . the queue's rows. Those are transposed, so that no sum runs across a vector.
  void score(Queue& queue, const Span& span, float* panels, Scores scores) const {
    alignas(64) Line square[kStretch];
    forEachPanel(queue, span, [&](Panel stored, KeyRange keys, int part, int depth) WHORL_LAMBDA {
      stored.copyTransposed(keys.size(), depth, square);
      forEachTile(span, keys, [&](int query, int count, int seen) WHORL_LAMBDA {
        float* targets[kTileRows];
        for (int index = 0; index < kTileRows; ++index)
          targets[index] = scores.at(query + std::min(index, count - 1), keys.begin);
        mix<const Line*>({panel(panels, part)[query], kStretch, 1, square, depth, roundUp(seen, kLanes), part > 0},
                         targets, count);
      });
    });
  }

  // panels[query] += the sum over keys of weights[query][key] * the queue's rows
  void mixKeys(Queue& queue, const Span& span, Scores weights, float* panels) const {
    alignas(64) Line square[kStretch];
    const bool readOnce = span.endQuery - span.firstQuery <= kTileRows;
    forEachPanel(queue, span, [&](Panel stored, KeyRange keys, int part, int columns) WHORL_LAMBDA {
      if (!readOnce) stored.copy(keys.size(), columns, square);
      forEachTile(span, keys, [&](int query, int count, int seen) WHORL_LAMBDA {
        float* targets[kTileRows];
        for (int index = 0; index < kTileRows; ++index)
          targets[index] = panel(panels, part)[query + std::min(index, count - 1)];
        const float* const own = weights.at(query, keys.begin);
        if (readOnce) return mix<Panel>({own, weights.rows.stride, 1, stored, seen, columns, true}, targets, count);
        mix<const Line*>({own, weights.rows.stride, 1, square, seen, columns, true}, targets, count);
      });
    });
  }

  // sums[slot] += the sum over queries of weights[query][key] * panels[query]
  void mixQueries(const Span& span, Scores weights, float* panels, Strided<float> sums) const {
    for (int part = 0; part < width; part += kStretch) {
      const int columns = std::min(kStretch, width - part);
      for (int key = span.keys.begin, row = 0; key < span.keys.end; key += kTileRows) {
        while (places_[row].position < key) ++row;
        const int count = std::min(kTileRows, span.keys.end - key), query = row * share;
        float* targets[kTileRows];
        for (int index = 0; index < count; ++index) targets[index] = sums[span.path[key + index]] + part;
        for (int later = key + kTileRows; later < std::min(key + 2 * kTileRows, span.keys.end); ++later) {
          const float* const target = sums[span.path[later]] + part;
          for (int column = 0; column < kStretch; column += kCacheLineFloats) prefetch(target, column);
        }
        mix<const Line*>({weights.at(query, key), 1, weights.rows.stride, panel(panels, part) + query, queries - query,
                          columns, true},
                         targets, count);
      }
    }
  }

 private:
  // Calls visit(stored, keys, part, columns) on each stretch of the span's keys, and each panel of their columns.
  template <class Visit>
  WHORL_INLINE void forEachPanel(Queue& queue, const Span& span, const Visit& visit) const {
    for (int first = span.keys.begin; first < span.keys.end; first += kStretch) {
      const KeyRange keys = span.keys.within({first, first + kStretch});
      const float* const* const rows = queue.take(keys.size());
      for (int part = 0; part < width; part += kStretch)
        visit(Panel{rows, static_cast<size_t>(part / Panel::kPerWord)}, keys, part, std::min(kStretch, width - part));
    }
  }

  // Calls visit(query, count, seen) on a few queries at a time, which see no more than the first `seen` of the keys.
  template <class Visit>
  WHORL_INLINE void forEachTile(const Span& span, KeyRange keys, const Visit& visit) const {
    const bool seeAll = places_[0].position + 1 >= keys.end || block_.sharedKeys < block_.endKey;
    for (int query = span.firstQuery; query < span.endQuery; query += kTileRows) {
      const int count = std::min(kTileRows, span.endQuery - query);
      const int seen = seeAll ? keys.size() : keys.within(KeyRange{0, seenBy((query + count - 1) / share).end}).size();
      if (seen > 0) visit(query, count, seen);
    }
  }

  WHORL_INLINE size_t offsetOf(int row) const {
    return (static_cast<size_t>(block_.firstRow + row) * op_.heads.count + block_.kvHead * share) * width;
  }

  // Calls visit(own, packed) with where each two vectors of the queries lie in the operation's array, and in panels.
  template <class Float, class Visit>
  WHORL_INLINE void forEachPair(Float* byQuery, float* panels, const Visit& visit) const {
    for (int part = 0; part < width; part += kStretch) {
      Line* line = panel(panels, part);
      for (int row = 0; row < block_.rows; ++row) {
        Float* own = byQuery + offsetOf(row) + part;
        for (int head = 0; head < share; ++head, own += width, ++line) {
          WHORL_UNROLL
          for (int column = 0; column < kStretch; column += 2 * kLanes) {
            if (column < kStripWidth || part + kStripWidth < width) visit(own + column, *line + column);
          }
        }
      }
    }
  }

  const Attend& op_;
  const QueryBlock& block_;
  const Place* const places_;

 public:
  const int share;
  const int width;
  const int queries;
};

// The softmax is carried from tile to tile, as in FlashAttention.
template <Precision Stored>
void attendTo(const Attend& op, const QueryBlock& block, const QueryBlock& next) {
  const QueryGroup<Stored> group(op, block), following(op, next);
  const BlockMemory& memory = block.memory;
  const float scale = op.scoreScale();
  group.pack(op.queries, memory.queries);
  group.clear(memory.sums);
  std::fill_n(memory.softmaxes, group.queries, RunningSoftmax{});
  for (KeyRange tile = group.tileFrom(block.firstKey); tile.size() > 0; tile = group.tileFrom(tile.end)) {
    const bool last = tile.end == block.endKey;
    const Scores scores{{memory.weights, memory.stride}, tile.begin & -kLanes};
    KeyQueue<Stored> queue(op);
    const Spans spans = group.announce(queue, tile);
    const QueryGroup<Stored>& upcoming = last ? following : group;
    upcoming.announce(queue, upcoming.tileFrom(last ? next.firstKey : tile.end));

    for (const Span& span : spans) group.score(queue, span, memory.queries, scores);
    for (int row = 0; row < block.rows; ++row) {
      if (last) {
        group.fetchRow(op.outputs, row);
        following.fetchRow(op.queries, row);
      }
      const KeyRange seen = group.seenBy(row).within(tile);
      const int first = row * group.share, end = first + group.share;
      scores.from(first).clearAround(group.share, seen, tile);
      if (seen.size() <= 0) continue;
      forEachFew(first, end, [&](int query, auto count) WHORL_LAMBDA {
        softmax<decltype(count)::value>(scores.from(query), seen, scale, memory.softmaxes + query);
      });
      for (int query = first; tile.begin > block.firstKey && query < end; ++query)
        group.scaleQuery(memory.sums, query, memory.softmaxes[query].earlierShare);
    }
    for (const Span& span : spans) group.mixKeys(queue, span, scores, memory.sums);
  }
  group.unpack(memory.sums, op.outputs);
}

void attend(const Attend& op, const QueryBlock& block, const QueryBlock& next) {
  if (op.kvPrecision == Precision::bf16) return attendTo<Precision::bf16>(op, block, next);
  attendTo<Precision::f32>(op, block, next);
}

// The weights are computed again, since keeping them would take tokens squared. A block holds them for all its keys:
// in tiles it would compute them twice, since each score's gradient needs a mean over the whole row.
void queryGradient(const AttendGradient& gradient, const QueryBlock& block, const QueryBlock& next) {
  const Attend& op = gradient.attend;
  const QueryGroup<Precision::f32> group(op, block), following(op, next);
  const BlockMemory& memory = block.memory;
  const Span span = group.commonSpan({0, block.endKey});
  const Scores weights{{memory.weights, memory.stride}, block.firstKey & -kLanes};
  const Scores byScores{{memory.scoreGradients, memory.stride}, weights.origin};
  const float scale = op.scoreScale();
  KeyQueue<Precision::f32> queue(op);
  for (const void* byKey : {op.keys, op.values, op.keys}) group.announce(queue, byKey, span);
  following.announce(queue, op.keys, following.commonSpan({0, next.endKey}));

  group.pack(op.queries, memory.queries);
  group.pack(op.outputs, memory.outputGradients);
  group.score(queue, span, memory.queries, weights);
  group.score(queue, span, memory.outputGradients, byScores);
  for (int row = 0; row < block.rows; ++row) {
    group.fetchRow(gradient.queries, row);
    following.fetchRow(op.queries, row);
    following.fetchRow(op.outputs, row);
    const KeyRange seen = group.seenBy(row);
    const int first = row * group.share;
    forEachFew(first, first + group.share, [&](int query, auto count) WHORL_LAMBDA {
      constexpr int kQueries = decltype(count)::value;
      RunningSoftmax fresh[kQueries];
      softmax<kQueries>(weights.from(query), seen, scale, fresh);
      softmaxGradient<kQueries>(weights.from(query), byScores.from(query), seen, scale);
    });
    weights.from(first).clearAround(group.share, seen, span.keys);
    byScores.from(first).clearAround(group.share, seen, span.keys);
  }
  group.clear(memory.sums);
  group.mixKeys(queue, span, byScores, memory.sums);
  group.unpack(memory.sums, gradient.queries);
}

void keyGradient(const Attend& op, const QueryBlock& block, int firstKey, int endKey, const KeySums& sums) {
  const QueryGroup<Precision::f32> group(op, block);
  const BlockMemory& memory = block.memory;
  const Span span = group.commonSpan({firstKey, endKey});
  const int origin = block.firstKey & -kLanes;
  group.mixQueries(span, {{memory.scoreGradients, memory.stride}, origin}, memory.queries, sums.keys);
  group.mixQueries(span, {{memory.weights, memory.stride}, origin}, memory.outputGradients, sums.values);
}

}  // namespace attention
