// The kernels of dots.h for arm64. The dot products are written as assembly, so that the compiler itself uses no
// extension that one of these kernels must do without.
#include "backends/cpu/simd/prelude.h"

#if defined(__aarch64__)

// Lets the assembler take one instruction of an extension.
#define WHORL_WITH(extension) ".arch armv8.2-a+" extension "\n"

namespace whorl::cpu {
namespace {

constexpr int kLanes = 4, kRegisters = 32;
constexpr bool kUnsignedWeights = false;
using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

WHORL_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

WHORL_INLINE Ints lookUp(const uint8_t* table, Ints indices) {
  return reinterpret_cast<Ints>(vqtbl1q_u8(vld1q_u8(table), reinterpret_cast<uint8x16_t>(indices)));
}

WHORL_INLINE Ints dotBytes(Ints sums, Ints weights, Ints factors) {
  asm(WHORL_WITH("dotprod") "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(weights), "w"(factors));
  return sums;
}

#include "backends/cpu/simd/dots.inc"

// ---- BFMMLA and SMMLA multiply two words of two rows by two words of two columns, and add to those four sums.

WHORL_INLINE Floats multiplyMatrices(Floats sums, Ints rows, Ints columns) {
  asm(WHORL_WITH("bf16") "bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(rows), "w"(columns));
  return sums;
}

WHORL_INLINE Ints multiplyMatrices(Ints sums, Ints rows, Ints columns) {
  asm(WHORL_WITH("i8mm") "smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns));
  return sums;
}

// The first halves of both vectors, or their second halves.
template <class Vector>
WHORL_INLINE Vector halvesOf(Vector one, Vector other, int second) {
  return second ? __builtin_shufflevector(one, other, 2, 3, 6, 7) : __builtin_shufflevector(one, other, 0, 1, 4, 5);
}

// A tile's sums, by pairs of rows and pairs of columns.
template <class Vector, int Rows>
struct MatrixSums {
  static constexpr int kPairs = divideUp(Rows, 2);
  Vector sums[kPairs][4] = {};

  // Takes four words of each row, and the four lines that lineAt(line, half) gives.
  template <class LineAt>
  WHORL_INLINE void add(const Word* from, int rowWords, const LineAt& lineAt) {
    WHORL_UNROLL
    for (int step = 0; step < 2; ++step) {
      Ints columns[4];
      WHORL_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Ints first = lineAt(2 * step, half), second = lineAt(2 * step + 1, half);
        columns[2 * half] = __builtin_shufflevector(first, second, 0, 4, 1, 5);
        columns[2 * half + 1] = __builtin_shufflevector(first, second, 2, 6, 3, 7);
      }
      WHORL_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        const Ints rows = halvesOf(load(from + 2 * pair * rowWords), load(from + (2 * pair + 1) * rowWords), step);
        WHORL_UNROLL
        for (int index = 0; index < 4; ++index)
          sums[pair][index] = multiplyMatrices(sums[pair][index], rows, columns[index]);
      }
    }
  }

  WHORL_INLINE Vector of(int row, int half) const {
    return halvesOf(sums[row / 2][2 * half], sums[row / 2][2 * half + 1], row % 2);
  }
};

struct Bf16MatrixTile {
  static constexpr int kRows = 8;

  template <int Rows>
  static __attribute__((noinline)) Prefetcher run(const DotProduct& product, int row, int column,
                                                  Prefetcher prefetcher) {
    const Word* from = static_cast<const Word*>(product.from) + row * kBf16RowWords;
    const Word* lines = reinterpret_cast<const Word*>(product.squares) + column;
    MatrixSums<Floats, Rows> sums;
    for (const Word* const end = from + product.depth / 2; from < end; from += 4, lines += 4 * kStripWidth) {
      WHORL_UNROLL
      for (int line = 0; line < 4; ++line) prefetcher.advance();
      sums.add(from, kBf16RowWords,
               [&](int line, int half) { return load(lines + line * kStripWidth + half * kHalfStrip); });
    }
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      finish(product, row + r, column, sums.of(r, 0));
      finish(product, row + r, column + kHalfStrip, sums.of(r, 1));
    }
    return prefetcher;
  }
};

template <Precision Stored>
struct QuantizedMatrixTile {
  static constexpr int kRows = 8;

  template <int Rows>
  static __attribute__((noinline)) Prefetcher run(const DotProduct& product, int row, int column,
                                                  Prefetcher prefetcher) {
    // It would waste half of each instruction, and whole numbers add up to the same either way.
    if constexpr (Rows == 1) return QuantizedTile<Stored>::template run<1>(product, row, column, prefetcher);
    const RowBlock* from = static_cast<const RowBlock*>(product.from) + row * kInt8RowBlocks;
    QuantizedSquare<Stored> square{reinterpret_cast<const Word*>(product.squares) + column};
    Floats sums[Rows][2] = {};
    for (const RowBlock* const end = from + product.depth / kStripWidth; from < end; ++from, square.next()) {
      WHORL_UNROLL
      for (int quad = 0; quad < kStripWidth / 4; ++quad) square.prefetch(prefetcher, quad);
      MatrixSums<Ints, Rows> dots;
      dots.add(from->words, kInt8RowWords, [&](int quad, int half) { return square.levels(quad, half); });
      dots.add(from->words + 4, kInt8RowWords, [&](int quad, int half) { return square.levels(4 + quad, half); });
      WHORL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        WHORL_UNROLL
        for (int half = 0; half < 2; ++half) {
          sums[r][half] = fma(__builtin_convertvector(dots.of(r, half), Floats),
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

}  // namespace

const DotKernels kDotprodDots{nullptr, kInt8, kInt4};
const DotKernels kMatrixDots{multiply<Bf16MatrixTile>, multiply<QuantizedMatrixTile<Precision::int8>>,
                             multiply<QuantizedMatrixTile<Precision::int4>>};

}  // namespace whorl::cpu

#endif
