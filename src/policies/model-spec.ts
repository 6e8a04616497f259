// The model spec: a policy's networks as plain JSON, which checkpoints store and every reader of weights follows.
// A new kind of layer needs a member of `Layer`, and a case in `tensorsOf` here, in onnx-layers.ts and in infer/layers.ts.
// This file is bundled into whorl/infer, so it imports nothing.

/** The addon knows them by these names, in native/bindings/specs.h. */
export const activationNames = ["tanh", "relu"] as const;

export type Activation = (typeof activationNames)[number];

/** Standardises a layer's sums, or those of each cell of a grid, and then multiplies by `weight` and adds `bias`. */
export interface LayerNorm {
  /** The name of a tensor with a number for each output or channel, like the next. */
  weight: string;
  bias: string;
}

/** Added to the variance in a layer normalisation. */
export const normEpsilon = 1e-5;

/** `activation(norm(weight x input + bias))`. */
export interface DenseLayer {
  kind: "dense";
  inputs: number;
  outputs: number;
  activation: Activation | "none";
  /** The name of a tensor of `[outputs, inputs]`. */
  weight: string;
  /** The name of a tensor of `[outputs]`. */
  bias: string;
  norm?: LayerNorm;
}

/**
 * PyTorch's GRU or LSTM, with its gates in its order. The state is `outputs` numbers, and as many more for an LSTM's
 * cell. A model's state is that of each such layer in turn: the shared one, the actor's, the critic's.
 */
export interface RecurrentLayer {
  kind: "gru" | "lstm";
  inputs: number;
  outputs: number;
  /** The names of tensors of `[gates x outputs, inputs]` and `[gates x outputs]`. */
  weight: string;
  bias: string;
  /** Of `[gates x outputs, outputs]` and `[gates x outputs]`. */
  stateWeight: string;
  stateBias: string;
}

/** `activation(norm(convolution + bias))`, on a grid with `padding` zeros on every side. */
export interface ConvLayer {
  kind: "conv";
  inputChannels: number;
  channels: number;
  kernel: number;
  stride: number;
  padding: number;
  activation: Activation | "none";
  /** The name of a tensor of `[channels, inputChannels, kernel, kernel]`. */
  weight: string;
  /** The name of a tensor of `[channels]`. */
  bias: string;
  norm?: LayerNorm;
}

/** `activation(input + layers(input))`. */
interface ResidualBlock {
  kind: "residual";
  layers: ConvLayer[];
  activation: Activation;
}

export type GridLayer = ConvLayer | ResidualBlock;

/**
 * Begins a network whose observations have grids. Each grid goes through its own stack of layers. The outputs are each
 * stack's, as `[height, width, channels]`, and then the observation's other numbers.
 */
export interface GridEncoder {
  kind: "grids";
  inputs: number;
  outputs: number;
  stacks: GridLayer[][];
}

export type Layer = DenseLayer | RecurrentLayer | GridEncoder;

/** A grid among an observation's numbers. The networks see `(value - low) / (high - low)`. */
export interface GridInput {
  /** The index of its first number. */
  start: number;
  channels: number;
  height: number;
  width: number;
  channelsLast: boolean;
  low: number;
  high: number;
}

/**
 * Standardises the numbers that lie in no grid: "standard" as Stable-Baselines3 does, and "unitFree" alike at any scale
 * and offset.
 */
export interface Normalizer {
  kind: "standard" | "unitFree";
  /** The name of the tensor that holds the count, the means and the variances. */
  moments: string;
}

/** The actor's outputs are logits: for each dimension of the action, as many as it has choices. */
interface CategoricalHead {
  kind: "categorical";
  choices: readonly number[];
}

/** The actor's outputs are the means of normal distributions. */
export interface GaussianHead {
  kind: "gaussian";
  size: number;
  /** The name of the tensor that holds the logs of their standard deviations. */
  logStd: string;
  /** Whether -1 to 1 stands for each action's range. */
  normalizeActions: boolean;
}

/** The actor's outputs are the logits of all the choices, and then the means of all the continuous numbers. */
interface MixedHead extends Omit<CategoricalHead, "kind">, Omit<GaussianHead, "kind"> {
  kind: "mixed";
}

export type ActionHead = CategoricalHead | GaussianHead | MixedHead;

/**
 * An observation is scaled and passes through the shared layers, and then through the actor to the head, or through
 * the critic.
 */
