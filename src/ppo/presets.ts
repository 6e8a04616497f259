import type { BuiltinId } from "../envs/builtin.js";
import type { PpoOptions } from "./options.js";

/** Tuned options for each built-in environment, with its `env` and the `totalSteps` that it needs. */
export const presets: { readonly [Id in BuiltinId]: Readonly<PpoOptions<Id> & { totalSteps: number }> } = {
  "CartPole-v1": { env: "CartPole-v1", totalSteps: 100000 },
  "Acrobot-v1": { env: "Acrobot-v1", totalSteps: 100000 },
  "MountainCar-v0": { env: "MountainCar-v0", totalSteps: 100000 },
  "MountainCarContinuous-v0": { env: "MountainCarContinuous-v0", totalSteps: 100000 },
  "Pendulum-v1": { env: "Pendulum-v1", totalSteps: 100000 },
};
