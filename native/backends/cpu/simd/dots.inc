// The kernels of dots.h, for instructions that add a dot product of one word to each lane. The namespace that includes
// this file defines kLanes, kRegisters, Floats, Ints, fma, and:
//   dotBytes(sums, weights, factors), whose weights keep their offset if kUnsignedWeights;
//   lookUp(table, indices), for the bytes of a vector, in a table of 16.
// A tile has some rows, and two vectors of columns that lie 16 apart.

typedef int32_t UnalignedInts __attribute__((vector_size(sizeof(Ints)), aligned(4), may_alias));
typedef float UnalignedFloats __attribute__((vector_size(sizeof(Floats)), aligned(4)));
typedef int32_t Word __attribute__((may_alias));
using Words = uint32_t __attribute__((vector_size(sizeof(Ints))));

WHORL_INLINE Ints load(const Word* words) { return *reinterpret_cast<const UnalignedInts*>(words); }

WHORL_INLINE void finish(const DotProduct& product, int row, int column, Floats sums) {
  auto& target = *reinterpret_cast<UnalignedFloats*>(product.to[row] + column);
  target = product.accumulate ? target + sums : sums;
}

// Asks for memory ahead of its use, a little with each 128 bytes of weights that a tile reads.
struct Prefetcher {
  uintptr_t address;
  size_t step;

  WHORL_INLINE void fetchLine() {
    constexpr int kSecondLevel = 2;
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kSecondLevel);
    address += step;
  }
  WHORL_INLINE void advance() { fetchLine(), fetchLine(); }
};

// One pass over the weights fetches just ahead of itself. Several share the next product's between them.
WHORL_INLINE Prefetcher prefetcherFor(const DotProduct& product, int passes) {
  constexpr int kDistance = 6144;
  if (passes == 1) return {reinterpret_cast<uintptr_t>(product.squares) + kDistance, 64};
  return {product.upcoming, divideUp<size_t>(64, passes)};
}

template <class Tile, int Rows = Tile::kRows>
WHORL_INLINE Prefetcher runTile(const DotProduct& product, int row, int height, int column, Prefetcher prefetcher) {
  if constexpr (Rows > 1) {
    if (height < Rows) return runTile<Tile, Rows - 1>(product, row, height, column, prefetcher);
  }
  return Tile::template run<Rows>(product, row, column, prefetcher);
}

template <class Tile>
void multiply(const DotProduct& product) {
  const int tiles = divideUp(product.rows, Tile::kRows);
  Prefetcher prefetcher = prefetcherFor(product, tiles * kHalfStrip / kLanes);
  for (int tile = 0, row = 0; tile < tiles; ++tile) {
    // Of even heights, since a low tile at the end would run at half the speed.
    const int height = divideUp(product.rows - row, tiles - tile);
    for (int column = 0; column < kHalfStrip; column += kLanes)
      prefetcher = runTile<Tile>(product, row, height, column, prefetcher);
    row += height;
  }
}

// Instruction::dot(sums, weights, factors) multiplies pairs of bf16.
template <class Instruction>
struct Bf16Tile {
  static constexpr int kRows = 12;

  template <int Rows>
  static __attribute__((noinline)) Prefetcher run(const DotProduct& product, int row, int column,
                                                  Prefetcher prefetcher) {
    const Word* from = static_cast<const Word*>(product.from) + row * kBf16RowWords;
    const Word* line = reinterpret_cast<const Word*>(product.squares) + column;
    Floats sums[Rows][2] = {};
#pragma GCC unroll 1
    for (const Word* const end = from + product.depth / 2; from < end; ++from, line += kStripWidth) {
      prefetcher.advance();
      const Ints low = load(line), high = load(line + kHalfStrip);
      WHORL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Ints factors = Ints{} + from[r * kBf16RowWords];
        sums[r][0] = Instruction::dot(sums[r][0], low, factors);
        sums[r][1] = Instruction::dot(sums[r][1], high, factors);
      }
    }
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      finish(product, row + r, column, sums[r][0]);
      finish(product, row + r, column + kHalfStrip, sums[r][1]);
    }
    return prefetcher;
  }
};

