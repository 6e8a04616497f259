// The options that shape a policy's networks, and their checks.
import { isDeepStrictEqual } from "node:util";
import { limits } from "../core/addon/limits.js";
import {
  boolean,
  type Check,
  type Checks,
  checkOptions,
  integer,
  isObject,
  listOf,
  nullable,
  oneOf,
  optional,
  withDefault,
} from "../core/checks.js";
import { refuse } from "../core/errors.js";
import { activationNames, type GridInput } from "./model-spec.js";
import { type ConvOptions, cellDefaults, defaultConv, defaultsFor } from "./network-defaults.js";

/** A cell that carries a state from each step of an episode to the next. */
export interface RecurrentOptions {
  /** A GRU has three quarters of an LSTM's weights. */
  cell: "gru" | "lstm";
  /** The numbers that it gives the next layer. Default 64. */
  size?: number;
  /** The steps that a gradient flows back through, and never more than `rolloutSteps`. Default 64. */
  sequenceLength?: number;
}

/** The shape of the actor and the critic. */
export interface NetworkOptions {
  /** The width of each hidden layer. Default [128, 64], but [64] after a cell, [128] after a board, [512] after an image. */
  hidden?: readonly number[];
  /** The critic's hidden layers. Default null: the same as `hidden`. */
  criticHidden?: readonly number[] | null;
  /** Of the hidden layers and convolutions. Default "tanh", but "relu" with a grid or a cell. */
  activation?: "tanh" | "relu";
  /** The convolutions for every grid in the observation; `[]` only flattens. Default null: chosen from each one's size. */
  conv?: readonly ConvOptions[] | null;
  /** Normalises each hidden layer and convolution before its activation. Default false. */
  layerNorm?: boolean;
  /** Lets the networks remember earlier steps of the episode. Default null: they see only the present one. */
  recurrent?: RecurrentOptions["cell"] | RecurrentOptions | null;
  /** Lets the actor and the critic share the convolutions and the cell. Default: true with a grid, or else false. */
  shareEncoder?: boolean;
  /** Decides the initial weights and every random draw. Default 0. */
  seed?: number;
}

export interface Convolution extends Required<ConvOptions> {
  /** Zeros added on every side. */
  padding: number;
}

/** With the defaults filled in. */
export interface NetworkSettings extends Required<Omit<NetworkOptions, "seed">> {
  /** The convolutions for every grid. Null if there is no grid, or each has a default of its own. */
  conv: Convolution[] | null;
  /** The cell, or null if the networks see only the present step. */
  recurrent: Required<RecurrentOptions> | null;
}

const checkConvolution: Check<Convolution> = (value, name) => {
  const { padding: given, ...layer } = checkOptions(
    value,
    {
      channels: integer(1, limits.convChannels),
      kernel: integer(1, limits.convKernel),
      stride: withDefault(1, integer(1, limits.convKernel)),
      padding: (padding) => padding,
      residual: withDefault(false, boolean),
    },
    name,
  );
  const { kernel, residual } = layer;
  if (kernel % 2 === 0 && (residual || given === "same"))
    throw refuse(`${name}.kernel`, residual ? "odd in a residual block" : 'odd, since padding is "same"', kernel);
  if (given === "same" || given === undefined) return { ...layer, padding: given || residual ? (kernel - 1) / 2 : 0 };
  if (typeof given === "number" && Number.isInteger(given) && given >= 0 && given < kernel)
    return { ...layer, padding: given };
  throw refuse(`${name}.padding`, `"same", or an integer from 0 to ${kernel - 1}`, given);
};

export const checkConv = listOf(checkConvolution, limits.convLayers);
const checkCell = oneOf(["gru", "lstm"]);
const checkWidths = listOf(integer(1, limits.layerWidth), limits.hiddenLayers);

const checkRecurrent: Check<RecurrentOptions> = (value, name) => {
  if (typeof value === "string") return { cell: checkCell(value, name) };
  if (!isObject(value)) throw refuse(name, '"gru", "lstm", { cell, size, sequenceLength } or null', value);
  const [size, sequenceLength] = [integer(1, limits.layerWidth), integer(1, limits.rolloutSamples)].map(optional);
  return checkOptions(value, { cell: checkCell, size, sequenceLength } as Checks<RecurrentOptions>, name);
};

/** They leave undefined what depends on the observations, for `networkSettings` to fill in. */
export const networkChecks = {
  hidden: optional(checkWidths),
  criticHidden: withDefault(null, nullable(checkWidths)),
  activation: optional(oneOf(activationNames)),
  conv: withDefault(null, nullable(checkConv)),
  layerNorm: optional(boolean),
  recurrent: withDefault(null, nullable(checkRecurrent)),
  shareEncoder: optional(boolean),
  seed: withDefault(0, integer(0)),
} satisfies Checks<NetworkOptions>;

/** Checks the options and fills in the defaults for these grids. Settings come out as they went in. */
export function networkSettings(grids: readonly GridInput[], options: NetworkOptions): NetworkSettings {
  const recurrent = networkChecks.recurrent(options.recurrent, "recurrent");
  const defaults = defaultsFor(grids, recurrent !== null).network;
  const { hidden = defaults.hidden, activation = defaults.activation, layerNorm = defaults.layerNorm } = options;
  const { criticHidden = null, shareEncoder = grids.length > 0 } = options;
  const conv = networkChecks.conv(options.conv, "conv");
  const [first = null, ...others] = grids.map((grid) => checkConv(defaultConv(grid), "conv"));
  return {
    hidden,
    criticHidden,
    activation,
    conv: conv ?? (others.every((other) => isDeepStrictEqual(other, first)) ? first : null),
    layerNorm,
    recurrent: recurrent && {
      cell: recurrent.cell,
      size: recurrent.size ?? cellDefaults.size,
      sequenceLength: recurrent.sequenceLength ?? cellDefaults.sequenceLength,
    },
    shareEncoder,
  };
}
