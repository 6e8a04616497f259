import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratchFolder } from "./helpers.js";

/**
 * Writes the module of a small environment that can be saved, and gives its path. The pieces are source text: `top` runs
 * as it loads, `make` in the factory, `step` first in each step, and `close` at the end. They see `index`, `calls`
 * (the copy's steps so far), `isMainThread`, `fs`, and `file(name)`, a path beside the module.
 */
export function envModule({ top = "", make = "", step = "", close = "", async = false } = {}) {
  const path = join(scratchFolder(), "env.mjs");
  writeFileSync(
    path,
    `import fs from "node:fs";
    import { isMainThread } from "node:worker_threads";
    const file = (name) => new URL(name, import.meta.url);
    const sleep = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
    ${top}
    export const options = { hidden: [8], numEnvs: 4, rolloutSteps: 16, minibatchSize: 8, epochs: 2 };
    export function env({ index, evaluation }) {
      let [calls, state] = [0, [0, 0]];
      ${make}
      return {
        observationSpace: { kind: "box", shape: [2] },
        actionSpace: { kind: "box", low: -1, high: 1, shape: [1] },
        reset: ({ seed }) => ({ observation: (state = [seed / 2 ** 32, 0]) }),
        ${async ? "async " : ""}step([push]) {
          calls++;
          ${step}
          state = [state[0] + push / 10, state[1] + 1];
          return { observation: state, reward: -Math.abs(state[0]), terminated: state[1] === 5 };
        },
        saveState: () => state,
        loadState(saved) { state = saved; },
        close() { ${close} },
      };
    }`,
  );
  return path;
}
