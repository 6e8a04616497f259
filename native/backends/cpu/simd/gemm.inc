// The one matrix product behind every forward and backward pass: C = finish(A B). Elements of A are
// broadcast, so A may lie either way round; B and C are read and written as vectors, in panels.

// A matrix whose columns come in panels of kPanelWidth. Row-major is the case panelStride = kPanelWidth.
template <class T>
struct Panels {
  T* data;
  size_t panelStride;
  size_t rowStride;

  WHORL_INLINE T* at(size_t row, size_t column) const {
    return data + column / kPanelWidth * panelStride + row * rowStride + column % kPanelWidth;
  }
};

template <class T>
WHORL_INLINE Panels<T> rowMajor(T* data, size_t rowStride) {
  return {data, kPanelWidth, rowStride};
}

template <class T>
WHORL_INLINE Panels<T> packed(T* data, size_t rows) {
  return {data, rows * kPanelWidth, kPanelWidth};
}

// How A lies: with each of its rows contiguous, or each of its columns.
enum class Order { rows, columns };

struct GemmArgs {
  int rows;
  int columns;  // a multiple of kPanelWidth
  int depth;
  const float* a;
  size_t aStride;
  Panels<const float> b;
  Panels<float> c;
  const float* bias = nullptr;
  bool fetchC = false;  // for adding to a C that may be in no near cache
};

enum class Epilogue {
  set,           // C = AB
  add,           // C += AB
  bias,          // C = AB + bias
  relu,          // C = relu(AB + bias)
  tanhBackward,  // C = AB * tanh'(x), where C held tanh(x)
  reluBackward,  // C = AB * relu'(x), where C held relu(x)
};

template <Epilogue How>
WHORL_INLINE Floats epilogue(Floats sum, const float* target) {
  if constexpr (How == Epilogue::add) return sum + load(target);
  if constexpr (How == Epilogue::relu) return atLeast(Floats{}, sum);
  if constexpr (How == Epilogue::tanhBackward) return sum * fma(-load(target), load(target), splat(1));
  if constexpr (How == Epilogue::reluBackward) return onlyWhere(load(target) > 0, sum);
  return sum;
}

// A block of C that stays in registers over the whole depth. `tile` points at its first row and column.
template <Epilogue How, Order AOrder, int Rows, int Vectors>
WHORL_INLINE void gemmTile(const GemmArgs& tile) {
  Floats sums[Rows][Vectors];
  WHORL_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Floats start = How == Epilogue::bias || How == Epilogue::relu ? load(tile.bias + v * kLanes) : Floats{};
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r][v] = start;
  }
  const size_t rowStep = AOrder == Order::rows ? tile.aStride : 1, depthStep = AOrder == Order::rows ? 1 : tile.aStride;
  const size_t depth = tile.depth;
  // Unrolled, Clang loads the factors of all the steps first, and then spills the sums.
#ifdef __clang__
#pragma nounroll
#else
#pragma GCC unroll 4
#endif
  for (size_t k = 0; k < depth; ++k) {
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Floats factor = splat(tile.a[r * rowStep + k * depthStep]);
      WHORL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(factor, load(tile.b.at(k, v * kLanes)), sums[r][v]);
    }
  }
  WHORL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store(tile.c.at(r, v * kLanes), epilogue<How>(sums[r][v], tile.c.at(r, v * kLanes)));
  }
}

// One strip of tiles, top to bottom. Kept out of line, so that the innermost loop has the registers to itself.
template <Epilogue How, Order AOrder, int Rows, int Vectors>
__attribute__((noinline)) void gemmStrip(const GemmArgs& args, size_t begin, size_t end, size_t column) {
  const size_t rowStep = AOrder == Order::rows ? args.aStride : 1;
  GemmArgs tile = args;
  tile.a += begin * rowStep;
  tile.b.data = args.b.at(0, column);
  tile.c.data = args.c.at(begin, column);
  if (tile.bias) tile.bias += column;
  for (size_t row = begin; row < end; row += Rows) {
    if (How == Epilogue::add && tile.fetchC) {
      WHORL_UNROLL
      for (int panel = 0; panel < Vectors * kLanes; panel += kPanelWidth) {
        WHORL_UNROLL
        for (int r = 0; r < Rows; ++r) __builtin_prefetch(tile.c.at(r, panel));
      }
    }
    gemmTile<How, AOrder, Rows, Vectors>(tile);
    tile.a += Rows * rowStep;
    tile.c.data += Rows * tile.c.rowStride;
  }
}

// Fewer rows take more columns, since it takes eight independent sums to keep the processor busy.
constexpr int kTileRows = 6;
constexpr int tileVectors(int rows) { return rows == 1 ? 8 : rows <= 2 || kRegisters == 32 ? 4 : 2; }

// Rows [begin, end), from `column` on, in the widest tiles that fit.
template <Epilogue How, Order AOrder, int Rows, int Vectors = tileVectors(Rows)>
WHORL_INLINE void gemmRows(const GemmArgs& args, int begin, int end, int column = 0) {
  for (; column + Vectors * kLanes <= args.columns; column += Vectors * kLanes) {
    gemmStrip<How, AOrder, Rows, Vectors>(args, begin, end, column);
  }
  if constexpr (Vectors * kLanes > kPanelWidth) gemmRows<How, AOrder, Rows, Vectors / 2>(args, begin, end, column);
}

template <Epilogue How, Order AOrder>
void gemm(const GemmArgs& args) {
  int row = args.rows / kTileRows * kTileRows;
  if (row > 0) gemmRows<How, AOrder, kTileRows>(args, 0, row);
  if (args.rows - row >= 4) gemmRows<How, AOrder, 4>(args, row, row + 4), row += 4;
  if (args.rows - row >= 2) gemmRows<How, AOrder, 2>(args, row, row + 2), row += 2;
  if (args.rows - row >= 1) gemmRows<How, AOrder, 1>(args, row, row + 1);
}
