// GRU and LSTM, forward and backward through time.
//
// A row of the workspace has four slots, which hold the gates' sums, then the gates, then the gradients by the sums.
// A GRU's candidate has two sums: the state's part is in the third slot, and the inputs' in the fourth.

namespace cell {

WHORL_INLINE Floats logistic(Floats x) { return fma(tanh(x * 0.5f), splat(0.5f), splat(0.5f)); }
WHORL_INLINE Floats logisticSlope(Floats output) { return fma(-output, output, output); }
WHORL_INLINE Floats tanhSlope(Floats output) { return fma(-output, output, splat(1)); }

// What decays from step to step would end in subnormal numbers, which many processors handle slowly. NaN stays.
WHORL_INLINE Floats flushed(Floats value) { return select(magnitude(value) < 1e-18f, Floats{}, value); }

// One step's rows in the workspace.
struct Step {
  float* gates;
  float* states;  // that it sees
};

WHORL_INLINE Step stepAt(const CellForward& op, size_t step) {
  const size_t gateRow = (op.training ? step : step % op.blockSteps()) * op.sequences;
  const size_t stateRow = op.training ? step * op.sequences : 0;
  return {op.workspace + gateRow * op.shape.gateStride(),
          op.workspace + op.gateFloats() + stateRow * op.shape.stateStride()};
}

// Zeroes the states, or the gradients by them, of the sequences that start at this step.
void cutAtStarts(const CellForward& op, size_t step, float* states) {
  if (!op.starts) return;
  const size_t stride = op.shape.stateStride();
  const uint8_t* starts = op.starts + step * op.sequences;
  for (int row = 0; row < op.sequences; ++row) {
    if (starts[row]) std::fill_n(states + row * stride, stride, 0.f);
  }
}

// Calls visit(column, slot, count) for each run of the inputs' columns, with the place of their sums in a row.
template <class Visit>
WHORL_INLINE void forEachInputRun(const CellShape& shape, const Visit& visit) {
  const int width = shape.width(), runs = shape.cell == Cell::lstm ? 1 : 2;
  for (int run = 0; run < runs; ++run) visit(run * 2 * width, run * 3 * width, (runs == 1 ? 4 : 2 - run) * width);
}

// Adds a step's product to C. Its weights often just overflow a cache, so alternate steps go through them in opposite
// directions, and begin with those that were used last.
WHORL_INLINE void addStepProduct(const GemmArgs whole, int step) {
  const int strip = whole.rows == 1 ? 128 : 64, strips = divideUp(whole.columns, strip);
  // Two tiles of four rows are faster than one of six and one of two.
  const int band = whole.rows > kTileRows && whole.rows % kTileRows == 2 ? whole.rows - 4 : whole.rows;
  GemmArgs args = whole;
  for (int index = 0; index < strips; ++index) {
    const int column = (step % 2 ? strips - 1 - index : index) * strip;
    args.columns = std::min(strip, whole.columns - column);
    args.b.data = whole.b.at(0, column);
    for (int row = 0; row < whole.rows; row += band) {
      args.rows = std::min(band, whole.rows - row);
      args.a = whole.a + row * whole.aStride;
      args.c.data = whole.c.at(row, column);
      gemm<Epilogue::add, Order::rows>(args);
    }
  }
}

// From the sums to the gates, the outputs and the next states, which may replace the step's own.
template <Cell Kind>
void activate(const CellForward& op, const Step now, float* nextStates, float* outputs) {
  const size_t width = op.shape.width(), gateStride = op.shape.gateStride(), stateStride = op.shape.stateStride();
  const size_t rows = op.sequences;
  const float* const bias = op.parameters.stateBias;
  // Two passes, since the processor cannot overlap many chains of two tanhs.
  for (size_t row = 0; row < rows; ++row) {
    for (size_t unit = 0; unit < width; unit += kLanes) {
      float* const gates = now.gates + row * gateStride + unit;
      const size_t state = row * stateStride + unit;
      const auto sum = [&](int gate) { return load(gates + gate * width) + load(bias + gate * width + unit); };
      if constexpr (Kind == Cell::lstm) {
        const Floats input = logistic(sum(0)), forget = logistic(sum(1)), candidate = tanh(sum(2));
        store(gates, input), store(gates + width, forget), store(gates + 2 * width, candidate);
        store(nextStates + state + width, flushed(fma(forget, load(now.states + state + width), input * candidate)));
      } else {
        const Floats reset = logistic(sum(0)), recalled = sum(2);
        store(gates, reset), store(gates + 2 * width, recalled);
        store(gates + 3 * width, fma(reset, recalled, load(gates + 3 * width)));
      }
    }
  }
  for (size_t row = 0; row < rows; ++row) {
    for (size_t unit = 0; unit < width; unit += kLanes) {
      float* const gates = now.gates + row * gateStride + unit;
      const size_t state = row * stateStride + unit;
      Floats output;
      if constexpr (Kind == Cell::lstm) {
        const Floats open = logistic(load(gates + 3 * width) + load(bias + 3 * width + unit));
        store(gates + 3 * width, open);
        output = open * tanh(load(nextStates + state + width));
      } else {
        const Floats update = logistic(load(gates + width) + load(bias + width + unit));
        const Floats candidate = tanh(load(gates + 3 * width));
        store(gates + width, update), store(gates + 3 * width, candidate);
        output = flushed(fma(update, load(now.states + state) - candidate, candidate));
      }
      store(nextStates + state, output);
      store(outputs + row * width + unit, output);
    }
  }
}

void forward(const CellForward& op, int firstStep, int endStep) {
  const CellShape shape = op.shape;
  const size_t width = shape.width(), inputs = padded(shape.inputs), size = shape.size;
  const size_t gateStride = shape.gateStride(), stateStride = shape.stateStride(), sequences = op.sequences;
  Step now = stepAt(op, firstStep);
  for (size_t row = 0; firstStep == 0 && row < sequences; ++row) {
    for (int part = 0; part < shape.stateParts(); ++part) {
      float* const target = now.states + row * stateStride + part * width;
      std::fill_n(target + width - kPanelWidth, kPanelWidth, 0.f);
      std::copy_n(op.state + row * op.stateStride + part * size, size, target);
    }
  }

  const int rows = (endStep - firstStep) * op.sequences;
  forEachInputRun(shape, [&](int column, int slot, int count) WHORL_LAMBDA {
    gemm<Epilogue::bias, Order::rows>({.rows = rows,
                                       .columns = count,
                                       .depth = shape.inputs,
                                       .a = op.inputs + firstStep * sequences * inputs,
                                       .aStride = inputs,
                                       .b = packed(op.parameters.weight + column * inputs, inputs),
                                       .c = rowMajor(now.gates + slot, gateStride),
                                       .bias = op.parameters.bias + column});
  });
  for (int row = 0; shape.cell == Cell::gru && row < rows; ++row)
    std::fill_n(now.gates + row * gateStride + 2 * width, width, 0.f);

  for (int step = firstStep; step < endStep; ++step) {
    cutAtStarts(op, step, now.states);
    addStepProduct({.rows = op.sequences,
                    .columns = shape.columns(),
                    .depth = shape.size,
                    .a = now.states,
                    .aStride = stateStride,
                    .b = packed(op.parameters.stateWeight, width),
                    .c = rowMajor(now.gates, gateStride)},
                   step);
    const Step next{now.gates + sequences * gateStride, now.states + (op.training ? sequences * stateStride : 0)};
    const auto finish = shape.cell == Cell::lstm ? activate<Cell::lstm> : activate<Cell::gru>;
    finish(op, now, next.states, op.outputs + step * sequences * width);
    now = next;
  }

  for (size_t row = 0; endStep == op.steps && op.nextState && row < sequences; ++row) {
    for (int part = 0; part < shape.stateParts(); ++part)
      std::copy_n(now.states + row * stateStride + part * width, size,
                  op.nextState + row * op.stateStride + part * size);
  }
}

void transposePanels(const TransposeWeights& op, int firstInput, int endInput) {
  const auto source = packed(op.source, op.inputs);
  const auto target = packed(op.target, op.outputs);
  for (size_t input = firstInput, outputs = op.outputs; input < static_cast<size_t>(endInput); input += kLanes) {
    for (size_t output = 0; output < outputs; output += kLanes) {
      Floats block[kLanes];
      WHORL_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) block[lane] = load(source.at(input + lane, output));
      transpose(block);
      WHORL_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) store(target.at(output + lane, input), block[lane]);
    }
  }
}

