// A noisy point to be kept near zero. Its steps are slow while the file in SLOW_WHILE exists, so that a job lasts as
// long on a fast machine as on a slow one, and costs little.
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const isSlow = () => existsSync(process.env.SLOW_WHILE ?? "");

export function env() {
  let state = { random: 1, position: 0, steps: 0 };
  function noise() {
    state.random = (Math.imul(state.random, 1664525) + 1013904223) >>> 0;
    return state.random / 2 ** 32 - 0.5;
  }
  return {
    observationSpace: { kind: "box", shape: [1] },
    actionSpace: { kind: "box", low: -1, high: 1, shape: [1] },
    reset({ seed = state.random }) {
      state = { random: seed, position: 0, steps: 0 };
      return { observation: [0] };
    },
    async step([push]) {
      if (state.steps === 0 && isSlow()) await sleep(50);
      state.position += push / 4 + noise();
      return {
        observation: [state.position],
        reward: -Math.abs(state.position),
        truncated: ++state.steps === 7,
        terminated: false,
      };
    },
    saveState: () => ({ ...state }),
    loadState(saved) {
      state = { ...saved };
    },
  };
}
