// A policy as an ONNX graph, from raw observations to the likeliest actions. docs/reference/export.md names its ports.

import { version } from "../core/installation.js";
import { sum } from "../core/statistics.js";
import { type ActionPart, actionPartsOf } from "../envs/codec.js";
import {
  type Box,
  choicesOf,
  type FlatSpace,
  type Grid,
  mapParts,
  partsOf,
  type Space,
  spaceToJson,
  stackOf,
  widthOf,
} from "../envs/spaces.js";
import type { Tensor } from "../io/safetensors.js";
import { ActionScaling } from "./action-scaling.js";
import { type GridInput, type Normalizer, stateSize } from "./model-spec.js";
import { OnnxGraph, type Port, toFloat32 } from "./onnx-graph.js";
import { OnnxLayers, type ScaledInputs } from "./onnx-layers.js";
import type { TrainedPolicy } from "./policy.js";

/** As in native/ops. */
const [varianceFloor, largestScale, normalizedLimit] = [1e-8, 1e38, 10];

const dataOf = ({ tensors }: TrainedPolicy, name: string) => (tensors.get(name) as Tensor).data;

function shapeOf({ channels, height, width, channelsLast }: Grid): number[] {
  return channelsLast ? [height, width, channels] : [channels, height, width];
}

/** A discrete value is one number for each row, and a grid keeps its shape; any other is a flat list. */
function portOf(name: string, space: FlatSpace): Port {
  if (space.kind === "grid") return { name, type: "float32", shape: ["batch", ...shapeOf(space)] };
  if (space.kind === "box") return { name, type: "float32", shape: ["batch", widthOf(space)] };
  return { name, type: "int64", shape: space.kind === "discrete" ? ["batch"] : ["batch", choicesOf(space).length] };
}

/** An input as the columns that the networks take. */
function columnsOf(graph: OnnxGraph, input: string, space: Exclude<FlatSpace, Grid>): string {
  if (space.kind === "box") return input;

  // One-hot: a column for each choice, which asks whether its dimension took that choice.
  const counts = choicesOf(space);
  const dimensions = counts.flatMap((count, dimension) => new Array<number>(count).fill(dimension));
  const choices = counts.flatMap((count) => Array.from({ length: count }, (_, choice) => choice));
  const columns =
    space.kind === "discrete"
      ? graph.apply("Unsqueeze", [input, graph.integers([1])])
      : graph.apply("Gather", [input, graph.integers(dimensions)], { axis: 1 });
  return graph.apply("Cast", [graph.apply("Equal", [columns, graph.integers(choices)])], { to: toFloat32 });
}

function shiftAndScale(graph: OnnxGraph, values: string, shape: number[], shifts: ArrayLike<number>, scales: number[]) {
  return graph.apply("Mul", [graph.apply("Sub", [values, graph.floats(shape, shifts)]), graph.floats(shape, scales)]);
}

function clip(graph: OnnxGraph, values: string): string {
  return graph.apply("Clip", [values, graph.floats([], [-normalizedLimit]), graph.floats([], [normalizedLimit])]);
}

function normalize(graph: OnnxGraph, features: string, { kind }: Normalizer, moments: Tensor["data"]): string {
  const width = (moments.length - 1) / 2;
  const [means, variances] = [moments.subarray(1, 1 + width), moments.subarray(1 + width)];
  const scales = Array.from(variances, (variance) => {
    if (kind === "unitFree") return variance > 0 ? Math.min(1 / Math.sqrt(variance), largestScale) : 0;
    return moments[0] ? 1 / Math.sqrt(variance + varianceFloor) : 1;
  });
  return clip(graph, shiftAndScale(graph, features, [width], means, scales));
}

/** `ranges` begins at this grid's first channel. */
function scaleGrid(graph: OnnxGraph, input: string, grid: GridInput, ranges: Tensor["data"] | undefined): string {
  const { channels, channelsLast, low, high } = grid;
  const bounds = (offset: number, fixed: number) =>
    Array.from({ length: channels }, (_, channel) => Math.fround(ranges?.[2 * channel + offset] ?? fixed));
  const lows = bounds(0, low);
  const scales = bounds(1, high).map((greatest, channel) => {
    const range = greatest - (lows[channel] as number);
    return range > 0 ? Math.min(1 / range, largestScale) : 0;
  });
  const channelsFirst = channelsLast ? graph.apply("Transpose", [input], { perm: [0, 3, 1, 2] }) : input;
  const scaled = shiftAndScale(graph, channelsFirst, [channels, 1, 1], lows, scales);
  return ranges ? clip(graph, scaled) : scaled;
}