// Replaces the gates by the gradients by their sums, and adds those to the biases'. `carried` is the gradient by the
// next states, and becomes that by the step's own, less what comes through the state weights.
template <Cell Kind>
void differentiate(const CellGradient& op, const Step now, const float* outputGradients, float* carried) {
  const CellShape shape = op.forward.shape;
  const size_t width = shape.width(), gateStride = shape.gateStride(), stateStride = shape.stateStride();
  const size_t rows = op.forward.sequences;
  float *const bias = op.gradient.bias, *const stateBias = op.gradient.stateBias;
  for (size_t unit = 0; unit < width; unit += kLanes) {
    Floats totals[4] = {};
    for (size_t row = 0; row < rows; ++row) {
      float* const gates = now.gates + row * gateStride + unit;
      const size_t state = row * stateStride + unit;
      const Floats byOutput = flushed(load(outputGradients + row * width + unit) + load(carried + state));
      Floats bySums[4];
      if constexpr (Kind == Cell::lstm) {
        const Floats input = load(gates), forget = load(gates + width), candidate = load(gates + 2 * width);
        const Floats open = load(gates + 3 * width), before = load(now.states + state + width);
        const Floats shown = tanh(fma(forget, before, input * candidate));
        const Floats byCell = fma(byOutput * open, tanhSlope(shown), load(carried + state + width));
        bySums[0] = byCell * (candidate * logisticSlope(input));
        bySums[1] = byCell * (before * logisticSlope(forget));
        bySums[2] = byCell * (input * tanhSlope(candidate));
        bySums[3] = byOutput * logisticSlope(open) * shown;
        store(carried + state, Floats{});
        store(carried + state + width, flushed(byCell * forget));
      } else {
        const Floats reset = load(gates), update = load(gates + width), candidate = load(gates + 3 * width);
        bySums[3] = byOutput * (1 - update) * tanhSlope(candidate);
        bySums[2] = bySums[3] * reset;
        bySums[1] = byOutput * (load(now.states + state) - candidate) * logisticSlope(update);
        bySums[0] = bySums[3] * (load(gates + 2 * width) * logisticSlope(reset));
        store(carried + state, byOutput * update);
      }
      WHORL_UNROLL
      for (int slot = 0; slot < 4; ++slot) store(gates + slot * width, bySums[slot]), totals[slot] += bySums[slot];
    }
    WHORL_UNROLL
    for (int gate = 0; gate < (Kind == Cell::lstm ? 4 : 3); ++gate) {
      const size_t column = gate * width + unit;
      store(bias + column, load(bias + column) + totals[Kind == Cell::gru && gate == 2 ? 3 : gate]);
      store(stateBias + column, load(stateBias + column) + totals[gate]);
    }
  }
}

