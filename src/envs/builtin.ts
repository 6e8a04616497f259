import { type Box, box, type Discrete, discrete, type Spaces } from "./spaces.js";

export const builtinIds = [
  "CartPole-v1",
  "Acrobot-v1",
  "MountainCar-v0",
  "MountainCarContinuous-v0",
  "Pendulum-v1",
] as const;

/** Gymnasium's classic control tasks, which run natively. */
export type BuiltinId = (typeof builtinIds)[number];

export type BuiltinActionSpace<Id extends BuiltinId> = Id extends "MountainCarContinuous-v0" | "Pendulum-v1"
  ? Box
  : Discrete;

const symmetric = (...high: number[]) => box({ low: high.map((bound) => -bound), high });
const valley = box({ low: [-1.2, -0.07], high: [0.6, 0.07] });

export const builtinSpaces: Record<BuiltinId, Spaces> = {
  "CartPole-v1": {
    observationSpace: symmetric(4.8, Number.POSITIVE_INFINITY, (24 * Math.PI) / 180, Number.POSITIVE_INFINITY),
    actionSpace: discrete(2),
  },
  "Acrobot-v1": { observationSpace: symmetric(1, 1, 1, 1, 4 * Math.PI, 9 * Math.PI), actionSpace: discrete(3) },
  "MountainCar-v0": { observationSpace: valley, actionSpace: discrete(3) },
  "MountainCarContinuous-v0": { observationSpace: valley, actionSpace: symmetric(1) },
  "Pendulum-v1": { observationSpace: symmetric(1, 1, 8), actionSpace: symmetric(2) },
};
