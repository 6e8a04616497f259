#pragma once

#include "backends/cuda/device/activation.cuh"
#include "backends/cuda/device/tile.cuh"

// The backward pass of one tile. A layer's deltas take the place of its activations.
namespace whorl::cuda {

// A block's own copy of the gradient, which its first tile sets and the others add to.
struct TileGradient {
  float* values;
  bool accumulate;

  __device__ void put(int index, float value) const { values[index] = accumulate ? values[index] + value : value; }

  __device__ void put(int index, Quad value) const {
    if (accumulate) value.add(loadQuad(values + index));
    storeQuad(values + index, value);
  }
};

// Calls visit(row) for each quad of rows. A quad's features share their banks, so each starts at another row.
template <class Visit>
__device__ void forEachRowQuad(int feature, const Visit& visit) {
  WHORL_ROLLED
  for (int step = 0; step < kRowQuads; ++step) visit((step + 2 * (feature & 3)) % kRowQuads * kQuad);
}

__device__ inline float sumRows(const float* rows, int feature) {
  Quad sums{};
  forEachRowQuad(feature, [&](int row) { sums.add(loadQuad(rows + row)); });
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// The gradient of `count` parameters and their padding, each the sum of a row of `deltas`.
__device__ inline void putRowSums(const float* deltas, int count, int offset, TileGradient gradient) {
  for (int index = threadIndex(); index < padded(count); index += kTileThreads) {
    gradient.put(offset + index, index < count ? sumRows(deltas + index * kTileRows, index) : 0);
  }
}

__device__ inline void headGradient(const OutputLayer& head, Features inputs, const float* deltas,
                                    TileGradient gradient) {
  const int width = padded(head.inputs);
  for (int item = threadIndex(); item < head.outputs * width; item += kTileThreads) {
    const int output = item / width, input = item % width;
    float sum = 0;
    if (input < head.inputs) {
      const float *values = inputs[input], *outputDeltas = deltas + output * kTileRows;
      forEachRowQuad(input, [&](int row) { sum = loadQuad(values + row).dot(loadQuad(outputDeltas + row), sum); });
    }
    gradient.put(head.weights + item, sum);
  }
  putRowSums(deltas, head.outputs, head.bias, gradient);
}

// Each thread computes the weights between four inputs and four outputs.
__device__ inline void hiddenGradient(const HiddenLayer& layer, Features inputs, Features deltas,
                                      TileGradient gradient) {
  const int outputQuads = padded(layer.outputs) / kQuad, inputQuads = divideUp(layer.panelRows, kQuad);
  for (int item = threadIndex(); item < outputQuads * roundUp(inputQuads, 2); item += kTileThreads) {
    const QuadPair pair(item, outputQuads);
    if (pair.down >= inputQuads) continue;
    const float *values = inputs.quad(pair.down), *outputDeltas = deltas.quad(pair.across);
    Quad sums[kQuad] = {};
    for (int row = 0; row < kTileRows; row += kQuad) {
      Quad delta[kQuad];
      WHORL_UNROLL
      for (int output = 0; output < kQuad; ++output) delta[output] = loadQuad(outputDeltas + output * kTileRows + row);
      WHORL_UNROLL
      for (int input = 0; input < kQuad; ++input) {
        const Quad value = loadQuad(values + input * kTileRows + row);
        WHORL_UNROLL
        for (int output = 0; output < kQuad; ++output)
          sums[input][output] = value.dot(delta[output], sums[input][output]);
      }
    }
    WHORL_UNROLL
    for (int index = 0; index < kQuad; ++index) {
      const int input = pair.down * kQuad + index;
      if (input < layer.panelRows) gradient.put(layer.weight(pair.across * kQuad, input), sums[index]);
    }
  }
  // From the last thread down, since the first ones are the busiest.
  for (int output = kTileThreads - 1 - threadIndex(); output < padded(layer.outputs); output += kTileThreads) {
    gradient.put(layer.bias + output, sumRows(deltas[output], output));
  }
}

// Each thread replaces four features of four rows by their deltas. `pull(input, row, sums)` adds up the layer above.
template <class SumAbove>
__device__ void replaceByDeltas(Features features, int width, Activation activation, const SumAbove& sumAbove) {
  for (int item = threadIndex(); item < width / kQuad * kRowQuads; item += kTileThreads) {
    const QuadPair pair(item, kRowQuads);
    const int row = pair.across * kQuad;
    Quad sums[kQuad] = {};
    sumAbove(pair.down * kQuad, row, sums);
    WHORL_UNROLL
    for (int index = 0; index < kQuad; ++index) {
      float* const slot = features.quad(pair.down) + index * kTileRows + row;
      const Quad active = loadQuad(slot);
      WHORL_UNROLL
      for (int lane = 0; lane < kQuad; ++lane) {
        sums[index][lane] *= activationDerivative(activation, active[lane]);
      }
      storeQuad(slot, sums[index]);
    }
  }
}

__device__ inline void backwardHead(const MlpLayout& network, const float* parameters, Features inputs,
                                    const float* deltas) {
  const OutputLayer& head = network.output;
  replaceByDeltas(inputs, padded(head.inputs), network.activation, [&](int input, int row, Quad(&sums)[kQuad]) {
    for (int output = 0; output < head.outputs; ++output) {
      const Quad weights = readQuad(parameters + head.weight(output, input));
      const Quad delta = loadQuad(deltas + output * kTileRows + row);
      WHORL_UNROLL
      for (int index = 0; index < kQuad; ++index) sums[index].addScaled(delta, weights[index]);
    }
  });
}

__device__ inline void backwardHidden(const HiddenLayer& layer, Activation activation, const float* parameters,
                                      Features inputs, Features deltas) {
  replaceByDeltas(inputs, layer.panelRows, activation, [&](int input, int row, Quad(&sums)[kQuad]) {
    const float* panel = parameters + layer.weight(0, input);
    const float* rows = deltas.first + row;
    for (int first = 0; first < layer.outputs; first += kPanelWidth, panel += layer.panelRows * kPanelWidth) {
      WHORL_ROLLED
      for (int output = 0; output < kPanelWidth; output += kQuad, rows += kFeatureQuadStride) {
        Quad delta[kQuad];
        WHORL_UNROLL
        for (int lane = 0; lane < kQuad; ++lane) delta[lane] = loadQuad(rows + lane * kTileRows);
        WHORL_UNROLL
        for (int index = 0; index < kQuad; ++index) {
          const Quad weights = readQuad(panel + index * kPanelWidth + output);
          WHORL_UNROLL
          for (int lane = 0; lane < kQuad; ++lane) sums[index].addScaled(delta[lane], weights[lane]);
        }
      }
    }
  });
}

// `outputDeltas` is where forwardTile() left the outputs, and every thread can read it.
__device__ inline void backwardTile(const MlpLayout& network, const float* parameters, float* outputDeltas,
                                    TileGradient gradient) {
  Features deltas{outputDeltas};
  for (int index = network.depth;; --index) {
    const bool isHead = index == network.depth;
    const Features inputs = deltas.before(inputWidth(network, index));
    if (isHead) {
      headGradient(network.output, inputs, outputDeltas, gradient);
    } else {
      hiddenGradient(network.hidden[index], inputs, deltas, gradient);
    }
    __syncthreads();  // before the inputs are overwritten, here or by the next tile
    if (index == 0) return;
    if (isHead) {
      backwardHead(network, parameters, inputs, outputDeltas);
    } else {
      backwardHidden(network.hidden[index], network.activation, parameters, inputs, deltas);
    }
    __syncthreads();
    deltas = inputs;
  }
}

}  // namespace whorl::cuda
