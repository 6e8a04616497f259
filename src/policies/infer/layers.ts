// The layers of a model spec in plain JavaScript, one row at a time. Each is checked as it is built, since the spec
// comes from a file.
import { integer } from "../../core/checks.js";
import { refuse } from "../../core/errors.js";
import {
  activationNames,
  type ConvLayer,
  type DenseLayer,
  type GridEncoder,
  type GridInput,
  type GridLayer,
  type Layer,
  normEpsilon,
  type RecurrentLayer,
  sideAfter,
} from "../model-spec.js";
import type { ReadTensor } from "./file.js";

/** It advances its part of the model's state in place. Its result is written over by the next call. */
type Forward = (input: Float32Array, state: Float32Array) => Float32Array;

/** A grid's height, width and channels, which is the order of its numbers. */
type Shape = [number, number, number];

/** By default it may be as large as all the layers' outputs together. */
export const checkSize = (value: unknown, low = 1, high = 2 ** 27) => integer(low, high)(value, "A size");

export function requireOneOf(name: string, found: unknown, known: readonly unknown[]): void {
  if (!known.includes(found)) throw refuse(name, known.join(" or "), found);
}

export const requireEqual = (name: string, found: unknown, expected: unknown) => requireOneOf(name, found, [expected]);

const chain =
  (steps: Forward[]): Forward =>
  (input, state) =>
    steps.reduce((values, step) => step(values, state), input);

const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));

function activate(values: Float32Array, activation: string): Float32Array {
  if (activation === "relu") for (let i = 0; i < values.length; i++) values[i] = Math.max(values[i] as number, 0);
  if (activation === "tanh") for (let i = 0; i < values.length; i++) values[i] = Math.tanh(values[i] as number);
  return values;
}

function normalize(values: Float32Array, weight: ArrayLike<number>, bias: ArrayLike<number>): void {
  const size = weight.length;
  for (let first = 0; first < values.length; first += size) {
    let mean = 0;
    let variance = 0;
    for (let i = 0; i < size; i++) mean += (values[first + i] as number) / size;
    for (let i = 0; i < size; i++) variance += ((values[first + i] as number) - mean) ** 2 / size;
    const scale = 1 / Math.sqrt(variance + normEpsilon);
    for (let i = 0; i < size; i++)
      values[first + i] = ((values[first + i] as number) - mean) * scale * (weight[i] as number) + (bias[i] as number);
  }
}

/** The inputs of one cell that are not zero, as most of a board's and half of a ReLU's are, and their weights' columns. */
interface Patch {
  values: Float32Array;
  columns: Int32Array;
}

/** Returns how many it found. */
function gather(
  { values, columns }: Patch,
  input: Float32Array,
  [height, width, channels]: Shape,
  kernel: number,
  top: number,
  left: number,
): number {
  let count = 0;
  for (let y = Math.max(top, 0); y < Math.min(top + kernel, height); y++) {
    for (let x = Math.max(left, 0); x < Math.min(left + kernel, width); x++) {
      let column = (y - top) * kernel + x - left;
      for (let i = (y * width + x) * channels, end = i + channels; i < end; i++, column += kernel * kernel) {
        const value = input[i] as number;
        values[count] = value;
        columns[count] = column;
        count += +(value !== 0);
      }
    }
  }
  return count;
}

/** Four outputs at a time, which share each input and do not wait for one another. */
function multiply(
  { values, columns }: Patch,
  count: number,
  weight: ArrayLike<number>,
  bias: ArrayLike<number>,
  output: Float32Array,
  first: number,
): void {
  const last = bias.length - 1;
  const inputs = values.length;
  for (let a = 0; a <= last; a += 4) {
    // Past the end, the last output is computed again.
    const b = Math.min(a + 1, last);
    const c = Math.min(a + 2, last);
    const d = Math.min(a + 3, last);
    let sumA = bias[a] as number;
    let sumB = bias[b] as number;
    let sumC = bias[c] as number;
    let sumD = bias[d] as number;
    for (let i = 0; i < count; i++) {
      const value = values[i] as number;
      const column = columns[i] as number;
      sumA += value * (weight[a * inputs + column] as number);
      sumB += value * (weight[b * inputs + column] as number);
      sumC += value * (weight[c * inputs + column] as number);
      sumD += value * (weight[d * inputs + column] as number);
    }
    output[first + a] = sumA;
    output[first + b] = sumB;
    output[first + c] = sumC;
    output[first + d] = sumD;
  }
}

type Affine = Omit<DenseLayer, "kind" | "outputs">;

/**
 * Returns a function that builds a list of layers for `inputs` numbers, and says how many they give. Recurrent layers
 * take their places in the state in the order that they are built.
 */
