// Convolutions as implicit matrix products. The matrix of patches is never written out: an element of it lies at its
// cell's offset plus its tap's. So one kernel serves any layout, size and stride, and all three products.

// Like GemmArgs, but A and C are found through tables of offsets. Those of A's rows go on for kMostConvTileRows more.
struct IndirectGemm {
  int rows;
  int columns;
  int depth;
  const float* a;
  const int32_t *aRows, *aColumns;
  const float* b;  // packed
  size_t bPanelStride;
  float* c;
  const int32_t *cRows, *cPanels;
  const float* bias = nullptr;
  float floor = -INFINITY;
};

// C = max(floor, AB + bias), or C += AB, in which elements of C may be at the same place.
template <bool Add, int Rows, int Vectors>
__attribute__((noinline)) void indirectStrip(const IndirectGemm& args, int column) {
  const Panels<const float> b{args.b, args.bPanelStride, kPanelWidth};
  for (int row = 0; row < args.rows; row += Rows) {
    Floats sums[Rows][Vectors];
    const float* a[Rows];
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      a[r] = args.a + args.aRows[row + r];
      WHORL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Add ? Floats{} : load(args.bias + column + v * kLanes);
    }
    Panels<const float> step{b.at(0, column), b.panelStride, 0};
#pragma GCC unroll 1
    for (const int32_t *next = args.aColumns, *end = next + args.depth; next != end; ++next) {
      const ptrdiff_t offset = *next;
      WHORL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Floats factor = splat(a[r][offset]);
        WHORL_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(factor, load(step.at(0, v * kLanes)), sums[r][v]);
      }
      step.data += kPanelWidth;
    }
    float* c[Vectors];
    WHORL_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const unsigned own = column + v * kLanes;
      c[v] = args.c + args.cPanels[own / kPanelWidth] + own % kPanelWidth;
    }
    const Floats floor = splat(args.floor);
    const int32_t* const cRows = args.cRows + row;
    const int rowsLeft = args.rows - row;
    WHORL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (r >= rowsLeft) continue;
      const ptrdiff_t offset = cRows[r];
      WHORL_UNROLL
      for (int v = 0; v < Vectors; ++v)
        store(c[v] + offset, Add ? sums[r][v] + load(c[v] + offset) : atLeast(floor, sums[r][v]));
    }
  }
}

// Each of a tile's rows takes an integer register, and x86 has nine to spare.
template <bool Add, int Vectors = tileVectors(kTileRows)>
WHORL_INLINE void indirectGemm(const IndirectGemm& args, int column = 0) {
  constexpr int kRows = Vectors == tileVectors(kTileRows) ? kTileRows : kMostConvTileRows;
  for (; column + Vectors * kLanes <= args.columns; column += Vectors * kLanes) {
    indirectStrip<Add, kRows, Vectors>(args, column);
  }
  if constexpr (Vectors * kLanes > kPanelWidth) indirectGemm<Add, Vectors / 2>(args, column);
}

// Puts scaled grids inside their borders of zeros. Lines are written in order, each with zeros up to a whole vector.
void stageInputs(const Conv& op, const ConvPlan& plan, int firstRow, int rows) {
  const GridShape& shape = op.inputs.shape;
  const int planes = shape.cellStride ? 1 : shape.channels, length = shape.width * plan.xStep;
  const int whole = length / kLanes * kLanes, height = shape.height, yStep = plan.yStep;
  const Ints rest = firstLanes(length - whole);
  for (int row = firstRow; row < firstRow + rows; ++row) {
    if (op.inputs.source.order && row + rows < op.rows) prefetchGrid(op.inputs, row + rows);
    float* const staged = plan.inputs + (row - firstRow) * plan.size;
    if (op.padding == 0) {
      readGrid(op.inputs, row, staged);
      continue;
    }
    if (whole < length) readGrid(op.inputs, row, plan.scaled);
    const float* line = whole < length ? plan.scaled : findGrid(op.inputs, row, plan.scaled);
    for (int plane = 0; plane < planes; ++plane) {
      float* target = staged + plane * plan.channelStep + plan.interior;
      for (int y = 0; y < height; ++y, line += length, target += yStep) {
        for (int index = 0; index < whole; index += kLanes) store(target + index, load(line + index));
        if (whole < length) store(target + whole, onlyWhere(rest, load(line + whole)));
      }
    }
  }
}

void conv(const Conv& op, const ConvPlan& plan, int firstRow, int rows) {
  const GridShape shape = op.outputShape();
  float* const outputs = op.outputs + static_cast<size_t>(firstRow) * shape.size();
  stageInputs(op, plan, firstRow, rows);
  indirectGemm<false>({.rows = rows * shape.cells(),
                       .columns = shape.cellStride,
                       .depth = op.depth(),
                       .a = plan.inputs,
                       .aRows = plan.cells,
                       .aColumns = plan.taps,
                       .b = op.weights,
                       .bPanelStride = static_cast<size_t>(op.depth()) * kPanelWidth,
                       .c = outputs,
                       .cRows = plan.outputCells,
                       .cPanels = plan.panels,
                       .bias = op.bias,
                       .floor = op.activation == Activation::relu ? 0 : -INFINITY});
  if (op.activation == Activation::tanh) {
    applyTanh(rowMajor(outputs, shape.cellStride), rows * shape.cells(), shape.cellStride);
  }
}

