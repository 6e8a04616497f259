// Forward and backward passes of one chunk through a small network.

// A number less itself is zero, unless it is infinite or NaN.
bool allFinite(const float* values, size_t count) {
  Ints suspect{};
  size_t index = 0;
  for (; index + kLanes <= count; index += kLanes) suspect |= bitsOf(load(values + index) - load(values + index));
  float total = sumLanes(fromBits(suspect));
  for (; index < count; ++index) total += values[index] - values[index];
  return total == 0;
}

// Most rows are a few numbers, far short of a whole vector.
using Quad = float __attribute__((vector_size(16)));

template <int Count>
WHORL_INLINE Quad loadQuad(const float* source) {
  return Quad{source[0], Count > 1 ? source[1] : 0, Count > 2 ? source[2] : 0, Count > 3 ? source[3] : 0};
}

WHORL_INLINE const float* inputRow(const Chunk& chunk, int row, size_t size) {
  return chunk.inputs + (chunk.order ? chunk.order[row] : row) * size;
}

// `Count` columns of every row, and zeros up to the fourth.
template <int Count>
WHORL_INLINE void gatherQuads(const Chunk chunk, int size, int column, float* target, int stride) {
  const InputScaling& scaling = chunk.scaling;
  const Quad shift = scaling.shift ? loadQuad<Count>(scaling.shift + column) : Quad{};
  const Quad scale = scaling.shift ? loadQuad<Count>(scaling.scale + column) : Quad{};
  const Quad limit = Quad{} + kNormalizedLimit;
  for (int row = 0; row < chunk.rows; ++row, target += stride) {
    Quad values = loadQuad<Count>(inputRow(chunk, row, size) + column);
    if (scaling.shift) {
      values = (values - shift) * scale;
      values = values < -limit ? -limit : values;
      values = values > limit ? limit : values;
    }
    std::memcpy(target + column, &values, sizeof values);
  }
}

void gatherInputs(const MlpLayout& network, const Chunk& chunk, float* target, int stride) {
  const int size = network.inputs, whole = size / kLanes * kLanes;
  const InputScaling scaling = chunk.scaling;
  for (int row = 0; whole > 0 && row < chunk.rows; ++row) {
    const float* source = inputRow(chunk, row, size);
    for (int column = 0; column < whole; column += kLanes) {
      Floats values = load(source + column);
      if (scaling.shift) {
        values = (values - load(scaling.shift + column)) * load(scaling.scale + column);
        values = within(-kNormalizedLimit, kNormalizedLimit, values);
      }
      store(target + row * stride + column, values);
    }
  }
  int column = whole;
  for (; column + 4 <= size; column += 4) gatherQuads<4>(chunk, size, column, target, stride);
  if (size - column == 3) gatherQuads<3>(chunk, size, column, target, stride);
  if (size - column == 2) gatherQuads<2>(chunk, size, column, target, stride);
  if (size - column == 1) gatherQuads<1>(chunk, size, column, target, stride);
  // Without hidden layers the head reads these rows, and it reads whole panels.
  for (int row = 0; network.depth == 0 && row < chunk.rows; ++row) {
    std::fill_n(target + row * stride + size, padded(size) - size, 0.f);
  }
}

// A pass of its own: inside the product, its constants would have no registers.
void applyTanh(Panels<float> matrix, int rows, int columns) {
  for (int row = 0; row < rows; ++row) {
    float* const values = matrix.at(row, 0);
    for (int panel = 0; panel < columns; panel += kPanelWidth) {
      WHORL_UNROLL
      for (int index = 0; index < kPanelWidth; index += kLanes)
        store(values + panel + index, tanh(load(values + panel + index)));
    }
  }
}

WHORL_INLINE void gemmAndActivate(const GemmArgs& args, Activation activation) {
  switch (activation) {
    case Activation::tanh: return gemm<Epilogue::bias, Order::rows>(args), applyTanh(args.c, args.rows, args.columns);
    case Activation::relu: return gemm<Epilogue::relu, Order::rows>(args);
  }
}

