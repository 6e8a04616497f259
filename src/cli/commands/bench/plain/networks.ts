import { type DenseLayer, normEpsilon } from "../../../../policies/model-spec.js";

/** Values from -scale to scale, the same each time. */
export function filled(length: number, scale = 1): Float32Array {
  const values = new Float32Array(length);
  for (let index = 0, state = 1; index < length; index++) {
    state = (Math.imul(state, 1664525) + 1013904223) | 0;
    values[index] = (scale * state) / 2 ** 31;
  }
  return values;
}

export function dot(left: Float32Array, leftAt: number, right: Float32Array, rightAt: number, length: number): number {
  let sum = 0;
  for (let index = 0; index < length; index++) sum += (left[leftAt + index] ?? 0) * (right[rightAt + index] ?? 0);
  return sum;
}

export function addScaled(
  sums: Float32Array,
  sumsAt: number,
  factor: number,
  terms: Float32Array,
  termsAt: number,
  length: number,
): void {
  for (let index = 0; index < length; index++)
    sums[sumsAt + index] = (sums[sumsAt + index] ?? 0) + factor * (terms[termsAt + index] ?? 0);
}

interface Layer {
  activation: DenseLayer["activation"];
  weights: Float32Array;
  biases: Float32Array;
  weightGradient: Float32Array;
  biasGradient: Float32Array;
  inputs: Float32Array;
  outputs: Float32Array;
  inputGradient: Float32Array;
}

/** A multilayer perceptron that takes one row at a time. */
export class Network {
  readonly layers: Layer[] = [];
  readonly inputs: Float32Array;

  constructor(layers: DenseLayer[]) {
    this.inputs = filled(layers[0]?.inputs ?? 0);
    for (const { outputs: width, activation } of layers) {
      const from = this.layers.at(-1)?.outputs ?? this.inputs;
      this.layers.push({
        activation,
        weights: filled(width * from.length, from.length ** -0.5),
        biases: filled(width, 0.1),
        weightGradient: new Float32Array(width * from.length),
        biasGradient: new Float32Array(width),
        inputs: from,
        outputs: new Float32Array(width),
        inputGradient: new Float32Array(from.length),
      });
    }
  }

  forward(): Float32Array {
    for (const { activation, weights, biases, inputs, outputs } of this.layers) {
      for (let unit = 0; unit < outputs.length; unit++) {
        const sum = (biases[unit] ?? 0) + dot(weights, unit * inputs.length, inputs, 0, inputs.length);
        outputs[unit] = activation === "tanh" ? Math.tanh(sum) : activation === "relu" ? Math.max(0, sum) : sum;
      }
    }
    return this.layers.at(-1)?.outputs ?? this.inputs;
  }

  /** Adds the last forward pass's gradient to the layers'. */
  backward(outputGradient: Float32Array, toInputs = false): void {
    this.layers.reduceRight((gradient, { weights, weightGradient, biasGradient, inputs, inputGradient }, depth) => {
      const width = inputs.length;
      addScaled(biasGradient, 0, 1, gradient, 0, gradient.length);
      for (let unit = 0; unit < gradient.length; unit++)
        addScaled(weightGradient, unit * width, gradient[unit] ?? 0, inputs, 0, width);
      if (depth === 0 && !toInputs) return gradient;
      inputGradient.fill(0);
      for (let unit = 0; unit < gradient.length; unit++)
        addScaled(inputGradient, 0, gradient[unit] ?? 0, weights, unit * width, width);
      if (depth === 0) return inputGradient;
      const isTanh = this.layers[depth - 1]?.activation === "tanh";
      for (let index = 0; index < width; index++) {
        const input = inputs[index] ?? 0;
        inputGradient[index] = (inputGradient[index] ?? 0) * (isTanh ? 1 - input * input : Number(input > 0));
      }
      return inputGradient;
    }, outputGradient);
  }
}

interface Passes {
  forward: () => unknown;
  backward: () => unknown;
}

/** One row through a dense layer and a ReLU, and back to its parameters and inputs. */
export function denseRow(inputs: number, outputs: number): Passes {
  const [weights, biases, row] = [filled(outputs * inputs, inputs ** -0.5), filled(outputs, 0.1), filled(inputs)];
  const [results, byResults] = [filled(outputs), filled(outputs)];
  const [byWeights, byBiases, byRow] = [filled(outputs * inputs, 0), filled(outputs, 0), filled(inputs, 0)];
  return {
    forward() {
      for (let unit = 0; unit < outputs; unit++)
        results[unit] = Math.max(0, (biases[unit] ?? 0) + dot(weights, unit * inputs, row, 0, inputs));
    },
    backward() {
      byRow.fill(0);
      for (let unit = 0; unit < outputs; unit++) {
        if ((results[unit] ?? 0) <= 0) continue;
        const bySum = byResults[unit] ?? 0;
        byBiases[unit] = (byBiases[unit] ?? 0) + bySum;
        addScaled(byWeights, unit * inputs, bySum, row, 0, inputs);
        addScaled(byRow, 0, bySum, weights, unit * inputs, inputs);
      }
    },
  };
}

/** One row through a layer normalisation and a ReLU, and back. */
export function layerNormRow(width: number): Passes {
  const [weights, biases, row] = [filled(width), filled(width, 0.1), filled(width)];
  const [standardized, results, byResults] = [filled(width), filled(width), filled(width)];
  const [byWeights, byBiases, byRow] = [filled(width, 0), filled(width, 0), filled(width, 0)];
  let scale = 1;
  return {
    forward() {
      let mean = 0;
      for (let unit = 0; unit < width; unit++) mean += (row[unit] ?? 0) / width;
      for (let unit = 0; unit < width; unit++) standardized[unit] = (row[unit] ?? 0) - mean;
      scale = 1 / Math.sqrt(dot(standardized, 0, standardized, 0, width) / width + normEpsilon);
      for (let unit = 0; unit < width; unit++) {
        const value = (standardized[unit] ?? 0) * scale;
        standardized[unit] = value;
        results[unit] = Math.max(0, value * (weights[unit] ?? 0) + (biases[unit] ?? 0));
      }
    },
    backward() {
      let mean = 0;
      for (let unit = 0; unit < width; unit++) {
        const gradient = (results[unit] ?? 0) > 0 ? (byResults[unit] ?? 0) : 0;
        byBiases[unit] = (byBiases[unit] ?? 0) + gradient;
        byWeights[unit] = (byWeights[unit] ?? 0) + gradient * (standardized[unit] ?? 0);
        byRow[unit] = gradient * (weights[unit] ?? 0);
        mean += (byRow[unit] ?? 0) / width;
      }
      const slope = dot(byRow, 0, standardized, 0, width) / width;
      for (let unit = 0; unit < width; unit++)
        byRow[unit] = ((byRow[unit] ?? 0) - mean - slope * (standardized[unit] ?? 0)) * scale;
    },
  };
}