/** Declares an input for each part of the observation, and scales them. */
function observe(graph: OnnxGraph, policy: TrainedPolicy): ScaledInputs {
  const { model } = policy;
  const [grids, columns]: [string[], string[]] = [[], []];
  let ranges = model.ranges === undefined ? undefined : dataOf(policy, model.ranges);
  for (const { path, space } of partsOf(policy.observationSpace)) {
    const input = graph.input(portOf(`observation${path}`, space));
    if (space.kind === "grid") {
      const grid = model.grids?.[grids.length] as GridInput;
      grids.push(scaleGrid(graph, input, grid, ranges));
      ranges = ranges?.subarray(2 * grid.channels);
    } else columns.push(columnsOf(graph, input, space));
  }
  if (columns.length === 0) return { grids, features: undefined };
  const [features, { normalizer }] = [graph.join(columns), model];
  return {
    grids,
    features: normalizer ? normalize(graph, features, normalizer, dataOf(policy, normalizer.moments)) : features,
  };
}

function toEnvUnits(graph: OnnxGraph, means: string, { centers, scales }: ActionScaling): string {
  const scaled = graph.apply("Mul", [means, graph.floats([scales.length], scales)]);
  return graph.apply("Add", [scaled, graph.floats([centers.length], centers)]);
}

function withinBounds(graph: OnnxGraph, means: string, { low, high }: Box): string {
  // Clip takes only one pair of bounds for all columns.
  const raised = graph.apply("Max", [means, graph.floats([low.length], low)]);
  return graph.apply("Min", [raised, graph.floats([high.length], high)]);
}

function likeliest(graph: OnnxGraph, logits: string, space: Space): string {
  if (space.kind === "discrete") return graph.apply("ArgMax", [logits], { axis: 1, keepdims: 0 });
  const dimensions = graph.split(logits, choicesOf(space));
  return graph.join(dimensions.map((part) => graph.apply("ArgMax", [part], { axis: 1, keepdims: 1 })));
}

const scalingOf = ({ model: { head } }: TrainedPolicy, space: Space) =>
  head.kind === "categorical" ? undefined : ActionScaling.of(space, head);

/** Declares the outputs of one part of the action, from its logits or means. */
function act(graph: OnnxGraph, policy: TrainedPolicy, outputs: string, { path, space }: ActionPart, masked: boolean) {
  const action = portOf(`action${path}`, space);
  if (space.kind === "box") {
    const scaling = scalingOf(policy, space);
    const means = scaling ? toEnvUnits(graph, outputs, scaling) : outputs;
    graph.output(action, withinBounds(graph, means, space));
    graph.output(portOf(`mean${path}`, space), means);
    return;
  }
  const shape: Port["shape"] = ["batch", widthOf(space)];
  const mask = masked && graph.input({ name: `action_mask${path}`, type: "bool", shape });
  const logits = mask ? graph.apply("Where", [mask, outputs, graph.floats([], [Number.NEGATIVE_INFINITY])]) : outputs;
  graph.output(action, likeliest(graph, logits, space));
  graph.output({ name: `logits${path}`, type: "float32", shape }, logits);
}

/** A list for a box, and by key for a dict. JSON leaves out the parts that are choices. */
function deviationsOf(policy: TrainedPolicy, logStd: Tensor["data"]): unknown {
  let next = 0;
  const of = (space: Space): unknown => {
    if (sum(choicesOf(space)) === widthOf(space)) return undefined;
    if (space.kind === "dict") return mapParts(space, of);
    const scales = scalingOf(policy, space)?.scales;
    return Array.from({ length: widthOf(space) }, (_, i) => Math.exp(logStd[next++] as number) * (scales?.[i] ?? 1));
  };
  return of(policy.actionSpace);
}

function metadataOf(policy: TrainedPolicy): Record<string, string> {
  const { head } = policy.model;
  const stack = stackOf(policy.observationSpace);
  return {
    ...(policy.env && { env: policy.env }),
    steps: String(policy.steps),
    observation_space: JSON.stringify(spaceToJson(policy.observationSpace)),
    action_space: JSON.stringify(spaceToJson(policy.actionSpace)),
    ...("logStd" in head && { action_std: JSON.stringify(deviationsOf(policy, dataOf(policy, head.logStd))) }),
    ...(stack && { frame_stack: String(stack.frames) }),
  };
}

export function toOnnx(policy: TrainedPolicy, masked: boolean): { bytes: Uint8Array; inputs: Port[]; outputs: Port[] } {
  const { model } = policy;
  const graph = new OnnxGraph();
  const state: Port = { name: "state", type: "float32", shape: ["batch", stateSize(model)] };
  const layers = new OnnxLayers(graph, policy.tensors, observe(graph, policy), state.name);
  const shared = layers.apply(model.shared ?? []);

  const outputs = layers.apply(model.actor, shared);
  const parts = actionPartsOf(policy.actionSpace);
  for (const part of parts) {
    const own = parts.length === 1 ? outputs : graph.slice(outputs, part.output, part.output + widthOf(part.space));
    act(graph, policy, own, part, masked);
  }
  const values = graph.apply("Squeeze", [layers.apply(model.critic, shared), graph.integers([1])]);
  graph.output({ name: "value", type: "float32", shape: ["batch"] }, values);
  if (layers.nextState.length > 0) {
    graph.input(state);
    graph.output({ ...state, name: "next_state" }, graph.join(layers.nextState));
  }

  return { bytes: graph.encode(version(), metadataOf(policy)), inputs: graph.inputs, outputs: graph.outputs };
}