// The head's outputs for `Rows` rows, as dot products: it is too narrow to fill a tile.
template <int Rows>
WHORL_INLINE void forwardHead(const OutputLayer& head, const float* parameters, const float* inputs, size_t stride,
                              float* outputs) {
  const int width = padded(head.inputs);
  for (int output = 0; output < head.outputs; ++output) {
    const float* weights = parameters + head.weight(output, 0);
    Floats sums[Rows] = {};
    for (int index = 0; index < width; index += kLanes) {
      const Floats weight = load(weights + index);
      WHORL_UNROLL
      for (int row = 0; row < Rows; ++row) sums[row] = fma(load(inputs + row * stride + index), weight, sums[row]);
    }
    const Floats result = sumEach(sums) + parameters[head.bias + output];
    if constexpr (Rows == 1) {
      outputs[output * kChunkRows] = result[0];
    } else {
      store(outputs + output * kChunkRows, result);
    }
  }
}

void forward(const MlpLayout& network, const float* parameters, const Chunk& chunk, const Activations& memory) {
  gatherInputs(network, chunk, memory.layers[0], memory.strides[0]);
  for (int index = 0; index < network.depth; ++index) {
    const HiddenLayer& layer = network.hidden[index];
    const GemmArgs args{
        .rows = chunk.rows,
        .columns = padded(layer.outputs),
        .depth = layer.inputs,
        .a = memory.layers[index],
        .aStride = static_cast<size_t>(memory.strides[index]),
        .b = packed(parameters + layer.weights, layer.panelRows),
        .c = rowMajor(memory.layers[index + 1], memory.strides[index + 1]),
        .bias = parameters + layer.bias,
    };
    gemmAndActivate(args, network.activation);
  }
  const float* last = memory.layers[network.depth];
  const size_t stride = memory.strides[network.depth];
  int row = 0;
  for (; row + kLanes <= chunk.rows; row += kLanes) {
    forwardHead<kLanes>(network.output, parameters, last + row * stride, stride, memory.outputs + row);
  }
  for (; row < chunk.rows; ++row) {
    forwardHead<1>(network.output, parameters, last + row * stride, stride, memory.outputs + row);
  }
}

void transposeWeights(const MlpLayout& network, const float* parameters, const Activations& memory) {
  for (int index = network.followsModule ? 0 : 1; index < network.depth; ++index) {
    const HiddenLayer& layer = network.hidden[index];
    const int outputs = padded(layer.outputs);
    const auto source = packed(parameters + layer.weights, layer.panelRows);
    const auto target = packed(memory.transposed[index], outputs);
    for (int output = 0; output < outputs; output += kLanes) {
      for (int input = 0; input < layer.panelRows; input += kLanes) {
        Floats block[kLanes];
        WHORL_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) block[lane] = load(source.at(input + lane, output));
        transpose(block);
        WHORL_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) store(target.at(output + lane, input), block[lane]);
      }
    }
  }
}

