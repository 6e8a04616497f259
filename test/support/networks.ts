import { partsOf } from "../../src/envs/spaces.js";
import { box, dict, discrete, grid, multiDiscrete } from "../../src/index.js";

/** Numbers from 0 up to 1, from a state that the caller may save. */
export function nextRandom(state: { random: number }): number {
  state.random = (Math.imul(state.random, 1664525) + 1013904223) >>> 0;
  return state.random / 2 ** 32;
}

function drawn(space, random) {
  const whole = (count) => Math.floor(count * random());
  if (space.kind === "dict")
    return Object.fromEntries(Object.entries(space.spaces).map(([key, part]) => [key, drawn(part, random)]));
  if (space.kind === "discrete") return whole(space.n);
  if (space.kind === "box") return space.low.map(() => 4 * random() - 1);
  return Array.from({ length: space.channels * space.height * space.width }, () => whole(4));
}

const numbersOf = (action) => (typeof action === "number" ? [action] : Object.values(action).flatMap(numbersOf));

/**
 * Shows random values of any space, and pays for actions that are near a random aim. Episodes end in both ways, the
 * first choice is sometimes masked, and it can be saved. `alter` may change each observation, given the steps so far.
 */
export function scene({ observationSpace, actionSpace }, alter = (observation, _steps) => observation) {
  const counts = partsOf(actionSpace).flatMap(({ space }) => (space.kind === "box" ? [] : (space.counts ?? space.n)));
  return () => {
    let state = { random: 0, elapsed: 0, steps: 0 };
    const random = () => nextRandom(state);
    const observe = () => {
      const mask = counts.flatMap((count) => Array.from({ length: count }, (_, at) => at > 0 || random() < 0.5));
      const observation = alter(drawn(observationSpace, random), state.steps);
      return { observation, actionMask: counts.length > 0 ? mask : undefined };
    };
    return {
      observationSpace,
      actionSpace,
      reset({ seed }) {
        state = { ...state, random: seed, elapsed: 0 };
        return observe();
      },
      step(action) {
        state.steps++;
        const reward = -numbersOf(action).reduce((total, number) => total + Math.abs(number - random()), 0);
        return { ...observe(), reward, terminated: random() < 0.1, truncated: ++state.elapsed === 7 };
      },
      saveState: () => state,
      loadState(saved) {
        state = saved;
      },
    };
  };
}

export const board = grid({ channels: 3, height: 7, width: 6, low: 0, high: 3 });
export const mixed = dict({
  amount: box({ low: 0, high: 5, shape: [2] }),
  mode: discrete(3),
  gears: multiDiscrete([2, 4]),
});
const numbers = box({ shape: [5] });
const twoGrids = dict({
  speed: box({ shape: [2] }),
  map: board,
  tool: discrete(3),
  view: grid({ channels: 2, height: 4, width: 9, channelsLast: true }),
});

const network = (name, observationSpace, actionSpace, options) => ({
  name,
  spaces: { observationSpace, actionSpace },
  options: { hidden: [9], ...options },
});

/** One of each kind of network, in sizes that fill no vector. */
export const networks = [
  network("strides and padding", board, discrete(3), {
    conv: [
      { channels: 5, kernel: 3, stride: 2, padding: 2 },
      { channels: 18, kernel: 2 },
    ],
    activation: "tanh",
  }),
  network("residual blocks with layerNorm", board, box({ shape: [2] }), {
    conv: [
      { channels: 6, kernel: 3, residual: true },
      { channels: 6, kernel: 1, residual: true },
    ],
    layerNorm: true,
  }),
  network("two grids and features, apart", twoGrids, discrete(4), {
    conv: [{ channels: 4, kernel: 3, padding: "same" }],
    shareEncoder: false,
    criticHidden: [6, 5],
  }),
  network("shared convolutions alone", twoGrids, discrete(2), { conv: [{ channels: 3, kernel: 2 }], criticHidden: [] }),
  network("a flattened grid", board, discrete(2), { conv: [], hidden: [17, 4], normalizeObservations: false }),
  network("an MLP with layerNorm", numbers, discrete(3), { hidden: [19, 7], layerNorm: true }),
  network("MLPs of different sizes", numbers, discrete(3), { criticHidden: [20, 3] }),
  network("mixed actions", numbers, mixed, { noiseCorrelation: 0.5 }),
  network("a GRU each", numbers, discrete(3), { recurrent: { cell: "gru", size: 11, sequenceLength: 4 } }),
  network("an LSTM each", numbers, box({ shape: [1] }), {
    recurrent: { cell: "lstm", size: 17, sequenceLength: 100 },
    hidden: [],
  }),
  network("a shared GRU", numbers, discrete(2), {
    recurrent: { cell: "gru", size: 5, sequenceLength: 5 },
    shareEncoder: true,
  }),
  network("grids, a shared LSTM and mixed actions", twoGrids, mixed, {
    conv: [{ channels: 4, kernel: 3, stride: 2 }],
    recurrent: { cell: "lstm", size: 7, sequenceLength: 4 },
    hidden: [9, 5],
    layerNorm: true,
  }),
];