export interface ModelSpec {
  /** The numbers in an observation, with choices one-hot. */
  inputs: number;
  normalizer: Normalizer | null;
  grids?: GridInput[];
  /**
   * The name of a tensor of `[channels of all the grids, 2]`, with the least and the greatest value that each has had.
   * They replace `low` and `high`, and results are clipped at 10 from 0. A channel with no such range counts as 0.
   */
  ranges?: string;
  shared?: Layer[];
  actor: Layer[];
  head: ActionHead;
  critic: Layer[];
}

export interface MlpSettings {
  hidden: readonly number[];
  activation: Activation;
  normalizeObservations?: boolean | "auto";
  normalizeActions?: boolean;
}

/** Dense layers whose tensors are named after `network`. The last has no activation. */
export function mlp(
  network: string,
  inputs: number,
  outputs: number,
  { hidden, activation }: MlpSettings,
): DenseLayer[] {
  return [...hidden, outputs].map((width, index) => ({
    kind: "dense",
    inputs: hidden[index - 1] ?? inputs,
    outputs: width,
    activation: index < hidden.length ? activation : "none",
    weight: `${network}.${index}.weight`,
    bias: `${network}.${index}.bias`,
  }));
}

/**
 * Two MLPs, for actions that are continuous if there are no `choices`.
 * A file that stores no spec means this one, by its settings, so the result must never change.
 */
export function mlpSpec(inputs: number, outputs: number, choices: readonly number[], settings: MlpSettings): ModelSpec {
  const { normalizeObservations, normalizeActions = false } = settings;
  return {
    inputs,
    normalizer: normalizeObservations
      ? { kind: normalizeObservations === "auto" ? "unitFree" : "standard", moments: "moments.observations" }
      : null,
    actor: mlp("actor", inputs, outputs, settings),
    head:
      choices.length > 0
        ? { kind: "categorical", choices }
        : { kind: "gaussian", size: outputs, logStd: "actor.log_std", normalizeActions },
    critic: mlp("critic", inputs, 1, settings),
  };
}

/** A tensor, and its place among all of a model's parameters, which the addon keeps in one array. */
export interface Parameter {
  network: "shared" | "actor" | "critic";
  name: string;
  shape: number[];
  start: number;
  end: number;
}

type NamedShape = [name: string, shape: number[]];

function affineTensors(
  { weight, bias, norm }: DenseLayer | ConvLayer,
  outputs: number,
  inputs: number[],
): NamedShape[] {
  const vectors = norm ? [bias, norm.weight, norm.bias] : [bias];
  return [[weight, [outputs, ...inputs]], ...vectors.map((name): NamedShape => [name, [outputs]])];
}

function tensorsOf(part: Layer | GridLayer | ActionHead): NamedShape[] {
  switch (part.kind) {
    case "dense":
      return affineTensors(part, part.outputs, [part.inputs]);
    case "conv":
      return affineTensors(part, part.channels, [part.inputChannels, part.kernel, part.kernel]);
    case "residual":
      return part.layers.flatMap(tensorsOf);
    case "grids":
      return part.stacks.flat().flatMap(tensorsOf);
    case "gru":
    case "lstm": {
      const rows = (part.kind === "gru" ? 3 : 4) * part.outputs;
      return [
        [part.weight, [rows, part.inputs]],
        [part.bias, [rows]],
        [part.stateWeight, [rows, part.outputs]],
        [part.stateBias, [rows]],
      ];
    }
    case "gaussian":
    case "mixed":
      return [[part.logStd, [part.size]]];
    case "categorical":
      return [];
  }
}

/** In the addon's order. */
export function parametersOf({ shared = [], actor, head, critic }: ModelSpec): Parameter[] {
  let end = 0;
  const place = (network: Parameter["network"], parts: (Layer | ActionHead)[]) =>
    parts.flatMap(tensorsOf).map(([name, shape]) => {
      const start = end;
      end += shape.reduce((size, length) => size * length);
      return { network, name, shape, start, end };
    });
  return [...place("shared", shared), ...place("actor", [...actor, head]), ...place("critic", critic)];
}

export function parameterCount(spec: ModelSpec): number {
  return parametersOf(spec).at(-1)?.end ?? 0;
}

/** A grid's height or width after a layer. */
export function sideAfter(side: number, layer: GridLayer): number {
  return layer.kind === "conv" ? Math.floor((side + 2 * layer.padding - layer.kernel) / layer.stride) + 1 : side;
}

/** The numbers that a model carries from one step of an episode to the next. They start at zero. */
export function stateSize({ shared = [], actor, critic }: ModelSpec): number {
  const sizeOf = ({ kind, outputs }: Layer) => (kind === "lstm" ? 2 * outputs : kind === "gru" ? outputs : 0);
  return [...shared, ...actor, ...critic].reduce((size, layer) => size + sizeOf(layer), 0);
}
