// The small matrix products that attention is made of, and how keys reach them from wherever they lie.
// Every result is one chain of multiply-adds in the order of its terms, whichever tile computes it.

namespace attention {

// Products take keys, and a head's columns, this many at a time: a square of them stays in the first cache level.
constexpr int kStretch = kHeadPanel;
using Line = float[kStretch];
static_assert(kStretch == 2 * kStripWidth, "a head's last panel is full, or one strip wide");

// To the second cache level: sequences that take slots in turn have all their rows in a few sets of the first.
WHORL_INLINE void fetchForLater(const float* address) { __builtin_prefetch(address, 0, 2); }

struct VectorPair {
  Floats first;
  Floats second;
};

// A word of bf16 holds two neighbouring elements.
WHORL_INLINE VectorPair evenAndOdd(Floats words) {
  return {fromBits(bitsOf(words) << 16), fromBits(bitsOf(words) & ~0xffff)};
}

template <int... Lane>
WHORL_INLINE VectorPair inOrder(VectorPair split, std::integer_sequence<int, Lane...>) {
  return {__builtin_shufflevector(split.first, split.second, (Lane % 2 * kLanes + Lane / 2)...),
          __builtin_shufflevector(split.first, split.second, (Lane % 2 * kLanes + (Lane + kLanes) / 2)...)};
}

// A panel of some keys or values where they lie, as 32-bit words. The rows are scattered, so the processor cannot
// foresee them: their list runs on, and whoever reads one asks for the one that comes kRowsAhead later.
template <Precision Stored>
struct KeyPanel {
  static constexpr int kPerWord = Stored == Precision::bf16 ? 2 : 1;
  static constexpr int kRowsAhead = 64;

  const float* const* rows;
  size_t firstWord;

  WHORL_INLINE Floats words(size_t key, size_t column) const { return load(rows[key] + firstWord + column / kPerWord); }

  // Of bf16, the even columns and the odd ones. Sums of them are put in order only once, at the end.
  WHORL_INLINE VectorPair pairAt(size_t key, size_t column) const {
    if constexpr (kPerWord == 2) return evenAndOdd(words(key, column));
    return {words(key, column), words(key, column + kLanes)};
  }

  // The cache lines that begin among these columns.
  template <int Columns>
  WHORL_INLINE void fetchAfter(size_t key, size_t column) const {
    if (Columns < kPerWord * kCacheLineFloats && column % (kPerWord * kCacheLineFloats) != 0) return;
    WHORL_UNROLL
    for (int word = 0; word < Columns / kPerWord; word += kCacheLineFloats)
      fetchForLater(rows[key + kRowsAhead] + firstWord + column / kPerWord + word);
  }

  WHORL_INLINE void copy(int keys, int columns, Line* lines) const {
    for (int key = 0; key < keys; ++key) {
      WHORL_UNROLL
      for (int column = 0; column < kStretch; column += 2 * kLanes) {
        if (column == kStripWidth && columns == kStripWidth) break;
        fetchAfter<2 * kLanes>(key, column);
        const VectorPair pair = pairAt(key, column);
        store(lines[key] + column, pair.first);
        store(lines[key] + column + kLanes, pair.second);
      }
    }
  }

  // Later rows of the list fill up the last vector.
  WHORL_INLINE void copyTransposed(int keys, int columns, Line* lines) const {
    for (size_t key = 0; key < static_cast<size_t>(keys); key += kLanes) {
#pragma GCC unroll 1
      for (int column = 0; column < columns; column += kLanes * kPerWord) {
        Floats block[kLanes];
        WHORL_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          fetchAfter<kLanes * kPerWord>(key + lane, column);
          block[lane] = words(key + lane, column);
        }
        transpose(block);
        float* const target = lines[column] + key;
        WHORL_UNROLL
        for (int word = 0; word < kLanes; ++word) {
          if constexpr (kPerWord == 1) {
            store(target + word * kStretch, block[word]);
          } else {
            const VectorPair pair = evenAndOdd(block[word]);
            store(target + 2 * word * kStretch, pair.first);
            store(target + (2 * word + 1) * kStretch, pair.second);
          }
        }
      }
    }
  }
};

// Lists the rows of keys and values in the order in which they are announced.
template <Precision Stored>
class KeyQueue {
 public:
  using Panel = KeyPanel<Stored>;

  WHORL_INLINE explicit KeyQueue(const Attend& op)
      : words_(op.heads.groupWidth() / Panel::kPerWord),
        kvHeads_(op.kvHeads),
        withinPage_(op.cached ? kPageSlots - 1 : 0) {}

  WHORL_INLINE void announce(const void* byKey, int kvHead, const int32_t* slots, int count) {
    runs_[endRun_++] = {static_cast<const float*>(byKey) + size_t{words_} * kvHead * (withinPage_ + 1), slots, count};
  }

  // The next `count` rows, at most kStretch of them.
  WHORL_INLINE const float* const* take(int count) {
    if (first_ + count + kReach > end_) refill();
    first_ += count;
    return rows_ + first_ - count;
  }

 private:
  struct Run {
    const float* head;
    const int32_t* slots;
    int count;
  };