void sumColumns(const float* matrix, int rows, int columns, size_t stride, bool add, float* totals) {
  for (int column = 0; column < columns; column += kLanes) {
    Floats sums[4] = {add ? load(totals + column) : Floats{}};
    int row = 0;
    for (; row + 4 <= rows; row += 4) {
      WHORL_UNROLL
      for (int part = 0; part < 4; ++part) sums[part] += load(matrix + (row + part) * stride + column);
    }
    for (; row < rows; ++row) sums[0] += load(matrix + row * stride + column);
    store(totals + column, (sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
}

template <Order AOrder>
void gemmGradient(const GemmArgs& args, bool add) {
  add ? gemm<Epilogue::add, AOrder>(args) : gemm<Epilogue::set, AOrder>(args);
}

template <Order AOrder>
void gemmThroughActivation(const GemmArgs& args, Activation activation) {
  switch (activation) {
    case Activation::tanh: return gemm<Epilogue::tanhBackward, AOrder>(args);
    case Activation::relu: return gemm<Epilogue::reluBackward, AOrder>(args);
  }
}

// Each layer's activations are overwritten by the gradient before that activation, once the layer
// above has used them.
void backward(const MlpLayout& network, const float* parameters, int rows, const Activations& memory, bool add,
              float* gradient) {
  const OutputLayer& head = network.output;
  const int headWidth = padded(head.inputs);
  float* const last = memory.layers[network.depth];
  const size_t lastStride = memory.strides[network.depth];

  if (!add) std::fill_n(gradient + head.bias, padded(head.outputs), 0.f);
  for (int output = 0; output < head.outputs; ++output) {
    Floats sum{};
    for (int row = 0; row < rows; row += kLanes) {
      sum += onlyWhere(firstLanes(rows - row), load(memory.outputs + output * kChunkRows + row));
    }
    gradient[head.bias + output] += sumLanes(sum);
  }
  gemmGradient<Order::rows>({.rows = head.outputs,
                             .columns = headWidth,
                             .depth = rows,
                             .a = memory.outputs,
                             .aStride = kChunkRows,
                             .b = rowMajor<const float>(last, lastStride),
                             .c = rowMajor(gradient + head.weights, headWidth)},
                            add);
  if (network.depth == 0) return;
  gemmThroughActivation<Order::columns>({.rows = rows,
                                         .columns = headWidth,
                                         .depth = head.outputs,
                                         .a = memory.outputs,
                                         .aStride = kChunkRows,
                                         .b = rowMajor(parameters + head.weights, headWidth),
                                         .c = rowMajor(last, lastStride)},
                                        network.activation);

  for (int index = network.depth - 1; index >= 0; --index) {
    const HiddenLayer& layer = network.hidden[index];
    const int outputs = padded(layer.outputs);
    float* const below = memory.layers[index];
    const float* above = memory.layers[index + 1];
    const size_t belowStride = memory.strides[index], aboveStride = memory.strides[index + 1];

    sumColumns(above, rows, outputs, aboveStride, add, gradient + layer.bias);
    gemmGradient<Order::columns>({.rows = layer.panelRows,
                                  .columns = outputs,
                                  .depth = rows,
                                  .a = below,
                                  .aStride = belowStride,
                                  .b = rowMajor(above, aboveStride),
                                  .c = packed(gradient + layer.weights, layer.panelRows)},
                                 add);
    if (index == 0) break;
    gemmThroughActivation<Order::rows>({.rows = rows,
                                        .columns = layer.panelRows,
                                        .depth = layer.outputs,
                                        .a = above,
                                        .aStride = aboveStride,
                                        .b = packed<const float>(memory.transposed[index], outputs),
                                        .c = rowMajor(below, belowStride)},
                                       network.activation);
  }
}

void inputGradients(const MlpLayout& network, const float* parameters, int rows, const Activations& memory,
                    float* target) {
  const int width = network.inputs;
  if (network.depth == 0) {
    return gemm<Epilogue::set, Order::columns>({.rows = rows,
                                                .columns = width,
                                                .depth = network.output.outputs,
                                                .a = memory.outputs,
                                                .aStride = kChunkRows,
                                                .b = rowMajor(parameters + network.output.weights, width),
                                                .c = rowMajor(target, width)});
  }
  const int outputs = network.hidden[0].outputs;
  gemm<Epilogue::set, Order::rows>({.rows = rows,
                                    .columns = width,
                                    .depth = outputs,
                                    .a = memory.layers[1],
                                    .aStride = static_cast<size_t>(memory.strides[1]),
                                    .b = packed<const float>(memory.transposed[0], padded(outputs)),
                                    .c = rowMajor(target, width)});
}