// The gradients by the sums, in panels.
template <Epilogue How>
WHORL_INLINE void packDeltas(const float* gradients, const float* outputs, int cells, int columns, Panels<float> to) {
  for (int cell = 0; cell < cells; ++cell) {
    for (int panel = 0; panel < columns; panel += kPanelWidth, gradients += kPanelWidth, outputs += kPanelWidth) {
      WHORL_UNROLL
      for (int index = 0; index < kPanelWidth; index += kLanes)
        store(to.at(cell, panel) + index, epilogue<How>(load(gradients + index), outputs + index));
    }
  }
}

// Each cell's gradient goes back along every tap, and is added where it lands. So no product is wasted on a stride's
// gaps, or on the border that a transposed convolution would need.
void convInputGradients(const ConvGradient& op, const ConvPlan& plan, int firstRow, int rows) {
  const Conv& forward = op.conv;
  const GridShape& shape = forward.inputs.shape;
  std::fill_n(plan.inputGradients, rows * plan.size, 0.f);
  indirectGemm<true>({.rows = rows * forward.outputShape().cells(),
                      .columns = forward.kernel * forward.kernel * shape.cellStride,
                      .depth = forward.channels,
                      .a = plan.deltas,
                      .aRows = plan.panels,
                      .aColumns = plan.deltaChannels,
                      .b = op.transposed,
                      .bPanelStride = static_cast<size_t>(forward.channels) * kPanelWidth,
                      .c = plan.inputGradients,
                      .cRows = plan.cells,
                      .cPanels = plan.tapPanels});
  const int length = shape.width * shape.cellStride;
  const float* const addend = op.addend;
  float* const target = op.inputGradients;
  size_t at = static_cast<size_t>(firstRow) * shape.size();
  for (int row = 0; row < rows; ++row) {
    for (int y = 0; y < shape.height; ++y) {
      const float* const line = plan.inputGradients + row * plan.size + plan.interior + y * plan.yStep;
      for (int index = 0; index < length; index += kLanes, at += kLanes)
        store(target + at, addend ? load(line + index) + load(addend + at) : load(line + index));
    }
  }
}

void convGradient(const ConvGradient& op, const ConvPlan& plan, int firstRow, int rows) {
  const Conv& forward = op.conv;
  const GridShape shape = forward.outputShape();
  const int cells = rows * shape.cells(), columns = shape.cellStride;
  const size_t first = static_cast<size_t>(firstRow) * shape.size();
  const Panels<float> deltas = packed(plan.deltas, plan.rows * shape.cells());
  const float *const given = op.outputGradients + first, *const outputs = forward.outputs + first;
  if (!forward.activation) {
    packDeltas<Epilogue::set>(given, outputs, cells, columns, deltas);
  } else {
    switch (*forward.activation) {
      case Activation::tanh: packDeltas<Epilogue::tanhBackward>(given, outputs, cells, columns, deltas); break;
      case Activation::relu: packDeltas<Epilogue::reluBackward>(given, outputs, cells, columns, deltas); break;
    }
  }
  for (int column = 0; column < columns; column += kPanelWidth) {
    sumColumns(deltas.at(0, column), cells, kPanelWidth, kPanelWidth, true, op.biasGradient + column);
  }

  stageInputs(forward, plan, firstRow, rows);
  // Stretches of cells whose deltas stay in the first cache level.
  constexpr int kStretchFloats = 6656;
  const int stretches = divideUp(cells, kStretchFloats / std::min(columns, 4 * kPanelWidth));
  for (int cell = 0, depth = divideUp(cells, stretches); cell < cells; cell += depth) {
    indirectGemm<true>({.rows = forward.depth(),
                        .columns = columns,
                        .depth = std::min(depth, cells - cell),
                        .a = plan.inputs,
                        .aRows = plan.taps,
                        .aColumns = plan.cells + cell,
                        .b = deltas.at(cell, 0),
                        .bPanelStride = deltas.panelStride,
                        .c = op.weightGradient,
                        .cRows = plan.panels,
                        .cPanels = plan.weightPanels});
  }
  if (op.inputGradients) convInputGradients(op, plan, firstRow, rows);
}

void transposeConv(const TransposeConv& op, int tap) {
  const int inputs = op.inputChannels;
  const auto source = packed(op.weights, static_cast<size_t>(op.kernel) * op.kernel * inputs);
  const auto target = packed(op.transposed, op.channels);
  for (int input = 0; input < padded(inputs); input += kLanes) {
    for (int channel = 0; channel < op.channels; channel += kLanes) {
      Floats block[kLanes] = {};
      for (int lane = 0; lane < std::min(kLanes, inputs - input); ++lane)
        block[lane] = load(source.at(tap * inputs + input + lane, channel));
      transpose(block);
      for (int lane = 0; lane < std::min(kLanes, op.channels - channel); ++lane)
        store(target.at(channel + lane, tap * padded(inputs) + input), block[lane]);
    }
  }
}

void addResidual(const AddResidual& op) {
  const AddResidual own = op;  // which no store can change
  for (size_t index = 0, end = static_cast<size_t>(own.rows) * padded(own.width); index < end; index += kLanes) {
    const Floats sum = load(own.inputs + index) + load(own.branch + index);
    store(own.outputs + index, dense::activate(own.activation, sum));
  }
}
