// A grid, a dict action and masks by key, in a module that a page could load too.
import { box, defineEnv, dict, discrete, frameStack, grid, timeLimit } from "whorl/env";

export function paint() {
  let state = { cells: new Uint8Array(18), place: 0 };
  const observe = () => ({ observation: state.cells, actionMask: { channel: [true, state.place % 2 === 0] } });
  return defineEnv({
    observationSpace: grid({ channels: 2, height: 3, width: 3, low: 0, high: 255, channelsLast: true }),
    actionSpace: dict({ shade: box({ low: 0, high: 255, shape: [1] }), channel: discrete(2) }),
    reset({ seed }) {
      state = { cells: new Uint8Array(18), place: seed % 7 };
      return observe();
    },
    step({ shade: [shade], channel }) {
      if (channel === 1 && state.place % 2 === 1) throw new Error("That channel was masked");
      state.cells[2 * state.place++ + channel] = shade;
      return { ...observe(), reward: channel - shade / 255, terminated: state.place === 8 };
    },
    saveState: () => state,
    loadState(saved) {
      state = saved;
    },
  });
}

export const env = frameStack(timeLimit(paint, 4), 2);