void backward(const CellGradient& op, int firstStep, int endStep) {
  const CellForward& pass = op.forward;
  const CellShape shape = pass.shape;
  const size_t width = shape.width(), inputs = padded(shape.inputs), sequences = pass.sequences;
  const size_t gateStride = shape.gateStride(), stateStride = shape.stateStride();
  // The final states have been copied out, and leave room for it.
  float* const carried = stepAt(pass, pass.steps).states;
  if (endStep == pass.steps) std::fill_n(carried, sequences * stateStride, 0.f);
  for (int step = endStep - 1; step >= firstStep; --step) {
    const Step now = stepAt(pass, step);
    const auto begin = shape.cell == Cell::lstm ? differentiate<Cell::lstm> : differentiate<Cell::gru>;
    begin(op, now, op.outputGradients + step * sequences * width, carried);
    if (step == 0) break;
    addStepProduct({.rows = pass.sequences,
                    .columns = shape.width(),
                    .depth = shape.columns(),
                    .a = now.gates,
                    .aStride = gateStride,
                    .b = packed(op.transposedStateWeight, shape.columns()),
                    .c = rowMajor(carried, stateStride)},
                   step);
    cutAtStarts(pass, step, carried);
  }

  // While the block is in cache.
  const Step block = stepAt(pass, firstStep);
  const int rows = (endStep - firstStep) * pass.sequences;
  const size_t before = firstStep * sequences * inputs;
  gemm<Epilogue::add, Order::columns>({.rows = shape.size,
                                       .columns = shape.columns(),
                                       .depth = rows,
                                       .a = block.states,
                                       .aStride = stateStride,
                                       .b = rowMajor<const float>(block.gates, gateStride),
                                       .c = packed(op.gradient.stateWeight, width)});
  forEachInputRun(shape, [&](int column, int slot, int count) WHORL_LAMBDA {
    gemm<Epilogue::add, Order::columns>({.rows = shape.inputs,
                                         .columns = count,
                                         .depth = rows,
                                         .a = pass.inputs + before,
                                         .aStride = inputs,
                                         .b = rowMajor<const float>(block.gates + slot, gateStride),
                                         .c = packed(op.gradient.weight + column * inputs, inputs)});
    if (!op.inputGradients) return;
    gemmGradient<Order::rows>({.rows = rows,
                               .columns = padded(shape.inputs),
                               .depth = count,
                               .a = block.gates + slot,
                               .aStride = gateStride,
                               .b = packed(op.transposedWeight + column * kPanelWidth, shape.columns()),
                               .c = rowMajor(op.inputGradients + before, inputs)},
                              column > 0);
  });
}

}  // namespace cell
