// Products in bf16 and int8: rounding the rows, and handing stretches of the matrix to a kernel of dots.h.

template <int... Lane>
WHORL_INLINE Floats packPairs(Floats low, Floats high, std::integer_sequence<int, Lane...>) {
  const Floats evens = __builtin_shufflevector(low, high, (2 * Lane)...);
  const Floats odds = __builtin_shufflevector(low, high, (2 * Lane + 1)...);
  return fromWords(wordsOf(evens) >> 16 | wordsOf(odds));
}

// Two vectors of numbers that bf16 holds, as one of their bits.
WHORL_INLINE Floats packPairs(Floats low, Floats high) { return packPairs(low, high, LaneSequence{}); }

// 32 numbers, into 16 words.
WHORL_INLINE void packBf16(const float* source, float* target) {
  WHORL_UNROLL
  for (int index = 0; index < kStripWidth; index += 2 * kLanes)
    store(target + index / 2, packPairs(roundToBf16(load(source + index)), roundToBf16(load(source + index + kLanes))));
}

// Lane r of the result is the largest lane of rows[r].
template <int Block = kLanes / 2>
WHORL_INLINE Floats largestOfEach(Floats (&rows)[kLanes]) {
  WHORL_UNROLL
  for (int row = 0; row < Block; ++row) {
    const Floats a = rows[row], b = rows[row + Block];
    rows[row] = atLeast(interleave<Block, false>(a, b), interleave<Block, true>(a, b));
  }
  if constexpr (Block > 1) return largestOfEach<Block / 2>(rows);
  return rows[0];
}

// The Walsh-Hadamard transform of a vector's lanes.
template <int Distance = 1, int... Lane>
WHORL_INLINE Floats mixLanes(Floats values, std::integer_sequence<int, Lane...> lanes) {
  values = fma(values, Floats{(Lane & Distance ? -1.f : 1.f)...},
               __builtin_shufflevector(values, values, (Lane ^ Distance)...));
  if constexpr (2 * Distance < kLanes) return mixLanes<2 * Distance>(values, lanes);
  return values;
}

// Blocks of 32 numbers, each into a RowBlock if `packed`, and otherwise into floats. There is one for each lane, since
// finding one block's scale by itself is a long chain.
void roundToInt8(const float* const* sources, float* const* targets, bool mixing, bool packed) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  constexpr int kVectors = kStripWidth / kLanes;
  Floats blocks[kLanes][kVectors], parts[kLanes];
  for (int block = 0; block < kLanes; ++block) {
    WHORL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats values = load(sources[block] + v * kLanes);
      blocks[block][v] = mixing ? mixLanes(values, LaneSequence{}) : values;
    }
    if (mixing) butterflies(blocks[block]);
    parts[block] = magnitude(blocks[block][0]);
    WHORL_UNROLL
    for (int v = 1; v < kVectors; ++v) parts[block] = atLeast(parts[block], magnitude(blocks[block][v]));
  }
  const Floats most = largestOfEach(parts), inverses = onlyWhere(most > 1e-35f, 127 / most);
  Floats scales = most * (1.f / 127);
  for (int block = 0; block < kLanes; ++block) {
    Floats sums{};
    for (int index = 0; index < kStripWidth; index += kLanes) {
      const Floats shifted = blocks[block][index / kLanes] * inverses[block] + kRounder;
      const auto bytes = __builtin_convertvector(bitsOf(shifted), Bytes);
      if (packed) std::memcpy(targets[block] + index / 4, &bytes, sizeof bytes);
      if (!packed) store(targets[block] + index, (shifted - kRounder) * scales[block]);
      sums += shifted - kRounder;
    }
    parts[block] = sums;
  }
  if (!packed) return;
  const Floats sums = sumEach(parts);
  // A number that is not finite makes the sum NaN, and so the scale.
  scales += 0 * sums;
  const Words corrections = wordsOf(kRounder - kInt8Offset * sums) - wordsOf(splat(kRounder));
  for (int block = 0; block < kLanes; ++block) {
    auto* const target = reinterpret_cast<RowBlock*>(targets[block]);
    target->scale = scales[block];
    target->correction = static_cast<int32_t>(corrections[block]);
  }
}

