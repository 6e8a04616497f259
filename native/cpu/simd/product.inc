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

struct Strided {
  const float* data;
  size_t rowStride;
  size_t columnStride;
};

struct Product {
  int rows;
  int columns;  // a multiple of kPanelWidth
  int depth;
  Strided a;
  Panels<const float> b;
  Panels<float> c;
  const float* bias = nullptr;
};

enum class Finish {
  set,        // C = AB
  add,        // C += AB
  tanh,       // C = tanh(AB + bias)
  relu,       // C = relu(AB + bias)
  tanhSlope,  // C = AB * tanh'(x), where C held tanh(x)
  reluSlope,  // C = AB * relu'(x), where C held relu(x)
};

template <Finish How>
WHORL_INLINE Floats finish(Floats sum, const float* target) {
  if constexpr (How == Finish::add) return sum + load(target);
  if constexpr (How == Finish::tanh) return tanh(sum);
  if constexpr (How == Finish::relu) return atLeast(Floats{}, sum);
  if constexpr (How == Finish::tanhSlope) return sum * fma(-load(target), load(target), splat(1));
  if constexpr (How == Finish::reluSlope) return onlyWhere(load(target) > 0, sum);
  return sum;
}

// A block of C that stays in registers over the whole depth.
template <Finish How, int Rows, int Vectors>
WHORL_INLINE void multiplyTile(const Product& product, size_t row, size_t column) {
  constexpr bool kBiased = How == Finish::tanh || How == Finish::relu;
  const Strided a{product.a.data + row * product.a.rowStride, product.a.rowStride, product.a.columnStride};
  const Panels<const float> b{product.b.at(0, column), product.b.panelStride, product.b.rowStride};
  const Panels<float> c{product.c.at(row, column), product.c.panelStride, product.c.rowStride};

  Floats sums[Rows][Vectors];
  WHORL_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Floats start = kBiased ? load(product.bias + column + v * kLanes) : Floats{};
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r][v] = start;
  }
#pragma GCC unroll 2
  for (size_t k = 0, depth = product.depth; k < depth; ++k) {
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Floats factor = splat(a.data[r * a.rowStride + k * a.columnStride]);
      WHORL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(factor, load(b.at(k, v * kLanes)), sums[r][v]);
    }
  }
  WHORL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v) store(c.at(r, v * kLanes), finish<How>(sums[r][v], c.at(r, v * kLanes)));
  }
}

// Fewer rows take more columns, since it takes eight independent sums to keep the processor busy.
constexpr int kTileRows = 6;
constexpr int tileVectors(int rows) { return rows == 1 ? 8 : rows <= 2 || kRegisters == 32 ? 4 : 2; }

// Rows [begin, end), from `column` on, in the widest tiles that fit.
template <Finish How, int Rows, int Vectors = tileVectors(Rows)>
void multiplyRows(const Product& shared, int begin, int end, int column = 0) {
  const Product product = shared;  // a copy that stores to C cannot alias
  for (; column + Vectors * kLanes <= product.columns; column += Vectors * kLanes) {
    for (int row = begin; row < end; row += Rows) multiplyTile<How, Rows, Vectors>(product, row, column);
  }
  if constexpr (Vectors * kLanes > kPanelWidth) {
    if (column < product.columns) multiplyRows<How, Rows, Vectors / 2>(shared, begin, end, column);
  }
}

template <Finish How>
void multiply(const Product& product) {
  int row = product.rows / kTileRows * kTileRows;
  if (row > 0) multiplyRows<How, kTileRows>(product, 0, row);
  if (product.rows - row >= 4) multiplyRows<How, 4>(product, row, row + 4), row += 4;
  if (product.rows - row >= 2) multiplyRows<How, 2>(product, row, row + 2), row += 2;
  if (product.rows - row >= 1) multiplyRows<How, 1>(product, row, row + 1);
}