export function networkBuilder(grids: GridInput[], tensor: ReadTensor) {
  let activations = 0;
  let stateEnd = 0;

  /** The memory is taken at its first use, so a spec that is refused has taken none. */
  const reserve = (size: number) => {
    activations = checkSize(activations + size);
    let values: Float32Array | undefined;
    return () => (values ??= new Float32Array(size));
  };

  function convolution(layer: ConvLayer, shape: Shape): [Forward, Shape] {
    const { channels, kernel, stride, padding, activation, norm } = layer;
    for (const size of [kernel, stride]) checkSize(size);
    checkSize(padding, 0, kernel - 1);
    requireOneOf("activation", activation, [...activationNames, "none"]);
    requireEqual(`The inputs of ${layer.weight}`, layer.inputChannels, shape[2]);
    const inputs = shape[2] * kernel * kernel;
    const weight = tensor(layer.weight, channels * inputs);
    const bias = tensor(layer.bias, checkSize(channels));
    const gains = norm && ([tensor(norm.weight, channels), tensor(norm.bias, channels)] as const);
    const height = checkSize(sideAfter(shape[0], layer));
    const width = checkSize(sideAfter(shape[1], layer));
    const reserved = reserve(height * width * channels);
    const patch = { values: new Float32Array(inputs), columns: new Int32Array(inputs) };
    const forward: Forward = (input) => {
      const output = reserved();
      for (let y = 0; y < height; y++) {
        for (let x = 0; x < width; x++) {
          const count = gather(patch, input, shape, kernel, y * stride - padding, x * stride - padding);
          multiply(patch, count, weight, bias, output, (y * width + x) * channels);
        }
      }
      if (gains) normalize(output, ...gains);
      return activate(output, activation);
    };
    return [forward, [height, width, channels]];
  }

  /** It is the convolution of a grid of one cell. */
  function dense(layer: Affine, inputs: number, channels: number): Forward {
    const sizes = { inputChannels: layer.inputs, channels, kernel: 1, stride: 1, padding: 0 };
    return convolution({ ...layer, ...sizes, kind: "conv" }, [1, 1, inputs])[0];
  }

  function stack(layers: GridLayer[], shape: Shape, ...blocks: "residual"[]): [Forward, Shape] {
    const steps = layers.map((layer): Forward => {
      requireOneOf("A layer's kind", layer.kind, ["conv", ...blocks]);
      if (layer.kind === "conv") {
        const built = convolution(layer, shape);
        shape = built[1];
        return built[0];
      }
      const { layers: inner, activation } = layer;
      requireOneOf("activation", activation, activationNames);
      const [forward, after] = stack(inner, shape);
      requireEqual("A block's result", `${after}`, `${shape}`);
      const reserved = reserve(shape[0] * shape[1] * shape[2]);
      return (input, state) => {
        const [change, output] = [forward(input, state), reserved()];
        for (let i = 0; i < output.length; i++) output[i] = (input[i] as number) + (change[i] as number);
        return activate(output, activation);
      };
    });
    return [chain(steps), shape];
  }

  /** Its input is the grids, channels last, and then the other numbers. */
  function encoder({ outputs, stacks }: GridEncoder, inputs: number): Forward {
    let [read, written] = [0, 0];
    const parts = grids.map(({ height, width, channels }, index) => {
      const [forward, after] = stack(stacks[index] as GridLayer[], [height, width, channels], "residual");
      const [from, to] = [read, written];
      read += height * width * channels;
      written += after[0] * after[1] * after[2];
      return [forward, from, read, to] as const;
    });
    requireEqual("The grids' outputs", outputs, written + checkSize(inputs - read, 0));
    const reserved = reserve(outputs);
    return (input, state) => {
      const output = reserved();
      for (const [forward, from, end, to] of parts) output.set(forward(input.subarray(from, end), state), to);
      output.set(input.subarray(read), written);
      return output;
    };
  }

  function cell(layer: RecurrentLayer, inputs: number): Forward {
    const { kind, outputs: size, stateWeight: weight, stateBias: bias } = layer;
    const isGru = kind === "gru";
    const rows = (isGru ? 3 : 4) * size;
    const ofInput = dense({ ...layer, activation: "none" }, inputs, rows);
    const ofState = dense({ inputs: size, weight, bias, activation: "none" }, size, rows);
    const start = stateEnd;
    stateEnd += isGru ? size : 2 * size;
    return (input, state) => {
      const own = state.subarray(start);
      const [x, h] = [ofInput(input, state), ofState(own, state)];
      const sum = (row: number) => (x[row] as number) + (h[row] as number);
      for (let i = 0; i < size; i++) {
        // A GRU's reset and update gates, or an LSTM's input and forget gates.
        const first = sigmoid(sum(i));
        const keep = sigmoid(sum(size + i));
        const third = 2 * size + i;
        if (isGru) {
          own[i] =
            keep * (own[i] as number) + (1 - keep) * Math.tanh((x[third] as number) + first * (h[third] as number));
        } else {
          own[size + i] = keep * (own[size + i] as number) + first * Math.tanh(sum(third));
          own[i] = sigmoid(sum(third + size)) * Math.tanh(own[size + i] as number);
        }
      }
      return own.subarray(0, size);
    };
  }

  return (layers: Layer[], width: number): [Forward, number] => {
    const steps = layers.map((layer) => {
      requireOneOf("A layer's kind", layer.kind, ["dense", "gru", "lstm", "grids"]);
      const inputs = width;
      width = layer.outputs;
      if (layer.kind === "dense") return dense(layer, inputs, width);
      checkSize(width);
      return layer.kind === "grids" ? encoder(layer, inputs) : cell(layer, inputs);
    });
    return [chain(steps), width];
  };
}
