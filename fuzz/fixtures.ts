// What the samples of several targets are made from.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { partsOf, type Space } from "../src/envs/spaces.js";
import { box, dict, discrete, type EnvFactory, multiDiscrete, type PpoOptions, PpoTrainer } from "../src/index.js";

export const placement = { device: "cpu", threads: 1 } as const;
export const briefTraining = { hidden: [4], numEnvs: 2, rolloutSteps: 4, minibatchSize: 4, epochs: 1, ...placement };

export const ownSpaces = {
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

const runs: Record<string, PpoOptions> = {
  acrobot: { env: "Acrobot-v1", learningRate: { from: 1e-3, to: 0 }, totalSteps: 64 },
  pendulum: { env: "Pendulum-v1", normalizeObservations: true, normalizeRewards: true, noiseCorrelation: 0.5 },
  own: { env: ownEnv, activation: "relu", vectorize: "thread" },
};

export async function ppoCheckpoints() {
  const checkpoints = [];
  for (const [name, options] of Object.entries(runs)) {
    const path = `${name}.safetensors`;
    await using trainer = new PpoTrainer({ ...briefTraining, ...options });
    await trainer.train({ steps: 1 });
    await trainer.save(path);
    checkpoints.push({ path, bytes: readFileSync(path), isOwn: options.env === ownEnv });
  }
  return checkpoints;
}

export function zerosOf(space: Space): unknown {
  if (space.kind === "dict")
    return Object.fromEntries(Object.entries(space.spaces).map(([key, part]) => [key, zerosOf(part)]));
  return space.kind === "discrete" ? 0 : (space.kind === "box" ? space.low : space.counts).map(() => 0);
}

export function assertAction(action: unknown, actionSpace: Space): void {
  const values = typeof action === "number" ? [action] : Array.from(action as ArrayLike<number>);
  for (const { space } of partsOf(actionSpace)) {
    const counts = space.kind === "discrete" ? [space.n] : space.kind === "box" ? [] : space.counts;
    const lows = space.kind === "box" ? space.low.map(Math.fround) : counts.map(() => 0);
    const highs = space.kind === "box" ? space.high.map(Math.fround) : counts.map((count) => count - 1);
    assert.equal(values.length, lows.length, "An action has the wrong length");
    const isWithin = (value: number, index: number) => value >= Number(lows[index]) && value <= Number(highs[index]);
    assert(values.every(isWithin), `An action lies outside its space: ${values}`);
  }
}
