// The three products of a dense layer, in blocks that stay in cache.

namespace dense {

WHORL_INLINE Floats activate(std::optional<Activation> activation, Floats sum) {
  if (!activation) return sum;
  switch (*activation) {
    case Activation::tanh: return tanh(sum);
    case Activation::relu: break;
  }
  return atLeast(Floats{}, sum);
}

WHORL_INLINE Floats throughActivation(Activation activation, Floats gradient, const float* output) {
  switch (activation) {
    case Activation::tanh: return epilogue<Epilogue::tanhBackward>(gradient, output);
    case Activation::relu: break;
  }
  return epilogue<Epilogue::reluBackward>(gradient, output);
}

void activationGradient(const ActivationGradient& given) {
  const ActivationGradient op = given;
  for (size_t index = 0, end = static_cast<size_t>(op.rows) * padded(op.width); index < end; index += kLanes) {
    store(op.inputGradients + index,
          throughActivation(op.activation, load(op.outputGradients + index), op.outputs + index));
  }
}

// Sums are taken over so many terms at a time, whatever the rows.
constexpr int kStretch = 512;

void forward(const DenseForward& op) {
  const DenseView& layer = op.layer;
  const size_t inputs = padded(layer.inputs), outputs = padded(layer.outputs);
  const auto weights = packed(layer.weights, inputs);
  GemmArgs args{.rows = op.rows,
                .columns = padded(layer.outputs),
                .depth = 0,
                .a = nullptr,
                .aStride = inputs,
                .b = weights,
                .c = rowMajor(op.outputs, outputs),
                .bias = layer.bias};
  for (int first = 0; first < layer.inputs; first += kStretch) {
    args.depth = std::min(kStretch, layer.inputs - first);
    args.a = op.inputs + first;
    args.b.data = weights.at(first, 0);
    first == 0 ? gemm<Epilogue::bias, Order::rows>(args) : gemm<Epilogue::add, Order::rows>(args);
  }
  const std::optional<Activation> activation = op.activation;
  for (int row = 0; activation && row < args.rows; ++row) {
    float* const sums = args.c.at(row, 0);
    for (int column = 0; column < args.columns; column += kLanes)
      store(sums + column, activate(activation, load(sums + column)));
  }
}

// Of the weights of `width` inputs from `input` on. Those are copied first: read down their columns where they lie,
// rows a power of two apart would evict each other.
void addWeightGradient(const DenseGradient& op, int input, int width, float* room) {
  const size_t inputs = padded(op.layer.inputs), outputs = padded(op.layer.outputs);
  for (int first = 0; first < op.rows; first += kDenseRows) {
    const int depth = std::min(kDenseRows, op.rows - first);
    for (int row = 0; row < depth; ++row) {
      const float* source = op.inputs + (first + row) * inputs + input;
      for (int column = 0; column < width; column += kLanes)
        store(room + row * kDenseStrip + column, load(source + column));
    }
    gemm<Epilogue::add, Order::columns>({.rows = width,
                                         .columns = padded(op.layer.outputs),
                                         .depth = depth,
                                         .a = room,
                                         .aStride = kDenseStrip,
                                         .b = rowMajor(op.sumGradients + first * outputs, outputs),
                                         .c = packed(op.weightGradient + input * kPanelWidth, inputs),
                                         .fetchC = true});
  }
}

// Their weights are transposed each time, since a whole copy would take as long to fetch, and crowd the cache.
void setInputGradients(const DenseGradient& op, int input, int width, float* room) {
  const size_t inputs = padded(op.layer.inputs), outputs = padded(op.layer.outputs);
  const auto weights = packed(op.layer.weights, inputs);
  for (size_t output = 0; output < outputs; output += kLanes) {
    for (int column = 0; column < padded(width); column += kLanes) {
      Floats block[kLanes];
      WHORL_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) block[lane] = load(weights.at(input + column + lane, output));
      transpose(block);
      WHORL_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) store(room + (output + lane) * kDenseStrip + column, block[lane]);
    }
  }
  gemm<Epilogue::set, Order::rows>({.rows = op.rows,
                                    .columns = padded(width),
                                    .depth = op.layer.outputs,
                                    .a = op.sumGradients,
                                    .aStride = outputs,
                                    .b = rowMajor<const float>(room, kDenseStrip),
                                    .c = rowMajor(op.inputGradients + input, inputs)});
}

void gradient(const DenseGradient& op, float* room) {
  const int outputs = padded(op.layer.outputs);
  sumColumns(op.sumGradients, op.rows, outputs, outputs, true, op.biasGradient);
  for (int input = 0; input < op.layer.inputs; input += kDenseStrip) {
    const int width = std::min(kDenseStrip, op.layer.inputs - input);
    addWeightGradient(op, input, width, room);
    if (op.inputGradients) setInputGradients(op, input, width, room);
  }
}

}  // namespace dense
