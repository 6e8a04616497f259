// From spaces and options to the model spec.
import { isDeepStrictEqual } from "node:util";
import { limits } from "../core/addon/limits.js";
import { integer } from "../core/checks.js";
import { refuse, unlessFailing, WhorlError } from "../core/errors.js";
import { sum } from "../core/statistics.js";
import { choicesOf, gridsOf, type Space, type Spaces, widthOf } from "../envs/spaces.js";
import {
  type ActionHead,
  type Activation,
  type ConvLayer,
  type DenseLayer,
  type GridEncoder,
  type GridInput,
  type GridLayer,
  type Layer,
  type MlpSettings,
  type ModelSpec,
  type RecurrentLayer,
  sideAfter,
} from "./model-spec.js";
import { type ConvOptions, defaultConv } from "./network-defaults.js";
import { type Convolution, checkConv, type NetworkOptions, type NetworkSettings, networkSettings } from "./networks.js";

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
