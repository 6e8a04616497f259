import { expect, test } from "vitest";
import { ActorCritic, box, dict, discrete, grid, multiDiscrete } from "../../src/index.js";
import { expectError } from "../support/helpers.js";

const spaces = { observationSpace: box({ shape: [5] }), actionSpace: multiDiscrete([2, 3]) };
const observations = new Float32Array(5 * 700).map((_, index) => Math.sin(index));

test.each(["tanh", "relu"])(
  "with %s, a row's outputs are the same bits in any batch, on any number of threads",
  (activation) => {
    const whole = new ActorCritic({ ...spaces, activation, threads: 3 }).forward(observations);
    const model = new ActorCritic({ ...spaces, activation, threads: 1 });
    for (const rows of [1, 2, 3, 4, 5, 6, 7, 64, 65]) {
      expect(model.forward(observations.subarray(5 * 9, 5 * (9 + rows)))).toEqual({
        policy: whole.policy.slice(5 * 9, 5 * (9 + rows)),
        values: whole.values.slice(9, 9 + rows),
      });
    }
    expect(new Set(whole.values).size).toBeGreaterThan(690);
  },
);

test("a result is not overwritten by the next call", () => {
  const model = new ActorCritic(spaces);
  const first = model.forward(observations.slice(0, 5));
  const copy = structuredClone(first);
  expect(model.forward(observations.slice(5, 10))).not.toEqual(first);
  expect(first).toEqual(copy);
});

test("the seed decides the weights, and the first policy is nearly uniform", () => {
  const [a, b, c] = [1, 1, 2].map((seed) => new ActorCritic({ ...spaces, seed }).forward(observations));
  expect(a).toEqual(b);
  expect(a).not.toEqual(c);
  expect(Math.max(...a.policy.map(Math.abs))).toBeLessThan(0.03);
});

test("discrete observations are one-hot", () => {
  const actionSpace = discrete(2);
  expect(new ActorCritic({ observationSpace: discrete(3), actionSpace }).forward(Float32Array.of(2, 0))).toEqual(
    new ActorCritic({ observationSpace: box({ shape: [3] }), actionSpace }).forward(Float32Array.of(0, 0, 1, 1, 0, 0)),
  );
});

test("a grid gives the same results in either order, and alone or in a dict", () => {
  const size = { channels: 2, height: 4, width: 5 };
  const options = { actionSpace: discrete(3), conv: [{ channels: 4, kernel: 3, residual: true }], layerNorm: true };
  const forward = (observationSpace, rows) => new ActorCritic({ ...options, observationSpace }).forward(rows);
  const first = observations.slice(0, 3 * 40);
  const last = first.map((_, i) => first[i - (i % 40) + (i % 2) * 20 + Math.floor((i % 40) / 2)]);
  const expected = forward(grid(size), first);
  expect(new Set(expected.policy).size).toBe(9);
  expect(forward(grid({ ...size, channelsLast: true }), last)).toEqual(expected);
  expect(forward(dict({ board: grid(size) }), first)).toEqual(expected);
});

test("a dict action has an output for each choice and each number", () => {
  const actionSpace = dict({ amount: box({ shape: [2] }), mode: discrete(3) });
  const { policy, values } = new ActorCritic({ ...spaces, actionSpace, criticHidden: [3] }).forward(observations);
  expect([policy.length, values.length]).toEqual([700 * 5, 700]);
});

test("what it cannot run, or only on the CPU, is named", async () => {
  const recurrent = () => new ActorCritic({ ...spaces, recurrent: "gru" });
  await expectError(recurrent, "INVALID_ARGUMENT", /^recurrent must be left out.*startEpisode/);
  expect(new ActorCritic({ ...spaces, layerNorm: true }).deviceReason).toMatch(/no kernels for layerNorm/);
});

test("bad input and use after disposal are errors", async () => {
  const model = new ActorCritic(spaces);
  await expectError(() => model.forward(new Float32Array(7)), "INVALID_ARGUMENT", /whole rows of 5/);
  await expectError(() => model.forward(Float32Array.of(0, 0, Number.NaN, 0, 0)), "NON_FINITE", /observations\[2\]/);
  await expectError(() => new ActorCritic({ ...spaces, device: "cuda" }), "DEVICE_UNAVAILABLE");
  model[Symbol.dispose]();
  model.dispose();
  await expectError(() => model.forward(new Float32Array(5)), "DISPOSED");
});

test.each([Number.NaN, Infinity, -Infinity])("%s is found wherever it is in a batch", async (bad) => {
  const model = new ActorCritic(spaces);
  for (let place = 0; place < 35; place++) {
    const batch = observations.slice(0, 35).with(place, bad);
    await expectError(() => model.forward(batch), "NON_FINITE", new RegExp(`observations\\[${place}\\]`));
  }
});
