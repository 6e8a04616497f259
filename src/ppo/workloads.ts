import type { BuiltinId } from "../envs/builtin.js";
import { builtinSpaces } from "../envs/builtin.js";
import { modelSpec, parameterShapes } from "./model-spec.js";
import { checkPpoOptions, type PpoOptions } from "./options.js";
import type { PpoTrainer } from "./trainer.js";

/** The PPO runs that speed is measured on. */
export const workloads = {
  small: {
    env: "CartPole-v1",
    hidden: [64, 64],
    activation: "tanh",
    numEnvs: 1,
    rolloutSteps: 2048,
    minibatchSize: 64,
    epochs: 10,
  },
  wide: {
    env: "CartPole-v1",
    hidden: [64, 64],
    activation: "tanh",
    numEnvs: 64,
    rolloutSteps: 128,
    minibatchSize: 512,
    epochs: 4,
  },
  pendulum: {
    env: "Pendulum-v1",
    hidden: [64, 64],
    activation: "relu",
    numEnvs: 4,
    rolloutSteps: 1024,
    minibatchSize: 256,
    epochs: 2,
  },
} satisfies Record<string, PpoOptions<BuiltinId>>;

/** The matrix products behind one environment step: a forward pass, and three passes' worth in each epoch. */
export function flopsPerStep(workload: PpoOptions<BuiltinId>): number {
  const { settings } = checkPpoOptions(workload);
  let forward = 0;
  for (const [outputs = 0, inputs = 0] of parameterShapes(modelSpec(builtinSpaces[workload.env], settings)).values()) {
    forward += 2 * outputs * inputs;
  }
  return forward * (1 + 3 * settings.epochs);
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
