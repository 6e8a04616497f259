import { addScaled, dot, filled } from "./networks.js";

export type Convolution = [channels: number, kernel: number, stride: number, padding: number];

/** Grids are `[y][x][channel]`, so each line of a patch is one dot product. */
function convLayer(inputs: Float32Array, side: number, [channels, kernel, stride, padding]: Convolution) {
  const inputChannels = inputs.length / side ** 2;
  const outputSide = Math.floor((side + 2 * padding - kernel) / stride) + 1;
  const depth = kernel * kernel * inputChannels;
  const [weights, weightGradient] = [filled(channels * depth, depth ** -0.5), new Float32Array(channels * depth)];
  const [biases, biasGradient] = [filled(channels, 0.1), new Float32Array(channels)];
  const outputs = new Float32Array(outputSide ** 2 * channels);
  const inputGradient = new Float32Array(inputs.length);

  // What is left of each patch's lines without the padding.
  const patches = Array.from({ length: outputSide ** 2 }, (_, cell) => {
    const [top, left] = [Math.floor(cell / outputSide) * stride - padding, (cell % outputSide) * stride - padding];
    const [first, end] = [Math.max(left, 0), Math.min(left + kernel, side)];
    return Array.from({ length: kernel }, (_, line) => top + line)
      .filter((y) => y >= 0 && y < side)
      .map((y) => ({
        input: (y * side + first) * inputChannels,
        weight: ((y - top) * kernel + first - left) * inputChannels,
        length: (end - first) * inputChannels,
      }));
  });

  function forward(): void {
    let at = 0;
    for (const lines of patches) {
      for (let channel = 0; channel < channels; channel++) {
        let sum = biases[channel] ?? 0;
        for (const { input, weight, length } of lines)
          sum += dot(weights, channel * depth + weight, inputs, input, length);
        outputs[at++] = Math.max(0, sum);
      }
    }
  }

  function backward(outputGradient: Float32Array, toInputs: boolean): Float32Array {
    if (toInputs) inputGradient.fill(0);
    let at = 0;
    for (const lines of patches) {
      for (let channel = 0; channel < channels; channel++, at++) {
        if (!outputs[at]) continue;
        const delta = outputGradient[at] ?? 0;
        biasGradient[channel] = (biasGradient[channel] ?? 0) + delta;
        for (const { input, weight, length } of lines) {
          addScaled(weightGradient, channel * depth + weight, delta, inputs, input, length);
          if (toInputs) addScaled(inputGradient, input, delta, weights, channel * depth + weight, length);
        }
      }
    }
    return inputGradient;
  }

  return { outputs, outputSide, forward, backward };
}

/** One square grid of bytes, with four channels in planes. */
export function gridRow(side: number) {
  const [channels, cells] = [4, side * side];
  const given = filled(channels * cells, 128).map((value) => Math.floor(value) + 128);
  const bytes = Uint8Array.from(given);
  const scaled = new Float32Array(bytes.length);
  const ranges = new Float32Array(2 * channels);
  return {
    scaled,
    store() {
      let allBytes = true;
      for (let index = 0; index < given.length; index++) {
        bytes[index] = given[index] ?? 0;
        if (bytes[index] !== given[index]) allBytes = false;
      }
      return allBytes;
    },
    gather() {
      for (let channel = 0; channel < channels; channel++) {
        for (let cell = 0; cell < cells; cell++)
          scaled[cell * channels + channel] = (bytes[channel * cells + cell] ?? 0) * (1 / 255);
      }
    },
    widenRanges() {
      for (let channel = 0; channel < channels; channel++) {
        let [least, greatest] = [ranges[2 * channel] ?? 0, ranges[2 * channel + 1] ?? 0];
        for (let index = channel * cells; index < (channel + 1) * cells; index++) {
          const value = bytes[index] ?? 0;
          if (value < least) least = value;
          if (value > greatest) greatest = value;
        }
        ranges[2 * channel] = least;
        ranges[2 * channel + 1] = greatest;
      }
    },
  };
}

/** Such a grid through convolutions with ReLU. The gradient includes the forward pass. */
export function convRow(side: number, convolutions: Convolution[]) {
  const grid = gridRow(side);
  const layers: ReturnType<typeof convLayer>[] = [];
  for (const convolution of convolutions) {
    const before = layers.at(-1);
    layers.push(convLayer(before?.outputs ?? grid.scaled, before?.outputSide ?? side, convolution));
  }
  const outputGradient = filled(layers.at(-1)?.outputs.length ?? 0);
  const forward = () => {
    grid.gather();
    for (const layer of layers) layer.forward();
  };
  const gradient = () => {
    forward();
    layers.reduceRight((given, layer, depth) => layer.backward(given, depth > 0), outputGradient);
  };
  return { forward, gradient };
}
