// What the samples of several targets are made from.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { choicesOf, dimensionsOf, mapParts, type Space, stackOf } from "../src/envs/spaces.js";
import {
  box,
  dict,
  discrete,
  type EnvFactory,
  frameStack,
  grid,
  multiDiscrete,
  type PpoOptions,
  PpoTrainer,
} from "../src/index.js";

export const placement = { device: "cpu", threads: 1 } as const;
export const briefTraining = { hidden: [4], numEnvs: 2, rolloutSteps: 4, minibatchSize: 4, epochs: 1, ...placement };

const ownSpaces = {
  observationSpace: dict({ place: box({ low: [0, -1], high: 1 }), hand: dict({ card: discrete(3) }) }),
  actionSpace: multiDiscrete([2, 3]),
};

export const ownEnv: EnvFactory = () => {
  let state = { steps: 0, seen: new Map([["a", Float32Array.of(1)]]), bytes: Buffer.from("b") };
  const observation = { place: [0.5, 1], hand: { card: 2 } };
  return {
    ...ownSpaces,
    reset: () => ({ observation }),
    step: () => ({ observation, reward: 1, terminated: ++state.steps % 3 === 0 }),
    saveState: () => state,
    loadState(saved) {
      state = saved as typeof state;
    },
  };
};

/** A stack of grids and features, and an action of every kind of part. */
export const mixedEnv: EnvFactory = frameStack(() => {
  let steps = 0;
  const shown = {
    observation: { view: new Uint8Array(18).fill(1), card: 2 },
    actionMask: { hand: { mode: [false, true, true] } },
  };
  return {
    observationSpace: dict({ view: grid({ channels: 2, height: 3, width: 3, channelsLast: true }), card: discrete(3) }),
    actionSpace: dict({
      amount: box({ low: 0, high: 5, shape: [1] }),
      hand: dict({ mode: discrete(3), keys: multiDiscrete([2, 3]) }),
    }),
    reset: () => shown,
    step: () => ({ ...shown, reward: 1, terminated: ++steps % 3 === 0 }),
    saveState: () => steps,
    loadState(saved: number) {
      steps = saved;
    },
  };
}, 2);

const runs: Record<string, PpoOptions> = {
  acrobot: { env: "Acrobot-v1", learningRate: { from: 1e-3, to: 0 }, totalSteps: 64 },
  pendulum: { env: "Pendulum-v1", normalizeObservations: true, normalizeRewards: true, noiseCorrelation: 0.5 },
  own: { env: ownEnv, activation: "relu", vectorize: "thread" },
  mixed: {
    env: mixedEnv,
    conv: [
      { channels: 2, kernel: 2 },
      { channels: 2, kernel: 3, padding: "same", residual: true },
    ],
    layerNorm: true,
    recurrent: { cell: "lstm", size: 3 },
    vectorize: "thread",
  },
  apart: {
    env: mixedEnv,
    conv: [{ channels: 2, kernel: 3, stride: 2, padding: 1 }],
    recurrent: { cell: "gru", size: 2 },
    shareEncoder: false,
    normalizeObservations: true,
    vectorize: "thread",
  },
};

export async function ppoCheckpoints() {
  const checkpoints = [];
  for (const [name, options] of Object.entries(runs)) {
    const path = `${name}.safetensors`;
    await using trainer = new PpoTrainer({ ...briefTraining, ...options });
    await trainer.train({ steps: 1 });
    await trainer.save(path);
    checkpoints.push({
      path,
      bytes: readFileSync(path),
      env: typeof options.env === "function" ? options.env : undefined,
    });
  }
  return checkpoints;
}

function zerosOf(space: Space): unknown {
  if (space.kind === "dict") return mapParts(space, zerosOf);
  return space.kind === "discrete" ? 0 : new Array<number>(dimensionsOf(space)).fill(0);
}

/** What an episode takes at each step. */
export const frameOf = (space: Space) => zerosOf(stackOf(space)?.of ?? space) as never;

export function assertAction(action: unknown, space: Space): void {
  if (space.kind === "dict") {
    const parts = action as Record<string, unknown>;
    assert.deepEqual(Object.keys(parts), Object.keys(space.spaces));
    for (const [key, part] of Object.entries(space.spaces)) assertAction(parts[key], part);
    return;
  }
  const values = typeof action === "number" ? [action] : Array.from(action as ArrayLike<number>);
  const counts = choicesOf(space);
  const lows = space.kind === "box" ? space.low.map(Math.fround) : counts.map(() => 0);
  const highs = space.kind === "box" ? space.high.map(Math.fround) : counts.map((count) => count - 1);
  assert.equal(values.length, lows.length, "An action has the wrong length");
  const isWithin = (value: number, index: number) => value >= Number(lows[index]) && value <= Number(highs[index]);
  assert(values.every(isWithin), `An action lies outside its space: ${values}`);
}