// One strip's quantised squares, from some column on.
template <Precision Stored>
struct QuantizedSquare {
  const Word* words;

  WHORL_INLINE void next() { words += squareBytes(Stored) / sizeof(Word); }

  WHORL_INLINE Floats scales(int half) const {
    const auto pairs = reinterpret_cast<Words>(load(words));
    return reinterpret_cast<Floats>(half ? pairs & 0xffff0000 : pairs << 16);
  }

  // Inputs 4 * quad and on, as dotBytes takes them.
  WHORL_INLINE Ints levels(int quad, int half) const {
    const Word* const lines = words + kHalfStrip + half * kHalfStrip;
    if constexpr (Stored == Precision::int8)
      return load(lines + quad * kStripWidth) ^ (kUnsignedWeights ? 0 : static_cast<int32_t>(0x80808080));
    static constexpr auto kTable = [] {
      std::array<uint8_t, 16> table{};
      for (int code = 0; code < 16; ++code)
        table[code] = static_cast<uint8_t>(int4Level(code - kInt4Offset) + (kUnsignedWeights ? kInt8Offset : 0));
      return table;
    }();
    return lookUp(kTable.data(), load(lines + quad / 2 * kStripWidth) >> quad % 2 * 4 & 0x0f0f0f0f);
  }

  // With each quad. A square is half a step longer than its lines.
  static WHORL_INLINE void prefetch(Prefetcher& prefetcher, int quad) {
    if (Stored == Precision::int8 || quad % 2 == 0) prefetcher.advance();
    if (quad == 0) prefetcher.fetchLine();
  }
};

// Whole numbers add up within a square, and then its scales and the row's take their sum to float32.
template <Precision Stored>
struct QuantizedTile {
  static constexpr int kRows = kRegisters == 32 ? 8 : 4;

  template <int Rows>
  static __attribute__((noinline)) Prefetcher run(const DotProduct& product, int row, int column,
                                                  Prefetcher prefetcher) {
    const RowBlock* from = static_cast<const RowBlock*>(product.from) + row * kInt8RowBlocks;
    QuantizedSquare<Stored> square{reinterpret_cast<const Word*>(product.squares) + column};
    Floats sums[Rows][2] = {};
    for (const RowBlock* const end = from + product.depth / kStripWidth; from < end; ++from, square.next()) {
      Ints dots[Rows][2];
      WHORL_UNROLL
      for (int r = 0; r < Rows; ++r)
        dots[r][0] = dots[r][1] = Ints{} + (kUnsignedWeights ? from[r * kInt8RowBlocks].correction : 0);
      WHORL_UNROLL
      for (int quad = 0; quad < kStripWidth / 4; ++quad) {
        square.prefetch(prefetcher, quad);
        const Ints low = square.levels(quad, 0), high = square.levels(quad, 1);
        WHORL_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Ints factors = Ints{} + from[r * kInt8RowBlocks].words[quad];
          dots[r][0] = dotBytes(dots[r][0], low, factors);
          dots[r][1] = dotBytes(dots[r][1], high, factors);
        }
      }
      WHORL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        WHORL_UNROLL
        for (int half = 0; half < 2; ++half) {
          sums[r][half] = fma(__builtin_convertvector(dots[r][half], Floats),
                              square.scales(half) * from[r * kInt8RowBlocks].scale, sums[r][half]);
        }
      }
    }
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      finish(product, row + r, column, sums[r][0]);
      finish(product, row + r, column + kHalfStrip, sums[r][1]);
    }
    return prefetcher;
  }
};

constexpr DotKernel kInt8 = multiply<QuantizedTile<Precision::int8>>, kInt4 = multiply<QuantizedTile<Precision::int4>>;
