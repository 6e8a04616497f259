import type { BuiltinId } from "../src/index.js";

/** Tuning used seeds from 100 up. */
export const presetSeeds = [0, 1, 2, 3, 4];

/** The least median, over those seeds, of the mean return. */
export const presetTargets: Record<BuiltinId, number> = {
  "CartPole-v1": 500,
  "Acrobot-v1": -85,
  "MountainCar-v0": -112,
  "MountainCarContinuous-v0": 90,
  "Pendulum-v1": -170,
};
