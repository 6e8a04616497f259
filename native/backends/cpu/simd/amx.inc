// The bf16 kernel of dots.h on Intel's AMX, whose eight registers each hold 16 rows of 64 bytes. It follows dots.inc.
// `Amx` has the instructions, so that a test can emulate them.

struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t startRow = 0;
  uint8_t reserved[14] = {};
  uint16_t rowBytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};

// Registers 0 to 3 sum 32 rows by 32 columns, 4 and 5 hold those rows' inputs, and 6 and 7 a square's two halves.
template <class Amx>
void multiplyTiles(const DotProduct& product) {
  static constexpr TileConfig kConfig;
  constexpr int kTileRows = 16;
  constexpr size_t kFromStride = kBf16RowWords * sizeof(Word), kLineStride = kStripWidth * sizeof(Word);
  Amx::configure(kConfig);
  Prefetcher prefetcher = prefetcherFor(product, divideUp(product.rows, 2 * kTileRows));
  for (int row = 0; row < product.rows; row += 2 * kTileRows) {
    const int height = std::min(2 * kTileRows, product.rows - row);
    const Word* from = static_cast<const Word*>(product.from) + row * kBf16RowWords;
    const Word* square = reinterpret_cast<const Word*>(product.squares);
    Amx::template zero<0>(), Amx::template zero<1>(), Amx::template zero<2>(), Amx::template zero<3>();
    for (int input = 0; input < product.depth; input += kStripWidth, from += kHalfStrip, square += kSquareWeights / 2) {
      Amx::template load<4>(from, kFromStride);
      Amx::template load<6>(square, kLineStride);
      Amx::template dot<0, 4, 6>();
      Amx::template load<7>(square + kHalfStrip, kLineStride);
      Amx::template dot<1, 4, 7>();
      if (height > kTileRows) {
        Amx::template load<5>(from + kTileRows * kBf16RowWords, kFromStride);
        Amx::template dot<2, 5, 6>();
        Amx::template dot<3, 5, 7>();
      }
      for (int line = 0; line < kHalfStrip; ++line) prefetcher.advance();
    }
    alignas(64) float sums[2 * kTileRows][kStripWidth];
    Amx::template store<0>(sums[0], kLineStride);
    Amx::template store<1>(sums[0] + kHalfStrip, kLineStride);
    Amx::template store<2>(sums[kTileRows], kLineStride);
    Amx::template store<3>(sums[kTileRows] + kHalfStrip, kLineStride);
    for (int r = 0; r < height; ++r) {
      for (int column = 0; column < kStripWidth; column += kLanes)
        finish(product, row + r, column, *reinterpret_cast<const UnalignedFloats*>(sums[r] + column));
    }
  }
  Amx::release();
}
