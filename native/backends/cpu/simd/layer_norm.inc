// Layer normalisation. Rows may be as short as one vector, so kLanes of them have their sums taken together.

namespace dense {

// Some rows from `first` on, and the moments of each. Short rows come in larger numbers, so that the long waits for
// their sums overlap.
struct NormRows {
  static constexpr int kMost = 64;
  using PerRow = float[kMost];

  static int together(const LayerNorm& op) { return op.width <= 64 ? kMost : kLanes; }

  WHORL_INLINE NormRows(const LayerNorm& op, size_t first)
      : count(static_cast<int>(std::min<size_t>(together(op), op.rows - first))),
        width(op.width),
        stride(padded(op.width)),
        start(first * stride),
        inputs(op.inputs + start) {
    meanOfEach(means, [&](int row, int column) WHORL_LAMBDA { return load(inputs + at(row, column)); });
    meanOfEach(scales, [&](int row, int column) WHORL_LAMBDA {
      const Floats deviation = onlyWhere(firstLanes(width - column), load(inputs + at(row, column)) - means[row]);
      return deviation * deviation;
    });
    for (int row = 0; row < count; row += kLanes)
      store(scales + row, 1 / squareRoot(load(scales + row) + kLayerNormEpsilon));
  }

  WHORL_INLINE int at(int row, int column) const { return row * stride + column; }

  WHORL_INLINE Floats standardized(int row, int column) const {
    return (load(inputs + at(row, column)) - means[row]) * scales[row];
  }

  template <class Term>
  WHORL_INLINE void meanOfEach(PerRow& results, const Term& term) const {
    const float share = 1.f / width;
    int first = 0;
    for (; first + kLanes <= count; first += kLanes) store(results + first, sumsOf<kLanes>(first, term) * share);
    if (first < count) store(results + first, Floats{});
    for (; first < count; ++first) results[first] = sumsOf<1>(first, term)[0] * share;
  }

  template <int Rows, class Term>
  WHORL_INLINE Floats sumsOf(int first, const Term& term) const {
    Floats sums[Rows];
    WHORL_UNROLL
    for (int row = 0; row < Rows; ++row) sums[row] = Floats{};
    for (int column = 0; column < width; column += kLanes) {
      WHORL_UNROLL
      for (int row = 0; row < Rows; ++row) sums[row] += term(first + row, column);
    }
    return sumEach(sums);
  }

  const int count, width, stride;
  const size_t start;
  const float* const inputs;
  alignas(64) PerRow means, scales;
};

void layerNorm(const LayerNorm& given) {
  const LayerNorm op = given;
  for (size_t first = 0; first < static_cast<size_t>(op.rows); first += NormRows::together(op)) {
    const NormRows rows(op, first);
    float* const outputs = op.outputs + rows.start;
    for (int column = 0; column < rows.stride; column += kLanes) {
      const Floats weight = load(op.weight + column), bias = load(op.bias + column);
      for (int row = 0; row < rows.count; ++row) {
        store(outputs + rows.at(row, column),
              activate(op.activation, fma(rows.standardized(row, column), weight, bias)));
      }
    }
  }
}

void layerNormGradient(const LayerNormGradient& given) {
  const LayerNormGradient op = given;
  const LayerNorm& norm = op.norm;
  for (size_t first = 0; first < static_cast<size_t>(norm.rows); first += NormRows::together(norm)) {
    const NormRows rows(norm, first);
    // First it holds the gradients by the standardised inputs.
    float* const gradients = op.inputGradients + rows.start;
    for (int column = 0; column < rows.stride; column += kLanes) {
      const Floats weight = load(norm.weight + column);
      Floats byWeight{}, byBias{};
      for (int row = 0; row < rows.count; ++row) {
        const size_t index = rows.start + rows.at(row, column);
        Floats gradient = load(op.outputGradients + index);
        if (norm.activation) gradient = throughActivation(*norm.activation, gradient, norm.outputs + index);
        byWeight = fma(gradient, rows.standardized(row, column), byWeight);
        byBias += gradient;
        store(op.inputGradients + index, gradient * weight);
      }
      store(op.weightGradient + column, load(op.weightGradient + column) + byWeight);
      store(op.biasGradient + column, load(op.biasGradient + column) + byBias);
    }
    const auto gradientAt = [&](int row, int column) WHORL_LAMBDA { return load(gradients + rows.at(row, column)); };
    alignas(64) NormRows::PerRow means, slopes;
    rows.meanOfEach(means, gradientAt);
    rows.meanOfEach(slopes, [&](int row, int column)
                                WHORL_LAMBDA { return gradientAt(row, column) * rows.standardized(row, column); });
    for (int column = 0; column < rows.width; column += kLanes) {
      const Ints live = firstLanes(rows.width - column);
      for (int row = 0; row < rows.count; ++row) {
        const Floats explained = fma(rows.standardized(row, column), splat(slopes[row]), splat(means[row]));
        store(gradients + rows.at(row, column),
              onlyWhere(live, (gradientAt(row, column) - explained) * rows.scales[row]));
      }
    }
  }
}

}  // namespace dense
