import { join } from "node:path";
import fc from "fast-check";
import { box, choicesOf, dict, dimensionsOf, discrete, grid, mapParts, multiDiscrete } from "../../src/envs/spaces.js";
import { frameStack, PpoTrainer } from "../../src/index.js";
import { bandit, tiny } from "../support/envs.js";
import { scratchFolder } from "../support/helpers.js";

const nested = dict({
  position: box({ shape: [2, 2] }),
  arm: dict({ tool: discrete(3), größe: box({ low: 0, high: [1, 2] }) }),
  doors: multiDiscrete([2, 4]),
  7: discrete(2),
});
const unevenBounds = box({ low: [-0.1, -Infinity, 0.05, -Infinity], high: [0.1, 0, Infinity, Infinity] });

/** Between them, every kind of space in either role, and every option that changes what a policy computes. */
export const cases = [
  ["box to discrete", box({ shape: [5] }), discrete(4), { hidden: [20, 7] }],
  ["normalised box to box", box({ shape: [19] }), unevenBounds, { normalizeObservations: true }],
  ["discrete to multi-discrete", discrete(6), multiDiscrete([3, 1, 4]), { activation: "relu", hidden: [17, 9, 5] }],
  ["multi-discrete to box, linear", multiDiscrete([3, 4]), box({ low: -0.2, high: 0.2, shape: [1] }), { hidden: [] }],
  ["normalised dict to discrete", nested, discrete(3), { normalizeObservations: true, activation: "relu" }],
  [
    "one dimension to one dimension",
    multiDiscrete([5]),
    multiDiscrete([4]),
    { normalizeObservations: false, normalizeRewards: false },
  ],
  ["box to box, far from 0", box({ shape: [3] }), box({ low: [15, -2, 7], high: [18, -1, 7] }), {}],
  ["box to box, unscaled", box({ shape: [3] }), unevenBounds, { normalizeActions: false, normalizeRewards: true }],
].map(([name, observationSpace, actionSpace, options]) => ({ name, observationSpace, actionSpace, options }));

const board = grid({ channels: 3, height: 5, width: 6 });
const image = grid({ channels: 2, height: 9, width: 8, low: -1, high: 3, channelsLast: true });
const sights = dict({ speed: box({ shape: [2] }), board, held: discrete(3), image });
/** The choices come last, so the order of the keys is not that of the addon's rows. */
const mixed = dict({
  scale: box({ low: [0, -2], high: [500, -1] }),
  arm: dict({ tool: discrete(3), free: box({ shape: [1] }) }),
  doors: multiDiscrete([2, 4]),
});
const strided = { channels: 5, kernel: 3, stride: 2, padding: 1 };
const block = { channels: 5, kernel: 3, residual: true };
const [gru, lstm] = ["gru", "lstm"].map((cell) => ({ cell, size: 7 }));

/** Between them, every kind of layer and head, shared and not, and a frame stack of every kind of part. */
export const networks = [
  ["a board, with its default convolutions", board, discrete(4), {}],
  ["a flattened image, scaled by its bounds", image, unevenBounds, { conv: [], normalizeObservations: false }],
  ["residual blocks and layer norm", image, discrete(3), { conv: [strided, block], layerNorm: true }],
  [
    "two grids among features, with an encoder each",
    sights,
    multiDiscrete([3, 2]),
    { conv: [strided, { channels: 3, kernel: 2 }], shareEncoder: false, activation: "tanh", criticHidden: [5, 6] },
  ],
  ["a mixed action", nested, mixed, { layerNorm: true, hidden: [9, 6] }],
  ["a dict of choices", box({ shape: [4] }), dict({ move: discrete(3), fire: discrete(2) }), {}],
  ["a dict of numbers", box({ shape: [4] }), dict({ push: unevenBounds }), { normalizeActions: false }],
  ["a GRU each", box({ shape: [4] }), discrete(3), { recurrent: gru }],
  ["an LSTM each", nested, unevenBounds, { recurrent: lstm, criticHidden: [] }],
  ["a shared GRU", box({ shape: [4] }), mixed, { recurrent: gru, shareEncoder: true }],
  ["a shared LSTM after a stack of everything", sights, mixed, { conv: [strided], recurrent: lstm }, 2],
  ["an LSTM each after shared grids", board, discrete(3), { conv: [block], recurrent: lstm, criticHidden: [6] }],
  ["a stack of everything", sights, discrete(3), { conv: [strided], normalizeObservations: true }, 3],
  ["a stack of one choice", discrete(5), box({ shape: [2] }), {}, 3],
].map(([name, observationSpace, actionSpace, options, frames]) => ({
  name,
  observationSpace,
  actionSpace,
  options,
  frames,
}));

