import { deriveSeed, Stream } from "../../core/seeds.js";
import { type BuiltinId, builtinSpaces } from "../../envs/builtin.js";
import { type BatchedEnvFactory, batchedEnv } from "../../envs/env.js";
import { discrete, grid } from "../../envs/spaces.js";
import { modelSpec } from "../../policies/build-spec.js";
import type { ModelSpec } from "../../policies/model-spec.js";
import { flopsPerStep } from "./device.js";
import { checkPpoOptions, type PpoOptions, settingsFor } from "./options.js";
import type { PpoTrainer } from "./trainer.js";

const cartPole = { env: "CartPole-v1", hidden: [64, 64], activation: "tanh" } satisfies Workload;
const pendulum = { ...cartPole, env: "Pendulum-v1", activation: "relu" } satisfies Workload;

const wide = { numEnvs: 64, rolloutSteps: 128, minibatchSize: 512, epochs: 4 };

/** Costs nothing: each copy shows the same random board, and pays the same reward, at every step. */
const freeGrids = batchedEnv(({ numEnvs }) => {
  const random = (_: unknown, index: number) => deriveSeed(0, Stream.training, index) / 2 ** 32;
  const result = {
    observations: Uint8Array.from({ length: numEnvs * 400 }, (_, index) => Math.round(random(_, index))),
    rewards: Float32Array.from({ length: numEnvs }, random),
    terminated: new Uint8Array(numEnvs),
  };
  return {
    observationSpace: grid({ channels: 4, height: 10, width: 10, low: 0, high: 1 }),
    actionSpace: discrete(4),
    reset: () => ({ observations: result.observations }),
    step: () => result,
  };
});

/** The PPO runs that speed is measured on. */
export const workloads = {
  small: { ...cartPole, numEnvs: 1, rolloutSteps: 2048, minibatchSize: 64, epochs: 10 },
  wide: { ...cartPole, ...wide },
  pendulum: { ...pendulum, numEnvs: 4, rolloutSteps: 1024, minibatchSize: 256, epochs: 2 },
  recurrent: {
    ...cartPole,
    ...wide,
    minibatchSize: 2048,
    hidden: [64],
    layerNorm: false,
    recurrent: { cell: "lstm", size: 64, sequenceLength: 128 },
    shareEncoder: false,
  },
  conv: {
    env: freeGrids,
    ...wide,
    conv: [{ channels: 16, kernel: 3 }],
    hidden: [128],
    activation: "relu",
    layerNorm: false,
    shareEncoder: true,
  },
} satisfies Record<string, Workload>;

export type Workload = PpoOptions<BuiltinId | BatchedEnvFactory>;

/** The one for a GPU. */
export const massiveWorkload = { ...workloads.wide, numEnvs: 4096, minibatchSize: 32_768 } satisfies Workload;

export function workloadSpec({ env, ...options }: Workload): ModelSpec {
  return modelSpec(
    typeof env === "string" ? builtinSpaces[env] : env.batched({ numEnvs: 1, evaluation: false }),
    options,
  );
}

export function workloadFlopsPerStep(workload: Workload): number {
  const spec = workloadSpec(workload);
  return flopsPerStep(spec, settingsFor(spec.grids ?? [], checkPpoOptions(workload).given));
}

/** Trains for about `seconds` after a warm-up; returns steps a second by the wall clock. */
export async function measureSpeed(trainer: Pick<PpoTrainer, "train">, seconds: number): Promise<number> {
  const trainFor = (duration: number) => {
    const deadline = performance.now() + 1000 * duration;
    return trainer.train({ steps: 2 ** 40, onUpdate: (_, run) => performance.now() > deadline && run.stop() });
  };
  await trainFor(seconds / 4);
  return (await trainFor(seconds)).stepsPerSecond;
}
