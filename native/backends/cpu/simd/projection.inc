// Products with frozen weights, in float32. Every output is one chain of multiply-adds in the inputs' order,
// whichever tile computes it, so it does not depend on its batch.

// Some rows, times some lines of one strip.
struct StripProduct {
  int rows;
  int depth;
  Strided<const float> from;
  const float* lines;
  Strided<float> to;
  bool resume;         // from what `to` holds, and not from zero
  uintptr_t upcoming;  // memory to fetch meanwhile, a little with each line
  size_t upcomingStep;
};

template <Precision Stored, int Rows, int Pairs>
__attribute__((noinline)) void projectTile(const StripProduct& args, int row, int column) {
  const Strided<const float> from{args.from[row], args.from.stride};
  const Strided<float> to{args.to[row] + column, args.to.stride};
  ColumnPair sums[Rows][Pairs];
  WHORL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    WHORL_UNROLL
    for (int p = 0; p < Pairs; ++p)
      sums[r][p] = args.resume ? loadPair<Precision::f32>(to[r] + p * kLanes, 0) : ColumnPair{};
  }
  const float* line = args.lines + column;
  uintptr_t upcoming = args.upcoming;
  const size_t depth = args.depth, step = args.upcomingStep;
#pragma GCC unroll 1
  for (size_t k = 0; k < depth; k += 2, line += 2 * kInputFloats<Stored>) {
    WHORL_UNROLL
    for (int input = 0; input < 2; ++input, upcoming += step) {
      __builtin_prefetch(reinterpret_cast<const void*>(upcoming));
      WHORL_UNROLL
      for (int p = 0; p < Pairs; ++p) {
        const ColumnPair weights = loadPair<Stored>(line + p * kLanes, input);
        WHORL_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Floats factor = splat(from[r][k + input]);
          sums[r][p] = {fma(factor, weights.low, sums[r][p].low), fma(factor, weights.high, sums[r][p].high)};
        }
      }
    }
  }
  WHORL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    WHORL_UNROLL
    for (int p = 0; p < Pairs; ++p) {
      store(to[r] + p * kLanes, sums[r][p].low);
      store(to[r] + p * kLanes + kHalfStrip, sums[r][p].high);
    }
  }
}

// Where one pair of vectors spans the strip, only more rows can fill the registers.
constexpr int kProjectRows = kLanes == kHalfStrip ? 8 : kTileRows;

// Few rows take more columns, since it takes several independent sums to keep the processor busy.
template <Precision Stored, int Rows = kProjectRows>
WHORL_INLINE void projectRows(StripProduct& args, int row, int height) {
  if constexpr (Rows > 1) {
    if (height < Rows) return projectRows<Stored, Rows - 1>(args, row, height);
  }
  constexpr int kPairs = std::min(kHalfStrip / kLanes, Rows == 1 ? 4 : Rows == 2 || kRegisters == 32 ? 2 : 1);
  for (int column = 0; column < kHalfStrip; column += kPairs * kLanes) {
    projectTile<Stored, Rows, kPairs>(args, row, column);
    args.upcoming += args.depth * args.upcomingStep;
  }
}

// Meanwhile it fetches as many lines again from `product.upcoming`, evenly over all its tiles.
template <Precision Stored>
void projectStrip(StripProduct args) {
  const int tiles = divideUp(args.rows, kProjectRows);
  const int passes = args.rows <= 2 ? 1 : tiles * std::max(1, kHalfStrip / kLanes / (kRegisters / 16));
  args.upcomingStep = divideUp<size_t>(kInputFloats<Stored> * sizeof(float), passes);
  for (int tile = 0, row = 0; tile < tiles; ++tile) {
    // Of even heights, since a low tile at the end would run at half the speed.
    const int height = divideUp(args.rows - row, tiles - tile);
    projectRows<Stored>(args, row, height);
    row += height;
  }
}

// Puts the bias into the block's outputs. Returns whether they then hold anything to add to.
WHORL_INLINE bool beginBlock(const Project& op, const Block& block) {
  for (int row = block.firstRow; op.bias && row < block.endRow; ++row) {
    for (int column = block.firstStrip * kStripWidth; column < block.endStrip * kStripWidth; column += kLanes) {
      store(op.to[row] + column, load(op.bias + column) + (op.accumulate ? load(op.to[row] + column) : Floats{}));
    }
  }
  return op.accumulate || op.bias;
}