export const networkNamed = (name) => networks.find((setting) => setting.name === name);

const numbersIn = (value) => (typeof value === "number" ? [value] : Object.values(value).flatMap(numbersIn));

/** Off centre, so that a normaliser matters, and with a first column that never varies. */
function observations(space, spread) {
  const below = (count) => fc.nat(count - 1);
  if (space.kind === "dict") return fc.record(mapParts(space, (part) => observations(part, spread)));
  if (space.kind === "discrete") return below(space.n);
  if (space.kind === "multiDiscrete") return fc.tuple(...space.counts.map(below));
  if (space.kind === "grid") {
    // Boards are mostly zeros, and this one's first channel is all zeros until the spread grows.
    const cell = fc.integer({ min: -6, max: 3 * spread }).map((value) => Math.max(value, 0));
    const isQuiet = (index) => spread === 1 && !space.channelsLast && index < space.height * space.width;
    const size = dimensionsOf(space);
    return fc
      .array(cell, { minLength: size, maxLength: size })
      .map((cells) => cells.map((value, index) => (isQuiet(index) ? 0 : value)));
  }
  const real = fc.integer({ min: -1000, max: 1000 }).map((thousandths) => 0.7 + (spread * thousandths) / 1000);
  return fc.tuple(fc.constant(0.1), ...Array(dimensionsOf(space) - 1).fill(real));
}

const sample = (arbitrary, numRuns) => fc.sample(arbitrary, { numRuns, seed: 1, unbiased: true });

/** A checkpoint and its native policy, with observations to try (single frames; the last are far from training's) and masks. */
export async function train({ observationSpace, actionSpace, options, frames }, steps = 640) {
  const seen = sample(observations(observationSpace, 1), 100);
  const pay = (action, observation) => {
    const wanted = numbersIn(observation).reduce((sum, value) => sum + value);
    return numbersIn(action).reduce((sum, value, index) => sum + Math.cos(2 * value - (index + 2) * wanted), 0);
  };
  const single = bandit({ observationSpace, actionSpace, observe: (seed) => seen[seed % seen.length], pay });
  const env = frames ? frameStack(single, frames) : single;
  const trainer = new PpoTrainer({ ...tiny, learningRate: 0.01, entropyCoef: 0.1, ...options, env });
  if (steps > 0) await trainer.train({ steps });
  const folder = scratchFolder();
  const checkpoint = join(folder, "run.safetensors");
  await trainer.save(checkpoint);

  const allowing = (count) =>
    fc.array(fc.boolean(), { minLength: count, maxLength: count }).filter((allowed) => allowed.includes(true));
  return {
    trainer,
    native: trainer.policy,
    folder,
    checkpoint,
    observations: [...seen, ...sample(observations(observationSpace, 20), 50)],
    masks: sample(fc.tuple(...choicesOf(actionSpace).map(allowing)), 150).map((parts) => parts.flat()),
  };
}

/** Any action, as a list. */
export const listed = numbersIn;

/** What an environment that showed these frames in one episode would give, through `frameStack` if the setting has one. */
export function stackedFrames({ observationSpace, actionSpace, frames }, shown) {
  if (!frames) return shown;
  let step = 0;
  const show = () => ({ observation: shown[step++], reward: 0, terminated: false });
  const env = frameStack(() => ({ observationSpace, actionSpace, reset: show, step: show }), frames)({});
  const plain = (value) => JSON.parse(JSON.stringify(value, (_, part) => (part.buffer ? Array.from(part) : part)));
  return shown.map((_, index) => plain((index === 0 ? env.reset({ seed: 0 }) : env.step(0)).observation));
}
