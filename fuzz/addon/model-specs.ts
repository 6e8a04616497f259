// Valid model specs, most of them odder than any that the options can describe.
import {
  type ActionHead,
  activationNames,
  type ConvLayer,
  type GridInput,
  type GridLayer,
  type Layer,
  type ModelSpec,
  sideAfter,
} from "../../src/policies/model-spec.js";
import type { Random } from "../random.js";
import { drawing, sum } from "./script.js";

const builtins = [
  { env: "CartPole-v1", features: 4, choices: [2] },
  { env: "Acrobot-v1", features: 6, choices: [3] },
  { env: "MountainCar-v0", features: 2, choices: [3] },
  { env: "MountainCarContinuous-v0", features: 2, choices: [] },
  { env: "Pendulum-v1", features: 3, choices: [] },
];

/** The addon reads none of them. */
const names = { weight: "w", bias: "b" };

const cellsOf = ({ channels, height, width }: GridInput) => channels * height * width;
const several = <T>(count: number, draw: (index: number) => T) => Array.from({ length: count }, (_, at) => draw(at));

function drawFinish(random: Random) {
  return { activation: random.pick([...activationNames, "none"] as const), ...(random.chance(0.3) && { norm: names }) };
}

function drawStack(random: Random, grid: GridInput) {
  const shape = { ...grid };
  const conv = (channels: number, kernel: number, stride: number, padding: number): ConvLayer => {
    const sizes = { inputChannels: shape.channels, channels, kernel, stride, padding };
    const layer = { kind: "conv", ...sizes, ...names, ...drawFinish(random) } as const;
    Object.assign(shape, { channels, height: sideAfter(shape.height, layer), width: sideAfter(shape.width, layer) });
    return layer;
  };
  const channels = () => random.pick([1, 2, 3, 4, 16, 17]);
  const layers = several(random.between(0, 2), (): GridLayer => {
    if (random.chance(0.6)) {
      const padding = random.between(0, 1);
      const kernel = random.between(1, Math.min(shape.height, shape.width) + 2 * padding);
      return conv(channels(), kernel, random.between(1, 3), padding);
    }
    const [kept, count] = [shape.channels, random.between(1, 3)];
    const inner = several(count, (at) => {
      const padding = random.between(0, 1);
      return conv(at + 1 < count ? channels() : kept, 2 * padding + 1, 1, padding);
    });
    return { kind: "residual", layers: inner, activation: random.pick(activationNames) };
  });
  return { layers, outputs: cellsOf(shape) };
}

export function drawModel(random: Random) {
  const { size, maybe } = drawing(random);
  const isPlain = random.chance(0.4);
  const builtin = maybe(random.pick(builtins));
  const { env, choices } = builtin ?? { choices: several(random.between(0, 2), size) };
  const continuous = builtin ? Number(choices.length === 0) : choices.length > 0 && random.chance(0.7) ? 0 : size();

  let inputs = 0;
  const grids = several(builtin || isPlain ? 0 : random.between(0, 2), (): GridInput => {
    const [channels, height, width] = several(3, () => random.between(1, 5)) as [number, number, number];
    const start = inputs + random.below(2);
    inputs = start + channels * height * width;
    return { start, channels, height, width, channelsLast: random.chance(0.5), low: 0, high: 2 };
  });
  inputs += builtin?.features ?? (grids.length > 0 ? random.below(2) : size());
  const features = inputs - sum(grids.map(cellsOf));

  const activation = random.pick(activationNames);
  const drawLayer = (inputs: number): Layer => {
    const sizes = { inputs, outputs: inputs > 200 ? random.between(1, 6) : size(), ...names };
    if (isPlain || random.chance(0.6))
      return { kind: "dense", ...sizes, ...(isPlain ? { activation } : drawFinish(random)) };
    return { kind: random.pick(["gru", "lstm"] as const), ...sizes, stateWeight: "w", stateBias: "b" };
  };
  const drawLayers = (before: Layer[]) => {
    const layers: Layer[] = [];
    const width = () => (layers.at(-1) ?? before.at(-1))?.outputs ?? inputs;
    if (before.length === 0 && grids.length > 0) {
      const stacks = grids.map((grid) => drawStack(random, grid));
      const outputs = features + sum(stacks.map((stack) => stack.outputs));
      layers.push({ kind: "grids", inputs, outputs, stacks: stacks.map((stack) => stack.layers) });
    }
    for (let left = random.between(0, 2); left > 0; left--) layers.push(drawLayer(width()));
    return { layers, width: width() };
  };
  const shared = isPlain || random.chance(0.5) ? [] : drawLayers([]).layers;
  const network = (outputs: number): Layer[] => {
    const { layers, width } = drawLayers(shared);
    return [...layers, { kind: "dense", inputs: width, outputs, activation: "none", ...names }];
  };

  const gaussian = { size: continuous, logStd: "s", normalizeActions: random.chance(0.5) };
  const head: ActionHead = !continuous
    ? { kind: "categorical", choices }
    : { ...(choices.length > 0 ? { kind: "mixed", choices } : { kind: "gaussian" }), ...gaussian };
  const normalizer = { kind: random.pick(["standard", "unitFree"] as const), moments: "m" };
  const logits = sum(choices);
  const spec: ModelSpec = {
    inputs,
    normalizer: features > 0 && random.chance(0.7) ? normalizer : null,
    ...(grids.length > 0 && { grids, ...maybe({ ranges: "r" }) }),
    shared,
    actor: network(logits + continuous),
    head,
    critic: network(1),
  };
  const channels = sum(grids.map((grid) => grid.channels));
  return {
    env,
    spec,
    features,
    channels,
    logits,
    outputs: logits + continuous,
    dimensions: continuous + choices.length,
  };
}