void project(const Project& op, const Block& block) {
  // The lines of a stretch stay in the first cache level, and the block's rows in the second.
  constexpr int kStretch = 192;
  const Matrix& matrix = op.matrix;
  const int depth = op.depth(), rows = block.endRow - block.firstRow;
  const bool begun = beginBlock(op, block);
  const auto productAt = [&](int strip, int first, const void* lines, const void* upcoming) {
    return StripProduct{rows,
                        std::min(kStretch, depth - first),
                        {op.from[block.firstRow] + first, op.from.stride},
                        static_cast<const float*>(lines),
                        {op.to[block.firstRow] + strip * kStripWidth, op.to.stride},
                        first > 0 || begun,
                        reinterpret_cast<uintptr_t>(upcoming),
                        0};
  };

  // Up to here, widening the weights again for each tile costs less than storing them widened.
  const int fewRows = isQuantized(matrix.precision) ? 0 : matrix.precision == Precision::f16 ? kProjectRows : 32;
  if (!op.transposed && rows <= fewRows) {
    // Memory sets the pace, so the weights are read front to back.
    for (int strip = block.firstStrip; strip < block.endStrip; ++strip) {
      for (int first = 0; first < depth; first += kStretch) {
        const StripProduct product = productAt(strip, first, squareAt(matrix, strip, first),
                                               squareAt(matrix, strip, std::min(first + kStretch, depth)));
        if (matrix.precision == Precision::bf16) projectStrip<Precision::bf16>(product);
        if (matrix.precision == Precision::f16) projectStrip<Precision::f16>(product);
        if (matrix.precision == Precision::f32) projectStrip<Precision::f32>(product);
      }
    }
    return;
  }
  alignas(64) float widened[kStretch * kStripWidth];
  for (int first = 0; first < depth; first += kStretch) {
    for (int strip = block.firstStrip; strip < block.endStrip; ++strip) {
      for (int line = 0; line < std::min(kStretch, depth - first); line += kStripWidth) {
        float* const target = widened + line * kStripWidth;
        if (!op.transposed) {
          widenSquare(matrix.precision, squareAt(matrix, strip, first + line), target);
          continue;
        }
        alignas(64) float square[kSquareWeights];
        widenAcross(op, first + line, strip, square);
        transposeSquare(square, kStripWidth, target);
      }
      const bool fetches = !op.transposed && strip + 1 < block.endStrip;
      const void* const upcoming = fetches ? static_cast<const void*>(squareAt(matrix, strip + 1, first)) : widened;
      projectStrip<Precision::f32>(productAt(strip, first, widened, upcoming));
    }
  }
}

// Rows [firstRow, endRow) and columns [firstColumn, endColumn), where B is not transposed.
void gemmPart(const Gemm& op, int firstRow, int endRow, int firstColumn, int endColumn) {
  GemmArgs args{.rows = endRow - firstRow,
                .columns = endColumn - firstColumn,
                .depth = op.depth,
                .a = op.a + static_cast<size_t>(firstRow) * op.depth,
                .aStride = static_cast<size_t>(op.depth),
                .b = rowMajor(op.b + firstColumn, op.columns),
                .c = rowMajor(op.c + static_cast<size_t>(firstRow) * op.columns + firstColumn, op.columns)};
  if (op.aTransposed) {
    // Both sides are walked down their columns, so only a short stretch stays in cache.
    constexpr int kStretch = 64;
    for (size_t first = 0; first < static_cast<size_t>(op.depth); first += kStretch) {
      args.depth = std::min<int>(kStretch, op.depth - static_cast<int>(first));
      args.a = op.a + first * op.rows + firstRow;
      args.aStride = op.rows;
      args.b.data = op.b + first * op.columns + firstColumn;
      gemm<Epilogue::add, Order::columns>(args);
    }
  } else if (op.accumulate) {
    gemm<Epilogue::add, Order::rows>(args);
  } else {
    gemm<Epilogue::set, Order::rows>(args);
    for (int row = 0; row < args.rows; ++row) {
      for (int column = 0; column < args.columns; column += kLanes) {
        store(args.c.at(row, column), load(args.c.at(row, column)) * op.scale);
      }
    }
  }
}