void roundRows(const Project& op, const RoundedRows& rounded, int firstRow, int endRow) {
  const bool toInt8 = op.rounding() == Precision::int8, packed = rounded.kernel;
  const bool mixing = op.matrix.precision == Precision::int8;
  const size_t depth = op.depth(), blockWords = !packed ? kStripWidth : toInt8 ? sizeof(RowBlock) / 4 : kHalfStrip;
  const float* sources[kLanes];
  float* targets[kLanes];
  int waiting = 0;
  for (size_t row = firstRow; row < static_cast<size_t>(endRow); ++row) {
    for (size_t first = 0; first < depth; first += kDotStretch) {
      const float *source = op.from[row] + first, *const end = op.from[row] + std::min(depth, first + kDotStretch);
      float* target = packed ? rounded.at(row, first) : rounded.words + row * depth + first;
      for (; source < end; source += kStripWidth, target += blockWords) {
        if (toInt8) {
          sources[waiting] = source;
          targets[waiting] = target;
          if (++waiting < kLanes) continue;
          roundToInt8(sources, targets, mixing, packed);
          waiting = 0;
        } else if (packed) {
          packBf16(source, target);
        } else {
          for (int index = 0; index < kStripWidth; index += kLanes)
            store(target + index, roundToBf16(load(source + index)));
        }
      }
    }
  }
  if (waiting == 0) return;
  // The spare lanes repeat the first.
  std::fill(sources + waiting, sources + kLanes, sources[0]);
  std::fill(targets + waiting, targets + kLanes, targets[0]);
  roundToInt8(sources, targets, mixing, packed);
}

// A stretch of a strip of the transposed matrix, in bf16.
WHORL_INLINE void transposeStretch(const Project& op, int strip, int first, int count, float* target) {
  for (int output = 0; output < count; output += kStripWidth) {
    alignas(64) float square[kSquareWeights];
    widenAcross(op, first + output, strip, square);
    for (int index = 0; index < kSquareWeights; index += 2 * kLanes)
      store(square + index / 2, packPairs(load(square + index), load(square + index + kLanes)));
    transposeSquare(square, kHalfStrip, target + output * kHalfStrip);
  }
}

void projectRounded(const Project& op, const RoundedRows& rounded, const Block& block, float* room) {
  const Matrix& matrix = op.matrix;
  const int depth = op.depth(), rows = block.endRow - block.firstRow;
  const bool begun = beginBlock(op, block);
  const auto multiply = [&](int strip, int first, const void* squares, const void* upcoming) {
    rounded.kernel({rows,
                    std::min(kDotStretch, depth - first),
                    rounded.at(block.firstRow, first),
                    static_cast<const std::byte*>(squares),
                    {op.to[block.firstRow] + strip * kStripWidth, op.to.stride},
                    first > 0 || begun,
                    reinterpret_cast<uintptr_t>(upcoming)});
  };

  // While all the rows stay in cache, the weights are read front to back.
  constexpr int kCachedNumbers = 1 << 18;
  if (!op.transposed && rows * depth <= kCachedNumbers) {
    for (int strip = block.firstStrip; strip < block.endStrip; ++strip) {
      for (int first = 0; first < depth; first += kDotStretch)
        multiply(strip, first, squareAt(matrix, strip, first),
                 squareAt(matrix, strip, std::min(first + kDotStretch, depth)));
    }
    return;
  }
  for (int first = 0; first < depth; first += kDotStretch) {
    for (int strip = block.firstStrip; strip < block.endStrip; ++strip) {
      if (op.transposed) {
        transposeStretch(op, strip, first, std::min(kDotStretch, depth - first), room);
        multiply(strip, first, room, room);
      } else {
        multiply(strip, first, squareAt(matrix, strip, first),
                 strip + 1 < block.endStrip ? squareAt(matrix, strip + 1, first)
                                            : squareAt(matrix, block.firstStrip, std::min(first + kDotStretch, depth)));
      }
    }
  }
}
