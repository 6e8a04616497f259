// Products in bf16 and int8: rounding the rows, and handing stretches of the matrix to a kernel of dots.h.

template <int... Lane>
WHORL_INLINE Floats packPairs(Floats low, Floats high, std::integer_sequence<int, Lane...>) {
  const Floats evens = __builtin_shufflevector(low, high, (2 * Lane)...);
  const Floats odds = __builtin_shufflevector(low, high, (2 * Lane + 1)...);
  return fromWords(wordsOf(evens) >> 16 | wordsOf(odds));
}

// Two vectors of numbers that bf16 holds, as one of their bits.
WHORL_INLINE Floats packPairs(Floats low, Floats high) { return packPairs(low, high, LaneSequence{}); }

// Both round 32 numbers: into the form that a kernel takes if `Packed`, and otherwise into floats.
template <bool Packed>
WHORL_INLINE void roundToBf16(const float* source, float* target) {
  WHORL_UNROLL
  for (int index = 0; index < kStripWidth; index += 2 * kLanes) {
    const Floats low = roundToBf16(load(source + index)), high = roundToBf16(load(source + index + kLanes));
    if constexpr (Packed) {
      store(target + index / 2, packPairs(low, high));
    } else {
      store(target + index, low);
      store(target + index + kLanes, high);
    }
  }
}

template <bool Packed>
WHORL_INLINE void roundToInt8(const float* source, float* target) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  Floats largest = magnitude(load(source)), sums{};
  WHORL_UNROLL
  for (int index = kLanes; index < kStripWidth; index += kLanes)
    largest = atLeast(largest, magnitude(load(source + index)));
  const float most = largestLane(largest), scale = most * (1.f / 127), inverse = most > 1e-35f ? 127 / most : 0;
  auto* const block = reinterpret_cast<std::byte*>(target);
  WHORL_UNROLL
  for (int index = 0; index < kStripWidth; index += kLanes) {
    const Floats shifted = load(source + index) * inverse + kRounder;
    if constexpr (Packed) {
      const auto bytes = __builtin_convertvector(bitsOf(shifted), Bytes);
      std::memcpy(block + index, &bytes, sizeof bytes);
      sums += shifted - kRounder;
    } else {
      store(target + index, (shifted - kRounder) * scale);
    }
  }
  if constexpr (Packed) {
    // A number that is not finite makes the sum NaN, and so the scale.
    const float sum = sumLanes(sums), checkedScale = scale + 0 * sum;
    const uint32_t correction = sameBits<uint32_t>(kRounder - kInt8Offset * sum) - sameBits<uint32_t>(kRounder);
    std::memcpy(block + offsetof(RowBlock, scale), &checkedScale, sizeof checkedScale);
    std::memcpy(block + offsetof(RowBlock, correction), &correction, sizeof correction);
  }
}

void roundRows(const Project& op, const RoundedRows& rounded, int firstRow, int endRow) {
  const bool toInt8 = op.rounding() == Precision::int8;
  const int depth = op.depth();
  for (size_t row = firstRow; row < static_cast<size_t>(endRow); ++row) {
    for (int first = 0; first < depth; first += kDotStretch) {
      const float* const end = op.from[row] + std::min(depth, first + kDotStretch);
      const float* source = op.from[row] + first;
      if (!rounded.kernel) {
        for (float* target = rounded.words + row * depth + first; source < end;
             source += kStripWidth, target += kStripWidth)
          toInt8 ? roundToInt8<false>(source, target) : roundToBf16<false>(source, target);
      } else if (toInt8) {
        for (float* target = rounded.at(row, first); source < end;
             source += kStripWidth, target += sizeof(RowBlock) / 4)
          roundToInt8<true>(source, target);
      } else {
        for (float* target = rounded.at(row, first); source < end; source += kStripWidth, target += kHalfStrip)
          roundToBf16<true>(source, target);
      }
    }
  }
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

void projectRounded(const Project& op, const RoundedRows& rounded, const Block& block) {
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
        alignas(64) float transposed[kDotStretch * kHalfStrip];
        transposeStretch(op, strip, first, std::min(kDotStretch, depth - first), transposed);
        multiply(strip, first, transposed, transposed);
      } else {
        multiply(strip, first, squareAt(matrix, strip, first),
                 strip + 1 < block.endStrip ? squareAt(matrix, strip + 1, first)
                                            : squareAt(matrix, block.firstStrip, std::min(first + kDotStretch, depth)));
      }
    }
  }
}
