// The classic control environments that are built into the addon.

import { addon } from "../core/addon/addon.js";
import { deriveSeed } from "../core/seeds.js";
import type { Env } from "./env.js";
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

interface Start {
  /** Each of the physics' numbers is drawn from within its spread of its centre, which is 0 by default. */
  spreads: number[];
  centres?: number[];
  /** How many of the first numbers are angles, observed as a cosine and a sine. */
  angles: number;
}

const valleyStart: Start = { spreads: [0.1, 0], centres: [-0.5], angles: 0 };

// The addon begins episodes only within its own rollouts. These are the starts of native/rl/envs/classic_control.h.
const starts: Record<BuiltinId, Start> = {
  "CartPole-v1": { spreads: [0.05, 0.05, 0.05, 0.05], angles: 0 },
  "Acrobot-v1": { spreads: [0.1, 0.1, 0.1, 0.1], angles: 2 },
  "MountainCar-v0": valleyStart,
  "MountainCarContinuous-v0": valleyStart,
  "Pendulum-v1": { spreads: [Math.PI, 1], angles: 1 },
};

/** One copy of a built-in environment, stepped from JavaScript. */
export function builtinEnv(id: BuiltinId): Env {
  const { stepPhysics } = addon();
  const { spreads, centres = [], angles } = starts[id];
  const physics = new Float64Array(4);
  let elapsed = 0;
  return {
    ...builtinSpaces[id],
    reset({ seed }) {
      const start = spreads.map(
        (spread, index) => (centres[index] ?? 0) + spread * (deriveSeed(seed, index) / 2 ** 31 - 1),
      );
      physics.set(start);
      elapsed = 0;
      const observed = start.flatMap((value, index) => (index < angles ? [Math.cos(value), Math.sin(value)] : value));
      return { observation: Float32Array.from(observed) };
    },
    step(action) {
      const push = typeof action === "number" ? action : ((action as Float32Array)[0] as number);
      const { observation, reward, terminated, timeLimit } = stepPhysics(id, physics, push);
      return { observation, reward, terminated, truncated: ++elapsed >= timeLimit };
    },
  };
}
