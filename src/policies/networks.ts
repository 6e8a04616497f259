// From a user's options to the model spec, and from the model spec to the addon.
import { isDeepStrictEqual } from "node:util";
import { addon } from "../core/addon/addon.js";
import { chooseDevice, type Device, type DeviceChoice } from "../core/addon/device.js";
import { limits } from "../core/addon/limits.js";
import type { NativeModel, StateArray, Weights } from "../core/addon/types.js";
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
import { refuse, unlessFailing, WhorlError } from "../core/errors.js";
import { sum } from "../core/statistics.js";
import { choicesOf, gridsOf, type Space, type Spaces, widthOf } from "../envs/spaces.js";
import type { Tensor } from "../io/safetensors.js";
import {
  type ActionHead,
  type Activation,
  activationNames,
  type ConvLayer,
  type DenseLayer,
  type GridEncoder,
  type GridInput,
  type GridLayer,
  type Layer,
  type MlpSettings,
  type ModelSpec,
  parametersOf,
  type RecurrentLayer,
  sideAfter,
} from "./model-spec.js";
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
  /** Of the hidden layers and convolutions. Default "tanh", but "relu" with a grid. */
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

type Convolution = Required<ConvOptions> & { padding: number };

/** With the defaults filled in. `conv` stays null only if there is no grid, or each has a default of its own. */
export interface NetworkSettings extends Required<Omit<NetworkOptions, "seed">> {
  conv: Convolution[] | null;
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

const checkConv = listOf(checkConvolution, limits.convLayers);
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

/** What dense layers and convolutions have alike. */
function affine(name: string, activation: Activation | "none", layerNorm: boolean) {
  const norm = layerNorm && { norm: { weight: `${name}.norm.weight`, bias: `${name}.norm.bias` } };
  return { activation, weight: `${name}.weight`, bias: `${name}.bias`, ...norm };
}

/** The layers of one grid, and how many numbers come out of them. */
function gridStack(name: string, grid: GridInput, conv: Convolution[], { activation, layerNorm }: NetworkSettings) {
  let { channels: inputChannels, height, width } = grid;
  const layers: GridLayer[] = [];
  for (const [index, { residual, ...shape }] of conv.entries()) {
    const { channels, kernel, stride, padding } = shape;
    const largest = Math.min(height, width) + 2 * padding;
    if (kernel > largest) {
      const size = `${height} x ${width}${index > 0 ? ` by then (from ${grid.height} x ${grid.width})` : ""}`;
      const expected = `at most ${largest}, since the grid is ${size} and padding is ${padding}`;
      throw refuse(`conv[${index}].kernel`, expected, kernel);
    }
    const kept = { inputChannels: channels, channels, kernel, stride: 1, padding: (kernel - 1) / 2 };
    if (!residual || index === 0 || channels !== inputChannels || stride !== 1 || padding !== kept.padding) {
      const tensors = affine(`${name}.${layers.length}`, activation, layerNorm);
      const layer: ConvLayer = { kind: "conv", inputChannels, ...shape, ...tensors };
      layers.push(layer);
      [inputChannels, height, width] = [channels, sideAfter(height, layer), sideAfter(width, layer)];
    }
    if (!residual) continue;
    const pair = [activation, "none" as const].map(
      (own, at): ConvLayer => ({ kind: "conv", ...kept, ...affine(`${name}.${layers.length}.${at}`, own, layerNorm) }),
    );
    layers.push({ kind: "residual", layers: pair, activation });
  }
  return { layers, outputs: inputChannels * height * width };
}

/** The numbers of an observation that lie in no grid. */
export function featureCount({ inputs, grids = [] }: Pick<ModelSpec, "inputs" | "grids">): number {
  return inputs - sum(grids.map(({ channels, height, width }) => channels * height * width));
}

/** A layer that has yet to learn its place. */
type Plan = (name: string, inputs: number) => Layer;

function build(network: string, inputs: number, plans: Plan[]): Layer[] {
  const layers: Layer[] = [];
  for (const plan of plans) layers.push(plan(`${network}.${layers.length}`, layers.at(-1)?.outputs ?? inputs));
  return layers;
}

function headOf(actionSpace: Space, normalizeActions: boolean): ActionHead {
  const choices = choicesOf(actionSpace);
  const continuous = { size: widthOf(actionSpace) - sum(choices), logStd: "actor.log_std", normalizeActions };
  if (continuous.size === 0) return { kind: "categorical", choices };
  return choices.length === 0 ? { kind: "gaussian", ...continuous } : { kind: "mixed", choices, ...continuous };
}

type SpecOptions = NetworkOptions & Pick<MlpSettings, "normalizeObservations" | "normalizeActions">;

/** `conv` has a list for each grid. */
function specOf(spaces: Spaces, options: SpecOptions, grids: GridInput[], conv: Convolution[][]): ModelSpec {
  const settings = networkSettings(grids, options);
  const { hidden, activation, layerNorm, recurrent, shareEncoder } = settings;
  const criticHidden = settings.criticHidden ?? hidden;
  const { normalizeObservations, normalizeActions = false } = options;
  const [inputs, outputs] = [widthOf(spaces.observationSpace), widthOf(spaces.actionSpace)];
  integer(1, limits.policyOutputs)(outputs, "The number of choices or dimensions in actionSpace");
  const hasGrid = grids.length > 0;
  if (!hasGrid && settings.conv?.length)
    throw refuse("conv", "left out, since observationSpace has no grid()", options.conv);
  if (!hasGrid && !recurrent && shareEncoder)
    throw refuse("shareEncoder", "false, since there is neither a grid nor a recurrent cell to share", true);
  const features = featureCount({ inputs, grids });

  const encoder: Plan = (name): GridEncoder => {
    const stacks = grids.map((grid, at) => gridStack(`${name}.${at}`, grid, conv[at] ?? [], settings));
    const outputs = features + sum(stacks.map((stack) => stack.outputs));
    if (outputs > limits.spaceSize) {
      const message = `conv leaves ${outputs} numbers for the next layer, and the most is ${limits.spaceSize}. Raise a stride, or lower the channels`;
      throw new WhorlError("INVALID_ARGUMENT", message);
    }
    return { kind: "grids", inputs, outputs, stacks: stacks.map(({ layers }) => layers) };
  };
  const dense =
    (outputs: number, isHidden: boolean): Plan =>
    (name, inputs): DenseLayer => ({
      kind: "dense",
      inputs,
      outputs,
      ...affine(name, isHidden ? activation : "none", isHidden && layerNorm),
    });
  const cells = (recurrent ? [recurrent] : []).map(
    ({ cell, size }): Plan =>
      (name, inputs): RecurrentLayer => ({
        kind: cell,
        inputs,
        outputs: size,
        weight: `${name}.weight`,
        bias: `${name}.bias`,
        stateWeight: `${name}.state_weight`,
        stateBias: `${name}.state_bias`,
      }),
  );
  // A grid's many numbers pass through a dense layer first, which costs far less than the cell's gates would.
  const leading = hasGrid ? 1 : 0;
  const plansOf = (widths: readonly number[], outputs: number) => {
    const layers = widths.map((width) => dense(width, true));
    const start = hasGrid ? [encoder, ...layers.slice(0, leading)] : [];
    return [...start, ...cells, ...layers.slice(leading), dense(outputs, false)];
  };
  const [actor, critic] = [plansOf(hidden, outputs), plansOf(criticHidden, 1)];
  const encoderLayers = hasGrid && hidden[0] !== criticHidden[0] ? 1 : actor.length - hidden.slice(leading).length - 1;
  const shared = build("shared", inputs, shareEncoder ? actor.slice(0, encoderLayers) : []);
  const width = shared.at(-1)?.outputs ?? inputs;
  const kind = normalizeObservations === "auto" ? "unitFree" : "standard";
  return {
    inputs,
    normalizer: normalizeObservations && features > 0 ? { kind, moments: "moments.observations" } : null,
    ...(hasGrid && { grids }),
    ...(hasGrid && normalizeObservations === "auto" && { ranges: "ranges.observations" }),
    ...(shared.length > 0 && { shared }),
    actor: build("actor", width, actor.slice(shared.length)),
    head: headOf(spaces.actionSpace, normalizeActions),
    critic: build("critic", width, critic.slice(shared.length)),
  };
}

export function modelSpec(spaces: Spaces, options: SpecOptions): ModelSpec {
  const grids = gridsOf(spaces.observationSpace);
  const conv = grids.map((grid) => checkConv(options.conv ?? defaultConv(grid), "conv"));
  return specOf(spaces, options, grids, conv);
}

/** The entry of `conv` that makes this layer. */
function optionsOf(layer: GridLayer): ConvOptions {
  const { channels, kernel, stride, padding } = layer.kind === "conv" ? layer : (layer.layers[0] as ConvLayer);
  return { channels, kernel, stride, padding, residual: layer.kind === "residual" };
}

/**
 * A file's spec, once seen to be one that its spaces and settings describe. Only the spec says what bounds the grids had
 * when the run began, and which convolutions were then their defaults.
 */
export function checkStoredSpec(stored: unknown, spaces: Spaces, settings: SpecOptions): ModelSpec {
  if (stored === undefined) return modelSpec(spaces, settings);
  const rebuilt = unlessFailing(() => {
    const { grids: storedGrids = [], shared = [], actor } = stored as ModelSpec;
    const grids = gridsOf(spaces.observationSpace).map((grid, at) => {
      const { low, high } = storedGrids[at] as GridInput;
      return Number.isFinite(low) && Number.isFinite(high) && low < high ? { ...grid, low, high } : grid;
    });
    const { stacks } = (shared[0] ?? actor[0]) as GridEncoder;
    const conv = grids.map((_, at) => checkConv(settings.conv ?? stacks[at]?.map(optionsOf), "conv"));
    return specOf(spaces, settings, grids, conv);
  });
  if (rebuilt && isDeepStrictEqual(stored, rebuilt)) return rebuilt;
  throw new Error("its model is not the one that its spaces and settings describe");
}

/** What the CUDA kernels lack for this model, if anything. */
export function missingOnGpu({ grids, shared = [], actor, head, critic }: ModelSpec): string | undefined {
  const layers = [...shared, ...actor, ...critic];
  if (grids) return "grid observations";
  if (layers.some(({ kind }) => kind !== "dense")) return "recurrent cells";
  if (layers.some((layer) => "norm" in layer)) return "layerNorm";
  return head.kind === "mixed" ? "mixed actions" : undefined;
}

/** As `chooseDevice`, for a model that perhaps only the CPU can run. */
export function chooseDeviceFor(spec: ModelSpec, request: Device, againstGpu: string | undefined): DeviceChoice {
  const missing = missingOnGpu(spec);
  if (missing === undefined) return chooseDevice(request, againstGpu);
  const reason = `the GPU has no kernels for ${missing}`;
  if (request === "cuda") throw refuse("device", `"cpu" or "auto", since ${reason}`, request);
  return chooseDevice(request, reason);
}

export function createModel(spec: ModelSpec, { parameters, moments, ranges }: Weights, threads: number): NativeModel {
  const model = new (addon().Model)(spec, threads);
  model.write(parameters, moments, ranges);
  return model;
}

/** Cuts an array with a number for each parameter into tensors, which are views of it. */
export function namedTensors(spec: ModelSpec, values: StateArray): Map<string, Tensor> {
  return new Map(
    parametersOf(spec).map(({ name, shape, start, end }) => [name, { shape, data: values.subarray(start, end) }]),
  );
}
