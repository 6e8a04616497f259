// Every default that depends on the kind of network. Files store the values that came of these, so they may change.
import type { Activation, GridInput } from "./model-spec.js";

/** A convolution, as the option `conv` lists them. */
export interface ConvOptions {
  /** The number of filters. */
  channels: number;
  /** The side of each square filter. */
  kernel: number;
  /** How far a filter moves at a time. Default 1. */
  stride?: number;
  /** Zeros added on every side; "same" adds as many as keep the size at stride 1. Default 0, or "same" if `residual`. */
  padding?: number | "same";
  /**
   * Makes it a residual block: two convolutions, whose result is added to their input. If it comes first, or changes the
   * channels or the size, an ordinary convolution does that before the block. Default false.
   */
  residual?: boolean;
}

type Size = Pick<GridInput, "height" | "width">;

/** The least side that the three convolutions for images fit. */
const imageSide = 36;

const isImage = ({ height, width }: Size) => Math.min(height, width) >= imageSide;

/** The dense layer after the convolutions has weights for each cell that they leave. */
const mostCells = 144;

export function defaultConv(grid: Size): ConvOptions[] {
  let { height, width } = grid;
  const layers: ConvOptions[] = [];
  const add = (channels: number, kernel: number, stride: number, padding: number) => {
    layers.push({ channels, kernel, stride, padding });
    const after = (side: number) => Math.floor((side + 2 * padding - kernel) / stride) + 1;
    [height, width] = [after(height), after(width)];
  };
  if (height * width < 9) return layers;
  if (isImage(grid)) {
    // At 84 x 84, these are the layers of the "Nature CNN".
    const stride = Math.min(height, width) >= 256 ? 8 : 4;
    add(32, 2 * stride, stride, 0);
    add(64, 4, 2, 0);
    while ((height - 2) * (width - 2) > mostCells && Math.min(height, width) >= 5) add(64, 3, 2, 1);
    if (layers.length === 2) add(64, 3, 1, 0);
  } else {
    // Two padded layers learn a board in far fewer steps than one without padding.
    add(16, 3, 1, 1);
    if (height * width <= mostCells) add(height * width < 64 ? 32 : 16, 3, 1, 1);
  }
  while (height * width > mostCells) add(32, 3, 2, 1);
  return layers;
}

export const cellDefaults = { size: 64, sequenceLength: 64 };

interface Defaults {
  network: { hidden: number[]; activation: Activation; layerNorm: boolean };
  /** Over the trainer's own defaults, which are an MLP's. */
  ppo: { rolloutSteps?: number; minibatchSize?: number; epochs?: number; learningRate?: number; gaeLambda?: number };
}

export function defaultsFor(grids: readonly Size[], isRecurrent: boolean, numEnvs = 1): Defaults {
  const network = (hidden: number[], activation: Activation) => ({ hidden, activation, layerNorm: false });
  const batches = (samples: number) => ({
    rolloutSteps: Math.max(128, Math.floor(samples / numEnvs)),
    minibatchSize: 256,
  });
  if (grids.some(isImage)) return { network: network([512], "relu"), ppo: { ...batches(2048), epochs: 4 } };
  if (grids.length > 0) {
    // Convolutions are the main cost, so there are few passes, with large steps. A board shows the critic nearly all
    // that matters, so advantages can lean on it.
    const ppo = { ...batches(4096), epochs: 2, learningRate: 2e-3, gaeLambda: 0.8 };
    return { network: network([128], "relu"), ppo };
  }
  if (isRecurrent) return { network: network([64], "relu"), ppo: batches(2048) };
  return { network: network([128, 64], "tanh"), ppo: {} };
}
