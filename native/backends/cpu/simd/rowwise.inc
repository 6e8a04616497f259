// A transformer's operations on one row at a time. Each takes rows [first, end).

WHORL_INLINE float inverseRootMeanSquare(const RmsNorm& op, const float* inputs) {
  Floats squares{};
  for (int index = 0; index < op.shape.groupWidth(); index += kLanes)
    squares = fma(load(inputs + index), load(inputs + index), squares);
  return 1 / std::sqrt(sumLanes(squares) / static_cast<float>(op.shape.size) + op.epsilon);
}

void rmsNorm(const RmsNorm& op, size_t first, size_t end) {
  const size_t width = op.shape.groupWidth();
  for (size_t start = first * op.shape.width(); start < end * op.shape.width(); start += width) {
    const float scale = inverseRootMeanSquare(op, op.inputs + start);
    for (size_t index = 0; index < width; index += kLanes) {
      const Floats normed = load(op.inputs + start + index) * scale * load(op.weights + index);
      store(op.outputs + start + index, op.residual ? load(op.residual + start + index) + normed : normed);
    }
  }
}

void rmsNormGradient(const RmsNormGradient& op, size_t first, size_t end) {
  const RmsNorm& norm = op.norm;
  const size_t width = norm.shape.groupWidth();
  for (size_t start = first * norm.shape.width(); start < end * norm.shape.width(); start += width) {
    const float *inputs = norm.inputs + start, *gradients = norm.outputs + start;
    const float scale = inverseRootMeanSquare(norm, inputs);
    Floats along{};
    for (size_t index = 0; index < width; index += kLanes) {
      along = fma(load(gradients + index) * load(norm.weights + index), load(inputs + index), along);
    }
    const float correction = sumLanes(along) * scale * scale / static_cast<float>(norm.shape.size);
    for (size_t index = 0; index < width; index += kLanes) {
      const Floats own =
          (load(gradients + index) * load(norm.weights + index) - load(inputs + index) * correction) * scale;
      store(op.gradient + start + index, op.accumulate ? load(op.gradient + start + index) + own : own);
    }
  }
}

void copyRows(const CopyRows& op, size_t first, size_t end) {
  using Halves = uint16_t __attribute__((vector_size(sizeof(Floats) / 2)));
  const size_t width = op.width;
  for (size_t row = first; row < end; ++row) {
    const auto* source =
        reinterpret_cast<const float*>(static_cast<const std::byte*>(op.source.data) + op.source.offsetOf(row, width));
    auto* target = reinterpret_cast<float*>(static_cast<std::byte*>(op.target.data) + op.target.offsetOf(row, width));
    if (op.target.precision == Precision::bf16) {
      for (size_t index = 0; index < width; index += kStripWidth) packBf16(source + index, target + index / 2);
    } else if (op.source.precision == Precision::bf16) {
      for (size_t index = 0; index < width; index += kLanes) {
        Halves halves;
        std::memcpy(&halves, source + index / 2, sizeof halves);
        store(target + index, fromWords(__builtin_convertvector(halves, Words) << 16));
      }
    } else {
      std::memcpy(target, source, width * sizeof(float));
    }
  }
}

void rope(const Rope& op, size_t first, size_t end) {
  const int half = op.heads.size / 2;
  const float sign = op.inverse ? -1 : 1;
  for (size_t row = first; row < end; ++row) {
    const float *cosines = op.cosSin + row * op.heads.size, *sines = cosines + half;
    for (int head = 0; head < op.heads.count; ++head) {
      float* __restrict const lows = op.values + (row * op.heads.count + head) * op.heads.groupWidth();
      float* __restrict const highs = lows + half;
      for (int index = 0; index < half; ++index) {
        const float low = lows[index], high = highs[index], sine = sign * sines[index];
        lows[index] = low * cosines[index] - high * sine;
        highs[index] = high * cosines[index] + low * sine;
      }
    }
  }
}

// Bounded, so that it is never subnormal.
WHORL_INLINE Floats sigmoid(Floats x) { return 1 / (1 + exp(atMost(splat(40), -x))); }

// Either gate is x sigmoid(gateLogit(x)). With three times the cubic term, it is x times the logit's derivative.
WHORL_INLINE Floats gateLogit(Gate gate, Floats x, float cubic = kGeluCubic) {
  return gate == Gate::silu ? x : x * fma(x * x, splat(cubic), splat(kGeluLinear));
}

void glu(const Glu& op, size_t first, size_t end) {
  for (size_t index = first * op.width; index < end * op.width; index += kLanes) {
    const Floats gates = load(op.gates + index);
    store(op.outputs + index, gates * sigmoid(gateLogit(op.gate, gates)) * load(op.ups + index));
  }
}

void gluGradient(const Glu& op, size_t first, size_t end) {
  for (size_t index = first * op.width; index < end * op.width; index += kLanes) {
    const Floats gates = load(op.gates + index), open = sigmoid(gateLogit(op.gate, gates));
    const Floats gradients = load(op.outputs + index) * open, slope = gateLogit(op.gate, gates, 3 * kGeluCubic);
    store(op.gates + index, gradients * load(op.ups + index) * fma(slope, 1 - open, splat(1)));
    store(op.ups + index, gradients * gates);
  }
}

// Replaces logits by `factor` times their probabilities, and the padding up to a whole vector by zeros.
void toProbabilities(float* logits, int vocab, double temperature, const RowEntropy& row, float factor) {
  // Below e^-50 a token is never drawn, and its products would be subnormal.
  constexpr float kLeastExponent = -50;
  const auto largest = static_cast<float>(row.largest), scale = static_cast<float>(1 / temperature);
  const auto share = static_cast<float>(factor * std::exp(-row.logTotal));
  for (int index = 0; index < vocab; index += kLanes) {
    const Floats exponent = (load(logits + index) - largest) * scale;
    store(logits + index, onlyWhere(firstLanes(vocab - index) & (exponent > kLeastExponent), exp(exponent) * share));
  }
}