  void refill() {
    const int kept = end_ - first_;
    std::memmove(rows_, rows_ + first_, kept * sizeof *rows_);
    first_ = 0;
    end_ = kept;
    const uint32_t words = words_, kvHeads = kvHeads_, withinPage = withinPage_;
    while (end_ < kCapacity && run_ < endRun_) {
      const Run run = runs_[run_];
      const int count = std::min(run.count, kCapacity - end_);
      const float** const listed = rows_ + end_;
      // Attend::keyRow, in a form that compilers vectorise.
      for (int index = 0; index < count; ++index) {
        const uint32_t slot = run.slots[index], row = (slot & ~withinPage) * kvHeads + (slot & withinPage);
        listed[index] = run.head + uint64_t{row} * words;
      }
      end_ += count;
      runs_[run_] = {run.head, run.slots + count, run.count - count};
      if (count == run.count) ++run_;
    }
    if (end_ == kCapacity) return;
    // The last row stands in for those beyond it.
    const int padded = std::min(kCapacity, end_ + kReach);
    std::fill(rows_ + end_, rows_ + padded, rows_[end_ - 1]);
    end_ = padded;
  }

  static constexpr int kReach = kLanes + Panel::kRowsAhead;  // of a KeyPanel, beyond its own rows
  static constexpr int kCapacity = 4 * kStretch;

  const uint32_t words_;
  const uint32_t kvHeads_;
  const uint32_t withinPage_;
  Run runs_[4 * (kMostPathsPerBlock + 1)];  // the keys and the values of two tiles
  int run_ = 0, endRun_ = 0;
  const float* rows_[kCapacity];
  int first_ = 0, end_ = 0;
};

// targets[t] = the sum over i below `count` of weights[t * targetStep + i * lineStep] * lines[i]
template <class Lines>
struct Mixture {
  const float* weights;
  size_t targetStep;
  size_t lineStep;
  Lines lines;  // in a square or a panel of queries; or a KeyPanel
  int count;    // at least 1
  int columns;  // a multiple of kLanes
  bool resume;  // from what the targets hold, and not from zero
};

template <int Vectors>
WHORL_INLINE void loadLine(const Line* lines, size_t index, size_t column, Floats (&line)[Vectors]) {
  WHORL_UNROLL
  for (int v = 0; v < Vectors; ++v) line[v] = load(lines[index] + column + v * kLanes);
}

template <int Vectors, Precision Stored>
WHORL_INLINE void loadLine(KeyPanel<Stored> lines, size_t index, size_t column, Floats (&line)[Vectors]) {
  lines.template fetchAfter<Vectors * kLanes>(index, column);
  WHORL_UNROLL
  for (int v = 0; v < Vectors; v += 2) {
    const VectorPair pair = lines.pairAt(index, column + v * kLanes);
    line[v] = pair.first;
    line[v + 1] = pair.second;
  }
}

template <int Targets, int Vectors, class Lines>
__attribute__((noinline)) void mixTile(const Mixture<Lines>& mixture, float* const* targets, size_t column) {
  Floats sums[Targets][Vectors];
  WHORL_UNROLL
  for (int t = 0; t < Targets; ++t) {
    const float* const target = targets[t] + column;
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[t][v] = mixture.resume ? load(target + v * kLanes) : Floats{};
  }
  const size_t targetStep = mixture.targetStep, lineStep = mixture.lineStep, count = mixture.count;
  const Lines lines = mixture.lines;
  const float* weights = mixture.weights;
  if (count == 0) __builtin_unreachable();
#pragma GCC unroll 1
  for (size_t index = 0; index < count; ++index, weights += lineStep) {
    Floats line[Vectors];
    loadLine(lines, index, column, line);
    WHORL_UNROLL
    for (int t = 0; t < Targets; ++t) {
      const Floats weight = splat(weights[t * targetStep]);
      WHORL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[t][v] = fma(weight, line[v], sums[t][v]);
    }
  }
  // Or GCC keeps every vector's address through the loop, on the stack.
  asm volatile("" ::: "memory");
  WHORL_UNROLL
  for (int t = 0; t < Targets; ++t) {
    float* const target = targets[t] + column;
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v) store(target + v * kLanes, sums[t][v]);
  }
}

template <int Targets, int Vectors = std::min(tileVectors(Targets), kStretch / kLanes), class Lines>
WHORL_INLINE void mixColumns(const Mixture<Lines>& mixture, float* const* targets, int column = 0) {
  for (; column + Vectors * kLanes <= mixture.columns; column += Vectors * kLanes)
    mixTile<Targets, Vectors>(mixture, targets, column);
  // Only scores end short of a strip.
  if constexpr (std::is_pointer_v<Lines> ? Vectors > 1 : Vectors * kLanes > kStripWidth)
    mixColumns<Targets, std::is_pointer_v<Lines> && Vectors <= 4 ? Vectors - 1 : Vectors / 2>(mixture, targets, column);
}

// For at most kTileRows targets.
template <class Lines, int Targets = kTileRows>
WHORL_INLINE void mix(const Mixture<Lines>& mixture, float* const* targets, int count) {
  if (count == Targets) return mixColumns<Targets>(mixture, targets);
  if constexpr (Targets > 1) mix<Lines, Targets - 1>(mixture, targets, count);
}

}  // namespace attention
