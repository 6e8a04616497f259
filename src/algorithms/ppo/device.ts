// Which device a PPO run gains from, and making its native trainer there.
import { addonFor, type DeviceChoice } from "../../core/addon/device.js";
import type { NativeTrainer } from "../../core/addon/types.js";
import { WhorlError } from "../../core/errors.js";
import { formatCount } from "../../core/format.js";
import { sum } from "../../core/statistics.js";
import type { EnvSource } from "../../envs/source.js";
import { type GridInput, type GridLayer, type Layer, type ModelSpec, sideAfter } from "../../policies/model-spec.js";
import { chooseDeviceFor } from "../../policies/native-model.js";
import { nativeConfig, type PlacementSettings, type Settings } from "./options.js";

function stackFlops(layers: readonly GridLayer[], { height, width }: Pick<GridInput, "height" | "width">): number {
  const [layer, ...later] = layers;
  if (!layer) return 0;
  const after = { height: sideAfter(height, layer), width: sideAfter(width, layer) };
  const own =
    layer.kind === "conv"
      ? 2 * after.height * after.width * layer.channels * layer.inputChannels * layer.kernel ** 2
      : stackFlops(layer.layers, after);
  return own + stackFlops(later, after);
}

/** The operations in both networks' matrix products, for one row. Shared layers count once. */
function forwardFlops({ grids = [], shared = [], actor, critic }: ModelSpec): number {
  const flopsOf = (layer: Layer) => {
    if (layer.kind === "grids") return sum(grids.map((grid, at) => stackFlops(layer.stacks[at] ?? [], grid)));
    const { kind, inputs, outputs } = layer;
    return kind === "dense" ? 2 * inputs * outputs : 2 * (kind === "gru" ? 3 : 4) * (inputs + outputs) * outputs;
  };
  return sum([...shared, ...actor, ...critic].map(flopsOf));
}

/**
 * The matrix products behind one environment step: a forward pass, and three passes' worth in each epoch. That is the
 * usual count, and a little more than is done, since a first layer needs no gradient for its input.
 */
export function flopsPerStep(spec: ModelSpec, { epochs }: Settings): number {
  return forwardFlops(spec) * (1 + 3 * epochs);
}

// Estimates, each several times what should break even: a CPU does about 1e11 operations a second, and a GPU
// takes tens of microseconds over the least minibatch or step, and up to a second to start.
const least = {
  /** 64 rows occupy one multiprocessor for each network, however wide that is. */
  minibatchRows: 2048,
  minibatchFlops: 5e7,
  /** A step computes 64 rows, however few the environments. */
  envs: 32,
  rolloutStepFlops: 1e7,
  runFlops: 2e11,
};

/** Each of the GPU's blocks has a copy of the gradient, in 1 GB for all. Past this, too few blocks fit. */
const mostParameters = 2 ** 23;

/** Why training would not gain from a GPU, or undefined if it would. */
function againstGpu(spec: ModelSpec, settings: Settings): string | undefined {
  const { numEnvs, rolloutSteps, minibatchSize, totalSteps } = settings;
  const rows = Math.min(minibatchSize, numEnvs * rolloutSteps);
  const perStep = flopsPerStep(spec, settings);
  if (rows < least.minibatchRows) return `minibatches of ${formatCount(rows)} are too small to gain from a GPU`;
  if (3 * rows * forwardFlops(spec) < least.minibatchFlops) return "the networks are too small to gain from a GPU";
  if (forwardFlops(spec) / 2 > mostParameters) return "the networks are too large for the CUDA kernels to gain";
  if (numEnvs < least.envs || numEnvs * perStep < least.rolloutStepFlops)
    return "the environments are too few to gain from a GPU";
  if (totalSteps !== null && totalSteps * perStep < least.runFlops) return "the run is too short to gain from a GPU";
  return undefined;
}

function isOutOfMemory(error: unknown): error is WhorlError {
  return error instanceof WhorlError && error.code === "OUT_OF_MEMORY";
}

export function createNativeTrainer(
  spec: ModelSpec,
  env: EnvSource,
  settings: Settings,
  { device, threads }: PlacementSettings,
): [DeviceChoice, NativeTrainer] {
  const on = (choice: DeviceChoice): [DeviceChoice, NativeTrainer] => [
    choice,
    new (addonFor(choice.device).Trainer)(spec, nativeConfig(env, settings), threads),
  ];
  const choice = chooseDeviceFor(spec, device, againstGpu(spec, settings));
  try {
    return on(choice);
  } catch (error) {
    if (device !== "auto" || choice.device === "cpu" || !isOutOfMemory(error)) throw error;
    return on({ device: "cpu", reason: `the work does not fit the GPU (${error.message})` });
  }
}

/** Adds to a shortage of memory the options that would ease it. */
export function withMemoryAdvice(error: unknown, options: string[], { conv, recurrent }: Settings): unknown {
  if (!isOutOfMemory(error)) return error;
  const all = [...options, ...(conv?.length ? ["the channels in conv"] : []), ...(recurrent ? ["recurrent.size"] : [])];
  return new WhorlError(error.code, `${error.message}. Lower ${all.slice(0, -1).join(", ")} or ${all.at(-1)}`);
}
