// Frozen weights, to and from float32. dots.h describes how they lie.

using Words = uint32_t __attribute__((vector_size(sizeof(Floats))));

WHORL_INLINE Words wordsOf(Floats value) { return reinterpret_cast<Words>(value); }
WHORL_INLINE Floats fromWords(Words words) { return reinterpret_cast<Floats>(words); }
WHORL_INLINE Floats toFloats(Ints whole) { return __builtin_convertvector(whole, Floats); }

// Adding it rounds a small number to a whole one, which is then in the low bits.
constexpr float kRounder = 0x1.8p23f;
WHORL_INLINE Floats nearestWhole(Floats value) { return value + kRounder - kRounder; }

// To the nearest, with ties to even.
WHORL_INLINE Floats roundToBf16(Floats value) {
  const Words bits = wordsOf(value);
  return fromWords((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

// From the low halves of the words, which are finite. It never multiplies a subnormal number.
WHORL_INLINE Floats widenHalf(Words words) {
  const Words shifted = (words & 0x7fff) << 13;
  const Floats subnormal = fromWords(shifted + (113 << 23)) - 0x1p-14f;
  const Floats size = select(reinterpret_cast<Ints>(shifted) < 1 << 23, subnormal, fromWords(shifted + (112 << 23)));
  return fromWords(wordsOf(size) | (words & 0x8000) << 16);
}

// The room that one input takes in a strip.
template <Precision Stored>
constexpr size_t kInputFloats = Stored == Precision::f32 ? kStripWidth : kHalfStrip;

// Of two neighbouring inputs, the first or the second.
template <Precision Stored>
WHORL_INLINE Floats loadInput(const float* line, int input) {
  if constexpr (Stored == Precision::f32) return load(line + input * kStripWidth);
  const Words words = wordsOf(load(line));
  if constexpr (Stored == Precision::f16) return widenHalf(input ? words >> 16 : words);
  return fromWords(input ? words & 0xffff0000 : words << 16);
}

// Columns j and on, and j + 16 and on.
struct ColumnPair {
  Floats low;
  Floats high;
};

template <Precision Stored>
WHORL_INLINE ColumnPair loadPair(const float* line, int input) {
  return {loadInput<Stored>(line, input), loadInput<Stored>(line + kHalfStrip, input)};
}

WHORL_INLINE Floats int4Levels(Floats steps) { return steps * (8 + magnitude(steps)); }

// Where one input lies in a quantised square.
template <Precision Stored>
struct CodePlace {
  static constexpr int kPerWord = Stored == Precision::int8 ? 4 : 8;
  static constexpr int kMask = Stored == Precision::int8 ? 0xff : 0xf;
  static constexpr int kOffset = Stored == Precision::int8 ? kInt8Offset : kInt4Offset;

  static WHORL_INLINE int line(int input) { return kHalfStrip + input / kPerWord * kStripWidth; }
  static WHORL_INLINE int shift(int input) { return input % 4 * 8 + input % kPerWord / 4 * 4; }
};

template <Precision Stored>
WHORL_INLINE void widenSquare(const float* square, float* target) {
  for (int column = 0; column < kStripWidth; column += kLanes) {
    if constexpr (isQuantized(Stored)) {
      using Place = CodePlace<Stored>;
      const Floats scales = loadInput<Precision::bf16>(square + column % kHalfStrip, column / kHalfStrip);
      for (int input = 0; input < kStripWidth; ++input) {
        const Ints words = bitsOf(load(square + Place::line(input) + column));
        const Floats steps = toFloats((words >> Place::shift(input) & Place::kMask) - Place::kOffset);
        store(target + input * kStripWidth + column, scales * (Stored == Precision::int4 ? int4Levels(steps) : steps));
      }
    } else {
      for (int input = 0; input < kStripWidth; input += 2) {
        const float* const line = square + input * kInputFloats<Stored> + column;
        store(target + input * kStripWidth + column, loadInput<Stored>(line, 0));
        store(target + (input + 1) * kStripWidth + column, loadInput<Stored>(line, 1));
      }
    }
  }
}

// To [input][output]. Int8 weights are still mixed.
__attribute__((noinline)) void widenSquare(Precision stored, const std::byte* square, float* target) {
  const auto* const words = reinterpret_cast<const float*>(square);
  switch (stored) {
    case Precision::bf16: return widenSquare<Precision::bf16>(words, target);
    case Precision::f16: return widenSquare<Precision::f16>(words, target);
    case Precision::f32: return widenSquare<Precision::f32>(words, target);
    case Precision::int8: return widenSquare<Precision::int8>(words, target);
    case Precision::int4: return widenSquare<Precision::int4>(words, target);
  }
}

// The Walsh-Hadamard transform of Count vectors, lane by lane.
template <int Count>
WHORL_INLINE void butterflies(Floats (&values)[Count]) {
  WHORL_UNROLL
  for (int distance = 1; distance < Count; distance *= 2) {
    WHORL_UNROLL
    for (int index = 0; index < Count; ++index) {
      if (index & distance) continue;
      const Floats low = values[index], high = values[index + distance];
      values[index] = low + high;
      values[index + distance] = low - high;
    }
  }
}

template <int Count>
WHORL_INLINE void butterfliesAt(float* first, size_t stride) {
  Floats values[Count];
  WHORL_UNROLL
  for (int index = 0; index < Count; ++index) values[index] = load(first + index * stride);
  butterflies(values);
  WHORL_UNROLL
  for (int index = 0; index < Count; ++index) store(first + index * stride, values[index]);
}

// Of [input][output]. Mixing twice multiplies by 32.
__attribute__((noinline)) void mixInputs(float* square) {
  for (int column = 0; column < kStripWidth; column += kLanes) {
    for (int input = 0; input < kStripWidth; input += 8)
      butterfliesAt<8>(square + input * kStripWidth + column, kStripWidth);
    for (int input = 0; input < 8; ++input) butterfliesAt<4>(square + input * kStripWidth + column, 8 * kStripWidth);
  }
}

// The weights that a square stands for, as [input][output].
WHORL_INLINE void restoreSquare(const Matrix& matrix, int strip, int firstInput, float* target) {
  widenSquare(matrix.precision, squareAt(matrix, strip, firstInput), target);
  if (matrix.precision != Precision::int8) return;
  mixInputs(target);
  // Mixing spreads the rounding errors into the padding too.
  const int inputs = matrix.groupInputs - firstInput % roundUp(matrix.groupInputs, kStripWidth);
  if (inputs < kStripWidth) std::fill(target + inputs * kStripWidth, target + kSquareWeights, 0.f);
}

// For a transposed product, which so needs no second copy of the matrix. Its next strip will want the next square.
WHORL_INLINE void widenAcross(const Project& op, int firstOutput, int inputStrip, float* target) {
  const Precision stored = op.matrix.precision;
  const std::byte* const square = squareAt(op.matrix, firstOutput / kStripWidth, inputStrip * kStripWidth);
  for (size_t ahead = 0; ahead < squareBytes(stored); ahead += 64) prefetch(square, squareBytes(stored) + ahead);
  restoreSquare(op.matrix, firstOutput / kStripWidth, inputStrip * kStripWidth, target);
  if (!isQuantized(stored) || op.arithmetic != Precision::bf16) return;
  for (int index = 0; index < kSquareWeights; index += kLanes) store(target + index, roundToBf16(load(target + index)));
}

// From 32 rows of `width` words, to `width` lines of 32.
WHORL_INLINE void transposeSquare(const float* rows, int width, float* lines) {
  for (int row = 0; row < kStripWidth; row += kLanes) {
    for (int column = 0; column < width; column += kLanes) {
      Floats block[kLanes];
      WHORL_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) block[lane] = load(rows + (row + lane) * width + column);
      transpose(block);
      WHORL_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) store(lines + (column + lane) * kStripWidth + row, block[lane]);
    }
  }
}

void embed(const Matrix& table, int token, float* target) {
  for (int first = 0; first < table.inputs; first += kStripWidth) {
    alignas(64) float square[kSquareWeights];
    restoreSquare(table, token / kStripWidth, first, square);
    for (int input = 0; input < kStripWidth; ++input)
      target[first + input] = square[input * kStripWidth + token % kStripWidth];
  }
}

// ---- Quantising. Each lane is one output's block.

// The step whose level is nearest.
template <Precision Stored>
WHORL_INLINE Floats nearestSteps(Floats levels) {
  if constexpr (Stored == Precision::int8) return nearestWhole(within(-128, 127, levels));
  // Halfway between the levels of steps i and i + 1 lies (i + 4.5)^2 - 15.75.
  const Floats size = nearestWhole(squareRoot(magnitude(levels) + 15.75f) - 4);
  return within(-8, 7, select(levels < 0, -size, size));
}

WHORL_INLINE Floats inverseOf(Floats scales) { return onlyWhere(magnitude(scales) > 1e-36f, 1 / scales); }

// The weight of the largest magnitude goes near the lowest level, -128. Of several such scales, the one with the
// least squared error is taken.
template <Precision Stored>
WHORL_INLINE Floats bestScales(const float* weights) {
  constexpr int kCandidates = 8;
  constexpr float kFirst = Stored == Precision::int8 ? 1 : 0.88f, kStep = Stored == Precision::int8 ? 0.0065f : 0.05f;
  // Not one running choice by magnitude, which Clang 20 miscompiles.
  Floats lowest{}, highest{};
  for (int input = 0; input < kStripWidth; ++input) {
    lowest = atMost(lowest, load(weights + input * kStripWidth));
    highest = atLeast(highest, load(weights + input * kStripWidth));
  }
  const Floats extreme = select(highest + lowest > 0, highest, lowest);
  Floats best{}, least = splat(INFINITY);
  for (int candidate = 0; candidate < kCandidates; ++candidate) {
    const float factor = kFirst + kStep * static_cast<float>(candidate);
    const Floats scales = roundToBf16(extreme * (factor / -128)), inverse = inverseOf(scales);
    Floats squares{};
    for (int input = 0; input < kStripWidth; ++input) {
      const Floats levels = load(weights + input * kStripWidth) * inverse, steps = nearestSteps<Stored>(levels);
      const Floats error = levels - (Stored == Precision::int4 ? int4Levels(steps) : steps);
      squares = fma(error, error, squares);
    }
    squares *= factor * factor;
    best = select(squares < least, scales, best);
    least = atMost(least, squares);
  }
  return best;
}

WHORL_INLINE void storeBits(float* target, Words bits, Words mask) {
  store(target, fromWords((wordsOf(load(target)) & ~mask) | (bits & mask)));
}

template <Precision Stored>
void quantizeSquare(const float* weights, uint32_t outputs, float* square) {
  using Place = CodePlace<Stored>;
  for (int column = 0; column < kStripWidth; column += kLanes) {
    const auto lanes = reinterpret_cast<Words>(laneIndices(LaneSequence{}) + column);
    const Words chosen = -((Words{} + outputs) >> lanes & 1);
    const Floats scales = bestScales<Stored>(weights + column), inverse = inverseOf(scales);
    const int down = column < kHalfStrip ? 16 : 0;
    storeBits(square + column % kHalfStrip, wordsOf(scales) >> down, (chosen & 0xffff0000) >> down);
    for (int first = 0; first < kStripWidth; first += Place::kPerWord) {
      Words codes{};
      for (int input = first; input < first + Place::kPerWord; ++input) {
        const Floats steps = nearestSteps<Stored>(load(weights + input * kStripWidth + column) * inverse);
        codes |= (wordsOf(steps + (kRounder + Place::kOffset)) & Place::kMask) << Place::shift(input);
      }
      storeBits(square + Place::line(first) + column, codes, chosen);
    }
  }
}

void quantizeSquare(float* weights, uint32_t outputs, Precision stored, std::byte* square) {
  auto* const words = reinterpret_cast<float*>(square);
  if (stored == Precision::int4) return quantizeSquare<Precision::int4>(weights, outputs, words);
  for (int index = 0; index < kSquareWeights; index += kLanes)
    store(weights + index, load(weights + index) / kStripWidth);
  mixInputs(weights);
  quantizeSquare<Precision::int8>(weights, outputs, words);
}
